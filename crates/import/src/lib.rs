//! Turns a Slurm cluster's configuration into Drover's.
//!
//! Every setting that is read is either marked as carried over or listed, so none is lost in
//! silence. Every value passes Drover's own loader before it is written. The list names keys, and
//! never the value of one that is not understood, which may be a secret.

mod cluster;
mod files;
mod gpus;
mod nodes;
mod partitions;
mod reasons;
mod setting;
mod switches;
mod syntax;
mod table;

use std::fmt;
use std::path::Path;

use drover_config::Config;
use drover_model::Escaped;

use files::Reader;
use setting::{Line, Place, Record, Setting};

pub struct Imported {
    pub toml: String,
    /// Those of each weight are in the order of the files.
    pub omissions: Vec<Omission>,
}

/// Settings of one line that were left out for one reason.
pub struct Omission {
    pub weight: Weight,
    place: Place,
    /// Later than its place if it stands for several lines.
    last_line: usize,
    keys: Vec<String>,
    reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    /// Drover does the same without it, or lacks the part that it tunes.
    Needless,
    /// The cluster will behave differently.
    Matters,
}

impl Omission {
    fn new(weight: Weight, place: Place, key: &str, reason: String) -> Self {
        Self { weight, last_line: place.line, place, keys: vec![key.to_owned()], reason }
    }

    /// Takes in the next if it says the same, so that a line for each of many nodes does not bury
    /// the rest.
    fn absorb(&mut self, next: &Self) -> bool {
        let is_later = self.place.file == next.place.file && self.last_line < next.place.line;
        let is_same = self.keys == next.keys && self.reason == next.reason;
        let absorbs = self.weight == Weight::Needless && is_later && is_same;
        if absorbs {
            self.last_line = next.place.line;
        }
        absorbs
    }
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { place, last_line, keys, reason, .. } = self;
        let end = if *last_line > place.line { format!("-{last_line}") } else { String::new() };
        let text = format!("{place}{end}: {}: {reason}", keys.join(", "));
        Escaped(text.as_bytes()).fmt(f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}", Escaped(.0.as_bytes()))]
pub struct Error(String);

const HEADING: &str = "# Made from a Slurm configuration by `drover import`.\n";

/// `path` is a `slurm.conf`, by any name, or the directory of one.
pub fn import(path: &Path) -> Result<Imported, Error> {
    let path = if path.is_dir() { path.join("slurm.conf") } else { path.to_owned() };
    let mut reader = Reader::beside(&path);
    let main = reader.read(&path)?;
    if !main.iter().any(Line::is_of_slurm_conf) {
        return Err(Error(format!(
            "{} names no cluster, controller, node or partition; give the path of slurm.conf",
            path.display()
        )));
    }
    let gres = reader.read_companion("gres.conf")?;
    let topology = reader.read_companion("topology.conf")?;
    let cgroup = reader.read_companion("cgroup.conf")?;

    let cluster = Record::of_cluster(&main);
    let mut nodes = nodes::Nodes::read(&main)?;
    let mut tables = cluster::tables(&cluster);
    tables.extend(partitions::tables(&main, &cluster, &mut nodes)?);
    tables.extend(nodes.tables(&gres)?);
    tables.extend(switches::tables(&topology, &cluster, &mut nodes.lists)?);
    let tables: Vec<String> = tables.iter().filter_map(table::Table::text).collect();
    let toml = format!("{HEADING}{}", tables.join("\n"));
    Config::parse(toml.as_bytes(), None)
        .map_err(|error| Error(format!("Drover cannot hold the result: {}", error.problem)))?;

    let lines = [&main, &gres, &topology, &cgroup].into_iter().flatten();
    let mut omissions: Vec<Omission> = lines.flat_map(omissions_of).collect();
    omissions.sort_by_key(|omission| omission.weight == Weight::Matters);
    omissions.dedup_by(|next, earlier| earlier.absorb(next));
    omissions.extend(reader.unread());
    Ok(Imported { toml, omissions })
}

fn omissions_of(line: &Line) -> Vec<Omission> {
    let mut omissions: Vec<Omission> = Vec::new();
    let left = line.settings.iter().filter_map(|setting| Some((setting, setting.why_left(line)?)));
    for (Setting { place, key, .. }, (weight, reason)) in left {
        let mut on_its_line = omissions.iter_mut().rev().take_while(|other| other.place == *place);
        match on_its_line.find(|other| other.reason == reason) {
            Some(other) => other.keys.push(key.clone()),
            None => omissions.push(Omission::new(weight, place.clone(), key, reason)),
        }
    }
    omissions
}
