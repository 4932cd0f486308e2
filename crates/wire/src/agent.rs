//! The one connection between an agent and the controller.
//!
//! Orders and reports are safe to repeat. After each `Hello` the controller works out again, from
//! its records, what the node should be doing, and the agent sends again every result that it has
//! not been told to forget.

use drover_model::{
    Bytes, Heartbeat, Job, JobId, NodeFacts, NodeLoad, NodeName, Outcome, PartResult, Payload,
    Refusal, RunId, SignalTarget, SiteScripts, Step, StepKey, StepSample, User,
};
use minicbor::{CborLen, Decode, Encode};

use crate::Address;
use crate::call::{Call, Reply};
use crate::stream::{NodeRoute, StepSecret};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum FromAgent {
    /// The greeting. Nothing follows until the `Welcome`.
    #[n(0)]
    Hello(#[n(0)] Box<Hello>),
    #[n(1)]
    Report(#[n(0)] Report),
    /// A command's call, passed on by the agent's door. `session` names it in the replies.
    #[n(2)]
    Call {
        #[n(0)]
        session: u64,
        #[n(1)]
        user: User,
        #[n(2)]
        call: Box<Call>,
    },
    /// That command closed its connection before its last reply.
    #[n(3)]
    HungUp {
        #[n(0)]
        session: u64,
    },
    #[n(4)]
    Sampled {
        #[n(0)]
        token: u64,
        #[n(1)]
        samples: Vec<StepSample>,
    },
    #[n(5)]
    Load(#[n(0)] NodeLoad),
    /// The first follows the results that are repeated after the `Welcome`. Answered with a lease.
    #[n(6)]
    Heartbeat(#[n(0)] Heartbeat),
    /// The greeting of a login node or a standby, in place of `Hello`. Only calls follow it.
    #[n(7)]
    Login,
    /// In place of a greeting, on a connection of its own. Answered with a
    /// [`crate::membership::Verdict`].
    #[n(8)]
    Renew(#[n(0)] crate::membership::PublicKey),
    /// Another node of a step that runs here does not answer. Answered with `Order::Located`.
    #[n(9)]
    Locate {
        #[n(0)]
        step: StepKey,
        #[n(1)]
        node_id: u32,
    },
    /// Asks whether this controller leads, and is answered with `Standing`. It may go before the
    /// greeting, and is repeated whenever the agent finds or loses a leader.
    #[n(10)]
    Seek {
        #[n(0)]
        is_adrift: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Hello {
    #[n(0)]
    pub node: NodeName,
    #[n(1)]
    pub facts: NodeFacts,
    /// Where other daemons reach this node's steps.
    #[n(2)]
    pub address: Address,
    /// Every run and step that the agent has accepted and not been told to forget.
    #[n(3)]
    pub runs: Vec<RunId>,
    #[n(4)]
    pub steps: Vec<StepKey>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Report {
    #[n(0)]
    StepEnded {
        #[n(0)]
        step: StepKey,
        #[n(1)]
        result: PartResult,
    },
    /// No process of the run is left on the node. Follows the results of all of its steps.
    #[n(1)]
    RunCleared(#[n(0)] RunId),
    /// Processes outlived SIGKILL. `reason` names them, and the node is drained with it.
    #[n(2)]
    Unkillable {
        #[n(0)]
        run: RunId,
        #[n(1)]
        reason: String,
    },
    /// None of the run's steps started here. The node is drained and the job requeued.
    #[n(3)]
    PrologFailed {
        #[n(0)]
        run: RunId,
        #[n(1)]
        reason: String,
    },
    /// An epilog or the health check failed. The node is drained.
    #[n(4)]
    Unhealthy {
        #[n(0)]
        reason: String,
    },
    /// Why the spool cannot be written, or none once it can again.
    #[n(7)]
    Spool(#[n(0)] Option<String>),
    /// Goes before the step's result, or answers `ReportTraffic`.
    #[n(5)]
    Traffic(#[n(0)] Box<drover_model::TrafficDetail>),
    #[n(6)]
    Checkpoint(#[n(0)] crate::checkpoint::CheckpointReport),
    /// Answers the `Prune` that removes all of a job's images, whether or not that succeeded.
    #[n(8)]
    ImagesRemoved(#[n(0)] JobId),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum ToAgent {
    /// Sent again when the settings change.
    #[n(0)]
    Welcome(#[n(0)] Welcome),
    #[n(1)]
    Rejected(#[n(0)] Refusal),
    /// `epoch` rises whenever a controller takes the lead. An order from an earlier one is dropped.
    #[n(2)]
    Order {
        #[n(0)]
        epoch: u64,
        #[n(1)]
        order: Order,
    },
    #[n(3)]
    Reply {
        #[n(0)]
        session: u64,
        #[n(1)]
        reply: Reply,
        #[n(2)]
        last: bool,
    },
    /// Asks for `Sampled`, about these jobs' running steps.
    #[n(4)]
    Sample {
        #[n(0)]
        token: u64,
        #[n(1)]
        jobs: Vec<JobId>,
    },
    /// All of them after the `Welcome`, and then each new one.
    #[n(5)]
    Revoked(#[n(0)] Vec<drover_model::CredentialId>),
    /// Stands for an `Order::Launch`.
    #[n(6)]
    WideLaunch {
        #[n(0)]
        epoch: u64,
        #[n(1)]
        launch: crate::wide::WideLaunch,
    },
    #[n(7)]
    Standing(#[n(0)] crate::lead::Standing),
    /// All that share the database. Sent at first, and again when they change.
    #[n(8)]
    Controllers(#[n(0)] Vec<crate::Endpoint>),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Welcome {
    #[n(0)]
    pub epoch: u64,
    #[n(1)]
    pub cluster_name: String,
    /// Seconds from SIGTERM to SIGKILL.
    #[n(2)]
    pub kill_wait: u32,
    /// Seconds from SIGKILL to an `Unkillable` report.
    #[n(3)]
    pub unkillable_wait: u32,
    /// Seconds.
    #[n(4)]
    pub lease: u32,
    #[n(5)]
    pub scripts: SiteScripts,
    #[n(6)]
    pub traffic: drover_model::TrafficSettings,
    /// The node's, as jobs are given them.
    #[n(7)]
    pub gpus: Vec<drover_model::Gpu>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Order {
    /// Ignored for a step that the agent knows. For a run that is ending, nothing is started and
    /// the step is reported as ended with no tasks.
    #[n(0)]
    Launch(#[n(0)] Box<Launch>),
    #[n(1)]
    Signal {
        #[n(0)]
        run: RunId,
        #[n(1)]
        signal: u8,
        #[n(2)]
        target: SignalTarget,
    },
    /// SIGCONT and SIGTERM, then SIGKILL. A step that the agent does not know is reported as ended
    /// with no tasks.
    #[n(2)]
    EndStep {
        #[n(0)]
        step: StepKey,
        #[n(1)]
        why: Outcome,
    },
    /// Ends every step of the run. Answered with `RunCleared`, even if the agent never knew it.
    #[n(3)]
    EndRun {
        #[n(0)]
        run: RunId,
        #[n(1)]
        why: Outcome,
        /// For the epilog, if there is one.
        #[n(2)]
        job: Option<Box<Job>>,
    },
    #[n(4)]
    SetSuspended {
        #[n(0)]
        run: RunId,
        #[n(1)]
        suspended: bool,
    },
    /// A line for the job's stderr.
    #[n(5)]
    Notify {
        #[n(0)]
        run: RunId,
        #[n(1)]
        text: Bytes,
    },
    /// The step's result is stored.
    #[n(6)]
    ForgetStep(#[n(0)] StepKey),
    /// That the run is cleared is stored, and no order will name it again.
    #[n(7)]
    ForgetRun(#[n(0)] RunId),
    /// The lease ends this many seconds after that heartbeat's clock.
    #[n(8)]
    GrantLease {
        #[n(0)]
        clock: u64,
        #[n(1)]
        seconds: u32,
    },
    /// The controller is stopping on purpose, and jobs should run on however long that takes.
    #[n(9)]
    LiftLease,
    #[n(10)]
    Located {
        #[n(0)]
        step: StepKey,
        #[n(1)]
        node_id: u32,
        #[n(2)]
        route: NodeRoute,
    },
    /// Asks for `Traffic` about each running step.
    #[n(11)]
    ReportTraffic(#[n(0)] RunId),
    #[n(12)]
    Checkpoint(#[n(0)] Box<crate::checkpoint::CheckpointOrder>),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Launch {
    #[n(0)]
    pub job: Job,
    #[n(1)]
    pub step: Step,
    /// The position of this node's part in the step.
    #[n(2)]
    pub node_id: u32,
    #[n(3)]
    pub payload: Payload,
    /// Whoever presents this may attach to the step.
    #[n(4)]
    pub secret: StepSecret,
    /// The job ends with this step, so the agent ends the run on this node without being told.
    #[n(5)]
    pub ends_run: bool,
    /// By node id, for the exchange between MPI ranks. None for an agent that is not connected.
    #[n(6)]
    pub peers: Vec<Option<Address>>,
}
