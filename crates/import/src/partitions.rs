//! `PartitionName` lines.

use std::collections::BTreeSet;

use drover_model::hostlist;

use crate::nodes::Nodes;
use crate::setting::{Line, Record, Setting};
use crate::table::Table;
use crate::{Error, cluster};

pub fn tables(lines: &[Line], cluster: &Record, nodes: &mut Nodes) -> Result<Vec<Table>, Error> {
    let (mut partitions, mut names) = (Vec::new(), BTreeSet::new());
    for (name, record) in Record::each("PartitionName", lines) {
        let mut table = Table::new("[[partition]]");
        let list = record.get("Nodes");
        let members = list.map(|list| nodes.members(list)).transpose()?.unwrap_or_default();
        if members.is_empty() {
            record.leave_all("the partition has no nodes; add it once it has");
        } else if !names.insert(&name.value) {
            record.leave_all("an earlier line describes a partition of this name");
        } else if !table.carry(name, "name", name.value.as_str()) {
            record.leave_all("a partition's name has letters, digits, '_', '-' and '.'; rename it");
        } else {
            partitions.push((name, table, members, record));
        }
    }
    let is_marked = |record: &Record| record.get("Default").is_some_and(Setting::says_yes);
    let default = partitions.iter().rposition(|(.., record)| is_marked(record));
    if let (None, Some((name, ..))) = (default, partitions.first()) {
        name.leave("no partition is the default, so this one takes the jobs that name none");
    }
    let preemption = Preemption::of(cluster);
    let mut tables = Vec::new();
    for (place, (name, mut table, members, record)) in partitions.into_iter().enumerate() {
        table.about = format!("in {}, ", name.value);
        match record.get("Default") {
            Some(mark) if default == Some(place) => _ = table.carry(mark, "default", true),
            Some(mark) if mark.says_yes() => mark.dismiss("a later partition is the default"),
            mark => mark.into_iter().for_each(Setting::carry),
        }
        limits(&record, cluster, &mut table);
        priorities(&record, &mut table);
        preemption.carry(&record, &mut table);
        // Last, so that the trials of the other keys need not expand it.
        if !record.get("Nodes").is_some_and(|list| list.says("ALL")) {
            table.put("nodes", hostlist::compress(&members));
        }
        tables.push(table);
    }
    Ok(tables)
}

fn limits(record: &Record, cluster: &Record, table: &mut Table) {
    // Drover's default is what these words say.
    let unless = |key, words| {
        let given = record.get(key)?;
        given.carry();
        (!given.says(words)).then_some(given)
    };
    if let Some(state) = unless("State", "UP") {
        table.carry(state, "state", state.value.to_lowercase());
    }
    table.copy(unless("MaxTime", "INFINITE UNLIMITED"), "max_time");
    table.copy(unless("DefaultTime", "NONE"), "default_time");
    table.copy(unless("MaxNodes", "INFINITE UNLIMITED"), "max_nodes");
    cluster::default_memory(record, table);
    if let Some(qos) = unless("QOS", "N/A")
        && table.carry(qos, "qos", qos.value.as_str())
    {
        qos.leave("it is named, but its limits are in Slurm's database; `sacctmgr add qos` them");
    }
    if let (Some(size), None) = (record.get("DefMemPerNode"), record.get("DefMemPerCPU"))
        && cluster.get("DefMemPerCPU").is_some()
    {
        size.leave("its jobs get the cluster's default_memory_per_cpu; give it one of its own");
    }
}

fn priorities(record: &Record, table: &mut Table) {
    // The older `Priority` gives both.
    let both = record.get("Priority");
    table.copy(record.get("PriorityTier").or(both), "priority_tier");
    table.copy(record.get("PriorityJobFactor").or(both), "priority_factor");
}

struct Preemption<'a> {
    by_partition: bool,
    mode: Option<&'a Setting>,
}

impl<'a> Preemption<'a> {
    fn of(cluster: &Record<'a>) -> Self {
        let kind = cluster.get("PreemptType");
        let kind = kind.filter(|kind| kind.says("preempt/partition_prio partition_prio"));
        let (by_partition, mode) = (kind.is_some(), cluster.get("PreemptMode"));
        kind.into_iter().chain(mode.filter(|_| by_partition)).for_each(Setting::carry);
        Self { by_partition, mode }
    }

    fn carry(&self, record: &Record, table: &mut Table) {
        if !self.by_partition {
            return;
        }
        table.copy(record.get("GraceTime"), "grace_time");
        let Some(mode) = record.get("PreemptMode").or(self.mode) else { return };
        let words = mode.value.to_lowercase();
        let (flags, modes): (Vec<&str>, Vec<&str>) =
            words.split(',').partition(|word| ["gang", "within", "priority"].contains(word));
        if table.carry(mode, "preempt_mode", modes.first().copied().unwrap_or("off"))
            && !flags.is_empty()
        {
            mode.leave(format!(
                "{} is left out: jobs never take turns, and only a higher tier or QOS preempts",
                flags.join(", ").to_uppercase()
            ));
        }
    }
}
