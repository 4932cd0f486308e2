//! The variables that name a task's GPUs to their runtime.

use std::path::Path;

use drover_model::{Bytes, Gpu, GpuTarget, GpuVendor, IndexSet, StepId};
use drover_wire::agent::Launch;
use minicbor::{CborLen, Decode, Encode};

use super::{Gpus, binding};

pub(super) const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub(super) const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const OPENCL: &str = "GPU_DEVICE_ORDINAL";
const LEVEL_ZERO: &str = "ZE_AFFINITY_MASK";
const ORDER: &str = "CUDA_DEVICE_ORDER";
/// In the order of the others' entries.
pub(super) const KINDS: &str = "DROVER_GPU_TYPES";

/// What a submitter's copy of these says is about other GPUs.
pub const VARIABLES: [&str; 7] =
    [CUDA, ROCR, "HIP_VISIBLE_DEVICES", OPENCL, LEVEL_ZERO, ORDER, KINDS];

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TaskGpus {
    /// `NAME=value`.
    #[n(0)]
    pub variables: Vec<Bytes>,
    /// The line that `--gpu-bind=verbose` asks for.
    #[n(1)]
    pub report: Option<String>,
}

impl Gpus {
    /// For each local rank; for none if the node knows nothing of GPUs. `is_near` tells whether a
    /// rank runs on any of these CPUs, and `cgroup` is the job's.
    pub fn of_tasks(
        &self,
        launch: &Launch,
        cgroup: Option<&Path>,
        is_near: impl Fn(usize, &IndexSet) -> bool,
    ) -> Result<Vec<TaskGpus>, String> {
        let Some(part) = launch.step.parts.get(launch.node_id as usize) else {
            return Ok(Vec::new());
        };
        let tasks = part.ranks.len() as usize;
        if part.gpus.is_empty() {
            let has_any =
                self.is_restricted || !self.offered.is_empty() || !self.on_machine.is_empty();
            let variables = [CUDA, ROCR].map(|name| format!("{name}=").into()).into();
            return Ok(vec![TaskGpus { variables, report: None }; if has_any { tasks } else { 0 }]);
        }
        let own = part.gpus.iter().map(|index| Some((index, self.offered.get(index as usize)?)));
        let own: Vec<(u32, &Gpu)> =
            own.collect::<Option<_>>().ok_or("a GPU of the job is no longer on this node")?;
        let share = launch.job.allocation().iter().find(|share| share.node == part.node);
        let hidden = self.hidden_from(share, cgroup);
        let is_verbose =
            launch.step.spec.resources.gpus.bind.as_ref().is_some_and(|bind| bind.verbose);
        let describe = |(rank, places): (u32, Vec<usize>)| {
            let gpus: Vec<&Gpu> = places.iter().map(|&place| own[place].1).collect();
            let report = is_verbose.then(|| {
                let indices: IndexSet = places.iter().map(|&place| own[place].0).collect();
                let (indices, names) = (indices.ranges(), names(&gpus, &hidden));
                format!(
                    "gpu-bind: {}, task {rank}: global_list={indices}; local_list={names}\n",
                    part.node
                )
            });
            TaskGpus { variables: variables(&gpus, &hidden), report }
        };
        let is_near = |task: usize, gpu: usize| is_near(task, &own[gpu].1.near);
        let bound = binding::bind(&target(launch), (tasks, own.len()), is_near)?;
        Ok(part.ranks.iter().zip(bound).map(describe).collect())
    }
}

fn target(launch: &Launch) -> GpuTarget {
    let (own, of_job) = (&launch.step.spec.resources.gpus, &launch.job.spec.resources.gpus);
    let is_unspecific =
        own.counts().next().is_none() && matches!(launch.step.key.step, StepId::Numbered(_));
    let sharers = own.tasks_per_gpu.or(of_job.tasks_per_gpu.filter(|_| is_unspecific));
    let each = own.per_task.as_ref().map(|gpus| gpus.count).filter(|&count| count > 0);
    (own.bind.as_ref().and_then(|bind| bind.to.clone()))
        .or(each.map(GpuTarget::PerTask))
        .or(sharers.map(GpuTarget::Single))
        .unwrap_or(GpuTarget::Nothing)
}

/// A runtime counts only the GPUs that it can open, so each hidden one lowers the numbers after it.
fn names(gpus: &[&Gpu], hidden: &[&Gpu]) -> String {
    let name = |gpu: &&Gpu| {
        let is_before = |other: &&&Gpu| other.vendor == gpu.vendor && other.number < gpu.number;
        let number = gpu.number.saturating_sub(hidden.iter().filter(is_before).count() as u32);
        gpu.alias.clone().unwrap_or_else(|| number.to_string())
    };
    gpus.iter().map(name).collect::<Vec<_>>().join(",")
}

fn variables(gpus: &[&Gpu], hidden: &[&Gpu]) -> Vec<Bytes> {
    // HIP applies CUDA's variable to what ROCm's has left, so an AMD GPU must be named only once.
    let lists: &[&str] = match gpus.first().and_then(|gpu| gpu.vendor) {
        Some(GpuVendor::Nvidia) => &[CUDA],
        Some(GpuVendor::Amd) => &[ROCR],
        None => &[CUDA, ROCR, OPENCL, LEVEL_ZERO],
    };
    let names = names(gpus, hidden);
    let kinds: Vec<&str> = gpus.iter().map(|gpu| gpu.kind.as_deref().unwrap_or_default()).collect();
    // Left to itself, CUDA counts the fastest first.
    let order = lists.contains(&CUDA).then(|| format!("{ORDER}=PCI_BUS_ID"));
    let lists = lists.iter().map(|list| format!("{list}={names}"));
    lists.chain(order).chain([format!("{KINDS}={}", kinds.join(","))]).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amd_gpu_is_named_once_by_its_place_among_those_that_the_job_can_open() {
        let amd = |number| Gpu { number, vendor: Some(GpuVendor::Amd), ..Gpu::default() };
        let variables = variables(&[&amd(3)], &[&amd(0), &amd(2), &amd(4)]);
        assert_eq!(variables, ["ROCR_VISIBLE_DEVICES=1".into(), "DROVER_GPU_TYPES=".into()]);
    }
}
