//! The `[[nodes]]` tables, and the lists of nodes in every table.

use std::collections::BTreeMap;

use drover_model::{NodeGroup, NodeName, hostlist, limits};
use serde::Deserialize;
use toml::Spanned;

use crate::gpus::{self, ForEachGpu};
use crate::keys::table;
use crate::values::{Adapters, Features, Gpus, Hostlist, Weight, Windows};
use crate::{Mistake, mistake};

table! {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a [[nodes]] table, with double brackets")]
    pub struct NodesEntry {
        /// The nodes. Required.
        names: Spanned<Hostlist>,
        /// Names for `--constraint` and `--prefer`. Default: none.
        features: Option<Features>,
        /// Their interfaces for private networks. Default: the cluster's.
        adapters: Option<Adapters>,
        /// Windows on each of those. Default: the cluster's.
        windows: Option<Windows>,
        /// Nodes of lower weight are used first. Default: 1.
        weight: Option<Spanned<Weight>>,
        /// [Declares GPUs](../gpus.md#finding-and-declaring-gpus): `4`, `"a100:4"` or
        /// `"a100:2,v100:2"`; `0` offers none. Default: those found.
        gpus: Option<Gpus>,
        /// One file for each GPU, in the runtime's order; or a list, in which each GPU's entry may
        /// name several. Default: those of the GPUs found.
        gpu_devices: Option<Spanned<ForEachGpu>>,
        /// For each GPU the CPUs next to it, numbered as `scontrol -d show job` does; or one list
        /// for all. Default: as the driver says.
        gpu_cpus: Option<Spanned<ForEachGpu>>,
    }
}

pub fn groups(entries: Vec<NodesEntry>, lists: &mut NodeLists) -> Result<Vec<NodeGroup>, Mistake> {
    let mut weights = BTreeMap::new();
    let convert = |entry: NodesEntry| {
        let nodes = lists.expand(&entry.names)?;
        if let Some(weight) = &entry.weight {
            let new = weight.get_ref().0;
            for node in &nodes {
                if let Some(old) = weights.insert(node.clone(), new).filter(|&old| old != new) {
                    return Err(mistake(weight, format!("{node} already has the weight {old}")));
                }
            }
        }
        let features = entry.features.map(|features| features.0).unwrap_or_default();
        Ok(NodeGroup {
            nodes,
            features,
            gpus: gpus::declared(entry.gpus, entry.gpu_devices, entry.gpu_cpus)?,
            adapters: entry.adapters.map(|adapters| adapters.0).unwrap_or_default(),
            windows: entry.windows.map(|windows| windows.0),
            weight: entry.weight.map(|weight| weight.into_inner().0),
        })
    };
    entries.into_iter().map(convert).collect()
}

/// Expands the file's lists of nodes, all within one bound.
pub struct NodeLists<'a> {
    known: Option<&'a [NodeName]>,
    /// How many more names the file may expand to.
    room: usize,
}

impl<'a> NodeLists<'a> {
    pub fn new(known: Option<&'a [NodeName]>) -> Self {
        Self { known, room: limits::HOSTLIST_NAMES }
    }

    pub fn expand(&mut self, list: &Spanned<Hostlist>) -> Result<Vec<NodeName>, Mistake> {
        let names = list.get_ref().expand().map_err(|error| mistake(list, error))?;
        let room = self.room.checked_sub(names.len());
        self.room = room.ok_or_else(|| mistake(list, hostlist::InvalidHostlist::TooMany))?;
        if names.is_empty() {
            return Err(mistake(list, "this names no node; write a list such as \"n[1-4]\""));
        }
        if let Some(known) = self.known
            && let Some(stranger) = names.iter().find(|name| !known.contains(name))
        {
            let known = hostlist::compress(known);
            return Err(mistake(
                list,
                format!("there is no node {stranger}; the cluster has {known}"),
            ));
        }
        Ok(names)
    }
}
