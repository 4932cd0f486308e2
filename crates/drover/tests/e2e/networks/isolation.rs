//! Who can reach a job, and whom it can reach.

use super::*;
use crate::harness::lacks_hosts;

#[test]
fn two_jobs_use_one_port_and_neither_the_other_nor_the_host_reaches_them() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    let [a, b] = ["a", "b"].map(|name| start_servers(&hosts, name, "sn_all"));
    assert_eq!(in_job(&hosts, a, "n1", "./peer ask n2"), "a-n2 n2 198.18.0.1");
    assert_eq!(in_job(&hosts, b, "n2", "./peer ask n1"), "b-n1 n1 198.18.0.2");

    let transits = hosts.output("n1", "ip route | awk '/drover-/ { print $1 }'");
    assert_eq!(transits.lines().count(), 2);
    let ask_all = |addresses: &str| {
        let addresses = addresses.replace('\n', " ");
        format!("sh -c 'for to in {addresses}; do ./peer ask $to 1 & done | sort -u'")
    };
    let outer = format!("{} {} {transits}", Hosts::address("n1"), Hosts::address("n2"));
    assert_eq!(in_job(&hosts, a, "n1", &ask_all(&outer)), "unreachable");
    assert_eq!(hosts.output("n1", &ask_all(&format!("{outer} 127.0.0.1"))), "unreachable");
    // Not even with a route that leads straight to the job's own address.
    hosts.output("n1", "ip route add 198.18.0.1 dev $(ip route | grep -om1 'drover-[0-9]*')");
    assert_eq!(hosts.output("n1", "./peer ask 198.18.0.1 1"), "unreachable");

    for address in transits.lines().chain(["198.18.0.1"]) {
        hosts.output("n1", &format!("./peer shout {address} host"));
    }
    transits
        .lines()
        .for_each(|address| _ = in_job(&hosts, b, "n1", &format!("./peer shout {address} other")));
    in_job(&hosts, a, "n2", "./peer shout n1 own");
    hosts.await_output("head", "tail -n1 a-n1.heard", "own");
    assert_eq!(hosts.files.read("a-n1.heard"), "own\n");
}

#[test]
fn the_tunnels_port_is_closed_to_every_job_and_user() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    let job = start_servers(&hosts, "a", "sn_all");
    let key = &switch(&hosts)["nodes"][1]["adapters"][0]["holders"][0]["key"];
    assert!(
        hosts
            .output("login", &format!("scontrol show job {job}"))
            .contains(&format!("NetworkKey={key}"))
    );
    let send = |port, text| format!("./peer tunnel {} {key} {port} {text}", Hosts::address("n2"));
    hosts.run_as(USER, "login", &send(0, "login")).succeeded();
    for options in ["-w n1", "-w n2", "-w n1 --network=sn_all", "-w n2 --network=sn_all"] {
        hosts.run_as(USER, "login", &format!("srun {options} {}", send(0, "user"))).succeeded();
        hosts.output("login", &format!("srun {options} {}", send(600, "root")));
    }
    // Root on a host that is no node can pass for one, which shows that the packet is well made.
    hosts.output("spare", &send(600, "last"));
    hosts.await_output("head", "tail -n1 a-n2.heard", "last");
    assert_eq!(hosts.files.read("a-n2.heard"), "last\n");
}

#[test]
fn a_job_connects_outwards_as_its_node_which_routes_for_nobody_else() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    let (spare, n1) = (Hosts::address("spare"), Hosts::address("n1"));
    let forwarding = "cat /proc/sys/net/ipv4/conf/{all,eth0}/forwarding";
    hosts.output("n1", "echo 0 >/proc/sys/net/ipv4/ip_forward");
    let _servers =
        ["spare", "n1"].map(|host| hosts.spawn_as(0, host, &format!("./peer serve {host}")));
    ["spare", "n1"].iter().for_each(|host| hosts.files.await_gate(host));
    let job = start_servers(&hosts, "a", "sn_all");
    let answer = in_job(&hosts, job, "n1", &format!("./peer ask {spare} 100 20000000"));
    assert_eq!(answer, format!("spare spare {n1}"));
    assert!(in_job(&hosts, job, "n1", &format!("./peer ask {n1}")).starts_with("n1 n1 169.254."));
    in_job(&hosts, job, "n1", &format!("./peer shout {spare} outwards"));
    hosts.await_output("head", "cat spare.heard", "outwards");
    for host in [spare, n1] {
        assert_eq!(in_job(&hosts, job, "n1", &format!("./peer knock {host}")), "refused");
    }
    assert_eq!(hosts.output("n1", forwarding), "0\n0");
}

#[test]
fn rdma_devices_are_denied_on_a_private_network_unless_asked_for_and_its_adapters() {
    if lacks_hosts() {
        return;
    }
    let hosts = start("");
    // No driver has this number, so opening it fails in another way where it is allowed.
    hosts.output("n1", "mknod -m 666 /dev/shm/uverbs c 231 255");
    let open = |network| {
        let line = format!("srun -w n1 --network={network} head -c1 /dev/zero /dev/shm/uverbs");
        let ran = hosts.run_as(USER, "login", &line);
        assert!(ran.stdout.contains('\0'), "{ran:?}");
        ran
    };
    open("ip").failed_saying("No such device");
    open("sn_all").failed_saying("Operation not permitted");
    open("bulk_xfer").failed_saying("Operation not permitted");

    let make_it_the_adapters = "set -e; mount -n -t tmpfs none /sys/class; cd /sys/class
        mkdir -p net infiniband_verbs/uverbs0 infiniband/hca0/device/net/eth0
        echo 231:255 >infiniband_verbs/uverbs0/dev; echo hca0 >infiniband_verbs/uverbs0/ibdev";
    hosts.output("n1", make_it_the_adapters);
    open("sn_all").failed_saying("Operation not permitted");
    open("bulk_xfer").failed_saying("No such device");
}
