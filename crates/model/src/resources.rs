//! What a job or step asks for, and what a job is given.

use minicbor::{CborLen, Decode, Encode};

use crate::{IndexSet, NodeName, Topology};

/// `None` always means "not asked for": scripts can tell that from a default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Resources {
    #[n(0)]
    pub nodes: Option<NodeCount>,
    #[n(1)]
    pub tasks: Option<u32>,
    /// Exact when `tasks` is not given, else a maximum.
    #[n(2)]
    pub tasks_per_node: Option<u32>,
    #[n(3)]
    pub tasks_per_socket: Option<u32>,
    #[n(4)]
    pub tasks_per_core: Option<u32>,
    #[n(5)]
    pub cpus_per_task: Option<u32>,
    #[n(6)]
    pub min_cpus_per_node: Option<u32>,
    #[n(7)]
    pub min_sockets_per_node: Option<u32>,
    #[n(8)]
    pub min_cores_per_socket: Option<u32>,
    /// Use at most this many threads of each core.
    #[n(9)]
    pub threads_per_core: Option<u32>,
    #[n(10)]
    pub memory: Option<Memory>,
    #[n(11)]
    pub tmp_disk_mb: Option<u64>,
    #[n(12)]
    pub required_nodes: Vec<NodeName>,
    #[n(13)]
    pub excluded_nodes: Vec<NodeName>,
    /// A feature expression, as `--constraint` takes it.
    #[n(14)]
    pub constraint: Option<String>,
    /// A feature expression that is met if it can be now.
    #[n(15)]
    pub prefer: Option<String>,
    /// For jobs only; a step's `--exclusive` is `StepSpec::exact`.
    #[n(16)]
    pub exclusive: Option<Exclusive>,
    /// Any number of tasks may share one task's CPUs.
    #[n(17)]
    pub overcommit: bool,
    #[n(18)]
    pub contiguous: bool,
    /// Use as many nodes as the tasks allow.
    #[n(19)]
    pub spread: bool,
    /// Use the fewest nodes of a range, not the most.
    #[n(20)]
    pub use_min_nodes: bool,
    #[n(21)]
    pub distribution: Option<Distribution>,
    /// None takes the partition's default or, for a step, its job's network.
    #[n(22)]
    pub network: Option<crate::NetworkRequest>,
    #[n(23)]
    pub gpus: crate::GpuRequest,
    /// For jobs only.
    #[n(24)]
    pub switches: Option<crate::SwitchBound>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct NodeCount {
    #[n(0)]
    pub min: u32,
    #[n(1)]
    pub max: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Memory {
    /// Megabytes; 0 is all that the node has or, for a step, all that its job has there.
    #[n(0)]
    PerNode(#[n(0)] u64),
    #[n(1)]
    PerCpu(#[n(0)] u64),
    #[n(2)]
    PerGpu(#[n(0)] u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Exclusive {
    #[n(0)]
    Node,
    /// Shares nodes only with the same user's jobs.
    #[n(1)]
    User,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Distribution {
    #[n(0)]
    pub nodes: NodeDistribution,
    #[n(1)]
    pub sockets: Option<SocketDistribution>,
    /// Fill each node before the next, in place of spreading a step's tasks evenly.
    #[n(2)]
    pub pack: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum NodeDistribution {
    #[default]
    #[n(0)]
    Block,
    #[n(1)]
    Cyclic,
    #[n(2)]
    Plane(#[n(0)] u32),
    /// The node of each rank.
    #[n(3)]
    Arbitrary(#[n(0)] Vec<NodeName>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum SocketDistribution {
    #[n(0)]
    Block,
    #[n(1)]
    Cyclic,
    #[n(2)]
    FullCyclic,
}

/// A job's part of one node.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct NodeShare {
    #[n(0)]
    pub node: NodeName,
    /// Whole cores, in the node's own numbering.
    #[n(1)]
    pub cpus: IndexSet,
    #[n(2)]
    pub memory_mb: u64,
    #[n(3)]
    pub tasks: u32,
    #[n(4)]
    pub topology: Topology,
    /// In the order of their indices.
    #[n(5)]
    pub gpus: Vec<crate::GrantedGpu>,
}

impl NodeCount {
    pub fn exactly(count: u32) -> Self {
        Self { min: count, max: count }
    }
}
