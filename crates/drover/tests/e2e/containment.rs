//! No process outlives its step, with cgroups and without.

use std::path::Path;

use drover_node::proctrack::origin;

use crate::harness::{Cluster, USER, lacks, lacks_root, wait_until};

/// Leaves a process that has no parent, its own session, and no ear for SIGTERM.
const DAEMONISE: &str = r#"#!/bin/sh
(setsid sh -c 'trap "" TERM; echo $$ >pid.new; mv pid.new daemon.pid; exec sleep 600' &)
until [ -e daemon.pid ]; do sleep 0.1; done
exec "$@"
"#;

/// Runs `test` on a cluster of whoever runs the tests, and on an ordinary user's.
fn on_each_back_end(test: fn(&Cluster)) {
    for cluster in [Cluster::start(), Cluster::personal()] {
        cluster.script("daemonise", DAEMONISE);
        test(&cluster);
    }
}

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

#[track_caller]
fn assert_daemon_is_gone(cluster: &Cluster) {
    let pid = cluster.read("daemon.pid");
    assert!(!pid.is_empty() && !is_running(&pid), "daemon {pid:?} was left");
}

#[test]
fn a_daemon_does_not_outlive_the_script_that_started_it() {
    on_each_back_end(|cluster| {
        let job = cluster.submit("--wrap './daemonise true'");
        assert_eq!(cluster.finish(job, "State,ExitCode"), "COMPLETED|0:0");
        assert_daemon_is_gone(cluster);
    });
}

#[test]
fn a_daemon_does_not_outlive_its_step_while_the_job_goes_on() {
    on_each_back_end(|cluster| {
        cluster.submit("--wrap 'srun ./daemonise true; ./gate after'");
        cluster.await_gate("after");
        assert_daemon_is_gone(cluster);
    });
}

#[test]
fn a_cancelled_job_leaves_nothing_and_says_so_in_its_output() {
    on_each_back_end(|cluster| {
        let job = cluster.submit("-o job.log --wrap './daemonise ./gate a'");
        cluster.await_gate("a");
        cluster.output(&format!("drover scancel {job}"));
        assert!(cluster.finish(job, "State").starts_with("CANCELLED"));
        assert_daemon_is_gone(cluster);
        let log = cluster.read("job.log");
        assert!(
            log.contains(&format!("*** JOB {job} ON ")) && log.contains(" CANCELLED AT 20"),
            "{log}"
        );
    });
}

#[test]
fn a_killed_supervisor_takes_its_processes_with_it() {
    on_each_back_end(|cluster| {
        let job = cluster
            .submit("--no-requeue --wrap 'echo $PPID >supervisor.pid; ./daemonise ./gate a'");
        cluster.await_gate("a");
        cluster.output("kill -9 $(<supervisor.pid)");
        assert_eq!(cluster.finish(job, "State"), "NODE_FAIL");
        assert_daemon_is_gone(cluster);
    });
}

#[test]
fn the_last_of_hundreds_of_tasks_is_set_up_like_the_first() {
    on_each_back_end(|cluster| {
        let task = "#!/bin/sh\nread word; cd /proc/$$; echo $word $PPID fd/* $(cat cgroup); echo $SLURM_PROCID >&2";
        cluster.script("task", task);
        cluster.output("drover sinfo; echo hello | drover srun -O -N1 -n300 ./task >seen 2>ranks");
        assert_eq!(cluster.output("sort -n ranks"), cluster.output("seq 0 299"));
        let seen = cluster.output("sort -u seen");
        assert!(seen.starts_with("hello ") && seen.lines().count() == 1, "{seen}");
    });
}

#[test]
fn listpids_and_pidinfo_know_a_daemon() {
    on_each_back_end(|cluster| {
        let job = cluster.submit("--wrap './daemonise ./gate a'");
        cluster.await_gate("a");
        let daemon = cluster.read("daemon.pid");
        let listed = cluster.output(&format!("drover scontrol listpids {job}"));
        assert!(
            listed.lines().any(|line| line.split_whitespace().next() == Some(daemon.trim())),
            "{listed}"
        );
        let found = cluster.output("drover scontrol pidinfo $(<daemon.pid)");
        assert!(found.contains(&format!("JobId={job} ")), "{found}");
    });
}

#[test]
fn a_step_is_not_started_again_when_its_agent_and_supervisor_both_die() {
    let cluster = Cluster::start();
    let job = cluster.submit("-w n1 --no-requeue --wrap 'echo $PPID >>supervisor.pid; ./gate a'");
    cluster.await_gate("a");
    cluster.kill(&["n1"]);
    cluster.output("kill -9 $(<supervisor.pid)");
    wait_until("the agent is dead", || cluster.pid("n1").is_none());
    cluster.up("");
    assert_eq!(cluster.finish(job, "State"), "NODE_FAIL");
    assert_eq!(cluster.read("supervisor.pid").lines().count(), 1);
}

#[test]
fn a_task_that_ignores_sigterm_is_killed_after_the_grace_time() {
    let cluster = Cluster::configured("kill_wait = '2s'\n");
    let job = cluster.submit(
        "--wrap 'trap \"echo term >>heard\" TERM; touch a.in; while :; do sleep 0.1; done'",
    );
    cluster.await_gate("a");
    let since = std::time::Instant::now();
    cluster.output(&format!("scancel {job}"));
    cluster.finish(job, "State");
    assert!(since.elapsed().as_secs() >= 2);
    assert_eq!(cluster.output(&format!("sacct -nP -j {job}.batch -o ExitCode")), "0:9");
}

#[test]
fn a_suspended_job_can_be_cancelled_and_still_cleans_up() {
    let cluster = Cluster::start();
    let script = "trap \"touch cleaned; exit\" TERM; trap \"\" TSTP; touch a.in; while :; do echo >>ticks; sleep 0.1; done";
    let job = cluster.submit(&format!("--wrap '{script}'"));
    cluster.await_gate("a");
    cluster.output(&format!("scontrol suspend {job}"));
    cluster.await_output(
        "a=$(wc -l <ticks); sleep 1; [[ $a == $(wc -l <ticks) ]] && echo still",
        "still",
    );
    cluster.output(&format!("scancel {job}"));
    cluster.finish(job, "State");
    assert!(cluster.path("cleaned").exists());
}

#[test]
fn a_job_that_hangs_opening_a_file_can_be_cancelled() {
    let cluster = Cluster::start();
    cluster.output("mkfifo never");
    for options in
        ["-o never --wrap true", "-i never --wrap true", "--wrap 'srun -l -o never%n true'"]
    {
        cluster.output("ln -sf never never0");
        let job = cluster.submit(options);
        cluster.await_output(
            &format!("scontrol listpids {job} | grep -q batch && echo started"),
            "started",
        );
        cluster.output(&format!("scancel {job}"));
        assert!(cluster.finish(job, "State").starts_with("CANCELLED"), "{options}");
    }
}

/// The version 1 freezer holds a process as a dead file server does: SIGKILL waits for the thaw.
#[test]
fn a_process_that_will_not_die_is_named_and_drains_its_node() {
    let freezer = origin::legacy("freezer");
    if lacks_root() || lacks("the version 1 freezer", freezer.is_some()) {
        return;
    }
    struct Frozen(std::path::PathBuf);
    impl Drop for Frozen {
        fn drop(&mut self) {
            std::fs::write(self.0.join("freezer.state"), "THAWED").unwrap();
            wait_until("the freezer is empty", || std::fs::remove_dir(&self.0).is_ok());
        }
    }
    let cluster = Cluster::configured("kill_wait = '1s'\nunkillable_wait = '1s'\n");
    let job = cluster.submit("-w n2 --wrap 'echo $$ >task.pid; touch a.in; exec sleep 100'");
    cluster.await_gate("a");
    let pid = cluster.read("task.pid");
    cluster.await_output("cat /proc/$(<task.pid)/comm", "sleep");
    let frozen = Frozen(freezer.unwrap().join(format!("drover-test-{}", pid.trim())));
    let line = "mkdir $F && cat task.pid >$F/cgroup.procs && echo FROZEN >$F/freezer.state";
    cluster.output(&format!("F={}; {line}", frozen.0.display()));
    cluster.await_output(&format!("cat {}/freezer.state", frozen.0.display()), "FROZEN");
    cluster.output(&format!("scancel {job}"));
    cluster.await_output(
        "sinfo -h -n n2 -o %E | grep -o 'pid [0-9]* (sleep'",
        &format!("pid {} (sleep", pid.trim()),
    );
    cluster.await_state(job, "COMPLETING");
    drop(frozen);
    cluster.await_state(job, "CANCELLED");
    assert!(!Path::new("/proc").join(pid.trim()).exists());
}

#[test]
fn root_opens_no_path_for_a_user() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    cluster.output(
        "echo secret >private; chmod 600 private; mkdir -m 700 closed; cp /bin/true closed",
    );
    cluster.output("ln -s private node0; ln -s private node1");
    for line in [
        "sbatch -W -o private --wrap true",
        "sbatch -W -o closed/new/out --wrap true",
        "sbatch -W -i private --wrap cat",
        "sbatch -W -D closed --wrap true",
        "srun -l -n2 -o node%n true",
        "srun closed/true",
        "srun --task-prolog=closed/true true",
    ] {
        assert_ne!(cluster.run_as(USER, line).status, 0, "{line}");
    }
    assert_eq!(cluster.read("private"), "secret\n");
    assert_eq!(cluster.output("ls closed"), "true");
    let line = "sbatch -QW -o mine --wrap 'id -u; stat -c %u.%a $0; srun sh -c \"id -G >/dev/stdout\"'; cat mine";
    assert_eq!(cluster.run_as(USER, line).succeeded(), format!("{USER}\n{USER}.500\n{USER}"));
}

/// Container runtimes hide `clone3` in this way.
#[test]
#[cfg(target_arch = "x86_64")]
fn jobs_are_contained_where_clone3_is_filtered() {
    let filter = "#!/usr/bin/perl
        $code = pack('(SCCL)*', 0x20, 0, 0, 0, 0x15, 0, 1, 435, 6, 0, 0, 0x50026, 6, 0, 0, 0x7fff0000);
        $program = pack('S x6 P', 4, $code);
        ($prctl, $no_new_privileges, $seccomp) = (157, 38, 22);
        syscall($prctl, $no_new_privileges, 1, 0, 0, 0) == 0 or die $!;
        syscall($prctl, $seccomp, 2, $program) == 0 or die $!;
        exec @ARGV";
    let cluster = Cluster::not_started();
    cluster.script("without-clone3", filter);
    cluster.script("daemonise", DAEMONISE);
    cluster.output("./without-clone3 drover up --dir \"$CLUSTER\"");
    let line =
        "srun ./daemonise sh -c '[ $SLURM_TASK_PID = $$ ] && grep ^Seccomp: /proc/self/status'";
    assert_eq!(cluster.output(line), "Seccomp:\t2");
    assert_daemon_is_gone(&cluster);
}

#[test]
fn each_task_of_an_array_runs_once_however_often_its_agent_is_killed() {
    let cluster = Cluster::start_with("--nodes 1 --cpus 8 --memory 4000");
    let job = cluster.submit("-a 1-300 -o /dev/null --wrap 'echo $SLURM_ARRAY_TASK_ID >>runs'");
    for progress in (20..300).step_by(40) {
        wait_until("more tasks have run", || cluster.read("runs").lines().count() >= progress);
        cluster.kill(&["n1"]);
        wait_until("the agent is dead", || cluster.pid("n1").is_none());
        cluster.up("");
    }
    assert_eq!(cluster.finish(job, "State"), ["COMPLETED"; 300].join("\n"));
    assert_eq!(cluster.output("sort -n runs"), cluster.output("seq 300"));
}

/// A cluster whose agent is to be started again in another cgroup: this one, or a scope of systemd.
struct Moving {
    cluster: Cluster,
    elsewhere: Scratch,
}

struct Scratch(std::path::PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let is_gone = || std::fs::remove_dir(&self.0).is_ok() || !self.0.exists();
        if !std::thread::panicking() {
            wait_until("nothing is left in the cgroup", is_gone);
        }
    }
}

impl Moving {
    fn start(name: &str) -> Option<Self> {
        let own = origin::unified().filter(|own| origin::is_delegated(own));
        if lacks("root, or a delegated cgroup", own.is_some()) {
            return None;
        }
        let elsewhere = Scratch(own?.join(format!("drover-test-{}-{name}", std::process::id())));
        Some(Self { cluster: Cluster::start_with("--nodes 1 --cpus 4 --memory 4000"), elsewhere })
    }

    fn restart_agent(&self) {
        let Self { cluster, elsewhere } = self;
        cluster.kill(&["n1"]);
        wait_until("the agent is dead", || cluster.pid("n1").is_none());
        let enter = format!("mkdir {0}; echo $$ >{0}/cgroup.procs", elsewhere.0.display());
        cluster.output(&format!("{enter}; drover up --dir \"$CLUSTER\""));
    }
}

const OWN_CGROUP: &str = "sed -n s/^0:://p /proc/self/cgroup";

fn node_of(step_cgroup: &str) -> &str {
    step_cgroup.rsplit_once("/job-").unwrap().0
}

#[test]
fn an_agent_restarted_from_another_cgroup_still_controls_its_jobs() {
    let Some(moving) = Moving::start("running") else { return };
    let cluster = &moving.cluster;
    let script = format!("{OWN_CGROUP} >batch; ./gate a; srun {OWN_CGROUP} >step; ./gate b");
    let job = cluster.submit(&format!("--wrap '{script}'"));
    cluster.await_gate("a");
    moving.restart_agent();
    cluster.open_gate("a");
    cluster.await_gate("b");
    assert_eq!(cluster.read("step"), cluster.read("batch").replace("step-batch", "step-0"));
    let new = cluster.output(&format!("srun {OWN_CGROUP}"));
    assert_ne!(node_of(&new), node_of(&cluster.read("step")));
    cluster.output(&format!("scancel {job}"));
    assert!(cluster.finish(job, "State").starts_with("CANCELLED"));
}

#[test]
fn an_idle_allocation_outlives_the_cgroups_of_the_agent_that_began_it() {
    let Some(moving) = Moving::start("idle") else { return };
    let cluster = &moving.cluster;
    cluster.output("salloc --no-shell");
    let step = || cluster.output(&format!("srun --jobid=1 {OWN_CGROUP}"));
    let old = step();
    moving.restart_agent();
    assert_eq!(node_of(&step()), node_of(&old));
    // As systemd does once the last process of a scope has ended.
    let node = format!("$(findmnt -fn -t cgroup2 -o TARGET){}", node_of(&old));
    let remove =
        format!("find {node} -depth -type d -exec rmdir {{}} +; [ -e {node} ] || echo gone");
    cluster.await_output(&remove, "gone");
    assert_ne!(node_of(&step()), node_of(&old));
}
