//! Names of jobs, attempts, steps and users.

use std::fmt;
use std::ops::RangeInclusive;

use minicbor::{CborLen, Decode, Encode};

use crate::IndexSet;

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, CborLen,
)]
#[cbor(transparent)]
pub struct JobId(#[n(0)] pub u64);

/// One attempt of a job. The first is 0, and each requeue adds one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, CborLen)]
pub struct RunId {
    #[n(0)]
    pub job: JobId,
    #[n(1)]
    pub attempt: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, CborLen)]
pub enum StepId {
    #[n(0)]
    Batch,
    /// A copy of a file to the job's nodes. It takes no step's number, and is never listed.
    #[n(2)]
    Transfer(#[n(0)] u32),
    #[n(1)]
    Numbered(#[n(0)] u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, CborLen)]
pub struct StepKey {
    #[n(0)]
    pub run: RunId,
    #[n(1)]
    pub step: StepId,
}

/// A job as users name it: `12` is a job or a whole array, `12_[3-5]` some of an array's tasks.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct JobRef {
    #[n(0)]
    pub id: JobId,
    #[n(1)]
    pub tasks: Option<IndexSet>,
}

/// Who is calling, as the kernel told the door.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct User {
    #[n(0)]
    pub uid: u32,
    #[n(1)]
    pub gid: u32,
    #[n(2)]
    pub groups: Vec<u32>,
    /// The uid in decimal when the account has no name.
    #[n(3)]
    pub name: String,
}

impl RunId {
    /// The keys that its steps can have.
    pub fn steps(self) -> RangeInclusive<StepKey> {
        let key = |step| StepKey { run: self, step };
        key(StepId::Batch)..=key(StepId::Numbered(u32::MAX))
    }
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> Self {
        Self { id, tasks: None }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Batch => f.write_str("batch"),
            Self::Transfer(_) => f.write_str("sbcast"),
            Self::Numbered(number) => number.fmt(f),
        }
    }
}

impl fmt::Display for StepKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.run.job, self.step)
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tasks {
            None => self.id.fmt(f),
            Some(tasks) if tasks.len() == 1 => write!(f, "{}_{tasks}", self.id),
            Some(tasks) => write!(f, "{}_[{tasks}]", self.id),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a job id; write 12, 12_3 or 12_[3-5]")]
pub struct InvalidJobRef(pub String);

impl std::str::FromStr for JobRef {
    type Err = InvalidJobRef;

    fn from_str(text: &str) -> Result<Self, InvalidJobRef> {
        let invalid = || InvalidJobRef(text.to_owned());
        let (id, tasks) = match text.split_once('_') {
            None => (text, None),
            Some((id, "*")) => (id, None),
            Some((id, tasks)) => {
                // squeue prints a throttle inside the brackets, and people paste that back.
                let tasks = tasks.trim_matches(['[', ']']);
                let tasks = tasks.split_once('%').map_or(tasks, |(tasks, _)| tasks);
                (id, Some(tasks.parse().map_err(|_| invalid())?))
            }
        };
        match id.parse::<i64>() {
            Ok(id @ 1..) => Ok(Self { id: JobId(id.unsigned_abs()), tasks }),
            _ => Err(invalid()),
        }
    }
}
