//! A step's GPUs within its job's.
//!
//! A step that counts no GPUs sees all that its job has on its nodes, and keeps none from other
//! steps. One that counts them has them to itself among such steps, unless it overlaps.

use drover_model::{
    GpuCount, GpuRequest, GrantedGpu, IndexSet, Job, NodeShare, Refusal, RefusalKind, StepSpec,
};

use crate::schedule::{GpuNeed, settle_gpus, stock_of};

/// The step with what it takes over from its job's request, and the counts that follow.
pub fn completed(job: &Job, spec: &StepSpec) -> Result<StepSpec, Refusal> {
    let (mut spec, inherited) = (spec.clone(), &job.spec.resources.gpus);
    // What PBS's task manager starts is often a daemon, whose children need all of the GPUs.
    let inherits = !spec.is_transfer && spec.task.is_none();
    if inherits && spec.resources.gpus == GpuRequest::default() {
        spec.resources.gpus = GpuRequest {
            per_task: inherited.per_task.clone().map(|gpus| GpuCount {
                kind: inherited.counts().find_map(|gpus| gpus.kind.clone()),
                ..gpus
            }),
            cpus_per_gpu: inherited.cpus_per_gpu,
            bind: inherited.bind.clone(),
            ..GpuRequest::default()
        };
    } else {
        settle_gpus(&mut spec.resources)?;
    }
    Ok(spec)
}

pub fn shortage(job: &Job) -> Refusal {
    let held = GpuCount::held_in(job.allocation());
    let held: Vec<String> = held.iter().map(|gpus| format!("gpu:{gpus}")).collect();
    RefusalKind::InvalidGpus.because(match held.join(",") {
        held if held.is_empty() => {
            format!("job {} has no GPUs for the step; ask for them when you submit the job", job.id)
        }
        held => format!(
            "the step needs more GPUs, or more CPUs or memory for them, than job {} has: {held} on {} node(s); ask for less",
            job.id,
            job.allocation().len()
        ),
    })
}

/// The GPUs of a job's share that no other step has taken.
pub struct FreeGpus<'a> {
    kinds: Vec<GpuCount>,
    free: Vec<&'a GrantedGpu>,
}

impl<'a> FreeGpus<'a> {
    pub fn all_of(share: &'a NodeShare) -> Self {
        Self { kinds: GpuCount::held_in([share]), free: share.gpus.iter().collect() }
    }

    pub fn remove(&mut self, taken: &IndexSet) {
        self.free.retain(|gpu| !taken.contains(gpu.index));
    }

    pub fn usable(&self, need: &GpuNeed<'_>) -> u32 {
        need.usable(&self.kinds, stock_of(&self.kinds, self.free.iter().map(|gpu| &gpu.kind)))
    }

    /// The indices of `count` that meet the need.
    pub fn pick(&self, need: &GpuNeed<'_>, count: u32) -> Option<IndexSet> {
        let stock = stock_of(&self.kinds, self.free.iter().map(|gpu| &gpu.kind));
        let counts = self.kinds.iter().zip(need.take(count, &self.kinds, stock)?);
        let picked = counts.flat_map(|(gpus, count)| {
            self.free.iter().filter(|gpu| gpu.kind == gpus.kind).take(count.into())
        });
        Some(picked.map(|gpu| gpu.index).collect())
    }
}
