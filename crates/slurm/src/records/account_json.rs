//! A job and its steps as `sacct --json` nests them.

use drover_model::{Memory, Step, Timestamp, hostlist};
use serde_json::{Value as Json, json};

use super::account::{Account, SACCT};
use super::job_facts as facts;
use super::job_json;
use super::step::layout;
use super::traffic;
use super::tres::Tres;
use crate::output::Context;
use crate::output::json::{self, number};

pub fn job(row: &Account, steps: &[Account], context: &Context) -> Json {
    let job = &*row.job;
    let memory = |megabytes: Option<u64>| number(megabytes.and_then(|count| count.try_into().ok()));
    let (per_cpu, per_node) = match facts::memory(job) {
        Memory::PerCpu(megabytes) => (Some(megabytes), None),
        Memory::PerNode(megabytes) => (None, Some(megabytes)),
        Memory::PerGpu(_) => (None, None),
    };
    let mut object = json::record(row, &SACCT, context);
    object["job_id"] = job.id.0.into();
    object["state"]["current"] = json!([row.code().name()]);
    object["exit_code"] = job_json::exit_code(row.ending().map(|_| row.exit_code()));
    object["derived_exit_code"] = job_json::exit_code(Some(facts::derived_exit_code(job)));
    object["array"] = json!({
        "job_id": job.array.as_ref().map_or(0, |part| part.array.0),
        "task_id": number(job.array_task().map(i64::from)),
        "task": facts::task_list(job, context).filter(|_| job.array_task().is_none()).unwrap_or_default(),
        "limits": {"max": {"running": {"tasks": job.array.as_ref().and_then(|part| part.throttle).unwrap_or(0)}}},
    });
    object["het"] = json!({"job_id": 0, "job_offset": number(None)});
    object["hold"] = job.waiting().is_some_and(|waiting| waiting.hold.is_some()).into();
    object["required"]["memory_per_cpu"] = memory(per_cpu);
    object["required"]["memory_per_node"] = memory(per_node);
    object["tres"] = json!({
        "allocated": Tres::allocated(job).map_or(json!([]), Tres::json),
        "requested": Tres::requested(job).json(),
    });
    add_cpu_times(&mut object["time"], row);
    object["steps"] =
        steps.iter().filter_map(|row| Some(step(row, row.step.as_ref()?, context))).collect();
    object["drover"] = job_json::detail(job);
    object["drover"]["traffic"] = traffic::json(&row.traffic);
    object
}

fn step(row: &Account, step: &Step, context: &Context) -> Json {
    let time = |time: Option<Timestamp>| number(time.map(Timestamp::seconds));
    let [requested, consumed] = row.usage.json();
    let results = step.parts.iter().filter_map(|part| Some((&part.node, part.result.as_ref()?)));
    let tasks = results.flat_map(|(node, result)| {
        result.tasks.iter().map(
            move |task| json!({"rank": task.rank, "node": &**node, "status": task.exit.status()}),
        )
    });
    let mut object = json!({
        "step": {"id": step.key.to_string(), "name": String::from_utf8_lossy(&step.spec.name)},
        "state": [row.code().name()],
        "exit_code": job_json::exit_code(row.ending().map(|_| row.exit_code())),
        "time": {
            "start": time(row.start()),
            "end": time(row.end()),
            "elapsed": row.elapsed(context.now),
            "suspended": row.suspended(context.now),
        },
        "nodes": {
            "count": step.parts.len(),
            "range": hostlist::compress(step.nodes()),
            "list": step.nodes().map(|node| &**node).collect::<Json>(),
        },
        "tasks": {"count": step.task_count()},
        "task": {"distribution": layout(step)},
        "tres": {"requested": requested, "consumed": consumed, "allocated": row.tres().json()},
        "drover": {
            "outcome": row.ending().map(|ending| job_json::outcome(&ending.outcome)),
            "tasks": tasks.collect::<Json>(),
            "traffic": traffic::json(&row.traffic),
        },
    });
    add_cpu_times(&mut object["time"], row);
    object
}

fn add_cpu_times(time: &mut Json, row: &Account) {
    for (name, micros) in
        [("user", row.user_micros), ("system", row.system_micros), ("total", row.cpu_micros())]
    {
        time[name] = json!({"seconds": micros / 1_000_000, "microseconds": micros % 1_000_000});
    }
}
