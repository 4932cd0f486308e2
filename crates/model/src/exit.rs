//! How processes, steps and jobs end, and what they used.

use minicbor::{CborLen, Decode, Encode};

use crate::{NodeName, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Exit {
    #[n(0)]
    Code(#[n(0)] u8),
    #[n(1)]
    Signal(#[n(0)] u8),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);

    /// What a shell would put in `$?`.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }

    pub fn worse(self, other: Self) -> Self {
        if other.status() > self.status() { other } else { self }
    }
}

impl Default for Exit {
    fn default() -> Self {
        Self::SUCCESS
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Outcome {
    #[n(0)]
    Completed,
    /// A non-zero exit, or death by a signal that Drover did not send.
    #[n(1)]
    Failed,
    #[n(2)]
    Cancelled {
        #[n(0)]
        by_uid: u32,
    },
    /// The `srun` or `salloc` that owned it went away.
    #[n(3)]
    Abandoned,
    /// For a step: its job ended first.
    #[n(4)]
    JobEnded,
    #[n(5)]
    TimedOut,
    /// It could no longer end before its `--deadline`.
    #[n(6)]
    MissedDeadline,
    /// Its dependency can never hold, and it asked to be removed in that case.
    #[n(7)]
    DependencyFailed,
    #[n(8)]
    OutOfMemory {
        #[n(0)]
        node: NodeName,
        #[n(1)]
        kill: MemoryKill,
    },
    /// `problem` names the path or program and the system's error.
    #[n(9)]
    LaunchFailed {
        #[n(0)]
        node: NodeName,
        #[n(1)]
        problem: String,
    },
    #[n(10)]
    NodeFailed {
        #[n(0)]
        node: NodeName,
    },
    #[n(11)]
    Requeued,
    #[n(12)]
    Preempted {
        #[n(0)]
        by: crate::JobId,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct MemoryKill {
    #[n(0)]
    pub limit_bytes: u64,
    #[n(1)]
    pub peak_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Ending {
    #[n(0)]
    pub at: Timestamp,
    #[n(1)]
    pub outcome: Outcome,
    #[n(2)]
    pub exit: Exit,
}

/// What a task, or a step on one node, has used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Usage {
    #[n(0)]
    pub user_micros: u64,
    #[n(1)]
    pub system_micros: u64,
    #[n(2)]
    pub peak_memory_bytes: u64,
    #[n(3)]
    pub major_faults: u64,
    #[n(4)]
    pub read_bytes: u64,
    #[n(5)]
    pub written_bytes: u64,
}

/// The states that Slurm's commands print and filter by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, CborLen)]
pub enum StateCode {
    #[n(0)]
    Pending,
    #[n(1)]
    Running,
    #[n(2)]
    Suspended,
    #[n(3)]
    Completing,
    #[n(4)]
    Completed,
    #[n(5)]
    Cancelled,
    #[n(6)]
    Failed,
    #[n(7)]
    Timeout,
    #[n(8)]
    NodeFail,
    #[n(9)]
    OutOfMemory,
    #[n(10)]
    Deadline,
    #[n(11)]
    Requeued,
    #[n(12)]
    Preempted,
}

impl StateCode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "PENDING",
            Self::Running => "RUNNING",
            Self::Suspended => "SUSPENDED",
            Self::Completing => "COMPLETING",
            Self::Completed => "COMPLETED",
            Self::Cancelled => "CANCELLED",
            Self::Failed => "FAILED",
            Self::Timeout => "TIMEOUT",
            Self::NodeFail => "NODE_FAIL",
            Self::OutOfMemory => "OUT_OF_MEMORY",
            Self::Deadline => "DEADLINE",
            Self::Requeued => "REQUEUED",
            Self::Preempted => "PREEMPTED",
        }
    }
}

impl Outcome {
    pub fn of_exit(exit: Exit) -> Self {
        if exit == Exit::SUCCESS { Self::Completed } else { Self::Failed }
    }

    pub fn code(&self) -> StateCode {
        match self {
            Self::Completed => StateCode::Completed,
            Self::Failed | Self::LaunchFailed { .. } => StateCode::Failed,
            Self::Cancelled { .. } | Self::Abandoned | Self::JobEnded | Self::DependencyFailed => {
                StateCode::Cancelled
            }
            Self::TimedOut => StateCode::Timeout,
            Self::MissedDeadline => StateCode::Deadline,
            Self::OutOfMemory { .. } => StateCode::OutOfMemory,
            Self::NodeFailed { .. } => StateCode::NodeFail,
            Self::Requeued => StateCode::Requeued,
            Self::Preempted { .. } => StateCode::Preempted,
        }
    }
}

impl Ending {
    /// The status for a command that waited: never 0 unless the work completed.
    pub fn status(&self) -> u8 {
        self.exit.status().max(u8::from(self.outcome != Outcome::Completed))
    }
}
