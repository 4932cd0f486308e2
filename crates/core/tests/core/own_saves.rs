//! Jobs that save themselves on a signal.

use drover_core::StepStart;
use drover_model::*;

use crate::checkpoints::{VACATE, saved_by};
use crate::harness::*;

const STEP: Option<StepId> = Some(StepId::Numbered(0));

/// With a step of two tasks, on n1 and n2.
fn running(change: impl FnOnce(&mut JobSpec)) -> (TestCluster, JobId, StepKey) {
    let mut cluster = TestCluster::with_nodes(2);
    let id = cluster.submit(saved_by(SaveMethod::Signal { signal: 10, batch_only: false }, change));
    let Ok(StepStart::Started(key)) = cluster.start_step(id, |_| {}) else { panic!() };
    (cluster, id, key)
}

fn report(number: Option<u32>, rank: u32, code: Option<u32>) -> CheckpointOperation {
    let error = code.map(|code| (code, format!("task {rank} has no room")));
    CheckpointOperation::Complete { number, rank: Some(rank), error }
}

#[test]
fn a_save_needs_every_task_and_refuses_a_report_of_an_earlier_one() {
    let (mut cluster, id, _) = running(|_| {});
    cluster.save(id, SaveSequel::Continue).unwrap();
    cluster.operate(id, STEP, report(None, 1, Some(28))).unwrap();
    cluster.operate(id, STEP, report(None, 0, Some(5))).unwrap();
    let error = cluster.record(id).verdicts[0].error.clone().unwrap();
    assert_eq!(error.to_string(), "error 28 on n2: task 1 has no room");

    cluster.save(id, VACATE).unwrap();
    assert!(cluster.operate(id, STEP, report(Some(1), 1, None)).is_err());
    for _ in 0..2 {
        cluster.operate(id, STEP, report(Some(2), 0, None)).unwrap();
    }
    assert_eq!(cluster.state(id), StateCode::Running);
    cluster.operate(id, STEP, report(Some(2), 1, None)).unwrap();
    cluster.clean_up_all();
    assert_eq!((cluster.reason(id), cluster.images(id)), (WaitReason::Held(Hold::User), vec![2]));
}

#[test]
fn vacating_a_step_ends_that_step_alone() {
    let (mut cluster, id, key) = running(|_| {});
    cluster
        .operate(id, STEP, CheckpointOperation::Save { sequel: VACATE, max_wait: None })
        .unwrap();
    (0..2).for_each(|rank| cluster.operate(id, STEP, report(None, rank, None)).unwrap());
    cluster.clean_up_all();
    assert!(cluster.core.step(key).is_none());
    assert_eq!((cluster.state(id), cluster.job(id).attempt), (StateCode::Running, 0));
}

#[test]
fn a_script_that_exits_with_the_code_is_requeued_as_often_as_it_may_be() {
    let (mut cluster, id, _) = running(|_| {});
    for attempt in 0..3 {
        assert_eq!((cluster.state(id), cluster.job(id).attempt), (StateCode::Running, attempt));
        cluster.finish(id, 85);
    }
    assert_eq!(cluster.job(id).ending().unwrap().exit, SAVED_EXIT);
    assert_eq!(cluster.state(id), StateCode::Failed);
}

#[test]
fn an_unanswered_periodic_save_becomes_the_one_for_the_time_limit() {
    let (mut cluster, id, _) = running(|spec| {
        spec.time_limit = Some(TimeLimit::Seconds(1000));
        spec.checkpoint.as_mut().unwrap().interval = Some(900);
    });
    cluster.pass(900_000);
    cluster.pass(50_000);
    (0..2).for_each(|rank| cluster.operate(id, STEP, report(Some(1), rank, None)).unwrap());
    cluster.clean_up_all();
    assert_eq!((cluster.job(id).attempt, cluster.record(id).restarts), (1, 1));
}

#[test]
fn a_job_that_never_reports_ends_at_its_limit() {
    let (mut cluster, id, _) = running(|spec| spec.time_limit = Some(TimeLimit::Seconds(10)));
    cluster.pass(5000);
    assert_eq!(cluster.phase(id), Some(Phase::Signal));
    cluster.pass(5000);
    cluster.clean_up_all();
    assert_eq!(
        (cluster.state(id), cluster.last_fault(id)),
        (StateCode::Timeout, Some(Fault::TimedOut))
    );
}
