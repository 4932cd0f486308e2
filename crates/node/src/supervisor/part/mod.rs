//! A step's part on this node, from its start to its result.
//!
//! The result is reported only when the container is empty and the part's files are written.
//! The part is spent, and the supervisor free, when its client also has all of the output.

mod adopt;
mod fence;
mod mpi;
mod orders;
mod reuse;
mod sandboxed;
mod save;
mod start;

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use drover_model::{Abort, Exit, NodeName, PartProblem, PartResult, TaskResult, Timestamp};

pub use reuse::Kept;

use super::accounting::Accounts;
use super::connection::Connection;
use super::escalation::{Escalation, Force};
use super::launch::Launcher;
use super::poller::{EventFlags, Source, Watched};
use super::process::Death;
use super::protocol::{Assignment, FromSupervisor, Purpose};
use super::proxy::Proxy;
use super::quarters::Quarters;
use super::spawn::{Child, Role};
use super::stdio::{Scribe, Stdio};
use super::{Tools, log, messages};
use crate::pmi::{self, Service};
use crate::proctrack::{self, Container, MemoryMeter, Signal};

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
    began: Instant,
    quarters: Quarters,
    container: Box<dyn Container>,
    container_changes: Option<Watched<OwnedFd>>,
    launcher: Option<Launcher>,
    /// None once nobody needs it.
    pmi: Option<Service>,
    abort: Option<Abort>,
    /// The tasks, epilogs and PMIx server that are not yet reaped.
    children: HashMap<i32, (Role, Child)>,
    adopted: Option<adopt::Adopted>,
    living_tasks: usize,
    stdio: Stdio,
    accounts: Accounts,
    escalation: Escalation,
    told_to_end: bool,
    suspended: bool,
    /// Frozen because the lease has run out.
    fenced: bool,
    /// It was resumed from a suspension while it was fenced, and has yet to get its SIGCONT.
    is_owed_continue: bool,
    freeze_at: Option<Instant>,
    dismiss_scribes_at: Option<Instant>,
    problem: Option<PartProblem>,
    /// Stays set once the result has taken the problem.
    has_had_problem: bool,
    ended: Option<Timestamp>,
    /// While an inner supervisor runs the tasks.
    proxy: Option<Proxy>,
    inner_result: Option<PartResult>,
    visit: Option<crate::switch::Visit>,
    lacked_network: bool,
}

fn complain(action: &str, result: io::Result<()>) {
    if let Err(error) = result {
        log(format_args!("cannot {action}: {error}"));
    }
}

impl Part {
    fn note(&mut self, tools: &Tools, local: usize, line: &str) {
        self.stdio.note(tools, &self.assignment, local, line);
    }

    pub fn attach(&mut self, client: Connection) {
        let purpose = Purpose::Attach(self.assignment.launch.step.key);
        if let Some(client) = self.pass_caller_inward(purpose, client) {
            self.stdio.attach(client);
        }
    }

    pub fn handle(&mut self, tools: &mut Tools, source: Source, index: usize) {
        match source {
            Source::ChildReports => self.hear_children(tools),
            // Every turn ends with a look at the container.
            Source::Container => {}
            Source::Inner => self.hear_inner(tools, index),
            Source::PmixPort => self.start_pmix(tools),
            Source::Rank | Source::PmixServer | Source::Peer => {
                self.pmi.iter_mut().for_each(|pmi| pmi.handle(source, index));
            }
            _ => self.stdio.handle(source, index),
        }
    }

    pub fn child_died(&mut self, tools: &mut Tools, Death { pid, exit, usage }: Death) {
        if exit != Exit::SUCCESS {
            self.hear_children(tools);
        }
        let Some((role, child)) = self.children.remove(&pid.as_raw_pid()) else {
            match self.stdio.scribes.iter_mut().find(|scribe| scribe.pid == Some(pid)) {
                Some(scribe) => {
                    scribe.pid = None;
                    if matches!(exit, Exit::Signal(_)) && !scribe.is_brief {
                        let problem = format!("The process that writes {} was killed", scribe.path);
                        self.abort_launch(tools, problem);
                    }
                }
                None => self.accounts.record_death(None, &usage),
            }
            return;
        };
        child.reaped();
        let Role::Task(local) = role else { return self.accounts.record_death(None, &usage) };
        let task = (self.ranks[local], local);
        self.accounts.record_death(Some(local), &usage);
        let exit = *self.exits[local].get_or_insert(exit);
        self.living_tasks -= 1;
        self.stdio.task_ended(task, exit);
        self.pmi.iter_mut().for_each(|pmi| pmi.task_ended(task, exit));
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

    fn container(&mut self) -> &dyn Container {
        self.container
            .set_outsiders(self.stdio.scribes.iter().filter_map(|scribe| scribe.pid).collect());
        &*self.container
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Opening | Phase::Running | Phase::Emptying => {
                let deadlines = [
                    self.escalation.deadline(),
                    self.freeze_at,
                    self.fence_at(),
                    self.proxy.as_ref().and_then(Proxy::deadline),
                    Some(self.accounts.next_sample()),
                    self.pmi.as_ref().and_then(Service::deadline),
                ];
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
        self.fence_if_due();
        self.launch_when_ready(tools);
        self.notice_adopted_exit();
        self.advance_proxy(now, news);
        self.advance_mpi(tools, now, news);
        if self.phase == Phase::Running && self.living_tasks == 0 && self.pmi.is_none() {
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
            if self.assignment.pmix_port.is_some() {
                complain("remove PMIx's files", pmi::pmix::remove_scratch(&tools.directory));
            }
            self.close_output(tools);
        }
        if matches!(self.phase, Phase::Opening | Phase::Running | Phase::Emptying) {
            self.keep_time(now, news);
        } else if self.phase == Phase::Writing && self.files_are_written(now) {
            self.phase = Phase::Reported;
            self.stdio.close_stream();
            // The output may wait minutes for its client, and the network need not.
            self.visit = None;
            let result = self.result();
            news.push(FromSupervisor::Ended(self.with_inner_result(result)));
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
        if let Some((step, job)) = self.quarters.memory().zip(self.assignment.cgroups.memory())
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
        let (usage, usages) = self.accounts.close(&mut self.quarters);
        let tasks = self.ranks.iter().zip(&self.exits).zip(usages);
        let tasks = tasks
            .filter_map(|((&rank, exit), usage)| Some(TaskResult { rank, exit: (*exit)?, usage }));
        self.has_had_problem = self.problem.is_some();
        PartResult {
            traffic: drover_model::Traffic::default(),
            tasks: tasks.collect(),
            usage,
            problem: self.problem.take(),
            lacked_network: self.lacked_network,
            ended: self.ended,
            abort: self.abort,
        }
    }
}
