//! MPI jobs that are moved twice while their ranks talk.

use super::Saving;
use crate::harness::{lacks_program, source, source_text};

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
    let undisturbed = cluster.user("touch open; UCX_TLS=self,sm srun -n4 ./churn 20 open");
    let job = cluster.submit_script(TWO_BY_TWO, "srun ./churn 20 go");
    cluster.await_text("out", "round 9\n");
    move_twice(&cluster, job);
    cluster.write("go", "");
    assert_eq!(cluster.finish(job, "State,ExitCode"), "COMPLETED|0:0");
    assert_eq!(cluster.read("out").trim_end(), undisturbed);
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
    let example = source_text("examples/hpcc.sbatch");
    // However fast the machine, the ranks stay in their collectives until the file exists.
    let linger = source("tests/mpi/linger.c");
    cluster.output(&format!("mpicc.openmpi -shared -fPIC -o linger.so '{}'", linger.display()));
    let start = format!("{launcher} env LD_PRELOAD=$PWD/../linger.so LINGER_UNTIL=../moved hpcc");
    let job = cluster.submit_script(TWO_BY_TWO, &example.replace("srun hpcc", &start));
    let report = format!("hpcc-{job}/hpccoutf.txt");
    cluster.await_text(&report, "Begin of MPIRandomAccess");
    move_twice(&cluster, job);
    let is_rank = |(_, words): &(i32, String)| words.trim_end_matches(['\0', ' ']) == "hpcc";
    assert_eq!(cluster.processes().into_iter().filter(is_rank).count(), 4);
    assert!(!cluster.read(&report).contains("Success="), "hpcc ended before the second move");
    cluster.write("moved", "");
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
