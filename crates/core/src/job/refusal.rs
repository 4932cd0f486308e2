//! Refusals that name a job.

use std::fmt::Display;

use drover_model::{Job, JobRef, Refusal, RefusalKind};

/// `what` goes on from "job 12".
pub fn refuse<T>(kind: RefusalKind, job: &Job, what: impl Display) -> Result<T, Refusal> {
    Err(kind.because(format!("job {} {what}", job.reference())))
}

pub fn unknown_job(reference: &JobRef) -> Refusal {
    RefusalKind::UnknownJob.because(format!(
        "job {reference} is not in the queue; sacct shows jobs that ended a while ago"
    ))
}
