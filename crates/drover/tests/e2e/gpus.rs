//! GPUs and the switch tree, with stand-ins for the devices and for NVIDIA's library.

use crate::harness::{Cluster, lacks_program, lacks_root};

const TWO_NODES: &str = "--nodes 2 --cpus 4 --memory 4000 --gpus a100:2,v100:2";

/// Each task's value, in the order of the ranks.
fn of_tasks(cluster: &Cluster, options: &str, text: &str) -> String {
    cluster.output(&format!(
        "set -o pipefail; srun -l {options} sh -c 'echo {text}' | sort -n | cut -d' ' -f2- | paste -sd' '"
    ))
}

#[test]
fn each_task_is_told_its_gpus() {
    let cluster = Cluster::start_with(TWO_NODES);
    for (options, expected) in [
        ("", "n1:"),
        ("--gres=gpu", "n1:0"),
        ("-n2 --gres=GPU:V100:2", "n1:2,3 n1:2,3"),
        ("-N2 --gpus-per-node=v100:1", "n1:2 n2:2"),
        ("-G a100:3", "n1:0,1 n2:0"),
        ("-n3 --gpus-per-task=1", "n1:0 n1:1 n1:2"),
        ("-n2 --gpus-per-task=1 --gpu-bind=none", "n1:0,1 n1:0,1"),
        ("--gpus=2 --ntasks-per-gpu=2", "n1:0 n1:0 n1:1 n1:1"),
        ("-n3 --gres=gpu:4 --gpu-bind=map_gpu:3,1", "n1:3 n1:1 n1:3"),
        ("-n2 --gres=gpu:4 --gpu-bind=mask_gpu:0xc,0x1", "n1:2,3 n1:0"),
    ] {
        let told = of_tasks(&cluster, options, "$SLURMD_NODENAME:${CUDA_VISIBLE_DEVICES-unset}");
        assert_eq!(told, expected, "{options}");
    }
    let ran = cluster.run("srun -G1 --gpu-bind=verbose,closest true");
    assert!(ran.stderr.contains("gpu-bind: n1, task 0: global_list=0"), "{ran:?}");
    assert_eq!(
        cluster
            .output("CUDA_VISIBLE_DEVICES=7 SLURM_GPUS=v100:1 srun printenv CUDA_VISIBLE_DEVICES"),
        "2"
    );
}

#[test]
fn a_script_shares_its_gpus_out_among_its_steps() {
    let cluster = Cluster::start_with(TWO_NODES);
    cluster.write(
        "job.sh",
        r#"#!/bin/sh
#SBATCH -N1 -n2 --gpus=v100:2 --cpus-per-gpu=2 --mem-per-gpu=1G -o job.log
echo $SLURM_GPUS $SLURM_JOB_GPUS $SLURM_GPUS_ON_NODE $SLURM_CPUS_ON_NODE $SLURM_MEM_PER_GPU $CUDA_DEVICE_ORDER
srun -n1 --gres=none sh -c 'echo "[$CUDA_VISIBLE_DEVICES]"'
srun -n1 sh -c 'echo $CUDA_VISIBLE_DEVICES'
for gate in a b; do
    srun -n1 -G1 sh -c "echo \$SLURM_STEP_GPUS/\$SLURM_CPUS_ON_NODE >$gate.gpus; ./gate $gate" &
done
wait
"#,
    );
    let job = cluster.submit("job.sh");
    cluster.await_gate("a");
    cluster.await_gate("b");
    assert_eq!(cluster.output("sort a.gpus b.gpus"), "2/2\n3/2");
    assert_eq!(
        cluster.output("sinfo -hN -n n1 -O Gres:0,GresUsed:0 | tr -d ' '"),
        "gpu:a100:2,gpu:v100:2gpu:a100:0(IDX:N/A),gpu:v100:2(IDX:2-3)"
    );
    let shown = cluster.output(&format!("scontrol -d show job {job}; scontrol show node n1"));
    for phrase in [
        "TresPerJob=gres/gpu:v100:2",
        "GRES=gpu:v100:2(IDX:2-3)",
        "billing=4,gres/gpu=4,gres/gpu:a100=2",
    ] {
        assert!(shown.contains(phrase), "{shown}");
    }
    let json = cluster.run("squeue --json").json();
    assert_eq!(json["jobs"][0]["gres_detail"][0], "gpu:v100:2(IDX:2-3)");

    let waiting = cluster.submit("-w n1 --gres=gpu:v100 --wrap true");
    assert_eq!(
        cluster.output(&format!("squeue -h -j {waiting} -o '%T %b'")),
        "PENDING gres/gpu:v100:1"
    );
    cluster.open_gate("a");
    cluster.open_gate("b");
    assert_eq!(
        cluster.finish(job, "AllocTRES"),
        "billing=4,cpu=4,gres/gpu=2,gres/gpu:v100=2,mem=2G,node=1"
    );
    assert_eq!(cluster.read("job.log"), "v100:2 2,3 2 4 1024 PCI_BUS_ID\n[]\n2,3\n");
    assert!(cluster.output(&format!("sacct -nP -j {job}.2 -o AllocTRES")).contains("gres/gpu=1,"));
    assert_eq!(cluster.finish(waiting, "State"), "COMPLETED");
}

#[test]
fn what_cannot_be_had_is_refused_with_its_cause() {
    let cluster = Cluster::start_with(TWO_NODES);
    for (line, phrase) in [
        ("sbatch --gres=gpu:5 --wrap true", "Requested node configuration is not available"),
        ("sbatch --gres=gpu:h100:1 --wrap true", "choose from a100, v100"),
        ("sbatch --gres=scratch:10 --wrap true", "Invalid generic resource (gres) specification"),
        ("sbatch -G1 --checkpoint=1h --wrap true", "CRIU cannot save a job that uses GPUs"),
        ("sbatch -G1 --mem=1G --mem-per-gpu=1G --wrap true", "mutually exclusive"),
        ("sbatch -G1 -c2 --cpus-per-gpu=2 --wrap true", "mutually exclusive"),
        ("salloc srun -G1 true", "has no GPUs for the step"),
        ("srun -G1 --gpu-bind=map_gpu:1 true", "names GPU 1"),
        ("drover up --dir other --gpus a100:65", "at most 64 GPUs"),
    ] {
        cluster.run(line).failed_saying(phrase);
    }
}

#[test]
fn a_job_opens_only_its_own_devices_and_its_tasks_open_each_others() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::configured(
        "[[nodes]]\nnames = 'n1'\ngpus = 'a100:3'\ngpu_devices = ['/dev/full', '/dev/random', '/dev/zero']",
    );
    cluster.script(
        "opens",
        "#!/bin/sh\nfor name in full random zero; do (: </dev/$name) 2>/dev/null && printf $name,; done\ntrue\n",
    );
    let seen = |options: &str| {
        of_tasks(
            &cluster,
            &format!("-w n1 {options}"),
            "$(./opens)$SLURM_JOB_GPUS/$CUDA_VISIBLE_DEVICES",
        )
    };
    assert_eq!(seen(""), "/");
    let first = cluster.submit("-G1 -o first.log --wrap './gate first; ./opens; srun ./opens'");
    cluster.await_gate("first");
    assert_eq!(seen("-n2 --gpus-per-task=1"), "random,zero,1,2/0 random,zero,1,2/1");
    cluster.kill(&["n1"]);
    cluster.up("");
    assert_eq!(seen("-G1"), "random,1/0");
    cluster.open_gate("first");
    assert_eq!(cluster.finish(first, "State"), "COMPLETED");
    assert_eq!(cluster.read("first.log"), "full,full,");
}

#[test]
fn gpus_are_found_through_nvml_and_narrowed_by_the_agents_own_variable() {
    if lacks_program("cc") {
        return;
    }
    let cluster = Cluster::not_started();
    cluster.write("nvml.c", include_str!("nvml.c"));
    cluster.output("cc -shared -fPIC -o libnvidia-ml.so.1 nvml.c");
    let up = "LD_LIBRARY_PATH=$PWD drover up --dir \"$CLUSTER\" --nodes 1 --cpus 2";
    cluster.output(up);
    assert_eq!(cluster.output("sinfo -h -o %G"), "gpu:a100:1(S:0),gpu:v100:1");
    let variables = "$CUDA_VISIBLE_DEVICES/${ROCR_VISIBLE_DEVICES-unset}";
    assert_eq!(of_tasks(&cluster, "-G v100:1", variables), "1/unset");
    assert!(cluster.output("LD_LIBRARY_PATH=$PWD drover doctor").contains("gpu:a100:1,gpu:v100:1"));

    cluster.kill(&["n1"]);
    cluster.output(&format!("CUDA_VISIBLE_DEVICES=GPU-000000c1 {up}"));
    assert_eq!(cluster.output("sinfo -h -o %G"), "gpu:v100:1");
    assert_eq!(of_tasks(&cluster, "-G1", variables), "1/unset");
}

#[test]
fn a_job_is_placed_on_one_leaf_of_the_configured_tree() {
    let cluster = Cluster::configured(
        "[[switch]]\nname = 'top'\nswitches = 's[1-2]'\n\
         [[switch]]\nname = 's1'\nnodes = 'n[1,3]'\n[[switch]]\nname = 's2'\nnodes = 'n[2,4]'",
    );
    assert_eq!(
        cluster.output("scontrol show topology n2"),
        "SwitchName=s2 Level=0 LinkSpeed=1 Nodes=n[2,4]\n\
         SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-4] Switches=s[1-2]"
    );
    assert_eq!(of_tasks(&cluster, "-N2", "$SLURMD_NODENAME"), "n1 n3");
    let job = cluster.submit("-H -N2 --switches=1@2:30 --wrap true");
    assert!(cluster.output(&format!("scontrol show job {job}")).contains("Switches=1@00:02:30"));
}
