//! What `srun` does beyond Slurm's recorded behaviour: its streams, signals and terminal.

use crate::harness::{Cluster, lacks_program};

#[test]
fn a_waiting_step_names_the_step_that_holds_its_cpus() {
    let cluster = Cluster::start();
    let job =
        cluster.submit("--wrap 'srun ./gate a & ./gate b; srun -o ran echo yes 2>waits; wait'");
    cluster.await_gate("a");
    cluster.open_gate("b");
    cluster.await_text("waits", &format!("step {job}.0 holds"));
    cluster.open_gate("a");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("ran"), "yes\n");
}

#[test]
fn steps_inherit_cpus_per_task_but_mpirun_daemons_get_every_cpu() {
    let cluster = Cluster::start();
    let show = "-n1 printenv SLURM_CPUS_ON_NODE";
    let line =
        format!("salloc -N1 -n2 -c2 sh -c 'srun {show}; srun $PRTE_MCA_plm_slurm_args {show}'");
    assert_eq!(cluster.output(&line), "2\n4");
}

#[test]
fn a_step_in_another_job_takes_that_jobs_shape() {
    let cluster = Cluster::start();
    let job = cluster.submit("-w n4 --wrap './gate a'");
    cluster.await_gate("a");
    let line = format!("salloc -N2 -n4 srun --jobid={job} printenv SLURMD_NODENAME");
    assert_eq!(cluster.output(&line), "n4");
}

#[test]
fn input_reaches_every_task_once_through_the_death_of_every_daemon() {
    let cluster = Cluster::start();
    // The tasks read nothing until the daemons are back, so a full window is in flight.
    let srun = cluster.spawn("seq 500000 | srun -w n1,n2 sh -c './gate a$SLURM_PROCID; cksum'");
    cluster.await_gate("a0");
    cluster.await_gate("a1");
    cluster.kill(&["controller", "n1", "n2"]);
    cluster.up("");
    cluster.open_gate("a0");
    cluster.open_gate("a1");
    let sum = cluster.output("seq 500000 | cksum");
    assert_eq!(srun.wait().succeeded(), format!("{sum}\n{sum}"));
}

#[test]
fn output_held_back_by_a_stalled_reader_survives_the_death_of_every_daemon() {
    let cluster = Cluster::start();
    let srun = cluster.spawn("seq 900000 | srun -w n1 cat | { read -r one; ./gate a; cksum; }");
    cluster.await_gate("a");
    cluster.kill(&["controller", "n1"]);
    cluster.up("");
    cluster.open_gate("a");
    assert_eq!(srun.wait().succeeded(), cluster.output("seq 2 900000 | cksum"));
}

#[test]
fn a_step_ends_when_its_output_has_nowhere_to_go() {
    let cluster = Cluster::start();
    let ran = cluster.run("srun yes | head -1; squeue -h");
    assert_eq!((&*ran.stdout, &*ran.stderr), ("y\n", ""));
    cluster.run("srun echo lost >/dev/full").failed_saying("No space left");
}

#[test]
fn a_terminated_srun_gives_its_tasks_time_to_clean_up() {
    let cluster = Cluster::start();
    cluster.script("task", "#!/bin/bash\ntrap 'echo cleaned; exit 7' TERM\n./gate a & wait\n");
    let srun = cluster.spawn("echo $$ >pid; exec srun ./task");
    cluster.await_gate("a");
    cluster.output("kill $(cat pid)");
    let ran = srun.wait();
    assert_eq!((ran.status, &*ran.stdout), (7, "cleaned\n"), "{ran:?}");
}

#[test]
fn a_killed_srun_or_salloc_takes_its_job_with_it() {
    let cluster = Cluster::start();
    for (job, command) in [(1, "srun"), (2, "salloc srun")] {
        let _owner = cluster.spawn(&format!("echo $$ >pid; exec {command} ./gate {job}"));
        cluster.await_gate(&job.to_string());
        cluster.output("kill -9 $(<pid)");
        assert!(cluster.finish(job, "State").starts_with("CANCELLED"));
    }
}

#[test]
fn a_request_that_is_given_up_leaves_no_job_behind() {
    let cluster = Cluster::start();
    let srun = cluster.spawn("echo $$ >pid; exec srun --hold true");
    cluster.await_output("squeue -h -o %T", "PENDING");
    cluster.output("kill -INT $(cat pid)");
    srun.wait().failed_saying("stopped by signal 2");
    cluster.run("salloc --hold --immediate=2 true").failed_saying("Unable to allocate resources");
    cluster.await_output("sacct -nXP -o State | cut -c-9 | xargs", "CANCELLED CANCELLED");
}

/// Types into an interactive shell on a terminal. The test's own lines follow.
const TERMINAL: &str = r#"
import fcntl, os, pty, struct, termios
pid, terminal = pty.fork()
if pid == 0:
    os.execvp("bash", ["bash", "--norc", "--noediting", "-i"])
seen = b""
def expect(text):
    global seen
    while text.encode() not in seen:
        seen += os.read(terminal, 4096)
    seen = seen.split(text.encode(), 1)[1]
def press(keys):
    os.write(terminal, keys.encode())
def resize(rows, columns):
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
"#;

fn at_a_terminal(lines: &str) {
    if lacks_program("python3") {
        return;
    }
    let cluster = Cluster::start();
    cluster.write("user.py", format!("{TERMINAL}{lines}\npress('exit\\n')\nos.wait()\n"));
    cluster.output("python3 user.py");
}

#[test]
fn a_task_on_a_terminal_gets_its_size_and_keys_and_leaves_it_as_it_was() {
    at_a_terminal(
        r#"
resize(30, 100)
press("stty -g >before; srun --pty sh -c 'trap \"stty size\" WINCH; trap \"exit 9\" INT; ")
press("stty size; while :; do sleep 0.1; done'; echo status=$?; stty -g | cmp - before; echo same=$?\n")
expect("30 100")
resize(40, 120)
expect("40 120")
press("\x03")
expect("status=9")
expect("same=0")"#,
    );
}

#[test]
fn srun_in_the_background_leaves_the_terminal_to_the_shell() {
    at_a_terminal(
        r#"
press("srun sh -c 'echo at-$((1+1)); ./gate a; echo past-$((1+1)); head -1' & ")
press("./gate shell; read -r word; echo shell-got-$word; fg; echo status=$?\n")
expect("at-2")
press("first\n")
open("a.go", "w").close()
expect("past-2")
open("shell.go", "w").close()
expect("shell-got-first")
press("second\n")
expect("second\r\n")
expect("second\r\n")
expect("status=0")"#,
    );
}
