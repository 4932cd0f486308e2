//! Scripts and steps that are saved, moved and rolled back, and never know it.

use super::{Saving, numbers};

/// It stops at gates a, b and c, and leaves a mark each time that it starts from the top.
const PIPELINE: &str = r#"echo started >>starts
(setsid sh -c './gate orphan; echo orphan >orphan' &)
echo kept >/dev/shm/memory
for gate in a b c; do seq 1000; ./gate $gate; done | while read -r _; do echo "line $((++n))"; done | cat
touch orphan.go; until [ -s orphan ]; do sleep 0.1; done
cat /dev/shm/memory orphan; id -u; exit 7"#;

#[test]
fn a_pipeline_is_saved_moved_vacated_and_rolled_back_with_exact_output() {
    let Some(cluster) = Saving::start("") else { return };
    let job = cluster.submit_script("-w n1", PIPELINE);
    cluster.await_gate("a");
    cluster.migrate(job, "n2");
    cluster.checkpoint("vacate", job);
    assert_eq!(cluster.output(&format!("squeue -h -j {job} -o %T")), "PENDING");
    cluster.checkpoint("restart", job);
    cluster.checkpoint("create", job);
    cluster.open_gate("a");
    cluster.await_text("out", "line 2000\n");
    cluster.user(&format!("scontrol requeue {job}"));
    ["b", "c"].iter().for_each(|gate| cluster.open_gate(gate));
    assert_eq!(cluster.finish(job, "State,ExitCode"), "FAILED|7:0");
    assert_eq!(cluster.read("out"), numbers(1..=3000, "line ") + "kept\norphan\n65534\n");
    assert_eq!(cluster.read("starts"), "started\n");
}

#[test]
fn steps_on_several_nodes_keep_their_input_output_and_exit_codes() {
    let Some(cluster) = Saving::start("") else { return };
    let script = r#"srun -N2 -n2 --overlap -u -l sh -c 'echo before; ./gate side; echo after; exit 3' >side 2>&1 &
{ seq 50000; ./gate input; seq 50001 100000; } | srun -N1 -n1 -r1 --overlap cat
wait $!; echo "side $?"
srun -N2 -n2 -o name-%N sh -c 'echo $(hostname) $SLURMD_NODENAME'; cat name-n1 name-n2"#;
    let job = cluster.submit_script("-w n[1-2] -N2", script);
    cluster.await_text("side", "0: before");
    cluster.await_text("side", "1: before");
    cluster.await_gate("input");
    cluster.migrate(job, "n[3-4]");
    let cgroups = format!(
        "scontrol listpids {job}.0 n4 | awk 'NR > 1 {{ print \"/proc/\" $1 \"/cgroup\" }}'"
    );
    let placed = cluster.output(&format!("grep -hs ^0:: $({cgroups}) | sed 's|.*/||' | sort -u"));
    assert_eq!(placed, "step-0");
    cluster.migrate(job, "n[2-3]");
    ["side", "input"].iter().for_each(|gate| cluster.open_gate(gate));
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), numbers(1..=100_000, "") + "side 3\nn1 n1\nn2 n2\n");
    assert_eq!(
        cluster.output("grep -v srun: side | sort"),
        "0: after\n0: before\n1: after\n1: before"
    );
}

#[test]
fn a_job_that_starts_step_after_step_can_be_moved_at_any_moment() {
    let Some(cluster) = Saving::start("") else { return };
    let script = r#"n=0; until [ -e enough ]; do srun -N2 -n2 sh -c "[ \$SLURM_PROCID = 0 ] || echo $((++n))" || exit; done
echo $n >count"#;
    let job = cluster.submit_script("-N2 -w n[1-2]", script);
    cluster.await_text("out", "2\n");
    for nodes in ["n[3-4]", "n[1-2]", "n[2-3]", "n[3-4]"] {
        cluster.checkpoint("create", job);
        cluster.migrate(job, nodes);
    }
    cluster.write("enough", "");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED", "{}", cluster.read("out"));
    assert_eq!(cluster.read("out"), numbers(1..=cluster.read("count").trim().parse().unwrap(), ""));
}

#[test]
fn a_restored_job_is_signalled_limited_and_cancelled_like_any_other() {
    let Some(cluster) = Saving::start("") else { return };
    let script =
        "trap 'echo usr1' USR1; trap 'echo term; exit' TERM; ./gate up & while :; do wait; done";
    let signalled = cluster.submit_script("-w n1", script);
    cluster.await_gate("up");
    let hungry = cluster.submit_script("-w n1 --mem=100 -o hungry", "./gate eat; tail /dev/zero");
    cluster.await_gate("eat");
    [signalled, hungry].into_iter().for_each(|job| cluster.migrate(job, "n2"));
    cluster.user(&format!("scancel -b -s USR1 {signalled}"));
    cluster.await_text("out", "usr1\n");
    cluster.user(&format!("scancel {signalled}"));
    assert!(cluster.finish(signalled, "State").starts_with("CANCELLED"));
    assert!(cluster.read("out").contains("CANCELLED AT") && cluster.read("out").contains("term\n"));
    if cluster.output("drover doctor").contains("memory limits: enforced") {
        cluster.open_gate("eat");
        assert_eq!(cluster.finish(hungry, "State"), "OUT_OF_MEMORY");
    }
}

#[test]
fn doctor_proves_criu_with_a_real_dump() {
    let Some(cluster) = Saving::start("") else { return };
    assert!(cluster.output("drover doctor").contains("criu has saved and restored a process"));
    cluster.script("criu", "#!/bin/sh\n[ \"$1\" = --version ] && echo Version: 4.2\n");
    let said = cluster.output("PATH=$PWD:$PATH drover doctor");
    assert!(said.contains("--checkpoint will not work: CRIU failed"), "{said}");
}
