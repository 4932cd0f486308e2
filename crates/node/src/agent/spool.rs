//! The node's own directory.
//!
//! ```text
//! lock, ledger                  private
//! networks/HOLDER/              private
//! sandboxes/RUN/                private
//! supervisors/ID/socket         private
//! supervisors/ID/slurm_script   its owner's alone
//! ```
//!
//! Under root the directories can be passed through, for the scripts, but not listed.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use drover_reconcile::SupervisorId;

use super::Error;
use crate::at_path;

/// An agent that was just killed may take a moment to let go of its lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

pub struct Spool {
    path: PathBuf,
    _lock: File,
}

fn make_directory(path: &Path) -> io::Result<()> {
    let mode = if rustix::process::geteuid().is_root() { 0o711 } else { 0o700 };
    let made = fs::create_dir_all(path);
    made.and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .map_err(at_path(path))
}

pub fn private_file(path: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)
        .map_err(at_path(path))
}

impl Spool {
    pub fn open(path: &Path) -> Result<Self, Error> {
        make_directory(path)?;
        make_directory(&path.join("supervisors"))?;
        let (lock, since) = (private_file(&path.join("lock"))?, Instant::now());
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path: path.canonicalize()?, _lock: lock }),
                Err(TryLockError::Error(error)) => return Err(at_path(path)(error).into()),
                Err(_) if since.elapsed() > LOCK_PATIENCE => {
                    return Err(Error::SpoolInUse(path.into()));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    /// Tells this node from those of other clusters on the machine, whatever their names.
    pub fn tag(&self) -> String {
        blake3::hash(self.path.as_os_str().as_encoded_bytes()).to_hex()[..12].to_owned()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn ledger(&self) -> PathBuf {
        self.path.join("ledger")
    }

    pub fn networks(&self) -> PathBuf {
        self.path.join("networks")
    }

    pub fn sandboxes(&self) -> PathBuf {
        self.path.join("sandboxes")
    }

    pub fn directory_of(&self, supervisor: SupervisorId) -> PathBuf {
        self.path.join(format!("supervisors/{:016x}", supervisor.0))
    }

    pub fn socket_of(&self, supervisor: SupervisorId) -> PathBuf {
        self.directory_of(supervisor).join("socket")
    }

    pub fn add_supervisor(&self) -> io::Result<SupervisorId> {
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let supervisor = SupervisorId(u64::from_ne_bytes(random));
        make_directory(&self.directory_of(supervisor))?;
        Ok(supervisor)
    }

    /// A supervisor that is still alive, and has no work, exits when it finds this done.
    pub fn remove_supervisor(&self, supervisor: SupervisorId) {
        let _ = crate::litter::remove(&self.directory_of(supervisor));
    }

    pub fn supervisors(&self) -> io::Result<Vec<SupervisorId>> {
        let entries = fs::read_dir(self.path.join("supervisors"))?.flatten();
        let ids =
            entries.filter_map(|entry| u64::from_str_radix(entry.file_name().to_str()?, 16).ok());
        Ok(ids.map(SupervisorId).collect())
    }
}
