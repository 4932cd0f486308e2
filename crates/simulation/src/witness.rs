//! What really happened, kept to judge the controller's records by.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{Cluster, Effect, NodeCommand, Outbox};
use drover_model::{
    CheckpointOperation, EventKind, Exit, IndexSet, Job, JobAction, JobId, JobKind, NodeName,
    Outcome, PartProblem, RunId, SaveMethod, StateCode, Step, StepId, StepKey,
};

use crate::Mechanism;
use crate::calls::{Answer, Request};
use crate::store::Store;
use crate::trace::{self, trace};
use crate::world::World;

/// Several times what the few jobs of one seed could have a reason for.
const MOST_PREEMPTIONS: u32 = 100;

#[derive(Default)]
pub struct Witness {
    /// The number of tasks of each job or array whose submission was stored.
    pub accepted: BTreeMap<JobId, u32>,
    /// Whole jobs and arrays, until somebody requeues them.
    pub cancelled: BTreeSet<JobId>,
    /// Each part that has started, by node, with its exit once it has one.
    pub exits: BTreeMap<(StepKey, usize), Option<Exit>>,
    /// Each with whether the controller knew that it might still be running there.
    pub given_up: BTreeMap<(RunId, usize), bool>,
    /// Those of them whose jobs a person has let start again.
    pub vouched_for: BTreeSet<RunId>,
    /// Runs that have been suspended, and so may share their CPUs.
    pub lenders: BTreeSet<RunId>,
    /// Jobs and arrays that have been updated, and so may have forbidden a requeue for a time.
    updated: BTreeSet<JobId>,
    preemptions: u32,
}

impl Witness {
    pub fn note_effects(&mut self, effects: &[Effect]) {
        for effect in effects {
            if let Effect::Node(_, NodeCommand::SetSuspended { run, suspended: true }) = effect {
                self.lenders.insert(*run);
            }
        }
    }

    pub fn note_request(&mut self, request: &Request, answer: Answer, store: &Store) {
        let family_of = |id| store.jobs.get(&id).map_or(id, Job::family);
        let revived = match (request, answer) {
            (Request::Submit { array, .. }, Answer::Submitted(id)) => {
                let tasks = array.as_ref().map_or(1, |array| array.indices.len());
                let is_new = self.accepted.insert(id, tasks).is_none();
                return assert!(is_new, "a job id was given out twice: {id}");
            }
            (Request::Act(job, JobAction::Cancel), _) if job.tasks.is_none() => {
                self.cancelled.insert(job.id);
                return;
            }
            (Request::Act(job, JobAction::Update(_)), _) => {
                self.updated.insert(job.id);
                return;
            }
            (Request::Act(job, JobAction::Requeue { .. } | JobAction::Release), _) => job.id,
            (Request::Checkpoint(id, _, CheckpointOperation::Restart { .. }), _) => family_of(*id),
            _ => return,
        };
        if !matches!(request, Request::Act(_, JobAction::Release)) {
            self.cancelled.remove(&revived);
        }
        let unfenced = self.given_up.iter().filter(|(_, is_known)| **is_known);
        self.vouched_for
            .extend(unfenced.map(|((run, _), _)| *run).filter(|run| family_of(run.job) == revived));
    }
}

impl World {
    pub fn witness_start(&mut self, node: usize, step: StepKey, cpus: &IndexSet) {
        let (name, witness) = (&self.names[node], &mut self.witness);
        let is_first = witness.exits.insert((step, node), None).is_none();
        assert!(is_first, "a step was started twice: {} on {name}", trace::step(step));
        let may_share = |run| {
            run == step.run || [run, step.run].iter().any(|run| witness.lenders.contains(run))
        };
        for other in self.machines[node].busy().filter(|other| !may_share(other.step.run)) {
            let is_apart = other.cpus.intersection(cpus).is_empty();
            assert!(is_apart, "two jobs run on one CPU: {} and {} on {name}", other.step, step);
        }
    }

    /// If the controller takes the node's lease to be over, the node must know that too.
    pub fn witness_giving_up(&mut self, cluster: &Cluster, name: &NodeName) {
        trace!(self, "controller", "gives up {name}");
        self.tally.note(Mechanism::NodeGivenUp);
        let node = self.place_of(name);
        let has_lease = cluster.node(name).is_some_and(|record| record.lease.is_some());
        let machine = &mut self.machines[node];
        machine.has_failed = true;
        for own in machine.busy().filter(|own| has_lease && own.lease.is_some() && !own.is_dead) {
            let is_stopped = own.is_killed || machine.is_fenced(own, self.now);
            assert!(is_stopped, "a node was given up before its lease was over: {name}");
        }
        for job in cluster.jobs_on(name).into_iter().filter_map(|id| cluster.job(id)) {
            let freezes = job.run().is_some_and(|run| run.freezes_without_lease);
            self.witness.given_up.insert((job.run_id(), node), !(has_lease && freezes));
        }
    }

    /// Judges what is about to be stored.
    pub fn check_changes(&mut self, outbox: &Outbox) {
        for step in &outbox.steps {
            self.check_results(step);
        }
        for job in &outbox.jobs {
            trace!(self, "store", "{}", trace::job(job));
            let before = self.store.attempt(job.run_id()).filter(|stored| stored.is_finished());
            let is_kept = before.is_none_or(|stored| stored.ending() == job.ending());
            assert!(is_kept, "a finished attempt changed its ending: {}", trace::job(job));
            self.check_ending(job);
            self.check_requeue(job, outbox);
            self.witness
                .lenders
                .extend(job.run().and_then(|run| run.suspended_since).map(|_| job.run_id()));
        }
        for event in &outbox.events {
            self.witness.preemptions +=
                u32::from(matches!(event.kind, EventKind::Preempted { .. }));
            assert!(
                self.witness.preemptions < MOST_PREEMPTIONS,
                "preemption goes round in circles: job {}",
                event.run.job
            );
            let job = outbox.jobs.iter().rfind(|job| job.run_id() == event.run);
            let job = job.or(self.store.attempt(event.run));
            let is_transparent = job.and_then(Job::save_method) == Some(SaveMethod::Transparent);
            self.tally.note(match event.kind {
                EventKind::Started if job.is_some_and(|job| job.array.is_some()) => {
                    Mechanism::ArrayTaskStarted
                }
                EventKind::Started
                    if job.is_some_and(|job| !job.spec.dependency.conditions.is_empty()) =>
                {
                    Mechanism::DependentJobStarted
                }
                EventKind::Ended(Outcome::Completed) => Mechanism::JobCompleted,
                EventKind::Ended(Outcome::Cancelled { .. }) => Mechanism::JobCancelled,
                EventKind::Ended(Outcome::TimedOut) => Mechanism::JobTimedOut,
                EventKind::Ended(Outcome::LaunchFailed { .. }) => Mechanism::LaunchFailed,
                EventKind::Ended(Outcome::Preempted { .. })
                    if job.is_some_and(|job| job.resumption.is_some()) =>
                {
                    Mechanism::PreemptedJobSaved
                }
                EventKind::Requeued => Mechanism::JobRequeued,
                EventKind::Suspended { .. } => Mechanism::JobSuspended,
                EventKind::Preempted { .. } => Mechanism::JobPreempted,
                EventKind::PreemptionOver => Mechanism::PreemptedJobResumed,
                EventKind::Saved { .. } if is_transparent => Mechanism::SavedByCriu,
                EventKind::Saved { .. } => Mechanism::SavedItself,
                EventKind::SaveFailed { .. } => Mechanism::SaveFailed,
                EventKind::Restored { .. } => Mechanism::Restored,
                EventKind::RestoreFailed { .. } => Mechanism::RestoreFailed,
                _ => continue,
            });
        }
    }

    fn check_results(&mut self, step: &Step) {
        self.tally
            .note_if(step.parts.len() > 1 && step.ending.is_some(), Mechanism::StepOnSeveralNodes);
        for part in &step.parts {
            let (node, Some(result)) = (self.place_of(&part.node), &part.result) else { continue };
            if result.problem == Some(PartProblem::Lost) {
                let has_cause = self.machines[node].has_failed || step.key.run.attempt > 0;
                assert!(has_cause, "a step was lost with no cause: {}", trace::step(step.key));
            } else if let Some(truth) = self.witness.exits.get(&(step.key, node)) {
                let is_true =
                    truth.is_some() && result.tasks.first().map(|task| task.exit) == *truth;
                assert!(
                    is_true,
                    "a step's exit is untrue: {} on {}",
                    trace::step(step.key),
                    part.node
                );
            }
        }
    }

    fn check_requeue(&self, job: &Job, outbox: &Outbox) {
        let has_lost_node = job.code() == StateCode::NodeFail
            && job.spec.is_requeueable()
            && !self.witness.updated.contains(&job.family());
        let is_next = |other: &Job| other.id == job.id && other.attempt > job.attempt;
        assert!(
            !has_lost_node || outbox.jobs.iter().any(is_next),
            "a job that lost its node was not requeued: {}",
            trace::job(job)
        );
    }

    fn check_ending(&self, job: &Job) {
        let Some(ending) = job.ending() else { return };
        match &ending.outcome {
            Outcome::Completed | Outcome::Failed if job.spec.kind == JobKind::Batch => {
                let script = StepKey { run: job.run_id(), step: StepId::Batch };
                let node = job.nodes().next().map_or(0, |name| self.place_of(name));
                let is_true = self.witness.exits.get(&(script, node)) == Some(&Some(ending.exit));
                assert!(is_true, "a job's exit is untrue: {}", trace::job(job));
            }
            Outcome::NodeFailed { node } => {
                let has_cause = self.machines[self.place_of(node)].has_failed;
                assert!(has_cause, "a job did not outlive a daemon: {}", trace::job(job));
            }
            _ => {}
        }
    }
}
