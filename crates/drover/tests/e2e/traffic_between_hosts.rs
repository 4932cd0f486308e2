//! Traffic accounting between hosts, each in a network namespace of its own.

use rustix::process::Signal;

use crate::harness::{Hosts, USER, lacks_hosts, lacks_program};
use crate::traffic::install_talk;

/// Run on both nodes: `./pair PORT BYTES` sends them from n1 to n2.
const PAIR: &str = "#!/bin/sh
if [ \"$SLURMD_NODENAME\" = n1 ]; then exec ./talk send n2 \"$1\" \"$2\"; fi
exec ./talk sink \"$1\" 1
";
/// Of IPv4 and UDP.
const HEADERS: u64 = 28;

fn start(toml: &str) -> Option<Hosts> {
    if lacks_hosts() || lacks_program("python3") {
        return None;
    }
    let hosts = Hosts::start(toml);
    install_talk(&hosts.files);
    hosts.files.script("pair", PAIR);
    Some(hosts)
}

fn finish(hosts: &Hosts, job: u64) -> [u64; 4] {
    hosts.await_state(job, "COMPLETED");
    let fields = "NetSent,NetSentPackets,NetRecv,NetRecvPackets";
    let row = hosts.output("head", &format!("sacct -nXP --noconvert -j {job} -o {fields}"));
    row.split('|').map(|count| count.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

/// A busy machine makes TCP repeat itself, so what a job of `./pair` sent is TCP's own figure.
#[track_caller]
fn assert_within_a_percent(hosts: &Hosts, job: u64, counted: &[u64], payload: u64) {
    let sent: u64 = hosts.files.read(&format!("slurm-{job}.out")).trim().parse().unwrap();
    let is_close = |counted| (payload..=sent + sent / 100).contains(counted);
    assert!(counted.iter().all(is_close), "sent {sent} for {payload}, but counted {counted:?}");
}

fn peers(hosts: &Hosts, job: u64) -> String {
    hosts.output("head", &format!("drover net {job} --csv=peers | tail -n +2 | cut -d, -f1-4"))
}

/// `ports` are for the noisy job and the two that are checked.
fn charge_two_jobs_beside_a_noisy_one(network: &str, ports: [u16; 3]) {
    let Some(hosts) = start("") else { return };
    let submit =
        |script: String| hosts.submit_as(USER, &format!("-N2 {network} --wrap '{script}'"));
    let noise = format!("until [ -e quiet ]; do ./pair {} 30000000; touch noisy; done", ports[0]);
    let noisy = submit(format!("srun sh -c \"{noise}\""));
    hosts.files.await_file("noisy");
    let jobs = [(ports[1], 100_000_000), (ports[2], 250_000_000)]
        .map(|(port, bytes)| (submit(format!("srun ./pair {port} {bytes}")), bytes));
    for (job, bytes) in jobs {
        let [sent, packets, received, _] = finish(&hosts, job);

        assert!(packets > bytes / 1500, "{packets} packets cannot hold {bytes} bytes");
        let report = hosts.run("head", &format!("drover net {job} --json")).json();
        let [there, back] = &report["matrix"].as_array().unwrap()[..] else { panic!("{report:#}") };
        assert_eq!([&there["node"], &there["peer"], &back["peer"]], ["n1", "n2", "n1"]);
        let [left, arrived] =
            [&there["sent_bytes"], &back["received_bytes"]].map(|bytes| bytes.as_u64().unwrap());
        assert_within_a_percent(&hosts, job, &[sent, received, left, arrived], bytes);
        let drawn = hosts.output("head", &format!("drover net {job}"));
        assert!(drawn.contains("FROM \\ TO") && drawn.contains('█'), "{drawn}");
    }
    let so_far = hosts.output("head", &format!("sstat -nP --noconvert -j {noisy}.0 -o NetSent"));
    assert!(so_far.parse::<u64>().unwrap() >= 30_000_000, "{so_far}");
}

#[test]
fn each_of_two_jobs_is_charged_what_it_sent_beside_a_noisy_neighbour() {
    charge_two_jobs_beside_a_noisy_one("", [5000, 5001, 5002]);
}

#[test]
fn jobs_on_private_networks_are_charged_once_with_their_peers_named() {
    charge_two_jobs_beside_a_noisy_one("--network=sn_all", [29500; 3]);
}

#[test]
fn what_leaves_a_private_network_is_counted_once_and_without_the_tunnels_headers() {
    let Some(hosts) = start("") else { return };
    let script = "./talk udp n2 10 72; ./talk udp 10.77.0.5 5 72";
    let job = hosts.submit_as(USER, &format!("-N2 --network=sn_all --wrap '{script}'"));
    assert_eq!(finish(&hosts, job), [1500, 15, 0, 0]);
    assert_eq!(peers(&hosts, job), "n1,n2,1000,10\nn1,10.77.0.5,500,5");
}

#[test]
fn counts_are_exact_across_the_death_of_an_agent_and_of_the_controller() {
    let Some(hosts) = start("") else { return };
    let submit = |script: &str| hosts.submit_as(USER, &format!("-w n1 --wrap '{script}'"));
    let outlives = submit(
        "./talk udp spare 100 1000; ./gate a; ./talk udp spare 20 1000; ./gate b; ./talk udp spare 3 1000",
    );
    let ends_unseen = submit("./gate c; ./talk udp spare 50 500; echo $$ >pid");
    ["a", "c"].into_iter().for_each(|gate| hosts.files.await_gate(gate));
    assert_eq!(peers(&hosts, outlives), "n1,10.77.0.5,102800,100");

    hosts.stop_daemon("n1", Signal::KILL);
    hosts.stop_daemon("head", Signal::KILL);
    ["a", "c"].into_iter().for_each(|gate| hosts.files.open_gate(gate));
    hosts.files.await_gate("b");
    hosts.await_output("n1", "[ -s pid ] && [ ! -e /proc/$(<pid) ] && echo ended", "ended");
    // This agent finds the ended job, and dies with nobody to tell.
    hosts.files.write("n1.log", "");
    hosts.start_daemon("n1");
    hosts.files.await_text("n1.log", "cannot reach the controller");
    hosts.stop_daemon("n1", Signal::KILL);
    ["head", "n1"].into_iter().for_each(|host| hosts.start_daemon(host));
    hosts.files.open_gate("b");

    assert_eq!(finish(&hosts, ends_unseen), [50 * (500 + HEADERS), 50, 0, 0]);
    assert_eq!(finish(&hosts, outlives), [123 * (1000 + HEADERS), 123, 0, 0]);
    assert_eq!(peers(&hosts, ends_unseen), "n1,10.77.0.5,26400,50");
    assert_eq!(peers(&hosts, outlives), "n1,10.77.0.5,126444,123");
}

#[test]
fn ipv6_is_counted_by_peer_and_a_large_buffer_as_the_packets_that_it_becomes() {
    let Some(hosts) = start("") else { return };
    for (host, address) in [("n1", "fd77::3"), ("n2", "fd77::4")] {
        hosts.output(host, &format!("ip address add {address}/64 dev eth0 nodad"));
        hosts.stop_daemon(host, Signal::TERM);
        hosts.start_daemon(host);
    }
    hosts.files.script("pair", &PAIR.replace("send n2", "send fd77::4"));
    let datagrams = hosts.submit_as(USER, "-w n1 --wrap './talk udp fd77::4 5 10000 1000'");
    assert_eq!(finish(&hosts, datagrams), [5 * (10_000 + 48), 50, 0, 0]);
    assert_eq!(peers(&hosts, datagrams), "n1,fd77::4,50240,50");
    let stream = hosts.submit_as(USER, "-N2 --wrap 'srun ./pair 5000 100000000'");
    let [sent, _, received, _] = finish(&hosts, stream);
    assert_within_a_percent(&hosts, stream, &[sent, received], 100_000_000);
    let ends = hosts.output("head", &format!("drover net {stream} --csv=peers | cut -d, -f1,2"));
    assert_eq!(ends, "node,peer\nn1,n2\nn2,n1");
}

#[test]
fn a_full_table_loses_only_the_split_by_peer_and_has_room_again_when_its_jobs_end() {
    let Some(hosts) = start("[traffic.bpf]\npeers_per_step = 2\npeers_per_node = 3") else {
        return;
    };
    let submit = |then: &str| {
        let script =
            format!("for peer in head login n2 spare; do ./talk udp $peer 1 72; done; {then}");
        hosts.submit_as(USER, &format!("-w n1 --wrap '{script}'"))
    };
    let at_its_own_limit = submit("./gate a");
    hosts.files.await_gate("a");
    let crowded_out = submit("true");
    assert_eq!(finish(&hosts, crowded_out), [400, 4, 0, 0]);
    assert_eq!(peers(&hosts, crowded_out), "n1,10.77.0.1,100,1\nn1,(unsplit),300,3");
    hosts.files.open_gate("a");
    finish(&hosts, at_its_own_limit);
    for job in [at_its_own_limit, submit("true")] {
        assert_eq!(finish(&hosts, job), [400, 4, 0, 0]);
        let expected = "n1,10.77.0.1,100,1\nn1,10.77.0.2,100,1\nn1,(unsplit),200,2";
        assert_eq!(peers(&hosts, job), expected);
    }
}

#[test]
fn what_a_closed_socket_has_still_to_send_is_charged_to_its_step() {
    let Some(hosts) = start("") else { return };
    let sender = "import socket
sender = socket.create_connection(('10.77.0.5', 5000))
sender.setsockopt(socket.SOL_SOCKET, 32, 1 << 24)  # SO_SNDBUFFORCE
sender.sendall(bytes(5_000_000))";
    hosts.files.write("sender.py", sender);
    // Nothing is ever read, so nearly all of it stays with the sender.
    let _listener = hosts.within("spare", || std::net::TcpListener::bind("0.0.0.0:5000").unwrap());
    for network in ["ip", "sn_all"] {
        let job =
            hosts.submit_as(0, &format!("-w n1 --network={network} --wrap 'python3 sender.py'"));
        let [sent, packets, ..] = finish(&hosts, job);
        assert!((5_000_000..5_200_000).contains(&sent) && packets > 3000, "{sent} in {packets}");
        assert_eq!(peers(&hosts, job), format!("n1,10.77.0.5,{sent},{packets}"));
    }
}

#[test]
fn a_total_that_would_lack_a_node_is_blank() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("[traffic]\nsources = 'bpf,sysfs'\nsysfs.interfaces = 'only0'");
    hosts.output("n1", "mount -n -t tmpfs none /sys/class/net; cd /sys/class/net
        mkdir -p only0/statistics; for file in {tx,rx}_{bytes,packets}; do echo 1 >only0/statistics/$file; done");
    let job = hosts.submit_as(USER, "-N2 --wrap 'srun true; ./gate job'");
    hosts.files.await_gate("job");
    let usage = |field| format!("sacct -nP -j {job}.0 -o {field} | grep -o 'ic/.*'");
    hosts.await_output("head", &usage("TRESUsageOutTot"), "ic/bpf=0");
    assert_eq!(hosts.output("head", &usage("TRESUsageOutMax")), "ic/bpf=0,ic/sysfs=0");
    let sent = format!("sacct -nXP -j {job} -o State,NetSent");
    assert_eq!(hosts.output("head", &sent), "RUNNING|0");

    // The second node is given up before it has said what its part of a step sent.
    let _step = hosts.spawn_as(
        USER,
        "login",
        &format!("srun --jobid={job} -N2 sh -c './gate $SLURMD_NODENAME'"),
    );
    ["n1", "n2"].into_iter().for_each(|gate| hosts.files.await_gate(gate));
    hosts.output("head", &format!("scontrol update job {job} Requeue=0"));
    hosts.stop_daemon("n2", Signal::KILL);
    hosts.output("head", "scontrol update NodeName=n2 State=DOWN Reason=test");
    hosts.await_output("head", &sent, "NODE_FAIL|");
    hosts.files.open_gate("n2");
    hosts.start_daemon("n2");
}
