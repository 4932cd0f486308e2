//! The metrics, their dashboard, and `sdiag`.

use std::collections::HashMap;

use serde_json::Value;

use super::Served;
use crate::harness::{Cluster, USER, lacks_root, source};

/// Leaves one job each completed, failed, running and backfilled, two cancelled, and four waiting.
fn work(cluster: &Cluster) {
    cluster.output("sbatch -W --wrap true; sbatch -W --wrap false; sbatch -H -a 1-2 --wrap true");
    cluster.output("scancel 3");
    cluster.output("sbatch -w n1 -n4 -t 60 --wrap './gate a'; sbatch -N2 -n8 -t 60 --wrap true");
    cluster.await_gate("a");
    cluster.output("sbatch -t 1 --wrap './gate b'; sbatch -H -a 1-3 --wrap true");
    cluster.await_gate("b");
}

#[test]
fn the_metrics_are_true_and_hold_all_that_the_dashboard_names() {
    let served = Served::on(Cluster::not_started(), "public_metrics = true", "--gpus 2");
    work(&served.cluster);
    served.cluster.output("sdiag --reset");
    let (status, text) = served.fetch("", "/metrics", "");
    assert!(status == 200 && text.contains("# TYPE drover_calls_total counter\n"), "{text}");
    let samples: HashMap<&str, f64> = (text.lines().filter(|line| !line.starts_with('#')))
        .map(|line| line.rsplit_once(' ').unwrap())
        .map(|(series, value)| (series, value.parse().unwrap()))
        .collect();
    for (series, value) in [
        (r#"drover_jobs{partition="main",state="pending"}"#, 4),
        (r#"drover_jobs{partition="main",state="running"}"#, 2),
        (r#"drover_jobs{partition="main",state="suspended"}"#, 0),
        (r#"drover_jobs_ended_total{state="failed"}"#, 1),
        (r#"drover_jobs_ended_total{state="cancelled"}"#, 2),
        (r#"drover_nodes{state="mixed"}"#, 1),
        (r#"drover_cpus{state="allocated"}"#, 5),
        (r#"drover_partition_cpus{partition="main",state="idle"}"#, 3),
        (r#"drover_gpus{state="idle"}"#, 4),
        (r#"drover_calls_total{kind="submit"}"#, 7),
        (r#"drover_job_wait_seconds_bucket{le="+Inf"}"#, 4),
        ("drover_jobs_submitted_total", 10),
        ("drover_jobs_backfilled_total", 1),
    ] {
        assert_eq!(samples.get(series), Some(&f64::from(value)), "{series} in {text}");
    }
    let labels = samples.keys().flat_map(|series| series.split(['{', ',']).skip(1));
    for (label, _) in labels.filter_map(|label| label.split_once('=')) {
        let bounded = ["partition", "state", "result", "kind", "le", "version"];
        assert!(bounded.contains(&label), "{label}");
    }

    let dashboard = std::fs::read_to_string(source("examples/grafana-dashboard.json")).unwrap();
    dashboard.parse::<Value>().unwrap();
    let words = dashboard.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let named: Vec<&str> = words.filter(|word| word.starts_with("drover_")).collect();
    assert!(named.len() > 15, "{named:?}");
    for name in named {
        assert!(samples.keys().any(|series| series.split('{').next() == Some(name)), "{name}");
    }
}

#[test]
fn sdiag_counts_jobs_and_calls_until_an_administrator_resets_it() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start_with("--nodes 2 --cpus 4 --memory 4000");
    work(&cluster);
    let text = cluster.run_as(USER, "sdiag").succeeded();
    for lines in [
        "Jobs submitted: 10\nJobs started:   4\nJobs completed: 2\nJobs canceled:  2\nJobs failed:    0\n",
        "Jobs pending:   4\nJobs running:   2\n",
        "\tLast queue length: 1\n",
        "cycle start): 1\n",
        "(    1) count:7 ",
        "\troot            (       0) count:",
    ] {
        assert!(text.contains(lines), "{lines:?} in {text}");
    }
    let figure = |name: &str| {
        let json: Value = cluster.output("sdiag --json").parse().unwrap();
        json["statistics"][name].as_u64().unwrap()
    };
    assert!(figure("schedule_cycle_total") >= 4 && figure("store_commit_max") > 0);
    cluster.run_as(USER, "sdiag --reset").failed_saying("only an administrator");
    assert_eq!(cluster.output("sdiag -r"), "Reset scheduling statistics");
    assert_eq!(["jobs_submitted", "jobs_running"].map(figure), [0, 2]);
    assert_eq!(["bf_last_backfilled_jobs", "bf_backfilled_jobs"].map(figure), [0, 1]);
}
