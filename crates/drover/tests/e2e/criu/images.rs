//! Images that are damaged, unsafe or old, and agents that die while one is written or read.

use super::Saving;
use crate::harness::USER;

const IMAGES: &str = "\"$CLUSTER\"/checkpoints/*";

#[test]
fn a_damaged_image_is_named_and_the_job_is_not_started_over() {
    let Some(cluster) = Saving::start("") else { return };
    let job = cluster.submit_script("", "echo begun; ./gate held; echo done");
    cluster.await_gate("held");
    cluster.checkpoint("vacate", job);
    cluster.open_gate("held");
    cluster.run_as(USER, &format!("ls {IMAGES}/")).failed_saying("Permission denied");
    for file in ["manifest", "node-n1/record", "node-n1/pstree.img", "node-n1/pages-3.img"] {
        let path = cluster.output(&format!("ls {IMAGES}/1/{file}"));
        cluster.output(&format!(
            "cp {path} whole; printf X | dd of={path} bs=1 seek=100 conv=notrunc"
        ));
        let said = cluster.refused_restart(job);
        assert!(said.contains(&format!("damaged: {path}")), "{said}");
        cluster.output(&format!("cp whole {path}"));
    }
    cluster.checkpoint("restart", job);
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), "begun\ndone\n");
}

#[test]
fn a_cpu_that_lacks_the_jobs_instructions_is_named() {
    let Some(cluster) = Saving::start("") else { return };
    // The sandbox has a /proc of its own, which is where the richer CPU has to be shown.
    let job = cluster.submit_script("", "./gate held");
    cluster.await_gate("held");
    let shepherd = cluster.processes().into_iter().find(|(_, words)| words.contains("__shepherd"));
    cluster.output("sed -E 's/^(flags|Features).*/& avx1024/' /proc/cpuinfo >cpuinfo");
    let pid = shepherd.unwrap().0;
    cluster.output(&format!("nsenter -t {pid} -m -p mount --bind $PWD/cpuinfo /proc/cpuinfo"));
    cluster.checkpoint("vacate", job);
    let said = cluster.refused_restart(job);
    assert!(said.contains("CPU lacks avx1024"), "{said}");
}

#[test]
fn old_images_are_pruned_and_none_is_written_where_users_could_change_it() {
    let Some(cluster) = Saving::start("min_job_age = '1s'") else { return };
    let job = cluster.submit_script("", "./gate held");
    cluster.await_gate("held");
    (0..4).for_each(|_| cluster.checkpoint("create", job));
    cluster.await_output(&format!("ls {IMAGES}"), "3\n4");
    cluster.output("chmod o+w \"$CLUSTER\"/checkpoints");
    cluster
        .run_as(USER, &format!("scontrol checkpoint create {job}"))
        .failed_saying("users can change");
    cluster.output("chmod o-w \"$CLUSTER\"/checkpoints");
    cluster.open_gate("held");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    cluster.await_output("ls \"$CLUSTER\"/checkpoints", "");
}

#[test]
fn an_agent_killed_while_criu_works_loses_neither_the_save_nor_the_restore() {
    let Some(cluster) = Saving::start("") else { return };
    let (real, work) = (cluster.output("command -v criu"), cluster.path(""));
    let gated = format!(
        "#!/bin/sh -p\n[ $1 = swrk ] && (cd {work:?} && ./gate $(cat phase)) >/dev/null 2>&1\nexec {real} \"$@\"\n"
    );
    cluster.script("gated-criu", &gated);
    cluster.write("drover.toml", format!("criu = {:?}", cluster.path("gated-criu")));
    cluster.output("drover down");
    cluster.up("--config drover.toml");
    let job = cluster.submit_script("-w n1", "echo begun; srun ./gate held; echo done");
    cluster.await_gate("held");
    cluster.write("phase", "n1");
    let moving = cluster.spawn(&format!("drover migrate {job} --to n2"));
    // The first agent stays away until the next phase has its name.
    for node in ["n1", "n2"] {
        cluster.await_gate(node);
        cluster.kill(&[node]);
        cluster.open_gate(node);
        cluster.await_output(&format!("ls {IMAGES}/1/node-n1 | grep -x draft"), "draft");
        cluster.write("phase", "n2");
        cluster.up("");
    }
    moving.wait().succeeded();
    cluster.open_gate("held");
    assert_eq!(cluster.finish(job, "State,NodeList"), "COMPLETED|n2");
    assert_eq!(cluster.read("out"), "begun\ndone\n");
}
