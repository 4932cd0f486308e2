//! The cluster that the first command starts, and when it must not.

use crate::harness::{Cluster, lacks_namespaces, source, wait_until};

fn host_node(cluster: &Cluster) -> String {
    cluster.output("uname -n | cut -d. -f1")
}

#[test]
fn the_first_command_runs_the_example_with_no_root_and_no_setup() {
    let cluster = Cluster::personal();
    cluster.write("hello.sbatch", std::fs::read(source("examples/hello.sbatch")).unwrap());
    // The substitution ends only if no daemon has kept the pipe, under either number.
    let first = cluster.run(r#"said=$(drover sbatch --wait hello.sbatch 7>&1) && echo "$said""#);
    assert_eq!(first.stderr.lines().count(), 1, "{first:?}");
    assert!(first.stderr.contains("started a personal cluster"), "{first:?}");
    assert_eq!(first.succeeded(), "Submitted batch job 1");
    assert_eq!(
        cluster.read("slurm-1.out"),
        format!("Hello from job 1 on {}\n", host_node(&cluster))
    );

    let second = cluster.run("drover sacct -nXP -o JobName,State");
    assert_eq!((&*second.stdout, &*second.stderr), ("hello|COMPLETED\n", ""));
    assert_eq!(cluster.output(r#"stat -c %a ~/.local/state/drover/"$(uname -n)""#), "700");
}

#[test]
fn first_commands_that_race_share_one_cluster() {
    let cluster = Cluster::personal();
    let racers: Vec<_> =
        (0..8).map(|_| cluster.spawn("drover sbatch --parsable --hold --wrap true")).collect();
    let ran: Vec<_> = racers.into_iter().map(|racer| racer.wait()).collect();
    assert_eq!(ran.iter().filter(|ran| !ran.stderr.is_empty()).count(), 1, "{ran:?}");
    let mut ids: Vec<String> = ran.into_iter().map(|ran| ran.succeeded()).collect();
    ids.sort();
    assert_eq!(ids.concat(), "12345678");
}

#[test]
fn the_next_command_restarts_whatever_crashed() {
    let cluster = Cluster::personal();
    let job = cluster.submit("--hold --wrap true");
    let node = host_node(&cluster);
    for dead in [&["controller", &node][..], &[&node]] {
        cluster.kill(dead);
        wait_until("they are dead", || dead.iter().all(|daemon| cluster.pid(daemon).is_none()));
        let next = cluster.run(r#"eval "$(drover env)" && squeue -h -o %i && srun echo ran"#);
        assert!(next.stderr.contains("restarted your personal cluster"), "{next:?}");
        assert_eq!(next.succeeded(), format!("{job}\nran"));
    }
}

#[test]
fn nothing_is_started_inside_a_job_or_for_a_named_socket() {
    let cluster = Cluster::personal();
    cluster.run("SLURM_JOB_ID=7 drover squeue").failed_saying("inside a job");
    cluster.run("DROVER_SOCKET=$PWD/absent.sock drover squeue").failed_saying("absent.sock");
    assert_eq!(cluster.output("ls -A ~"), "");
}

#[test]
fn nothing_is_started_where_a_sites_cluster_is_unreachable() {
    if lacks_namespaces() {
        return;
    }
    let cluster = Cluster::personal();
    let line = "unshare --mount sh -c 'mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /etc &&
        mkdir /etc/drover && : >/etc/drover/drover.toml && drover squeue'";
    cluster.run_as(0, line).failed_saying("/run/drover/door.sock");
    assert_eq!(cluster.output("ls -A ~"), "");
}

#[test]
fn hosts_that_share_a_home_never_share_a_store() {
    if lacks_namespaces() {
        return;
    }
    let cluster = Cluster::not_started();
    let on = |host: &str, line: &str| {
        let name = format!("echo {host} >/proc/sys/kernel/hostname");
        cluster.run(&format!("unset DROVER_SOCKET; unshare --uts bash -c '{name} && {line}'"))
    };
    let first_job = "trap \"drover down\" EXIT; drover srun printenv SLURM_JOB_ID SLURMD_NODENAME";
    assert_eq!(on("east", first_job).succeeded(), "1\neast");
    assert_eq!(on("west", first_job).succeeded(), "1\nwest");

    cluster.up("--nodes 1");
    on("west", "drover up --dir $CLUSTER").failed_saying("in use on the host");
    on("west", "drover down --dir $CLUSTER").failed_saying("in use on the host");
    assert_eq!(cluster.output("srun echo unharmed"), "unharmed");
}

#[test]
fn agents_run_in_a_delegated_scope_where_a_user_manager_offers_one() {
    let cluster = Cluster::personal();
    let stand_in = "#!/bin/sh\necho \"$*\" >>\"$XDG_RUNTIME_DIR/calls\"\n\
                    until [ \"$1\" = -- ]; do shift; done; shift; exec \"$@\"\n";
    cluster.script("systemd-run", stand_in);
    cluster.output("mkdir systemd && touch systemd/private");
    assert_eq!(cluster.output("XDG_RUNTIME_DIR=$PWD PATH=$PWD:$PATH drover srun echo ran"), "ran");
    let calls = cluster.read("calls");
    let agent = calls.lines().last().unwrap();
    assert!(agent.contains("--user --scope") && agent.contains("Delegate=yes"), "{calls}");
    assert!(agent.contains("drover agent") && !calls.contains("drover controller"), "{calls}");
}
