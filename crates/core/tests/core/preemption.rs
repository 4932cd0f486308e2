//! Making room for urgent work, and filling gaps with work that can be saved.

use drover_core::{Effect, NewJob, NodeCommand};
use drover_model::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::backfill::{MINUTE, job, with};
use crate::harness::*;

/// Partition `urgent` may preempt the default one.
pub fn tiered(nodes: usize, mode: PreemptMode, grace_time: u32) -> TestCluster {
    let mut settings = Settings {
        default_memory_per_cpu_mb: Some(100),
        checkpoint_dir: Some("/images".into()),
        ..Settings::default()
    };
    settings.partitions[0].preemption = PartitionPreemption { tier: 1, mode, grace_time };
    let preemption = PartitionPreemption { tier: 2, ..PartitionPreemption::default() };
    settings.partitions.push(Partition { preemption, ..Partition::named("urgent") });
    TestCluster::new(settings, &vec![FOUR_CPUS; nodes])
}

pub fn urgent(tasks: u32) -> NewJob {
    with(job(tasks, 60), |spec| spec.partitions = vec!["urgent".into()])
}

pub fn saveable(job: NewJob) -> NewJob {
    let spec = CheckpointSpec {
        method: SaveMethod::Transparent,
        interval: None,
        max_restarts: 0,
        series: Timestamp(0),
    };
    with(job, |own| own.checkpoint = Some(spec))
}

fn first_outcome(cluster: &TestCluster, job: JobId) -> Outcome {
    cluster.stored_jobs[&RunId { job, attempt: 0 }].ending().unwrap().outcome.clone()
}

#[test]
fn a_victim_is_told_has_its_grace_across_a_restart_and_is_then_requeued_or_cancelled() {
    for (mode, fate) in
        [(PreemptMode::Requeue, StateCode::Pending), (PreemptMode::Cancel, StateCode::Preempted)]
    {
        let mut cluster = tiered(1, mode, 120);
        let victim = cluster.submit(job(4, 600));
        let by = cluster.submit(urgent(4));
        let told = |effect: &Effect| matches!(effect, Effect::Node(_, NodeCommand::Notify { text, .. }) if text.to_string().contains("preempted by job 2"));
        assert!(cluster.effects.iter().any(told));
        cluster.pass(2 * MINUTE - 1);
        cluster.restart_controller();
        cluster.connect("n1");
        assert_eq!(
            (cluster.state(victim), cluster.reason(by)),
            (StateCode::Running, WaitReason::Preempting)
        );
        cluster.pass(1);
        cluster.clean_up_all();
        cluster.pass(MINUTE);
        assert_eq!([victim, by].map(|id| cluster.state(id)), [fate, StateCode::Running]);
        assert_eq!(first_outcome(&cluster, victim), Outcome::Preempted { by });
    }
}

#[test]
fn a_job_that_finishes_unsignalled_in_its_grace_is_not_run_again() {
    let mut cluster = tiered(1, PreemptMode::Requeue, 120);
    let warning = Warning { signal: 10, seconds: 1, batch_only: true };
    let [plain, warned] = [None, Some(warning)]
        .map(|own| cluster.submit(with(job(2, 600), |spec| spec.warning = own)));
    cluster.submit(urgent(4));
    [plain, warned].into_iter().for_each(|id| cluster.finish(id, 0));
    assert_eq!(
        [plain, warned].map(|id| cluster.state(id)),
        [StateCode::Completed, StateCode::Pending]
    );
}

#[test]
fn the_victims_are_those_that_lose_the_least_work() {
    let mut cluster = tiered(3, PreemptMode::Cancel, 0);
    let oldest = cluster.submit(job(4, 600));
    cluster.pass(100 * MINUTE);
    let small = [(); 4].map(|()| cluster.submit(job(1, 600)));
    cluster.pass(10 * MINUTE);
    let youngest = cluster.submit(job(4, 600));
    cluster.pass(10 * MINUTE);
    cluster.submit(with(urgent(4), |spec| spec.resources.nodes = Some(NodeCount::exactly(1))));
    assert_eq!(cluster.state(youngest), StateCode::Completing);
    assert!(small.iter().chain([&oldest]).all(|&id| cluster.state(id) == StateCode::Running));
    cluster.submit(array("0-1", urgent(1)));
    assert_eq!(small.iter().filter(|&&id| cluster.state(id) == StateCode::Running).count(), 2);
}

#[test]
fn nobody_is_preempted_in_vain() {
    let mut cluster = tiered(1, PreemptMode::Cancel, 600);
    let [victim, _] = [job(2, 600), urgent(2)].map(|job| cluster.submit(job));
    cluster.submit(urgent(4));
    assert_eq!(cluster.job(victim).run().unwrap().preemption, None);

    let mut cluster = tiered(1, PreemptMode::Cancel, 600);
    let [victim, _, _] = [
        job(2, 600),
        with(urgent(2), |spec| spec.time_limit = Some(TimeLimit::Seconds(60))),
        urgent(2),
    ]
    .map(|job| cluster.submit(job));
    assert_eq!(cluster.job(victim).run().unwrap().preemption, None);
}

#[test]
fn a_suspended_job_gets_its_cpus_back_before_any_job_of_its_own_tier() {
    let mut cluster = tiered(1, PreemptMode::Suspend, 0);
    let victim = cluster.submit(job(4, 600));
    let by = cluster.submit(urgent(1));
    let later = cluster.submit(job(1, 600));
    let states = |cluster: &TestCluster| [victim, later].map(|id| cluster.state(id));
    assert_eq!(
        (states(&cluster), cluster.state(by)),
        ([StateCode::Suspended, StateCode::Pending], StateCode::Running)
    );
    cluster.restart_controller();
    cluster.connect("n1");
    cluster.finish(by, 0);
    assert_eq!(states(&cluster), [StateCode::Running, StateCode::Pending]);
    assert_eq!(cluster.job(victim).run().unwrap().preemption, None);
}

#[test]
fn a_job_that_can_be_saved_is_chosen_first_saved_whatever_the_mode_and_resumed() {
    for mode in [PreemptMode::Cancel, PreemptMode::Requeue, PreemptMode::Suspend] {
        let mut cluster = tiered(2, mode, 0);
        let saved = cluster.submit(saveable(job(4, 600)));
        cluster.pass(100 * MINUTE);
        let plain = cluster.submit(job(4, 600));
        cluster.pass(10 * MINUTE);
        let by = cluster
            .submit(with(urgent(4), |spec| spec.resources.memory = Some(Memory::PerNode(4000))));
        assert_eq!(cluster.state(saved), StateCode::Running);
        cluster.answer_all();
        cluster.clean_up_all();
        assert_eq!(
            [saved, plain, by].map(|id| cluster.state(id)),
            [StateCode::Pending, StateCode::Running, StateCode::Running]
        );
        cluster.finish(by, 0);
        assert!(matches!(cluster.record(saved).activity, Some(Activity::Restoring(_))));
    }
}

#[test]
fn a_job_that_can_be_saved_fills_a_gap_and_is_gone_when_it_closes() {
    let mut cluster = TestCluster::with_nodes(1);
    let [_, wide, filler] =
        [job(2, 60), job(4, 60), saveable(job(2, 600))].map(|job| cluster.submit(job));
    assert_eq!(cluster.state(filler), StateCode::Running);
    cluster.pass(60 * MINUTE - 10_000);
    cluster.answer_all();
    cluster.clean_up_all();
    assert_eq!(cluster.state(filler), StateCode::Pending);
    cluster.pass(10_000);
    cluster.clean_up_all();
    assert_eq!(cluster.state(wide), StateCode::Running);
    cluster.finish(wide, 0);
    assert!(matches!(cluster.record(filler).activity, Some(Activity::Restoring(_))));
}

#[test]
fn a_job_that_is_saved_at_its_limit_lets_those_that_waited_go_first() {
    let mut cluster = TestCluster::with_nodes(1);
    let carries_on = with(saveable(job(4, 60)), |spec| {
        spec.checkpoint.iter_mut().for_each(|own| own.max_restarts = 9)
    });
    let [saved, next] = [carries_on, job(4, 60)].map(|job| cluster.submit(job));
    cluster.pass(60 * MINUTE - 5000);
    cluster.answer_all();
    cluster.clean_up_all();
    let newcomer = cluster.submit(job(4, 60));
    assert_eq!(cluster.state(next), StateCode::Running);
    cluster.finish(next, 0);
    assert_eq!(
        [saved, newcomer].map(|id| cluster.state(id)),
        [StateCode::Running, StateCode::Pending]
    );
}

#[test]
fn a_job_that_could_not_be_saved_is_given_no_further_gap() {
    let mut cluster = TestCluster::with_nodes(1);
    let [_, wide, next, _, filler] =
        [job(2, 59), job(4, 60), job(2, 60), job(4, 60), saveable(job(2, 6000))]
            .map(|job| cluster.submit(job));
    cluster.operate(filler, None, CheckpointOperation::Disable).unwrap();
    for _ in 0..2 {
        cluster.pass(59 * MINUTE - 10_000);
        cluster.clean_up_all();
    }
    cluster.finish(wide, 0);
    cluster.pass(MINUTE);
    assert_eq!(
        [next, filler].map(|id| cluster.state(id)),
        [StateCode::Running, StateCode::Pending]
    );
    assert_eq!(cluster.job(filler).attempt, 1);
}

#[test]
fn a_gap_that_nothing_closes_any_more_costs_no_save() {
    let mut cluster = TestCluster::with_nodes(1);
    let [_, wide, filler] =
        [job(2, 60), job(4, 60), saveable(job(2, 600))].map(|job| cluster.submit(job));
    cluster.act(wide, JobAction::Cancel);
    cluster.pass(61 * MINUTE);
    assert_eq!((cluster.job(filler).attempt, cluster.record(filler).last_number), (0, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn urgent_work_waits_only_for_urgent_work_and_every_victim_finishes(
        arrivals in prop::collection::vec((1u32..9, any::<bool>(), prop::bool::weighted(0.3), 0u64..4), 1..30),
        mode in prop::sample::select(vec![PreemptMode::Requeue, PreemptMode::Suspend]),
        grace_time in prop::sample::select(vec![0, 60]),
    ) {
        let mut cluster = tiered(2, mode, grace_time);
        let minute = |cluster: &mut TestCluster| {
            cluster.pass(MINUTE);
            for _ in 0..3 {
                cluster.answer_all();
                cluster.clean_up_all();
            }
            let is_done = |job: &&Job| job.code() == StateCode::Running && job.elapsed(cluster.now) >= 300;
            for id in cluster.core.jobs().filter(is_done).map(|job| job.id).collect::<Vec<_>>() {
                if cluster.state(id) == StateCode::Running {
                    cluster.finish(id, 0);
                }
            }
            let running = cluster.core.jobs().filter(|job| job.code() == StateCode::Running);
            let mut cpus: Vec<_> = running.flat_map(Job::allocation).flat_map(|own| own.cpus.iter().map(|cpu| (&own.node, cpu))).collect();
            cpus.sort();
            assert!(cpus.windows(2).all(|pair| pair[0] < pair[1]), "a CPU was given twice");
        };
        for (tasks, is_urgent, can_be_saved, pause) in arrivals {
            let is_urgent_job = |job: &Job| job.partitions() == ["urgent"] && !job.is_finished();
            let has_rival = cluster.core.jobs().any(is_urgent_job);
            let new = if is_urgent { urgent(tasks) } else { job(tasks, 600) };
            let id = cluster.submit(if can_be_saved { saveable(new) } else { new });
            (0..pause).for_each(|_| minute(&mut cluster));
            prop_assert!(!is_urgent || has_rival || pause < 2 || cluster.job(id).run().is_some());
        }
        (0..400).take_while(|_| { minute(&mut cluster); cluster.core.job_counts() != (0, 0) }).for_each(drop);
        let latest: std::collections::BTreeMap<_, _> = cluster.stored_jobs.values().map(|job| (job.id, job.code())).collect();
        prop_assert!(latest.values().all(|&code| code == StateCode::Completed), "{latest:?}");
    }
}
