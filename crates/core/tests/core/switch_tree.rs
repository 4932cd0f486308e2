use drover_core::NewJob;
use drover_model::*;

use crate::harness::*;

/// Leaves of n1-4, n5-6 and n7-9, of which the last two share a switch below the root.
fn on_tree() -> TestCluster {
    let switch = |(level, nodes, below): (u32, &str, &[u32])| TreeSwitch {
        name: nodes.to_owned(),
        level,
        nodes: names(nodes),
        below: below.to_vec(),
    };
    let leaves = ["n[1-4]", "n[5-6]", "n[7-9]"].map(|nodes| (0, nodes, &[][..]));
    let upper = [(1, "n[5-9]", &[1, 2][..]), (2, "n[1-9]", &[0, 3])];
    let switches = leaves.into_iter().chain(upper).map(switch).collect();
    let switch_tree = SwitchTree { switches, max_wait: 600 };
    TestCluster::new(Settings { switch_tree, ..Settings::default() }, &[FOUR_CPUS; 9])
}

fn wide(min: u32, max: u32, required: &str) -> NewJob {
    sized(|resources| {
        resources.nodes = Some(NodeCount { min, max });
        resources.exclusive = Some(Exclusive::Node);
        resources.required_nodes = names(required);
    })
}

fn nodes_of(cluster: &TestCluster, job: JobId) -> String {
    hostlist::compress(cluster.job(job).nodes())
}

#[test]
fn a_job_goes_beneath_the_lowest_and_tightest_switch_that_holds_it() {
    for (job, expected) in [
        (wide(2, 2, ""), "n[5-6]"),
        (wide(3, 3, ""), "n[7-9]"),
        (wide(5, 5, ""), "n[5-9]"),
        (wide(7, 7, ""), "n[1-4,7-9]"),
        (wide(2, 2, "n9"), "n[7,9]"),
        (wide(2, 4, ""), "n[1-4]"),
        (wide(2, 20, ""), "n[1-9]"),
    ] {
        let mut cluster = on_tree();
        let job = cluster.submit(job);
        assert_eq!(nodes_of(&cluster, job), expected);
    }
}

#[test]
fn a_job_waits_for_its_switches_but_no_longer_than_it_said_or_the_site_allows() {
    for (leaves, wait, waited) in
        [(2, Some(60), 0), (1, Some(60), 60), (1, Some(9999), 600), (1, None, 600)]
    {
        let mut cluster = on_tree();
        cluster.submit(wide(3, 3, "n[1-2,7]"));
        let mut job = wide(3, 3, "");
        job.spec.resources.switches = Some(SwitchBound { leaves, wait });
        let job = cluster.submit(job);
        if waited > 0 {
            let due = cluster.now.plus_seconds(waited);
            assert_eq!(cluster.core.estimates().get(&job).map(|own| own.at), Some(due));
            cluster.pass(waited * 1000 - 1);
            assert_eq!(cluster.state(job), StateCode::Pending);
            cluster.pass(1);
        }
        assert_eq!(nodes_of(&cluster, job), "n[5-6,8]", "{leaves}@{wait:?}");
    }
}

#[test]
fn a_job_that_waits_for_one_leaf_starts_when_one_comes_free() {
    let mut cluster = on_tree();
    let [_, in_the_way] = ["n[1-2]", "n[7-8]"].map(|nodes| cluster.submit(wide(2, 2, nodes)));
    let mut job = wide(3, 3, "");
    job.spec.resources.switches = Some(SwitchBound { leaves: 1, wait: None });
    let job = cluster.submit(job);
    cluster.finish(in_the_way, 0);
    assert_eq!(nodes_of(&cluster, job), "n[7-9]");
}
