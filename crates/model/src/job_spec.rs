//! A job as it was asked for.

use minicbor::{CborLen, Decode, Encode};

use crate::{Bytes, Dependency, IndexSet, Resources, TimeLimit, Timestamp};

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct JobSpec {
    #[n(0)]
    pub kind: JobKind,
    #[n(1)]
    pub name: Bytes,
    /// The first that can start the job gets it. The controller fills in the default.
    #[n(2)]
    pub partitions: Vec<String>,
    #[n(3)]
    pub resources: Resources,
    /// None takes the partition's default.
    #[n(4)]
    pub time_limit: Option<TimeLimit>,
    #[n(5)]
    pub time_min: Option<TimeLimit>,
    #[n(6)]
    pub begin: Option<Timestamp>,
    #[n(7)]
    pub deadline: Option<Timestamp>,
    #[n(8)]
    pub dependency: Dependency,
    /// Cancel the job when its dependency can never hold.
    #[n(9)]
    pub cancel_if_dependency_fails: bool,
    #[n(10)]
    pub nice: i32,
    /// Replaces the computed priority. For administrators only.
    #[n(11)]
    pub priority: Option<u32>,
    /// None means yes for a batch job.
    #[n(12)]
    pub requeue: Option<bool>,
    /// Carry on when a node other than the first fails.
    #[n(13)]
    pub survive_node_failure: bool,
    #[n(14)]
    pub warning: Option<Warning>,
    #[n(15)]
    pub mail: Vec<MailEvent>,
    #[n(16)]
    pub mail_user: Option<String>,
    /// Absolute.
    #[n(17)]
    pub work_dir: Bytes,
    /// File patterns, relative to `work_dir`. None gives `/dev/null`, `slurm-ID.out`, and the
    /// output file respectively.
    #[n(18)]
    pub stdin: Option<Bytes>,
    #[n(19)]
    pub stdout: Option<Bytes>,
    #[n(20)]
    pub stderr: Option<Bytes>,
    #[n(21)]
    pub append_output: Option<bool>,
    #[n(22)]
    pub account: Option<Bytes>,
    #[n(23)]
    pub qos: Option<Bytes>,
    #[n(24)]
    pub wckey: Option<Bytes>,
    #[n(25)]
    pub comment: Option<Bytes>,
    #[n(26)]
    pub admin_comment: Option<Bytes>,
    /// For display: the script's path or the command, with its arguments.
    #[n(27)]
    pub command: Option<Bytes>,
    #[n(28)]
    pub submit_line: Bytes,
    #[n(29)]
    pub submit_dir: Bytes,
    #[n(30)]
    pub submit_host: String,
    /// Seconds between samples of its traffic. None takes the cluster's.
    #[n(31)]
    pub traffic_interval: Option<u32>,
    #[n(32)]
    pub checkpoint: Option<crate::CheckpointSpec>,
    /// Set for a job from `qsub`.
    #[n(33)]
    pub pbs: Option<crate::PbsRequest>,
    /// Once the job is admitted: each named once, as the configuration spells it.
    #[n(34)]
    pub licences: Vec<crate::Licence>,
    #[n(35)]
    pub reservation: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum JobKind {
    /// Runs a script, and ends with it.
    #[default]
    #[n(0)]
    Batch,
    /// `srun` outside a job: runs one step, and ends with it.
    #[n(1)]
    OneStep,
    /// `salloc`: lasts until the command that asked for it releases it or goes away.
    #[n(2)]
    Attended,
    /// `salloc --no-shell`: once granted, lasts until it is cancelled.
    #[n(3)]
    Unattended,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct ArraySpec {
    #[n(0)]
    pub indices: IndexSet,
    #[n(1)]
    pub throttle: Option<u32>,
}

/// `--signal`: sent this many seconds before the time limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Warning {
    #[n(0)]
    pub signal: u8,
    #[n(1)]
    pub seconds: u32,
    #[n(2)]
    pub batch_only: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
pub enum MailEvent {
    #[n(0)]
    Begin,
    #[n(1)]
    End,
    #[n(2)]
    Fail,
    #[n(3)]
    Requeue,
    #[n(4)]
    InvalidDependency,
    #[n(5)]
    TimeLimit,
    /// This percentage of the time limit has passed.
    #[n(6)]
    TimeLimitPercent(#[n(0)] u8),
    /// No event: asks for mail about each task of an array, not one for the whole.
    #[n(7)]
    ArrayTasks,
}

impl JobSpec {
    pub fn is_requeueable(&self) -> bool {
        self.kind == JobKind::Batch && self.requeue != Some(false)
    }
}
