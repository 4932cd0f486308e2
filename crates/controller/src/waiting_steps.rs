//! Steps that wait for other steps of their job. They are not stored: after a restart each `srun`
//! asks again.

use std::collections::{BTreeSet, HashMap};

use drover_core::{Caller, Outbox, StepStart};
use drover_model::limits::SPEC_BYTES;
use drover_model::{JobId, JobRef, RefusalKind, RequestToken, StepKey, StepSpec};
use drover_wire::call::{Reply, RequestId, StepRequest};

use crate::calls::{Session, SessionKey};
use crate::engine::Engine;
use crate::payloads::{Packed, check_size, pack};

#[derive(Default)]
pub struct WaitingSteps {
    /// In order of arrival.
    by_job: HashMap<JobId, Vec<WantedStep>>,
    job_of_session: HashMap<SessionKey, JobId>,
}

struct WantedStep {
    session: Session,
    caller: Caller,
    request: RequestId,
    job: JobRef,
    spec: StepSpec,
    payload: Packed,
}

impl WaitingSteps {
    pub fn remove(&mut self, key: SessionKey) {
        if let Some(waiting) =
            self.job_of_session.remove(&key).and_then(|job| self.by_job.get_mut(&job))
        {
            waiting.retain(|step| step.session.key != key);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(SessionKey) -> bool) {
        self.job_of_session.retain(|&key, _| keep(key));
        self.by_job.values_mut().for_each(|waiting| waiting.retain(|step| keep(step.session.key)));
    }

    fn add(&mut self, job: JobId, step: WantedStep) {
        self.job_of_session.insert(step.session.key, job);
        self.by_job.entry(job).or_default().push(step);
    }
}

/// Whether one step fits exactly when the other does.
fn needs_the_same(left: &StepSpec, right: &StepSpec) -> bool {
    (&left.resources, left.relative, left.exact, left.overlap)
        == (&right.resources, right.relative, right.exact, right.overlap)
}

impl Engine {
    pub fn request_step(
        &mut self,
        session: Session,
        caller: Caller,
        request: RequestId,
        wanted: StepRequest,
    ) {
        let StepRequest { job, spec, payload, immediate } = wanted;
        if let Some(key) = self.step_started_by(caller, &job, request) {
            return self.queue_answer(session, Reply::StepStarted(key), true);
        }
        let payload = match check_size("step's options", minicbor::len(&spec), SPEC_BYTES)
            .and_then(|()| pack(&payload))
        {
            Ok(payload) => payload,
            Err(refusal) => return session.finish(Reply::Refused(refusal)),
        };
        let Some((step, job, notice)) =
            self.try_step(WantedStep { session, caller, request, job, spec, payload })
        else {
            return;
        };
        if self.cluster.is_held_still(job) {
            return self.waiting_steps.add(job, step);
        }
        if immediate {
            let obstacle = match &notice {
                Reply::StepWaiting { holders } if holders.is_empty() => {
                    "the job is suspended".to_owned()
                }
                Reply::StepWaiting { holders } => {
                    let holders: Vec<String> = holders.iter().map(StepKey::to_string).collect();
                    format!(
                        "step {} holds its resources; wait, or add --overlap",
                        holders.join(", ")
                    )
                }
                _ => "no window is free; `drover switch` shows who holds them".to_owned(),
            };
            let refusal =
                RefusalKind::Busy.because(format!("the step cannot start now: {obstacle}"));
            return self.queue_answer(step.session, Reply::Refused(refusal), false);
        }
        step.session.send(notice);
        self.waiting_steps.add(job, step);
    }

    /// Answers the request, or hands it back with its job and the reply that says why it waits.
    fn try_step(&mut self, step: WantedStep) -> Option<(WantedStep, JobId, Reply)> {
        let reply = match self.cluster.start_step(
            step.caller,
            &step.job,
            &step.spec,
            step.payload.reference,
        ) {
            Ok(StepStart::Waiting { job, holders }) => {
                return Some((step, job, Reply::StepWaiting { holders }));
            }
            Ok(StepStart::LacksWindow(job)) => return Some((step, job, Reply::StepAwaitsWindow)),
            Ok(StepStart::Paused(job)) => {
                return Some((step, job, Reply::StepWaiting { holders: Vec::new() }));
            }
            Ok(StepStart::Started(key)) => {
                let family = self.cluster.job(key.run.job).map_or(key.run.job, |job| job.family());
                self.turn.blobs.extend(step.payload.blobs.map(|blob| (family, blob)));
                if !self.cluster.note_step_request(RequestToken(step.request.0), key) {
                    self.receipts.add(
                        step.request,
                        step.caller.uid,
                        &Reply::StepStarted(key),
                        self.now,
                    );
                }
                Reply::StepStarted(key)
            }
            Err(refusal) => Reply::Refused(refusal),
        };
        self.queue_answer(step.session, reply, true);
        None
    }

    /// Returns whether any was tried.
    pub fn retry_waiting_steps(&mut self, outbox: &Outbox) -> bool {
        let changed = outbox
            .jobs
            .iter()
            .map(|job| job.id)
            .chain(outbox.steps.iter().map(|step| step.key.run.job))
            .chain(outbox.checkpoints.iter().map(|record| record.job));
        let waiting =
            outbox.frees_windows.then_some(&self.waiting_steps.by_job).into_iter().flatten();
        let wants_network = |step: &WantedStep| step.spec.resources.network.is_some();
        let for_windows = waiting.filter(|(_, steps)| steps.iter().any(wants_network));
        let changed = changed.chain(for_windows.map(|(&job, _)| job));
        let jobs: BTreeSet<JobId> =
            changed.filter(|job| self.waiting_steps.by_job.contains_key(job)).collect();
        for &job in &jobs {
            let mut last_refused: Option<StepSpec> = None;
            let mut still_waiting = Vec::new();
            for step in self.waiting_steps.by_job.remove(&job).into_iter().flatten() {
                let key = step.session.key;
                if last_refused.as_ref().is_some_and(|spec| needs_the_same(spec, &step.spec)) {
                    still_waiting.push(step);
                } else if let Some((step, ..)) = self.try_step(step) {
                    last_refused = Some(step.spec.clone());
                    still_waiting.push(step);
                } else {
                    self.waiting_steps.job_of_session.remove(&key);
                }
            }
            if !still_waiting.is_empty() {
                self.waiting_steps.by_job.insert(job, still_waiting);
            }
        }
        !jobs.is_empty()
    }
}
