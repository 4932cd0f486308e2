//! An agent's event loop around the real reconciliation: its start, its turns and its heartbeats.

use drover_model::{
    HEARTBEATS_MISSED, HEARTBEATS_PER_LEASE, NetworkHolder, PartProblem, PartResult, RunId, StepKey,
};
use drover_reconcile::{self as reconcile, Directive, Host, SupervisorId};
use drover_wire::Address;
use drover_wire::agent::{FromAgent, Hello, Order, Report, ToAgent};
use drover_wire::checkpoint::CheckpointOrder;

use crate::Mechanism;
use crate::agent::{Agent, Deed};
use crate::network::Way;
use crate::trace::{self, trace};
use crate::world::{Event, World};

pub enum News {
    /// None is the end of the connection.
    Message(usize, Option<ToAgent>),
    Ended(SupervisorId, PartResult),
    Died(SupervisorId),
    CannotSave(SupervisorId, u32),
    Done(Chore),
}

/// Work on another of the agent's threads, which dies with it.
pub enum Chore {
    Sweep(StepKey),
    Unload(NetworkHolder),
    CloseSandbox(RunId),
    /// Flushing, sealing or pruning.
    Storage(CheckpointOrder),
    Answer(Report),
}

fn lost() -> PartResult {
    PartResult { problem: Some(PartProblem::Lost), ..PartResult::default() }
}

fn step_of(agent: &Agent, id: SupervisorId) -> Option<StepKey> {
    agent.holders.iter().find(|(_, own)| **own == id).map(|(&step, _)| step)
}

fn hear_result(agent: &mut Agent, id: SupervisorId, result: PartResult) {
    let Some(step) = step_of(agent, id) else { return };
    if agent.is_running(step) {
        reconcile::finish_step(agent, step, result);
    }
    agent.holders.remove(&step);
}

impl World {
    pub fn start_agent(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        if !machine.is_on || self.agents[node].is_some() {
            return;
        }
        trace!(self, &*self.names[node], "agent starts");
        machine.agents_started += 1;
        let (life, lease_seconds) = (machine.agents_started, self.settings.lease);
        let mut agent =
            Agent { life, ledger: machine.ledger.clone(), lease_seconds, ..Agent::default() };
        agent.spool_is_full = self.now < machine.spool_is_full_until;
        machine.sandboxes.retain(|run, _| agent.ledger.runs.contains_key(run));
        machine.tables.retain(|holder, _| match holder.step {
            Some(step) => agent.is_running(StepKey { run: holder.run, step }),
            None => agent.ledger.runs.contains_key(&holder.run),
        });
        agent.sandboxes = machine.sandboxes.keys().map(|&run| (run, false)).collect();
        agent.tables = machine.tables.keys().map(|&holder| (holder, false)).collect();
        for (&id, supervisor) in machine.supervisors.iter().filter(|(_, own)| !own.is_dead) {
            self.tally.note(Mechanism::SupervisorAdopted);
            agent.holders.insert(supervisor.step, id);
            match supervisor.result.clone() {
                Some(result) => hear_result(&mut agent, id, result),
                None => agent.lease.inherit(supervisor.lease),
            }
        }
        reconcile::take_up(&mut agent, |id| {
            machine.supervisors.get(&id).is_none_or(|own| !own.is_dead)
        });
        self.end_turn(node, agent);
        self.do_duty(node);
    }

    /// With no agent, the news is lost.
    pub fn tell_agent(&mut self, node: usize, news: News) {
        if let Some(agent) = &mut self.agents[node] {
            agent.inbox.push_back(news);
        }
    }

    pub fn agent_turn_soon(&mut self, node: usize) {
        if self.dice.chance(70) {
            self.agent_turn(node)
        } else {
            self.within(16, Event::AgentTurn(node))
        }
    }

    pub fn agent_turn(&mut self, node: usize) {
        let is_due = |agent: &mut Agent| agent.asleep_until <= self.now && !agent.inbox.is_empty();
        let Some(mut agent) = self.agents[node].take_if(is_due) else { return };
        agent.spool_is_full = self.now < self.machines[node].spool_is_full_until;
        agent.cannot_start = self.goes_wrong(self.mix.failed_work / 2);
        while let Some(news) = agent.inbox.pop_front() {
            match news {
                News::Message(link, message) if agent.link == Some(link) => {
                    self.hear_controller(node, &mut agent, message)
                }
                News::Message(..) => {}
                News::Ended(id, result) => hear_result(&mut agent, id, result),
                News::Died(id) => {
                    let Some(step) = step_of(&agent, id) else { continue };
                    agent.holders.remove(&step);
                    agent.sweep(step);
                }
                News::CannotSave(id, number) => {
                    let Some(step) = step_of(&agent, id) else { continue };
                    reconcile::report_unheard(&mut agent, step, number);
                }
                News::Done(Chore::Sweep(step)) => reconcile::finish_step(&mut agent, step, lost()),
                News::Done(Chore::Unload(holder)) => {
                    agent.tables.remove(&holder);
                    reconcile::unloaded(&mut agent, holder);
                }
                News::Done(Chore::CloseSandbox(run)) => {
                    agent.sandboxes.remove(&run);
                    reconcile::report_if_cleared(&mut agent, run);
                }
                News::Done(Chore::Answer(report)) => agent.report(report),
                News::Done(Chore::Storage(_)) => {}
            }
        }
        if std::mem::take(&mut agent.owes_heartbeat) {
            self.plan_duty(node, &mut agent, 1);
        }
        self.end_turn(node, agent);
    }

    fn hear_controller(&mut self, node: usize, agent: &mut Agent, message: Option<ToAgent>) {
        message
            .iter()
            .for_each(|own| trace!(self, &*self.names[node], "<- {}", trace::to_agent(own)));
        agent.last_heard = self.now;
        match message {
            Some(ToAgent::Welcome(welcome)) => {
                (agent.is_welcome, agent.lease_seconds) = (true, welcome.lease);
                reconcile::repeat_reports(agent);
                if agent.has_spool_trouble {
                    agent.report_spool();
                }
                self.send_heartbeat(node, agent);
            }
            Some(ToAgent::Order { epoch, order }) => {
                self.tally.note_if(epoch < self.store.epoch, Mechanism::OrderOfDeposedLeaderObeyed);
                if let Order::EndRun { run, .. } = order {
                    let is_stale =
                        self.store.attempt(run).is_none() && !agent.running_steps(run).is_empty();
                    self.tally.note_if(is_stale, Mechanism::StaleRunKilled);
                }
                reconcile::obey(agent, order);
            }
            _ => {
                (agent.link, agent.is_welcome) = (None, false);
                let pause = self.dice.span(1000);
                self.plan_duty(node, agent, pause);
            }
        }
    }

    fn interval(&self, node: usize, agent: &Agent) -> u64 {
        let millis = u64::from(agent.lease_seconds) * 1000 / u64::from(HEARTBEATS_PER_LEASE);
        self.machines[node].clock.time_for(millis)
    }

    fn plan_duty(&mut self, node: usize, agent: &mut Agent, pause: u64) {
        agent.duty_at = self.now + pause;
        self.after(pause, Event::Duty(node));
    }

    fn send_heartbeat(&mut self, node: usize, agent: &mut Agent) {
        let heartbeat = agent.lease.heartbeat(self.machines[node].clock.steady(self.now));
        agent.send(FromAgent::Heartbeat(heartbeat));
        self.plan_duty(node, agent, self.interval(node, agent));
    }

    /// Sends a heartbeat, or gives up a silent connection and tries for another.
    pub fn do_duty(&mut self, node: usize) {
        let is_due = |agent: &mut Agent| agent.duty_at.max(agent.asleep_until) <= self.now;
        let Some(mut agent) = self.agents[node].take_if(is_due) else { return };
        agent.spool_is_full = self.now < self.machines[node].spool_is_full_until;
        if !agent.spool_is_full && std::mem::take(&mut agent.has_spool_trouble) {
            agent.report_spool();
        }
        let interval = self.interval(node, &agent);
        let is_silent = self.now - agent.last_heard > interval * u64::from(HEARTBEATS_MISSED);
        if let Some(link) = agent.link.take_if(|_| is_silent) {
            trace!(self, &*self.names[node], "gives up its connection");
            agent.is_welcome = false;
            self.close(link, Way::Up);
        }
        if agent.link.is_none() {
            (agent.link, agent.last_heard) = (self.open_link(node), self.now);
            if agent.link.is_some() {
                agent.send(FromAgent::Hello(Box::new(Hello {
                    node: self.names[node].clone(),
                    facts: self.machines[node].facts.clone(),
                    address: Address::Unix(Default::default()),
                    runs: agent.runs(),
                    steps: agent.steps().keys().copied().collect(),
                })));
            }
        }
        match agent.is_welcome {
            true => self.send_heartbeat(node, &mut agent),
            false => self.plan_duty(node, &mut agent, interval),
        }
        self.end_turn(node, agent);
    }

    fn end_turn(&mut self, node: usize, mut agent: Agent) {
        let mut deeds = std::mem::take(&mut agent.deeds);
        let has_written = deeds.iter().any(|deed| matches!(deed, Deed::Write(_)));
        if !agent.spool_is_full && (has_written || agent.ledger != self.machines[node].ledger) {
            deeds.push(Deed::Write(agent.ledger.clone()));
        }
        let is_routine = |deed: &Deed| {
            matches!(
                deed,
                Deed::Send(_, FromAgent::Heartbeat(_)) | Deed::Tell(_, Directive::Lease(_))
            )
        };
        let (life, dies) = (agent.life, agent.is_doomed && !deeds.iter().all(is_routine));
        self.agents[node] = Some(agent);
        if dies {
            // Messages are written by tasks of their own, which may not have had their turn.
            let (sends, tells) = (self.dice.chance(50), self.dice.chance(50));
            deeds.truncate(self.dice.below(deeds.len() + 1));
            deeds.retain(|deed| match deed {
                Deed::Send(..) => sends,
                Deed::Start(..) | Deed::Tell(..) => tells,
                _ => true,
            });
        }
        deeds.into_iter().for_each(|deed| self.perform(node, life, deed));
        if dies {
            self.tally.note(Mechanism::AgentCrashedInMidTurn);
            self.crash_agent(node);
        }
        self.supervise(node);
    }

    fn perform(&mut self, node: usize, life: u64, deed: Deed) {
        match deed {
            Deed::Write(ledger) => self.machines[node].write(ledger),
            Deed::Send(link, message) => self.send_up(link, message),
            Deed::Start(id, launch, lease) => self.assign(node, id, &launch, lease),
            Deed::Tell(id, directive) => self.direct(node, id, directive),
            Deed::Load(holder, windows) => self.load_table(node, holder, windows),
            Deed::OpenSandbox { run, awaits_restore } => {
                self.open_sandbox(node, run, awaits_restore)
            }
            Deed::EndSandbox { run, at_once } => self.end_sandbox(node, run, at_once),
            Deed::Checkpoint(order) => {
                if let Some(chore) = self.ask_warden(node, order) {
                    self.begin_chore(node, life, chore);
                }
            }
            Deed::Begin(chore) => self.begin_chore(node, life, chore),
        }
    }

    fn begin_chore(&mut self, node: usize, life: u64, chore: Chore) {
        let is_slow = self.goes_wrong(self.mix.late);
        self.within(self.mix.lease / if is_slow { 1 } else { 10 }, Event::Done(node, life, chore));
    }

    pub fn finish_chore(&mut self, node: usize, life: u64, mut chore: Chore) {
        if self.agents[node].as_ref().is_none_or(|agent| agent.life != life) {
            return;
        }
        let machine = &mut self.machines[node];
        match &chore {
            Chore::Sweep(step) => {
                let remains = machine.supervisors.values_mut().filter(|own| own.step == *step);
                remains.for_each(|own| own.result = Some(lost()));
            }
            Chore::Unload(holder) => drop(machine.tables.remove(holder)),
            Chore::CloseSandbox(run) => drop(machine.sandboxes.remove(run)),
            Chore::Storage(order) => match self.use_storage(node, order) {
                Some(report) => chore = Chore::Answer(report),
                None => return,
            },
            Chore::Answer(_) => {}
        }
        self.tell_agent(node, News::Done(chore));
        self.agent_turn_soon(node);
    }
}
