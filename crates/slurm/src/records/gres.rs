//! GPUs as Slurm writes generic resources, and a job's fields about them and about switches.

use drover_model::{GpuCount, IndexSet, Job, Memory, NodeShare, NodeStatus, Resources};
use serde_json::Value as Json;

use crate::output::json::Key::{Count, Number, Text};
use crate::output::{Field, Value as V};

/// `gres/gpu:a100:2`.
pub fn asked<'a>(counts: impl IntoIterator<Item = &'a GpuCount>) -> V<'static> {
    joined(counts.into_iter().filter(|gpus| gpus.count > 0).map(|gpus| format!("gres/gpu:{gpus}")))
}

fn each_gpu(amount: Option<impl std::fmt::Display>) -> V<'static> {
    joined(amount.map(|amount| format!("gres/gpu:{amount}")))
}

pub fn cpus_per_gpu(request: &Resources) -> V<'static> {
    each_gpu(request.gpus.cpus_per_gpu)
}

pub fn memory_per_gpu(request: &Resources) -> V<'static> {
    match request.memory {
        Some(Memory::PerGpu(megabytes)) => each_gpu(Some(megabytes)),
        _ => V::NULL,
    }
}

pub fn binding(request: &Resources) -> V<'static> {
    each_gpu(request.gpus.bind.as_ref())
}

fn joined(words: impl IntoIterator<Item = String>) -> V<'static> {
    let text = Vec::from_iter(words).join(",");
    if text.is_empty() { V::NULL } else { V::word(text) }
}

/// `gpu:a100:4(S:0-1)`, with the sockets if they are known.
pub fn offered(node: &NodeStatus) -> V<'static> {
    let topology = node.node.facts.topology;
    let socket_size = (topology.cpus() / topology.sockets.max(1)).max(1);
    joined(drover_model::Gpu::counts(&node.gpus).iter().map(|gpus| {
        let near =
            node.gpus.iter().filter(|gpu| gpu.kind == gpus.kind).flat_map(|gpu| gpu.near.iter());
        let sockets: IndexSet =
            near.filter(|&cpu| cpu < topology.cpus()).map(|cpu| cpu / socket_size).collect();
        match sockets.is_empty() {
            true => format!("gpu:{gpus}"),
            false => format!("gpu:{gpus}(S:{})", sockets.ranges()),
        }
    }))
}

/// `gpu:a100:2(IDX:0-1)`, for each of the node's types.
pub fn used(node: &NodeStatus) -> V<'static> {
    joined(drover_model::Gpu::counts(&node.gpus).iter().map(|gpus| {
        let is_of_kind =
            |&index: &u32| node.gpus.get(index as usize).is_some_and(|gpu| gpu.kind == gpus.kind);
        with_indices(gpus, node.allocated_gpus.iter().filter(is_of_kind).collect())
    }))
}

/// As [`used`], for a job's share.
pub fn held(share: &NodeShare) -> String {
    let of_kind = |gpus: &GpuCount| {
        with_indices(
            gpus,
            share.gpus.iter().filter(|gpu| gpu.kind == gpus.kind).map(|gpu| gpu.index).collect(),
        )
    };
    GpuCount::held_in([share]).iter().map(of_kind).collect::<Vec<_>>().join(",")
}

/// `gpu:a100:8`, over all of the job's nodes.
pub fn held_in_all(job: &Job) -> V<'static> {
    joined(GpuCount::held_in(job.allocation()).iter().map(|gpus| format!("gpu:{gpus}")))
}

fn with_indices(gpus: &GpuCount, indices: IndexSet) -> String {
    let gpus = GpuCount { count: indices.len(), ..gpus.clone() };
    match indices.is_empty() {
        true => format!("gpu:{gpus}(IDX:N/A)"),
        false => format!("gpu:{gpus}(IDX:{})", indices.ranges()),
    }
}

type F = Field<Job>;

#[rustfmt::skip]
pub const JOB_FIELDS: &[F] = &[
    F::new("tres-per-job", "TRES_PER_JOB", |job, _| asked(&job.spec.resources.gpus.total).or("N/A")).json(Text("tres_per_job")),
    F::new("tres-per-node|gres", "TRES_PER_NODE", |job, _| asked(&job.spec.resources.gpus.per_node).or("N/A")).letter('b').json(Text("tres_per_node")),
    F::new("tres-per-socket", "TRES_PER_SOCKET", |job, _| asked(&job.spec.resources.gpus.per_socket).or("N/A")).json(Text("tres_per_socket")),
    F::new("tres-per-task", "TRES_PER_TASK", |job, _| asked(&job.spec.resources.gpus.per_task).or("N/A")).json(Text("tres_per_task")),
    F::new("cpus-per-tres", "CPUS_PER_TRES", |job, _| cpus_per_gpu(&job.spec.resources).or("N/A")).json(Text("cpus_per_tres")),
    F::new("mem-per-tres", "MEM_PER_TRES", |job, _| memory_per_gpu(&job.spec.resources).or("N/A")).json(Text("memory_per_tres")),
    F::new("tres-bind", "TRES_BIND", |job, _| binding(&job.spec.resources).or("N/A")).json(Text("tres_bind")),
    F::new("NtasksPerTRES", "NTASKS_PER_TRES", |job, _| V::number_or(job.spec.resources.gpus.tasks_per_gpu, "N/A")).json(Number("tasks_per_tres")),
    F::json_only(Text("gres_detail"), |job, _| {
        let shares = job.allocation().iter().filter(|_| job.gpu_count() > 0);
        V::Tree(shares.map(held).collect::<Json>())
    }),
    F::new("ReqSwitch", "REQ_SWITCH", |job, _| V::number_or(job.spec.resources.switches.map(|bound| bound.leaves), "0")).json(Count("required_switches")),
    F::new("Wait4Switch", "WAIT4SWITCH", |job, _| {
        V::Seconds(job.spec.resources.switches.and_then(|bound| bound.wait).unwrap_or(0).into())
    }).json(Count("maximum_switch_wait_time")),
];
