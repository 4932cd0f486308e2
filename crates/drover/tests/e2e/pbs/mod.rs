//! PBS's commands, in both dialects.

mod controlling;
mod placing;
mod sbatch;
mod showing;
mod submitting;

use serde_json::Value;

use crate::harness::Cluster;

/// Submits the lines as a script that starts in the working directory, and gives the job's id.
#[track_caller]
fn qsub(cluster: &Cluster, options: &str, script: &str) -> String {
    cluster.write("job", format!("#!/bin/bash\n{script}\n"));
    cluster.output(&format!("qsub -V -d . {options} job"))
}

/// The output and errors of a script that must succeed.
#[track_caller]
fn run(cluster: &Cluster, options: &str, script: &str) -> String {
    qsub(cluster, &format!("-W block=true -j oe -o out {options}"), script);
    cluster.read("out")
}

#[track_caller]
fn attributes(cluster: &Cluster, id: &str) -> Value {
    cluster.run(&format!("qstat -x -f -F json '{id}'")).json()["Jobs"][id].take()
}

#[track_caller]
fn await_state(cluster: &Cluster, id: &str, state: &str) {
    cluster.await_output(&format!("qstat -x '{id}' | awk 'NR == 3 {{ print $5 }}'"), state);
}
