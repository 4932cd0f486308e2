//! GPUs: how many a node has, by its `Gres`, and what `gres.conf` adds about each.

use std::collections::BTreeMap;

use drover_model::limits::{CPUS_PER_NODE, GPUS_PER_NODE};
use drover_model::{Gpu, IndexSet, NodeName, hostlist};
use toml::Value;

use crate::Error;
use crate::nodes::Lists;
use crate::setting::{Line, Record, Setting};
use crate::table::Table;

const ONLY_GPUS: &str = "GPUs are the only generic resource; use a feature or a licence";

/// The lines of `gres.conf` that describe GPUs.
pub struct Devices<'a> {
    lines: Vec<Record<'a>>,
    /// The places of those that name a node, and of those that name none.
    of_node: BTreeMap<NodeName, Vec<usize>>,
    common: Vec<usize>,
}

/// One GPU of `gres.conf`.
struct Device<'a> {
    files: Vec<NodeName>,
    kind: Option<&'a Setting>,
    cores: Option<&'a Setting>,
}

impl<'a> Devices<'a> {
    pub fn read(lines: &'a [Line], lists: &mut Lists) -> Result<Self, Error> {
        let mut devices = Self { lines: Vec::new(), of_node: BTreeMap::new(), common: Vec::new() };
        for record in lines.iter().map(Record::of_line) {
            let (nodes, name) = (record.get("NodeName"), record.get("Name"));
            match name {
                Some(name) if name.says("gpu") => {}
                Some(_) => {
                    record.leave_all(ONLY_GPUS);
                    continue;
                }
                None => {
                    nodes.into_iter().for_each(Setting::carry);
                    continue;
                }
            }
            let place = devices.lines.len();
            match nodes {
                Some(nodes) => {
                    for node in lists.expand(nodes)? {
                        devices.of_node.entry(node).or_default().push(place);
                    }
                }
                None => devices.common.push(place),
            }
            devices.lines.push(record);
        }
        Ok(devices)
    }

    /// The nodes that share the same lines, by the places of those lines.
    pub fn divide<'n>(&self, nodes: &'n [NodeName]) -> BTreeMap<&[usize], Vec<&'n NodeName>> {
        let mut parts: BTreeMap<&[usize], Vec<&NodeName>> = BTreeMap::new();
        for node in nodes {
            parts.entry(self.of_node.get(node).map_or(&[], Vec::as_slice)).or_default().push(node);
        }
        parts
    }

    pub fn declare(&self, node: &Record, own_lines: &[usize], table: &mut Table) {
        // Slurm offers only the GPUs that it is told of.
        let Some(gres) = node.get("Gres") else { return table.put("gpus", 0) };
        let (counts, others) = split_gres(&gres.value);
        gres.carry();
        if !others.is_empty() {
            gres.leave(format!("{} is left out: {ONLY_GPUS}", others.join(", ")));
        }
        let declared = match Gpu::declared(&counts.join(",")) {
            _ if counts.is_empty() => return table.put("gpus", 0),
            Ok(declared) => declared,
            Err(why) => return gres.leave(why),
        };
        let places = own_lines.iter().chain(&self.common).take(GPUS_PER_NODE as usize + 1);
        let lines: Vec<&Record> = places.map(|&place| &self.lines[place]).collect();
        let mut devices: Vec<Device> = lines.iter().flat_map(|line| devices_of(line)).collect();
        devices.sort_by(|a, b| a.files.cmp(&b.files));
        if devices.len() != declared.len() {
            let (described, counted) = (devices.len(), declared.len());
            let reason = format!(
                "gres.conf describes {described} GPUs where the Gres at {} has {counted}, which \
                 is what is written",
                gres.place
            );
            lines.iter().for_each(|line| line.leave_all(&reason));
            table.carry(gres, "gpus", counts.join(","));
            return;
        }
        for line in &lines {
            let keys = ["NodeName", "Name", "Type", "Count"].into_iter();
            keys.filter_map(|key| line.get(key)).for_each(Setting::carry);
        }
        let kinds = devices.iter().zip(declared).map(|(device, declared)| {
            device.kind.map(|kind| kind.value.to_lowercase()).or(declared.kind)
        });
        if table.carry(gres, "gpus", tally(kinds.collect())) {
            carry_files(&lines, &devices, table);
            carry_cores(node, &devices, table);
        }
    }
}

/// The GPUs of a `Gres` as `TYPE:COUNT` or `COUNT`, and the names of its other resources.
fn split_gres(list: &str) -> (Vec<String>, Vec<&str>) {
    let (mut gpus, mut others) = (Vec::new(), Vec::new());
    // The commas of `gpu:2(S:0,1)` part nothing.
    let outside = list.split(['(', ')']).step_by(2).flat_map(|text| text.split(','));
    for item in outside.map(str::trim).filter(|item| !item.is_empty()) {
        match item.split_once(':').unwrap_or((item, "1")) {
            (name, count) if name.eq_ignore_ascii_case("gpu") => gpus.push(count.to_lowercase()),
            (name, _) => others.push(name),
        }
    }
    (gpus, others)
}

fn devices_of<'a>(line: &Record<'a>) -> Vec<Device<'a>> {
    let paths = |list: &Setting| hostlist::expand(&list.value).unwrap_or_default();
    let most = GPUS_PER_NODE as usize + 1;
    let files: Vec<Vec<NodeName>> = match (line.get("File Files"), line.get("MultipleFiles")) {
        (Some(list), _) => paths(list).into_iter().take(most).map(|path| vec![path]).collect(),
        (None, Some(list)) => vec![paths(list)],
        (None, None) => {
            let count = line.get("Count").map_or(Ok(1), |count| count.value.parse());
            vec![Vec::new(); count.unwrap_or(0).min(most)]
        }
    };
    let (kind, cores) = (line.get("Type"), line.get("Cores"));
    files.into_iter().map(|files| Device { files, kind, cores }).collect()
}

/// `a100:2,v100:1`, in the order given.
fn tally(kinds: Vec<Option<String>>) -> String {
    let runs = kinds.chunk_by(|a, b| a == b).map(|run| match &run[0] {
        Some(kind) => format!("{kind}:{}", run.len()),
        None => run.len().to_string(),
    });
    if kinds.is_empty() { "0".to_owned() } else { runs.collect::<Vec<_>>().join(",") }
}

/// One key is made of several settings, and each is told what became of it.
fn carry_all(sources: &[&Setting], key: &str, value: Value, table: &mut Table) {
    for source in sources {
        table.clone().carry(source, key, value.clone());
    }
    if let Some(source) = sources.first() {
        table.carry(source, key, value);
    }
}

fn carry_files(lines: &[&Record], devices: &[Device], table: &mut Table) {
    let sources: Vec<&Setting> =
        lines.iter().filter_map(|line| line.get("File Files MultipleFiles")).collect();
    let value: Value = if devices.iter().all(|device| device.files.len() == 1) {
        hostlist::compress(devices.iter().flat_map(|device| &device.files)).into()
    } else {
        devices.iter().map(|device| hostlist::compress(&device.files)).collect::<Vec<_>>().into()
    };
    carry_all(&sources, "gpu_devices", value, table);
}

/// Slurm counts cores here, and Drover their threads, which it numbers core by core.
fn carry_cores(node: &Record, devices: &[Device], table: &mut Table) {
    let threads = node.get("ThreadsPerCore").and_then(|threads| threads.value.parse().ok());
    let threads: u32 = threads.unwrap_or(1).clamp(1, 64);
    let cpus = |device: &Device| {
        let cores: IndexSet = device.cores?.value.trim_matches(['[', ']']).parse().ok()?;
        cores.last().filter(|&last| last < CPUS_PER_NODE)?;
        let cpus = cores.iter().flat_map(|core| core * threads..(core + 1) * threads);
        let cpus: IndexSet = cpus.collect();
        Some(cpus.ranges().to_string())
    };
    let sources: Vec<&Setting> = devices.iter().filter_map(|device| device.cores).collect();
    match devices.iter().map(cpus).collect::<Option<Vec<String>>>() {
        Some(lists) => carry_all(&sources, "gpu_cpus", lists.into(), table),
        None => sources.iter().for_each(|cores| {
            cores.leave("gpu_cpus needs a list for each of a node's GPUs; the driver's are used");
        }),
    }
}
