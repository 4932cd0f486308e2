//! The calls about a job's tasks that the TM library and `pbsdsh` share.

use drover_model::{Bytes, JobId, JobRef, StepKey, TaskId, TaskSpec};
use drover_wire::call::Reply;
use drover_wire::task::{Outline, TaskOperation, TaskReply, TaskRequest};

use crate::{Client, Error, Session};

/// One job's tasks.
#[derive(Debug, Clone)]
pub struct Tasks {
    client: Client,
    job: JobId,
}

/// The task that this process belongs to. Whatever was not spawned is part of the first.
pub fn own_task() -> Option<TaskId> {
    match std::env::var_os("PBS_TASKNUM") {
        Some(number) => number.to_str()?.parse().ok().map(TaskId),
        None => Some(TaskId::FIRST),
    }
}

/// Reads `$PBS_JOBID`'s forms: `12`, `12.server` and `12[3].server`.
pub fn parse_pbs_id(text: &str) -> Option<JobRef> {
    let id = text.split_once('.').map_or(text, |(id, _)| id);
    id.replacen('[', "_[", 1).parse().ok()
}

impl Client {
    /// Refused unless the job runs, and is the caller's to control.
    pub fn tasks_of(&self, job: JobRef) -> Result<(Tasks, Outline), Error> {
        match self.call(TaskRequest { job, operation: TaskOperation::Outline }.into())? {
            Reply::Task(TaskReply::Outline(outline)) => {
                Ok((Tasks { client: self.clone(), job: outline.job }, outline))
            }
            _ => Err(Error::UnexpectedReply),
        }
    }
}

impl Tasks {
    pub fn open(&self, operation: TaskOperation) -> Result<Session, Error> {
        self.client.open(TaskRequest { job: self.job.into(), operation }.into())
    }

    /// For an operation that is answered with `Done`.
    pub fn change(&self, operation: TaskOperation) -> Result<(), Error> {
        self.open(operation)?.next_reply().map(drop)
    }

    pub fn ask(&self, operation: TaskOperation) -> Result<TaskReply, Error> {
        match self.open(operation)?.next_reply()? {
            Reply::Task(reply) => Ok(reply),
            _ => Err(Error::UnexpectedReply),
        }
    }

    /// Returns once the task is recorded, with a session that follows its step.
    pub fn start(
        &self,
        spec: TaskSpec,
        words: Vec<Bytes>,
        environment: Vec<Bytes>,
    ) -> Result<(StepKey, Session), Error> {
        let mut session = self.open(TaskOperation::Start { spec, words, environment })?;
        loop {
            // Before that it may be told that the job is suspended.
            if let Reply::StepStarted(key) = session.next_reply()? {
                return Ok((key, session));
            }
        }
    }
}
