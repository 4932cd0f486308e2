//! `qstat` and `pbsnodes`.

use serde_json::{Value, json};

use super::{attributes, await_state, qsub};
use crate::harness::Cluster;

#[test]
fn qstat_shows_what_has_not_finished_and_with_x_the_rest() {
    let cluster = Cluster::start();
    assert_eq!(cluster.output("qstat"), "");
    let failed = qsub(&cluster, "", "exit 7");
    await_state(&cluster, &failed, "F");
    qsub(
        &cluster,
        "-N 'a name that is far too long' -l nodes=2:ppn=2,walltime=100:00:00",
        "./gate g",
    );
    cluster.submit("-H -J $'slurm\\njob' --wrap true");
    cluster.await_gate("g");
    let columns = |options: &str, fields: &str| {
        cluster.output(&format!("qstat {options} | awk '/^[0-9]/ {{ print {fields} }}'"))
    };
    let expected = "2.drover a_name_that_is_* R main\n3.drover slurm\\njob H main";
    assert_eq!(columns("", "$1, $2, $5, $6"), expected);
    assert_eq!(columns("-x", "$5"), "F\nR\nH");
    assert_eq!(columns("-H", "$1"), "1.drover");
    assert_eq!(
        columns("-r -n -1 -u $(id -u)", "$6, $7, $8, $9, $10, $12"),
        "2 4 2000mb 100:00 R n1/0*2+n2/0*2"
    );
    assert_eq!(cluster.output("qstat -u 61234"), "");
    assert_eq!(cluster.output("qstat -Q | tail -1 | xargs"), "main 0 2 yes yes 0 1 1 0 0 0 Exec");
    assert!(cluster.output("qstat -Qf main").contains("Queued:0 Running:1 Held:1"));
    assert_eq!(cluster.output("qstat -B | tail -1 | xargs"), "drover 0 2 0 1 1 0 0 0 Active");

    let full = cluster.output("qstat -f 2");
    let output = format!(":{}/a name that is far too long.o2\n", cluster.output("pwd"));
    for text in [
        "Job Id: 2.drover\n",
        "\n    job_state = R\n",
        "Resource_List.nodes = 2:ppn=2\n",
        "used.cput = ",
        &output,
    ] {
        assert!(full.contains(text), "{text}: {full}");
    }
    assert_eq!(attributes(&cluster, &failed)["Exit_status"], 7);
    let ran = cluster.run("qstat 1");
    assert!(ran.status == 35 && ran.stderr.contains("Job has finished"), "{ran:?}");
    let ran = cluster.run("qstat -x -f -F json 99");
    assert_eq!((ran.status, &*ran.stderr), (153, "qstat: Unknown Job Id 99\n"));
    assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap()["Jobs"], json!({}));
    cluster.run("qstat nowhere").failed_saying("Unknown queue");
}

#[test]
fn an_array_is_one_line_until_its_subjobs_are_asked_for() {
    let cluster = Cluster::start();
    let id = qsub(&cluster, "-J 1-3 -W max_run_subjobs=1", "[ $PBS_ARRAY_INDEX = 1 ] || ./gate g");
    cluster.await_gate("g");
    let states = |options| {
        cluster.output(&format!("qstat {options} | awk 'NR > 2 {{ print $1, $5 }}' | xargs"))
    };
    assert_eq!(states(""), "1[].drover B");
    assert_eq!(states("-t"), "1[].drover B 1[1].drover X 1[2].drover R 1[3].drover Q");
    assert_eq!(states("1[3]"), "1[3].drover Q");
    assert_eq!(
        attributes(&cluster, &id)["array_state_count"],
        "Queued:1 Running:1 Exiting:0 Expired:1"
    );
    assert!(
        attributes(&cluster, "1[3].drover")["Output_Path"].as_str().unwrap().ends_with("/job.o1.3")
    );
    cluster.open_gate("g");
    await_state(&cluster, &id, "F");
    assert_eq!(attributes(&cluster, &id)["Exit_status"], 0);
}

#[test]
fn pbsnodes_shows_nodes_and_takes_them_offline() {
    let cluster = Cluster::start();
    qsub(&cluster, "-l nodes=1:ppn=4", "./gate g");
    cluster.await_gate("g");
    assert_eq!(cluster.output("pbsnodes -a | grep '^n' | xargs"), "n1 n2 n3 n4");
    let node = cluster.output("pbsnodes n1");
    for text in ["state = job-busy\n", "jobs = 1.drover/0, 1.drover/1,", "available.ncpus = 4\n"] {
        assert!(node.contains(text), "{text}: {node}");
    }
    cluster.output("pbsnodes -o -C 'bad disk' n2");
    assert_eq!(cluster.output("pbsnodes -l | xargs"), "n2 offline bad disk");
    let nodes = cluster.run("pbsnodes -a -F json").json();
    assert_eq!(nodes["nodes"]["n1"]["jobs"], json!(["1.drover"]));
    assert_eq!(nodes["nodes"]["n2"]["state"], "offline");
    assert_eq!(cluster.output("pbsnodes -r n2 n3 && pbsnodes -l"), "");
    assert_eq!(
        cluster.output("pbsnodes -aSj | grep n1 | xargs"),
        "n1 job-busy 1 2000mb/4000mb 0/4 0/0 1"
    );
    cluster.run("pbsnodes n9").failed_saying("Unknown node");
}
