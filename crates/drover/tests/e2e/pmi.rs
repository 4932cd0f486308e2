//! The launch protocols themselves: their clients, their limits, and the exchange between nodes.

use drover_model::{JobId, RunId, StepId, StepKey};
use drover_wire::exchange::{Knock, Receipt};
use drover_wire::frame::{self, FrameBuffer, FrameError};
use drover_wire::stream::StepSecret;
use drover_wire::{PeerOpening, socket};

use crate::harness::{Cluster, OTHER_USER, USER, lacks, lacks_program, lacks_root, source};

/// `./pmi1 COMMAND` puts its rank, runs COMMAND before each of two barriers, and sums what all put.
const PMI1: &str = r#"#!/bin/bash
ask() { echo "cmd=$*" >&"$PMI_FD"; read -r reply <&"$PMI_FD"; }
ask init pmi_version=1 pmi_subversion=1
sum=0
for round in 1 2; do
    ask put kvsname=any "key=$round-$PMI_RANK" "value=$((PMI_RANK * round))"
    eval "$1"
    ask barrier_in
    for ((rank = 0; rank < PMI_SIZE; rank++)); do
        ask get kvsname=any "key=$round-$rank"
        ((sum += ${reply##*value=}))
    done
done
ask finalize
echo "$sum"
"#;

/// Twelve nodes make a tree of two levels: n10 to n12 are beneath n2.
fn deep_cluster() -> Cluster {
    let cluster = Cluster::start_with("--nodes 12 --cpus 2 --memory 1000");
    cluster.script("pmi1", PMI1);
    cluster
}

/// Builds `./client` from tests/mpi/NAME.c, or says that its library's package is missing.
fn build(cluster: &Cluster, name: &str, flags: &str, package: &str) -> bool {
    let path = source(&format!("tests/mpi/{name}.c"));
    let built = cluster.run(&format!("cc -o client '{}' {flags}", path.display()));
    if lacks(package, !built.stderr.contains(".h: No such file")) {
        return false;
    }
    built.succeeded();
    true
}

fn build_pmix_client(cluster: &Cluster) -> bool {
    build(cluster, "pmix", "$(pkg-config --cflags --libs pmix)", "libpmix-dev")
}

#[test]
fn a_client_of_libpmi2_shares_keys_and_node_attributes() {
    let cluster = Cluster::start();
    if !build(&cluster, "pmi2", "-lpmi2", "libpmi2-0-dev") {
        return;
    }
    let expected =
        ["0/4 from=1 from=0", "1/4 from=2 from=0", "2/4 from=3 from=2", "3/4 from=0 from=2"];
    let expected = expected.map(|line| format!("{line} (vector,(0,2,2))")).join("\n");
    for option in ["", "--mpi=pmi2"] {
        assert_eq!(
            cluster.output(&format!("srun {option} -N2 --ntasks-per-node=2 ./client | sort")),
            expected
        );
    }
}

#[test]
fn pmix_fences_some_ranks_and_fetches_from_others_across_a_deep_tree() {
    let cluster = deep_cluster();
    if !build_pmix_client(&cluster) {
        return;
    }
    let expected: Vec<String> =
        (0..14).map(|rank| format!("{rank} {}", 100 + (rank + 1) % 14)).collect();
    assert_eq!(cluster.output("srun -N12 -n14 ./client | sort -n"), expected.join("\n"));
}

#[test]
fn an_exchange_across_a_deep_tree_survives_the_restart_of_its_agents() {
    let cluster = deep_cluster();
    // In each round the last rank holds the barrier open, while agents above and below it die.
    let wait = "touch $round-$PMI_RANK; ((PMI_RANK < 23)) || ./gate $round";
    let srun = cluster.spawn(&format!("srun -N12 -n24 ./pmi1 '{wait}' | uniq -c"));
    for (round, agents) in [("1", &["n1", "n2"][..]), ("2", &["n2", "n11", "n12"])] {
        cluster.await_gate(round);
        cluster.await_output(&format!("ls {round}-* | wc -l"), "24");
        cluster.kill(agents);
        cluster.open_gate(round);
        cluster.up("");
    }
    assert_eq!(srun.wait().succeeded().trim(), format!("24 {}", 3 * (0..24).sum::<u32>()));
}

#[test]
fn an_exchange_needs_no_controller() {
    let cluster = deep_cluster();
    let _srun = cluster.spawn("srun -N12 -o out%t sh -c 'touch up$PMI_RANK; ./gate all; ./pmi1'");
    cluster.await_output("ls up* | wc -l", "12");
    cluster.kill(&["controller"]);
    cluster.open_gate("all");
    cluster.await_output("cat out* | grep -cx 198", "12");
    cluster.up("");
}

#[test]
fn a_link_without_the_steps_secret_is_refused() {
    let cluster = Cluster::start();
    cluster.script("pmi1", PMI1);
    let srun = cluster.spawn("srun -N2 ./pmi1 './gate $PMI_RANK'");
    cluster.await_gate("0");
    let step = StepKey { run: RunId { job: JobId(1), attempt: 0 }, step: StepId::Numbered(0) };
    let knock = Knock { step, secret: StepSecret([0; 32]), from: 1 };
    let agent = socket::connect(&cluster.directory().join("nodes/n1/peers.sock")).unwrap();
    frame::write(&agent, &PeerOpening::Exchange(knock)).unwrap();
    let answer = FrameBuffer::default().read::<Receipt>(&agent);
    assert!(matches!(answer, Err(FrameError::Closed)), "{answer:?}");
    ["0", "1"].into_iter().for_each(|gate| cluster.open_gate(gate));
    assert_eq!(srun.wait().succeeded(), "3\n3");
}

#[test]
fn each_choice_offers_its_own_protocols_whatever_an_outer_step_offered() {
    let cluster = Cluster::start();
    let show = "sh -c 'echo ${PMI_FD:+pmi}${PMI_RANK}-${PMIX_SERVER_URI41:+pmix}${PMIX_RANK}'";
    for (option, offer) in [
        ("", "pmi0-pmix0"),
        ("--mpi=PMI2", "pmi0-"),
        ("--mpi=pmix_v4", "-pmix0"),
        ("--mpi=none", "-"),
    ] {
        assert_eq!(cluster.output(&format!("srun srun --overlap {option} {show}")), offer);
    }
    cluster.run("srun --mpi=lam true").failed_saying("none, pmi2, pmix");
}

#[test]
fn tasks_that_use_no_mpi_outlive_one_that_fails() {
    let cluster = Cluster::start();
    let task = "[ $SLURM_PROCID = 0 ] && exit 3; ./gate rest; echo done";
    let srun = cluster.spawn(&format!("srun -N2 -n3 sh -c '{task}' 2>errors"));
    cluster.await_output("grep -c 'exit code 3' errors", "1");
    cluster.await_gate("rest");
    cluster.open_gate("rest");
    let ran = srun.wait();
    assert_eq!((ran.status, &*ran.stdout), (3, "done\ndone\n"));
}

#[test]
fn nonsense_on_the_pmi_socket_ends_that_step_alone() {
    let cluster = Cluster::start();
    cluster.script("pmi1", PMI1);
    let bystander = cluster.spawn("srun -N2 ./pmi1 './gate bystander'");
    cluster.await_gate("bystander");
    for (words, complaint) in [
        ("echo cmd=dance", "\"dance\" is no command"),
        ("head -c 100000 /dev/zero", "longer than 8192 bytes"),
        ("printf \"cmd=put key=%0300d value=1\\n\" 0", "a key is longer than 256 bytes"),
        ("yes cmd=get_maxes", "does not read its replies"),
        ("printf \"cmd=init pmi_version=2\\n999999\"", "longer than 8192 bytes"),
    ] {
        let line = format!("srun -N2 bash -c '{words} >&$PMI_FD; exec sleep 600'");
        cluster.run(&line).failed_saying(complaint);
    }
    cluster.open_gate("bystander");
    assert_eq!(bystander.wait().succeeded(), "3\n3");
}

#[test]
fn the_pmix_server_runs_as_the_jobs_user_and_turns_others_away() {
    if lacks_root() || lacks_program("ss") {
        return;
    }
    let cluster = Cluster::start();
    if !build_pmix_client(&cluster) {
        return;
    }
    let hold = "echo ${PMIX_SERVER_URI41##*:} >port; ./gate rank";
    std::thread::scope(|scope| {
        let srun = scope.spawn(|| cluster.run_as(USER, &format!("srun ./client '{hold}'")));
        cluster.await_gate("rank");
        let server = cluster.pids_with(&["__pmix"])[0];
        assert_eq!(cluster.output(&format!("ps -o uid= -p {server}")).trim(), USER.to_string());
        assert!(cluster.output("scontrol listpids 1").contains(&server.to_string()));

        let ours = cluster.read("port").trim().to_owned();
        let ports = format!("ss -Hltnp | awk '/pid={server},/ {{ print $4 }}' | cut -d: -f2");
        assert_eq!(cluster.output(&ports), ours, "libpmix's own port is open");
        // A caller that is let in would be left waiting, since it has said nothing.
        let knock = format!("cat </dev/tcp/127.0.0.1/{ours} && echo closed");
        assert_eq!(cluster.run_as(OTHER_USER, &knock).succeeded(), "closed");
        cluster.open_gate("rank");
        assert_eq!(srun.join().unwrap().succeeded(), "0 100");
    });
}

#[test]
fn a_rank_that_finalizes_while_the_pmix_server_stalls_has_not_failed() {
    let cluster = Cluster::start();
    if !build_pmix_client(&cluster) {
        return;
    }
    let srun = cluster.spawn("srun -n2 ./client true './gate last$SLURM_PROCID'");
    let gates = ["last0", "last1"];
    gates.iter().for_each(|gate| cluster.await_gate(gate));
    let server = cluster.pids_with(&["__pmix"])[0];
    let processes = cluster.processes();
    let ranks = processes.iter().filter(|(_, words)| words.starts_with("./client"));
    let ranks: Vec<String> = ranks.map(|(pid, _)| format!("[ -e /proc/{pid} ]")).collect();
    assert_eq!(ranks.len(), 2, "{processes:?}");
    cluster.output(&format!("kill -STOP {server}"));
    let resume = format!("while {}; do sleep 0.05; done; kill -CONT {server}", ranks.join(" && "));
    let resuming = cluster.spawn(&resume);
    gates.iter().for_each(|gate| cluster.open_gate(gate));
    resuming.wait().succeeded();
    srun.wait().succeeded();
}

#[test]
fn the_death_of_the_pmix_server_ends_its_step() {
    let cluster = Cluster::start();
    if !build_pmix_client(&cluster) {
        return;
    }
    let srun = cluster.spawn("srun ./client './gate rank'");
    cluster.await_gate("rank");
    let server = cluster.pids_with(&["__pmix"])[0];
    cluster.output(&format!("kill -KILL {server}"));
    srun.wait().failed_saying("PMIx server was lost");
    assert_eq!(cluster.output("srun ./client"), "0 100");
}
