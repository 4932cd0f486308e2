//! The agent's wardens, each with a directory in the spool by which a later agent finds it.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_model::RunId;
use drover_wire::{frame, socket};

use super::program::Programs;
use super::protocol::{Asked, CHARGE, Charge, Request, SOCKET};
use super::warden;
use crate::proctrack::{Cgroup, Container};
use crate::{at_path, own_process};

pub struct Sandboxes {
    directory: PathBuf,
    pub programs: Programs,
    /// The checksum of our own binary, once `programs` has it.
    own_program: Option<String>,
    /// Each with whether it is being closed.
    runs: BTreeMap<RunId, bool>,
}

impl Sandboxes {
    /// Keeps the sandboxes in `directory` that are live, and closes the rest before it returns.
    pub fn recover(directory: PathBuf, is_live: impl Fn(RunId) -> bool) -> Self {
        let mut runs = BTreeMap::new();
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            // The socket is made last, and without it no warden was started.
            let has_socket = entry.path().join(SOCKET).exists();
            match Charge::read(&entry.path()) {
                Ok(charge) if has_socket && is_live(charge.run) => {
                    runs.insert(charge.run, false);
                }
                _ => close(&entry.path(), Duration::from_secs(10)),
            }
        }
        let programs = Programs(directory.with_file_name("programs"));
        programs.remove_unused();
        Self { directory, programs, own_program: None, runs }
    }

    pub fn own_program(&mut self) -> io::Result<String> {
        let known = self.own_program.take().map_or_else(|| self.programs.keep_own(), Ok)?;
        Ok(self.own_program.insert(known).clone())
    }

    fn directory_of(&self, run: RunId) -> PathBuf {
        self.directory.join(format!("{}-{}", run.job, run.attempt))
    }

    pub fn has(&self, run: RunId) -> bool {
        self.runs.contains_key(&run)
    }

    pub fn socket_of(&self, run: RunId) -> PathBuf {
        self.directory_of(run).join(SOCKET)
    }

    pub fn ask(&self, run: RunId, request: &Request) -> Option<Asked> {
        self.has(run).then(|| request.send(&self.socket_of(run)))
    }

    /// Does not wait for the sandbox to be built.
    pub fn open(&mut self, charge: &Charge) -> io::Result<()> {
        let directory = self.directory_of(charge.run);
        let prepare = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            frame::write(&File::create(directory.join(CHARGE))?, charge)
                .map_err(io::Error::other)?;
            socket::listen(&directory.join(SOCKET), 0o600)
        };
        let started = prepare().map_err(at_path(&directory)).and_then(|listener| {
            own_process::start_helper(warden::COMMAND, Some(&directory), listener.into())
        });
        started.inspect_err(|_| drop(fs::remove_dir_all(&directory)))?;
        self.runs.insert(charge.run, false);
        Ok(())
    }

    /// Safe to repeat. `done` is called on another thread once no process of the sandbox is left,
    /// and must lead to [`Self::forget`].
    pub fn close(&mut self, run: RunId, done: impl FnOnce() + Send + 'static) {
        if self.runs.get_mut(&run).is_some_and(|is_closing| !std::mem::replace(is_closing, true)) {
            let directory = self.directory_of(run);
            tokio::task::spawn_blocking(move || {
                close(&directory, Duration::from_secs(u32::MAX.into()));
                done();
            });
        }
    }

    pub fn forget(&mut self, run: RunId) {
        self.runs.remove(&run);
    }
}

fn close(directory: &Path, patience: Duration) {
    let _ = Request::Close.send(&directory.join(SOCKET)).answer();
    if let Ok(cgroup) = Charge::read(directory).and_then(|charge| Cgroup::open(charge.cgroup()?)) {
        let _ = cgroup.kill();
        let _ = cgroup.wait_until_empty(patience);
    }
    let _ = fs::remove_dir_all(directory);
}
