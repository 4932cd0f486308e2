//! The configuration's lists of nodes, in a form in which a name is found without a scan.

use std::collections::HashSet;
use std::sync::Arc;

use drover_model::{NodeGroup, NodeName, Settings};

/// Each list is at the position of its table in the settings that it was made from.
#[derive(Default)]
pub struct Rosters {
    groups: Vec<HashSet<NodeName>>,
    /// None has every node.
    partitions: Vec<Option<HashSet<NodeName>>>,
    /// Nodes in the same partitions share one list, which spares each pass a cache miss for each.
    name_lists: HashSet<Arc<[String]>>,
}

impl Rosters {
    pub fn of(settings: &Settings) -> Self {
        let set = |names: &[NodeName]| names.iter().cloned().collect();
        Self {
            name_lists: HashSet::new(),
            groups: settings.node_groups.iter().map(|group| set(&group.nodes)).collect(),
            partitions: settings
                .partitions
                .iter()
                .map(|own| own.nodes.as_deref().map(set))
                .collect(),
        }
    }

    pub fn groups<'a>(&self, name: &NodeName, settings: &'a Settings) -> Vec<&'a NodeGroup> {
        let groups = settings.node_groups.iter().zip(&self.groups);
        groups.filter(|(_, names)| names.contains(name)).map(|(group, _)| group).collect()
    }

    pub fn partitions(&mut self, name: &NodeName, settings: &Settings) -> Arc<[String]> {
        let partitions = settings.partitions.iter().zip(&self.partitions);
        let own =
            partitions.filter(|(_, names)| names.as_ref().is_none_or(|own| own.contains(name)));
        let list: Arc<[String]> = own.map(|(partition, _)| partition.name.clone()).collect();
        self.name_lists.insert(Arc::clone(&list));
        self.name_lists.get(&list).cloned().unwrap_or(list)
    }
}
