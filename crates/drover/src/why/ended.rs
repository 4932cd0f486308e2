//! How a job or step ended.

use drover_model::{
    Ending, Escaped, Exit, Job, JobKind, JobState, Outcome, Step, StepId, Timestamp, hostlist,
};

use crate::words::{length, megabytes, moment, user};

/// The rest of a sentence whose subject is the job or step.
pub fn cause(ending: &Ending) -> String {
    interruption(&ending.outcome).unwrap_or_else(|| match (&ending.outcome, ending.exit) {
        (Outcome::Requeued, _) => "was requeued".to_owned(),
        (Outcome::Completed, _) => "completed with exit code 0".to_owned(),
        (_, Exit::Code(code)) => format!("failed with exit code {code}"),
        (_, Exit::Signal(signal)) => {
            format!("was killed by signal {signal}, which Drover did not send to end it")
        }
    })
}

/// None for work that ended by itself, or was requeued on request.
pub fn interruption(outcome: &Outcome) -> Option<String> {
    Some(match outcome {
        Outcome::Completed | Outcome::Failed | Outcome::Requeued => return None,
        Outcome::Cancelled { by_uid } => format!("was cancelled by {}", user(*by_uid)),
        Outcome::Abandoned => "was cancelled because its srun or salloc went away".to_owned(),
        Outcome::JobEnded => "was cancelled because its job ended".to_owned(),
        Outcome::Preempted { by } => format!("was preempted by job {by}"),
        Outcome::TimedOut => "reached its time limit".to_owned(),
        Outcome::MissedDeadline => "was removed because it could not end by its deadline".into(),
        Outcome::DependencyFailed => "was cancelled because its dependency could never hold".into(),
        Outcome::OutOfMemory { node, kill } => format!(
            "ran out of memory on {node}: its limit was {} and its peak {}",
            megabytes(kill.limit_bytes),
            megabytes(kill.peak_bytes)
        ),
        Outcome::LaunchFailed { node, problem } => {
            format!("could not start on {node}: {}", Escaped(problem.as_bytes()))
        }
        Outcome::NodeFailed { node } => format!("was lost with the node {node}"),
    })
}

pub fn details(job: &Job, ending: &Ending, now: Timestamp) -> Vec<String> {
    let at = moment(ending.at);
    let mut lines = vec![match job.run() {
        None => format!("It left the queue at {at}, and never ran."),
        Some(_) => format!(
            "It held {} for {}, until {at}.",
            hostlist::compress(job.nodes()),
            length(job.elapsed(now))
        ),
    }];
    match (&ending.outcome, job.time_limit.seconds()) {
        (Outcome::TimedOut, Some(limit)) => {
            lines.push(format!("Its limit was {}; ask for more with --time.", length(limit)));
        }
        (Outcome::OutOfMemory { .. }, _) => {
            lines.push("Ask for more with --mem or --mem-per-cpu.".to_owned());
        }
        _ => {}
    }
    if let JobState::Completing { still_held, .. } = &job.state {
        lines.push(format!("It still has processes on {}.", hostlist::compress(still_held)));
    }
    lines
}

/// None for a step that only repeats what is said of its job.
pub fn step(job: &Job, step: &Step) -> Option<String> {
    let is_whole_job = step.key.step == StepId::Batch || job.spec.kind == JobKind::OneStep;
    let subject = format!("Step {} ({})", step.key, step.spec.name);
    match &step.ending {
        _ if is_whole_job => None,
        Some(ending) => Some(format!("{subject} {}.", cause(ending))),
        None => Some(format!("{subject} is running on {}.", hostlist::compress(step.nodes()))),
    }
}
