//! Process tracking: knowing every process of a step, however it forks, and ending them all.
//!
//! A step's processes on one node live in a [`Container`]. Limits on memory and CPUs are apart
//! from that, in [`Cgroups`], because a hybrid host keeps them in other hierarchies.

mod cgroup;
mod cgroups;
mod footprint;
mod memory;
mod open_files;
pub mod origin;
mod subreaper;

use std::collections::HashSet;
use std::fmt::Display;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

pub use cgroup::Cgroup;
pub use cgroups::{Cgroups, CpuTime, Limits};
pub use footprint::{Family, Footprint};
pub use memory::{MemoryMeter, MemoryRemains};
pub use open_files::OpenFiles;
use procfs::FromRead;
use procfs::process::{Stat, Status};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::PidfdFlags;
pub use rustix::process::{Pid, Signal};
pub use subreaper::Subreaper;

/// How many processes are held by descriptor at once while they are signalled.
const SIGNAL_BATCH: usize = 512;

/// A set of processes that their descendants join and cannot leave.
pub trait Container: Send {
    /// Takes in a running process. Children that it already has may stay outside.
    fn add(&mut self, pid: Pid) -> io::Result<()>;

    /// The living members, parents before their children.
    fn pids(&self) -> io::Result<Vec<Pid>>;

    /// Stops every member until [`Self::thaw`]. SIGKILL still ends them.
    fn freeze(&self) -> io::Result<()>;

    fn thaw(&self) -> io::Result<()>;

    /// Sends SIGKILL to every member, even while they fork.
    fn kill(&self) -> io::Result<()>;

    /// The caller must first reap the members that are its children.
    fn is_empty(&self) -> io::Result<bool>;

    /// Whether the last member died within `patience`.
    fn wait_until_empty(&self, patience: Duration) -> io::Result<bool>;

    /// Fails if a member is alive.
    fn destroy(&mut self) -> io::Result<()>;

    /// The directory that `clone3` starts a child in. With none, a child is a member by birth.
    fn cgroup(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Polls with `POLLPRI` when the container may have emptied. With none, SIGCHLD tells.
    fn changes(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Names the caller's children that work for it and are no members.
    fn set_outsiders(&mut self, _outsiders: Vec<Pid>) {}

    fn contains(&self, pid: Pid) -> io::Result<bool> {
        Ok(self.pids()?.contains(&pid))
    }

    /// Signals every member, and no stranger that has since been given a member's pid.
    fn signal(&self, signal: Signal) -> io::Result<()> {
        for batch in self.pids()?.chunks(SIGNAL_BATCH) {
            let held: Vec<_> = batch.iter().filter_map(|&pid| Some((pid, hold(pid)?))).collect();
            let members: HashSet<Pid> = self.pids()?.into_iter().collect();
            for (_, process) in held.iter().filter(|(pid, _)| members.contains(pid)) {
                // It may have exited, or be a setuid program that we may not signal.
                let _ = rustix::process::pidfd_send_signal(process, signal);
            }
        }
        Ok(())
    }
}

/// Names the members that outlived SIGKILL, as the reason for draining their node.
pub fn describe_survivors(step: drover_model::StepKey, container: &dyn Container) -> String {
    const NAMED: usize = 5;
    let describe = |pid: &Pid| match stat(*pid) {
        Some(stat) => {
            let name = drover_model::Escaped(stat.comm.as_bytes());
            format!("pid {pid} ({name}, state {})", stat.state)
        }
        None => format!("pid {pid}"),
    };
    let pids = container.pids().unwrap_or_default();
    let mut names: Vec<String> = pids.iter().take(NAMED).map(describe).collect();
    if pids.len() > NAMED {
        names.push(format!("{} more", pids.len() - NAMED));
    }
    format!("Kill task failed: step {step} outlived SIGKILL: {}", names.join(", "))
}

pub(crate) fn stat(pid: Pid) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// A name that is no UTF-8, as one cut short in the middle of a letter, defeats `procfs`'s reading.
pub(crate) fn status(process: impl Display) -> Option<Status> {
    let bytes = std::fs::read(format!("/proc/{process}/status")).ok()?;
    Status::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// The device and inode of the program that a process runs.
pub(crate) fn program(process: impl Display) -> io::Result<(u64, u64)> {
    std::fs::metadata(format!("/proc/{process}/exe")).map(|file| (file.dev(), file.ino()))
}

/// Whether two processes have one address space, as between `vfork` and `execve`. None if the
/// kernel will not say.
pub(crate) fn share_memory(one: i32, other: i32) -> Option<bool> {
    const KCMP_VM: i32 = 1;
    // SAFETY: takes no pointer.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0, 0) };
    (order >= 0).then_some(order == 0)
}

fn hold(pid: Pid) -> Option<OwnedFd> {
    rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok()
}

/// Sleeps until `source` has `events`, or a signal comes. False once `deadline` has passed.
fn wait_for(source: BorrowedFd<'_>, events: PollFlags, deadline: Instant) -> io::Result<bool> {
    let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Ok(false) };
    let left = Timespec::try_from(left).map_err(io::Error::other)?;
    match rustix::event::poll(&mut [PollFd::from_borrowed_fd(source, events)], Some(&left)) {
        Ok(_) | Err(Errno::INTR) => Ok(true),
        Err(error) => Err(error.into()),
    }
}
