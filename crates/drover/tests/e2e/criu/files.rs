//! What a restore does with the files that a job holds.

use super::Saving;
use crate::harness::USER;

#[test]
fn a_file_swapped_for_one_that_only_root_can_read_is_not_given_to_the_job() {
    let Some(cluster) = Saving::start("") else { return };
    cluster.output(
        "echo secret >secret; mkdir closed; echo secret >closed/data; chmod 600 secret closed/data",
    );
    cluster.user("mkdir mine; echo public >mine/data; chmod 600 mine/data");
    let job = cluster.submit_script("", "exec 3<mine/data; ./gate held; cat <&3");
    cluster.await_gate("held");
    cluster.checkpoint("vacate", job);
    cluster.open_gate("held");
    cluster.user("mv mine earlier");
    let swaps = [
        ("mkdir mine; ln -s ../secret mine/data", "symbolic link"),
        ("ln -s closed mine", "symbolic link"),
        ("mkdir mine; ln secret mine/data", "Permission denied"),
    ];
    for (swap, cause) in swaps {
        cluster.output(swap);
        let said = cluster.refused_restart(job);
        assert!(said.contains("mine/data") && said.contains(cause), "{said}");
        cluster.output("rm -r mine");
    }
    cluster.user("mv earlier mine");
    cluster.checkpoint("restart", job);
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), "public\n");
}

#[test]
fn a_changed_executable_is_named_and_an_equal_copy_will_do() {
    let Some(cluster) = Saving::start("") else { return };
    cluster.user("cp /bin/sh solver");
    let job = cluster.submit_script("", "./solver -c './gate held; echo solved'");
    cluster.await_gate("held");
    cluster.checkpoint("vacate", job);
    cluster.open_gate("held");
    cluster.user("printf changed | dd of=solver bs=1 seek=20000 conv=notrunc");
    let said = cluster.refused_restart(job);
    assert!(said.contains("/solver has changed"), "{said}");
    cluster.user("cp /bin/sh solver");
    cluster.checkpoint("restart", job);
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), "solved\n");
}

#[test]
fn a_rollback_keeps_the_tails_that_it_cuts_and_spares_what_another_job_writes() {
    let Some(cluster) = Saving::start("") else { return };
    cluster.user("sbatch -o /dev/null --wrap 'exec >>common; echo other; ./gate other'");
    cluster.await_gate("other");
    let script = "exec 3>written 4>>appended 5>>common
say() { for descriptor in 3 4 5; do echo $1 >&$descriptor; done; }
say one; ./gate saved; say two; ./gate lost";
    let job = cluster.submit_script("", script);
    cluster.await_gate("saved");
    cluster.checkpoint("create", job);
    cluster.open_gate("saved");
    cluster.await_gate("lost");
    cluster.user(&format!("scontrol requeue {job}"));
    cluster.await_output("grep -c two common", "2");
    cluster.open_gate("lost");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    for file in ["written", "appended"] {
        assert_eq!(cluster.read(file), "one\ntwo\n");
        assert_eq!(cluster.read(&format!("{file}.rolled-back-{job}.1")), "two\n");
    }
    assert_eq!(cluster.read("common"), "other\none\ntwo\ntwo\n");
}

#[test]
fn an_arrays_common_log_is_never_cut() {
    let Some(cluster) = Saving::start("") else { return };
    let script = "echo begun $SLURM_ARRAY_TASK_ID; ./gate task$SLURM_ARRAY_TASK_ID; echo done";
    let array = cluster.submit_script("-a 1-2%1 --open-mode=append", script);
    cluster.await_gate("task1");
    cluster.checkpoint("create", format!("{array}_1"));
    cluster.user(&format!("scontrol requeuehold {array}_1"));
    cluster.open_gate("task2");
    cluster.await_text("out", "done\n");
    cluster.open_gate("task1");
    cluster.user(&format!("scontrol release {array}_1"));
    assert_eq!(cluster.finish(array, "State"), "COMPLETED\nCOMPLETED");
    assert_eq!(cluster.output("grep -v CANCELLED out"), "begun 1\nbegun 2\ndone\ndone");
}

#[test]
fn the_default_output_is_rolled_back_and_leaves_no_tail() {
    let Some(cluster) = Saving::start("") else { return };
    let script = "echo one; ./gate saved; echo two; srun echo three >&2; echo >>runs; ./gate lost";
    let job = cluster.user(&format!("sbatch --parsable --checkpoint --wrap '{script}'"));
    cluster.await_gate("saved");
    cluster.checkpoint("create", &job);
    cluster.open_gate("saved");
    cluster.await_gate("lost");
    cluster.user(&format!("scontrol requeue {job}"));
    cluster.await_text("runs", "\n\n");
    cluster.open_gate("lost");
    assert_eq!(cluster.finish(&job, "State"), "COMPLETED");
    assert_eq!(cluster.output("cat slurm-*"), "one\ntwo\nthree");
}

#[test]
fn an_output_that_is_named_for_its_node_leaves_no_tail_after_a_move() {
    let Some(cluster) = Saving::start("") else { return };
    let script = "echo one; ./gate saved; echo two; echo >>runs; ./gate lost";
    let job = cluster.submit_script("-w n1 -o log-%j-%N", script);
    cluster.await_gate("saved");
    cluster.migrate(job, "n2");
    cluster.open_gate("saved");
    cluster.await_gate("lost");
    cluster.user(&format!("scontrol requeue {job}"));
    cluster.await_text("runs", "\n\n");
    cluster.open_gate("lost");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.output("cat log-*"), "one\ntwo");
}

#[test]
fn the_output_of_a_job_that_no_node_of_ours_can_see_is_not_cut() {
    let Some(cluster) = Saving::start("") else { return };
    let job = cluster.submit_script("--open-mode=append", "echo ours; ./gate held; echo done");
    cluster.await_gate("held");
    cluster.checkpoint("create", job);
    // One that has ended has no process here, just as one on another host.
    cluster.user("ln -s . here; sbatch --wait --open-mode=append -o here/out --wrap 'echo theirs'");
    cluster.user(&format!("scontrol requeue {job}"));
    cluster.await_output(&format!("sacct -nXPD -j {job} -o State"), "REQUEUED\nRUNNING");
    cluster.open_gate("held");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.output("grep -v CANCELLED out"), "ours\ntheirs\ndone");
}

/// A job that runs these lines of Python and then waits at the gate `name`.
fn python_job(cluster: &Saving, name: &str, lines: &str) -> u64 {
    let program = format!("import os, socket; {lines}; os.system('./gate {name}')");
    let job = cluster.submit_script("", &format!("/usr/bin/python3 -c \"{program}\""));
    cluster.await_gate(name);
    job
}

#[test]
fn a_restore_removes_no_file_that_has_taken_a_sockets_name() {
    let Some(cluster) = Saving::start("") else { return };
    let bind = "s = socket.socket(socket.AF_UNIX); s.bind(os.getcwd() + '/name'); s.listen()";
    let job = python_job(&cluster, "bound", bind);
    cluster.checkpoint("vacate", job);
    cluster.output("rm name; echo precious >name");
    let said = cluster.refused_restart(job);
    assert!(said.contains("something else has that name"), "{said}");
    assert_eq!(cluster.read("name"), "precious\n");
}

#[test]
fn a_job_is_not_saved_while_it_holds_what_cannot_be_checked() {
    let Some(cluster) = Saving::start("") else { return };
    for (name, lines, cause) in [
        (
            "transit",
            "a, b = socket.socketpair(); socket.send_fds(a, [b'x'], [0])",
            "nobody has received",
        ),
        ("relative", "s = socket.socket(socket.AF_UNIX); s.bind('here')", "absolute path"),
        ("kernel", "f = open('/proc/self/pagemap', 'rb')", "pagemap"),
    ] {
        let job = python_job(&cluster, name, lines);
        cluster.run_as(USER, &format!("scontrol checkpoint create {job}")).failed_saying(cause);
        cluster.open_gate(name);
        assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    }
}

#[test]
fn a_run_that_is_rolled_back_does_not_clean_up_what_its_image_holds() {
    let Some(cluster) = Saving::start("") else { return };
    let script = "echo data >scratch; exec 3<scratch; trap 'rm scratch' EXIT; ./gate held; cat <&3";
    let job = cluster.submit_script("", script);
    cluster.await_gate("held");
    cluster.checkpoint("create", job);
    cluster.user(&format!("scontrol requeue {job}"));
    cluster.await_output(&format!("sacct -nXPD -j {job} -o State"), "REQUEUED\nRUNNING");
    cluster.open_gate("held");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), "data\n");
}
