//! A step's part on this node, from its start to its result.
//!
//! The result is reported only when the container is empty and the part's files are written.
//! The part is spent, and the supervisor free, when its client also has all of the output.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use drover_model::{
    Bytes, Exit, NodeName, Outcome, PartProblem, PartResult, ProcessSample, StepSample, TaskIds,
    TaskResult, Timestamp,
};

use super::accounting::Accounts;
use super::connection::Connection;
use super::escalation::{Escalation, Force};
use super::launch::{self, Launcher};
use super::poller::{EventFlags, Source, Watched};
use super::process::Death;
use super::protocol::{Assignment, FromSupervisor};
use super::spawn::{Child, ChildReport, Role, Stage};
use super::stdio::{Scribe, Stdio};
use super::{Tools, log, messages};
use crate::proctrack::{self, Cgroup, Cgroups, Container, Limits, MemoryMeter, Signal, Subreaper};

/// How long SIGTERM waits for the line that announces it to reach the job's file.
const ANNOUNCEMENT_WAIT: Duration = Duration::from_millis(250);
/// From SIGTSTP, which a program may catch to prepare, until it is frozen.
const SUSPEND_WARNING: Duration = Duration::from_secs(1);
const EPILOG_TIME: Duration = Duration::from_secs(10);
/// How long a file that hangs may delay the result of a part that was told to end.
const FILE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The scribes are opening their files.
    Opening,
    Running,
    /// The tasks have exited, and some of their children may be left.
    Emptying,
    /// The container is empty, and the scribes are writing the rest.
    Writing,
    Reported,
}

pub struct Part {
    assignment: Assignment,
    node: NodeName,
    /// By local id.
    ranks: Vec<u32>,
    exits: Vec<Option<Exit>>,
    phase: Phase,
    cgroups: Cgroups,
    container: Box<dyn Container>,
    container_changes: Option<Watched<OwnedFd>>,
    launcher: Option<Launcher>,
    /// The tasks and epilogs that are not yet reaped.
    children: HashMap<i32, (Role, Child)>,
    living_tasks: usize,
    stdio: Stdio,
    accounts: Accounts,
    escalation: Escalation,
    told_to_end: bool,
    suspended: bool,
    freeze_at: Option<Instant>,
    dismiss_scribes_at: Option<Instant>,
    problem: Option<PartProblem>,
    ended: Option<Timestamp>,
}

fn complain(action: &str, result: io::Result<()>) {
    if let Err(error) = result {
        log(format_args!("cannot {action}: {error}"));
    }
}

impl Part {
    pub fn start(tools: &mut Tools, assignment: Assignment) -> Self {
        let Assignment { launch, site, .. } = &assignment;
        let share = launch.step.parts.get(launch.node_id as usize);
        let node = share.map_or("".into(), |share| share.node.clone());
        let ranks: Vec<u32> = share.iter().flat_map(|share| share.ranks.iter()).collect();
        let megabytes = share.and_then(|share| share.memory_mb).filter(|&megabytes| megabytes > 0);
        let limits =
            Limits { memory_bytes: megabytes.map(|mb| mb.saturating_mul(1 << 20)), cpus: None };
        let mut part = Self {
            phase: Phase::Opening,
            cgroups: assignment.cgroups.of_step(launch.step.key.step),
            container: Box::new(Subreaper::kept_here()),
            container_changes: None,
            launcher: None,
            children: HashMap::new(),
            living_tasks: 0,
            exits: vec![None; ranks.len()],
            stdio: Stdio::new(&assignment, &node, &ranks),
            accounts: Accounts::new(ranks.len()),
            escalation: Escalation::new(site.kill_wait, site.unkillable_wait),
            told_to_end: false,
            suspended: false,
            freeze_at: None,
            dismiss_scribes_at: None,
            problem: None,
            ended: None,
            node,
            ranks,
            assignment,
        };
        match part.prepare(tools, &limits) {
            Ok(()) => part.launch_when_ready(tools),
            Err(error) => part.abort_launch(tools, error.to_string()),
        }
        part
    }

    fn prepare(&mut self, tools: &mut Tools, limits: &Limits) -> io::Result<()> {
        if let Some(obstacle) = self.assignment.obstacle.take() {
            return Err(io::Error::other(obstacle));
        }
        self.cgroups.create(limits)?;
        if let Some(path) = self.cgroups.unified() {
            self.container = Box::new(Cgroup::open(path)?);
        }
        self.launcher = Some(Launcher::new(tools, &self.assignment, &self.cgroups)?);
        self.stdio.start_scribes(tools, &self.assignment)
    }

    fn launch_when_ready(&mut self, tools: &mut Tools) {
        let is_ready = self.stdio.scribes.iter().all(|scribe| scribe.is_ready || scribe.is_brief);
        if self.phase != Phase::Opening || !is_ready || self.suspended {
            return;
        }
        let Some(launcher) = &self.launcher else { return };
        self.phase = Phase::Running;
        let started = self.ranks.iter().copied().zip(0..).try_for_each(|task| {
            let stdio = self.stdio.connect_task(tools, &self.assignment, task)?;
            let child =
                launcher.start_task(tools, &self.assignment, &mut *self.container, task, &stdio)?;
            self.children.insert(child.pid.as_raw_pid(), (Role::Task(task.1), child));
            self.living_tasks += 1;
            io::Result::Ok(())
        });
        self.stdio.start_feeding();
        if let Err(error) = started {
            self.abort_launch(tools, format!("Could not start a task: {error}"));
        }
    }

    /// Tasks that have started would wait for the others for ever, so they are killed.
    fn abort_launch(&mut self, tools: &Tools, problem: String) {
        self.record_failure(tools, 0, problem);
        self.stop_launching();
        self.escalation.kill_by(Instant::now());
    }

    fn stop_launching(&mut self) {
        if self.phase == Phase::Opening {
            self.phase = Phase::Running;
            self.stdio.start_feeding();
        }
    }

    /// The client hears of it even if the task's errors go elsewhere: that may be what failed.
    fn record_failure(&mut self, tools: &Tools, local: usize, problem: String) {
        let line = messages::error_line(&problem);
        self.note(tools, local, &line);
        if !self.stdio.errors_reach_client(local) {
            self.stdio.tell_client(&line);
        }
        self.problem.get_or_insert(PartProblem::LaunchFailed(problem));
    }

    fn note(&mut self, tools: &Tools, local: usize, line: &str) {
        self.stdio.note(tools, &self.assignment, local, line);
    }

    pub fn attach(&mut self, client: Connection) {
        self.stdio.attach(client);
    }

    pub fn handle(&mut self, tools: &mut Tools, source: Source, index: usize) {
        match source {
            Source::ChildReports => self.hear_children(tools),
            // Every turn ends with a look at the container.
            Source::Container => {}
            _ => self.stdio.handle(source, index),
        }
    }

    fn hear_children(&mut self, tools: &mut Tools) {
        for ChildReport { role, stage, detail } in tools.spawner.take_reports() {
            let describe = |rank, file| {
                launch::describe_failure(tools, &self.assignment, rank, (stage, detail), file)
            };
            match role {
                Role::Task(local) => {
                    let files = [Stage::Stdin, Stage::Stdout, Stage::Stderr];
                    let descriptor = files.iter().position(|&opening| opening == stage);
                    let file =
                        descriptor.and_then(|descriptor| self.stdio.file_of(local, descriptor));
                    let problem = describe(self.ranks.get(local).copied().unwrap_or(0), file);
                    self.record_failure(tools, local, problem);
                }
                Role::Epilog(local) => self.report_epilog(tools, local, messages::cause(detail)),
                Role::Scribe(index) => match self.stdio.scribes.get_mut(index) {
                    Some(scribe) if stage == Stage::Ready => scribe.is_ready = true,
                    Some(scribe) if !scribe.is_brief => {
                        let problem = describe(0, Some(&scribe.path));
                        if stage == Stage::Writing {
                            self.stdio.tell_client(&messages::error_line(problem));
                        } else {
                            self.abort_launch(tools, problem);
                        }
                    }
                    _ => {}
                },
            }
        }
    }

    fn report_epilog(&mut self, tools: &Tools, local: usize, cause: String) {
        let epilog = self.assignment.launch.step.spec.task_epilog.clone().unwrap_or_default();
        let line = messages::error_line(format_args!("--task-epilog failed: {epilog}: {cause}"));
        self.note(tools, local, &line);
    }

    pub fn child_died(&mut self, tools: &mut Tools, Death { pid, exit, usage }: Death) {
        if exit != Exit::SUCCESS {
            self.hear_children(tools);
        }
        let Some((role, child)) = self.children.remove(&pid.as_raw_pid()) else {
            match self.stdio.scribes.iter_mut().find(|scribe| scribe.pid == Some(pid)) {
                Some(scribe) => scribe.pid = None,
                None => self.accounts.record_death(None, &usage),
            }
            return;
        };
        child.reaped();
        let Role::Task(local) = role else { return self.accounts.record_death(None, &usage) };
        let task = (self.ranks[local], local);
        self.accounts.record_death(Some(local), &usage);
        self.exits[local] = Some(exit);
        self.living_tasks -= 1;
        self.stdio.task_ended(task, exit);
        if let Some(launcher) = self.launcher.as_ref().filter(|_| !self.escalation.has_killed()) {
            match launcher.start_epilog(tools, &self.assignment, &mut *self.container, task, pid) {
                Ok(Some(child)) => {
                    self.children.insert(child.pid.as_raw_pid(), (Role::Epilog(local), child));
                }
                Ok(None) => {}
                Err(error) => self.report_epilog(tools, local, error.to_string()),
            }
        }
    }

    pub fn signal(&mut self, number: u8, tasks_only: bool) {
        let number = i32::from(number);
        if !(1..=libc::SIGRTMAX()).contains(&number) {
            return;
        }
        // SAFETY: the number is in range, and the signal goes to other processes only.
        let signal = unsafe { Signal::from_raw_unchecked(number) };
        if tasks_only {
            for (_, child) in
                self.children.values().filter(|(role, _)| matches!(role, Role::Task(_)))
            {
                let _ = rustix::process::kill_process(child.pid, signal);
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
        if std::mem::replace(&mut self.told_to_end, true) {
            return;
        }
        let launch = &self.assignment.launch;
        if launch.node_id == 0 && (self.living_tasks > 0 || self.phase == Phase::Opening) {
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
        self.freeze_at = suspended.then(|| Instant::now() + SUSPEND_WARNING);
        if suspended {
            complain("suspend the step", self.container().signal(Signal::TSTP));
        } else {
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
        let leaders: HashMap<i32, usize> = self.children.iter().filter_map(local_id).collect();
        let (usage, tasks) = self.accounts.sample(&self.cgroups, &members, &leaders);
        let ids = |&local: &usize| TaskIds { rank: self.ranks[local], local: local as u32 };
        let describe =
            |pid: i32| ProcessSample { pid: pid.unsigned_abs(), task: leaders.get(&pid).map(ids) };
        Some(StepSample {
            step: self.assignment.launch.step.key,
            node: self.node.clone(),
            processes: members.iter().map(|pid| describe(pid.as_raw_pid())).collect(),
            tasks: self.ranks.iter().copied().zip(tasks).collect(),
            usage,
        })
    }

    fn container(&mut self) -> &dyn Container {
        self.container
            .set_outsiders(self.stdio.scribes.iter().filter_map(|scribe| scribe.pid).collect());
        &*self.container
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Opening | Phase::Running | Phase::Emptying => {
                let deadlines =
                    [self.escalation.deadline(), self.freeze_at, Some(self.accounts.next_sample())];
                deadlines.into_iter().flatten().min()
            }
            Phase::Writing => self.dismiss_scribes_at,
            Phase::Reported => self.stdio.deadline(),
        }
    }

    pub fn is_spent(&self) -> bool {
        self.phase == Phase::Reported && self.stdio.is_delivered()
    }

    /// Does whatever the events of this turn, or the time, have made due.
    pub fn advance(&mut self, tools: &mut Tools, news: &mut Vec<FromSupervisor>) {
        let now = Instant::now();
        self.launch_when_ready(tools);
        if self.phase == Phase::Running && self.living_tasks == 0 {
            if self.ended.is_none() {
                self.ended = Some(crate::now());
                self.escalation.kill_by(now + EPILOG_TIME);
            }
            if self.children.is_empty() {
                self.phase = Phase::Emptying;
                self.escalation.tasks_exited(now);
            }
        }
        if self.phase == Phase::Emptying && self.has_emptied(tools) {
            self.phase = Phase::Writing;
            self.close_output(tools);
        }
        if matches!(self.phase, Phase::Opening | Phase::Running | Phase::Emptying) {
            self.keep_time(now, news);
        } else if self.phase == Phase::Writing && self.files_are_written(now) {
            self.phase = Phase::Reported;
            self.stdio.close_stream();
            news.push(FromSupervisor::Ended(self.result()));
        }
        self.stdio.flush(now);
    }

    fn keep_time(&mut self, now: Instant, news: &mut Vec<FromSupervisor>) {
        let is_announcing = |scribe: &Scribe| scribe.is_brief && scribe.pid.is_some();
        if self.told_to_end && !self.stdio.scribes.iter().any(is_announcing) {
            self.escalation.terminate_by(now);
        }
        while let Some(force) = self.escalation.due(now) {
            match force {
                Force::Terminate => {
                    // In this order a suspended task meets SIGTERM before it can do more work.
                    complain("end the step", self.container().signal(Signal::TERM));
                    complain("end the step", self.container().signal(Signal::CONT));
                    self.set_suspended(false);
                }
                Force::Kill => complain("kill the step", self.container().kill()),
                Force::ReportUnkillable => {
                    let step = self.assignment.launch.step.key;
                    news.push(FromSupervisor::Unkillable(proctrack::describe_survivors(
                        step,
                        self.container(),
                    )));
                }
            }
        }
        if self.freeze_at.take_if(|at| *at <= now).is_some() {
            complain("freeze the step", self.container().freeze());
        }
        if self.accounts.next_sample() <= now {
            self.sample();
        }
    }

    fn has_emptied(&mut self, tools: &Tools) -> bool {
        // A cgroup that cannot be read has been removed, which only an empty one can be.
        if self.container().is_empty().unwrap_or(true) {
            self.container_changes = None;
            return true;
        }
        if self.container_changes.is_none()
            && let Some(Ok(changes)) =
                self.container.changes().map(|changes| changes.try_clone_to_owned())
        {
            let changes = tools.poller.watch(changes, Source::Container, 0);
            self.container_changes = changes.wanting(EventFlags::PRI).ok();
        }
        false
    }

    fn close_output(&mut self, tools: &Tools) {
        (0..self.ranks.len()).for_each(|local| self.stdio.drain_task(local));
        if let Some((step, job)) = self.cgroups.memory().zip(self.assignment.cgroups.memory())
            && let Some(kill) = MemoryMeter::kill_in(step, job)
        {
            self.note(tools, 0, &messages::out_of_memory(self.assignment.launch.step.key, &kill));
            self.problem = Some(PartProblem::OutOfMemory(kill));
        }
        self.stdio.close_files();
    }

    /// The tasks' own output is waited for as long as it takes, unless the part was told to end.
    fn files_are_written(&mut self, now: Instant) -> bool {
        let scribes = &mut self.stdio.scribes;
        let holds_output =
            |scribe: &Scribe| scribe.pid.is_some() && scribe.is_ready && !scribe.is_brief;
        if (self.told_to_end || !scribes.iter().any(holds_output))
            && *self.dismiss_scribes_at.get_or_insert(now + FILE_PATIENCE) <= now
        {
            scribes.iter_mut().for_each(Scribe::dismiss);
        }
        scribes.iter().all(|scribe| scribe.pid.is_none())
    }

    fn result(&mut self) -> PartResult {
        let (usage, usages) = self.accounts.close(&self.cgroups);
        let tasks = self.ranks.iter().zip(&self.exits).zip(usages);
        let tasks = tasks
            .filter_map(|((&rank, exit), usage)| Some(TaskResult { rank, exit: (*exit)?, usage }));
        PartResult {
            tasks: tasks.collect(),
            usage,
            problem: self.problem.take(),
            ended: self.ended,
        }
    }
}
