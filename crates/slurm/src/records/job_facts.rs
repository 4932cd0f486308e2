//! Facts about a job that take more than one look at its record.

use std::fmt::Write;
use std::os::unix::ffi::OsStringExt;

use drover_model::file_pattern::{self, Place};
use drover_model::{
    Condition, DependencyEvent, Exclusive, IndexSet, Job, JobKind, JobState, MailEvent, Memory,
    NodeName, Progress, StateCode, StepId, Timestamp, WaitReason,
};

use super::state::{self, ExitCode};
use crate::output::{Context, Value};

/// Whether the record prints as a list of array tasks. Slurm does so even for a lone task, until
/// it or a sibling has been scheduled.
fn is_unsplit(job: &Job, context: &Context) -> bool {
    let Some(part) = &job.array else { return false };
    let untouched = job.id == part.array && job.run().is_none() && job.attempt == 0;
    let held = job.waiting().is_some_and(|waiting| waiting.hold.is_some());
    part.tasks.len() > 1 || (untouched && (part.extent.count == 1 || held) && !context.single_tasks)
}

/// `3`, or `1-4,7%2`.
pub fn task_list(job: &Job, context: &Context) -> Option<String> {
    let part = job.array.as_ref()?;
    let tasks = &part.tasks;
    // Slurm writes a stride, as in `0-20:2`, only for a list that is both long and wide.
    let strided = tasks.len() > 5 && tasks.last()? - tasks.first()? > 10;
    let mut list = if strided { tasks.to_string() } else { tasks.ranges().to_string() };
    if let Some(longest) = context.longest_index_list.filter(|&longest| list.len() > longest) {
        list.truncate(longest.saturating_sub(3));
        list.push_str("...");
    }
    if let Some(throttle) = part.throttle.filter(|_| is_unsplit(job, context)) {
        let _ = write!(list, "%{throttle}");
    }
    Some(list)
}

/// `12`, `12_3` or `12_[4-9%2]`.
pub fn display_id(job: &Job, context: &Context) -> String {
    match task_list(job, context) {
        None => job.id.to_string(),
        Some(list) if is_unsplit(job, context) => format!("{}_[{list}]", job.family()),
        Some(task) => format!("{}_{task}", job.family()),
    }
}

pub fn first_task(job: &Job) -> u32 {
    job.array.as_ref().and_then(|part| part.tasks.first()).unwrap_or(0)
}

/// Sorts as the displayed ids read: by array, then by index.
pub fn id_rank(job: &Job) -> i128 {
    i128::from(job.family().0) << 24 | i128::from(first_task(job))
}

/// One record for each task that `job` stands for, made as they are needed.
pub fn each_task(job: Job) -> Box<dyn Iterator<Item = Job>> {
    let Some(part) = job.array.as_ref().filter(|part| part.tasks.len() > 1) else {
        return Box::new(std::iter::once(job));
    };
    let indices: Vec<u32> = part.tasks.iter().collect();
    let mut pattern = job;
    Box::new(indices.into_iter().map(move |index| {
        if let Some(part) = &mut pattern.array {
            part.tasks = IndexSet::single(index);
        }
        pattern.clone()
    }))
}

/// A job that is completing holds only the nodes that are not yet clear.
pub fn held_nodes(job: &Job) -> Vec<&NodeName> {
    match &job.state {
        JobState::Completing { still_held, .. } => still_held.iter().collect(),
        _ => job.nodes().collect(),
    }
}

pub fn node_count(job: &Job) -> usize {
    match &job.state {
        JobState::Completing { still_held, .. } => still_held.len(),
        _ => job.run().map_or(job.needs.nodes as usize, |run| run.allocation.len()),
    }
}

/// The nodes, or in brackets why it has none.
pub fn nodes_or_reason(job: &Job) -> Value<'_> {
    use StateCode::{Deadline, Failed, OutOfMemory, Pending, Timeout};
    match (job.waiting().map(|waiting| &waiting.reason), job.code()) {
        (Some(WaitReason::NodesUnavailable(nodes)), _) if !nodes.is_empty() => {
            let nodes = drover_model::hostlist::compress(nodes);
            Value::word(format!("({}, UnavailableNodes:{nodes})", state::reason(job)))
        }
        (Some(WaitReason::NodesReserved { is_maintenance, .. }), _) => {
            let why = match is_maintenance {
                true => "Reserved for maintenance",
                false => "May be reserved for other job",
            };
            Value::word(format!("({}, {why})", state::reason(job)))
        }
        (_, Pending | Failed | Timeout | OutOfMemory | Deadline) => {
            Value::word(["(", state::reason(job), ")"].concat())
        }
        _ => Value::hosts(held_nodes(job)),
    }
}

pub fn licences<'a>(job: &Job) -> Value<'a> {
    drover_model::Licence::list(&job.spec.licences).map_or(Value::NULL, Value::word)
}

pub fn task_count(job: &Job) -> u32 {
    job.run().map_or(job.needs.tasks, |run| run.allocation.iter().map(|share| share.tasks).sum())
}

pub fn min_cpus_per_node(job: &Job) -> u32 {
    let asked = &job.spec.resources;
    let for_tasks =
        asked.cpus_per_task.unwrap_or(1).saturating_mul(asked.tasks_per_node.unwrap_or(1));
    for_tasks.max(asked.min_cpus_per_node.unwrap_or(1))
}

/// What it asked for, or the default that it gets.
pub fn memory(job: &Job) -> Memory {
    let default = job.needs.default_memory_per_cpu_mb.map(Memory::PerCpu);
    let even_share = || Memory::PerCpu(job.needs.memory_mb / u64::from(job.needs.cpus.max(1)));
    job.spec.resources.memory.or(default).unwrap_or_else(even_share)
}

/// When it started, is expected to, or may at the earliest.
pub fn start_time(job: &Job, now: Timestamp) -> Option<Timestamp> {
    match (job.run(), job.waiting()) {
        (Some(run), _) => Some(run.started),
        (_, Some(waiting)) => {
            let estimate = waiting.estimate.as_ref().map(|estimate| estimate.at.max(now));
            estimate.or(waiting.not_before.filter(|&time| time > now))
        }
        _ => job.ending().map(|ending| ending.at),
    }
}

/// When it ended, or when its limit will end it.
pub fn end_time<'a>(job: &Job, context: &Context) -> Value<'a> {
    let expected = || Some(start_time(job, context.now)?.plus_seconds(job.time_limit.seconds()?));
    let end = job.ending().map(|ending| ending.at).or(job.limit_expires()).or_else(expected);
    Value::time_or(end, start_time(job, context.now).map_or("N/A", |_| "NONE"))
}

pub fn eligible_time(job: &Job) -> Option<Timestamp> {
    job.eligible.or(job
        .waiting()
        .filter(|waiting| waiting.hold.is_none())
        .and_then(|waiting| waiting.not_before))
}

pub fn time_left<'a>(job: &Job, context: &Context) -> Value<'a> {
    match Value::limit(job.time_limit) {
        Value::Seconds(limit) => Value::Seconds(limit.saturating_sub(job.elapsed(context.now))),
        unlimited => unlimited,
    }
}

pub fn exit_code(job: &Job) -> ExitCode {
    job.ending().map(|ending| ExitCode::of(&ending.outcome, ending.exit)).unwrap_or_default()
}

pub fn derived_exit_code(job: &Job) -> ExitCode {
    job.run().map(|run| run.derived_exit.into()).unwrap_or_default()
}

pub fn oversubscribe(job: &Job) -> &'static str {
    match job.spec.resources.exclusive {
        None => "OK",
        Some(Exclusive::Node) => "NO",
        Some(Exclusive::User) => "USER",
    }
}

/// The conditions that still keep it waiting: `afterok:7(unfulfilled)`.
pub fn dependency<'a>(job: &Job, context: &Context) -> Value<'a> {
    let Some(waiting) = job.waiting() else { return Value::NULL };
    let dependency = &job.spec.dependency;
    let describe = |((condition, progress), position): ((&Condition, &Progress), u32)| {
        let verdict = match progress {
            Progress::Fulfilled => return None,
            Progress::FulfilledAt(time) if *time <= context.now => return None,
            Progress::Never => "failed",
            _ => "unfulfilled",
        };
        let is_array = waiting.on_arrays.binary_search(&position).is_ok();
        Some(format!("{}({verdict})", condition_text(condition, is_array)))
    };
    let open: Vec<String> =
        dependency.conditions.iter().zip(&waiting.progress).zip(0..).filter_map(describe).collect();
    if open.is_empty() || (dependency.any && open.len() < dependency.conditions.len()) {
        return Value::NULL;
    }
    Value::word(open.join(if dependency.any { "?" } else { "," }))
}

fn condition_text(condition: &Condition, is_array: bool) -> String {
    let Condition::On { job, event } = condition else { return "singleton".to_owned() };
    let job = if is_array { format!("{job}_*") } else { job.to_string() };
    match event {
        DependencyEvent::Started { delay: 0 } => format!("after:{job}"),
        DependencyEvent::Started { delay } => format!("after:{job}+{}", delay.div_ceil(60)),
        DependencyEvent::Ended => format!("afterany:{job}"),
        DependencyEvent::Succeeded => format!("afterok:{job}"),
        DependencyEvent::Failed => format!("afternotok:{job}"),
        DependencyEvent::CorrespondingSucceeded => format!("aftercorr:{job}"),
    }
}

pub fn mail_types<'a>(job: &Job) -> Value<'a> {
    let name = |event: &MailEvent| match event {
        MailEvent::Begin => "BEGIN".to_owned(),
        MailEvent::End => "END".to_owned(),
        MailEvent::Fail => "FAIL".to_owned(),
        MailEvent::Requeue => "REQUEUE".to_owned(),
        MailEvent::InvalidDependency => "INVALID_DEPEND".to_owned(),
        MailEvent::TimeLimit => "TIME_LIMIT".to_owned(),
        MailEvent::TimeLimitPercent(percent) => format!("TIME_LIMIT_{percent}"),
        MailEvent::ArrayTasks => "ARRAY_TASKS".to_owned(),
    };
    match &job.spec.mail[..] {
        [] => Value::NULL,
        events => Value::word(events.iter().map(name).collect::<Vec<_>>().join(",")),
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Stream {
    In,
    Out,
    Error,
}

/// The absolute path of a batch script's stream, with a user's `%` patterns replaced if `expanded`.
pub fn stream_path<'a>(job: &Job, stream: Stream, expanded: bool) -> Value<'a> {
    if job.spec.kind != JobKind::Batch {
        return Value::BLANK;
    }
    let named = match stream {
        Stream::In => Some(job.spec.stdin.clone().unwrap_or_else(|| "/dev/null".into())),
        Stream::Out => job.spec.stdout.clone(),
        Stream::Error => job.spec.stderr.clone().or_else(|| job.spec.stdout.clone()),
    };
    let expanded = expanded || named.is_none();
    let pattern = named.unwrap_or_else(|| file_pattern::batch_output(job));
    let node = job.nodes().next().map_or("%N", |node| node);
    let place = Place { step: StepId::Batch, node, node_id: 0, rank: 0 };
    let name = if expanded { file_pattern::expand(&pattern, job, place) } else { pattern };
    Value::Text(job.spec.work_dir.as_path().join(name.as_path()).into_os_string().into_vec().into())
}

/// As [`Job::elapsed`], to the millisecond.
pub fn elapsed_millis(job: &Job, now: Timestamp) -> u64 {
    let Some(run) = job.run() else { return 0 };
    let until = run.suspended_since.or(job.ending().map(|ending| ending.at)).unwrap_or(now);
    until.millis_since(run.started).saturating_sub(run.suspended_millis)
}
