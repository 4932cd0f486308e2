//! `topology.conf`. Slurm's switches may have several above them, and Drover's form a tree, so
//! each node or switch stays under the first that names it.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{NodeName, hostlist};

use crate::Error;
use crate::nodes::Lists;
use crate::setting::{Line, Record, Setting};
use crate::table::Table;

struct Switch<'a> {
    name: &'a Setting,
    record: Record<'a>,
    /// Its `Nodes` or `Switches`, and what that names.
    list: &'a Setting,
    below: Vec<NodeName>,
}

pub fn tables(lines: &[Line], cluster: &Record, lists: &mut Lists) -> Result<Vec<Table>, Error> {
    let records = Record::each("SwitchName", lines);
    match cluster.get("TopologyPlugin").filter(|plugin| plugin.says("topology/tree tree")) {
        None => {
            let reason = "Slurm does not use it either, as TopologyPlugin is not topology/tree";
            records.iter().for_each(|(_, record)| record.dismiss_all(reason));
            return Ok(Vec::new());
        }
        Some(plugin) if records.is_empty() => {
            plugin.leave("no topology.conf with switches is beside slurm.conf");
        }
        Some(plugin) => plugin.carry(),
    }
    let (mut waiting, mut names) = (Vec::new(), BTreeSet::new());
    for (name, record) in records {
        let is_name = Table::new("").carry(name, "name", name.value.as_str());
        match (record.get("Nodes"), record.get("Switches")) {
            (Some(list), None) | (None, Some(list)) if is_name && names.insert(&*name.value) => {
                waiting.push(Switch { name, below: lists.expand(list)?, list, record });
            }
            _ => record.leave_all("a switch needs a plain name of its own, and Nodes or Switches"),
        }
    }
    let mut tree = Tree::default();
    for _ in 0..drover_config::SWITCH_LEVELS {
        let is_settled =
            |name: &NodeName| tree.kept.contains_key(&**name) || !names.contains(&**name);
        let (ready, later): (Vec<Switch>, Vec<Switch>) = waiting
            .into_iter()
            .partition(|switch| switch.list.is("Nodes") || switch.below.iter().all(is_settled));
        ready.into_iter().for_each(|switch| tree.add(switch));
        waiting = later;
    }
    let reason = "it is in a loop of switches, or too many levels above the nodes";
    waiting.iter().for_each(|switch| switch.record.leave_all(reason));
    Ok(tree.tables)
}

#[derive(Default)]
struct Tree<'a> {
    tables: Vec<Table>,
    /// For each switch that has been seen to, whether it is in the tree.
    kept: BTreeMap<&'a str, bool>,
    plugged: BTreeSet<NodeName>,
    uplinked: BTreeSet<NodeName>,
}

impl<'a> Tree<'a> {
    fn add(&mut self, Switch { name, record, list, below }: Switch<'a>) {
        let is_leaf = list.is("Nodes");
        let (mut own, mut others) = (BTreeSet::new(), BTreeSet::new());
        for member in below.into_iter().collect::<BTreeSet<_>>() {
            let is_own = match self.kept.get(&*member) {
                _ if is_leaf => self.plugged.insert(member.clone()),
                // All that is beneath it is beneath another.
                Some(false) => continue,
                Some(true) => self.uplinked.insert(member.clone()),
                None => false,
            };
            if is_own { &mut own } else { &mut others }.insert(member);
        }
        self.kept.insert(&name.value, !own.is_empty());
        if own.is_empty() {
            return record.leave_all(
                "it joins nothing that an earlier switch does not; parallel switches count as one",
            );
        }
        list.carry();
        if !others.is_empty() {
            let others = hostlist::compress(others);
            list.leave(format!("{others} is left out, being under an earlier switch or unknown"));
        }
        let mut table = Table::new("[[switch]]");
        table.put("name", name.value.as_str());
        table.put(if is_leaf { "nodes" } else { "switches" }, hostlist::compress(own));
        self.tables.push(table);
    }
}
