//! `sdiag`: how busy the controller and its scheduler are.
//!
//! The layout is Slurm's. A line for something that Drover does not have is left out.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::io::{self, Write};

use drover_client::{Client, Error};
use drover_model::{Escaped, StateCode, Timestamp};
use drover_wire::call::{Reply, Request};
use drover_wire::statistics::{Cost, Statistics, StatisticsRequest};
use serde_json::{Value as Json, json};

use crate::failure::Failure;
use crate::options::{Grammar, Opt, Section};
use crate::output::json::{number, write_object};
use crate::output::{self, Context, DurationStyle, Stdout};
use crate::selection::Clusters;
use crate::view::{choose_json, refuse_operands};

const RULE: &str = "*******************************************************";
const QUEUE_HEADING: &str = "Job states ts:  ";

#[derive(Default)]
pub(crate) struct Settings {
    clusters: Clusters,
    resets: bool,
    json: bool,
    order: Order,
}

#[derive(Default, Clone, Copy)]
enum Order {
    #[default]
    Count,
    Id,
    TotalTime,
    MeanTime,
}

type O = Opt<Settings>;

#[rustfmt::skip]
pub(crate) const GRAMMAR: Grammar<Settings> = Grammar::new(
    "[OPTIONS]",
    "Shows what the controller has done since it started or the counts were reset: jobs, the \
     scheduler's cycles, commits, and calls by kind and by user.",
    &[Section { title: "Options", options: &[
        O::flag("-a --all", "show the statistics, as is the default", |s| s.resets = false),
        O::flag("-r --reset", "start the counts afresh; for administrators", |s| s.resets = true),
        O::flag("-i --sort-by-id", "sort calls by their number, not by their count", |s| s.order = Order::Id),
        O::flag("-t --sort-by-time", "sort calls by their total time", |s| s.order = Order::TotalTime),
        O::flag("-T --sort-by-time2", "sort calls by their mean time", |s| s.order = Order::MeanTime),
        O::optional("--json --yaml", "PARSER", "show JSON, which is also YAML", |s, v| choose_json(&mut s.json, v)),
        O::value("-M --cluster --clusters", "NAME", "this cluster's name", |s, v| s.clusters.set(v)).variables("SLURM_CLUSTERS"),
    ] }],
);

/// The start of a figure's line, its key in JSON, and its value.
type Figure = (&'static str, &'static str, u64);
/// A kind of call or a user, its number, and what its calls took.
type Row = (String, u32, Cost);

struct Report {
    now: Timestamp,
    since: Timestamp,
    /// Each under its heading.
    sections: [(&'static str, Vec<Figure>); 5],
    by_kind: Vec<Row>,
    by_user: Vec<Row>,
}

#[rustfmt::skip]
fn sections(statistics: &Statistics) -> [(&'static str, Vec<Figure>); 5] {
    use StateCode::*;
    let Statistics { now, tally, queues, backfilled_since_start } = statistics;
    let queued = |state| queues.iter().filter(|queue| queue.1 == state).map(|queue| queue.2).sum();
    let (cycles, commits) = (&tally.cycles, &tally.commits);
    let per_minute = cycles.total.count.saturating_mul(60) / now.seconds_since(tally.since).max(60);
    [
        ("", vec![
            ("Jobs submitted: ", "jobs_submitted", tally.submitted),
            ("Jobs started:   ", "jobs_started", tally.started),
            // As in Slurm, a job has failed only if the cluster failed it.
            ("Jobs completed: ", "jobs_completed", tally.ended_as(&[Completed, Failed, Timeout, OutOfMemory])),
            ("Jobs canceled:  ", "jobs_canceled", tally.ended_as(&[Cancelled, Deadline])),
            ("Jobs failed:    ", "jobs_failed", tally.ended_as(&[NodeFail])),
        ]),
        (QUEUE_HEADING, vec![
            ("Jobs pending:   ", "jobs_pending", queued(Pending)),
            ("Jobs running:   ", "jobs_running", queued(Running)),
        ]),
        ("Main schedule statistics (microseconds):", vec![
            ("\tLast cycle:   ", "schedule_cycle_last", cycles.last_micros),
            ("\tMax cycle:    ", "schedule_cycle_max", cycles.longest_micros),
            ("\tTotal cycles: ", "schedule_cycle_total", cycles.total.count),
            ("\tMean cycle:   ", "schedule_cycle_mean", cycles.total.mean_micros()),
            ("\tMean depth cycle:  ", "schedule_cycle_mean_depth", tally.depth / cycles.total.count.max(1)),
            ("\tCycles per minute: ", "schedule_cycle_per_minute", per_minute),
            ("\tLast queue length: ", "schedule_queue_length", tally.queue_length),
        ]),
        ("Backfilling stats", vec![
            ("\tTotal backfilled jobs (since last slurm start): ", "bf_backfilled_jobs", *backfilled_since_start),
            ("\tTotal backfilled jobs (since last stats cycle start): ", "bf_last_backfilled_jobs", tally.backfilled),
        ]),
        ("Store statistics (microseconds):", vec![
            ("\tLast commit:   ", "store_commit_last", commits.last_micros),
            ("\tMax commit:    ", "store_commit_max", commits.longest_micros),
            ("\tTotal commits: ", "store_commit_total", commits.total.count),
            ("\tMean commit:   ", "store_commit_mean", commits.total.mean_micros()),
        ]),
    ]
}

impl Report {
    fn new(statistics: &Statistics, order: Order) -> Self {
        let sorted = |mut rows: Vec<Row>| {
            rows.sort_by_key(|&(_, id, cost)| match order {
                Order::Count => (Reverse(cost.count), id),
                Order::Id => (Reverse(0), id),
                Order::TotalTime => (Reverse(cost.micros), id),
                Order::MeanTime => (Reverse(cost.mean_micros()), id),
            });
            rows
        };
        let name = |uid| match uzers::get_user_by_uid(uid) {
            Some(user) => Escaped(user.name().as_encoded_bytes()).to_string(),
            None => uid.to_string(),
        };
        let (calls, callers) = (statistics.tally.calls.iter(), statistics.tally.callers.iter());
        Self {
            now: statistics.now,
            since: statistics.tally.since,
            sections: sections(statistics),
            by_kind: sorted(calls.map(|(&id, (kind, cost))| (kind.clone(), id, *cost)).collect()),
            by_user: sorted(callers.map(|(&uid, &cost)| (name(uid), uid, cost)).collect()),
        }
    }

    fn write(&self, out: &mut Stdout, context: &Context) -> io::Result<()> {
        let moment = |time: Timestamp| format!("{} ({})", context.date_of(time), time.seconds());
        let (now, since) = (moment(self.now), moment(self.since));
        writeln!(out, "{RULE}\nsdiag output at {now}\nData since      {since}\n{RULE}")?;
        for (heading, figures) in &self.sections {
            match *heading {
                "" => {}
                QUEUE_HEADING => writeln!(out, "\n{QUEUE_HEADING}{now}")?,
                heading => writeln!(out, "\n{heading}")?,
            }
            figures.iter().try_for_each(|(label, _, value)| writeln!(out, "{label}{value}"))?;
        }
        let tables = [("message type", &self.by_kind, 40, 5), ("user", &self.by_user, 16, 8)];
        for (subject, rows, width, id_width) in tables {
            writeln!(out, "\nRemote Procedure Call statistics by {subject}")?;
            for (name, id, cost) in rows {
                let (count, mean, total) = (cost.count, cost.mean_micros(), cost.micros);
                write!(out, "\t{name:<width$}({id:>id_width$}) ")?;
                writeln!(out, "count:{count:<6} ave_time:{mean:<6} total_time:{total}")?;
            }
        }
        Ok(())
    }

    fn json(&self) -> Json {
        let rows = |rows: &[Row], name_key: &str, id_key: &str| {
            let row = |(name, id, cost): &Row| {
                json!({
                    id_key: id,
                    name_key: name,
                    "count": cost.count,
                    "total_time": cost.micros,
                    "average_time": number(cost.mean_micros().try_into().ok()),
                })
            };
            rows.iter().map(row).collect::<Json>()
        };
        let mut object = json!({
            "req_time": number(Some(self.now.seconds())),
            "req_time_start": number(Some(self.since.seconds())),
            "job_states_ts": number(Some(self.now.seconds())),
        });
        for &(_, key, value) in self.sections.iter().flat_map(|(_, figures)| figures) {
            object[key] = value.into();
        }
        object["rpcs_by_message_type"] = rows(&self.by_kind, "message_type", "type_id");
        object["rpcs_by_user"] = rows(&self.by_user, "user", "user_id");
        object
    }
}

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    refuse_operands(&GRAMMAR.read(&mut settings, arguments)?)?;
    let client = Client::discover()?;
    let mut context = Context::new(DurationStyle::Short);
    context.cluster = settings.clusters.name(&client, settings.json)?;
    let request =
        if settings.resets { StatisticsRequest::Reset } else { StatisticsRequest::SinceReset };
    let report = match client.call(Request::Statistics(request))? {
        Reply::Statistics(statistics) => Some(Report::new(&statistics, settings.order)),
        Reply::Done => None,
        _ => return Err(Error::UnexpectedReply.into()),
    };
    output::with_stdout(|out| {
        match report {
            Some(report) if settings.json => {
                write_object(out, "statistics", &report.json(), &context)?
            }
            Some(report) => report.write(out, &context)?,
            None => writeln!(out, "Reset scheduling statistics")?,
        }
        Ok(0)
    })
}
