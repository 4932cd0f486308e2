//! One host at a time uses a cluster's directory.
//!
//! Locks on a network file system may not reach other machines, and SQLite's never do in WAL mode.
//! So the host is recorded from `up` until `down`, in a symbolic link: making one is atomic, on
//! NFS too.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use drover_client::{ClusterDir, host_name};

use super::files;
use crate::output::shown;

fn mark(dir: &ClusterDir) -> PathBuf {
    dir.controller().join("host")
}

/// Whether this host has started the cluster and not stopped it. Fails if another host has, or a
/// nest uses the directory.
pub fn is_claimed(dir: &ClusterDir) -> Result<bool> {
    crate::nest::home::check_vacant(dir)?;
    let mark = mark(dir);
    match std::fs::read_link(&mark) {
        Ok(host) if host == Path::new(&host_name()) => Ok(true),
        Ok(host) => bail!(
            "{} is in use on the host {}; run `drover down` there or, if that host is gone or was \
             renamed, remove {}",
            shown(dir.path()),
            shown(&host),
            shown(&mark)
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", shown(&mark))),
    }
}

pub fn claim(dir: &ClusterDir) -> Result<()> {
    match std::os::unix::fs::symlink(host_name(), mark(dir)) {
        Err(error) if !is_claimed(dir)? => {
            Err(error).with_context(|| format!("cannot write {}", shown(&mark(dir))))
        }
        _ => Ok(()),
    }
}

pub fn release(dir: &ClusterDir) -> Result<()> {
    files::remove_if_present(&mark(dir))
}
