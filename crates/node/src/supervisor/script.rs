//! The file that a batch script runs from.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use drover_model::{Program, Shared};

use super::spawn::Identity;
use crate::at_path;

/// The tasks of an array run the same script, so the file is kept for as long as it fits.
pub struct ScriptFile {
    path: PathBuf,
    holds: Option<Contents>,
}

struct Contents {
    program: Shared<Program>,
    owner: Option<u32>,
    fingerprint: Fingerprint,
}

/// Changes if a job has edited or replaced its script.
type Fingerprint = (u64, u64, u32, i64, i64);

fn fingerprint(file: &Metadata) -> Fingerprint {
    (file.ino(), file.len(), file.mode(), file.mtime(), file.mtime_nsec())
}

impl ScriptFile {
    pub fn new(directory: &Path) -> Self {
        Self { path: directory.join("slurm_script"), holds: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Puts the script, if `program` is one, in a file that only its owner can read.
    pub fn provide(
        &mut self,
        program: &Shared<Program>,
        owner: Option<&Identity>,
    ) -> io::Result<()> {
        let Program::Script { text, .. } = &**program else { return Ok(()) };
        let uid = owner.map(|owner| owner.uid);
        if let Some(holds) = &self.holds
            && (holds.owner, &holds.program) == (uid, program)
            && fs::symlink_metadata(&self.path)
                .is_ok_and(|file| fingerprint(&file) == holds.fingerprint)
        {
            return Ok(());
        }
        self.holds = None;
        let _ = fs::remove_file(&self.path);
        let write = || {
            let mut file =
                File::options().write(true).create_new(true).mode(0o600).open(&self.path)?;
            file.write_all(text)?;
            file.set_permissions(Permissions::from_mode(0o500))?;
            // File times are coarse. From an earlier one, any later write shows.
            file.set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(2))?;
            if let Some(owner) = owner {
                std::os::unix::fs::fchown(&file, Some(owner.uid), Some(owner.gid))?;
            }
            file.metadata()
        };
        let fingerprint = fingerprint(&write().map_err(at_path(&self.path))?);
        self.holds = Some(Contents { program: program.clone(), owner: uid, fingerprint });
        Ok(())
    }
}
