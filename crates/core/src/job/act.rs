//! What `scancel` and `scontrol` do to jobs.

use drover_model::{
    Coverage, EventKind, Exit, Hold, Job, JobAction, JobFilter, JobId, JobKind, JobRef, JobState,
    Outcome, PreemptMode, Refusal, RefusalKind, Requeue, SignalTarget, StateCode, StepId, StepKey,
};

use super::refusal::{refuse, unknown_job};
use super::submit::priority_of;
use crate::{Caller, Cluster, NodeCommand};

const SIGKILL: u8 = 9;
const HIGHEST_SIGNAL: u8 = 64;

#[derive(Debug, Default)]
pub struct Acted {
    pub changed: u64,
    pub refused: Vec<(JobRef, Refusal)>,
}

impl Cluster {
    /// `past` is as for `submit`, for an update that replaces a dependency.
    pub fn act(
        &mut self,
        caller: Caller,
        filter: &JobFilter,
        action: &JobAction,
        past: &[Job],
    ) -> Acted {
        let mut acted = Acted::default();
        if filter.jobs.is_empty() {
            let chosen =
                self.jobs.iter().filter(|job| !job.is_finished() && filter.matches_properties(job));
            for id in chosen.map(|job| job.id).collect::<Vec<_>>() {
                match self.act_on(caller, id, Coverage::Whole, action, past) {
                    Ok(()) => acted.changed += 1,
                    // Naming another user is a mistake, where a wide filter merely passes them over.
                    Err(refusal)
                        if refusal.kind == RefusalKind::PermissionDenied
                            && !filter.uids.is_empty()
                            && acted.refused.is_empty() =>
                    {
                        acted.refused.push((self.jobs[id].reference(), refusal));
                    }
                    Err(_) => {}
                }
            }
        }
        for reference in &filter.jobs {
            let named: Vec<_> = self
                .jobs
                .named(reference)
                .map(|(job, coverage)| (job.id, coverage, filter.matches_properties(job)))
                .collect();
            let mut refusal = named.is_empty().then(|| unknown_job(reference));
            let changed_before = acted.changed;
            for (id, coverage, _) in named.into_iter().filter(|(_, _, matches)| *matches) {
                match self.act_on(caller, id, coverage, action, past) {
                    Ok(()) => acted.changed += 1,
                    Err(error) => _ = refusal.get_or_insert(error),
                }
            }
            // An action on an array is for the tasks that it applies to.
            if let Some(refusal) = refusal.filter(|_| acted.changed == changed_before) {
                acted.refused.push((reference.clone(), refusal));
            }
        }
        acted
    }

    fn act_on(
        &mut self,
        caller: Caller,
        id: JobId,
        coverage: Coverage,
        action: &JobAction,
        past: &[Job],
    ) -> Result<(), Refusal> {
        caller.may_control(&self.jobs[id])?;
        self.check_applies(caller, &self.jobs[id], action)?;
        self.check_against_checkpoints(&self.jobs[id], action)?;
        if let JobAction::Update(changes) = action {
            return self.update(caller, id, coverage, changes, past);
        }
        let id = self.isolate(id, coverage);
        let (run, by_uid) = (self.jobs[id].run_id(), caller.uid);
        match action {
            JobAction::Cancel => self.cancel(id, by_uid),
            JobAction::CancelStep(step) => {
                self.stop_step(StepKey { run, step: *step }, Outcome::Cancelled { by_uid })
            }
            JobAction::Signal { signal, target } => self.signal(id, *signal, *target, by_uid),
            JobAction::Hold { as_user } => {
                let binding = caller.is_administrator && !as_user;
                self.set_hold(id, Some(if binding { Hold::Admin } else { Hold::User }));
                self.record(run, EventKind::Held { by_uid });
            }
            JobAction::Release => {
                self.set_hold(id, None);
                self.record(run, EventKind::Released { by_uid });
            }
            JobAction::Requeue { hold } => {
                let hold = *hold || self.jobs[id].code() == StateCode::Suspended;
                self.requeue(id, Requeue { hold: hold.then_some(Hold::User) });
            }
            JobAction::Suspend => {
                self.set_suspended(id, true);
                self.record(run, EventKind::Suspended { by_uid });
            }
            JobAction::Resume => {
                self.set_suspended(id, false);
                self.record(run, EventKind::Resumed { by_uid });
            }
            JobAction::Top => self.put_first(id),
            JobAction::Notify(text) => {
                if let Some(node) = self.jobs[id].nodes().next() {
                    self.outbox.command(node, NodeCommand::Notify { run, text: text.clone() });
                }
            }
            JobAction::Update(_) => {}
        }
        Ok(())
    }

    pub(crate) fn isolate(&mut self, id: JobId, coverage: Coverage) -> JobId {
        match coverage {
            Coverage::Tasks(tasks) => self.jobs.split(id, tasks),
            Coverage::Whole | Coverage::Nothing => id,
        }
    }

    fn check_applies(&self, caller: Caller, job: &Job, action: &JobAction) -> Result<(), Refusal> {
        let refuse = |kind, what: &str| refuse(kind, job, what);
        let is_pending = job.waiting().is_some();
        if matches!(action, JobAction::Suspend | JobAction::Resume) {
            caller.may_administer("suspend or resume a job")?;
        }
        match action {
            JobAction::Requeue { .. } if job.spec.kind != JobKind::Batch => {
                refuse(RefusalKind::NotRequeueable, "has no script to run again")
            }
            JobAction::Requeue { .. } if !job.spec.is_requeueable() => refuse(
                RefusalKind::NotRequeueable,
                "was submitted with --no-requeue; set Requeue=1 with scontrol update first",
            ),
            JobAction::Requeue { .. } if is_pending => {
                refuse(RefusalKind::JobNotRunning, "is still waiting")
            }
            JobAction::Requeue { .. } if job.is_finished() => self.admit_again(caller, job),
            JobAction::Requeue { .. } => Ok(()),
            _ if job.is_finished() => refuse(RefusalKind::JobFinished, "has already finished"),
            JobAction::Signal { signal, .. } if *signal > HIGHEST_SIGNAL => {
                Err(RefusalKind::InvalidRequest
                    .because(format!("signals go up to {HIGHEST_SIGNAL}")))
            }
            JobAction::CancelStep(step)
            | JobAction::Signal { target: SignalTarget::Step(step), .. } => {
                match self.steps.get(StepKey { run: job.run_id(), step: *step }) {
                    Some(_) => Ok(()),
                    None => refuse(
                        RefusalKind::UnknownStep,
                        &format!("has no running step {step}; see squeue --steps"),
                    ),
                }
            }
            JobAction::Signal { target: SignalTarget::Script, .. }
                if job.spec.kind != JobKind::Batch =>
            {
                refuse(RefusalKind::UnknownStep, "has no batch script")
            }
            JobAction::Signal { signal: SIGKILL, .. }
            | JobAction::Cancel
            | JobAction::Update(_) => Ok(()),
            JobAction::Signal { .. }
            | JobAction::Notify(_)
            | JobAction::Suspend
            | JobAction::Resume
                if is_pending =>
            {
                refuse(RefusalKind::JobNotRunning, "has not started")
            }
            JobAction::Signal { .. } | JobAction::Notify(_) => Ok(()),
            JobAction::Hold { .. } | JobAction::Release
                if job.waiting().is_some_and(|waiting| waiting.hold == Some(Hold::Admin)) =>
            {
                caller.may_administer("change an administrator's hold")
            }
            JobAction::Hold { .. } | JobAction::Release => Ok(()),
            _ if job.ending().is_some() => refuse(RefusalKind::JobFinished, "is ending"),
            JobAction::Suspend if job.code() == StateCode::Suspended => {
                refuse(RefusalKind::JobSuspended, "is already suspended")
            }
            JobAction::Resume if job.code() != StateCode::Suspended => {
                refuse(RefusalKind::JobNotSuspended, "is not suspended")
            }
            JobAction::Top if !is_pending => {
                refuse(RefusalKind::JobNotPending, "has already started")
            }
            JobAction::Suspend | JobAction::Resume | JobAction::Top => Ok(()),
        }
    }

    fn cancel(&mut self, id: JobId, by_uid: u32) {
        if matches!(self.jobs[id].state, JobState::Completing { requeue: Some(_), .. }) {
            self.jobs.edit(id, |job| {
                if let JobState::Completing { ending, requeue, .. } = &mut job.state {
                    (ending.outcome, *requeue) = (Outcome::Cancelled { by_uid }, None);
                }
            });
        }
        self.end(id, Outcome::Cancelled { by_uid }, Exit::SUCCESS, None);
    }

    fn signal(&mut self, id: JobId, signal: u8, mut target: SignalTarget, by_uid: u32) {
        let run = self.jobs[id].run_id();
        match (signal, target) {
            (SIGKILL, SignalTarget::Step(step @ StepId::Numbered(_))) => {
                // First, so that the tasks do not die of the SIGTERM that ending a step begins with.
                self.command_nodes(id, &NodeCommand::Signal { run, signal, target });
                return self.stop_step(StepKey { run, step }, Outcome::Cancelled { by_uid });
            }
            (SIGKILL, _) => {
                self.cancel(id, by_uid);
                target = SignalTarget::Everything;
            }
            _ => {}
        }
        self.command_nodes(id, &NodeCommand::Signal { run, signal, target });
    }

    pub(crate) fn set_hold(&mut self, id: JobId, hold: Option<Hold>) {
        self.jobs.edit(id, |job| {
            job.priority = priority_of(&job.spec, hold);
            match &mut job.state {
                JobState::Pending(waiting) => waiting.hold = hold,
                JobState::Completing { requeue: Some(requeue), .. } => requeue.hold = hold,
                _ => {}
            }
        });
        self.reconsider(id);
    }

    fn requeue(&mut self, id: JobId, next: Requeue) {
        match self.jobs[id].state {
            JobState::Finished { .. } => self.begin_next_attempt(id, next),
            JobState::Completing { .. } => self.jobs.edit(id, |job| {
                if let JobState::Completing { requeue, .. } = &mut job.state {
                    *requeue = Some(next);
                }
            }),
            _ => self.end(id, Outcome::Requeued, Exit::SUCCESS, Some(next)),
        }
    }

    pub(crate) fn set_suspended(&mut self, id: JobId, suspended: bool) {
        let (run_id, now) = (self.jobs[id].run_id(), self.now);
        if let Some(since) = self.jobs[id].run().and_then(|run| run.suspended_since) {
            self.edit_run(id, |run| run.suspended_millis += now.millis_since(since));
        }
        self.edit_run(id, |run| {
            run.suspended_since = suspended.then_some(now);
            run.preemption.take_if(|own| !suspended && own.mode == PreemptMode::Suspend);
        });
        self.command_nodes(id, &NodeCommand::SetSuspended { run: run_id, suspended });
        self.nodes.claim(&self.jobs[id]);
        self.scheduler.rouse();
    }

    /// The owner's other jobs step back, so that nobody else's job loses its place.
    fn put_first(&mut self, id: JobId) {
        let job = &self.jobs[id];
        let points = |job: &Job| self.jobs.books.points(job).total();
        let step_back = |other: &Job| {
            let lead = points(other).saturating_sub(points(job));
            // Points for age are rounded, so a lead may grow by one.
            let nice =
                job.spec.nice.saturating_add_unsigned(lead).saturating_add(1 + i32::from(lead > 0));
            (other.spec.nice < nice).then_some((other.id, nice))
        };
        let others = self.jobs.iter().filter(|other| {
            other.id != id && other.owner.uid == job.owner.uid && other.waiting().is_some()
        });
        for (other, nice) in others.filter_map(step_back).collect::<Vec<_>>() {
            self.jobs.edit(other, |other| other.spec.make_mut().nice = nice);
        }
        self.scheduler.rouse();
    }
}
