//! `drover wait`: until jobs have ended for good.

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use drover_client::Client;
use drover_model::{Job, JobId, JobRef, StateCode, WaitReason};
use drover_slurm::shared::ACTIVE_STATES;
use indicatif::{ProgressBar, ProgressStyle};

use super::GLANCE;
use super::selection::{News, Selection};
use crate::operands::job_reference;
use crate::output::{self, note};

#[derive(Args)]
pub struct Options {
    /// Jobs, arrays or some of their tasks: 12, 12_3, 12_[3-5] or 12.server
    #[arg(required = true, value_name = "JOB", value_parser = job_reference)]
    jobs: Vec<JobRef>,
    /// Show neither the progress bar nor how the jobs ended
    #[arg(short, long)]
    quiet: bool,
}

#[derive(Default)]
struct Tally {
    records: HashMap<JobId, Record>,
    /// Never zero.
    tasks_by_state: BTreeMap<StateCode, u64>,
}

struct Record {
    family: JobId,
    is_array: bool,
    tasks: u64,
    state: StateCode,
    status: u8,
    is_stuck: bool,
}

pub fn run(client: &Client, options: &Options) -> Result<ExitCode> {
    let (mut selection, mut news) = Selection::open(client, &options.jobs)?;
    let style =
        ProgressStyle::with_template("{elapsed_precise} {wide_bar:.cyan} {pos}/{len} {msg}");
    let bar = if options.quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
    bar.set_style(style?.progress_chars("█▉▊▋▌▍▎▏░"));
    let mut tally = Tally::default();
    loop {
        news.into_iter().for_each(|news| tally.take(news, &bar));
        let (ended, all) =
            (tally.count(|state| !ACTIVE_STATES.contains(&state)), tally.count(|_| true));
        bar.update(|progress| {
            progress.set_len(all);
            progress.set_pos(ended);
        });
        let unusual =
            tally.tasks_by_state.iter().filter(|(state, _)| **state != StateCode::Completed);
        bar.set_message(in_words(unusual));
        if ended == all {
            break;
        }
        news = selection.next_within(GLANCE)?;
    }
    bar.finish();
    if !options.quiet {
        output::print(tally.summary())?;
    }
    Ok(tally.records.values().map(|record| record.status).max().unwrap_or(0).into())
}

/// `2 running, 1 failed`.
fn in_words<'a>(counts: impl Iterator<Item = (&'a StateCode, &'a u64)>) -> String {
    let words = counts.map(|(state, count)| format!("{count} {}", state.name().to_lowercase()));
    words.collect::<Vec<_>>().join(", ")
}

impl Record {
    fn of(job: &Job) -> Self {
        let reason = job.waiting().map(|waiting| &waiting.reason);
        Self {
            family: job.family(),
            is_array: job.array.is_some(),
            tasks: job.array.as_ref().map_or(1, |part| part.tasks.len().into()),
            state: job.code(),
            status: job.ending().map_or(0, |ending| ending.status()),
            is_stuck: reason == Some(&WaitReason::DependencyNeverSatisfied),
        }
    }
}

impl Tally {
    fn take(&mut self, news: News, bar: &ProgressBar) {
        let before = match news {
            News::Record { has_next_attempt: true, .. } => return,
            News::Emptied(id) => self.records.remove(&id),
            News::Record { job, .. } => {
                let record = Record::of(&job);
                if record.is_stuck && self.records.get(&job.id).is_none_or(|old| !old.is_stuck) {
                    let job = job.reference();
                    let warning = "can never start, for its dependency has failed; scancel ends it";
                    bar.suspend(|| note(format_args!("job {job} {warning}")));
                }
                *self.tasks_by_state.entry(record.state).or_default() += record.tasks;
                self.records.insert(job.id, record)
            }
        };
        if let Some(before) = before {
            *self.tasks_by_state.entry(before.state).or_default() -= before.tasks;
            self.tasks_by_state.retain(|_, tasks| *tasks > 0);
        }
    }

    fn count(&self, is_counted: impl Fn(StateCode) -> bool) -> u64 {
        let counted = self.tasks_by_state.iter().filter(|(state, _)| is_counted(**state));
        counted.map(|(_, tasks)| tasks).sum()
    }

    /// A line for each job or array.
    fn summary(&self) -> String {
        let mut families: BTreeMap<JobId, Vec<&Record>> = BTreeMap::new();
        for record in self.records.values() {
            families.entry(record.family).or_default().push(record);
        }
        let line = |(id, records): (JobId, Vec<&Record>)| {
            let mut counts = BTreeMap::new();
            records.iter().for_each(|own| *counts.entry(own.state).or_default() += own.tasks);
            let states = match records[..] {
                [only] if !only.is_array => only.state.name().to_lowercase(),
                _ => in_words(counts.iter()),
            };
            match records.iter().map(|record| record.status).max() {
                Some(status @ 1..) => format!("Job {id}: {states} (status {status})\n"),
                _ => format!("Job {id}: {states}\n"),
            }
        };
        families.into_iter().map(line).collect()
    }
}
