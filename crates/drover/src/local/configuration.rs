//! A private cluster's configuration: a copy that outlasts the file it was given, and a link to
//! that file, which a reload reads again.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use drover_client::ClusterDir;
use drover_model::Settings;

use super::{Shape, files};
use crate::output::shown;

fn origin(dir: &ClusterDir) -> PathBuf {
    dir.controller().join("drover.toml.origin")
}

/// Returns whether the text is new.
pub fn keep(dir: &ClusterDir, path: &Path, text: &[u8]) -> Result<bool> {
    // A pipe cannot be read twice, and /dev/stdin would be another file to the controller.
    let is_lasting =
        |path: &PathBuf| path.is_file() && !path.starts_with("/dev") && !path.starts_with("/proc");
    match Some(std::path::absolute(path)?).filter(is_lasting) {
        Some(path) if origin(dir).read_link().is_ok_and(|known| known == path) => {}
        Some(path) => files::replace(&origin(dir), |fresh| symlink(&path, fresh))?,
        None => files::remove_if_present(&origin(dir))?,
    }
    let copy = files::configuration(dir);
    let is_new = files::read_if_present(&copy)?.as_deref() != Some(text);
    files::save(&copy, text)?;
    Ok(is_new)
}

/// A mistake in the file is the controller's to report.
pub fn criu(dir: &ClusterDir) -> Option<PathBuf> {
    let text = std::fs::read(files::configuration(dir)).ok()?;
    drover_config::Config::parse(&text, None).ok()?.host.criu
}

pub fn read_again(dir: &ClusterDir) -> Result<Settings> {
    let (shape, copy) = (Shape::saved(dir)?, files::configuration(dir));
    let Some(path) = origin(dir).read_link().ok().filter(|path| path.is_file()) else {
        return shape.settings(&copy);
    };
    // Once the file is gone, anyone may be able to put another in its place.
    let (text, owner) = files::read_configuration_and_owner(&path)?;
    let is_new = files::read_if_present(&copy)?.as_ref() != Some(&text);
    if is_new && owner != 0 && owner != rustix::process::geteuid().as_raw() {
        bail!(
            "{} belongs to uid {owner}; if you trust it, give it to `drover up --config`",
            shown(&path)
        );
    }
    let settings = shape.parse_settings(&path, &text)?;
    files::save(&copy, &text)?;
    Ok(settings)
}
