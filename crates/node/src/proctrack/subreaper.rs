//! The back end for users with no cgroup: the members are the descendants of one process.
//!
//! That process, the keeper, is a child subreaper, so orphans become its children and stay among
//! its descendants. It keeps one container at a time. If it is killed, the members are found again
//! by its session and by a variable that they inherited.

use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{fs, io};

use procfs::process::Stat;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions};

use super::{Container, Pid, Signal};

/// How often a sweep looks again for processes that were forked during it.
const SWEEPS: usize = 100;

pub struct Subreaper {
    roots: Roots,
    /// Each with its start time, which tells it from a later process of the same pid.
    added: Vec<(i32, u64)>,
    outsiders: Vec<Pid>,
}

enum Roots {
    OurChildren,
    Marked { entry: Vec<u8>, session: Option<Pid> },
}

impl Subreaper {
    /// The variable whose value, the mark, names the container of a process that has lost its keeper.
    pub const MARK_VARIABLE: &str = "DROVER_CONTAINER";

    /// Makes this process the keeper. Every child that it starts from now on is a member.
    pub fn create() -> io::Result<Self> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Ok(Self::kept_here())
    }

    /// For a process that is a child subreaper already.
    pub fn kept_here() -> Self {
        Self::with(Roots::OurChildren)
    }

    /// What a dead keeper left. Give its `session` only if it died too recently for that number to
    /// have been reused.
    pub fn abandoned(mark: &str, session: Option<Pid>) -> Self {
        let entry = format!("{}={mark}", Self::MARK_VARIABLE).into_bytes();
        Self::with(Roots::Marked { entry, session })
    }

    fn with(roots: Roots) -> Self {
        Self { roots, added: Vec::new(), outsiders: Vec::new() }
    }

    fn is_root(&self, process: &Stat, us: i32) -> bool {
        let by_birth = match &self.roots {
            Roots::OurChildren => {
                process.ppid == us
                    && !self.outsiders.iter().any(|pid| pid.as_raw_pid() == process.pid)
            }
            Roots::Marked { entry, session } => {
                session.is_some_and(|session| session.as_raw_pid() == process.session)
                    || fs::read(format!("/proc/{}/environ", process.pid)).is_ok_and(|entries| {
                        entries.split(|&byte| byte == 0).any(|found| found == entry)
                    })
            }
        };
        by_birth || self.added.contains(&(process.pid, process.starttime))
    }

    /// Signals members until a look finds no new one. `signal` must keep them from forking.
    fn sweep(&self, signal: Signal) -> io::Result<()> {
        let mut reached = HashSet::new();
        for _ in 0..SWEEPS {
            let before = reached.len();
            reached.extend(self.pids()?);
            if reached.len() == before {
                break;
            }
            self.signal(signal)?;
        }
        Ok(())
    }
}

/// A leader that has exited shows as a zombie while its other threads still run.
fn is_alive(process: &Stat) -> bool {
    !matches!(process.state, 'Z' | 'X') || process.num_threads > 1
}

impl Container for Subreaper {
    /// Orphans of a process that is not the keeper's descendant are lost to the container.
    fn add(&mut self, pid: Pid) -> io::Result<()> {
        let process = super::stat(pid).ok_or(Errno::SRCH)?;
        self.added.push((process.pid, process.starttime));
        Ok(())
    }

    fn pids(&self) -> io::Result<Vec<Pid>> {
        let us = rustix::process::getpid().as_raw_pid();
        let mut members = Vec::new();
        let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
        for entry in fs::read_dir("/proc")? {
            let pid = entry?.file_name().to_str().and_then(|name| name.parse().ok());
            match pid.and_then(Pid::from_raw).and_then(super::stat) {
                Some(process) if self.is_root(&process, us) => members.push(process),
                Some(process) => children.entry(process.ppid).or_default().push(process),
                None => {}
            }
        }
        let mut next = 0;
        while let Some(parent) = members.get(next) {
            members.extend(children.remove(&parent.pid).unwrap_or_default());
            next += 1;
        }
        members.retain(is_alive);
        Ok(members.iter().filter_map(|process| Pid::from_raw(process.pid)).collect())
    }

    fn freeze(&self) -> io::Result<()> {
        self.sweep(Signal::STOP)
    }

    fn thaw(&self) -> io::Result<()> {
        self.signal(Signal::CONT)
    }

    fn kill(&self) -> io::Result<()> {
        // Stopped first, because without a keeper the children of a killed member would be lost.
        if matches!(self.roots, Roots::Marked { .. }) {
            self.freeze()?;
        }
        self.sweep(Signal::KILL)
    }

    fn is_empty(&self) -> io::Result<bool> {
        if matches!(self.roots, Roots::OurChildren) && self.outsiders.is_empty() {
            // Unlike a walk through /proc, this cannot miss a process that forks and exits.
            let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            match rustix::process::waitid(WaitId::All, peek) {
                Err(Errno::CHILD) if self.added.is_empty() => return Ok(true),
                Err(Errno::CHILD) => {}
                result => return Ok(result.map(|_| false)?),
            }
        }
        Ok(self.pids()?.is_empty())
    }

    fn wait_until_empty(&self, patience: Duration) -> io::Result<bool> {
        let deadline = Instant::now() + patience;
        while let Some(&member) = self.pids()?.first() {
            let in_time = match super::hold(member) {
                Some(process) => super::wait_for(process.as_fd(), PollFlags::IN, deadline)?,
                None => Instant::now() < deadline,
            };
            if !in_time {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn destroy(&mut self) -> io::Result<()> {
        if self.pids()?.is_empty() { Ok(()) } else { Err(Errno::BUSY.into()) }
    }

    fn set_outsiders(&mut self, outsiders: Vec<Pid>) {
        self.outsiders = outsiders;
    }
}
