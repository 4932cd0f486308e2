//! The scripts in `examples/`.

use std::time::Duration;

use crate::harness::{Cluster, lacks_program, source};

#[test]
fn hpcc_succeeds_on_two_nodes_under_bare_srun_and_is_accounted_for() {
    if lacks_program("hpcc") {
        return;
    }
    let cluster = Cluster::start();
    cluster.write("hpcc.sbatch", std::fs::read(source("examples/hpcc.sbatch")).unwrap());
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
