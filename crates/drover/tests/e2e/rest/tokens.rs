//! Who gets a token, what it allows, and when it stops.

use drover_model::User;
use drover_wire::call::Request;
use serde_json::json;

use super::{Served, assert_refused, token_in};
use crate::harness::{
    Cluster, Hosts, OTHER_USER, Postgres, USER, lacks_hosts, lacks_root, wait_until,
};

#[test]
fn a_token_has_its_users_identity_and_rights_and_no_more() {
    if lacks_root() {
        return;
    }
    let served = Served::start();
    let cluster = &served.cluster;
    let token = token_in(cluster.run_as(USER, "scontrol token"));
    let roots = cluster.submit("-H --checkpoint-signal=USR1 --wrap true");
    for (tail, method) in [("", "DELETE"), ("/checkpoints", "POST"), ("/traffic", "GET")] {
        let answer =
            served.ask(&token, &format!("/v1/jobs/{roots}{tail}"), &format!("-X {method}"));
        assert_refused(answer, 403, "belongs to root");
    }
    let job = |options: &[&str]| {
        let (script, directory) = ("#!/bin/sh\nid -u; id -G", cluster.path(""));
        let body = json!({"script": script, "options": options, "working_directory": directory});
        served.post(&token, "/v1/jobs", &body, "")
    };
    assert_refused(job(&["--priority=5"]), 403, "administrator");
    assert_eq!(cluster.finish(&job(&["-o", "id"]).1["job_id"], "State"), "COMPLETED");
    let groups = cluster.output(&format!("id -G {USER}"));
    assert_eq!(cluster.read("id"), format!("{USER}\n{groups}\n"));
    cluster.output("mkdir -m 700 private");
    assert_eq!(cluster.finish(&job(&["-o", "private/id"]).1["job_id"], "State"), "FAILED");
    assert_eq!(cluster.output("ls private"), "");

    for command in ["scontrol token username=root", "scontrol token revoke username=0"] {
        cluster.run_as(USER, command).failed_saying("only an administrator");
    }
    let given = token_in(cluster.run(&format!("scontrol token UserName={USER}")));
    let name = cluster.output(&format!("id -un {USER}"));
    assert_eq!(served.ask(&given, "/v1/cluster", "").1["user"], name);
    let unknown = token_in(cluster.run_as(OTHER_USER, "scontrol token"));
    assert_refused(served.ask(&unknown, "/v1/cluster", ""), 401, "no account");
}

#[test]
fn only_the_daemons_own_user_may_call_in_anothers_name() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    let client = drover_client::Client::at(cluster.directory().join("door.sock"));
    let client = client.on_behalf_of(User::default());
    client.call(Request::Reconfigure).unwrap();
    let as_user = std::thread::spawn(move || {
        let uid = rustix::process::Uid::from_raw(USER);
        rustix::thread::set_thread_res_uid(uid, uid, uid).unwrap();
        client.call(Request::Reconfigure).unwrap_err().to_string()
    });
    assert!(as_user.join().unwrap().contains("only the daemon's own user"));
}

#[test]
fn a_token_outlasts_a_restart_until_it_expires_or_is_revoked() {
    let served = Served::start();
    let cluster = &served.cluster;
    let ask = |token: &str| served.ask(token, "/v1/cluster", "");
    let restart = || {
        cluster.kill(&["controller"]);
        cluster.up("");
    };
    let brief = token_in(cluster.run("scontrol token lifespan=1"));
    restart();
    assert_eq!(ask(&served.token).0, 200);
    wait_until("the token expires", || ask(&brief).0 != 200);
    assert_refused(ask(&brief), 401, "expired");

    cluster.output("scontrol token revoke");
    let fresh = token_in(cluster.run("scontrol token lifespan=12h"));
    restart();
    assert_refused(ask(&served.token), 401, "revoked");
    let slurms_way = format!("-H 'X-SLURM-USER-TOKEN: {fresh}'");
    assert_eq!(served.ask("", "/v1/cluster", &slurms_way).0, 200);

    let foreign = token_in(Cluster::start_with("--nodes 1").run("scontrol token"));
    assert_refused(ask(&foreign), 401, "not this cluster's");
    for lifespan in ["0", "infinite", "400d", "-1"] {
        cluster.run(&format!("scontrol token lifespan={lifespan}")).failed_saying("lifespan");
    }
}

#[test]
fn a_token_a_revocation_and_an_idempotency_key_outlast_a_failover() {
    let postgres = Postgres::start();
    let options = format!("--controllers 2 --store '{}'", postgres.url());
    let served = Served::on(Cluster::not_started(), "", &options);
    let body = json!({"script": "#!/bin/sh\ntrue", "options": ["--hold"]});
    let token = token_in(served.cluster.run("scontrol token revoke; scontrol token"));
    let submit = || served.post(&token, "/v1/jobs", &body, "-H 'Idempotency-Key: one'");
    let first = submit();
    assert_eq!(first.0, 201);
    let leader = served.cluster.pid("controller");
    served.cluster.kill(&["controller"]);
    served.cluster.await_output("squeue -h -o %i", "1");
    assert_ne!(served.cluster.pid("controller"), leader);
    wait_until("the new leader listens", || std::net::TcpStream::connect(&served.address).is_ok());
    assert_eq!(submit(), first);
    assert_refused(served.ask(&served.token, "/v1/cluster", ""), 401, "revoked");
}

#[test]
fn a_login_node_gives_tokens_and_a_compute_node_does_not() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    token_in(hosts.run_as(USER, "login", "scontrol token"));
    hosts.run_as(USER, "login", "srun scontrol token").failed_saying("handles no tokens");
}
