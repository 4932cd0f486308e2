//! The TM library under a C client and under Open MPI, `pbs-config` and `pbsdsh`.

use std::path::Path;

use crate::harness::{
    Cluster, Hosts, OTHER_USER, USER, lacks, lacks_hosts, lacks_program, lacks_root, source,
    wait_until,
};

const TWO_BY_TWO: &str = "-l nodes=2:ppn=2";

/// Builds `./client` as a user would.
fn client_build() -> String {
    format!(
        "cc -Wall -Wextra -Werror -pthread $(pbs-config --cflags) -o client '{}' $(pbs-config --libs)",
        source("tests/tm/client.c").display()
    )
}

pub fn build_client(cluster: &Cluster) {
    cluster.output(&client_build());
}

fn with_client() -> Cluster {
    let cluster = Cluster::start();
    build_client(&cluster);
    cluster
}

/// The job starts in the working directory, and writes to `out` and `err`.
fn submit(cluster: &Cluster, options: &str, script: &str) -> String {
    cluster.write("job.pbs", format!("#!/bin/bash\n{script}\n"));
    let id = cluster.output(&format!("qsub -d $PWD -o out -e err {options} job.pbs"));
    id.split('.').next().unwrap().to_owned()
}

/// The output of a job that must complete.
#[track_caller]
fn finish(cluster: &Cluster, job: &str) -> String {
    let state = cluster.finish(job, "state");
    assert_eq!(state, "COMPLETED", "{}{}", cluster.read("out"), cluster.read("err"));
    cluster.read("out")
}

#[track_caller]
fn run(cluster: &Cluster, options: &str, script: &str) -> String {
    finish(cluster, &submit(cluster, options, script))
}

fn count(cluster: &Cluster, program: &str) -> usize {
    cluster.processes().iter().filter(|(_, words)| words.starts_with(program)).count()
}

#[test]
fn every_call_works_and_tasks_write_to_the_jobs_files() {
    let cluster = with_client();
    let job = submit(&cluster, "-l nodes=2:ppn=2 -v OF_JOB=c", "./client calls");
    assert_eq!(finish(&cluster, &job), "n2 1 2 a b c\nok\n");
    // A shell may remark on the signal that its child got.
    assert_eq!(cluster.read("err").replace("Terminated\n", ""), "oops\n");
    let steps = cluster.output(&format!("sacct -nP -j {job}.0 -o jobname,nodelist,exitcode"));
    assert!(steps.ends_with("sh|n2|3:0"), "{steps}");
}

#[test]
fn a_program_built_on_a_login_node_runs_tasks_on_other_hosts() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    hosts.output("login", &client_build());
    let script = "./client calls && ./client attach && pbsdsh -u hostname | sort";
    let line = format!("qsub {TWO_BY_TWO} -d $PWD -o out -e err <<<'{script}'");
    hosts.run_as(USER, "login", &line).succeeded();
    hosts.await_output("login", "squeue -h", "");
    assert_eq!(hosts.files.read("out"), "n2 1 2 a b\nok\nok\nn1\nn2\n");
}

#[test]
fn bad_calls_get_pbss_error_numbers() {
    let cluster = with_client();
    assert_eq!(cluster.output("./client outside"), "ok");
    assert_eq!(run(&cluster, TWO_BY_TWO, "./client errors"), "ok\n");
    assert!(cluster.read("err").contains("/no/such/program: No such file"));
}

#[test]
fn the_library_bears_forks_threads_and_signals_and_changes_nothing_of_its_host() {
    assert_eq!(run(&with_client(), TWO_BY_TWO, "./client guest"), "ok\n");
}

#[test]
fn obituaries_and_published_data_outlive_the_daemons() {
    let cluster = with_client();
    let job = submit(&cluster, TWO_BY_TWO, "./client restart");
    ["first", "second", "waiting"].iter().for_each(|gate| cluster.await_gate(gate));
    cluster.kill(&["controller", "n1", "n2"]);
    cluster.open_gate("second");
    wait_until("a task ends unheard", || count(&cluster, "/bin/sh ./gate second") == 0);
    cluster.up("");
    cluster.open_gate("first");
    assert_eq!(finish(&cluster, &job), "ok\n");
}

#[test]
fn a_task_starts_beside_a_step_that_holds_every_cpu_and_ends_with_the_job() {
    let cluster = with_client();
    let script = "srun -n4 ./gate step & until [ -e step.in ]; do sleep 0.1; done
        ./client leave; ./gate end";
    let job = submit(&cluster, TWO_BY_TWO, script);
    cluster.await_gate("end");
    wait_until("the task outlives its spawner", || count(&cluster, "sleep 777") == 2);
    cluster.open_gate("end");
    assert_eq!(finish(&cluster, &job), "ok\n");
    assert_eq!(count(&cluster, "sleep 777"), 0);
}

#[test]
fn an_attached_process_is_a_task_and_ends_with_the_job() {
    let cluster = with_client();
    assert_eq!(run(&cluster, TWO_BY_TWO, "./client attach"), "ok\n");
    let job = submit(&cluster, "", "./gate job");
    cluster.await_gate("job");
    let stranger = cluster.spawn(&format!("./client adopt {job} $$; sleep 777; exit"));
    wait_until("it has attached itself", || count(&cluster, "sleep 777") == 1);
    cluster.output(&format!("qdel {job}"));
    let ended = stranger.wait();
    assert_eq!((ended.stdout.as_str(), ended.status), ("0\n", 143));
}

#[test]
fn only_a_jobs_owner_may_use_it_and_attach_only_their_own_processes() {
    if lacks_root() {
        return;
    }
    let cluster = with_client();
    let job = cluster.run_as(USER, "qsub -d $PWD <<<'./gate job'").succeeded();
    cluster.await_gate("job");
    let adopt = format!("./client adopt {job} $$; exit");
    assert_eq!(cluster.run_as(OTHER_USER, &adopt).succeeded(), "17009");
    assert_eq!(cluster.output(&adopt), "17010");
    cluster.run_as(OTHER_USER, &format!("PBS_JOBID={job} pbsdsh true")).failed_saying("pbsdsh");
    assert_eq!(cluster.output("squeue -hs -o %j"), "batch");
}

#[test]
fn a_program_built_for_openpbss_library_loads_ours() {
    let cluster = Cluster::start();
    cluster.write("stub.c", "int tm_finalize(void) { return 0; }");
    cluster.write(
        "main.c",
        "int tm_finalize(void); int main(void) { return tm_finalize() != 17007; }",
    );
    cluster.output(
        "cc -shared -Wl,-soname,libpbs.so.0 -o stub.so stub.c && cc -o main main.c stub.so &&
        LD_LIBRARY_PATH=$(pbs-config --libdir) ./main",
    );
}

#[test]
fn pbs_config_says_how_to_get_a_missing_library() {
    let cluster = Cluster::not_started();
    cluster.output("mv ../bin/libdrover_tm.so .");
    cluster.up("--nodes 1");
    cluster.run("pbs-config --libs").failed_saying("cargo build --release");
    cluster.output("mv libdrover_tm.so ../bin && test -e $(pbs-config --libdir)/libtorque.so.2");
}

#[test]
fn pbsdsh_runs_on_the_slots_asked_for_and_relays_output() {
    let cluster = Cluster::start();
    let script = r#"
        where() { pbsdsh "$@" sh -c 'echo $SLURMD_NODENAME/$PBS_VNODENUM' | sort | xargs; }
        where; where -u; where -c 5; where -n 3; where -h n2; where -o -c 1 --
        pbsdsh -s sh -c 'echo $PBS_VNODENUM' | xargs
        export A=1 B=2
        for option in -v -eA,C=3 -E; do pbsdsh -n 2 $option sh -c 'echo "[$A$B$C]"' 2>/dev/null; done
        pbsdsh -u seq 300000 | wc -l
        pbsdsh -n 2 sh -c 'echo why >&2; kill -9 $$' 2>&1 >/dev/null | sed 's/task [0-9]*/task/'
        pbsdsh sh -c 'exit $PBS_VNODENUM' 2>/dev/null; echo $?
        for bad in '-n 4' '-h n3' '-c 1 -n 1' '-c x'; do pbsdsh $bad true 2>/dev/null || echo refused; done | uniq -c | xargs
        mkdir below; cp /bin/echo below; cd below; pbsdsh -n 0 ./echo found"#;
    let expected = [
        "n1/0 n1/1 n2/2 n2/3",
        "n1/0 n2/2",
        "n1/0 n1/0 n1/1 n2/2 n2/3",
        "n2/3",
        "n2/2",
        "n1/0",
        "0 1 2 3",
        "[]\n[13]\n[12]",
        "600000",
        "why\npbsdsh: task on n2 (slot 2) exit status 265",
        "3",
        "4 refused",
        "found\n",
    ];
    assert_eq!(run(&cluster, TWO_BY_TWO, script), expected.join("\n"));
    cluster.run("pbsdsh true").failed_saying("not executing under PBS");
}

#[test]
fn pbsdshs_tasks_end_with_it_unless_openpbss_option_lets_them_go() {
    let cluster = Cluster::start();
    let script = "pbsdsh -o -n 3 -- sh -c 'echo free; exec sleep 778'
        pbsdsh sleep 777 & ./gate kill; kill -9 $!; ./gate end";
    let job = submit(&cluster, "-l select=2:ncpus=1", script);
    wait_until("the tasks run", || count(&cluster, "sleep 77") == 3);
    cluster.open_gate("kill");
    wait_until("the relayed tasks end", || count(&cluster, "sleep 777") == 0);
    assert_eq!(count(&cluster, "sleep 778"), 1);
    cluster.open_gate("end");
    assert_eq!(finish(&cluster, &job), "free\n");
}

#[test]
fn open_mpis_tm_components_run_a_job_and_qdel_leaves_no_process() {
    let tree = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("openmpi-source");
    if lacks_program("mpicc.openmpi")
        || lacks("Open MPI's source, which scripts/test fetches", tree.join("version").exists())
    {
        return;
    }
    let cluster = Cluster::start();
    cluster.output(&format!(
        r#"set -e; tree='{}'; mkdir mca
        for kind in plm ras ess; do
            mpicc.openmpi -shared -fPIC -o mca/mca_${{kind}}_tm.so "$tree"/orte/mca/$kind/tm/*.c \
                -I"$tree" $(pbs-config --cflags) -lopen-rte -lopen-pal $(pbs-config --libs)
        done
        mpicc.openmpi -o ring '{}'"#,
        tree.display(),
        source("tests/mpi/ring.c").display()
    ));
    let mpirun = r#"export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
        own=$(ompi_info --parsable --path pkglibdir | cut -d: -f3)
        export OMPI_MCA_mca_base_component_path=$PWD/mca:$own
        mpirun.openmpi"#;
    let job = submit(&cluster, TWO_BY_TWO, &format!("{mpirun} ./ring | sort"));
    assert_eq!(finish(&cluster, &job), "0/4 6 2\n1/4 6 2\n2/4 6 2\n3/4 6 2\n");
    // Through srun, the daemons would be one step.
    let steps = cluster.output(&format!("sacct -nP -j {job} -o jobname,nodelist"));
    assert!(steps.ends_with("orted|n1\norted|n2"), "{steps}");

    let job = submit(&cluster, TWO_BY_TWO, &format!("{mpirun} sleep 777"));
    wait_until("the ranks run", || count(&cluster, "sleep 777") == 4);
    cluster.output(&format!("qdel {job}"));
    assert!(cluster.finish(&job, "state").starts_with("CANCELLED"));
    assert_eq!(["sleep", "orted", "mpirun"].map(|program| count(&cluster, program)), [0; 3]);
}
