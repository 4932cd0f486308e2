//! Daemons restart onto a new binary under running jobs, and releases that do not fit say so.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;

use drover_wire::call::Reply;
use drover_wire::frame::{FrameBuffer, PROTOCOL_VERSION};
use drover_wire::socket;
use rustix::process::Signal;

use crate::criu::Saving;
use crate::failover::{Pair, signal};
use crate::harness::{Cluster, wait_until};

const SHAPE: &str = "--nodes 2 --cpus 4 --memory 4000";
const AGENTS: [&str; 2] = ["n1", "n2"];

/// As a package does it: another file takes the old one's name.
fn install_new_binary(cluster: &Cluster) {
    cluster.output(
        "cp ../bin/drover ../bin/new && echo 2 >>../bin/new && mv ../bin/new ../bin/drover",
    );
}

/// The command lines of the processes that run the binary which was replaced.
fn on_old_binary(cluster: &Cluster) -> Vec<String> {
    let old = std::fs::metadata(env!("CARGO_BIN_EXE_drover")).unwrap().size();
    let is_old =
        |pid| std::fs::metadata(format!("/proc/{pid}/exe")).is_ok_and(|own| own.size() == old);
    cluster
        .processes()
        .into_iter()
        .filter(|(pid, _)| is_old(*pid))
        .map(|(_, words)| words)
        .collect()
}

fn restart(cluster: &Cluster, pids: &[i32]) {
    pids.iter().for_each(|&pid| signal(pid, Signal::TERM));
    wait_until("they exit", || cluster.processes().iter().all(|(pid, _)| !pids.contains(pid)));
    cluster.up("");
}

/// Each stage lists the daemons that restart together.
fn jobs_run_through_an_upgrade(cluster: &Cluster, stages: &[Vec<i32>]) {
    let script = "srun sh -c './gate step; echo first'; srun echo second; exit 3";
    let batch = cluster.submit(&format!("-N2 -o out --wrap \"{script}\""));
    let attached = cluster.spawn("srun -N2 sh -c './gate srun; echo bye'");
    ["step", "srun"].iter().for_each(|gate| cluster.await_gate(gate));

    install_new_binary(cluster);
    for stage in stages {
        assert_eq!(cluster.output("srun -N2 echo mixed"), "mixed\nmixed");
        restart(cluster, stage);
    }
    ["step", "srun"].iter().for_each(|gate| cluster.open_gate(gate));
    assert_eq!(attached.wait().succeeded(), "bye\nbye");
    assert_eq!(cluster.finish(batch, "State,ExitCode"), "FAILED|3:0");
    assert_eq!(cluster.read("out"), "first\nfirst\nsecond\nsecond\n");

    let size = "stat -Lc %s";
    let supervisors = cluster.output(&format!("srun -N2 sh -c '{size} /proc/$PPID/exe' | uniq"));
    assert_eq!(supervisors, cluster.output(&format!("{size} ../bin/drover")));
    let old = on_old_binary(cluster);
    assert!(old.iter().all(|words| words.contains("supervis")), "{old:?}");
}

fn pids(cluster: &Cluster, daemons: &[&str]) -> Vec<i32> {
    daemons.iter().map(|daemon| cluster.pid(daemon).unwrap()).collect()
}

#[test]
fn jobs_run_through_an_upgrade_of_the_controller_and_then_the_agents() {
    let cluster = &Cluster::start_with(SHAPE);
    jobs_run_through_an_upgrade(cluster, &[pids(cluster, &["controller"]), pids(cluster, &AGENTS)]);
}

#[test]
fn jobs_run_through_an_upgrade_of_the_agents_and_then_the_controller() {
    let cluster = &Cluster::start_with(SHAPE);
    jobs_run_through_an_upgrade(cluster, &[pids(cluster, &AGENTS), pids(cluster, &["controller"])]);
}

#[test]
fn jobs_run_through_an_upgrade_of_one_controller_after_the_other() {
    let pair = Pair::start("");
    let [leader, standby] = pair.controllers();
    jobs_run_through_an_upgrade(&pair, &[vec![standby], pids(&pair, &AGENTS), vec![leader]]);
}

#[test]
fn wardens_keepers_and_supervisors_serve_on_though_their_binary_is_gone() {
    let Some(cluster) = Saving::start("") else { return };
    let job = cluster.submit_script("-w n1", "echo before; ./gate job; srun echo after");
    cluster.await_gate("job");
    cluster.output("cp ../bin/drover ../bin/copy && rm ../bin/drover");
    let submit = "../bin/copy sbatch --wait --checkpoint -w n1 -o unlinked --wrap 'echo hello'";
    let ran = cluster.run(&format!("{submit}; mv ../bin/copy ../bin/drover"));
    assert_eq!(cluster.read("unlinked"), "hello\n", "{ran:?}");

    restart(&cluster, &pids(&cluster, &["controller", "n1", "n2"]));
    cluster.migrate(job, "n2");
    cluster.open_gate("job");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), "before\nafter\n");
}

/// A frame of the next protocol, with an empty array as its body.
fn foreign_frame() -> Vec<u8> {
    [&b"DR"[..], &(PROTOCOL_VERSION + 1).to_be_bytes(), &[0, 0, 0, 1, 0x80]].concat()
}

#[test]
fn peers_of_another_protocol_are_told_so_and_no_job_is_touched() {
    let cluster = Cluster::start_with("--nodes 1 --cpus 4 --memory 4000");
    let job = cluster.submit("--wrap './gate job'");
    cluster.await_gate("job");
    let mismatch =
        format!("protocol {} and this program speaks {PROTOCOL_VERSION}", PROTOCOL_VERSION + 1);
    let [door, port] =
        ["door.sock", "controller/peers.sock"].map(|name| cluster.directory().join(name));
    let await_in_log = |daemon: &str| {
        let log = cluster.directory().join(daemon).join("daemon.log");
        wait_until("it says so", || std::fs::read_to_string(&log).unwrap().contains(&mismatch));
    };

    let mut command = socket::connect(&door).unwrap();
    command.write_all(&foreign_frame()).unwrap();
    let reply = FrameBuffer::default().read(&command).unwrap();
    assert!(matches!(&reply, Reply::Refused(refusal) if refusal.detail.contains(&mismatch)));
    let (mut agent, mut header) = (socket::connect(&port).unwrap(), [0; 4]);
    agent.write_all(&foreign_frame()).and_then(|()| agent.read_exact(&mut header)).unwrap();
    assert_eq!(header[2..], PROTOCOL_VERSION.to_be_bytes());
    await_in_log("controller");

    let pids = pids(&cluster, &["controller", "n1"]);
    for path in [&door, &port] {
        let listener = socket::listen(path, 0o600).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ = stream.write_all(&foreign_frame());
                let _ = std::io::copy(&mut stream, &mut std::io::sink());
            }
        });
    }
    signal(pids[0], Signal::KILL);
    await_in_log("nodes/n1");
    cluster.run("scancel 1").failed_saying(&mismatch);

    signal(pids[1], Signal::KILL);
    wait_until("they die", || cluster.processes().iter().all(|(pid, _)| !pids.contains(pid)));
    let ledger = cluster.directory().join("nodes/n1/spool/ledger");
    let own = std::fs::read(&ledger).unwrap();
    let unknown_entry = [&own[..4], &[0, 0, 0, 4, 0x82, 0x18, 0xff, 0x80]].concat();
    for foreign in [foreign_frame(), [&own[..], &unknown_entry].concat()] {
        std::fs::write(&ledger, &foreign).unwrap();
        let agent = cluster.run("drover agent --dir \"$CLUSTER\" --name n1");
        agent.failed_saying("another release of Drover");
        assert_eq!(std::fs::read(&ledger).unwrap(), foreign);
    }
    std::fs::write(&ledger, own).unwrap();
    cluster.up("");
    cluster.open_gate("job");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
}
