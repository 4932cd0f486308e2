//! MPI jobs that are moved twice while their ranks talk.

use super::Saving;
use crate::harness::{lacks_program, source};

const TWO_BY_TWO: &str = "-N2 --ntasks-per-node=2 -w n[1-2]";

fn move_twice(cluster: &Saving, job: u64) {
    ["n[3-4]", "n[2-3]"].into_iter().for_each(|nodes| cluster.migrate(job, nodes));
}

fn keeps_its_checksum(library: &str) {
    let compiler = format!("mpicc.{library}");
    let Some(cluster) = (!lacks_program(&compiler)).then(|| Saving::start("")).flatten() else {
        return;
    };
    cluster.output(&format!("{compiler} -O2 -o churn '{}'", source("tests/mpi/churn.c").display()));
    let undisturbed = cluster.user("UCX_TLS=self,sm srun -n4 ./churn 20 /");
    let job = cluster.submit_script(TWO_BY_TWO, "srun ./churn 20 go");
    cluster.await_text("out", "round 9\n");
    move_twice(&cluster, job);
    cluster.write("go", "");
    cluster.await_text("out", "checksum");
    assert_eq!(cluster.read("out").trim_end(), undisturbed);
    // MPICH 4.0 can hang in `MPI_Finalize` over TCP, saved or not.
    if library != "mpich" {
        assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    }
}

#[test]
fn mpich_ranks_keep_their_checksum() {
    keeps_its_checksum("mpich");
}

#[test]
fn open_mpi_ranks_keep_their_checksum() {
    keeps_its_checksum("openmpi");
}

fn hpcc_succeeds(launcher: &str) {
    let Some(cluster) = (!lacks_program("hpcc")).then(|| Saving::start("")).flatten() else {
        return;
    };
    let example = std::fs::read_to_string(source("examples/hpcc.sbatch")).unwrap();
    // The gate keeps the job there to be moved, however fast the machine.
    let script = example.replace("srun hpcc", &format!("{launcher} hpcc; ../gate moved"));
    let job = cluster.submit_script(TWO_BY_TWO, &script);
    cluster.await_text(&format!("hpcc-{job}/hpccoutf.txt"), "Begin of MPIRandomAccess");
    move_twice(&cluster, job);
    cluster.open_gate(&format!("hpcc-{job}/moved"));
    assert_eq!(cluster.finish(job, "State"), "COMPLETED", "{}", cluster.read("out"));
    assert!(cluster.read("out").ends_with("Success=1\n"));
}

#[test]
fn hpcc_under_srun_is_moved_twice() {
    hpcc_succeeds("srun");
}

#[test]
fn hpcc_under_mpirun_is_moved_twice() {
    hpcc_succeeds("mpirun.openmpi");
}
