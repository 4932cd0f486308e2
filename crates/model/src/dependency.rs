//! Conditions on other jobs.

use minicbor::{CborLen, Decode, Encode};

use crate::JobRef;

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Dependency {
    /// One condition suffices (`?`); otherwise all must hold (`,`).
    #[n(0)]
    pub any: bool,
    #[n(1)]
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Condition {
    /// Earlier jobs of the same name and user have ended.
    #[n(0)]
    Singleton,
    #[n(1)]
    On {
        #[n(0)]
        job: JobRef,
        #[n(1)]
        event: DependencyEvent,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum DependencyEvent {
    /// This many seconds after the job started or was cancelled.
    #[n(0)]
    Started {
        #[n(0)]
        delay: u64,
    },
    #[n(1)]
    Ended,
    #[n(2)]
    Succeeded,
    #[n(3)]
    Failed,
    /// The task with the same index in that array succeeded.
    #[n(4)]
    CorrespondingSucceeded,
}

/// How far one condition of a waiting job has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Progress {
    #[n(0)]
    Unfulfilled,
    /// Still unfulfilled, but a task of the array has failed, which is what `afternotok` needs.
    #[n(1)]
    FailureSeen,
    /// Holds from this time on.
    #[n(2)]
    FulfilledAt(#[n(0)] crate::Timestamp),
    #[n(3)]
    Fulfilled,
    #[n(4)]
    Never,
}
