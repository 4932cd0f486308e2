//! The checkpoint coordinator's ties to commands and agents.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{Caller, Outbox};
use drover_model::{
    Activity, Checkpoints, Job, JobId, JobRef, Refusal, RequestToken, RunId, SaveMethod, StepId,
    StepKey,
};
use drover_wire::call::{Reply, RequestId};
use drover_wire::checkpoint::{CheckpointRequest, CheckpointStatus};

use crate::calls::{Session, SessionKey};
use crate::engine::Engine;

/// Commands that wait for a save or a restore. They own nothing, and ask again after a break.
#[derive(Default)]
pub struct Watchers(BTreeMap<JobId, Vec<(Session, Option<StepId>)>>);

impl Watchers {
    pub fn retain(&mut self, keep: impl Fn(SessionKey) -> bool) {
        self.0.retain(|_, watchers| {
            watchers.retain(|(session, _)| keep(session.key));
            !watchers.is_empty()
        });
    }
}

impl Engine {
    pub fn operate_checkpoints(
        &mut self,
        caller: Caller,
        request: RequestId,
        CheckpointRequest { job, step, operation }: CheckpointRequest,
    ) -> Result<Reply, Refusal> {
        let token = RequestToken(request.0);
        let (job, begun) =
            self.cluster.operate_checkpoints(caller, token, (&job, step), operation)?;
        Ok(begun.map_or(Reply::Done, |number| Reply::Saving { job, number }))
    }

    pub fn watch_checkpoints(
        &mut self,
        session: Session,
        caller: Caller,
        reference: &JobRef,
        step: Option<StepId>,
    ) {
        match self.cluster.checkpointable(caller, reference) {
            Err(refusal) => session.finish(Reply::Refused(refusal)),
            Ok(job) => {
                session.send(self.checkpoint_status(job, step));
                if self.is_linked(session.key) {
                    self.watchers.0.entry(job.id).or_default().push((session, step));
                }
            }
        }
    }

    fn checkpoint_status(&self, job: &Job, step: Option<StepId>) -> Reply {
        let blank = || Checkpoints { job: job.id, ..Checkpoints::default() };
        Reply::Checkpoints(Box::new(CheckpointStatus {
            job: self.cluster.with_reason(job.clone()),
            record: self.cluster.checkpoints(job.id).cloned().unwrap_or_else(blank),
            obstacle: self.cluster.check_saveable(job, step).err(),
        }))
    }

    pub fn tell_watchers(&self, outbox: &Outbox) {
        let jobs = outbox.jobs.iter().map(|job| job.id);
        let changed = jobs.chain(outbox.checkpoints.iter().map(|record| record.job));
        let watched: BTreeSet<JobId> =
            changed.filter(|id| self.watchers.0.contains_key(id)).collect();
        for id in watched {
            // A job may be forgotten in the very turn in which it ends.
            let last = || outbox.jobs.iter().rfind(|job| job.id == id);
            let Some(job) = self.cluster.job(id).or_else(last) else { continue };
            for (session, step) in &self.watchers.0[&id] {
                session.send(self.checkpoint_status(job, *step));
            }
        }
    }

    pub fn is_being_restored(&self, run: RunId) -> bool {
        let activity =
            self.cluster.checkpoints(run.job).and_then(|record| record.activity.as_ref());
        matches!(activity, Some(Activity::Restoring(_))) && self.cluster.attempt(run).is_some()
    }

    /// A restored `srun` still names its step by the attempt that started it. This gives the key
    /// under which the step runs now, or last ran.
    pub fn present_key(&self, key: StepKey) -> StepKey {
        let job = self.cluster.job(key.run.job);
        let restorable = job.filter(|job| job.save_method() == Some(SaveMethod::Transparent));
        let later = key.run.attempt.saturating_add(1)..=restorable.map_or(0, |job| job.attempt);
        let mut keys =
            later.rev().map(|attempt| StepKey { run: RunId { attempt, ..key.run }, ..key });
        keys.find(|&key| self.find_step(key).is_ok()).unwrap_or(key)
    }

    /// The step that this very request started in a job that CRIU saves.
    pub fn step_started_by(
        &self,
        caller: Caller,
        job: &JobRef,
        request: RequestId,
    ) -> Option<StepKey> {
        let job = self.cluster.resolve(job).ok().filter(|job| caller.may_control(job).is_ok())?;
        let step = self.cluster.step_of_request(job, RequestToken(request.0))?;
        Some(self.present_key(StepKey { run: RunId { job: job.id, attempt: 0 }, step }))
    }
}
