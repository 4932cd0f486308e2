//! What the agent may ask of a part.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use drover_model::{Bytes, Outcome, ProcessSample, StepSample, TaskIds};

use super::{Part, Phase, complain};
use crate::proctrack::{Pid, Signal};
use crate::supervisor::spawn::{Child, Role};
use crate::supervisor::{Tools, messages};

/// How long SIGTERM waits for the line that announces it to reach the job's file.
const ANNOUNCEMENT_WAIT: Duration = Duration::from_millis(250);
/// From SIGTSTP, which a program may catch to prepare, until it is frozen.
const SUSPEND_WARNING: Duration = Duration::from_secs(1);

pub(super) fn signal_numbered(number: u8) -> Option<Signal> {
    let number =
        Some(i32::from(number)).filter(|number| (1..=libc::SIGRTMAX()).contains(number))?;
    // SAFETY: the number is in range, and the signal goes to other processes only.
    Some(unsafe { Signal::from_raw_unchecked(number) })
}

impl Part {
    /// Those that are our children, and not yet reaped.
    pub(super) fn tasks(&self) -> impl Iterator<Item = Pid> {
        let tasks = self.children.values().filter(|(role, _)| matches!(role, Role::Task(_)));
        tasks.map(|(_, child)| child.pid)
    }

    pub fn signal(&mut self, number: u8, tasks_only: bool) {
        let Some(signal) = signal_numbered(number) else { return };
        if tasks_only {
            for pid in self.tasks() {
                let _ = rustix::process::kill_process(pid, signal);
            }
        } else if signal == Signal::KILL {
            self.stop_launching();
            self.escalation.kill_by(Instant::now());
        } else {
            complain("signal the step", self.container().signal(signal));
        }
    }

    pub fn end(&mut self, tools: &Tools, why: &Outcome) {
        if *why == Outcome::Abandoned {
            self.stdio.detach();
        }
        if self.lease_is_out() {
            // Another attempt may be running by now, and writing to the same files.
            self.told_to_end = true;
            return self.signal(libc::SIGKILL as u8, false);
        }
        if std::mem::replace(&mut self.told_to_end, true) {
            return;
        }
        let launch = &self.assignment.launch;
        // A TM task's errors are the job's, where the line would seem to be about the job.
        let announces = launch.node_id == 0 && launch.step.spec.task.is_none();
        if announces && (self.living_tasks > 0 || self.phase == Phase::Opening) {
            let line = messages::cancelled(launch.step.key, &self.node, why);
            self.note(tools, 0, &line);
        }
        self.stop_launching();
        self.escalation.terminate_by(Instant::now() + ANNOUNCEMENT_WAIT);
    }

    /// The node is being cleared.
    pub fn abandon(&mut self) {
        self.told_to_end = true;
        self.stdio.detach();
        self.signal(libc::SIGKILL as u8, false);
    }

    pub fn set_suspended(&mut self, suspended: bool) {
        if suspended == self.suspended || suspended && self.told_to_end {
            return;
        }
        self.suspended = suspended;
        self.is_owed_continue = !suspended && self.fenced;
        self.freeze_at = suspended.then(|| Instant::now() + SUSPEND_WARNING);
        if suspended {
            complain("suspend the step", self.container().signal(Signal::TSTP));
        } else if !self.fenced {
            complain("resume the step", self.container().thaw());
            complain("resume the step", self.container().signal(Signal::CONT));
        }
    }

    pub fn notify(&mut self, tools: &Tools, text: &Bytes) {
        if matches!(self.phase, Phase::Opening | Phase::Running) {
            self.note(tools, 0, &messages::error_line(text));
        }
    }

    pub fn sample(&mut self) -> Option<StepSample> {
        if self.phase == Phase::Reported {
            return None;
        }
        let members = self.container().pids().unwrap_or_default();
        let local_id = |(&pid, (role, _)): (&i32, &(Role, Child))| match role {
            Role::Task(local) => Some((pid, *local)),
            _ => None,
        };
        let mut leaders: HashMap<i32, usize> = match &self.proxy {
            Some(proxy) => proxy.leaders(&members, self.ranks.len()),
            None => self.children.iter().filter_map(local_id).collect(),
        };
        leaders.extend(self.adopted.as_ref().map(|adopted| (adopted.pid.as_raw_pid(), 0)));
        let (usage, tasks) = self.accounts.sample(&self.quarters, &members, &leaders);
        let ids = |&local: &usize| TaskIds { rank: self.ranks[local], local: local as u32 };
        let describe =
            |pid: i32| ProcessSample { pid: pid.unsigned_abs(), task: leaders.get(&pid).map(ids) };
        let launch = &self.assignment.launch;
        let part = launch.step.parts.get(launch.node_id as usize);
        Some(StepSample {
            resident_bytes: self.accounts.resident_bytes,
            gpus: part.iter().flat_map(|part| part.gpus.iter()).map(|gpu| (gpu, None)).collect(),
            traffic: drover_model::Traffic::default(),
            step: launch.step.key,
            node: self.node.clone(),
            processes: members.iter().map(|pid| describe(pid.as_raw_pid())).collect(),
            tasks: self.ranks.iter().copied().zip(tasks).collect(),
            usage,
        })
    }
}
