//! Why a job has not started.

use drover_model::{
    Condition, DependencyEvent, EventKind, Hold, Job, Progress, Timestamp, WaitReason, Waiting,
    hostlist,
};
use drover_wire::call::Explanation;

use crate::output::count;
use crate::words::{length, moment, user};

pub fn cause(explanation: &Explanation, wait: &Waiting) -> String {
    let job = &explanation.job;
    let partition = job.partitions().join(",");
    match &wait.reason {
        WaitReason::None => "it is about to be scheduled".to_owned(),
        WaitReason::Held(hold) => held(explanation, *hold),
        WaitReason::Dependency => "it depends on other jobs".to_owned(),
        WaitReason::DependencyNeverSatisfied => {
            "its dependency can never hold; cancel it, or change that with `scontrol update`".into()
        }
        WaitReason::BeginTime => match wait.not_before {
            Some(time) => format!("it may not begin before {}", moment(time)),
            None => "its begin time has not come".to_owned(),
        },
        WaitReason::ArrayThrottle => {
            let most = job.array.as_ref().and_then(|part| part.throttle).unwrap_or_default();
            format!("its array may run only {} at a time", count(most, "task"))
        }
        WaitReason::Resources => "it is next in line, but the resources it needs are in use".into(),
        WaitReason::Preempting => "running jobs are being preempted to make room for it".into(),
        WaitReason::Windows => {
            "no window is free for its private network; `drover switch` shows who holds them".into()
        }
        WaitReason::Priority { behind: Some(first) } => {
            format!("job {first} is ahead of it in line")
        }
        WaitReason::Priority { behind: None } => "other jobs are ahead of it in line".to_owned(),
        WaitReason::NodesUnavailable(nodes) => format!(
            "it needs nodes that are drained, down or not responding ({}); `sinfo -R` says why",
            hostlist::compress(nodes)
        ),
        WaitReason::Licences(name) => format!("too few {name} licences are free"),
        WaitReason::Reservation(name) => {
            format!("its reservation {name} has not begun, or has too little time left")
        }
        WaitReason::NodesReserved { reservation, .. } => {
            format!("it could not end before reservation {reservation} takes nodes that it needs")
        }
        WaitReason::Limit(reached) => reached.rule(),
        WaitReason::PartitionDown => format!("partition {partition} is down and starts no jobs"),
        WaitReason::PartitionInactive => format!("partition {partition} is inactive"),
        WaitReason::PartitionTimeLimit => format!(
            "its time limit is above that of partition {partition}; lower it with `scontrol update`"
        ),
        WaitReason::BadConstraints => {
            "the cluster has changed since it was submitted, and no nodes can meet its request"
                .into()
        }
    }
}

fn held(explanation: &Explanation, hold: Hold) -> String {
    let holder = explanation.events.iter().rev().find_map(|event| match event.kind {
        EventKind::Held { by_uid } => Some(user(by_uid)),
        _ => None,
    });
    let by = holder.map(|name| format!(" by {name}")).unwrap_or_default();
    let release = format!("`scontrol release {}`", explanation.job.family());
    match hold {
        Hold::User => format!("it is held{by}; {release} lets it go"),
        Hold::Admin => format!("it is held{by}; an administrator's {release} lets it go"),
        Hold::ReservationGone => {
            format!("it is held, because its reservation is gone; {release} lets it run without")
        }
        Hold::Requeue if last_restore_failed(explanation) => {
            format!("it is held, because it could not be restored; {release} tries again")
        }
        Hold::Requeue => format!(
            "it was held when it was requeued, because a prolog failed, its node was lost while it might still be running, or it lost its node too often; {release} lets it go"
        ),
    }
}

fn last_restore_failed(Explanation { job, events, .. }: &Explanation) -> bool {
    events.iter().any(|event| {
        matches!(event.kind, EventKind::RestoreFailed { .. })
            && event.run.attempt + 1 == job.attempt
    })
}

pub fn details(explanation: &Explanation, wait: &Waiting, now: Timestamp) -> Vec<String> {
    let outlook = || super::outlook::sentences(explanation, &wait.reason, now);
    match &wait.reason {
        WaitReason::Dependency | WaitReason::DependencyNeverSatisfied => {
            conditions(&explanation.job, wait)
        }
        WaitReason::Limit(reached) => reached.details().into_iter().chain(outlook()).collect(),
        WaitReason::None
        | WaitReason::Held(_)
        | WaitReason::BeginTime
        | WaitReason::ArrayThrottle => Vec::new(),
        _ => outlook(),
    }
}

fn conditions(job: &Job, wait: &Waiting) -> Vec<String> {
    let dependency = &job.spec.dependency;
    let unmet =
        dependency.conditions.iter().zip(&wait.progress).filter_map(|(condition, progress)| {
            let wanted = wanted(condition);
            match progress {
                Progress::Fulfilled => None,
                Progress::Never => Some(format!("It needs {wanted}, which can no longer happen.")),
                Progress::FulfilledAt(time) => {
                    Some(format!("It needs {wanted}, which holds from {}.", moment(*time)))
                }
                Progress::Unfulfilled | Progress::FailureSeen => {
                    Some(format!("It needs {wanted}."))
                }
            }
        });
    let mut lines: Vec<String> = unmet.collect();
    if dependency.any && lines.len() > 1 {
        lines.push("Any one of these will do.".to_owned());
    }
    lines
}

fn wanted(condition: &Condition) -> String {
    let Condition::On { job, event } = condition else {
        return "its owner's earlier jobs of the same name to end".to_owned();
    };
    match event {
        DependencyEvent::Started { delay: 0 } => format!("job {job} to start"),
        DependencyEvent::Started { delay } => {
            format!("{} to pass after job {job} starts", length(*delay))
        }
        DependencyEvent::Ended => format!("job {job} to end"),
        DependencyEvent::Succeeded => format!("job {job} to succeed"),
        DependencyEvent::Failed => format!("job {job} to fail"),
        DependencyEvent::CorrespondingSucceeded => {
            format!("the task with its own index in array {job} to succeed")
        }
    }
}
