//! How waiting jobs are scheduled, and what the scheduler does to running ones and expects.

use minicbor::{CborLen, Decode, Encode};

use crate::{JobId, NodeName, Outcome, PreemptMode, Requeue, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct SchedulingSettings {
    #[n(0)]
    pub policy: SchedulingPolicy,
    /// Whether a job that can be saved may start in a gap that is shorter than its limit.
    #[n(1)]
    pub fills_gaps: bool,
    /// The least seconds that are allowed for a save before a job must be off its nodes.
    #[n(2)]
    pub save_time: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum SchedulingPolicy {
    /// As `Easy`, and a congested queue favours short jobs.
    #[n(0)]
    Backfill,
    /// Later jobs are tried in order, and start if they delay no job that is first in line.
    #[n(1)]
    Easy,
    /// No job starts on a node that an earlier one waits for.
    #[n(2)]
    InOrder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct PartitionPreemption {
    /// Jobs of a higher tier come first, and may preempt this partition's.
    #[n(0)]
    pub tier: u16,
    /// What is done to this partition's jobs when they are preempted.
    #[n(1)]
    pub mode: PreemptMode,
    /// Seconds for which they run on once they are chosen.
    #[n(2)]
    pub grace_time: u32,
}

/// A running job has been chosen to make room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Preemption {
    #[n(0)]
    pub by: JobId,
    /// For a job that can be saved, what is done if the save fails.
    #[n(1)]
    pub mode: PreemptMode,
    #[n(2)]
    pub since: Timestamp,
    /// The end of its grace.
    #[n(3)]
    pub until: Timestamp,
    /// Its processes were told to end, so their ending does not mean that its work is done.
    #[n(4)]
    pub is_signalled: bool,
    #[n(5)]
    pub is_carried_out: bool,
}

/// A job that can be saved has its nodes for less than its limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Gap {
    #[n(0)]
    pub closes: Timestamp,
    /// None once the save has begun.
    #[n(1)]
    pub save_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Estimate {
    #[n(0)]
    pub at: Timestamp,
    #[n(1)]
    pub nodes: Vec<NodeName>,
}

/// What the scheduler sees ahead of a waiting job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Outlook {
    /// None if it depends on a job with no time limit, or the job is too far back in the queue.
    #[n(0)]
    pub estimate: Option<Estimate>,
    /// Whether later jobs are kept from delaying it.
    #[n(1)]
    pub is_reserved: bool,
    /// Running and waiting jobs that have its nodes or licences first, the last to end first.
    #[n(2)]
    pub in_the_way: Vec<JobId>,
    #[n(3)]
    pub remedies: Vec<Remedy>,
}

/// One change with which a waiting job would start now.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Remedy {
    /// In seconds.
    #[n(0)]
    TimeLimit(#[n(0)] u64),
    #[n(1)]
    Partition(#[n(0)] String),
    #[n(2)]
    Nodes(#[n(0)] u64),
    #[n(3)]
    Tasks(#[n(0)] u64),
    #[n(4)]
    CpusPerTask(#[n(0)] u64),
    /// In megabytes.
    #[n(5)]
    MemoryPerNode(#[n(0)] u64),
}

impl Default for SchedulingSettings {
    fn default() -> Self {
        Self { policy: SchedulingPolicy::Backfill, fills_gaps: true, save_time: None }
    }
}

impl Default for PartitionPreemption {
    fn default() -> Self {
        Self { tier: 1, mode: PreemptMode::Off, grace_time: 0 }
    }
}

impl SchedulingPolicy {
    pub const ALL: [Self; 3] = [Self::Backfill, Self::Easy, Self::InOrder];

    pub fn name(self) -> &'static str {
        ["backfill", "easy", "fcfs"][self as usize]
    }
}

impl std::str::FromStr for SchedulingPolicy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let policy = Self::ALL.into_iter().find(|own| own.name().eq_ignore_ascii_case(text.trim()));
        policy.ok_or_else(|| format!("{text:?} is not a policy; write backfill, easy or fcfs"))
    }
}

impl Preemption {
    /// How the run ends, and what follows it.
    pub fn outcome(self) -> (Outcome, Option<Requeue>) {
        let requeue = (self.mode == PreemptMode::Requeue).then_some(Requeue { hold: None });
        (Outcome::Preempted { by: self.by }, requeue)
    }
}
