//! The `[[partition]]` tables.

use std::collections::BTreeSet;

use drover_model::{Partition, PartitionPreemption, PreemptMode, TimeLimit};
use serde::Deserialize;
use toml::Spanned;

use crate::keys::table;
use crate::nodes::NodeLists;
use crate::values::{
    Count, Hostlist, Limit, Megabytes, Name, Network, Preempting, State, Tier, Wait, Weight,
};
use crate::{Mistake, mistake};

table! {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a [[partition]] table, with double brackets")]
    pub struct PartitionEntry {
        /// Its name, for `--partition`. Required.
        name: Spanned<Name>,
        /// Its nodes; partitions may overlap. Default: every node.
        nodes: Option<Spanned<Hostlist>>,
        /// With `true`, it takes the jobs that name no partition. Default: the first partition
        /// does.
        default: Option<Spanned<bool>>,
        /// `up`; `down` starts no jobs; `drain` takes no jobs; `inactive` does neither. Default:
        /// `"up"`.
        state: Option<State>,
        /// The longest time limit. Default: `"unlimited"`.
        max_time: Option<Limit>,
        /// Time limit of a job that names none. Default: its `max_time`.
        default_time: Option<Spanned<Limit>>,
        /// The most nodes for one job. Default: no limit.
        max_nodes: Option<Count>,
        /// Jobs of a higher tier come before all others, and may
        /// [preempt](../scheduling.md#preemption) those of a lower one. Default: `1`.
        priority_tier: Option<Tier>,
        /// What preemption does to its jobs: `off`, `cancel`, `requeue` or `suspend`. Default:
        /// `"off"`.
        preempt_mode: Option<Preempting>,
        /// Wait for which its jobs run on once they are chosen for preemption. Default: `0`.
        grace_time: Option<Wait>,
        /// Its jobs' [priority](../accounts.md#priority), against other partitions'. Default: `1`.
        priority_factor: Option<Weight>,
        /// The QOS whose [limits](../accounts.md#limits) bind all of its jobs. Default: none.
        qos: Option<Name>,
        /// `--network` for a job that names none. A job that names several partitions takes the
        /// first private one. Default: the host's network.
        network: Option<Network>,
        /// Size for a job of its own that names no memory. Default: the cluster's.
        default_memory_per_cpu: Option<Megabytes>,
    }
}

pub fn read(entries: &[PartitionEntry], lists: &mut NodeLists) -> Result<Vec<Partition>, Mistake> {
    let default = default_partition(entries)?;
    let mut names = BTreeSet::new();
    let convert = |(index, entry): (usize, &PartitionEntry)| {
        let name = &entry.name.get_ref().0;
        if !names.insert(name.clone()) {
            return Err(mistake(&entry.name, format!("there is already a partition {name}")));
        }
        let max_time = entry.max_time.as_ref().map_or(TimeLimit::Unlimited, |limit| limit.0);
        if let Some(time) = entry.default_time.as_ref().filter(|time| time.get_ref().0 > max_time) {
            return Err(mistake(time, "default_time is longer than max_time; shorten it"));
        }
        Ok(Partition {
            name: name.clone(),
            nodes: entry.nodes.as_ref().map(|list| lists.expand(list)).transpose()?,
            is_default: index == default,
            preemption: PartitionPreemption {
                tier: entry.priority_tier.as_ref().map_or(1, |tier| tier.0),
                mode: entry.preempt_mode.as_ref().map_or(PreemptMode::Off, |mode| mode.0),
                grace_time: entry.grace_time.as_ref().map_or(0, |wait| wait.0),
            },
            state: entry.state.as_ref().map(|state| state.0).unwrap_or_default(),
            max_time,
            default_time: entry.default_time.as_ref().map(|limit| limit.get_ref().0),
            network: entry.network.as_ref().map(|network| network.0.clone()),
            priority_factor: entry.priority_factor.as_ref().map_or(1, |factor| factor.0),
            qos: entry.qos.as_ref().map(|name| name.0.to_ascii_lowercase()),
            max_nodes: entry.max_nodes.as_ref().map(|count| count.0),
            default_memory_per_cpu_mb: entry.default_memory_per_cpu.as_ref().map(|size| size.0),
        })
    };
    entries.iter().enumerate().map(convert).collect()
}

/// The one that says so, or else the first that does not deny it.
fn default_partition(entries: &[PartitionEntry]) -> Result<usize, Mistake> {
    let marks = || entries.iter().map(|entry| entry.default.as_ref());
    let mut chosen = marks()
        .enumerate()
        .filter_map(|(index, mark)| mark.filter(|mark| *mark.get_ref()).map(|mark| (index, mark)));
    match (chosen.next(), chosen.next()) {
        (_, Some((_, second))) => Err(mistake(second, "another partition is already the default")),
        (Some((index, _)), None) => Ok(index),
        (None, None) => marks()
            .position(|mark| mark.is_none())
            .ok_or_else(|| mistake(&entries[0].name, "one partition must have default = true")),
    }
}
