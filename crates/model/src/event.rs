//! A job's history.

use minicbor::{CborLen, Decode, Encode};

use crate::{JobId, NodeName, Outcome, RunId, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Event {
    #[n(0)]
    pub run: RunId,
    #[n(1)]
    pub at: Timestamp,
    #[n(2)]
    pub kind: EventKind,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum EventKind {
    #[n(0)]
    Submitted,
    #[n(1)]
    Started,
    #[n(2)]
    Held {
        #[n(0)]
        by_uid: u32,
    },
    #[n(3)]
    Released {
        #[n(0)]
        by_uid: u32,
    },
    #[n(4)]
    Updated {
        #[n(0)]
        by_uid: u32,
    },
    #[n(5)]
    Suspended {
        #[n(0)]
        by_uid: u32,
    },
    #[n(6)]
    Resumed {
        #[n(0)]
        by_uid: u32,
    },
    #[n(7)]
    Warned {
        #[n(0)]
        signal: u8,
    },
    #[n(8)]
    Ended(#[n(0)] Outcome),
    #[n(9)]
    Requeued,
    /// It stood frozen for so long, because this node could not reach the controller.
    #[n(10)]
    Paused {
        #[n(0)]
        node: NodeName,
        #[n(1)]
        millis: u64,
    },
    #[n(11)]
    Saved {
        #[n(0)]
        number: u32,
    },
    #[n(12)]
    SaveFailed {
        #[n(0)]
        number: u32,
        #[n(1)]
        error: crate::CheckpointError,
    },
    #[n(13)]
    Restored {
        #[n(0)]
        number: u32,
    },
    #[n(14)]
    RestoreFailed {
        #[n(0)]
        number: u32,
        #[n(1)]
        error: crate::CheckpointError,
    },
    /// It has been restarted as often as it may.
    #[n(15)]
    OutOfRestarts {
        #[n(0)]
        restarts: u32,
    },
    /// It was chosen to make room for that job.
    #[n(16)]
    Preempted {
        #[n(0)]
        by: JobId,
    },
    /// It goes on after being suspended by preemption.
    #[n(17)]
    PreemptionOver,
    /// The gap that it filled was about to close.
    #[n(18)]
    GapClosed,
}
