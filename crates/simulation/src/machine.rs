//! A node's machine: supervisors with their processes, loaded tables, and the ledger's file. All
//! outlive the agent, and none a reboot. This is the truth that the invariants are checked against.

use std::collections::BTreeMap;

use drover_model::{
    CheckpointOperation, Exit, IndexSet, NetworkHolder, NodeFacts, PartProblem, PartResult, RunId,
    SAVED_EXIT, StepId, StepKey, TaskResult, Usage, Window,
};
use drover_reconcile::{Directive, LeaseEnd, SupervisorId};
use drover_wire::agent::Launch;

use crate::Mechanism;
use crate::agent::{Ledger, NO_ROOM};
use crate::agent_turn::News;
use crate::calls::Request;
use crate::drain::Stage;
use crate::sandbox::Sandbox;
use crate::trace::{self, trace};
use crate::world::{Clock, Event, World};

pub const SIGKILL: u8 = 9;
const SIGTERM: u8 = 15;

pub struct Machine {
    pub facts: NodeFacts,
    pub clock: Clock,
    pub is_on: bool,
    /// Whether the way up, and the way down, are cut.
    pub cut: [bool; 2],
    /// Something has befallen it that a job need not outlive.
    pub has_failed: bool,
    pub agents_started: u64,
    pub spool_is_full_until: u64,
    pub ledger: Ledger,
    pub supervisors: BTreeMap<SupervisorId, Supervisor>,
    pub tables: BTreeMap<NetworkHolder, Vec<Window>>,
    pub sandboxes: BTreeMap<RunId, Sandbox>,
}

pub struct Supervisor {
    pub step: StepKey,
    ranks: IndexSet,
    /// The job's.
    pub cpus: IndexSet,
    /// None if the job may run whatever becomes of the lease.
    pub lease: Option<LeaseEnd>,
    pub has_started: bool,
    is_suspended: bool,
    is_told_to_end: bool,
    pub is_killed: bool,
    /// Its processes live on until they are swept.
    pub is_dead: bool,
    /// Why it cannot load its network, if it cannot.
    obstacle: Option<&'static str>,
    exits_at: u64,
    exit: Exit,
    pub result: Option<PartResult>,
}

impl Machine {
    pub fn new(facts: NodeFacts, clock: Clock) -> Self {
        let (ledger, supervisors, tables, sandboxes) = Default::default();
        let (is_on, cut, has_failed, agents_started, spool_is_full_until) = Default::default();
        Self {
            facts,
            clock,
            is_on,
            cut,
            has_failed,
            agents_started,
            spool_is_full_until,
            ledger,
            supervisors,
            tables,
            sandboxes,
        }
    }

    /// A supervisor keeps its result until that is in the file.
    pub fn write(&mut self, ledger: Ledger) {
        let is_recorded =
            |step| ledger.steps.get(&step).is_none_or(|own| own.supervisor().is_none());
        self.supervisors.retain(|_, own| own.result.is_none() || !is_recorded(own.step));
        self.ledger = ledger;
    }

    pub fn is_fenced(&self, supervisor: &Supervisor, now: u64) -> bool {
        supervisor.lease.is_some_and(|end| end.is_out(self.clock.steady(now)))
    }

    pub fn is_held(&self, run: RunId) -> bool {
        self.sandboxes.get(&run).is_some_and(|sandbox| sandbox.is_held)
    }

    /// Those that have a process, frozen or not.
    pub fn busy(&self) -> impl Iterator<Item = &Supervisor> + Clone {
        self.supervisors.values().filter(|own| own.has_started && own.result.is_none())
    }
}

impl World {
    pub fn boot(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        if !std::mem::replace(&mut machine.is_on, true) {
            machine.clock = Clock::new(self.now, machine.clock.error, &mut self.dice);
            machine.facts.boot_id = self.now.to_string();
            self.start_agent(node);
        }
    }

    pub fn power_off(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        if !std::mem::take(&mut machine.is_on) {
            return;
        }
        trace!(self, &*self.names[node], "FAULT machine goes off");
        self.tally.note(Mechanism::MachineCrashed);
        (machine.ledger, machine.supervisors, machine.tables, machine.sandboxes) =
            Default::default();
        (machine.has_failed, self.agents[node]) = (true, None);
        for link in 0..self.links.len() {
            if self.links[link].node == node {
                self.break_link(link);
            }
        }
        let outage = self.outage();
        self.after(1 + outage, Event::Boot(node));
    }

    pub fn load_table(&mut self, node: usize, holder: NetworkHolder, windows: Vec<Window>) {
        let (name, tables) = (&self.names[node], &mut self.machines[node].tables);
        for (other, taken) in &*tables {
            let is_shared = taken.iter().any(|window| windows.contains(window));
            assert!(
                !is_shared,
                "a window is in two loaded tables: of {other} and {holder} on {name}"
            );
        }
        tables.insert(holder, windows);
        self.tally
            .note(holder.step.map_or(Mechanism::JobTableLoaded, |_| Mechanism::StepTableLoaded));
    }

    pub fn assign(&mut self, node: usize, id: SupervisorId, launch: &Launch, lease: LeaseEnd) {
        let Launch { job, step, .. } = launch;
        let part = &step.parts[launch.node_id as usize];
        let share = job.share_on(&self.names[node]);
        let (lease_time, is_brief) = (self.mix.lease, self.dice.chance(30));
        let lease_time = if self.stage == Stage::Storm { lease_time } else { lease_time / 20 };
        let time = if is_brief {
            self.dice.span(lease_time)
        } else {
            self.dice.roll(0..lease_time * 3 / 2)
        };
        let has_table =
            step.network.is_some() || job.run().is_some_and(|run| run.network.is_some());
        let obstacle = (has_table && self.goes_wrong(self.mix.failed_work))
            .then(|| self.dice.one_of([NO_ROOM, "no such device"]));
        self.tally.note_if(obstacle.is_some(), Mechanism::TableFailedToLoad);
        self.machines[node].has_failed |= obstacle == Some(NO_ROOM);
        let time = if obstacle.is_some() { time / 100 } else { time };
        let supervisor = Supervisor {
            step: step.key,
            ranks: part.ranks.clone(),
            cpus: share.expect("a step was launched outside its job").cpus.clone(),
            lease: job.run().is_some_and(|run| run.freezes_without_lease).then_some(lease),
            has_started: false,
            is_suspended: false,
            is_told_to_end: false,
            is_killed: false,
            is_dead: false,
            obstacle,
            exits_at: self.now + time,
            exit: Exit::Code(self.dice.one_of([0, 0, 0, 1, 7])),
            result: None,
        };
        self.machines[node].supervisors.insert(id, supervisor);
        self.after(time, Event::Supervise(node));
    }

    pub fn direct(&mut self, node: usize, id: SupervisorId, directive: Directive) {
        let machine = &mut self.machines[node];
        let Some(own) =
            machine.supervisors.get(&id).filter(|own| !own.is_dead && own.result.is_none())
        else {
            return;
        };
        let (is_fenced, clock) = (machine.is_fenced(own, self.now), machine.clock.steady(self.now));
        let Some(own) = machine.supervisors.get_mut(&id) else { return };
        let exit = match directive {
            Directive::Lease(end) => {
                self.tally.note_if(
                    is_fenced && own.has_started && !own.is_killed && !end.is_out(clock),
                    Mechanism::FrozenJobThawed,
                );
                return own.lease = own.lease.map(|_| end);
            }
            Directive::SetSuspended(is_suspended) => return own.is_suspended = is_suspended,
            Directive::End(_) if is_fenced => Exit::Signal(SIGKILL),
            Directive::End(_) => {
                own.is_told_to_end = true;
                self.dice.one_of([Exit::Signal(SIGTERM), Exit::SUCCESS])
            }
            Directive::Signal { signal: SIGKILL, .. } => Exit::Signal(SIGKILL),
            Directive::Signal { signal, .. } if self.dice.chance(50) => Exit::Signal(signal),
            Directive::AskToSave { number, .. } => match self.dice.below(8) {
                0 => return,
                1 => {
                    self.tell_agent(node, News::CannotSave(id, number));
                    return self.within(16, Event::AgentTurn(node));
                }
                2..5 => {
                    let (StepKey { run, step }, number) = (own.step, Some(number));
                    for rank in own.ranks.iter().map(Some).collect::<Vec<_>>() {
                        let report = CheckpointOperation::Complete { number, rank, error: None };
                        self.call(Request::Checkpoint(run.job, Some(step), report));
                    }
                    return;
                }
                _ => SAVED_EXIT,
            },
            Directive::Signal { .. } | Directive::Notify(_) => return,
        };
        self.hasten_exit(node, id, exit);
    }

    pub fn hasten_exit(&mut self, node: usize, id: SupervisorId, exit: Exit) {
        let Some(own) = self.machines[node].supervisors.get_mut(&id) else { return };
        own.is_killed |= exit == Exit::Signal(SIGKILL);
        let time = self.dice.span(self.mix.lease / 10);
        if self.now + time < own.exits_at {
            (own.exits_at, own.exit) = (self.now + time, exit);
            self.after(time, Event::Supervise(node));
        }
    }

    /// Starts the tasks that may start, and ends those whose time has come.
    pub fn supervise(&mut self, node: usize) {
        let mut supervisors = std::mem::take(&mut self.machines[node].supervisors);
        let mut started = Vec::new();
        for (&id, own) in
            supervisors.iter_mut().filter(|(_, own)| own.result.is_none() && !own.is_dead)
        {
            let machine = &self.machines[node];
            let is_doomed = own.is_told_to_end || own.is_killed || own.obstacle.is_some();
            let is_free = !own.is_suspended && !machine.is_fenced(own, self.now);
            if !own.has_started && is_free && !is_doomed {
                own.has_started = true;
                started.push((own.step, own.cpus.clone(), own.exits_at <= self.now));
            } else if own.exits_at <= self.now
                && (is_doomed || is_free && !machine.is_held(own.step.run))
            {
                let task = |rank| TaskResult { rank, exit: own.exit, usage: Usage::default() };
                let result = PartResult {
                    tasks: own.ranks.iter().filter(|_| own.has_started).map(task).collect(),
                    ended: own.has_started.then(|| machine.clock.time_of_day(self.now)),
                    problem: own.obstacle.map(|why| PartProblem::LaunchFailed(why.to_owned())),
                    lacked_network: own.obstacle.is_some(),
                    ..PartResult::default()
                };
                trace!(
                    self,
                    &*self.names[node],
                    "{} ends: {}",
                    trace::step(own.step),
                    trace::result(&result)
                );
                self.witness
                    .exits
                    .extend(own.has_started.then_some(((own.step, node), Some(own.exit))));
                own.result = Some(result.clone());
                self.tell_agent(node, News::Ended(id, result));
                self.within(16, Event::AgentTurn(node));
            }
        }
        self.machines[node].supervisors = supervisors;
        for (step, cpus, is_overdue) in started {
            trace!(self, &*self.names[node], "{} starts on CPUs {cpus}", trace::step(step));
            self.tally.note_if(step.step != StepId::Batch, Mechanism::StepStarted);
            self.witness_start(node, step, &cpus);
            if is_overdue {
                self.after(1, Event::Supervise(node));
            }
        }
    }
}
