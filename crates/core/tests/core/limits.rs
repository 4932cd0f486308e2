//! Under random limits and random work, no limit is ever passed, and none holds a job back for good.

use drover_model::LimitScope::{Account, Group, Job as EachJob, User};
use drover_model::Measure::{Held, Running, Submitted};
use drover_model::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::accounts::{account, limit, member, qos};
use crate::harness::*;

/// Whether a limit adds the second job up with the first.
type Together = fn(&Job, &Job) -> bool;

fn in_qos(job: &Job) -> bool {
    job.spec.qos == Some("special".into())
}

fn in_partition(job: &Job) -> bool {
    job.partitions().iter().any(|name| name == "bound")
}

/// No two override each other, so each must hold as it stands.
fn candidates() -> Vec<(Subject, LimitScope, Measure, Together)> {
    vec![
        (account("science"), Group, Held(Tres::Cpus), |_, _| true),
        (account("science"), Group, Submitted, |_, _| true),
        (account("science"), User, Running, |a, b| {
            (a.owner.uid, &a.spec.account) == (b.owner.uid, &b.spec.account)
        }),
        (account("root"), EachJob, Held(Tres::Nodes), |a, b| a.id == b.id),
        (account("physics"), Group, Running, |_, b| b.spec.account == Some("physics".into())),
        (member("bob", "chemistry"), Group, Held(Tres::Megabytes), |_, b| {
            b.spec.account == Some("chemistry".into())
        }),
        (qos("special"), User, Held(Tres::Cpus), |a, b| in_qos(b) && a.owner.uid == b.owner.uid),
        (qos("special"), Group, Held(Tres::Nodes), |_, b| in_qos(b)),
        (qos("bound"), Group, Held(Tres::Cpus), |_, b| in_partition(b)),
        (qos("bound"), Account, Running, |a, b| {
            in_partition(b) && a.spec.account == b.spec.account
        }),
    ]
}

fn amount(job: &Job, measure: Measure) -> u64 {
    let shares = job.allocation().iter();
    match measure {
        Submitted => job.array.as_ref().map_or(1, |part| part.tasks.len()).into(),
        Held(Tres::Cpus) => shares.map(|share| u64::from(share.cpus.len())).sum(),
        Held(Tres::Megabytes) => shares.map(|share| share.memory_mb).sum(),
        Held(Tres::Nodes) => shares.count() as u64,
        _ => job.run().is_some().into(),
    }
}

fn prepare() -> TestCluster {
    let mut cluster = TestCluster::with_accounts(4);
    cluster.add(&[qos("special"), qos("bound"), member("bob", "physics")]);
    let grant = ListChange { added: vec!["special".into()], ..ListChange::default() };
    cluster.set(account("root"), AccountSetting::AllowedQos(grant));
    let mut settings = cluster.core.settings().clone();
    settings.partitions.push(Partition { qos: Some("bound".into()), ..Partition::named("bound") });
    cluster.core.reconfigure(settings);
    cluster
}

fn running(cluster: &TestCluster) -> Vec<JobId> {
    cluster.core.jobs().filter(|job| job.code() == StateCode::Running).map(|job| job.id).collect()
}

fn play(cluster: &mut TestCluster, action: u8, [size, shape, place, who]: [u8; 4]) {
    let running = running(cluster);
    let chosen = running.get(usize::from(size) % running.len().max(1)).copied();
    match (action, chosen) {
        (0 | 1, Some(id)) => cluster.finish(id, 0),
        (2, Some(id)) => cluster.act(id, JobAction::Requeue { hold: false }),
        (3, _) => cluster.clean_up_all(),
        (4, _) => cluster.pass(u64::from(size) * 1000),
        (5, _) => {
            cluster.restart_controller();
            ["n1", "n2", "n3", "n4"].into_iter().for_each(|name| cluster.connect(name));
        }
        _ => {
            let mut job = batch(|spec| {
                spec.resources.tasks = Some(u32::from(size % 6) + 1);
                spec.resources.exclusive = (shape % 5 == 0).then_some(Exclusive::Node);
                spec.time_limit =
                    (shape % 2 == 0).then_some(TimeLimit::Seconds(100_000 + u64::from(size)));
                let partitions: [&[&str]; 3] = [&["main"], &["bound"], &["bound", "main"]];
                spec.partitions =
                    partitions[usize::from(place % 3)].iter().map(|&name| name.into()).collect();
                spec.qos = (place > 127).then(|| "special".into());
                spec.account = (who % 3 == 1).then(|| "physics".into());
            });
            if shape % 7 == 0 {
                job = array("1-3", job);
            }
            if let Err(refusal) = cluster.submit_as(if who % 3 == 0 { ALICE } else { BOB }, job) {
                assert_eq!(refusal.kind, RefusalKind::OverLimit);
            }
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_limit_is_ever_passed(
        bounds in prop::collection::vec(prop::option::weighted(0.4, 1..10u64), candidates().len()),
        moves in prop::collection::vec((0..12u8, any::<[u8; 4]>()), 20..60),
    ) {
        let mut cluster = prepare();
        let mut limits = Vec::new();
        for ((subject, scope, measure, together), bound) in candidates().into_iter().zip(bounds) {
            let Some(bound) = bound else { continue };
            let bound = bound * if measure == Held(Tres::Megabytes) { 500 } else { 1 };
            cluster.set(subject, limit(scope, measure, bound));
            limits.push((measure, together, bound));
        }
        let check = |cluster: &TestCluster| {
            let jobs: Vec<&Job> = cluster.core.jobs().filter(|job| !job.is_finished()).collect();
            for (&(measure, together, bound), job) in limits.iter().flat_map(|limit| jobs.iter().map(move |job| (limit, job))) {
                let total: u64 = jobs.iter().filter(|other| together(job, other)).map(|other| amount(other, measure)).sum();
                assert!(total <= bound, "{measure:?} is {total}, over {bound}, around job {}", job.id);
            }
        };
        for (action, dice) in moves {
            play(&mut cluster, action, dice);
            check(&cluster);
        }
        cluster.clean_up_all();
        cluster.pass(10_000);
        while let Some(&id) = running(&cluster).first() {
            cluster.finish(id, 0);
            check(&cluster);
        }
        for job in cluster.core.jobs().filter(|job| job.waiting().is_some()) {
            let reason = cluster.reason(job.id);
            prop_assert!(matches!(&reason, WaitReason::Limit(reached) if reached.is_for_good()), "{reason:?}");
        }
    }
}
