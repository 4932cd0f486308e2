//! `-l`: what a request is given, and what is refused.

use super::{attributes, await_state, qsub, run};
use crate::harness::Cluster;

#[test]
fn chunks_and_nodes_get_their_cpus_memory_and_lines_in_the_node_file() {
    let cluster = Cluster::configured("[[nodes]]\nnames = 'n[3-4]'\nfeatures = ['big']\n");
    // The node file, then each node's CPUs and megabytes.
    let cases = [
        ("walltime=60", "n1", "1:500"),
        ("nodes=2:ppn=2,mem=1gb", "n1 n1 n2 n2", "2:512 2:512"),
        ("nodes=2:big,pmem=100mb", "n3 n4", "1:100 1:100"),
        ("nodes=n2:ppn=1+n4:ppn=3", "n2 n4 n4 n4", "1:500 3:1500"),
        ("nodes=n3:ppn=2+1:ppn=2", "n1 n1 n3 n3", "2:1000 2:1000"),
        ("procs=5", "n1 n1 n1 n1 n2", "4:2000 1:500"),
        ("ncpus=3,mem=300mb", "n1", "3:300"),
        ("select=2:ncpus=4:mpiprocs=2:mem=1gb", "n1 n1 n2 n2", "4:1024 4:1024"),
        ("select=6:ncpus=2", "n1 n1 n2 n2 n3 n4", "4:2000 4:2000 2:1000 2:1000"),
        ("select=2:ncpus=1,place=scatter:excl", "n1 n2", "4:2000 4:2000"),
        ("select=1:ncpus=1+1:ncpus=2:mpiprocs=2,place=pack", "n1 n1 n1", "3:1500"),
        ("select=1:ncpus=3:mpiprocs=2:host=n2", "n2 n2", "3:1500"),
        ("select=1:ncpus=2:mpiprocs=3:big=true", "n3 n3 n3", "2:1000"),
    ];
    let script = r#"echo $(cat "${PBS_NODEFILE%/*}/$PBS_JOBID")
        echo $(qstat -f $PBS_JOBID | grep -oP 'ncpus=\d+:mem=\d+(?=kb\))' | awk -F'[=:]' '{ print $2 ":" $4 / 1024 }')"#;
    for (list, lines, shares) in cases {
        assert_eq!(
            run(&cluster, &format!("-l {list}"), script),
            format!("{lines}\n{shares}\n"),
            "{list}"
        );
    }
}

#[test]
fn variables_and_srun_agree_with_the_node_file() {
    let cluster = Cluster::start();
    let script = "echo $PBS_NP $PBS_NUM_NODES $PBS_NUM_PPN $NCPUS ${OMP_NUM_THREADS-unset}
        echo $(srun sh -c 'echo $PBS_NODENUM:$(wc -l <$PBS_NODEFILE)' | sort)";
    let cases = [
        ("nodes=2:ppn=2", "4 2 2 2 unset"),
        ("select=2:ncpus=4:mpiprocs=2", "4 2 2 4 4"),
        ("select=2:ncpus=4:mpiprocs=2:ompthreads=2,place=scatter", "4 2 2 4 2"),
    ];
    for (list, counts) in cases {
        assert_eq!(
            run(&cluster, &format!("-l {list}"), script),
            format!("{counts}\n0:4 0:4 1:4 1:4\n")
        );
    }
    let inner =
        "sbatch -W -Q -o inner --wrap 'echo ${PBS_JOBID-none} ${PBS_NODEFILE-none}'; cat inner";
    assert_eq!(run(&cluster, "", inner), "none none\n");
}

#[test]
fn the_command_line_replaces_the_shape_that_the_script_gives() {
    let cluster = Cluster::start();
    let id = qsub(&cluster, "-h -l select=1:ncpus=3", "#PBS -l nodes=2:ppn=2,walltime=10:00");
    let list = &attributes(&cluster, &id)["Resource_List"];
    assert!(
        list["nodes"].is_null() && list["ncpus"] == 3 && list["walltime"] == "00:10:00",
        "{list}"
    );
}

#[test]
fn what_cannot_be_had_as_written_is_refused_by_name() {
    let cluster = Cluster::start();
    let cases = [
        ("-l select=1:ncpus=1+2:ncpus=4", "select=1:ncpus=1+2:ncpus=4"),
        ("-l nodes=1:ppn=2+1:ppn=4", "nodes=1:ppn=2+1:ppn=4"),
        ("-l select=2 -l place=group=rack", "group=rack"),
        ("-l select=1:model=ivy", "model"),
        ("-l select=2:host=n1,place=scatter", "scattered"),
        ("-l ncpus=0", "ncpus"),
        ("-l jobfs=10gb", "jobfs"),
        ("-l nodes=2,select=2", "select cannot be used with nodes"),
        ("-l nodes=2,ncpus=3", "ncpus=3"),
        ("-l nodes=1:fast", "fast; `pbsnodes -a` lists"),
        ("-l mem=1tb", "queue main has 4000 MB; lower mem"),
        ("-l nodes=1:ppn=2:walltime=1:00:00", "put a comma before it"),
        ("-l select=1:arch=aix", "arch=aix"),
        ("-l gpu_type=a100", "gpu_type needs GPUs"),
        ("-l file=1000000tb", "temporary disk"),
        ("-l software=maple", "maple"),
        ("-l advres=never", "never"),
        ("-l nodes=n9", "n9"),
        ("-l nodes=5", "resource limits"),
        ("-l select=2:ncpus=3,place=pack", "resource limits"),
        ("-l select=1:ngpus=1", "GPU"),
        ("-l select=2000000000:ncpus=2000000000", "at most"),
        ("-l walltime=soon", "walltime"),
        ("-l mem=4xb", "mem"),
        ("-q nowhere", "Unknown queue"),
        ("-W stagein=a@b:c", "stagein"),
        ("-c enabled,dir=/tmp", "dir=/tmp"),
        ("-X", "-X"),
    ];
    for (options, name) in cases {
        cluster.run(&format!("echo true | qsub {options}")).failed_saying(name);
    }
    cluster.run("printf '\\n#PBS -l foo=1\\ntrue' | qsub").failed_saying("on line 2");
    assert_eq!(cluster.output("qstat -x"), "");
}

#[test]
fn gpus_are_granted_by_chunk_and_listed_in_the_gpu_file() {
    let cluster = Cluster::start_with("--nodes 2 --cpus 4 --memory 4000 --gpus a100:2");
    let cases = [
        ("nodes=2:ppn=2:gpus=1", "0 n1-gpu0 n2-gpu0\n"),
        ("select=4:ncpus=1:ngpus=1", "0,1 n1-gpu0 n1-gpu1 n2-gpu0 n2-gpu1\n"),
        ("nodes=1:gpus=1:exclusive_process", "0 n1-gpu0\n"),
        ("select=1:ngpus=1:gpu_type=A100:arch=linux", "0 n1-gpu0\n"),
        ("ncpus=2,ngpus=2", "0,1 n1-gpu0 n1-gpu1\n"),
    ];
    for (list, expected) in cases {
        let script = "echo $CUDA_VISIBLE_DEVICES $(cat $PBS_GPUFILE)";
        assert_eq!(run(&cluster, &format!("-l {list}"), script), expected, "{list}");
    }
    cluster.run("qsub -l select=1:ngpus=1:gpu_type=v100 job").failed_saying("type v100");
    // Two chunks share each node, and what starts there has the GPUs of both.
    let chunks = "-l select=4:ncpus=1:ngpus=1";
    let tasks = run(&cluster, chunks, "pbsdsh -u printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(tasks, "0,1\n0,1\n");
    let shell = cluster.output(&format!("qsub -I {chunks} -- printenv CUDA_VISIBLE_DEVICES"));
    assert!(shell.contains("\n0,1\n"), "{shell}");
}

#[test]
fn software_is_a_licence_and_advres_a_reservation() {
    let cluster = Cluster::configured("licences = { matlab = 3 }");
    cluster.output("scontrol create res=r start=now duration=60 nodes=n3 users=$(id -un)");
    let first = qsub(&cluster, "-l software=matlab+2,advres=r,walltime=600", "./gate g");
    cluster.await_gate("g");
    let job = attributes(&cluster, &first);
    assert!(job["exec_host"] == "n3/0" && job["Resource_List"]["software"] == "matlab:2", "{job}");
    let second = qsub(&cluster, "-l software=matlab:2", "true");
    cluster.await_output("squeue -h -j 2 -o %r", "Licenses");
    cluster.output(&format!("qalter -l software=matlab {second}"));
    await_state(&cluster, &second, "F");
}

#[test]
fn what_is_not_done_quite_as_written_gets_a_warning() {
    let cluster = Cluster::start();
    let cases = [
        ("-l nodes=n3+1", "order of their names"),
        ("-l select=1:ompthreads=1+1:ompthreads=2", "ompthreads"),
        ("-C '#OTHER'", "-C has no effect"),
    ];
    for (options, words) in cases {
        cluster.write("job", format!("#PBS {options}\ntrue\n"));
        let ran = cluster.run("qsub -h job");
        assert!(ran.status == 0 && ran.stderr.contains(words), "{ran:?}");
    }
}
