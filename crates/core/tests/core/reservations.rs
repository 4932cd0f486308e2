//! What reservations do as time passes and the cluster changes.

use drover_core::NewJob;
use drover_model::ReservationChange as Change;
use drover_model::*;

use crate::harness::*;

const HOUR: u64 = 3600;

fn ask(
    cluster: &mut TestCluster,
    verb: ReservationVerb,
    name: &str,
    changes: Vec<Change>,
) -> Result<String, Refusal> {
    let request =
        ReservationRequest { name: Some(name.into()), verb, changes, clock_changes: Vec::new() };
    let result = cluster.core.reserve(ROOT, &request);
    cluster.commit();
    result
}

/// For everybody, for an hour from so many seconds on, unless `more` says otherwise.
pub fn create(
    cluster: &mut TestCluster,
    name: &str,
    after: u64,
    more: &[Change],
) -> Result<String, Refusal> {
    let usual = [
        Change::Start(cluster.now.plus_seconds(after)),
        Change::Duration(TimeLimit::Seconds(HOUR)),
        Change::Users(ListEdit::Set, Guests { names: vec!["nobody".into()], are_barred: true }),
    ];
    ask(cluster, ReservationVerb::Create, name, [&usual, more].concat())
}

pub fn on(nodes: &str) -> Change {
    Change::Nodes(ListEdit::Set, names(nodes))
}

pub fn flag(flag: ReservationFlag) -> Change {
    Change::Flags(ListEdit::Add, vec![flag])
}

fn within(name: &str) -> NewJob {
    batch(|spec| spec.reservation = Some(name.into()))
}

#[test]
fn repeating_reservations_are_refused_exactly_when_they_would_ever_meet() {
    let mut cluster = TestCluster::with_nodes(1);
    let [daily, weekly] =
        [Repeat::Daily, Repeat::Weekly].map(|repeat| flag(ReservationFlag::Repeat(repeat)));
    create(&mut cluster, "weekly", 100 * 24 * HOUR, &[on("n1"), weekly]).unwrap();
    for half_hours in 0..96 {
        let made = create(&mut cluster, "daily", half_hours * HOUR / 2, &[on("n1"), daily.clone()]);
        assert_eq!(made.is_err(), matches!(half_hours % 48, 47 | 0 | 1), "{half_hours}: {made:?}");
        if made.is_ok() {
            ask(&mut cluster, ReservationVerb::Delete, "daily", Vec::new()).unwrap();
        }
    }
}

#[test]
fn a_reservation_of_all_nodes_follows_the_cluster() {
    let mut cluster = TestCluster::with_nodes(3);
    cluster.core.remove_nodes(&names("n3")).unwrap();
    create(&mut cluster, "all", HOUR, &[Change::AllNodes]).unwrap();
    cluster.core.remove_nodes(&names("n1")).unwrap();
    cluster.connect("n3");
    cluster.restart_controller();
    assert_eq!(cluster.core.reservations().next().unwrap().nodes, names("n[2-3]"));
}

#[test]
fn a_job_requeued_after_its_reservation_is_held() {
    let mut cluster = TestCluster::with_nodes(1);
    create(&mut cluster, "r", 0, &[on("n1")]).unwrap();
    let job = cluster.submit(within("r"));
    cluster.finish(job, 0);
    ask(&mut cluster, ReservationVerb::Delete, "r", Vec::new()).unwrap();
    cluster.act(job, JobAction::Requeue { hold: false });
    assert_eq!(cluster.reason(job), WaitReason::Held(Hold::ReservationGone));
    assert_eq!(cluster.job(job).spec.reservation, None);
}

#[test]
fn a_reservation_that_holds_no_jobs_after_it_lets_them_run_when_it_expires() {
    let mut cluster = TestCluster::with_nodes(2);
    cluster.change_node("n1", NodeChange::Drain { reason: "fan".into() }).unwrap();
    create(&mut cluster, "r", 0, &[on("n1"), flag(ReservationFlag::FreeJobs)]).unwrap();
    let job = cluster.submit(within("r"));
    assert_eq!(cluster.state(job), StateCode::Pending);
    assert!(cluster.core.next_deadline().is_some_and(|at| at <= cluster.now.plus_seconds(HOUR)));
    cluster.pass(HOUR * 1000);
    assert_eq!(cluster.state(job), StateCode::Running);
    cluster.restart_controller();
    assert_eq!(cluster.core.reservations().count(), 0);
}

#[test]
fn taking_the_last_user_off_the_list_does_not_open_it_to_all() {
    let mut cluster = TestCluster::with_nodes(1);
    let only = |name: &str| Guests { names: vec![name.into()], are_barred: false };
    let lists = [
        on("n1"),
        Change::Users(ListEdit::Set, only("ann")),
        Change::Accounts(ListEdit::Set, only("art")),
    ];
    create(&mut cluster, "r", 0, &lists).unwrap();
    let removal = vec![Change::Users(ListEdit::Remove, only("ann"))];
    let refusal = ask(&mut cluster, ReservationVerb::Update, "r", removal).unwrap_err();
    assert!(refusal.detail.contains("nobody on the list"), "{refusal}");
}
