//! The cgroup v2 back end: the kernel keeps the set, and needs no controller for it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::fs::{Mode, OFlags};

use super::cgroups::{field, remove_tree, subgroups, write};
use super::{Container, Pid, Signal};
use crate::at_path;

pub struct Cgroup {
    path: PathBuf,
    directory: OwnedFd,
    events: File,
}

impl Cgroup {
    pub fn create(path: &Path) -> io::Result<Self> {
        fs::create_dir(path).map_err(at_path(path))?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let open = || -> io::Result<Self> {
            let directory = rustix::fs::open(path, flags | OFlags::DIRECTORY, Mode::empty())?;
            let events = rustix::fs::openat(&directory, "cgroup.events", flags, Mode::empty())?;
            Ok(Self { path: path.to_owned(), directory, events: events.into() })
        };
        open().map_err(at_path(path))
    }

    fn event(&self, name: &str) -> io::Result<Option<u64>> {
        let mut text = [0; 128];
        let length = self.events.read_at(&mut text, 0)?;
        Ok(field(&String::from_utf8_lossy(&text[..length]), name))
    }

    fn await_event(&self, name: &str, value: u64, patience: Duration) -> io::Result<bool> {
        let deadline = Instant::now() + patience;
        while self.event(name)? != Some(value) {
            if !super::wait_for(self.events.as_fd(), PollFlags::PRI, deadline)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether every member came to a stand within `patience`.
    pub fn wait_until_frozen(&self, patience: Duration) -> io::Result<bool> {
        self.await_event("frozen", 1, patience)
    }
}

/// A member may have made cgroups of its own, as a cluster inside a job does.
fn collect_pids(cgroup: &Path, pids: &mut Vec<Pid>) -> io::Result<()> {
    let listed = fs::read_to_string(cgroup.join("cgroup.procs")).map_err(at_path(cgroup))?;
    pids.extend(listed.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)));
    for subgroup in subgroups(cgroup) {
        // It may be removed at any time.
        let _ = collect_pids(&subgroup, pids);
    }
    Ok(())
}

impl Container for Cgroup {
    fn add(&mut self, pid: Pid) -> io::Result<()> {
        write(&self.path, "cgroup.procs", pid)
    }

    fn pids(&self) -> io::Result<Vec<Pid>> {
        let mut pids = Vec::new();
        collect_pids(&self.path, &mut pids)?;
        Ok(pids)
    }

    fn freeze(&self) -> io::Result<()> {
        write(&self.path, "cgroup.freeze", 1)
    }

    fn thaw(&self) -> io::Result<()> {
        write(&self.path, "cgroup.freeze", 0)
    }

    fn kill(&self) -> io::Result<()> {
        match write(&self.path, "cgroup.kill", 1) {
            // Before Linux 5.14. Frozen processes cannot fork, and SIGKILL still reaches them.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.freeze()?;
                self.signal(Signal::KILL)
            }
            result => result,
        }
    }

    fn is_empty(&self) -> io::Result<bool> {
        Ok(self.event("populated")? == Some(0))
    }

    fn wait_until_empty(&self, patience: Duration) -> io::Result<bool> {
        self.await_event("populated", 0, patience)
    }

    fn destroy(&mut self) -> io::Result<()> {
        remove_tree(&self.path)
    }

    fn cgroup(&self) -> Option<BorrowedFd<'_>> {
        Some(self.directory.as_fd())
    }

    fn changes(&self) -> Option<BorrowedFd<'_>> {
        Some(self.events.as_fd())
    }
}
