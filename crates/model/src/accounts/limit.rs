//! What can be limited, and how much of it a job takes.

use std::collections::BTreeMap;

use minicbor::{CborLen, Decode, Encode};

use crate::Job;

/// A trackable resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
pub enum Tres {
    #[n(0)]
    Cpus,
    #[n(1)]
    Megabytes,
    #[n(2)]
    Nodes,
    #[n(3)]
    Gpus,
}

/// What one job holds, or would hold, on all of its nodes together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Demand {
    pub nodes: u64,
    pub cpus: u64,
    pub memory_mb: u64,
    pub gpus: u64,
}

/// Whose jobs are added up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
pub enum LimitScope {
    /// Each job alone.
    #[n(0)]
    Job,
    /// All jobs of the QOS, or of the association and those beneath it.
    #[n(1)]
    Group,
    #[n(2)]
    Account,
    #[n(3)]
    User,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
pub enum Measure {
    #[n(0)]
    Running,
    /// Waiting and running together.
    #[n(1)]
    Submitted,
    /// Seconds: a job's time limit, or a group's decayed running time.
    #[n(2)]
    Wall,
    #[n(3)]
    Held(#[n(0)] Tres),
    /// Decayed use, in minutes of the resource.
    #[n(4)]
    Spent(#[n(0)] Tres),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
pub struct LimitKind {
    #[n(0)]
    pub scope: LimitScope,
    #[n(1)]
    pub measure: Measure,
}

pub type Limits = BTreeMap<LimitKind, u64>;

impl Tres {
    pub const ALL: [Self; 4] = [Self::Cpus, Self::Megabytes, Self::Nodes, Self::Gpus];

    pub fn slurm_name(self) -> &'static str {
        ["cpu", "mem", "node", "gres/gpu"][self as usize]
    }
}

impl Demand {
    /// What the job was given or, until it starts, the least that it needs.
    pub fn of(job: &Job) -> Self {
        let (needs, shares) = (&job.needs, job.allocation());
        if shares.is_empty() {
            return Self {
                nodes: needs.nodes.into(),
                cpus: needs.cpus.into(),
                memory_mb: needs.memory_mb,
                gpus: needs.gpus.into(),
            };
        }
        Self {
            nodes: shares.len() as u64,
            cpus: shares.iter().map(|share| u64::from(share.cpus.len())).sum(),
            memory_mb: shares.iter().map(|share| share.memory_mb).fold(0, u64::saturating_add),
            gpus: job.gpu_count().into(),
        }
    }

    pub fn amount(&self, tres: Tres) -> u64 {
        [self.cpus, self.memory_mb, self.nodes, self.gpus][tres as usize]
    }
}

impl LimitKind {
    pub const MAX_WALL: Self = Self { scope: LimitScope::Job, measure: Measure::Wall };

    /// Whether it bounds past use, which only decay or a reset gives back.
    pub fn is_budget(self) -> bool {
        self.scope == LimitScope::Group && matches!(self.measure, Measure::Wall | Measure::Spent(_))
    }

    /// What `sacctmgr` calls it on a QOS, or on an association. None where it cannot be set.
    pub fn slurm_name(self, on_qos: bool) -> Option<&'static str> {
        use {LimitScope::*, Measure::*};
        Some(match (self.scope, self.measure, on_qos) {
            (Group, Running, _) => "GrpJobs",
            (Group, Submitted, _) => "GrpSubmitJobs",
            (Group, Wall, _) => "GrpWall",
            (Group, Held(_), _) => "GrpTRES",
            (Group, Spent(_), _) => "GrpTRESMins",
            (Job, Wall, _) => "MaxWall",
            (Job, Held(_), _) => "MaxTRES",
            (User, Running, false) => "MaxJobs",
            (User, Submitted, false) => "MaxSubmitJobs",
            (User, Running, true) => "MaxJobsPerUser",
            (User, Submitted, true) => "MaxSubmitJobsPerUser",
            (User, Held(_), true) => "MaxTRESPerUser",
            (Account, Running, true) => "MaxJobsPerAccount",
            (Account, Submitted, true) => "MaxSubmitJobsPerAccount",
            (Account, Held(_), true) => "MaxTRESPerAccount",
            _ => return None,
        })
    }
}
