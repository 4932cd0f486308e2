//! The TM library and its header, laid out beside a cluster's commands as PBS installs them.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use anyhow::Result;
use drover_pbs::pbs_config::{BUILT_LIBRARY, LIBRARY, PREFIX};

use super::files;

const HEADER: &str = include_str!("../../../tm/include/tm.h");
const OTHER_NAMES: [&str; 3] = ["libtorque.so", "libpbs.so.0", "libpbs.so"];

/// Without a library the link dangles, until one is put beside the program.
pub fn lay_out(commands: &Path, program: &Path, serves_users: bool) -> Result<()> {
    let prefix = commands.join(PREFIX);
    let (include, lib) = (prefix.join("include"), prefix.join("lib"));
    for directory in [&prefix, &include, &lib] {
        files::make_directory(directory, files::for_users(0o755))?;
    }
    files::publish(&include.join("tm.h"), HEADER)?;
    let beside = program.with_file_name(BUILT_LIBRARY);
    let installed = program.with_file_name("../lib").join(BUILT_LIBRARY);
    // Where `ldconfig` does not look, for it would link the library in place of a real Torque's.
    let packaged = program.with_file_name("../lib/drover/lib").join(BUILT_LIBRARY);
    let built = [&beside, &installed, &packaged].into_iter().find_map(|at| at.canonicalize().ok());
    let library = lib.join(LIBRARY);
    match built {
        Some(built) if serves_users && is_hidden_from_users(&built) => {
            files::copy_program(&built, &library)?;
        }
        // The program may itself be the copy that was made for other users.
        None if library.exists() => {}
        built => link(&built.unwrap_or(beside), &library)?,
    }
    OTHER_NAMES.iter().try_for_each(|name| link(Path::new(LIBRARY), &lib.join(name)))
}

/// Unlike a program, a library need only be readable.
fn is_hidden_from_users(library: &Path) -> bool {
    library.parent().and_then(files::barrier_to_users).is_some()
        || library.metadata().is_ok_and(|file| file.mode() & 0o004 == 0)
}

fn link(target: &Path, path: &Path) -> Result<()> {
    if path.read_link().is_ok_and(|present| present == target) {
        return Ok(());
    }
    files::replace(path, |fresh| symlink(target, fresh))
}
