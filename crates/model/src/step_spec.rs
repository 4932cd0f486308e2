//! A step as it was asked for.

use minicbor::{CborLen, Decode, Encode};

use crate::{Bytes, IndexSet, Resources, TimeLimit};

/// Whatever `resources` leaves out comes from the job: a bare step has the job's nodes and tasks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct StepSpec {
    #[n(0)]
    pub name: Bytes,
    #[n(1)]
    pub resources: Resources,
    /// Start at this position in the job's node list.
    #[n(2)]
    pub relative: Option<u32>,
    /// Take only the CPUs that the tasks need, not all that the job has on the step's nodes.
    #[n(3)]
    pub exact: bool,
    /// Share CPUs and memory with other steps.
    #[n(4)]
    pub overlap: bool,
    #[n(5)]
    pub time_limit: TimeLimit,
    /// Absolute.
    #[n(6)]
    pub work_dir: Bytes,
    #[n(7)]
    pub stdio: Stdio,
    #[n(8)]
    pub cpu_bind: Option<CpuBind>,
    /// Programs that each node runs as the user before and after each task.
    #[n(9)]
    pub task_prolog: Option<Bytes>,
    #[n(10)]
    pub task_epilog: Option<Bytes>,
    #[n(11)]
    pub submit_line: Bytes,
    /// Where the step's `srun` runs.
    #[n(12)]
    pub submit_host: String,
    /// Leave the caller's `SLURM_NTASKS` and `SLURM_NNODES` as they are.
    #[n(13)]
    #[cbor(default)]
    pub preserve_counts: bool,
    /// See [`crate::StepId::Transfer`].
    #[n(14)]
    pub is_transfer: bool,
    #[n(15)]
    pub mpi: Mpi,
    /// Seconds between samples of its traffic. None takes the job's.
    #[n(16)]
    pub traffic_interval: Option<u32>,
    /// Set for a task of PBS's task manager.
    #[n(17)]
    pub task: Option<crate::TaskSpec>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Stdio {
    #[n(0)]
    pub input: Input,
    #[n(1)]
    pub output: Output,
    /// None joins it to `output`.
    #[n(2)]
    pub error: Option<Output>,
    /// Put the rank before each line of a file that a node writes. The client labels the rest.
    #[n(3)]
    pub label: bool,
    /// Pass output on as it comes, not in whole lines.
    #[n(4)]
    pub unbuffered: bool,
    #[n(5)]
    pub append: bool,
    /// Rank 0 runs on a terminal of this size, joined to the client.
    #[n(6)]
    pub terminal: Option<TerminalSize>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Input {
    #[default]
    #[n(0)]
    Null,
    /// From the client to this rank, or to all. Other ranks read nothing.
    #[n(1)]
    Client {
        #[n(0)]
        rank: Option<u32>,
    },
    /// A file pattern, opened on the node.
    #[n(2)]
    File(#[n(0)] Bytes),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Output {
    #[default]
    #[n(0)]
    Null,
    /// To the client from this rank, or from all. Other ranks' output is dropped.
    #[n(1)]
    Client {
        #[n(0)]
        rank: Option<u32>,
    },
    /// A file pattern, opened on the node. Missing directories are made.
    #[n(2)]
    File(#[n(0)] Bytes),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TerminalSize {
    #[n(0)]
    pub rows: u16,
    #[n(1)]
    pub columns: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct CpuBind {
    /// None leaves the choice to the node.
    #[n(0)]
    pub to: Option<BindTarget>,
    /// Each task's binding is reported on its stderr.
    #[n(1)]
    pub verbose: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum BindTarget {
    /// Each task may use all of the step's CPUs on its node.
    #[n(0)]
    Nothing,
    #[n(1)]
    Threads,
    #[n(2)]
    Cores,
    #[n(3)]
    Sockets,
    #[n(4)]
    NumaNodes,
    /// One CPU for each local rank, in the kernel's numbering. The list repeats as needed.
    #[n(5)]
    Map(#[n(0)] Vec<u32>),
    /// As `Map`, with a set for each local rank.
    #[n(6)]
    Masks(#[n(0)] Vec<IndexSet>),
}

/// The protocols by which a step's tasks may find each other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Mpi {
    #[default]
    #[n(0)]
    None,
    /// All of them; each MPI library takes the one that it knows.
    #[n(1)]
    Any,
    /// PMI-1 and PMI-2.
    #[n(2)]
    Pmi,
    #[n(3)]
    Pmix,
}

impl Mpi {
    pub fn offers_pmi(self) -> bool {
        matches!(self, Self::Any | Self::Pmi)
    }

    pub fn offers_pmix(self) -> bool {
        matches!(self, Self::Any | Self::Pmix)
    }
}
