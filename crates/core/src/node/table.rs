//! The nodes that have ever joined.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Escaped, Job, JobId, JobState, Node, NodeName, NodeShare, Refusal, RefusalKind, Settings,
    Timestamp,
};

use super::NodeState;
use super::rosters::Rosters;
use crate::job::Precedents;

#[derive(Default)]
pub struct NodeTable {
    nodes: BTreeMap<NodeName, NodeState>,
    changed: BTreeSet<NodeName>,
    rosters: Rosters,
    /// Dropped at each change of a node's record or of the settings.
    pub precedents: Precedents,
}

impl crate::Cluster {
    /// Found or declared.
    pub fn gpus_of(&self, name: &NodeName) -> &[drover_model::Gpu] {
        self.nodes.get(name).map_or(&[], |node| &node.gpus)
    }
}

impl NodeTable {
    pub fn restore(records: Vec<Node>, settings: &Settings) -> Self {
        let mut rosters = Rosters::of(settings);
        let nodes = records
            .into_iter()
            .map(|record| (record.name.clone(), NodeState::new(record, settings, &mut rosters)))
            .collect();
        Self { nodes, rosters, ..Self::default() }
    }

    pub fn get(&self, name: &NodeName) -> Option<&NodeState> {
        self.nodes.get(name)
    }

    /// For what is not stored. The record changes through `edit`.
    pub fn get_mut(&mut self, name: &NodeName) -> Option<&mut NodeState> {
        self.nodes.get_mut(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &NodeState> {
        self.nodes.values()
    }

    pub fn members_of(&self, partition: &str) -> impl Iterator<Item = &NodeState> {
        self.iter().filter(move |node| node.partitions.iter().any(|name| name == partition))
    }

    pub fn has_feature(&self, feature: &str) -> bool {
        self.iter().any(|node| node.features.iter().any(|name| name == feature))
    }

    pub fn check_names<'a>(
        &self,
        names: impl IntoIterator<Item = &'a NodeName>,
    ) -> Result<(), Refusal> {
        match names.into_iter().find(|name| !self.nodes.contains_key(name)) {
            Some(name) => Err(RefusalKind::UnknownNode.because(format!(
                "there is no node {}; sinfo -N lists them",
                Escaped(name.as_bytes())
            ))),
            None => Ok(()),
        }
    }

    pub fn insert(&mut self, record: Node, settings: &Settings) {
        self.changed.insert(record.name.clone());
        self.nodes.insert(record.name.clone(), NodeState::new(record, settings, &mut self.rosters));
        self.precedents.clear();
    }

    pub fn remove(&mut self, name: &NodeName) {
        self.nodes.remove(name);
        self.precedents.clear();
    }

    pub fn edit(&mut self, name: &NodeName, settings: &Settings, change: impl FnOnce(&mut Node)) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let before = node.record.clone();
        change(&mut node.record);
        if node.record != before {
            node.configure(settings, &mut self.rosters);
            self.precedents.clear();
            self.changed.insert(name.clone());
        }
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.rosters = Rosters::of(settings);
        self.nodes.values_mut().for_each(|node| node.configure(settings, &mut self.rosters));
        self.precedents.clear();
    }

    /// Marks whatever the job's record says that it holds.
    pub fn claim(&mut self, job: &Job) {
        let holds = |node: &NodeName| match &job.state {
            JobState::Running(run) => !run.failed_nodes.contains(node),
            JobState::Completing { still_held, .. } => still_held.contains(node),
            JobState::Pending(_) | JobState::Finished { .. } => false,
        };
        for share in job.allocation().iter().filter(|share| holds(&share.node)) {
            if let Some(node) = self.nodes.get_mut(&share.node) {
                node.claim(job, share);
            }
        }
    }

    pub fn release(&mut self, job: JobId, share: &NodeShare, now: Timestamp) {
        if let Some(node) = self.nodes.get_mut(&share.node) {
            node.release(job, share, now);
        }
    }

    pub fn is_held_by(&self, name: &NodeName, job: JobId) -> bool {
        self.get(name).is_some_and(|node| node.tenants.contains_key(&job))
    }

    pub fn tenants_of(&self, name: &NodeName) -> Vec<JobId> {
        self.get(name).map_or(Vec::new(), |node| node.tenants.keys().copied().collect())
    }

    pub fn take_changed(&mut self) -> Vec<Node> {
        std::mem::take(&mut self.changed)
            .iter()
            .filter_map(|name| self.get(name))
            .map(|node| node.record.clone())
            .collect()
    }
}
