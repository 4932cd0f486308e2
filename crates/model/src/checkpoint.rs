//! Saving jobs: what a job asks for, and the coordinator's record of its saves and restores.

use std::fmt;

use minicbor::{CborLen, Decode, Encode};

use crate::{
    Bytes, Exit, IndexSet, Job, JobId, NodeName, NodeShare, Outcome, Requeue, RunId, Step, StepId,
    Timestamp,
};

/// How often a job is saved at its time limit and queued again, unless it says otherwise.
pub const DEFAULT_MAX_RESTARTS: u32 = 20;
/// With this code a task or script that saves itself says that it has done so.
pub const SAVED_EXIT: Exit = Exit::Code(85);
/// For so long a job that ended badly can still be restarted from its checkpoint.
pub const CHECKPOINT_KEPT_SECONDS: u64 = 7 * 24 * 3600;
/// In place of a save's number, once all of a job's images are to go.
pub const EVERY_IMAGE: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct CheckpointSpec {
    #[n(0)]
    pub method: SaveMethod,
    /// Seconds between periodic saves.
    #[n(1)]
    pub interval: Option<u64>,
    #[n(2)]
    pub max_restarts: u32,
    /// The time of submission, set by the controller. It tells this job's files from those of
    /// another cluster's job with the same id.
    #[n(3)]
    pub series: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum SaveMethod {
    /// CRIU saves the processes, which know nothing of it.
    #[n(0)]
    Transparent,
    /// The tasks, or the script if no step runs, get a signal and save themselves.
    #[n(1)]
    Signal {
        #[n(0)]
        signal: u8,
        #[n(1)]
        batch_only: bool,
    },
}

/// What a job's next start owes to its latest checkpoint.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Resumption {
    /// The saved run's share of each node, which a restore needs again at the same position.
    /// Empty for a job that saves itself, as is `names`.
    #[n(0)]
    pub layout: Vec<NodeShare>,
    /// By position, the names under which the job's processes first met their nodes.
    #[n(1)]
    pub names: Vec<NodeName>,
    /// For the next start alone: the only nodes that it may have, if any are listed, and those
    /// that it may not.
    #[n(2)]
    pub only: Vec<NodeName>,
    #[n(3)]
    pub avoid: Vec<NodeName>,
    /// The job was cancelled only because its save took too long, so it can still be restarted.
    #[n(4)]
    pub outlasts_cancelling: bool,
}

/// The coordinator's record of one job. It outlasts the job's attempts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Checkpoints {
    #[n(0)]
    pub job: JobId,
    /// The parent of each image's directory, fixed at the first save.
    #[n(1)]
    pub directory: Option<Bytes>,
    /// Saves are numbered from 1, whether or not they succeed.
    #[n(2)]
    pub last_number: u32,
    /// Complete checkpoints, oldest first.
    #[n(3)]
    pub images: Vec<Image>,
    #[n(4)]
    pub activity: Option<Activity>,
    /// How the latest saves ended, oldest first.
    #[n(5)]
    pub verdicts: Vec<SaveVerdict>,
    /// Why the latest restore failed. Cleared when another begins.
    #[n(6)]
    pub restore_error: Option<CheckpointError>,
    /// The counters above zero of `disable`, for the job (none) and its steps.
    #[n(7)]
    pub disabled: Vec<(Option<StepId>, u32)>,
    /// How often it was queued again at its time limit, or because it exited to be.
    #[n(8)]
    pub restarts: u32,
    /// From when the next periodic save is counted.
    #[n(9)]
    pub period_start: Timestamp,
    /// The end of the time limit for which no further save will be begun.
    #[n(10)]
    pub limit_tried: Option<Timestamp>,
    /// The requests that started the running and the latest steps. A restored `srun` may repeat
    /// its request days later.
    #[n(11)]
    pub step_requests: Vec<(RequestToken, StepId)>,
    /// Set once a save for the time limit or an eviction has failed: when the next may begin.
    #[n(12)]
    pub retry_at: Option<Timestamp>,
    #[n(13)]
    pub eviction: Option<Eviction>,
}

/// The job has to leave its nodes for other work, saved if that can be done in time.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Eviction {
    #[n(0)]
    pub deadline: Timestamp,
    /// How the run ends once it is saved. The job is then requeued.
    #[n(1)]
    pub saved: Outcome,
    /// How it ends at the deadline, and what follows that.
    #[n(2)]
    pub unsaved: Outcome,
    #[n(3)]
    pub requeue_unsaved: Option<Requeue>,
}

/// The id of a command's request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct RequestToken(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 16]);

/// A checkpoint. Of a job that saves itself, only the number, run, nodes and times say anything.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Image {
    #[n(0)]
    pub number: u32,
    #[n(1)]
    pub run: RunId,
    /// When the job stood as the image has it.
    #[n(2)]
    pub taken: Timestamp,
    /// From the start of the save to its completion.
    #[n(3)]
    pub millis: u64,
    #[n(4)]
    pub bytes: u64,
    #[n(5)]
    pub allocation: Vec<NodeShare>,
    /// As in [`Resumption`].
    #[n(6)]
    pub names: Vec<NodeName>,
    /// The steps that had not ended.
    #[n(7)]
    pub steps: Vec<Step>,
    #[n(8)]
    pub steps_started: u32,
    #[n(9)]
    pub derived_exit: Exit,
    #[n(10)]
    pub step_requests: Vec<(RequestToken, StepId)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Activity {
    #[n(0)]
    Saving(#[n(0)] Box<Save>),
    #[n(1)]
    Restoring(#[n(0)] Progression),
}

/// How far a save or a restore has come.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Progression {
    /// The save's own, or that of the image being restored.
    #[n(0)]
    pub number: u32,
    #[n(1)]
    pub started: Timestamp,
    #[n(2)]
    pub phase: Phase,
    /// The positions of the nodes that have yet to answer in this phase.
    #[n(3)]
    pub awaited: IndexSet,
    /// The gravest so far. The phase is still waited out.
    #[n(4)]
    pub error: Option<CheckpointError>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Save {
    #[n(0)]
    pub progress: Progression,
    #[n(1)]
    pub cause: SaveCause,
    #[n(2)]
    pub sequel: SaveSequel,
    /// The one step that saves itself, if not the whole job.
    #[n(3)]
    pub step: Option<StepId>,
    /// From `MaxWait`.
    #[n(4)]
    pub deadline: Option<Timestamp>,
    /// In the phase `Signal`: the ranks of each step that have yet to report.
    #[n(5)]
    pub tasks: Vec<(StepId, IndexSet)>,
    /// Set once every node has dumped.
    #[n(6)]
    pub image: Option<Image>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
pub enum Phase {
    #[n(0)]
    Freeze,
    #[n(1)]
    Dump,
    #[n(2)]
    Flush,
    #[n(3)]
    Seal,
    /// The only phase of a job that saves itself.
    #[n(4)]
    Signal,
    #[n(5)]
    Restore,
    #[n(6)]
    Resume,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum SaveCause {
    #[n(0)]
    Asked(#[n(0)] RequestToken),
    #[n(1)]
    Periodic,
    #[n(2)]
    TimeLimit,
    /// The script exited with [`SAVED_EXIT`] unasked.
    #[n(3)]
    Exited,
    #[n(4)]
    Eviction,
}

/// What follows a complete save.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum SaveSequel {
    #[n(0)]
    Continue,
    /// The job is held. If `MaxWait` passes first, it is ended unsaved in this user's name.
    #[n(1)]
    Vacate {
        #[n(0)]
        by_uid: u32,
    },
    /// As `Vacate`, but the job is queued at once.
    #[n(2)]
    Requeue {
        #[n(0)]
        by_uid: u32,
    },
    /// The job is queued at once, and never ended unsaved. `to`, unless empty, replaces its node
    /// list. With `away` it gets none of the nodes that it has.
    #[n(3)]
    Move {
        #[n(0)]
        to: Vec<NodeName>,
        #[n(1)]
        away: bool,
    },
    /// The job is queued at once, and that counts against its restarts.
    #[n(4)]
    CarryOn,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct SaveVerdict {
    #[n(0)]
    pub number: u32,
    #[n(1)]
    pub run: RunId,
    #[n(2)]
    pub step: Option<StepId>,
    #[n(3)]
    pub cause: SaveCause,
    #[n(4)]
    pub ended: Timestamp,
    #[n(5)]
    pub error: Option<CheckpointError>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct CheckpointError {
    #[n(0)]
    pub fault: Fault,
    #[n(1)]
    pub node: Option<NodeName>,
    /// In plain words, naming the file or process concerned.
    #[n(2)]
    pub cause: String,
}

/// The gravest comes last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
pub enum Fault {
    /// The job or one of its steps ended meanwhile, or a daemon was restarted.
    #[n(0)]
    Interrupted,
    #[n(1)]
    Disabled,
    #[n(2)]
    TimedOut,
    #[n(3)]
    NodeLost,
    /// CRIU or the sandbox failed.
    #[n(4)]
    Tool,
    /// The job holds something that cannot be saved.
    #[n(5)]
    Unsupported,
    /// The image directory is full, missing or unsafe.
    #[n(6)]
    Storage,
    #[n(7)]
    UnsuitableCpu,
    /// An executable or other file of the job is no longer what was saved, or not its owner's to
    /// open.
    #[n(8)]
    FileChanged,
    #[n(9)]
    Damaged,
    /// The `ErrorCode` that a task reported.
    #[n(10)]
    Application(#[n(0)] u32),
}

/// What `scontrol checkpoint` and `drover migrate` ask.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum CheckpointOperation {
    #[n(0)]
    Disable,
    #[n(1)]
    Enable,
    /// `max_wait` is in seconds.
    #[n(2)]
    Save {
        #[n(0)]
        sequel: SaveSequel,
        #[n(1)]
        max_wait: Option<u32>,
    },
    #[n(3)]
    Restart {
        #[n(0)]
        same_nodes: bool,
    },
    /// A task's report or, with no rank, one for all of the step or job.
    #[n(4)]
    Complete {
        #[n(0)]
        number: Option<u32>,
        #[n(1)]
        rank: Option<u32>,
        #[n(2)]
        error: Option<(u32, String)>,
    },
    /// Forgets an image, so that a restart uses the one before or starts afresh.
    #[n(5)]
    Discard(#[n(0)] u32),
}

impl Fault {
    pub fn code(self) -> u32 {
        match self {
            Self::Interrupted => 1,
            Self::Disabled => 2,
            Self::TimedOut => 3,
            Self::NodeLost => 4,
            Self::Tool => 5,
            Self::Unsupported => 6,
            Self::Storage => 7,
            Self::UnsuitableCpu => 8,
            Self::FileChanged => 9,
            Self::Damaged => 10,
            Self::Application(code) => code,
        }
    }

    pub fn because(self, cause: impl Into<String>) -> CheckpointError {
        CheckpointError { fault: self, node: None, cause: cause.into() }
    }
}

impl fmt::Display for CheckpointError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}", self.fault.code())?;
        if let Some(node) = &self.node {
            write!(f, " on {node}")?;
        }
        write!(f, ": {}", crate::Escaped(self.cause.as_bytes()))
    }
}

impl Activity {
    pub fn progress(&self) -> &Progression {
        match self {
            Self::Saving(save) => &save.progress,
            Self::Restoring(progress) => progress,
        }
    }
}

impl Checkpoints {
    /// Whether its job can never run again, so that it lasts only until the images are removed.
    pub fn is_orphan(&self) -> bool {
        self.last_number == EVERY_IMAGE
    }

    pub fn save(&self) -> Option<&Save> {
        match &self.activity {
            Some(Activity::Saving(save)) => Some(save),
            _ => None,
        }
    }
}

impl Job {
    pub fn save_method(&self) -> Option<SaveMethod> {
        self.spec.checkpoint.map(|checkpoint| checkpoint.method)
    }

    /// The last part of the path of the directory that holds its checkpoints.
    pub fn checkpoint_name(&self) -> Option<String> {
        Some(format!("checkpoint-{}-{}", self.id, self.spec.checkpoint?.series.seconds()))
    }

    /// Where a job that saves itself keeps what it saves.
    pub fn own_checkpoint_dir(&self) -> Option<Bytes> {
        let name = self
            .checkpoint_name()
            .filter(|_| self.save_method() != Some(SaveMethod::Transparent))?;
        Some(self.spec.work_dir.as_path().join(name).into())
    }

    /// The name by which the job's own processes know one of its nodes.
    pub fn inner_name<'a>(&'a self, node: &'a NodeName) -> &'a NodeName {
        let known = self.resumption.as_ref();
        known.and_then(|known| known.names.get(self.position_of(node)?)).unwrap_or(node)
    }
}
