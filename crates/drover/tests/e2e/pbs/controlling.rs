//! `qdel`, `qhold`, `qrls`, `qsig` and `qalter`.

use super::{attributes, await_state, qsub};
use crate::criu::Saving;
use crate::harness::Cluster;

#[test]
fn qdel_ends_jobs_and_subjobs_and_goes_on_past_a_bad_id() {
    let cluster = Cluster::start();
    let running = qsub(&cluster, "", "./gate g");
    let array = qsub(&cluster, "-h -J 1-4", "true");
    cluster.await_gate("g");
    cluster.run("qdel 1.elsewhere").failed_saying("elsewhere");
    let ran = cluster.run("qdel 99 1.drover '2[2]'");
    assert_eq!((ran.status, &*ran.stderr), (153, "qdel: Unknown Job Id 99\n"));
    await_state(&cluster, &running, "F");
    assert_eq!(attributes(&cluster, &running)["Exit_status"], 265);
    assert_eq!(cluster.run("qdel 1").status, 35);
    cluster.output("qdel -t 4 2[]");
    let states = "qstat -t | awk 'NR > 2 { print $1, $5 }' | sort | xargs";
    let expected = "2[1].drover H 2[2].drover X 2[3].drover H 2[4].drover X 2[].drover B";
    assert_eq!(cluster.output(states), expected);
    cluster.output("qdel all");
    await_state(&cluster, &array, "F");
}

#[test]
fn a_held_job_can_be_altered_and_runs_so_once_released() {
    let cluster = Cluster::start();
    let id = qsub(
        &cluster,
        "-a 209901020304 -l nodes=1,pmem=100mb",
        "echo $PBS_JOBNAME $PBS_NP; ./gate g",
    );
    await_state(&cluster, &id, "W");
    cluster.output(&format!("qhold {id}"));
    assert_eq!(attributes(&cluster, &id)["Hold_Types"], "u");
    cluster.run(&format!("qalter -N lost -l nodes=9 {id}")).failed_saying("resource limits");
    assert_eq!(attributes(&cluster, &id)["Job_Name"], "job");
    let changes =
        "-N new -a 200001020304 -l select=2:ncpus=2:mpiprocs=2,walltime=5:00 -j oe -o log";
    cluster.output(&format!("qalter {changes} {id}"));
    await_state(&cluster, &id, "H");
    cluster.output(&format!("qrls {id}"));
    cluster.await_gate("g");
    assert_eq!(cluster.read("log"), "new 4\n");
    cluster.run(&format!("qalter -l select=1 {id}")).failed_saying("state of job");
    cluster.output(&format!("qalter -l walltime=4:00 {id}"));
    let list = &attributes(&cluster, &id)["Resource_List"];
    assert!(list["walltime"] == "00:04:00" && list["mem"] == "400mb", "{list}");
    assert!(cluster.run(&format!("qhold {id}")).stderr.contains("runs on"));
    await_state(&cluster, &id, "R");
}

#[test]
fn qsig_signals_and_suspends_only_what_runs() {
    let cluster = Cluster::start();
    let id = qsub(&cluster, "", "trap 'touch heard' USR1; touch g.in; while :; do sleep 0.1; done");
    let held = qsub(&cluster, "-h", "true");
    cluster.await_gate("g");
    cluster.output(&format!("qsig -s SIGUSR1 {id}"));
    cluster.await_file("heard");
    cluster.output(&format!("qsig -s suspend {id}"));
    await_state(&cluster, &id, "S");
    cluster.output(&format!("qsig -s resume {id} && qsig {id}"));
    await_state(&cluster, &id, "F");
    assert_eq!(attributes(&cluster, &id)["Exit_status"], 271);
    cluster.run(&format!("qsig -s KILL {held}")).failed_saying("state of job");
    await_state(&cluster, &held, "H");
}

#[test]
fn qhold_vacates_a_job_that_criu_saves_and_qrls_resumes_it() {
    let Some(cluster) = Saving::start("") else { return };
    cluster.write("job", "echo first; ./gate g; cat $PBS_NODEFILE\n");
    let id = cluster.user("qsub -d . -c w=30 -l nodes=1:ppn=2 job");
    cluster.await_gate("g");
    cluster.user(&format!("qhold {id}"));
    let job = attributes(&cluster, &id);
    assert!(job["job_state"] == "H" && job["Checkpoint"] == "w=30", "{job}");
    assert_eq!(cluster.output("pbsnodes -a | grep -c 'assigned.ncpus = 0'"), "4");
    cluster.output("pbsnodes -o n1");
    cluster.open_gate("g");
    cluster.user(&format!("qrls {id}"));
    await_state(&cluster, &id, "F");
    assert_eq!(cluster.read("job.o1"), "first\nn1\nn1\n");
    assert_eq!(attributes(&cluster, &id)["exec_host"], "n2/0*2");
}

#[test]
fn qhold_vacates_a_job_that_saves_itself() {
    let cluster = Cluster::start();
    let script = r#"cat "$DROVER_CHECKPOINT_DIR/state" && exit
        trap 'echo resumed >"$DROVER_CHECKPOINT_DIR/state"; exit 85' USR1
        touch g.in; while :; do sleep 0.1; done"#;
    let id = qsub(&cluster, "-c signal=USR1", script);
    cluster.await_gate("g");
    cluster.output(&format!("qhold {id}"));
    assert_eq!(attributes(&cluster, &id)["job_state"], "H");
    cluster.output(&format!("qrls {id}"));
    await_state(&cluster, &id, "F");
    assert_eq!(cluster.read("job.o1"), "resumed\n");
}
