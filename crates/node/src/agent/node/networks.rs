//! When tables are loaded and unloaded.
//!
//! The controller takes a node's windows back on its report that their holder is done there, so
//! that report waits for the unload, and the unload for the container to be empty.

use drover_model::{NetworkHolder, StepKey};
use drover_wire::agent::{Launch, Report};

use super::Node;
use crate::agent::Event;
use crate::agent::ledger::StepRecord;
use crate::switch::Ticket;

impl Node {
    /// None for a step on the host's network. The step must be in the ledger's file, or the next
    /// agent would take its network for litter.
    pub(super) fn ticket_for(&mut self, launch: &Launch) -> Option<Ticket> {
        let step = launch.step.key;
        let (holder, table) = match &launch.step.network {
            Some(table) => (step.into(), table),
            None => (step.run.into(), launch.job.run()?.network.as_ref()?),
        };
        Some(self.networks.ticket(holder, table, &self.config.name))
    }

    /// For a holder that has no process left here. Does nothing if it has no table.
    pub(super) fn unload(&mut self, holder: NetworkHolder) {
        if self.networks.has(holder) {
            let events = self.events.clone();
            self.networks.unload(holder, move || drop(events.send(Event::Unloaded(holder))));
        }
    }

    pub(super) fn unloaded(&mut self, holder: NetworkHolder) {
        self.networks.forget(holder);
        if let Some(step) = holder.step {
            self.report_if_ended(StepKey { run: holder.run, step });
        }
        self.report_if_cleared(holder.run);
    }

    pub(super) fn report_if_ended(&self, step: StepKey) {
        if let Some(StepRecord::Ended(result)) = self.ledger.steps().get(&step)
            && !self.networks.has(step.into())
        {
            self.report_ended_traffic(step);
            self.report(Report::StepEnded { step, result: result.clone() });
        }
    }
}
