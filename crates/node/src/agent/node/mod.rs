//! The agent's state, and what it reports as supervisors finish or die.

mod doubt;
mod full_spool;
mod heartbeat;
mod host;
mod lodgings;
mod networks;
mod orders;
mod sandboxes;
mod scripts;
mod startup;
mod traffic;
mod upkeep;

pub use scripts::Script;

use std::collections::HashSet;
use std::time::Duration;

use drover_link::{Instruction, Uplink};
use drover_model::{NodeFacts, RunId, StepKey};
use drover_reconcile::{self as reconcile, Host, finish_step, report_if_cleared};
use drover_wire::agent::{FromAgent, Hello, Report, Welcome};

use super::ledger::Ledger;
use super::machine::Machine;
use super::pool::Pool;
use super::recovery::Remains;
use super::spool::{Spool, SupervisorId};
use super::streams::Streams;
use super::{Config, Event, Events, exchange};
use crate::interconnect::Interconnect;
use crate::proctrack::{Cgroups, Pid};
use crate::supervisor::protocol::{FromSupervisor, Site};

pub struct Node {
    config: Config,
    machine: Machine,
    facts: NodeFacts,
    site: Site,
    spool: Spool,
    ledger: Ledger,
    cgroups: Cgroups,
    /// The runs whose cgroups this agent has made, or made sure of.
    prepared: HashSet<RunId>,
    /// Empty cgroups, to be removed when there is time.
    litter: Vec<Cgroups>,
    remove_litter_at: Option<tokio::time::Instant>,
    lodgings: lodgings::Lodgings,
    pool: Pool,
    sandboxes: crate::checkpoint::Sandboxes,
    /// Its path, or why no job can be saved here.
    criu: Result<std::path::PathBuf, String>,
    networks: crate::switch::Networks,
    streams: Streams,
    lease: heartbeat::Lease,
    scripts: scripts::Scripts,
    interconnect: Interconnect,
    next_traffic_sample: Option<tokio::time::Instant>,
    /// Kept to be reported again on a new connection.
    unkillable: Vec<(StepKey, String)>,
    doubts: doubt::Doubts,
    uplink: Uplink,
    is_welcome: bool,
    /// Why the spool cannot be written, while that is so.
    spool_trouble: Option<String>,
    events: Events,
}

impl Node {
    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Connecting(reply) => {
                self.is_welcome = false;
                let _ = reply.send(Hello {
                    node: self.config.name.clone(),
                    facts: self.facts.clone(),
                    address: self.config.listen.clone(),
                    runs: self.ledger.runs().keys().copied().collect(),
                    steps: self.ledger.steps().keys().copied().collect(),
                });
            }
            Event::Welcome(welcome) | Event::Instruction(Instruction::Welcome(welcome)) => {
                self.welcome(welcome)
            }
            Event::Instruction(Instruction::Order(order)) => self.obey(order),
            Event::Instruction(Instruction::Sample { token, jobs }) => self.sample(token, &jobs),
            Event::Supervisor(id, Some(message)) => self.hear(id, message),
            Event::Supervisor(id, None) => {
                let pid = self.pool.bury(&self.spool, id);
                if let Some(step) = self.streams.release(id).filter(|&step| self.is_running(step)) {
                    self.sweep_remains(step, pid);
                }
            }
            Event::ScriptEnded(script, failure) => self.script_ended(script, failure),
            Event::Unloaded(holder) => {
                self.networks.forget(holder);
                reconcile::unloaded(self, holder);
            }
            Event::SandboxClosed(run) => {
                self.sandboxes.forget(run);
                report_if_cleared(self, run);
            }
            Event::Checkpoint(report) => self.send_report(report),
            Event::Swept(step, result) => finish_step(self, step, result),
            Event::Unkillable(step, reason) => self.report_unkillable(step, reason),
            Event::Continued => self.doubts.last_continued = Some(std::time::Instant::now()),
            Event::Believed(run) => self.believe(run),
            Event::Stream(request) => {
                let is_known = self.ledger.steps().contains_key(&request.step);
                self.streams.answer(&self.spool, request, is_known);
            }
        }
    }

    fn welcome(&mut self, welcome: Welcome) {
        let Welcome { cluster_name, kill_wait, unkillable_wait, lease, scripts, .. } = welcome;
        self.lease.set_length(lease);
        self.scripts.settings = scripts;
        self.interconnect.settings = welcome.traffic;
        self.machine.gpus.offered = welcome.gpus;
        // Their rules for devices may be out of date.
        self.end_all_vacancies();
        self.site = Site { cluster_name, kill_wait, unkillable_wait, ..self.site.clone() };
        self.is_welcome = true;
        // First, so that a node is drained before any job's end frees it.
        self.report_unhealthy(None);
        reconcile::repeat_reports(self);
        for (step, reason) in &self.unkillable {
            self.send_report(Report::Unkillable { run: step.run, reason: reason.clone() });
        }
        self.report_full_spool();
        self.report_load();
        self.send_heartbeat();
    }

    fn hear(&mut self, id: SupervisorId, message: FromSupervisor) {
        let step = self.streams.step_of(id).filter(|&step| self.is_running(step));
        match (message, step) {
            (FromSupervisor::Ended(result), Some(step)) => finish_step(self, step, result),
            (FromSupervisor::Unkillable(reason), Some(step)) => {
                self.report_unkillable(step, reason)
            }
            (FromSupervisor::Dial { knock, node_id, address }, _) => {
                tokio::spawn(exchange::dial(self.spool.socket_of(id), knock, node_id, address));
            }
            (FromSupervisor::Locate(node_id), Some(step)) if self.is_welcome => {
                self.uplink.send(FromAgent::Locate { step, node_id });
            }
            (FromSupervisor::CannotSave(number), Some(step)) => {
                reconcile::report_unheard(self, step, number)
            }
            (
                FromSupervisor::CannotSave(_)
                | FromSupervisor::Ended(_)
                | FromSupervisor::Unkillable(_)
                | FromSupervisor::Locate(_),
                _,
            ) => {}

            (FromSupervisor::Reusable(time), _) => self.note_vacancy(id, time),
            (FromSupervisor::Idle, _) => {
                self.streams.release(id);
                self.pool.put_back(id);
            }
            (FromSupervisor::Sampled { token, mut sample }, _) => {
                if let Some(sample) = &mut sample {
                    sample.traffic = self.traffic_so_far(sample.step);
                }
                self.pool.deliver_sample(id, token, sample)
            }
        }
    }

    /// Kills what a dead supervisor left, off the event loop.
    fn sweep_remains(&self, step: StepKey, supervisor: Option<Pid>) {
        tracing::warn!("the supervisor of step {step} has died; killing the step");
        let remains = Remains::new(&self.spool, &self.ledger, step, supervisor);
        let patience = Duration::from_secs(self.site.unkillable_wait.max(1).into());
        let events = self.events.clone();
        tokio::task::spawn_blocking(move || {
            loop {
                match remains.sweep(patience) {
                    Ok(result) => return drop(events.send(Event::Swept(step, result))),
                    Err(reason) => drop(events.send(Event::Unkillable(step, reason))),
                }
            }
        });
    }

    fn send_report(&self, report: Report) {
        if self.is_welcome && !self.doubts.holds(&report) {
            self.uplink.send(FromAgent::Report(report));
        }
    }

    fn report_unkillable(&mut self, step: StepKey, reason: String) {
        if self.unkillable.iter().all(|(stuck, _)| *stuck != step) {
            tracing::error!("{reason}");
            self.unkillable.push((step, reason.clone()));
            self.send_report(Report::Unkillable { run: step.run, reason });
        }
    }

    fn report_load(&self) {
        if let Some(load) = self.machine.load() {
            self.uplink.send(FromAgent::Load(load));
        }
    }
}
