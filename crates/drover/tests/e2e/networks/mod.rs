//! Private networks. Every host here, and every address that is spoken to, is in a network
//! namespace that the test made.

mod inside;
mod isolation;
mod leases;

use serde_json::Value;

use crate::harness::{Hosts, USER};

/// All that Drover could leave in a host's network.
const NETWORK_STATE: &str = "ip -o link | cut -d: -f2; ip -4 route show table all; nft list ruleset
    grep . /proc/sys/net/ipv4/conf/*/forwarding; cat /proc/net/udp | wc -l";

fn start(toml: &str) -> Hosts {
    equip(Hosts::start(toml))
}

fn equip(hosts: Hosts) -> Hosts {
    hosts.files.script("peer", include_str!("peer.py"));
    hosts
}

/// An ordinary user's job on n1 and n2, which serves on both as `NAME-NODE` until it is cancelled.
fn start_servers(hosts: &Hosts, name: &str, network: &str) -> u64 {
    let script = format!("srun sh -c \"./peer serve {name}-\\$SLURMD_NODENAME\"");
    let job = hosts.submit_as(USER, &format!("-N2 --network={network} --wrap '{script}'"));
    ["n1", "n2"].iter().for_each(|node| hosts.files.await_gate(&format!("{name}-{node}")));
    job
}

#[track_caller]
fn in_job(hosts: &Hosts, job: u64, node: &str, command: &str) -> String {
    let line = format!("srun --jobid={job} --overlap -N1 -n1 -w {node} {command}");
    hosts.run_as(USER, "login", &line).succeeded()
}

#[track_caller]
fn switch(hosts: &Hosts) -> Value {
    hosts.run("login", "drover switch --json").json()
}

/// The pids of the cluster's keepers that have a table.
fn keepers(hosts: &Hosts) -> Vec<i32> {
    let is_keeper = |pid: &i32| {
        std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"drover-network\n")
    };
    hosts.files.processes().into_iter().map(|(pid, _)| pid).filter(is_keeper).collect()
}
