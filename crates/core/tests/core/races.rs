//! Orders and reports that are lost, or that cross on their way.

use drover_core::{Effect, NodeCommand};
use drover_model::*;

use crate::backfill::job;
use crate::checkpoints::running;
use crate::harness::*;
use crate::preemption::{tiered, urgent};

#[test]
fn a_job_whose_script_is_cancelled_before_its_launch_arrives_still_frees_its_node() {
    let mut cluster = TestCluster::with_nodes(1);
    cluster.node("n1").connected = false;
    let id = cluster.submit(batch(|_| ()));
    cluster.act(id, JobAction::CancelStep(StepId::Batch));
    cluster.node("n1").connected = true;
    let script = StepKey { run: cluster.job(id).run_id(), step: StepId::Batch };
    cluster.core.step_ended(&"n1".into(), script, PartResult::default());
    cluster.commit();
    cluster.clean_up("n1");
    assert_eq!(cluster.state(id), StateCode::Cancelled);
}

#[test]
fn a_rebooted_node_gets_no_launch_or_lease_that_was_meant_for_its_last_boot() {
    let (mut cluster, name) = (TestCluster::with_nodes(1), NodeName::from("n1"));
    let id = cluster.submit(batch(|_| ()));
    cluster.core.start_step(ROOT, &id.into(), &StepSpec::default(), PayloadRef::default()).unwrap();
    cluster.core.heartbeat(&name, Heartbeat { clock: 1 << 40, ..Heartbeat::default() });
    let facts = NodeFacts { boot_id: "next".into(), ..cluster.node("n1").facts.clone().unwrap() };
    cluster.core.node_connected(&name, facts, &[], &[]).unwrap();
    let effects = cluster.core.take_outbox().effects;
    assert!(matches!(effects[..], [Effect::Node(_, NodeCommand::EndRun { .. })]), "{effects:?}");
}

#[test]
fn a_longer_lease_that_is_still_on_its_way_counts_after_the_setting_is_put_back() {
    let mut cluster = TestCluster::with_nodes(1);
    for (lease, clock, waited_for) in [(900, 0, 900), (300, 1000, 900), (300, 900_000, 300)] {
        cluster.core.reconfigure(Settings { lease, ..Settings::default() });
        cluster
            .core
            .heartbeat(&"n1".into(), Heartbeat { clock, holds: Some(300), lapsed_millis: 0 });
        assert_eq!(cluster.core.leases().next().unwrap().1, waited_for);
    }
}

#[test]
fn a_job_that_carried_on_without_an_unleased_node_is_not_started_again_by_itself() {
    for (is_lifted, hold) in [(true, Some(Hold::Requeue)), (false, None)] {
        let mut cluster = TestCluster::with_nodes(2);
        let id = cluster.submit(batch(|spec| {
            (spec.resources.nodes, spec.survive_node_failure) = (Some(NodeCount::exactly(2)), true)
        }));
        if is_lifted {
            cluster.core.lift_leases();
        }
        cluster.disconnect("n2");
        cluster.core.node_lost(&"n2".into());
        cluster.reboot("n1");
        cluster.connect("n1");
        assert_eq!(cluster.job(id).waiting().unwrap().hold, hold);
    }
}

#[test]
fn a_forgotten_jobs_images_are_ordered_removed_until_a_node_says_that_they_are() {
    let (mut cluster, id) = running(|_| {});
    cluster.checkpoint(id);
    cluster.finish(id, 0);
    cluster.node("n1").connected = false;
    cluster.pass(300_000);
    cluster.restart_controller();
    cluster.effects.clear();
    cluster.connect("n2");
    let is_removal = |effect: &Effect| {
        matches!(effect, Effect::Node(_, NodeCommand::Checkpoint { number: EVERY_IMAGE, .. }))
    };
    assert!(cluster.effects.iter().any(is_removal) && cluster.stored_checkpoints.is_empty());
}

#[test]
fn a_victim_stays_suspended_while_its_preemptor_waits_for_another_job_to_clean_up() {
    for policy in SchedulingPolicy::ALL {
        let mut cluster = tiered(2, PreemptMode::Suspend, 0);
        let mut settings = cluster.core.settings().clone();
        settings.scheduling.policy = policy;
        cluster.core.reconfigure(settings);
        let (ending, victim) = (cluster.submit(urgent(4)), cluster.submit(job(4, 600)));
        cluster.act(ending, JobAction::Cancel);
        let wide = cluster.submit(urgent(8));
        cluster.pass(5000);
        assert_eq!(
            (cluster.state(victim), cluster.notices()),
            (StateCode::Suspended, 1),
            "{policy:?}"
        );
        cluster.clean_up_all();
        assert_eq!(cluster.state(wide), StateCode::Running);
    }
}
