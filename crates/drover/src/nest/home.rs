//! The directory that holds a nest's queue, which one nest at a time may use.
//!
//! It is laid out as `drover up` would, but no node keeps anything there. A lock keeps a second nest
//! out. Locks on a shared file system may not reach other hosts, so the holder also keeps rewriting
//! a note, and a nest that finds another host's note watches it before taking over.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use drover_client::{ClusterDir, host_name};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::local::{files, host};
use crate::output::shown;
use crate::timeout::within;

const BEAT: Duration = Duration::from_secs(2);
/// A holder whose note stays the same for this long is dead.
const SILENCE: Duration = Duration::from_secs(10);
/// For the controller of a nest that was just killed to exit.
const RELEASE_TIME: Duration = Duration::from_secs(10);

#[derive(PartialEq, Serialize, Deserialize)]
struct Note {
    host: String,
    pid: u32,
    beat: u64,
}

impl Note {
    fn path(dir: &ClusterDir) -> PathBuf {
        dir.controller().join("nest.json")
    }

    fn read(dir: &ClusterDir) -> Option<Self> {
        serde_json::from_slice(&fs::read(Self::path(dir)).ok()?).ok()
    }

    fn ours(beat: u64) -> std::io::Result<Vec<u8>> {
        Ok(serde_json::to_vec(&Self { host: host_name(), pid: std::process::id(), beat })?)
    }

    /// Takes up to [`SILENCE`] to find that a holder on another host is dead.
    fn is_alive(&self, dir: &ClusterDir) -> bool {
        if self.host == host_name() {
            let is_nests =
                |process: Vec<u8>| process.split(|&byte| byte == 0).any(|w| w == b"nest");
            return is_locked(dir)
                && fs::read(format!("/proc/{}/cmdline", self.pid)).is_ok_and(is_nests);
        }
        within(SILENCE, || Self::read(dir).as_ref() != Some(self)) && Self::read(dir).is_some()
    }
}

fn lock_path(dir: &ClusterDir) -> PathBuf {
    dir.controller().join("nest.lock")
}

pub fn is_locked(dir: &ClusterDir) -> bool {
    let lock = File::open(lock_path(dir));
    lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Fails while a nest uses the directory, and forgets one that has died.
pub fn check_vacant(dir: &ClusterDir) -> Result<()> {
    let Some(note) = Note::read(dir) else { return Ok(()) };
    if note.is_alive(dir) {
        bail!(
            "{} is in use by a nest, pid {} on {}; let it end, or choose another --dir",
            shown(dir.path()),
            note.pid,
            shown(note.host.as_ref())
        );
    }
    files::remove_if_present(&Note::path(dir))
}

pub struct Home {
    dir: ClusterDir,
    lock: File,
    beating: Option<(Sender<()>, JoinHandle<()>)>,
    temporary: Option<TempDir>,
}

impl Home {
    pub fn take(given: Option<&Path>) -> Result<Self> {
        let temporary = given.is_none().then(|| private_directory("drover-nest-")).transpose()?;
        let path = given.or(temporary.as_ref().map(TempDir::path)).context("no directory")?;
        let dir = ClusterDir::at(path).resolved();
        let dir = dir.with_context(|| format!("cannot find {}", shown(path)))?;
        let _control = files::take_control(&dir)?;
        if host::is_claimed(&dir)? {
            bail!(
                "{} is in use by a cluster of `drover up`; stop that with `drover down`, or choose \
                 another --dir",
                shown(dir.path())
            );
        }
        let lock = files::open_private(&lock_path(&dir))?;
        if !within(RELEASE_TIME, || lock.try_lock().is_ok()) {
            let place = shown(dir.path());
            bail!("{place} is in use by another nest; let it end, or choose another --dir");
        }
        let note = Note::path(&dir);
        // One that is left by now is empty: its writer was killed as it made it.
        if fs::metadata(&note).is_ok_and(|found| found.len() == 0) {
            files::remove_if_present(&note)?;
        }
        File::create_new(&note)
            .and_then(|mut file| file.write_all(&Note::ours(0)?))
            .with_context(|| format!("cannot claim {}; remove it if no nest runs", shown(&note)))?;
        let (stop, stopped) = mpsc::channel();
        let beating = std::thread::Builder::new().spawn(move || {
            for beat in 1.. {
                if stopped.recv_timeout(BEAT) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
                let _ = files::replace(&note, |fresh| fs::write(fresh, Note::ours(beat)?));
            }
        })?;
        let home = Self { dir, lock, beating: Some((stop, beating)), temporary };
        files::link_commands(&home.dir.commands())?;
        if home.logs().exists() {
            fs::remove_dir_all(home.logs())?;
        }
        files::make_directory(&home.logs(), files::PRIVATE)?;
        Ok(home)
    }

    pub fn dir(&self) -> &ClusterDir {
        &self.dir
    }

    /// Holds what `srun` and `ssh` have said, with the agents' warnings.
    pub fn logs(&self) -> PathBuf {
        self.dir.controller().join("agents")
    }

    pub fn is_kept(&self) -> bool {
        self.temporary.is_none()
    }

    /// The directory stays locked for as long as any process has this open.
    pub fn lock(&self) -> std::io::Result<File> {
        self.lock.try_clone()
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        if let Some((stop, beating)) = self.beating.take() {
            drop(stop);
            let _ = beating.join();
        }
        let _ = fs::remove_file(Note::path(&self.dir));
    }
}

pub(super) fn private_directory(prefix: &str) -> Result<TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(files::PRIVATE);
    tempfile::Builder::new().prefix(prefix).permissions(private).tempdir().with_context(|| {
        format!("cannot make a directory in {}; set TMPDIR", shown(&std::env::temp_dir()))
    })
}
