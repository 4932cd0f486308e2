//! Jobs that start in a gap shorter than their limits, and are saved when it closes.

use crate::criu::Saving;
use crate::harness::Cluster;

fn allowing(save_time: &str) -> String {
    format!("[scheduling]\nsave_time = '{save_time}'\n")
}

/// On four nodes of four CPUs. The filler must be held, and stop at the gate `filler`.
fn fills_a_gap_and_finishes_after_it(cluster: &Cluster, submit_filler: impl FnOnce() -> u64) {
    let first = cluster.submit("-N4 -n4 -t 60 -o /dev/null --wrap './gate first'");
    cluster.await_gate("first");
    let wide = cluster.submit("-N4 -n16 -t 60 -o /dev/null --wrap './gate wide'");
    let filler = submit_filler();
    // A short allowance makes so short a gap worth filling. The save then gets all that it needs.
    cluster.write("drover.toml", allowing("5m"));
    cluster.output(&format!(
        "scontrol update JobId={first} EndTime=now+12 && scontrol release {filler} \
         && until squeue -h -j {filler} -t R | grep -q .; do sleep 0.05; done \
         && scontrol reconfigure"
    ));
    cluster.await_gate("filler");
    cluster.await_gate("wide");
    cluster.await_state(filler, "PENDING");
    ["wide", "filler"].into_iter().for_each(|gate| cluster.open_gate(gate));
    assert_eq!([wide, filler].map(|job| cluster.finish(job, "State")), ["COMPLETED"; 2]);
    assert_eq!(cluster.output(&format!("sacct -nXPD -j {filler} -o State")), "REQUEUED\nCOMPLETED");
    assert_eq!(cluster.read("out"), "begun\nresumed\n");
    let why = cluster.output(&format!("drover why {filler}"));
    assert!(why.contains("The gap in which") && why.contains("Checkpoint 1 was complete"), "{why}");
}

const FILLER: &str = "--hold -t 600 --max-restarts 0";

#[test]
fn criu_saves_a_job_when_its_gap_closes() {
    let Some(cluster) = Saving::start(&allowing("1s")) else { return };
    let script = "mkdir once || exit; echo begun; srun ./gate filler; echo resumed";
    fills_a_gap_and_finishes_after_it(&cluster, || cluster.submit_script(FILLER, script));
}

#[test]
fn a_job_saves_itself_when_its_gap_closes() {
    let cluster = Cluster::configured(&allowing("1s"));
    let script = r#"#!/bin/bash
        cat "$DROVER_CHECKPOINT_DIR/state" 2>/dev/null && exit
        echo begun
        trap 'echo resumed >"$DROVER_CHECKPOINT_DIR/state"; exit 85' USR1
        ./gate filler & wait"#;
    cluster.write("job.sh", script);
    let options = format!("{FILLER} --checkpoint-signal=USR1 -o out job.sh");
    fills_a_gap_and_finishes_after_it(&cluster, || cluster.submit(&options));
}
