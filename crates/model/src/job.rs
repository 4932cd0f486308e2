//! The record of one attempt of a job. The core, the store and every command see this same type.

use minicbor::{CborLen, Decode, Encode};

use crate::{
    Ending, Exit, IndexSet, JobId, JobRef, JobSpec, NodeName, NodeShare, Outcome, PayloadRef,
    Progress, RunId, Shared, StateCode, StepSpec, TimeLimit, Timestamp, User,
};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Job {
    #[n(0)]
    pub id: JobId,
    #[n(1)]
    pub attempt: u32,
    #[n(2)]
    pub owner: Shared<User>,
    #[n(3)]
    pub spec: Shared<JobSpec>,
    #[n(4)]
    pub array: Option<ArrayPart>,
    /// The script of a batch job, or the step of a one-step job.
    #[n(5)]
    pub payload: Option<PayloadRef>,
    #[n(6)]
    pub submitted: Timestamp,
    /// Since when only resources and other jobs have kept it waiting.
    #[n(7)]
    pub eligible: Option<Timestamp>,
    /// Higher starts first; 0 while held.
    #[n(8)]
    pub priority: u32,
    /// The limit in force.
    #[n(9)]
    pub time_limit: TimeLimit,
    /// The fewest nodes, CPUs and megabytes that would do, for display while it waits.
    #[n(10)]
    pub needs: Needs,
    #[n(11)]
    pub state: JobState,
    /// What a one-step job runs when it starts.
    #[n(12)]
    pub step: Option<Shared<StepSpec>>,
    /// Set while it has a checkpoint.
    #[n(13)]
    pub resumption: Option<Shared<crate::Resumption>>,
}

/// A record stands for one task of an array, or for many that have not started. Tasks get their
/// own job id as they are split off, and the last one keeps the array's.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct ArrayPart {
    #[n(0)]
    pub array: JobId,
    #[n(1)]
    pub tasks: IndexSet,
    #[n(2)]
    pub throttle: Option<u32>,
    #[n(3)]
    pub extent: ArrayExtent,
}

/// The whole array, as submitted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct ArrayExtent {
    #[n(0)]
    pub min: u32,
    #[n(1)]
    pub max: u32,
    #[n(2)]
    pub step: u32,
    #[n(3)]
    pub count: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Needs {
    #[n(0)]
    pub nodes: u32,
    #[n(1)]
    pub tasks: u32,
    #[n(2)]
    pub cpus: u32,
    #[n(3)]
    pub memory_mb: u64,
    /// The default that applies, if the job named no memory.
    #[n(4)]
    pub default_memory_per_cpu_mb: Option<u64>,
    /// Over all nodes.
    #[n(5)]
    pub gpus: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum JobState {
    #[n(0)]
    Pending(#[n(0)] Waiting),
    #[n(1)]
    Running(#[n(0)] Box<Run>),
    /// Ended, but processes may remain on `still_held`, whose resources are not yet free.
    #[n(2)]
    Completing {
        #[n(0)]
        run: Box<Run>,
        #[n(1)]
        ending: Ending,
        #[n(2)]
        still_held: Vec<NodeName>,
        #[n(3)]
        requeue: Option<Requeue>,
    },
    /// `run` is none if it never started.
    #[n(3)]
    Finished {
        #[n(0)]
        run: Option<Box<Run>>,
        #[n(1)]
        ending: Ending,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Waiting {
    #[n(0)]
    pub hold: Option<Hold>,
    /// One entry for each condition of the job's dependency.
    #[n(1)]
    pub progress: Vec<Progress>,
    /// `--begin`, or the pause after a requeue.
    #[n(2)]
    pub not_before: Option<Timestamp>,
    /// Worked out for each reply; what the store holds here means nothing.
    #[n(3)]
    pub reason: WaitReason,
    /// The positions of the conditions that name a whole array. Also worked out for each reply.
    #[n(4)]
    pub on_arrays: Vec<u32>,
    /// Filled in only by a command that has asked for estimates.
    #[n(5)]
    pub estimate: Option<Box<crate::Estimate>>,
    /// The last job that it queues behind, if it has had its turn and lost its place.
    #[n(6)]
    pub behind: Option<JobId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Hold {
    #[n(0)]
    User,
    #[n(1)]
    Admin,
    #[n(2)]
    Requeue,
    /// The reservation that it waited for is over, or was deleted.
    #[n(3)]
    ReservationGone,
}

/// What follows once an attempt's nodes are clear.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Requeue {
    #[n(0)]
    pub hold: Option<Hold>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum WaitReason {
    #[default]
    #[n(0)]
    None,
    #[n(1)]
    Held(#[n(0)] Hold),
    #[n(2)]
    Dependency,
    #[n(3)]
    DependencyNeverSatisfied,
    #[n(4)]
    BeginTime,
    #[n(5)]
    ArrayThrottle,
    /// First in line; the nodes it could use are busy.
    #[n(6)]
    Resources,
    /// The nodes it could use are kept for an earlier job.
    #[n(7)]
    Priority {
        #[n(0)]
        behind: Option<JobId>,
    },
    /// It cannot start until some of these drained or down nodes return.
    #[n(8)]
    NodesUnavailable(#[n(0)] Vec<NodeName>),
    #[n(9)]
    PartitionDown,
    #[n(10)]
    PartitionInactive,
    #[n(11)]
    PartitionTimeLimit,
    /// The cluster changed after the job was accepted, and no nodes can meet it now.
    #[n(12)]
    BadConstraints,
    /// It would start but for a window for its private network.
    #[n(13)]
    Windows,
    /// Too few of this licence are free.
    #[n(14)]
    Licences(#[n(0)] String),
    /// Its own reservation has not begun, or has too little time left.
    #[n(15)]
    Reservation(#[n(0)] String),
    /// It could not end before this reservation takes nodes that it needs.
    #[n(16)]
    NodesReserved {
        #[n(0)]
        reservation: String,
        #[n(1)]
        is_maintenance: bool,
    },
    /// It would pass a limit of its association, QOS or partition.
    #[n(17)]
    Limit(#[n(0)] Box<crate::LimitReached>),
    /// Running jobs are making room for it.
    #[n(18)]
    Preempting,
}

/// An attempt that has been given nodes.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Run {
    #[n(0)]
    pub started: Timestamp,
    #[n(1)]
    pub partition: String,
    /// In name order. The first node runs a batch job's script.
    #[n(2)]
    pub allocation: Vec<NodeShare>,
    #[n(3)]
    pub suspended_since: Option<Timestamp>,
    /// Earlier pauses, which do not count against the limit.
    #[n(4)]
    pub suspended_millis: u64,
    #[n(5)]
    pub steps_started: u32,
    /// The worst exit among its numbered steps.
    #[n(6)]
    pub derived_exit: Exit,
    /// The outcome of a step that was killed for memory, which becomes the job's.
    #[n(7)]
    pub memory_kill: Option<Outcome>,
    #[n(8)]
    pub warned: bool,
    /// The last percentage of the time limit that mail was sent for.
    #[n(9)]
    pub mailed_percent: u8,
    /// Nodes that failed under a job that carries on without them.
    #[n(10)]
    pub failed_nodes: Vec<NodeName>,
    /// Whether its supervisors freeze it when their node's lease runs out, as they do if it was
    /// requeueable when it started.
    #[n(11)]
    pub freezes_without_lease: bool,
    /// The end of the last such pause that `suspended_millis` includes.
    #[n(12)]
    pub frozen_until: Option<Timestamp>,
    #[n(13)]
    pub transfers_started: u32,
    #[n(14)]
    pub network: Option<Shared<crate::NetworkTable>>,
    #[n(15)]
    pub preemption: Option<crate::Preemption>,
    #[n(16)]
    pub gap: Option<crate::Gap>,
    /// It was saved at the end of its time, so its next run goes to the back of the queue.
    #[n(17)]
    #[cbor(default)]
    pub has_had_its_turn: bool,
    /// The name that its output files were opened under, if the job has been renamed since.
    #[n(18)]
    pub first_name: Option<crate::Bytes>,
}

impl Job {
    pub fn run_id(&self) -> RunId {
        RunId { job: self.id, attempt: self.attempt }
    }

    /// The id that names this job together with the rest of its array.
    pub fn family(&self) -> JobId {
        self.array.as_ref().map_or(self.id, |part| part.array)
    }

    pub fn array_task(&self) -> Option<u32> {
        self.array.as_ref()?.tasks.only()
    }

    /// How users name this record.
    pub fn reference(&self) -> JobRef {
        JobRef { id: self.family(), tasks: self.array.as_ref().map(|part| part.tasks.clone()) }
    }

    pub fn run(&self) -> Option<&Run> {
        match &self.state {
            JobState::Pending(_) => None,
            JobState::Running(run) | JobState::Completing { run, .. } => Some(run),
            JobState::Finished { run, .. } => run.as_deref(),
        }
    }

    pub fn waiting(&self) -> Option<&Waiting> {
        match &self.state {
            JobState::Pending(waiting) => Some(waiting),
            _ => None,
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.state {
            JobState::Pending(_) | JobState::Running(_) => None,
            JobState::Completing { ending, .. } | JobState::Finished { ending, .. } => Some(ending),
        }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.state, JobState::Finished { .. })
    }

    pub fn code(&self) -> StateCode {
        match &self.state {
            JobState::Pending(_) => StateCode::Pending,
            JobState::Running(run) if run.suspended_since.is_some() => StateCode::Suspended,
            JobState::Running(_) => StateCode::Running,
            JobState::Completing { .. } => StateCode::Completing,
            JobState::Finished { ending, .. } => ending.outcome.code(),
        }
    }

    /// Empty until it starts.
    pub fn allocation(&self) -> &[NodeShare] {
        self.run().map_or(&[], |run| &run.allocation)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.allocation().iter().map(|share| &share.node)
    }

    /// In the allocation.
    pub fn position_of(&self, node: &NodeName) -> Option<usize> {
        self.allocation().binary_search_by(|share| share.node.cmp(node)).ok()
    }

    pub fn share_on(&self, node: &NodeName) -> Option<&NodeShare> {
        self.allocation().get(self.position_of(node)?)
    }

    /// The partition it runs in, or those it waits in.
    pub fn partitions(&self) -> &[String] {
        self.run().map_or(&self.spec.partitions, |run| std::slice::from_ref(&run.partition))
    }

    /// Seconds of running, without pauses.
    pub fn elapsed(&self, now: Timestamp) -> u64 {
        let Some(run) = self.run() else { return 0 };
        let until = run.suspended_since.or(self.ending().map(|ending| ending.at)).unwrap_or(now);
        until.seconds_since(run.started.plus_millis(run.suspended_millis))
    }

    /// When the time limit runs out, if the job is not paused before then.
    pub fn limit_expires(&self) -> Option<Timestamp> {
        let run = self.run()?;
        Some(run.started.plus_millis(run.suspended_millis).plus_seconds(self.time_limit.seconds()?))
    }
}
