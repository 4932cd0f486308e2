//! Jobs that save themselves on a signal, which needs no privilege.

use crate::harness::{Cluster, wait_until};

/// Counts to 30 while `go` exists, and on USR1 stores how far it is and does as `$1` says.
const COUNTER: &str = r#"#!/bin/bash
state=$DROVER_CHECKPOINT_DIR/$SLURM_PROCID
count=$(cat "$state" 2>/dev/null || echo 0)
trap asked=1 USR1
touch "ready.${SLURM_RESTART_COUNT:-0}.$SLURM_PROCID"
while ((count < 30)); do
    if [[ $asked ]]; then asked=; echo $count >"$state"; eval "$1"; fi
    if ((count < 3)) || [[ -e go ]]; then echo "$SLURM_PROCID:$((++count))"; else sleep 0.05; fi
done
"#;
const REPORTS: &str = "./counter 'scontrol checkpoint complete'";

fn submit(cluster: &Cluster, options: &str, command: &str) -> u64 {
    cluster.script("counter", COUNTER);
    cluster.write("job.sh", format!("#!/bin/bash\n#SBATCH --checkpoint-signal=USR1\n{command}\n"));
    cluster.submit(&format!("-o out {options} job.sh"))
}

fn await_counting(cluster: &Cluster, attempt: u32, tasks: u32) {
    wait_until("the tasks wait to go on", || {
        (0..tasks).all(|rank| {
            cluster.path(&format!("ready.{attempt}.{rank}")).exists()
                && cluster.read("out").contains(&format!("{rank}:3\n"))
        })
    });
}

fn finish_exactly(cluster: &Cluster, job: u64, tasks: u32) {
    cluster.write("go", "");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    for rank in 0..tasks {
        let expected: Vec<String> = (1..=30).map(|count| format!("{rank}:{count}")).collect();
        assert_eq!(cluster.output(&format!("grep '^{rank}:' out")), expected.join("\n"));
    }
}

#[test]
fn tasks_that_report_are_saved_moved_vacated_restarted_and_drained() {
    let cluster = Cluster::start();
    let job = submit(&cluster, "-N 2", &format!("srun {REPORTS}"));
    let nodes = || cluster.output(&format!("squeue -h -j {job} -o %N"));
    await_counting(&cluster, 0, 2);
    assert_eq!(cluster.output(&format!("scontrol checkpoint able {job}")), "Yes");
    cluster.output(&format!("scontrol checkpoint create {job}.0"));
    assert_eq!(cluster.output("cat checkpoint-*/*"), "3\n3");

    cluster.output(&format!("drover migrate {job}"));
    assert_eq!(nodes(), "n[3-4]");
    await_counting(&cluster, 1, 2);
    cluster.output(&format!("scontrol checkpoint vacate {job}"));
    assert_eq!(cluster.output(&format!("squeue -h -j {job} -o '%T %r'")), "PENDING JobHeldUser");
    assert_eq!(cluster.output(&format!("drover checkpoints {job} | cut -c1")), "N\n2\n3");
    cluster.output(&format!("scontrol checkpoint restart {job} StickToNodes"));
    assert_eq!(nodes(), "n[3-4]");
    await_counting(&cluster, 2, 2);

    let plain = cluster.submit("-w n4 --wrap './gate plain'");
    cluster.await_gate("plain");
    cluster.run("drover drain --vacate n4").failed_saying(&format!("job {plain} is left running"));
    cluster.await_state(plain, "RUNNING");
    await_counting(&cluster, 3, 2);
    assert_eq!(nodes(), "n[1-2]");
    finish_exactly(&cluster, job, 2);
    let runs = cluster.output(&format!("sacct -nXPD -j {job} -o State"));
    assert_eq!(runs, "REQUEUED\nREQUEUED\nREQUEUED\nCOMPLETED");
    cluster.run(&format!("scontrol checkpoint create {job}")).failed_saying("already finished");
}

#[test]
fn an_ordinary_users_program_under_a_plain_script_exits_saved_and_is_requeued() {
    let cluster = Cluster::personal();
    let job = submit(&cluster, "--max-restarts 1", "./counter 'exit 85' || exit");
    await_counting(&cluster, 0, 1);
    cluster.output(&format!("drover scontrol checkpoint create {job}"));
    await_counting(&cluster, 1, 1);
    cluster.output(&format!("drover scontrol checkpoint create {job}"));
    assert_eq!(cluster.finish(job, "State,ExitCode"), "FAILED|85:0");
    assert!(cluster.output(&format!("drover why {job}")).contains("--max-restarts allows"));
    cluster.output(&format!("drover scontrol checkpoint restart {job}"));
    finish_exactly(&cluster, job, 1);
}

#[test]
fn the_time_limit_asks_for_a_save_and_the_job_carries_on() {
    let cluster = Cluster::start();
    let job = submit(&cluster, "-t 10", &format!("exec {REPORTS}"));
    await_counting(&cluster, 0, 1);
    // All of a limit's second half may be left for the save.
    cluster.output(&format!("scontrol update JobId={job} EndTime=now+6"));
    await_counting(&cluster, 1, 1);
    finish_exactly(&cluster, job, 1);
}

#[test]
fn a_failed_late_or_disabled_save_is_explained_and_the_job_runs_on() {
    let cluster = Cluster::start();
    let job = submit(&cluster, "", "exec ./counter '. ./answer'");
    let run = |words: &str| cluster.run(&format!("scontrol checkpoint {words} {job}"));
    await_counting(&cluster, 0, 1);
    cluster.write("answer", "scontrol checkpoint complete ErrorCode=28 ErrorMsg='no room'");
    run("create").failed_saying("error 28: no room");
    let error = run("error").succeeded();
    assert_eq!(error, "Operation=Save Number=1 ErrorCode=28 Node=(null) ErrorMsg=no room");

    cluster.write("answer", "");
    run("create MaxWait=1").failed_saying("MaxWait");
    let waiting = cluster.spawn(&format!("scontrol checkpoint create {job}"));
    wait_until("the save begins", || run("able").stdout.starts_with("Saving Number=3 StartTime=2"));
    cluster.kill(&["controller"]);
    cluster.up("");
    run("complete Number=2").failed_saying("is at save 3");
    run("complete Number=3").succeeded();
    waiting.wait().succeeded();

    run("disable").succeeded();
    run("able").failed_saying("disabled");
    cluster.run(&format!("drover migrate {job}")).failed_saying("disabled");
    run("enable").succeeded();
    run("vacate MaxWait=1").failed_saying("MaxWait");
    assert!(cluster.finish(job, "State").starts_with("CANCELLED"));
    assert_eq!(cluster.output(&format!("drover checkpoints {job} | cut -c1")), "N\n3");
}

#[test]
fn what_cannot_be_honoured_is_refused_and_no_program_is_killed_by_the_signal() {
    let cluster = Cluster::start();
    for (options, phrase) in [
        ("--checkpoint-signal=KILL", "no program can handle"),
        ("--checkpoint-signal=USR1 --no-requeue", "drop --no-requeue"),
        ("--max-restarts=3", "add --checkpoint"),
        ("--checkpoint=soon", "--checkpoint"),
    ] {
        cluster.run(&format!("sbatch {options} --wrap true")).failed_saying(phrase);
    }
    let job = submit(&cluster, "", "touch begun; exec sleep 600");
    cluster.await_output(
        &format!("ps -o comm= -p $(scontrol listpids {job} | awk 'NR == 2 {{ print $1 }}')"),
        "sleep",
    );
    cluster.run(&format!("scontrol checkpoint vacate {job}")).failed_saying("no process of step");
    cluster.await_state(job, "RUNNING");
}

#[test]
fn a_job_whose_directory_for_saves_cannot_be_made_is_told_why() {
    let cluster = Cluster::start();
    let job = submit(&cluster, "-D /proc -o $PWD/out", "true");
    assert_eq!(cluster.finish(job, "State"), "FAILED");
    let said = cluster.read("out");
    assert!(said.contains("Could not make /proc/checkpoint-1-"), "{said}");
}
