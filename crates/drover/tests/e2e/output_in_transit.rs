//! A step that has ended while its output still waits on its node.

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Cluster, Running};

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
    for (pid, words) in cluster.processes() {
        if words.contains("__supervisor") {
            let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
        }
    }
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
    // Time for it to ask the way while the agent is absent. Too little would only prove less.
    cluster.output("kill -CONT $(<srun.pid); sleep 1");
    cluster.up("");
    assert_eq!(srun.wait().succeeded(), "result");
}
