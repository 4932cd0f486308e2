//! Waiting ends when the jobs have, for good, and gives the worst status.

use super::{Terminal, await_text};
use crate::harness::{Cluster, lacks_program};

#[test]
fn the_status_is_the_worst_of_the_jobs_named_however_long_ago_they_ended() {
    let cluster = Cluster::configured("min_job_age = 1");
    let array = cluster.submit("-a 0-5%2 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 3))'");
    let [fine, cancelled] = ["", "-H"].map(|hold| cluster.submit(&format!("{hold} --wrap true")));
    cluster.output(&format!("scancel {cancelled}"));
    let cases = [
        (format!("{array}_3"), 0),
        (format!("{array}_[3-4] {fine}"), 1),
        (format!("{fine} {array}"), 2),
        (format!("{fine}.drover"), 0),
        (format!("{cancelled}"), 1),
    ];
    for _ in ["in the queue", "in the store alone"] {
        for (jobs, status) in &cases {
            assert_eq!(cluster.run(&format!("drover wait {jobs}")).status, *status, "{jobs}");
        }
        cluster.await_output("squeue -h -t all && echo forgotten", "forgotten");
    }
    let ran = cluster.run(&format!("drover wait {array} {fine}"));
    let summary = format!("Job {array}: 2 completed, 4 failed (status 2)\nJob {fine}: completed\n");
    assert_eq!((ran.stdout, ran.stderr), (summary, String::new()));
    cluster.run(&format!("drover wait {fine} {array}_9")).failed_saying("never been a job");
}

#[test]
fn neither_a_requeue_nor_a_restart_ends_the_wait() {
    let cluster = Cluster::start();
    let job = cluster.submit("--wrap './gate a$((SLURM_RESTART_COUNT)); exit 7'");
    let stuck =
        cluster.submit(&format!("-d afterok:{} --wrap true", cluster.submit("--wrap false")));
    cluster.await_gate("a0");
    let waiting = cluster.spawn(&format!("drover wait {job} {stuck} 2>notes"));
    await_text(&cluster, "notes", "can never start");
    cluster.output(&format!("scancel {stuck}; scontrol requeue {job}"));
    cluster.await_gate("a1");
    cluster.kill(&["controller"]);
    cluster.open_gate("a1");
    await_text(&cluster, "notes", "does not answer");
    cluster.up("");
    assert_eq!(waiting.wait().status, 7);
}

#[test]
fn a_terminal_shows_how_far_an_array_has_come() {
    if lacks_program("tmux") {
        return;
    }
    let cluster = Cluster::start();
    let array = cluster
        .submit("-a 1-4 --wrap './gate a$SLURM_ARRAY_TASK_ID; test $SLURM_ARRAY_TASK_ID != 1'");
    let terminal = Terminal::running(&cluster, &format!("drover wait {array}"));
    cluster.output("touch a1.go a2.go");
    terminal.await_line(&["███", "░░░", "2/4 2 running, 1 failed"]);
    cluster.output("touch a3.go a4.go");
    terminal.await_line(&["left as it was, with status 1"]);
}
