//! What only the JSON of a job holds: Slurm's nested objects, and Drover's own detail.

use drover_model::{Exclusive, Job, NodeShare, Outcome, WaitReason};
use serde_json::{Value as Json, json};

use super::job_facts::{self as facts, Stream};
use super::state::ExitCode;
use super::tres::Tres;
use crate::output::json::Key::{Count, Flag, List, Number, Text};
use crate::output::json::number;
use crate::output::{Field, Value as V};

type F = Field<Job>;

#[rustfmt::skip]
pub const FIELDS: &[F] = &[
    F::json_only(Number("array_job_id"), |job, _| V::number(job.array.as_ref().map_or(0, |part| part.array.0))),
    F::json_only(Number("array_task_id"), |job, _| V::number_or(job.array_task(), "")),
    F::json_only(Text("array_task_string"), |job, c| {
        facts::task_list(job, c).filter(|_| job.array_task().is_none()).map_or(V::BLANK, V::word)
    }),
    F::json_only(Count("step_id.job_id"), |job, _| V::number(job.id.0)),
    F::json_only(Text("exit_code"), |job, _| V::Tree(exit_code(job.ending().map(|_| facts::exit_code(job))))),
    F::json_only(Text("derived_exit_code"), |job, _| V::Tree(exit_code(Some(facts::derived_exit_code(job))))),
    F::json_only(Flag("hold"), |job, _| V::number(job.waiting().is_some_and(|waiting| waiting.hold.is_some()))),
    F::json_only(List("shared"), |job, _| match job.spec.resources.exclusive {
        None => V::BLANK,
        Some(Exclusive::Node) => V::word("none"),
        Some(Exclusive::User) => V::word("user"),
    }),
    F::json_only(List("flags"), |_, _| V::BLANK),
    F::json_only(Text("state_description"), |_, _| V::BLANK),
    F::json_only(Text("standard_input"), |job, _| facts::stream_path(job, Stream::In, false)),
    F::json_only(Text("standard_output"), |job, _| facts::stream_path(job, Stream::Out, false)),
    F::json_only(Text("standard_error"), |job, _| facts::stream_path(job, Stream::Error, false)),
    F::json_only(Text("job_resources"), |job, _| V::Tree(resources(job))),
    F::json_only(Text("drover"), |job, _| V::Tree(detail(job))),
];

/// None for work that has not ended.
pub fn exit_code(code: Option<ExitCode>) -> Json {
    let (status, returned, signal) = match code {
        None => ("PENDING", None, None),
        Some(ExitCode { status: 0, signal: 0 }) => ("SUCCESS", Some(0), None),
        Some(ExitCode { status, signal: 0 }) => ("ERROR", Some(status), None),
        Some(ExitCode { signal, .. }) => ("SIGNALED", None, Some(signal)),
    };
    let name = signal.and_then(crate::values::signal::name).unwrap_or_default();
    json!({
        "status": [status],
        "return_code": number(returned.map(i64::from)),
        "signal": {"id": number(signal.map(i64::from)), "name": name},
    })
}

fn resources(job: &Job) -> Json {
    let Some(tres) = Tres::allocated(job) else { return json!({}) };
    let node = |(index, share): (usize, &NodeShare)| {
        json!({
            "index": index,
            "name": &*share.node,
            "cpus": {"count": share.cpus.len(), "used": 0},
            "memory": {"used": 0, "allocated": share.memory_mb},
            "sockets": sockets(share),
        })
    };
    json!({
        "select_type": ["CORE", "MEMORY"],
        "nodes": {
            "count": tres.nodes,
            "select_type": ["ONE_ROW"],
            "list": drover_model::hostlist::compress(job.nodes()),
            "whole": job.spec.resources.exclusive == Some(Exclusive::Node),
            "allocation": job.allocation().iter().enumerate().map(node).collect::<Json>(),
        },
        "cpus": tres.cpus,
        "threads_per_core": number(job.spec.resources.threads_per_core.map(i64::from)),
    })
}

fn sockets(share: &NodeShare) -> Json {
    let topology = share.topology;
    let core = |socket: u32, index: u32| {
        let first_cpu = (socket * topology.cores_per_socket + index) * topology.threads_per_core;
        let status = if share.cpus.contains(first_cpu) { "ALLOCATED" } else { "UNALLOCATED" };
        json!({"index": index, "status": [status]})
    };
    let socket = |socket| {
        let cores: Json = (0..topology.cores_per_socket).map(|index| core(socket, index)).collect();
        json!({"index": socket, "cores": cores})
    };
    (0..topology.sockets).map(socket).collect()
}

/// What Slurm's states and reason codes have no room for.
pub fn detail(job: &Job) -> Json {
    let waiting = job.waiting().map(|waiting| match &waiting.reason {
        WaitReason::Priority { behind } => json!({"behind_job": behind.map(|job| job.0)}),
        WaitReason::NodesUnavailable(nodes) => {
            json!({"unavailable_nodes": nodes.iter().map(|node| &**node).collect::<Json>()})
        }
        WaitReason::Licences(name) => json!({"licence": name}),
        WaitReason::Reservation(reservation) | WaitReason::NodesReserved { reservation, .. } => {
            json!({"reservation": reservation})
        }
        _ => json!({}),
    });
    json!({
        "attempt": job.attempt,
        "time_limit_seconds": job.time_limit.seconds(),
        "waiting": waiting,
        "outcome": job.ending().map(|ending| outcome(&ending.outcome)),
    })
}

pub fn outcome(outcome: &Outcome) -> Json {
    match outcome {
        Outcome::Completed => json!({"kind": "completed"}),
        Outcome::Failed => json!({"kind": "failed"}),
        Outcome::Cancelled { by_uid } => json!({"kind": "cancelled", "by_uid": by_uid}),
        Outcome::Abandoned => json!({"kind": "abandoned"}),
        Outcome::JobEnded => json!({"kind": "job_ended"}),
        Outcome::TimedOut => json!({"kind": "timed_out"}),
        Outcome::MissedDeadline => json!({"kind": "missed_deadline"}),
        Outcome::DependencyFailed => json!({"kind": "dependency_failed"}),
        Outcome::OutOfMemory { node, kill } => json!({
            "kind": "out_of_memory",
            "node": &**node,
            "limit_bytes": kill.limit_bytes,
            "peak_bytes": kill.peak_bytes,
        }),
        Outcome::LaunchFailed { node, problem } => {
            json!({"kind": "launch_failed", "node": &**node, "problem": problem})
        }
        Outcome::NodeFailed { node } => json!({"kind": "node_failed", "node": &**node}),
        Outcome::Preempted { by } => json!({"kind": "preempted", "by_job": by.0}),
        Outcome::Requeued => json!({"kind": "requeued"}),
    }
}
