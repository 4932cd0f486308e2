//! Backfill and preemption where they meet limits, reservations, GPUs, deadlines and restarts.

use drover_core::NewJob;
use drover_model::StateCode::{Completing, Pending, Running, Suspended};
use drover_model::*;

use crate::accounts::{account, limit};
use crate::backfill::{MINUTE, job, minutes_until_start, with, with_settings};
use crate::harness::*;
use crate::preemption::{tiered, urgent};
use crate::reservations::{create, flag, on};

fn with_memory(job: NewJob, megabytes: u64) -> NewJob {
    with(job, |spec| spec.resources.memory = Some(Memory::PerNode(megabytes)))
}

fn at_least(minutes: u64, job: NewJob) -> NewJob {
    with(job, |spec| spec.time_min = Some(TimeLimit::Seconds(minutes * 60)))
}

fn is_chosen(cluster: &TestCluster, id: JobId) -> bool {
    cluster.job(id).run().unwrap().preemption.is_some()
}

pub fn reconfigure(cluster: &mut TestCluster, change: impl FnOnce(&mut Settings)) {
    let mut settings = cluster.core.settings().clone();
    change(&mut settings);
    cluster.core.reconfigure(settings);
}

#[test]
fn a_suspended_job_resumes_though_an_urgent_one_waits_for_its_memory() {
    for policy in SchedulingPolicy::ALL {
        let mut cluster = tiered(1, PreemptMode::Suspend, 0);
        reconfigure(&mut cluster, |settings| settings.scheduling.policy = policy);
        let victim = cluster.submit(with_memory(sized(|own| own.tasks = Some(4)), 3000));
        let [by, hungry] = [urgent(4), with_memory(urgent(1), 3000)].map(|job| cluster.submit(job));
        assert_eq!(cluster.state(victim), Suspended);
        cluster.finish(by, 0);
        assert_eq!(cluster.state(victim), Running, "{policy:?}");
        cluster.finish(victim, 0);
        assert_eq!(cluster.state(hungry), Running);
    }
}

#[test]
fn the_cpus_of_a_suspended_job_are_promised_to_nobody_behind_it() {
    let mut cluster = tiered(1, PreemptMode::Suspend, 0);
    let [victim, _, next] = [job(4, 600), urgent(4), job(4, 60)].map(|job| cluster.submit(job));
    assert_eq!(minutes_until_start(&mut cluster, next), None);
    assert_eq!(cluster.core.outlook(next).in_the_way.iter().filter(|&&id| id == victim).count(), 1);
}

#[test]
fn jobs_shorter_than_the_grace_cannot_starve_an_urgent_one() {
    let mut cluster = tiered(1, PreemptMode::Cancel, 600);
    let [first, wide] = [job(2, 5), urgent(4)].map(|job| cluster.submit(job));
    let longer = cluster.submit(job(2, 9));
    assert_eq!((cluster.state(longer), cluster.reason(wide)), (Pending, WaitReason::Resources));
    assert_eq!(minutes_until_start(&mut cluster, wide), Some(5));
    assert!(!is_chosen(&cluster, first));
}

#[test]
fn a_victim_is_spared_unless_some_urgent_job_still_needs_the_room() {
    for (has_heir, fate) in [(false, Running), (true, Completing)] {
        let mut cluster = tiered(1, PreemptMode::Cancel, 120);
        let [victim, by, _] = [job(4, 600), urgent(4), job(4, 600)].map(|job| cluster.submit(job));
        if has_heir {
            cluster.submit(urgent(4));
        }
        cluster.act(by, JobAction::Cancel);
        cluster.pass(2 * MINUTE);
        assert_eq!((cluster.state(victim), is_chosen(&cluster, victim)), (fate, has_heir));
    }
}

#[test]
fn nobody_is_preempted_for_a_job_that_would_miss_its_deadline_all_the_same() {
    for (minutes, is_worth_it) in [(69, false), (71, true)] {
        let mut cluster = tiered(1, PreemptMode::Cancel, 600);
        let (victim, deadline) =
            (cluster.submit(job(4, 600)), cluster.now.plus_seconds(minutes * 60));
        cluster.submit(with(urgent(4), |spec| spec.deadline = Some(deadline)));
        assert_eq!(is_chosen(&cluster, victim), is_worth_it);
    }
}

#[test]
fn a_job_with_a_least_time_is_booked_or_preempts_for_the_gap_before_a_reservation() {
    let mut cluster = tiered(1, PreemptMode::Cancel, 0);
    create(&mut cluster, "r", 3 * 3600, &[on("n1")]).unwrap();
    let first = cluster.submit(job(2, 60));
    let [wide, later] = [at_least(60, job(4, 600)), job(2, 170)].map(|job| cluster.submit(job));
    assert_eq!(
        (minutes_until_start(&mut cluster, wide), cluster.state(later)),
        (Some(60), Pending)
    );
    let long = with(urgent(4), |spec| spec.time_limit = Some(TimeLimit::Seconds(36_000)));
    let by = cluster.submit(at_least(60, long));
    assert!(is_chosen(&cluster, first));
    cluster.clean_up_all();
    assert_eq!(
        cluster.job(by).run().map(|_| cluster.job(by).time_limit),
        Some(TimeLimit::Seconds(3 * 3600))
    );
}

#[test]
fn a_job_that_fits_between_no_two_periods_of_a_reservation_is_given_no_start() {
    let mut cluster = TestCluster::with_nodes(1);
    let daily = flag(ReservationFlag::Repeat(Repeat::Daily));
    create(&mut cluster, "r", 3600, &[on("n1"), daily]).unwrap();
    let jobs = [24, 23].map(|hours| cluster.submit(job(1, hours * 60)));
    assert_eq!(jobs.map(|id| minutes_until_start(&mut cluster, id)), [None, Some(120)]);
}

#[test]
fn idle_nodes_in_a_reservation_do_not_stop_gaps_going_to_short_jobs() {
    let mut cluster = TestCluster::with_nodes(2);
    create(&mut cluster, "r", 0, &[on("n2")]).unwrap();
    let [_, ending, _, long, short] =
        [(2, 600), (2, 600), (4, 60), (2, 300), (2, 5)].map(|(cpus, time)| {
            cluster.submit(with(job(cpus, time), |spec| {
                spec.resources.nodes = Some(NodeCount::exactly(1))
            }))
        });
    cluster.pass(10 * MINUTE);
    cluster.finish(ending, 0);
    assert_eq!([long, short].map(|id| cluster.state(id)), [Pending, Running]);
}

#[test]
fn no_later_job_uses_up_the_limit_of_a_booked_one() {
    let mut cluster = TestCluster::with_accounts(2);
    cluster.set(account("physics"), limit(LimitScope::Group, Measure::Held(Tres::Cpus), 6));
    let [first, wide, own, other] = [(BOB, 4, 60), (ALICE, 6, 60), (ALICE, 1, 600), (BOB, 1, 600)]
        .map(|(user, cpus, time)| cluster.submit_as(user, job(cpus, time)).unwrap());
    assert_eq!([own, other].map(|id| cluster.state(id)), [Pending, Running]);
    assert!(matches!(cluster.reason(own), WaitReason::Limit(reached) if reached.jobs == [wide]));
    cluster.finish(first, 0);
    assert_eq!(cluster.state(wide), Running);
}

#[test]
fn a_booking_outlasts_a_restart_in_which_nodes_come_back_one_by_one() {
    let mut cluster = TestCluster::with_nodes(2);
    let [_, wide, long] = [job(1, 60), job(8, 60), job(1, 600)].map(|job| cluster.submit(job));
    cluster.restart_controller();
    for node in ["n2", "n1"] {
        cluster.connect(node);
        assert_eq!(cluster.state(long), Pending);
    }
    assert_eq!(minutes_until_start(&mut cluster, wide), Some(60));

    cluster.restart_controller();
    cluster.connect("n2");
    assert_eq!(cluster.core.next_deadline(), Some(cluster.now.plus_seconds(10)));
    cluster.pass(10_000);
    assert_eq!(cluster.state(long), Running, "a node that stays away is not waited for");
}

#[test]
fn a_restart_in_a_grace_costs_no_second_victim() {
    let mut cluster = tiered(2, PreemptMode::Cancel, 600);
    let older = cluster.submit(job(4, 600));
    cluster.pass(MINUTE);
    let [younger, _] = [job(4, 600), urgent(4)].map(|job| cluster.submit(job));
    cluster.restart_controller();
    ["n1", "n2"].into_iter().for_each(|node| cluster.connect(node));
    assert_eq!([older, younger].map(|id| is_chosen(&cluster, id)), [false, true]);
}

#[test]
fn a_job_that_waits_for_a_gpu_keeps_only_the_cpus_that_it_needs() {
    let mut cluster = with_settings(1, |settings| {
        let gpus = Some(Gpu::declared("a100:1").unwrap());
        settings.node_groups.push(NodeGroup { nodes: names("n1"), gpus, ..NodeGroup::default() });
    });
    let on_gpu = || sized(|own| own.gpus.per_node.push("1".parse().unwrap()));
    let [first, second] = [(); 2].map(|()| cluster.submit(on_gpu()));
    let plain = [(); 3].map(|()| cluster.submit(batch(|_| ())));
    assert_eq!(plain.map(|id| cluster.state(id)), [Running, Running, Pending]);
    cluster.finish(first, 0);
    assert_eq!(cluster.state(second), Running);
}

#[test]
fn a_lower_partition_is_suggested_only_if_its_own_queue_leaves_room() {
    for has_queue in [false, true] {
        let mut cluster = tiered(2, PreemptMode::Off, 0);
        reconfigure(&mut cluster, |settings| {
            settings.partitions[0].nodes = Some(names("n1"));
            settings.partitions[1].nodes = Some(names("n2"));
        });
        [job(3, 30), urgent(4)].into_iter().for_each(|job| _ = cluster.submit(job));
        if has_queue {
            cluster.submit(job(4, 60));
        }
        let id = cluster.submit(urgent(1));
        let partition = Remedy::Partition(cluster.core.settings().partitions[0].name.clone());
        assert_eq!(cluster.core.outlook(id).remedies.contains(&partition), !has_queue);
    }
}
