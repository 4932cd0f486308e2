//! Loading a step's table.

use drover_wire::agent::Launch;

use super::Node;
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
}
