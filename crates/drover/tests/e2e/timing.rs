//! Limits and pauses last as long as was asked for. A busy machine can only make them longer, so
//! upper bounds here do no more than tell seconds from minutes.

use std::time::{Duration, Instant};

use crate::harness::Cluster;

#[test]
fn a_limit_in_seconds_is_not_rounded_to_minutes() {
    let cluster = Cluster::start();
    let job = cluster.submit("-t 3s --wrap './gate never'");
    assert_eq!(cluster.finish(job, "State,Timelimit"), "TIMEOUT|00:00:03");
    let elapsed: u64 = cluster.finish(job, "ElapsedRaw").parse().unwrap();
    assert!((3..30).contains(&elapsed), "{elapsed}");
}

#[test]
fn the_warning_signal_comes_the_stated_seconds_before_the_limit() {
    let cluster = Cluster::start();
    cluster.write("job", "#!/bin/sh\ntrap 'exit 0' USR1\nwhile :; do sleep 0.1; done\n");
    let job = cluster.submit("-t 65s --signal=B:USR1@60 job");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    let elapsed: u64 = cluster.finish(job, "ElapsedRaw").parse().unwrap();
    assert!((5..35).contains(&elapsed), "{elapsed}");
}

#[test]
fn a_requeued_job_waits_two_seconds_and_runs_again() {
    let cluster = Cluster::start();
    let job = cluster.submit("--wrap './gate run${SLURM_RESTART_COUNT:-0}'");
    cluster.await_gate("run0");
    let before_requeue = Instant::now();
    cluster.output(&format!("scontrol requeue {job}"));
    cluster.await_gate("run1");
    let pause = before_requeue.elapsed();
    assert!((Duration::from_secs(2)..Duration::from_secs(60)).contains(&pause), "{pause:?}");
    cluster.open_gate("run1");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.output(&format!("sacct -nXPD -j {job} -o State")), "REQUEUED\nCOMPLETED");
}
