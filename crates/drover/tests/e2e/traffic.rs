//! Traffic accounting on one machine: its settings, its sources, and what the commands show.

use serde_json::{Value, json};

use crate::harness::{Cluster, USER, lacks_program, lacks_root, source_text, wait_until};

const FIELDS: &str = "NetSent,NetRecv,NetSentPackets,NetRecvPackets,NetLoopback";

/// Puts `./talk` in the working directory.
pub fn install_talk(cluster: &Cluster) {
    cluster.script("talk", &source_text("tests/talk"));
}

fn net(cluster: &Cluster, job: u64) -> Value {
    cluster.run(&format!("drover net {job} --json")).json()
}

/// A cluster that reads `eth0` and `mlx5_0` from a tree of the test's own.
fn with_fake_ports(sources: &str) -> Cluster {
    let cluster = Cluster::not_started();
    cluster.script(
        "counters",
        "#!/bin/sh\nmkdir -p \"$1\" && cd \"$1\" && shift
        for pair; do echo \"${pair#*=}\" >new && mv new \"${pair%=*}\"; done\n",
    );
    cluster.output(
        "./counters net/eth0/statistics tx_bytes=4294967000 tx_packets=7 rx_bytes=50 rx_packets=5
        ./counters ib/mlx5_0/ports/1/counters port_{xmit,rcv}_{data,packets}=1000",
    );
    let (net, ib) = (cluster.path("net"), cluster.path("ib"));
    let toml = format!(
        "[traffic]\nsources = '{sources}'\n[traffic.ofed]\ndirectory = {ib:?}
        [traffic.sysfs]\ndirectory = {net:?}\ninterfaces = ['eth0']\ncounter_bits = 32"
    );
    cluster.write("drover.toml", toml);
    cluster.up("--nodes 1 --config drover.toml");
    cluster
}

#[test]
fn a_job_that_sent_nothing_shows_zero_however_much_output_was_relayed_for_it() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    let job = cluster.submit("-N2 --wrap 'srun head -c 1000000 /dev/zero | wc -c'");
    assert_eq!(cluster.finish(job, FIELDS), "0|0|0|0|0");
    assert_eq!(cluster.read(&format!("slurm-{job}.out")), "2000000\n");
    assert_eq!(net(&cluster, job)["network"]["sent_bytes"], 0);
}

#[test]
fn without_root_traffic_is_blank_and_the_user_is_told_why() {
    let cluster = Cluster::personal();
    let job = cluster.submit("--wrap true");
    assert_eq!(cluster.finish(job, &format!("State,{FIELDS}")), "COMPLETED|||||");
    assert!(!cluster.output("drover sacct -P -o TRESUsageInTot").contains("ic/"));
    assert!(cluster.output(&format!("drover net {job}")).contains("Not measured on"));
    assert_eq!(net(&cluster, job)["network"], Value::Null);
    assert!(cluster.output("drover doctor").contains("missing traffic accounting"));
}

#[test]
fn loopback_is_kept_apart_and_a_jobs_row_is_its_total_over_steps_and_nodes() {
    if lacks_root() || lacks_program("python3") {
        return;
    }
    let cluster = Cluster::start();
    install_talk(&cluster);
    let job = cluster.submit("-N2 --wrap './talk loop 10000000; srun ./talk loop 20000000'");
    assert_eq!(cluster.finish(job, "State,NetSent,NetRecv"), "COMPLETED|0|0");
    let column = |options: &str| {
        let rows = cluster.output(&format!("sacct -nP -j {job} -o NetLoopback {options}"));
        rows.lines().map(|row| row.parse().unwrap()).collect::<Vec<u64>>()
    };
    let [total, batch, step] = column("--noconvert")[..] else { panic!("not three rows") };
    // On a busy machine TCP repeats some of it.
    assert!((10_000_000..15_000_000).contains(&batch), "{batch}");
    assert!((40_000_000..50_000_000).contains(&step), "{step}");
    assert_eq!((total, column("--noconvert -X")), (batch + step, vec![total]));
    assert_eq!(cluster.finish(job, "NetLoopback"), format!("{:.2}M", total as f64 / 1048576.0));
    let report = cluster.output(&format!("drover net {job}"));
    assert!(report.contains("Sent on loopback") && report.contains("share a machine"), "{report}");
    assert!(cluster.output("drover doctor").contains("ok      traffic accounting"));
    cluster.run_as(USER, &format!("drover net {job}")).failed_saying("belongs to");
}

#[test]
fn a_job_is_sampled_as_often_as_it_asks_and_its_steps_may_differ() {
    if lacks_root() || lacks_program("python3") {
        return;
    }
    let cluster = Cluster::configured("[traffic]\ninterval = '1h'");
    install_talk(&cluster);
    cluster
        .script("busy", "#!/bin/sh\nuntil [ -e enough ]; do ./talk loop 1000; sleep 0.3; done\n");
    let steps = "srun --overlap ./busy & srun --overlap --acctg-freq=network=0 ./busy; wait";
    let job = cluster.submit(&format!("--acctg-freq=Network=1 --wrap '{steps}'"));
    cluster.await_state(job, "RUNNING");
    let points = || {
        let parts = net(&cluster, job)["parts"].as_array().unwrap().clone();
        let series = parts.iter().filter_map(|part| part["series"]["loopback"].as_array());
        let mut lengths: Vec<usize> = series.map(Vec::len).collect();
        lengths.sort();
        lengths
    };
    wait_until("a step has five samples", || matches!(points()[..], [_, (5..)]));
    cluster.write("enough", "");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert!(matches!(points()[..], [2, (5..)]), "{:?}", points());
}

#[test]
fn node_wide_counts_follow_a_wrap_across_an_agents_death_and_are_labelled() {
    let cluster = with_fake_ports("sysfs, OFED");
    let job = cluster.submit("--wrap './gate a'");
    cluster.await_gate("a");
    cluster.kill(&["n1"]);
    cluster.output(
        "./counters net/eth0/statistics tx_bytes=704 tx_packets=8 rx_bytes=80 rx_packets=6
        ./counters ib/mlx5_0/ports/1/counters port_xmit_data=1100 port_rcv_data=1010",
    );
    cluster.up("");
    let usage = "-nP --noconvert -o TRESUsageOutTot,TRESUsageInTot | grep -o 'ic/[^,|]*' | xargs";
    let expected = "ic/ofed=400 ic/sysfs=1000 ic/ofed=40 ic/sysfs=30";
    cluster.await_output(&format!("sstat -j {job}.batch {usage}"), expected);
    cluster.open_gate("a");
    assert_eq!(cluster.finish(job, FIELDS), "||||");
    assert_eq!(cluster.output(&format!("sacct -j {job} {usage}")), expected);
    assert!(cluster.output(&format!("drover net {job}")).contains("batch  sysfs (node-wide)"));
    let totals = cluster.output(&format!("drover net {job}.batch --csv=totals | tail -n +2"));
    assert_eq!(totals, "batch,n1,sysfs,true,1000,1,30,1\nbatch,n1,ofed,true,400,0,40,0");
    let shown = cluster.output("scontrol show config | grep -i interconnect | tr -s ' '");
    let sources = "= acct_gather_interconnect/sysfs,acct_gather_interconnect/ofed\n";
    assert!(
        shown.contains(sources) && shown.contains("Sysfs = node-wide interfaces=eth0"),
        "{shown}"
    );
}

#[test]
fn a_failing_source_is_reported_and_harms_neither_the_job_nor_the_other_sources() {
    if lacks_root() {
        return;
    }
    let cluster = with_fake_ports("bpf,sysfs,ofed");
    let fails_midway = cluster.submit("--wrap 'rm -r ib/mlx5_0'");
    cluster.finish(fails_midway, "State");
    for job in [fails_midway, cluster.submit("--wrap true")] {
        assert_eq!(cluster.finish(job, "State,NetSent"), "COMPLETED|0");
        let usage = cluster.output(&format!("sacct -nP -j {job}.batch -o TRESUsageOutTot"));
        assert!(usage.ends_with("ic/bpf=0,ic/sysfs=0"), "{usage}");
        assert_eq!(net(&cluster, job)["parts"][0]["totals"]["ofed"], json!(null));
        let report = cluster.output(&format!("drover net {job}"));
        assert!(report.contains("A source failed on n1: ofed: "), "{report}");
    }
    cluster.output("grep -q 'the traffic source ofed has failed' \"$CLUSTER\"/nodes/n1/daemon.log");
}

#[test]
fn the_kernel_keeps_nothing_once_the_cluster_is_down_even_if_its_agent_was_killed() {
    if lacks_root() || lacks_program("bpftool") {
        return;
    }
    let cluster = Cluster::start_with("--nodes 1");
    cluster.submit("--wrap './gate a'");
    cluster.await_gate("a");
    let agent = cluster.pid("n1").unwrap();
    cluster.output(&format!("awk '/^map_id/ {{ print $2 }}' /proc/{agent}/fdinfo/* >maps"));
    let alive = "for id in $(<maps); do bpftool map show id $id 2>/dev/null; done | grep -c name";
    cluster.kill(&["n1"]);
    assert_eq!(cluster.output(alive), "4");
    cluster.output("drover down");
    cluster.await_output(alive, "0");
}

#[test]
fn mistakes_in_settings_and_options_are_refused_with_what_to_write() {
    let cluster = Cluster::not_started();
    for (toml, phrase) in [
        (
            "[traffic]\nsources = ['bpf', 'omnipath']",
            "line 2: \"omnipath\" is not a traffic source",
        ),
        ("[traffic.sysfs]\ninterfaces = 'eth0'", "add it to `sources`"),
        ("[traffic.bpf]\npeers_per_step = 100000", "up to 16384"),
        ("[traffic]\nsources = 'ofed'\nofed.counter_bits = 48", "write 32 or 64"),
        ("[traffic]\nsources = 'sysfs'\nsysfs.interfaces = '../x'", "is not a name"),
    ] {
        cluster.write("drover.toml", toml);
        cluster.run("drover up --dir \"$CLUSTER\" --config drover.toml").failed_saying(phrase);
    }
    cluster.up("--nodes 1");
    for value in ["network=-1", "network=", "net=5", "network=99999999999"] {
        cluster.run(&format!("srun --acctg-freq={value} true")).failed_saying("network=SECONDS");
    }
    let advised = cluster.run("srun --acctg-freq=task=30,network=2 true");
    assert!(
        advised.status == 0 && advised.stderr.contains("no effect here on task"),
        "{advised:?}"
    );
    let (held, array) = (cluster.submit("-H --wrap true"), cluster.submit("-a 1-2 --wrap true"));
    cluster.finish(array, "State");
    cluster.run("drover net 999").failed_saying("never been a job 999");
    cluster.run(&format!("drover net {held}")).failed_saying("has not started");
    cluster.run(&format!("drover net {array}")).failed_saying("name one");
    cluster.run(&format!("drover net {array}_1.7")).failed_saying("has no step 7");
    assert!(
        cluster.output(&format!("drover net {array}_2")).starts_with(&format!("Job {array}_2 "))
    );
}
