//! Real MPI libraries under `srun` and under their own launchers, with no settings from the user.

use crate::harness::{Cluster, USER, lacks_program, lacks_root, source};

/// Two ranks on each of two nodes.
const TWO_BY_TWO: &str = "0/4 6 2\n1/4 6 2\n2/4 6 2\n3/4 6 2";
/// MPICH 4.0 can hang in `MPI_Finalize` over TCP, under any launcher.
const MPICH: &str = "export UCX_TLS=self,sm";
const AS_ROOT: &str = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1";

/// A cluster with `./ring`, built by `mpicc.LIBRARY`.
fn with_ring(library: &str) -> Option<Cluster> {
    (!lacks_program(&format!("mpicc.{library}"))).then(|| {
        let cluster = Cluster::start();
        let ring = source("tests/mpi/ring.c");
        cluster.output(&format!("mpicc.{library} -o ring '{}'", ring.display()));
        cluster
    })
}

#[track_caller]
fn sorted(cluster: &Cluster, line: &str) -> String {
    cluster.output(&format!("set -o pipefail; {MPICH}; {AS_ROOT}; {line} | sort"))
}

fn starts_under_srun(library: &str, protocol: &str) {
    let Some(cluster) = with_ring(library) else { return };
    assert_eq!(sorted(&cluster, "srun -N2 --ntasks-per-node=2 ./ring"), TWO_BY_TWO);
    let chosen = format!("SLURM_MPI_TYPE={protocol} srun -N2 -n3 -m cyclic ./ring");
    assert_eq!(sorted(&cluster, &chosen), "0/3 3 2\n1/3 3 1\n2/3 3 2");
    let wrapped = "srun -N2 -n2 sh -c 'exec 3>&- 4>&- 9>&-; ./ring; exit'";
    assert_eq!(sorted(&cluster, wrapped), "0/2 1 1\n1/2 1 1");
    if !lacks_root() {
        let line = format!("{MPICH}; srun -N2 --ntasks-per-node=2 ./ring | sort");
        assert_eq!(cluster.run_as(USER, &line).succeeded(), TWO_BY_TWO);
    }
}

#[test]
fn open_mpi_starts_under_srun_with_no_flags() {
    starts_under_srun("openmpi", "pmix");
}

#[test]
fn mpich_starts_under_srun_with_no_flags() {
    starts_under_srun("mpich", "pmi2");
}

fn starts_under_its_own_launcher(library: &str) {
    let Some(cluster) = with_ring(library) else { return };
    let line = format!("salloc -Q -N2 --ntasks-per-node=2 mpiexec.{library} ./ring");
    assert_eq!(sorted(&cluster, &line), TWO_BY_TWO);
    let nested = format!("srun -n2 sh -c '[ $SLURM_PROCID = 1 ] || mpiexec.{library} -n 2 ./ring'");
    assert_eq!(sorted(&cluster, &nested), "0/2 1 2\n1/2 1 2");
}

#[test]
fn open_mpis_launcher_works_in_an_allocation_and_in_a_step() {
    starts_under_its_own_launcher("openmpi");
}

#[test]
fn mpichs_launcher_works_in_an_allocation_and_in_a_step() {
    starts_under_its_own_launcher("mpich");
}

fn one_rank_ends_the_step(library: &str) {
    let Some(cluster) = with_ring(library) else { return };
    let before =
        |ranks| format!("sh -c 'case $SLURM_PROCID in {ranks}) exit 9;; esac; exec ./ring'");
    let cases = [
        ("./ring abort".to_owned(), 5, "5:0", "task 3 aborted MPI with code 5"),
        ("./ring exit".to_owned(), 7, "7:0", "task 3 exited with code 7 before it finalized"),
        ("./ring quit".to_owned(), 1, "0:0", "task 3 exited with code 0 before it finalized"),
        ("./ring crash".to_owned(), 137, "0:9", "task 3 was killed by signal 9"),
        (before("3"), 9, "9:0", "task 3 exited with code 9 while other ranks wait"),
        (before("2|3"), 9, "9:0", "while other ranks wait"),
        (before("0|1"), 9, "9:0", "while other ranks wait"),
    ];
    for (job, (program, status, recorded, phrase)) in (1..).zip(cases) {
        let ran = cluster.run(&format!("{MPICH}; srun -N2 --ntasks-per-node=2 {program}"));
        assert_eq!(ran.status, status, "{ran:#?}");
        ran.failed_saying(phrase);
        assert_eq!(cluster.finish(job, "State,ExitCode"), format!("FAILED|{recorded}"));
    }
}

#[test]
fn an_open_mpi_rank_that_aborts_or_dies_ends_the_step_with_its_code() {
    one_rank_ends_the_step("openmpi");
}

#[test]
fn an_mpich_rank_that_aborts_or_dies_ends_the_step_with_its_code() {
    one_rank_ends_the_step("mpich");
}

fn refuses_spawning_and_names(library: &str) {
    let Some(cluster) = with_ring(library) else { return };
    let program = source("tests/mpi/dynamic.c");
    cluster.output(&format!("mpicc.{library} -o dynamic '{}'", program.display()));
    for call in ["publish", "lookup"] {
        assert_eq!(sorted(&cluster, &format!("srun -N2 ./dynamic {call}")), "failed\nfailed");
    }
    assert_eq!(sorted(&cluster, "srun ./dynamic spawn"), "failed");
    let fatal = cluster.run(&format!("{MPICH}; srun -N2 ./dynamic spawn fatal"));
    assert_eq!(fatal.stdout, "");
    fatal.failed_saying("aborted MPI");
}

#[test]
fn open_mpi_gets_an_error_for_spawning_and_for_names() {
    refuses_spawning_and_names("openmpi");
}

#[test]
fn mpich_gets_an_error_for_spawning_and_for_names() {
    refuses_spawning_and_names("mpich");
}

#[test]
fn a_missing_libpmix_is_named_and_troubles_no_other_step() {
    let Some(cluster) = with_ring("openmpi") else { return };
    let srun = "DROVER_PMIX_LIBRARY=/nowhere/libpmix.so.2 srun -N2 -n2";
    let ran = cluster.run(&format!("{srun} ./ring"));
    assert_eq!(ran.stdout, "");
    ran.failed_saying("/nowhere/libpmix.so.2 cannot be loaded");
    assert_eq!(cluster.output(&format!("{srun} echo fine")), "fine\nfine");
}

#[test]
fn a_killed_step_leaves_none_of_open_mpis_files() {
    let Some(cluster) = with_ring("openmpi") else { return };
    let files = r#"find tmp "$CLUSTER" -path 'tmp/*' -o -path '*/pmix*'"#;
    let gated = "sh -c '[ $SLURM_PROCID = 0 ] && ./gate late; exec ./ring'";
    let srun =
        cluster.spawn(&format!("mkdir tmp; TMPDIR=$PWD/tmp srun -N2 --ntasks-per-node=2 {gated}"));
    cluster.await_output(&format!("{files} | grep -c '/pmix$'"), "2");
    cluster.output("scancel -s KILL 1");
    assert_ne!(srun.wait().status, 0);
    assert_eq!(cluster.output(files), "");
}
