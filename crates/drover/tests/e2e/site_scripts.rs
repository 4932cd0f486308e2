//! The prolog, the epilog and the health check.

use crate::harness::Cluster;

/// Two nodes. Each script is given as its configuration key and its commands.
fn with_scripts(more: &str, scripts: &[(&str, &str)]) -> Cluster {
    let cluster = Cluster::not_started();
    let mut configuration = format!("{more}\n");
    for (key, commands) in scripts {
        cluster
            .script(key, &format!("#!/bin/sh\ncd '{}'\n{commands}\n", cluster.path("").display()));
        configuration += &format!("{key} = '{}'\n", cluster.path(key).display());
    }
    cluster.write("drover.toml", configuration);
    cluster.up("--nodes 2 --cpus 2 --memory 1000 --config drover.toml");
    cluster
}

#[test]
fn prolog_runs_before_a_nodes_first_step_and_epilog_on_every_node_after_the_last() {
    let note =
        r#"echo "$SLURM_SCRIPT_CONTEXT $SLURM_JOB_NAME ${SECRET-unset}" >>log.$SLURMD_NODENAME"#;
    let cluster = with_scripts("", &[("prolog", note), ("epilog", note)]);
    cluster.output("SECRET=1 sbatch -W -N2 -J a --wrap 'for step in 1 2; do srun -N1 -w n1 echo step >>log.n1; done'");
    assert_eq!(
        cluster.read("log.n1"),
        "prolog_slurmd a unset\nstep\nstep\nepilog_slurmd a unset\n"
    );
    assert_eq!(cluster.read("log.n2"), "epilog_slurmd a unset\n");
}

#[test]
fn failed_prolog_drains_its_node_and_holds_the_job() {
    let cluster = with_scripts(
        "",
        &[("prolog", r#"[ "$SLURMD_NODENAME" = n2 ] || { echo no scratch disk; exit 3; }"#)],
    );
    let job = cluster.submit("--wrap 'echo $SLURMD_NODENAME >>ran'");
    cluster.await_output(&format!("squeue -h -j {job} -o '%T %Q'"), "PENDING 0");
    let reason = cluster.output("sinfo -h -n n1 -o '%T %E'");
    assert!(
        reason.starts_with("drained Prolog error") && reason.ends_with("3: no scratch disk"),
        "{reason}"
    );
    cluster.output(&format!("scontrol release {job}"));
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert_eq!(cluster.read("ran"), "n2\n");
}

#[test]
fn job_keeps_its_node_through_the_epilog_even_if_the_agent_is_killed() {
    let cluster = with_scripts("", &[("epilog", "./gate epilog; exit 1")]);
    let job = cluster.submit("-w n1 --wrap true");
    cluster.await_gate("epilog");
    cluster.kill(&["n1"]);
    cluster.up("");
    cluster.await_state(job, "COMPLETING");
    cluster.open_gate("epilog");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    assert!(cluster.output("sinfo -h -n n1 -o '%T %E'").starts_with("drained Epilog error"));
}

#[test]
fn job_that_is_cancelled_during_its_prolog_never_starts() {
    let cluster = with_scripts("", &[("prolog", "./gate prolog")]);
    let job = cluster.submit("--wrap 'touch ran'");
    cluster.await_gate("prolog");
    cluster.output(&format!("scancel {job}"));
    cluster.open_gate("prolog");
    assert!(cluster.finish(job, "State").starts_with("CANCELLED"));
    assert!(!cluster.path("ran").exists());
}

#[test]
fn prolog_that_hangs_is_killed() {
    let cluster = with_scripts("script_timeout = 1", &[("prolog", "sleep 1000")]);
    assert_ne!(cluster.run("srun -w n2 true").status, 0);
    assert!(cluster.output("sinfo -h -n n2 -o %E").ends_with("took more than 1 seconds"));
}

#[test]
fn health_check_drains_a_node_before_it_takes_work_and_later_too() {
    let check =
        r#"[ "$SLURMD_NODENAME" = n2 ] && [ ! -e broken ] || { echo fan stopped >&2; exit 1; }"#;
    let cluster = with_scripts("health_check_interval = 1", &[("health_check", check)]);
    assert_eq!(cluster.output("sinfo -h -N -o %T"), "drained\nidle");
    cluster.write("broken", "");
    cluster.await_output("sinfo -h -N -o %E | grep -c '^Health check failed: .*fan stopped$'", "2");
}
