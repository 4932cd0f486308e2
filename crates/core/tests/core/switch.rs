//! Windows and keys.

use drover_core::{NewJob, StepStart};
use drover_model::*;

use crate::harness::*;

pub fn two_adapters(windows: u32) -> Settings {
    let adapters = vec!["eth0".into(), "ib0".into()];
    let network = NetworkSettings { adapters, windows, ..NetworkSettings::default() };
    Settings { network, ..Settings::default() }
}

fn on_network(words: &str, nodes: u32) -> NewJob {
    sized(|resources| {
        resources.network = Some(words.parse().unwrap());
        resources.nodes = Some(NodeCount::exactly(nodes));
    })
}

fn table(cluster: &TestCluster, id: JobId) -> Shared<NetworkTable> {
    cluster.job(id).run().unwrap().network.clone().unwrap()
}

fn windows_in_use(cluster: &TestCluster) -> Vec<usize> {
    cluster.core.switch_statuses().map(|status| status.leases.len()).collect()
}

#[test]
fn job_waits_for_a_window_without_holding_up_jobs_that_need_none() {
    let mut cluster = TestCluster::new(two_adapters(1), &[FOUR_CPUS; 2]);
    let first = cluster.submit(on_network("sn_all", 1));
    let [wide, later] = [2, 1].map(|nodes| cluster.submit(on_network("sn_all", nodes)));
    let plain = cluster.submit(on_network("ip", 2));
    assert_eq!([wide, later].map(|id| cluster.reason(id)), [const { WaitReason::Windows }; 2]);
    assert_eq!(cluster.state(plain), StateCode::Running);
    let key = table(&cluster, first).key;
    cluster.finish(first, 0);
    assert_ne!(table(&cluster, wide).key, key);
}

#[test]
fn windows_return_node_by_node_across_a_restart() {
    let mut cluster = TestCluster::new(two_adapters(1), &[FOUR_CPUS; 3]);
    let job = cluster.submit(on_network("sn_all", 3));
    cluster.act(job, JobAction::Cancel);
    cluster.clean_up("n2");
    cluster.restart_controller();
    assert_eq!(windows_in_use(&cluster), [2, 0, 2]);
    cluster.connect("n2");
    let next = cluster.submit(on_network("ib0", 1));
    assert_ne!(table(&cluster, next).key, table(&cluster, job).key);
    cluster.core.node_lost(&"n3".into());
    assert_eq!(windows_in_use(&cluster), [2, 1, 0]);
}

#[test]
fn single_adapter_is_the_least_used_and_the_same_on_every_node() {
    let mut cluster = TestCluster::new(two_adapters(4), &[FOUR_CPUS; 2]);
    cluster.submit(on_network("eth0", 1));
    let job = cluster.submit(on_network("sn_single", 2));
    let table = table(&cluster, job);
    let windows = table.members.iter().flat_map(|member| &member.windows);
    assert_eq!(windows.map(|window| &*window.adapter.name).collect::<Vec<_>>(), ["ib0", "ib0"]);
}

#[test]
fn step_has_its_own_network_only_in_a_job_without_one() {
    let mut cluster = TestCluster::new(two_adapters(2), &[FOUR_CPUS]);
    let [private, plain] = ["sn_all", "ip"].map(|words| cluster.submit(on_network(words, 1)));
    let mut start = |job, words: &str| {
        cluster.start_step(job, |spec| {
            (spec.resources.network, spec.overlap) = (words.parse().ok(), true);
        })
    };
    assert!(start(private, "ip").is_err() && start(private, "bulk_xfer").is_err());
    assert!(matches!(start(private, "sn_all"), Ok(StepStart::Started(_))));
    let Ok(StepStart::Started(own)) = start(plain, "sn_all") else { panic!("it did not start") };
    assert!(matches!(start(plain, "sn_all"), Ok(StepStart::LacksWindow(_))));
    cluster.exit_on("n1", own, Exit::SUCCESS);
    assert_eq!(windows_in_use(&cluster), [2]);
}

#[test]
fn node_that_cannot_give_a_network_gets_no_job_that_asks_for_one() {
    let mut cluster = TestCluster::new(two_adapters(2), &[FOUR_CPUS; 2]);
    cluster.node("n1").facts.as_mut().unwrap().network.obstacle = Some("no VXLAN".into());
    cluster.connect("n1");
    let job = cluster.submit(on_network("sn_all", 1));
    assert_eq!(cluster.layout(job), "n2:1");
    let refusal = cluster.try_submit(ALICE, on_network("sn_all", 2)).unwrap_err();
    assert!(refusal.detail.contains("n1 cannot give a private network: no VXLAN"), "{refusal}");
}
