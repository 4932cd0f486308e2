//! `qstat`: jobs, queues and the server, laid out as by OpenPBS.

mod jobs;
mod queues;
mod rows;
mod usage;

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::SystemTime;

use drover_model::{Bytes, JobFilter, Timestamp};
use drover_slurm::options::{Grammar, Opt, Section};
use drover_slurm::shared::{Clock, Stdout, set, with_stdout};
use drover_slurm::values::user;

use crate::attributes::{is_json, write_json};
use crate::failure::status_after;
use crate::job_id::TypedId;
use crate::server::{HISTORY, Server, unknown_job};
use crate::table::Table;
use crate::{Failure, grammar};
use jobs::View;
use rows::{Family, Row};

#[derive(Default)]
pub(crate) struct Settings {
    subject: Subject,
    full: bool,
    json: bool,
    /// The table of `-a`, which several options imply.
    alternative: bool,
    wide: bool,
    nodes: bool,
    comments: bool,
    one_line: bool,
    history: bool,
    subjobs: bool,
    only_arrays: bool,
    /// The letters of the states to show; empty for all.
    states: String,
    uids: Vec<u32>,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Subject {
    #[default]
    Jobs,
    Queues,
    QueueLimits,
    Server,
}

type Entry = Opt<Settings>;

#[rustfmt::skip]
pub(crate) const GRAMMAR: Grammar<Settings> = grammar(
    "[OPTIONS] [JOB | QUEUE]...",
    "Shows the jobs that have not finished, or those that are named.",
    &[
        Section { title: "Which jobs", options: &[
            Entry::value("-u", "USERS", "only theirs, in the table of -a", |s, v| {
                s.alternative = true;
                for name in v.list()?.filter_map(|entry| entry.split('@').next()) {
                    s.uids.push(user::uid(name)?);
                }
                Ok(())
            }),
            Entry::flag("-x", "finished jobs too", |s| s.history = true),
            Entry::flag("-H", "only finished jobs", |s| { s.history = true; s.only("FX") }),
            Entry::flag("-r", "only running jobs", |s| s.only("RSEB")),
            Entry::flag("-i", "only jobs that wait", |s| s.only("QHW")),
            Entry::flag("-t", "each subjob of an array", |s| s.subjobs = true),
            Entry::flag("-J", "only arrays, or with -t only subjobs", |s| s.only_arrays = true),
        ] },
        Section { title: "Layout", options: &[
            Entry::flag("-f", "every attribute", |s| s.full = true),
            Entry::value("-F", "json", "every attribute, as JSON", |s, v| set(&mut s.json, is_json(v)?)),
            Entry::flag("-a", "a table with each job's size and limit", |s| s.alternative = true),
            Entry::flag("-n", "that table, with each job's nodes", |s| (s.alternative, s.nodes) = (true, true)),
            Entry::flag("-s", "that table, with why each job waits", |s| (s.alternative, s.comments) = (true, true)),
            Entry::flag("-1", "keep those on the job's own line", |s| s.one_line = true),
            Entry::flag("-w", "cut no name short", |s| s.wide = true),
        ] },
        Section { title: "In place of jobs", options: &[
            Entry::flag("-Q", "queues, which are the cluster's partitions", |s| s.subject = Subject::Queues),
            Entry::flag("-q", "queues, with their limits", |s| s.subject = Subject::QueueLimits),
            Entry::flag("-B", "the server", |s| s.subject = Subject::Server),
        ] },
    ],
);

impl Settings {
    fn only(&mut self, states: &str) {
        self.alternative = true;
        self.states += states;
    }

    fn shows(&self, row: &Row<'_>) -> bool {
        use drover_model::PbsPart::{Array, Job};
        (self.states.is_empty() || self.states.contains(row.state))
            && !(self.only_arrays && (row.part == Job || self.subjobs && row.part == Array))
    }
}

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    let operands = GRAMMAR.read(&mut settings, arguments)?;
    let server = Server::connect()?;
    if settings.subject != Subject::Jobs {
        return queues::show(&server, &settings, &operands).map(|()| 0);
    }
    let name = server.name()?;
    let mut families = Vec::new();
    let mut gather =
        |operand| find(&server, &settings, operand).map(|found| families.extend(found));
    let status = match operands.is_empty() {
        true => gather(None).map(|()| 0)?,
        false => status_after(operands.iter().map(Some).map(gather)),
    };
    let now = Timestamp::from(SystemTime::now());
    let view = View { server: name, now, clock: Clock::from_environment() };
    let rows = families.iter().flat_map(|family| family.rows(settings.subjobs));
    let rows = rows.filter(|row| settings.shows(row));
    with_stdout(|out| Ok(write(out, &settings, &view, rows)?))?;
    Ok(status)
}

fn find(
    server: &Server,
    settings: &Settings,
    operand: Option<&Bytes>,
) -> Result<Vec<Family>, Failure> {
    let mut filter = JobFilter { uids: settings.uids.clone(), ..JobFilter::default() };
    let list = |filter| -> Result<Vec<_>, Failure> {
        let entries = server.client.list(filter, settings.history.then_some(HISTORY), false)?;
        Ok(entries.into_iter().map(|entry| entry.job).collect())
    };
    let operand = operand.map(Bytes::to_string).unwrap_or_default();
    if !operand.starts_with(|first: char| first.is_ascii_digit()) {
        let (queue, name) = operand.split_once('@').unwrap_or((&operand, ""));
        server.check_name(Some(name).filter(|name| !name.is_empty()))?;
        if !queue.is_empty() {
            filter.partitions.push(queues::find(server, queue)?.name.clone());
        }
        let mut families = Family::group(list(filter)?, false);
        families.retain(|family| settings.history || !family.is_finished());
        return Ok(families);
    }
    let id: TypedId = operand.parse().map_err(Failure::new)?;
    server.check_name(id.server.as_deref())?;
    let mut jobs = list(JobFilter::job(id.job.clone()))?;
    if settings.history && jobs.is_empty() {
        return Err(Failure::of_job(id, unknown_job()));
    } else if !settings.history && jobs.iter().all(|job| job.is_finished()) {
        jobs = server.unfinished(&id)?;
    }
    jobs.retain(|job| filter.matches_properties(job));
    let mut families = Family::group(jobs, id.job.tasks.is_some());
    if settings.full || settings.json {
        for family in &mut families {
            family.used = usage::of_each_job(server, &id.job, !family.is_finished())?;
        }
    }
    Ok(families)
}

fn write<'a>(
    out: &mut Stdout,
    settings: &Settings,
    view: &View<'_>,
    rows: impl Iterator<Item = Row<'a>>,
) -> io::Result<()> {
    let mut rows = rows.peekable();
    if settings.json {
        let records = rows.map(|row| (view.id(&row), view.attributes(&row)));
        return write_json(out, view.server, "Jobs", records);
    } else if settings.full {
        let heading = |row: &Row<'_>| format!("Job Id: {}", view.id(row));
        return rows.try_for_each(|row| view.attributes(&row).write(out, &heading(&row), 4));
    } else if rows.peek().is_none() {
        return Ok(());
    } else if !settings.alternative {
        let table = Table { columns: jobs::BRIEF, wide: settings.wide };
        table.write_heading(out)?;
        return rows.try_for_each(|row| table.write_row(out, view.brief(&row)));
    }
    let table = Table { columns: jobs::ALTERNATIVE, wide: settings.wide };
    writeln!(out, "\n{}:", view.server)?;
    table.write_heading(out)?;
    for row in rows {
        let mut cells = view.alternative(&row);
        let nodes = settings.nodes.then(|| jobs::exec_host(&row));
        let extras = [nodes, settings.comments.then(|| view.comment(&row))];
        let mut extras = extras.into_iter().flatten().map(|text| text.unwrap_or("--".into()));
        if settings.one_line {
            cells.extend(&mut extras);
        }
        table.write_row(out, cells)?;
        extras.try_for_each(|text| writeln!(out, "   {}", Bytes::from(text)))?;
    }
    Ok(())
}
