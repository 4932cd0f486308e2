//! The controller's orders. Each is safe to repeat: the ledger says what has been done already.

use std::collections::HashSet;

use super::Node;
use crate::agent::binding;
use crate::agent::ledger::{Entry, StepRecord};
use crate::lease::LeaseEnd;
use crate::proctrack::Limits;
use crate::supervisor::protocol::{Assignment, ToSupervisor};
use drover_model::{JobId, Outcome, PartProblem, PartResult, RunId, SignalTarget, StepId, StepKey};
use drover_wire::agent::{FromAgent, Launch, Order};
use std::io;
use std::time::Duration;

const SAMPLE_PATIENCE: Duration = Duration::from_secs(2);

impl Node {
    pub(super) fn obey(&mut self, order: Order) {
        match order {
            Order::Launch(launch) => self.launch(launch),
            Order::Signal { run, signal, target } => {
                let is_target = |step: StepId| match target {
                    SignalTarget::Steps => matches!(step, StepId::Numbered(_)),
                    SignalTarget::Script => step == StepId::Batch,
                    SignalTarget::Everything => true,
                    SignalTarget::Step(wanted) => step == wanted,
                };
                let tasks_only = target == SignalTarget::Script;
                for (_, id) in self.running_steps(run).filter(|(step, _)| is_target(step.step)) {
                    self.pool.send(id, ToSupervisor::Signal { signal, tasks_only });
                }
            }
            Order::EndStep { step, why } => match self.streams.holder_of(step) {
                Some(id) => self.pool.send(id, ToSupervisor::End(why)),
                None if self.ledger.steps().contains_key(&step) => {}
                None => {
                    self.scripts.withdraw(step);
                    self.finish_step(step, PartResult::default());
                }
            },
            Order::EndRun { run, why, job } => {
                job.inspect(|job| self.plan_epilog(job));
                self.end_run(run, why);
                self.report_if_cleared(run);
            }
            Order::SetSuspended { run, suspended } => self.set_suspended(run, suspended),
            Order::GrantLease { clock, seconds } => {
                self.take_lease(LeaseEnd::after(clock, seconds), Some(seconds))
            }
            Order::ReportTraffic(run) => self.report_running_traffic(run),
            Order::Checkpoint(order) => self.obey_checkpoint(*order),
            Order::LiftLease => self.take_lease(LeaseEnd::LIFTED, None),
            Order::Notify { run, text } => {
                if let Some((_, id)) = self.running_steps(run).next() {
                    self.pool.send(id, ToSupervisor::Notify(text));
                }
            }
            Order::Located { step, node_id, route } => {
                if let Some(id) = self.streams.holder_of(step) {
                    self.pool.send(id, ToSupervisor::Located { node_id, route });
                }
            }
            Order::ForgetStep(step) if !self.is_running(step) => {
                self.litter.push(self.ledger.cgroups_of(step.run).of_step(step.step));
                self.forget_step(step);
            }
            Order::ForgetRun(run) if self.running_steps(run).next().is_none() => {
                self.litter.push(self.ledger.cgroups_of(run));
                self.prepared.remove(&run);
                self.lodgings.forget(run);
                let steps: Vec<StepKey> = self.ledger.steps_of(run).map(|(step, _)| step).collect();
                steps.into_iter().for_each(|step| self.forget_step(step));
                self.ledger.record(Entry::Run(run, None));
            }
            Order::ForgetStep(_) | Order::ForgetRun(_) => {}
        }
    }

    pub(super) fn set_suspended(&mut self, run: RunId, suspended: bool) {
        self.scripts.note_suspension(run, suspended);
        for (_, id) in self.running_steps(run) {
            self.pool.send(id, ToSupervisor::SetSuspended(suspended));
        }
    }

    pub(super) fn launch(&mut self, launch: Box<Launch>) {
        let (step, ends_run) = (launch.step.key, launch.ends_run);
        if self.ledger.steps().contains_key(&step) {
            return;
        }
        if self.ledger.runs().get(&step.run).is_some_and(|run| run.ending.is_some()) {
            return self.finish_step(step, PartResult::default());
        }
        let Some(launch) = self.after_prolog(launch) else { return };
        if let Err(error) = self.hand_over(launch) {
            tracing::warn!("cannot start step {step}: {error}");
            let problem =
                PartProblem::LaunchFailed(format!("the node cannot start the step: {error}"));
            if ends_run {
                self.end_run(step.run, Outcome::JobEnded);
            }
            self.finish_step(step, PartResult { problem: Some(problem), ..PartResult::default() });
        }
    }

    fn hand_over(&mut self, launch: Box<Launch>) -> io::Result<()> {
        let (step, secret) = (launch.step.key, launch.secret);
        let supervisor = self.find_supervisor(&launch)?;
        let prepared = self
            .prepare_run(&launch.job)
            .map_err(|error| format!("Could not make the job's cgroup: {error}"));
        let warden = prepared.and_then(|()| {
            self.warden_for(&launch.job, false)
                .map_err(|error| format!("Could not make the job's sandbox: {error}"))
        });
        let (prepared, warden) = (warden.clone().map(drop), warden.unwrap_or_default());
        let planned = prepared.and_then(|()| {
            let cpus = binding::plan(&self.machine, &launch)?;
            let cgroups = self.ledger.cgroups_of(step.run);
            Ok((binding::plan_gpus(&self.machine, &launch, &cpus, cgroups.unified())?, cpus))
        });
        let obstacle = planned.as_ref().err().cloned();
        let (gpus, bindings) = planned.unwrap_or_default();
        // If we die after this, the next agent finds a step with no process. The other order
        // could leave a process that nobody knows about.
        self.ledger.record(Entry::Step(
            step,
            Some(StepRecord::Running { supervisor, ends_run: launch.ends_run }),
        ));
        if obstacle.is_none() {
            self.begin_traffic(&launch);
        }
        self.ledger.commit().inspect_err(|_| self.pool.put_back(supervisor))?;
        let (site, cgroups) = (self.site.clone(), self.ledger.cgroups_of(step.run));
        let network = self.ticket_for(&launch);
        let assignment = Assignment {
            warden,
            network,
            launch,
            site,
            cgroups,
            bindings,
            gpus,
            obstacle,
            lease: self.lease.for_new_step(),
            pmix_port: None,
            may_keep_cgroups: self.lodgings.is_candidate(step.run),
            cpu_before: self.ledger.cpu_before(step),
        };
        self.pool.send(supervisor, ToSupervisor::Start(Box::new(assignment)));
        self.note_start(step);
        self.streams.insert(step, supervisor, secret);
        self.streams.announce(&self.spool, step);
        Ok(())
    }

    /// Makes what all of a run's steps on this node share.
    pub(super) fn prepare_run(&mut self, job: &drover_model::Job) -> io::Result<()> {
        let run = job.run_id();
        if self.prepared.contains(&run) {
            return Ok(());
        }
        let mut record = self.ledger.runs().get(&run).cloned().unwrap_or_default();
        if !record
            .parent
            .as_ref()
            .is_some_and(|parent| parent.directories().all(|path| path.exists()))
        {
            record.parent = Some(self.cgroups.clone());
            self.ledger.record(Entry::Run(run, Some(record)));
        }
        let share = job.allocation().iter().find(|share| share.node == self.config.name);
        self.ledger.cgroups_of(run).create_parent(&self.limits_of(share))?;
        self.machine.gpus.confine(share, self.ledger.cgroups_of(run).unified())?;
        self.prepared.insert(run);
        Ok(())
    }

    pub(super) fn limits_of(&self, share: Option<&drover_model::NodeShare>) -> Limits {
        let megabytes = share.map(|share| share.memory_mb).filter(|&megabytes| megabytes > 0);
        Limits {
            memory_bytes: megabytes.map(|megabytes| megabytes.saturating_mul(1 << 20)),
            cpus: share
                .filter(|_| self.machine.is_exclusive)
                .map(|share| self.machine.kernel_cpus(&share.cpus)),
        }
    }

    fn end_run(&mut self, run: RunId, why: Outcome) {
        self.end_steps(run, &why);
        self.ledger.edit_run(run, |record| _ = record.ending.get_or_insert(why));
    }

    pub(super) fn end_steps(&self, run: RunId, why: &Outcome) {
        use crate::checkpoint::protocol::Request;
        // Given a grace time, a run that is to be rolled back would delete files that its image holds.
        let is_rolled_back = matches!(
            why,
            Outcome::Requeued | Outcome::Preempted { .. } | Outcome::NodeFailed { .. }
        );
        self.sandboxes.ask(run, if is_rolled_back { &Request::Close } else { &Request::End });
        for id in self.ledger.steps_of(run).filter_map(|(step, _)| self.streams.holder_of(step)) {
            self.pool.send(id, ToSupervisor::End(why.clone()));
        }
    }

    pub(super) fn sample(&mut self, token: u64, jobs: &[JobId]) {
        let jobs: HashSet<&JobId> = jobs.iter().collect();
        let steps = self.ledger.steps().iter().filter(|(step, _)| jobs.contains(&step.run.job));
        let supervisors = steps.filter_map(|(_, record)| record.supervisor());
        let answers: Vec<_> = supervisors.map(|id| self.pool.ask_for_sample(id, token)).collect();
        let (uplink, deadline) =
            (self.uplink.clone(), tokio::time::Instant::now() + SAMPLE_PATIENCE);
        tokio::spawn(async move {
            let mut samples = Vec::new();
            for answer in answers {
                samples
                    .extend(tokio::time::timeout_at(deadline, answer).await.into_iter().flatten());
            }
            uplink.send(FromAgent::Sampled { token, samples });
        });
    }
}
