//! `#PBS` lines under `sbatch`. The expected values are what Slurm 22.05 makes of these scripts.

use crate::harness::Cluster;

#[test]
fn sbatch_reads_pbs_lines_with_slurms_meanings() {
    let cluster = Cluster::start();
    let cases = [
        (
            "#PBS -l nodes=2:ppn=2,walltime=3600,mem=100mb -N a -j oe -p 5",
            "",
            "JobName=a Nice=5 TimeLimit=2-12:00:00 NumTasks=4 MinMemoryNode=100M",
        ),
        (
            "#PBS -l select=2:ncpus=4:mpiprocs=2:mem=100mb",
            "",
            "NumTasks=4 CPUs/Task=2 MinCPUsNode=4 MinMemoryNode=100M",
        ),
        ("#PBS -N pbs\n#SBATCH -J slurm", "", "JobName=pbs"),
        ("true\n#PBS -N late", "", "JobName=late"),
        ("#PBS -N pbs", "-J typed", "JobName=typed"),
        ("#PBS -N pbs -d /tmp", "--ignore-pbs", "JobName=job"),
        ("#SBATCH --ignore-pbs\n#PBS -N pbs", "", "JobName=job"),
    ];
    for (lines, options, expected) in cases {
        cluster.write("job", format!("#!/bin/sh\n{lines}\ntrue\n"));
        let job = cluster.submit(&format!("-H {options} job"));
        let shown = cluster.output(&format!("scontrol show job {job}"));
        for word in expected.split(' ') {
            assert!(shown.split_whitespace().any(|shown| shown == word), "{word}: {shown}");
        }
    }
    cluster.write("job", "#!/bin/sh\n#PBS -d /tmp\n");
    cluster.run("sbatch job").failed_saying("invalid option -- 'd' on line 2");

    cluster.write(
        "job",
        "#!/bin/sh\n#PBS -o out -v A=1 -l pmem=1gb -v B=2\necho $A$B ${PBS_JOBID-none}\n",
    );
    let ran = cluster.run("sbatch -W job");
    assert!(ran.status == 0 && ran.stderr.contains("pmem=1gb has no effect"), "{ran:?}");
    assert_eq!(cluster.read("out"), "12 none\n");
}
