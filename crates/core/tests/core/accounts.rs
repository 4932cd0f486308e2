//! Associations, limits, priorities and fair share.

use drover_core::{Caller, NewJob};
use drover_model::AccountSetting as Set;
use drover_model::LimitScope::{Group, Job as EachJob, User as EachUser};
use drover_model::*;

use crate::harness::*;

pub fn account(name: &str) -> Subject {
    Subject::Account(name.into())
}

pub fn member(user: &str, account: &str) -> Subject {
    Subject::User { account: account.into(), user: user.into() }
}

pub fn qos(name: &str) -> Subject {
    Subject::Qos(name.into())
}

pub fn limit(scope: LimitScope, measure: Measure, bound: u64) -> Set {
    Set::Limit(LimitKind { scope, measure }, Some(bound))
}

impl TestCluster {
    /// Alice is in physics and Bob in chemistry, both beneath science.
    pub fn with_accounts(nodes: u32) -> Self {
        let mut cluster = Self::with_nodes(nodes);
        cluster.add(&[account("science"), account("physics"), account("chemistry")]);
        cluster.add(&[member("alice", "physics"), member("bob", "chemistry")]);
        for name in ["physics", "chemistry"] {
            cluster.set(account(name), Set::Parent("science".into()));
        }
        cluster
    }

    fn try_change(&mut self, changes: &[AccountChange]) -> Result<(), Refusal> {
        let result = self.core.change_accounts(ROOT, changes);
        self.commit();
        result
    }

    pub fn add(&mut self, subjects: &[Subject]) {
        let changes: Vec<_> = subjects.iter().cloned().map(AccountChange::Add).collect();
        self.try_change(&changes).unwrap();
    }

    pub fn set(&mut self, subject: Subject, setting: Set) {
        self.try_change(&[AccountChange::Set(subject, setting)]).unwrap();
    }

    pub fn submit_as(&mut self, caller: Caller, mut job: NewJob) -> Result<JobId, Refusal> {
        job.owner.name = if caller.uid == ALICE.uid { "alice" } else { "bob" }.into();
        self.try_submit(caller, job)
    }

    fn limit_of(&self, id: JobId) -> LimitReached {
        match self.reason(id) {
            WaitReason::Limit(reached) => *reached,
            reason => panic!("job {id} waits for {reason:?}"),
        }
    }

    fn share_of(&self, subject: &Subject) -> Share {
        self.core.shares().into_iter().find(|share| share.subject == *subject).unwrap()
    }

    fn cpu_seconds(&self, subject: &Subject) -> f64 {
        self.share_of(subject).spent.of(Tres::Cpus).round()
    }

    fn set_priorities(&mut self, change: impl FnOnce(&mut PrioritySettings)) {
        let mut settings = self.core.settings().clone();
        change(&mut settings.priority);
        self.core.reconfigure(settings);
    }
}

fn cpus(count: u32) -> NewJob {
    sized(|resources| resources.tasks = Some(count))
}

fn in_qos(name: &str, mut job: NewJob) -> NewJob {
    job.spec.qos = Some(name.into());
    job
}

#[test]
fn an_account_is_a_label_until_one_is_set_up() {
    let named = |name: &str| batch(|spec| spec.account = Some(name.into()));
    let mut cluster = TestCluster::with_nodes(1);
    let labelled = cluster.submit_as(ALICE, in_qos("Any", named("Anything"))).unwrap();
    assert_eq!(cluster.job(labelled).spec.account, Some("Anything".into()));

    cluster.add(&[account("physics"), account("other"), member("alice", "physics")]);
    for (caller, job) in [(ALICE, named("other")), (ALICE, named("none")), (BOB, cpus(1))] {
        assert_eq!(cluster.submit_as(caller, job).unwrap_err().kind, RefusalKind::InvalidAccount);
    }
    for job in [named("PHYSICS"), cpus(1)] {
        let id = cluster.submit_as(ALICE, job).unwrap();
        assert_eq!(cluster.job(id).spec.account, Some("physics".into()));
    }
    cluster.finish(labelled, 0);
}

#[test]
fn a_user_cannot_reach_a_qos_or_an_account_by_updating_a_job() {
    let mut cluster = TestCluster::with_accounts(1);
    cluster.add(&[qos("high")]);
    let refusal = cluster.submit_as(ALICE, in_qos("high", cpus(1))).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::InvalidQos);
    let held = cluster.submit_as(ALICE, NewJob { hold: true, ..cpus(1) }).unwrap();
    let to_high = JobAction::Update(vec![JobChange::Qos(Some("high".into()))]);
    assert_eq!(cluster.try_act(ALICE, held, to_high.clone()), Err(RefusalKind::InvalidQos));
    let elsewhere = JobAction::Update(vec![JobChange::Account(Some("chemistry".into()))]);
    assert_eq!(cluster.try_act(ALICE, held, elsewhere), Err(RefusalKind::InvalidAccount));

    let grant = ListChange { added: vec!["high".into()], ..ListChange::default() };
    cluster.set(account("science"), Set::AllowedQos(grant));
    assert_eq!(cluster.try_act(ALICE, held, to_high), Ok(()));
}

#[test]
fn a_group_limit_binds_all_beneath_it_and_holds_up_nobody_else() {
    let mut cluster = TestCluster::with_accounts(2);
    cluster.set(account("science"), limit(Group, Measure::Held(Tres::Cpus), 4));
    let first = cluster.submit_as(ALICE, cpus(3)).unwrap();
    let limited = cluster.submit_as(BOB, cpus(2)).unwrap();
    let later = cluster.submit_as(BOB, cpus(1)).unwrap();
    assert_eq!(cluster.state(later), StateCode::Running);
    let reached = cluster.limit_of(limited);
    assert_eq!((reached.code(), &reached.subject), ("AssocGrpCpuLimit", &account("science")));
    assert_eq!((reached.in_use, reached.jobs), (4, vec![first, later]));
    cluster.finish(first, 0);
    assert_eq!(cluster.state(limited), StateCode::Running);
}

#[test]
fn the_nearest_limit_for_a_user_counts_and_raising_it_starts_jobs() {
    let mut cluster = TestCluster::with_accounts(2);
    cluster.set(account("science"), limit(EachUser, Measure::Running, 1));
    cluster.set(member("bob", "chemistry"), limit(EachUser, Measure::Running, 2));
    let alices = cluster.submit_as(ALICE, array("1-3", cpus(1))).unwrap();
    cluster.submit_as(BOB, array("1-3", cpus(1))).unwrap();
    assert_eq!(cluster.core.job_counts(), (3, 3));
    assert_eq!(cluster.limit_of(alices).code(), "AssocMaxJobsLimit");
    cluster.set(account("physics"), limit(EachUser, Measure::Running, 3));
    assert_eq!(cluster.core.job_counts(), (1, 5));
}

#[test]
fn every_task_of_an_array_counts_as_submitted() {
    let mut cluster = TestCluster::with_accounts(1);
    cluster.set(qos("normal"), limit(EachUser, Measure::Submitted, 3));
    let first = cluster.submit_as(ALICE, cpus(4)).unwrap();
    let refusal = cluster.submit_as(ALICE, array("1-3", cpus(1))).unwrap_err();
    assert!(refusal.detail.starts_with("QOSMaxSubmitJobPerUserLimit"), "{refusal}");
    let waiting = cluster.submit_as(ALICE, array("1-2", cpus(4))).unwrap();
    cluster.try_act(ALICE, waiting, JobAction::Update(vec![JobChange::Tasks(3)])).unwrap();
    cluster.submit_as(BOB, cpus(1)).unwrap();
    assert!(cluster.submit_as(ALICE, cpus(1)).is_err());
    cluster.finish(first, 0);
    cluster.submit_as(ALICE, cpus(1)).unwrap();
}

#[test]
fn requeueing_a_finished_job_is_no_way_round_a_limit_or_back_into_an_account() {
    let mut cluster = TestCluster::with_accounts(1);
    cluster.set(account("physics"), limit(EachUser, Measure::Submitted, 1));
    let requeue = JobAction::Requeue { hold: false };
    let first = cluster.submit_as(ALICE, cpus(1)).unwrap();
    cluster.finish(first, 0);
    let second = cluster.submit_as(ALICE, cpus(1)).unwrap();
    assert_eq!(cluster.try_act(ALICE, first, requeue.clone()), Err(RefusalKind::OverLimit));
    cluster.finish(second, 0);
    cluster.try_change(&[AccountChange::Remove(member("alice", "physics"))]).unwrap();
    assert_eq!(cluster.try_act(ALICE, first, requeue), Err(RefusalKind::InvalidAccount));
}

#[test]
fn a_job_gets_the_longest_time_allowed_and_a_longer_one_waits_or_is_refused() {
    let timed = |seconds| batch(|spec| spec.time_limit = Some(TimeLimit::Seconds(seconds)));
    let mut cluster = TestCluster::with_accounts(1);
    cluster.set(qos("normal"), limit(EachJob, Measure::Wall, 600));
    let untimed = cluster.submit_as(ALICE, cpus(1)).unwrap();
    assert_eq!(cluster.job(untimed).time_limit, TimeLimit::Seconds(600));
    let long = cluster.submit_as(ALICE, timed(660)).unwrap();
    assert_eq!(cluster.limit_of(long).code(), "QOSMaxWallDurationPerJobLimit");
    cluster.set(qos("normal"), Set::DenyOnLimit(true));
    assert_eq!(cluster.submit_as(ALICE, timed(660)).unwrap_err().kind, RefusalKind::OverLimit);
}

#[test]
fn a_spent_budget_stops_starts_until_it_decays() {
    let mut cluster = TestCluster::with_accounts(1);
    cluster.set_priorities(|priority| priority.half_life = 3600);
    cluster.set(account("physics"), limit(Group, Measure::Spent(Tres::Cpus), 30));
    let first = cluster.submit_as(ALICE, cpus(4)).unwrap();
    cluster.pass(600_000);
    cluster.finish(first, 0);
    let second = cluster.submit_as(ALICE, cpus(1)).unwrap();
    assert_eq!(cluster.limit_of(second).code(), "AssocGrpCPUMinutesLimit");
    let ended = cluster.now;
    while cluster.state(second) == StateCode::Pending {
        cluster.pass(cluster.core.next_deadline().unwrap().millis_since(cluster.now));
    }
    // 37.8 decayed CPU minutes fall to 30 in a third of a half-life.
    assert!((19..=21).contains(&(cluster.now.seconds_since(ended) / 60)));
}

#[test]
fn the_account_that_has_had_less_goes_first() {
    let mut cluster = TestCluster::with_accounts(1);
    let first = cluster.submit_as(ALICE, whole_node()).unwrap();
    let alices = cluster.submit_as(ALICE, whole_node()).unwrap();
    let bobs = cluster.submit_as(BOB, whole_node()).unwrap();
    cluster.pass(1000);
    cluster.finish(first, 0);
    assert_eq!(
        (cluster.state(alices), cluster.state(bobs)),
        (StateCode::Pending, StateCode::Running)
    );
}

#[test]
fn a_busy_cluster_is_divided_as_the_shares_are() {
    let mut cluster = TestCluster::with_accounts(1);
    cluster.set(account("physics"), Set::Shares(Some(3)));
    for caller in [ALICE, BOB] {
        cluster.submit_as(caller, array("1-50", whole_node())).unwrap();
    }
    let mut alices = 0;
    for _ in 0..40 {
        let running =
            cluster.core.jobs().find(|job| job.code() == StateCode::Running).unwrap().clone();
        alices += u32::from(running.owner.uid == ALICE.uid);
        cluster.pass(60_000);
        cluster.finish(running.id, 0);
    }
    assert!((29..=31).contains(&alices), "{alices} of 40");
}

#[test]
fn use_halves_in_a_half_life_and_survives_a_restart() {
    let mut cluster = TestCluster::with_accounts(1);
    let ended = cluster.submit_as(ALICE, cpus(2)).unwrap();
    cluster.submit_as(BOB, cpus(1)).unwrap();
    cluster.pass(100_000);
    cluster.finish(ended, 0);
    cluster.restart_controller();
    assert_eq!(cluster.cpu_seconds(&member("alice", "physics")), 200.0);
    assert_eq!(cluster.cpu_seconds(&account("science")), 300.0);
    cluster.pass(u64::from(PrioritySettings::default().half_life) * 1000);
    assert_eq!(cluster.cpu_seconds(&account("physics")), 100.0);
    cluster.set(account("physics"), Set::ResetUsage);
    cluster.restart_controller();
    assert_eq!(cluster.cpu_seconds(&account("physics")), 0.0);
}

#[test]
fn each_factor_puts_its_job_first() {
    let second_overtakes = |prepare: &dyn Fn(&mut TestCluster), second: NewJob| {
        let mut cluster = TestCluster::with_nodes(1);
        prepare(&mut cluster);
        cluster.submit(whole_node());
        let [first, second] = [cpus(2), second].map(|job| cluster.submit(job));
        cluster.job(second).priority > cluster.job(first).priority
    };
    assert!(!second_overtakes(&|_| {}, cpus(4)));
    assert!(second_overtakes(
        &|cluster| cluster.set_priorities(|priority| priority.weights.size = 100),
        cpus(4)
    ));
    let with_high = |cluster: &mut TestCluster| {
        cluster.add(&[qos("high")]);
        cluster.set(qos("high"), Set::Priority(1));
    };
    assert!(second_overtakes(&with_high, in_qos("high", cpus(2))));
    let with_fast = |cluster: &mut TestCluster| {
        let mut settings = cluster.core.settings().clone();
        settings.partitions.push(Partition { priority_factor: 2, ..Partition::named("fast") });
        cluster.core.reconfigure(settings);
    };
    assert!(second_overtakes(&with_fast, batch(|spec| spec.partitions = vec!["fast".into()])));
}

#[test]
fn waiting_outweighs_nice_in_the_end_and_nothing_is_stored_meanwhile() {
    let mut cluster = TestCluster::with_accounts(1);
    cluster.submit_as(ALICE, whole_node()).unwrap();
    assert_eq!(cluster.core.next_deadline(), None);
    let nice = cluster.submit_as(ALICE, batch(|spec| spec.nice = 100)).unwrap();
    let stored = cluster.stored_jobs.clone();
    cluster.pass(3 * 3600 * 1000);
    assert_eq!(cluster.stored_jobs, stored);
    let fresh = cluster.submit_as(ALICE, cpus(1)).unwrap();
    assert_eq!(
        cluster.job(nice).priority - cluster.job(fresh).priority,
        10_000 * 3 / (7 * 24) - 100
    );
}

#[test]
fn a_job_that_is_put_on_top_passes_its_owners_older_jobs() {
    let mut cluster = TestCluster::with_accounts(1);
    let [running, _] =
        [whole_node(), whole_node()].map(|job| cluster.submit_as(ALICE, job).unwrap());
    cluster.pass(3600 * 1000);
    let newest = cluster.submit_as(ALICE, whole_node()).unwrap();
    cluster.try_act(ALICE, newest, JobAction::Top).unwrap();
    cluster.finish(running, 0);
    assert_eq!(cluster.state(newest), StateCode::Running);
}

#[test]
fn users_who_have_used_nothing_are_equal_at_any_depth() {
    let mut cluster = TestCluster::with_accounts(1);
    let factors = |cluster: &TestCluster| -> Vec<f64> {
        cluster.core.shares().iter().filter_map(|share| share.fair_share).collect()
    };
    assert_eq!(factors(&cluster), [1.0; 3]);
    cluster.submit_as(BOB, cpus(1)).unwrap();
    cluster.pass(1000);
    assert_eq!(factors(&cluster), [1.0, 1.0 / 3.0, 2.0 / 3.0], "root, bob, alice");
}

#[test]
fn with_nothing_set_up_waiting_earns_nothing_and_wakes_nobody() {
    let mut cluster = TestCluster::with_nodes(1);
    let [_, waiting] = [whole_node(), whole_node()].map(|job| cluster.submit(job));
    cluster.pass(3600 * 1000);
    assert_eq!(cluster.job(waiting).priority, ORDINARY_PRIORITY);
    assert_eq!(cluster.core.next_deadline(), None);
}

#[test]
fn a_change_that_would_break_the_tree_changes_nothing() {
    let mut cluster = TestCluster::with_accounts(1);
    cluster.add(&[qos("a"), qos("b"), member("bob", "physics")]);
    let preempt =
        |name: &str| Set::Preempt(ListChange { added: vec![name.into()], ..ListChange::default() });
    cluster.set(qos("a"), preempt("b"));
    cluster.submit_as(ALICE, cpus(1)).unwrap();
    let before = cluster.core.accounts().clone();
    for (change, phrase) in [
        (AccountChange::Set(account("science"), Set::Parent("physics".into())), "beneath itself"),
        (AccountChange::Set(account("root"), Set::Parent("science".into())), "beneath itself"),
        (AccountChange::Set(qos("b"), preempt("a")), "loop"),
        (
            AccountChange::Set(account("science"), Set::DefaultQos(Some("a".into()))),
            "its default QOS",
        ),
        (AccountChange::Remove(account("science")), "move or remove it first"),
        (AccountChange::Remove(member("alice", "physics")), "still has job"),
        (AccountChange::Remove(member("bob", "chemistry")), "default account"),
        (AccountChange::Remove(qos("normal")), "always there"),
        (AccountChange::Add(account("a|b")), "not a name"),
    ] {
        let refusal =
            cluster.try_change(&[AccountChange::Add(account("new")), change]).unwrap_err();
        assert!(refusal.detail.contains(phrase), "{refusal}");
        assert_eq!(*cluster.core.accounts(), before);
    }
    assert!(cluster.core.change_accounts(ALICE, &[AccountChange::Add(account("new"))]).is_err());
}
