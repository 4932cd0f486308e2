//! What `sbatch` and `salloc` do beyond Slurm's recorded behaviour.

use crate::harness::Cluster;

#[test]
fn a_script_saved_on_windows_runs_as_the_clean_one_would() {
    let cluster = Cluster::start();
    let script = "\u{feff}#!/bin/sh\r\n#SBATCH -J clean -o job.log\r\n#SBATCH --mem=1.5G -t 90s\r\n\
                  echo \"[$SLURM_JOB_NAME $SLURM_MEM_PER_NODE]\"\r\n";
    cluster.write("job.sh", script);
    let job = cluster.submit("job.sh");
    assert_eq!(cluster.finish(job, "State,Timelimit"), "COMPLETED|00:01:30");
    assert_eq!(cluster.read("job.log"), "[clean 1536]\n");
}

#[test]
fn a_directive_that_slurm_ignores_is_ignored_with_a_warning() {
    let cluster = Cluster::start();
    cluster.write("job.sh", "#!/bin/sh\n  #SBATCH -n2\n#SBATCH -J kept\ntrue\n#SBATCH -n3\n");
    let ran = cluster.run("sbatch --parsable job.sh");
    assert!(
        ran.stderr.contains("line 2 is ignored") && ran.stderr.contains("line 5 is"),
        "{ran:?}"
    );
    assert_eq!(cluster.finish(ran.succeeded(), "NCPUS"), "1");
}

#[test]
fn bad_input_is_named_and_makes_no_job() {
    let cluster = Cluster::start();
    cluster.write("time.sh", "#!/bin/sh\n\n#SBATCH --time=1:2:3:4\n");
    cluster.write("nul.sh", "#!/bin/sh\ntrue\n\0\n");
    cluster.write("late.sh", "\n#!/bin/sh\n");
    for (line, phrase) in [
        ("sbatch time.sh", "--time specification '1:2:3:4' on line 3"),
        ("sbatch nul.sh", "line 3 of the script has a NUL"),
        ("sbatch late.sh", "the #! on line 2"),
        ("sbatch /dev/zero", "over the limit of 16 MiB"),
        ("SBATCH_MEM_PER_NODE=x sbatch --wrap true", "the variable SBATCH_MEM_PER_NODE"),
        ("sbatch -J $(printf %5000s | tr ' ' x) --wrap true", "at most 4096 bytes"),
        ("sbatch -a 0-99999999999 --wrap true", "indices go up to"),
        ("sbatch -w 'n[1-9999999999]' --wrap true", "expands to more than"),
        ("sbatch --reservation=r --wrap true", "Requested reservation is invalid"),
        ("sbatch -M elsewhere --wrap true", "--clusters=elsewhere is not supported"),
        ("salloc --gpus=1 true", "no node of this cluster has a GPU"),
        ("srun true : true", "heterogeneous jobs are not supported"),
        ("srun --multi-prog /dev/null", "no line names task 0"),
    ] {
        cluster.run(line).failed_saying(phrase);
    }
    assert_eq!(cluster.output("sacct -n"), "");
}

#[test]
fn advice_that_cannot_be_followed_is_accepted_aloud() {
    let cluster = Cluster::start();
    let ran = cluster.run("sbatch --wait --switches=1 --gres=none --wrap true");
    assert_eq!((ran.status, ran.stderr.lines().count()), (0, 1), "{ran:?}");
    assert!(ran.stderr.contains("--switches has no effect here"), "{ran:?}");
}

#[test]
fn arguments_paths_and_variables_need_not_be_utf8() {
    let cluster = Cluster::start();
    cluster.write("job.sh", "#!/bin/sh\nsrun sh -c 'printf %s \"$0$ODD${PWD##*/}\"' \"$1\"\n");
    let line = r"mkdir $'\xfd' && cd $'\xfd' &&
        ODD=$'\xfe' sbatch -QW -J $'\xfb' -o $'\xfc' ../job.sh $'\xff' && od -An -tx1 $'\xfc'";
    assert_eq!(cluster.output(line), " ff fe fd");
}

#[test]
fn a_job_with_no_exported_variables_still_finds_srun_and_its_programs() {
    let cluster = Cluster::start();
    cluster.output("sbatch -W --export=NONE -o job.log --wrap 'srun printenv SLURM_STEP_ID'");
    assert_eq!(cluster.read("job.log"), "0\n");
}

#[test]
fn an_allocation_outlives_the_controller_and_ends_with_its_command() {
    let cluster = Cluster::start();
    let salloc = cluster.spawn("salloc sh -c './gate a; srun echo ran; exit 3'");
    cluster.await_gate("a");
    cluster.kill(&["controller"]);
    cluster.up("");
    cluster.open_gate("a");
    let ran = salloc.wait();
    assert_eq!((ran.status, &*ran.stdout), (3, "ran\n"), "{ran:?}");
    assert_eq!(cluster.output("sacct -nXP -o State,ExitCode"), "FAILED|3:0");
}

#[test]
fn the_command_of_drover_salloc_finds_drovers_srun() {
    let cluster = Cluster::personal();
    assert_eq!(cluster.output("drover salloc sh -c 'srun printenv SLURM_STEP_ID'"), "0");
}
