//! Trackable resources: `cpu=2,mem=1000M,node=1,gres/gpu=1`.

use drover_model::{GpuCount, Job, NodeShare, Step};
use serde_json::{Value as Json, json};

use crate::output::{Context, Unit, Value, size};

/// Among the numbers for what a site adds, after those of the traffic counters.
const GPU_ID: u16 = 1004;

#[derive(Debug, Clone)]
pub struct Tres {
    pub cpus: u64,
    pub memory_mb: u64,
    pub nodes: u64,
    pub gpus: Vec<GpuCount>,
    /// Jobs and partitions are billed by the CPU; steps are not billed.
    pub billed: bool,
}

impl Tres {
    pub fn requested(job: &Job) -> Self {
        let needs = &job.needs;
        Self {
            cpus: needs.cpus.into(),
            memory_mb: needs.memory_mb,
            nodes: needs.nodes.into(),
            gpus: job.gpus_requested(),
            billed: true,
        }
    }

    pub fn allocated(job: &Job) -> Option<Self> {
        let shares = job.run()?.allocation.iter();
        let sum = Self::sum(shares.map(|share| (share.cpus.len(), share.memory_mb)), true);
        Some(Self { gpus: GpuCount::held_in(job.allocation()), ..sum })
    }

    /// What it has, or else what it waits for.
    pub fn of_job(job: &Job) -> Self {
        Self::allocated(job).unwrap_or_else(|| Self::requested(job))
    }

    /// A step with no memory limit of its own may use all of its job's on each node.
    pub fn of_step(job: &Job, step: &Step) -> Self {
        let shares = job.allocation();
        let share = |node| shares.binary_search_by(|share: &NodeShare| share.node.cmp(node)).ok();
        let parts = step.parts.iter().map(|part| {
            let of_job = || share(&part.node).map(|position| shares[position].memory_mb);
            (part.cpus.len(), part.memory_mb.or_else(of_job).unwrap_or(0))
        });
        let gpus = step.parts.iter().flat_map(|part| {
            let held = share(&part.node).into_iter().flat_map(|position| &shares[position].gpus);
            held.filter(|gpu| part.gpus.contains(gpu.index)).map(|gpu| &gpu.kind)
        });
        Self::sum(parts, false).with_gpus(gpus)
    }

    /// Given the type of each.
    pub fn with_gpus<'a>(self, kinds: impl Iterator<Item = &'a Option<String>>) -> Self {
        Self { gpus: GpuCount::tally(kinds.map(|kind| (kind, 1))), ..self }
    }

    /// From the CPUs and megabytes of each node.
    pub fn sum(nodes: impl Iterator<Item = (u32, u64)>, billed: bool) -> Self {
        nodes.fold(
            Self { cpus: 0, memory_mb: 0, nodes: 0, gpus: Vec::new(), billed },
            |sum, (cpus, memory_mb)| Self {
                cpus: sum.cpus + u64::from(cpus),
                memory_mb: sum.memory_mb.saturating_add(memory_mb),
                nodes: sum.nodes + 1,
                ..sum
            },
        )
    }

    /// In the order of `squeue` and `scontrol`.
    pub fn text(self, context: &Context) -> Value<'static> {
        Value::word(self.words(context).join(","))
    }

    /// In the order of `sacct`.
    pub fn sorted_text(self, context: &Context) -> Value<'static> {
        let mut words = self.words(context);
        words.sort_by(|left, right| left.split('=').next().cmp(&right.split('=').next()));
        Value::word(words.join(","))
    }

    pub fn json(self) -> Json {
        self.counts().map(|(id, kind, count)| entry(id, &kind, count)).collect()
    }

    fn words(self, context: &Context) -> Vec<String> {
        let word = |(_, kind, count): (u16, String, u64)| match kind.as_str() {
            "mem" => format!("mem={}", size(count, Unit::MEGABYTES, context.sizes)),
            _ => format!("{kind}={count}"),
        };
        self.counts().map(word).collect()
    }

    fn counts(self) -> impl Iterator<Item = (u16, String, u64)> {
        let gpus = self.gpus.iter().map(|gpus| u64::from(gpus.count)).sum();
        let by_kind = self.gpus.into_iter().filter_map(|gpus| {
            Some((GPU_ID, format!("gres/gpu:{}", gpus.kind?), gpus.count.into()))
        });
        let billing = if self.billed { self.cpus } else { 0 };
        [
            (1, "cpu", self.cpus),
            (2, "mem", self.memory_mb),
            (4, "node", self.nodes),
            (5, "billing", billing),
            (GPU_ID, "gres/gpu", gpus),
        ]
        .into_iter()
        .map(|(id, kind, count)| (id, kind.to_owned(), count))
        .chain(by_kind)
        .filter(|&(.., count)| count > 0)
    }
}

/// `id` is the number that Slurm gives this kind of resource on every cluster.
pub fn entry(id: impl Into<u16>, kind: &str, count: u64) -> Json {
    let (kind, name) = kind.split_once('/').unwrap_or((kind, ""));
    json!({"type": kind, "name": name, "id": id.into(), "count": count})
}
