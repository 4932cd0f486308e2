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
    for file in
        ["manifest", "node-n1/record", "node-n1/pstree.img", "node-n1/pages-3.img", "drover-*"]
    {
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
    let inside = cluster.processes().into_iter().find(|(_, words)| words.contains("./gate held"));
    cluster.output("sed -E 's/^(flags|Features).*/& avx1024/' /proc/cpuinfo >cpuinfo");
    let pid = inside.unwrap().0;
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
    cluster.gate_criu("");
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

#[test]
fn a_job_that_was_saved_before_an_upgrade_resumes_after_it() {
    let Some(cluster) = Saving::start("") else { return };
    // The second `srun` is started by its path on the node.
    let script = "srun --overlap ./gate one & \"$CLUSTER\"/commands/srun --overlap ./gate two && wait $! && srun echo done";
    let job = cluster.submit_script("-w n1", script);
    ["one", "two"].into_iter().for_each(|gate| cluster.await_gate(gate));
    let upgrade = |release: u32| {
        cluster.output(&format!(
            "cd ../bin && cp drover new && echo {release} >>new && mv new drover"
        ));
        cluster.kill(&["controller", "n1", "n2", "n3", "n4"]);
        cluster.up("");
    };
    cluster.checkpoint("vacate", job);
    upgrade(2);
    cluster.checkpoint("restart", job);
    upgrade(3);
    cluster.migrate(job, "n2");
    let copies = format!("stat -c %i {IMAGES}/[12]/drover-* | uniq -c | awk '{{ print $1 }}'");
    assert_eq!(cluster.output(&copies), "2", "the images share one copy");
    ["one", "two"].into_iter().for_each(|gate| cluster.open_gate(gate));
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), "done\n");
}

#[test]
fn deleted_files_cannot_make_an_image_of_any_size() {
    let Some(cluster) = Saving::start("") else { return };
    let script = "fallocate -l 2200M big; exec 3<big; rm big; ./gate held";
    let job = cluster.submit_script("--mem=100", script);
    cluster.await_gate("held");
    let refused = cluster.run_as(USER, &format!("scontrol checkpoint create {job}"));
    refused.failed_saying("in deleted files, and its image may take 2148 MB");
    cluster.open_gate("held");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
}
