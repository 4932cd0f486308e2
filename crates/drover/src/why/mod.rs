//! `drover why`: a job's state and its cause, in plain sentences.

mod ended;
mod outlook;
mod waiting;

use std::time::SystemTime;

use anyhow::bail;
use drover_client::{Client, Error};
use drover_model::{EventKind, Job, JobRef, JobState, Run, Timestamp, hostlist};
use drover_wire::call::{Explanation, Reply, Request};

use crate::output;
use crate::words::{length, moment, user};

pub fn print(client: &Client, job: JobRef) -> anyhow::Result<()> {
    let Reply::Explanations(explanations) = client.call(Request::Explain(job.clone()))? else {
        bail!(Error::UnexpectedReply);
    };
    if explanations.is_empty() {
        bail!("there is no job {job}; `sacct` lists the jobs that there are");
    }
    let now = SystemTime::now().into();
    let paragraphs: Vec<String> =
        explanations.iter().map(|one| sentences(one, now).join("\n") + "\n").collect();
    output::print(paragraphs.join("\n"))
}

pub fn sentences(explanation: &Explanation, now: Timestamp) -> Vec<String> {
    let job = &explanation.job;
    let subject = format!("Job {} ({})", job.reference(), job.spec.name);
    let mut lines = match &job.state {
        JobState::Pending(wait) => {
            let mut lines =
                vec![format!("{subject} is waiting: {}.", waiting::cause(explanation, wait))];
            lines.extend(waiting::details(explanation, wait, now));
            lines
        }
        JobState::Running(run) => vec![format!("{subject} {}.", progress(job, run, now))],
        JobState::Completing { ending, .. } | JobState::Finished { ending, .. } => {
            let mut lines = vec![format!("{subject} {}.", ended::cause(ending))];
            lines.extend(ended::details(job, ending, now));
            lines
        }
    };
    lines.extend(explanation.steps.iter().filter_map(|step| ended::step(job, step)));
    let latest_save =
        explanation.events.iter().rfind(|event| matches!(event.kind, EventKind::Saved { .. }));
    lines.extend(explanation.events.iter().filter_map(|event| {
        let at = moment(event.at);
        Some(match &event.kind {
            EventKind::Requeued => format!("It was requeued at {at}."),
            EventKind::Ended(drover_model::Outcome::Preempted { .. }) => return None,
            EventKind::Ended(outcome) if event.run.attempt < job.attempt => {
                format!("An earlier run {} at {at}.", ended::interruption(outcome)?)
            }
            EventKind::Paused { node, millis } => format!(
                "It stood frozen for {} seconds until {at}, because {node} could not reach the controller; that does not count against its limit.",
                millis.div_ceil(1000)
            ),
            EventKind::Saved { number } if Some(event) == latest_save => format!("Checkpoint {number} was complete at {at}."),
            EventKind::SaveFailed { number, error } => format!("Save {number} failed at {at} with {error}."),
            EventKind::Restored { number } => format!("It resumed from checkpoint {number} at {at}."),
            EventKind::RestoreFailed { number, error } => format!("Restoring checkpoint {number} failed at {at} with {error}."),
            EventKind::OutOfRestarts { restarts } => format!("At {at} it had had the {} that --max-restarts allows.", output::count(*restarts, "restart")),
            EventKind::Preempted { by } => format!("It was preempted by job {by} at {at}."),
            EventKind::PreemptionOver => format!("There was room for it again at {at}."),
            EventKind::GapClosed => format!("The gap in which it had started early was about to close at {at}."),
            EventKind::Warned { signal } => {
                format!("It was warned of its time limit with signal {signal} at {at}.")
            }
            EventKind::Suspended { by_uid } => format!("{} suspended it at {at}.", user(*by_uid)),
            EventKind::Resumed { by_uid } => format!("{} resumed it at {at}.", user(*by_uid)),
            _ => return None,
        })
    }));
    let is_stopped = job.waiting().is_some_and(|wait| wait.hold.is_some())
        || job.is_finished() && job.code() != drover_model::StateCode::Completed;
    if is_stopped && job.resumption.is_some() {
        lines.push(format!("`scontrol checkpoint restart {}` resumes it, while `drover checkpoints {0}` lists a checkpoint.", job.id));
    }
    lines
}

fn progress(job: &Job, run: &Run, now: Timestamp) -> String {
    let (nodes, elapsed) = (hostlist::compress(job.nodes()), length(job.elapsed(now)));
    if let (Some(preemption), Some(_)) = (run.preemption, run.suspended_since) {
        return format!(
            "is suspended on {nodes} after {elapsed}, to make room for job {}; it goes on when there is room again",
            preemption.by
        );
    } else if let Some(gap) = run.gap {
        return format!(
            "has been running on {nodes} for {elapsed}, in a gap that closes at {}; it will be saved before then, and resume later",
            moment(gap.closes)
        );
    } else if run.suspended_since.is_some() {
        return format!("is suspended on {nodes} after {elapsed}; `scontrol resume` lets it go on");
    }
    match job.limit_expires() {
        None => format!("has been running on {nodes} for {elapsed}, with no time limit"),
        Some(end) => {
            format!("has been running on {nodes} for {elapsed}; its time is up at {}", moment(end))
        }
    }
}
