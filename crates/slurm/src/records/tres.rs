//! Trackable resources: `cpu=2,mem=1000M,node=1`.

use drover_model::{Job, NodeShare, Step};
use serde_json::{Value as Json, json};

use crate::output::{Context, Unit, Value, size};

#[derive(Debug, Clone, Copy)]
pub struct Tres {
    pub cpus: u64,
    pub memory_mb: u64,
    pub nodes: u64,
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
            billed: true,
        }
    }

    pub fn allocated(job: &Job) -> Option<Self> {
        let shares = job.run()?.allocation.iter();
        Some(Self::sum(shares.map(|share| (share.cpus.len(), share.memory_mb)), true))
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
        Self::sum(parts, false)
    }

    /// From the CPUs and megabytes of each node.
    pub fn sum(nodes: impl Iterator<Item = (u32, u64)>, billed: bool) -> Self {
        nodes.fold(Self { cpus: 0, memory_mb: 0, nodes: 0, billed }, |sum, (cpus, memory_mb)| {
            Self {
                cpus: sum.cpus + u64::from(cpus),
                memory_mb: sum.memory_mb.saturating_add(memory_mb),
                nodes: sum.nodes + 1,
                billed,
            }
        })
    }

    /// In the order of `squeue` and `scontrol`.
    pub fn text(self, context: &Context) -> Value<'static> {
        Value::word(self.words(context).join(","))
    }

    /// In the order of `sacct`.
    pub fn sorted_text(self, context: &Context) -> Value<'static> {
        let mut words = self.words(context);
        words.sort();
        Value::word(words.join(","))
    }

    pub fn json(self) -> Json {
        self.counts().map(|(id, kind, count)| entry(id, kind, count)).collect()
    }

    fn words(self, context: &Context) -> Vec<String> {
        let word = |(_, kind, count)| match kind {
            "mem" => format!("mem={}", size(count, Unit::MEGABYTES, context.sizes)),
            _ => format!("{kind}={count}"),
        };
        self.counts().map(word).collect()
    }

    fn counts(self) -> impl Iterator<Item = (u8, &'static str, u64)> {
        let billing = if self.billed { self.cpus } else { 0 };
        [
            (1, "cpu", self.cpus),
            (2, "mem", self.memory_mb),
            (4, "node", self.nodes),
            (5, "billing", billing),
        ]
        .into_iter()
        .filter(|&(.., count)| count > 0)
    }
}

/// `id` is the number that Slurm gives this kind of resource on every cluster.
pub fn entry(id: impl Into<u16>, kind: &str, count: u64) -> Json {
    let (kind, name) = kind.split_once('/').unwrap_or((kind, ""));
    json!({"type": kind, "name": name, "id": id.into(), "count": count})
}
