//! The scripts in `examples/`.

use std::time::Duration;

use crate::criu::Saving;
use crate::harness::{Cluster, lacks_program, source, wait_until};

fn copy_examples(cluster: &Cluster) {
    cluster.output(&format!("install -m 755 '{}'/* .", source("examples").display()));
}

fn with_examples() -> Cluster {
    let cluster = Cluster::start();
    copy_examples(&cluster);
    cluster
}

#[test]
fn hpcc_succeeds_on_two_nodes_under_bare_srun_and_is_accounted_for() {
    if lacks_program("hpcc") {
        return;
    }
    let cluster = with_examples();
    let sbatch = cluster.spawn("sbatch --wait hpcc.sbatch").wait_for(Duration::from_secs(660));
    assert_eq!(sbatch.status, 0, "{sbatch:?}\n{}", cluster.read("hpcc-1.out"));

    let report = cluster.read("hpcc-1/hpccoutf.txt");
    assert!(
        report.contains("\nSuccess=1\n") && report.contains("\nCommWorldProcs=4\n"),
        "{report}"
    );
    let rows = cluster.output("sacct -nP -j 1 -o JobID,JobName,State,NodeList");
    let rows: Vec<&str> = rows.lines().collect();
    assert_eq!(rows[..2], ["1|hpcc|COMPLETED|n[1-2]", "1.batch|batch|COMPLETED|n1"]);
    assert!(rows.len() == 3 && rows[2].starts_with("1.0|hpcc|COMPLETED|"), "{rows:?}");
}

#[test]
fn the_mpi_example_finds_pi_on_four_ranks() {
    if lacks_program("mpicc.openmpi") {
        return;
    }
    let cluster = with_examples();
    cluster.output("MPICC=mpicc.openmpi sbatch --wait mpi.sbatch");
    assert!(cluster.read("pi-1.out").contains("4 ranks make pi 3.141593\n"));
}

#[test]
fn the_pipeline_sums_the_squares() {
    assert_eq!(with_examples().output("./array-with-dependencies.sh"), "204");
}

/// Job 1 counts to 60 once, though it is moved on the way.
fn counts_on_after_moving(cluster: &Cluster) {
    wait_until("the job counts", || !cluster.read("count-1.out").is_empty());
    cluster.output("drover migrate 1 --to n4 && touch hurry");
    assert_eq!(cluster.finish(1, "State,NodeList"), "COMPLETED|n4");
    assert_eq!(cluster.output("grep -x '[0-9]*' count-1.out"), cluster.output("seq 60"));
}

#[test]
fn the_checkpoint_example_is_moved_by_criu() {
    let Some(cluster) = Saving::start("") else { return };
    copy_examples(&cluster);
    cluster.user("sbatch checkpoint.sbatch");
    counts_on_after_moving(&cluster);
}

#[test]
fn the_example_that_saves_itself_is_moved() {
    let cluster = with_examples();
    cluster.submit("checkpoint-signal.sbatch");
    counts_on_after_moving(&cluster);
}

#[test]
fn the_nest_example_runs_a_hundred_tasks_in_one_job() {
    let cluster = with_examples();
    let status = cluster.run("sbatch --wait nest.sbatch").status;
    let output = cluster.read("nest-1.out");
    let has_all = output.lines().any(|line| line.split_whitespace().eq(["100", "COMPLETED"]));
    assert!(status == 0 && has_all, "{output}");
    assert_eq!(cluster.output("sacct -nXP -o JobName"), "nest");
}

#[test]
fn the_ci_example_gives_its_commands_status_and_leaves_nothing() {
    let cluster = Cluster::personal();
    for name in ["ci.sh", "array-with-dependencies.sh"] {
        cluster.script(name, &std::fs::read_to_string(source("examples").join(name)).unwrap());
    }
    cluster.output("mkdir tmp");
    assert_eq!(cluster.output("TMPDIR=$PWD/tmp ./ci.sh | sort"), "n1\nn2");
    assert_eq!(cluster.output("TMPDIR=$PWD/tmp ./ci.sh ./array-with-dependencies.sh"), "204");
    assert_eq!(cluster.run("TMPDIR=$PWD/tmp ./ci.sh srun sh -c 'exit 7'").status, 7);
    assert_eq!(cluster.output("ls -A tmp"), "");
    assert_eq!(cluster.processes(), []);
}
