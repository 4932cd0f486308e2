//! `pbsnodes`: shows nodes, and takes them out of service or puts them back.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, Write};

use drover_model::{
    Bytes, IndexSet, JobFilter, NodeChange, NodeName, NodeStatus, OutageKind, RefusalKind,
    StateCode,
};
use drover_slurm::options::{Grammar, Opt, Section};
use drover_slurm::shared::{Stdout, set, with_stdout};
use drover_wire::call::Request;

use crate::attributes::{Attributes, is_json, kilobytes, text, write_json};
use crate::failure::status_after;
use crate::server::Server;
use crate::table::Fit::{Left, Right};
use crate::table::{Column, Table};
use crate::{Failure, grammar};

#[derive(Default)]
pub(crate) struct Settings {
    json: bool,
    summary: bool,
    only_out: bool,
    /// Whether the nodes are to be offline.
    offline: Option<bool>,
    comment: Option<Bytes>,
}

type Entry = Opt<Settings>;

#[rustfmt::skip]
pub(crate) const GRAMMAR: Grammar<Settings> = grammar(
    "[OPTIONS] [NODE]...",
    "Shows the nodes that are named, or all of them.",
    &[
        Section { title: "Showing", options: &[
            Entry::flag("-a", "all nodes, as when none is named", |_| {}),
            Entry::flag("-v", "vnodes, each of which is a whole node", |_| {}),
            Entry::flag("-l", "a line for each node that is down or offline", |s| s.only_out = true),
            Entry::flag("-S", "a table of what each node has free", |s| s.summary = true),
            Entry::flag("-j", "the same table, which lists each node's jobs", |s| s.summary = true),
            Entry::value("-F", "json", "every attribute, as JSON", |s, v| set(&mut s.json, is_json(v)?)),
        ] },
        Section { title: "For administrators", options: &[
            Entry::flag("-o", "take the nodes offline; their jobs run on", |s| s.offline = Some(true)),
            Entry::flag("-r", "put them back in service", |s| s.offline = Some(false)),
            Entry::flag("-c", "the same as -r", |s| s.offline = Some(false)),
            Entry::value("-C", "TEXT", "the nodes' comment, or why they go offline",
                |s, v| set(&mut s.comment, Some(v.bytes()))),
            Entry::value("-N", "TEXT", "the same as -C", |s, v| set(&mut s.comment, Some(v.bytes()))),
        ] },
    ],
);

#[rustfmt::skip]
const SUMMARY: &[Column] = &[
    ("vnode", 15, Left), ("state", 15, Left), ("njobs", 6, Right), ("mem/f/t", 15, Right),
    ("ncpus/f/t", 7, Right), ("ngpus/f/t", 7, Right), ("jobs", 7, Left),
];

/// A node, with the ids of its jobs and the CPUs that each holds.
struct Host<'a> {
    status: &'a NodeStatus,
    jobs: &'a [(String, IndexSet)],
}

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    let operands = GRAMMAR.read(&mut settings, arguments)?;
    let names: Vec<NodeName> = operands.iter().map(|name| name.to_string().into()).collect();
    let server = Server::connect()?;
    if settings.offline.is_some() || settings.comment.is_some() {
        return change(&server, settings, names).map(|()| 0);
    }
    let (cluster, all) = (server.name()?, &server.status()?.nodes);
    let mut chosen: Vec<&NodeStatus> = all.iter().filter(|_| names.is_empty()).collect();
    let status = status_after(names.iter().map(|name| {
        let found = all.binary_search_by(|status| status.node.name.cmp(name));
        let detail = format!("there is no node {name}; `pbsnodes -a` lists them");
        chosen.push(&all[found.map_err(|_| RefusalKind::UnknownNode.because(detail))?]);
        Ok(())
    }));
    let states = vec![StateCode::Running, StateCode::Suspended, StateCode::Completing];
    let mut jobs: BTreeMap<NodeName, Vec<(String, IndexSet)>> = BTreeMap::new();
    for job in server.client.jobs(JobFilter { states, ..JobFilter::default() })? {
        for share in job.allocation() {
            jobs.entry(share.node.clone())
                .or_default()
                .push((job.pbs_id(cluster), share.cpus.clone()));
        }
    }
    let jobs_on = |node: &NodeStatus| jobs.get(&node.node.name).map_or(&[][..], Vec::as_slice);
    let hosts = chosen.into_iter().map(|status| Host { status, jobs: jobs_on(status) });
    let hosts = hosts.filter(|host| !settings.only_out || !host.troubles().is_empty());
    with_stdout(|out| Ok(write(out, &settings, cluster, hosts)?))?;
    Ok(status)
}

fn change(server: &Server, settings: Settings, mut nodes: Vec<NodeName>) -> Result<(), Failure> {
    if nodes.is_empty() {
        return Err(Failure::misuse("name the nodes to change"));
    }
    let comment = settings.comment.map(|text| Some(text).filter(|text| !text.is_empty()));
    let update = |nodes: &[NodeName], change| {
        server.client.call(Request::UpdateNodes { nodes: nodes.to_vec(), changes: vec![change] })
    };
    if settings.offline == Some(true) {
        update(
            &nodes,
            NodeChange::Drain { reason: comment.flatten().unwrap_or("offline".into()) },
        )?;
        return Ok(());
    } else if let Some(comment) = comment {
        update(&nodes, NodeChange::Comment(comment))?;
    }
    // Clearing a node that is in service is no error.
    let in_service = server.status()?.nodes.iter().filter(|status| status.node.outage.is_none());
    let in_service: BTreeSet<&NodeName> = in_service.map(|status| &status.node.name).collect();
    nodes.retain(|name| !in_service.contains(name));
    if settings.offline.is_some() && !nodes.is_empty() {
        update(&nodes, NodeChange::Resume)?;
    }
    Ok(())
}

fn write<'a>(
    out: &mut Stdout,
    settings: &Settings,
    cluster: &str,
    mut hosts: impl Iterator<Item = Host<'a>>,
) -> io::Result<()> {
    if settings.json {
        write_json(out, cluster, "nodes", hosts.map(|host| (host.name(), host.attributes(true))))
    } else if settings.summary {
        let table = Table { columns: SUMMARY, wide: true };
        table.write_heading(out)?;
        hosts.try_for_each(|host| table.write_row(out, host.summary()))
    } else if settings.only_out {
        hosts.try_for_each(|host| {
            let comment = host.comment().map(|comment| format!(" {comment}")).unwrap_or_default();
            writeln!(out, "{:20} {}{comment}", host.name(), host.state())
        })
    } else {
        hosts.try_for_each(|host| host.attributes(false).write(out, &host.name(), 5))
    }
}

impl Host<'_> {
    fn name(&self) -> String {
        self.status.node.name.to_string()
    }

    fn troubles(&self) -> Vec<&'static str> {
        let outage = self.status.node.outage.as_ref().map(|outage| outage.kind);
        let down = !self.status.responding || outage == Some(OutageKind::Down);
        let offline = outage == Some(OutageKind::Drain);
        down.then_some("down").into_iter().chain(offline.then_some("offline")).collect()
    }

    fn state(&self) -> String {
        let mut words = self.troubles();
        if self.status.allocated_cpus >= self.status.node.facts.topology.cpus() {
            words.push("job-busy");
        }
        if words.is_empty() { "free".to_owned() } else { words.join(",") }
    }

    fn comment(&self) -> Option<&Bytes> {
        let node = &self.status.node;
        node.outage.as_ref().map(|outage| &outage.reason).or(node.comment.as_ref())
    }

    fn attributes(&self, for_json: bool) -> Attributes {
        let (status, facts, mut all) =
            (self.status, &self.status.node.facts, Attributes::default());
        let joined = |words: &[String], by| (!words.is_empty()).then(|| words.join(by));
        let gpus = Some(status.gpus.len()).filter(|&gpus| gpus > 0);
        all.set("Mom", facts.host.as_str());
        all.set("ntype", "PBS");
        all.set("state", self.state());
        all.set("pcpus", facts.topology.cpus());
        // Torque's names for the CPUs and the features.
        all.set("np", facts.topology.cpus());
        all.set("properties", joined(&status.features, ","));
        if for_json {
            let ids: Vec<&str> = self.jobs.iter().map(|(id, _)| id.as_str()).collect();
            all.set("jobs", (!ids.is_empty()).then_some(ids));
        } else {
            let slots = self
                .jobs
                .iter()
                .flat_map(|(id, cpus)| cpus.iter().map(move |cpu| format!("{id}/{cpu}")));
            all.set("jobs", joined(&slots.collect::<Vec<_>>(), ", "));
        }
        all.set("resources_available.arch", "linux");
        all.set("resources_available.host", self.name());
        all.set("resources_available.mem", kilobytes(facts.memory_mb));
        all.set("resources_available.ncpus", facts.topology.cpus());
        all.set("resources_available.ngpus", gpus);
        all.set("resources_available.vnode", self.name());
        all.set("resources_assigned.mem", kilobytes(status.allocated_memory_mb));
        all.set("resources_assigned.ncpus", status.allocated_cpus);
        all.set("resources_assigned.ngpus", gpus.map(|_| status.allocated_gpus.len()));
        all.set("queue", joined(&status.partitions, ","));
        all.set("comment", self.comment().map(|comment| text(comment)));
        all.set("sharing", "default_shared");
        all
    }

    fn summary(&self) -> [String; 7] {
        let (status, facts) = (self.status, &self.status.node.facts);
        let free = |total: u64, used: u64, unit| {
            format!("{}{unit}/{total}{unit}", total.saturating_sub(used))
        };
        let ids: Vec<&str> = self.jobs.iter().filter_map(|(id, _)| id.split('.').next()).collect();
        [
            self.name(),
            self.state(),
            ids.len().to_string(),
            free(facts.memory_mb, status.allocated_memory_mb, "mb"),
            free(facts.topology.cpus().into(), status.allocated_cpus.into(), ""),
            free(status.gpus.len() as u64, status.allocated_gpus.len().into(), ""),
            if ids.is_empty() { "--".to_owned() } else { ids.join(",") },
        ]
    }
}
