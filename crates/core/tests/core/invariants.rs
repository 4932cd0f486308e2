//! Whatever users, nodes and crashes do, in whatever order, the design's invariants hold.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{Effect, NewJob, NodeCommand};
use drover_model::*;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::harness::*;

const NODES: [&str; 3] = ["n1", "n2", "n3"];

#[derive(Debug, Clone)]
enum Action {
    Submit {
        resources: Box<Resources>,
        tasks: Option<u32>,
        limit: Option<u64>,
        after: Option<(Index, DependencyEvent)>,
        checkpoint: Option<CheckpointSpec>,
    },
    Act(Index, Option<u32>, JobAction),
    StartStep(Index, Box<Resources>, bool),
    Exit(&'static str, Index, u8),
    CleanUp(&'static str),
    Connect(&'static str),
    Disconnect(&'static str),
    Reboot(&'static str),
    ChangeNode(&'static str, NodeChange),
    RestartController,
    Checkpoint(Index, CheckpointOperation),
    /// By one node, or by all that are connected.
    Answer(Option<&'static str>, Option<Fault>),
    /// Of some earlier order.
    AnswerAgain(Index),
    Lose(&'static str),
    Pass(u64),
}

fn resources() -> impl Strategy<Value = Box<Resources>> {
    let nodes = weighted(
        0.3,
        (1u32..3, 0u32..2).prop_map(|(min, more)| NodeCount { min, max: min + more }),
    );
    let memory = weighted(
        0.3,
        prop_oneof![(0u64..4200).prop_map(Memory::PerNode), (1u64..1500).prop_map(Memory::PerCpu)],
    );
    let exclusive = weighted(0.1, select(vec![Exclusive::Node, Exclusive::User]));
    let counts = (
        weighted(0.5, 0u32..9),
        weighted(0.2, 1u32..4),
        weighted(0.3, 1u32..4),
        weighted(0.1, 1u32..3),
    );
    let flags = (
        prop::bool::weighted(0.1),
        prop::bool::weighted(0.1),
        prop::sample::subsequence(NODES.to_vec(), 0..2),
    );
    let network = weighted(0.6, select(vec!["ip", "sn_all", "sn_single", "ib0"]));
    (nodes, memory, exclusive, counts, flags, network).prop_map(
        |(nodes, memory, exclusive, counts, (overcommit, contiguous, required), network)| {
            let (tasks, tasks_per_node, cpus_per_task, tasks_per_core) = counts;
            let required_nodes = required.into_iter().map(NodeName::from).collect();
            Box::new(Resources {
                nodes,
                memory,
                exclusive,
                tasks,
                tasks_per_node,
                cpus_per_task,
                tasks_per_core,
                overcommit,
                contiguous,
                required_nodes,
                network: network.map(|words| words.parse().unwrap()),
                ..Resources::default()
            })
        },
    )
}

/// Mostly saves and restores, so that the rest strike them in every phase.
fn action_among_saves() -> impl Strategy<Value = Action> {
    let own = SaveMethod::Signal { signal: 10, batch_only: false };
    let method = select(vec![SaveMethod::Transparent, SaveMethod::Transparent, own]);
    let job = (resources(), weighted(0.3, 1u64..20), method, weighted(0.3, 1u64..9));
    let submit = job.prop_map(|(resources, limit, method, interval)| {
        let spec = CheckpointSpec { method, interval, max_restarts: 2, series: Timestamp(0) };
        Action::Submit { resources, tasks: None, limit, after: None, checkpoint: Some(spec) }
    });
    let sequel = select(vec![
        SaveSequel::Continue,
        SaveSequel::Vacate { by_uid: 0 },
        SaveSequel::Requeue { by_uid: 0 },
        SaveSequel::Move { to: Vec::new(), away: true },
    ]);
    let save = (sequel, weighted(0.2, 1u32..5))
        .prop_map(|(sequel, max_wait)| CheckpointOperation::Save { sequel, max_wait });
    let other = select(vec![
        CheckpointOperation::Disable,
        CheckpointOperation::Enable,
        CheckpointOperation::Restart { same_nodes: true },
        CheckpointOperation::Discard(1),
        CheckpointOperation::Complete { number: None, rank: None, error: None },
    ]);
    let fault = weighted(0.08, select(vec![Fault::Interrupted, Fault::Storage, Fault::Damaged]));
    let node = || select(NODES.to_vec());
    let exit = (node(), any::<Index>()).prop_map(|(node, step)| Action::Exit(node, step, 85));
    prop_oneof![
        10 => action().prop_filter("no other jobs", |action| !matches!(action, Action::Submit { .. })),
        2 => submit,
        6 => (any::<Index>(), prop_oneof![save, other]).prop_map(|(job, operation)| Action::Checkpoint(job, operation)),
        14 => (weighted(0.4, node()), fault).prop_map(|(node, fault)| Action::Answer(node, fault)),
        3 => node().prop_map(Action::CleanUp),
        2 => node().prop_map(Action::Connect),
        1 => any::<Index>().prop_map(Action::AnswerAgain),
        1 => prop_oneof![node().prop_map(Action::Lose), Just(Action::RestartController), exit],
    ]
}

fn action() -> impl Strategy<Value = Action> {
    let node = || select(NODES.to_vec());
    let event = select(vec![
        DependencyEvent::Started { delay: 2 },
        DependencyEvent::Ended,
        DependencyEvent::Succeeded,
        DependencyEvent::Failed,
        DependencyEvent::CorrespondingSucceeded,
    ]);
    let job_action = select(vec![
        JobAction::Cancel,
        JobAction::CancelStep(StepId::Numbered(0)),
        JobAction::Hold { as_user: true },
        JobAction::Release,
        JobAction::Requeue { hold: false },
        JobAction::Suspend,
        JobAction::Resume,
        JobAction::Top,
        JobAction::Signal { signal: 9, target: SignalTarget::Steps },
        JobAction::Update(vec![JobChange::Tasks(2), JobChange::Name("other".into())]),
    ]);
    let change = select(vec![
        NodeChange::Drain { reason: "x".into() },
        NodeChange::Down { reason: "x".into() },
        NodeChange::Resume,
    ]);
    prop_oneof![
        8 => (resources(), weighted(0.3, 1u32..5), weighted(0.3, 1u64..20), weighted(0.3, (any::<Index>(), event)))
            .prop_map(|(resources, tasks, limit, after)| Action::Submit { resources, tasks, limit, after, checkpoint: None }),
        5 => (any::<Index>(), weighted(0.3, 0u32..4), job_action).prop_map(|(job, task, action)| Action::Act(job, task, action)),
        4 => (any::<Index>(), resources(), any::<bool>()).prop_map(|(job, resources, exact)| Action::StartStep(job, resources, exact)),
        6 => (node(), any::<Index>(), 0u8..2).prop_map(|(node, step, code)| Action::Exit(node, step, code)),
        6 => node().prop_map(Action::CleanUp),
        5 => node().prop_map(Action::Connect),
        1 => node().prop_map(Action::Disconnect),
        1 => node().prop_map(Action::Reboot),
        2 => (node(), change).prop_map(|(node, change)| Action::ChangeNode(node, change)),
        1 => Just(Action::RestartController),
        3 => (0u64..8000).prop_map(Action::Pass),
    ]
}

fn pick<T: Copy>(index: Index, items: impl Iterator<Item = T>) -> Option<T> {
    let items: Vec<T> = items.collect();
    (!items.is_empty()).then(|| *index.get(&items))
}

/// `accepted` counts the tasks of each job that was acknowledged.
fn apply(cluster: &mut TestCluster, accepted: &mut BTreeMap<JobId, u32>, action: Action) {
    let some_job = |index| pick(index, accepted.keys().copied());
    match action {
        Action::Submit { resources, tasks, limit, after, checkpoint } => {
            let conditions = after.and_then(|(index, event)| {
                Some(Condition::On { job: some_job(index)?.into(), event })
            });
            let job = batch(|spec| {
                spec.checkpoint = checkpoint;
                (spec.resources, spec.time_limit) = (*resources, limit.map(TimeLimit::Seconds));
                (spec.dependency.conditions, spec.cancel_if_dependency_fails) =
                    (conditions.into_iter().collect(), true);
            });
            let array =
                tasks.map(|count| ArraySpec { indices: (0..count).collect(), throttle: Some(2) });
            if let Ok(id) =
                cluster.try_submit([ALICE, BOB][accepted.len() % 2], NewJob { array, ..job })
            {
                assert!(
                    accepted.insert(id, tasks.unwrap_or(1)).is_none(),
                    "id {id} was given out twice"
                );
            }
        }
        Action::Act(index, task, action) => {
            _ = some_job(index).map(|id| {
                cluster.try_act(ROOT, JobRef { id, tasks: task.map(IndexSet::single) }, action)
            })
        }
        Action::StartStep(index, resources, exact) => {
            let running = pick(
                index,
                cluster
                    .core
                    .jobs()
                    .filter(|job| job.code() == StateCode::Running)
                    .map(|job| job.id),
            );
            running.map(|id| {
                cluster.start_step(id, |spec| (spec.resources, spec.exact) = (*resources, exact))
            });
        }
        Action::Exit(node, index, code) => {
            if let Some(step) = pick(index, cluster.node(node).running.keys().copied()) {
                cluster.exit_on(node, step, Exit::Code(code));
            }
        }
        Action::CleanUp(node) => cluster.clean_up(node),
        Action::Connect(node) => cluster.connect(node),
        Action::Disconnect(node) => cluster.disconnect(node),
        Action::Reboot(node) => cluster.reboot(node),
        Action::ChangeNode(node, change) => {
            // Setting a silent node down is the administrator's word that it runs nothing.
            if matches!(change, NodeChange::Down { .. }) && !cluster.node(node).connected {
                cluster.reboot(node);
            }
            let _ = cluster.change_node(node, change);
        }
        Action::Checkpoint(index, operation) => {
            _ = some_job(index).map(|id| cluster.operate(id, None, operation))
        }
        Action::Answer(node, fault) => NODES
            .into_iter()
            .filter(|name| node.is_none_or(|node| node == *name))
            .for_each(|node| cluster.answer(node, fault)),
        Action::AnswerAgain(index) => answer_stale_order(cluster, index),
        Action::Lose(node) => {
            cluster.reboot(node);
            cluster.core.node_lost(&node.into());
            cluster.commit();
        }
        Action::RestartController => cluster.restart_controller(),
        Action::Pass(millis) => cluster.pass(millis),
    }
}

/// A failure of a save or restore that is over must change nothing.
fn answer_stale_order(cluster: &mut TestCluster, index: Index) {
    let stale = cluster.effects.iter().filter_map(|effect| match effect {
        Effect::Node(node, NodeCommand::Checkpoint { run, number, .. }) => {
            let activity = cluster.core.checkpoints(run.job)?.activity.as_ref()?.progress();
            let is_stale = cluster.core.attempt(*run).is_none() || activity.number != *number;
            is_stale.then_some((node, *run, *number, activity.phase))
        }
        _ => None,
    });
    let Some((node, run, number, phase)) = pick(index, stale) else { return };
    let before = cluster.core.checkpoints(run.job).cloned();
    let error = Fault::Damaged.because("late");
    cluster.core.checkpoint_answered(node, run, (number, phase), Err(error));
    assert_eq!(cluster.core.checkpoints(run.job), before.as_ref());
}

fn check_checkpoints(cluster: &TestCluster) {
    for job in cluster.core.jobs() {
        let record = cluster.core.checkpoints(job.id);
        assert_eq!(record, cluster.stored_checkpoints.get(&job.id), "a change was not stored");
        let Some(record) = record else { continue };
        assert!(record.activity.is_none() || job.code() == StateCode::Running);
        assert_eq!(job.resumption.is_some(), !record.images.is_empty());
        if job.save_method() == Some(SaveMethod::Transparent) {
            let is_whole = |image: &Image| cluster.sealed.contains(&(job.id, image.number));
            assert!(record.images.iter().all(is_whole), "a checkpoint is not on the disk");
        }
        if let (Some(Activity::Restoring(_)), Some(image)) =
            (&record.activity, record.images.last())
        {
            assert_eq!(image.allocation.len(), job.allocation().len());
            let suits = |(old, new): (&NodeShare, &NodeShare)| {
                old.tasks == new.tasks && old.cpus.len() <= new.cpus.len()
            };
            assert!(image.allocation.iter().zip(job.allocation()).all(suits), "the shape changed");
        }
    }
    for (name, node) in &cluster.nodes {
        for &run in &node.frozen {
            let job = cluster.core.attempt(run).filter(|job| holds(job, name));
            let job = job.expect("a node was freed, or a job run again, while it stood frozen");
            let has_cause = cluster.core.is_held_still(run.job) || job.ending().is_some();
            assert!(has_cause || !node.connected, "job {} is left frozen on {name}", run.job);
        }
    }
}

pub fn holds(job: &Job, node: &NodeName) -> bool {
    match &job.state {
        JobState::Running(_) => job.nodes().any(|own| own == node),
        JobState::Completing { still_held, .. } => still_held.contains(node),
        _ => false,
    }
}

fn check(cluster: &TestCluster, accepted: &BTreeMap<JobId, u32>) {
    for job in cluster.core.jobs() {
        assert_eq!(Some(job), cluster.stored_jobs.get(&job.run_id()), "a change was not stored");
    }
    check_checkpoints(cluster);
    let latest: BTreeMap<JobId, &Job> =
        cluster.stored_jobs.values().map(|job| (job.id, job)).collect();
    let mut tasks: BTreeMap<JobId, u32> = BTreeMap::new();
    for job in latest.values() {
        *tasks.entry(job.family()).or_default() +=
            job.array.as_ref().map_or(1, |part| part.tasks.len());
    }
    assert_eq!(&tasks, accepted, "a job or task was lost or made up");
    let lender = |effect: &Effect| match effect {
        Effect::Node(_, NodeCommand::SetSuspended { run, suspended: true }) => Some(run.job),
        _ => None,
    };
    let lenders: BTreeSet<JobId> = cluster.effects.iter().filter_map(lender).collect();
    for (name, node) in &cluster.nodes {
        let tenants = cluster.core.jobs().filter(|job| holds(job, name));
        let shares: Vec<&NodeShare> =
            tenants.flat_map(Job::allocation).filter(|share| share.node == *name).collect();
        let never_lent =
            cluster.core.jobs().filter(|job| holds(job, name) && !lenders.contains(&job.id));
        let own_shares = never_lent.flat_map(Job::allocation).filter(|share| share.node == *name);
        let cpus: Vec<u32> = own_shares.flat_map(|share| share.cpus.iter()).collect();
        assert_eq!(cpus.len(), BTreeSet::from_iter(&cpus).len(), "a CPU of {name} was given twice");
        assert!(
            shares.iter().map(|share| share.memory_mb).sum::<u64>() <= 4000,
            "{name} has too little memory"
        );
        for step in node.running.keys() {
            let is_accounted_for =
                cluster.core.attempt(step.run).is_some_and(|job| holds(job, name));
            assert!(
                is_accounted_for,
                "{name} was freed, or the job run again, while {step} still ran there"
            );
        }
    }
    crate::switch::check_leases(cluster);
    let mut busy = BTreeSet::new();
    for step in cluster.core.steps().filter(|step| step.key.step != StepId::Batch) {
        let ranks: BTreeSet<u32> = step.parts.iter().flat_map(|part| part.ranks.iter()).collect();
        assert!(
            ranks.into_iter().eq(0..step.task_count())
                && step.parts.iter().all(|part| !part.ranks.is_empty())
        );
        for part in step.parts.iter().filter(|part| part.result.is_none()) {
            assert!(
                part.cpus.iter().all(|cpu| busy.insert((step.key.run, part.node.clone(), cpu))),
                "two steps share a CPU"
            );
        }
    }
    for family in accepted.keys() {
        let started = cluster
            .core
            .jobs()
            .filter(|job| job.family() == *family && job.run().is_some() && !job.is_finished());
        assert!(started.count() <= 2, "array {family} passed its throttle");
    }
}

/// With every obstacle removed, each job that was accepted comes to an end.
fn drain(cluster: &mut TestCluster, accepted: &BTreeMap<JobId, u32>) {
    for node in NODES {
        cluster.connect(node);
        let _ = cluster.change_node(node, NodeChange::Resume);
    }
    for _ in 0..1000 {
        for action in [JobAction::Release, JobAction::Resume] {
            cluster.core.act(ROOT, &JobFilter::default(), &action, &[]);
        }
        cluster.pass(3000);
        cluster.answer_all();
        for node in NODES {
            for step in cluster.node(node).running.keys().copied().collect::<Vec<_>>() {
                cluster.exit_on(node, step, Exit::SUCCESS);
            }
        }
        cluster.clean_up_all();
        check(cluster, accepted);
        if cluster.core.job_counts() == (0, 0) {
            assert!(cluster.stored_steps.values().all(|step| step.ending.is_some()));
            assert!(
                cluster
                    .core
                    .node_statuses()
                    .all(|node| (node.allocated_cpus, node.allocated_memory_mb) == (0, 0))
            );
            return;
        }
    }
    panic!(
        "stuck: {:#?}",
        cluster.core.list(&JobFilter::default(), JobId(0)).find(|job| !job.is_finished())
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nothing_is_lost_overbooked_or_run_twice(actions in prop::collection::vec(action(), 1..120)) {
        live_through(actions);
    }

    #[test]
    fn no_save_or_restore_loses_a_job_or_runs_it_twice(actions in prop::collection::vec(action_among_saves(), 1..250)) {
        live_through(actions);
    }
}

fn live_through(actions: Vec<Action>) {
    let threaded = Topology { sockets: 2, cores_per_socket: 2, threads_per_core: 2 };
    let settings = Settings {
        min_job_age: 10,
        checkpoint_dir: Some("/images".into()),
        ..crate::switch::two_adapters(2)
    };
    let mut cluster = TestCluster::new(settings, &[FOUR_CPUS, threaded, FOUR_CPUS]);
    let mut accepted = BTreeMap::new();
    for action in actions {
        apply(&mut cluster, &mut accepted, action);
        check(&cluster, &accepted);
    }
    drain(&mut cluster, &accepted);
}
