//! A job's output is printed whole, once, and with the caller's own rights.

use super::await_text;
use crate::harness::{Cluster, OTHER_USER, USER, lacks_root};

#[test]
fn a_job_is_followed_from_the_queue_through_a_requeue_and_a_restart_to_its_end() {
    let cluster = Cluster::start();
    cluster.output("echo left over >out; touch -d '1 hour ago' out");
    let script = "echo start; ./gate a$((SLURM_RESTART_COUNT)); printf 'no line end'";
    cluster.script("job", &format!("#!/bin/sh\n{script}\n"));
    let job = cluster.submit("-H -o out job");
    let follower = cluster.spawn(&format!("drover logs -f {job} >seen 2>notes"));
    await_text(&cluster, "notes", "is pending (JobHeldUser)");
    cluster.output(&format!("scontrol release {job}"));
    await_text(&cluster, "seen", "start\n");
    cluster.output(&format!("scontrol requeue {job}"));
    cluster.await_gate("a1");
    cluster.kill(&["controller"]);
    cluster.open_gate("a1");
    cluster.up("");
    follower.wait().succeeded();
    let seen = cluster.read("seen");
    assert!(seen.starts_with("start\n") && seen.ends_with("start\nno line end"), "{seen}");
    assert_eq!(seen.matches("start\n").count(), 2, "{seen}");
    assert_eq!(cluster.output(&format!("drover logs {job}")), "start\nno line end");
}

#[test]
fn a_file_that_the_job_empties_is_printed_again_from_its_start() {
    let cluster = Cluster::start();
    let job = cluster.submit("-o out --wrap 'echo one; ./gate a; echo a longer line >out'");
    let follower = cluster.spawn(&format!("drover logs -f {job} >seen"));
    await_text(&cluster, "seen", "one\n");
    cluster.open_gate("a");
    assert!(follower.wait().stderr.contains("was truncated"));
    assert_eq!(cluster.read("seen"), "one\na longer line\n");
}

#[test]
fn tasks_streams_and_pbs_jobs_are_found_by_their_own_names() {
    let cluster = Cluster::start();
    let array = cluster.submit("-a 1-3%1 --wrap 'printf $SLURM_ARRAY_TASK_ID'");
    assert_eq!(cluster.output(&format!("drover logs -f {array}_2")), "2");
    let labelled = format!("{array}_1: 1\n{array}_2: 2\n{array}_3: 3");
    assert_eq!(cluster.output(&format!("drover logs -f {array}")), labelled);
    let sharing = cluster.submit("-a 1-3 -o all --open-mode=append --wrap 'echo x'");
    assert_eq!(cluster.output(&format!("drover logs -f {sharing}")), "x\nx\nx");

    let pbs = cluster.output("echo 'echo out; echo err >&2; exit 3' | qsub");
    let both = cluster.run(&format!("drover logs -f {pbs}"));
    assert!(both.stderr.ends_with("err\n"), "{both:?}");
    assert_eq!(both.succeeded(), "out");
    assert_eq!(cluster.output(&format!("drover logs --stdout {pbs} 2>&1")), "out");
    assert_eq!(cluster.output(&format!("drover logs --stderr {pbs} 2>/dev/null")), "err");

    let binary = cluster.submit("-o bytes --wrap 'head -c 3000000 /dev/urandom'");
    cluster.output(&format!("drover logs -f {binary} >copy && cmp copy bytes"));
}

#[test]
fn output_is_found_after_a_rename_and_beside_a_discarded_stream() {
    let cluster = Cluster::start();
    let job = cluster.submit("-J old -o %x.out --wrap './gate a; echo kept'");
    cluster.await_gate("a");
    cluster.output(&format!("scontrol update JobId={job} JobName=new"));
    cluster.open_gate("a");
    assert_eq!(cluster.output(&format!("drover logs -f {job}")), "kept");
    let job = cluster.submit("--wait -o /dev/null -e errors --wrap 'echo bad >&2'");
    assert_eq!(cluster.output(&format!("drover logs {job} 2>&1")), "bad");
}

#[test]
fn what_has_no_output_says_why() {
    let cluster = Cluster::start();
    cluster.run("drover logs -f 99").failed_saying("there has never been a job 99");
    let step = cluster.output("srun printenv SLURM_JOB_ID");
    cluster.run(&format!("drover logs {step}")).failed_saying("no batch job");
    let job = cluster.submit("-o gone --wait --wrap true");
    cluster.run(&format!("rm gone; drover logs -f {job}")).failed_saying("No such file");
    cluster.run(&format!("mkfifo gone; drover logs {job}")).failed_saying("not an ordinary file");
    let held = cluster.submit("-H --wrap true");
    let ran = cluster.run(&format!("scancel {held}; drover logs -f {held}"));
    assert!(ran.stderr.contains("ended before it ran"), "{ran:?}");
}

#[test]
fn output_is_read_with_the_callers_own_rights() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    let submit = "umask 077; sbatch --parsable --wait -o out --wrap 'echo private'";
    let logs = format!("drover logs {}", cluster.run_as(USER, submit).succeeded());
    assert_eq!(cluster.run_as(USER, &logs).succeeded(), "private");
    assert_eq!(cluster.output(&logs), "private");
    cluster.run_as(OTHER_USER, &logs).failed_saying("Permission denied");
    cluster.output("rm out; echo another >out");
    cluster.run(&logs).failed_saying("does not belong to the job's owner");
}
