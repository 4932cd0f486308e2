//! The fields of a partition, for `sinfo` and `scontrol show partition`.

use std::collections::HashSet;
use std::rc::Rc;

use drover_model::{NodeName, NodeStatus, Partition, PartitionState};
use drover_wire::call::ClusterStatus;

use super::node::Group;
use crate::output::json::Key::{Count, List, Minutes, Number, Text};
use crate::output::{Field, Table, Value as V};

/// Each partition with all of its nodes, in the configured order.
pub fn groups(cluster: &ClusterStatus) -> Vec<Group> {
    let nodes: Vec<Rc<NodeStatus>> = cluster.nodes.iter().cloned().map(Rc::new).collect();
    let group = |(position, partition): (usize, &Partition)| {
        let members: Option<HashSet<&NodeName>> =
            partition.nodes.as_ref().map(|names| names.iter().collect());
        let belongs = |node: &&Rc<NodeStatus>| {
            members.as_ref().is_none_or(|names| names.contains(&node.node.name))
        };
        let default_memory =
            partition.default_memory_per_cpu_mb.or(cluster.settings.default_memory_per_cpu_mb);
        Group {
            position,
            nodes: nodes.iter().filter(belongs).cloned().collect(),
            partition: Rc::new(Partition {
                default_memory_per_cpu_mb: default_memory,
                ..partition.clone()
            }),
        }
    };
    cluster.settings.partitions.iter().enumerate().map(group).collect()
}

/// As `scontrol` and as `sinfo` write it.
fn state_names(state: PartitionState) -> (&'static str, &'static str) {
    match state {
        PartitionState::Up => ("UP", "up"),
        PartitionState::Down => ("DOWN", "down"),
        PartitionState::Drain => ("DRAIN", "drain"),
        PartitionState::Inactive => ("INACTIVE", "inact"),
    }
}

type F = Field<Group>;

pub const PARTITIONS: Table<Group> = Table { subject: "partition", sections: &[FIELDS, DETAIL] };

#[rustfmt::skip]
pub const FIELDS: &[F] = &[
    F::new("PartitionName", "PARTITION", |group, _| V::word(&group.partition.name)).letter('R').json(Text("name")),
    F::new("Partition", "PARTITION", |group, _| {
        V::word([group.partition.name.as_str(), if group.partition.is_default { "*" } else { "" }].concat())
    }).letter('P'),
    F::new("Available", "AVAIL", |group, _| V::word(state_names(group.partition.state).1)).letter('a'),
    F::new("Time", "TIMELIMIT", |group, _| V::limit(group.partition.max_time).or("infinite")).letter('l').json(Minutes("maximums.time")),
    F::new("DefaultTime", "DEFAULTTIME", |group, _| {
        group.partition.default_time.map_or(V::Absent("n/a"), |limit| V::limit(limit).or("infinite"))
    }).letter('L').json(Minutes("defaults.time")),
    F::new("Size", "JOB_SIZE", |group, _| match group.partition.max_nodes {
        None => V::word("1-infinite"),
        Some(1) => V::word("1"),
        Some(most) => V::word(format!("1-{most}")),
    }).letter('s'),
    F::new("AllocNodes", "ALLOCNODES", |_, _| V::Absent("all")).letter('S').json(Text("nodes.allowed_allocation")),
    F::new("Groups", "GROUPS", |_, _| V::Absent("all")).letter('g').json(Text("groups.allowed")),
    F::new("MaxCPUsPerNode", "MAX_CPUS_PER_NODE", |_, _| V::Unlimited("UNLIMITED")).letter('B').json(Number("maximums.cpus_per_node")),
    F::new("OverSubscribe|Share", "OVERSUBSCRIBE", |_, _| V::word("NO")).letter('h'),
    F::new("PreemptMode", "PREEMPT_MODE", |group, _| V::word(group.partition.preemption.mode.name().to_uppercase())).letter('M'),
    F::new("PriorityJobFactor", "PRIO_JOB_FACTOR", |group, _| V::number(group.partition.priority_factor)).letter('I').json(Count("priority.job_factor")),
    F::new("PriorityTier|Priority", "PRIO_TIER", |group, _| V::number(group.partition.preemption.tier)).letter('p').json(Count("priority.tier")),
    F::new("Root", "ROOT", |_, _| V::word("no")).letter('r'),
];

/// What `scontrol` adds.
#[rustfmt::skip]
const DETAIL: &[F] = &[
    F::new("State", "", |group, _| V::word(state_names(group.partition.state).0)).json(List("partition.state")),
    F::new("GraceTime", "", |group, _| V::number(group.partition.preemption.grace_time)).json(Count("grace_time")),
    F::new("Default", "", |group, _| V::word(if group.partition.is_default { "YES" } else { "NO" })),
    F::new("DefaultLimit", "", |group, _| group.partition.default_time.map_or(V::Absent("NONE"), V::limit)),
    F::new("Nodes", "", |group, _| V::hosts(group.nodes.iter().map(|node| &node.node.name))).json(Text("nodes.configured")),
    F::new("TotalNodes", "", |group, _| V::number(group.nodes.len())).json(Count("nodes.total")),
    F::new("TotalCPUs", "", |group, _| V::number(group.configured().cpus)).json(Count("cpus.total")),
    F::new("MaxNodes", "", |group, _| group.partition.max_nodes.map_or(V::Unlimited("UNLIMITED"), V::number)).json(Number("maximums.nodes")),
    F::new("QOS", "", |group, _| group.partition.qos.as_ref().map_or(V::NOT_APPLICABLE, V::word)).json(Text("qos.assigned")),
    F::new("MinNodes", "", |_, _| V::Number(0)).json(Count("minimums.nodes")),
    F::new("DefaultMemory", "", |group, _| match group.partition.default_memory_per_cpu_mb {
        Some(megabytes) => V::word(format!("DefMemPerCPU={megabytes}")),
        None => V::word("DefMemPerNode=UNLIMITED"),
    }),
    F::new("TRES", "", |group, c| group.configured().text(c)).json(Text("tres.configured")),
    F::json_only(Number("defaults.partition_memory_per_cpu"), |group, _| V::number_or(group.partition.default_memory_per_cpu_mb, "")),
    F::json_only(List("flags"), |group, _| V::word(if group.partition.is_default { "DEFAULT" } else { "" })),
    F::json_only(Text("accounts.allowed"), |_, _| V::BLANK),
    F::json_only(Text("qos.allowed"), |_, _| V::BLANK),
    F::json_only(Text("cluster"), |_, c| V::word(&c.cluster)),
];
