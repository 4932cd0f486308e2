//! `qsub`: scripts, their surroundings and their files.

use super::{attributes, await_state, qsub, run};
use crate::harness::{Cluster, USER, lacks_program, lacks_root, source};

#[test]
fn a_script_starts_at_home_with_pbs_variables_and_only_those_passed_on() {
    let cluster = Cluster::start();
    let script = "\u{feff}#PBS -N greet -v \"A,B='1,2'\" # a note\r\n  #PBS -l walltime=90,\\\r\nmem=100mb\r\n\
        \r\necho $PBS_JOBID $PBS_JOBNAME $PBS_QUEUE $PBS_O_QUEUE $PBS_ENVIRONMENT $PBS_WALLTIME\r\n\
        echo $A $B ${C-unset}; pwd; echo $PBS_O_WORKDIR; qstat $PBS_JOBID | wc -l\r\n\
        echo trouble >&2; exit 3\r\n#PBS -N late\r\n";
    cluster.write("job.pbs", script);
    let ran = cluster.run("A=a C=c qsub -W block=true job.pbs");
    assert_eq!((ran.status, &*ran.stdout), (3, "1.drover\n"));
    assert!(ran.stderr.contains("line 8"), "{ran:?}");
    let places = cluster.output("echo $HOME; pwd");
    let expected = format!("1.drover greet main main PBS_BATCH 90\na 1,2 unset\n{places}\n3\n");
    assert_eq!(cluster.read("greet.o1"), expected);
    assert_eq!(cluster.read("greet.e1"), "trouble\n");

    cluster.output("echo 'echo $C $PBS_JOBID' | C=c PBS_JOBID=old qsub -V -W block=true");
    assert_eq!(cluster.read("STDIN.o2"), "c 2.drover\n");
    assert_eq!(cluster.output("qsub -z -V -W block=true -o words -- printf %s/ 'a b' -l"), "");
    assert_eq!(cluster.read("words"), "a b/-l/");
    assert_eq!(run(&cluster, "-F \"x 'y z'\" -W umask=027", "echo $2 $(umask)"), "y z 0027\n");
}

#[test]
fn output_files_have_the_names_of_each_dialect() {
    let cluster = Cluster::start();
    cluster.output("mkdir logs");
    let cases = [
        ("-N 50%j", "50%j.e1 50%j.o1"),
        ("-j oe", "job.o2"),
        ("-j eo -e both", "both"),
        ("-o logs -e localhost:$PWD/logs/", "logs/job.e4 logs/job.o4"),
        ("-j oe -o '$PBS_JOBNAME-${PBS_JOBID}.log'", "job-5.drover.log"),
        ("-j oe -J 1-3:2", "job.o6.1 job.o6.3"),
        ("-j oe -t 0,4%1", "job.o8-0 job.o8-4"),
        ("-J 1-2 -o 'a^array_index^' -e /dev/null", "a1 a2"),
        ("-t 1-2 -o a -e /dev/null", "a-1 a-2"),
    ];
    for (options, names) in cases {
        qsub(&cluster, &format!("-W block=true {options}"), "echo mark; echo mark >&2");
        let found = cluster.output("set -- $(grep -rlx mark | sort); echo \"$@\"; rm \"$@\"");
        assert_eq!(found, names, "{options}");
    }
}

#[test]
fn a_variable_in_an_output_path_may_name_a_directory() {
    let cluster = Cluster::start();
    cluster.output("mkdir -p 5%%/logs 5%%/home && echo true >job");
    let cases = [
        ("$PBS_O_WORKDIR", "job.o1"),
        ("localhost:${PBS_O_WORKDIR}/logs", "logs/job.o2"),
        ("~/tilde", "home/tilde"),
        ("head:$HOME", "home/job.o4"),
        ("localhost:here", "here"),
        ("run:1", "run:1"),
    ];
    for (path, name) in cases {
        cluster.output(&format!(
            "cd 5%% && HOME=$PWD/home qsub -V -W block=true -j oe -o '{path}' ../job && test -f {name}"
        ));
    }
}

#[test]
fn a_login_shell_keeps_the_commands_whatever_its_profile_does_to_the_path() {
    let cluster = Cluster::start();
    cluster.output("echo PATH=/usr/bin:/bin >.bash_profile");
    let expected = cluster.output("command -v qstat") + " unset\n";
    for (start, submit) in [
        ("#!/bin/bash -l", "qsub -W block=true -o out"),
        ("#! /usr/bin/env -S bash --login", "sbatch -W -o out"),
    ] {
        cluster.write("job", format!("{start}\necho $(command -v qstat) ${{BASH_ENV-unset}}\n"));
        cluster.output(&format!("HOME=$PWD {submit} job"));
        assert_eq!(cluster.read("out"), expected, "{start}");
    }
}

#[test]
fn a_job_that_is_submitted_from_another_has_its_own_number_of_threads() {
    let cluster = Cluster::start();
    let script = "echo 'echo $OMP_NUM_THREADS' | qsub -V -z -W block=true -l ncpus=3 -o inner";
    run(&cluster, "-l ncpus=2", script);
    assert_eq!(cluster.read("inner"), "3\n");
}

#[test]
fn subjobs_know_their_index_by_both_names_and_dependents_wait_for_all() {
    let cluster = Cluster::start();
    let script = "echo $PBS_JOBID $PBS_ARRAY_ID $PBS_ARRAYID $PBS_ARRAY_INDEX; ./gate g";
    let array = qsub(&cluster, "-J 1-2", script);
    assert_eq!(array, "1[].drover");
    let after = qsub(&cluster, &format!("-o all -W 'depend=afterok:{array}'"), "cat job.o1.*");
    let instead = qsub(&cluster, "-W 'depend=afternotokarray:1[],afterany:1'", "touch wrong");
    await_state(&cluster, &after, "H");
    cluster.open_gate("g");
    await_state(&cluster, &after, "F");
    assert_eq!(cluster.read("all"), "1[1].drover 1[].drover 1 1\n1[2].drover 1[].drover 2 2\n");
    await_state(&cluster, &instead, "F");
    assert!(attributes(&cluster, &instead)["stime"].is_null() && !cluster.path("wrong").exists());
    cluster.run("qsub -W depend=afterok:99 job").failed_saying("99");
    cluster.run("qsub -W depend=afterok:1.elsewhere job").failed_saying("elsewhere");
    cluster.run("qsub -W depend=beforeok:1 job").failed_saying("beforeok");
}

#[test]
fn a_walltime_is_exact_to_the_second() {
    let cluster = Cluster::start();
    let id = qsub(&cluster, "-l walltime=1", "sleep 600");
    await_state(&cluster, &id, "F");
    let job = attributes(&cluster, &id);
    assert_eq!(job["Resource_List"]["walltime"], "00:00:01");
    assert_eq!(job["Exit_status"], -29);
}

#[test]
fn an_interactive_job_has_a_terminal_and_all_of_its_nodes() {
    if lacks_program("python3") {
        return;
    }
    let cluster = Cluster::start();
    let typed = "test -t 0 && echo $PBS_ENVIRONMENT $(cat $PBS_NODEFILE) $(srun printenv PBS_NODENUM | sort)";
    cluster.write("keys", format!("{typed}; exit 4\n"));
    let terminal = "python3 -c 'import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) >> 8)'";
    let ran = cluster.run(&format!("{terminal} qsub -I -S /bin/sh -l nodes=2:ppn=2 <keys"));
    assert_eq!(ran.status, 4, "{ran:?}");
    for text in
        ["job 1.drover ready", "PBS_INTERACTIVE n1 n1 n2 n2 0 0 1 1\r\n", "1.drover completed"]
    {
        assert!(ran.stdout.contains(text), "{text}: {ran:?}");
    }
    assert!(cluster.output("echo 'echo $((6 * 7))' | qsub -I").contains("\n42\n"));
    assert!(cluster.output("qsub -I -V -x 'echo $PBS_JOBID'").contains("\n3.drover\n"));
    assert_eq!(cluster.output("qstat"), "");
}

#[test]
fn an_ordinary_user_reads_the_node_file_and_controls_only_their_own_jobs() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    let held = qsub(&cluster, "-h", "cat $PBS_NODEFILE");
    cluster.run_as(USER, "HOME=/nonexistent qsub -W block=true -o theirs job").succeeded();
    assert_eq!(cluster.read("theirs"), "n1\n");
    for line in [format!("qdel {held}"), format!("qrls {held}"), "pbsnodes -o n1".to_owned()] {
        cluster.run_as(USER, &line).failed_saying("Unauthorized Request");
    }
    cluster.run_as(USER, "qdel all").succeeded();
    await_state(&cluster, &held, "H");
}

#[test]
fn the_example_lists_its_slots() {
    let cluster = Cluster::start();
    cluster.output(&format!("qsub -W block=true '{}'", source("examples/hello.pbs").display()));
    assert_eq!(cluster.read("hello.o1"), "1.drover has 4 slots:\n      2 n1\n      2 n2\n");
}
