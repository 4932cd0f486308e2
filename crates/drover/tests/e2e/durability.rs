//! Nothing that was acknowledged is lost, whatever is killed.

use std::collections::BTreeSet;

use crate::harness::{Cluster, wait_until};

const AGENTS: [&str; 4] = ["n1", "n2", "n3", "n4"];

#[test]
fn every_acknowledged_job_survives_kills_of_the_controller() {
    let cluster = Cluster::start();
    let submit = |client| {
        let one = format!("sbatch --parsable --hold -J {client}-$n --wrap true");
        cluster.spawn(&format!(
            "for n in {{1..50}}; do if id=$({one}); then echo $id {client}-$n >>acks; fi; done"
        ))
    };
    let clients: Vec<_> = (0..4).map(submit).collect();
    for acknowledged in [20, 80, 140] {
        wait_until("more are acknowledged", || {
            cluster.read("acks").lines().count() >= acknowledged
        });
        cluster.kill(&["controller"]);
        cluster.up("");
    }
    for client in clients {
        client.wait().succeeded();
    }
    cluster.kill(&["controller"]);
    cluster.up("");

    let (acks, queue) = (cluster.read("acks"), cluster.output("squeue -h -o '%i %j'"));
    assert_eq!(acks.lines().count(), 200, "a command did not ride out the restart");
    assert_eq!(queue.lines().count(), 200, "a job was lost, or made twice");
    assert_eq!(acks.lines().collect::<BTreeSet<_>>(), queue.lines().collect());
}

#[test]
fn an_id_is_not_reused_once_its_job_has_left_the_queue() {
    let cluster = Cluster::configured("min_job_age = 0");
    cluster.output("sbatch --wait --array=1-5 --wrap true");
    let highest: u64 =
        cluster.output("sacct -nXP -o JobIDRaw | sort -n | tail -1").parse().unwrap();
    cluster.kill(&["controller"]);
    cluster.up("");
    let after_kill = cluster.submit("--hold --wrap true");
    cluster.output("drover down");
    cluster.up("");
    assert!(highest < after_kill && after_kill < cluster.submit("--hold --wrap true"));
}

#[test]
fn a_dependency_on_an_array_that_has_left_the_queue_still_knows_of_its_one_failure() {
    let cluster = Cluster::configured("min_job_age = 0");
    let array = cluster.submit("--array=1-5 --wrap '[ $SLURM_ARRAY_TASK_ID != 3 ]'");
    cluster.await_output("squeue -h -t all | wc -l", "0");
    let after = |event, state| {
        let options = format!("--kill-on-invalid-dep=yes -d {event}:{array} --wrap true");
        cluster
            .await_output(&format!("sacct -nXP -j {} -o State", cluster.submit(&options)), state);
    };
    for event in ["after", "afterany", "afternotok"] {
        after(event, "COMPLETED");
    }
    after("afterok", "CANCELLED");
}

/// One job and one attached step end while the daemons are dead, and others after their return.
fn work_carries_on_through_the_death_of(daemons: &[&str]) {
    let cluster = Cluster::start();
    let task = "#!/bin/sh\nseq 1 20000; ./gate $1; seq 20001 40000; echo last >&2; touch $1.done; exit $2\n";
    cluster.script("task", task);
    let numbers: String = (1..=40_000).map(|number| format!("{number}\n")).collect();
    let early = cluster.submit("-w n1 -o early.out -e early.err task early 3");
    let late =
        cluster.submit("-N2 -o late.out -e late.err --wrap 'srun -N1 -n1 -r1 ./task late 4'");
    let attached = cluster.spawn("srun -w n3 ./task attached 5");
    let during =
        cluster.spawn("srun -w n4 sh -c './gate during; echo bye; touch during.done; exit 6'");
    for gate in ["early", "late", "attached", "during"] {
        cluster.await_gate(gate);
    }

    cluster.kill(daemons);
    for gate in ["early", "during"] {
        cluster.open_gate(gate);
        cluster.await_file(&format!("{gate}.done"));
    }
    cluster.up("");
    cluster.open_gate("late");
    cluster.open_gate("attached");

    assert_eq!(cluster.finish(early, "State,ExitCode"), "FAILED|3:0");
    assert_eq!(cluster.finish(late, "State,ExitCode"), "FAILED|4:0");
    assert!(cluster.read("early.out") == numbers && cluster.read("late.out") == numbers);
    let (attached, during) = (attached.wait(), during.wait());
    assert!(attached.stdout == numbers, "{} bytes; {}", attached.stdout.len(), attached.stderr);
    assert_eq!((attached.status, attached.stderr.matches("last\n").count()), (5, 1));
    assert_eq!((during.status, &*during.stdout), (6, "bye\n"), "{during:?}");
    assert_eq!(cluster.output("sacct -nXPD -o ExitCode | sort | xargs"), "3:0 4:0 5:0 6:0");
    cluster.await_output("sinfo -h -o '%D %t'", "4 idle");
}

#[test]
fn running_work_outlives_the_controller() {
    work_carries_on_through_the_death_of(&["controller"]);
}

#[test]
fn running_work_outlives_the_agents() {
    work_carries_on_through_the_death_of(&AGENTS);
}

#[test]
fn running_work_outlives_every_daemon_at_once() {
    work_carries_on_through_the_death_of(&[&["controller"][..], &AGENTS].concat());
}

#[test]
fn a_store_from_a_newer_release_is_refused_untouched() {
    let cluster = Cluster::start();
    cluster.output("srun true && drover down");
    let store =
        rusqlite::Connection::open(cluster.directory().join("controller/drover.db")).unwrap();
    store.pragma_update(None, "user_version", 1_000_000).unwrap();
    store.close().unwrap();
    let fingerprint = "cd $CLUSTER/controller && sha256sum drover.db*";
    let before = cluster.output(fingerprint);

    cluster.run("drover up").failed_saying("newer");
    assert_eq!(cluster.output(fingerprint), before);
    assert_eq!(cluster.processes(), []);
}
