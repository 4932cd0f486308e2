//! What happens to a job because time has passed.

use drover_model::limits::FINISHED_JOBS_KEPT;
use drover_model::{
    EventKind, Exit, Job, JobId, JobState, MailEvent, Outcome, Progress, Run, SignalTarget,
    StateCode, Timestamp,
};

use crate::{Cluster, NodeCommand};

enum Alarm {
    Reconsider,
    MissedDeadline,
    Warn,
    MailAtPercent(u8),
    TimeLimit,
    EndOfGrace,
    EndOfGap,
}

pub fn next(job: &Job) -> Option<Timestamp> {
    earliest(job).map(|(at, _)| at)
}

/// The last moment at which a job with a deadline can start.
pub fn latest_start(job: &Job) -> Option<Timestamp> {
    let least = job.spec.time_min.unwrap_or(job.time_limit).seconds().unwrap_or(1);
    Some(job.spec.deadline?.minus_seconds(least))
}

fn earliest(job: &Job) -> Option<(Timestamp, Alarm)> {
    let run = job.run().filter(|_| job.code() == StateCode::Running);
    let preemption = run.and_then(|run| run.preemption).filter(|own| !own.is_carried_out);
    let alarms = [
        earliest_of_its_own(job),
        preemption.map(|preemption| (preemption.until, Alarm::EndOfGrace)),
        run.and_then(|run| run.gap?.save_at).map(|at| (at, Alarm::EndOfGap)),
    ];
    alarms.into_iter().flatten().min_by_key(|(at, _)| *at)
}

/// What is due whether or not another job wants its nodes.
fn earliest_of_its_own(job: &Job) -> Option<(Timestamp, Alarm)> {
    let alarms = match &job.state {
        JobState::Pending(waiting) => {
            let delays = waiting.progress.iter().filter_map(|progress| match progress {
                Progress::FulfilledAt(at) => Some(*at),
                _ => None,
            });
            let reconsider = delays.chain(waiting.not_before).min();
            [
                reconsider.map(|at| (at, Alarm::Reconsider)),
                latest_start(job).map(|at| (at.plus_millis(1), Alarm::MissedDeadline)),
                None,
            ]
        }
        JobState::Running(run) if run.suspended_since.is_none() => {
            let (expires, limit) = (job.limit_expires()?, job.time_limit.seconds()?);
            let percent = next_mail_percent(job, run).map(|percent| {
                let left = limit.saturating_mul(100u64.saturating_sub(percent.into())) / 100;
                (expires.minus_seconds(left), Alarm::MailAtPercent(percent))
            });
            [
                warning_time(job).filter(|_| !run.warned).map(|at| (at, Alarm::Warn)),
                percent,
                Some((expires, Alarm::TimeLimit)),
            ]
        }
        _ => return None,
    };
    alarms.into_iter().flatten().min_by_key(|(at, _)| *at)
}

pub fn warning_time(job: &Job) -> Option<Timestamp> {
    let (lead, limit) = (u64::from(job.spec.warning?.seconds), job.time_limit.seconds()?);
    // A warning at the very start would kill the script before it could set its trap.
    Some(job.limit_expires()?.minus_seconds(if lead < limit { lead } else { limit / 2 }))
}

fn next_mail_percent(job: &Job, run: &Run) -> Option<u8> {
    let percent = |event: &MailEvent| match *event {
        MailEvent::TimeLimitPercent(percent) if percent > run.mailed_percent => Some(percent),
        _ => None,
    };
    job.spec.mail.iter().filter_map(percent).min()
}

impl Cluster {
    /// Handles the job's earliest alarm, which is due.
    pub(crate) fn wake(&mut self, id: JobId) {
        let Some((_, alarm)) = earliest(&self.jobs[id]) else { return };
        match alarm {
            // A node that is away may have finished the job in time, or have had it frozen.
            _ if self.awaits_news_of(id) => self.jobs.snooze(id),
            // The save or restore has a deadline of its own.
            Alarm::TimeLimit if self.progress(id).is_some() => self.jobs.snooze(id),
            Alarm::Warn if self.is_held_still(id) => self.jobs.snooze(id),
            Alarm::Reconsider => self.reconsider(id),
            Alarm::MissedDeadline => self.end(id, Outcome::MissedDeadline, Exit::SUCCESS, None),
            Alarm::TimeLimit => self.end(id, Outcome::TimedOut, Exit::SUCCESS, None),
            Alarm::Warn => self.warn(id),
            Alarm::EndOfGrace => self.end_grace(id),
            Alarm::EndOfGap => self.close_gap(id),
            Alarm::MailAtPercent(percent) => {
                self.edit_run(id, |run| run.mailed_percent = percent);
                self.mail(id, MailEvent::TimeLimitPercent(percent));
            }
        }
    }

    fn warn(&mut self, id: JobId) {
        self.edit_run(id, |run| run.warned = true);
        let (run, Some(warning)) = (self.jobs[id].run_id(), self.jobs[id].spec.warning) else {
            return;
        };
        let target = if warning.batch_only { SignalTarget::Script } else { SignalTarget::Steps };
        self.command_nodes(id, &NodeCommand::Signal { run, signal: warning.signal, target });
        self.record(run, EventKind::Warned { signal: warning.signal });
    }

    pub(crate) fn forgetting_time(&self, ended: Timestamp) -> Timestamp {
        ended.plus_seconds(self.settings.min_job_age.into())
    }

    pub(crate) fn forget_finished_jobs(&mut self) {
        while let Some((ended, id)) = self.jobs.longest_finished()
            && (self.forgetting_time(ended) <= self.now
                || self.jobs.indexes().finished.len() > FINISHED_JOBS_KEPT as usize)
        {
            self.forget_checkpoints(id);
            self.outbox.forgotten.extend(self.jobs.forget(id));
        }
    }
}
