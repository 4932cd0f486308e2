//! `NodeName` and `NodeSet` lines.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{NodeName, hostlist, limits};

use crate::Error;
use crate::gpus::Devices;
use crate::setting::{Line, Record, Setting};
use crate::table::Table;

/// Expands hostlists, all within one bound.
pub struct Lists {
    room: usize,
}

impl Lists {
    /// Slurm does not start with a malformed list either, and no guess at one would be safe.
    pub fn expand(&mut self, list: &Setting) -> Result<Vec<NodeName>, Error> {
        let names = hostlist::expand(&list.value).map_err(|why| list.place.error(why))?;
        self.spend(list, names.len())?;
        Ok(names)
    }

    pub fn spend(&mut self, list: &Setting, names: usize) -> Result<(), Error> {
        let too_many = || list.place.error(hostlist::InvalidHostlist::TooMany);
        self.room = self.room.checked_sub(names).ok_or_else(too_many)?;
        Ok(())
    }
}

pub struct Nodes<'a> {
    pub lists: Lists,
    groups: Vec<(Vec<NodeName>, Record<'a>)>,
    sets: BTreeMap<&'a str, BTreeSet<NodeName>>,
}

const FEATURES: &str = "Features Feature";

fn features<'a>(record: &Record<'a>) -> Vec<&'a str> {
    let words = record.get(FEATURES).into_iter().flat_map(|list| list.value.split(','));
    words.map(str::trim).filter(|word| !word.is_empty()).collect()
}

impl<'a> Nodes<'a> {
    pub fn read(lines: &'a [Line]) -> Result<Self, Error> {
        let lists = Lists { room: limits::HOSTLIST_NAMES };
        let mut nodes = Self { lists, groups: Vec::new(), sets: BTreeMap::new() };
        let mut seen = BTreeSet::new();
        for (head, record) in Record::each("NodeName", lines) {
            let mut names = nodes.lists.expand(head)?;
            let count = names.len();
            names.retain(|name| seen.insert(name.clone()));
            match names.len() {
                0 => record.leave_all("it names no node that an earlier line does not describe"),
                kept if kept < count => head.leave("an earlier line describes some of these nodes"),
                _ => head.carry(),
            }
            nodes.groups.push((names, record));
        }
        for (name, record) in Record::each("NodeSet", lines) {
            let mut members = BTreeSet::new();
            if let Some(list) = record.get("Nodes") {
                members = nodes.members(list)?;
            }
            if let Some(feature) = record.get("Feature") {
                let groups = nodes.groups.iter();
                let groups = groups.filter(|(_, group)| features(group).contains(&&*feature.value));
                members.extend(groups.flat_map(|(names, _)| names.iter().cloned()));
                nodes.lists.spend(feature, members.len())?;
                feature.carry();
            }
            name.carry();
            nodes.sets.insert(&name.value, members);
        }
        Ok(nodes)
    }

    /// Of a list that may name node sets, or be `ALL`.
    pub fn members(&mut self, list: &Setting) -> Result<BTreeSet<NodeName>, Error> {
        list.carry();
        let mut members = BTreeSet::new();
        for name in self.lists.expand(list)? {
            let named: Vec<NodeName> = match self.sets.get(&*name) {
                Some(set) => set.iter().cloned().collect(),
                None if name.eq_ignore_ascii_case("ALL") => {
                    self.groups.iter().flat_map(|(names, _)| names.iter().cloned()).collect()
                }
                None => vec![name],
            };
            self.lists.spend(list, named.len().saturating_sub(1))?;
            members.extend(named);
        }
        Ok(members)
    }

    /// One for each set of nodes that Drover is to be told the same of.
    pub fn tables(&mut self, gres: &[Line]) -> Result<Vec<Table>, Error> {
        let devices = Devices::read(gres, &mut self.lists)?;
        let mut alike: BTreeMap<String, (BTreeSet<&NodeName>, Table)> = BTreeMap::new();
        for (names, record) in &self.groups {
            for (lines, names) in devices.divide(names) {
                let mut table = Table::new("[[nodes]]");
                carry_features(record, &mut table);
                table.copy(record.get("Weight"), "weight");
                devices.declare(record, lines, &mut table);
                let key = table.lines().to_owned();
                alike.entry(key).or_insert((BTreeSet::new(), table)).0.extend(names);
            }
        }
        let mut alike: Vec<_> = alike.into_values().collect();
        alike.sort_by(|a, b| a.0.first().cmp(&b.0.first()));
        let with_names = |(names, rest): (BTreeSet<&NodeName>, Table)| {
            let mut table = Table::new("[[nodes]]");
            table.put("names", hostlist::compress(names));
            table.append(&rest);
            table
        };
        Ok(alike.into_iter().map(with_names).collect())
    }
}

fn carry_features(record: &Record, table: &mut Table) {
    let Some(list) = record.get(FEATURES) else { return };
    let all = features(record);
    list.carry();
    if all.is_empty() || table.carry(list, "features", all.clone()) {
        return;
    }
    let is_taken = |feature: &&str| Table::new("[[nodes]]").carry(list, "features", *feature);
    let (taken, refused): (Vec<&str>, Vec<&str>) = all.into_iter().partition(is_taken);
    table.put("features", taken);
    let refused = refused.join(", ");
    list.leave(format!("a feature's name has letters, digits, '_', '-' and '.'; rename {refused}"));
}
