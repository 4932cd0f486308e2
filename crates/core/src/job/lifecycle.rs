//! A job's way from pending through running and completing to finished, and back by requeue.
//!
//! An attempt gives up a node only when the node reports it clear or is declared lost, and the next
//! attempt exists only after the last node has been given up.

use drover_model::{
    Ending, EventKind, Exit, Hold, IndexSet, Job, JobId, JobKind, JobState, MailEvent, NodeName,
    NodeShare, Outcome, PartProblem, Progress, Requeue, Run, RunId, TimeLimit, Timestamp, Waiting,
};

use super::submit::priority_of;
use crate::switch::wanted;
use crate::{Caller, Cluster, NodeCommand};

/// Tools that requeue a job poll until they see it pending.
const REQUEUE_PAUSE_SECONDS: u64 = 2;
/// A job that loses its node this often is held, in case it is the cause.
const AUTOMATIC_REQUEUES: u32 = 5;

impl Cluster {
    /// Starts the job, or the lowest task of a waiting array, unless it lacks a window. Returns
    /// the id of what started.
    pub(crate) fn start(
        &mut self,
        id: JobId,
        partition: String,
        allocation: Vec<NodeShare>,
        time_limit: TimeLimit,
    ) -> Option<JobId> {
        let spec = self.jobs[id].spec.clone();
        let nodes = || allocation.iter().map(|share| &share.node).collect::<Vec<_>>();
        let network =
            match wanted(&spec.resources).map(|network| self.make_table(network, &nodes())) {
                Some(None) => return None,
                table => table.flatten(),
            };
        let id = match self.jobs[id].array.as_ref().and_then(|part| part.tasks.first()) {
            Some(task) => self.jobs.split(id, IndexSet::single(task)),
            None => id,
        };
        if let Some(table) = &network {
            self.ledger.claim(self.jobs[id].run_id().into(), table, |_| true);
        }
        self.scheduler.experience.note_start(&self.jobs[id], self.now);
        let is_news = self.start_is_news(&self.jobs[id]);
        let run = Run {
            started: self.now,
            partition,
            allocation,
            suspended_since: None,
            suspended_millis: 0,
            steps_started: 0,
            transfers_started: 0,
            derived_exit: Exit::SUCCESS,
            memory_kill: None,
            warned: false,
            mailed_percent: 0,
            failed_nodes: Vec::new(),
            freezes_without_lease: self.jobs[id].spec.is_requeueable(),
            frozen_until: None,
            has_had_its_turn: false,
            first_name: None,
            preemption: None,
            gap: None,
            network,
        };
        self.jobs.edit(id, |job| {
            job.state = JobState::Running(Box::new(run));
            job.time_limit = time_limit;
        });
        self.nodes.claim(&self.jobs[id]);
        self.record(self.jobs[id].run_id(), EventKind::Started);
        if is_news {
            self.mail(id, MailEvent::Begin);
        }
        self.inform_dependents(id);
        if !self.start_from_checkpoint(id) {
            self.start_first_step(id);
        }
        Some(id)
    }

    /// Ends a pending or running job. A job that is already ending keeps its outcome.
    pub(crate) fn end(
        &mut self,
        id: JobId,
        outcome: Outcome,
        exit: Exit,
        requeue: Option<Requeue>,
    ) {
        self.end_at(id, Ending { at: self.now, outcome, exit }, requeue, None);
    }

    /// `told` is a node that is already ending the run by itself.
    pub(crate) fn end_at(
        &mut self,
        id: JobId,
        mut ending: Ending,
        requeue: Option<Requeue>,
        told: Option<&NodeName>,
    ) {
        self.interrupt_checkpointing(id, &ending.outcome);
        let job = &self.jobs[id];
        let run_id = job.run_id();
        let mut run = match &job.state {
            JobState::Pending(_) => return self.finish(id, None, ending, None),
            JobState::Running(run) => run.clone(),
            JobState::Completing { .. } | JobState::Finished { .. } => return,
        };
        if let (Outcome::Completed | Outcome::Failed, Some(kill)) =
            (&ending.outcome, &run.memory_kill)
        {
            ending.outcome = kill.clone();
        }
        let suspended_since = run.suspended_since.take();
        run.suspended_millis += suspended_since.map_or(0, |since| ending.at.millis_since(since));
        let still_held: Vec<NodeName> =
            job.nodes().filter(|node| !run.failed_nodes.contains(node)).cloned().collect();
        for node in still_held.iter().filter(|&node| Some(node) != told) {
            self.outbox
                .command(node, NodeCommand::EndRun { run: run_id, why: ending.outcome.clone() });
        }
        self.mark_steps_stopping(run_id, &ending.outcome);
        self.jobs
            .edit(id, |job| job.state = JobState::Completing { run, ending, still_held, requeue });
        // Its processes are woken to end, so it lends its CPUs no longer.
        if suspended_since.is_some() {
            self.nodes.claim(&self.jobs[id]);
        }
    }

    /// The run has no process left on the node, or the node is gone for good. `problem` is the
    /// result of the steps that it has not reported.
    pub(crate) fn give_up_node(
        &mut self,
        id: JobId,
        node: &NodeName,
        problem: Option<PartProblem>,
    ) {
        self.close_parts(self.jobs[id].run_id(), node, problem);
        self.return_windows(self.jobs[id].run_id().into(), node);
        if let Some(share) = self.jobs[id].share_on(node) {
            self.nodes.release(id, share, self.now);
            self.scheduler.rouse();
        }
        self.jobs.edit(id, |job| match &mut job.state {
            JobState::Running(run) => run.failed_nodes.push(node.clone()),
            JobState::Completing { still_held, .. } => {
                _ = still_held.binary_search(node).map(|position| still_held.remove(position))
            }
            JobState::Pending(_) | JobState::Finished { .. } => {}
        });
        if let JobState::Completing { run, ending, still_held, requeue } = &self.jobs[id].state
            && still_held.is_empty()
        {
            let doubt = self.may_run_on_failed_node(id).then_some(Hold::Requeue);
            let requeue = requeue.map(|requeue| Requeue { hold: requeue.hold.or(doubt) });
            self.finish(id, Some(run.clone()), ending.clone(), requeue);
        }
    }

    /// Ends the job for want of this node, unless it asked to carry on.
    pub(crate) fn fail_on(&mut self, id: JobId, node: &NodeName) {
        let job = &self.jobs[id];
        let is_first = job.nodes().next() == Some(node);
        if is_first || !job.spec.survive_node_failure {
            let requeue = self.automatic_requeue(job);
            self.end(id, Outcome::NodeFailed { node: node.clone() }, Exit::Code(1), requeue);
        }
    }

    fn finish(
        &mut self,
        id: JobId,
        run: Option<Box<Run>>,
        ending: Ending,
        requeue: Option<Requeue>,
    ) {
        self.record(self.jobs[id].run_id(), EventKind::Ended(ending.outcome.clone()));
        self.jobs.edit(id, |job| job.state = JobState::Finished { run, ending });
        self.scheduler.experience.note_end(&self.jobs[id], self.now);
        self.scheduler.rouse();
        match requeue {
            Some(requeue) => self.begin_next_attempt(id, requeue),
            None => {
                self.mail_about_end(id);
                self.inform_dependents(id);
            }
        }
    }

    pub(crate) fn begin_next_attempt(&mut self, id: JobId, requeue: Requeue) {
        let now = self.now;
        let behind =
            self.jobs[id].run().filter(|run| run.has_had_its_turn).map(|_| self.jobs.last_id());
        self.prepare_next_attempt(id);
        self.jobs.supersede(id, |job| {
            // A hold that was put on the running job takes effect now.
            let hold = requeue.hold.or((job.priority == 0).then_some(Hold::User));
            let progress = vec![Progress::Fulfilled; job.spec.dependency.conditions.len()];
            let pause = if job.resumption.is_some() { 0 } else { REQUEUE_PAUSE_SECONDS };
            let not_before = Some(now.plus_seconds(pause)).max(job.spec.begin);
            job.state = JobState::Pending(Waiting {
                hold,
                progress,
                not_before,
                behind,
                ..Waiting::default()
            });
            job.priority = priority_of(&job.spec, hold);
            job.submitted = now;
            job.eligible = None;
        });
        self.leave_lost_reservation(id, false);
        self.record(self.jobs[id].run_id(), EventKind::Requeued);
        self.mail(id, MailEvent::Requeue);
    }

    /// The end of an attended allocation's command.
    pub fn release_allocation(
        &mut self,
        caller: Caller,
        id: JobId,
        exit: Exit,
    ) -> Result<(), drover_model::Refusal> {
        let Some(job) = self.jobs.get(id).filter(|job| job.spec.kind == JobKind::Attended) else {
            return Ok(());
        };
        caller.may_control(job)?;
        let outcome = if job.run().is_some() { Outcome::of_exit(exit) } else { Outcome::Abandoned };
        self.end(id, outcome, exit, None);
        Ok(())
    }

    /// The command that owns this job has gone away.
    pub fn abandon_job(&mut self, run: RunId) {
        if self.attempt(run).is_some_and(Self::needs_owner) {
            self.end(run.job, Outcome::Abandoned, Exit::SUCCESS, None);
        }
    }

    pub fn needs_owner(job: &Job) -> bool {
        match job.spec.kind {
            JobKind::Batch => false,
            JobKind::OneStep | JobKind::Attended => job.ending().is_none(),
            JobKind::Unattended => job.waiting().is_some(),
        }
    }

    pub(crate) fn edit_run(&mut self, id: JobId, change: impl FnOnce(&mut Run)) {
        self.jobs.edit(id, |job| {
            if let JobState::Running(run) | JobState::Completing { run, .. } = &mut job.state {
                change(run);
            }
        });
    }

    /// Sends a command to each node that the job holds.
    pub(crate) fn command_nodes(&mut self, id: JobId, command: &NodeCommand) {
        for node in self.jobs[id].nodes().filter(|node| self.nodes.is_held_by(node, id)) {
            self.outbox.command(node, command.clone());
        }
    }

    /// What a batch script or a one-step job's step makes of the job by ending.
    pub(crate) fn end_with_step(
        &mut self,
        id: JobId,
        ending: Ending,
        ended: Option<Timestamp>,
        told: Option<&NodeName>,
    ) {
        if let JobState::Running(run) = &self.jobs[id].state {
            if let Some(preemption) = run.preemption.filter(|preemption| preemption.is_signalled) {
                let (outcome, requeue) = preemption.outcome();
                return self.end_at(id, Ending { outcome, ..ending }, requeue, told);
            }
            let lost = matches!(ending.outcome, Outcome::NodeFailed { .. });
            let requeue = self.automatic_requeue(&self.jobs[id]).filter(|_| lost);
            return self.end_at(id, ending, requeue, told);
        }
        let in_time = ended
            .zip(self.jobs[id].limit_expires())
            .is_some_and(|(ended, expires)| ended < expires);
        self.jobs.edit(id, |job| {
            let JobState::Completing { ending: recorded, .. } = &mut job.state else { return };
            // The limit passed only while the news of the end could not get through.
            if in_time
                && recorded.outcome == Outcome::TimedOut
                && ending.outcome != Outcome::JobEnded
            {
                *recorded = ending;
            } else if !matches!(recorded.outcome, Outcome::NodeFailed { .. }) {
                recorded.exit = ending.exit;
            }
        });
    }

    fn automatic_requeue(&self, job: &Job) -> Option<Requeue> {
        let hold = (self.attempts_since_saved(job) >= AUTOMATIC_REQUEUES).then_some(Hold::Requeue);
        job.spec.is_requeueable().then_some(Requeue { hold })
    }
}
