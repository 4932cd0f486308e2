//! Agents coming and going, and what they report about whole runs.

use std::collections::BTreeSet;

use drover_model::limits::CPUS_PER_NODE;
use drover_model::{
    Exit, Hold, JobId, JobState, Node, NodeFacts, NodeName, OutageKind, Outcome, PartProblem,
    Phase, Refusal, RefusalKind, Requeue, RunId, StepKey,
};

use super::lease::Grants;
use crate::{Cluster, NodeCommand};

impl Cluster {
    /// Registers the node and tells it again whatever it should be doing. `runs` and `steps` are
    /// those that its agent knows.
    pub fn node_connected(
        &mut self,
        name: &NodeName,
        facts: NodeFacts,
        runs: &[RunId],
        steps: &[StepKey],
    ) -> Result<(), Refusal> {
        check_node(name, &facts)?;
        self.outbox.withdraw_orders(name);
        self.checkpoints.recall_removals(name);
        match self.nodes.get(name) {
            None => {
                let record = Node {
                    name: name.clone(),
                    facts,
                    outage: None,
                    features: None,
                    weight: None,
                    comment: None,
                    lease: Some(self.settings.lease),
                };
                self.nodes.insert(record, &self.settings);
            }
            Some(node) => {
                if node.record.facts.boot_id != facts.boot_id {
                    self.lose_node(name);
                }
                let is_renumbered = self.nodes.get(name).is_some_and(|node| {
                    node.record.facts.gpus.len() != facts.gpus.len()
                        && !node.allocated_gpus().is_empty()
                });
                self.nodes.edit(name, &self.settings, |record| {
                    record.facts = facts;
                    record.outage.take_if(|outage| outage.ends_on_return);
                });
                // Jobs hold GPUs by their places in the list, so a new job could be given a busy one.
                if is_renumbered {
                    self.node_unhealthy(name, "its GPUs changed while jobs held them".to_owned());
                }
            }
        }
        let known_steps: BTreeSet<StepKey> = steps.iter().copied().collect();
        for id in self.nodes.tenants_of(name) {
            self.repeat_orders(id, name, &known_steps);
        }
        let stale: BTreeSet<RunId> =
            runs.iter().copied().filter(|&run| !self.holds(run, name)).collect();
        for &run in &stale {
            self.outbox.command(
                name,
                NodeCommand::EndRun { run, why: Outcome::NodeFailed { node: name.clone() } },
            );
        }
        if let Some(node) = self.nodes.get_mut(name) {
            (node.responding, node.stale_runs) = (true, stale);
            node.grants = Grants::default();
        }
        self.scheduler.rouse();
        Ok(())
    }

    fn repeat_orders(&mut self, id: JobId, node: &NodeName, known_steps: &BTreeSet<StepKey>) {
        let run = self.jobs[id].run_id();
        match &self.jobs[id].state {
            JobState::Running(running) => {
                let suspended = running.suspended_since.is_some();
                if self.progress(id).is_none_or(|progress| progress.phase != Phase::Restore) {
                    self.repeat_step_orders(run, node, known_steps);
                }
                self.outbox.command(node, NodeCommand::SetSuspended { run, suspended });
                self.repeat_checkpoint_orders(id, node);
            }
            JobState::Completing { ending, .. } => {
                self.outbox.command(node, NodeCommand::EndRun { run, why: ending.outcome.clone() })
            }
            JobState::Pending(_) | JobState::Finished { .. } => {}
        }
    }

    /// Its jobs keep it, even if it was set down: silence does not say that they have stopped.
    pub fn node_disconnected(&mut self, name: &NodeName) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        (node.responding, node.has_reported) = (false, false);
        self.checkpoints.recall_removals(name);
        self.scheduler.rouse();
    }

    /// Nothing of any job runs on the node any more.
    pub(crate) fn lose_node(&mut self, name: &NodeName) {
        for id in self.nodes.tenants_of(name) {
            self.fail_on(id, name);
            self.give_up_node(id, name, Some(PartProblem::Lost));
        }
    }

    pub fn run_cleared(&mut self, name: &NodeName, run: RunId) {
        if self.holds(run, name) {
            self.fail_on(run.job, name);
            self.give_up_node(run.job, name, None);
        } else if self.nodes.get_mut(name).is_some_and(|node| node.stale_runs.remove(&run)) {
            self.scheduler.rouse();
        }
        self.outbox.command(name, NodeCommand::ForgetRun(run));
    }

    pub fn prolog_failed(&mut self, name: &NodeName, run: RunId, reason: String) {
        self.node_unhealthy(name, reason);
        if self.holds(run, name) {
            // Held, as in Slurm: if the job is the cause, it would drain every node in turn.
            let requeue = self.jobs[run.job]
                .spec
                .is_requeueable()
                .then_some(Requeue { hold: Some(Hold::Requeue) });
            self.end(run.job, Outcome::NodeFailed { node: name.clone() }, Exit::Code(1), requeue);
        }
    }

    /// Drains the node, unless it is already out for another reason.
    pub fn node_unhealthy(&mut self, name: &NodeName, reason: String) {
        if self.nodes.get(name).is_some_and(|node| node.record.outage.is_none()) {
            self.set_outage(name, OutageKind::Drain, reason.into(), None);
        }
    }

    /// A node that cannot write its spool takes no jobs until it can again.
    pub fn spool_reported(&mut self, name: &NodeName, trouble: Option<String>) {
        let Some(node) = self.node(name) else { return };
        match (trouble, &node.outage) {
            (Some(reason), None) => {
                self.set_outage(name, OutageKind::Drain, reason.into(), None);
                self.nodes.edit(name, &self.settings, |node| {
                    node.outage.iter_mut().for_each(|outage| outage.ends_on_return = true)
                });
            }
            (None, Some(outage)) if outage.ends_on_return && outage.kind == OutageKind::Drain => {
                self.nodes.edit(name, &self.settings, |node| node.outage = None);
                self.scheduler.rouse();
            }
            _ => {}
        }
    }

    pub(crate) fn holds(&self, run: RunId, node: &NodeName) -> bool {
        self.attempt(run).is_some() && self.nodes.is_held_by(node, run.job)
    }

    pub fn is_responding(&self, name: &NodeName) -> bool {
        self.nodes.get(name).is_some_and(|node| node.responding)
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name).map(|node| &node.record)
    }

    /// The jobs that hold some of the node.
    pub fn jobs_on(&self, name: &NodeName) -> Vec<JobId> {
        self.nodes.tenants_of(name)
    }
}

fn check_node(name: &NodeName, facts: &NodeFacts) -> Result<(), Refusal> {
    name.check()?;
    drover_model::Gpu::check(&facts.gpus)
        .map_err(|why| RefusalKind::InvalidRequest.because(why))?;
    if !(1..=CPUS_PER_NODE).contains(&facts.topology.cpus())
        || !(1..1 << 40).contains(&facts.memory_mb)
    {
        return Err(RefusalKind::InvalidRequest.because(format!(
            "a node has from 1 to {CPUS_PER_NODE} CPUs, and some memory; check its declared size"
        )));
    }
    Ok(())
}
