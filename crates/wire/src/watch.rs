//! Watching a cluster: its feed of changes, and what its jobs use.
//!
//! A reader asks for what came after its position, and asks again once it has dealt with the
//! answer. So nothing piles up for one that is slow, and a repeated call loses and repeats nothing.

use drover_model::{Job, JobId, NodeName, NodeStatus, Timestamp};
use minicbor::{CborLen, Decode, Encode};

/// One request samples the jobs that hold this many shares of nodes, and none after those.
pub const SAMPLED_SHARES: usize = 512;

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum WatchRequest {
    /// Answered with `Changes`: at once if there is no position, and otherwise when there are any.
    #[n(0)]
    Changes {
        #[n(0)]
        interest: Interest,
        #[n(1)]
        after: Option<Position>,
    },
    /// Answered with `Samples`. Jobs that are not the caller's to control are passed over.
    #[n(1)]
    Use(#[n(0)] Vec<JobId>),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Interest {
    #[n(0)]
    Everything,
    /// Jobs and whole arrays, in order of id.
    #[n(1)]
    Jobs(#[n(0)] Vec<JobId>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Position {
    /// The controller's.
    #[n(0)]
    pub epoch: u64,
    /// The first commit that the reader has not heard of.
    #[n(1)]
    pub commit: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Changes {
    /// Set if the feed begins here, and does not go on from the reader's position.
    #[n(0)]
    pub start: Option<Start>,
    /// Oldest first. A commit is never divided between two answers.
    #[n(1)]
    pub changes: Vec<Change>,
    #[n(2)]
    pub next: Position,
    /// Whatever the next answer holds happened at this time or later.
    #[n(3)]
    pub until: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Start {
    #[n(0)]
    pub gap: Option<GapCause>,
    #[n(1)]
    pub cluster: String,
    /// As they are at this position, for a reader of everything.
    #[n(2)]
    pub nodes: Vec<NodeStatus>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum GapCause {
    /// Another controller has taken over, or the same one has started again.
    #[n(0)]
    Restart,
    /// The changes after the reader's position are no longer kept.
    #[n(1)]
    Lag,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Change {
    #[n(0)]
    pub at: Timestamp,
    #[n(1)]
    pub subject: Subject,
}

/// A record as it has become. Its state may be the same as before.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Subject {
    #[n(0)]
    Job {
        #[n(0)]
        job: Box<Job>,
        #[n(1)]
        has_next_attempt: bool,
    },
    #[n(1)]
    Node(#[n(0)] Box<NodeStatus>),
    #[n(2)]
    NodeRemoved(#[n(0)] NodeName),
}

impl Interest {
    pub fn includes(&self, subject: &Subject) -> bool {
        match (self, subject) {
            (Self::Everything, _) => true,
            (Self::Jobs(ids), Subject::Job { job, .. }) => {
                [job.id, job.family()].iter().any(|id| ids.binary_search(id).is_ok())
            }
            (Self::Jobs(_), _) => false,
        }
    }
}

impl From<WatchRequest> for crate::call::Request {
    fn from(request: WatchRequest) -> Self {
        Self::Watch(Box::new(request))
    }
}
