//! `drover up` and `drover down` with a database.

use super::*;

#[test]
fn several_controllers_need_a_database_that_answers() {
    let cluster = Cluster::not_started();
    let up = |options: &str| cluster.run(&format!("drover up --dir \"$CLUSTER\" {options}"));
    up("--controllers 2").failed_saying("need a PostgreSQL database");
    let absent =
        up(&format!("--store 'postgres://ada:sesame@/db?host={}'", cluster.path("").display()));
    assert!(!absent.stderr.contains("sesame"), "{absent:?}");
    absent.failed_saying("database");
    assert_eq!(cluster.processes(), []);
}

#[test]
fn down_cancels_jobs_past_a_frozen_leader_and_up_remembers_the_store() {
    let pair = Pair::start("");
    let job = pair.submit("--wrap './gate job'");
    pair.await_gate("job");
    let other = Cluster::not_started();
    let up = format!("drover up --dir \"$CLUSTER\" --store '{}'", pair.postgres.url());
    other.run(&up).failed_saying("another cluster uses this database");

    signal(pair.controllers()[0], Signal::STOP);
    pair.output("drover down");
    assert_eq!(pair.processes(), []);
    pair.up("");
    pair.controllers();
    assert!(pair.finish(job, "State").starts_with("CANCELLED"));
    assert!(!pair.directory().join("controller/drover.db").exists());
}

#[test]
fn a_database_goes_to_another_cluster_only_when_its_jobs_have_ended() {
    let pair = Pair::start("");
    let job = pair.submit("--wrap './gate job'");
    pair.await_gate("job");
    pair.controllers().into_iter().for_each(|pid| signal(pid, Signal::KILL));
    let other = Cluster::not_started();
    let store = format!("--store '{}'", pair.postgres.url());
    let up = format!("drover up --dir \"$CLUSTER\" {store}");
    wait_until("the dead controllers are off the roll", || {
        let ran = other.run(&up);
        assert_ne!(ran.status, 0);
        ran.stderr.contains("holds unfinished jobs of the cluster in")
    });

    pair.up("");
    pair.open_gate("job");
    assert_eq!(pair.finish(job, "State"), "COMPLETED");
    pair.output("drover down");
    other.up(&store);
    assert_eq!(other.finish(job, "State"), "COMPLETED");
}

#[test]
fn the_number_of_controllers_changes_under_a_running_job_but_the_store_does_not() {
    let pair = Pair::start("");
    let attached = pair.spawn("srun sh -c './gate job; echo bye'");
    pair.await_gate("job");
    let up = "drover up --dir \"$CLUSTER\" --store sqlite --controllers 1";
    pair.run(up).failed_saying("drover store copy");
    for count in [1, 3] {
        pair.up(&format!("--controllers {count}"));
        assert_eq!(pair.status()["standbys"].as_array().unwrap().len(), count - 1);
    }
    pair.kill(&["controller"]);
    pair.open_gate("job");
    assert_eq!(attached.wait().succeeded(), "bye");
}

#[test]
fn daemons_start_and_stop_while_the_database_is_down() {
    let pair = Pair::start("");
    let held = pair.submit("--hold --wrap true");
    let [leader, standby] = pair.controllers();
    pair.postgres.stop();
    [leader, standby].into_iter().for_each(|pid| signal(pid, Signal::KILL));
    wait_until("they have died", || pair.pid("controller").is_none());
    pair.run("drover up --dir \"$CLUSTER\"").failed_saying("waits for the database");
    pair.postgres.start_again();
    pair.await_state(held, "PENDING");

    pair.submit("--wrap './gate job'");
    pair.await_gate("job");
    pair.postgres.stop();
    let down = pair.run("drover down");
    assert!(down.status == 0 && down.stderr.contains("none is recorded as cancelled"), "{down:?}");
    assert_eq!(pair.processes(), []);
}
