//! Reading the configuration again without a restart.

use rustix::process::Signal;

use crate::harness::{Cluster, Hosts, USER, lacks_hosts, lacks_root, signal, wait_until};

const TWO: &str = "[[partition]]\nname = 'main'\n[[partition]]\nname = 'extra'\n";

#[test]
fn a_private_cluster_reads_its_file_again() {
    let cluster = Cluster::configured("");
    let controller = cluster.pid("controller").unwrap();
    cluster.write("drover.toml", TWO);
    cluster.output("scontrol reconfigure");
    assert_eq!(cluster.output("sinfo -h -o %P"), "main*\nextra");

    cluster.write("drover.toml", "name = 'other'\nkill_wiat = 1\n");
    cluster.run("scontrol reconfigure").failed_saying("drover.toml: line 2");
    assert_eq!(cluster.output("sinfo -h -o %P"), "main*\nextra");

    let running = cluster.submit("-p extra -N4 --exclusive --wrap './gate a'");
    let waiting = cluster.submit("-p extra --wrap true");
    cluster.await_gate("a");
    cluster.write("drover.toml", "[[partition]]\nname = 'only'\n");
    for daemon in ["n1", "controller"] {
        signal(cluster.pid(daemon).unwrap(), Signal::HUP);
    }
    cluster.await_output("sinfo -h -o %P", "only*");
    cluster.open_gate("a");
    assert_eq!(cluster.finish(running, "State"), "COMPLETED");
    cluster.output(&format!("scontrol update JobId={waiting} Partition=only"));
    assert_eq!(cluster.finish(waiting, "State"), "COMPLETED");
    assert_eq!(cluster.pid("controller"), Some(controller));
    assert!(cluster.pid("n1").is_some());

    cluster.output("rm drover.toml && drover down && drover up && scontrol reconfigure");
    assert_eq!(cluster.output("sinfo -h -o %P"), "only*");
}

#[test]
fn another_users_file_in_the_place_of_the_configuration_is_not_read() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::configured("");
    cluster.output("rm drover.toml");
    cluster.run_as(USER, &format!("echo 'administrators = [{USER}]' >drover.toml")).succeeded();
    cluster.run("scontrol reconfigure").failed_saying(&format!("belongs to uid {USER}"));
    cluster.run_as(USER, "scontrol reconfigure").failed_saying("only an administrator");
}

#[test]
fn a_reload_reaches_every_host_and_a_mistake_reaches_none() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("name = 'before'");
    let names = "srun -N2 printenv SLURM_CLUSTER_NAME";
    hosts.configure(&format!("name = 'after'\n{TWO}"));
    hosts.output("login", "scontrol reconfigure");
    assert_eq!(hosts.output("login", names), "after\nafter");

    hosts.configure("name = 'never'\n\nmin_job_age = 'soon'");
    hosts.run("login", "scontrol reconfigure").failed_saying("head.toml: line 4");
    hosts.signal("head", Signal::HUP);
    wait_until("the log has both", || hosts.log("head").matches("line 4").count() == 2);
    hosts.configure("name = 'never'\nrun_dir = '/run/elsewhere'");
    hosts.run("login", "scontrol reconfigure").failed_saying("line 3: run_dir");
    assert_eq!(hosts.output("login", "sinfo -h -o %P"), "main*\nextra");

    hosts.configure("name = 'last'");
    ["login", "n1", "head"].into_iter().for_each(|host| hosts.signal(host, Signal::HUP));
    hosts.await_output("login", names, "last\nlast");
}
