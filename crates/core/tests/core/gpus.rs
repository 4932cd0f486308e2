use std::collections::BTreeSet;

use drover_core::{NewJob, StepStart};
use drover_model::*;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::harness::*;

const TWO_SOCKETS: Topology = Topology { sockets: 2, cores_per_socket: 4, threads_per_core: 1 };

/// Nodes of eight CPUs, with two GPUs next to each socket.
fn with_gpus(lists: &[&str]) -> TestCluster {
    let group = |(list, number): (&&str, u32)| {
        let mut gpus = Gpu::declared(list).unwrap();
        for gpu in &mut gpus {
            gpu.near = (gpu.number / 2 * 4..).take(4).collect();
        }
        NodeGroup { nodes: names(&format!("n{number}")), gpus: Some(gpus), ..NodeGroup::default() }
    };
    let node_groups = lists.iter().zip(1..).map(group).collect();
    TestCluster::new(
        Settings { node_groups, ..Settings::default() },
        &vec![TWO_SOCKETS; lists.len()],
    )
}

/// From words such as `node=a100:2 tasks=4`.
fn request(words: &str) -> Resources {
    let mut asked = Resources::default();
    for (name, value) in words.split_whitespace().filter_map(|word| word.split_once('=')) {
        let (gpus, number) = (value.parse().ok(), value.parse().ok());
        match name {
            "node" => asked.gpus.per_node.extend(gpus),
            "total" => asked.gpus.total = gpus,
            "task" => asked.gpus.per_task = gpus,
            "socket" => (asked.gpus.per_socket, asked.min_sockets_per_node) = (gpus, Some(2)),
            "sharers" => asked.gpus.tasks_per_gpu = number,
            "cpus" => asked.gpus.cpus_per_gpu = number,
            "memory" => {
                asked.memory = number.map(|megabytes: u32| Memory::PerGpu(megabytes.into()))
            }
            "tasks" => asked.tasks = number,
            "nodes" => asked.nodes = number.map(NodeCount::exactly),
            "exclusive" => asked.exclusive = Some(Exclusive::Node),
            _ => panic!("{name}"),
        }
    }
    asked
}

fn job(words: &str) -> NewJob {
    sized(|resources| *resources = request(words))
}

/// `n1:0-1/0-3`: GPUs, then CPUs.
fn holdings(cluster: &TestCluster, id: JobId) -> String {
    let describe = |share: &NodeShare| {
        let gpus: IndexSet = share.gpus.iter().map(|gpu| gpu.index).collect();
        format!("{}:{}/{}", share.node, gpus.ranges(), share.cpus.ranges())
    };
    cluster.job(id).allocation().iter().map(describe).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_way_of_asking_gets_its_gpus_and_the_cpus_next_to_them() {
    for (words, expected) in [
        ("", "n3:/0"),
        ("node=2", "n1:0-1/0"),
        ("node=v100:1", "n2:2/4"),
        ("node=a100:1 node=v100:2 cpus=2", "n2:0,2-3/0-1,4-7"),
        ("node=1 nodes=2", "n1:0/0 n2:0/0"),
        ("total=6", "n1:0-2/0 n2:0-2/0"),
        ("total=a100:6", "n1:0-3/0 n2:0-1/0"),
        ("total=4 node=2", "n1:0-1/0 n2:0-1/0"),
        ("total=4 task=2", "n1:0-3/0,4"),
        ("task=1 tasks=6", "n1:0-2/0-1,4 n2:0-2/0-1,4"),
        ("sharers=3 tasks=9", "n1:0-1/0-5 n2:0/0-2"),
        ("socket=1 cpus=1", "n1:0,2/0,4"),
        ("node=1 exclusive=yes", "n1:0-3/0-7"),
    ] {
        let mut cluster = with_gpus(&["a100:4", "a100:2,v100:2", "0"]);
        let id = cluster.submit(job(words));
        assert_eq!(holdings(&cluster, id), expected, "{words}");
    }
}

#[test]
fn a_job_takes_the_gpu_whose_cpus_are_free() {
    let mut cluster = with_gpus(&["4"]);
    cluster.submit(job("tasks=3"));
    let id = cluster.submit(job("node=1 cpus=3 memory=700"));
    assert_eq!(holdings(&cluster, id), "n1:2/4-6");
    assert_eq!(cluster.job(id).allocation()[0].memory_mb, 700);
}

#[test]
fn gpus_stay_with_a_job_through_a_suspension_and_a_restart() {
    let mut cluster = with_gpus(&["4"]);
    let [first, second] = ["node=3", "node=2"].map(|words| cluster.submit(job(words)));
    cluster.act(first, JobAction::Suspend);
    cluster.restart_controller();
    cluster.connect("n1");
    assert_eq!(cluster.state(second), StateCode::Pending);
    cluster.act(first, JobAction::Resume);
    cluster.finish(first, 0);
    assert_eq!(cluster.state(second), StateCode::Running);
}

#[test]
fn a_later_job_borrows_a_gpu_only_if_it_is_done_before_a_waiting_job_needs_it() {
    let mut cluster = with_gpus(&["4"]);
    let jobs = [("node=3", 600), ("node=4", 600), ("node=1", 900), ("node=1", 300), ("", 900)];
    let jobs = jobs.map(|(words, seconds)| {
        let mut job = job(words);
        job.spec.time_limit = Some(TimeLimit::Seconds(seconds));
        cluster.submit(job)
    });
    let running = jobs.map(|id| cluster.state(id) == StateCode::Running);
    assert_eq!(running, [true, false, false, true, true]);
}

#[test]
fn a_request_that_cannot_be_met_is_refused_with_its_cause() {
    let mut cluster = with_gpus(&["a100:4", "v100:2"]);
    for (words, phrase) in [
        ("node=h100:1", "choose from a100, v100"),
        ("node=5", "needs 5 GPUs on one node"),
        ("node=3 nodes=2", "has 1 that would do"),
        ("total=7", "can give it 6 GPUs"),
        ("total=1 nodes=2", "needs a GPU"),
        ("total=3 task=2", "do not divide"),
        ("total=4 task=1 tasks=2", "make 4 such tasks"),
        ("total=3 node=2", "do not match"),
        ("node=a100:1 task=v100:1", "different types"),
        ("node=4 cpus=3", "needs 12 CPUs"),
        ("node=2 memory=3000", "lower --mem-per-gpu"),
        ("cpus=2", "need GPUs"),
        ("task=4294967295 tasks=9", "GPUs on one node"),
    ] {
        let refusal = cluster.try_submit(ALICE, job(words)).unwrap_err();
        assert!(refusal.detail.contains(phrase), "{words}: {refusal}");
    }
}

#[test]
fn steps_that_count_gpus_get_their_own_and_others_see_them_all() {
    let mut cluster = with_gpus(&["4"]);
    let id = cluster.submit(job("node=4 tasks=8"));
    let mut step = |words: &str| {
        let change = |spec: &mut StepSpec| (spec.resources, spec.exact) = (request(words), true);
        match cluster.start_step(id, change) {
            Ok(StepStart::Started(key)) => {
                let part = &cluster.stored_steps[&key].parts[0];
                format!("{}/{}", part.gpus.ranges(), part.cpus.ranges())
            }
            Ok(_) => "waits".to_owned(),
            Err(refusal) => refusal.detail,
        }
    };
    assert_eq!(step("tasks=1"), "0-3/0");
    assert_eq!(step("tasks=1 total=2"), "0-1/1");
    assert_eq!(step("tasks=1 task=1 cpus=2"), "2/4-5");
    assert_eq!(step("tasks=1 node=0"), "/2");
    assert_eq!(step("tasks=1 node=2"), "waits");
    assert!(step("tasks=1 node=5").contains("more GPUs"));
}

fn any_request() -> impl Strategy<Value = String> {
    let word = |chance, words: &[&'static str]| weighted(chance, select(words.to_vec()));
    let words = [
        word(0.4, &["node=1", "node=2", "node=a100:3", "node=v100:1 node=1"]),
        word(0.4, &["total=1", "total=4", "total=v100:3", "total=6"]),
        word(0.3, &["task=1", "task=2", "sharers=2"]),
        word(0.4, &["tasks=1", "tasks=2", "tasks=6"]),
        word(0.3, &["nodes=1", "nodes=2", "exclusive=yes"]),
        word(0.3, &["cpus=2", "cpus=3", "memory=1500"]),
    ];
    words.prop_map(|words| words.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_accepted_job_runs_with_what_it_asked_for_and_no_gpu_is_given_twice(
        requests in prop::collection::vec(any_request(), 1..12),
    ) {
        let mut cluster = with_gpus(&["a100:4", "a100:2,v100:2", "v100:3"]);
        let mut left: Vec<JobId> = requests.iter().flat_map(|words| cluster.try_submit(ALICE, job(words))).collect();
        while !left.is_empty() {
            let running: Vec<Job> = left.iter().map(|&id| cluster.job(id)).filter(|job| job.run().is_some()).collect();
            prop_assert!(!running.is_empty());
            let mut held = BTreeSet::new();
            for job in &running {
                let (asked, is_exclusive) = (&job.spec.resources.gpus, job.spec.resources.exclusive.is_some());
                let is_met = |given: u32, wanted: u32| given == wanted || (is_exclusive && given > wanted);
                prop_assert!(asked.total.iter().all(|total| is_met(job.gpu_count(), total.count)));
                for share in job.allocation() {
                    let count = share.gpus.len() as u32;
                    let per_node: u32 = asked.per_node.iter().map(|gpus| gpus.count).sum();
                    prop_assert!(per_node == 0 || is_met(count, per_node));
                    prop_assert!(asked.per_task.iter().all(|each| count >= each.count * share.tasks));
                    prop_assert!(is_exclusive || share.cpus.len() >= count * asked.cpus_per_gpu.unwrap_or(0));
                    for kind in asked.counts().flat_map(|gpus| &gpus.kind) {
                        prop_assert!(share.gpus.iter().any(|gpu| gpu.kind.as_ref() == Some(kind)));
                    }
                    prop_assert!(share.gpus.iter().all(|gpu| held.insert((&share.node, gpu.index))));
                }
                let whole = cluster.start_step(job.id, |spec| spec.overlap = true);
                prop_assert!(matches!(whole, Ok(StepStart::Started(_))), "{whole:?}");
            }
            cluster.finish(running[0].id, 0);
            left.retain(|&id| id != running[0].id);
        }
    }
}
