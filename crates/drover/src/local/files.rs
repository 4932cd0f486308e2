//! Making a cluster's directory.
//!
//! State is private to the owner. Under root every user must also reach the doors, the commands
//! and their own jobs' scripts, so the directories that lead there may be searched by all.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use drover_client::{ClusterDir, Daemon};
use drover_node::login_shell;
use rustix::process::geteuid;

use crate::output::shown;

pub const PRIVATE: u32 = 0o700;

/// The copy of `--config` that the controller reads.
pub fn configuration(dir: &ClusterDir) -> PathBuf {
    dir.controller().join("drover.toml")
}

pub fn log(dir: &ClusterDir, daemon: &Daemon) -> PathBuf {
    dir.home_of(daemon).join("daemon.log")
}

pub fn peer_socket(dir: &ClusterDir, daemon: &Daemon) -> PathBuf {
    dir.home_of(daemon).join("peers.sock")
}

pub fn known_controllers(dir: &ClusterDir, agent: &Daemon) -> PathBuf {
    dir.home_of(agent).join("controllers")
}

pub fn spool(dir: &ClusterDir, agent: &Daemon) -> PathBuf {
    dir.home_of(agent).join("spool")
}

/// For appending; made if it is missing.
pub fn open_private(path: &Path) -> Result<File> {
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", shown(path)))
}

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        contents => contents.map(Some).with_context(|| format!("cannot read {}", shown(path))),
    }
}

pub fn read_configuration(path: &Path) -> Result<Vec<u8>> {
    Ok(read_configuration_and_owner(path)?.0)
}

/// Stops just past the limit, which the parser then names.
pub fn read_configuration_and_owner(path: &Path) -> Result<(Vec<u8>, u32)> {
    let read = || -> io::Result<_> {
        let (file, mut text) = (File::open(path)?, Vec::new());
        (&file).take(drover_config::LONGEST_FILE as u64 + 1).read_to_end(&mut text)?;
        Ok((text, file.metadata()?.uid()))
    };
    read().with_context(|| format!("cannot read {}", shown(path)))
}

pub fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", shown(path))),
    }
}

/// Replaces the file in one step. The same contents are not written again, so that a cluster can
/// restart on a full disk.
pub fn save(path: &Path, contents: &[u8]) -> Result<()> {
    if read_if_present(path)?.as_deref() == Some(contents) {
        return Ok(());
    }
    replace(path, |fresh| {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(fresh)?;
        file.write_all(contents)?;
        file.sync_all()
    })
}

pub fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let fresh = path.with_added_extension("new");
    remove_if_present(&fresh)?;
    let replaced = make(&fresh).and_then(|()| fs::rename(&fresh, path));
    replaced.with_context(|| format!("cannot write {}", shown(path)))
}

/// Makes a directory that the user named, if need be.
pub fn make_top(path: &Path) -> Result<()> {
    if path.as_os_str().as_encoded_bytes().contains(&b':') {
        bail!("{} cannot go on PATH because of its colon; choose another --dir", shown(path));
    }
    let made = DirBuilder::new().recursive(true).mode(for_users(0o755)).create(path);
    made.with_context(|| format!("cannot make {}", shown(path)))?;
    let found = fs::metadata(path)?;
    if found.uid() != 0 && found.uid() != geteuid().as_raw() {
        return foreign(path, found.uid());
    }
    // A directory that holds other things is not ours to open up.
    if geteuid().is_root() && !has_entries(path) {
        fs::set_permissions(path, Permissions::from_mode(found.mode() | 0o011))?;
    }
    Ok(())
}

/// Makes the directory if need be, and waits for its control lock, which lasts as long as the file.
pub fn take_control(dir: &ClusterDir) -> Result<File> {
    make_top(dir.path())?;
    // The lock is the first file that we make, so files without it are someone else's.
    let lock_path = dir.controller().join("control.lock");
    for part in [dir.controller(), dir.nodes(), dir.commands()] {
        if has_entries(&part) && lock_path.try_exists().is_ok_and(|exists| !exists) {
            bail!("{} holds files that are not a cluster's; choose another --dir", shown(&part));
        }
    }
    make_directory(&dir.controller(), PRIVATE)?;
    let lock = open_private(&lock_path)?;
    lock.lock().with_context(|| format!("cannot lock {}", shown(&lock_path)))?;
    make_directory(&dir.nodes(), for_users(0o711))?;
    make_directory(&dir.commands(), for_users(0o755))?;
    Ok(lock)
}

fn has_entries(directory: &Path) -> bool {
    fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some())
}

pub fn make_node(dir: &ClusterDir, agent: &Daemon) -> Result<()> {
    make_directory(&dir.home_of(agent), for_users(0o711))?;
    make_directory(&spool(dir, agent), for_users(0o711))
}

pub fn for_users(mode: u32) -> u32 {
    if geteuid().is_root() { mode } else { PRIVATE }
}

pub fn make_directory(path: &Path, mode: u32) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(mode).create(path);
    made.with_context(|| format!("cannot make {}", shown(path)))?;
    match fs::symlink_metadata(path)?.uid() {
        owner if owner == geteuid().as_raw() => {
            Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
        }
        owner => foreign(path, owner),
    }
}

fn foreign<T>(path: &Path, owner: u32) -> Result<T> {
    bail!("{} belongs to uid {owner}; act as that user, or choose another directory", shown(path))
}

/// The first directory on the way to `path` that shuts other users out, or `path` itself.
pub fn barrier_to_users(path: &Path) -> Option<&Path> {
    let shut = |step: &&Path| fs::metadata(step).is_ok_and(|found| found.mode() & 0o001 == 0);
    path.ancestors().filter(shut).last()
}

/// Links every command's name to this program, and puts the TM library beside them.
pub fn link_commands(directory: &Path) -> Result<()> {
    let program = std::env::current_exe().context("cannot find this program")?;
    let shared = directory.join("drover");
    let serves_users = geteuid().is_root() && barrier_to_users(directory).is_none();
    if serves_users && barrier_to_users(&program).is_some() {
        // As with /root/.cargo/bin, where `cargo install` puts it.
        copy_program(&program, &shared)?;
    } else if program != shared.canonicalize().unwrap_or_default() {
        replace(&shared, |fresh| symlink(&program, fresh))?;
    }
    let slurm = drover_slurm::COMMANDS.iter().map(|command| command.name);
    for name in slurm.chain(drover_pbs::COMMANDS.iter().map(|command| command.name)) {
        let link = directory.join(name);
        if !link.is_symlink() {
            replace(&link, |fresh| symlink("drover", fresh))?;
        }
    }
    publish(&directory.join(login_shell::HOOK_NAME), login_shell::HOOK)?;
    super::tm_library::lay_out(directory, &program, serves_users)
}

/// Makes a file that everyone may read hold `text`, unless it does already.
pub fn publish(path: &Path, text: &str) -> Result<()> {
    if read_if_present(path)?.as_deref() == Some(text.as_bytes()) {
        return Ok(());
    }
    replace(path, |fresh| {
        fs::write(fresh, text)?;
        fs::set_permissions(fresh, Permissions::from_mode(0o644))
    })
}

pub fn copy_program(program: &Path, copy: &Path) -> Result<()> {
    let modified = fs::metadata(program)?.modified()?;
    if fs::symlink_metadata(copy).and_then(|found| found.modified()).ok() == Some(modified) {
        return Ok(());
    }
    replace(copy, |fresh| {
        fs::copy(program, fresh)?;
        fs::set_permissions(fresh, Permissions::from_mode(0o755))?;
        File::open(fresh)?.set_modified(modified)
    })
}
