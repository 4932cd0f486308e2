//! The page, in headless Chromium, on a cluster of hosts whose jobs have traffic between them.

use std::time::Duration;

use crate::harness::{Hosts, USER, lacks_hosts, lacks_program, source, wait_until};
use crate::traffic::install_talk;

const SAVER: &str = "#!/bin/sh
#SBATCH -N2 --checkpoint-signal=B:USR1
trap 'scontrol checkpoint complete' USR1
./talk udp n2 64 996
touch ready
while :; do sleep 0.2; done
";

#[test]
fn the_page_shows_nodes_jobs_traffic_and_checkpoints_and_keeps_text_as_text() {
    if lacks_hosts() || lacks_program("chromedriver") || lacks_program("python3") {
        return;
    }
    let hosts = Hosts::start("[rest]");
    install_talk(&hosts.files);
    hosts.files.write("saver.sh", SAVER);
    hosts.submit_as(USER, "-J saver saver.sh");
    wait_until("the job has sent", || hosts.files.path("ready").exists());
    hosts.output("head", "scontrol checkpoint create 1");
    let driver = source("tests/browser/run_page.py");
    let line = format!("python3 -B '{}' http://127.0.0.1:6820/", driver.display());
    let said = hosts.spawn_as(0, "head", &line).wait_for(Duration::from_secs(600)).succeeded();
    assert_eq!(said, "page: ok");
    hosts.output("head", "scancel 1");
    hosts.await_state(1, "CANCELLED");
}
