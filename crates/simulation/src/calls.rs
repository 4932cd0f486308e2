//! Commands: each sends its request again until it has an answer, and must have one effect.

use drover_core::{Caller, NewJob, StepStart};
use drover_model::{
    ArraySpec, CheckpointOperation, Exit, JobAction, JobFilter, JobId, JobKind, JobRef, JobSpec,
    NodeChange, PayloadRef, RequestToken, RunId, StepId, StepKey, StepSpec, User,
};

use crate::Mechanism;
use crate::controller::{Controller, Input};
use crate::drain::Stage;
use crate::trace::trace;
use crate::world::{Event, World};

const ROOT: Caller = Caller { uid: 0, is_administrator: true };
/// As for a command inside a job.
const PATIENCE: u64 = 300_000;

#[derive(Debug, Clone)]
pub enum Request {
    Submit {
        uid: u32,
        spec: Box<JobSpec>,
        array: Option<ArraySpec>,
    },
    Act(JobRef, JobAction),
    StartStep(JobId, Box<StepSpec>),
    Checkpoint(JobId, Option<StepId>, CheckpointOperation),
    ChangeNode(usize, NodeChange),
    /// `salloc` ends.
    Release(JobId),
    /// The command that owns the job, or this step of it, is killed.
    Abandon(RunId, Option<StepId>),
}

pub struct Call {
    pub request: Request,
    gives_up_at: u64,
    is_answered: bool,
    has_had_effect: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Answer {
    Submitted(JobId),
    /// It has had its effect, and gets a receipt.
    Done,
    /// It needs no receipt: it was refused, is safe to repeat, or is remembered by the core.
    Settled,
    /// The step cannot start yet.
    Wait,
}

impl World {
    pub fn call(&mut self, request: Request) {
        let gives_up_at = self.now + PATIENCE;
        self.calls.push(Call { request, gives_up_at, is_answered: false, has_had_effect: false });
        self.send_call(self.calls.len() - 1);
    }

    fn send_call(&mut self, call: usize) {
        self.within(16, Event::Call(call));
        let pause = self.dice.roll(1..self.mix.lease / 2);
        self.after(pause, Event::Retry(call));
    }

    pub fn retry(&mut self, call: usize) {
        let Call { is_answered, gives_up_at, .. } = self.calls[call];
        if !is_answered && self.now < gives_up_at && self.stage == Stage::Storm {
            self.send_call(call);
        }
    }

    pub fn deliver_call(&mut self, call: usize) {
        self.give_leader(Input::Call(call));
    }

    pub fn take_call(&mut self, leader: &mut Controller, call: usize) {
        let is_unsaved = |(own, answer): &(usize, Answer)| {
            *own == call && matches!(answer, Answer::Submitted(_) | Answer::Done)
        };
        let answer =
            if self.store.receipts.contains_key(&call) || leader.answers.iter().any(is_unsaved) {
                self.tally.note(Mechanism::RetryAnsweredFromReceipt);
                Answer::Settled
            } else {
                self.apply(leader, call)
            };
        trace!(
            self,
            "controller",
            "<- call {call} {}: {answer:?}",
            describe(&self.calls[call].request)
        );
        leader.answers.push((call, answer));
    }

    fn apply(&mut self, leader: &mut Controller, call: usize) -> Answer {
        let (cluster, token) = (&mut leader.cluster, RequestToken((call as u128).to_le_bytes()));
        let done_if = |has_changed| if has_changed { Answer::Done } else { Answer::Settled };
        match self.calls[call].request.clone() {
            Request::Submit { uid, spec, array } => {
                let forgotten = self.store.jobs.values().filter(|job| {
                    !spec.dependency.conditions.is_empty() && cluster.job(job.id).is_none()
                });
                let past: Vec<_> = forgotten.cloned().collect();
                let new = NewJob {
                    owner: User { uid, ..User::default() },
                    payload: matches!(spec.kind, JobKind::Batch | JobKind::OneStep)
                        .then(PayloadRef::default),
                    step: (spec.kind == JobKind::OneStep).then(StepSpec::default),
                    spec: *spec,
                    array,
                    hold: false,
                    immediate: false,
                };
                let submitted = cluster.submit(Caller { uid, is_administrator: false }, new, &past);
                submitted.map_or(Answer::Settled, Answer::Submitted)
            }
            Request::Act(job, action) => {
                done_if(cluster.act(ROOT, &JobFilter::job(job), &action, &[]).changed > 0)
            }
            Request::StartStep(id, spec) => {
                if cluster.job(id).is_some_and(|job| cluster.step_of_request(job, token).is_some())
                {
                    return Answer::Settled;
                }
                match cluster.start_step(ROOT, &id.into(), &spec, PayloadRef::default()) {
                    Ok(StepStart::Started(key)) => done_if(!cluster.note_step_request(token, key)),
                    Ok(waiting) => {
                        self.tally.note_if(
                            waiting == StepStart::LacksWindow(id),
                            Mechanism::StepLackedWindow,
                        );
                        Answer::Wait
                    }
                    Err(_) => Answer::Settled,
                }
            }
            Request::Checkpoint(id, step, operation) => {
                let begun = cluster.operate_checkpoints(ROOT, token, (&id.into(), step), operation);
                done_if(matches!(begun, Ok((_, None))))
            }
            Request::ChangeNode(node, change) => {
                // Setting a silent node down is the administrator's word that it runs nothing.
                if matches!(change, NodeChange::Down { .. }) {
                    self.machines[node].has_failed = true;
                    if !cluster.is_responding(&self.names[node]) {
                        self.power_off(node);
                    }
                }
                done_if(
                    cluster.update_nodes(ROOT, "root", &self.names[node..=node], &[change]).is_ok(),
                )
            }
            Request::Release(id) => {
                let _ = cluster.release_allocation(ROOT, id, Exit::SUCCESS);
                Answer::Settled
            }
            Request::Abandon(run, step) => {
                match step {
                    Some(step) => cluster.abandon_step(StepKey { run, step }),
                    None => cluster.abandon_job(run),
                }
                Answer::Settled
            }
        }
    }

    /// What goes into the turn's transaction beside the core's records.
    pub fn store_answers(&mut self, leader: &mut Controller, answers: &[(usize, Answer)]) {
        let now = self.leaders_time();
        for &(call, answer) in answers {
            match answer {
                Answer::Submitted(id) => _ = self.store.payloads.insert(id),
                Answer::Done => {}
                Answer::Settled | Answer::Wait => continue,
            }
            if let Some(cutoff) = leader.retention.cutoff(now, self.leaders_instant()) {
                let dropped = self.store.receipts.extract_if(.., |_, at| *at < cutoff).count();
                self.tally.note_if(dropped > 0, Mechanism::ReceiptsDropped);
            }
            self.store.receipts.insert(call, leader.retention.stamp(now));
            let is_second = std::mem::replace(&mut self.calls[call].has_had_effect, true);
            assert!(!is_second, "a retried request had a second effect: call {call}");
            self.witness.note_request(&self.calls[call].request, answer, &self.store);
        }
    }

    pub fn send_answers(&mut self, answers: &[(usize, Answer)]) {
        for &(call, answer) in answers {
            let arrives =
                !matches!(answer, Answer::Wait) && !self.goes_wrong(self.mix.lost_replies);
            self.calls[call].is_answered |= arrives;
        }
    }
}

fn describe(request: &Request) -> String {
    match request {
        Request::Submit { spec, array, .. } => {
            let mut words = vec![format!("Submit {:?}", spec.kind)];
            let resources = &spec.resources;
            words.extend(spec.partitions.iter().map(|name| format!("-p {name}")));
            words.extend(resources.nodes.map(|nodes| format!("-N {}-{}", nodes.min, nodes.max)));
            words.extend(resources.tasks.map(|tasks| format!("-n {tasks}")));
            words.extend(spec.time_limit.map(|limit| format!("-t {limit:?}")));
            words.extend(array.as_ref().map(|array| format!("--array {}", array.indices)));
            words.extend(resources.network.as_ref().map(|network| format!("--network {network}")));
            words.extend(spec.checkpoint.map(|own| format!("--checkpoint {:?}", own.method)));
            words.extend(spec.dependency.conditions.iter().map(|own| format!("-d {own:?}")));
            words.extend((spec.requeue == Some(false)).then(|| "--no-requeue".to_owned()));
            words.extend(spec.survive_node_failure.then(|| "--no-kill".to_owned()));
            words.join(" ")
        }
        Request::Act(job, action) => format!("{action:?} {job}"),
        Request::StartStep(job, _) => format!("StartStep in {job}"),
        Request::ChangeNode(node, change) => format!("{change:?} n{}", node + 1),
        brief => format!("{brief:?}"),
    }
}
