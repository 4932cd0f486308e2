//! The lines that a supervisor writes to a job's standard error. Tools look for Slurm's phrases.

use std::fmt::Display;
use std::io;

use drover_model::{MemoryKill, Outcome, StepId, StepKey};

pub fn error_line(text: impl Display) -> String {
    format!("slurmstepd: error: {text}")
}

pub fn cancelled(step: StepKey, node: &str, why: &Outcome) -> String {
    let what = match step.step {
        StepId::Batch => format!("JOB {}", step.run.job),
        StepId::Numbered(_) | StepId::Transfer(_) => format!("STEP {step}"),
    };
    let cause = match why {
        Outcome::TimedOut | Outcome::MissedDeadline => " DUE TO TIME LIMIT",
        Outcome::Preempted { .. } => " DUE TO PREEMPTION",
        Outcome::Requeued => " DUE TO JOB REQUEUE",
        Outcome::NodeFailed { .. } => " DUE TO NODE FAILURE",
        _ => "",
    };
    let now = jiff::ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S");
    error_line(format_args!("*** {what} ON {node} CANCELLED AT {now}{cause} ***"))
}

pub fn out_of_memory(step: StepKey, kill: &MemoryKill) -> String {
    let megabytes = |bytes: u64| bytes.saturating_add(1 << 19) >> 20;
    let (limit, peak) = (megabytes(kill.limit_bytes), megabytes(kill.peak_bytes));
    let advice = match peak + peak / 16 < limit || limit == 0 {
        true => "The node itself ran out of memory.",
        false => "Ask for more with --mem or --mem-per-cpu.",
    };
    error_line(format_args!(
        "Detected an oom_kill event in StepId={step}. Some of the step tasks have been OOM Killed: \
         the memory limit is {limit} MB and the peak was {peak} MB. {advice}"
    ))
}

/// The words for the `detail` of a child's report.
pub fn cause(detail: i32) -> String {
    if detail < 0 {
        return format!("it ended with status {}", detail.unsigned_abs());
    }
    let text = io::Error::from_raw_os_error(detail).to_string();
    text.split_once(" (os error").map_or(text.clone(), |(words, _)| words.to_owned())
}
