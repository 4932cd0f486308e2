//! The controller's turn around the real core: inputs, timers, the commit, and only then orders.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use drover_core::{Cluster, Effect, Outbox};
use drover_dispatch::{Retention, Silence, Undelivered, order_for, take_report, without_covered};
use drover_model::{Payload, Program, Settings, Shared, Timestamp};
use drover_wire::agent::{FromAgent, Hello, Launch, Report, ToAgent, Welcome};
use drover_wire::stream::StepSecret;

use crate::Mechanism;
use crate::agent_turn::News;
use crate::calls::Answer;
use crate::network::Way;
use crate::trace::{self, trace};
use crate::world::{Event, World};

const PAUSE_AFTER_FAILURE: u64 = 1000;

/// Only differences from it are ever looked at.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub enum Input {
    /// None is the end of the connection.
    Agent(usize, Option<FromAgent>),
    Call(usize),
    Reload,
    Stop,
}

impl Input {
    fn is_call(&self) -> bool {
        matches!(self, Self::Call(_))
    }

    fn is_heartbeat(&self) -> bool {
        matches!(self, Self::Agent(_, Some(FromAgent::Heartbeat(_))))
    }
}

/// What befalls a coming turn, mostly the next that has something to store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    CrashBeforeCommit,
    CrashAfterCommit,
    CommitFails,
    /// It is stored, and the controller is told that it failed.
    CommitSeemsToFail,
    /// It stands still until another has taken over: before the commit, or before the orders.
    DeposedBeforeCommit,
    DeposedAfterCommit,
}

impl Fate {
    fn lets_commit(self) -> bool {
        !matches!(self, Self::CrashBeforeCommit | Self::CommitFails | Self::DeposedBeforeCommit)
    }
}

pub struct Controller {
    pub epoch: u64,
    pub cluster: Cluster,
    pub retention: Retention,
    silence: Silence,
    undelivered: Undelivered,
    /// By node.
    links: Vec<Option<usize>>,
    inbox: Vec<Input>,
    pub answers: Vec<(usize, Answer)>,
    pub wakes_at: u64,
    /// The times for which a turn is on the agenda.
    alarms: Vec<u64>,
    pub asleep_until: u64,
    retries_at: u64,
    pub fate: Option<Fate>,
}

fn has_changes(outbox: &Outbox) -> bool {
    outbox.jobs.len() + outbox.steps.len() + outbox.nodes.len() + outbox.checkpoints.len() > 0
}

impl World {
    pub fn leaders_time(&self) -> Timestamp {
        self.leaders_clock.time_of_day(self.now)
    }

    pub fn leaders_instant(&self) -> Instant {
        *ORIGIN + Duration::from_millis(self.leaders_clock.steady(self.now))
    }

    fn restore(&self, settings: Settings) -> Cluster {
        let now = self.leaders_time();
        let records = self.store.live(now.minus_seconds(settings.min_job_age.into()));
        Cluster::restore(settings, records, now)
    }

    pub fn start_controller(&mut self) {
        if self.leader.is_some() {
            return;
        }
        self.store.epoch += 1;
        trace!(self, "controller", "starts in epoch {}", self.store.epoch);
        self.leader = Some(Controller {
            epoch: self.store.epoch,
            cluster: self.restore(self.settings.clone()),
            retention: Retention::starting_at(self.leaders_time(), self.leaders_instant()),
            silence: Silence::starting_at(self.leaders_instant()),
            undelivered: Undelivered::default(),
            links: vec![None; self.mix.nodes],
            inbox: Vec::new(),
            answers: Vec::new(),
            wakes_at: u64::MAX,
            alarms: Vec::new(),
            asleep_until: 0,
            retries_at: 0,
            fate: None,
        });
        self.announce_leader();
        self.wake_leader(0);
    }

    /// An agent that hears of a newer epoch leaves the old leader at once, and what that has sent.
    fn announce_leader(&mut self) {
        for node in 0..self.mix.nodes {
            let link = self.agents[node].as_ref().and_then(|agent| agent.link);
            if let Some(link) = link.filter(|_| self.dice.chance(50)) {
                self.tally.note(Mechanism::AgentFollowedNewLeader);
                self.tell_agent(node, News::Message(link, None));
                self.within(16, Event::AgentTurn(node));
            }
        }
    }

    pub fn give_leader(&mut self, input: Input) {
        let Some(leader) = &mut self.leader else { return };
        let is_alone = input.is_heartbeat() && leader.inbox.is_empty();
        leader.inbox.push(input);
        if is_alone && leader.asleep_until <= self.now && self.dice.chance(80) {
            leader.wakes_at = self.now;
            return self.controller_turn();
        }
        // Inputs gather while a commit is on its way to the disk.
        let most = if self.goes_wrong(self.mix.late) { self.mix.lease / 20 } else { 16 };
        let pause = self.dice.span(most);
        self.wake_leader(pause);
    }

    pub fn wake_leader(&mut self, pause: u64) {
        let Some(leader) = &mut self.leader else { return };
        let at = (self.now + pause).max(leader.asleep_until);
        leader.wakes_at = leader.wakes_at.min(at);
        if at == leader.wakes_at && !leader.alarms.contains(&at) {
            leader.alarms.push(at);
            self.after(at - self.now, Event::Turn);
        }
    }

    pub fn controller_turn(&mut self) {
        self.leader.iter_mut().for_each(|leader| leader.alarms.retain(|&at| at > self.now));
        let Some(mut leader) = self.leader.take_if(|own| own.wakes_at <= self.now) else { return };
        let (now, instant) = (self.leaders_time(), self.leaders_instant());
        leader.cluster.set_time(now);
        let mut is_stopping = false;
        let is_due = leader.cluster.next_deadline().is_some_and(|at| at <= now);
        let is_routine = !is_due && leader.inbox.iter().all(Input::is_heartbeat);
        // Behind a backlog, calls go ahead in a turn of their own, in which nothing is settled.
        let is_ahead = leader.inbox.iter().any(Input::is_call) && self.goes_wrong(self.mix.late);
        self.tally.note_if(is_ahead, Mechanism::CallWentAhead);
        let inputs = leader.inbox.extract_if(.., |input| !is_ahead || input.is_call());
        for input in inputs.collect::<Vec<_>>() {
            match input {
                Input::Agent(link, message) => self.hear_agent(&mut leader, link, message),
                Input::Call(call) => self.take_call(&mut leader, call),
                Input::Reload => {
                    trace!(self, "controller", "reloads: the lease is {} s", self.settings.lease);
                    leader.cluster.reconfigure(self.settings.clone());
                    leader.links.iter().flatten().for_each(|&link| self.welcome(&leader, link));
                }
                Input::Stop => is_stopping = true,
            }
        }
        let overdue = leader.silence.check(&leader.cluster, instant);
        overdue.quiet.iter().for_each(|name| self.drop_agent(&mut leader, self.place_of(name)));
        for name in &overdue.lost {
            self.witness_giving_up(&leader.cluster, name);
            leader.cluster.node_lost(name);
        }
        if is_stopping {
            leader.cluster.lift_leases();
        }
        if leader.retries_at <= self.now && !is_ahead {
            leader.cluster.settle_up_to(self.mix.shares_per_turn);
        }
        if !self.finish_turn(&mut leader, is_routine) {
            return;
        } else if is_stopping {
            trace!(self, "controller", "stops");
            self.tally.note(Mechanism::ControllerStopped);
            return self.replace_leader(leader.epoch);
        }
        let check = leader.silence.time_to_check(&leader.cluster, instant).as_millis() as u64;
        let deadline = leader.cluster.next_deadline().map_or(check, |at| at.millis_since(now));
        let pause = self.leaders_clock.time_for(deadline.min(check));
        let pause = pause.max(leader.retries_at.saturating_sub(self.now));
        // Rounding makes the same deadline come out a little differently each time.
        let near = leader.alarms.iter().map(|at| at - self.now).find(|own| own.abs_diff(pause) < 3);
        let pause = if is_ahead { 0 } else { near.unwrap_or(pause) };
        leader.wakes_at = u64::MAX;
        self.leader = Some(leader);
        self.wake_leader(pause);
    }

    /// Says whether the leader still leads.
    fn finish_turn(&mut self, leader: &mut Controller, is_routine: bool) -> bool {
        let mut outbox = leader.cluster.take_outbox();
        let (effects, answers) =
            (std::mem::take(&mut outbox.effects), std::mem::take(&mut leader.answers));
        let has_changes = has_changes(&outbox);
        let fate = leader.fate.take_if(|_| has_changes || self.dice.chance(3));
        fate.inspect(|fate| trace!(self, "controller", "FAULT {fate:?}"));
        if fate.is_none_or(Fate::lets_commit) {
            self.store_answers(leader, &answers);
            self.witness.note_effects(&effects);
            self.check_changes(&outbox);
            self.store.commit(outbox);
            if has_changes || !is_routine {
                self.check_that_all_is_stored(&leader.cluster);
            }
            if has_changes {
                self.check_records(&leader.cluster);
            }
        }
        match fate {
            None => {
                let messages = self.messages_for(leader, effects);
                messages.into_iter().for_each(|(link, message)| self.send_down(link, message));
                self.send_answers(&answers);
                return true;
            }
            Some(Fate::CommitFails | Fate::CommitSeemsToFail) => {
                self.tally.note(Mechanism::CommitFailed);
                (0..self.mix.nodes).for_each(|node| self.drop_agent(leader, node));
                leader.cluster = self.restore(leader.cluster.settings().clone());
                leader.silence = Silence::starting_at(self.leaders_instant());
                leader.retries_at = self.now + PAUSE_AFTER_FAILURE;
                return true;
            }
            Some(Fate::CrashBeforeCommit) => {
                self.tally.note(Mechanism::CrashBeforeCommit);
                self.replace_leader(leader.epoch);
            }
            Some(Fate::CrashAfterCommit) => {
                self.tally.note(Mechanism::CrashAfterCommit);
                let mut left: Vec<_> = self.links.iter().map(|_| self.dice.below(3)).collect();
                for (link, message) in self.messages_for(leader, effects) {
                    if left[link] > 0 {
                        left[link] -= 1;
                        self.send_down(link, message);
                    }
                }
                self.replace_leader(leader.epoch);
            }
            Some(Fate::DeposedBeforeCommit) => self.fail_over(leader.epoch, Vec::new()),
            Some(Fate::DeposedAfterCommit) => {
                let messages = self.messages_for(leader, effects);
                self.fail_over(leader.epoch, messages);
            }
        }
        false
    }

    fn messages_for(&self, leader: &mut Controller, effects: Vec<Effect>) -> Vec<(usize, ToAgent)> {
        let mut messages = Vec::new();
        for effect in without_covered(effects) {
            let Effect::Node(name, command) = effect else { continue };
            let order = order_for(command, |records, node_id, ends_run| {
                let (job, step) = Arc::unwrap_or_clone(records);
                let program = Shared::new(Program::Command(Vec::new()));
                let payload = Payload { program, context: Shared::new(Default::default()) };
                let (secret, peers) = (StepSecret([0; 32]), Vec::new());
                let is_kept = self.store.payloads.contains(&job.family());
                is_kept.then_some(Launch { job, step, node_id, payload, secret, ends_run, peers })
            });
            match (order, leader.links[self.place_of(&name)]) {
                (Some(order), Some(link)) => {
                    messages.push((link, ToAgent::Order { epoch: leader.epoch, order }))
                }
                (Some(order), None) => leader.undelivered.keep(&name, order),
                (None, _) => {}
            }
        }
        messages
    }

    fn hear_agent(&mut self, leader: &mut Controller, link: usize, message: Option<FromAgent>) {
        let node = self.links[link].node;
        if leader.links[node] != Some(link) && !matches!(message, Some(FromAgent::Hello(_))) {
            return;
        }
        let name = &self.names[node];
        message
            .iter()
            .for_each(|own| trace!(self, "controller", "<- {name} {}", trace::from_agent(own)));
        match message {
            Some(FromAgent::Hello(hello)) => self.greet(leader, link, *hello),
            Some(FromAgent::Report(report)) => {
                let is_full = matches!(report, Report::Spool(Some(_)));
                self.tally.note_if(is_full, Mechanism::DrainedForFullSpool);
                take_report(&mut leader.cluster, name, report);
            }
            Some(FromAgent::Heartbeat(heartbeat)) => {
                leader.silence.hear(name, self.leaders_instant());
                leader.cluster.heartbeat(name, heartbeat);
            }
            _ => self.drop_agent(leader, node),
        }
    }

    fn greet(&mut self, leader: &mut Controller, link: usize, hello: Hello) {
        let Hello { node: name, facts, runs, steps, .. } = hello;
        if self.now < leader.retries_at {
            return self.close(link, Way::Down);
        }
        let node = self.links[link].node;
        self.drop_agent(leader, node);
        let connected = leader.cluster.node_connected(&name, facts, &runs, &steps);
        assert!(connected.is_ok(), "a node was turned away: {connected:?}");
        self.welcome(leader, link);
        leader.silence.hear(&name, self.leaders_instant());
        for order in leader.undelivered.take(&name) {
            self.send_down(link, ToAgent::Order { epoch: leader.epoch, order });
        }
        leader.links[node] = Some(link);
    }

    fn welcome(&mut self, leader: &Controller, link: usize) {
        let Settings { kill_wait, unkillable_wait, lease, .. } = *leader.cluster.settings();
        let (cluster_name, scripts, traffic, gpus) = Default::default();
        let epoch = leader.epoch;
        let welcome = Welcome {
            epoch,
            cluster_name,
            kill_wait,
            unkillable_wait,
            lease,
            scripts,
            traffic,
            gpus,
        };
        self.send_down(link, ToAgent::Welcome(welcome));
    }

    fn drop_agent(&mut self, leader: &mut Controller, node: usize) {
        if let Some(link) = leader.links[node].take() {
            trace!(self, "controller", "drops {}", self.names[node]);
            leader.cluster.node_disconnected(&self.names[node]);
            self.close(link, Way::Down);
        }
    }
}
