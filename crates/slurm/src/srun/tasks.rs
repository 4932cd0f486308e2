//! Which tasks have exited, and Slurm's lines about them.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::time::{Duration, Instant};

use drover_model::{Exit, IndexSet, NodeName, Step, StepPart};

/// Tasks that fail together are reported in one line, so a failure waits this long for others.
const GATHERING: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Tasks {
    exits: BTreeMap<u32, Exit>,
    /// Failed ranks that have had no line yet, by node id.
    unreported: BTreeMap<u32, Vec<u32>>,
    report_at: Option<Instant>,
}

impl Tasks {
    pub fn record(&mut self, node_id: u32, rank: u32, exit: Exit) {
        self.exits.insert(rank, exit);
        if exit != Exit::SUCCESS {
            self.unreported.entry(node_id).or_default().push(rank);
            self.report_at.get_or_insert_with(|| Instant::now() + GATHERING);
        }
    }

    pub fn all_exited(&self, step: &Step) -> bool {
        self.exits.len() >= step.task_count() as usize
    }

    /// The nodes on which a task exited without our hearing of it, or of its last output.
    pub fn unheard<'a>(&self, step: &'a Step) -> Vec<&'a NodeName> {
        let is_unheard = |part: &&StepPart| {
            let mut tasks = part.result.iter().flat_map(|result| &result.tasks);
            tasks.any(|task| !self.exits.contains_key(&task.rank))
        };
        step.parts.iter().filter(is_unheard).map(|part| &part.node).collect()
    }

    pub fn report_at(&self) -> Option<Instant> {
        self.report_at
    }

    /// `n1: tasks 0-2: Exited with exit code 3`, for each failure that has had no line yet.
    pub fn take_failures(&mut self, step: &Step) -> Vec<String> {
        self.report_at = None;
        let mut lines = Vec::new();
        for (node_id, ranks) in std::mem::take(&mut self.unreported) {
            let Some(part) = step.parts.get(node_id as usize) else { continue };
            let groups = group(ranks.into_iter(), |rank| describe(self.exits[&rank]));
            lines.extend(groups.map(|line| format!("{}: {line}", part.node)));
        }
        lines
    }

    /// `StepId=5.0 tasks 0-1: running`.
    pub fn status(&self, step: &Step) -> Vec<String> {
        let state = |rank| match self.exits.get(&rank) {
            None => "running".to_owned(),
            Some(&Exit::SUCCESS) => "exited".to_owned(),
            Some(_) => "exited abnormally".to_owned(),
        };
        group(0..step.task_count(), state)
            .map(|line| format!("StepId={} {line}", step.key))
            .collect()
    }
}

/// One `tasks RANKS: TEXT` for each text.
fn group(
    ranks: impl Iterator<Item = u32>,
    text: impl Fn(u32) -> String,
) -> impl Iterator<Item = String> {
    let mut groups: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for rank in ranks {
        groups.entry(text(rank)).or_default().push(rank);
    }
    groups.into_iter().map(|(text, ranks)| {
        let noun = if ranks.len() == 1 { "task" } else { "tasks" };
        format!("{noun} {}: {text}", ranks.into_iter().collect::<IndexSet>().ranges())
    })
}

fn describe(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("Exited with exit code {code}"),
        Exit::Signal(signal) => {
            // SAFETY: for any number, `strsignal` gives a string that lasts until its next call,
            // and this process has one thread.
            let text = unsafe { CStr::from_ptr(libc::strsignal(signal.into())) };
            text.to_string_lossy().into_owned()
        }
    }
}
