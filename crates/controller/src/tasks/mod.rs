//! The task manager's requests. A task is a step, so all that holds for steps holds for it.

mod postings;
mod slots;
mod start;

use std::collections::HashMap;

use drover_core::{Caller, Outbox};
use drover_model::{
    Job, JobAction, JobFilter, JobId, JobRef, Refusal, RefusalKind, RunId, SaveMethod,
    SignalTarget, Step, StepKey, TaskId,
};
use drover_wire::call::{Reply, RequestId};
use drover_wire::task::{TaskOperation, TaskReply, TaskRequest, TaskStatus};

use crate::calls::{Query, Session, SessionKey};
use crate::engine::Engine;

/// Processes that wait for tasks to end. They own nothing, and ask again after a break.
#[derive(Default)]
pub struct Mourners {
    by_job: HashMap<JobId, HashMap<SessionKey, Session>>,
    job_of_session: HashMap<SessionKey, JobId>,
}

impl Mourners {
    pub fn remove(&mut self, key: SessionKey) {
        let job = self.job_of_session.remove(&key);
        if let Some(sessions) = job.and_then(|job| self.by_job.get_mut(&job)) {
            sessions.remove(&key);
        }
    }

    pub fn tell(&mut self, outbox: &Outbox) {
        for step in outbox.steps.iter().filter(|step| step.spec.task.is_some()) {
            let Some(exit) = step.task_exit() else { continue };
            for session in self.by_job.get(&step.key.run.job).into_iter().flat_map(HashMap::values)
            {
                session.send(Reply::Task(TaskReply::Ended(TaskId::of_step(step.key.step), exit)));
            }
        }
        for job in outbox.jobs.iter().filter(|job| job.is_finished()) {
            for (key, session) in self.by_job.remove(&job.id).into_iter().flatten() {
                self.job_of_session.remove(&key);
                session.finish(Reply::Refused(has_ended(job)));
            }
        }
    }
}

fn has_ended(job: &Job) -> Refusal {
    RefusalKind::JobFinished.because(format!("job {} has ended; start a new one", job.reference()))
}

/// The first attempt whose tasks the job's processes may know of.
fn first_remembered(job: &Job) -> RunId {
    let is_restored =
        job.resumption.is_some() && job.save_method() == Some(SaveMethod::Transparent);
    RunId { job: job.id, attempt: if is_restored { 0 } else { job.attempt } }
}

impl Engine {
    pub fn request_task(
        &mut self,
        session: Session,
        caller: Caller,
        id: RequestId,
        TaskRequest { job, operation }: TaskRequest,
    ) {
        let changed = match operation {
            TaskOperation::Start { spec, words, environment } => {
                match self.step_for_task(caller, &job, spec, words, &environment) {
                    Ok(step) => return self.request_step(session, caller, id, step),
                    Err(refusal) => Err(refusal),
                }
            }
            TaskOperation::Signal { task, signal } => self.signal_task(caller, &job, task, signal),
            TaskOperation::Publish { task, name, value } => {
                self.publish(caller, &job, task, name, value)
            }
            operation => {
                let request = TaskRequest { job, operation }.into();
                return self.turn.queries.push(Query { session, caller, request });
            }
        };
        if changed.is_ok() {
            self.receipts.add(id, caller.uid, &Reply::Done, self.now);
        }
        self.queue_answer(session, changed.map_or_else(Reply::Refused, |()| Reply::Done), false);
    }

    pub fn answer_about_tasks(&mut self, session: Session, caller: Caller, request: TaskRequest) {
        let job = match self.job_with_tasks(caller, &request.job) {
            Ok(job) => job,
            Err(refusal) => return session.finish(Reply::Refused(refusal)),
        };
        let reply = match request.operation {
            TaskOperation::Outline => Ok(TaskReply::Outline(self.outline(job))),
            TaskOperation::Find(task) => {
                self.find_task(job, task).map(|step| TaskReply::Found(status_of(&step)))
            }
            TaskOperation::List { slot } => slots::position(job, slot).map(|_| {
                let here =
                    self.cluster.steps_of(job.run_id()).filter(|step| status_of(step).slot == slot);
                TaskReply::Running(here.filter_map(|step| TaskId::of(job, step)).collect())
            }),
            TaskOperation::Describe { slot } => self.describe_slot(job, slot).map(TaskReply::Text),
            TaskOperation::Subscribe { task, name } => {
                self.published(job, task, &name).map(TaskReply::Text)
            }
            TaskOperation::Watch(mut tasks) => {
                // Bounds the work by the job's own size, whatever is asked.
                let started = job.run().map_or(0, |run| run.steps_started);
                tasks.retain(|task| task.0 < started.saturating_add(2));
                tasks.sort();
                tasks.dedup();
                for task in tasks {
                    if let Some(exit) =
                        self.find_task(job, task).ok().and_then(|step| step.task_exit())
                    {
                        session.send(Reply::Task(TaskReply::Ended(task, exit)));
                    }
                }
                session.send(Reply::Done);
                let (id, key) = (job.id, session.key);
                if self.is_linked(key) {
                    self.mourners.job_of_session.insert(key, id);
                    self.mourners.by_job.entry(id).or_default().insert(key, session);
                }
                return;
            }
            TaskOperation::Start { .. }
            | TaskOperation::Signal { .. }
            | TaskOperation::Publish { .. } => {
                Err(RefusalKind::InvalidRequest.because("the request is not a query"))
            }
        };
        session.finish_with(reply.map(Reply::Task));
    }

    fn job_with_tasks<'a>(&'a self, caller: Caller, job: &'a JobRef) -> Result<&'a Job, Refusal> {
        let job = self.cluster.resolve(job)?;
        caller.may_control(job)?;
        if job.is_finished() {
            return Err(has_ended(job));
        }
        job.run().map(|_| job).ok_or_else(|| {
            RefusalKind::JobNotRunning
                .because(format!("job {} has not started; wait until it runs", job.reference()))
        })
    }

    /// Running or ended.
    fn find_task(&self, job: &Job, task: TaskId) -> Result<Step, Refusal> {
        let attempts = (first_remembered(job).attempt..=job.attempt).rev();
        for (attempt, step) in attempts.zip(task.step(job).into_iter().cycle()) {
            match self.find_step(StepKey { run: RunId { job: job.id, attempt }, step }) {
                Ok(step) if TaskId::of(job, &step) == Some(task) => return Ok(step),
                Err(refusal) if refusal.kind != RefusalKind::UnknownStep => return Err(refusal),
                _ => {}
            }
        }
        Err(RefusalKind::UnknownStep.because(format!("job {} has no task {task}", job.reference())))
    }

    fn signal_task(
        &mut self,
        caller: Caller,
        job: &JobRef,
        task: TaskId,
        signal: u8,
    ) -> Result<(), Refusal> {
        let job = self.job_with_tasks(caller, job)?;
        let step = self.find_task(job, task)?;
        if step.ending.is_some() {
            return Ok(());
        }
        // No signal is kept for an agent that is away, so the caller has to ask again.
        if let Some(node) = step.nodes().find(|node| self.agents.of(node).is_none()) {
            return Err(RefusalKind::Unreachable.because(format!("node {node} does not answer")));
        }
        let filter = JobFilter::job(job.reference());
        let action = JobAction::Signal { signal, target: SignalTarget::Step(step.key.step) };
        let refusal = self.cluster.act(caller, &filter, &action, &[]).refused.pop();
        // The step has ended in this very turn.
        let refusal = refusal.filter(|(_, refusal)| refusal.kind != RefusalKind::UnknownStep);
        refusal.map_or(Ok(()), |(_, refusal)| Err(refusal))
    }
}

fn status_of(step: &Step) -> TaskStatus {
    let (slot, parent) = step.spec.task.map_or((0, TaskId::NONE), |task| (task.slot, task.parent));
    TaskStatus { slot, parent, exit: step.task_exit() }
}
