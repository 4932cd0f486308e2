//! A part whose one task was running before it: what `tm_attach` makes.
//!
//! Only the job's owner's processes are taken in, and none from another job of the node. The task
//! is no child of ours, so its exit status cannot be known and counts as 0.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use drover_model::Exit;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, pidfd_open};

use super::{Part, Phase};
use crate::proctrack::{self, Cgroup, Cgroups, Container, Pid, Subreaper};
use crate::supervisor::Tools;
use crate::supervisor::poller::{EventFlags, Source, Watched};

pub struct Adopted {
    pub pid: Pid,
    process: Watched<OwnedFd>,
}

fn belongs_to(pid: Pid, uid: u32) -> bool {
    proctrack::status(pid).is_some_and(|status| [status.ruid, status.euid, status.suid] == [uid; 3])
}

fn has_exited(process: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

fn holds(cgroup: Option<&Path>, pid: Pid) -> io::Result<bool> {
    cgroup.map_or(Ok(false), |path| Cgroup::open(path)?.contains(pid))
}

impl Part {
    /// Says whether the part is one that takes in a process.
    pub(super) fn adopt(&mut self, tools: &Tools) -> io::Result<bool> {
        let launch = &self.assignment.launch;
        let Some(number) = launch.step.spec.task.and_then(|task| task.attached_pid) else {
            return Ok(false);
        };
        let refusal = |why: &str| io::Error::other(format!("Could not attach pid {number}: {why}"));
        let pid = i32::try_from(number).ok().filter(|&pid| pid > 1).and_then(Pid::from_raw);
        let pid = pid.ok_or_else(|| refusal("no job may have it"))?;
        let process = pidfd_open(pid, PidfdFlags::empty())
            .map_err(|_| refusal("there is no such process"))?;
        let (owner, job) = (launch.job.owner.uid, self.assignment.cgroups.unified());
        let is_inside = holds(job, pid)?;
        if self.assignment.warden.is_some() {
            return Err(refusal("nothing can join the sandbox of a --checkpoint job"));
        } else if !belongs_to(pid, owner) {
            return Err(refusal("it is not a process of the job's owner"));
        } else if !is_inside && holds(job.and_then(Path::parent), pid)? {
            return Err(refusal("it belongs to another job"));
        }
        let mut family = Subreaper::kept_here();
        family.add(pid)?;
        if is_inside || job.is_none() {
            // It stays where it is contained and counted already, or where there is no better place.
            self.container = Box::new(family);
        } else {
            let cpuset = self.assignment.cgroups.legacy_cpuset.clone();
            let cgroups = Cgroups { legacy_cpuset: cpuset, ..self.quarters.cgroups.clone() };
            // First, so that whatever it starts from now on is born inside.
            cgroups.admit(pid.as_raw_pid()).map_err(|error| refusal(&error.to_string()))?;
            for descendant in family.pids()?.into_iter().filter(|&pid| belongs_to(pid, owner)) {
                // It may have exited meanwhile.
                let _ = cgroups.admit(descendant.as_raw_pid());
            }
        }
        let process = tools.poller.watch(process, Source::Container, 0).wanting(EventFlags::IN)?;
        self.adopted = Some(Adopted { pid, process });
        (self.phase, self.living_tasks) = (Phase::Running, 1);
        Ok(true)
    }

    pub(super) fn notice_adopted_exit(&mut self) {
        if self.adopted.take_if(|adopted| has_exited(&adopted.process)).is_some() {
            self.exits.fill(Some(Exit::SUCCESS));
            self.living_tasks = 0;
        }
    }
}
