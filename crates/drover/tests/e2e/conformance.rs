//! The cases recorded from real Slurm, in groups that each have a cluster on either store.

use std::time::Duration;

use crate::harness::{Cluster, Postgres, lacks_program, source};

/// The first group takes every case that no later one does, so a new case cannot be left out.
const GROUPS: [&[&str]; 7] = [
    &[],
    &["signal-time-limit"],
    &["acct-", "alloc-", "array-"],
    &["batch-", "ctl-"],
    &["depend-", "env-", "error-"],
    &["io-", "step-"],
    &["mpi-"],
];

fn run(group: usize) {
    if lacks_program("python3") {
        return;
    }
    let group_of = |name: &str| {
        let claims = |prefixes: &&[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        GROUPS.iter().position(claims).unwrap_or(0)
    };
    let suite = source("tests/conformance");
    let cases: Vec<String> = std::fs::read_dir(suite.join("cases"))
        .unwrap()
        .filter_map(|entry| {
            Some(entry.unwrap().file_name().to_str()?.strip_suffix(".sh")?.to_owned())
        })
        .filter(|name| group_of(name) == group)
        .collect();
    let server = Postgres::start();
    let clusters = [
        ("SQLite", Cluster::start()),
        ("PostgreSQL", Cluster::configured(&format!("store = '{}'", server.url()))),
    ];
    let line = format!("'{}/run' {}", suite.display(), cases.join(" "));
    // The cases mostly wait, so the two go side by side.
    for (store, run) in clusters.each_ref().map(|(store, cluster)| (store, cluster.spawn(&line))) {
        let ran = run.wait_for(Duration::from_secs(900));
        let has_passed = ran.stdout.ends_with(&format!("\n{} passed, 0 failed\n", cases.len()));
        assert!(ran.status == 0 && has_passed, "on {store}:\n{}{}", ran.stdout, ran.stderr);
    }
}

#[test]
fn queries_and_signals_behave_as_on_slurm() {
    run(0);
}

#[test]
fn a_time_limit_behaves_as_on_slurm() {
    run(1);
}

#[test]
fn accounting_allocations_and_arrays_behave_as_on_slurm() {
    run(2);
}

#[test]
fn batch_scripts_and_scontrol_behave_as_on_slurm() {
    run(3);
}

#[test]
fn dependencies_variables_and_errors_behave_as_on_slurm() {
    run(4);
}

#[test]
fn steps_and_their_streams_behave_as_on_slurm() {
    run(5);
}

#[test]
fn mpi_programs_start_as_on_slurm() {
    if !lacks_program("mpicc.mpich") && !lacks_program("mpicc.openmpi") {
        run(6);
    }
}
