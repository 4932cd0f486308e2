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
