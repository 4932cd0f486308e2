//! The job's processes, and what CRIU does not save of them: their cgroups and CPUs.

use std::io;

use drover_model::{Escaped, IndexSet, StepId, User};
use minicbor::{CborLen, Decode, Encode};
use procfs::process::Process;
use rustix::thread::CpuSet;

use super::protocol::Charge;
use crate::proctrack::{self, Cgroup, Container, Limits, Pid};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Member {
    /// In the sandbox.
    #[n(0)]
    pub pid: i32,
    /// None for the shepherd, and for an inner supervisor that has no step yet.
    #[n(1)]
    pub step: Option<StepId>,
    /// Each thread's id, with the positions of its CPUs among the job's.
    #[n(2)]
    pub bindings: Vec<(i32, IndexSet)>,
    /// Until it runs, a restored process also holds some of CRIU's.
    #[n(3)]
    pub descriptors: Vec<u32>,
}

/// Whether a process is between `vfork` and `execve`, where CRIU cannot save it.
pub fn has_half_born(pids: &[Pid]) -> bool {
    let mut processes = pids.iter().filter_map(|&pid| proctrack::stat(pid));
    processes.any(|process| proctrack::share_memory(process.pid, process.ppid) == Some(true))
}

/// Root would have to open another user's files to bring such a process back.
pub fn require_owners(&User { uid, gid, .. }: &User, pids: &[Pid]) -> io::Result<()> {
    for status in pids.iter().filter_map(proctrack::status) {
        if [status.ruid, status.euid, status.suid] != [uid; 3]
            || [status.rgid, status.egid, status.sgid] != [gid; 3]
            || uid != 0 && status.capprm != 0
        {
            return Err(io::Error::other(format!(
                "{} runs with other rights than the job's owner; save the job once it has exited",
                Escaped(status.name.as_bytes())
            )));
        }
    }
    Ok(())
}

fn threads(pid: i32) -> impl Iterator<Item = Pid> {
    let tasks = Process::new(pid).and_then(|process| process.tasks()).into_iter().flatten();
    tasks.flatten().filter_map(|task| Pid::from_raw(task.tid))
}

fn descriptors(pid: i32) -> io::Result<Vec<u32>> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/fd"))?;
    entries
        .map(|entry| entry?.file_name().to_string_lossy().parse().map_err(io::Error::other))
        .collect()
}

pub fn survey(charge: &Charge) -> io::Result<Vec<Member>> {
    let binding = |thread: Pid| {
        let allowed = rustix::thread::sched_getaffinity(Some(thread)).ok()?;
        let is_allowed =
            |cpu: u32| (cpu as usize) < CpuSet::MAX_CPU && allowed.is_set(cpu as usize);
        let cpus = (0..).zip(charge.cpus.as_ref()?.iter()).filter(|&(_, cpu)| is_allowed(cpu));
        Some((thread.as_raw_pid(), cpus.map(|(position, _)| position).collect()))
    };
    let mut members = Vec::new();
    for entry in
        std::fs::read_dir(charge.cgroup()?)?.flatten().filter(|entry| entry.path().is_dir())
    {
        let name = entry.file_name().to_string_lossy().into_owned();
        let step = name.strip_prefix("step-");
        let step = step.map(|step| step.parse().map_or(StepId::Batch, StepId::Numbered));
        // The cgroup of a step that has ended may be removed at any time.
        let pids = Cgroup::open(&entry.path()).and_then(|cgroup| cgroup.pids()).unwrap_or_default();
        for pid in pids.into_iter().map(Pid::as_raw_pid) {
            let bindings = threads(pid).filter_map(binding).collect();
            members.push(Member { pid, step, bindings, descriptors: descriptors(pid)? });
        }
    }
    Ok(members)
}

/// Puts restored processes, which are all in the shepherd's cgroups, back in their steps' and on
/// the CPUs that stand where theirs stood.
pub fn place(charge: &Charge, members: &[Member]) -> io::Result<()> {
    for member in members {
        if let Some(cgroups) = member.step.map(|step| charge.cgroups.of_step(step)) {
            cgroups.create(&Limits::default())?;
            cgroups.admit(member.pid)?;
        }
        let Some(cpus) = &charge.cpus else { continue };
        for thread in threads(member.pid) {
            let saved = member.bindings.iter().find(|(id, _)| *id == thread.as_raw_pid());
            let saved = saved.map(|(_, positions)| positions);
            let fits = |positions: &&IndexSet| {
                positions.last().is_some_and(|last| cpus.iter().nth(last as usize).is_some())
            };
            let saved = saved.filter(fits);
            let mut wanted = CpuSet::new();
            (0..)
                .zip(cpus.iter().map(|cpu| cpu as usize).filter(|&cpu| cpu < CpuSet::MAX_CPU))
                .filter(|&(position, _)| saved.is_none_or(|saved| saved.contains(position)))
                .for_each(|(_, cpu)| wanted.set(cpu));
            rustix::thread::sched_setaffinity(Some(thread), &wanted)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_users_process_is_found_whatever_its_name() {
        let owner = User { uid: rustix::process::getuid().as_raw() + 1, ..User::default() };
        rustix::thread::set_name(c"half\xd0").unwrap();
        let refusal = require_owners(&owner, &[rustix::thread::gettid()]).unwrap_err();
        assert!(refusal.to_string().starts_with("half"), "{refusal}");
    }
}
