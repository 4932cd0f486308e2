//! Every policy of a shared site at once, under random work and restarts.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::*;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::accounts::{account, limit};
use crate::backfill::MINUTE;
use crate::harness::*;
use crate::preemption::{saveable, tiered};
use crate::reservations::{create, on};
use crate::scheduling_together::reconfigure;

/// What each job runs for, if its limit allows.
const WORK_SECONDS: u64 = 300;
const LICENCES: u32 = 2;
const CPU_LIMIT: u64 = 10;

fn licences(count: u32) -> Vec<Licence> {
    vec![Licence { name: "solver".into(), count }]
}

fn site(policy: SchedulingPolicy, mode: PreemptMode, grace_time: u32) -> TestCluster {
    let mut cluster = tiered(3, mode, grace_time);
    reconfigure(&mut cluster, |settings| {
        let gpus = Some(Gpu::declared("a100:2").unwrap());
        settings.node_groups.push(NodeGroup { nodes: names("n3"), gpus, ..NodeGroup::default() });
        (settings.licences, settings.scheduling.policy) = (licences(LICENCES), policy);
    });
    cluster.set(account("root"), limit(LimitScope::Group, Measure::Held(Tres::Cpus), CPU_LIMIT));
    create(&mut cluster, "r", 1200, &[on("n1")]).unwrap();
    cluster
}

/// With whether it is an array.
fn work() -> impl Strategy<Value = (JobSpec, bool)> {
    let partitions = select(vec![vec![0], vec![0], vec![1], vec![0, 1]]);
    let size = (1u32..9, weighted(0.3, 1000u64..3500), weighted(0.2, select(vec!["1", "2"])));
    let times = (weighted(0.7, 6u64..60), weighted(0.2, Just(6)));
    let flags = [0.25, 0.15, 0.1].map(prop::bool::weighted);
    (partitions, size, times, weighted(0.2, 1..=LICENCES), flags).prop_map(
        |(
            partitions,
            (tasks, memory, gpus),
            (most, least),
            licensed,
            [is_saved, is_array, is_alone],
        )| {
            let known = [Settings::default().partitions[0].name.clone(), "urgent".into()];
            let minutes = |minutes: u64| TimeLimit::Seconds(minutes * 60);
            let job = batch(|spec| {
                spec.partitions =
                    partitions.iter().map(|&own: &usize| known[own].clone()).collect();
                (spec.time_limit, spec.time_min) = (most.map(minutes), least.map(minutes));
                spec.licences = licensed.map(licences).unwrap_or_default();
                let asked = &mut spec.resources;
                asked.tasks = Some(if gpus.is_some() { tasks.min(2) } else { tasks });
                asked.memory = memory.map(Memory::PerNode);
                asked.exclusive = is_alone.then_some(Exclusive::Node);
                asked.gpus.per_node.extend(gpus.map(|count| count.parse().unwrap()));
            });
            let job = if is_saved && gpus.is_none() { saveable(job) } else { job };
            (job.spec, is_array)
        },
    )
}

fn check_nothing_is_given_twice(cluster: &TestCluster) {
    let (mut cpus, mut gpus, mut memory) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
    let (mut licensed, mut counted) = (0, 0);
    for job in cluster.core.jobs().filter(|job| job.run().is_some() && !job.is_finished()) {
        licensed += job.spec.licences.iter().map(|own| own.count).sum::<u32>();
        counted += Demand::of(job).cpus;
        for share in job.allocation() {
            let is_lent = job.code() == StateCode::Suspended;
            assert!(is_lent || share.cpus.iter().all(|cpu| cpus.insert((&share.node, cpu))));
            assert!(share.gpus.iter().all(|gpu| gpus.insert((&share.node, gpu.index))));
            *memory.entry(&share.node).or_insert(0) += share.memory_mb;
        }
    }
    assert!(
        licensed <= LICENCES && counted <= CPU_LIMIT && memory.values().all(|&own| own <= 4000)
    );
}

fn pass_a_minute(cluster: &mut TestCluster) {
    cluster.pass(MINUTE);
    for _ in 0..3 {
        cluster.answer_all();
        cluster.clean_up_all();
    }
    for id in Vec::from_iter(cluster.core.jobs().map(|job| job.id)) {
        let is_done = |job: &Job| {
            job.code() == StateCode::Running && job.elapsed(cluster.now) >= WORK_SECONDS
        };
        if cluster.core.job(id).is_some_and(is_done) {
            cluster.finish(id, 0);
        }
    }
    check_nothing_is_given_twice(cluster);
    assert!(cluster.core.next_deadline().is_none_or(|due| due > cluster.now), "a timer spins");
}

fn follow_advice(cluster: &mut TestCluster, id: JobId) {
    let Some(remedy) = cluster.core.outlook(id).remedies.pop() else { return };
    let changes = match remedy.clone() {
        Remedy::TimeLimit(seconds) => [JobChange::TimeLimit, JobChange::TimeMin]
            .map(|set| set(TimeLimit::Seconds(seconds)))
            .into(),
        Remedy::Partition(name) => vec![JobChange::Partitions(vec![name])],
        Remedy::Tasks(count) => vec![JobChange::Tasks(count as u32)],
        Remedy::MemoryPerNode(size) => vec![JobChange::Memory(Memory::PerNode(size))],
        Remedy::Nodes(_) | Remedy::CpusPerTask(_) => {
            panic!("{remedy:?} changes what was never asked")
        }
    };
    let started = cluster.stored_jobs.len();
    cluster.act(id, JobAction::Update(changes));
    assert!(
        cluster.job(id).run().is_some() || cluster.stored_jobs.len() > started,
        "{remedy:?} did not start job {id}: {:?}",
        cluster.reason(id)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nothing_is_given_twice_advice_is_true_and_every_job_ends(
        arrivals in prop::collection::vec((work(), 0u64..4, prop::bool::weighted(0.1), prop::bool::weighted(0.3)), 1..16),
        policy in select(SchedulingPolicy::ALL.to_vec()),
        mode in select(vec![PreemptMode::Requeue, PreemptMode::Suspend]),
        grace_time in select(vec![0, 120]),
    ) {
        let mut cluster = site(policy, mode, grace_time);
        for ((spec, is_array), pause, restarts, is_advised) in arrivals {
            let job = batch(|own| *own = spec);
            let id = cluster.submit(if is_array { array("0-2", job) } else { job });
            if is_advised {
                follow_advice(&mut cluster, id);
            }
            if restarts {
                cluster.restart_controller();
                ["n3", "n2", "n1"].into_iter().for_each(|node| cluster.connect(node));
            }
            (0..pause).for_each(|_| pass_a_minute(&mut cluster));
        }
        for minute in 0.. {
            if cluster.core.job_counts() == (0, 0) {
                break;
            }
            let left = || cluster.core.jobs().filter(|job| !job.is_finished()).map(|job| (job.id, job.code(), job.waiting().map(|_| cluster.reason(job.id))));
            prop_assert!(minute < 600, "{:?}", Vec::from_iter(left()));
            pass_a_minute(&mut cluster);
        }
    }
}
