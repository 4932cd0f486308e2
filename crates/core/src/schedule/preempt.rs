//! Taking its nodes from a running job: for a job that may preempt it, or because the gap that it
//! fills is closing. A job that can be saved is saved first.

use drover_model::{
    EventKind, Exit, Gap, Job, JobId, Outcome, PreemptMode, Preemption, Requeue, SaveMethod,
    SignalTarget, StepId, Timestamp,
};

use super::calendar::is_suspended;
use super::plan::Victim;
use super::standing::Standings;
use crate::{Cluster, NodeCommand};

const SIGTERM: u8 = 15;

impl Cluster {
    pub(super) fn preempt(&mut self, Victim { job: id, by, terms }: Victim) {
        let (job, now) = (&self.jobs[id], self.now);
        let (run, is_saved) = (job.run_id(), job.spec.checkpoint.is_some());
        let mode = match terms.mode {
            PreemptMode::Suspend if !is_saved => PreemptMode::Suspend,
            PreemptMode::Cancel => PreemptMode::Cancel,
            _ if job.spec.is_requeueable() => PreemptMode::Requeue,
            _ => PreemptMode::Cancel,
        };
        let grace = u64::from(terms.grace_seconds);
        let fate = match mode {
            _ if is_saved => "is saved now, and resumes later".to_owned(),
            PreemptMode::Suspend => format!("is suspended in {grace} s, until there is room again"),
            PreemptMode::Requeue => format!("is requeued in {grace} s"),
            PreemptMode::Cancel | PreemptMode::Off => format!("is cancelled in {grace} s"),
        };
        let text = format!("job {id} is preempted by job {by}: it {}", fate.replace(" in 0 s", ""));
        // The output of a job that CRIU saves must be what an undisturbed run's would be.
        let is_told = job.save_method() != Some(SaveMethod::Transparent);
        if let Some(node) = job.nodes().next().filter(|_| is_told) {
            self.outbox.command(node, NodeCommand::Notify { run, text: text.into() });
        }
        let until = if is_saved { now } else { now.plus_seconds(grace) };
        let is_signalled = until > now && mode != PreemptMode::Suspend && self.announce_end(id);
        let preemption =
            Preemption { by, mode, since: now, until, is_signalled, is_carried_out: is_saved };
        self.edit_run(id, |run| run.preemption = Some(preemption));
        self.record(run, EventKind::Preempted { by });
        if is_saved {
            let (outcome, requeue) = preemption.outcome();
            self.save_and_requeue(id, grace, outcome.clone(), outcome, requeue);
        } else if until == now {
            self.end_grace(id);
        }
    }

    /// With the job's own `--signal` or, as in Slurm, with SIGTERM to its steps. Returns whether
    /// any process gets it.
    fn announce_end(&mut self, id: JobId) -> bool {
        let (run, warning) = (self.jobs[id].run_id(), self.jobs[id].spec.warning);
        let signal = warning.map_or(SIGTERM, |warning| warning.signal);
        let is_for_script = warning.is_some_and(|warning| warning.batch_only);
        let target = if is_for_script { SignalTarget::Script } else { SignalTarget::Steps };
        self.command_nodes(id, &NodeCommand::Signal { run, signal, target });
        is_for_script || self.steps.of_run(run).any(|step| step.key.step != StepId::Batch)
    }

    pub(crate) fn end_grace(&mut self, id: JobId) {
        let Some(preemption) = self.jobs[id].run().and_then(|run| run.preemption) else { return };
        if preemption.since < self.now
            && !preemption.is_signalled
            && !self.is_wanted_off(id, preemption.by)
        {
            return self.spare(id);
        }
        self.edit_run(id, |run| {
            run.preemption = Some(Preemption { is_carried_out: true, ..preemption })
        });
        if preemption.mode == PreemptMode::Suspend {
            self.scheduler.suspended.insert(id);
            return self.set_suspended(id, true);
        }
        let (outcome, requeue) = preemption.outcome();
        self.end(id, outcome, Exit::SUCCESS, requeue);
    }

    /// By the job that it was chosen for, or by another that may preempt it and counts on its going.
    fn is_wanted_off(&self, id: JobId, by: JobId) -> bool {
        let (victim, standings) = (&self.jobs[id], Standings::new(self));
        let queued =
            |id| self.jobs.get(id).filter(|job| job.waiting().is_some() && job.eligible.is_some());
        let due = self.scheduler.decision.bookings.iter().filter(|(_, own)| {
            own.at <= self.now && victim.nodes().any(|node| own.nodes.binary_search(node).is_ok())
        });
        queued(by).is_some()
            || due
                .filter_map(|(&id, _)| queued(id))
                .any(|job| standings.terms(job, standings.highest(job), victim).is_some())
    }

    fn spare(&mut self, id: JobId) {
        self.edit_run(id, |run| run.preemption = None);
        let (run, text) = (self.jobs[id].run_id(), format!("job {id} is not preempted after all"));
        if let Some(node) = self.jobs[id].nodes().next() {
            self.outbox.command(node, NodeCommand::Notify { run, text: text.into() });
        }
        self.record(run, EventKind::PreemptionOver);
        self.scheduler.rouse();
    }

    /// Unless another job still has some of its very CPUs.
    pub(super) fn resume_preempted(&mut self, id: JobId) {
        let is_borrowed = self.jobs[id].allocation().iter().any(|share| {
            let others = self.nodes.tenants_of(&share.node).into_iter().map(|id| &self.jobs[id]);
            let shares = others.filter(|other| !is_suspended(other)).flat_map(Job::allocation);
            let mut here = shares.filter(|other| other.node == share.node);
            here.any(|other| other.cpus.iter().any(|cpu| share.cpus.contains(cpu)))
        });
        if !is_borrowed {
            self.set_suspended(id, false);
            self.record(self.jobs[id].run_id(), EventKind::PreemptionOver);
        }
    }

    /// For a job that has just started.
    pub(super) fn open_gap(&mut self, id: JobId, closes: Timestamp) {
        let lead = self.save_allowance_millis(&self.jobs[id]);
        let save_at = Some(closes.minus_millis(lead));
        self.edit_run(id, |run| run.gap = Some(Gap { closes, save_at }));
    }

    pub(crate) fn close_gap(&mut self, id: JobId) {
        let Some(Gap { closes, .. }) = self.jobs[id].run().and_then(|run| run.gap) else { return };
        self.scheduler.rouse();
        // Whatever closed the gap may have gone since.
        if self.jobs.indexes().queue.is_empty() && self.reservations().next().is_none() {
            return self.edit_run(id, |run| run.gap = None);
        }
        self.edit_run(id, |run| run.gap = Some(Gap { closes, save_at: None }));
        self.record(self.jobs[id].run_id(), EventKind::GapClosed);
        let (within, requeue) =
            (closes.millis_since(self.now).div_ceil(1000), Requeue { hold: None });
        self.save_and_requeue(id, within, Outcome::Requeued, Outcome::Requeued, Some(requeue));
    }
}
