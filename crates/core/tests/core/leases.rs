use drover_model::*;

use crate::harness::*;

fn lose(cluster: &mut TestCluster, node: &str) {
    cluster.disconnect(node);
    cluster.core.node_lost(&node.into());
    cluster.commit();
}

#[test]
fn lost_node_takes_no_work_until_its_stale_jobs_are_gone() {
    let mut cluster = TestCluster::with_nodes(1);
    let (again, once) =
        (cluster.submit(batch(|_| ())), cluster.submit(batch(|spec| spec.requeue = Some(false))));
    lose(&mut cluster, "n1");
    cluster.pass(10_000);
    assert_eq!(
        (cluster.reason(again), cluster.state(once)),
        (WaitReason::NodesUnavailable(names("n1")), StateCode::NodeFail)
    );
    cluster.connect("n1");
    assert_eq!((cluster.node("n1").ending.len(), cluster.state(again)), (2, StateCode::Pending));
    cluster.clean_up("n1");
    assert_eq!((cluster.state(again), cluster.job(again).attempt), (StateCode::Running, 1));
}

#[test]
fn drained_node_that_was_lost_is_still_drained_when_it_returns() {
    let mut cluster = TestCluster::with_nodes(1);
    cluster.change_node("n1", NodeChange::Drain { reason: "fan".into() }).unwrap();
    lose(&mut cluster, "n1");
    cluster.connect("n1");
    assert_eq!(
        cluster.core.node(&"n1".into()).unwrap().outage.as_ref().unwrap().reason,
        "fan".into()
    );
}

#[test]
fn node_that_is_set_down_and_then_falls_silent_keeps_its_job_until_it_is_given_up() {
    let mut cluster = TestCluster::with_nodes(2);
    let job = cluster.submit(whole_node());
    cluster.change_node("n1", NodeChange::Down { reason: "fan".into() }).unwrap();
    cluster.disconnect("n1");
    cluster.pass(10_000);
    assert_eq!((cluster.state(job), cluster.job(job).attempt), (StateCode::Completing, 0));
    assert!(cluster.core.leases().any(|(node, _)| **node == *"n1"));
    lose(&mut cluster, "n1");
    cluster.pass(10_000);
    assert_eq!((cluster.state(job), cluster.job(job).attempt), (StateCode::Running, 1));
}

#[test]
fn pause_that_two_nodes_report_is_credited_once_and_the_limit_waits_for_both() {
    let mut cluster = TestCluster::with_nodes(2);
    let job = cluster.submit(batch(|spec| {
        (spec.time_limit, spec.resources.nodes) =
            (Some(TimeLimit::Seconds(400)), Some(NodeCount::exactly(2)))
    }));
    cluster.restart_controller();
    cluster.pass(1_000_000);
    for node in ["n1", "n2"] {
        cluster.node(node).lapsed_millis = 700_000;
        cluster.connect(node);
    }
    cluster.pass(99_999);
    assert_eq!(cluster.state(job), StateCode::Running);
    cluster.pass(1);
    assert_eq!(cluster.state(job), StateCode::Completing);
}

#[test]
fn job_that_may_not_be_frozen_is_not_started_again_by_itself() {
    let mut cluster = TestCluster::with_nodes(2);
    let unleased = cluster.submit(whole_node());
    let made_requeueable = cluster.submit(batch(|spec| spec.requeue = Some(false)));
    cluster.act(made_requeueable, JobAction::Update(vec![JobChange::Requeue(true)]));
    lose(&mut cluster, "n2");
    cluster.core.lift_leases();
    cluster.commit();
    cluster.restart_controller();
    lose(&mut cluster, "n1");
    assert_eq!(
        [cluster.reason(unleased), cluster.reason(made_requeueable)],
        [const { WaitReason::Held(Hold::Requeue) }; 2]
    );
}

#[test]
fn shortened_lease_is_trusted_only_once_the_node_holds_it() {
    let mut cluster = TestCluster::with_nodes(1);
    cluster.core.reconfigure(Settings { lease: 10, ..Settings::default() });
    for holds in [300, 10] {
        cluster
            .core
            .heartbeat(&"n1".into(), Heartbeat { holds: Some(holds), ..Heartbeat::default() });
        assert_eq!(cluster.core.leases().next().unwrap().1, holds);
    }
}

#[test]
fn failed_prolog_drains_the_node_and_holds_the_job() {
    let mut cluster = TestCluster::with_nodes(2);
    let job = cluster.submit(batch(|_| ()));
    cluster.core.prolog_failed(&"n1".into(), cluster.job(job).run_id(), "Prolog error".into());
    cluster.commit();
    cluster.clean_up("n1");
    assert_eq!(cluster.reason(job), WaitReason::Held(Hold::Requeue));
    assert_eq!(
        cluster.core.node(&"n1".into()).unwrap().outage.as_ref().unwrap().kind,
        OutageKind::Drain
    );
}
