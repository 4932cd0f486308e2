//! Tokens and certificates: who gets in, who stays in, and who is put out.

use rustix::process::Signal;

use crate::harness::{Hosts, USER, lacks_hosts, wait_until};

fn expiry(hosts: &Hosts, node: &str) -> i64 {
    let all = hosts.run("head", "drover credentials --json").json();
    let mut nodes = all["nodes"].as_array().unwrap().iter();
    nodes.find(|entry| entry["name"] == node).unwrap()["expires"].as_i64().unwrap()
}

fn await_time(seconds: i64) {
    wait_until("that time has passed", || drover_trust::now().seconds() > seconds);
}

#[test]
fn only_a_live_token_of_this_cluster_admits_a_host() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::with_controller("");
    let brief = hosts.token("--valid 1s");
    await_time(drover_trust::now().seconds() + 1);
    hosts.join("n1", &brief).failed_saying("has expired");

    let token = hosts.token("--uses 2");
    hosts.join("n1", &token[..token.len() - 1]).failed_saying("not a whole join token");
    let altered = |change: fn(&mut drover_trust::Token)| {
        let mut token = token.parse().unwrap();
        change(&mut token);
        hosts.join("n1", &token.to_string())
    };
    altered(|token| token.secret.0.0[0] ^= 1).failed_saying("not one of this cluster's");
    altered(|token| token.directions.pin.0[0] ^= 1).failed_saying("another cluster");

    hosts.join("n1", &token).succeeded();
    hosts.join("n2", &format!("--name n1 {token}")).failed_saying("already a compute node n1");
    hosts.join("n2", &format!("--name ../n {token}")).failed_saying("cannot name a node");
    hosts.join("n2", &token).succeeded();
    hosts.stop_daemon("head", Signal::KILL);
    hosts.start_daemon("head");
    hosts.await_output("head", "drover credentials | grep -c away", "2");
    hosts.join("spare", &token).failed_saying("used up");

    let withdrawn = hosts.token("");
    hosts.output("head", "drover revoke --tokens");
    hosts.join("spare", &withdrawn).failed_saying("withdrawn");
    for command in ["token", "credentials", "revoke n1", "remove n1"] {
        hosts.run_as(USER, "head", &format!("drover {command}")).failed_saying("administrator");
    }
}

#[test]
fn certificates_renew_under_a_running_job_and_one_that_lapsed_is_refused() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("certificate_lifetime = '20s'");
    let attached = hosts.spawn_as(USER, "login", "srun -w n1 sh -c './gate a; echo done'");
    hosts.files.await_gate("a");
    hosts.stop_daemon("n2", Signal::TERM);
    // The controller's first certificate is older than these, and lasts as long.
    await_time(["login", "n1", "n2"].map(|node| expiry(&hosts, node)).into_iter().max().unwrap());

    assert_eq!(hosts.output("login", "srun -w n1 uname -n"), "n1");
    hosts.stop_daemon("n1", Signal::KILL);
    hosts.start_daemon("n1");
    hosts.files.open_gate("a");
    assert_eq!(attached.wait().succeeded(), "done");

    hosts.start_daemon("n2");
    hosts.files.await_text("n2.log", "certificate has expired");
    assert!(hosts.output("head", "drover credentials | grep n2").contains("expired"));
}

#[test]
fn a_revoked_host_is_out_at_once_and_for_good() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    hosts.run("head", "drover revoke n2 n9").failed_saying("n9");
    hosts.output("head", "drover revoke n2,login");
    for host in ["n2", "login"] {
        hosts.await_exit(host);
        assert!(hosts.log(host).contains("revoked"), "{}", hosts.log(host));
    }
    hosts.stop_daemon("head", Signal::KILL);
    hosts.start_daemon("head");
    hosts.run("n2", "drover agent --config n2.toml").failed_saying("revoked");
    assert_eq!(hosts.output("head", "srun uname -n"), "n1");

    hosts.join("spare", &format!("--name n2 {}", hosts.token(""))).succeeded();
    hosts.start_daemon("spare");
    assert_eq!(hosts.output("head", "srun -w n2 uname -n"), "spare");
    hosts.run("n2", "drover agent --config n2.toml").failed_saying("revoked");
}

#[test]
fn a_node_is_removed_only_when_it_has_no_job() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let job = hosts.submit_as(USER, "-w n2 --wrap './gate a'");
    hosts.files.await_gate("a");
    hosts.run("head", "drover remove n2").failed_saying(&format!("job {job} is on n2"));
    hosts.files.open_gate("a");
    hosts.await_state(job, "COMPLETED");
    hosts.output("head", "drover remove n2");
    hosts.await_exit("n2");
    assert_eq!(hosts.output("head", "sinfo -h -o %N"), "n1");
    hosts.stop_daemon("head", Signal::KILL);
    hosts.start_daemon("head");
    hosts.await_output("head", "sinfo -h -o %N", "n1");
    assert_eq!(hosts.output("head", &format!("sacct -nXP -j {job} -o NodeList")), "n2");
}

#[test]
fn a_token_can_be_asked_for_in_the_instant_that_the_controller_starts() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::bare();
    hosts.configure("");
    let line = "drover token & drover controller --config head.toml & controller=$!
        wait %1; status=$?; kill $controller; wait; exit $status";
    assert!(hosts.output("head", line).parse::<drover_trust::Token>().is_ok());
}
