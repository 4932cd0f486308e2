//! Changes that users and administrators ask for.

use minicbor::{CborLen, Decode, Encode};

use crate::{
    Bytes, Dependency, Exclusive, MailEvent, Memory, NodeCount, NodeName, PartitionState, StepId,
    TimeLimit, Timestamp,
};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum JobAction {
    #[n(0)]
    Cancel,
    /// SIGTERM, then SIGKILL after the grace time. The job goes on.
    #[n(1)]
    CancelStep(#[n(0)] StepId),
    /// SIGKILL to `Steps` or `Everything` cancels the job with no grace time.
    #[n(2)]
    Signal {
        #[n(0)]
        signal: u8,
        #[n(1)]
        target: SignalTarget,
    },
    /// An administrator's hold can be released only by one, unless it is made `as_user`.
    #[n(3)]
    Hold {
        #[n(0)]
        as_user: bool,
    },
    #[n(4)]
    Release,
    #[n(5)]
    Requeue {
        #[n(0)]
        hold: bool,
    },
    #[n(6)]
    Suspend,
    #[n(7)]
    Resume,
    /// All of the changes are made, or none.
    #[n(8)]
    Update(#[n(0)] Vec<JobChange>),
    /// Puts the job before its owner's other waiting jobs.
    #[n(9)]
    Top,
    /// Writes a line to the job's stderr.
    #[n(10)]
    Notify(#[n(0)] Bytes),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum SignalTarget {
    /// Every process of the numbered steps.
    #[n(0)]
    Steps,
    /// The batch script's own process.
    #[n(1)]
    Script,
    /// Every process of every step, the batch step included.
    #[n(2)]
    Everything,
    /// Every process of one step.
    #[n(3)]
    Step(#[n(0)] StepId),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum JobChange {
    #[n(0)]
    Name(#[n(0)] Bytes),
    #[n(1)]
    Comment(#[n(0)] Option<Bytes>),
    #[n(2)]
    AdminComment(#[n(0)] Option<Bytes>),
    #[n(3)]
    Account(#[n(0)] Option<Bytes>),
    #[n(4)]
    Qos(#[n(0)] Option<Bytes>),
    #[n(5)]
    Wckey(#[n(0)] Option<Bytes>),
    #[n(6)]
    TimeLimit(#[n(0)] TimeLimit),
    /// Seconds to add to the limit; negative takes away.
    #[n(7)]
    ExtendTimeLimit(#[n(0)] i64),
    #[n(8)]
    EndTime(#[n(0)] Timestamp),
    #[n(9)]
    TimeMin(#[n(0)] TimeLimit),
    #[n(10)]
    Begin(#[n(0)] Timestamp),
    #[n(11)]
    Deadline(#[n(0)] Option<Timestamp>),
    #[n(12)]
    Partitions(#[n(0)] Vec<String>),
    #[n(13)]
    Dependency(#[n(0)] Dependency),
    #[n(14)]
    Nice(#[n(0)] i32),
    /// 0 holds the job.
    #[n(15)]
    Priority(#[n(0)] u32),
    #[n(16)]
    Requeue(#[n(0)] bool),
    /// None lifts it.
    #[n(17)]
    ArrayThrottle(#[n(0)] Option<u32>),
    #[n(18)]
    Mail(#[n(0)] Vec<MailEvent>),
    #[n(19)]
    MailUser(#[n(0)] Option<String>),
    #[n(20)]
    WorkDir(#[n(0)] Bytes),
    #[n(21)]
    Stdin(#[n(0)] Bytes),
    #[n(22)]
    Stdout(#[n(0)] Bytes),
    #[n(23)]
    Stderr(#[n(0)] Bytes),
    #[n(24)]
    Nodes(#[n(0)] NodeCount),
    #[n(25)]
    Tasks(#[n(0)] u32),
    /// The job's total: a lone task gets them all, and otherwise the number of tasks changes.
    #[n(37)]
    Cpus(#[n(0)] u32),
    #[n(26)]
    TasksPerNode(#[n(0)] u32),
    #[n(27)]
    CpusPerTask(#[n(0)] u32),
    #[n(28)]
    MinCpusPerNode(#[n(0)] u32),
    #[n(29)]
    Memory(#[n(0)] Memory),
    #[n(30)]
    TmpDisk(#[n(0)] u64),
    #[n(31)]
    RequiredNodes(#[n(0)] Vec<NodeName>),
    #[n(32)]
    ExcludedNodes(#[n(0)] Vec<NodeName>),
    #[n(33)]
    Constraint(#[n(0)] Option<String>),
    #[n(34)]
    Prefer(#[n(0)] Option<String>),
    #[n(35)]
    Exclusive(#[n(0)] Option<Exclusive>),
    #[n(36)]
    Contiguous(#[n(0)] bool),
    /// All that `qsub -l` decides, in place of the job's present request.
    #[n(38)]
    Reshape(#[n(0)] Box<crate::Resources>, #[n(1)] crate::PbsRequest),
    #[n(39)]
    Licences(#[n(0)] Vec<crate::Licence>),
    #[n(40)]
    Reservation(#[n(0)] Option<String>),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum NodeChange {
    #[n(0)]
    Drain {
        #[n(0)]
        reason: Bytes,
    },
    #[n(1)]
    Down {
        #[n(0)]
        reason: Bytes,
    },
    /// Ends a drain or a down state.
    #[n(2)]
    Resume,
    /// Rewords the reason of a node that is already out.
    #[n(3)]
    Reason(#[n(0)] Bytes),
    #[n(4)]
    Features(#[n(0)] Vec<String>),
    #[n(5)]
    Weight(#[n(0)] u32),
    #[n(6)]
    Comment(#[n(0)] Option<Bytes>),
}

/// These last until the controller next reads its configuration.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum PartitionChange {
    #[n(0)]
    State(#[n(0)] PartitionState),
    #[n(1)]
    MaxTime(#[n(0)] TimeLimit),
    #[n(2)]
    DefaultTime(#[n(0)] TimeLimit),
    #[n(3)]
    MaxNodes(#[n(0)] Option<u32>),
    #[n(4)]
    Nodes(#[n(0)] Vec<NodeName>),
    #[n(5)]
    MakeDefault,
    #[n(6)]
    PriorityFactor(#[n(0)] u32),
    #[n(7)]
    Qos(#[n(0)] Option<String>),
    #[n(8)]
    PriorityTier(#[n(0)] u16),
    #[n(9)]
    PreemptMode(#[n(0)] crate::PreemptMode),
    #[n(10)]
    GraceTime(#[n(0)] u32),
}
