//! What holds for a nest whichever system starts its agents.

use super::outer::{Outer, System};

pub const DRAIN: &str = "while [ -n \"$(squeue -h)\" ]; do sleep 0.1; done";

pub fn run(outer: &Outer) {
    the_command_gets_a_cluster_of_what_was_granted(outer);
    however_a_nest_ends_the_next_runs_only_what_had_not_finished(outer);
    a_lost_agents_job_moves_to_another_node(outer);
    an_agent_that_cannot_start_is_named_with_the_reason(outer);
}

fn assert_no_files_are_left(outer: &Outer) {
    assert_eq!(outer.run("ls -A tmp").succeeded(), "");
}

fn the_command_gets_a_cluster_of_what_was_granted(outer: &Outer) {
    let script = r#"
        sinfo -Nh -o '%N %c %m' >sizes
        env >command.env
        sbatch -W -Q -J inner -o job.env --wrap env
        srun -N3 printenv SLURMD_NODENAME | sort | xargs
        sbatch -Q -o /dev/null --wrap './gate unfinished'
        setsid -f ./gate stray
        ./gate first
        exit 7"#;
    let prelude = "export SBATCH_PARTITION=outer SLURM_OUTER=1 PBS_OUTER=1 USERS_OWN=1";
    let nest = outer.nest_after("", prelude, "first", "", script);
    for gate in ["first", "unfinished", "stray"] {
        outer.files.await_gate(gate);
    }
    let keepers = outer.files.processes().into_iter().map(|(_, words)| words);
    let keepers: Vec<String> = keepers.filter(|words| words.contains("nested keeper")).collect();
    assert!(keepers.len() >= 3 && !keepers.concat().contains("drover1-"), "{keepers:?}");
    outer.files.open_gate("first");
    let ran = nest.wait();
    assert_eq!((ran.status, &*ran.stdout), (7, "n1 n2 n3\n"), "{ran:#?}");
    assert!(ran.stderr.contains("dropped 1 job that had not finished"), "{ran:#?}");
    outer.await_nothing_running();
    assert_no_files_are_left(outer);

    if outer.system != System::Ssh {
        assert_eq!(outer.files.read("sizes"), "n1 2 1000\nn2 2 1000\nn3 2 1000\n");
    }
    let (command, job) = (outer.files.read("command.env"), outer.files.read("job.env"));
    let is_outer = |line: &&str| ["SLURM", "SBATCH", "PBS_"].iter().any(|at| line.starts_with(at));
    assert_eq!(command.lines().find(is_outer), None);
    assert!(job.contains("USERS_OWN=1") && job.contains("SLURM_JOB_NUM_NODES=1\n"), "{job}");
    assert!(!job.contains("_OUTER") && !job.contains("drover1-"), "{job}");
}

fn however_a_nest_ends_the_next_runs_only_what_had_not_finished(outer: &Outer) {
    let submit = r#"
        sbatch -Q -W -J short -o /dev/null --wrap 'echo >>short.runs'
        sbatch -Q -J long -o /dev/null --wrap 'trap "echo >>long.told; exit 1" TERM
            echo >>long.runs; setsid -f ./gate escaped; ./gate long & wait'
        sbatch -Q -J after -d afterok:2 -o /dev/null --wrap 'echo >>after.runs'
        ./gate forever"#;
    let runs = |name: &str| outer.files.read(name).len();
    let await_run = |count: &str| outer.await_output("wc -l <long.runs", count);

    let nest = outer.nest("terminated", "--dir queue", submit);
    outer.files.await_gate("forever");
    await_run("1");
    outer.run("drover nest --hosts n1 --dir queue true").failed_saying("in use by a nest");
    outer.run("drover up --dir queue").failed_saying("in use by a nest");
    nest.signal("TERM");
    let ran = nest.wait();
    assert!(ran.status == 143 && ran.stderr.contains("2 jobs left in the queue"), "{ran:#?}");
    assert_eq!(runs("long.told"), 1);
    outer.await_nothing_running();

    // The job outlasts the nest, so that the outer system does not clear up for it.
    let nest =
        outer.nest_after("", "trap './gate outer' EXIT", "killed", "--dir queue", "./gate forever");
    await_run("2");
    nest.signal("KILL");
    outer.files.await_gate("outer");
    outer.await_nothing_running_but(&["killed.job", "slurm_script", "gate outer", "sleep"]);
    assert_no_files_are_left(outer);
    outer.files.open_gate("outer");
    outer.await_nothing_running();

    let nest = outer.nest("cancelled", "--dir queue", "./gate forever");
    await_run("3");
    nest.end_allocation();
    outer.await_nothing_running();

    outer.files.open_gate("long");
    let last =
        outer.nest("last", "--dir queue", &format!("{DRAIN}; sacct -nXP -o JobName,State | sort"));
    assert_eq!(last.wait().succeeded(), "after|COMPLETED\nlong|COMPLETED\nshort|COMPLETED");
    assert_eq!(["short.runs", "long.runs", "after.runs"].map(runs), [1, 4, 1]);
}

fn a_lost_agents_job_moves_to_another_node(outer: &Outer) {
    let script = r#"
        sbatch -Q -o /dev/null --wrap 'echo $SLURMD_NODENAME >>moved.runs; ./gate moved'
        until [ -e moved.in ]; do sleep 0.1; done
        kill -KILL "$(drover status | sed -n 's/^n1 *pid \([0-9]*\).*/\1/p')"
        until [ "$(wc -l <moved.runs)" = 2 ]; do sleep 0.1; done
        sinfo -Nh -n n1 -o %T; exit 3"#;
    let ran = outer.nest("lost", "", script).wait();
    assert!(ran.status == 3 && ran.stdout.starts_with("down"), "{ran:#?}");
    assert!(ran.stderr.contains("lost the agent on n1"), "{ran:#?}");
    assert_eq!(outer.files.read("moved.runs"), "n1\nn2\n");
    outer.await_nothing_running();
}

fn an_agent_that_cannot_start_is_named_with_the_reason(outer: &Outer) {
    outer.as_root("mount -n -o remount,bind,noexec tmp").succeeded();
    let ran = outer.nest("failed", "", "touch failed.ran").wait();
    outer.as_root("mount -n -o remount,bind,exec tmp").succeeded();
    assert!(ran.stderr.contains("TMPDIR") && !outer.files.path("failed.ran").exists(), "{ran:#?}");
    ran.failed_saying("the agent did not start on n");
    outer.await_nothing_running();
}
