//! Taking nodes out of the cluster for good.

use drover_model::{NodeName, Refusal, RefusalKind};

use crate::Cluster;

impl Cluster {
    pub fn check_vacant(&self, names: &[NodeName]) -> Result<(), Refusal> {
        let tenant = |name| Some((name, *self.nodes.tenants_of(name).first()?));
        let Some((name, job)) = names.iter().find_map(tenant) else { return Ok(()) };
        Err(RefusalKind::InvalidNodeState.because(format!(
            "job {job} is on {name}; drain the node and wait, or set it down with `scontrol update`"
        )))
    }

    /// A name that is no node's is passed over.
    pub fn remove_nodes(&mut self, names: &[NodeName]) -> Result<(), Refusal> {
        self.check_vacant(names)?;
        names.iter().for_each(|name| self.nodes.remove(name));
        self.outbox.removed_nodes.extend_from_slice(names);
        self.scheduler.rouse();
        Ok(())
    }
}
