//! What tasks publish for each other.

use drover_core::Caller;
use drover_model::limits::LABEL_BYTES;
use drover_model::{
    Bytes, Job, JobRef, PUBLISHED_BYTES_PER_TASK, PUBLISHED_NAMES_PER_TASK, PUBLISHED_VALUE_BYTES,
    Refusal, RefusalKind, TaskId,
};
use drover_store::Posting;

use super::first_remembered;
use crate::engine::Engine;
use crate::payloads::check_size;
use crate::store_errors::unreadable;

impl Engine {
    pub(super) fn publish(
        &mut self,
        caller: Caller,
        job: &JobRef,
        task: TaskId,
        name: Bytes,
        value: Bytes,
    ) -> Result<(), Refusal> {
        let job = self.job_with_tasks(caller, job)?;
        self.find_task(job, task)?;
        check_size("name", name.len(), LABEL_BYTES)?;
        check_size("published value", value.len(), PUBLISHED_VALUE_BYTES)?;
        let (family, run) = (job.family(), job.run_id());
        let stored = self.store.postings_besides(family, first_remembered(job), task, &name);
        let (names, bytes) = stored.map_err(unreadable)?;
        let (mut names, mut bytes) = (names as usize + 1, bytes as usize + value.len());
        for other in
            self.turn.postings.iter().filter(|other| (other.run, other.task) == (run, task))
        {
            (names, bytes) = (names + 1, bytes + other.value.len());
        }
        check_size("task's published data", bytes, PUBLISHED_BYTES_PER_TASK)?;
        if names > PUBLISHED_NAMES_PER_TASK {
            return Err(RefusalKind::InvalidRequest.because(format!(
                "a task may publish {PUBLISHED_NAMES_PER_TASK} names; put more under each"
            )));
        }
        self.turn.postings.push(Posting { family, run, task, name, value });
        Ok(())
    }

    pub(super) fn published(
        &self,
        job: &Job,
        task: TaskId,
        name: &Bytes,
    ) -> Result<Bytes, Refusal> {
        let value = self.store.posting(job.family(), first_remembered(job), task, name);
        value.map_err(unreadable)?.ok_or_else(|| {
            RefusalKind::UnknownStep.because(format!("task {task} has not published {name}"))
        })
    }
}
