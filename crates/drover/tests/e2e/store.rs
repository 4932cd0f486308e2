//! Moving a cluster between stores, backups, the views and retention.

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Cluster, Hosts, Postgres, PostgresOptions, lacks_hosts};
use crate::rest::{Served, token_in};

const SHAPE: &str = "--nodes 2 --cpus 2 --memory 2000";
const RECORDS: &str = "drover sacct -nP -S now-1day -o JobID,JobName,Account,State,ExitCode,Start
    drover sacctmgr -nP show account format=account";

/// An account, job 1 that failed, job 2 that is held, and job 3 that runs until its gate opens.
fn fill(cluster: &Cluster) {
    cluster.output("drover sacctmgr -i add account physics");
    let failed = cluster.submit("-J failed --wrap 'srun true; exit 3'");
    assert_eq!(cluster.finish(failed, "State"), "FAILED");
    cluster.submit("--hold -o held.out --wrap 'echo ran'");
    cluster.submit("--wrap './gate long; exit 5'");
    cluster.await_gate("long");
}

fn stop_controller(cluster: &Cluster) {
    let pid = cluster.pid("controller").unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
    cluster.await_exit(&[pid]);
}

#[track_caller]
fn assert_held_job_runs(cluster: &Cluster) {
    cluster.output("drover scontrol release 2");
    assert_eq!(cluster.finish(2, "State"), "COMPLETED");
    assert_eq!(cluster.read("held.out"), "ran\n");
}

#[test]
fn a_cluster_moves_to_postgresql_and_back_with_its_queue_and_running_jobs() {
    let server = Postgres::start();
    let (cluster, url) = (Cluster::start_with(SHAPE), server.url());
    fill(&cluster);
    let before = cluster.output(RECORDS);
    let there = format!("drover store copy --to '{url}'");
    cluster.run(&there).failed_saying("is in use");
    stop_controller(&cluster);
    cluster.output(&there);
    cluster.run(&there).failed_saying("already holds a cluster");
    cluster.run("drover up --dir \"$CLUSTER\"").failed_saying("the cluster has moved");
    cluster.up(&format!("--store '{url}'"));
    assert_eq!(cluster.output(RECORDS), before);
    assert_eq!(cluster.finish(cluster.submit("--wrap true"), "JobID"), "4");
    assert_eq!(
        server.sql("SELECT job_id, state, exit_code FROM job_history ORDER BY job_id"),
        "1|FAILED|3\n2|PENDING|\n3|RUNNING|\n4|COMPLETED|0"
    );
    let steps = "SELECT step_id, exit_code FROM step_history WHERE job_id = 1 ORDER BY step_id";
    assert_eq!(server.sql(steps), "0|0\nbatch|3");

    let (before, back) = (cluster.output(RECORDS), "drover store copy --to sqlite");
    cluster.run(back).failed_saying("is in use");
    stop_controller(&cluster);
    cluster.run(back).failed_saying("already holds a cluster");
    cluster.output(&format!("rm \"$CLUSTER\"/controller/drover.db* && {back}"));
    cluster.run("drover up --dir \"$CLUSTER\"").failed_saying("the cluster has moved");
    server.stop();
    cluster.up("--store sqlite");
    assert_eq!(cluster.output(RECORDS), before);
    cluster.open_gate("long");
    assert_eq!(cluster.finish(3, "State,ExitCode"), "FAILED|5:0");
    assert_held_job_runs(&cluster);
    assert_eq!(cluster.submit("--wrap true"), 5);
}

#[test]
fn tokens_revocations_repeated_submits_and_listeners_outlast_a_move() {
    let (server, served) = (Postgres::start(), Served::start());
    let cluster = &served.cluster;
    cluster.output("drover scontrol token revoke");
    let token = token_in(cluster.run("drover scontrol token"));
    let body = serde_json::json!({"script": "#!/bin/sh\ntrue", "options": ["--hold"]});
    let submit = || served.post(&token, "/v1/jobs", &body, "-H 'Idempotency-Key: one'");
    let first = submit();
    assert_eq!(first.0, 201);
    cluster.submit("--wrap './gate job; exit 5'");
    cluster.await_gate("job");
    let _listener = cluster.spawn("exec drover events >events 2>&1");
    cluster.await_text("events", "listening");

    stop_controller(cluster);
    cluster.open_gate("job");
    cluster.output(&format!("drover store copy --to '{}'", server.url()));
    cluster.up(&format!("--store '{}'", server.url()));
    assert_eq!(submit(), first);
    assert_eq!(served.fetch(&served.token, "/v1/jobs", "").0, 401);
    cluster.await_text("events", " 2 FAILED");
}

#[test]
fn a_cluster_of_hosts_moves_without_its_nodes_joining_again() {
    if lacks_hosts() {
        return;
    }
    let server = Postgres::start();
    let (hosts, url) = (Hosts::start(""), server.url().replace('@', ":Secret@"));
    let job = hosts.submit_as(0, "-N2 --wrap 'srun -N1 -n1 ./gate long'");
    hosts.files.await_gate("long");
    hosts.output("head", "drover store backup backup");
    hosts.stop_daemon("head", Signal::TERM);
    hosts.output("head", &format!("drover store copy --config head.toml --to '{url}'"));
    hosts.configure(&format!("store = '{url}'"));
    hosts.output("head", "chmod 644 head.toml");
    hosts.start_daemon("head");
    hosts.await_output("head", "drover credentials | grep -c connected", "3");
    hosts.files.open_gate("long");
    hosts.await_state(job, "COMPLETED");
    assert_eq!(server.sql("SELECT state, node_list FROM job_history"), "COMPLETED|n[1-2]");
    let log = hosts.log("head");
    assert!(log.contains("may read the database's password") && !log.contains("Secret"), "{log}");
}

/// Backs up a running cluster that has these options, and restores it as another.
fn back_up_and_restore(options: &str) {
    let cluster = Cluster::start_with(&format!("{SHAPE} {options}"));
    fill(&cluster);
    cluster.open_gate("long");
    cluster.finish(3, "State");
    cluster.output("mkdir kept && umask 0 && drover store backup kept/backup");
    assert_eq!(cluster.output("ls -A kept; stat -c %a kept/backup"), "backup\n600");
    cluster.run("drover store backup kept/backup").failed_saying("is there already");
    let before = cluster.output(RECORDS);
    cluster.submit("--wrap true");

    let restored = Cluster::not_started();
    let backup = cluster.path("kept/backup");
    restored.output(&format!("drover store copy --dir \"$CLUSTER\" --from {}", backup.display()));
    restored.up(SHAPE);
    assert_eq!(restored.output(RECORDS), before);
    restored.output("drover scontrol release 2");
    assert_eq!(restored.finish(2, "State"), "COMPLETED");
    assert_eq!(cluster.read("held.out"), "ran\n");
}

#[test]
fn a_backup_of_a_running_cluster_on_sqlite_restores() {
    back_up_and_restore("");
}

#[test]
fn a_backup_of_a_running_cluster_on_postgresql_restores() {
    let server = Postgres::start();
    back_up_and_restore(&format!("--store '{}'", server.url()));
}

#[test]
fn old_history_goes_and_its_ids_are_not_given_again() {
    let cluster = Cluster::configured("min_job_age = '1s'\n");
    let held = cluster.submit("--hold --wrap true");
    let last = cluster.submit("--wrap true");
    assert_eq!(cluster.finish(last, "State"), "COMPLETED");
    cluster.write("drover.toml", "min_job_age = '1s'\nkeep_history = '1s'\n");
    cluster.output("drover scontrol reconfigure");
    cluster.await_output("drover sacct -nP -S now-1day -o JobID", &held.to_string());
    stop_controller(&cluster);
    cluster.up("");
    assert_eq!(cluster.submit("--wrap true"), last + 1);
}

#[test]
fn the_setting_selects_postgresql_and_its_password_shows_nowhere() {
    let server =
        Postgres::start_with(PostgresOptions { listen: Some("127.0.0.1"), ..Default::default() });
    server.sql("ALTER ROLE drover PASSWORD 'Secret'");
    server.write("pg_hba.conf", "local all all trust\nhost all all all scram-sha-256\n");
    server.stop();
    server.start_again();
    let url = server.url().replace('@', ":Secret@");
    let cluster = Cluster::configured(&format!("store = '{url}'\n"));
    assert_eq!(cluster.finish(cluster.submit("--wrap true"), "State"), "COMPLETED");
    assert_eq!(server.sql("SELECT state FROM job_history"), "COMPLETED");
    let wrong = url.replace("Secret", "Secret2");
    let said = cluster.output(&format!(
        "exec 2>&1; drover status; drover status --json; drover scontrol show config; drover doctor
         drover up; drover store backup backup; drover store backup --from {wrong} other
         drover store copy --from backup --to {wrong}; drover store copy --to {}
         drover store copy --from backup --to 'dbname=other password=Secret'
         cat \"$CLUSTER\"/{{controller,nodes/*}}/daemon.log",
        url.replace("://", ":/")
    ));
    assert!(said.contains("password authentication failed") && !said.contains("Secret"), "{said}");
    assert!(cluster.processes().iter().all(|(_, line)| !line.contains("Secret")));
    let open_files = "find \"$CLUSTER\" -type f -perm /044 -size -1000k -exec grep -l Secret {} +";
    assert_eq!(cluster.run(open_files).stdout, "");
}
