//! Windows, refusals, and what is left after failures.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rustix::process::Signal;

use super::*;
use crate::harness::{Cluster, lacks_hosts, signal, wait_until};

const NODES: [&str; 2] = ["n1", "n2"];

/// The network, mount and UTS namespaces that the cluster's processes are in or hold open, but for
/// those of the hosts and of the test.
fn private_namespaces(hosts: &Hosts) -> BTreeSet<PathBuf> {
    let within = |pid: &str| {
        ["net", "mnt", "uts"].map(|kind| PathBuf::from(format!("/proc/{pid}/ns/{kind}")))
    };
    let used = hosts.files.processes().into_iter().flat_map(|(pid, _)| {
        let open = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        open.map(|entry| entry.path()).chain(within(&pid.to_string()))
    });
    let is_namespace = |target: &PathBuf| {
        ["net:[", "mnt:[", "uts:["].iter().any(|kind| target.to_string_lossy().starts_with(kind))
    };
    let mut used: BTreeSet<_> = used.flat_map(std::fs::read_link).filter(is_namespace).collect();
    let doors = ["head", "login", "n1", "n2", "spare"].map(|host| hosts.door(host));
    let pids = doors.iter().flat_map(|door| door.iter().nth(2)?.to_str());
    for link in pids.chain(["self"]).flat_map(within) {
        used.remove(&link.read_link().unwrap());
    }
    used
}

#[track_caller]
fn await_nothing_left(hosts: &Hosts, before: &[String; 2]) {
    hosts.await_output("login", "squeue -h && echo empty", "empty");
    assert_eq!(switch(hosts)["windows_in_use"], 0);
    wait_until("the keepers have gone", || keepers(hosts).is_empty());
    wait_until("no namespace is left", || private_namespaces(hosts).is_empty());
    for (node, before) in NODES.into_iter().zip(before) {
        hosts.await_output(node, NETWORK_STATE, before);
        let networks = hosts.state(node).join("spool/networks");
        hosts.await_output(node, &format!("ls -A {}", networks.display()), "");
    }
}

#[test]
fn windows_run_out_and_the_next_job_and_step_wait_and_then_run() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("windows = 1");
    let first = start_servers(&hosts, "a", "sn_all");
    let second = hosts.submit_as(USER, "--network=sn_single --wrap true");
    hosts.await_output("login", &format!("squeue -h -j {second} -o '%T %r'"), "PENDING Resources");
    let why = hosts.output("login", &format!("drover why {second}"));
    assert!(why.contains("no window is free") && why.contains(&format!("Job {first} ")), "{why}");
    let table = hosts.output("login", "drover switch");
    assert!(
        table.contains(&format!("1/1  {first} (key ")) && table.ends_with("2 of 2 windows in use."),
        "{table}"
    );

    let step = hosts.spawn_as(USER, "login", "salloc -N2 srun --network=sn_all hostname -I 2>err");
    hosts.await_output("login", "grep -c 'no window is free' err", "1");
    hosts.output("login", &format!("scancel {first}"));
    assert_eq!(step.wait().succeeded().matches("198.18.0.").count(), 2);
    hosts.await_state(second, "COMPLETED");
}

#[test]
fn killing_the_daemons_at_any_moment_leaks_nothing_and_breaks_no_job() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    let before = NODES.map(|node| hosts.output(node, NETWORK_STATE));
    let lasting = start_servers(&hosts, "a", "sn_all");
    let restart = |daemon| {
        hosts.stop_daemon(daemon, Signal::KILL);
        hosts.start_daemon(daemon);
    };
    let script = "srun ./peer look_up n2 && srun ./peer look_up n1";
    for (round, daemon) in ["n1", "head", "n2", "n1", "head", "n2"].into_iter().enumerate() {
        let options = if round < 3 { "--network=sn_all" } else { "" };
        let wrap = format!("export SLURM_NETWORK=sn_all; ./gate {round}; {script}");
        let job = hosts.submit_as(USER, &format!("-N2 {options} -o {round}.out --wrap '{wrap}'"));
        hosts.files.await_gate(&round.to_string());
        // The kill follows at once on the appearance of the directory of n2's keeper.
        let directory = hosts.state("n2").join("spool/networks");
        let is_loading = || {
            let mut names = std::fs::read_dir(&directory).unwrap().flatten();
            names.any(|entry| entry.file_name().to_string_lossy().starts_with(&job.to_string()))
        };
        hosts.files.open_gate(&round.to_string());
        let has_run = || !hosts.files.read(&format!("{round}.out")).is_empty();
        wait_until("the load begins", || (0..2000).any(|_| is_loading()) || has_run());
        restart(daemon);
        hosts.await_state(job, "COMPLETED");
        let output = hosts.files.read(&format!("{round}.out"));
        let addresses: Vec<&str> = output.lines().filter(|line| line.starts_with("198")).collect();
        assert_eq!(addresses, ["198.18.0.2", "198.18.0.2", "198.18.0.1", "198.18.0.1"], "{output}");
    }
    assert_eq!(switch(&hosts)["windows_in_use"], 2);
    wait_until("only the lasting job has namespaces", || private_namespaces(&hosts).len() == 6);
    assert_eq!(in_job(&hosts, lasting, "n1", "./peer ask n2"), "a-n2 n2 198.18.0.1");
    // This job ends while one agent is away.
    hosts.stop_daemon("n2", Signal::KILL);
    hosts.output("login", &format!("scancel {lasting}"));
    wait_until("n1 has returned its window", || switch(&hosts)["windows_in_use"] == 1);
    hosts.start_daemon("n2");
    await_nothing_left(&hosts, &before);
}

#[test]
fn a_steps_own_network_is_loaded_by_the_next_agent_if_one_dies_with_the_order_unread() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    let before = NODES.map(|node| hosts.output(node, NETWORK_STATE));
    let step = "srun --network=sn_all sh -c \"touch ran.\\$SLURMD_NODENAME; ./gate step; ./peer look_up n2\"";
    let job = hosts.submit_as(USER, &format!("-N2 -o out --wrap './gate job; {step}'"));
    hosts.files.await_gate("job");
    hosts.signal("n2", Signal::STOP);
    hosts.files.open_gate("job");
    hosts.files.await_gate("step");
    assert_eq!(switch(&hosts)["windows_in_use"], 2);
    assert!(!hosts.files.path("ran.n2").exists());
    hosts.stop_daemon("n2", Signal::KILL);
    hosts.start_daemon("n2");
    hosts.files.open_gate("step");
    hosts.await_state(job, "COMPLETED");
    assert_eq!(hosts.files.read("out").matches("198.18.0.2\n").count(), 2);
    await_nothing_left(&hosts, &before);
}

#[test]
fn a_killed_keeper_breaks_no_task_and_leaks_nothing() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    let before = NODES.map(|node| hosts.output(node, NETWORK_STATE));
    let script = "srun -w n2 -N1 -n1 ./peer serve a & ./gate job; ./peer ask n2; touch a.go; wait";
    hosts.submit_as(USER, &format!("-N2 --network=sn_all -o out --wrap '{script}'"));
    ["a", "job"].iter().for_each(|gate| hosts.files.await_gate(gate));
    let pids = keepers(&hosts);
    assert_eq!(pids.len(), 2);
    for pid in pids {
        signal(pid, Signal::KILL);
    }
    hosts.files.open_gate("job");
    await_nothing_left(&hosts, &before);
    assert_eq!(hosts.files.read("out"), "a n2 198.18.0.1\n");
}

#[test]
fn a_failed_load_on_one_node_unwinds_the_others() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    let _in_the_way = hosts.within("n2", || std::net::UdpSocket::bind("0.0.0.0:297").unwrap());
    let before = NODES.map(|node| hosts.output(node, NETWORK_STATE));
    let script = "srun sh -c \"touch ran.\\$SLURMD_NODENAME; ./gate step\"; ./gate script";
    let job = hosts.submit_as(USER, &format!("-N2 --network=sn_all --wrap '{script}'"));
    hosts.await_state(job, "FAILED");
    let why = hosts.output("login", &format!("drover why {job}"));
    assert!(why.contains("UDP port 297: Address already in use"), "{why}");
    assert!(!hosts.files.path("ran.n2").exists());
    await_nothing_left(&hosts, &before);
}

#[test]
fn a_job_is_requeued_if_its_network_finds_no_room_in_a_nodes_spool() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    let networks = hosts.state("n2").join("spool/networks");
    let fill = "mkdir -p $d; mount -n -t tmpfs -o size=4k none $d; cat /dev/zero >$d/filler; true";
    hosts.output("n2", &format!("d={networks:?}; {fill}"));
    let job = hosts.submit_as(USER, "-N2 --network=sn_all --wrap 'srun true'");
    hosts.await_output("login", &format!("sacct -nXPD -j {job} -o State | head -1"), "NODE_FAIL");
    hosts.output("n2", &format!("umount -n -l {networks:?}"));
    hosts.await_state(job, "COMPLETED");
}

#[test]
fn a_cluster_without_root_refuses_a_private_network_and_says_why() {
    let cluster = Cluster::personal();
    for line in ["sbatch --network=sn_all --wrap true", "salloc drover srun --network=rate=1G true"]
    {
        cluster.run(&format!("drover {line}")).failed_saying("private network: that takes root");
    }
    cluster.run("SLURM_NETWORK=us drover srun true").failed_saying("choose from ip, sn_all");
    cluster.output("drover srun --network=ip true");
    assert!(cluster.output("drover doctor").contains("missing private networks"));
}
