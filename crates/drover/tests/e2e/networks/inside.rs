//! Ordinary programs on a private network.

use super::*;
use crate::harness::lacks_hosts;
use crate::harness::lacks_program;

#[test]
fn a_job_sees_only_its_own_names_addresses_and_interfaces() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("[[partition]]\nname = 'closed'\nnetwork = 'sn_all'");
    let job = hosts.submit_as(USER, "-N2 --wrap './gate job'");
    hosts.files.await_gate("job");
    let script = "./peer look_up $(scontrol show hostnames | head -1); ./peer look_up $(hostname)
        hostname -I; ./peer own_address 10.77.0.5; echo $(ls /sys/class/net); cat /sys/class/net/sn0/mtu";
    assert_eq!(
        in_job(&hosts, job, "n2", &format!("sh -c '{script}'")),
        "198.18.0.1\n198.18.0.2\n198.18.0.2 \n198.18.0.2\nlo sn0 uplink\n1450"
    );
    // The supervisors that were inside are used again.
    let plain = hosts.output("login", "srun -w n2 --network=IP hostname -I");
    assert!(plain.starts_with(&Hosts::address("n2")), "{plain}");
}

#[test]
fn a_resolver_on_the_hosts_loopback_answers_even_while_the_agent_is_dead() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    hosts.output(
        "n1",
        "echo nameserver 127.0.0.53 >resolv && mount -n --bind resolv /etc/resolv.conf",
    );
    let _resolver = hosts.spawn_as(0, "n1", "./peer resolver dns");
    hosts.files.await_gate("dns");
    let script = "./gate job; ./peer look_up a.test; RES_OPTIONS=use-vc ./peer look_up b.test";
    hosts.submit_as(USER, &format!("-w n1 --network=sn_all -o out --wrap '{script}'"));
    hosts.files.await_gate("job");
    hosts.stop_daemon("n1", rustix::process::Signal::KILL);
    hosts.files.open_gate("job");
    hosts.await_output("head", "cat out", "192.0.2.7\n192.0.2.7");
}

#[test]
fn a_rate_cap_holds_a_sender_back() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    let job = start_servers(&hosts, "a", "rate=8M");
    let output = in_job(&hosts, job, "n1", "./peer time_sending n2 2000000");
    let (answer, seconds) = output.split_once('\n').unwrap();
    assert!(answer.starts_with("a-n2") && seconds.parse::<f64>().unwrap() > 1.9, "{output}");
}

#[test]
fn a_rate_cap_covers_the_peers_and_the_way_out_together() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    let _server = hosts.spawn_as(0, "spare", "./peer serve spare");
    hosts.files.await_gate("spare");
    let job = start_servers(&hosts, "a", "rate=8M");
    let both = format!("./peer time_sending n2,{} 1000000", Hosts::address("spare"));
    let output = in_job(&hosts, job, "n1", &both);
    let (answers, seconds) = output.rsplit_once('\n').unwrap();
    assert!(answers.contains("a-n2") && answers.contains("spare"), "{output}");
    assert!(seconds.parse::<f64>().unwrap() > 1.9, "{output}");
}

#[test]
fn what_a_task_wrote_just_before_it_exited_still_arrives() {
    if lacks_hosts() {
        return;
    }
    let line = "salloc -N2 srun --network=rate=4M ./peer hand_over 1000000";
    assert_eq!(start("").output("login", line), "1000000");
}

#[test]
fn each_adapter_is_a_rail_of_its_own() {
    if lacks_hosts() {
        return;
    }
    let hosts = equip(Hosts::with_controller("adapters = ['eth0', 'Fast0']"));
    let pid = hosts.door("n2").iter().nth(2).unwrap().to_str().unwrap().to_owned();
    hosts.output("n1", &format!("ip link add Fast0 type veth peer name Fast0 netns {pid}"));
    for (node, last) in [("n1", 1), ("n2", 2)] {
        hosts.output(
            node,
            &format!("ip addr add 10.78.0.{last}/24 dev Fast0; ip link set Fast0 up mtu 9000"),
        );
    }
    for (host, role) in [("login", "login"), ("n1", "compute"), ("n2", "compute")] {
        hosts.join(host, &hosts.token(&format!("--role {role}"))).succeeded();
        hosts.start_daemon(host);
    }
    hosts.await_output("head", "sinfo -h -t idle -o %D", "2");
    hosts.await_output("login", "sinfo -h -o %D", "2");
    let both = start_servers(&hosts, "a", "sn_all");
    assert_eq!(in_job(&hosts, both, "n1", "./peer ask 198.18.64.2"), "a-n2 n2 198.18.64.1");
    let named = start_servers(&hosts, "b", "fast0");
    assert_eq!(in_job(&hosts, named, "n1", "cat /sys/class/net/sn0/mtu"), "8950");
    assert_eq!(in_job(&hosts, named, "n1", "./peer ask n2"), "b-n2 n2 198.18.0.1");
    assert_eq!(switch(&hosts)["windows_in_use"], 6);
    hosts.run("login", "sbatch --network=ib7 --wrap true").failed_saying("rate=BITS, Fast0, eth0");
}

#[test]
fn open_mpi_runs_across_a_private_network_under_srun_and_mpirun() {
    if lacks_hosts() || lacks_program("mpicc.openmpi") {
        return;
    }
    let hosts = start("");
    hosts.files.write("sum.c", SUM);
    hosts.files.output("mpicc.openmpi -o sum sum.c");
    let script =
        "set -e; srun ./sum; mpirun.openmpi --bind-to none --mca mpi_yield_when_idle 1 ./sum
        test $(cat /sys/class/net/sn0/statistics/tx_bytes) -gt 2000000";
    let line =
        format!("sbatch -W -N2 --ntasks-per-node=2 --network=sn_all -o out --wrap '{script}'");
    let ran = hosts.run_as(USER, "login", &line);
    assert_eq!((ran.status, &*hosts.files.read("out")), (0, "4 ranks: 6\n4 ranks: 6\n"));
}

const SUM: &str = r#"
#include <mpi.h>
#include <stdio.h>
static int block[1 << 18];
int main(int count, char **words) {
    int rank, size, sum;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Bcast(block, 1 << 18, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks: %d\n", size, sum);
    return MPI_Finalize();
}
"#;

#[test]
fn two_clusters_of_drover_up_give_networks_on_a_host_with_only_loopback() {
    if lacks_hosts() {
        return;
    }
    let hosts = equip(Hosts::bare());
    hosts.output("spare", "ip link delete eth0");
    let before = hosts.output("spare", NETWORK_STATE);
    let script = r#"set -e; mkdir $1; cd $1; ln -s ../gate ../peer .
        trap "drover down --dir $PWD/cluster" EXIT
        drover up --dir cluster --nodes 4 --cpus 2 --memory 1000 >&2
        eval "$(drover env --dir cluster)"
        salloc -N4 --network=sn_all sh -ec '
            srun sh -c "./peer serve \$(hostname)" &
            for node in n1 n2 n3 n4; do until [ -e $node.in ]; do sleep 0.1; done; done
            srun --overlap ./peer ask n3 | sort
            touch n1.go n2.go n3.go n4.go; wait'
        salloc -N2 srun --network=sn_single sh -c './peer look_up n2' | uniq"#;
    hosts.files.write("session", script);
    let sessions =
        ["x", "y"].map(|name| hosts.spawn_as(0, "spare", &format!("bash session {name}")));
    let answers = (1..=4).map(|node| format!("n3 n3 198.18.0.{node}\n")).collect::<String>();
    for session in sessions {
        assert_eq!(session.wait().succeeded(), format!("{answers}198.18.0.2"));
    }
    hosts.await_output("spare", NETWORK_STATE, &before);
}
