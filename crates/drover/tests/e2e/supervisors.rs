//! What a job loses when the supervisor of one of its steps is killed or paused.

use crate::harness::Cluster;

#[test]
fn a_job_whose_scripts_supervisor_is_always_killed_is_requeued_five_times_and_then_held() {
    let cluster = Cluster::start();
    let job = cluster.submit("--wrap 'kill -9 $PPID; ./gate never'");
    cluster.await_output(&format!("squeue -h -j {job} -o '%T %Q'"), "PENDING 0");
    let attempts = cluster.output(&format!("sacct -nXPD -j {job} -o State"));
    assert_eq!(attempts, "NODE_FAIL\n".repeat(6) + "PENDING");
}

#[test]
fn srun_fails_if_its_steps_supervisor_is_killed_and_the_job_goes_on() {
    let cluster = Cluster::start();
    cluster.script("task", "#!/bin/sh\nkill -9 $PPID; ./gate never\n");
    let job = cluster.submit("--wrap '! srun ./task && srun true'");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.output(&format!("sacct -nP -j {job}.0 -o State")), "NODE_FAIL");
}

#[test]
fn a_paused_supervisor_reports_the_end_of_its_tasks_when_it_wakes() {
    let cluster = Cluster::start();
    let job = cluster.submit("--wrap 'echo $$ >task; echo $PPID >supervisor; ./gate a; exit 3'");
    cluster.await_gate("a");
    cluster.output("kill -STOP $(<supervisor)");
    cluster.await_output("ps -o state= -p $(<supervisor)", "T");
    cluster.open_gate("a");
    cluster.await_output("ps -o state= -p $(<task)", "Z");
    cluster.output("kill -CONT $(<supervisor)");
    assert_eq!(cluster.finish(job, "State,ExitCode"), "FAILED|3:0");
}
