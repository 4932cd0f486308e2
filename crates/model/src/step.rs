//! The record of a step: a batch script, or the tasks of one `srun`.

use minicbor::{CborLen, Decode, Encode};

use crate::{
    Ending, Exit, IndexSet, MemoryKill, NodeName, Outcome, PayloadRef, Shared, StateCode, StepKey,
    StepSpec, Timestamp, Usage,
};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Step {
    #[n(0)]
    pub key: StepKey,
    /// For a batch step the controller derives this from the job, file patterns included.
    #[n(1)]
    pub spec: Shared<StepSpec>,
    #[n(2)]
    pub payload: PayloadRef,
    #[n(3)]
    pub started: Timestamp,
    /// A part's position here is its node id within the step.
    #[n(4)]
    pub parts: Vec<StepPart>,
    /// Why Drover is ending the step, once it is.
    #[n(5)]
    pub stopping: Option<Outcome>,
    /// Set when every part has its result.
    #[n(6)]
    pub ending: Option<Ending>,
    /// Its own, which only a step of a job on the host's network can have.
    #[n(7)]
    pub network: Option<Shared<crate::NetworkTable>>,
}

/// A step on one node.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct StepPart {
    #[n(0)]
    pub node: NodeName,
    /// A rank's position here is its local id.
    #[n(1)]
    pub ranks: IndexSet,
    /// A subset of the job's CPUs on the node.
    #[n(2)]
    pub cpus: IndexSet,
    /// The step's own limit, if it has one below the job's.
    #[n(3)]
    pub memory_mb: Option<u64>,
    #[n(4)]
    pub result: Option<PartResult>,
    /// The indices of its GPUs, which are among the job's on the node.
    #[n(5)]
    pub gpus: IndexSet,
}

/// Reported once the part's container is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct PartResult {
    /// Each task that started.
    #[n(0)]
    pub tasks: Vec<TaskResult>,
    /// All of the part's processes, orphans included.
    #[n(1)]
    pub usage: Usage,
    #[n(2)]
    pub problem: Option<PartProblem>,
    /// When the last task exited, if the node knows. The report may come much later.
    #[n(3)]
    pub ended: Option<Timestamp>,
    #[n(4)]
    pub abort: Option<Abort>,
    /// The agent fills this in.
    #[n(5)]
    pub traffic: crate::Traffic,
    /// The launch failed because the node could not load the network's table.
    #[n(6)]
    pub lacked_network: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TaskResult {
    #[n(0)]
    pub rank: u32,
    #[n(1)]
    pub exit: Exit,
    #[n(2)]
    pub usage: Usage,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum PartProblem {
    #[n(0)]
    OutOfMemory(#[n(0)] MemoryKill),
    /// Names the path or program and the system's error.
    #[n(1)]
    LaunchFailed(#[n(0)] String),
    /// The supervisor or the whole node died, and the tasks' exits with it.
    #[n(2)]
    Lost,
}

/// The part's MPI ranks could not go on, so the whole step has to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Abort {
    /// One rank's end often brings down others. The earliest is the cause.
    #[n(0)]
    pub at: Timestamp,
    #[n(1)]
    pub cause: AbortCause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum AbortCause {
    /// The code that a rank gave to `MPI_Abort`, or how it died.
    #[n(0)]
    Exit(#[n(0)] Exit),
    /// They waited for the ranks on the node of this id, which had all exited.
    #[n(1)]
    PartEnded(#[n(0)] u32),
}

/// A running step on one node, as its agent sees it now.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct StepSample {
    #[n(0)]
    pub step: StepKey,
    #[n(1)]
    pub node: NodeName,
    #[n(2)]
    pub processes: Vec<ProcessSample>,
    /// Usage so far of each task, with its descendants, by rank.
    #[n(3)]
    pub tasks: Vec<(u32, Usage)>,
    #[n(4)]
    pub usage: Usage,
    /// The agent fills this in.
    #[n(5)]
    pub traffic: crate::Traffic,
    /// The memory that it has now.
    #[n(6)]
    pub resident_bytes: u64,
    /// The index of each of its GPUs, and the percentage of the time that it is busy, which the
    /// agent fills in if the driver can tell.
    #[n(7)]
    pub gpus: Vec<(u32, Option<u8>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct ProcessSample {
    #[n(0)]
    pub pid: u32,
    /// Set for a task's own process, and not for its descendants.
    #[n(1)]
    pub task: Option<TaskIds>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TaskIds {
    #[n(0)]
    pub rank: u32,
    #[n(1)]
    pub local: u32,
}

impl Step {
    pub fn task_count(&self) -> u32 {
        self.parts.iter().map(|part| part.ranks.len()).sum()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.parts.iter().map(|part| &part.node)
    }

    pub fn code(&self) -> StateCode {
        match &self.ending {
            None => StateCode::Running,
            // Slurm calls a step that a signal killed cancelled, though its job failed.
            Some(Ending {
                outcome: Outcome::Failed | Outcome::LaunchFailed { .. },
                exit: Exit::Signal(_),
                ..
            }) => StateCode::Cancelled,
            Some(ending) => ending.outcome.code(),
        }
    }
}
