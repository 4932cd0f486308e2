//! Later jobs start early, and never at the cost of the first in line.

use std::collections::BTreeMap;

use drover_core::NewJob;
use drover_model::*;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::harness::*;

pub const MINUTE: u64 = 60_000;

/// So many CPUs, for so many minutes.
pub fn job(tasks: u32, minutes: u64) -> NewJob {
    batch(|spec| {
        spec.resources.tasks = Some(tasks);
        spec.time_limit = Some(TimeLimit::Seconds(minutes * 60));
    })
}

pub fn with(mut job: NewJob, change: impl FnOnce(&mut JobSpec)) -> NewJob {
    change(&mut job.spec);
    job
}

pub fn with_settings(nodes: usize, change: impl FnOnce(&mut Settings)) -> TestCluster {
    let mut settings = Settings { default_memory_per_cpu_mb: Some(500), ..Settings::default() };
    change(&mut settings);
    TestCluster::new(settings, &vec![FOUR_CPUS; nodes])
}

pub fn minutes_until_start(cluster: &mut TestCluster, id: JobId) -> Option<u64> {
    let now = cluster.now;
    cluster.core.estimates().get(&id).map(|estimate| estimate.at.millis_since(now) / MINUTE)
}

#[test]
fn a_later_job_starts_if_it_ends_in_time_or_takes_what_is_spare() {
    let mut cluster = TestCluster::with_nodes(2);
    cluster.submit(job(4, 60));
    let wide = cluster.submit(job(7, 60));
    let [too_long, short, spare] =
        [(2, 61), (2, 60), (1, 999)].map(|(cpus, time)| cluster.submit(job(cpus, time)));
    assert_eq!(cluster.reason(wide), WaitReason::Resources);
    assert_eq!(cluster.reason(too_long), WaitReason::Priority { behind: Some(wide) });
    assert_eq!([short, spare].map(|id| cluster.state(id)), [StateCode::Running; 2]);
    assert_eq!(
        [wide, too_long].map(|id| minutes_until_start(&mut cluster, id)),
        [Some(60), Some(120)]
    );
}

#[test]
fn memory_is_planned_as_cpus_are() {
    let needing = |megabytes, minutes| {
        with(job(1, minutes), |spec| spec.resources.memory = Some(Memory::PerNode(megabytes)))
    };
    let mut cluster = TestCluster::with_nodes(1);
    cluster.submit(needing(2000, 60));
    cluster.submit(needing(3500, 60));
    let [large, small] = [501, 500].map(|megabytes| cluster.submit(needing(megabytes, 90)));
    assert_eq!(
        [large, small].map(|id| cluster.state(id)),
        [StateCode::Pending, StateCode::Running]
    );
}

#[test]
fn licences_are_planned_and_hold_up_no_job_that_needs_none() {
    let licences = |count| vec![Licence { name: "solver".into(), count }];
    let needing = |count, minutes| with(job(1, minutes), |spec| spec.licences = licences(count));
    let mut cluster = with_settings(2, |settings| settings.licences = licences(3));
    let first = cluster.submit(needing(2, 60));
    let [all, long, short] =
        [(3, 60), (1, 90), (1, 30)].map(|(count, time)| cluster.submit(needing(count, time)));
    let plain = cluster.submit(job(2, 999));
    assert_eq!(
        [all, long].map(|id| cluster.reason(id)),
        [(); 2].map(|()| WaitReason::Licences("solver".into()))
    );
    assert_eq!([short, plain].map(|id| cluster.state(id)), [StateCode::Running; 2]);
    assert_eq!(cluster.core.outlook(all).in_the_way, [first, short]);
    [first, short].into_iter().for_each(|id| cluster.finish(id, 0));
    assert_eq!([all, long].map(|id| cluster.state(id)), [StateCode::Running, StateCode::Pending]);
}

#[test]
fn a_job_with_a_least_time_gets_all_of_the_gap() {
    let mut cluster = TestCluster::with_nodes(1);
    cluster.submit(job(2, 60));
    cluster.submit(job(4, 60));
    let flexible =
        |least: u64| with(job(1, 600), |spec| spec.time_min = Some(TimeLimit::Seconds(least * 60)));
    let [too_long, fits] = [61, 20].map(|least| cluster.submit(flexible(least)));
    assert_eq!(cluster.state(too_long), StateCode::Pending);
    assert_eq!(
        (cluster.state(fits), cluster.job(fits).time_limit),
        (StateCode::Running, TimeLimit::Seconds(3600))
    );
}

#[test]
fn only_jobs_with_a_limit_pass_one_that_waits_on_a_job_without() {
    let mut cluster = TestCluster::with_nodes(1);
    cluster.submit(batch(|_| ()));
    let wide = cluster.submit(job(4, 60));
    let (endless, limited) = (cluster.submit(batch(|_| ())), cluster.submit(job(1, 60)));
    assert_eq!(
        [endless, limited].map(|id| cluster.state(id)),
        [StateCode::Pending, StateCode::Running]
    );
    assert_eq!(minutes_until_start(&mut cluster, wide), None);
}

#[test]
fn strict_order_lets_no_job_pass() {
    let mut cluster =
        with_settings(1, |settings| settings.scheduling.policy = SchedulingPolicy::InOrder);
    let [_, _, short] =
        [(2, 60), (4, 60), (1, 1)].map(|(cpus, time)| cluster.submit(job(cpus, time)));
    assert_eq!(cluster.state(short), StateCode::Pending);
}

#[test]
fn a_congested_queue_favours_short_jobs_but_not_over_a_booking_or_an_overdue_job() {
    for (waited, order) in [(1, [0, 1, 2]), (10, [0, 2, 1]), (300, [0, 1, 2])] {
        let mut cluster = TestCluster::with_nodes(1);
        let mut running = cluster.submit(job(4, 600));
        let jobs = [600, 600, 5].map(|minutes| cluster.submit(job(4, minutes)));
        cluster.pass(waited * MINUTE);
        for next in order {
            cluster.finish(running, 0);
            running = jobs[next];
            assert_eq!(cluster.state(running), StateCode::Running, "after {waited} minutes");
        }
    }
}

#[test]
fn an_overdue_job_is_booked_even_behind_another() {
    for (waited, fate) in [(10, StateCode::Running), (300, StateCode::Pending)] {
        let mut cluster = TestCluster::with_nodes(1);
        for cpus in [3, 3, 4] {
            cluster.submit(job(cpus, 600));
        }
        cluster.pass(waited * MINUTE);
        let long = cluster.submit(job(1, 6000));
        assert_eq!(cluster.state(long), fate);
    }
}

#[test]
fn a_job_for_idle_nodes_is_found_behind_any_number_of_others() {
    let mut cluster = with_settings(2, |settings| {
        settings.partitions[0].nodes = Some(names("n1"));
        settings
            .partitions
            .push(Partition { nodes: Some(names("n2")), ..Partition::named("other") });
    });
    for _ in 0..1500 {
        cluster.core.submit(ROOT, job(3, 60), &[]).unwrap();
    }
    let last = cluster.submit(with(job(1, 90), |spec| spec.partitions = vec!["other".into()]));
    assert_eq!(cluster.layout(last), "n2:1");
}

#[test]
fn each_remedy_is_the_least_change_that_starts_the_job() {
    let blocked = || {
        let mut cluster = TestCluster::with_nodes(1);
        let [_, _, id] =
            [(1, 60), (3, 60), (1, 60)].map(|(cpus, time)| cluster.submit(job(cpus, time)));
        cluster.finish(JobId(2), 0);
        cluster.finish(id, 0);
        let [_, id] = [(3, 600), (2, 600)].map(|(cpus, time)| {
            cluster.submit(with(job(cpus, time), |spec| {
                spec.resources.memory = Some(Memory::PerNode(if cpus == 3 { 3600 } else { 100 }))
            }))
        });
        (cluster, id)
    };
    let (mut cluster, id) = blocked();
    let outlook = cluster.core.outlook(id);
    assert_eq!(outlook.remedies, [Remedy::TimeLimit(59 * 60), Remedy::Tasks(1)]);
    assert_eq!((outlook.in_the_way, outlook.is_reserved), (vec![JobId(4), JobId(1)], false));
    for change in [JobChange::TimeLimit(TimeLimit::Seconds(59 * 60)), JobChange::Tasks(1)] {
        let (mut cluster, id) = blocked();
        cluster.act(id, JobAction::Update(vec![change]));
        assert_eq!(cluster.state(id), StateCode::Running);
    }
}

#[derive(Debug, Clone)]
struct Arrival {
    after_minutes: u64,
    resources: Resources,
    licences: u32,
    limit: u64,
    least: Option<u64>,
    percent_used: u64,
}

fn arrival() -> impl Strategy<Value = Arrival> {
    let exclusive = weighted(0.15, prop::sample::select(vec![Exclusive::Node, Exclusive::User]));
    let size = (
        prop_oneof![3 => 1u32..4, 1 => 4u32..13],
        weighted(0.3, 100u64..4000),
        exclusive,
        weighted(0.3, Just("sn_all")),
    );
    let times = (0u64..12, 1u64..120, weighted(0.15, 1u64..30), 1u64..130);
    (size, times, prop_oneof![3 => Just(0), 1 => 1u32..4]).prop_map(|(size, times, licences)| {
        let ((tasks, memory, exclusive, network), (after_minutes, limit, least, percent_used)) =
            (size, times);
        let resources = Resources {
            tasks: Some(tasks),
            memory: memory.map(Memory::PerNode),
            exclusive,
            network: network.map(|words| words.parse().unwrap()),
            ..Resources::default()
        };
        Arrival {
            after_minutes,
            resources,
            licences,
            limit,
            least: least.map(|own| own.min(limit)),
            percent_used,
        }
    })
}

fn check_nothing_is_over_allocated(cluster: &TestCluster) {
    let running = || cluster.core.jobs().filter(|job| job.run().is_some() && !job.is_finished());
    assert!(running().flat_map(|job| &job.spec.licences).map(|own| own.count).sum::<u32>() <= 3);
    for node in cluster.nodes.keys() {
        let here =
            |job: &'_ Job| job.allocation().iter().find(|share| share.node == *node).cloned();
        let tenants: Vec<(&Job, NodeShare)> =
            running().filter_map(|job| Some((job, here(job)?))).collect();
        let mut cpus: Vec<u32> = tenants.iter().flat_map(|(_, share)| share.cpus.iter()).collect();
        cpus.sort();
        assert!(cpus.windows(2).all(|pair| pair[0] < pair[1]), "a CPU of {node} was given twice");
        assert!(tenants.iter().map(|(_, share)| share.memory_mb).sum::<u64>() <= 4000);
        for (job, _) in tenants.iter().filter(|(job, _)| job.spec.resources.exclusive.is_some()) {
            assert!(tenants.iter().all(|(other, _)| other.owner.uid == job.owner.uid));
        }
    }
    for status in cluster.core.switch_statuses() {
        let windows = status.leases.iter().map(|lease| &lease.window);
        let mut windows: Vec<_> = windows.map(|own| (&own.adapter.name, own.number)).collect();
        windows.sort();
        assert!(windows.is_sorted_by(|a, b| a < b) && windows.iter().all(|own| own.1 < 2));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nothing_is_over_allocated_no_booking_is_delayed_and_every_job_starts(
        arrivals in prop::collection::vec(arrival(), 1..40),
        policy in prop::sample::select(vec![SchedulingPolicy::Backfill, SchedulingPolicy::Easy]),
    ) {
        let licences = |count| Vec::from_iter((count > 0).then(|| Licence { name: "solver".into(), count }));
        let mut settings = Settings { licences: licences(3), ..crate::switch::two_adapters(2) };
        settings.scheduling.policy = policy;
        let mut cluster = TestCluster::new(settings, &[FOUR_CPUS; 3]);
        let mut arrivals = arrivals.into_iter().peekable();
        let (mut minutes_run, mut quiet_minutes) = (BTreeMap::new(), 0);
        let mut promise: Option<(JobId, Timestamp)> = None;
        for minute in 0.. {
            prop_assert!(minute < 6000, "some job never started");
            cluster.now = cluster.now.plus_millis(MINUTE);
            cluster.core.set_time(cluster.now);
            let is_done = |job: &&Job| job.code() == StateCode::Running && job.elapsed(cluster.now) >= minutes_run[&job.id] * 60;
            for id in cluster.core.jobs().filter(is_done).map(|job| job.id).collect::<Vec<_>>() {
                cluster.finish(id, 0);
            }
            cluster.commit();
            cluster.clean_up_all();
            quiet_minutes += 1;
            while let Some(next) = arrivals.next_if(|next| next.after_minutes <= quiet_minutes) {
                quiet_minutes = 0;
                let new = with(job(1, next.limit), |spec| {
                    (spec.resources, spec.licences) = (next.resources, licences(next.licences));
                    spec.time_min = next.least.map(|minutes| TimeLimit::Seconds(minutes * 60));
                });
                let id = cluster.try_submit([ALICE, BOB][minutes_run.len() % 2], new).unwrap();
                minutes_run.insert(id, (next.limit * next.percent_used).div_ceil(100));
            }
            check_nothing_is_over_allocated(&cluster);
            if let Some((id, by)) = promise {
                let started = cluster.job(id).run().map(|run| run.started);
                prop_assert!(started.map_or(cluster.now < by, |at| at <= by), "job {id} was delayed");
                promise = promise.filter(|_| started.is_none());
            }
            let booked: Vec<JobId> = cluster.core.jobs().map(|job| job.id).filter(|&id| cluster.core.is_booked(id)).collect();
            if let (&[id], None) = (&booked[..], promise) {
                promise = Some((id, cluster.core.estimates()[&id].at));
            }
            if arrivals.peek().is_none() && cluster.core.job_counts() == (0, 0) {
                break;
            }
        }
        prop_assert!(cluster.stored_jobs.values().all(|job| job.run().is_some()));
    }
}
