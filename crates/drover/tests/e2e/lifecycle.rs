//! `drover up`, `env`, `status`, `down` and `doctor`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::harness::{Cluster, OTHER_USER, USER, lacks, lacks_root, wait_until};

const DAEMONS: [&str; 5] = ["controller", "n1", "n2", "n3", "n4"];

fn pids(cluster: &Cluster) -> Vec<Option<i32>> {
    DAEMONS.iter().map(|daemon| cluster.pid(daemon)).collect()
}

#[test]
fn up_returns_with_every_node_served_by_a_detached_process() {
    let cluster = Cluster::not_started();
    cluster.output(
        "trap '' HUP INT; SLURM_JOB_ID=9 SBATCH_PARTITION=x \
         drover up --dir $CLUSTER --nodes 4 --cpus 2 --memory 1G 9>inherited",
    );
    assert_eq!(cluster.output("sinfo -h -o '%P %N %t %c %m'"), "main* n[1-4] idle 2 1024");
    let pids: BTreeSet<i32> = pids(&cluster).into_iter().flatten().collect();
    assert_eq!(pids.len(), 5);
    for pid in pids {
        assert_eq!(
            cluster.output(&format!("cut -d' ' -f6,7 /proc/{pid}/stat")),
            format!("{pid} 0")
        );
        let held = cluster.run(&format!("ls -l /proc/{pid}/fd/; cat /proc/{pid}/environ")).stdout;
        assert!(held.contains("daemon.lock") && held.contains("PATH="), "{held}");
        assert!(!["inherited", "SLURM", "SBATCH"].iter().any(|word| held.contains(word)), "{held}");
    }
    let job = cluster.submit("--wrap 'kill -HUP $$; echo $SLURM_MEM_PER_CPU'");
    assert_eq!(cluster.finish(job, "State,ExitCode,ReqMem"), "FAILED|0:1|500M");
}

#[test]
fn without_options_the_one_node_is_this_machine() {
    let cluster = Cluster::start_with("");
    assert_eq!(cluster.output("sinfo -h -o %N"), cluster.output("uname -n | cut -d. -f1"));
    let cpus: u32 = cluster.output("sinfo -h -o %c").parse().unwrap();
    assert!((1..=cluster.output("nproc").parse().unwrap()).contains(&cpus));
}

#[test]
fn up_again_starts_only_what_is_not_running() {
    let cluster = Cluster::start();
    let before = pids(&cluster);
    cluster.up("");
    assert_eq!(pids(&cluster), before);

    cluster.kill(&["n3"]);
    cluster.up("");
    let after = pids(&cluster);
    let changed = (0..5).filter(|&index| before[index] != after[index]).collect::<Vec<_>>();
    assert_eq!(changed, [3]);
    assert_eq!(cluster.output("sinfo -h -o '%N %t %c %m'"), "n[1-4] idle 4 4000");
}

#[test]
fn ups_that_race_start_each_daemon_once() {
    let cluster = Cluster::not_started();
    let line = "drover up --dir $CLUSTER --nodes 4 --cpus 1 && sinfo -h -o '%D %t'";
    for racer in (0..6).map(|_| cluster.spawn(line)).collect::<Vec<_>>() {
        assert_eq!(racer.wait().succeeded(), "4 idle");
    }
    let daemons = cluster.processes().into_iter().filter(|(_, words)| words.contains(" --dir "));
    assert_eq!(daemons.count(), 5);
}

#[test]
fn another_shape_needs_a_stop_and_keeps_the_history() {
    let cluster = Cluster::start();
    cluster.output("srun true");
    cluster.run("drover up --dir $CLUSTER --nodes 2").failed_saying("first run `drover down");
    cluster.output("drover down");
    cluster.up("--nodes 2");
    assert_eq!(cluster.output("sinfo -h -o '%N %t %c'"), "n[1-2] idle 4");
    assert_eq!(cluster.status()["agents"].as_array().unwrap().len(), 2);
    assert_eq!(cluster.output("sacct -nXP -o JobID,State"), "1|COMPLETED");
}

#[test]
fn status_names_the_daemons_that_are_dead() {
    let cluster = Cluster::start();
    cluster.kill(&["controller", "n2"]);
    wait_until("they are dead", || cluster.pid("controller").or(cluster.pid("n2")).is_none());
    assert!(cluster.pid("n1").is_some());
    let text = cluster.output("drover status");
    assert_eq!(text.lines().filter(|line| line.ends_with("  not running")).count(), 2, "{text}");
    cluster.run("drover status --dir nowhere").failed_saying("no cluster");
}

#[test]
fn any_path_serves_as_the_directory() {
    let cluster = Cluster::not_started();
    let line = r#"
        set -e
        dir=$(printf 'it'\''s $(touch injected) \377\n%0200d/x' 0)
        drover up --dir "$dir" --nodes 2 --cpus 1
        trap 'drover down --dir "$dir"' EXIT
        eval "$(drover env --dir "$dir")"
        (cd / && drover status --json | grep -c '"responding": true')
        sbatch -Q --wait -N2 -o out --wrap 'srun echo ran'
        cat out
        test ! -e injected"#;
    assert_eq!(cluster.output(line), "3\nran\nran");
}

#[test]
fn a_directory_that_cannot_serve_is_refused_and_left_alone() {
    let cluster = Cluster::not_started();
    cluster.output("mkdir -p project/nodes/mine && touch project/nodes/mine/results");
    cluster.run("drover up --dir project").failed_saying("not a cluster's");
    assert_eq!(cluster.output("find project -type f"), "project/nodes/mine/results");
    cluster.run("drover up --dir a:b").failed_saying("colon");
}

#[test]
fn down_cancels_jobs_though_the_controller_is_stuck() {
    let cluster = Cluster::start();
    let job = cluster.submit("--hold --wrap true");
    cluster.output(&format!("kill -STOP {} && drover down", cluster.pid("controller").unwrap()));
    cluster.up("");
    assert!(cluster.finish(job, "State").starts_with("CANCELLED"));
}

/// The cgroups that hold a process of the job and not this one.
fn cgroups_made_for(membership: &str) -> Vec<PathBuf> {
    let own = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let top = Path::new("/sys/fs/cgroup");
    let mut mounts: Vec<PathBuf> =
        top.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    mounts.push(top.to_owned());
    let mut made = Vec::new();
    for (line, own) in membership.lines().zip(own.lines()) {
        let [path, own] = [line, own].map(|line| Path::new(line.split_once(":/").unwrap().1));
        let beneath = path.ancestors().take_while(|&ancestor| ancestor != own);
        made.extend(beneath.flat_map(|path| mounts.iter().map(move |mount| mount.join(path))));
    }
    made.retain(|path| path.is_dir());
    made
}

fn down_leaves_nothing_after_killing(daemons: &[&str]) {
    let cluster = Cluster::configured("kill_wait = 1");
    let stubborn =
        "trap '' TERM; cat /proc/self/cgroup >cgroups; setsid ./gate $SLURM_PROCID & wait";
    cluster.script("stubborn", &format!("#!/bin/sh\n{stubborn}\n"));
    cluster.submit("-N2 --wrap 'srun ./stubborn'");
    cluster.submit("-N4 --exclusive --wrap 'touch ran'");
    cluster.await_gate("0");
    cluster.await_gate("1");
    let cgroups = cgroups_made_for(&cluster.read("cgroups"));
    cluster.kill(daemons);

    cluster.output("drover down");
    assert_eq!(cluster.processes(), []);
    if !lacks("root, to make cgroups", !cgroups.is_empty()) {
        assert_eq!(cgroups.iter().find(|path| path.exists()), None);
    }
    cluster.run("squeue").failed_saying("drover up");
    cluster.up("");
    assert_eq!(cluster.output("sacct -nXP -o State | cut -d' ' -f1"), "CANCELLED\nCANCELLED");
    assert!(!cluster.path("ran").exists());
}

#[test]
fn down_cancels_jobs_and_leaves_no_process_or_cgroup() {
    down_leaves_nothing_after_killing(&[]);
}

#[test]
fn down_leaves_nothing_even_after_every_daemon_was_killed() {
    down_leaves_nothing_after_killing(&DAEMONS);
}

#[test]
fn roots_cluster_serves_every_user_and_keeps_its_state_private() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::not_started();
    // As after `cargo install` and `mktemp -d`, under a strict umask.
    cluster.output(
        "umask 077; mkdir $CLUSTER; cp ../bin/drover ~; ~/drover up --dir $CLUSTER --nodes 2",
    );
    for uid in [USER, OTHER_USER] {
        let line =
            r#"eval "$(drover env)"; sbatch -Q --wait -o $UID --wrap 'srun id -u' && cat $UID"#;
        assert_eq!(cluster.run_as(uid, line).succeeded(), uid.to_string());
    }
    assert!(cluster.run_as(USER, "drover status").succeeded().contains("controller  pid"));
    cluster.run_as(USER, "cat $CLUSTER/controller/drover.db").failed_saying("Permission denied");
    cluster.run_as(USER, "drover down").failed_saying("belongs to uid 0");
}

#[test]
fn root_is_told_which_directory_keeps_users_out() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::not_started();
    let said = cluster.output("drover up --dir ~/inner 2>&1; drover down --dir ~/inner");
    assert!(said.contains("other users cannot reach") && said.contains("/home;"), "{said}");
}

#[test]
fn doctor_finds_that_an_ordinary_user_can_run_jobs() {
    let cluster = Cluster::personal();
    assert!(cluster.output("drover doctor").ends_with("Jobs can run here."));
    assert_eq!(cluster.output("ls -A ~"), "");
}
