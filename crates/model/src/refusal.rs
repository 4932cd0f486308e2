//! Why a request was not carried out.

use minicbor::{CborLen, Decode, Encode};

/// A front end prints its own dialect's fixed wording for `kind`, which tools look for, and then
/// `detail`, which says what happened and what to do next.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen, thiserror::Error)]
#[error("{detail}")]
pub struct Refusal {
    #[n(0)]
    pub kind: RefusalKind,
    #[n(1)]
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum RefusalKind {
    #[n(0)]
    UnknownJob,
    #[n(1)]
    UnknownStep,
    #[n(2)]
    UnknownNode,
    #[n(3)]
    UnknownPartition,
    #[n(4)]
    PartitionClosed,
    #[n(5)]
    PermissionDenied,
    /// No nodes could ever meet the request.
    #[n(6)]
    ImpossibleRequest,
    #[n(7)]
    UnknownFeature,
    #[n(8)]
    TimeLimitTooLong,
    #[n(9)]
    InvalidDependency,
    #[n(10)]
    InvalidArray,
    /// A value is out of range or contradicts another.
    #[n(11)]
    InvalidRequest,
    /// A step asks for more than its job has.
    #[n(12)]
    StepTooLarge,
    /// The request would have to wait, and asked not to.
    #[n(13)]
    Busy,
    #[n(14)]
    JobFinished,
    #[n(15)]
    JobNotPending,
    #[n(16)]
    JobNotRunning,
    #[n(17)]
    JobSuspended,
    #[n(18)]
    JobNotSuspended,
    #[n(19)]
    NotRequeueable,
    #[n(20)]
    InvalidNodeState,
    /// The store could not record the request, so it had no effect.
    #[n(21)]
    StoreFailed,
    /// The controller or a node cannot be reached just now. Clients try again by themselves.
    #[n(22)]
    Unreachable,
    /// GPUs, or a type of them, that no node has; or a request for them that contradicts itself.
    #[n(23)]
    InvalidGpus,
    #[n(24)]
    InvalidAccount,
    #[n(25)]
    InvalidQos,
    /// It would pass a limit of its association, QOS or partition.
    #[n(26)]
    OverLimit,
    #[n(27)]
    UnknownReservation,
    #[n(28)]
    ReservationDenied,
    #[n(29)]
    ReservationOverlap,
    #[n(30)]
    ReservationInUse,
    #[n(31)]
    ReservationStarted,
    #[n(32)]
    DuplicateReservation,
    #[n(33)]
    InvalidTime,
    #[n(34)]
    InvalidLicence,
}

impl RefusalKind {
    pub fn because(self, detail: impl Into<String>) -> Refusal {
        Refusal { kind: self, detail: detail.into() }
    }
}
