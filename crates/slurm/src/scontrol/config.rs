//! `show config` and `ping`: the cluster's settings under the names that Slurm gives them.

use std::io::Write;

use drover_model::{Bytes, Escaped, limits};
use drover_wire::call::ClusterStatus;
use serde_json::json;

use super::Session;
use crate::failure::Failure;
use crate::output::{Context, Stdout, Value, json};

/// How Drover always behaves, in the terms that tools look for.
const FIXED: &[(&str, &str)] = &[
    ("AccountingStorageEnforce", "limits"),
    ("AccountingStorageType", "accounting_storage/slurmdbd"),
    ("AccountingStoreFlags", "job_comment"),
    ("DependencyParameters", "(null)"),
    ("EnforcePartLimits", "ALL"),
    ("FirstJobId", "1"),
    ("JobFileAppend", "0"),
    ("JobRequeue", "1"),
    ("KillOnBadExit", "0"),
    ("MaxMemPerNode", "UNLIMITED"),
    ("MpiDefault", "(null)"),
    ("OverTimeLimit", "0 min"),
    ("PriorityType", "priority/multifactor"),
    ("PrivateData", "none"),
    ("SchedulerParameters", "(null)"),
    ("SelectType", "select/cons_tres"),
    ("SelectTypeParameters", "CR_CORE_MEMORY"),
    ("SLURM_VERSION", crate::SLURM_VERSION),
    ("SwitchType", "switch/vxlan"),
    ("TaskPlugin", "task/affinity"),
    ("WaitTime", "0 sec"),
];

fn entries(cluster: &ClusterStatus, context: &Context) -> Vec<(&'static str, String)> {
    let ClusterStatus { settings, nodes, controller, .. } = cluster;
    let user = uzers::get_user_by_uid(controller.uid).map(|user| user.name().display().to_string());
    let user =
        format!("{}({})", user.unwrap_or_else(|| controller.uid.to_string()), controller.uid);
    let kind = if nodes.iter().all(|status| status.node.facts.proctrack == "cgroup") {
        "cgroup"
    } else {
        "linuxproc"
    };
    let program =
        |path: &Option<Bytes>| path.as_ref().map_or("(null)".to_owned(), Bytes::to_string);
    let has_gpus = nodes.iter().any(|status| !status.gpus.is_empty());
    let layout = if settings.switch_tree.switches.is_empty() { "flat" } else { "tree" };
    let is_tiered =
        settings.partitions.iter().any(|own| own.preemption.mode != drover_model::PreemptMode::Off);
    let mut entries = vec![
        ("BOOT_TIME", Value::Time(controller.started).to_text(context)),
        (
            "PriorityDecayHalfLife",
            Value::Seconds(settings.priority.half_life.into()).to_text(context),
        ),
        (
            "PriorityFavorSmall",
            if settings.priority.favors_small { "yes" } else { "no" }.to_owned(),
        ),
        ("PriorityMaxAge", Value::Seconds(settings.priority.max_age.into()).to_text(context)),
        ("PriorityWeightAge", settings.priority.weights.age.to_string()),
        ("PriorityWeightFairShare", settings.priority.weights.fair_share.to_string()),
        ("PriorityWeightJobSize", settings.priority.weights.size.to_string()),
        ("PriorityWeightPartition", settings.priority.weights.partition.to_string()),
        ("PriorityWeightQOS", settings.priority.weights.qos.to_string()),
        ("PreemptMode", "REQUEUE".to_owned()),
        (
            "PreemptType",
            if is_tiered { "preempt/partition_prio" } else { "preempt/qos" }.to_owned(),
        ),
        match settings.scheduling.policy {
            drover_model::SchedulingPolicy::InOrder => {
                ("SchedulerType", "sched/builtin".to_owned())
            }
            _ => ("SchedulerType", "sched/backfill".to_owned()),
        },
        ("ClusterName", settings.cluster_name.clone()),
        match settings.default_memory_per_cpu_mb {
            Some(megabytes) => ("DefMemPerCPU", megabytes.to_string()),
            None => ("DefMemPerNode", "UNLIMITED".to_owned()),
        },
        ("DROVER_VERSION", controller.version.clone()),
        ("JobAcctGatherType", format!("jobacct_gather/{}", kind.trim_end_matches("proc"))),
        ("Epilog", program(&settings.scripts.epilog)),
        ("GresTypes", if has_gpus { "gpu" } else { "(null)" }.to_owned()),
        ("TopologyPlugin", format!("topology/{layout}")),
        ("HealthCheckInterval", format!("{} sec", settings.scripts.health_check_interval)),
        ("HealthCheckProgram", program(&settings.scripts.health_check)),
        ("Prolog", program(&settings.scripts.prolog)),
        ("PrologEpilogTimeout", settings.scripts.timeout.to_string()),
        ("SlurmdTimeout", format!("{} sec", settings.lease)),
        ("KillWait", format!("{} sec", settings.kill_wait)),
        (
            "MailProg",
            settings.mail_program.as_ref().map_or("/usr/bin/mail".to_owned(), Bytes::to_string),
        ),
        (
            "Licenses",
            drover_model::Licence::list(&settings.licences).unwrap_or("(null)".to_owned()),
        ),
        ("MaxArraySize", limits::ARRAY_SIZE.to_string()),
        ("MaxTasksPerNode", limits::TASKS_PER_NODE.to_string()),
        ("MinJobAge", format!("{} sec", settings.min_job_age)),
        ("NEXT_JOB_ID", controller.next_job.to_string()),
        ("ProctrackType", format!("proctrack/{kind}")),
        ("SlurmctldHost[0]", controller.host.clone()),
        ("SlurmUser", user),
        ("UnkillableStepTimeout", format!("{} sec", settings.unkillable_wait)),
    ];
    entries.extend(FIXED.iter().map(|&(key, value)| (key, value.to_owned())));
    let tracked =
        format!("cpu,mem,node,billing,fs/disk,pages{}", if has_gpus { ",gres/gpu" } else { "" });
    entries.extend(super::traffic::entries(&settings.traffic, &tracked));
    entries.sort_by_cached_key(|(key, _)| key.to_ascii_lowercase());
    entries
}

pub fn show(session: &Session, out: &mut Stdout) -> Result<(), Failure> {
    let (cluster, context) = (session.client()?.cluster()?, session.context()?);
    let entries = entries(&cluster, &context);
    if session.json {
        return Ok(json::write_document(out, "config", [entries.into_iter().collect()], &context)?);
    }
    writeln!(out, "Configuration data as of {}", Value::Time(context.now).to_text(&context))?;
    for (key, value) in entries {
        writeln!(out, "{key:<23} = {}", Escaped(value.as_bytes()))?;
    }
    Ok(writeln!(out, "\nSlurmctld(primary) at {} is UP", cluster.controller.host)?)
}

pub fn reload(session: &mut Session, _: &mut Stdout, words: &[Bytes]) -> Result<(), Failure> {
    if !words.is_empty() {
        return Err(super::usage("reconfigure"));
    }
    session.client()?.call(drover_wire::call::Request::Reconfigure)?;
    Ok(())
}

pub fn ping(session: &mut Session, out: &mut Stdout, _: &[Bytes]) -> Result<(), Failure> {
    let client = session.client()?.clone().with_patience(drover_client::Patience::NONE);
    let host = match client.cluster() {
        Ok(cluster) => cluster.controller.host,
        Err(error) if session.json => return Err(error.into()),
        Err(error) => {
            writeln!(out, "Slurmctld(primary) at {} is DOWN", client.socket().display())?;
            return Err(error.into());
        }
    };
    if session.json {
        let answer = json!({"hostname": host, "pinged": "UP", "responding": true, "mode": "primary", "primary": true});
        return Ok(json::write_document(out, "pings", [answer], &session.context()?)?);
    }
    Ok(writeln!(out, "Slurmctld(primary) at {host} is UP")?)
}
