//! Limits on memory and CPUs, and the record of what was used.

use crate::harness::{Cluster, lacks, lacks_controller};

const ONE_NODE: &str = "--nodes 1 --cpus 4 --memory 4000";

/// `./hold MB COMMAND...` keeps that much memory until the command has ended.
const HOLD: &str =
    "#!/usr/bin/perl\nvec($held, (shift() << 20) - 1, 8) = 1;\nexit(system(@ARGV) >> 8);\n";

fn cluster_with_hold() -> Cluster {
    let cluster = Cluster::start_with(ONE_NODE);
    cluster.script("hold", HOLD);
    cluster
}

fn peak_megabytes(cluster: &Cluster, step: &str) -> u64 {
    let peak = cluster.output(&format!("drover sacct -nP --units=K -j {step} -o MaxRSS"));
    peak.trim_end_matches('K').parse::<f64>().unwrap() as u64 >> 10
}

#[test]
fn a_memory_kill_inside_a_pipeline_that_succeeds_is_out_of_memory() {
    if lacks_controller("memory") {
        return;
    }
    let cluster = cluster_with_hold();
    let job = cluster.submit("--mem=50 -o job.log --wrap './hold 200 true | cat'");
    assert_eq!(cluster.finish(job, "State"), "OUT_OF_MEMORY");
    let log = cluster.read("job.log");
    assert!(log.contains("limit is 50 MB and the peak was 50 MB"), "{log}");
}

#[test]
fn a_step_is_held_to_its_own_limit_and_spares_its_neighbour() {
    if lacks_controller("memory") {
        return;
    }
    let cluster = cluster_with_hold();
    let script = "srun --mem=300 ./hold 100 true; srun --mem=40 ./hold 100 true";
    let job = cluster.submit(&format!("--mem=400 -o job.log --wrap '{script}'"));
    cluster.finish(job, "State");
    assert_eq!(
        cluster.output(&format!("sacct -nP -j {job}.0,{job}.1 -o State")),
        "COMPLETED\nOUT_OF_MEMORY"
    );
    assert!(cluster.read("job.log").contains("limit is 40 MB"));
}

#[test]
fn the_peak_of_a_short_job_counts_its_processes_together_and_no_page_cache() {
    if lacks_controller("memory") {
        return;
    }
    let cluster = cluster_with_hold();
    let both = cluster.submit("--wrap './hold 60 ./hold 60 true'");
    let files = cluster.submit(
        "--wrap 'head -c 200M /dev/zero >/var/tmp/drover-test-$$; rm /var/tmp/drover-test-$$'",
    );
    assert_eq!([both, files].map(|job| cluster.finish(job, "State")), ["COMPLETED", "COMPLETED"]);
    let peaks = [both, files].map(|job| peak_megabytes(&cluster, &format!("{job}.batch")));
    assert!((110..160).contains(&peaks[0]) && peaks[1] < 50, "{peaks:?}");
}

#[test]
fn the_peak_of_a_task_is_its_own_and_not_its_supervisors() {
    let cluster = cluster_with_hold();
    // A supervisor holds the script, and its children start in its memory.
    let padding = "head -c 12M /dev/zero | tr '\\0' '#'";
    cluster.output(&format!("{{ echo '#!/bin/sh'; echo exit; {padding}; }} >long.sh"));
    cluster.output("mkfifo input");
    let small = cluster.submit("-i input long.sh");
    // This takes a sample while the child still waits there for its input.
    cluster.await_output(&format!("scontrol listpids {small} | grep -c batch"), "1");
    cluster.output(": >input");
    assert_eq!(cluster.finish(small, "State"), "COMPLETED");
    cluster.output("srun -n2 ./hold 200 true");
    let peaks = [format!("{small}.batch"), format!("{}.0", small + 1)];
    let peaks = peaks.map(|step| peak_megabytes(&cluster, &step));
    assert!(peaks[0] < 8 && (200..230).contains(&peaks[1]), "{peaks:?}");
}

/// `./family MB` holds 60 MB and forks two children, each of which rewrites so much of that, and one
/// of which fills a shared segment of 40 MB. The child of its `vfork` then waits on a FIFO, before it
/// has a program of its own. Their name ends in half a letter, as the kernel may cut it.
const FAMILY: &str = r#"#!/usr/bin/python3
import mmap, os, signal, sys
open("/proc/self/comm", "wb", 0).write(b"family\xd0")
held, rank = bytearray(b"x") * (60 << 20), os.environ["SLURM_PROCID"]
for child in "ab":
    if os.fork() == 0:
        segment = mmap.mmap(-1, 40 << 20)
        for pages, megabytes in (held, int(sys.argv[1])), (segment, 40 * (child == "a")):
            for page in range(0, megabytes << 20, 4096):
                pages[page] = 0
        open(f"{child}{rank}.in", "w").close()
        signal.pause()
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "never", 0, 0)])
"#;

#[test]
fn a_page_that_forked_processes_share_is_counted_once_and_a_copy_of_it_again() {
    for cluster in [Cluster::start_with(ONE_NODE), Cluster::personal()] {
        cluster.script("family", FAMILY);
        cluster.output("mkfifo never");
        for (rewritten, expected) in [(0, 100..130), (40, 180..210)] {
            let job = cluster
                .submit(&format!("--mem=500 --wrap 'drover srun -O -n2 ./family {rewritten}'"));
            ["a0", "b0", "a1", "b1"].iter().for_each(|child| cluster.await_gate(child));
            // Each look takes a sample.
            let listed = format!("drover scontrol listpids {job}.0 | grep -c '^ *[0-9]'");
            cluster.await_output(&listed, "8");
            cluster
                .output(&format!("drover sstat -j {job}.0; drover scancel -s KILL {job}; rm *.in"));
            cluster.finish(job, "State");
            let peak = peak_megabytes(&cluster, &format!("{job}.0"));
            assert!(expected.contains(&peak), "{peak} MB, of which each child has {rewritten}");
        }
    }
}

#[test]
fn a_limit_too_small_to_start_the_tasks_is_out_of_memory_and_no_fault_of_the_node() {
    if lacks_controller("memory") {
        return;
    }
    let cluster = Cluster::start_with(ONE_NODE);
    // The first task waits in its supervisor's memory, where it is the largest process of all.
    cluster.output("mkfifo input0; touch input{1..19}");
    let ran = cluster.run("srun -O -n20 --mem=2 -i input%t sleep 600");
    assert_eq!(cluster.finish(1, "State"), "OUT_OF_MEMORY", "{ran:?}");
    ran.failed_saying("Out Of Memory");
}

#[test]
fn doctor_reports_the_limits_that_an_agent_gets() {
    if lacks_controller("memory") || lacks_controller("cpuset") {
        return;
    }
    let said = Cluster::not_started().output("drover doctor; true");
    assert!(said.contains("memory limits: enforced"), "{said}");
    assert!(said.contains("CPU limits: enforced"), "{said}");
}

#[test]
fn the_cpu_time_of_an_orphan_is_counted() {
    let cluster = Cluster::start_with(ONE_NODE);
    cluster.script(
        "burn",
        "#!/usr/bin/perl\n1 until (times)[0] + (times)[1] > 1.1;\nopen(DONE, '>done');\n",
    );
    let job = cluster.submit("--wrap '(./burn &); until [ -e done ]; do sleep 0.5; done'");
    assert!(cluster.finish(job, "State") == "COMPLETED");
    let time = cluster.output(&format!("sacct -nP -j {job}.batch -o TotalCPU"));
    assert!(time.as_str() > "00:01", "{time}");
}

#[test]
fn tasks_are_bound_to_separate_cpus_and_a_job_to_its_own() {
    if lacks("two CPUs", std::thread::available_parallelism().unwrap().get() >= 2) {
        return;
    }
    let cluster = Cluster::start_with("--nodes 1 --cpus 2 --memory 2000");
    let allowed = "awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status";
    let bound = cluster.output(&format!("srun -n2 {allowed} | sort"));
    let cpus: Vec<u32> = bound.lines().map(|cpu| cpu.parse().unwrap()).collect();
    assert!(cpus.len() == 2 && cpus[0] != cpus[1], "{bound}");
    let unbound = cluster.output(&format!("srun -n2 --cpu-bind=none {allowed} | uniq"));
    assert!(unbound.contains([',', '-']) && !unbound.contains('\n'), "{unbound}");
    let reported = cluster.output("srun --cpu-bind=verbose,cores true 2>&1");
    assert!(reported.starts_with("cpu-bind=MASK - n1, task  0  0 ["), "{reported}");
    if !lacks_controller("cpuset") {
        let escape = format!("taskset -c {},{} nproc", cpus[0], cpus[1]);
        assert_eq!(cluster.output(&format!("srun -n1 {escape}")), "1");
    }
}
