//! The store's disk or a node's spool has no room.

use std::ops::Deref;

use rustix::thread::UnshareFlags;

use crate::harness::{Cluster, lacks_namespaces};

const STORE: &str = "controller";
const SPOOL: &str = "nodes/n1/spool";

/// A node with one CPU, and one of the cluster's directories on a small disk of its own.
struct Cramped {
    cluster: Cluster,
    disk: String,
}

impl Deref for Cramped {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Cramped {
    /// None if the test must be skipped.
    fn start(directory: &str) -> Option<Self> {
        if lacks_namespaces() {
            return None;
        }
        let cluster = Cluster::in_namespaces(UnshareFlags::empty());
        let disk = format!("$CLUSTER/{directory}");
        cluster.up("--nodes 1 --cpus 1");
        cluster.output(&format!("drover down && cp -a {disk} saved"));
        cluster.output(&format!("mount -t tmpfs -o size=8m none {disk} && cp -a saved/. {disk}"));
        cluster.up("");
        Some(Self { cluster, disk })
    }

    fn fill(&self) {
        self.run(&format!("cat /dev/zero >{}/filler", self.disk)).failed_saying("No space left");
    }

    fn make_room(&self) {
        self.output(&format!("rm {}/filler", self.disk));
    }
}

impl Drop for Cramped {
    fn drop(&mut self) {
        let disk = &self.disk;
        self.run(&format!("rm -f {disk}/filler; drover down; umount --lazy {disk}"));
    }
}

#[test]
fn a_full_disk_refuses_the_submit_and_damages_nothing() {
    let Some(cluster) = Cramped::start(STORE) else { return };
    let submit = || {
        let ballast = "head -c 100000 /dev/urandom | base64 | sed 's/^/#/'";
        cluster.output(&format!("(echo '#!/bin/sh'; {ballast}) >job"));
        cluster.run("sbatch --parsable --hold job >>acknowledged")
    };
    let assert_queue_is_as_acknowledged = || {
        assert_eq!(cluster.output("squeue -h -S i -o %i"), cluster.output("cat acknowledged"));
    };
    submit().succeeded();
    cluster.fill();
    let refused = (0..100).map(|_| submit()).find(|ran| ran.status != 0).unwrap();
    assert!(["full", "space"].iter().any(|word| refused.stderr.contains(word)), "{refused:?}");
    assert_queue_is_as_acknowledged();

    cluster.make_room();
    submit().succeeded();
    cluster.kill(&["controller"]);
    cluster.up("");
    assert_queue_is_as_acknowledged();
    cluster.output("scontrol release $(paste -sd, acknowledged)");
    cluster.await_output("sacct -nXP -o State | sort -u", "COMPLETED");
    cluster.output("drover down");
    let store = rusqlite::Connection::open(cluster.directory().join(STORE).join("drover.db"));
    let verdict: rusqlite::Result<String> =
        store.unwrap().pragma_query_value(None, "integrity_check", |row| row.get(0));
    assert_eq!(verdict.unwrap(), "ok");
}

#[test]
fn a_jobs_next_step_waits_for_room_in_the_store() {
    let Some(cluster) = Cramped::start(STORE) else { return };
    let step = "BULK=$(head -c 90000 /dev/urandom | base64 -w0) srun true";
    let job = cluster.submit(&format!("--wrap './gate job; {step}'"));
    cluster.await_gate("job");
    let log = format!("{}/daemon.log", cluster.disk);
    cluster.output(&format!("fallocate --keep-size --length 1M {log}"));
    cluster.fill();
    cluster.open_gate("job");
    cluster.await_output(&format!("grep -cm1 'cannot write to the store' {log}"), "1");
    cluster.make_room();
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
}

#[test]
fn a_node_with_a_full_spool_fails_no_job_and_drains_until_there_is_room() {
    let Some(cluster) = Cramped::start(SPOOL) else { return };
    cluster.fill();
    let job = cluster.submit("--array=1-3 --wrap true");
    cluster.await_output("sinfo -h -o %T", "drained");
    let reason = cluster.output("sinfo -h -o %E");
    assert!(reason.contains("No space left"), "{reason}");
    cluster.make_room();
    assert_eq!(cluster.finish(job, "State"), ["COMPLETED"; 3].join("\n"));
}

#[test]
fn an_agent_starts_on_a_full_spool_and_reports_the_jobs_that_it_finds() {
    let Some(cluster) = Cramped::start(SPOOL) else { return };
    let job = cluster.submit("--wrap './gate job; exit 3'");
    cluster.await_gate("job");
    cluster.fill();
    cluster.kill(&["n1"]);
    cluster.up("");
    cluster.open_gate("job");
    cluster.await_output("sinfo -h -o %T", "drained");
    assert_eq!(cluster.output(&format!("sacct -nXPD -j {job} -o State,ExitCode")), "FAILED|3:0");
}
