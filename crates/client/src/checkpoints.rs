//! Asking for a save or a restart, and waiting for its result.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use drover_model::{
    Activity, CheckpointOperation, Job, JobId, JobRef, Phase, RefusalKind, SaveCause, SaveSequel,
    StateCode, StepId, WaitReason,
};
use drover_wire::call::{Reply, Request};
use drover_wire::checkpoint::{CheckpointRequest, CheckpointStatus};

use crate::{Client, Error, Patience};

/// A save outlives the restart of any daemon, and so should the command that waits for it.
const WATCH_PATIENCE: Patience = Patience::For(Duration::from_secs(300));
const BAR_WIDTH: u32 = 24;

/// A save that has begun.
#[derive(Debug, Clone, Copy)]
pub struct Saving {
    pub job: JobId,
    pub number: u32,
}

impl Client {
    pub fn checkpoint_status(
        &self,
        job: JobRef,
        step: Option<StepId>,
    ) -> Result<CheckpointStatus, Error> {
        match self.call(Request::WatchCheckpoints { job, step })? {
            Reply::Checkpoints(status) => Ok(*status),
            _ => Err(Error::UnexpectedReply),
        }
    }

    /// Waits out whatever is in the way for only a moment. Another user's command that is saving
    /// the job may not be, so a second save is refused.
    pub fn operate_checkpoints(
        &self,
        job: &JobRef,
        step: Option<StepId>,
        operation: &CheckpointOperation,
    ) -> Result<Option<Saving>, Error> {
        let yields = matches!(
            operation,
            CheckpointOperation::Save { sequel, .. } if !matches!(sequel, SaveSequel::Move { .. })
        );
        loop {
            let request =
                CheckpointRequest { job: job.clone(), step, operation: operation.clone() };
            let busy = match self.call(Request::Checkpoint(Box::new(request))) {
                Ok(Reply::Done) => return Ok(None),
                Ok(Reply::Saving { job, number }) => return Ok(Some(Saving { job, number })),
                Ok(_) => return Err(Error::UnexpectedReply),
                Err(Error::Refused(refusal)) if refusal.kind == RefusalKind::Busy => refusal,
                Err(error) => return Err(error),
            };
            self.watch(job.clone(), |status| match status.record.save().map(|save| save.cause) {
                Some(SaveCause::Asked(_)) if yields => Some(Err(busy.clone().into())),
                _ if status.job.code() == StateCode::Completing => None,
                _ => status.record.activity.is_none().then_some(Ok(())),
            })?;
        }
    }

    pub fn begin_save(
        &self,
        job: &JobRef,
        step: Option<StepId>,
        sequel: SaveSequel,
        max_wait: Option<u32>,
    ) -> Result<Saving, Error> {
        self.operate_checkpoints(job, step, &CheckpointOperation::Save { sequel, max_wait })?
            .ok_or(Error::UnexpectedReply)
    }

    /// Returns the attempt that was saved, once the checkpoint is complete.
    pub fn await_save(&self, Saving { job, number }: Saving) -> Result<u32, Error> {
        self.watch(job.into(), |status| {
            if status.record.save().is_some_and(|save| save.progress.number == number) {
                return None;
            }
            let verdict = status.record.verdicts.iter().find(|verdict| verdict.number == number);
            let failure = match verdict.map(|verdict| (verdict.run.attempt, &verdict.error)) {
                Some((attempt, None)) => return Some(Ok(attempt)),
                Some((_, Some(error))) => format!("failed with {error}"),
                None => format!("ended long ago; see `drover why {job}`"),
            };
            Some(Err(Error::Checkpoint(format!("save {number} of job {job} {failure}"))))
        })
    }

    /// Returns once that attempt has given up its nodes.
    pub fn await_vacated(&self, job: JobId, attempt: u32) -> Result<(), Error> {
        self.watch(job.into(), |status| {
            (status.job.attempt > attempt || status.job.is_finished()).then_some(Ok(()))
        })
    }

    /// Returns the job once it runs, or has run, in that attempt or a later one. `queued` is told,
    /// once, if it has to wait for nodes.
    pub fn await_running(
        &self,
        id: JobId,
        attempt: u32,
        queued: impl FnOnce(&str),
    ) -> Result<Job, Error> {
        let mut queued = Some(queued);
        self.watch(id.into(), |CheckpointStatus { job, record, .. }| {
            let is_new = job.attempt >= attempt;
            let obstacle = match (job.waiting().map(|wait| &wait.reason), &record.restore_error) {
                (Some(_), Some(error)) => format!("could not be restored, and is held: {error}"),
                (Some(WaitReason::Held(_)), None) => "is held".to_owned(),
                (Some(_), None) => {
                    let text = format!(
                        "job {id} is saved and waits for nodes; it stays queued if you interrupt this"
                    );
                    queued.take().into_iter().for_each(|tell| tell(&text));
                    return None;
                }
                (None, None) if is_new && job.run().is_some() => {
                    let is_restoring = matches!(record.activity, Some(Activity::Restoring(_)));
                    let is_settled = !is_restoring && job.code() != StateCode::Completing;
                    return is_settled.then(|| Ok(job.clone()));
                }
                _ if job.is_finished() => "ended before it could resume".to_owned(),
                _ => return None,
            };
            Some(Err(Error::Checkpoint(format!("job {id} {obstacle}; see `drover why {id}`"))))
        })
    }

    /// Shows each change to `judge` until it has a result.
    fn watch<T>(
        &self,
        job: JobRef,
        mut judge: impl FnMut(&CheckpointStatus) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        let client = self.clone().with_patience(WATCH_PATIENCE);
        let mut session = client.open(Request::WatchCheckpoints { job, step: None })?;
        let mut bar = None;
        loop {
            let Reply::Checkpoints(status) = session.next_reply()? else {
                return Err(Error::UnexpectedReply);
            };
            drop(bar.take());
            if let Some(result) = judge(&status) {
                return result;
            }
            bar = io::stderr().is_terminal().then(|| Bar::show(&status));
        }
    }
}

/// A line on the terminal, which is wiped when this is dropped.
struct Bar;

impl Bar {
    fn show(status: &CheckpointStatus) -> Self {
        let _ = write!(io::stderr(), "\r{}", progress_line(status));
        Self
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        let _ = write!(io::stderr(), "\r\x1b[K");
    }
}

fn progress_line(CheckpointStatus { job, record, .. }: &CheckpointStatus) -> String {
    let Some(progress) = record.activity.as_ref().map(Activity::progress) else {
        return format!("job {}: {}", job.id, job.code().name().to_lowercase());
    };
    // Where each phase begins and ends on the bar, in hundredths.
    let (doing, from, to) = match progress.phase {
        Phase::Freeze => ("freezing", 0, 10),
        Phase::Dump => ("writing images", 10, 60),
        Phase::Flush => ("flushing images", 60, 95),
        Phase::Seal => ("writing the manifest", 95, 100),
        Phase::Signal => ("waiting for its tasks", 0, 100),
        Phase::Restore => ("restoring", 0, 90),
        Phase::Resume => ("resuming", 90, 100),
    };
    let nodes = (job.allocation().len() as u32).max(1);
    let done = nodes.saturating_sub(progress.awaited.len());
    let filled = ((from + (to - from) * done / nodes) * BAR_WIDTH / 100) as usize;
    let width = BAR_WIDTH as usize;
    format!("job {} [{:-<width$}] {doing}", job.id, "#".repeat(filled))
}
