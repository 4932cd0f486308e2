//! What one user may and may not do to another, and who speaks for whom.

use crate::harness::{Cluster, EXTRA_GROUP, Hosts, OTHER_USER, USER, lacks_hosts, lacks_root};

fn submit_as(cluster: &Cluster, uid: u32, arguments: &str) -> String {
    cluster.run_as(uid, &format!("sbatch --parsable {arguments}")).succeeded()
}

#[test]
fn a_job_has_its_submitters_identity_and_limits_and_not_the_daemons() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let show = "sh -c 'id -u; id -G; ulimit -Sn; ulimit -Ss; umask; grep CapEff /proc/self/status'";
    let expected =
        format!("{USER}\n{USER} {EXTRA_GROUP}\n333\n4000\n0027\nCapEff:\t0000000000000000");
    for command in
        [format!("srun {show}"), format!("sbatch -Q --wait -o out --wrap \"{show}\" >&2; cat out")]
    {
        let line = format!("ulimit -Sn 333 -Ss 4000; umask 027; {command}");
        assert_eq!(hosts.run_as(USER, "login", &line).succeeded(), expected);
    }
    assert_eq!(hosts.output("login", "stat -c %u:%a out"), format!("{USER}:640"));

    hosts.stop_daemon("n1", rustix::process::Signal::TERM);
    hosts.start_as(0, "n1", "n1", "prlimit --nofile=555:2000 drover agent --config n1.toml");
    let own = "srun -w n1 --propagate=NONE sh -c 'ulimit -Sn'";
    assert_eq!(hosts.run_as(USER, "login", own).succeeded(), "555");
}

#[test]
fn no_user_can_touch_anothers_job_or_administer() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    let running = submit_as(&cluster, USER, "--wrap 'srun ./gate a'");
    let held = submit_as(&cluster, USER, "--hold --wrap true");
    cluster.await_gate("a");
    for command in [
        format!("scancel {running}"),
        format!("scancel {running}.0"),
        format!("scancel -s USR1 --full {running}"),
        format!("scontrol requeue {running}"),
        format!("scontrol notify {running} hello"),
        format!("scontrol update JobId={running} TimeLimit=1"),
        format!("scontrol update JobId={held} StdOut=/dev/null"),
        format!("scontrol release {held}"),
        format!("scontrol top {held}"),
        format!("scontrol write batch_script {running} -"),
        format!("srun --jobid={running} --overlap true"),
        format!("sstat -j {running}"),
        format!("sattach {running}.0"),
        format!("sbcast -j {running} gate copy"),
    ] {
        cluster.run_as(OTHER_USER, &command).failed_saying("belongs to");
    }
    cluster.run_as(OTHER_USER, &format!("scancel -u {USER}"));
    for command in [
        "scontrol update NodeName=n1 State=drain Reason=mine",
        "scontrol update PartitionName=main State=down",
        "scontrol reconfigure",
        &format!("scontrol suspend {running}"),
    ] {
        cluster.run_as(USER, command).failed_saying("only an administrator");
    }
    let seen = cluster.run_as(OTHER_USER, "squeue -h -S i -o %T").succeeded();
    assert_eq!(seen, "RUNNING\nPENDING");
    cluster.run_as(USER, &format!("scancel {held}")).succeeded();
    cluster.output(&format!("scancel {running}"));
    cluster.await_output("squeue -h", "");
}

#[test]
fn a_script_and_its_environment_are_hidden_from_other_users() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    // Spelled in halves, so that no command line holds what is searched for.
    let submit = "umask 077; a=hush; printf '#!/bin/sh\\n# %s\\nsrun ./gate a\\n' $a$a >job.sh
                  WORD=$a$a sbatch --parsable job.sh; rm job.sh";
    let job = cluster.run_as(USER, submit).succeeded();
    cluster.await_gate("a");
    let files = cluster.output("find $CLUSTER -type f");
    let search = format!(
        "a=hush; grep -lasf <(echo $a$a) {} /proc/[0-9]*/{{environ,cmdline}}
         {{ scontrol -d show job {job}; squeue --json; sacct -a --json; drover why {job}; }} | grep $a$a; true",
        files.replace('\n', " ")
    );
    let found = cluster.output(&search);
    assert!(
        ["slurm_script", "drover.db", "environ"].iter().all(|place| found.contains(place)),
        "{found}"
    );
    let leaks = cluster.run_as(OTHER_USER, &search).succeeded();
    assert_eq!(leaks, "");
    assert_eq!(cluster.output("find $CLUSTER -type f -perm /077 ! -path '*/commands/*'"), "");
}

#[test]
fn a_wrapped_script_and_exported_values_are_in_no_reply_to_other_users() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    let wrapped = "--export=ALL,A=hush --wrap 'srun --export=ALL,B=hush ./gate a # hush'";
    let job = submit_as(&cluster, USER, wrapped);
    cluster.await_gate("a");
    cluster.run_as(USER, "srun --export=ALL,C=hush true").succeeded();
    for query in [
        "squeue -t all --json".to_owned(),
        "squeue -s -O SubmitLine:200".to_owned(),
        "sacct -a --json".to_owned(),
        format!("sacct -aP -j {job}.0 -o SubmitLine"),
    ] {
        for (uid, may_see) in [(USER, true), (0, true), (OTHER_USER, false)] {
            let reply = cluster.run_as(uid, &query).succeeded();
            assert_eq!(reply.contains("hush"), may_see, "{query} as {uid}: {reply}");
        }
    }
}

#[test]
fn a_task_can_open_its_own_streams_and_terminal_by_name() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    let pipes = cluster.run_as(USER, "echo said | srun sh -c 'cat /dev/stdin >/dev/stdout'");
    assert_eq!(pipes.succeeded(), "said");
    let terminal = "script -qec \"srun --pty sh -c 'stat -Lc owner=%u /dev/stdout'\" /dev/null";
    let shown = cluster.run_as(USER, terminal).succeeded();
    assert!(shown.contains(&format!("owner={USER}")), "{shown}");
}

#[test]
fn a_hosts_state_is_private() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    hosts.submit_as(USER, "-w n1 --wrap './gate a'");
    hosts.files.await_gate("a");
    for host in ["head", "login", "n1"] {
        let files = "find /var/lib/drover /run/drover -type f ! -path '*/bin/*'";
        assert_ne!(hosts.output(host, files), "");
        assert_eq!(hosts.output(host, &format!("{files} -perm /077")), "");
        assert_eq!(hosts.output(host, "find /var/lib/drover /run/drover -type d -perm /022"), "");
    }
}

#[test]
fn paths_are_opened_as_the_user() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    cluster.output(
        "mkdir -m 700 vault; echo treasure >vault/file; echo treasure >roots; chmod 600 roots",
    );
    cluster.run_as(USER, "ln -s roots link").succeeded();
    let options = [
        "-o roots",
        "-e roots",
        "-o link",
        "-i roots",
        "-o vault/new",
        "-o vault/deep/new",
        "-D vault",
    ];
    for option in options {
        for command in
            [format!("sbatch --wait {option} --wrap cat"), format!("srun -N2 {option} cat")]
        {
            let ran = cluster.run_as(USER, &command);
            assert!(ran.status != 0 && !ran.stdout.contains("treasure"), "{ran:#?}");
        }
    }
    assert_eq!(
        cluster.output("cat roots; ls vault; grep -rl treasure . | sort"),
        "treasure\nfile\n./roots\n./vault/file"
    );
}

#[test]
fn an_ordinary_users_cluster_serves_nobody_else() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::personal();
    let door = cluster.output("drover srun printenv DROVER_SOCKET");
    let submit = format!("DROVER_SOCKET={door} drover sbatch --wrap true");
    cluster.run_as(OTHER_USER, &submit).failed_saying("serves another user");
    cluster.run_as(0, &submit).failed_saying("serves no other user");
}

#[test]
fn a_compute_node_speaks_only_for_users_with_a_job_on_it() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let job = hosts.submit_as(USER, "-w n1 --wrap './gate a'");
    hosts.files.await_gate("a");
    for (uid, host) in [(USER, "n2"), (OTHER_USER, "n1"), (0, "n1")] {
        for command in ["sbatch --wrap true".to_owned(), format!("scancel {job}")] {
            hosts.run_as(uid, host, &command).failed_saying("speaks only for users who have a job");
        }
        assert_eq!(
            hosts.run_as(uid, host, "squeue -h -o %i; sinfo -h -o %D | wc -l").succeeded(),
            format!("{job}\n1")
        );
    }
    assert_eq!(hosts.run_as(USER, "n1", "srun -w n2 uname -n").succeeded(), "n2");
    for host in ["login", "head"] {
        hosts.run_as(OTHER_USER, host, "srun true").succeeded();
        hosts.output(host, "scontrol update NodeName=n2 Comment=seen");
    }
    hosts.files.open_gate("a");
    hosts.await_state(job, "COMPLETED");
    hosts.run_as(USER, "n1", "sbatch --wrap true").failed_saying("speaks only");
}

#[test]
fn a_compute_node_never_speaks_for_an_administrator() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start(&format!("administrators = [{OTHER_USER}]"));
    let users = hosts.submit_as(USER, "-w n1 --wrap './gate a'");
    for uid in [0, OTHER_USER] {
        let here = hosts.submit_as(uid, &format!("-w n1 --wrap 'srun ./gate here{uid}'"));
        let there = hosts.submit_as(uid, &format!("-w n2 --wrap './gate there{uid}'"));
        hosts.files.await_gate(&format!("here{uid}"));
        hosts.files.await_gate(&format!("there{uid}"));
        for command in [
            "sbatch --wrap true".to_owned(),
            "srun true".to_owned(),
            "scontrol update NodeName=n2 State=drain Reason=mine".to_owned(),
            "scontrol reconfigure".to_owned(),
            "drover token --role login".to_owned(),
            "drover revoke n2".to_owned(),
            format!("scancel {there}"),
            format!("scancel -u {uid}"),
            format!("srun --jobid={there} --overlap true"),
            format!("scontrol write batch_script {there} -"),
            format!("sbcast -j {there} gate copy"),
            format!("drover net {there}"),
            format!("scontrol update JobId={here} StdOut=/dev/null"),
        ] {
            hosts.run_as(uid, "n1", &command).failed_saying("on compute node n1 an administrator");
        }
        hosts.run_as(uid, "n1", &format!("scancel {users}")).failed_saying("belongs to");
        let step = format!("srun --jobid={here} --overlap uname -n");
        assert_eq!(hosts.run_as(uid, "n1", &step).succeeded(), "n1");
        hosts.run_as(uid, "n1", &format!("drover net {here} && drover switch")).succeeded();
        hosts.run_as(uid, "n1", &format!("sbcast -j {here} gate /dev/shm/{uid}")).succeeded();
        hosts.run_as(uid, "n1", &format!("scancel {here}")).succeeded();
        hosts.await_state(here, "CANCELLED");
    }
}
