//! The way to the job that this process runs in.

use std::time::Duration;

use drover_client::{Client, Patience, Target, Tasks, own_task, parse_pbs_id};
use drover_model::{Bytes, JobRef, TaskId};
use drover_wire::task::{TaskOperation, TaskReply, TaskStatus};

use crate::events::Events;
use crate::failure::{Failure, Result};

/// Long enough for the restart of any daemon.
const PATIENCE: Patience = Patience::For(Duration::from_secs(300));

pub struct Connection {
    pub tasks: Tasks,
    pub me: TaskId,
    pub parent: TaskId,
    pub slots: usize,
    pub events: Events,
}

/// Unlike a command, the library never starts a cluster.
pub fn client() -> Result<Client> {
    Ok(Client::at(Target::of_this_process()?.socket()).with_patience(PATIENCE))
}

pub fn own_job() -> Option<JobRef> {
    parse_pbs_id(std::env::var_os("PBS_JOBID")?.to_str()?)
}

pub fn find(tasks: &Tasks, task: TaskId) -> Result<TaskStatus> {
    match tasks.ask(TaskOperation::Find(task))? {
        TaskReply::Found(status) => Ok(status),
        _ => Err(Failure::System),
    }
}

impl Connection {
    pub fn open() -> Result<Self> {
        let (job, me) = own_job().zip(own_task()).ok_or(Failure::BadEnvironment)?;
        let (tasks, outline) = client()?.tasks_of(job)?;
        Ok(Self {
            me,
            parent: find(&tasks, me)?.parent,
            slots: outline.slots().count(),
            events: Events::new(tasks.clone()),
            tasks,
        })
    }

    pub fn text(&self, operation: TaskOperation) -> Result<Bytes> {
        match self.tasks.ask(operation)? {
            TaskReply::Text(text) => Ok(text),
            _ => Err(Failure::System),
        }
    }

    pub fn running_on(&self, slot: u32) -> Result<Vec<TaskId>> {
        match self.tasks.ask(TaskOperation::List { slot })? {
            TaskReply::Running(tasks) => Ok(tasks),
            _ => Err(Failure::System),
        }
    }
}
