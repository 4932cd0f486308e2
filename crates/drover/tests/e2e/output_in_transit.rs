//! A step that has ended while its output still waits on its node.

use rustix::process::Signal;

use crate::harness::{Cluster, Running, signal_if_alive};

/// Returns an `srun` that is stopped, and whose connection has been broken.
fn step_ends_unheard(cluster: &Cluster) -> Running {
    let srun = cluster.spawn("echo $$ >srun.pid; exec srun -w n1 sh -c './gate task; echo result'");
    cluster.await_gate("task");
    cluster.output("kill -STOP $(<srun.pid)");
    cluster.kill(&["controller"]);
    cluster.up("");
    cluster.open_gate("task");
    cluster.await_output("sacct -nXP -o State", "COMPLETED");
    srun
}

#[test]
fn srun_fails_and_says_so_if_the_output_of_finished_tasks_is_lost() {
    let cluster = Cluster::start();
    let srun = step_ends_unheard(&cluster);
    let supervisors = cluster.pids_with(&["__supervisor"]);
    supervisors.iter().for_each(|&pid| signal_if_alive(pid, Signal::KILL));
    cluster.await_exit(&supervisors);
    cluster.output("kill -CONT $(<srun.pid)");
    srun.wait().failed_saying("n1: the tasks finished, but the node failed");
}

#[test]
fn output_waits_for_the_agent_of_a_drained_node_to_restart() {
    let cluster = Cluster::start();
    let srun = step_ends_unheard(&cluster);
    cluster.output("scontrol update NodeName=n1 State=DRAIN Reason=upgrade");
    cluster.kill(&["n1"]);
    cluster.await_output("sinfo -h -n n1 -o %T", "drained*");
    cluster.output("sdiag --reset && kill -CONT $(<srun.pid)");
    // It has asked the way to its step while the agent is absent.
    cluster.await_output("sdiag | grep -c STEP", "1");
    cluster.up("");
    assert_eq!(srun.wait().succeeded(), "result");
}
