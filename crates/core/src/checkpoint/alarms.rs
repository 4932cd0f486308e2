//! What the coordinator does because time has passed. An alarm follows from the stored records
//! alone, so a restarted controller keeps every deadline.

use drover_model::{
    Activity, Checkpoints, EventKind, Exit, Fault, Job, JobId, Outcome, SaveCause, SaveMethod,
    SaveSequel, StateCode, Timestamp,
};

use crate::{CheckpointCommand, Cluster, NodeCommand};

/// The least time that is allowed for a save before the time limit, by CRIU and by the job itself.
const LEAD_MILLIS: (u64, u64) = (10_000, 60_000);
/// The job's memory is taken to reach the disk no faster than 200 MB a second.
const MILLIS_PER_MEGABYTE: u64 = 5;

#[derive(Clone, Copy)]
enum Alarm {
    MaxWait,
    /// The save or restore may hold off the time limit no longer.
    Overrun,
    /// The job has not answered a periodic signal by the time that the next is due.
    Unanswered,
    Limit,
    Period,
}

/// How long before its limit a job is saved: never so long that it has less time to work.
fn lead_millis(job: &Job, record: &Checkpoints) -> u64 {
    let least = match job.save_method() {
        Some(SaveMethod::Transparent) => LEAD_MILLIS.0,
        _ => LEAD_MILLIS.1,
    };
    let megabytes: u64 = job.allocation().iter().map(|share| share.memory_mb).sum();
    let slowest = record.images.iter().map(|image| image.millis).max().unwrap_or(0);
    let half = job.time_limit.seconds().map_or(u64::MAX, |limit| limit.saturating_mul(500));
    (least + megabytes.saturating_mul(MILLIS_PER_MEGABYTE)).max(slowest.saturating_mul(2)).min(half)
}

impl Cluster {
    fn checkpoint_alarm(&self, id: JobId) -> Option<(Timestamp, Alarm)> {
        let job = self.jobs.get(id).filter(|job| job.code() == StateCode::Running)?;
        let (record, spec) = (self.checkpoints.get(id)?, job.spec.checkpoint?);
        let max_wait = record.save().and_then(|save| Some((save.deadline?, Alarm::MaxWait)));
        // As with the time limit itself, a node that is away may have news that changes things.
        if self.awaits_news_of(id) {
            return max_wait;
        }
        let (expires, lead) = (job.limit_expires(), lead_millis(job, record));
        let is_enabled = record.disabled.is_empty();
        let limit = expires.filter(|&at| record.limit_tried != Some(at)).map(|at| {
            let lead = if is_enabled { lead } else { 0 };
            (Timestamp(at.0.saturating_sub_unsigned(lead)), Alarm::Limit)
        });
        let after_interval = |since: Timestamp| Some(since.plus_seconds(spec.interval?));
        let Some(activity) = &record.activity else {
            let period = after_interval(record.period_start).filter(|_| is_enabled);
            let alarms = [limit, period.map(|at| (at, Alarm::Period))];
            return alarms.into_iter().flatten().min_by_key(|(at, _)| *at);
        };
        let started = activity.progress().started;
        let is_own = spec.method != SaveMethod::Transparent;
        // A frozen job gains nothing by running over, so it gets the grace of one that is ending.
        let grace = if is_own { 0 } else { self.settings.kill_wait.into() };
        let overrun = expires.map(|at| at.max(started.plus_millis(lead)).plus_seconds(grace));
        let is_periodic = record.save().is_some_and(|save| save.cause == SaveCause::Periodic);
        let unanswered = after_interval(started).filter(|_| is_own && is_periodic);
        let alarms = [
            max_wait,
            limit.filter(|_| is_own && is_enabled),
            overrun.map(|at| (at, Alarm::Overrun)),
            unanswered.map(|at| (at.max(started.plus_millis(lead)), Alarm::Unanswered)),
        ];
        alarms.into_iter().flatten().min_by_key(|(at, _)| *at)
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
                None => self.end(id, outcome, Exit::SUCCESS, None),
            }
        }
    }

    fn overrun(&mut self, id: JobId) {
        let error = Fault::TimedOut.because("it was not complete by the job's time limit");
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

    /// The job can never run again.
    pub(crate) fn forget_checkpoints(&mut self, id: JobId) {
        self.checkpoints.orphans.extend(self.checkpoints.get(id).map(|record| record.job));
    }

    pub(crate) fn remove_orphaned_images(&mut self) {
        if self.checkpoints.orphans.is_empty() {
            return;
        }
        let helper = self.node_for_images(None);
        for id in std::mem::take(&mut self.checkpoints.orphans) {
            match (self.checkpoints.get(id).and_then(|record| record.directory.clone()), &helper) {
                (Some(_), None) => {
                    self.checkpoints.orphans.push(id);
                    continue;
                }
                (Some(directory), Some(node)) => {
                    let run = drover_model::RunId { job: id, attempt: 0 };
                    let command = CheckpointCommand::Prune { keep: Vec::new() };
                    let number = u32::MAX;
                    self.outbox
                        .command(node, NodeCommand::Checkpoint { run, number, directory, command });
                }
                (None, _) => {}
            }
            self.checkpoints.remove(id);
        }
    }
}
