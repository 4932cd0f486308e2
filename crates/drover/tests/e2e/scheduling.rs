//! Backfill, preemption and `drover replay`, as users meet them.

use crate::criu::Saving;
use crate::harness::Cluster;

fn tiers(terms: &str) -> String {
    format!(
        "[[partition]]\nname = 'low'\n{terms}\n[[partition]]\nname = 'high'\npriority_tier = 2\n"
    )
}

fn one_node(toml: &str) -> Cluster {
    let cluster = Cluster::not_started();
    cluster.write("drover.toml", toml);
    cluster.up("--nodes 1 --cpus 4 --memory 4000 --config drover.toml");
    cluster
}

#[test]
fn a_short_job_is_backfilled_and_a_long_one_is_told_what_would_start_it() {
    let cluster = one_node("");
    let first = cluster.submit("-n2 -t 60 --wrap './gate first'");
    let [wide, long, short] =
        ["-n4 -t 60", "-t 120", "-t 10"].map(|size| cluster.submit(&format!("{size} --wrap true")));
    assert_eq!(cluster.finish(short, "State"), "COMPLETED");
    assert_eq!(
        cluster.output("squeue -h -t PD -o '%i %r'"),
        format!("{wide} Resources\n{long} Priority")
    );

    let seconds = |line: String| {
        cluster.output(&format!("SLURM_TIME_FORMAT=%s {line}")).parse::<i64>().unwrap()
    };
    let started = seconds(format!("squeue -h -j {first} -o %S"));
    let estimates =
        [wide, long].map(|job| seconds(format!("squeue --start -h -j {job} -o %S")) - started);
    assert_eq!(estimates, [3600, 7200]);
    assert!(cluster.output(&format!("scontrol show job {wide}")).contains("SchedNodeList=n1"));

    assert!(cluster.output(&format!("drover why {wide}")).contains("no later job may delay it"));
    let why = cluster.output(&format!("drover why {long}"));
    assert!(
        why.contains(&format!("Job {wide} (wrap) of ")) && why.contains("should start on n1"),
        "{why}"
    );
    cluster.output(why.split('`').nth(1).unwrap());
    assert_eq!(cluster.finish(long, "State"), "COMPLETED");
}

#[test]
fn why_minds_a_deadline_and_a_least_time() {
    let cluster = one_node("");
    cluster.submit("-n2 -t 60 --wrap './gate first'");
    let [doomed, flexible] = ["-n4 -t 60 --deadline now+90minutes", "-t 600 --time-min 120"]
        .map(|terms| cluster.submit(&format!("{terms} --wrap true")));
    let why = cluster.output(&format!("drover why {doomed}"));
    assert!(why.contains("too late for its deadline") && !why.contains("should start"), "{why}");
    cluster.output(cluster.output(&format!("drover why {flexible}")).split('`').nth(1).unwrap());
    assert_eq!(cluster.finish(flexible, "State"), "COMPLETED");
}

#[test]
fn why_says_how_long_a_job_holds_out_for_its_switches() {
    let cluster = Cluster::configured(
        "max_switch_wait = '1h'\n[[switch]]\nname = 'one'\nnodes = 'n1'\n[[switch]]\nname = 'two'\nnodes = 'n2'",
    );
    let job = cluster.submit("-N2 --switches=1 --wrap true");
    let why = cluster.output(&format!("drover why {job}"));
    assert!(
        why.contains("its --switches keeps it to 1 of") && why.contains("should start on n["),
        "{why}"
    );
}

#[test]
fn a_higher_tier_requeues_cancels_or_suspends_and_the_victim_is_told_why() {
    for (mode, meanwhile, runs) in [
        ("requeue", "PENDING", "PREEMPTED COMPLETED"),
        ("Cancel", "PREEMPTED", "PREEMPTED"),
        ("SUSPEND", "SUSPENDED", "COMPLETED"),
    ] {
        let cluster = one_node(&tiers(&format!("preempt_mode = '{mode}'\ngrace_time = '1s'")));
        let victim = cluster.submit("-n4 -o out --open-mode=append --wrap './gate victim'");
        cluster.await_gate("victim");
        let by = cluster.submit("-p high --wrap './gate urgent'");
        cluster.await_gate("urgent");
        cluster.await_state(victim, meanwhile);
        assert!(
            cluster.read("out").contains(&format!("is preempted by job {by}")),
            "{}",
            cluster.read("out")
        );
        assert!(cluster.output(&format!("drover why {victim}")).contains(&format!("job {by}")));
        ["urgent", "victim"].iter().for_each(|gate| cluster.open_gate(gate));
        cluster.await_output(&format!("sacct -nXDP -j {victim} -o State | xargs"), runs);
    }
}

#[test]
fn a_qos_preempts_those_that_it_names_and_no_others() {
    let cluster = one_node("");
    cluster.output("sacctmgr -i add qos scavenger PreemptMode=cancel && sacctmgr -i add qos urgent Preempt=scavenger");
    let [ordinary, scavenger] = ["normal", "scavenger"]
        .map(|qos| cluster.submit(&format!("-n2 -q {qos} --wrap './gate {qos}'")));
    cluster.await_gate("scavenger");
    let by = cluster.submit("-n2 -q urgent --wrap true");
    assert_eq!([scavenger, by].map(|job| cluster.finish(job, "State")), ["PREEMPTED", "COMPLETED"]);
    cluster.await_state(ordinary, "RUNNING");
}

#[test]
fn a_preempted_job_with_checkpoints_later_finishes_with_the_right_output() {
    let Some(cluster) = Saving::start(&tiers("preempt_mode = 'cancel'")) else { return };
    let script = "echo started >>starts; seq 3; srun -N1 -n1 ./gate half; seq 4 6; exit 5";
    let victim = cluster.submit_script("-N4 -n16", script);
    cluster.await_gate("half");
    let by = cluster.submit("-p high --wrap './gate urgent'");
    cluster.await_gate("urgent");
    cluster.await_state(victim, "PENDING");
    ["urgent", "half"].iter().for_each(|gate| cluster.open_gate(gate));
    assert_eq!(
        [by, victim].map(|job| cluster.finish(job, "State,ExitCode")),
        ["COMPLETED|0:0", "FAILED|5:0"]
    );
    assert_eq!(
        (cluster.read("out"), cluster.read("starts")),
        ("1\n2\n3\n4\n5\n6\n".into(), "started\n".into())
    );
    assert!(
        cluster.output(&format!("drover why {victim}")).contains(&format!("preempted by job {by}"))
    );
}

#[test]
fn a_replay_gives_the_waits_that_each_policy_must() {
    let cluster = Cluster::not_started();
    // Submitted at 0, 60, 120 and 180 s: half the machine, all of it, a long job and a short one.
    cluster.write(
        "log.swf",
        "; MaxProcs: 4\n1 0 0 3600 2 -1 -1 2 3600\n2 60 0 600 4 -1 -1 4 600\n\
         3 120 0 3600 1 -1 -1 1 7200\n4 180 0 60 1 -1 -1 1 600\n",
    );
    cluster.output("gzip -k log.swf");
    let figures = |arguments: &str| {
        let report = cluster.run(&format!("drover replay --json {arguments}")).json();
        ["mean_wait_minutes", "max_wait_minutes"].map(|key| report[key].as_f64().unwrap())
    };
    assert_eq!(figures("log.swf --policy fcfs"), [48.5, 68.0]);
    assert_eq!(figures("log.swf.gz --policy easy --svg chart.svg"), [31.75, 68.0]);
    assert_eq!(figures("log.swf --cpus-per-node 1"), [31.75, 68.0]);
    // Only the long job can be saved. It works in the gap until 3569 s, and is done at 4381 s.
    let [mean, longest] = figures("log.swf --checkpointable 34 --checkpoint-cost 30");
    assert_eq!([(mean * 4.0 * 60.0).round(), longest], [3540.0 + 661.0, 59.0]);
    cluster.output("python3 -c 'import xml.dom.minidom as xml; xml.parse(\"chart.svg\")'");
    cluster.run("drover replay chart.svg").failed_saying("line 1");
}
