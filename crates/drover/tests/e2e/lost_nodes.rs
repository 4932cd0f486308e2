//! Leases, tried with packets dropped between real hosts.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::{Hosts, USER, lacks_hosts, signal_if_alive, wait_until};

const LEASE: Duration = Duration::from_secs(8);

/// Adds a line to NAME.ATTEMPT ten times a second until NAME.go exists. A later attempt first notes
/// how far the first had come.
const TICKER: &str = r#"#!/bin/sh
attempt=${SLURM_RESTART_COUNT:-0}
echo $$ >"$1.pid.$attempt"
[ "$attempt" = 0 ] || wc -l <"$1.0" >"$1.seen"
until [ -e "$1.go" ]; do echo >>"$1.$attempt"; sleep 0.1; done
"#;

/// Two jobs on n1: `requeueable`, and `witness`, which may not be requeued and so is never frozen.
struct Scene {
    hosts: Hosts,
    requeueable: u64,
    witness: u64,
}

impl Scene {
    fn new() -> Self {
        let hosts = Hosts::start(&format!("lease = {}", LEASE.as_secs()));
        hosts.files.script("ticker", TICKER);
        hosts.await_output("head", "sinfo -h -o '%t %N'", "idle n[1-2]");
        let requeueable = hosts.submit_as(USER, "-t 60 ticker requeueable");
        let witness = hosts.submit_as(USER, "--no-requeue ticker witness");
        let scene = Self { hosts, requeueable, witness };
        wait_until("both jobs run", || {
            scene.ticks("requeueable.0") > 0 && scene.ticks("witness.0") > 0
        });
        assert_eq!(scene.hosts.output("head", "squeue -h -o %N"), "n1\nn1");
        scene
    }

    fn ticks(&self, file: &str) -> usize {
        self.hosts.files.read(file).len()
    }

    fn await_more_ticks(&self, file: &str, count: usize) {
        let before = self.ticks(file);
        wait_until(&format!("{file} grows"), || self.ticks(file) >= before + count);
    }

    fn await_freeze(&self) {
        wait_until("the requeueable job stands still", || {
            let before = self.ticks("requeueable.0");
            self.await_more_ticks("witness.0", 20);
            self.ticks("requeueable.0") == before
        });
    }

    fn is_alive(&self, name: &str) -> bool {
        std::path::Path::new("/proc")
            .join(self.hosts.files.read(&format!("{name}.pid.0")).trim())
            .exists()
    }

    fn attempts(&self, job: u64) -> String {
        self.hosts.output("head", &format!("sacct -nXPD -j {job} -o State,NodeList"))
    }

    fn finish(&self) {
        self.hosts.files.open_gate("requeueable");
        self.hosts.await_state(self.requeueable, "COMPLETED");
    }
}

#[derive(PartialEq)]
enum Besides {
    Nothing,
    AgentIsDead,
    SupervisorsAreStopped,
}

fn node_is_cut_off(besides: Besides) {
    if lacks_hosts() {
        return;
    }
    let scene = Scene::new();
    let hosts = &scene.hosts;
    let its_agent_is_dead = besides == Besides::AgentIsDead;
    if besides == Besides::SupervisorsAreStopped {
        let supervisors = hosts.files.pids_with(&["__supervisor", "n1/drover/spool"]);
        assert!(supervisors.len() >= 2, "{supervisors:?}");
        supervisors.into_iter().for_each(|pid| signal_if_alive(pid, Signal::STOP));
    }
    hosts.cut_off("n1");
    if its_agent_is_dead {
        hosts.stop_daemon("n1", Signal::KILL);
    }
    scene.await_more_ticks("requeueable.1", 1);
    assert_eq!(scene.attempts(scene.requeueable), "NODE_FAIL|n1\nRUNNING|n2");
    assert_eq!(scene.attempts(scene.witness), "NODE_FAIL|n1");
    assert_eq!(hosts.output("head", "sinfo -h -n n1 -o '%T %E'"), "down* Not responding");
    assert!(scene.is_alive("requeueable"), "it should be frozen, not killed");

    hosts.reconnect("n1");
    if its_agent_is_dead {
        hosts.start_daemon("n1");
    }
    hosts.await_output("head", "sinfo -h -n n1 -o %T", "idle");
    assert_eq!(hosts.run_as(USER, "login", "srun -w n1 hostname").succeeded(), "n1");
    assert!(!scene.is_alive("requeueable") && !scene.is_alive("witness"));
    let at_second_start: usize = hosts.files.read("requeueable.seen").trim().parse().unwrap();
    assert_eq!(
        scene.ticks("requeueable.0"),
        at_second_start,
        "the first attempt ran beside the second"
    );
    scene.finish();
}

#[test]
fn job_on_a_lost_node_is_frozen_before_it_runs_elsewhere_and_killed_when_the_node_returns() {
    node_is_cut_off(Besides::Nothing);
}

#[test]
fn supervisors_freeze_jobs_with_no_agent() {
    node_is_cut_off(Besides::AgentIsDead);
}

#[test]
fn a_stopped_supervisor_is_woken_to_freeze_its_job() {
    node_is_cut_off(Besides::SupervisorsAreStopped);
}

#[test]
fn frozen_job_thaws_if_it_is_still_current_and_is_not_charged_for_the_pause() {
    if lacks_hosts() {
        return;
    }
    let scene = Scene::new();
    let hosts = &scene.hosts;
    let end = format!("SLURM_TIME_FORMAT=%s squeue -h -j {} -o %e", scene.requeueable);
    let end = || hosts.output("head", &end).parse::<u64>().unwrap();
    let planned_end = end();
    hosts.cut_off("n1");
    hosts.stop_daemon("head", Signal::KILL);
    scene.await_freeze();

    hosts.configure("lease = '5m'");
    hosts.start_daemon("head");
    hosts.reconnect("n1");
    scene.await_more_ticks("requeueable.0", 1);
    assert!(end() > planned_end);
    assert!(
        hosts.output("head", &format!("drover why {}", scene.requeueable)).contains("stood frozen")
    );
    scene.finish();
    assert_eq!(scene.attempts(scene.requeueable), "COMPLETED|n1");
}

#[test]
fn starting_controller_waits_a_whole_lease_before_it_gives_a_node_up() {
    if lacks_hosts() {
        return;
    }
    let scene = Scene::new();
    scene.hosts.cut_off("n1");
    scene.hosts.stop_daemon("head", Signal::KILL);
    scene.await_freeze();
    let started = Instant::now();
    scene.hosts.start_daemon("head");
    scene.hosts.await_state(scene.witness, "NODE_FAIL");
    assert!(started.elapsed() > LEASE);
}

#[test]
fn controller_that_is_stopped_on_purpose_pauses_nothing_and_runs_nothing_twice() {
    if lacks_hosts() {
        return;
    }
    let scene = Scene::new();
    let hosts = &scene.hosts;
    hosts.stop_daemon("head", Signal::TERM);
    hosts.cut_off("n1");
    // At most ten ticks a second, so these outlast the lease.
    scene.await_more_ticks("requeueable.0", 11 * LEASE.as_secs() as usize);

    hosts.start_daemon("head");
    hosts.await_output(
        "head",
        &format!("squeue -h -j {} -o '%T %Q'", scene.requeueable),
        "PENDING 0",
    );
    scene.await_more_ticks("requeueable.0", 1);
}
