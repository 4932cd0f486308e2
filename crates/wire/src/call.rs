//! What commands ask of the controller, and its replies.

use std::time::Duration;

use drover_model::{
    ArraySpec, Bytes, Event, Exit, Job, JobAction, JobFilter, JobId, JobRef, JobSpec, NodeChange,
    NodeName, NodeStatus, PartitionChange, Payload, Refusal, RunId, Settings, Step, StepId,
    StepKey, StepSample, StepSpec, Timestamp,
};
use minicbor::{CborLen, Decode, Encode};

use crate::membership::{Directions, MembershipRequest, Roster};
use crate::stream::Route;

/// The controller knows a request's id for at least this long.
pub const RECEIPT_LIFE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Call {
    /// A call that is sent again with the same id has one effect and gets the same reply.
    #[n(0)]
    pub id: RequestId,
    #[n(1)]
    pub request: Request,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct RequestId(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 16]);

/// Any request may be answered with `Refused`, which also ends a stream.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Request {
    /// Answered with `Submitted`. Unless it is a batch job, the connection then follows the job
    /// as its owner.
    #[n(0)]
    Submit(#[n(0)] Box<Submission>),
    /// Checks a submission and queues nothing. Answered with `WouldStart`.
    #[n(1)]
    TestSubmit(#[n(0)] Box<Submission>),
    /// Answered with `StepWaiting` while other steps are in the way, and then with `StepStarted`.
    /// The connection then follows the step as its owner.
    #[n(2)]
    StartStep(#[n(0)] Box<StepRequest>),
    /// Takes up following again on a new connection.
    #[n(3)]
    Follow(#[n(0)] Follow),
    /// Ends an attended allocation with its command's exit. Answered with `Done` once the
    /// allocation has finished.
    #[n(4)]
    Release {
        #[n(0)]
        job: JobId,
        #[n(1)]
        exit: Exit,
    },
    /// Answered with `Ended` once the job, or every task of the array, has finished for good.
    #[n(5)]
    Wait(#[n(0)] JobId),
    /// Answered with `Acted`. A filter that names no job ids passes over the jobs that the action
    /// does not apply to, and other users' jobs unless the caller administers the cluster.
    #[n(6)]
    Act {
        #[n(0)]
        filter: Box<JobFilter>,
        #[n(1)]
        action: JobAction,
    },
    /// Answered with `Rows`.
    #[n(7)]
    List(#[n(0)] Box<Listing>),
    /// Answered with `Cluster`.
    #[n(8)]
    Cluster,
    /// Answered with `Done`.
    #[n(9)]
    UpdateNodes {
        #[n(0)]
        nodes: Vec<NodeName>,
        #[n(1)]
        changes: Vec<NodeChange>,
    },
    /// Answered with `Done`.
    #[n(10)]
    UpdatePartition {
        #[n(0)]
        name: String,
        #[n(1)]
        changes: Vec<PartitionChange>,
    },
    /// Answered with `Script`.
    #[n(11)]
    Script(#[n(0)] JobRef),
    /// Answered with `Explanations`: one for each record that the reference names, up to a limit.
    #[n(12)]
    Explain(#[n(0)] JobRef),
    /// Asks nodes about the running steps that the caller may see. Answered with `Samples`.
    #[n(13)]
    Sample {
        /// None means every job.
        #[n(0)]
        job: Option<JobRef>,
        /// Only the nodes on this machine.
        #[n(1)]
        host: Option<String>,
    },
    /// What a door needs to join a client to a step. Answered with `Route`.
    #[n(14)]
    Route(#[n(0)] StepKey),
    /// Reads the configuration again. Answered with `Done`.
    #[n(15)]
    Reconfigure,
    #[n(16)]
    Membership(#[n(0)] MembershipRequest),
    /// Has the nodes store their running steps' traffic. Answered with `Samples`, which holds none.
    #[n(17)]
    RefreshTraffic(#[n(0)] RunId),
    /// Answered with `Traffic`. `after` is the step and node that ended the page before.
    #[n(18)]
    Traffic {
        #[n(0)]
        run: RunId,
        #[n(1)]
        after: Option<(StepId, NodeName)>,
    },
    /// Answered with `Done` or, for a save, with `Saving`.
    #[n(19)]
    Checkpoint(#[n(0)] Box<crate::checkpoint::CheckpointRequest>),
    /// Answered with `Checkpoints` now and at each change, until the caller hangs up.
    #[n(20)]
    WatchCheckpoints {
        #[n(0)]
        job: JobRef,
        #[n(1)]
        step: Option<StepId>,
    },
    /// Answered with `Switch`.
    #[n(21)]
    Switch,
    /// Answered with `Accounts`.
    #[n(22)]
    Accounts {
        #[n(0)]
        with_shares: bool,
    },
    /// All of the changes are made, or none. Answered with `Done`.
    #[n(23)]
    ChangeAccounts(#[n(0)] Vec<drover_model::AccountChange>),
    /// Answered with `Priorities`, from this job on.
    #[n(24)]
    Priorities(#[n(0)] JobId),
    /// Answered as its operation says.
    #[n(25)]
    Task(#[n(0)] Box<crate::task::TaskRequest>),
    /// Answered with `Reserved`.
    #[n(26)]
    Reserve(#[n(0)] Box<drover_model::ReservationRequest>),
    /// Answered with `Estimates`.
    #[n(27)]
    Estimates,
    /// Answered as it says.
    #[n(28)]
    Watch(#[n(0)] Box<crate::watch::WatchRequest>),
    /// Answered as it says.
    #[n(29)]
    Token(#[n(0)] crate::token::TokenRequest),
    /// Answered with `Statistics` or, for a reset, with `Done`.
    #[n(30)]
    Statistics(#[n(0)] crate::statistics::StatisticsRequest),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Submission {
    #[n(0)]
    pub spec: JobSpec,
    #[n(1)]
    pub array: Option<ArraySpec>,
    #[n(2)]
    pub hold: bool,
    /// The script of a batch job, or the tasks of a one-step job.
    #[n(3)]
    pub payload: Option<Payload>,
    /// The step of a one-step job, which starts the moment that the job does.
    #[n(4)]
    pub step: Option<StepSpec>,
    /// Refuse with `Busy`, and queue nothing, unless it can start at once.
    #[n(5)]
    pub immediate: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct StepRequest {
    /// A job's own id here names that one record, even if it is also an array's id.
    #[n(0)]
    pub job: JobRef,
    #[n(1)]
    pub spec: StepSpec,
    #[n(2)]
    pub payload: Payload,
    /// Refuse with `Busy` in place of waiting.
    #[n(3)]
    pub immediate: bool,
}

/// Following gives `Job` now and at each change of the job, and `Step` when the step has started
/// and when it has ended. It ends after the finished job or, when `step` is set, after the ended
/// step. A one-step job's step is reported to whoever follows the job.
///
/// The follower owns what it follows: if it hangs up, that is cancelled. An unattended job has an
/// owner only while it waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Follow {
    #[n(0)]
    pub run: RunId,
    #[n(1)]
    pub step: Option<StepId>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Listing {
    /// A waiting array is narrowed to the tasks that the filter names.
    #[n(0)]
    pub filter: JobFilter,
    /// None lists what the controller holds: waiting, running and recently finished jobs, and
    /// their running steps. Otherwise the store is read.
    #[n(1)]
    pub history: Option<History>,
    #[n(2)]
    pub with_steps: bool,
    /// The `next` of the page before.
    #[n(3)]
    pub after: Option<Cursor>,
    /// Asks for a shorter page than the controller's longest.
    #[n(4)]
    pub most_rows: Option<usize>,
}

/// Jobs that existed at some time in the window. When the filter names states, the job must have
/// been in one of them during the window.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct History {
    #[n(0)]
    pub from: Option<Timestamp>,
    #[n(1)]
    pub until: Option<Timestamp>,
    /// Also the attempts that were requeued.
    #[n(2)]
    pub all_attempts: bool,
}

/// The last row of a page.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
pub struct Cursor {
    #[n(0)]
    pub run: RunId,
    #[n(1)]
    pub step: Option<StepId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Reply {
    #[n(0)]
    Done,
    #[n(1)]
    Refused(#[n(0)] Refusal),
    /// `notices` are lines for stderr: advice that cannot be followed here, and the like.
    #[n(2)]
    Submitted {
        #[n(0)]
        job: JobId,
        #[n(1)]
        cluster: String,
        #[n(2)]
        notices: Vec<String>,
    },
    /// `at` is none when the job would wait for a time that is not known.
    #[n(3)]
    WouldStart {
        #[n(0)]
        job: JobId,
        #[n(1)]
        at: Option<Timestamp>,
        #[n(2)]
        cpus: u32,
        #[n(3)]
        nodes: Vec<NodeName>,
        #[n(4)]
        partition: String,
    },
    /// The steps that hold what this one needs. Empty if the job has not started or is suspended.
    #[n(4)]
    StepWaiting {
        #[n(0)]
        holders: Vec<StepKey>,
    },
    #[n(5)]
    StepStarted(#[n(0)] StepKey),
    #[n(6)]
    Job(#[n(0)] Box<Job>),
    #[n(7)]
    Step(#[n(0)] Box<Step>),
    /// The highest status among the jobs waited for.
    #[n(8)]
    Ended {
        #[n(0)]
        status: u8,
    },
    /// `changed` counts the records that the action was applied to.
    #[n(9)]
    Acted {
        #[n(0)]
        changed: u64,
        #[n(1)]
        refused: Vec<(JobRef, Refusal)>,
    },
    /// In order of job id and attempt, each job before its steps.
    #[n(10)]
    Rows {
        #[n(0)]
        rows: Vec<Row>,
        #[n(1)]
        next: Option<Cursor>,
    },
    #[n(11)]
    Cluster(#[n(0)] Box<ClusterStatus>),
    #[n(12)]
    Script(#[n(0)] Bytes),
    #[n(13)]
    Explanations(#[n(0)] Vec<Explanation>),
    /// `silent` nodes did not answer.
    #[n(14)]
    Samples {
        #[n(0)]
        samples: Vec<StepSample>,
        #[n(1)]
        silent: Vec<NodeName>,
    },
    #[n(15)]
    Route(#[n(0)] Route),
    #[n(16)]
    Invited(#[n(0)] Directions),
    #[n(17)]
    Roster(#[n(0)] Roster),
    /// Empty after the last page.
    #[n(18)]
    Traffic(#[n(0)] Vec<drover_model::TrafficDetail>),
    /// The save has begun under this number.
    #[n(19)]
    Saving {
        #[n(0)]
        job: JobId,
        #[n(1)]
        number: u32,
    },
    #[n(20)]
    Checkpoints(#[n(0)] Box<crate::checkpoint::CheckpointStatus>),
    /// In name order.
    #[n(21)]
    Switch(#[n(0)] Vec<drover_model::SwitchStatus>),
    /// In place of `StepWaiting`: one of its nodes has no window free.
    #[n(22)]
    StepAwaitsWindow,
    #[n(23)]
    Accounts(#[n(0)] Box<crate::accounts::AccountsStatus>),
    /// In order of job id. Empty after the last page.
    #[n(24)]
    Priorities(#[n(0)] Vec<drover_model::JobPriority>),
    #[n(25)]
    Task(#[n(0)] crate::task::TaskReply),
    /// The name of the reservation that was made, changed or deleted.
    #[n(26)]
    Reserved(#[n(0)] String),
    /// Of the waiting jobs whose start can be foreseen.
    #[n(27)]
    Estimates(#[n(0)] Vec<(JobId, drover_model::Estimate)>),
    #[n(28)]
    Changes(#[n(0)] Box<crate::watch::Changes>),
    #[n(29)]
    Token(#[n(0)] String),
    /// The uid that a token stands for.
    #[n(30)]
    Bearer(#[n(0)] u32),
    #[n(31)]
    Statistics(#[n(0)] Box<crate::statistics::Statistics>),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Row {
    #[n(0)]
    Job(#[n(0)] Box<Job>),
    #[n(1)]
    Step(#[n(0)] Box<Step>),
    /// A job like the last in the same page.
    #[n(2)]
    Sibling(#[n(0)] Box<crate::sibling::Sibling>),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct ClusterStatus {
    #[n(0)]
    pub settings: Settings,
    /// In name order.
    #[n(1)]
    pub nodes: Vec<NodeStatus>,
    #[n(2)]
    pub controller: ControllerStatus,
    #[n(3)]
    pub reservations: Vec<drover_model::Reservation>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct ControllerStatus {
    #[n(0)]
    pub host: String,
    #[n(1)]
    pub pid: u32,
    #[n(2)]
    pub uid: u32,
    #[n(3)]
    pub version: String,
    #[n(4)]
    pub started: Timestamp,
    #[n(5)]
    pub next_job: JobId,
    /// Array tasks count one each.
    #[n(6)]
    pub pending_jobs: u64,
    #[n(7)]
    pub running_jobs: u64,
    #[n(8)]
    pub epoch: u64,
    /// Each with whether it is alive and reaches the database.
    #[n(9)]
    pub standbys: Vec<(crate::lead::Candidate, bool)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Explanation {
    /// The latest attempt.
    #[n(0)]
    pub job: Job,
    /// Of every attempt, oldest first.
    #[n(1)]
    pub events: Vec<Event>,
    /// For a waiting job, those that its outlook or its limit names.
    #[n(2)]
    pub in_the_way: Vec<Job>,
    /// Its running steps, and the first of those that did not complete.
    #[n(3)]
    pub steps: Vec<Step>,
    #[n(4)]
    pub outlook: drover_model::Outlook,
    /// The nodes that it waits for which take no work. One with no outage is silent.
    #[n(5)]
    pub outages: Vec<(NodeName, Option<drover_model::Outage>)>,
}
