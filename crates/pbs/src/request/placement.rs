//! From chunks and `place=` to the request that the scheduler takes.
//!
//! The scheduler gives every node, or every task, of a job the same. Chunks that differ are placed
//! only where that still gives each what it asked for, and are otherwise refused.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::units::Invalid;
use drover_model::{
    Distribution, Exclusive, GpuCount, GpuRequest, Memory, NodeCount, NodeDistribution, NodeName,
    Resources, limits,
};
use drover_slurm::report;

use super::chunks::{Chunk, total};

#[derive(Clone, Copy)]
pub struct Place {
    pub arrangement: Arrangement,
    pub exclusive: Option<Exclusive>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrangement {
    /// Chunks may share a node.
    Free,
    /// All on one node.
    Pack,
    /// Each on a node of its own.
    Scatter,
    /// Torque's `nodes`: as `Scatter`, but a node that is named twice has both chunks.
    Listed,
}

impl Place {
    pub fn changed_by(mut self, text: &str) -> Result<Self, Invalid> {
        for word in text.to_ascii_lowercase().split(':') {
            match word {
                "free" => self.arrangement = Arrangement::Free,
                "pack" | "group=host" => self.arrangement = Arrangement::Pack,
                "scatter" | "vscatter" => self.arrangement = Arrangement::Scatter,
                "excl" | "exclhost" => self.exclusive = Some(Exclusive::Node),
                "shared" => self.exclusive = None,
                _ => {
                    let known = "free, pack or scatter, and excl or shared";
                    return Err(format!("{word} is not supported; write {known}").into());
                }
            }
        }
        Ok(self)
    }
}

/// Torque's `naccesspolicy`.
pub fn access(text: &str) -> Result<Option<Exclusive>, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "shared" => Ok(None),
        "singlejob" => Ok(Some(Exclusive::Node)),
        "singleuser" => Ok(Some(Exclusive::User)),
        _ => Err(format!("{text} is not supported; write shared, singlejob or singleuser").into()),
    }
}

/// Also gives the node file's lines for each task.
pub fn resources(chunks: &[Chunk], place: Place) -> Result<(Resources, u32), Invalid> {
    let [first, ..] = chunks else { return Err("it has no chunk".into()) };
    if total(chunks, |chunk| chunk.slots.max(chunk.ncpus).into()) > limits::TASKS_PER_STEP.into() {
        return Err(format!("a job has at most {} CPUs or slots", limits::TASKS_PER_STEP).into());
    }
    let kind = gpu_kind(chunks)?;
    let asked = total(chunks, |_| 1);
    let chunks = match place.arrangement {
        Arrangement::Pack => vec![merge(&chunks.iter().collect::<Vec<_>>())?],
        _ => merge_by_host(chunks)?,
    };
    let number = u32::try_from(total(&chunks, |_| 1))?;
    if place.arrangement == Arrangement::Scatter && u64::from(number) < asked {
        return Err("chunks that are scattered cannot name the same node".into());
    }
    let hosts: Vec<NodeName> = chunks.iter().filter_map(|chunk| chunk.host.clone()).collect();
    let is_surely_first = hosts.len() == chunks.len() && first.host.as_ref() == hosts.iter().min();
    if first.host.is_some() && !is_surely_first {
        report::warning(
            "the script runs on the first of the job's nodes in the order of their names",
        );
    }
    let model = &chunks[0];
    if chunks.iter().any(|chunk| chunk.features != model.features) {
        return Err("its chunks ask for different features; ask for the same in each".into());
    }
    let features: Vec<&str> = model.features.iter().map(String::as_str).collect();
    let common = Resources {
        constraint: (!features.is_empty()).then(|| features.join("&")),
        exclusive: place.exclusive,
        ..Resources::default()
    };
    let size = |chunk: &Chunk| (chunk.ncpus, chunk.slots, chunk.memory_mb, chunk.gpus);
    if chunks.iter().any(|chunk| size(chunk) != size(model)) {
        return Ok((on_named_nodes(&chunks, common)?, 1));
    }
    let gpus = (model.gpus > 0).then_some(GpuCount { kind, count: model.gpus });
    let may_share = place.arrangement == Arrangement::Free && number > 1 && hosts.is_empty();
    if may_share && model.slots <= model.ncpus {
        let resources = Resources {
            tasks: Some(number),
            cpus_per_task: Some(model.ncpus).filter(|&cpus| cpus > 1),
            memory: model.memory_mb.map(|mb| Memory::PerCpu(mb.div_ceil(model.ncpus.into()))),
            gpus: GpuRequest { per_task: gpus, ..GpuRequest::default() },
            // Whoever asks for several CPUs in a chunk mostly means a node by it.
            spread: model.ncpus > 1,
            ..common
        };
        return Ok((resources, model.slots));
    }
    let resources = Resources {
        nodes: Some(NodeCount::exactly(number)),
        tasks_per_node: Some(model.slots),
        cpus_per_task: Some(model.ncpus / model.slots).filter(|&cpus| cpus > 1),
        min_cpus_per_node: Some(model.ncpus),
        overcommit: model.slots > model.ncpus,
        memory: model.memory_mb.map(Memory::PerNode),
        gpus: GpuRequest { per_node: gpus.into_iter().collect(), ..GpuRequest::default() },
        required_nodes: hosts,
        ..common
    };
    Ok((resources, 1))
}

/// The one type that all of the GPUs are to have, if any is named.
fn gpu_kind(chunks: &[Chunk]) -> Result<Option<String>, Invalid> {
    let with_gpus = chunks.iter().filter(|chunk| chunk.gpus > 0);
    let mut kinds: BTreeSet<_> = with_gpus.map(|chunk| chunk.gpu_kind.clone()).collect();
    if kinds.len() > 1 {
        return Err("its chunks differ in gpu_type; ask for the same in each".into());
    } else if kinds.is_empty() && chunks.iter().any(|chunk| chunk.gpu_kind.is_some()) {
        return Err("gpu_type needs GPUs; add ngpus=1".into());
    }
    Ok(kinds.pop_first().flatten())
}

/// The chunks that name one node become one.
fn merge_by_host(chunks: &[Chunk]) -> Result<Vec<Chunk>, Invalid> {
    let mut named: BTreeMap<&NodeName, Vec<&Chunk>> = BTreeMap::new();
    let mut merged = Vec::new();
    for chunk in chunks {
        match &chunk.host {
            Some(host) => named.entry(host).or_default().push(chunk),
            None => merged.push(chunk.clone()),
        }
    }
    for chunks in named.values() {
        merged.push(merge(chunks)?);
    }
    Ok(merged)
}

/// The caller has bounded the sums of CPUs and slots.
fn merge(chunks: &[&Chunk]) -> Result<Chunk, Invalid> {
    let hosts: BTreeSet<&NodeName> =
        chunks.iter().filter_map(|chunk| chunk.host.as_ref()).collect();
    if hosts.len() > 1 {
        return Err("chunks that are packed on one node cannot name several".into());
    }
    let mut sum = Chunk { ncpus: 0, slots: 0, ..Chunk::default() };
    for chunk in chunks {
        if chunk.memory_mb.is_some() != chunks[0].memory_mb.is_some() {
            return Err("only some of its chunks give mem; give it in each".into());
        }
        let memory = chunk.memory_mb.map(|mb| mb.saturating_mul(chunk.count.into()));
        sum.memory_mb = memory.map(|mb| mb.saturating_add(sum.memory_mb.unwrap_or(0)));
        sum.ncpus += chunk.ncpus * chunk.count;
        sum.slots += chunk.slots * chunk.count;
        sum.gpus = sum.gpus.saturating_add(chunk.gpus.saturating_mul(chunk.count));
        sum.features.extend(chunk.features.iter().cloned());
    }
    Ok(Chunk { host: hosts.first().map(|&host| host.clone()), ..sum })
}

/// Nodes can be given different numbers of tasks if each is named, and all tasks are alike.
fn on_named_nodes(chunks: &[Chunk], common: Resources) -> Result<Resources, Invalid> {
    let task = |chunk: &Chunk| {
        let memory = chunk.memory_mb.map(|mb| mb.div_ceil(chunk.ncpus.into()));
        let is_even = chunk.ncpus.is_multiple_of(chunk.slots) && chunk.gpus == 0;
        (is_even && chunk.host.is_some()).then_some((chunk.ncpus / chunk.slots, memory))
    };
    let tasks: BTreeSet<_> = chunks.iter().map(task).collect();
    let (1, Some(&Some((cpus, memory)))) = (tasks.len(), tasks.first()) else {
        return Err("its chunks differ in size; make them alike, put them on one node with \
                    place=pack, or name each one's node and give every slot the same"
            .into());
    };
    let slots = |chunk: &Chunk| std::iter::repeat_n(chunk.host.clone(), chunk.slots as usize);
    let order: Vec<NodeName> = chunks.iter().flat_map(slots).flatten().collect();
    Ok(Resources {
        tasks: Some(order.len().try_into()?),
        cpus_per_task: Some(cpus).filter(|&cpus| cpus > 1),
        memory: memory.map(Memory::PerCpu),
        required_nodes: chunks.iter().filter_map(|chunk| chunk.host.clone()).collect(),
        distribution: Some(Distribution {
            nodes: NodeDistribution::Arbitrary(order),
            ..Distribution::default()
        }),
        ..common
    })
}
