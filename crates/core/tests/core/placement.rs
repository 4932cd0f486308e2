use drover_core::NewJob;
use drover_model::*;

use crate::harness::*;

fn layout_of(job: NewJob) -> String {
    let mut cluster = TestCluster::with_nodes(4);
    let job = cluster.submit(job);
    cluster.layout(job)
}

fn shaped(nodes: Option<(u32, u32)>, tasks: u32) -> NewJob {
    sized(|resources| {
        (resources.nodes, resources.tasks) =
            (nodes.map(|(min, max)| NodeCount { min, max }), Some(tasks))
    })
}

fn with_features(groups: &[(&str, &str)]) -> TestCluster {
    let group = |(nodes, features): &(&str, &str)| NodeGroup {
        adapters: Vec::new(),
        windows: None,
        gpus: None,
        nodes: names(nodes),
        features: features.split(',').map(Into::into).collect(),
        weight: None,
    };
    TestCluster::new(
        Settings { node_groups: groups.iter().map(group).collect(), ..Settings::default() },
        &[FOUR_CPUS; 4],
    )
}

/// The expected layouts are those that Slurm 22.05 gave on the same nodes.
#[test]
fn tasks_are_shared_out_as_slurm_does() {
    assert_eq!(layout_of(shaped(Some((2, 2)), 4)), "n1:3 n2:1");
    assert_eq!(layout_of(shaped(None, 6)), "n1:4 n2:2");
    assert_eq!(layout_of(shaped(Some((3, 3)), 7)), "n1:4 n2:2 n3:1");
    assert_eq!(layout_of(shaped(Some((4, 4)), 10)), "n1:4 n2:4 n3:1 n4:1");
    let mut exclusive = shaped(Some((2, 2)), 4);
    exclusive.spec.resources.exclusive = Some(Exclusive::Node);
    assert_eq!(layout_of(exclusive), "n1:2 n2:2");
    let mut overcommitted = shaped(Some((2, 2)), 10);
    overcommitted.spec.resources.overcommit = true;
    assert_eq!(layout_of(overcommitted), "n1:5 n2:5");
    assert_eq!(layout_of(whole_node()), "n1:4");
}

#[test]
fn job_is_not_split_over_nodes_when_one_would_do() {
    let mut cluster = TestCluster::with_nodes(2);
    cluster.submit(batch(|_| ()));
    let job = cluster.submit(shaped(None, 4));
    assert_eq!(cluster.layout(job), "n2:4");
}

#[test]
fn later_jobs_cannot_delay_an_earlier_one_but_may_use_other_nodes() {
    let mut cluster = TestCluster::with_nodes(2);
    let on_first = |tasks| {
        sized(|resources| {
            (resources.required_nodes, resources.tasks, resources.nodes) =
                (names("n1"), Some(tasks), Some(NodeCount::exactly(1)))
        })
    };
    cluster.submit(on_first(1));
    let (wide, narrow, elsewhere) =
        (cluster.submit(on_first(4)), cluster.submit(on_first(1)), cluster.submit(batch(|_| ())));
    assert_eq!(
        [cluster.reason(wide), cluster.reason(narrow)],
        [WaitReason::Resources, WaitReason::Priority { behind: Some(wide) }]
    );
    assert_eq!(cluster.layout(elsewhere), "n2:1");
}

#[test]
fn constraints_choose_nodes() {
    for (constraint, nodes, expected) in [
        ("b", 1, "n2:1"),
        ("a&b", 1, "n2:1"),
        ("(a|c) & big", 1, "n4:1"),
        ("[a|c]", 2, "n1:1 n2:1"),
        ("[big|c]", 2, "n3:1 n4:1"),
        ("big*1", 2, "n1:1 n4:1"),
        ("[b*1&big*1]", 2, "n2:1 n4:1"),
    ] {
        let mut cluster =
            with_features(&[("n[1-2]", "a"), ("n2", "b"), ("n[3-4]", "c"), ("n4", "big")]);
        let job = cluster.submit(sized(|resources| {
            (resources.constraint, resources.nodes) =
                (Some(constraint.into()), Some(NodeCount::exactly(nodes)))
        }));
        assert_eq!(cluster.layout(job), expected, "{constraint}");
    }
}

#[test]
fn contiguous_job_skips_a_gap() {
    let mut cluster = TestCluster::with_nodes(4);
    cluster.change_node("n2", NodeChange::Drain { reason: "fan".into() }).unwrap();
    let job = cluster.submit(sized(|resources| {
        (resources.contiguous, resources.nodes) = (true, Some(NodeCount::exactly(2)))
    }));
    assert_eq!(cluster.layout(job), "n3:1 n4:1");
}

#[test]
fn jobs_never_share_a_core_and_keep_to_one_socket() {
    let mut cluster = TestCluster::new(
        Settings::default(),
        &[Topology { sockets: 2, cores_per_socket: 2, threads_per_core: 2 }],
    );
    let jobs = [1, 4, 2]
        .map(|cpus| cluster.submit(sized(|resources| resources.cpus_per_task = Some(cpus))));
    assert_eq!(
        jobs.map(|job| cluster.job(job).allocation()[0].cpus.to_string()),
        ["0-1", "4-7", "2-3"]
    );
}

#[test]
fn node_kept_for_one_user_takes_only_that_users_jobs() {
    let mut cluster = TestCluster::with_nodes(2);
    cluster.submit(sized(|resources| resources.exclusive = Some(Exclusive::User)));
    let (own, others) =
        (cluster.submit(batch(|_| ())), cluster.try_submit(BOB, batch(|_| ())).unwrap());
    assert_eq!([cluster.layout(own), cluster.layout(others)], ["n1:1", "n2:1"]);
}

#[test]
fn impossible_requests_are_refused_with_the_reason() {
    type Change = fn(&mut Resources);
    let cases: [(Change, &str); 8] = [
        (|resources| resources.cpus_per_task = Some(5), "needs 5 CPUs on one node"),
        (|resources| resources.memory = Some(Memory::PerNode(5000)), "needs 5000 MB on one node"),
        (|resources| resources.nodes = Some(NodeCount::exactly(5)), "needs 5 nodes"),
        (|resources| resources.tasks = Some(17), "room for 16 such tasks, not 17"),
        (|resources| resources.tasks = Some(0), "from 1 to"),
        (|resources| resources.required_nodes = names("n9"), "no node n9"),
        (|resources| resources.constraint = Some("gpu".into()), "no node has the feature gpu"),
        (|resources| resources.constraint = Some("(a|".into()), "cannot read the constraint"),
    ];
    let mut cluster = TestCluster::with_nodes(4);
    for (change, reason) in cases {
        let refusal = cluster.try_submit(ALICE, sized(change)).unwrap_err();
        assert!(refusal.detail.contains(reason), "{refusal}");
    }
    assert_eq!(cluster.core.last_job(), JobId(0));
}
