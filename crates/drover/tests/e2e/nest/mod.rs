//! `drover nest`, as an ordinary user of real Slurm, of Drover and of sshd.

mod outer;
mod suite;

use std::collections::BTreeSet;

use crate::harness::Cluster;
use outer::{Outer, System};

#[test]
fn a_nest_works_in_a_job_of_real_slurm() {
    let Some(outer) = Outer::start(System::Slurm) else { return };
    suite::run(&outer);
    let line = "salloc -Q -N2 -n3 drover nest -- sinfo -Nh -o '%N %c %m'";
    assert_eq!(outer.run(line).succeeded(), "n1 2 1000\nn2 1 500");
}

#[test]
fn a_nest_works_in_a_job_of_drover_through_srun() {
    let Some(outer) = Outer::start(System::Drover) else { return };
    suite::run(&outer);
}

#[test]
fn a_nest_works_in_a_pbs_job_through_tm() {
    let Some(outer) = Outer::start(System::Pbs) else { return };
    suite::run(&outer);
}

#[test]
fn a_nest_works_over_ssh() {
    let Some(outer) = Outer::start(System::Ssh) else { return };
    suite::run(&outer);
}

#[test]
fn slurm_sees_one_job_while_a_thousand_run_and_a_later_allocation_finishes_them() {
    let Some(outer) = Outer::start(System::Slurm) else { return };
    let work = "#!/bin/sh
        [ $SLURM_ARRAY_TASK_ID -le 500 ] || [ -e half.go ] || ./gate half || exit
        echo $SLURM_ARRAY_TASK_ID $SLURMD_NODENAME >>done";
    outer.files.write("work", work);
    let submit = "sbatch -Q -o /dev/null --array=1-1000 work; ./gate submitted";
    // Drover's own `srun` comes first, and another step holds every CPU.
    let prelude = r#"srun ./gate step & until [ -e step.in ]; do sleep 0.1; done
        drover up --dir own 2>/dev/null; eval "$(drover env --dir own)"; drover down 2>/dev/null"#;
    let first = outer.nest_after("-w n[1-3]", prelude, "first", "--dir queue", submit);
    outer.files.await_gate("submitted");
    let inner = "DROVER_SOCKET=queue/door.sock drover squeue -h -r";
    outer.await_output(&format!("{inner} | wc -l"), "500");
    assert_eq!(outer.run("squeue -h -o '%i %D'").succeeded(), format!("{} 3", first.job));
    first.end_allocation();
    outer.await_nothing_running();

    outer.files.open_gate("half");
    let finish = format!("{}; sinfo -h -o %N; sacct -nXP -o State | uniq -c | xargs", suite::DRAIN);
    let second = outer.nest_after("-w n[2-4]", "", "second", "--dir queue", &finish);
    assert_eq!(second.wait().succeeded(), "n[2-4]\n1000 COMPLETED");
    assert_eq!(outer.run("squeue -h -t all | wc -l").succeeded(), "2");

    let done = outer.files.read("done");
    let runs = done.lines().map(|line| line.split_once(' ').unwrap());
    let mut runs: Vec<(u32, &str)> = runs.map(|(n, node)| (n.parse().unwrap(), node)).collect();
    runs.sort();
    assert!(runs.iter().map(|run| run.0).eq(1..=1000), "{runs:?}");
    for (half, nodes) in runs.chunks(500).zip([["n1", "n2", "n3"], ["n2", "n3", "n4"]]) {
        assert_eq!(half.iter().map(|run| run.1).collect::<BTreeSet<_>>(), nodes.into());
    }
}

#[test]
fn a_script_whose_command_is_killed_just_before_its_agent_has_not_finished() {
    let Some(outer) = Outer::start(System::Ssh) else { return };
    // Slurm's order at the end of a job, drawn out until the script has exited with 0.
    let script = r#"
        sbatch -Q -w n1 -o /dev/null --wrap './gate swept & echo $$ $! >pids; wait'
        until [ -e swept.in -a -s pids ]; do sleep 0.1; done
        read -r script command <pids
        agent=$(drover status | sed -n 's/^n1 *pid \([0-9]*\).*/\1/p')
        kill -CONT "$agent"; kill "$command"
        while [ -e "/proc/$script" ]; do sleep 0.01; done
        kill "$agent""#;
    let ran = outer.nest("swept", "--dir queue", script).wait();
    assert!(ran.stderr.contains("1 job left in the queue"), "{ran:#?}");
}

#[test]
fn a_nest_has_only_the_gpus_of_its_job() {
    let Some(outer) = Outer::start(System::Drover) else { return };
    outer.run("sbatch -w n1 --gres=gpu:1 --mem=10 -o /dev/null --wrap './gate other'").succeeded();
    outer.files.await_gate("other");
    let script =
        "srun -w n1 --gres=gpu:a100:1 printenv CUDA_VISIBLE_DEVICES; srun --gres=gpu:2 true";
    let ran = outer.nest_after("--gres=gpu:1 -w n[1-3]", "", "some", "", script).wait();
    assert_eq!(ran.stdout, "1\n", "{ran:#?}");
    ran.failed_saying("GPU");
    outer.nest("none", "", "srun --gres=gpu:1 true").wait().failed_saying("GPU");
}

#[test]
fn a_nest_has_the_gpus_of_all_tasks_or_chunks_on_a_node() {
    let requests = [
        (System::Drover, "sbatch -W -N1 -n2 --gpus-per-task=1"),
        (System::Pbs, "qsub -V -W block=true -l select=2:ngpus=1"),
    ];
    for (system, submit) in requests {
        let Some(outer) = Outer::start(system) else { return };
        outer.files.write("job", "#!/bin/sh\ndrover nest -- sinfo -Nh -o '%N %G'\n");
        outer.run(&format!("{submit} -o out -e err job")).succeeded();
        assert_eq!(outer.files.read("out"), "n1 gpu:a100:2\n", "{submit}");
    }
}

#[test]
fn over_ssh_a_node_of_the_enclosing_job_is_not_taken_whole() {
    let Some(outer) = Outer::start(System::Ssh) else { return };
    let script = r#"sinfo -Nh -n n1 -o '%c %m'
        for agent in $(drover status | sed -n 's/^n[12] *pid \([0-9]*\).*/\1/p'); do
            grep -zcx CUDA_VISIBLE_DEVICES= "/proc/$agent/environ"
        done; true"#;
    outer.files.write("inner", script);
    let job =
        "SLURM_JOB_ID=1 SLURM_JOB_NODELIST=n1.site SLURM_JOB_CPUS_PER_NODE=1 SLURM_MEM_PER_NODE=99";
    let ran = outer.run(&format!("{job} drover nest --hosts n1,n2 -- sh inner"));
    assert_eq!(ran.succeeded(), "1 99\n1\n0");
}

#[test]
fn a_host_that_ssh_cannot_enter_is_named_and_the_others_are_cleared() {
    let Some(outer) = Outer::start(System::Ssh) else { return };
    let refused = outer.run("drover nest --hosts n1,n4 -- touch ran");
    refused.failed_saying("did not start on n4: Host key verification failed");
    outer.await_nothing_running();
    assert_eq!(outer.run("ls -A tmp; ls ran 2>/dev/null || true").succeeded(), "");

    outer.files.write("machines", "\u{feff}n1\r\nn1\r\n# n4\r\nn2\r\n");
    let shell = "echo 'sinfo -h -o %N' | SHELL=/bin/bash drover nest --hosts ./machines";
    assert_eq!(outer.run(shell).succeeded(), "n[1-2]");
    assert_eq!(outer.run("drover nest --hosts n1 -- ./no-such-program").status, 127);
}

#[test]
fn a_job_that_ignores_sigterm_is_killed_and_so_is_an_agent_that_is_stuck() {
    let Some(outer) = Outer::start(System::Ssh) else { return };
    let script = r#"
        sbatch -Q -w n1 -o /dev/null --wrap 'trap "" TERM; ./gate deaf'
        sbatch -Q -w n2 -o /dev/null --wrap './gate stuck'
        until [ -e deaf.in -a -e stuck.in ]; do sleep 0.1; done
        kill -STOP "$(drover status | sed -n 's/^n2 *pid \([0-9]*\).*/\1/p')""#;
    outer.nest("stubborn", "", script).wait().succeeded();
    outer.await_nothing_running();
}

#[test]
fn a_directory_is_taken_over_from_another_host_only_once_that_has_fallen_silent() {
    let Some(outer) = Outer::start(System::Ssh) else { return };
    let nest = "drover nest --hosts n1 --dir queue true";
    outer.run(nest).succeeded();
    // As on a file system whose locks do not reach other hosts.
    let holder = r#"while [ ! -e dead ]; do
        echo "{\"host\": \"far\", \"pid\": 1, \"beat\": $((++beat))}" >note
        mv note queue/controller/nest.json; sleep 0.1
    done & until [ -e queue/controller/nest.json ]; do sleep 0.1; done"#;
    let refused =
        outer.run(&format!("{holder}; {nest}; status=$?; touch dead; wait; exit $status"));
    refused.failed_saying("pid 1 on far");
    outer.run(nest).succeeded();
}

#[test]
fn a_nest_says_what_it_lacks() {
    let files = Cluster::not_started();
    files.run("drover nest true").failed_saying("--hosts");
    files.run("drover nest --hosts , true").failed_saying("names no host");
    files.run("drover nest --hosts=-oProxyCommand true").failed_saying("cannot name a node");
    files.run("SLURM_JOB_ID=1 drover nest true").failed_saying("SLURM_JOB_NODELIST");
    files.write("nodes", "n1\n");
    let pbs = "PBS_JOBID=1 PBS_NODEFILE=nodes DROVER_TM_LIBRARY=./nodes drover nest true";
    files.run(pbs).failed_saying("cannot use PBS's task manager");
}
