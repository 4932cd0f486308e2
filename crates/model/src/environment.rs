//! The variables that tell a script or task about its job.

use std::fmt::Display;

pub use crate::variables::Environment;
use crate::{Bytes, Job, Memory, Step, StepId, hostlist};

impl Environment {
    /// Removes the variable when there is no value, so that one left by an enclosing job cannot
    /// pass for this job's.
    pub(crate) fn set_or_remove(&mut self, name: &str, value: Option<impl Into<Bytes>>) {
        match value {
            Some(value) => self.set_bytes(name, value.into()),
            None => self.remove(name),
        }
    }

    fn set_number(&mut self, name: &str, value: Option<impl Display>) {
        match value {
            Some(value) => self.set(name, value),
            None => self.remove(name),
        }
    }

    /// What `salloc`'s command and a batch script learn about the allocation.
    pub fn describe_allocation(&mut self, job: &Job, cluster: &str) {
        self.describe_job(job, cluster);
        let resources = &job.spec.resources;
        let counted = resources.tasks.is_some() || resources.tasks_per_node.is_some();
        // With no count asked for, `mpirun` is offered as many tasks as the CPUs can hold.
        let tasks = job.allocation().iter().map(|share| match counted {
            true => share.tasks,
            false => {
                (share.cpus.len() / resources.cpus_per_task.unwrap_or(1).max(1)).max(share.tasks)
            }
        });
        let task_count = counted.then(|| tasks.clone().sum::<u32>());
        self.set_number("SLURM_NTASKS", task_count);
        self.set_number("SLURM_NPROCS", task_count);
        self.set("SLURM_NNODES", job.allocation().len());
        self.set("SLURM_TASKS_PER_NODE", repeat_counts(tasks));
        self.set_number("SLURM_NTASKS_PER_NODE", resources.tasks_per_node);
        self.set_number("SLURM_NTASKS_PER_SOCKET", resources.tasks_per_socket);
        self.set_number("SLURM_NTASKS_PER_CORE", resources.tasks_per_core);
        self.set_number("SLURM_THREADS_PER_CORE", resources.threads_per_core);
        self.set_number("SLURM_CPUS_PER_TASK", resources.cpus_per_task);
        self.set_number("SLURM_OVERCOMMIT", resources.overcommit.then_some(1));
        let memory = resources.memory.or(job.needs.default_memory_per_cpu_mb.map(Memory::PerCpu));
        let (per_node, per_cpu) = match memory {
            Some(Memory::PerNode(0)) => {
                (job.allocation().iter().map(|share| share.memory_mb).min(), None)
            }
            Some(Memory::PerNode(megabytes)) => (Some(megabytes), None),
            Some(Memory::PerCpu(megabytes)) => (None, Some(megabytes)),
            Some(Memory::PerGpu(_)) | None => (None, None),
        };
        self.set_number("SLURM_MEM_PER_NODE", per_node);
        self.set_number("SLURM_MEM_PER_CPU", per_cpu);
        self.remove_all_starting("SLURM_STEP");
    }

    /// What every task of a step's part on one node learns. A batch script is such a task.
    pub fn describe_step(&mut self, job: &Job, step: &Step, node_id: usize, cluster: &str) {
        let Some(part) = step.parts.get(node_id) else { return };
        match step.key.step {
            StepId::Batch => {
                self.describe_allocation(job, cluster);
                self.set("ENVIRONMENT", "BATCH");
                self.set("HOSTNAME", &part.node);
            }
            StepId::Transfer(_) => {}
            StepId::Numbered(number) => {
                // `srun --job-name` sets the variable, and it then stands in for the job's name.
                let own_name = self.get("SLURM_JOB_NAME").filter(|&name| *name == *step.spec.name);
                let name = own_name.unwrap_or(&job.spec.name).into();
                self.describe_job(job, cluster);
                self.set_bytes("SLURM_JOB_NAME", name);
                let tasks_per_node = repeat_counts(step.parts.iter().map(|part| part.ranks.len()));
                self.set_each(&["SLURM_STEP_ID", "SLURM_STEPID"], number);
                // A restored job goes on knowing its nodes by their first names.
                let own = hostlist::compress(job.nodes().map(|node| job.inner_name(node)));
                self.set_each(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"], own);
                self.set(
                    "SLURM_STEP_NODELIST",
                    hostlist::compress(step.nodes().map(|node| job.inner_name(node))),
                );
                let (nodes, tasks) = (step.parts.len().to_string(), step.task_count().to_string());
                self.set("SLURM_STEP_NUM_NODES", &nodes);
                self.set("SLURM_STEP_NUM_TASKS", &tasks);
                self.set("SLURM_STEP_TASKS_PER_NODE", &tasks_per_node);
                let counts = [
                    ("SLURM_NNODES", &nodes),
                    ("SLURM_NTASKS", &tasks),
                    ("SLURM_NPROCS", &tasks),
                    ("SLURM_TASKS_PER_NODE", &tasks_per_node),
                ];
                for (name, value) in counts {
                    if !step.spec.preserve_counts || self.get(name).is_none() {
                        self.set(name, value);
                    }
                }
                if let Some(cpus) = step.spec.resources.cpus_per_task {
                    self.set("SLURM_CPUS_PER_TASK", cpus);
                }
                // Scripts hand it to their tasks as the address to meet at. A name serves as well.
                let names = ["SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"];
                self.set_each(&names, &step.spec.submit_host);
            }
        }
        let ranks: Vec<String> = part.ranks.iter().map(|rank| rank.to_string()).collect();
        self.set("SLURM_GTIDS", ranks.join(","));
        self.set("SLURM_NODEID", node_id);
        self.set("SLURM_CPUS_ON_NODE", part.cpus.len());
        self.describe_gpus(job, step, part);
        self.set_each(&["SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR"], job.inner_name(&part.node));
        self.set("SLURM_TOPOLOGY_ADDR_PATTERN", "node");
        self.describe_pbs(job, step, &part.node, cluster);
    }

    fn describe_job(&mut self, job: &Job, cluster: &str) {
        let spec = &job.spec;
        self.set_each(&["SLURM_JOB_ID", "SLURM_JOBID"], job.id);
        self.set_bytes("SLURM_JOB_NAME", spec.name.clone());
        self.set_each(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"], hostlist::compress(job.nodes()));
        self.set("SLURM_JOB_NUM_NODES", job.allocation().len());
        self.set(
            "SLURM_JOB_CPUS_PER_NODE",
            repeat_counts(job.allocation().iter().map(|share| share.cpus.len())),
        );
        self.describe_gpu_request(job);
        self.set("SLURM_JOB_PARTITION", job.partitions().join(","));
        self.set("SLURM_JOB_USER", &job.owner.name);
        self.set("SLURM_JOB_UID", job.owner.uid);
        self.set("SLURM_JOB_GID", job.owner.gid);
        self.set("SLURM_CLUSTER_NAME", cluster);
        self.set_bytes("SLURM_SUBMIT_DIR", spec.submit_dir.clone());
        self.set("SLURM_SUBMIT_HOST", &spec.submit_host);
        self.set_or_remove("SLURM_JOB_ACCOUNT", spec.account.clone());
        self.set_or_remove("SLURM_JOB_QOS", spec.qos.clone());
        self.set_or_remove("SLURM_JOB_RESERVATION", spec.reservation.clone());
        self.set_or_remove("SLURM_JOB_LICENSES", crate::Licence::list(&spec.licences));
        self.set_or_remove("DROVER_CHECKPOINT_DIR", job.own_checkpoint_dir());
        self.set_number("SLURM_RESTART_COUNT", (job.attempt > 0).then_some(job.attempt));
        self.set_number("SLURM_JOB_START_TIME", job.run().map(|run| run.started.seconds()));
        self.set_number("SLURM_JOB_END_TIME", job.limit_expires().map(|end| end.seconds()));
        let extent = job.array.as_ref().map(|part| part.extent);
        self.set_number("SLURM_ARRAY_JOB_ID", job.array.as_ref().map(|part| part.array));
        self.set_number("SLURM_ARRAY_TASK_ID", job.array_task());
        self.set_number("SLURM_ARRAY_TASK_MIN", extent.map(|extent| extent.min));
        self.set_number("SLURM_ARRAY_TASK_MAX", extent.map(|extent| extent.max));
        self.set_number("SLURM_ARRAY_TASK_STEP", extent.map(|extent| extent.step));
        self.set_number("SLURM_ARRAY_TASK_COUNT", extent.map(|extent| extent.count));
    }

    fn set_each(&mut self, names: &[&str], value: impl Display) {
        for name in names {
            self.set(name, &value);
        }
    }
}

/// `2,2,2,1` as `2(x3),1`.
pub fn repeat_counts(counts: impl Iterator<Item = u32>) -> String {
    let counts: Vec<u32> = counts.collect();
    let describe = |run: &[u32]| match run.len() {
        1 => run[0].to_string(),
        times => format!("{}(x{times})", run[0]),
    };
    counts.chunk_by(|a, b| a == b).map(describe).collect::<Vec<_>>().join(",")
}
