//! What a task starts with, and where its input and output go.

use crate::harness::{Cluster, lacks_program};

#[test]
fn a_task_inherits_no_signal_state_and_no_descriptor_from_the_daemons() {
    let cluster = Cluster::not_started();
    cluster.output("trap '' USR1 PIPE INT; exec 7</dev/null; drover up --dir \"$CLUSTER\"");
    let masks = cluster.output("srun grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -f2");
    assert_eq!(masks, "0000000000000000\n0000000000000000");
    // The fourth is the directory that `ls` is reading.
    assert_eq!(cluster.output("srun --mpi=none ls /proc/self/fd | xargs"), "0 1 2 3");
    let beside_pmi = "srun sh -c 'exec ls -I $PMI_FD /proc/self/fd' | xargs";
    assert_eq!(cluster.output(beside_pmi), "0 1 2 3");
}

#[test]
fn resource_limits_come_from_the_submitter() {
    let cluster = Cluster::start();
    let line = "ulimit -S -n 321 -s 4321; srun bash -c 'ulimit -n; ulimit -s'";
    assert_eq!(cluster.output(line), "321\n4321");
}

#[test]
fn a_job_that_exports_nothing_still_finds_srun() {
    let cluster = Cluster::start();
    let job = cluster.submit("--export=NONE -o job.log --wrap 'srun /bin/echo $HOME'");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(
        cluster.read("job.log").trim_end(),
        cluster.output("getent passwd $UID | cut -d: -f6")
    );
}

#[test]
fn the_task_prolog_sets_variables_and_the_epilog_runs_after_each_task() {
    let cluster = Cluster::start();
    cluster.script(
        "prolog",
        "#!/bin/sh\necho export SEEN=$SLURM_TASK_PID\necho unset GONE\necho print hello\n",
    );
    cluster.script("epilog", "#!/bin/sh\ncp task$SLURM_PROCID after$SLURM_PROCID\n");
    let task = "[ $SEEN = $$ ] && echo ${GONE-unset} >task$SLURM_PROCID";
    let line =
        format!("GONE=1 srun -n2 --task-prolog=./prolog --task-epilog=./epilog sh -c '{task}'");
    assert_eq!(cluster.output(&line), "hello\nhello");
    assert_eq!(cluster.output("cat after0 after1"), "unset\nunset");
    cluster.run("srun --task-prolog=/bin/false true").failed_saying("--task-prolog failed");
}

#[test]
fn a_job_that_changes_its_script_does_not_change_the_next_ones() {
    let cluster = Cluster::start_with("--nodes 1 --cpus 1 --memory 1000");
    cluster
        .script("job", "#!/bin/sh\necho ran >>runs\nchmod u+w $0; echo '#!/bin/false' >$0; exit\n");
    cluster.output("sbatch -W --array=1-6 job");
    assert_eq!(cluster.read("runs").lines().count(), 6);
}

#[test]
fn missing_output_directories_are_made_and_a_missing_working_directory_is_named() {
    let cluster = Cluster::start();
    cluster.output("sbatch -W -o logs/deep/out --wrap 'echo made'");
    assert_eq!(cluster.read("logs/deep/out"), "made\n");
    cluster.run("srun -D /no/such/place true").failed_saying("/no/such/place': No such file");
    cluster.script("job", "#!/no/such/shell\n");
    assert_ne!(cluster.run("sbatch -W -o job.log job").status, 0);
    assert!(cluster.read("job.log").contains("bad interpreter(/no/such/shell)"));
}

#[test]
fn tasks_that_share_a_file_write_whole_labelled_lines() {
    let cluster = Cluster::start();
    cluster.write("node0", "stale\n");
    cluster.output("srun -N1 -n4 -l -o node%n sh -c 'seq 50000; printf end'");
    let check = "awk '$2 != ++seen[$1] && $2 != \"end\" || NF != 2 { bad++ } END { print NR, bad + 0 }' node0";
    assert_eq!(cluster.output(check), "200004 0");
}

#[test]
fn large_binary_streams_pass_through_unchanged_past_a_slow_reader() {
    let cluster = Cluster::start();
    cluster.output("head -c 20M /dev/urandom >data");
    let sum = cluster.output("md5sum <data");
    assert_eq!(cluster.output("srun cat <data | (sleep 1; md5sum)"), sum);
    assert_eq!(cluster.output("srun -N2 -n4 md5sum <data"), [&*sum; 4].join("\n"));
}

#[test]
fn a_task_that_never_reads_its_input_still_ends() {
    assert_eq!(Cluster::start().output("yes | srun -N2 echo done"), "done\ndone");
}

#[test]
fn output_that_passes_through_a_child_of_the_script_is_complete() {
    let cluster = Cluster::start();
    cluster.script("job", "#!/bin/bash\nexec > >(tee copy)\nseq 1000\n");
    cluster.output("sbatch -W -o job.log job");
    assert_eq!(cluster.output("tail -qn1 copy job.log"), "1000\n1000");
}

#[test]
fn a_task_on_a_terminal_has_its_size_and_gets_its_interrupts() {
    if lacks_program("script") {
        return;
    }
    let cluster = Cluster::start();
    let task = "#!/bin/sh\ntrap 'echo interrupted; exit 7' INT\nstty size </dev/tty\n./gate a\n";
    cluster.script("task", task);
    let keys = r"until [ -e a.in ]; do sleep 0.1; done; printf '\003'; until [ -e over ]; do sleep 0.1; done";
    let session = "stty rows 31 cols 97; srun --pty ./task; echo status $?; touch over";
    let screen = cluster.output(&format!("({keys}) | script -qc '{session}' /dev/null"));
    for expected in ["31 97", "interrupted", "status 7"] {
        assert!(screen.contains(expected), "{screen:?}");
    }
}

#[test]
fn an_unbuffered_task_sees_a_terminal_that_changes_no_byte() {
    let cluster = Cluster::start();
    cluster.output(
        "head -c 300K /dev/urandom >data; srun -u sh -c 'test -t 1 && cat data' | cmp - data",
    );
}
