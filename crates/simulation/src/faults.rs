//! What goes wrong, and how long it lasts.

use drover_wire::agent::ToAgent;

use crate::Mechanism;
use crate::agent_turn::News;
use crate::controller::{Fate, Input};
use crate::drain::Stage;
use crate::network::Way;
use crate::trace::trace;
use crate::world::{Clock, Event, World};

/// How long another controller may take to lead.
const TAKEOVER: u64 = 5000;
const LONGEST_JUMP: u64 = 2 * 3600 * 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    InTurn(Fate),
    ControllerCrashes,
    ControllerStops,
    ControllerPauses,
    LeaseChanges,
    LeadersClockJumps,
    NodesClockJumps,
    AgentCrashes,
    AgentCrashesInMidTurn,
    AgentPauses,
    SupervisorDies,
    SpoolFills,
    MachineCrashes,
    LinkBreaks,
    Partition,
}

impl Fault {
    /// One that is listed twice is in more seeds.
    pub const ALL: [Self; 22] = [
        Self::InTurn(Fate::CrashBeforeCommit),
        Self::InTurn(Fate::CrashAfterCommit),
        Self::InTurn(Fate::CommitFails),
        Self::InTurn(Fate::CommitSeemsToFail),
        Self::InTurn(Fate::DeposedBeforeCommit),
        Self::InTurn(Fate::DeposedAfterCommit),
        Self::ControllerCrashes,
        Self::ControllerStops,
        Self::ControllerPauses,
        Self::LeaseChanges,
        Self::LeadersClockJumps,
        Self::NodesClockJumps,
        Self::AgentCrashes,
        Self::AgentCrashesInMidTurn,
        Self::AgentPauses,
        Self::SupervisorDies,
        Self::SpoolFills,
        Self::MachineCrashes,
        Self::LinkBreaks,
        Self::LinkBreaks,
        Self::Partition,
        Self::Partition,
    ];
}

impl World {
    /// As often longer than a lease as a moment.
    pub fn outage(&mut self) -> u64 {
        let lease = self.mix.lease;
        if self.dice.chance(50) {
            self.dice.span(lease)
        } else {
            self.dice.roll(lease / 2..lease * 2)
        }
    }

    pub fn strike(&mut self) {
        let fault = self.mix.faults[self.dice.below(self.mix.faults.len())];
        let (node, outage) = (self.dice.below(self.mix.nodes), self.outage());
        match fault {
            Fault::InTurn(fate) => {
                self.leader.iter_mut().for_each(|leader| leader.fate = Some(fate))
            }
            Fault::ControllerCrashes => {
                let Some(leader) = self.leader.take() else { return };
                trace!(self, "controller", "FAULT crashes");
                self.replace_leader(leader.epoch);
            }
            Fault::ControllerStops => self.give_leader(Input::Stop),
            Fault::ControllerPauses => {
                let Some(leader) = &mut self.leader else { return };
                (leader.asleep_until, leader.wakes_at) = (self.now + outage, u64::MAX);
                trace!(self, "controller", "FAULT pauses for {outage} ms");
                self.tally.note(Mechanism::ControllerPaused);
                self.wake_leader(0);
            }
            Fault::LeaseChanges => {
                self.settings.lease =
                    (self.mix.lease / 1000 * self.dice.one_of([1, 2, 6]) / 2) as u32;
                self.tally.note(Mechanism::LeaseChanged);
                self.give_leader(Input::Reload);
            }
            Fault::LeadersClockJumps => {
                let jump = self.jump();
                trace!(self, "controller", "FAULT clock jumps by {jump} ms");
                self.leaders_clock.error += jump;
                self.most_error = self.most_error.max(self.leaders_clock.error);
            }
            Fault::NodesClockJumps => {
                let jump = self.jump();
                trace!(self, &*self.names[node], "FAULT clock jumps by {jump} ms");
                self.machines[node].clock.error += jump;
            }
            Fault::AgentCrashes => self.crash_agent(node),
            Fault::AgentCrashesInMidTurn => {
                self.agents[node].iter_mut().for_each(|agent| agent.is_doomed = true)
            }
            Fault::AgentPauses => {
                let Some(agent) = &mut self.agents[node] else { return };
                agent.asleep_until = self.now + outage;
                trace!(self, &*self.names[node], "FAULT agent pauses for {outage} ms");
                self.tally.note(Mechanism::AgentPaused);
                self.after(outage, Event::AgentTurn(node));
                self.after(outage, Event::Duty(node));
            }
            Fault::SupervisorDies => self.kill_supervisor(node),
            Fault::SpoolFills => {
                trace!(self, &*self.names[node], "FAULT spool is full for {outage} ms");
                let machine = &mut self.machines[node];
                (machine.spool_is_full_until, machine.has_failed) = (self.now + outage, true);
            }
            Fault::MachineCrashes => self.power_off(node),
            Fault::LinkBreaks => {
                let Some(link) = self.agents[node].as_ref().and_then(|agent| agent.link) else {
                    return;
                };
                trace!(self, &*self.names[node], "FAULT connection breaks");
                self.break_link(link);
                // A reset may reach either end, or neither.
                for way in [Way::Up, Way::Down] {
                    if self.dice.chance(70) {
                        self.close(link, way);
                    }
                }
            }
            Fault::Partition => {
                let cut =
                    self.dice.one_of([[true, true], [true, true], [true, false], [false, true]]);
                let nodes = if self.dice.chance(20) { 0..self.mix.nodes } else { node..node + 1 };
                self.tally.note(Mechanism::Partition);
                for node in nodes {
                    trace!(self, &*self.names[node], "FAULT is cut off (up, down: {cut:?})");
                    let own = &mut self.machines[node].cut;
                    *own = [own[0] | cut[0], own[1] | cut[1]];
                    self.after(outage, Event::Mend(node));
                }
            }
        }
    }

    fn jump(&mut self) -> i64 {
        let (millis, is_ahead) = (self.dice.span(LONGEST_JUMP) as i64, self.dice.chance(50));
        self.tally.note(if is_ahead {
            Mechanism::ClockJumpedAhead
        } else {
            Mechanism::ClockJumpedBack
        });
        if is_ahead { millis } else { -millis }
    }

    /// The leader's process or term has ended. A standby takes over, or nobody leads for a while, as
    /// when there is none or the database is down.
    pub fn replace_leader(&mut self, epoch: u64) {
        self.close_links_of(epoch);
        let pause = if self.dice.chance(30) { self.choose_standby() } else { self.outage() };
        self.after(pause, Event::StartController);
    }

    /// The leader stands still with its connections open, and a standby takes over.
    pub fn fail_over(&mut self, epoch: u64, unsent: Vec<(usize, ToAgent)>) {
        let (takeover, sleep) = (self.choose_standby(), self.dice.span(self.mix.lease));
        self.after(takeover, Event::StartController);
        self.after(takeover + sleep, Event::DeposedWakes(epoch, unsent));
    }

    /// It is on another host, with other clocks. Returns how long it takes to lead.
    fn choose_standby(&mut self) -> u64 {
        self.tally.note(Mechanism::Failover);
        let is_skewed = self.mix.faults.contains(&Fault::LeadersClockJumps);
        let error =
            if is_skewed && self.stage == Stage::Storm { self.jump() } else { self.most_error };
        self.leaders_clock = Clock::new(self.now, error, &mut self.dice);
        self.most_error = self.most_error.max(error);
        self.dice.span(TAKEOVER)
    }

    pub fn crash_agent(&mut self, node: usize) {
        let Some(agent) = self.agents[node].take() else { return };
        trace!(self, &*self.names[node], "FAULT agent crashes");
        self.tally.note(Mechanism::AgentCrashed);
        agent.link.into_iter().for_each(|link| self.close(link, Way::Up));
        let outage = self.outage();
        self.after(outage, Event::StartAgent(node));
    }

    fn kill_supervisor(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        let busy =
            machine.supervisors.iter_mut().filter(|(_, own)| own.result.is_none() && !own.is_dead);
        let Some((&id, supervisor)) = self.dice.pick(busy) else { return };
        (supervisor.is_dead, machine.has_failed) = (true, true);
        trace!(
            self,
            &*self.names[node],
            "FAULT the supervisor of {} dies",
            crate::trace::step(supervisor.step)
        );
        self.tally.note(Mechanism::SupervisorKilled);
        self.tell_agent(node, News::Died(id));
        self.within(16, Event::AgentTurn(node));
    }
}
