//! Jobs in a listing that were asked for just as the one before them was. The tasks of an array
//! are such, and so are the jobs of a loop. They share their specification, on the way and in
//! the command's memory.

use drover_model::{ArrayPart, Job, JobId, JobState, Needs, RunId, TimeLimit, Timestamp};
use minicbor::{CborLen, Decode, Encode};

/// All that a job does not have in common with its elder.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Sibling {
    #[n(0)]
    id: JobId,
    #[n(1)]
    attempt: u32,
    #[n(2)]
    array: Option<ArrayPart>,
    #[n(3)]
    submitted: Timestamp,
    #[n(4)]
    eligible: Option<Timestamp>,
    #[n(5)]
    priority: u32,
    #[n(6)]
    time_limit: TimeLimit,
    #[n(7)]
    needs: Needs,
    #[n(8)]
    state: JobState,
}

pub fn are_siblings(elder: &Job, job: &Job) -> bool {
    (&elder.spec, &elder.owner, elder.payload, &elder.step, &elder.resumption)
        == (&job.spec, &job.owner, job.payload, &job.step, &job.resumption)
}

impl From<Job> for Sibling {
    fn from(job: Job) -> Self {
        let Job {
            id, attempt, array, submitted, eligible, priority, time_limit, needs, state, ..
        } = job;
        Self { id, attempt, array, submitted, eligible, priority, time_limit, needs, state }
    }
}

impl Sibling {
    pub fn run_id(&self) -> RunId {
        RunId { job: self.id, attempt: self.attempt }
    }

    pub fn into_job(self, elder: &Job) -> Job {
        let Self { id, attempt, array, submitted, eligible, priority, time_limit, needs, state } =
            self;
        Job {
            id,
            attempt,
            array,
            submitted,
            eligible,
            priority,
            time_limit,
            needs,
            state,
            spec: elder.spec.clone(),
            owner: elder.owner.clone(),
            payload: elder.payload,
            step: elder.step.clone(),
            resumption: elder.resumption.clone(),
        }
    }
}
