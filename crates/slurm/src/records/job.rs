//! The fields of a job, for `squeue`, `scontrol show job` and their JSON.

use drover_model::{Job, JobKind, Memory, TimeLimit};

use super::job_facts::{self as facts, Stream};
use super::tres::Tres;
use super::{job_json, state};
use crate::output::json::Key::{Count, Flag, List, Minutes, Number, Text};
use crate::output::{Field, Table, Value as V};

type F = Field<Job>;

pub const JOBS: Table<Job> = Table {
    subject: "job",
    sections: &[
        IDENTITY,
        STATE,
        TIMES,
        RESOURCES,
        super::gres::JOB_FIELDS,
        ABSENT,
        job_json::FIELDS,
    ],
};

#[rustfmt::skip]
const IDENTITY: &[F] = &[
    F::new("JobID", "JOBID", |job, _| V::number(job.id.0)).letter('A').json(Count("job_id")),
    F::new("JobArrayID", "JOBID", |job, c| V::Ranked(facts::id_rank(job), facts::display_id(job, c).into())).letter('i'),
    F::new("ArrayJobID", "ARRAY_JOB_ID", |job, _| V::number(job.family().0)).letter('F'),
    F::new("ArrayTaskID", "ARRAY_TASK_ID", |job, c| {
        facts::task_list(job, c).map_or(V::NOT_APPLICABLE, |list| V::Ranked(facts::first_task(job).into(), list.into()))
    }).letter('K'),
    F::new("ArrayTaskThrottle", "ARRAY_TASK_THROTTLE", |job, _| {
        V::number_or(job.array.as_ref().and_then(|part| part.throttle), "N/A")
    }).json(Number("array_max_tasks")),
    F::new("Name", "NAME", |job, _| V::text(&job.spec.name)).letter('j').json(Text("name")),
    F::new("UserName", "USER", |job, _| V::word(&job.owner.name)).letter('u').json(Text("user_name")),
    F::new("UserID", "UID", |job, _| V::number(job.owner.uid)).letter('U').json(Count("user_id")),
    F::new("GroupName", "GROUP", |job, c| V::word(c.group_name(job.owner.gid))).letter('g').json(Text("group_name")),
    F::new("GroupID", "GROUP", |job, _| V::number(job.owner.gid)).letter('G').json(Count("group_id")),
    F::new("Account", "ACCOUNT", |job, _| V::label(&job.spec.account)).letter('a').json(Text("account")),
    F::new("QOS", "QOS", |job, _| V::label(&job.spec.qos)).letter('q').json(Text("qos")),
    F::new("WCKey", "WCKEY", |job, _| V::label(&job.spec.wckey)).letter('w').json(Text("wckey")),
    F::new("Comment", "COMMENT", |job, _| V::label(&job.spec.comment)).letter('k').json(Text("comment")),
    F::new("admin_comment", "ADMIN_COMMENT", |job, _| V::label(&job.spec.admin_comment)).json(Text("admin_comment")),
    F::new("Cluster", "CLUSTER", |_, c| V::word(&c.cluster)).json(Text("cluster")),
    F::new("Partition", "PARTITION", |job, _| V::list(job.partitions())).letter('P').json(Text("partition")),
    F::new("Command", "COMMAND", |job, _| V::label(&job.spec.command)).letter('o').json(Text("command")),
    F::new("SubmitLine", "SUBMIT_LINE", |job, _| V::text(&job.spec.submit_line)).json(Text("submit_line")),
    F::new("WorkDir", "WORK_DIR", |job, _| V::text(&job.spec.work_dir)).letter('Z').json(Text("current_working_directory")),
    F::new("AllocNodes", "ALLOC_NODES", |job, _| V::text(job.spec.submit_host.as_bytes())).json(Text("allocating_node")),
    F::new("BatchFlag", "BATCH_FLAG", |job, _| V::number(job.spec.kind == JobKind::Batch)).json(Flag("batch_flag")),
    F::new("STDIN", "STDIN", |job, c| facts::stream_path(job, Stream::In, c.expand_patterns)).json(Text("stdin_expanded")),
    F::new("STDOUT", "STDOUT", |job, c| facts::stream_path(job, Stream::Out, c.expand_patterns)).json(Text("stdout_expanded")),
    F::new("STDERR", "STDERR", |job, c| facts::stream_path(job, Stream::Error, c.expand_patterns)).json(Text("stderr_expanded")),
    F::new("MailType", "MAIL_TYPE", |job, _| facts::mail_types(job)).json(List("mail_type")),
    F::new("MailUser", "MAIL_USER", |job, _| {
        V::text(job.spec.mail_user.as_ref().unwrap_or(&job.owner.name).as_bytes())
    }).json(Text("mail_user")),
];

#[rustfmt::skip]
const STATE: &[F] = &[
    F::new("State", "STATE", |job, _| V::word(job.code().name())).letter('T').json(List("job_state")),
    F::new("StateCompact", "ST", |job, _| V::word(state::short_name(job.code()))).letter('t'),
    F::new("Reason", "REASON", |job, _| V::word(state::reason(job))).letter('r').json(Text("state_reason")),
    F::new("ReasonList", "NODELIST(REASON)", |job, _| facts::nodes_or_reason(job)).letter('R'),
    F::new("Dependency", "DEPENDENCY", facts::dependency).letter('E').json(Text("dependency")),
    F::new("Priority", "PRIORITY", |job, _| {
        V::Ranked(job.priority.into(), format!("{:.14}", f64::from(job.priority) / f64::from(u32::MAX)).into())
    }).letter('p'),
    F::new("PriorityLong", "PRIORITY", |job, _| V::number(job.priority)).letter('Q').json(Number("priority")),
    F::new("Nice", "NICE", |job, _| V::number(job.spec.nice)).letter('y').json(Count("nice")),
    F::new("Requeue", "REQUEUE", |job, _| V::number(job.spec.is_requeueable())).json(Flag("requeue")),
    F::new("RestartCnt", "RESTART_COUNT", |job, _| V::number(job.attempt)).json(Count("restart_cnt")),
    F::new("exit_code", "EXIT_CODE", |job, _| V::shown(facts::exit_code(job))),
    F::new("DerivedEC", "DERIVED_EC", |job, _| V::shown(facts::derived_exit_code(job))),
];

#[rustfmt::skip]
const TIMES: &[F] = &[
    F::new("SubmitTime", "SUBMIT_TIME", |job, _| V::Time(job.submitted)).letter('V').json(Number("submit_time")),
    F::new("EligibleTime", "ELIGIBLE_TIME", |job, _| V::time_or(facts::eligible_time(job), "N/A")).json(Number("eligible_time")),
    F::new("AccrueTime", "ACCRUE_TIME", |job, _| V::time_or(job.eligible, "N/A")).json(Number("accrue_time")),
    F::new("LastSchedEval", "LAST_SCHED_EVAL", |job, c| {
        V::Time(if job.waiting().is_some() { c.now } else { job.run().map_or(job.submitted, |run| run.started) })
    }).json(Number("last_sched_evaluation")),
    F::new("StartTime", "START_TIME", |job, c| V::time_or(facts::start_time(job, c.now), "N/A")).letter('S').json(Number("start_time")),
    F::new("EndTime", "END_TIME", facts::end_time).letter('e').json(Number("end_time")),
    F::new("Deadline", "DEADLINE", |job, _| V::time_or(job.spec.deadline, "N/A")).json(Number("deadline")),
    F::new("SuspendTime", "SUSPEND_TIME", |job, _| {
        V::time_or(job.run().and_then(|run| run.suspended_since), "None")
    }).json(Number("suspend_time")),
    F::new("SecsPreSuspend", "SECS_PRE_SUSPEND", |job, c| {
        V::number(job.run().and_then(|run| run.suspended_since).map_or(0, |_| job.elapsed(c.now)))
    }).json(Number("pre_sus_time")),
    F::new("PendingTime", "PENDING_TIME", |job, c| {
        V::number(facts::start_time(job, c.now).unwrap_or(c.now).min(c.now).seconds_since(job.submitted))
    }),
    F::new("TimeUsed", "TIME", |job, c| V::Seconds(job.elapsed(c.now))).letter('M'),
    F::new("TimeLeft", "TIME_LEFT", facts::time_left).letter('L'),
    F::new("TimeLimit", "TIME_LIMIT", |job, _| V::limit(job.time_limit)).letter('l').json(Minutes("time_limit")),
    F::new("MinTime", "TIME_MIN", |job, _| {
        job.spec.time_min.and_then(TimeLimit::seconds).map_or(V::Absent("0:00"), V::Seconds)
    }).json(Minutes("time_minimum")),
];

#[rustfmt::skip]
const RESOURCES: &[F] = &[
    F::new("Network", "NETWORK", |job, _| {
        job.spec.resources.network.as_ref().map_or(V::NULL, |network| V::word(network.to_string()))
    }).json(Text("network")),
    F::new("NetworkKey", "NETWORK_KEY", |job, _| {
        job.run().and_then(|run| run.network.as_ref()).map_or(V::NULL, |table| V::number(table.key))
    }).json(Number("network_key")),
    F::new("NodeList", "NODELIST", |job, _| V::hosts(facts::held_nodes(job))).letter('N').json(Text("nodes")),
    F::new("BatchHost", "EXEC_HOST", |job, _| {
        job.nodes().next().map_or(V::Absent("n/a"), |node| V::word(&**node))
    }).letter('B').json(Text("batch_host")),
    F::new("ReqNodes", "REQ_NODES", |job, _| V::hosts(&job.spec.resources.required_nodes)).letter('n').json(Text("required_nodes")),
    F::new("ExcNodes", "EXC_NODES", |job, _| V::hosts(&job.spec.resources.excluded_nodes)).letter('x').json(Text("excluded_nodes")),
    F::new("NumNodes", "NODES", |job, _| V::number(facts::node_count(job))).letter('D').json(Number("node_count")),
    F::new("NodeRange", "NODE_RANGE", |job, _| match job.spec.resources.nodes {
        Some(count) if job.run().is_none() => V::word(format!("{}-{}", job.needs.nodes, count.max.max(job.needs.nodes))),
        _ => V::number(Tres::of_job(job).nodes),
    }),
    F::new("MaxNodes", "MAX_NODES", |job, _| {
        V::number(job.spec.resources.nodes.map_or(Tres::of_job(job).nodes, |count| count.max.into()))
    }).json(Number("max_nodes")),
    F::new("NumCPUs", "CPUS", |job, _| V::number(Tres::of_job(job).cpus)).letter('C').json(Number("cpus")),
    F::new("MaxCPUs", "MAX_CPUS", |job, _| V::number(Tres::of_job(job).cpus)).json(Number("max_cpus")),
    F::new("MinCpus", "MIN_CPUS", |job, _| V::number(facts::min_cpus_per_node(job))).letter('c').json(Number("minimum_cpus_per_node")),
    F::new("NumTasks", "TASKS", |job, _| V::number(facts::task_count(job))).json(Number("tasks")),
    F::new("cpus-per-task", "CPUS_PER_TASK", |job, _| V::number(job.spec.resources.cpus_per_task.unwrap_or(1))).json(Number("cpus_per_task")),
    F::new("NTPerNode", "NTASKS_PER_NODE", |job, _| V::number_or(job.spec.resources.tasks_per_node, "0")).json(Number("tasks_per_node")),
    F::new("NTPerSocket", "NTASKS_PER_SOCKET", |job, _| V::number_or(job.spec.resources.tasks_per_socket, "N/A")).json(Number("tasks_per_socket")),
    F::new("NTPerCore", "NTASKS_PER_CORE", |job, _| V::number_or(job.spec.resources.tasks_per_core, "N/A")).json(Number("tasks_per_core")),
    F::new("Sockets", "SOCKETS_PER_NODE", |job, _| V::number_or(job.spec.resources.min_sockets_per_node, "*")).letter('H').json(Number("sockets_per_node")),
    F::new("Cores", "CORES_PER_SOCKET", |job, _| V::number_or(job.spec.resources.min_cores_per_socket, "*")).letter('I').json(Number("cores_per_socket")),
    F::new("Threads", "THREADS_PER_CORE", |job, _| V::number_or(job.spec.resources.threads_per_core, "*")).letter('J').json(Number("threads_per_core")),
    F::new("SCT", "S:C:T", |job, c| {
        let asked = &job.spec.resources;
        let counts = [asked.min_sockets_per_node, asked.min_cores_per_socket, asked.threads_per_core];
        V::word(counts.map(|count| V::number_or(count, "*").to_text(c)).join(":"))
    }).letter('z'),
    F::new("MinMemory", "MIN_MEMORY", |job, _| match facts::memory(job) {
        Memory::PerNode(count) | Memory::PerCpu(count) => V::megabytes(count),
        Memory::PerGpu(_) => V::megabytes(0),
    }).letter('m'),
    F::new("MinMemoryCPU", "MIN_MEMORY_CPU", |job, _| match facts::memory(job) {
        Memory::PerCpu(count) => V::megabytes(count),
        Memory::PerNode(_) | Memory::PerGpu(_) => V::NOT_APPLICABLE,
    }).json(Number("memory_per_cpu")),
    F::new("MinMemoryNode", "MIN_MEMORY_NODE", |job, _| match facts::memory(job) {
        Memory::PerNode(count) => V::megabytes(count),
        Memory::PerCpu(_) | Memory::PerGpu(_) => V::NOT_APPLICABLE,
    }).json(Number("memory_per_node")),
    F::new("MinTmpDisk", "MIN_TMP_DISK", |job, _| {
        V::megabytes(job.spec.resources.tmp_disk_mb.unwrap_or(0))
    }).letter('d').json(Number("minimum_tmp_disk_per_node")),
    F::new("Feature", "FEATURES", |job, _| V::expression(&job.spec.resources.constraint)).letter('f').json(Text("features")),
    F::new("Prefer", "PREFER", |job, _| V::expression(&job.spec.resources.prefer)).json(Text("prefer")),
    F::new("OverSubscribe|Shared", "OVER_SUBSCRIBE", |job, _| V::word(facts::oversubscribe(job))).letter('h'),
    F::new("Contiguous", "CONTIGUOUS", |job, _| V::number(job.spec.resources.contiguous)).letter('O').json(Flag("contiguous")),
    F::new("tres-alloc|tres", "TRES_ALLOC", |job, c| Tres::of_job(job).text(c)),
    F::new("ReqTRES", "REQ_TRES", |job, c| Tres::requested(job).text(c)).json(Text("tres_req_str")),
    F::new("AllocTRES", "ALLOC_TRES", |job, c| Tres::allocated(job).map_or(V::NULL, |tres| tres.text(c))).json(Text("tres_alloc_str")),
];

/// What Drover has no counterpart of.
#[rustfmt::skip]
const ABSENT: &[F] = &[
    F::new("AllocSID", "ALLOC_SID", |_, _| V::Number(0)),
    F::new("AssocID", "ASSOC_ID", |_, _| V::Number(0)).json(Count("association_id")),
    F::new("BoardsPerNode", "BOARDS_PER_NODE", |_, _| V::Number(0)),
    F::new("BurstBuffer", "BURST_BUFFER", |_, _| V::NULL).json(Text("burst_buffer")),
    F::new("BurstBufferState", "BURST_BUFFER_STATE", |_, _| V::NULL).json(Text("burst_buffer_state")),
    F::new("ClusterFeature", "CLUSTER_FEATURES", |_, _| V::NULL).json(Text("cluster_features")),
    F::new("Container", "CONTAINER", |_, _| V::NULL).json(Text("container")),
    F::new("ContainerID", "CONTAINERID", |_, _| V::NULL).json(Text("container_id")),
    F::new("CoreSpec", "CORE_SPEC", |_, _| V::NOT_APPLICABLE).letter('X').json(Count("core_spec")),
    F::new("CronJob", "CRON_JOB", |_, _| V::Absent("No")).json(Text("cron")),
    F::new("DelayBoot", "DELAY_BOOT", |_, _| V::Seconds(0)).json(Number("delay_boot")),
    F::new("Extra", "EXTRA", |_, _| V::NULL).json(Text("extra")),
    F::new("HetJobID|PackJobID", "HET_JOB_ID", |_, _| V::NOT_APPLICABLE).json(Number("het_job_id")),
    F::new("HetJobIDSet|PackJobIDSet", "HET_JOB_ID_SET", |_, _| V::NOT_APPLICABLE).json(Text("het_job_id_set")),
    F::new("HetJobOffset|PackJobOffset", "HET_JOB_OFFSET", |_, _| V::NOT_APPLICABLE).json(Number("het_job_offset")),
    F::new("Licenses", "LICENSES", |job, _| facts::licences(job)).letter('W').json(Text("licenses")),
    F::new("LicensesAlloc", "LICENSES_ALLOC", |job, _| job.run().map_or(V::NULL, |_| facts::licences(job))).json(Text("licenses_allocated")),
    F::new("MCSLabel", "MCSLABEL", |_, _| V::NULL).json(Text("mcs_label")),
    F::new("NTPerBoard", "NTASKS_PER_BOARD", |_, _| V::Number(0)).json(Number("tasks_per_board")),
    F::new("Origin", "ORIGIN", |_, _| V::Absent("NA")).json(Text("federation_origin")),
    F::new("OriginRaw", "ORIGIN_RAW", |_, _| V::Absent("NA")),
    F::new("PreemptTime", "PREEMPT_TIME", |job, _| V::time_or(job.run().and_then(|run| Some(run.preemption?.since)), "N/A")).json(Number("preempt_time")),
    F::new("Profile", "PROFILE", |_, _| V::Absent("NotSet")),
    F::new("Reboot", "REBOOT", |_, _| V::Number(0)).json(Flag("reboot")),
    F::new("Reservation", "RESERVATION", |job, _| V::expression(&job.spec.reservation)).letter('v').json(Text("resv_name")),
    F::new("ResizeTime", "RESIZE_TIME", |_, _| V::NOT_APPLICABLE).json(Number("resize_time")),
    F::new("SchedNodes", "SCHEDNODES", |job, _| {
        let estimate = job.waiting().and_then(|waiting| waiting.estimate.as_ref());
        estimate.map_or(V::NULL, |estimate| V::word(drover_model::hostlist::compress(&estimate.nodes)))
    }).letter('Y').json(Text("scheduled_nodes")),
    F::new("SegmentSize", "SEGMENT_SIZE", |_, _| V::NOT_APPLICABLE).json(Count("segment_size")),
    F::new("SelectJobInfo", "", |_, _| V::BLANK).letter('s'),
    F::new("SiblingsActive", "ACTIVE_SIBLINGS", |_, _| V::Absent("NA")).json(Text("federation_siblings_active")),
    F::new("SiblingsActiveRaw", "ACTIVE_SIBLINGS_RAW", |_, _| V::Absent("NA")),
    F::new("SiblingsViable", "VIABLE_SIBLINGS", |_, _| V::Absent("NA")).json(Text("federation_siblings_viable")),
    F::new("SiblingsViableRaw", "VIABLE_SIBLINGS_RAW", |_, _| V::Absent("NA")),
    F::new("SPerBoard", "SOCKETS_PER_BOARD", |_, _| V::Number(0)).json(Count("sockets_per_board")),
    F::new("system_comment", "SYSTEM_COMMENT", |_, _| V::NULL).json(Text("system_comment")),
    F::new("tres-freq", "TRES_FREQ", |_, _| V::NOT_APPLICABLE).json(Text("tres_freq")),
];
