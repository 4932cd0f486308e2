//! A core with a store in memory, and nodes that do as they are told when a test lets them.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{Caller, CheckpointCommand, Cluster, Effect, NewJob, NodeCommand, StepStart};
use drover_model::*;

pub const ROOT: Caller = Caller { uid: 0, is_administrator: true };
pub const ALICE: Caller = Caller { uid: 1000, is_administrator: false };
pub const BOB: Caller = Caller { uid: 1001, is_administrator: false };
pub const FOUR_CPUS: Topology = Topology { sockets: 1, cores_per_socket: 4, threads_per_core: 1 };

pub struct TestCluster {
    pub core: Cluster,
    pub now: Timestamp,
    pub stored_jobs: BTreeMap<RunId, Job>,
    pub stored_steps: BTreeMap<StepKey, Step>,
    stored_nodes: BTreeMap<NodeName, Node>,
    stored_reservations: BTreeMap<String, Option<Reservation>>,
    pub nodes: BTreeMap<NodeName, TestNode>,
    pub stored_checkpoints: BTreeMap<JobId, Checkpoints>,
    /// The whole images in the shared directory.
    pub sealed: BTreeSet<(JobId, u32)>,
    pub effects: Vec<Effect>,
    stored_accounts: Accounts,
    stored_charges: BTreeMap<Subject, Charged>,
}

#[derive(Default)]
pub struct TestNode {
    pub facts: Option<NodeFacts>,
    pub connected: bool,
    /// What its next heartbeat will say.
    pub lapsed_millis: u64,
    /// Each with whether its end is the run's.
    pub running: BTreeMap<StepKey, bool>,
    pub launched: BTreeSet<StepKey>,
    /// Runs that it was told to end, and has not yet cleared.
    pub ending: BTreeSet<RunId>,
    pub stopping: BTreeSet<StepKey>,
    /// Orders of saves and restores that it has yet to answer.
    pub asked: BTreeSet<(RunId, u32, Phase)>,
    /// Runs that stand still for a save, or have been restored and not resumed.
    pub frozen: BTreeSet<RunId>,
    results: BTreeMap<StepKey, PartResult>,
    runs: BTreeSet<RunId>,
    cleared: BTreeSet<RunId>,
}

pub fn batch(change: impl FnOnce(&mut JobSpec)) -> NewJob {
    let mut spec = JobSpec { name: "job".into(), ..JobSpec::default() };
    change(&mut spec);
    NewJob {
        owner: User::default(),
        spec,
        array: None,
        hold: false,
        payload: Some(PayloadRef::default()),
        step: None,
        immediate: false,
    }
}

pub fn sized(change: impl FnOnce(&mut Resources)) -> NewJob {
    batch(|spec| change(&mut spec.resources))
}

pub fn array(indices: &str, job: NewJob) -> NewJob {
    NewJob { array: Some(ArraySpec { indices: indices.parse().unwrap(), throttle: None }), ..job }
}

pub fn whole_node() -> NewJob {
    sized(|resources| resources.exclusive = Some(Exclusive::Node))
}

pub fn names(list: &str) -> Vec<NodeName> {
    hostlist::expand(list).unwrap()
}

impl TestCluster {
    pub fn with_nodes(count: u32) -> Self {
        Self::new(
            Settings {
                default_memory_per_cpu_mb: Some(500),
                checkpoint_dir: Some("/images".into()),
                ..Settings::default()
            },
            &vec![FOUR_CPUS; count as usize],
        )
    }

    /// Nodes n1, n2 and so on, with 4000 MB each.
    pub fn new(settings: Settings, topologies: &[Topology]) -> Self {
        let now = Timestamp::from_seconds(1_000_000);
        let mut cluster = Self {
            core: Cluster::restore(settings, Records::default(), now),
            now,
            stored_jobs: BTreeMap::new(),
            stored_steps: BTreeMap::new(),
            stored_nodes: BTreeMap::new(),
            stored_reservations: BTreeMap::new(),
            nodes: BTreeMap::new(),
            stored_checkpoints: BTreeMap::new(),
            sealed: BTreeSet::new(),
            effects: Vec::new(),
            stored_accounts: Accounts::default(),
            stored_charges: BTreeMap::new(),
        };
        for (number, &topology) in (1..).zip(topologies) {
            let facts = NodeFacts {
                addresses: Vec::new(),
                numa: Vec::new(),
                gpus: Vec::new(),
                host: "host".into(),
                topology,
                memory_mb: 4000,
                tmp_disk_mb: 0,
                architecture: String::new(),
                kernel: String::new(),
                version: String::new(),
                boot_id: String::new(),
                booted: now,
                agent_started: now,
                agent_pid: 1,
                proctrack: String::new(),
                enforces_memory: true,
                network: NetworkFacts {
                    interfaces: ["eth0", "ib0"]
                        .map(|name| Interface {
                            name: name.into(),
                            address: [10, 0, 0, number].into(),
                            mtu: 1500,
                        })
                        .into(),
                    default_adapter: Some("eth0".into()),
                    ..NetworkFacts::default()
                },
                checkpoint_obstacle: None,
            };
            let name = format!("n{number}");
            cluster.nodes.insert(
                name.as_str().into(),
                TestNode { facts: Some(facts), ..TestNode::default() },
            );
            cluster.connect(&name);
        }
        cluster
    }

    /// What the controller does at the end of each turn.
    pub fn commit(&mut self) {
        self.core.settle();
        let outbox = self.core.take_outbox();
        self.stored_jobs.extend(outbox.jobs.into_iter().map(|job| (job.run_id(), job)));
        self.stored_steps.extend(outbox.steps.into_iter().map(|step| (step.key, step)));
        self.stored_reservations.extend(outbox.reservations);
        self.stored_nodes.extend(outbox.nodes.into_iter().map(|node| (node.name.clone(), node)));
        self.stored_checkpoints
            .extend(outbox.checkpoints.into_iter().map(|record| (record.job, record)));
        self.stored_checkpoints.retain(|job, _| !outbox.removed_checkpoints.contains(job));
        if let Some(accounts) = outbox.accounts {
            self.stored_accounts = accounts;
        }
        self.stored_charges
            .extend(outbox.charges.into_iter().map(|charged| (charged.subject.clone(), charged)));
        for effect in outbox.effects {
            if let Effect::Node(_, NodeCommand::Checkpoint { run, number, command, .. }) = &effect {
                match command {
                    CheckpointCommand::Prune { keep } => self.sealed.retain(|(job, image)| {
                        *job != run.job || image > number || keep.contains(image)
                    }),
                    CheckpointCommand::Restore { .. } => assert!(
                        self.sealed.contains(&(run.job, *number)),
                        "image {number} is not whole"
                    ),
                    _ => {}
                }
            }
            if let Effect::Node(name, command) = &effect {
                self.nodes.get_mut(name).unwrap().obey(command);
                if let NodeCommand::Checkpoint { run, number: EVERY_IMAGE, .. } = command
                    && self.nodes[name].connected
                {
                    self.core.images_removed(name, run.job);
                }
            }
            self.effects.push(effect);
        }
    }

    pub fn pass(&mut self, millis: u64) {
        self.now = self.now.plus_millis(millis);
        self.core.set_time(self.now);
        self.commit();
    }

    pub fn restart_controller(&mut self) {
        let latest: BTreeMap<JobId, &Job> =
            self.stored_jobs.values().map(|job| (job.id, job)).collect();
        let records = Records {
            accounts: self.stored_accounts.clone(),
            charges: self.stored_charges.values().cloned().collect(),
            last_job: latest.keys().max().copied().unwrap_or_default(),
            jobs: latest
                .into_values()
                .filter(|job| self.core.job(job.id).is_some())
                .cloned()
                .collect(),
            steps: self
                .stored_steps
                .values()
                .filter(|step| step.ending.is_none())
                .cloned()
                .collect(),
            nodes: self.stored_nodes.values().cloned().collect(),
            reservations: self.stored_reservations.values().flatten().cloned().collect(),
            checkpoints: self.stored_checkpoints.values().cloned().collect(),
        };
        self.core = Cluster::restore(self.core.settings().clone(), records, self.now);
        self.nodes.values_mut().for_each(|node| node.connected = false);
    }

    pub fn node(&mut self, name: &str) -> &mut TestNode {
        self.nodes.get_mut(&name.into()).unwrap()
    }

    pub fn connect(&mut self, name: &str) {
        let node = self.node(name);
        node.connected = true;
        let steps: Vec<_> = node.running.keys().chain(node.results.keys()).copied().collect();
        let (facts, runs) = (node.facts.clone().unwrap(), Vec::from_iter(node.runs.clone()));
        self.core.node_connected(&name.into(), facts, &runs, &steps).unwrap();
        self.commit();
        self.report(name);
        let lapsed_millis = std::mem::take(&mut self.node(name).lapsed_millis);
        self.core.heartbeat(&name.into(), Heartbeat { clock: 0, holds: Some(300), lapsed_millis });
        self.commit();
    }

    pub fn disconnect(&mut self, name: &str) {
        self.node(name).connected = false;
        self.core.node_disconnected(&name.into());
        self.commit();
    }

    pub fn reboot(&mut self, name: &str) {
        self.disconnect(name);
        let node = self.node(name);
        let mut facts = node.facts.take().unwrap();
        facts.boot_id.push('x');
        *node = TestNode {
            facts: Some(facts),
            launched: std::mem::take(&mut node.launched),
            ..TestNode::default()
        };
    }

    fn report(&mut self, name: &str) {
        let node = self.node(name);
        if node.connected {
            let (results, cleared) = (node.results.clone(), node.cleared.clone());
            results
                .into_iter()
                .for_each(|(step, result)| self.core.step_ended(&name.into(), step, result));
            cleared.into_iter().for_each(|run| self.core.run_cleared(&name.into(), run));
            self.commit();
        }
    }

    /// The node answers the orders of saves and restores that it has had, stale ones too.
    pub fn answer(&mut self, name: &str, fault: Option<Fault>) {
        let node = self.node(name);
        let asked = if node.connected { std::mem::take(&mut node.asked) } else { BTreeSet::new() };
        for (run, number, phase) in asked {
            if (phase, fault) == (Phase::Seal, None) {
                self.sealed.insert((run.job, number));
            }
            let bytes = if phase == Phase::Flush { 1000 } else { 0 };
            let result = fault.map_or(Ok(bytes), |fault| Err(fault.because("it went wrong")));
            self.core.checkpoint_answered(&name.into(), run, (number, phase), result);
        }
        self.commit();
    }

    /// The step's tasks on that node exit.
    pub fn exit_on(&mut self, name: &str, step: StepKey, exit: Exit) {
        let now = self.now;
        self.node(name).exit(step, exit, now);
        self.report(name);
    }

    /// The node's processes obey the orders to end that it has had.
    pub fn clean_up(&mut self, name: &str) {
        let now = self.now;
        let node = self.node(name);
        let doomed = node
            .running
            .keys()
            .filter(|step| node.ending.contains(&step.run))
            .chain(&node.stopping);
        for step in doomed.copied().collect::<Vec<_>>() {
            node.exit(step, Exit::Signal(15), now);
        }
        node.frozen.retain(|run| !node.ending.contains(run));
        node.cleared.append(&mut node.ending);
        self.report(name);
    }

    pub fn clean_up_all(&mut self) {
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            self.clean_up(&name);
        }
    }

    /// The job's script exits, and its nodes clean up.
    pub fn finish(&mut self, id: JobId, code: u8) {
        let job = self.job(id);
        self.exit_on(
            job.nodes().next().unwrap(),
            StepKey { run: job.run_id(), step: StepId::Batch },
            Exit::Code(code),
        );
        self.clean_up_all();
    }

    pub fn try_submit(&mut self, caller: Caller, mut job: NewJob) -> Result<JobId, Refusal> {
        job.owner.uid = caller.uid;
        let latest: BTreeMap<JobId, Job> =
            self.stored_jobs.values().map(|job| (job.id, job.clone())).collect();
        let id = self.core.submit(caller, job, &latest.into_values().collect::<Vec<_>>());
        self.commit();
        id
    }

    #[track_caller]
    pub fn submit(&mut self, job: NewJob) -> JobId {
        self.try_submit(ALICE, job).unwrap()
    }

    pub fn try_act(
        &mut self,
        caller: Caller,
        job: impl Into<JobRef>,
        action: JobAction,
    ) -> Result<(), RefusalKind> {
        let acted = self.core.act(caller, &JobFilter::job(job), &action, &[]);
        self.commit();
        acted.refused.first().map_or(Ok(()), |(_, refusal)| Err(refusal.kind))
    }

    #[track_caller]
    pub fn act(&mut self, job: impl Into<JobRef>, action: JobAction) {
        self.try_act(ROOT, job, action).unwrap();
    }

    pub fn change_node(&mut self, name: &str, change: NodeChange) -> Result<(), Refusal> {
        let result = self.core.update_nodes(ROOT, "root", &[name.into()], &[change]);
        self.commit();
        result
    }

    pub fn start_step(
        &mut self,
        job: JobId,
        change: impl FnOnce(&mut StepSpec),
    ) -> Result<StepStart, Refusal> {
        let mut spec = StepSpec::default();
        change(&mut spec);
        let start = self.core.start_step(ROOT, &job.into(), &spec, PayloadRef::default());
        self.commit();
        start
    }

    #[track_caller]
    pub fn job(&self, id: JobId) -> Job {
        self.core.with_reason(self.core.job(id).unwrap().clone())
    }

    #[track_caller]
    pub fn task(&self, array: JobId, index: u32) -> Job {
        self.job(
            self.core
                .resolve(&JobRef { id: array, tasks: Some(IndexSet::single(index)) })
                .unwrap()
                .id,
        )
    }

    #[track_caller]
    pub fn state(&self, id: JobId) -> StateCode {
        self.job(id).code()
    }

    #[track_caller]
    pub fn reason(&self, id: JobId) -> WaitReason {
        self.job(id).waiting().unwrap().reason.clone()
    }

    /// `n1:3 n2:1`, by tasks.
    pub fn layout(&self, id: JobId) -> String {
        let shares: Vec<_> = self
            .job(id)
            .allocation()
            .iter()
            .map(|share| format!("{}:{}", share.node, share.tasks))
            .collect();
        shares.join(" ")
    }
}

impl TestNode {
    fn obey(&mut self, command: &NodeCommand) {
        match *command {
            _ if !self.connected => {}
            NodeCommand::Launch { ref records, ends_run, .. } => {
                let step = &records.1;
                assert!(self.launched.insert(step.key), "step {} was launched twice", step.key);
                self.runs.insert(step.key.run);
                if self.cleared.contains(&step.key.run) {
                    self.results.insert(step.key, PartResult::default());
                } else {
                    self.running.insert(step.key, ends_run);
                }
            }
            NodeCommand::Checkpoint { run, number, ref command, .. } => {
                let phase = match command {
                    CheckpointCommand::Freeze(_) => Phase::Freeze,
                    CheckpointCommand::Dump => Phase::Dump,
                    CheckpointCommand::Flush => Phase::Flush,
                    CheckpointCommand::Seal(_) => Phase::Seal,
                    CheckpointCommand::Restore { .. } => Phase::Restore,
                    CheckpointCommand::Resume => Phase::Resume,
                    CheckpointCommand::Signal { .. } => Phase::Signal,
                    CheckpointCommand::Continue => {
                        self.frozen.remove(&run);
                        return;
                    }
                    CheckpointCommand::Prune { .. } => return,
                };
                match phase {
                    Phase::Freeze | Phase::Restore => {
                        _ = (self.runs.insert(run), self.frozen.insert(run))
                    }
                    Phase::Resume => _ = self.frozen.remove(&run),
                    _ => {}
                }
                self.asked.insert((run, number, phase));
            }
            NodeCommand::EndStep { step, .. } => _ = self.stopping.insert(step),
            NodeCommand::EndRun { run, .. } => _ = (self.runs.insert(run), self.ending.insert(run)),
            NodeCommand::ForgetStep(step) => _ = self.results.remove(&step),
            NodeCommand::ForgetRun(run) => _ = (self.runs.remove(&run), self.cleared.remove(&run)),
            NodeCommand::Signal { .. }
            | NodeCommand::Notify { .. }
            | NodeCommand::SetSuspended { .. }
            | NodeCommand::GrantLease { .. }
            | NodeCommand::LiftLease => {}
        }
    }

    fn exit(&mut self, step: StepKey, exit: Exit, now: Timestamp) {
        self.stopping.remove(&step);
        let tasks = vec![TaskResult { rank: 0, exit, usage: Usage::default() }];
        self.results.entry(step).or_insert(PartResult {
            tasks,
            ended: Some(now),
            ..PartResult::default()
        });
        if self.running.remove(&step) == Some(true) {
            self.ending.insert(step.run);
        }
    }
}
