//! The options of `squeue`.

use crate::options::{Grammar, Opt, Section};
use crate::selection::Selection;
use crate::view::{FieldHelp, View, choose_json};

#[derive(Default)]
pub struct Settings {
    pub selection: Selection,
    pub view: View,
    /// `-j` or `-s` was given, so operands are their list.
    pub takes_ids: bool,
    pub steps: bool,
    pub each_task: bool,
    pub each_partition: bool,
    pub start: bool,
    pub only_state: bool,
    pub expand_patterns: bool,
}

type O = Opt<Settings>;

pub const GRAMMAR: Grammar<Settings> = Grammar::new(
    "[OPTIONS]",
    "Lists waiting and running jobs, or their steps.",
    &[
        Section { title: "Choosing jobs", options: CHOICE },
        Section { title: "Output", options: OUTPUT },
    ],
);

#[rustfmt::skip]
const CHOICE: &[O] = &[
    O::optional("-j --jobs --job", "IDS", "these jobs or array tasks", |s, ids| {
        s.takes_ids = true;
        ids.map_or(Ok(()), |ids| s.selection.add_targets(ids))
    }),
    O::optional("-s --steps --step", "IDS", "list running steps: these, or all", |s, ids| {
        (s.takes_ids, s.steps) = (true, true);
        ids.map_or(Ok(()), |ids| s.selection.add_targets(ids))
    }),
    O::value("-u --user --users", "USERS", "jobs of these users", |s, v| s.selection.users(v)).variables("SQUEUE_USERS"),
    O::flag("--me", "your own jobs", |s| s.selection.only_mine()),
    O::value("-t --states --state", "STATES", "jobs in these states, or all", |s, v| s.selection.states(v)).variables("SQUEUE_STATES"),
    O::value("-n --name --names", "NAMES", "jobs with these names", |s, v| s.selection.names(v)).variables("SQUEUE_NAMES"),
    O::value("-p --partition --partitions", "NAMES", "jobs in these partitions", |s, v| s.selection.partitions(v)).variables("SQUEUE_PARTITION"),
    O::value("-w --nodelist --nodes --node", "NODES", "jobs on these nodes", |s, v| s.selection.nodes(v)),
    O::value("-A --account --accounts", "NAMES", "jobs of these accounts", |s, v| s.selection.accounts(v)).variables("SQUEUE_ACCOUNT"),
    O::value("-q --qos", "NAMES", "jobs with these qualities of service", |s, v| s.selection.qos(v)).variables("SQUEUE_QOS"),
    O::value("-L --licenses", "NAMES", "jobs with any of these licences", |s, v| s.selection.licences(v)).variables("SQUEUE_LICENSES"),
    O::value("-R --reservation", "NAME", "jobs in this reservation", |s, v| s.selection.reservations(v)),
    O::value("-M --clusters --cluster", "NAMES", "this cluster's name, or all", |s, v| s.view.clusters.set(v)).variables("SLURM_CLUSTERS"),
    O::flag("-a --all", "jobs in every partition, as always: none is hidden", |_| {}),
    O::flag("--hide", "leave out hidden partitions; there are none", |_| {}),
    O::flag("--local --federation --sibling", "this cluster, as always: it is in no federation", |_| {}),
];

#[rustfmt::skip]
const OUTPUT: &[O] = &[
    O::value("-O --Format", "FIELDS", "columns by name: NAME[:[.][WIDTH][SUFFIX]],...", |s, v| s.view.set_format(v, true)).variables("SQUEUE_FORMAT2"),
    O::value("-o --format", "FORMAT", "columns by letter: %[.][WIDTH]LETTER...", |s, v| s.view.set_format(v, false)).variables("SQUEUE_FORMAT"),
    O::flag("--helpformat", "list the letters of --format", |s| s.view.field_help = Some(FieldHelp::Letters)),
    O::flag("--helpFormat", "list the fields of --Format", |s| s.view.field_help = Some(FieldHelp::Names)),
    O::value("-S --sort", "KEYS", "sort by these letters or fields; - descends", |s, v| s.view.set_sort(v)).variables("SQUEUE_SORT"),
    O::flag("-l --long", "add the time limit, and spell the state out", |s| s.view.long = true),
    O::flag("--start", "waiting jobs, with their start times where known", |s| s.start = true),
    O::flag("--only-job-state", "only each job's id and state", |s| s.only_state = true),
    O::flag("-r --array --array-unique", "one row for each array task", |s| s.each_task = true).variables("SQUEUE_ARRAY SQUEUE_ARRAY_UNIQUE"),
    O::flag("-P --priority", "one row for each partition that a job waits in", |s| s.each_partition = true).variables("SQUEUE_PRIORITY"),
    O::flag("--expand-patterns", "replace %j and the like in file names", |s| s.expand_patterns = true),
    O::flag("-h --noheader", "leave out the heading", |s| s.view.no_heading = true),
    O::flag("--noconvert", "keep sizes in megabytes", |s| s.view.no_convert = true),
    O::value("-i --iterate", "SECONDS", "print again at this interval", |s, v| s.view.set_interval(v)),
    O::optional("--json --yaml", "PARSER", "print JSON, which is also YAML", |s, v| choose_json(&mut s.view.json, v)),
    O::flag("-v --verbose", "print the time above the heading", |s| s.view.verbose = true),
];
