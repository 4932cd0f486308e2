//! What the TM library and `pbsdsh` ask about a job's tasks.

use drover_model::{Bytes, Exit, JobId, JobRef, NodeName, TaskId, TaskSpec};
use minicbor::{CborLen, Decode, Encode};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TaskRequest {
    #[n(0)]
    pub job: JobRef,
    #[n(1)]
    pub operation: TaskOperation,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum TaskOperation {
    /// Answered with `Outline`.
    #[n(0)]
    Outline,
    /// Answered as `StartStep` is. The task's variables are the job's, with these on top.
    #[n(1)]
    Start {
        #[n(0)]
        spec: TaskSpec,
        #[n(1)]
        words: Vec<Bytes>,
        #[n(2)]
        environment: Vec<Bytes>,
    },
    /// Answered with `Done`, also for a task that has ended.
    #[n(2)]
    Signal {
        #[n(0)]
        task: TaskId,
        #[n(1)]
        signal: u8,
    },
    /// Answered with `Found`.
    #[n(3)]
    Find(#[n(0)] TaskId),
    /// Answered with `Running`.
    #[n(4)]
    List {
        #[n(0)]
        slot: u32,
    },
    /// Answered with `Text`: the machine of the slot, and what the job has.
    #[n(5)]
    Describe {
        #[n(0)]
        slot: u32,
    },
    /// Answered with `Done`.
    #[n(6)]
    Publish {
        #[n(0)]
        task: TaskId,
        #[n(1)]
        name: Bytes,
        #[n(2)]
        value: Bytes,
    },
    /// Answered with `Text`.
    #[n(7)]
    Subscribe {
        #[n(0)]
        task: TaskId,
        #[n(1)]
        name: Bytes,
    },
    /// Answered with `Ended` for those of these that have, `Done`, and `Ended` for every task that
    /// does from then on.
    #[n(8)]
    Watch(#[n(0)] Vec<TaskId>),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum TaskReply {
    #[n(0)]
    Outline(#[n(0)] Outline),
    #[n(1)]
    Found(#[n(0)] TaskStatus),
    #[n(2)]
    Running(#[n(0)] Vec<TaskId>),
    #[n(3)]
    Text(#[n(0)] Bytes),
    #[n(4)]
    Ended(#[n(0)] TaskId, #[n(1)] Exit),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Outline {
    #[n(0)]
    pub job: JobId,
    #[n(1)]
    pub owner_uid: u32,
    /// Its processes have pids of their own, and no other can join them.
    #[n(2)]
    pub is_sandboxed: bool,
    /// In the order of the node file.
    #[n(3)]
    pub nodes: Vec<SlotGroup>,
}

/// Consecutive slots on one node.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct SlotGroup {
    /// As the node file has it.
    #[n(0)]
    pub node: NodeName,
    #[n(1)]
    pub host: String,
    #[n(2)]
    pub slots: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TaskStatus {
    #[n(0)]
    pub slot: u32,
    #[n(1)]
    pub parent: TaskId,
    /// None while it runs.
    #[n(2)]
    pub exit: Option<Exit>,
}

impl Outline {
    /// The node of each slot.
    pub fn slots(&self) -> impl Iterator<Item = &SlotGroup> {
        self.nodes.iter().flat_map(|group| std::iter::repeat_n(group, group.slots as usize))
    }
}

impl From<TaskRequest> for crate::call::Request {
    fn from(request: TaskRequest) -> Self {
        Self::Task(Box::new(request))
    }
}
