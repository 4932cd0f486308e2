//! The options of `sacct`.

use std::ops::RangeInclusive;

use drover_model::{Job, TimeLimit, Timestamp};

use crate::options::{Arity, Grammar, Opt, Section, Value};
use crate::output::{SizeStyle, Unit};
use crate::records::account::Account;
use crate::records::state;
use crate::report_style::ReportStyle;
use crate::selection::{Clusters, Selection};
use crate::values::date::{self, Toward};
use crate::values::{self, Invalid, duration};
use crate::view::choose_json;

#[derive(Default)]
pub struct Settings {
    pub selection: Selection,
    pub clusters: Clusters,
    pub style: ReportStyle,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub all_users: bool,
    pub all_attempts: bool,
    pub jobs_only: bool,
    pub each_task: bool,
    pub truncate: bool,
    pub scripts: bool,
    pub expand_patterns: bool,
    pub json: bool,
    pub verbose: bool,
    gids: Vec<u32>,
    node_counts: Option<RangeInclusive<u64>>,
    cpu_counts: Option<RangeInclusive<u64>>,
    shortest_limit: Option<TimeLimit>,
    longest_limit: Option<TimeLimit>,
    features: Vec<String>,
    reasons: Vec<String>,
}

impl Settings {
    /// The conditions that the controller's filter has no place for.
    pub fn selects(&self, row: &Account) -> bool {
        let (job, tres): (&Job, _) = (&row.job, row.tres());
        let within = |range: &Option<RangeInclusive<u64>>, count| {
            range.as_ref().is_none_or(|range| range.contains(&count))
        };
        let constraint = job.spec.resources.constraint.as_deref().unwrap_or_default();
        let asks_for = |feature: &String| {
            constraint.split(|character| "&|,[]()*".contains(character)).any(|word| word == feature)
        };
        (self.gids.is_empty() || self.gids.contains(&job.owner.gid))
            && within(&self.node_counts, tres.nodes)
            && within(&self.cpu_counts, tres.cpus)
            && self.shortest_limit.is_none_or(|shortest| job.time_limit >= shortest)
            && self
                .longest_limit
                .or(self.shortest_limit)
                .is_none_or(|longest| job.time_limit <= longest)
            && self.features.iter().all(asks_for)
            && (self.reasons.is_empty()
                || self
                    .reasons
                    .iter()
                    .any(|reason| reason.eq_ignore_ascii_case(state::reason(job))))
    }
}

fn counts(value: Value<'_>) -> Result<RangeInclusive<u64>, Invalid> {
    let range = values::node_count(value.text()?)?;
    Ok(range.min.into()..=range.max.into())
}

fn time(value: Value<'_>) -> Result<Timestamp, Invalid> {
    date::parse(value.text()?, Toward::Past)
}

fn words(value: Value<'_>) -> Result<Vec<String>, Invalid> {
    Ok(value.list()?.map(str::to_owned).collect())
}

const BRIEF_FORMAT: &str = "JobID,State,ExitCode";
const LONG_FORMAT: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,\
    AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,\
    MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,\
    ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,\
    AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,\
    TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,\
    TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,\
    TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot";

type O = Opt<Settings>;

pub const GRAMMAR: Grammar<Settings> = Grammar::new(
    "[OPTIONS]",
    "Reports on past and present jobs and their steps. With no --jobs, it covers your jobs since midnight.",
    &[
        Section { title: "Choosing jobs", options: CHOICE },
        Section { title: "Output", options: OUTPUT },
    ],
);

#[rustfmt::skip]
const CHOICE: &[O] = &[
    O::value("-j --jobs", "IDS", "these jobs, array tasks or steps", |s, v| s.selection.add_targets(v)),
    O::value("-S --starttime", "TIME", "jobs that existed after this time", |s, v| time(v).map(|time| s.from = Some(time))),
    O::value("-E --endtime", "TIME", "jobs that existed before this time", |s, v| time(v).map(|time| s.until = Some(time))),
    O::value("-s --state", "STATES", "jobs that were in these states between the two times", |s, v| s.selection.states(v)),
    O::value("-u --user --uid", "USERS", "jobs of these users", |s, v| s.selection.users(v)),
    O::flag("-a --allusers", "jobs of every user", |s| s.all_users = true),
    O::value("-g --group --gid", "GROUPS", "jobs of these groups", |s, v| {
        v.list()?.try_for_each(|name| values::user::gid(name).map(|gid| s.gids.push(gid)))
    }),
    O::value("--name", "NAMES", "jobs with these names", |s, v| s.selection.names(v)),
    O::value("-r --partition", "NAMES", "jobs in these partitions", |s, v| s.selection.partitions(v)),
    O::value("-N --nodelist --nodes", "NODES", "jobs that ran on these nodes", |s, v| s.selection.nodes(v)),
    O::value("-A --accounts", "NAMES", "jobs of these accounts", |s, v| s.selection.accounts(v)),
    O::value("-q --qos", "NAMES", "jobs with these qualities of service", |s, v| s.selection.qos(v)),
    O::value("-W --wckeys", "NAMES", "jobs with these keys", |s, v| s.selection.wckeys(v)),
    O::value("-C --constraints", "FEATURES", "jobs that asked for all of these", |s, v| words(v).map(|words| s.features.extend(words))),
    O::value("-R --reason", "REASONS", "jobs with these reason codes", |s, v| words(v).map(|words| s.reasons.extend(words))),
    O::value("-i --nnodes", "MIN[-MAX]", "jobs with this many nodes", |s, v| counts(v).map(|range| s.node_counts = Some(range))),
    O::value("-I --ncpus", "MIN[-MAX]", "jobs with this many CPUs", |s, v| counts(v).map(|range| s.cpu_counts = Some(range))),
    O::value("-k --timelimit-min", "TIME", "jobs with this time limit, or from it up to --timelimit-max", |s, v| {
        duration::time_limit(v.text()?).map(|limit| s.shortest_limit = Some(limit))
    }),
    O::value("-K --timelimit-max", "TIME", "jobs with at most this time limit", |s, v| {
        duration::time_limit(v.text()?).map(|limit| s.longest_limit = Some(limit))
    }),
    O::flag("-D --duplicates", "also the attempts that were requeued", |s| s.all_attempts = true),
    O::value("-M --clusters --cluster", "NAMES", "this cluster's name, or all", |s, v| s.clusters.set(v)),
    O::flag("-L --allclusters --local --federation", "this cluster, as always: it knows no other", |_| {}),
    O::optional("--whole-hetjob", "yes|no", "every part of a job, as always: a job has one", |_, v| {
        v.map_or(Ok(true), |v| values::yes_or_no(v.text()?)).map(drop)
    }),
    O::refused("-x --associations", Arity::Required, "there are no associations; use --user or --accounts"),
    O::refused("-F --flags", Arity::Required, "there is one scheduler, so its flag would not tell jobs apart"),
    O::refused("-c --completion", Arity::Flag, "there is no completion log; without it, sacct shows every job"),
    O::refused("-f --file", Arity::Required, "there is no completion log; without it, sacct shows every job"),
];

#[rustfmt::skip]
const OUTPUT: &[O] = &[
    O::value("-o --format --fields", "FIELDS", "columns: NAME[%[-]WIDTH],...; SACCT_FORMAT holds the default", |s, v| s.style.add_fields(v)),
    O::flag("-e --helpformat", "list the fields", |s| s.style.list_fields = true),
    O::flag("-b --brief", "only the id, state and exit code", |s| s.style.fields.push(BRIEF_FORMAT.into())),
    O::flag("-l --long", "the fields about what steps used", |s| s.style.fields.push(LONG_FORMAT.into())),
    O::flag("-X --allocations", "leave out steps", |s| s.jobs_only = true),
    O::flag("--array", "one row for each waiting array task", |s| s.each_task = true),
    O::flag("-T --truncate", "count only the time between --starttime and --endtime", |s| s.truncate = true),
    O::flag("-n --noheader", "leave out the heading", |s| s.style.no_heading = true),
    O::flag("-p --parsable", "end each field with the delimiter", |s| s.style.delimiter_at_end = Some(true)),
    O::flag("-P --parsable2", "put the delimiter between fields", |s| s.style.delimiter_at_end = Some(false)),
    O::value("--delimiter", "TEXT", "in place of |", |s, v| {
        s.style.delimiter = Some(str::from_utf8(v.0)?.to_owned());
        Ok(())
    }),
    O::value("--units", "K|M|G|T|P", "give every size in this unit", |s, v| {
        s.style.sizes = Some(SizeStyle::In(Unit::named(v.text()?).ok_or("write K, M, G, T or P")?));
        Ok(())
    }),
    O::flag("--noconvert", "keep sizes in the unit that they were recorded in", |s| s.style.keep_units()),
    O::flag("--expand-patterns", "replace %j and the like in file names", |s| s.expand_patterns = true),
    O::flag("-B --batch-script", "print the scripts of the jobs that --jobs names", |s| s.scripts = true),
    O::optional("--json --yaml", "PARSER", "print JSON, which is also YAML", |s, v| choose_json(&mut s.json, v)),
    O::flag("--use-local-uid", "uids as this cluster knows them, as always", |_| {}),
    O::flag("-v --verbose", "say which span of time is searched", |s| s.verbose = true),
    O::refused("--env-vars", Arity::Flag, "a job's environment is never shown, since it often holds secrets"),
];
