//! What only a job from `qsub` has: its resource list, its node file and the `PBS_*` variables.

use std::fmt;

use minicbor::{CborLen, Decode, Encode};

use crate::environment::Environment;
use crate::{Job, JobId, JobKind, NodeName, NodeShare, Step, StepId, TaskId};

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct PbsRequest {
    /// The entries of `-l` that `Resources` was made from, for `qstat` and `qalter`.
    #[n(0)]
    pub resource_list: Vec<(String, String)>,
    /// The node file's lines for each of the job's tasks. It is above 1 where a task stands for a
    /// chunk, which the scheduler must keep whole on a node.
    #[n(1)]
    pub slots_per_task: u32,
    /// Of the first chunk, if the job was described by chunks.
    #[n(2)]
    pub ncpus: Option<u32>,
    #[n(3)]
    pub ompthreads: Option<u32>,
}

/// These describe one job, and must not pass for those of another that is submitted from it.
pub const PBS_JOB_VARIABLES: &[&str] = &[
    "NCPUS",
    "PBS_ARRAYID",
    "PBS_ARRAY_ID",
    "PBS_ARRAY_INDEX",
    "PBS_ENVIRONMENT",
    "PBS_GPUFILE",
    "PBS_JOBCOOKIE",
    "PBS_JOBDIR",
    "PBS_JOBID",
    "PBS_JOBNAME",
    "PBS_MOMPORT",
    "PBS_NODEFILE",
    "PBS_NODENUM",
    "PBS_NP",
    "PBS_NUM_NODES",
    "PBS_NUM_PPN",
    "PBS_QUEUE",
    "PBS_TASKNUM",
    "PBS_VNODENUM",
    "PBS_WALLTIME",
];

/// What a PBS job id names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PbsPart {
    Job,
    Array,
    Subjob(u32),
}

/// `12.drover`, `12[].drover` or `12[3].drover`.
pub fn pbs_id(id: JobId, part: PbsPart, cluster: &str) -> String {
    let brackets = fmt::from_fn(|f| match part {
        PbsPart::Job => Ok(()),
        PbsPart::Array => f.write_str("[]"),
        PbsPart::Subjob(index) => write!(f, "[{index}]"),
    });
    format!("{id}{brackets}.{cluster}")
}

impl Job {
    pub fn pbs_id(&self, cluster: &str) -> String {
        let whole = if self.array.is_some() { PbsPart::Array } else { PbsPart::Job };
        pbs_id(self.family(), self.array_task().map_or(whole, PbsPart::Subjob), cluster)
    }

    /// How many lines of the node file a share makes.
    pub fn pbs_slots_of(&self, share: &NodeShare) -> u32 {
        let per_task = self.spec.pbs.as_ref().map_or(1, |pbs| pbs.slots_per_task);
        share.tasks.saturating_mul(per_task).clamp(1, crate::limits::TASKS_PER_NODE)
    }

    /// The lines of the node file, with the names by which the job knows its nodes.
    pub fn pbs_slots(&self) -> impl Iterator<Item = &NodeName> {
        self.allocation().iter().flat_map(|share| {
            std::iter::repeat_n(self.inner_name(&share.node), self.pbs_slots_of(share) as usize)
        })
    }
}

impl Environment {
    /// Follows `describe_step`. `PBS_NODEFILE` is for the node to set, which writes the file.
    pub(crate) fn describe_pbs(&mut self, job: &Job, step: &Step, node: &NodeName, cluster: &str) {
        let is_interactive = job.spec.kind == JobKind::OneStep;
        let is_first =
            step.key.step == if is_interactive { StepId::Numbered(0) } else { StepId::Batch };
        let Some(pbs) = &job.spec.pbs else {
            if is_first && self.get("PBS_JOBCOOKIE").is_some() {
                PBS_JOB_VARIABLES.iter().for_each(|&name| self.remove(name));
            }
            return;
        };
        let slots = || job.allocation().iter().map(|share| job.pbs_slots_of(share));
        let total = slots().fold(0, u32::saturating_add);
        self.set("PBS_JOBID", job.pbs_id(cluster));
        self.set_bytes("PBS_JOBNAME", job.spec.name.clone());
        self.set_bytes("PBS_JOBDIR", job.spec.work_dir.clone());
        self.set("PBS_QUEUE", job.partitions().join(","));
        if self.get("PBS_O_QUEUE").is_none() {
            self.set("PBS_O_QUEUE", job.spec.partitions.join(","));
        }
        self.set("PBS_ENVIRONMENT", if is_interactive { "PBS_INTERACTIVE" } else { "PBS_BATCH" });
        self.set("PBS_NODENUM", job.nodes().position(|own| own == node).unwrap_or(0));
        self.set("PBS_NP", total);
        self.set("PBS_NUM_NODES", job.allocation().len());
        self.set("PBS_NUM_PPN", slots().next().unwrap_or(1));
        // Launchers know a PBS job by these two. Callers are known by their uid, so no port is
        // open and the cookie is no secret.
        self.set("PBS_JOBCOOKIE", format_args!("{:016X}{:016X}", job.submitted.0, job.id.0));
        self.set("PBS_MOMPORT", 15003);
        if let Some(seconds) = job.time_limit.seconds() {
            self.set("PBS_WALLTIME", seconds);
        }
        if let Some(index) = job.array_task() {
            self.set("PBS_ARRAYID", index);
            self.set("PBS_ARRAY_INDEX", index);
            self.set("PBS_ARRAY_ID", pbs_id(job.family(), PbsPart::Array, cluster));
        }
        let Some(task) = TaskId::of(job, step) else { return };
        self.set("PBS_TASKNUM", task);
        self.set("PBS_VNODENUM", step.spec.task.map_or(0, |task| task.slot));
        // A shell believes the one that it inherits, which is from another host.
        self.set("HOSTNAME", node);
        let share = job.allocation().iter().find(|share| share.node == *node);
        let cpus = share.map(|share| share.cpus.len());
        self.set("NCPUS", pbs.ncpus.or(cpus).unwrap_or(1));
        let unset = self.get("OMP_NUM_THREADS").is_none();
        if let Some(threads) = pbs.ompthreads.or(pbs.ncpus.filter(|_| unset)) {
            self.set("OMP_NUM_THREADS", threads);
        }
        // An `srun`, or an `mpirun` that knows only Slurm, is to see the node file's slots.
        if step.key.step != StepId::Batch {
            self.describe_allocation(job, cluster);
        }
        if pbs.slots_per_task > 1 {
            let cpus = job.spec.resources.cpus_per_task.unwrap_or(1) / pbs.slots_per_task;
            self.set("SLURM_NTASKS", total);
            self.set("SLURM_NPROCS", total);
            self.set("SLURM_TASKS_PER_NODE", crate::environment::repeat_counts(slots()));
            self.set("SLURM_CPUS_PER_TASK", cpus.max(1));
        }
    }
}
