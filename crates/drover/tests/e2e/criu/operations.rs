//! What users and administrators do to jobs that CRIU saves, and what they are shown meanwhile.

use super::Saving;
use crate::harness::{USER, lacks_program};

#[test]
fn max_wait_gives_up_on_criu_and_keeps_the_earlier_checkpoint() {
    let Some(cluster) = Saving::start("") else { return };
    cluster.gate_criu("min_job_age = '1s'");
    let job = cluster.submit_script("", "echo begun; ./gate one; echo on; ./gate two; echo done");
    cluster.await_gate("one");
    cluster.write("phase", "open");
    cluster.open_gate("open");
    cluster.checkpoint("create", job);
    let expire = |operation: &str| {
        cluster.write("phase", operation);
        let line = format!("scontrol checkpoint {operation} {job} MaxWait=1");
        cluster.run_as(USER, &line).failed_saying("MaxWait");
        cluster.open_gate(operation);
    };
    expire("create");
    cluster.open_gate("one");
    cluster.await_gate("two");
    expire("vacate");
    assert!(cluster.finish(job, "State").starts_with("CANCELLED"));
    let later = cluster.submit("-o /dev/null --wrap true");
    cluster.await_output(&format!("scontrol show job {later} >/dev/null || echo gone"), "gone");
    cluster.checkpoint("restart", job);
    cluster.open_gate("two");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), "begun\non\ndone\n");
}

#[test]
fn draining_with_vacate_moves_a_job_on_and_shows_a_terminal_its_progress() {
    let Some(cluster) = (!lacks_program("script")).then(|| Saving::start("")).flatten() else {
        return;
    };
    cluster.gate_criu("");
    let job = cluster.submit_script("", "echo begun; srun ./gate held; echo done");
    cluster.await_gate("held");
    cluster.write("phase", "dump");
    let draining = cluster.spawn("script -qefc 'drover drain --vacate n1' terminal");
    cluster.await_text("terminal", &format!("job {job} [##----------------------] writing images"));
    cluster.open_gate("dump");
    let shown = draining.wait().succeeded();
    assert!(shown.contains(&format!("\r\x1b[KJob {job} is saved and requeued.")), "{shown:?}");
    cluster.await_output(&format!("squeue -h -j {job} -o '%T %N'"), "RUNNING n2");
    assert_eq!(cluster.output("sinfo -h -n n1 -o %T"), "drained");
    assert_eq!(cluster.user(&format!("scontrol checkpoint create {job} 2>&1")), "");
    cluster.open_gate("held");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("out"), "begun\ndone\n");
}

#[test]
fn usage_adds_up_over_the_runs_and_none_is_counted_twice() {
    let Some(cluster) = Saving::start("") else { return };
    // Rank 0 spends a second of CPU time and exits before the move, and rank 1 spends one after it.
    let spend = "/usr/bin/python3 -c 'import time\nwhile time.process_time() < 1: pass'";
    cluster.script("task", &format!("#!/bin/sh\n./gate $SLURM_PROCID\n{spend}\n"));
    let job = cluster.submit_script("-n2 -w n1", "srun -n1 true; srun ./task");
    ["0", "1"].into_iter().for_each(|gate| cluster.await_gate(gate));
    let ranks = |node: &str| {
        format!(
            "scontrol listpids {job}.1 {node} | awk 'NR > 1 && $5 != \"-\" {{ print $5 }}' | sort"
        )
    };
    cluster.await_output(&ranks("n1"), "0\n1");
    cluster.open_gate("0");
    cluster.await_output(&ranks("n1"), "1");
    cluster.migrate(job, "n2");
    cluster.await_output(&ranks("n2"), "1");
    cluster.open_gate("1");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");

    let column = |options: &str, field: &str| -> Vec<f64> {
        let rows = format!("sacct -nP {options} -j {job} -o JobID,{field}");
        let values = cluster.output(&format!("{rows} | sed -n 's/^{job}|\\(00:\\)\\?//p'"));
        values.lines().map(|value| value.parse().unwrap()).collect()
    };
    let runs = column("-D", "TotalCPU");
    assert!(runs.len() == 2 && runs.iter().all(|run| (1.0..2.0).contains(run)), "{runs:?}");
    for field in ["TotalCPU", "ElapsedRaw", "CPUTimeRAW"] {
        let (sum, whole) = (column("-D", field).iter().sum::<f64>(), column("", field)[0]);
        assert!((sum - whole).abs() < 0.01, "{field}: {sum} and {whole}");
    }
    let rows = cluster.output(&format!("sacct -nP -j {job} -o JobID"));
    assert_eq!(rows, format!("{job}\n{job}.batch\n{job}.0\n{job}.1"));
    let seconds = runs.iter().sum::<f64>() as u32;
    let report = cluster.output(&format!("seff {job}"));
    assert!(report.contains(&format!("CPU Utilized: 00:00:0{seconds}\n")), "{report}");
}
