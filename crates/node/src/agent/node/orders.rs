//! The controller's orders, and handing a step to its supervisor.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use drover_model::JobId;
use drover_reconcile::StepRecord;
use drover_wire::agent::{FromAgent, Launch, Order};

use super::Node;
use crate::agent::binding;
use crate::agent::ledger::Entry;
use crate::proctrack::Limits;
use crate::supervisor::protocol::{Assignment, ToSupervisor};

const SAMPLE_PATIENCE: Duration = Duration::from_secs(2);

impl Node {
    pub(super) fn obey(&mut self, order: Order) {
        match order {
            Order::ReportTraffic(run) => return self.report_running_traffic(run),
            Order::Located { step, node_id, route } => {
                if let Some(id) = self.streams.holder_of(step) {
                    self.pool.send(id, ToSupervisor::Located { node_id, route });
                }
                return;
            }
            Order::EndStep { step, .. } => self.scripts.withdraw(step),
            Order::EndRun { job: Some(ref job), .. } => self.plan_epilog(job),
            Order::SetSuspended { run, suspended } => self.scripts.note_suspension(run, suspended),
            _ => {}
        }
        drover_reconcile::obey(self, order);
    }

    pub(super) fn hand_over(&mut self, launch: Box<Launch>) -> io::Result<()> {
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
            lease: self.lease.held.for_new_step(),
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
        let record = self.ledger.runs().get(&run);
        // systemd removes the cgroups of an earlier agent's scope whenever its last process ends.
        let is_ours = record.and_then(|record| record.parent.as_ref()) == Some(&self.cgroups);
        if is_ours && self.prepared.contains(&run) {
            return Ok(());
        }
        let mut record = record.cloned().unwrap_or_default();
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

    pub(super) fn sample(&mut self, token: u64, jobs: &[JobId]) {
        let jobs: HashSet<&JobId> = jobs.iter().collect();
        let steps = self.ledger.steps().iter().filter(|(step, _)| jobs.contains(&step.run.job));
        let supervisors = steps.filter_map(|(_, record)| record.supervisor());
        let answers: Vec<_> = supervisors.map(|id| self.pool.ask_for_sample(id, token)).collect();
        let (uplink, deadline) =
            (self.uplink.clone(), tokio::time::Instant::now() + SAMPLE_PATIENCE);
        let gpus = self.machine.gpus.offered.clone();
        tokio::spawn(async move {
            let mut samples = Vec::new();
            for answer in answers {
                samples
                    .extend(tokio::time::timeout_at(deadline, answer).await.into_iter().flatten());
            }
            let samples = crate::gpu::with_activity(gpus, samples).await;
            uplink.send(FromAgent::Sampled { token, samples });
        });
    }
}
