//! Time limits, dead nodes, killed daemons and a full disk: the job is never lost or run twice.

use drover_client::Client;
use drover_model::{JobId, Phase};
use rustix::process::Signal;

use super::{Saving, numbers};
use crate::harness::{USER, signal, signal_if_alive, wait_until};

/// A job that started over would fail here.
const ONCE: &str = "mkdir once.$SLURM_JOB_ID || exit 9";

fn progress(cluster: &Saving, job: u64) -> Option<(Phase, u32)> {
    let client = Client::at(cluster.directory().join("door.sock"));
    let status = client.checkpoint_status(JobId(job).into(), None).ok()?;
    status.record.activity.map(|now| (now.progress().phase, now.progress().awaited.len()))
}

#[test]
fn ten_seconds_of_work_finish_under_a_limit_of_four() {
    let Some(cluster) = Saving::start("") else { return };
    let work = "srun bash -c 'for n in {1..100}; do echo $n; sleep 0.1; done'";
    let job = cluster.submit_script("-t 4s", &format!("{ONCE}; {work}"));
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), numbers(1..=100, ""));
    let runs = cluster.output(&format!("sacct -nXPD -j {job} -o State"));
    assert!(runs.starts_with("REQUEUED\nREQUEUED\n"), "{runs}");
}

#[test]
fn a_job_finishes_from_its_periodic_checkpoint_when_a_node_dies() {
    let Some(cluster) = Saving::start("lease = \"15s\"") else { return };
    let work = "srun bash -c 'echo begun; ./gate held$SLURM_PROCID; echo done'";
    let job = cluster.submit_script("--checkpoint=2s -N 2", &format!("{ONCE}; {work}"));
    cluster.await_text("out", "begun\nbegun\n");
    let listing = || cluster.output(&format!("drover checkpoints {job} | tail -n 1"));
    // The first of these may have begun before the output.
    for _ in 0..2 {
        let before = listing();
        wait_until("another checkpoint is complete", || listing() != before);
    }
    cluster.kill(&["n2"]);
    for (pid, _) in cluster.processes() {
        let variables = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        if variables.split(|&byte| byte == 0).any(|entry| entry == b"SLURMD_NODENAME=n2") {
            signal_if_alive(pid, Signal::KILL);
        }
    }
    cluster.await_output(&format!("squeue -h -j {job} -o %N"), "n[1,3]");
    cluster.up("");
    ["held0", "held1"].into_iter().for_each(|gate| cluster.open_gate(gate));
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), "begun\nbegun\ndone\ndone\n");
    assert!(cluster.output(&format!("sacct -nXPD -j {job} -o State")).starts_with("NODE_FAIL"));
}

#[test]
fn a_job_whose_node_is_cut_off_but_alive_never_runs_twice() {
    let Some(cluster) = Saving::start("lease = \"5s\"") else { return };
    // Each line names the cgroup of the attempt that wrote it.
    let script = "until [ -e enough ]; do echo $((++n)); grep -om1 'job-[0-9.]*' /proc/self/cgroup >>writers; sleep 0.05; done; echo $n >count";
    let job = cluster.submit_script("", &format!("{ONCE}; {script}"));
    cluster.await_text("out", "3\n");
    cluster.checkpoint("create", job);
    let agent = cluster.pid("n1").unwrap();
    signal(agent, Signal::STOP);
    let (old, new) = (format!("job-{job}.0"), format!("job-{job}.1"));
    cluster.await_text("writers", &new);
    let is_old = |(pid, _): &(i32, String)| {
        std::fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|own| own.contains(&old))
    };
    assert!(cluster.processes().iter().any(is_old), "the first attempt is still there");
    signal(agent, Signal::CONT);
    wait_until("the first attempt is gone", || !cluster.processes().iter().any(is_old));
    cluster.write("enough", "");
    assert_eq!(cluster.finish(job, "State,NodeList"), "COMPLETED|n2");
    assert_eq!(cluster.output("uniq writers"), format!("{old}\n{new}"));
    assert_eq!(cluster.read("out"), numbers(1..=cluster.read("count").trim().parse().unwrap(), ""));
}

/// A phase lasts while one of its nodes' agents is stopped, so stopping them in turn walks a
/// migration through its phases one by one.
const HOLDERS: [(Phase, &str); 6] = [
    (Phase::Freeze, "n2"),
    (Phase::Dump, "n1"),
    (Phase::Flush, "n2"),
    (Phase::Seal, "n1"),
    (Phase::Restore, "n3"),
    (Phase::Resume, "n4"),
];

fn migrate_with_a_kill_in_each_phase(kills_controller: bool) {
    let Some(cluster) = Saving::start("") else { return };
    for last in 0..HOLDERS.len() {
        let work = format!("srun bash -c 'echo begun; ./gate {last}.$SLURM_PROCID; echo done'");
        let job = cluster.submit_script("-w n1,n2", &format!("{ONCE}; {work}"));
        (0..2).for_each(|rank| cluster.await_gate(&format!("{last}.{rank}")));
        let agents = HOLDERS.map(|(_, node)| cluster.pid(node).unwrap());
        let controller = cluster.pid("controller").unwrap();
        signal(agents[0], Signal::STOP);
        let moving = cluster.spawn(&format!("drover migrate {job} --to n3,n4"));
        for (turn, (phase, _)) in HOLDERS.into_iter().enumerate().take(last + 1) {
            if turn > 0 {
                signal(agents[turn], Signal::STOP);
                signal(agents[turn - 1], Signal::CONT);
            }
            wait_until(&format!("one node is left in {phase:?}"), || {
                progress(&cluster, job) == Some((phase, 1))
            });
        }
        signal(if kills_controller { controller } else { agents[last] }, Signal::KILL);
        if kills_controller {
            signal(agents[last], Signal::CONT);
        }
        cluster.up("");
        moving.wait().succeeded();
        (0..2).for_each(|rank| cluster.open_gate(&format!("{last}.{rank}")));
        assert_eq!(
            cluster.finish(job, "State,NodeList"),
            "COMPLETED|n[3-4]",
            "{:?}",
            HOLDERS[last]
        );
        assert_eq!(cluster.read("out"), "begun\nbegun\ndone\ndone\n", "{:?}", HOLDERS[last]);
    }
}

#[test]
fn a_migration_survives_the_controllers_death_in_each_phase() {
    migrate_with_a_kill_in_each_phase(true);
}

#[test]
fn a_migration_survives_an_agents_death_in_each_phase() {
    migrate_with_a_kill_in_each_phase(false);
}

#[test]
fn a_full_image_disk_leaves_the_job_running_and_its_checkpoint_whole() {
    let Some(cluster) = Saving::start("") else { return };
    // The mount namespace is this test's own, and its agents share it.
    cluster.output("mkdir -p images && mount -t tmpfs -o size=400m,mode=755 images images");
    cluster.write("drover.toml", format!("checkpoint_dir = {:?}", cluster.path("images")));
    cluster.output("scontrol reconfigure");
    let job =
        cluster.submit_script("", &format!("{ONCE}; echo begun; srun ./gate held; echo done"));
    cluster.await_gate("held");
    cluster.checkpoint("create", job);
    cluster.run("cat /dev/zero >images/ballast").failed_saying("No space left");
    cluster.output("truncate -s -100K images/ballast");
    for command in ["scontrol checkpoint vacate", "drover migrate"] {
        assert_ne!(cluster.run_as(USER, &format!("{command} {job}")).status, 0);
        let error = cluster.user(&format!("scontrol checkpoint error {job}"));
        assert!(error.contains("Node=n1") && error.contains("space"), "{error}");
    }
    cluster.run("drover drain --vacate n1").failed_saying("left running");
    assert_eq!(cluster.output(&format!("sacct -nXPD -j {job} -o State")), "RUNNING");
    cluster.await_output("ls images/checkpoint-*", "1");
    cluster.user(&format!("scontrol requeue {job}"));
    cluster.await_output(&format!("squeue -h -j {job} -o '%T %N'"), "RUNNING n2");
    cluster.open_gate("held");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), "begun\ndone\n");
    cluster.output("umount --lazy images");
}
