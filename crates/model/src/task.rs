//! The tasks of PBS's task manager (TM). Each is a numbered step with one process, on one slot:
//! a line of the job's node file.

use std::fmt;

use minicbor::{CborLen, Decode, Encode};

use crate::{Exit, Job, JobKind, Outcome, Step, StepId};

pub const PUBLISHED_VALUE_BYTES: usize = 1 << 20;
/// What one task may have published at a time.
pub const PUBLISHED_BYTES_PER_TASK: usize = 16 << 20;
pub const PUBLISHED_NAMES_PER_TASK: usize = 1024;

/// 0 is no task, 1 the job's script or interactive shell, and the others are step numbers plus 2.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, CborLen)]
#[cbor(transparent)]
pub struct TaskId(#[n(0)] pub u32);

/// What makes a step a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TaskSpec {
    #[n(0)]
    pub slot: u32,
    #[n(1)]
    pub parent: TaskId,
    /// Its output goes to the command that started it, and it ends with that command.
    #[n(2)]
    pub is_relayed: bool,
    /// The process that it takes in, in place of starting one.
    #[n(3)]
    pub attached_pid: Option<u32>,
}

impl TaskId {
    pub const NONE: Self = Self(0);
    pub const FIRST: Self = Self(1);

    pub fn of_step(step: StepId) -> Self {
        match step {
            StepId::Batch => Self::FIRST,
            StepId::Numbered(number) => Self(number.saturating_add(2)),
            StepId::Transfer(_) => Self::NONE,
        }
    }

    /// None for a step that is no task, such as an `srun`'s.
    pub fn of(job: &Job, step: &Step) -> Option<Self> {
        match step.spec.task {
            Some(_) => Some(Self::of_step(step.key.step)),
            None => (Self::FIRST.step(job) == Some(step.key.step)).then_some(Self::FIRST),
        }
    }

    pub fn step(self, job: &Job) -> Option<StepId> {
        match (self, &job.spec.kind) {
            (Self::FIRST, JobKind::OneStep) => Some(StepId::Numbered(0)),
            (Self::FIRST, _) => Some(StepId::Batch),
            (Self(id), _) => id.checked_sub(2).map(StepId::Numbered),
        }
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Step {
    /// Whether some command owns it and reads its stream.
    pub fn has_client(&self) -> bool {
        self.key.step != StepId::Batch && self.spec.task.is_none_or(|task| task.is_relayed)
    }

    /// How its one process ended. One that never reported counts as killed, unless it could not
    /// be started.
    pub fn task_exit(&self) -> Option<Exit> {
        const SIGKILL: u8 = 9;
        let ending = self.ending.as_ref()?;
        let result = self.parts.first().and_then(|part| part.result.as_ref());
        Some(match (result.and_then(|result| result.tasks.first()), &ending.outcome) {
            (Some(task), _) => task.exit,
            (None, Outcome::LaunchFailed { .. }) => ending.exit,
            (None, _) => Exit::Signal(SIGKILL),
        })
    }
}

impl Exit {
    /// As PBS gives it.
    pub fn obituary(self) -> i32 {
        match self {
            Self::Code(code) => code.into(),
            Self::Signal(signal) => 256 + i32::from(signal),
        }
    }
}
