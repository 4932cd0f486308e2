//! The fields of a running step, for `squeue --steps` and `scontrol show step`.

use std::rc::Rc;

use drover_client::JobWithSteps;
use drover_model::{Job, NodeDistribution, Step, StepId};

use super::gres;
use super::job_facts as facts;
use super::tres::Tres;
use crate::output::json::Key::{Count, List, Minutes, Number, Text};
use crate::output::{Context, Field, Table, Value as V};

pub struct JobStep {
    pub job: Rc<Job>,
    pub step: Step,
}

impl JobStep {
    pub fn all_of(entry: JobWithSteps) -> impl Iterator<Item = Self> {
        let job = Rc::new(entry.job);
        entry.steps.into_iter().map(move |step| Self { job: Rc::clone(&job), step })
    }

    fn id<'a>(&self, context: &Context) -> V<'a> {
        let position = match self.step.key.step {
            StepId::Numbered(number) => number,
            StepId::Batch | StepId::Transfer(_) => u32::MAX,
        };
        let id = format!("{}.{}", facts::display_id(&self.job, context), self.step.key.step);
        V::Ranked(facts::id_rank(&self.job) << 32 | i128::from(position), id.into())
    }
}

/// How a step's tasks were dealt to its nodes.
pub fn layout(step: &Step) -> &'static str {
    match (step.key.step, step.spec.resources.distribution.as_ref().map(|chosen| &chosen.nodes)) {
        (StepId::Batch, _) => "Unknown",
        (_, None) if step.task_count() as usize <= step.parts.len() => "Cyclic",
        (_, None | Some(NodeDistribution::Block)) => "Block",
        (_, Some(NodeDistribution::Cyclic)) => "Cyclic",
        (_, Some(NodeDistribution::Plane(_))) => "Plane",
        (_, Some(NodeDistribution::Arbitrary(_))) => "Arbitrary",
    }
}

type F = Field<JobStep>;

pub const STEPS: Table<JobStep> = Table { subject: "job step", sections: &[FIELDS] };

#[rustfmt::skip]
const FIELDS: &[F] = &[
    F::new("StepID", "STEPID", |row, c| row.id(c)).letter('i').json(Text("id")),
    F::new("JobID", "JOB_ID", |row, _| V::number(row.job.id.0)).json(Count("job_id")),
    F::new("ArrayJobID", "ARRAY_JOB_ID", |row, _| {
        V::number(row.job.array.as_ref().map_or(0, |part| part.array.0))
    }).json(Count("array_job_id")),
    F::new("ArrayTaskID", "ARRAY_TASK_ID", |row, _| V::number_or(row.job.array_task(), "N/A")).json(Count("array_task_id")),
    F::new("StepName|Name", "NAME", |row, _| V::text(&row.step.spec.name)).letter('j').json(Text("name")),
    F::new("StepState|State", "STATE", |row, _| V::word(row.step.code().name())).json(List("state")),
    F::new("UserName", "USER", |row, _| V::word(&row.job.owner.name)).letter('u').json(Text("user")),
    F::new("UserID", "UID", |row, _| V::number(row.job.owner.uid)).letter('U').json(Count("user_id")),
    F::new("Cluster", "CLUSTER", |_, c| V::word(&c.cluster)).json(Text("cluster")),
    F::new("Partition", "PARTITION", |row, _| V::list(row.job.partitions())).letter('P').json(Text("partition")),
    F::new("StartTime", "START_TIME", |row, _| V::Time(row.step.started)).letter('S').json(Number("start_time")),
    F::new("TimeUsed", "TIME", |row, c| V::Seconds(c.now.seconds_since(row.step.started))).letter('M').json(Number("run_time")),
    F::new("TimeLimit", "TIME_LIMIT", |row, _| V::limit(row.step.spec.time_limit)).letter('l').json(Minutes("time_limit")),
    F::new("Nodes|NodeList", "NODELIST", |row, _| V::hosts(row.step.nodes())).letter('N').json(Text("nodes")),
    F::new("NumNodes", "NODES", |row, _| V::number(row.step.parts.len())),
    F::new("NumCPUs", "NUM_CPUS", |row, _| V::number(Tres::of_step(&row.job, &row.step).cpus)).json(Count("number_cpus")),
    F::new("NumTasks", "TASKS", |row, _| V::number(row.step.task_count())).letter('A').json(Count("number_tasks")),
    F::new("tres-alloc", "TRES_ALLOC", |row, c| Tres::of_step(&row.job, &row.step).text(c)).json(Text("tres.allocation")),
    F::new("Dist", "DIST", |row, _| V::word(layout(&row.step))).json(Text("task.distribution")),
    F::new("SrunHost", "SRUN_HOST", |row, _| V::text(row.step.spec.submit_host.as_bytes())).json(Text("srun.host")),
    F::new("SubmitLine", "SUBMIT_LINE", |row, _| V::text(&row.step.spec.submit_line)).json(Text("submit_line")),
    F::new("Container", "CONTAINER", |_, _| V::NULL).json(Text("container")),
    F::new("ContainerID", "CONTAINERID", |_, _| V::NULL).json(Text("container_id")),
    F::new("CPUFreq", "CPU_FREQ", |_, _| V::Absent("Unknown-Unknown:Unknown")),
    F::new("Network", "NETWORK", |row, _| {
        let asked = [&row.job.spec.resources, &row.step.spec.resources].map(|asked| &asked.network);
        let network = asked[usize::from(row.step.network.is_some())].as_ref();
        network.map_or(V::NULL, |network| V::word(network.to_string()))
    }).json(Text("network")),
    F::new("ResvPorts|ResvPort", "RESERVED_PORTS", |_, _| V::NULL).json(Text("reserved_ports")),
    F::new("cpus-per-tres", "CPUS_PER_TRES", |row, _| gres::cpus_per_gpu(&row.step.spec.resources)),
    F::new("mem-per-tres", "MEM_PER_TRES", |row, _| gres::memory_per_gpu(&row.step.spec.resources)),
    F::new("tres-bind", "TRES_BIND", |row, _| gres::binding(&row.step.spec.resources)),
    F::new("tres-freq", "TRES_FREQ", |_, _| V::NULL),
    F::new("tres-per-job|gres", "TRES_PER_JOB", |row, _| gres::asked(&row.job.spec.resources.gpus.total)).letter('b'),
    F::new("tres-per-node", "TRES_PER_NODE", |row, _| gres::asked(&row.step.spec.resources.gpus.per_node)),
    F::new("tres-per-socket", "TRES_PER_SOCKET", |row, _| gres::asked(&row.step.spec.resources.gpus.per_socket)),
    F::new("tres-per-step", "TRES_PER_STEP", |row, _| gres::asked(&row.step.spec.resources.gpus.total)),
    F::new("tres-per-task", "TRES_PER_TASK", |row, _| gres::asked(&row.step.spec.resources.gpus.per_task)),
];
