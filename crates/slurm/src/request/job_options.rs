//! Options about the job as a whole: its labels, its turn in the queue and its limits.

use drover_model::{ArraySpec, Licence, RefusalKind};

use super::{Export, Request, context, set};
use crate::failure::wording;
use crate::options::{Opt, Value};
use crate::values::date::{self, Toward};
use crate::values::{Invalid, dependency, duration, frequency, known, mail, signal};

const DEFAULT_NICE: i32 = 100;
/// Slurm keeps the two highest numbers for "none" and "infinite".
const TOP_PRIORITY: u32 = u32::MAX - 2;

// One option to a few lines reads better than one argument to a line.
#[rustfmt::skip]
impl<Own: 'static> Request<Own> {
    /// These also mean something to a step within a job.
    pub const GENERAL_OPTIONS: &'static [Opt<Self>] = &[
        Opt::<Self>::value("-J --job-name", "NAME", "the name that squeue and sacct show",
            |r, v| set(&mut r.spec.name, v.label()?.unwrap_or_default()))
            .variables("SLURM_JOB_NAME SBATCH_JOB_NAME"),
        Opt::<Self>::value("-t --time", "TIME", "time limit: MINUTES, HH:MM:SS, DAYS-HH:MM or 1h30m",
            |r, v| set(&mut r.spec.time_limit, Some(duration::time_limit(v.text()?)?)))
            .variables("SLURM_TIMELIMIT SBATCH_TIMELIMIT SALLOC_TIMELIMIT"),
        Opt::<Self>::value("-D --chdir", "DIRECTORY", "run in this directory",
            |r, v| set(&mut r.spec.work_dir, v.bytes()))
            .variables("SLURM_WORKING_DIR SLURM_REMOTE_CWD"),
        Opt::<Self>::value("-M --clusters --cluster", "NAMES", "fail unless this cluster is one of these",
            |r, v| set(&mut r.clusters, v.list()?.map(str::to_owned).collect()))
            .variables("SLURM_CLUSTERS SBATCH_CLUSTERS SALLOC_CLUSTERS"),
        Opt::<Self>::value("--acctg-freq", "network=SECONDS", "sample traffic this often; 0 is start and end only",
            |r, v| set(&mut r.spec.traffic_interval, frequency::network_interval(v)?))
            .variables("SLURM_ACCTG_FREQ SBATCH_ACCTG_FREQ SALLOC_ACCTG_FREQ"),
        Opt::<Self>::flag("-Q --quiet", "leave out informational messages", |r| r.quiet = true),
        Opt::<Self>::flag("-v --verbose", "list the options in force, and where each came from",
            |r| r.verbose = true)
            .variables("SLURM_DEBUG SBATCH_DEBUG SALLOC_DEBUG"),
    ];

    /// These mean nothing once the job exists.
    pub const JOB_OPTIONS: &'static [Opt<Self>] = &[
        Opt::<Self>::value("-p --partition", "NAMES", "run in the first of these that has room",
            |r, v| set(&mut r.spec.partitions, v.list()?.map(str::to_owned).collect()))
            .variables("SLURM_PARTITION SBATCH_PARTITION SALLOC_PARTITION"),
        Opt::<Self>::value("--reservation", "NAME", "run on this reservation's nodes, while it lasts",
            |r, v| set(&mut r.spec.reservation, reservation(v)?))
            .variables("SLURM_RESERVATION SBATCH_RESERVATION SALLOC_RESERVATION"),
        Opt::<Self>::value("-L --licenses", "NAME[:COUNT],...", "wait for these licences, and hold them",
            |r, v| set(&mut r.spec.licences, licences(v)?)),
        Opt::<Self>::value("-b --begin", "TIME", "start no sooner: 16:00, now+1hour, 2030-01-02T03:04",
            |r, v| set(&mut r.spec.begin, Some(date::parse(v.text()?, Toward::Future)?))),
        Opt::<Self>::value("--deadline", "TIME", "remove the job if it cannot end by then",
            |r, v| set(&mut r.spec.deadline, Some(date::parse(v.text()?, Toward::Future)?))),
        Opt::<Self>::value("--time-min", "TIME", "the lowest time limit that would do",
            |r, v| set(&mut r.spec.time_min, Some(duration::time_limit(v.text()?)?))),
        Opt::<Self>::value("-d --dependency", "KIND:JOB",
            "wait for other jobs: after, afterany, afterok, afternotok, aftercorr or singleton",
            |r, v| set(&mut r.spec.dependency, dependency::parse(v.text()?)
                .map_err(|why| known(wording(RefusalKind::InvalidDependency), why))?))
            .variables("SLURM_DEPENDENCY"),
        Opt::<Self>::flag("-H --hold", "wait for `scontrol release`", |r| r.hold = true),
        Opt::<Self>::optional("--nice", "N", "lower the priority by N, or by 100",
            |r, v| set(&mut r.spec.nice, v.map_or(Ok(DEFAULT_NICE), Value::number)?)),
        Opt::<Self>::value("--priority", "N|TOP", "set the priority (administrators only)",
            |r, v| set(&mut r.spec.priority,
                Some(if v.lowercase()? == "top" { TOP_PRIORITY } else { v.number()? }))),
        Opt::<Self>::value("--signal", "[B:]SIGNAL[@SECONDS]",
            "signal the steps, or with B: the script, this long before the time limit",
            |r, v| set(&mut r.spec.warning, Some(signal::warning(v.text()?)?)))
            .variables("SLURM_SIGNAL SBATCH_SIGNAL SALLOC_SIGNAL"),
        Opt::<Self>::optional("-k --no-kill", "off", "carry on when a node other than the first fails",
            |r, v| set(&mut r.spec.survive_node_failure, switch(v)?))
            .variables("SLURM_NO_KILL SBATCH_NO_KILL SALLOC_NO_KILL"),
        Opt::<Self>::value("--mail-type", "EVENTS", "send mail at BEGIN, END, FAIL, REQUEUE, ALL and more",
            |r, v| set(&mut r.spec.mail, mail::events(v.text()?)?)),
        Opt::<Self>::value("--mail-user", "ADDRESS", "who gets the mail",
            |r, v| set(&mut r.spec.mail_user, v.label()?.and(Some(v.text()?.to_owned())))),
        Opt::<Self>::value("-A --account", "NAME", "label the job with an account",
            |r, v| set(&mut r.spec.account, v.label()?))
            .variables("SLURM_ACCOUNT SBATCH_ACCOUNT SALLOC_ACCOUNT"),
        Opt::<Self>::value("-q --qos", "NAME", "label the job with a quality of service",
            |r, v| set(&mut r.spec.qos, v.label()?))
            .variables("SLURM_QOS SBATCH_QOS SALLOC_QOS"),
        Opt::<Self>::value("--wckey", "KEY", "label the job with a workload key",
            |r, v| set(&mut r.spec.wckey, v.label()?))
            .variables("SLURM_WCKEY SBATCH_WCKEY SALLOC_WCKEY"),
        Opt::<Self>::value("--comment", "TEXT", "label the job with a comment",
            |r, v| set(&mut r.spec.comment, v.label()?)),
        Opt::<Self>::value("--wait-all-nodes", "0|1", "either holds: a job is given only nodes that are ready",
            |_, v| switch(Some(v)).map(drop))
            .variables("SBATCH_WAIT_ALL_NODES SALLOC_WAIT_ALL_NODES"),
    ];

    /// For the commands that start processes on the nodes.
    pub const LAUNCH_OPTIONS: &'static [Opt<Self>] = &[
        Opt::<Self>::value("--export", "ALL|NONE|NIL|VARIABLES",
            "which variables to pass on: a list of NAME and NAME=VALUE, alone or after ALL",
            |r, v| set(&mut r.export, Export::parse(v.0)?))
            .variables("SLURM_EXPORT_ENV SRUN_EXPORT_ENV SBATCH_EXPORT"),
        Opt::<Self>::optional("--propagate", "LIMITS", "which ulimits to pass on: ALL, NONE, or STACK,CORE,...",
            |r, v| set(&mut r.propagate, v.map_or(Ok(None), context::limit_names)?)),
        Opt::<Self>::value("--open-mode", "append|truncate", "how to open output files",
            |r, v| set(&mut r.spec.append_output, Some(appends(v)?)))
            .variables("SLURM_OPEN_MODE SBATCH_OPEN_MODE"),
        Opt::<Self>::flag("--test-only", "say when the job would start, and submit nothing",
            |r| r.test_only = true),
    ];

    /// For the commands that wait for their job.
    pub const WAITING_OPTIONS: &'static [Opt<Self>] = &[
        Opt::<Self>::optional("-I --immediate", "SECONDS", "give up if resources are not free at once, or in time",
            |r, v| set(&mut r.immediate,
                Some(v.map_or(Ok(0), |v| duration::seconds_or_units(v.text()?))?)))
            .variables("SLURM_IMMEDIATE SALLOC_IMMEDIATE"),
    ];
}

/// An option that is on unless its value says otherwise.
pub fn switch(value: Option<Value<'_>>) -> Result<bool, Invalid> {
    match value.map(Value::lowercase).transpose()?.as_deref() {
        None | Some("set") => Ok(true),
        Some(word) => crate::values::yes_or_no(word),
    }
}

pub fn reservation(value: Value<'_>) -> Result<Option<String>, Invalid> {
    match value.text()? {
        name if name.contains(',') => {
            Err("a list of reservations is not supported; name one".into())
        }
        name => Ok(value.label()?.filter(|_| !name.is_empty()).map(|_| name.to_owned())),
    }
}

pub fn licences(value: Value<'_>) -> Result<Vec<Licence>, Invalid> {
    Licence::parse_list(value.text()?)
        .map_err(|why| known(wording(RefusalKind::InvalidLicence), why))
}

fn appends(mode: Value<'_>) -> Result<bool, Invalid> {
    match mode.lowercase()? {
        mode if !mode.is_empty() && "append".starts_with(&mode) => Ok(true),
        mode if !mode.is_empty() && "truncate".starts_with(&mode) => Ok(false),
        _ => Err("write append or truncate".into()),
    }
}

/// `--array`: `1-100%10`, `0-20:4` or `[1,5,9]`.
pub fn array(value: Value<'_>) -> Result<ArraySpec, Invalid> {
    let parse = |text: &str| -> Result<ArraySpec, Invalid> {
        let text = text.replace(['[', ']'], "");
        let (indices, throttle) = text.split_once('%').unwrap_or((&text, "0"));
        let throttle = Some(crate::values::number(throttle.trim())?).filter(|&most| most > 0);
        Ok(ArraySpec { indices: indices.trim_end_matches(',').parse()?, throttle })
    };
    parse(value.text()?).map_err(|why| known(wording(RefusalKind::InvalidArray), why))
}
