//! Taking a job off its nodes for other work, saved if that can be done in time.
//!
//! The job is not to blame, so this never counts against its restarts.

use drover_model::{
    Checkpoints, Eviction, Exit, Fault, JobId, JobState, Outcome, Phase, Requeue, Save, SaveCause,
    SaveSequel, StateCode, Timestamp,
};

use crate::Cluster;

const LEAVE: SaveSequel = SaveSequel::Move { to: Vec::new(), away: false };

/// Whether the job has not run on since this save began, so that it can serve the eviction too.
fn can_be_joined(save: &Save) -> bool {
    save.sequel == SaveSequel::Continue
        && save.step.is_none()
        && matches!(save.progress.phase, Phase::Freeze | Phase::Dump | Phase::Signal)
}

impl Cluster {
    /// Saves the running job, ends its run as `saved` and requeues it. If that has not succeeded
    /// `within` so many seconds, and at once if the job cannot be saved at all, it ends as
    /// `unsaved` and keeps its last checkpoint. Safe to repeat: the earlier deadline holds.
    ///
    /// A save always gets its allowance, since it may begin late, as when the controller was down.
    pub fn save_and_requeue(
        &mut self,
        id: JobId,
        within: u64,
        saved: Outcome,
        unsaved: Outcome,
        requeue_unsaved: Option<Requeue>,
    ) {
        let job = self.jobs.get(id).filter(|job| matches!(job.state, JobState::Running(_)));
        let Some(job) = job else { return };
        if job.spec.checkpoint.is_none() || job.code() == StateCode::Suspended {
            return self.end(id, unsaved, Exit::SUCCESS, requeue_unsaved);
        }
        let allowed = self.now.plus_millis(self.save_allowance_millis(job));
        let deadline = self.now.plus_seconds(within).max(allowed);
        self.checkpoints.edit(id, |record| {
            if record.eviction.as_ref().is_none_or(|earlier| deadline < earlier.deadline) {
                record.eviction = Some(Eviction { deadline, saved, unsaved, requeue_unsaved });
            }
        });
    }

    pub fn is_being_evicted(&self, id: JobId) -> bool {
        self.checkpoints.get(id).is_some_and(|record| record.eviction.is_some())
    }

    pub(super) fn eviction_save_time(&self, id: JobId) -> Option<Timestamp> {
        let record = self.checkpoints.get(id).filter(|record| record.eviction.is_some())?;
        if self.jobs.get(id)?.code() != StateCode::Running || self.awaits_news_of(id) {
            return None;
        }
        match record.save() {
            Some(save) => can_be_joined(save).then_some(save.progress.started),
            None => (record.activity.is_none() && record.disabled.is_empty())
                .then(|| record.retry_at.unwrap_or_default()),
        }
    }

    pub(super) fn save_for_eviction(&mut self, id: JobId) {
        match self.progress(id) {
            Some(_) => self.checkpoints.edit_save(id, |save| save.sequel = LEAVE),
            None => _ = self.begin_save(id, SaveCause::Eviction, LEAVE, None, None),
        }
    }

    pub(super) fn evict_unsaved(&mut self, id: JobId) {
        let (eviction, is_disabled) = self
            .checkpoints
            .edit(id, |record| (record.eviction.take(), !record.disabled.is_empty()));
        let Some(Eviction { unsaved, requeue_unsaved, .. }) = eviction else { return };
        let error = match is_disabled {
            true => Fault::Disabled.because("checkpoints were disabled"),
            false => self.lateness(id, "it was not complete when the job had to give way"),
        };
        if self.progress(id).is_none() {
            self.open_save(id, SaveCause::Eviction, SaveSequel::Continue, None, None);
        }
        // A job that is still being restored has done no work that could be lost.
        if self.checkpoints.get(id).and_then(Checkpoints::save).is_some() {
            self.fail_save(id, error.clone());
            self.say_why_unsaved(id, "before it gives way to other work", &error);
        }
        self.end(id, unsaved, Exit::SUCCESS, requeue_unsaved);
    }
}
