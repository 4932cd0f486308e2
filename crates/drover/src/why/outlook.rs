//! What is in a waiting job's way, when it should start, and what would start it sooner.

use drover_model::{
    Demand, Escaped, Job, Outlook, Remedy, TimeLimit, Timestamp, WaitReason, hostlist,
};
use drover_wire::call::Explanation;

use crate::output::count;
use crate::words::{length, moment};

pub fn sentences(explanation: &Explanation, reason: &WaitReason, now: Timestamp) -> Vec<String> {
    let Explanation { job, outlook, in_the_way, outages, .. } = explanation;
    let mut lines = vec![format!(
        "It needs {} of partition {}.",
        amounts(Demand::of(job), &count(job.needs.nodes, "node")),
        job.partitions().join(" or ")
    )];
    lines.extend(patience(job, now));
    lines.extend(outages.iter().map(|(node, outage)| match outage {
        Some(outage) => format!(
            "Node {node} has been out since {}: {}.",
            moment(outage.since),
            Escaped(&outage.reason)
        ),
        None => format!("Node {node} is not responding."),
    }));
    let has_network = |job: &Job| job.run().is_some_and(|run| run.network.is_some());
    let matters = |job: &&Job| *reason != WaitReason::Windows || has_network(job);
    lines.extend(in_the_way.iter().filter(matters).map(obstacle));
    let awaits_jobs = !matches!(
        reason,
        WaitReason::NodesUnavailable(_) | WaitReason::BadConstraints | WaitReason::Limit(_)
    );
    lines.extend(awaits_jobs.then(|| start(job, outlook, in_the_way, now)));
    lines.extend(outlook.remedies.iter().map(|own| remedy(job, own)));
    lines
}

fn patience(job: &Job, now: Timestamp) -> Option<String> {
    let bound = job.spec.resources.switches.filter(|bound| bound.leaves < job.needs.nodes)?;
    let until = job.eligible?.plus_seconds(bound.wait?.into());
    (now < until).then(|| {
        format!("Until {} its --switches keeps it to {} of the switch tree's leaves, if there is a tree; then any nodes will do.", moment(until), bound.leaves)
    })
}

fn amounts(demand: Demand, nodes: &str) -> String {
    let gpus =
        if demand.gpus > 0 { format!(", {}", count(demand.gpus, "GPU")) } else { String::new() };
    format!("{}{gpus} and {} MB on {nodes}", count(demand.cpus, "CPU"), demand.memory_mb)
}

fn obstacle(job: &Job) -> String {
    let subject = format!(
        "Job {} ({}) of {}",
        job.reference(),
        job.spec.name,
        Escaped(job.owner.name.as_bytes())
    );
    let Some(run) = job.run() else {
        let needs = amounts(Demand::of(job), &count(job.needs.nodes, "node"));
        return format!("{subject} is ahead of it, and waits for {needs}.");
    };
    let ends = [job.limit_expires(), run.gap.map(|gap| gap.closes)].into_iter().flatten().min();
    let until = match (ends, run.preemption) {
        _ if job.ending().is_some() => "and is ending".to_owned(),
        _ if run.suspended_since.is_some() => "and is suspended".to_owned(),
        (_, Some(preemption)) => format!("and is being preempted for job {}", preemption.by),
        (Some(end), None) => format!("until {} at the latest", moment(end)),
        (None, None) => "with no time limit".to_owned(),
    };
    let licences =
        job.spec.licences.iter().map(|own| format!("{} of the licence {}, ", own.count, own.name));
    let holds = amounts(Demand::of(job), &hostlist::compress(job.nodes()));
    format!("{subject} holds {}{holds}, {until}.", licences.collect::<String>())
}

fn start(job: &Job, outlook: &Outlook, in_the_way: &[Job], now: Timestamp) -> String {
    let Some(estimate) = &outlook.estimate else {
        return match in_the_way.iter().any(|job| job.time_limit.seconds().is_none()) {
            true => "Its start cannot be foreseen, because a job in its way has no time limit.",
            false => "Its start cannot be foreseen yet.",
        }
        .to_owned();
    };
    let (at, nodes) = (moment(estimate.at), hostlist::compress(&estimate.nodes));
    let delay = length(estimate.at.seconds_since(now));
    let least = job.spec.time_min.unwrap_or(job.time_limit).seconds().unwrap_or(1);
    if let Some(deadline) = job.spec.deadline.filter(|&own| own < estimate.at.plus_seconds(least)) {
        return format!(
            "If the jobs ahead run to their limits there is no room until {at}, which is too late for its deadline of {}.",
            moment(deadline)
        );
    }
    match outlook.is_reserved {
        true => {
            format!("It should start on {nodes} by {at}, in {delay}; no later job may delay it.")
        }
        false => format!(
            "It should start on {nodes} at about {at}, in {delay}, if the jobs ahead run to their limits."
        ),
    }
}

fn remedy(job: &Job, remedy: &Remedy) -> String {
    let (change, setting) = match remedy {
        Remedy::TimeLimit(seconds) => {
            let mut setting = format!("TimeLimit={}", seconds / 60);
            if job.spec.time_min > Some(TimeLimit::Seconds(*seconds)) {
                setting += &format!(" TimeMin={}", seconds / 60);
            }
            (format!("a time limit of {}", length(*seconds)), setting)
        }
        Remedy::Partition(name) => (format!("partition {name}"), format!("Partition={name}")),
        Remedy::Nodes(nodes) => (count(*nodes, "node"), format!("NumNodes={nodes}")),
        Remedy::Tasks(tasks) => (count(*tasks, "task"), format!("NumTasks={tasks}")),
        Remedy::CpusPerTask(cpus) => {
            (format!("{} a task", count(*cpus, "CPU")), format!("CPUsPerTask={cpus}"))
        }
        Remedy::MemoryPerNode(size) => {
            (format!("{size} MB a node"), format!("MinMemoryNode={size}"))
        }
    };
    let id = if job.array_task().is_some() {
        job.reference().to_string()
    } else {
        job.family().to_string()
    };
    format!("With {change} it would start now: `scontrol update JobId={id} {setting}`.")
}
