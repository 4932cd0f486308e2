//! The real node, as reconciliation sees it.

use drover_model::{NetworkHolder, Outcome, PartResult, RunId, StepKey};
use drover_reconcile::{Directive, Host, LeaseEnd, StepRecord, Steps, SupervisorId, steps_of};
use drover_wire::agent::{Launch, Report};
use drover_wire::checkpoint::CheckpointOrder;

use super::Node;
use crate::agent::Event;
use crate::agent::ledger::Entry;
use crate::checkpoint::protocol::Request;
use crate::supervisor::protocol::ToSupervisor;

impl Host for Node {
    fn steps(&self) -> &Steps {
        self.ledger.steps()
    }

    fn runs(&self) -> Vec<RunId> {
        self.ledger.runs().keys().copied().collect()
    }

    fn ending(&self, run: RunId) -> Option<&Outcome> {
        self.ledger.runs().get(&run)?.ending.as_ref()
    }

    fn record_ending(&mut self, run: RunId, why: Outcome) {
        self.ledger.edit_run(run, |record| _ = record.ending.get_or_insert(why));
    }

    fn complete_result(&mut self, step: StepKey, result: &mut PartResult) {
        self.blame_spool(step, result);
        self.end_traffic(step, result);
        self.doubt(step, result);
    }

    fn record_result(&mut self, step: StepKey, result: PartResult) {
        self.ledger.record(Entry::Step(step, Some(StepRecord::Ended(result))));
        self.unkillable.retain(|(stuck, _)| *stuck != step);
        self.streams.announce(&self.spool, step);
    }

    fn forget_step(&mut self, step: StepKey, to_be_launched: bool) {
        if !to_be_launched {
            self.litter.push(self.ledger.cgroups_of(step.run).of_step(step.step));
        }
        self.strike_step(step);
    }

    fn forget_run(&mut self, run: RunId) {
        self.litter.push(self.ledger.cgroups_of(run));
        self.prepared.remove(&run);
        self.lodgings.forget(run);
        let steps: Vec<_> = steps_of(self.ledger.steps(), run).map(|(step, _)| step).collect();
        steps.into_iter().for_each(|step| self.strike_step(step));
        self.ledger.record(Entry::Run(run, None));
    }

    fn report(&mut self, report: Report) {
        if let Report::StepEnded { step, .. } = report {
            self.report_ended_traffic(step);
        }
        self.send_report(report);
    }

    fn hold_lease(&mut self, end: LeaseEnd, seconds: Option<u32>) {
        if let Some(seconds) = self.lease.held.take(end, seconds) {
            self.lease.set_length(seconds);
            self.lease.next_heartbeat = tokio::time::Instant::now();
        }
    }

    fn start(&mut self, launch: Box<Launch>) -> Result<(), String> {
        let step = launch.step.key;
        let Some(launch) = self.after_prolog(launch) else { return Ok(()) };
        let started = self.hand_over(launch).map_err(|error| error.to_string());
        started.inspect_err(|error| tracing::warn!("cannot start step {step}: {error}"))
    }

    fn holder_of(&self, step: StepKey) -> Option<SupervisorId> {
        self.streams.holder_of(step)
    }

    fn tell(&mut self, supervisor: SupervisorId, directive: Directive) {
        let order = match directive {
            Directive::Signal { signal, tasks_only } => ToSupervisor::Signal { signal, tasks_only },
            Directive::End(why) => ToSupervisor::End(why),
            Directive::SetSuspended(suspended) => ToSupervisor::SetSuspended(suspended),
            Directive::Notify(text) => ToSupervisor::Notify(text),
            Directive::Lease(end) => ToSupervisor::Lease(end),
            Directive::AskToSave { number, signal } => ToSupervisor::AskToSave { number, signal },
        };
        self.pool.send(supervisor, order);
    }

    fn sweep(&mut self, step: StepKey) {
        self.sweep_remains(step, None);
    }

    fn tables_of(&self, run: RunId) -> Vec<NetworkHolder> {
        self.networks.of_run(run)
    }

    fn has_table(&self, holder: NetworkHolder) -> bool {
        self.networks.has(holder)
    }

    fn unload(&mut self, holder: NetworkHolder) {
        if self.networks.has(holder) {
            let events = self.events.clone();
            self.networks.unload(holder, move || drop(events.send(Event::Unloaded(holder))));
        }
    }

    fn checkpoint(&mut self, order: CheckpointOrder) {
        self.obey_checkpoint(order);
    }

    fn end_sandbox(&mut self, run: RunId, at_once: bool) {
        self.sandboxes.ask(run, if at_once { &Request::Close } else { &Request::End });
    }

    fn close_sandbox(&mut self, run: RunId) -> bool {
        let events = self.events.clone();
        self.sandboxes.close(run, move || drop(events.send(Event::SandboxClosed(run))));
        !self.sandboxes.has(run)
    }

    fn is_in_prolog(&self, run: RunId) -> bool {
        self.scripts.is_in_prolog(run)
    }

    fn finish_scripts(&mut self, run: RunId) -> bool {
        self.scripts_are_done(run)
    }
}
