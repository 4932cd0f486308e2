//! `drover import`, on the site in `tests/import`.

use std::fs::read_to_string;

use crate::harness::{Cluster, source};

fn with_site() -> Cluster {
    let cluster = Cluster::not_started();
    cluster.output(&format!("cp -r '{}'/* .", source("tests/import/site").display()));
    cluster
}

fn expected(name: &str) -> String {
    read_to_string(source("tests/import").join(name)).unwrap()
}

#[test]
fn a_site_is_carried_over_and_the_rest_is_listed_without_its_secrets() {
    let ran = with_site().run("drover import slurm.conf");
    assert_eq!((ran.status, &ran.stdout), (0, &expected("drover.toml")));
    assert_eq!(ran.stderr, expected("report.txt"));
    assert!(!(ran.stdout + &ran.stderr).contains("hunter2"));
}

#[test]
fn the_imported_site_runs_jobs_as_it_was_described() {
    let cluster = with_site();
    cluster.output("drover import . >drover.toml");
    cluster.up("--nodes 4 --cpus 4 --memory 4000 --config drover.toml");
    assert_eq!(
        cluster.output("sinfo -h -o '%P %l %N' | sort"),
        "batch* 2-00:00:00 n[1-2]\ngpu 2-00:00:00 n[3-4]\nscavenge infinite n[1-4]"
    );
    let job = cluster.submit("-p gpu --gres=gpu:v100:1 -L matlab --wrap true");
    assert_eq!(cluster.finish(job, "State,NodeList,Cluster"), "COMPLETED|n4|lab");
}

#[test]
fn what_a_site_leaves_unsaid_means_what_it_means_to_slurm() {
    let cluster = Cluster::not_started();
    cluster.write("slurm.conf", "NodeName=a CPUs=1\n\nNodeName=b CPUs=2\n");
    cluster.write("topology.conf", "SwitchName=unused Nodes=a,b\n");
    let ran = cluster.run("drover import slurm.conf");
    let first_come = "[priority]\nage = 0\nfair_share = 0\nsize = 0\npartition = 0\nqos = 0\n";
    assert!(ran.stdout.contains(first_come) && !ran.stdout.contains("[[switch]]"), "{ran:?}");
    assert!(ran.stderr.contains("slurm.conf:1-3: CPUs: each agent"), "{ran:?}");
    assert!(ran.stderr.contains("topology.conf:1: SwitchName, Nodes: Slurm does not use"));
}

#[test]
fn what_changes_behaviour_is_listed_as_mattering() {
    let cluster = Cluster::not_started();
    for (line, words) in [
        ("AccountingStoragePass=hunter2 DefMemPerCPU=2048", "what follows a password is not read"),
        ("SlurmctldHost=head1,head2", "a standby needs"),
        ("Prolog=/bin/true", "script_timeout"),
        ("EpilogTimeout=3600", "script_timeout"),
        ("HealthCheckProgram=/bin/true", "does not repeat it"),
        ("TaskPlugin=task/none", "more memory than it asked for"),
        ("NodeName=a State=FUTURE", "as soon as it has joined"),
    ] {
        cluster.write("slurm.conf", format!("ClusterName=a\n{line}\n"));
        let said = cluster.run("drover import slurm.conf").stderr;
        let matters = said.split_once("look at each").unwrap_or_default().1;
        assert!(matters.contains(words) && !said.contains("hunter2"), "{line}: {said}");
    }
}

#[test]
fn files_as_other_editors_save_them_give_the_same_result() {
    let cluster = with_site();
    cluster.output(r"sed -i -e '1s/^/\xef\xbb\xbf/; s/ /\t\xc2\xa0/g; s/$/ \r/' *.conf */*.conf");
    cluster.output("mkdir 'a [copy]'; mv slurm.conf x; mv x *.conf conf.d lab 'a [copy]'");
    assert_eq!(cluster.run("drover import 'a [copy]/x'").stdout, expected("drover.toml"));
}

#[test]
fn what_slurm_would_refuse_is_refused_with_its_line_and_no_output() {
    let cluster = Cluster::not_started();
    cluster.write("back.conf", "\nInclude ./slurm.conf\n");
    for (line, complaint) in [
        ("Include back.conf", "back.conf:2: ./slurm.conf includes itself"),
        ("Include gone.conf", "slurm.conf:2: cannot read gone.conf"),
        ("Include /dev/zero", "over the limit of 16 MiB"),
        ("NodeName=n1 \\\n hunter2", "slurm.conf:3: this is not Key=Value"),
        ("NodeName=n1 Reason=\"hunter2", "slurm.conf:2: a double quote is never closed"),
        ("PartitionName=p Nodes=n[3-1]", "slurm.conf:2: \"3-1\" is not a number or a rising"),
        ("NodeName=n[1-999999999]", "slurm.conf:2: the list expands to more than"),
    ] {
        cluster.write("slurm.conf", format!("ClusterName=a\n{line}\n"));
        let ran = cluster.run("drover import slurm.conf");
        assert!(ran.stdout.is_empty() && !ran.stderr.contains("hunter2"), "{ran:?}");
        ran.failed_saying(complaint);
    }
    cluster.write("slurmdbd.conf", "DbdHost=head\nStoragePass=hunter2\n");
    cluster.run("drover import slurmdbd.conf").failed_saying("give the path of slurm.conf");
}
