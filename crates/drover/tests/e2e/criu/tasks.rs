//! A PBS job that is moved while its TM tasks run.

use super::Saving;
use crate::tm::build_client;

#[test]
fn a_tm_client_and_pbsdsh_find_their_tasks_on_other_nodes() {
    let Some(cluster) = Saving::start("") else { return };
    build_client(&cluster);
    let script = "pbsdsh -n 3 sh -c './gate relayed; echo relayed' >relayed.out &
        ./client restart; wait";
    cluster.write("job.pbs", format!("#!/bin/bash\n{script}\n"));
    let id = cluster.user("qsub -c enabled -l nodes=2:ppn=2 -d $PWD -j oe -o out job.pbs");
    let job = id.split('.').next().unwrap().parse().unwrap();
    let gates = ["first", "second", "relayed", "waiting"];
    gates.iter().for_each(|gate| cluster.await_gate(gate));
    cluster.migrate(job, "n[3-4]");
    gates.iter().for_each(|gate| cluster.open_gate(gate));
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!([cluster.read("out"), cluster.read("relayed.out")], ["ok\n", "relayed\n"]);
}
