//! `drover why`.

use crate::harness::{Cluster, lacks};

#[track_caller]
fn assert_says(cluster: &Cluster, job: impl std::fmt::Display, phrases: &[&str]) {
    let answer = cluster.output(&format!("drover why {job}"));
    for phrase in phrases {
        assert!(answer.contains(phrase), "no {phrase:?} in:\n{answer}");
    }
}

#[test]
fn a_waiting_job_names_what_is_in_its_way() {
    let cluster = Cluster::start_with("--nodes 1 --cpus 2 --memory 1000");
    let hog = cluster.submit("-J hog -n2 --wrap 'srun -n1 ./gate hog'");
    cluster.await_gate("hog");
    assert_says(&cluster, hog, &["running on n1", "no time limit", "Step 1.0 (gate) is running"]);

    let next = cluster.submit("--wrap true");
    assert_says(&cluster, next, &["next in line", "1 CPU and 500 MB", "Job 1 (hog)", "2 CPUs"]);
    assert_says(&cluster, cluster.submit("--wrap true"), &["job 2 is ahead"]);
    assert_says(&cluster, cluster.submit("-d afterok:1 --wrap true"), &["needs job 1 to succeed"]);
    assert_says(&cluster, cluster.submit("--hold --wrap true"), &["held", "scontrol release 5"]);
    assert_says(&cluster, cluster.submit("--begin=2099-01-02 --wrap true"), &["before 2099-01-02"]);

    cluster.output("scontrol update NodeName=n1 State=DRAIN Reason=fan && scancel 1");
    cluster.await_state(hog, "CANCELLED");
    assert_says(&cluster, next, &["drained", "(n1)"]);
    assert_says(&cluster, 4, &["can never hold", "job 1 to succeed, which can no longer happen"]);
}

#[test]
fn a_finished_job_says_how_it_ended() {
    let cluster = Cluster::start();
    let cases: [(&str, &[&str]); 5] = [
        ("--wrap true", &["completed with exit code 0"]),
        (
            "--wrap 'srun sh -c \"exit 4\"; exit 3'",
            &["exit code 3", ".0 (sh) failed with exit code 4"],
        ),
        ("--wrap 'kill -SEGV $$'", &["killed by signal 11"]),
        ("-t 1s --wrap './gate never'", &["reached its time limit", "limit was 1 second;"]),
        ("-o /dev/null/out --wrap true", &["could not start", "/dev/null/out", "Not a directory"]),
    ];
    for (job, phrases) in cases.map(|(arguments, phrases)| (cluster.submit(arguments), phrases)) {
        cluster.finish(job, "State");
        assert_says(&cluster, job, phrases);
    }
    let cancelled = cluster.submit("--hold -J $'red\\e[31m' --wrap true");
    cluster.output(&format!("scancel {cancelled}"));
    assert_says(&cluster, cancelled, &[r"(red\u{1b}[31m) was cancelled by", "never ran"]);
    cluster.run("drover why 999").failed_saying("999");
    cluster.run("drover why soon").failed_saying("not a job id");
}

#[test]
fn a_memory_kill_gives_the_limit_and_the_peak() {
    let cluster = Cluster::start();
    if lacks("root, to limit memory", cluster.status()["agents"][0]["enforces_memory"] == true) {
        return;
    }
    let job = cluster.submit("--mem=40M --wrap 'head -c 400M /dev/zero | tail | cat >/dev/null'");
    assert_eq!(cluster.finish(job, "State"), "OUT_OF_MEMORY");
    assert_says(&cluster, job, &["ran out of memory on n1", "limit was 40 MB and its peak "]);
}
