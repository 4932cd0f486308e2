//! Slurm's variables about GPUs. Those that a GPU's runtime reads come from its node.

use crate::environment::Environment;
use crate::{GpuCount, IndexSet, Job, Memory, Resources, Step, StepId, StepPart};

fn of_request(request: &Resources) -> [(&'static str, Option<String>); 8] {
    let gpus = &request.gpus;
    let per_node = Some(&gpus.per_node).filter(|counts| !counts.is_empty() && !gpus.is_gres);
    let list = |counts: &Vec<GpuCount>| {
        counts.iter().map(GpuCount::to_string).collect::<Vec<_>>().join(",")
    };
    let memory = match request.memory {
        Some(Memory::PerGpu(megabytes)) => Some(megabytes.to_string()),
        _ => None,
    };
    [
        ("SLURM_GPUS", gpus.total.as_ref().map(ToString::to_string)),
        ("SLURM_GPUS_PER_NODE", per_node.map(list)),
        ("SLURM_GPUS_PER_TASK", gpus.per_task.as_ref().map(ToString::to_string)),
        ("SLURM_GPUS_PER_SOCKET", gpus.per_socket.as_ref().map(ToString::to_string)),
        ("SLURM_NTASKS_PER_GPU", gpus.tasks_per_gpu.map(|tasks| tasks.to_string())),
        ("SLURM_CPUS_PER_GPU", gpus.cpus_per_gpu.map(|cpus| cpus.to_string())),
        ("SLURM_MEM_PER_GPU", memory),
        ("SLURM_GPU_BIND", gpus.bind.as_ref().map(ToString::to_string)),
    ]
}

impl Environment {
    pub(crate) fn describe_gpu_request(&mut self, job: &Job) {
        for (name, value) in of_request(&job.spec.resources) {
            self.set_or_remove(name, value);
        }
        ["SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE"].into_iter().for_each(|name| self.remove(name));
    }

    /// On top of the job's request.
    pub(crate) fn describe_gpus(&mut self, job: &Job, step: &Step, part: &StepPart) {
        for (name, value) in of_request(&step.spec.resources) {
            value.inspect(|value| self.set(name, value));
        }
        let list = |gpus: &IndexSet| {
            let indices: Vec<String> = gpus.iter().map(|index| index.to_string()).collect();
            (!gpus.is_empty()).then(|| indices.join(","))
        };
        let share = job.share_on(&part.node);
        let of_job = share.iter().flat_map(|share| &share.gpus).map(|gpu| gpu.index).collect();
        let count = Some(part.gpus.len()).filter(|&count| count > 0);
        self.set_or_remove("SLURM_JOB_GPUS", list(&of_job));
        self.set_or_remove(
            "SLURM_STEP_GPUS",
            list(&part.gpus).filter(|_| step.key.step != StepId::Batch),
        );
        self.set_or_remove("SLURM_GPUS_ON_NODE", count.map(|count| count.to_string()));
    }
}
