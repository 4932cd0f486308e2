use drover_core::NewJob;
use drover_model::*;

use crate::harness::*;

fn on(job: impl Into<JobRef>, event: DependencyEvent) -> Dependency {
    Dependency { any: false, conditions: vec![Condition::On { job: job.into(), event }] }
}

fn after(job: impl Into<JobRef>, event: DependencyEvent) -> NewJob {
    batch(|spec| spec.dependency = on(job, event))
}

#[test]
fn dependency_on_a_long_forgotten_job_still_knows_how_it_ended() {
    let mut cluster = TestCluster::with_nodes(1);
    let failed = cluster.submit(batch(|_| ()));
    cluster.finish(failed, 1);
    cluster.pass(3_600_000);
    assert!(cluster.core.job(failed).is_none());
    let ok = cluster.submit(after(failed, DependencyEvent::Succeeded));
    let not_ok = cluster.submit(after(failed, DependencyEvent::Failed));
    assert_eq!(
        (cluster.reason(ok), cluster.state(not_ok)),
        (WaitReason::DependencyNeverSatisfied, StateCode::Running)
    );
    let refusal = cluster.try_submit(ALICE, after(JobId(99), DependencyEvent::Ended)).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::InvalidDependency);
}

#[test]
fn afternotok_on_an_array_remembers_an_early_failure() {
    let mut cluster = TestCluster::with_nodes(1);
    let tasks = cluster.submit(array("1-2", batch(|_| ())));
    let rescue = cluster.submit(after(tasks, DependencyEvent::Failed));
    cluster.finish(cluster.task(tasks, 1).id, 1);
    cluster.pass(3_600_000);
    cluster.restart_controller();
    cluster.connect("n1");
    assert_eq!(cluster.reason(rescue), WaitReason::Dependency);
    cluster.finish(cluster.task(tasks, 2).id, 0);
    assert_eq!(cluster.state(rescue), StateCode::Running);
}

#[test]
fn aftercorr_pairs_tasks_by_index() {
    let mut cluster = TestCluster::with_nodes(2);
    let first = cluster.submit(array("1-3", batch(|_| ())));
    cluster.finish(cluster.task(first, 1).id, 0);
    let second =
        cluster.submit(array("1-4", after(first, DependencyEvent::CorrespondingSucceeded)));
    cluster.finish(cluster.task(first, 2).id, 1);
    assert_eq!(cluster.task(second, 1).code(), StateCode::Running);
    assert_eq!(cluster.reason(cluster.task(second, 2).id), WaitReason::DependencyNeverSatisfied);
    assert_eq!(cluster.reason(cluster.task(second, 3).id), WaitReason::Dependency);
    cluster.finish(cluster.task(first, 3).id, 0);
    assert_eq!([3, 4].map(|task| cluster.task(second, task).code()), [StateCode::Running; 2]);
}

#[test]
fn after_with_a_delay_counts_from_the_start() {
    let mut cluster = TestCluster::with_nodes(1);
    let first = cluster.submit(batch(|_| ()));
    cluster.pass(20_000);
    let second = cluster.submit(after(first, DependencyEvent::Started { delay: 60 }));
    cluster.pass(39_999);
    assert_eq!(cluster.reason(second), WaitReason::Dependency);
    cluster.pass(1);
    assert_eq!(cluster.state(second), StateCode::Running);
}

#[test]
fn singletons_run_one_at_a_time_for_each_user() {
    let mut cluster = TestCluster::with_nodes(1);
    let singleton = || batch(|spec| spec.dependency.conditions = vec![Condition::Singleton]);
    let jobs = [(); 3].map(|()| cluster.submit(singleton()));
    let others = cluster.try_submit(BOB, singleton()).unwrap();
    assert_eq!(cluster.state(others), StateCode::Running);
    cluster.finish(jobs[0], 1);
    assert_eq!(
        jobs.map(|job| cluster.state(job)),
        [StateCode::Failed, StateCode::Running, StateCode::Pending]
    );
}

#[test]
fn long_chain_of_doomed_jobs_is_cancelled_whole() {
    let mut cluster = TestCluster::with_nodes(1);
    let first = cluster.submit(batch(|_| ()));
    let last = (0..5000).fold(first, |previous, _| {
        let mut job = after(previous, DependencyEvent::Succeeded);
        job.spec.cancel_if_dependency_fails = true;
        cluster.core.submit(ROOT, job, &[]).unwrap()
    });
    cluster.finish(first, 1);
    assert_eq!(cluster.job(last).ending().unwrap().outcome, Outcome::DependencyFailed);
}

#[test]
fn job_cannot_be_made_to_wait_for_itself() {
    let mut cluster = TestCluster::with_nodes(1);
    let first = cluster.submit(NewJob { hold: true, ..batch(|_| ()) });
    let second = cluster.submit(after(first, DependencyEvent::Ended));
    let circle = JobAction::Update(vec![JobChange::Dependency(on(second, DependencyEvent::Ended))]);
    assert_eq!(cluster.try_act(ALICE, first, circle), Err(RefusalKind::InvalidDependency));
}

#[test]
fn tasks_that_were_freed_one_by_one_still_fill_their_throttle() {
    let mut cluster = TestCluster::with_nodes(1);
    let first = cluster.submit(array("1-4", batch(|_| ())));
    let mut second = array("1-4", after(first, DependencyEvent::CorrespondingSucceeded));
    second.array.as_mut().unwrap().throttle = Some(3);
    let second = cluster.submit(second);
    cluster.change_node("n1", NodeChange::Drain { reason: "pause".into() }).unwrap();
    (1..=4).for_each(|task| cluster.finish(cluster.task(first, task).id, 0));
    cluster.change_node("n1", NodeChange::Resume).unwrap();
    let is_running = |task| cluster.task(second, task).code() == StateCode::Running;
    assert_eq!([1, 2, 3, 4].map(is_running), [true, true, true, false]);
}
