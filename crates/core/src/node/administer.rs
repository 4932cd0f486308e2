//! What administrators do to nodes and partitions, and what everyone sees of them.

use drover_model::{
    Bytes, JobState, NodeChange, NodeName, NodeStatus, Outage, OutageKind, PartitionChange,
    Refusal, RefusalKind, Settings,
};

use super::NodeState;
use crate::{Caller, Cluster};

impl Cluster {
    /// `by` is the caller's name.
    pub fn update_nodes(
        &mut self,
        caller: Caller,
        by: &str,
        names: &[NodeName],
        changes: &[NodeChange],
    ) -> Result<(), Refusal> {
        caller.may_administer("change a node")?;
        self.nodes.check_names(names)?;
        let any_is_out =
            names.iter().any(|name| self.node(name).is_some_and(|node| node.outage.is_some()));
        if !any_is_out
            && changes
                .iter()
                .any(|change| matches!(change, NodeChange::Resume | NodeChange::Reason(_)))
        {
            return Err(
                RefusalKind::InvalidNodeState.because("the node is neither drained nor down")
            );
        }
        for name in names {
            for change in changes {
                self.update_node(name, change.clone(), by);
            }
        }
        self.scheduler.rouse();
        Ok(())
    }

    fn update_node(&mut self, name: &NodeName, change: NodeChange, by: &str) {
        let settings = &self.settings;
        match change {
            NodeChange::Drain { reason } => {
                self.set_outage(name, OutageKind::Drain, reason, Some(by))
            }
            NodeChange::Down { reason } => {
                self.set_outage(name, OutageKind::Down, reason, Some(by));
                if self.is_responding(name) {
                    self.nodes.tenants_of(name).into_iter().for_each(|id| self.fail_on(id, name));
                } else {
                    // The administrator vouches that a silent node runs nothing.
                    self.lose_node(name);
                }
            }
            NodeChange::Resume => self.nodes.edit(name, settings, |node| node.outage = None),
            NodeChange::Reason(reason) => self.nodes.edit(name, settings, |node| {
                _ = node.outage.as_mut().map(|outage| outage.reason = reason)
            }),
            NodeChange::Features(features) => {
                self.nodes.edit(name, settings, |node| node.features = Some(features))
            }
            NodeChange::Weight(weight) => {
                self.nodes.edit(name, settings, |node| node.weight = Some(weight))
            }
            NodeChange::Comment(comment) => {
                self.nodes.edit(name, settings, |node| node.comment = comment)
            }
        }
    }

    pub(crate) fn set_outage(
        &mut self,
        name: &NodeName,
        kind: OutageKind,
        reason: Bytes,
        by: Option<&str>,
    ) {
        let outage = Outage {
            kind,
            reason,
            since: self.now,
            by: by.map(str::to_owned),
            ends_on_return: false,
        };
        self.nodes.edit(name, &self.settings, |node| node.outage = Some(outage));
        self.scheduler.rouse();
    }

    pub fn update_partition(
        &mut self,
        caller: Caller,
        name: &str,
        changes: &[PartitionChange],
    ) -> Result<(), Refusal> {
        caller.may_administer("change a partition")?;
        let mut updated = self.partition(name)?.clone();
        for change in changes.iter().cloned() {
            match change {
                PartitionChange::State(state) => updated.state = state,
                PartitionChange::MaxTime(limit) => updated.max_time = limit,
                PartitionChange::DefaultTime(limit) => updated.default_time = Some(limit),
                PartitionChange::MaxNodes(count) => updated.max_nodes = count,
                PartitionChange::PriorityFactor(factor) => updated.priority_factor = factor,
                PartitionChange::Qos(qos) => {
                    updated.qos = qos.map(|name| self.known_qos(name)).transpose()?
                }
                PartitionChange::PriorityTier(tier) => updated.preemption.tier = tier,
                PartitionChange::PreemptMode(mode) => updated.preemption.mode = mode,
                PartitionChange::GraceTime(seconds) => updated.preemption.grace_time = seconds,
                PartitionChange::MakeDefault => updated.is_default = true,
                PartitionChange::Nodes(nodes) => {
                    self.nodes.check_names(&nodes)?;
                    updated.nodes = Some(nodes);
                }
            }
        }
        let mut settings = self.settings.clone();
        for partition in &mut settings.partitions {
            partition.is_default &= !updated.is_default;
            if partition.name == name {
                partition.clone_from(&updated);
            }
        }
        self.reconfigure(settings);
        Ok(())
    }

    pub fn reconfigure(&mut self, settings: Settings) {
        self.settings = settings;
        self.nodes.configure(&self.settings);
        self.reopen_books();
    }

    /// The settings, with each partition's nodes spelled out.
    pub fn settings_in_full(&self) -> Settings {
        let mut settings = self.settings.clone();
        for partition in &mut settings.partitions {
            partition.nodes = Some(
                self.nodes
                    .members_of(&partition.name)
                    .map(|node| node.record.name.clone())
                    .collect(),
            );
        }
        settings
    }

    pub fn node_statuses(&self) -> impl Iterator<Item = NodeStatus> {
        self.nodes.iter().map(|node| self.status_of(node))
    }

    pub fn node_status(&self, name: &NodeName) -> Option<NodeStatus> {
        self.nodes.get(name).map(|node| self.status_of(node))
    }

    fn status_of(&self, node: &NodeState) -> NodeStatus {
        let (allocated_cpus, allocated_memory_mb) = node.allocated();
        let reservation = self.reservations.active_on(&node.record.name, self.now);
        NodeStatus {
            reservation: reservation.map(|reservation| reservation.name.clone()),
            in_maintenance: reservation.is_some_and(|reservation| reservation.is_maintenance),
            node: node.record.clone(),
            responding: node.has_reported,
            features: node.features.clone(),
            weight: node.weight,
            partitions: node.partitions.to_vec(),
            allocated_cpus,
            allocated_memory_mb,
            gpus: node.gpus.clone(),
            allocated_gpus: node.allocated_gpus(),
            completing: node
                .tenants
                .keys()
                .any(|&id| matches!(self.jobs[id].state, JobState::Completing { .. })),
            last_busy: node.last_busy,
            load: None,
        }
    }
}
