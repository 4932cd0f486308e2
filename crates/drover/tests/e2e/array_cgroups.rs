//! Brief tasks of an array take turns in one cgroup, and none is the worse for it.

use std::collections::HashSet;
use std::path::PathBuf;

use drover_node::proctrack::origin;

use crate::harness::{Cluster, lacks, lacks_controller, wait_until};

/// Notes the task's cgroup and the CPU time that this had counted, with builtins alone.
const TASK: &str = r#"#!/bin/sh
while read -r line; do case $line in 0::*) own=${line#0::} ;; esac; done </proc/self/cgroup
own=$HIERARCHY$own
read -r _ used <"$own/cpu.stat"
echo "$own $used" >>"tasks.$SLURM_ARRAY_JOB_ID"
eval "$1"
"#;

struct Task {
    cgroup: PathBuf,
    micros_before: u64,
}

/// One task runs at a time.
fn cluster() -> Option<Cluster> {
    if lacks_controller("memory") || lacks("cgroup v2", origin::unified().is_some()) {
        return None;
    }
    let cluster = Cluster::start_with("--nodes 1 --cpus 1 --memory 200");
    cluster.script("task", TASK);
    Some(cluster)
}

fn submit(cluster: &Cluster, count: usize, work: &str) -> u64 {
    let hierarchy = "HIERARCHY=$(findmnt -fn -t cgroup2 -o TARGET)";
    cluster.submit(&format!(
        "--array=1-{count} --mem=200 -o /dev/null --export=ALL,{hierarchy} task '{work}'"
    ))
}

fn tasks_of(cluster: &Cluster, array: u64) -> Vec<Task> {
    let task = |line: &str| {
        let (cgroup, used) = line.split_once(' ').unwrap();
        Task { cgroup: cgroup.into(), micros_before: used.parse().unwrap() }
    };
    cluster.read(&format!("tasks.{array}")).lines().map(task).collect()
}

fn cgroups(tasks: &[Task]) -> HashSet<&PathBuf> {
    tasks.iter().map(|task| &task.cgroup).collect()
}

#[test]
fn each_brief_task_is_charged_its_own_time_and_their_cgroup_goes_with_the_array() {
    const ROUNDING_MICROS: u64 = 2000;
    let Some(cluster) = cluster() else { return };
    let [first, second] = [(); 2].map(|()| submit(&cluster, 40, ":"));
    cluster.finish(first, "State");
    let times =
        format!("sacct -nP -j {first} -o JobID,TotalCPU | sort -V | sed -n 's/.*batch|//p'");
    let times = cluster.output(&times);
    assert_eq!(times.lines().count(), 40);
    assert_eq!(cluster.finish(second, "State"), ["COMPLETED"; 40].join("\n"));
    let (tasks, others) = (tasks_of(&cluster, first), tasks_of(&cluster, second));
    assert!(cgroups(&tasks).len() < 40, "no cgroup served twice");
    assert!(cgroups(&tasks).is_disjoint(&cgroups(&others)));
    // A task's time lies between its predecessor's look at the counter and its successor's.
    for (three, time) in tasks.windows(3).zip(times.lines().skip(1)) {
        let seconds: f64 = time.rsplit(':').next().unwrap().parse().unwrap();
        if cgroups(three).len() == 1 {
            let most = three[2].micros_before - three[0].micros_before + ROUNDING_MICROS;
            assert!(seconds * 1e6 <= most as f64, "{time} is over {most} µs");
        }
    }
    let is_gone = |task: &Task| !task.cgroup.parent().unwrap().exists();
    wait_until("the cgroups are gone", || tasks.iter().chain(&others).all(is_gone));
}

#[test]
fn a_task_that_leaves_a_mark_is_the_last_in_its_cgroup() {
    let Some(cluster) = cluster() else { return };
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let marks = [
        &format!("head -c 2M /dev/zero >{}/$$", memory.path().display()),
        "mkdir $own/inner",
        "srun true",
        "sleep 60 &",
        "head -c 300M /dev/zero | tail",
    ];
    for mark in marks {
        let array = submit(&cluster, 8, &format!("[ $SLURM_ARRAY_TASK_ID != 5 ] || {mark}"));
        let mut states = ["COMPLETED"; 8];
        if mark.contains("tail") {
            states[4] = "OUT_OF_MEMORY";
        }
        assert_eq!(cluster.finish(array, "State"), states.join("\n"), "{mark}");
        let tasks = tasks_of(&cluster, array);
        assert!(cgroups(&tasks[..5]).is_disjoint(&cgroups(&tasks[5..])), "{mark}");
    }
}

#[test]
fn a_killed_agent_leaves_no_cgroup_of_an_array() {
    let Some(cluster) = cluster() else { return };
    let array = submit(&cluster, 30, ":");
    // The next job keeps the new agent from clearing the whole node.
    cluster.submit(&format!(
        "--mem=200 -d afterok:{array} --wrap 'kill -9 {}; ./gate a'",
        cluster.pid("n1").unwrap()
    ));
    cluster.await_gate("a");
    wait_until("the agent is dead", || cluster.pid("n1").is_none());
    cluster.up("");
    let tasks = tasks_of(&cluster, array);
    let is_gone = |task: &Task| !task.cgroup.parent().unwrap().exists();
    wait_until("the cgroups are gone", || tasks.iter().all(is_gone));
}
