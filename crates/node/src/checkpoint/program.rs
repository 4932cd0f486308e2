//! The copy of Drover that a job runs inside its sandbox: its shepherd, inner supervisors and
//! commands. A job keeps the one that it began with, so an upgrade changes no file under it.
//!
//! Copies are named by checksum. A node has those of its jobs in its spool, where each sandbox
//! holds a hard link to its own, and every image has one for the nodes that lack it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use drover_model::Fault;
use rustix::mount::{MountFlags, mount_bind, mount_remount};

use super::image::{self, Location};
use super::sandbox::{DOOR, HOME, PROGRAM};
use super::warden::Warden;
use super::{Blame, Result};
use crate::at_path;

/// The directory of a node's copies.
#[derive(Clone)]
pub struct Programs(pub PathBuf);

fn in_image(image: Location<'_>, checksum: &str) -> PathBuf {
    image.path().join(format!("drover-{checksum}"))
}

impl Programs {
    /// For an agent that starts. Copies are not synced, so none may outlive its machine's crash.
    pub(super) fn remove_unused(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if entry.metadata().is_ok_and(|copy| copy.nlink() == 1) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// Returns its checksum.
    pub(super) fn keep_own(&self) -> io::Result<String> {
        let own = Path::new("/proc/self/exe");
        let checksum = image::checksum(File::open(own)?)?;
        self.keep(own, &checksum).map(|()| checksum)
    }

    fn keep(&self, source: &Path, checksum: &str) -> io::Result<()> {
        let copy = self.0.join(checksum);
        if copy.exists() {
            return Ok(());
        }
        // Each warden is the first process of its namespace, so a pid would not tell them apart.
        let namespace = rustix::fs::stat("/proc/self/ns/pid")?.st_ino;
        let fresh = copy.with_extension(namespace.to_string());
        let write = || {
            fs::create_dir_all(&self.0)?;
            fs::copy(source, &fresh)?;
            fs::set_permissions(&fresh, Permissions::from_mode(0o755))?;
            // A restore then knows it for the same file without reading it.
            File::open(&fresh)?.set_modified(SystemTime::UNIX_EPOCH)?;
            match fs::hard_link(&fresh, &copy) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
                linked => linked,
            }
        };
        let written = write();
        let _ = fs::remove_file(&fresh);
        written.map_err(at_path(&copy))
    }

    /// Puts a copy on stable storage in the image, unless another node has. The job's images share
    /// one, where the file system has hard links.
    pub(super) fn store(&self, checksum: &str, image: Location<'_>) -> io::Result<()> {
        let path = in_image(image, checksum);
        let images = fs::read_dir(image.directory)?.flatten();
        let mut earlier = images.filter_map(|entry| Some(entry.path().join(path.file_name()?)));
        let _ = earlier.find(|earlier| fs::hard_link(earlier, &path).is_ok());
        let write = || {
            let mut copy = File::options().write(true).create(true).truncate(false).open(&path)?;
            let is_whole = || verify(image, checksum).is_ok();
            if !is_whole() {
                copy.lock()?;
                if !is_whole() {
                    let length = io::copy(&mut File::open(self.0.join(checksum))?, &mut copy)?;
                    copy.set_len(length)?;
                }
            }
            copy.sync_all()
        };
        write().map_err(at_path(&path))
    }

    pub(super) fn fetch(&self, image: Location<'_>, checksum: &str) -> Result<()> {
        if self.0.join(checksum).exists() {
            return Ok(());
        }
        verify(image, checksum)?;
        self.keep(&in_image(image, checksum), checksum).blame(Fault::Storage)
    }
}

pub(super) fn verify(image: Location<'_>, checksum: &str) -> Result<()> {
    image::require_checksum(&in_image(image, checksum), checksum)
}

/// Makes one of the node's copies the sandbox's.
pub(super) fn install(warden: &Warden, checksum: &str) -> io::Result<()> {
    let copy = warden.charge.programs.as_path().join(checksum);
    let link = warden.directory.join("drover");
    fs::hard_link(&copy, &link).map_err(at_path(&copy))?;
    mount_bind(&link, PROGRAM)?;
    // This also undoes `noexec`, which `/run` often has.
    mount_remount(PROGRAM, MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID, "")?;
    warden.program.get_or_init(|| checksum.to_owned());
    Ok(())
}

/// Inside a sandbox, replaces the node's binary, as `/usr/bin/srun` would start it, by the job's.
/// The variable may have been carried out of one, to a `/dev/shm` in which a user made that path.
pub fn switch_to_jobs_program() {
    if std::env::var_os(drover_wire::SOCKET_VARIABLE).is_some_and(|door| door == DOOR)
        && std::env::current_exe().is_ok_and(|own| own != Path::new(PROGRAM))
        && fs::symlink_metadata(HOME).is_ok_and(|home| home.uid() == 0)
    {
        let mut arguments = std::env::args_os();
        let name = arguments.next().unwrap_or_default();
        let _ = Command::new(PROGRAM).arg0(name).args(arguments).exec();
    }
}
