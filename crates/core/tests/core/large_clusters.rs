//! What is done for speed among many nodes must change no answer.

use drover_core::NewJob;
use drover_model::*;

use crate::harness::*;

#[test]
fn filling_a_cluster_a_few_starts_at_a_time_places_every_job_as_one_pass_would() {
    let filled = |shares: usize| {
        let mut cluster = TestCluster::with_nodes(6);
        let limited = |tasks, minutes: u64| {
            batch(|spec| {
                spec.resources.tasks = Some(tasks);
                spec.time_limit = Some(TimeLimit::Seconds(minutes * 60));
            })
        };
        let jobs = [
            array("1-5", limited(3, 10)),
            limited(24, 10),
            array("1-4", limited(1, 60)),
            array("1-20", limited(1, 5)),
        ];
        jobs.into_iter().for_each(|job| _ = cluster.core.submit(ROOT, job, &[]).unwrap());
        let mut passes = 0;
        while passes == 0 || cluster.core.next_deadline() == Some(cluster.now) {
            cluster.core.settle_up_to(shares);
            passes += 1;
        }
        (Vec::from_iter(cluster.core.list(&JobFilter::default(), JobId::default())), passes)
    };
    let ((at_once, one), (in_turns, several)) = (filled(usize::MAX), filled(2));
    assert_eq!(at_once.iter().filter(|job| job.run().is_some()).count(), 14);
    assert_eq!((in_turns, one), (at_once, 1));
    assert!(several >= 7, "{several}");
}

#[test]
fn a_request_that_was_accepted_is_refused_once_its_only_node_is_removed() {
    let large = Topology { cores_per_socket: 8, ..FOUR_CPUS };
    let mut cluster = TestCluster::new(Settings::default(), &[FOUR_CPUS, large]);
    let job = || NewJob { hold: true, ..sized(|resources| resources.cpus_per_task = Some(8)) };
    cluster.try_submit(ALICE, job()).unwrap();
    cluster.core.remove_nodes(&names("n2")).unwrap();
    let refusal = cluster.try_submit(ALICE, job()).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::ImpossibleRequest);
}
