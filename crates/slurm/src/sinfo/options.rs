//! The options of `sinfo`.

use std::collections::HashSet;

use drover_model::{NodeName, NodeStatus};

use crate::options::{Grammar, Opt, Section, Value};
use crate::records::node_state::NodeState;
use crate::values::Invalid;
use crate::view::{FieldHelp, View, choose_json};

#[derive(Default)]
pub struct Settings {
    pub view: View,
    pub partitions: Option<Vec<String>>,
    nodes: Option<HashSet<NodeName>>,
    states: Option<StateFilter>,
    responding: Option<bool>,
    pub exact: bool,
    pub each_node: bool,
    pub reasons: bool,
    pub summary: bool,
    pub reservations: bool,
}

struct StateFilter {
    /// Each test, with the answer that it must give.
    tests: Vec<(StateTest, bool)>,
    all_must_hold: bool,
}

type StateTest = fn(NodeState) -> bool;

impl Settings {
    pub fn selects(&self, node: &NodeStatus) -> bool {
        let state = NodeState::of(node);
        let in_state = self.states.as_ref().is_none_or(|filter| {
            let mut answers = filter.tests.iter().map(|(test, wanted)| test(state) == *wanted);
            if filter.all_must_hold {
                answers.all(|holds| holds)
            } else {
                answers.any(|holds| holds)
            }
        });
        in_state
            && (!self.reasons || state.is_out())
            && self.responding.is_none_or(|wanted| wanted == node.responding)
            && self.nodes.as_ref().is_none_or(|names| names.contains(&node.node.name))
    }

    fn set_states(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        let text = value.text()?;
        let test = |word: &str| {
            let name = word.trim_start_matches(['~', '!']);
            let test = NodeState::test_for(name).ok_or_else(|| {
                format!("Bad state string {word:?}; write idle, mixed, allocated, completing, drain, drained, draining, down or no_respond")
            })?;
            Ok::<_, Invalid>((test, name == word))
        };
        let words = text.split([',', '&', '+']).map(str::trim).filter(|word| !word.is_empty());
        let tests = words.map(test).collect::<Result<_, _>>()?;
        self.states = Some(StateFilter { tests, all_must_hold: text.contains(['&', '+']) });
        Ok(())
    }
}

type O = Opt<Settings>;

pub const GRAMMAR: Grammar<Settings> = Grammar::new(
    "[OPTIONS]",
    "Lists partitions and the states of their nodes.",
    &[
        Section { title: "Choosing nodes", options: CHOICE },
        Section { title: "Output", options: OUTPUT },
    ],
);

#[rustfmt::skip]
const CHOICE: &[O] = &[
    O::value("-p --partition --partitions", "NAMES", "these partitions", |s, v| {
        s.partitions = Some(v.list()?.map(str::to_owned).collect());
        Ok(())
    }).variables("SINFO_PARTITION"),
    O::value("-n --nodes", "NODES", "these nodes", |s, v| {
        s.nodes = Some(v.hosts()?.into_iter().collect());
        Ok(())
    }),
    O::value("-t --states", "STATES", "nodes in any of these states, or with & in all; ~ negates one", Settings::set_states),
    O::flag("-d --dead", "nodes that do not respond", |s| s.responding = Some(false)),
    O::flag("-r --responding", "nodes that respond", |s| s.responding = Some(true)),
    O::flag("-R --list-reasons", "drained and down nodes, by reason", |s| s.reasons = true),
    O::flag("-T --reservation", "list reservations in place of nodes", |s| s.reservations = true),
    O::value("-M --clusters --cluster", "NAMES", "this cluster's name, or all", |s, v| s.view.clusters.set(v)).variables("SLURM_CLUSTERS"),
    O::flag("-a --all", "every partition, as always: none is hidden", |_| {}),
    O::flag("--hide", "leave out hidden partitions; there are none", |_| {}),
    O::flag("-F --future", "also nodes that are only planned; there are none", |_| {}),
    O::flag("--local --federation", "this cluster, as always: it is in no federation", |_| {}),
];

#[rustfmt::skip]
const OUTPUT: &[O] = &[
    O::value("-O --Format", "FIELDS", "columns by name: NAME[:[.][WIDTH][SUFFIX]],...", |s, v| s.view.set_format(v, true)),
    O::value("-o --format", "FORMAT", "columns by letter: %[.][WIDTH]LETTER...", |s, v| s.view.set_format(v, false)).variables("SINFO_FORMAT"),
    O::flag("--helpformat", "list the letters of --format", |s| s.view.field_help = Some(FieldHelp::Letters)),
    O::flag("--helpFormat", "list the fields of --Format", |s| s.view.field_help = Some(FieldHelp::Names)),
    O::value("-S --sort", "KEYS", "sort by these letters or fields; - descends, and #P is the configured order", |s, v| s.view.set_sort(v)).variables("SINFO_SORT"),
    O::flag("-N --Node", "one row for each node and partition", |s| s.each_node = true),
    O::flag("-e --exact", "group only nodes of the same size", |s| s.exact = true),
    O::flag("-s --summarize", "one row for each partition", |s| s.summary = true),
    O::flag("-l --long", "more columns", |s| s.view.long = true),
    O::flag("-h --noheader", "leave out the heading", |s| s.view.no_heading = true),
    O::flag("--noconvert", "keep sizes in megabytes, as always", |s| s.view.no_convert = true),
    O::value("-i --iterate", "SECONDS", "print again at this interval", |s, v| s.view.set_interval(v)),
    O::optional("--json --yaml", "PARSER", "print JSON, which is also YAML", |s, v| choose_json(&mut s.view.json, v)),
    O::flag("-v --verbose", "print the time above the heading", |s| s.view.verbose = true),
];
