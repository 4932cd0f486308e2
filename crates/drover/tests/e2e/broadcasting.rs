//! Copying files to a job's nodes: `sbcast` and `srun --bcast`.

use crate::harness::{Cluster, OTHER_USER, USER, lacks_root};

#[test]
fn a_copy_passes_busy_nodes_and_leaves_no_trace_in_the_job() {
    let cluster = Cluster::start();
    let job = cluster.submit("-N4 --exclusive --wrap 'srun -N4 -n16 ./gate busy'");
    cluster.await_gate("busy");
    cluster.output("head -c 20000000 /dev/urandom >data; mkfifo pipe; ln -s copy link");
    let said = cluster.output(&format!("sbcast -v -j {job} data copy 2>&1 && cmp data copy"));
    assert!(said.ends_with("copy on n[1-4]"), "{said}");
    cluster.run(&format!("sbcast -j {job} gate copy")).failed_saying("on n[1-4]: File exists");
    cluster.run(&format!("sbcast -f -j {job} gate pipe")).failed_saying("not a plain file");
    cluster.run(&format!("sbcast -j {job} pipe other")).failed_saying("not a plain file");
    cluster.output(&format!("sbcast -f -j {job}.batch gate link && cmp gate copy && test -L link"));
    assert_eq!(cluster.output(&format!("squeue -hs -j {job} -o %i")), "1.0\n1.batch");
    cluster.open_gate("busy");
    assert_eq!(cluster.finish(job, "State,DerivedExitCode"), "COMPLETED|0:0");
    assert_eq!(cluster.output(&format!("sacct -nP -j {job} -o JobID")), "1\n1.batch\n1.0");
    cluster.run(&format!("sbcast -j {job} data late")).failed_saying("has ended");
}

#[test]
fn an_interrupted_copy_leaves_the_old_file_and_nothing_else() {
    let cluster = Cluster::start();
    cluster.output("salloc --no-shell -N2; mkdir to; echo old >to/file; truncate -s 8G huge");
    cluster.output("sbcast -f -j 1 huge to/file & until [ $(ls -A to | wc -l) = 3 ]; do sleep 0.02; done; kill -9 $!");
    cluster.await_output("ls -A to", "file");
    assert_eq!(cluster.read("to/file"), "old\n");
}

#[test]
fn srun_runs_the_copy_in_a_job_of_its_own_which_ends_as_the_step_does() {
    let cluster = Cluster::start();
    cluster.script("program", "#!/bin/sh\necho \"$0 $SLURM_STEP_ID\"\nexit 5\n");
    let ran = cluster.run("srun -N2 --bcast=copy ./program");
    let line = format!("{} 0\n", cluster.path("copy").display());
    assert_eq!((ran.status, ran.stdout), (5, line.repeat(2)));
    assert_eq!(cluster.finish(1, "State,ExitCode"), "FAILED|5:0");
    cluster.run("srun --bcast=missing/copy ./program").failed_saying("No such file");
    assert_eq!(cluster.finish(2, "State"), "FAILED");
}

#[test]
fn a_copy_is_written_as_the_jobs_owner_and_never_for_a_stranger() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    cluster.output("mkdir -m 755 roots");
    cluster.run_as(USER, "salloc --no-shell -N2 && sbcast -j 1 gate own").succeeded();
    cluster.run_as(USER, "sbcast -j 1 gate roots/file").failed_saying("Permission denied");
    cluster
        .run_as(OTHER_USER, "sbcast -j 1 gate foreign")
        .failed_saying("Access/permission denied");
    cluster.output("sbcast -j 1 gate given");
    assert_eq!(cluster.output("stat -c %u own given"), format!("{USER}\n{USER}"));
    assert!(!cluster.path("foreign").exists() && !cluster.path("roots/file").exists());
}
