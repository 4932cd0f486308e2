use drover_core::{Effect, NewJob, NodeCommand};
use drover_model::*;

use crate::harness::*;

fn limited(seconds: u64) -> NewJob {
    batch(|spec| spec.time_limit = Some(TimeLimit::Seconds(seconds)))
}

fn signals(cluster: &TestCluster) -> usize {
    cluster
        .effects
        .iter()
        .filter(|effect| matches!(effect, Effect::Node(_, NodeCommand::Signal { .. })))
        .count()
}

fn mails(cluster: &TestCluster) -> Vec<MailEvent> {
    let event = |effect: &Effect| match effect {
        Effect::Mail { event, .. } => Some(*event),
        Effect::Node(..) => None,
    };
    cluster.effects.iter().filter_map(event).collect()
}

#[test]
fn cancelled_job_keeps_its_node_until_cleanup_ends() {
    let mut cluster = TestCluster::with_nodes(1);
    let (first, second) = (cluster.submit(whole_node()), cluster.submit(whole_node()));
    cluster.act(first, JobAction::Cancel);
    assert_eq!(
        [cluster.state(first), cluster.state(second)],
        [StateCode::Completing, StateCode::Pending]
    );
    cluster.clean_up("n1");
    assert_eq!(
        [cluster.state(first), cluster.state(second)],
        [StateCode::Cancelled, StateCode::Running]
    );
}

#[test]
fn limit_and_warning_are_on_time_and_a_pause_is_not_charged() {
    let mut cluster = TestCluster::with_nodes(1);
    let mut job = limited(90);
    job.spec.warning = Some(Warning { signal: 10, seconds: 30, batch_only: true });
    let job = cluster.submit(job);
    cluster.act(job, JobAction::Suspend);
    cluster.pass(500_000);
    cluster.act(job, JobAction::Resume);
    cluster.pass(59_999);
    assert_eq!(signals(&cluster), 0);
    cluster.pass(1);
    assert_eq!(signals(&cluster), 1);
    cluster.pass(29_999);
    assert_eq!(cluster.state(job), StateCode::Running);
    cluster.pass(1);
    cluster.clean_up("n1");
    assert_eq!(
        (cluster.state(job), cluster.job(job).elapsed(cluster.now)),
        (StateCode::Timeout, 90)
    );
}

#[test]
fn job_that_ended_in_time_while_the_controller_was_down_did_not_time_out() {
    let mut cluster = TestCluster::with_nodes(1);
    let job = cluster.submit(limited(60));
    cluster.restart_controller();
    cluster.pass(10_000);
    cluster.finish(job, 3);
    cluster.pass(100_000);
    cluster.connect("n1");
    let job = cluster.job(job);
    assert_eq!(
        (job.code(), job.ending().unwrap().exit, job.elapsed(cluster.now)),
        (StateCode::Failed, Exit::Code(3), 10)
    );
}

#[test]
fn requeued_job_waits_two_seconds_and_keeps_each_attempt() {
    let mut cluster = TestCluster::with_nodes(1);
    let job = cluster.submit(batch(|_| ()));
    cluster.act(job, JobAction::Requeue { hold: false });
    cluster.clean_up("n1");
    cluster.pass(1999);
    assert_eq!(cluster.reason(job), WaitReason::BeginTime);
    cluster.pass(1);
    let attempts: Vec<_> = cluster.stored_jobs.values().map(Job::code).collect();
    assert_eq!(attempts, [StateCode::Requeued, StateCode::Running]);
}

#[test]
fn reboot_requeues_batch_jobs_and_fails_those_that_forbid_it() {
    let mut cluster = TestCluster::with_nodes(1);
    let (again, once) =
        (cluster.submit(batch(|_| ())), cluster.submit(batch(|spec| spec.requeue = Some(false))));
    cluster.reboot("n1");
    assert_eq!(cluster.state(again), StateCode::Running);
    cluster.connect("n1");
    assert_eq!(
        [cluster.state(again), cluster.state(once)],
        [StateCode::Pending, StateCode::NodeFail]
    );
}

#[test]
fn launch_that_never_reached_its_node_is_sent_again() {
    let mut cluster = TestCluster::with_nodes(1);
    cluster.node("n1").connected = false;
    cluster.submit(batch(|_| ()));
    cluster.restart_controller();
    cluster.connect("n1");
    assert_eq!(cluster.node("n1").running.len(), 1);
}

#[test]
fn unkillable_process_drains_its_node() {
    let mut cluster = TestCluster::with_nodes(1);
    cluster.core.node_unhealthy(&"n1".into(), "pid 7 (dd) will not die".into());
    let job = cluster.submit(batch(|_| ()));
    assert_eq!(cluster.reason(job), WaitReason::NodesUnavailable(names("n1")));
    assert_eq!(
        cluster.core.node(&"n1".into()).unwrap().outage.as_ref().unwrap().reason,
        "pid 7 (dd) will not die".into()
    );
}

#[test]
fn job_that_can_no_longer_meet_its_deadline_is_removed() {
    let mut cluster = TestCluster::with_nodes(1);
    let mut job = NewJob { hold: true, ..limited(60) };
    job.spec.deadline = Some(cluster.now.plus_seconds(100));
    let job = cluster.submit(job);
    cluster.pass(40_000);
    assert_eq!(cluster.state(job), StateCode::Pending);
    cluster.pass(1);
    assert_eq!(cluster.state(job), StateCode::Deadline);
}

#[test]
fn users_control_only_their_own_jobs_and_cannot_help_themselves() {
    let mut cluster = TestCluster::with_nodes(1);
    let job = cluster.submit(NewJob { hold: true, ..limited(60) });
    let update = |change| JobAction::Update(vec![change]);
    let denied = Err(RefusalKind::PermissionDenied);
    assert_eq!(cluster.try_act(BOB, job, JobAction::Cancel), denied);
    assert_eq!(
        cluster.try_act(ALICE, job, update(JobChange::TimeLimit(TimeLimit::Unlimited))),
        denied
    );
    assert_eq!(cluster.try_act(ALICE, job, update(JobChange::Nice(-5))), denied);
    assert_eq!(
        cluster.try_act(ALICE, job, update(JobChange::TimeLimit(TimeLimit::Seconds(30)))),
        Ok(())
    );
    cluster.act(job, JobAction::Hold { as_user: false });
    assert_eq!(cluster.try_act(ALICE, job, JobAction::Release), denied);
    assert_eq!(cluster.try_act(ALICE, job, update(JobChange::Priority(5))), denied);
}

#[test]
fn refused_update_changes_nothing() {
    let mut cluster = TestCluster::with_nodes(1);
    let job = cluster.submit(NewJob { hold: true, ..batch(|_| ()) });
    let before = cluster.job(job);
    let changes = vec![JobChange::Name("new".into()), JobChange::CpusPerTask(5)];
    assert_eq!(
        cluster.try_act(ALICE, job, JobAction::Update(changes)),
        Err(RefusalKind::ImpossibleRequest)
    );
    assert_eq!(cluster.job(job), before);
}

#[test]
fn array_of_a_million_is_one_record_and_obeys_its_throttle() {
    let mut cluster = TestCluster::with_nodes(2);
    let mut job = array("0-999999", batch(|_| ()));
    job.array.as_mut().unwrap().throttle = Some(3);
    let job = cluster.submit(job);
    assert_eq!((cluster.core.jobs().count(), cluster.core.job_counts()), (4, (999_997, 3)));
    assert_eq!(cluster.reason(job), WaitReason::ArrayThrottle);
    cluster.act(job, JobAction::Update(vec![JobChange::ArrayThrottle(Some(5))]));
    assert_eq!(cluster.core.job_counts(), (999_995, 5));
}

#[test]
fn array_sends_one_mail_at_its_start_and_one_at_its_end() {
    let mut cluster = TestCluster::with_nodes(1);
    let job = cluster.submit(array(
        "1-2",
        batch(|spec| spec.mail = vec![MailEvent::Begin, MailEvent::End, MailEvent::Fail]),
    ));
    cluster.finish(cluster.task(job, 1).id, 1);
    assert_eq!(mails(&cluster), [MailEvent::Begin]);
    cluster.finish(cluster.task(job, 2).id, 0);
    assert_eq!(mails(&cluster), [MailEvent::Begin, MailEvent::Fail]);
}

#[test]
fn mail_address_cannot_be_an_option_a_file_or_a_pipe() {
    let mut cluster = TestCluster::with_nodes(1);
    for address in ["-oQ/tmp", "/etc/passwd", "|sh", "a@b,-x", "a@b\nBcc: c"] {
        let job = batch(|spec| {
            (spec.mail, spec.mail_user) = (vec![MailEvent::End], Some(address.into()))
        });
        assert_eq!(
            cluster.try_submit(ALICE, job).unwrap_err().kind,
            RefusalKind::InvalidRequest,
            "{address}"
        );
    }
}

#[test]
fn suspended_job_takes_its_cpus_back_to_end() {
    let mut cluster = TestCluster::with_nodes(1);
    let first = cluster.submit(whole_node());
    cluster.act(first, JobAction::Suspend);
    cluster.act(first, JobAction::Cancel);
    let second = cluster.submit(whole_node());
    assert_eq!(cluster.state(second), StateCode::Pending);
    cluster.clean_up("n1");
    assert_eq!(cluster.state(second), StateCode::Running);
}

#[test]
fn suspended_job_lends_its_cpus_but_not_its_memory() {
    let mut cluster = TestCluster::with_nodes(1);
    let (first, urgent, third) =
        (cluster.submit(whole_node()), cluster.submit(whole_node()), cluster.submit(whole_node()));
    cluster.act(first, JobAction::Suspend);
    cluster.act(urgent, JobAction::Suspend);
    assert_eq!(cluster.reason(third), WaitReason::Resources);
    cluster.act(first, JobAction::Resume);
    cluster.act(urgent, JobAction::Resume);
    cluster.finish(urgent, 0);
    assert_eq!(cluster.state(third), StateCode::Pending);
}
