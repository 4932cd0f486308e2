//! What an agent and its supervisors say to each other.
//!
//! A supervisor has one part at a time, and orders on a connection keep their order, so an order
//! need not name its step. A supervisor outlives its agent: these messages follow the wire's rules
//! for staying readable across versions.

use drover_model::{Bytes, IndexSet, Outcome, PartResult, StepKey, StepSample};
use drover_reconcile::LeaseEnd;
use drover_wire::Address;
use drover_wire::agent::Launch;
use drover_wire::exchange::Knock;
use drover_wire::stream::{NodeRoute, StepSecret};
use minicbor::{CborLen, Decode, Encode};

use crate::proctrack::{Cgroups, CpuTime};

/// The first frame on a connection to a supervisor's socket.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Purpose {
    /// From the agent that has just started it. [`ToSupervisor`] frames follow.
    #[n(0)]
    Control,
    /// From a later agent, which gets a [`Status`] before any [`FromSupervisor`] frame.
    #[n(1)]
    TakeOver,
    /// The frames of `drover_wire::stream` follow.
    #[n(2)]
    Attach(#[n(0)] StepKey),
    /// The link that a `Dial` asked for. The frames of `drover_wire::exchange` follow.
    #[n(3)]
    SendLetters {
        #[n(0)]
        step: StepKey,
        #[n(1)]
        to: u32,
    },
    /// Such a link from another node, whose secret the agent has checked.
    #[n(4)]
    TakeLetters {
        #[n(0)]
        step: StepKey,
        #[n(1)]
        from: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum ToSupervisor {
    /// Only to an idle supervisor, whose last result the agent has recorded.
    #[n(0)]
    Start(#[n(0)] Box<Assignment>),
    #[n(1)]
    Signal {
        #[n(0)]
        signal: u8,
        /// Not their descendants.
        #[n(1)]
        tasks_only: bool,
    },
    #[n(2)]
    End(#[n(0)] Outcome),
    #[n(3)]
    SetSuspended(#[n(0)] bool),
    #[n(4)]
    Notify(#[n(0)] Bytes),
    /// Answered with `Sampled`.
    #[n(5)]
    Sample(#[n(0)] u64),
    /// Kill whatever still runs, and exit.
    #[n(6)]
    Quit,
    #[n(7)]
    Lease(#[n(0)] LeaseEnd),
    #[n(8)]
    Located {
        #[n(0)]
        node_id: u32,
        #[n(1)]
        route: NodeRoute,
    },
    /// Answered with `CannotSave` if no process handles the signal.
    #[n(9)]
    AskToSave {
        #[n(0)]
        number: u32,
        #[n(1)]
        signal: u8,
    },
    /// For an inner supervisor: make one more connection, whose first frame will say what it is for.
    #[n(10)]
    CallBack,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum FromSupervisor {
    /// The container is empty.
    #[n(0)]
    Ended(#[n(0)] PartResult),
    /// Follows `Ended`, once the client has all of the output.
    #[n(1)]
    Idle,
    #[n(2)]
    Unkillable(#[n(0)] String),
    #[n(3)]
    Sampled {
        #[n(0)]
        token: u64,
        #[n(1)]
        sample: Option<StepSample>,
    },
    /// Asks for a link to another node of the step. Repeated if none comes.
    #[n(4)]
    Dial {
        #[n(0)]
        knock: Knock,
        #[n(1)]
        node_id: u32,
        #[n(2)]
        address: Address,
    },
    /// Asks what has become of that node. Repeated until it answers or is gone.
    #[n(5)]
    Locate(#[n(0)] u32),
    /// With the number of the save.
    #[n(6)]
    CannotSave(#[n(0)] u32),
    /// Goes before `Idle`: the part's cgroups, which have counted this much, are fit for another.
    #[n(7)]
    Reusable(#[n(0)] CpuTime),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Status {
    #[n(0)]
    pub pid: u32,
    /// The last step that it was given.
    #[n(1)]
    pub step: Option<(StepKey, StepSecret)>,
    #[n(2)]
    pub result: Option<PartResult>,
    #[n(3)]
    pub unkillable: Option<String>,
    #[n(4)]
    pub busy: bool,
    /// Set while its part depends on the lease.
    #[n(5)]
    pub lease: Option<LeaseEnd>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Assignment {
    #[n(0)]
    pub launch: Box<Launch>,
    #[n(1)]
    pub site: Site,
    /// The job's, which exist. The supervisor makes the step's.
    #[n(2)]
    pub cgroups: Cgroups,
    /// The kernel's CPUs for each local rank. Empty leaves the tasks unbound.
    #[n(3)]
    pub bindings: Vec<IndexSet>,
    /// Why the tasks cannot start. The supervisor tells the user, as it does for its own reasons.
    #[n(4)]
    pub obstacle: Option<String>,
    #[n(5)]
    pub lease: LeaseEnd,
    /// The supervisor fills this in, once it listens.
    #[n(6)]
    pub pmix_port: Option<u16>,
    /// None for the host's network.
    #[n(7)]
    pub network: Option<crate::switch::Ticket>,
    /// The socket of the job's warden, if the tasks are to run in its sandbox.
    #[n(8)]
    pub warden: Option<Bytes>,
    /// For each local rank. Empty leaves the variables about GPUs as the user exported them.
    #[n(9)]
    pub gpus: Vec<crate::gpu::TaskGpus>,
    /// Whether the agent has a use for `Reusable`.
    #[n(10)]
    pub may_keep_cgroups: bool,
    /// What the step's cgroup counted for earlier tasks.
    #[n(11)]
    pub cpu_before: CpuTime,
}

/// What is the same for every step on a node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Site {
    #[n(0)]
    pub cluster_name: String,
    /// Tells this node from every other on the machine.
    #[n(1)]
    pub node_tag: String,
    #[n(2)]
    pub door: Bytes,
    #[n(3)]
    pub commands_dir: Option<Bytes>,
    #[n(4)]
    pub kill_wait: u32,
    #[n(5)]
    pub unkillable_wait: u32,
    /// The soft limit on descriptors before the agent raised its own.
    #[n(6)]
    pub open_files: Option<u64>,
    /// With other nodes of its cluster.
    #[n(7)]
    pub shares_machine: bool,
}

/// By which a step's processes are found if there is no cgroup and their supervisor dies.
pub fn container_mark(node_tag: &str, step: StepKey) -> String {
    format!("{node_tag}/{step}/{}", step.run.attempt)
}
