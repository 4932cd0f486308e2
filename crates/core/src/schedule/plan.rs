//! What one pass of the scheduler decides.

use std::collections::HashMap;

use drover_model::{Estimate, JobId, TimeLimit, Timestamp, WaitReason};

use super::Portion;
use super::standing::Terms;

#[derive(Default)]
pub struct Plan {
    pub starts: Vec<Start>,
    pub victims: Vec<Victim>,
    /// Jobs that preemption suspended, for which there is room again.
    pub resumptions: Vec<JobId>,
    /// Why each job that was looked at has to wait.
    pub waits: HashMap<JobId, WaitReason>,
    /// The jobs that no later one may delay, each with its turn among them.
    pub reserved: HashMap<JobId, usize>,
    /// The first of them to wait for nodes.
    pub first_in_line: Option<JobId>,
    pub bookings: HashMap<JobId, Estimate>,
    pub is_congested: bool,
    /// When time alone may let a job start.
    pub revisit: Option<Timestamp>,
    /// The pass stopped at its bound on starts, and says nothing of the jobs that are left.
    pub is_partial: bool,
    /// The pass stopped early because no CPU is to be had, and no job can preempt.
    pub is_saturated: bool,
    pub work: SchedulerWork,
}

/// What passes have done, for the statistics.
#[derive(Debug, Clone, Copy, Default)]
pub struct SchedulerWork {
    /// Jobs looked at.
    pub depth: u64,
    /// Jobs started ahead of one that waits.
    pub backfilled: u64,
    pub queue_length: u64,
}

pub struct Start {
    pub job: JobId,
    pub partition: String,
    pub time_limit: TimeLimit,
    /// If the job has its nodes only until then.
    pub gap_closes: Option<Timestamp>,
    pub portions: Vec<Portion>,
}

pub struct Victim {
    pub job: JobId,
    pub by: JobId,
    pub terms: Terms,
}

impl Plan {
    pub fn reserve(&mut self, job: JobId) {
        let turn = self.reserved.len();
        self.reserved.entry(job).or_insert(turn);
    }
}
