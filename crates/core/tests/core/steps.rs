use drover_core::StepStart;
use drover_model::*;

use crate::harness::*;

fn two_full_nodes() -> (TestCluster, JobId) {
    let mut cluster = TestCluster::with_nodes(2);
    let job = cluster.submit(sized(|resources| resources.tasks = Some(8)));
    (cluster, job)
}

#[track_caller]
fn started(cluster: &mut TestCluster, job: JobId, change: impl FnOnce(&mut StepSpec)) -> Step {
    match cluster.start_step(job, change).unwrap() {
        StepStart::Started(key) => cluster.stored_steps[&key].clone(),
        waiting => panic!("{waiting:?}"),
    }
}

#[test]
fn ranks_follow_the_distribution() {
    for (nodes, pack, tasks, expected) in [
        (NodeDistribution::Block, false, 5, ["0-2", "3-4"]),
        (NodeDistribution::Block, true, 5, ["0-3", "4"]),
        (NodeDistribution::Cyclic, false, 5, ["0,2,4", "1,3"]),
        (NodeDistribution::Plane(3), false, 8, ["0-2,6", "3-5,7"]),
        (NodeDistribution::Arbitrary(names("n2,n1,n2")), false, 3, ["1", "0,2"]),
    ] {
        let (mut cluster, job) = two_full_nodes();
        let distribution = Some(Distribution { nodes, pack, sockets: None });
        let step = started(&mut cluster, job, |spec| {
            (spec.resources.tasks, spec.resources.distribution) = (Some(tasks), distribution)
        });
        assert_eq!(
            step.parts.iter().map(|part| part.ranks.ranges().to_string()).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn waiting_step_is_told_which_step_holds_its_cpus() {
    let (mut cluster, job) = two_full_nodes();
    let first = started(&mut cluster, job, |_| ());
    assert_eq!(
        cluster.start_step(job, |_| ()),
        Ok(StepStart::Waiting { job, holders: vec![first.key] })
    );
    started(&mut cluster, job, |spec| spec.overlap = true);
    assert_eq!(
        cluster.start_step(job, |spec| spec.resources.tasks = Some(9)).unwrap_err().kind,
        RefusalKind::StepTooLarge
    );
}

#[test]
fn exact_steps_share_out_cpus_and_memory() {
    let (mut cluster, job) = two_full_nodes();
    let one = |spec: &mut StepSpec| {
        (spec.exact, spec.resources.tasks, spec.resources.memory) =
            (true, Some(1), Some(Memory::PerNode(900)))
    };
    let places = [(); 4]
        .map(|()| started(&mut cluster, job, one).parts.remove(0))
        .map(|part| format!("{}:{}", part.node, part.cpus));
    assert_eq!(places, ["n1:0", "n1:1", "n2:0", "n2:1"]);
    assert!(matches!(cluster.start_step(job, one), Ok(StepStart::Waiting { .. })));
}

#[test]
fn memory_kill_in_a_step_marks_the_job_though_its_script_succeeds() {
    let (mut cluster, job) = two_full_nodes();
    let step = started(&mut cluster, job, |spec| spec.resources.tasks = Some(1));
    let problem = Some(PartProblem::OutOfMemory(MemoryKill { limit_bytes: 1, peak_bytes: 1 }));
    cluster.core.step_ended(
        &"n1".into(),
        step.key,
        PartResult { problem, ..PartResult::default() },
    );
    cluster.finish(job, 0);
    assert_eq!(cluster.state(job), StateCode::OutOfMemory);
}

#[test]
fn step_time_limit_ends_the_step_and_not_the_job() {
    let (mut cluster, job) = two_full_nodes();
    let step = started(&mut cluster, job, |spec| spec.time_limit = TimeLimit::Seconds(5));
    cluster.pass(5000);
    cluster.clean_up_all();
    assert_eq!(
        [cluster.stored_steps[&step.key].code(), cluster.state(job)],
        [StateCode::Timeout, StateCode::Running]
    );
}
