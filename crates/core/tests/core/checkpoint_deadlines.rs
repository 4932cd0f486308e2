//! Saves and restores that must be over by some time: a limit, an eviction, or their own.

use drover_core::{CheckpointCommand, Effect, NodeCommand};
use drover_model::*;

use crate::checkpoints::{RESTART, VACATE, running};
use crate::harness::*;

fn fail_phase(cluster: &mut TestCluster, fault: Fault) {
    ["n1", "n2"].into_iter().for_each(|name| cluster.answer(name, Some(fault)));
}

fn evict(cluster: &mut TestCluster, id: JobId) {
    cluster.core.save_and_requeue(id, 30, Outcome::Requeued, Outcome::TimedOut, None);
    cluster.commit();
}

#[test]
fn a_save_for_the_time_limit_is_tried_again_while_time_remains() {
    let (mut cluster, id) = running(|spec| spec.time_limit = Some(TimeLimit::Seconds(100)));
    cluster.pass(85_000);
    fail_phase(&mut cluster, Fault::Unsupported);
    cluster.operate(id, None, CheckpointOperation::Disable).unwrap();
    cluster.pass(5000);
    assert_eq!(cluster.phase(id), None);
    cluster.operate(id, None, CheckpointOperation::Enable).unwrap();
    fail_phase(&mut cluster, Fault::Storage);
    assert_eq!(cluster.phase(id), None, "there is a pause between tries");
    cluster.pass(2000);
    cluster.reach(id, None);
    assert_eq!((cluster.job(id).attempt, cluster.images(id)), (1, vec![3]));
    assert_eq!((cluster.record(id).restarts, cluster.notices()), (1, 0));
}

#[test]
fn saves_that_keep_failing_do_not_put_off_the_time_limit() {
    let (mut cluster, id) = running(|spec| spec.time_limit = Some(TimeLimit::Seconds(100)));
    for _ in 0..100 {
        assert_eq!(cluster.state(id), StateCode::Running);
        fail_phase(&mut cluster, Fault::Storage);
        cluster.pass(1000);
    }
    cluster.clean_up_all();
    assert_eq!((cluster.state(id), cluster.notices()), (StateCode::Timeout, 1));
    assert!(cluster.record(id).last_number > 5);
}

#[test]
fn an_eviction_saves_and_requeues_without_using_up_restarts() {
    let (mut cluster, id) = running(|_| {});
    for attempt in 1..6 {
        evict(&mut cluster, id);
        fail_phase(&mut cluster, Fault::Tool);
        cluster.pass(2000);
        cluster.reach(id, None);
        assert_eq!((cluster.job(id).attempt, cluster.record(id).restarts), (attempt, 0));
        assert!(!cluster.core.is_being_evicted(id));
    }
    assert_eq!(cluster.notices(), 0);
}

#[test]
fn an_eviction_that_comes_late_still_gets_the_time_that_a_save_takes() {
    let (mut cluster, id) = running(|_| {});
    cluster.core.save_and_requeue(id, 1, Outcome::Requeued, Outcome::TimedOut, None);
    cluster.commit();
    cluster.pass(9000);
    cluster.reach(id, None);
    assert_eq!((cluster.job(id).attempt, cluster.images(id)), (1, vec![1]));
}

#[test]
fn an_eviction_uses_a_save_under_way_unless_the_job_has_run_on_since() {
    for (phase, images) in [(Phase::Dump, vec![1]), (Phase::Flush, vec![1, 2])] {
        let (mut cluster, id) = running(|_| {});
        cluster.save(id, SaveSequel::Continue).unwrap();
        cluster.reach(id, Some(phase));
        evict(&mut cluster, id);
        cluster.reach(id, None);
        assert_eq!((cluster.job(id).attempt, cluster.images(id)), (1, images));
    }
}

#[test]
fn an_eviction_that_cannot_save_ends_the_job_on_time_and_keeps_its_checkpoint() {
    for fault in [Fault::Disabled, Fault::Storage, Fault::TimedOut] {
        let (mut cluster, id) = running(|_| {});
        cluster.checkpoint(id);
        if fault == Fault::Disabled {
            cluster.operate(id, None, CheckpointOperation::Disable).unwrap();
        }
        evict(&mut cluster, id);
        if fault == Fault::Storage {
            fail_phase(&mut cluster, fault);
        }
        cluster.restart_controller();
        ["n1", "n2"].into_iter().for_each(|name| cluster.connect(name));
        cluster.pass(29_999);
        evict(&mut cluster, id);
        assert_eq!(cluster.state(id), StateCode::Running);
        cluster.pass(1);
        cluster.clean_up_all();
        assert_eq!((cluster.state(id), cluster.last_fault(id)), (StateCode::Timeout, Some(fault)));
        assert_eq!((cluster.images(id), cluster.notices()), (vec![1], 1));
    }
}

#[test]
fn a_restore_that_hangs_is_given_up_and_its_node_named() {
    let (mut cluster, id) = running(|_| {});
    cluster.save(id, SaveSequel::Requeue { by_uid: 0 }).unwrap();
    cluster.reach(id, Some(Phase::Restore));
    cluster.answer("n1", None);
    cluster.pass(599_999);
    assert_eq!(cluster.phase(id), Some(Phase::Restore));
    cluster.pass(1);
    cluster.clean_up_all();
    assert_eq!(cluster.reason(id), WaitReason::Held(Hold::Requeue));
    let error = cluster.record(id).restore_error.clone().unwrap();
    assert_eq!((error.fault, error.node), (Fault::TimedOut, Some("n2".into())));
}

#[test]
fn a_restore_is_told_the_outputs_of_the_jobs_that_have_run_since_the_save() {
    let (mut cluster, id) = running(|_| {});
    let writing = |name: &str| batch(|spec| spec.stdout = Some(name.into()));
    let before = cluster.submit(writing("/before"));
    cluster.finish(before, 0);
    cluster.pass(1000);
    cluster.save(id, VACATE).unwrap();
    cluster.reach(id, None);
    let since = cluster.submit(writing("/since"));
    cluster.finish(since, 0);
    cluster.submit(writing("/now"));
    cluster.submit(writing("/own-%j"));
    cluster.operate(id, None, RESTART).unwrap();
    let told = cluster.effects.iter().find_map(|effect| match effect {
        Effect::Node(
            _,
            NodeCommand::Checkpoint {
                command: CheckpointCommand::Restore { others_outputs, .. },
                ..
            },
        ) => Some(others_outputs.clone()),
        _ => None,
    });
    assert_eq!(told, Some(vec!["/now".into(), "/since".into()]));
}
