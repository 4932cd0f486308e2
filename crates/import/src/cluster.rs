//! The settings of the whole cluster.

use drover_model::units::duration;

use crate::reasons::STANDBY;
use crate::setting::{Record, Setting};
use crate::table::Table;

pub fn tables(cluster: &Record) -> Vec<Table> {
    let (mut top, mut scheduling) = (Table::new(""), Table::new("[scheduling]"));
    if let Some(name) = cluster.get("ClusterName") {
        top.carry(name, "name", name.value.to_lowercase());
    }
    controller(cluster, &mut top);
    default_memory(cluster, &mut top);
    top.copy(cluster.get("KillWait"), "kill_wait");
    top.copy(cluster.get("UnkillableStepTimeout"), "unkillable_wait");
    let reason = "a finished job leaves squeue after min_job_age; sacct keeps it";
    top.copy_unless_zero(cluster.get("MinJobAge"), "min_job_age", reason);
    let reason = "a silent node is always given up in the end; set a long lease";
    top.copy_unless_zero(cluster.get("SlurmdTimeout"), "lease", reason);
    top.copy(cluster.get("MailProg"), "mail_program");
    top.copy(cluster.get("Licenses"), "licences");
    scripts(cluster, &mut top);
    if let Some(parameters) = cluster.get("SchedulerParameters") {
        scheduler_parameters(parameters, &mut top);
    }
    match cluster.get("SchedulerType") {
        Some(kind) if kind.says("sched/backfill backfill") => {
            scheduling.carry(kind, "policy", "backfill");
        }
        Some(kind) if kind.says("sched/builtin builtin") => {
            scheduling.carry(kind, "policy", "fcfs");
        }
        _ => {}
    }
    vec![top, scheduling, priority(cluster)]
}

/// A comment, so that the file can first be tried on any machine, and with `drover up`.
fn controller(cluster: &Record, top: &mut Table) {
    let keys = ["SlurmctldAddr", "SlurmctldHost", "ControlAddr", "ControlMachine"];
    let Some(host) = keys.into_iter().find_map(|key| cluster.get(key)) else { return };
    let first = host.value.split(',').next().unwrap_or_default();
    let address = first.split_once('(').map_or(first, |(_, rest)| rest.trim_end_matches(')'));
    if top.carry(host, "controller", address) {
        top.comment_out_last();
        let standby = if first == host.value { String::new() } else { format!("; {STANDBY}") };
        host.leave(format_args!(
            "it is written as a comment, so that the file can be tried on any machine; \
             uncomment `controller` for nodes to reach the controller there{standby}"
        ));
    }
}

pub fn default_memory(record: &Record, table: &mut Table) {
    let reason = "a job that names no memory gets its CPUs' share of the node, not all of it";
    table.copy_unless_zero(record.get("DefMemPerCPU"), "default_memory_per_cpu", reason);
}

fn scripts(cluster: &Record, top: &mut Table) {
    let timeout = cluster.get("PrologEpilogTimeout");
    for (theirs, ours) in [("Prolog", "prolog"), ("Epilog", "epilog")] {
        // A pattern is left, with the reason that a second script has.
        let path = cluster.get(theirs).filter(|path| !path.value.contains(['*', '?', '[']));
        if let Some(path) = path
            && top.carry(path, ours, path.value.as_str())
            && timeout.is_none()
        {
            path.leave("it is carried over, but a script always has a limit; see that script_timeout is long enough");
        }
    }
    let reason = "a script always has a limit; set a long script_timeout";
    top.copy_unless_zero(timeout, "script_timeout", reason);
    let (program, interval) =
        (cluster.get("HealthCheckProgram"), cluster.get("HealthCheckInterval"));
    match (program, interval) {
        (None, _) => interval.into_iter().for_each(|it| it.dismiss("there is no HealthCheckProgram")),
        (Some(program), None) => program.leave("with no HealthCheckInterval Slurm does not repeat it, and Drover always does; to have it, set health_check"),
        (Some(_), Some(_)) => {
            top.copy(program, "health_check");
            let reason = "the check is always repeated; set a long health_check_interval";
            top.copy_unless_zero(interval, "health_check_interval", reason);
        }
    }
}

fn scheduler_parameters(parameters: &Setting, top: &mut Table) {
    let mut others = Vec::new();
    for item in parameters.value.split(',').filter(|item| !item.is_empty()) {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        let is_carried = name.eq_ignore_ascii_case("max_switch_wait")
            && top.carry(parameters, "max_switch_wait", value);
        others.extend((!is_carried).then_some(name));
    }
    if !others.is_empty() {
        let others = others.join(", ");
        parameters.leave(format!("Drover's scheduler has no such tuning as {others}"));
    }
}

const WEIGHTS: [(&str, &str); 5] = [
    ("PriorityWeightAge", "age"),
    ("PriorityWeightFairshare", "fair_share"),
    ("PriorityWeightJobSize", "size"),
    ("PriorityWeightPartition", "partition"),
    ("PriorityWeightQOS", "qos"),
];

fn priority(cluster: &Record) -> Table {
    let mut table = Table::new("[priority]");
    let kind = cluster.get("PriorityType");
    let is_basic = kind.is_some_and(|kind| kind.says("priority/basic basic"));
    let kind = kind.filter(|kind| is_basic || kind.says("priority/multifactor multifactor"));
    kind.into_iter().for_each(Setting::carry);
    for (theirs, ours) in WEIGHTS {
        match cluster.get(theirs) {
            Some(weight) if !is_basic => table.copy(Some(weight), ours),
            // A weight that Slurm is not given is 0, which is not Drover's default.
            unused => {
                unused.into_iter().for_each(|weight| weight.dismiss("priority/basic ignores it"));
                table.put(ours, 0);
            }
        }
    }
    for (theirs, ours) in [("PriorityMaxAge", "max_age"), ("PriorityDecayHalfLife", "half_life")] {
        let Some(time) = cluster.get(theirs) else { continue };
        match duration::seconds(&time.value) {
            Ok(seconds) => _ = table.carry(time, ours, with_unit(seconds)),
            Err(why) => time.leave(why),
        }
    }
    if let Some(small) = cluster.get("PriorityFavorSmall") {
        table.carry(small, "favor_small", small.says_yes());
    }
    table
}

fn with_unit(seconds: u64) -> String {
    let mut units = [(86_400, "d"), (3600, "h"), (60, "m")].into_iter();
    let (size, unit) = units.find(|(size, _)| seconds.is_multiple_of(*size)).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}
