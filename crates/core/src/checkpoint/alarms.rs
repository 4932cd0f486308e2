//! What the coordinator does because time has passed. An alarm follows from the stored records
//! alone, so a restarted controller keeps every deadline.

use drover_model::{
    Activity, CheckpointError, Checkpoints, Demand, EventKind, Exit, Fault, Image, Job, JobId,
    Outcome, SaveCause, SaveMethod, SaveSequel, StateCode, Timestamp,
};

use crate::{Cluster, NodeCommand};

/// The least time that is allowed for a save before the time limit, by CRIU and by the job itself.
const LEAD_MILLIS: (u64, u64) = (10_000, 60_000);
/// The job's memory is taken to reach the disk no faster than 200 MB a second.
const MILLIS_PER_MEGABYTE: u64 = 5;
/// A restore hangs if it takes ten minutes more than reading its image at 10 MB a second would.
const RESTORE_SECONDS: u64 = 600;
const RESTORE_BYTES_PER_SECOND: u64 = 10_000_000;
/// The least and the most between a failed save and the next try.
const RETRY_MILLIS: (u64, u64) = (1000, 30_000);

#[derive(Clone, Copy)]
enum Alarm {
    MaxWait,
    /// The save or restore may hold off the time limit no longer.
    Overrun,
    /// The job has not answered a periodic signal by the time that the next is due.
    Unanswered,
    HungRestore,
    Limit,
    Period,
    Evict,
    EvictUnsaved,
}

fn earliest(
    alarms: impl IntoIterator<Item = Option<(Timestamp, Alarm)>>,
) -> Option<(Timestamp, Alarm)> {
    alarms.into_iter().flatten().min_by_key(|(at, _)| *at)
}

impl Cluster {
    /// How long a save of the job, running or not, should be allowed.
    pub(crate) fn save_allowance_millis(&self, job: &Job) -> u64 {
        let least = match job.save_method() {
            Some(SaveMethod::Transparent) => LEAD_MILLIS.0,
            _ => LEAD_MILLIS.1,
        };
        let by_size = least + Demand::of(job).memory_mb.saturating_mul(MILLIS_PER_MEGABYTE);
        let configured =
            self.settings.scheduling.save_time.map(|seconds| u64::from(seconds) * 1000);
        let images = self.checkpoints.get(job.id).into_iter().flat_map(|record| &record.images);
        let slowest = images.map(|image| image.millis).max().unwrap_or(0);
        configured.unwrap_or(by_size).max(slowest.saturating_mul(2))
    }

    /// How long before its limit a job is saved: never so long that it has less time to work.
    fn lead_millis(&self, job: &Job) -> u64 {
        let half = job.time_limit.seconds().map_or(u64::MAX, |limit| limit.saturating_mul(500));
        self.save_allowance_millis(job).min(half)
    }

    fn checkpoint_alarm(&self, id: JobId) -> Option<(Timestamp, Alarm)> {
        let eviction = self.checkpoints.get(id)?.eviction.as_ref();
        earliest([
            eviction.map(|eviction| (eviction.deadline, Alarm::EvictUnsaved)),
            self.eviction_save_time(id).map(|at| (at, Alarm::Evict)),
            self.own_alarm(id),
        ])
    }

    /// What is due whether or not other work wants the job's nodes.
    fn own_alarm(&self, id: JobId) -> Option<(Timestamp, Alarm)> {
        let job = self.jobs.get(id).filter(|job| job.code() == StateCode::Running)?;
        let (record, spec) = (self.checkpoints.get(id)?, job.spec.checkpoint?);
        let max_wait = record.save().and_then(|save| Some((save.deadline?, Alarm::MaxWait)));
        // As with the time limit itself, a node that is away may have news that changes things.
        if self.awaits_news_of(id) {
            return max_wait;
        }
        let (expires, lead) = (job.limit_expires(), self.lead_millis(job));
        let is_enabled = record.disabled.is_empty();
        let limit = expires.filter(|&at| record.limit_tried != Some(at)).map(|at| {
            let lead = if is_enabled { lead } else { 0 };
            let due = at.minus_millis(lead);
            (due.max(record.retry_at.unwrap_or(due)).min(at), Alarm::Limit)
        });
        let after_interval = |since: Timestamp| Some(since.plus_seconds(spec.interval?));
        let Some(activity) = &record.activity else {
            let period = after_interval(record.period_start).filter(|_| is_enabled);
            return earliest([limit, period.map(|at| (at, Alarm::Period))]);
        };
        let started = activity.progress().started;
        let is_own = spec.method != SaveMethod::Transparent;
        // A frozen job gains nothing by running over, so it gets the grace of one that is ending.
        let grace = if is_own { 0 } else { self.settings.kill_wait.into() };
        // A first try may begin late through no fault of the job's, and still gets its time.
        let allowed = if record.retry_at.is_some() { 0 } else { lead };
        let overrun = expires.map(|at| at.max(started.plus_millis(allowed)).plus_seconds(grace));
        let restored = record.images.last().filter(|_| record.save().is_none());
        let hung = restored.map(|image| started.plus_seconds(self.restore_seconds(image)));
        let is_periodic = record.save().is_some_and(|save| save.cause == SaveCause::Periodic);
        let unanswered = after_interval(started).filter(|_| is_own && is_periodic);
        earliest([
            max_wait,
            hung.map(|at| (at, Alarm::HungRestore)),
            limit.filter(|_| is_own && is_enabled),
            overrun.map(|at| (at, Alarm::Overrun)),
            unanswered.map(|at| (at.max(started.plus_millis(lead)), Alarm::Unanswered)),
        ])
    }

    fn restore_seconds(&self, image: &Image) -> u64 {
        let scripts = &self.settings.scripts;
        let prolog = scripts.prolog.as_ref().map_or(0, |_| scripts.timeout);
        RESTORE_SECONDS + u64::from(prolog) + image.bytes / RESTORE_BYTES_PER_SECOND
    }

    /// Works out the alarms of the jobs that have changed, and handles those that are due.
    pub(crate) fn settle_checkpoints(&mut self) {
        self.jobs.changed().for_each(|id| self.checkpoints.unsettle(id));
        loop {
            for id in self.checkpoints.take_unsettled() {
                let at = self.checkpoint_alarm(id).map(|(at, _)| at);
                self.checkpoints.set_alarm(id, at);
            }
            let due = self.checkpoints.next_alarm().filter(|&(at, _)| at <= self.now);
            let Some((_, id)) = due else { return };
            self.checkpoints.unsettle(id);
            match self.checkpoint_alarm(id).filter(|&(at, _)| at <= self.now) {
                Some((_, Alarm::MaxWait)) => self.give_up_waiting(id),
                Some((_, Alarm::Overrun)) => self.overrun(id),
                Some((_, Alarm::Unanswered)) => self.fail_save(
                    id,
                    Fault::TimedOut.because("the job had not reported when its next save was due"),
                ),
                Some((_, Alarm::Limit)) => self.save_for_limit(id),
                Some((_, Alarm::Period)) => {
                    self.begin_save(id, SaveCause::Periodic, SaveSequel::Continue, None, None);
                }
                Some((_, Alarm::HungRestore)) => self.give_up_restoring(id),
                Some((_, Alarm::Evict)) => self.save_for_eviction(id),
                Some((_, Alarm::EvictUnsaved)) => self.evict_unsaved(id),
                None => {}
            }
        }
    }

    fn give_up_waiting(&mut self, id: JobId) {
        let Some(save) = self.checkpoints.get(id).and_then(Checkpoints::save).cloned() else {
            return;
        };
        self.fail_save(id, Fault::TimedOut.because("the save took longer than MaxWait"));
        if let SaveSequel::Vacate { by_uid } | SaveSequel::Requeue { by_uid } = save.sequel {
            let (run, outcome) = (self.jobs[id].run_id(), Outcome::Cancelled { by_uid });
            match save.step {
                Some(step) => self.stop_step(drover_model::StepKey { run, step }, outcome),
                None => {
                    self.jobs.edit(id, |job| {
                        let saved = job.resumption.iter_mut();
                        saved.for_each(|saved| saved.make_mut().outlasts_cancelling = true);
                    });
                    self.end(id, outcome, Exit::SUCCESS, None)
                }
            }
        }
    }

    fn give_up_restoring(&mut self, id: JobId) {
        let Some(progress) = self.progress(id) else { return };
        let seconds = self.now.seconds_since(progress.started);
        let silent = progress.awaited.first().and_then(|at| self.jobs[id].nodes().nth(at as usize));
        let error = CheckpointError {
            node: silent.cloned(),
            ..Fault::TimedOut.because(format!(
                "the restore was not complete after {seconds} seconds; check the file systems of the image and of the job"
            ))
        };
        self.fail_restore(id, progress.error.clone().unwrap_or(error));
    }

    /// A save that the job must have before it leaves has failed. Most causes pass.
    pub(super) fn plan_retry(&mut self, id: JobId, cause: SaveCause, error: &CheckpointError) {
        let lead = self.lead_millis(&self.jobs[id]);
        let at = self.now.plus_millis((lead / 10).clamp(RETRY_MILLIS.0, RETRY_MILLIS.1));
        self.checkpoints.edit(id, |record| record.retry_at = Some(at));
        match cause {
            SaveCause::TimeLimit if self.jobs[id].limit_expires().is_none_or(|end| at < end) => {
                self.checkpoints.edit(id, |record| record.limit_tried = None)
            }
            SaveCause::TimeLimit => self.say_why_unsaved(id, "at its time limit", error),
            _ => {}
        }
    }

    /// Only once no try is left, since the output of a job that is saved after all must be exact.
    pub(super) fn say_why_unsaved(&mut self, id: JobId, when: &str, error: &CheckpointError) {
        let job = &self.jobs[id];
        if let Some(node) = job.nodes().next() {
            let text = format!("job {id} cannot be saved {when}: {error}").into();
            self.outbox.command(node, NodeCommand::Notify { run: job.run_id(), text });
        }
    }

    /// Why the try before this one failed, if this is not the first.
    pub(super) fn earlier_failure(&self, id: JobId) -> Option<CheckpointError> {
        let record = self.checkpoints.get(id).filter(|record| record.retry_at.is_some())?;
        record.verdicts.last()?.error.clone()
    }

    /// What the owner should hear of a save for which time has run out: what used the time up.
    pub(super) fn lateness(&self, id: JobId, cause: &str) -> CheckpointError {
        let mut gravest = self.earlier_failure(id);
        let late = Fault::TimedOut.because(cause);
        super::keep_gravest(&mut gravest, Some(late.clone()));
        gravest.unwrap_or(late)
    }

    fn overrun(&mut self, id: JobId) {
        let error = self.lateness(id, "it was not complete by the job's time limit");
        let expires = self.jobs[id].limit_expires();
        self.checkpoints.edit(id, |record| record.limit_tried = expires);
        match self.checkpoints.get(id).and_then(|record| record.activity.as_ref()) {
            Some(Activity::Restoring(_)) => self.fail_restore(id, error),
            _ => self.fail_save(id, error),
        }
    }

    fn save_for_limit(&mut self, id: JobId) {
        let expires = self.jobs[id].limit_expires();
        let (is_saving, is_disabled) = self.checkpoints.edit(id, |record| {
            record.limit_tried = expires;
            (record.activity.is_some(), !record.disabled.is_empty())
        });
        let is_late = expires.is_some_and(|at| at <= self.now) && !is_saving && !is_disabled;
        if let Some(error) = self.earlier_failure(id).filter(|_| is_late) {
            return self.say_why_unsaved(id, "at its time limit", &error);
        }
        // One that may not be restarted is saved all the same, for a person to requeue.
        let sequel = match self.may_restart(id) {
            true => SaveSequel::CarryOn,
            false => SaveSequel::Continue,
        };
        if is_saving {
            // The job has had its signal, and a second might disturb the save that it is making.
            return self.checkpoints.edit_save(id, |save| {
                if save.sequel == SaveSequel::Continue {
                    (save.sequel, save.step) = (sequel, None);
                    if save.cause == SaveCause::Periodic {
                        save.cause = SaveCause::TimeLimit;
                    }
                }
            });
        }
        self.open_save(id, SaveCause::TimeLimit, sequel, None, None);
        match is_disabled {
            true => self.fail_save(id, Fault::Disabled.because("checkpoints were disabled")),
            false => self.order_phase(id),
        }
    }

    /// Whether the job may have another restart that nobody asked for. A no goes in its history.
    pub(super) fn may_restart(&mut self, id: JobId) -> bool {
        let restarts = self.checkpoints.get(id).map_or(0, |record| record.restarts);
        let job = &self.jobs[id];
        let may = job.spec.checkpoint.is_some_and(|spec| restarts < spec.max_restarts);
        if !may {
            self.record(job.run_id(), EventKind::OutOfRestarts { restarts });
        }
        may
    }
}
