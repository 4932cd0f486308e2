//! Carrying out the controller's orders, and reporting what comes of them.
//!
//! Every order is safe to repeat, because the ledger says what has been done already.

use std::io;
use std::time::Duration;

use drover_link::{Instruction, Uplink};
use drover_model::{
    JobId, NodeFacts, Outcome, PartProblem, PartResult, RunId, SignalTarget, StepId, StepKey,
};
use drover_wire::agent::{FromAgent, Hello, Launch, Order, Report, Welcome};
use std::collections::HashSet;

use super::ledger::{Entry, Ledger, StepRecord};
use super::machine::{self, Machine};
use super::pool::Pool;
use super::recovery::{self, Remains};
use super::spool::{Spool, SupervisorId};
use super::streams::Streams;
use super::{Config, Error, Event, Events, binding};
use crate::proctrack::{Cgroups, Limits, Pid};
use crate::supervisor::protocol::{Assignment, FromSupervisor, Site, Status, ToSupervisor};

const SAMPLE_PATIENCE: Duration = Duration::from_secs(2);

pub struct Node {
    config: Config,
    machine: Machine,
    facts: NodeFacts,
    site: Site,
    spool: Spool,
    ledger: Ledger,
    cgroups: Cgroups,
    /// The runs whose cgroups this agent has made, or made sure of.
    prepared: HashSet<RunId>,
    /// Empty cgroups, to be removed when there is time.
    litter: Vec<Cgroups>,
    pool: Pool,
    streams: Streams,
    /// Kept to be reported again on a new connection.
    unkillable: Vec<(StepKey, String)>,
    uplink: Uplink,
    is_welcome: bool,
    events: Events,
}

impl Node {
    pub fn recover(
        config: Config,
        spool: Spool,
        open_files: Option<u64>,
        uplink: Uplink,
        events: Events,
    ) -> Result<Self, Error> {
        let machine = Machine::detect(&config)?;
        let mut ledger = Ledger::load(spool.ledger(), &machine::boot_id()?)?;
        let supervisors = recovery::take_over(&spool)?;
        if ledger.runs().is_empty() {
            let mut left = ledger.cgroups().to_vec();
            left.retain(|cgroups| cgroups.remove().is_err());
            ledger.record(Entry::Cgroups(left));
        }
        let name = format!("drover-{}-{}", config.name, spool.tag());
        let cgroups = Cgroups::for_node(&name, machine.is_exclusive);
        if !ledger.cgroups().contains(&cgroups) {
            ledger.record(Entry::Cgroups(
                [ledger.cgroups(), std::slice::from_ref(&cgroups)].concat(),
            ));
        }
        ledger.commit()?;
        let defaults = drover_model::Settings::default();
        let mut node = Self {
            facts: machine.facts(&cgroups)?,
            site: Site {
                cluster_name: defaults.cluster_name,
                node_tag: spool.tag(),
                door: config.door.as_path().into(),
                commands_dir: config.commands_dir.as_deref().map(Into::into),
                kill_wait: defaults.kill_wait,
                unkillable_wait: defaults.unkillable_wait,
                open_files,
            },
            pool: Pool::new(events.clone()),
            prepared: HashSet::new(),
            litter: Vec::new(),
            streams: Streams::default(),
            unkillable: Vec::new(),
            is_welcome: false,
            config,
            machine,
            spool,
            ledger,
            cgroups,
            uplink,
            events,
        };
        let mut alive = HashSet::new();
        for (id, status, control) in supervisors {
            node.pool.adopt(id, Pid::from_raw(status.pid as i32), control)?;
            node.catch_up(id, status);
            alive.insert(id);
        }
        for (step, record) in node.ledger.steps().clone() {
            match record.supervisor() {
                Some(id) if !alive.contains(&id) => node.sweep(step, None),
                // The last agent died before the order left it. The controller will send it again.
                Some(id) if node.streams.step_of(id) != Some(step) => {
                    node.ledger.record(Entry::Step(step, None))
                }
                _ => {}
            }
        }
        for (run, record) in node.ledger.runs().clone() {
            record.ending.inspect(|why| node.end_steps(run, why));
        }
        Ok(node)
    }

    fn catch_up(&mut self, id: SupervisorId, status: Status) {
        if let Some((step, secret)) = status.step {
            self.streams.insert(step, id, secret);
        }
        let unkillable = status.unkillable.map(FromSupervisor::Unkillable);
        let idle = (!status.busy).then_some(FromSupervisor::Idle);
        for message in
            [status.result.map(FromSupervisor::Ended).or(unkillable), idle].into_iter().flatten()
        {
            self.hear(id, message);
        }
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Connecting(reply) => {
                self.is_welcome = false;
                let _ = reply.send(Hello {
                    node: self.config.name.clone(),
                    facts: self.facts.clone(),
                    address: self.config.listen.clone(),
                    runs: self.ledger.runs().keys().copied().collect(),
                    steps: self.ledger.steps().keys().copied().collect(),
                });
            }
            Event::Welcome(welcome) => self.welcome(welcome),
            Event::Instruction(Instruction::Order(order)) => self.obey(order),
            Event::Instruction(Instruction::Sample { token, jobs }) => self.sample(token, &jobs),
            Event::Supervisor(id, Some(message)) => self.hear(id, message),
            Event::Supervisor(id, None) => {
                let pid = self.pool.bury(&self.spool, id);
                if let Some(step) = self.streams.release(id).filter(|&step| self.is_running(step)) {
                    self.sweep(step, pid);
                }
            }
            Event::Swept(step, result) => self.finish_step(step, result),
            Event::Unkillable(step, reason) => self.report_unkillable(step, reason),
            Event::Stream(request) => {
                let is_known = self.ledger.steps().contains_key(&request.step);
                self.streams.answer(&self.spool, request, is_known);
            }
        }
    }

    fn welcome(&mut self, Welcome { cluster_name, kill_wait, unkillable_wait, .. }: Welcome) {
        self.site = Site { cluster_name, kill_wait, unkillable_wait, ..self.site.clone() };
        self.is_welcome = true;
        for (&step, record) in self.ledger.steps() {
            if let StepRecord::Ended(result) = record {
                self.report(Report::StepEnded { step, result: result.clone() });
            }
        }
        self.ledger.runs().keys().for_each(|&run| self.report_if_cleared(run));
        for (step, reason) in &self.unkillable {
            self.report(Report::Unkillable { run: step.run, reason: reason.clone() });
        }
        self.report_load();
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Launch(launch) => self.launch(launch),
            Order::Signal { run, signal, target } => {
                let is_target = |step: StepId| match target {
                    SignalTarget::Steps => step != StepId::Batch,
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
                None => self.finish_step(step, PartResult::default()),
            },
            Order::EndRun { run, why } => {
                self.end_run(run, why);
                self.report_if_cleared(run);
            }
            Order::SetSuspended { run, suspended } => {
                for (_, id) in self.running_steps(run) {
                    self.pool.send(id, ToSupervisor::SetSuspended(suspended));
                }
            }
            Order::Notify { run, text } => {
                if let Some((_, id)) = self.running_steps(run).next() {
                    self.pool.send(id, ToSupervisor::Notify(text));
                }
            }
            Order::ForgetStep(step) if !self.is_running(step) => {
                self.litter.push(self.ledger.cgroups_of(step.run).of_step(step.step));
                self.ledger.record(Entry::Step(step, None));
            }
            Order::ForgetRun(run) if self.running_steps(run).next().is_none() => {
                self.litter.push(self.ledger.cgroups_of(run));
                self.prepared.remove(&run);
                let steps: Vec<StepKey> = self.ledger.steps_of(run).map(|(step, _)| step).collect();
                steps.into_iter().for_each(|step| self.ledger.record(Entry::Step(step, None)));
                self.ledger.record(Entry::Run(run, None));
            }
            Order::ForgetStep(_) | Order::ForgetRun(_) => {}
        }
    }

    fn launch(&mut self, launch: Box<Launch>) {
        let (step, ends_run) = (launch.step.key, launch.ends_run);
        if self.ledger.steps().contains_key(&step) {
            return;
        }
        if self.ledger.runs().get(&step.run).is_some_and(|run| run.ending.is_some()) {
            return self.finish_step(step, PartResult::default());
        }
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
        let supervisor = self.pool.take(&self.spool)?;
        let prepared = self
            .prepare_run(&launch)
            .map_err(|error| format!("Could not make the job's cgroup: {error}"));
        let (bindings, obstacle) =
            match prepared.and_then(|()| binding::plan(&self.machine, &launch)) {
                Ok(bindings) => (bindings, None),
                Err(obstacle) => (Vec::new(), Some(obstacle)),
            };
        // If we die after this, the next agent finds a step with no process. The other order
        // could leave a process that nobody knows about.
        self.ledger.record(Entry::Step(
            step,
            Some(StepRecord::Running { supervisor, ends_run: launch.ends_run }),
        ));
        self.ledger.commit().inspect_err(|_| self.pool.put_back(supervisor))?;
        let (site, cgroups) = (self.site.clone(), self.ledger.cgroups_of(step.run));
        let assignment = Assignment { launch, site, cgroups, bindings, obstacle };
        self.pool.send(supervisor, ToSupervisor::Start(Box::new(assignment)));
        self.streams.insert(step, supervisor, secret);
        self.streams.announce(&self.spool, step);
        Ok(())
    }

    /// Makes what all of a run's steps on this node share.
    fn prepare_run(&mut self, launch: &Launch) -> io::Result<()> {
        let run = launch.step.key.run;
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
        let share = launch.job.allocation().iter().find(|share| share.node == self.config.name);
        let megabytes = share.map(|share| share.memory_mb).filter(|&megabytes| megabytes > 0);
        self.ledger.cgroups_of(run).create_parent(&Limits {
            memory_bytes: megabytes.map(|megabytes| megabytes.saturating_mul(1 << 20)),
            cpus: share
                .filter(|_| self.machine.is_exclusive)
                .map(|share| self.machine.kernel_cpus(&share.cpus)),
        })?;
        self.prepared.insert(run);
        Ok(())
    }

    fn end_run(&mut self, run: RunId, why: Outcome) {
        let mut record = self.ledger.runs().get(&run).cloned().unwrap_or_default();
        self.end_steps(run, &why);
        if record.ending.is_none() {
            record.ending = Some(why);
            self.ledger.record(Entry::Run(run, Some(record)));
        }
    }

    fn end_steps(&self, run: RunId, why: &Outcome) {
        for id in self.ledger.steps_of(run).filter_map(|(step, _)| self.streams.holder_of(step)) {
            self.pool.send(id, ToSupervisor::End(why.clone()));
        }
    }

    fn hear(&mut self, id: SupervisorId, message: FromSupervisor) {
        let step = self.streams.step_of(id).filter(|&step| self.is_running(step));
        match (message, step) {
            (FromSupervisor::Ended(result), Some(step)) => self.finish_step(step, result),
            (FromSupervisor::Unkillable(reason), Some(step)) => {
                self.report_unkillable(step, reason)
            }
            (FromSupervisor::Ended(_) | FromSupervisor::Unkillable(_), None) => {}
            (FromSupervisor::Idle, _) => {
                self.streams.release(id);
                self.pool.put_back(id);
            }
            (FromSupervisor::Sampled { token, sample }, _) => {
                self.pool.deliver_sample(id, token, sample)
            }
        }
    }

    fn finish_step(&mut self, step: StepKey, result: PartResult) {
        let record = self.ledger.steps().get(&step);
        if matches!(record, Some(StepRecord::Running { ends_run: true, .. })) {
            let others = self.running_steps(step.run).filter(|&(other, _)| other != step);
            others.for_each(|(_, id)| self.pool.send(id, ToSupervisor::End(Outcome::JobEnded)));
            let mut run = self.ledger.runs().get(&step.run).cloned().unwrap_or_default();
            run.ending.get_or_insert(Outcome::JobEnded);
            self.ledger.record(Entry::Run(step.run, Some(run)));
        }
        self.ledger.record(Entry::Step(step, Some(StepRecord::Ended(result.clone()))));
        self.unkillable.retain(|(stuck, _)| *stuck != step);
        self.streams.announce(&self.spool, step);
        self.report(Report::StepEnded { step, result });
        self.report_if_cleared(step.run);
    }

    /// Kills what a dead supervisor left, off the event loop.
    fn sweep(&self, step: StepKey, supervisor: Option<Pid>) {
        tracing::warn!("the supervisor of step {step} has died; killing the step");
        let remains = Remains::new(&self.spool, &self.ledger, step, supervisor);
        let patience = Duration::from_secs(self.site.unkillable_wait.max(1).into());
        let events = self.events.clone();
        tokio::task::spawn_blocking(move || {
            loop {
                match remains.sweep(patience) {
                    Ok(result) => return drop(events.send(Event::Swept(step, result))),
                    Err(reason) => drop(events.send(Event::Unkillable(step, reason))),
                }
            }
        });
    }

    fn sample(&mut self, token: u64, jobs: &[JobId]) {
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

    fn is_running(&self, step: StepKey) -> bool {
        self.ledger.steps().get(&step).is_some_and(|record| record.supervisor().is_some())
    }

    fn running_steps(&self, run: RunId) -> impl Iterator<Item = (StepKey, SupervisorId)> {
        self.ledger.steps_of(run).filter_map(|(step, record)| Some((step, record.supervisor()?)))
    }

    /// Before the welcome nothing is sent, so that what follows it is in order.
    fn report(&self, report: Report) {
        if self.is_welcome {
            self.uplink.send(FromAgent::Report(report));
        }
    }

    fn report_if_cleared(&self, run: RunId) {
        let is_ending = self.ledger.runs().get(&run).is_some_and(|record| record.ending.is_some());
        if is_ending && self.running_steps(run).next().is_none() {
            self.report(Report::RunCleared(run));
        }
    }

    fn report_unkillable(&mut self, step: StepKey, reason: String) {
        if self.unkillable.iter().all(|(stuck, _)| *stuck != step) {
            tracing::error!("{reason}");
            self.unkillable.push((step, reason.clone()));
            self.report(Report::Unkillable { run: step.run, reason });
        }
    }

    fn report_load(&self) {
        if let Some(load) = self.machine.load() {
            self.uplink.send(FromAgent::Load(load));
        }
    }

    pub fn tidy(&mut self) {
        for cgroups in self.litter.drain(..) {
            if let Err(error) = cgroups.remove() {
                tracing::warn!("cannot remove a cgroup: {error}");
            }
        }
        // Nothing depends on this: a supervisor keeps its result, and a launch commits for itself.
        let _ = self.ledger.commit();
    }

    pub fn keep_house(&mut self) {
        self.report_load();
        self.remove_earlier_cgroups();
        match self.ledger.commit() {
            Ok(()) => self.pool.trim(&self.spool),
            Err(error) => tracing::error!("cannot write the ledger, so no step can start: {error}"),
        }
    }

    /// Those of agents that were started elsewhere, once their last jobs are gone.
    fn remove_earlier_cgroups(&mut self) {
        let mut kept = self.ledger.cgroups().to_vec();
        kept.retain(|cgroups| {
            let in_use =
                |path: &&std::path::Path| self.cgroups.directories().any(|ours| ours == *path);
            let mut theirs = cgroups.directories().filter(|path| !in_use(path));
            *cgroups == self.cgroups
                || theirs.any(|path| std::fs::remove_dir(path).is_err() && path.exists())
        });
        if kept != self.ledger.cgroups() {
            self.ledger.record(Entry::Cgroups(kept));
        }
    }

    pub async fn stop(mut self) {
        self.tidy();
        if self.ledger.commit().is_ok() {
            self.pool.dismiss_idle(&self.spool).await;
        }
        if self.ledger.steps().values().all(|record| record.supervisor().is_none()) {
            self.litter = self.ledger.cgroups().to_vec();
            self.tidy();
        }
    }
}
