//! A cluster of hosts at work: joined by token, serving users from a login node.

use rustix::process::Signal;

use crate::harness::{Hosts, OTHER_USER, USER, lacks_hosts, lacks_program, wait_until};

const RING: &str = r#"
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    int rank, sum;
    char host[64];
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    gethostname(host, sizeof host);
    printf("%d %s %d %d\n", rank, host, sum, (int)getuid());
    return MPI_Finalize();
}
"#;

#[test]
fn an_ordinary_user_runs_mpi_on_two_hosts_from_a_login_node() {
    if lacks_hosts() || lacks_program("mpicc.openmpi") {
        return;
    }
    let hosts = Hosts::start("");
    hosts.files.write("ring.c", RING);
    hosts.output("login", "mpicc.openmpi -o ring ring.c");
    let expected = format!("0 n1 6 {USER}\n1 n1 6 {USER}\n2 n2 6 {USER}\n3 n2 6 {USER}");
    let line = "sbatch --wait -Q -N2 --ntasks-per-node=2 -o ring.out -e ring.err \
                --wrap 'mpirun.openmpi --bind-to none ./ring' >/dev/null; cat ring.err >&2; sort ring.out";
    let ran = hosts.run_as(USER, "login", line);
    assert_eq!(ran.stdout.trim_end(), expected, "{ran:#?}");
    let ran = hosts.run_as(USER, "login", "srun -N2 --ntasks-per-node=2 ./ring | sort");
    assert_eq!(ran.stdout.trim_end(), expected, "{ran:#?}");
}

#[test]
fn a_login_node_is_no_node_and_carries_a_steps_input_and_output() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    assert_eq!(hosts.output("login", "sinfo -h -o '%N %T'"), "n[1-2] idle");
    hosts.run("login", "srun -w login true").failed_saying("login");
    for host in ["login", "head"] {
        let line = "echo hello | srun -N2 sh -c 'echo $(cat) $(uname -n)' | sort";
        assert_eq!(hosts.run_as(USER, host, line).succeeded(), "hello n1\nhello n2");
    }
    let bulk = "head -c 20000000 /dev/zero | srun cat | wc -c";
    assert_eq!(hosts.run_as(USER, "login", bulk).succeeded(), "20000000");

    let found = "PATH=$(dirname $(readlink -f $(which drover))):/usr/bin; eval \"$(drover env)\"; which sbatch";
    assert_eq!(hosts.run_as(USER, "login", found).succeeded(), "/run/drover/commands/sbatch");
    let in_job = hosts.output("login", "srun -w n1 --export=PATH=/usr/bin /usr/bin/which squeue");
    assert_eq!(in_job, format!("{}/bin/squeue", hosts.state("n1").display()));
}

#[test]
fn work_rides_out_the_restart_of_every_daemon() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let attached =
        hosts.spawn_as(USER, "login", "srun -N2 sh -c './gate $(uname -n); uname -n' | sort");
    hosts.files.await_gate("n1");
    hosts.files.await_gate("n2");
    let stops = [
        ("head", Signal::KILL),
        ("login", Signal::TERM),
        ("n1", Signal::TERM),
        ("n2", Signal::KILL),
    ];
    stops.iter().for_each(|&(host, signal)| hosts.stop_daemon(host, signal));
    hosts.files.open_gate("n1");
    hosts.files.open_gate("n2");
    stops.iter().rev().for_each(|(host, _)| hosts.start_daemon(host));
    assert_eq!(attached.wait().succeeded(), "n1\nn2");
}

#[test]
fn a_short_cut_in_the_network_loses_no_output() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let attached =
        hosts.spawn_as(USER, "login", "srun -w n2 sh -c './gate a; echo said; ./gate b'");
    hosts.files.await_gate("a");
    hosts.cut_off("n2");
    let probe = "timeout 1 bash -c ': </dev/tcp/n2/7408'";
    assert_eq!(hosts.run("login", probe).status, 124);
    hosts.files.open_gate("a");
    hosts.files.await_gate("b");
    hosts.reconnect("n2");
    hosts.files.open_gate("b");
    assert_eq!(attached.wait().succeeded(), "said");

    hosts.cut_between("n2", "login");
    assert_eq!((hosts.run("login", probe).status, hosts.run("n1", probe).status), (124, 0));
}

#[test]
fn nothing_listens_beyond_loopback_until_it_is_configured_to() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::bare();
    hosts.start_as(0, "head", "head", "drover controller");
    hosts.await_output("head", "drover credentials | wc -l", "1");
    let token = hosts.run("head", "drover token");
    assert!(token.stderr.contains("loopback"), "{token:?}");
    let own = format!("state_dir = {:?}", hosts.state("head"));
    hosts.files.write("own.toml", own);
    hosts.output("head", &format!("echo {} | drover join --config own.toml", token.succeeded()));
    hosts.start_as(0, "head", "agent", "drover agent --config own.toml");
    hosts.await_output("head", "sinfo -h -o %N", "head");
    assert_eq!(hosts.output("head", "srun uname -n"), "head");
    let listening = hosts.output("head", "ss -Hltun | awk '{ print $5 }' | sort");
    assert_eq!(listening, "127.0.0.1:7407\n127.0.0.1:7408");

    let node = hosts.output("head", "scontrol show node head");
    assert!(node.contains("NUMA=") && !node.contains("NUMA=\n"), "{node}");
}

#[test]
fn an_ordinary_users_cluster_of_hosts_serves_that_user_alone() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::bare();
    for host in ["head", "n1"] {
        let state = hosts.state(host);
        hosts.output(host, &format!("install -d -o {USER} {state:?}"));
        let places = format!("state_dir = {state:?}\nrun_dir = {:?}", state.join("run"));
        let toml = format!("controller = 'head:7500'\nagent_port = 0\nagent_cpus = 2\n{places}");
        hosts.files.write(&format!("{host}.toml"), toml);
    }
    let on_head = |uid, line: &str| {
        let door = hosts.state("head").join("run/door.sock");
        hosts.run_as(uid, "head", &format!("export DROVER_SOCKET={door:?}; {line}"))
    };
    hosts.run_as(USER, "head", "drover controller").failed_saying("state_dir");
    hosts.start_as(USER, "head", "head", "drover controller --config head.toml");
    wait_until("the controller answers", || on_head(USER, "drover credentials").status == 0);
    let token = hosts.run_as(USER, "head", "drover token --config head.toml").succeeded();
    hosts.join("n2", &token).failed_saying("join as that user");
    hosts.run_as(USER, "n1", &format!("drover join --config n1.toml {token}")).succeeded();
    hosts.start_as(USER, "n1", "n1", "drover agent --config n1.toml");
    wait_until("n1 is there", || on_head(USER, "drover sinfo -h -o %N").stdout == "n1\n");

    let nested = "drover srun sbatch -Q --wait -o inner.out --wrap 'id -u; uname -n'";
    on_head(USER, nested).succeeded();
    assert_eq!(hosts.files.read("inner.out"), format!("{USER}\nn1\n"));
    on_head(OTHER_USER, "drover squeue").failed_saying("serves another user");
    on_head(0, "drover sbatch --wrap true").failed_saying("serves no other user");
}

#[test]
fn status_and_doctor_say_how_a_host_stands() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let status = hosts.run_as(USER, "login", "drover status").succeeded();
    assert!(status.contains("on head") && status.contains("n2 "), "{status}");
    let doctor = hosts.output("login", "drover doctor");
    assert!(doctor.contains("on head answers") && doctor.contains("login node login"), "{doctor}");

    assert!(doctor.ends_with("Jobs can be submitted here."), "{doctor}");
    assert!(hosts.output("n1", "drover doctor").ends_with("Jobs can run here."));

    hosts.stop_daemon("head", Signal::TERM);
    let (status, doctor) =
        (hosts.output("login", "drover status"), hosts.run("login", "drover doctor"));
    assert!(status.contains("drover doctor") && !status.contains("drover up"), "{status}");
    assert!(
        doctor.status != 0 && doctor.stdout.contains("controller does not answer"),
        "{doctor:?}"
    );
    hosts.run("spare", "drover agent").failed_saying("has not joined");
}
