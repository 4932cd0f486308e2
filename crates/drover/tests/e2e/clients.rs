//! Tools that were written for Slurm or PBS, driving a cluster through their commands.

use std::path::Path;
use std::time::Duration;

use crate::harness::{Cluster, lacks, source};

/// Runs `tests/clients/run_NAME.py` with the packages that `scripts/test` installs.
fn drive(name: &str) {
    let packages = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("clients");
    if lacks("the Python packages that scripts/test installs", packages.join("versions").exists()) {
        return;
    }
    let driver = source(&format!("tests/clients/run_{name}.py"));
    let line = format!(
        "PATH=$PATH:'{0}/bin' '{0}/bin/python' '{1}'",
        packages.display(),
        driver.display()
    );
    let cluster = Cluster::start();
    let output = cluster.spawn(&line).wait_for(Duration::from_secs(900)).succeeded();
    assert!(output.ends_with(": ok"), "{output}");
    assert_ne!(cluster.output("sacct -nX -s completed,cancelled -S now-1hour -E now -o JobID"), "");
}

#[test]
fn submitit_runs_arrays_and_wide_jobs_and_requeues_a_preempted_one() {
    drive("submitit");
}

#[test]
fn dask_scales_its_workers_up_and_down() {
    drive("dask");
}

#[test]
fn snakemake_runs_a_workflow_and_retries_a_failed_rule() {
    drive("snakemake");
}

#[test]
fn psij_follows_jobs_that_succeed_fail_and_are_cancelled() {
    drive("psij");
}

#[test]
fn dask_scales_its_workers_through_qsub() {
    drive("dask_pbs");
}

#[test]
fn psij_follows_jobs_in_both_dialects_of_pbs() {
    drive("psij_pbs");
}
