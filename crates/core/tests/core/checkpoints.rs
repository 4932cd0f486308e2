//! Saving and restoring whole jobs.

use std::sync::atomic::{AtomicU64, Ordering};

use drover_core::{CheckpointCommand, Effect, NewJob, NodeCommand, StepStart};
use drover_model::*;

use crate::harness::*;

pub const VACATE: SaveSequel = SaveSequel::Vacate { by_uid: 0 };
pub const RESTART: CheckpointOperation = CheckpointOperation::Restart { same_nodes: false };

pub fn saved_by(method: SaveMethod, change: impl FnOnce(&mut JobSpec)) -> NewJob {
    batch(|spec| {
        spec.resources.nodes = Some(NodeCount::exactly(2));
        spec.checkpoint =
            Some(CheckpointSpec { method, interval: None, max_restarts: 2, series: Timestamp(0) });
        change(spec);
    })
}

pub fn running(change: impl FnOnce(&mut JobSpec)) -> (TestCluster, JobId) {
    let mut cluster = TestCluster::with_nodes(4);
    let id = cluster.submit(saved_by(SaveMethod::Transparent, change));
    (cluster, id)
}

fn moving(to: &str) -> SaveSequel {
    SaveSequel::Move { to: names(to), away: to.is_empty() }
}

impl TestCluster {
    pub fn operate(
        &mut self,
        id: JobId,
        step: Option<StepId>,
        operation: CheckpointOperation,
    ) -> Result<(), Refusal> {
        static REQUESTS: AtomicU64 = AtomicU64::new(1);
        let token =
            RequestToken(u128::from(REQUESTS.fetch_add(1, Ordering::Relaxed)).to_le_bytes());
        let result = self.core.operate_checkpoints(ROOT, token, (&id.into(), step), operation);
        self.commit();
        result.map(drop)
    }

    pub fn save(&mut self, id: JobId, sequel: SaveSequel) -> Result<(), Refusal> {
        self.operate(id, None, CheckpointOperation::Save { sequel, max_wait: None })
    }

    /// Until no node has anything left to answer.
    pub fn answer_all(&mut self) {
        let is_asked =
            |(_, node): &(&NodeName, &TestNode)| node.connected && !node.asked.is_empty();
        while let Some(name) = self.nodes.iter().find(is_asked).map(|(name, _)| name.clone()) {
            self.answer(&name, None);
        }
    }

    /// Nodes answer and clean up until the job is in that phase, or in none.
    pub fn reach(&mut self, id: JobId, phase: Option<Phase>) {
        for turn in 0..80 {
            if self.phase(id) == phase && self.state(id) != StateCode::Completing {
                return;
            }
            let name = format!("n{}", turn / 2 % 4 + 1);
            if turn % 2 == 0 { self.answer(&name, None) } else { self.clean_up(&name) }
        }
        panic!("stuck in {:?}", self.phase(id));
    }

    pub fn record(&self, id: JobId) -> &Checkpoints {
        &self.stored_checkpoints[&id]
    }

    pub fn phase(&self, id: JobId) -> Option<Phase> {
        self.record(id).activity.as_ref().map(|activity| activity.progress().phase)
    }

    pub fn images(&self, id: JobId) -> Vec<u32> {
        self.record(id).images.iter().map(|image| image.number).collect()
    }

    pub fn last_fault(&self, id: JobId) -> Option<Fault> {
        Some(self.record(id).verdicts.last()?.error.as_ref()?.fault)
    }

    /// How many lines have been written to jobs' standard error.
    pub fn notices(&self) -> usize {
        let is_notice =
            |effect: &&Effect| matches!(effect, Effect::Node(_, NodeCommand::Notify { .. }));
        self.effects.iter().filter(is_notice).count()
    }

    fn is_frozen(&self) -> bool {
        self.nodes.values().any(|node| !node.frozen.is_empty())
    }

    pub fn checkpoint(&mut self, id: JobId) {
        self.save(id, SaveSequel::Continue).unwrap();
        self.answer_all();
    }
}

#[test]
fn a_job_runs_on_while_its_images_are_flushed_and_two_are_kept() {
    let (mut cluster, id) = running(|_| {});
    cluster.save(id, SaveSequel::Continue).unwrap();
    cluster.reach(id, Some(Phase::Dump));
    cluster.answer("n1", None);
    assert!(cluster.nodes.values().take(2).all(|node| !node.frozen.is_empty()));
    assert_eq!(cluster.start_step(id, |_| {}), Ok(StepStart::Paused(id)));
    cluster.answer("n2", None);
    assert!(!cluster.is_frozen() && cluster.images(id).is_empty());
    cluster.answer_all();
    assert_eq!(cluster.record(id).images[0].bytes, 2000);
    cluster.checkpoint(id);
    cluster.checkpoint(id);
    assert_eq!((cluster.images(id), cluster.sealed.len()), (vec![2, 3], 2));
}

#[test]
fn an_order_to_prune_that_is_lost_with_a_node_or_the_controller_is_given_again() {
    let (mut cluster, id) = running(|_| {});
    (0..3).for_each(|_| cluster.checkpoint(id));
    cluster.sealed.extend([(id, 1)]);
    cluster.disconnect("n1");
    cluster.connect("n1");
    assert!(!cluster.sealed.contains(&(id, 1)));
    cluster.sealed.extend([(id, 1)]);
    cluster.restart_controller();
    ["n1", "n2"].into_iter().for_each(|name| cluster.connect(name));
    assert!(!cluster.sealed.contains(&(id, 1)) && cluster.sealed.len() == 2);
}

#[test]
fn a_failure_in_any_phase_leaves_the_job_running_and_the_last_checkpoint_whole() {
    for phase in [Phase::Freeze, Phase::Dump, Phase::Flush, Phase::Seal] {
        let (mut cluster, id) = running(|_| {});
        cluster.checkpoint(id);
        cluster.save(id, VACATE).unwrap();
        cluster.reach(id, Some(phase));
        cluster.answer("n1", Some(Fault::Storage));
        cluster.answer("n2", Some(Fault::Tool));
        assert_eq!(cluster.last_fault(id), Some(Fault::Storage), "{phase:?}");
        assert_eq!((cluster.state(id), cluster.images(id)), (StateCode::Running, vec![1]));
        assert!(!cluster.is_frozen() && cluster.sealed.contains(&(id, 1)));
    }
}

#[test]
fn a_migration_survives_a_controller_restart_in_every_phase() {
    use Phase::*;
    for phase in [Freeze, Dump, Flush, Seal, Restore, Resume] {
        let (mut cluster, id) = running(|_| {});
        cluster.start_step(id, |_| {}).unwrap();
        cluster.save(id, moving("")).unwrap();
        cluster.reach(id, Some(phase));
        cluster.restart_controller();
        for name in ["n1", "n2", "n3", "n4"] {
            cluster.node(name).asked.clear();
            cluster.connect(name);
        }
        cluster.reach(id, None);
        assert_eq!((cluster.job(id).attempt, &*cluster.layout(id)), (1, "n3:1 n4:1"), "{phase:?}");
        let mut steps =
            |name| Vec::from_iter(cluster.node(name).running.keys().map(|key| key.step));
        assert_eq!(steps("n3"), [StepId::Batch, StepId::Numbered(0)]);
        assert_eq!((steps("n4"), steps("n1")), (vec![StepId::Numbered(0)], vec![]));
    }
}

#[test]
fn a_restored_job_gets_its_uneven_shape_and_keeps_its_names_and_step_numbers() {
    let (mut cluster, id) = running(|spec| spec.resources.tasks = Some(5));
    cluster.submit(sized(|resources| resources.required_nodes = names("n3")));
    cluster.start_step(id, |spec| spec.overlap = true).unwrap();
    assert_eq!(cluster.layout(id), "n1:4 n2:1");
    let refusal = cluster.save(id, moving("n9")).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::UnknownNode);
    cluster.save(id, moving("n[2-4]")).unwrap();
    cluster.reach(id, Some(Phase::Resume));
    cluster.answer_all();
    assert_eq!(cluster.layout(id), "n2:4 n3:1");
    let second = cluster.start_step(id, |spec| spec.resources.required_nodes = names("n2"));
    let Ok(StepStart::Started(key)) = second else { panic!("{second:?}") };
    assert_eq!(key.step, StepId::Numbered(1));
    assert_eq!(&*cluster.core.step(key).unwrap().parts[0].node, "n3");
}

#[test]
fn no_signal_reaches_a_job_until_it_has_resumed() {
    let (mut cluster, id) = running(|_| {});
    cluster.save(id, moving("")).unwrap();
    let signal = JobAction::Signal { signal: 10, target: SignalTarget::Everything };
    for phase in [Phase::Restore, Phase::Resume] {
        cluster.reach(id, Some(phase));
        assert_eq!(cluster.try_act(ALICE, id, signal.clone()), Err(RefusalKind::Busy));
    }
    cluster.answer_all();
    cluster.act(id, signal);
}

#[test]
fn a_job_is_not_moved_when_it_has_nowhere_to_go() {
    let (mut cluster, id) = running(|spec| spec.resources.required_nodes = names("n[1-2]"));
    assert_eq!(cluster.save(id, moving("")).unwrap_err().kind, RefusalKind::ImpossibleRequest);
    cluster.change_node("n4", NodeChange::Drain { reason: "x".into() }).unwrap();
    assert!(cluster.save(id, moving("n[3-4]")).is_err());
    assert_eq!(cluster.record(id).last_number, 0);
}

#[test]
fn a_vacated_job_is_held_and_can_stick_to_its_nodes() {
    let (mut cluster, id) = running(|_| {});
    cluster.save(id, VACATE).unwrap();
    cluster.reach(id, None);
    assert_eq!(cluster.reason(id), WaitReason::Held(Hold::User));
    let other = cluster.submit(whole_node());
    cluster.operate(id, None, CheckpointOperation::Restart { same_nodes: true }).unwrap();
    assert_eq!(cluster.state(id), StateCode::Pending);
    cluster.finish(other, 0);
    assert_eq!((&*cluster.layout(id), cluster.phase(id)), ("n1:1 n2:1", Some(Phase::Restore)));
}

#[test]
fn the_time_limit_saves_and_requeues_until_the_restarts_run_out() {
    let (mut cluster, id) = running(|spec| spec.time_limit = Some(TimeLimit::Seconds(3600)));
    for attempt in 0..3 {
        assert_eq!(cluster.job(id).attempt, attempt);
        cluster.pass(3_584_000);
        assert_eq!(cluster.phase(id), None);
        cluster.pass(1000);
        assert_eq!(cluster.phase(id), Some(Phase::Freeze));
        cluster.reach(id, None);
    }
    cluster.pass(15_000);
    cluster.clean_up_all();
    assert_eq!((cluster.state(id), cluster.images(id)), (StateCode::Timeout, vec![2, 3]));
    cluster.pass(86_400_000);
    cluster.operate(id, None, RESTART).unwrap();
    assert_eq!(cluster.phase(id), Some(Phase::Restore));
}

#[test]
fn a_time_limit_that_cannot_save_ends_the_job_says_why_and_keeps_its_checkpoint() {
    for fault in [Fault::Disabled, Fault::Storage, Fault::TimedOut] {
        let (mut cluster, id) = running(|spec| spec.time_limit = Some(TimeLimit::Seconds(100)));
        cluster.checkpoint(id);
        if fault == Fault::Disabled {
            cluster.operate(id, None, CheckpointOperation::Disable).unwrap();
        }
        cluster.pass(85_000);
        if fault == Fault::Storage {
            ["n1", "n2"].into_iter().for_each(|name| cluster.answer(name, Some(fault)));
        }
        assert_eq!(cluster.state(id), StateCode::Running);
        cluster.pass(45_000);
        cluster.clean_up_all();
        assert_eq!((cluster.state(id), cluster.last_fault(id)), (StateCode::Timeout, Some(fault)));
        assert_eq!((cluster.images(id), cluster.notices()), (vec![1], 1));
        cluster.pass(86_400_000);
        cluster.operate(id, None, RESTART).unwrap();
    }
}

#[test]
fn max_wait_survives_a_restart_and_ends_only_a_vacating_job() {
    for (sequel, state) in
        [(SaveSequel::Continue, StateCode::Running), (VACATE, StateCode::Cancelled)]
    {
        let (mut cluster, id) = running(|_| {});
        cluster.checkpoint(id);
        cluster.operate(id, None, CheckpointOperation::Save { sequel, max_wait: Some(5) }).unwrap();
        cluster.restart_controller();
        cluster.pass(4999);
        assert_eq!(cluster.phase(id), Some(Phase::Freeze));
        cluster.pass(1);
        ["n1", "n2"].into_iter().for_each(|name| cluster.connect(name));
        cluster.answer_all();
        cluster.clean_up_all();
        assert_eq!((cluster.state(id), cluster.images(id)), (state, vec![1]));
        assert!(cluster.last_fault(id) == Some(Fault::TimedOut) && !cluster.is_frozen());
        if state == StateCode::Cancelled {
            cluster.pass(86_400_000);
            cluster.operate(id, None, RESTART).unwrap();
            cluster.answer_all();
            cluster.act(id, JobAction::Cancel);
            cluster.clean_up_all();
            cluster.pass(300_000);
            assert!(cluster.sealed.is_empty(), "a job that was meant to be cancelled is not kept");
        }
    }
}

#[test]
fn disabling_nests_never_goes_below_zero_and_ends_with_its_step() {
    use CheckpointOperation::{Disable, Enable};
    let (mut cluster, id) = running(|_| {});
    for operation in [Enable, Disable, Disable, Enable] {
        cluster.operate(id, None, operation).unwrap();
    }
    cluster.restart_controller();
    ["n1", "n2"].into_iter().for_each(|name| cluster.connect(name));
    assert!(cluster.save(id, VACATE).unwrap_err().detail.contains("disabled"));
    cluster.operate(id, None, Enable).unwrap();
    let Ok(StepStart::Started(key)) = cluster.start_step(id, |_| {}) else { panic!() };
    let save = CheckpointOperation::Save { sequel: VACATE, max_wait: None };
    assert!(cluster.operate(id, Some(key.step), save).unwrap_err().detail.contains("whole jobs"));
    cluster.operate(id, Some(key.step), Disable).unwrap();
    assert!(cluster.save(id, VACATE).is_err());
    ["n1", "n2"].into_iter().for_each(|name| cluster.exit_on(name, key, Exit::SUCCESS));
    cluster.save(id, VACATE).unwrap();
    assert_eq!(cluster.operate(id, None, Disable).unwrap_err().kind, RefusalKind::Busy);
}

#[test]
fn a_job_that_keeps_saving_outlives_any_number_of_lost_nodes() {
    let (mut cluster, id) = running(|spec| spec.checkpoint.as_mut().unwrap().interval = Some(60));
    for number in 1..9 {
        cluster.pass(60_000);
        cluster.answer_all();
        cluster.disconnect("n2");
        cluster.pass(1000);
        assert_eq!(cluster.job(id).attempt, number - 1, "silence proves nothing");
        cluster.reboot("n2");
        cluster.connect("n2");
        cluster.clean_up_all();
        assert_eq!(cluster.record(id).activity.as_ref().unwrap().progress().number, number);
        cluster.answer_all();
    }
}

#[test]
fn a_damaged_image_holds_the_job_until_someone_discards_it() {
    let (mut cluster, id) = running(|_| {});
    cluster.checkpoint(id);
    cluster.save(id, SaveSequel::Requeue { by_uid: 0 }).unwrap();
    cluster.reach(id, Some(Phase::Restore));
    cluster.answer("n1", None);
    cluster.answer("n2", Some(Fault::Damaged));
    cluster.clean_up_all();
    assert_eq!(cluster.reason(id), WaitReason::Held(Hold::Requeue));
    assert_eq!(cluster.record(id).restore_error.as_ref().unwrap().node, Some("n2".into()));
    cluster.operate(id, None, CheckpointOperation::Discard(2)).unwrap();
    cluster.operate(id, None, RESTART).unwrap();
    assert_eq!(cluster.record(id).activity.as_ref().unwrap().progress().number, 1);
}

#[test]
fn a_completed_job_is_requeued_from_the_start_and_its_images_go_with_it() {
    let (mut cluster, id) = running(|_| {});
    cluster.checkpoint(id);
    cluster.finish(id, 0);
    assert_eq!(cluster.save(id, VACATE).unwrap_err().kind, RefusalKind::JobFinished);
    cluster.act(id, JobAction::Requeue { hold: false });
    cluster.pass(2000);
    assert_eq!((cluster.state(id), cluster.phase(id)), (StateCode::Running, None));
    cluster.checkpoint(id);
    cluster.finish(id, 0);
    cluster.pass(300_000);
    cluster.commit();
    assert!(cluster.sealed.is_empty() && cluster.stored_checkpoints.is_empty());
}

#[test]
fn a_repeated_request_begins_no_second_save() {
    let (mut cluster, id) = running(|_| {});
    for _ in 0..2 {
        let save = CheckpointOperation::Save { sequel: moving(""), max_wait: None };
        let begun = cluster.core.operate_checkpoints(
            ALICE,
            RequestToken([0; 16]),
            (&id.into(), None),
            save,
        );
        assert_eq!(begun, Ok((id, Some(1))));
        cluster.commit();
        cluster.reach(id, None);
    }
    let freezes = cluster.effects.iter().filter(|effect| {
        matches!(
            effect,
            Effect::Node(_, NodeCommand::Checkpoint { command: CheckpointCommand::Freeze(_), .. })
        )
    });
    assert_eq!(freezes.count(), 2, "one for each node");
}

#[test]
fn only_nodes_with_criu_get_such_jobs_and_with_too_few_the_job_is_refused() {
    let mut cluster = TestCluster::with_nodes(3);
    let lose_criu = |cluster: &mut TestCluster, name| {
        cluster.node(name).facts.as_mut().unwrap().checkpoint_obstacle = Some("no criu".into());
        cluster.connect(name);
    };
    lose_criu(&mut cluster, "n1");
    let job = || saved_by(SaveMethod::Transparent, |_| {});
    let id = cluster.submit(job());
    assert_eq!(cluster.layout(id), "n2:1 n3:1");
    lose_criu(&mut cluster, "n2");
    let detail = cluster.try_submit(ALICE, job()).unwrap_err().detail;
    assert!(detail.contains("no criu") && detail.contains("--checkpoint-signal"), "{detail}");
}
