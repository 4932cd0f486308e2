//! `sacct`: jobs and steps as the store holds them.

mod options;

use std::ffi::OsString;
use std::io::Write;

use drover_client::{Client, JobWithSteps};
use drover_model::{Job, JobKind, RefusalKind, Timestamp};
use drover_wire::call::{History, Reply, Request};

use crate::failure::Failure;
use crate::output::{self, Context, Stdout, Value, json};
use crate::records::account::{Account, SACCT};
use crate::records::runs::EarlierRuns;
use crate::records::{account_json, job_facts, traffic};
use crate::{report, view};
pub(crate) use options::GRAMMAR;
use options::Settings;

const DEFAULT_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    settings.selection.accumulates = true;
    view::refuse_operands(&GRAMMAR.read(&mut settings, arguments)?)?;
    let default = std::env::var("SACCT_FORMAT").ok().filter(|format| !format.trim().is_empty());
    let Some(layout) =
        settings.style.report(default.as_deref().unwrap_or(DEFAULT_FORMAT), &SACCT)?
    else {
        return Ok(0);
    };
    if settings.scripts && settings.selection.targets.is_empty() {
        return Err(Failure::new("--batch-script needs --jobs to say whose scripts to print"));
    }
    choose_users(&mut settings);
    let mut context = settings.style.context();
    context.single_tasks = settings.each_task || settings.selection.names_tasks();
    context.expand_patterns = settings.expand_patterns || settings.json;
    let history = window(&settings, &context)?;
    let counted = settings
        .truncate
        .then(|| (history.from.unwrap_or_default(), history.until.unwrap_or(context.now)));

    let client = Client::discover()?;
    context.cluster = settings.clusters.name(&client, settings.json || layout.shows("Cluster"))?;
    // A job's traffic is the sum of its steps', so `--allocations` may still have to fetch them.
    let with_steps = !settings.jobs_only
        || settings.json
        || traffic::FIELDS.iter().any(|field| layout.shows(field.name()));
    let mut entries = settings.selection.list(&client, Some(history), with_steps)?;
    // An array's tasks come in order of index, and those that were never split off come last.
    entries.sort_by_cached_key(|JobWithSteps { job, .. }| {
        (job.submitted.seconds(), job.family(), job.array_task().unwrap_or(u32::MAX))
    });
    let mut earlier = match settings.all_attempts {
        true => EarlierRuns::default(),
        false => EarlierRuns::of(&client, &entries, with_steps)?,
    };
    let rows = entries
        .into_iter()
        .flat_map(|entry| split(entry, settings.each_task))
        .map(|entry| {
            let (mut job, mut steps) = Account::rows(entry, counted);
            earlier.add_to(&mut job, &mut steps, context.now);
            (job, steps)
        })
        .map(|(job, steps)| (job, if settings.jobs_only { Vec::new() } else { steps }))
        .filter(|(job, _)| settings.selects(job));
    output::with_stdout(|out| {
        if settings.scripts {
            rows.into_iter()
                .try_for_each(|(row, _)| write_script(out, &client, &row.job, &context))?;
        } else if settings.json {
            let objects = rows.map(|(job, steps)| account_json::job(&job, &steps, &context));
            json::write_document(out, "jobs", objects, &context)?;
        } else {
            if !settings.style.no_heading {
                layout.write_heading(out, &context)?;
            }
            let named = settings.selection.row_test();
            let rows = rows.flat_map(|(job, steps)| std::iter::once(job).chain(steps));
            for row in rows.filter(|row| settings.jobs_only || named(&row.job, row.step.as_ref())) {
                layout.write_row(out, &row, &context)?;
            }
        }
        Ok(0)
    })
}

/// Users other than root see their own jobs, unless they name others or ask for jobs by id.
fn choose_users(settings: &mut Settings) {
    let selection = &mut settings.selection;
    if settings.all_users {
        selection.filter.uids.clear();
    } else if selection.filter.uids.is_empty()
        && selection.targets.is_empty()
        && !rustix::process::getuid().is_root()
    {
        selection.only_mine();
    }
}

/// The defaults are Slurm's: with `--state` the window is one moment unless both ends are given.
fn window(settings: &Settings, context: &Context) -> Result<History, Failure> {
    let filter = &settings.selection.filter;
    let from = settings.from.or_else(|| match (filter.jobs.is_empty(), filter.states.is_empty()) {
        (false, _) => None,
        (true, true) => context.clock.midnight(context.now),
        (true, false) => Some(context.now),
    });
    let until = settings.until.or(settings.from.filter(|_| !filter.states.is_empty()));
    let shown = |time: Timestamp| Value::Time(time).to_text(context);
    let (start, end) = (from.unwrap_or_default(), until.unwrap_or(context.now));
    if start.seconds() > end.seconds() {
        return Err(Failure::new(format!(
            "Start time ({}) requested is after end time ({}); give both --starttime and --endtime",
            shown(start),
            shown(end)
        )));
    }
    if settings.verbose {
        report::note(format_args!(
            "Jobs in the time window from {} to {}",
            shown(start),
            shown(end)
        ));
    }
    // Times are typed and printed to the second, so each end of the window is a whole second.
    let second = |time: Timestamp| Timestamp::from_seconds(time.seconds());
    Ok(History {
        from: from.map(|from| if settings.from.is_some() { second(from) } else { from }),
        until: until.map(|until| second(until).plus_millis(999)),
        all_attempts: settings.all_attempts,
    })
}

fn split(entry: JobWithSteps, each_task: bool) -> Box<dyn Iterator<Item = JobWithSteps>> {
    if each_task && entry.steps.is_empty() {
        Box::new(job_facts::each_task(entry.job).map(|job| JobWithSteps { job, steps: Vec::new() }))
    } else {
        Box::new(std::iter::once(entry))
    }
}

fn write_script(
    out: &mut Stdout,
    client: &Client,
    job: &Job,
    context: &Context,
) -> Result<(), Failure> {
    let is_batch = job.spec.kind == JobKind::Batch;
    let script = match is_batch.then(|| client.call(Request::Script(job.reference()))) {
        Some(Ok(Reply::Script(script))) => script,
        Some(Ok(_)) => return Err(drover_client::Error::UnexpectedReply.into()),
        Some(Err(error)) if error.refusal_kind() != Some(RefusalKind::UnknownJob) => {
            return Err(error.into());
        }
        Some(Err(_)) => {
            report::warning(format_args!(
                "job {} has left the queue, and its script is no longer kept",
                job.reference()
            ));
            "NONE\n".into()
        }
        None => "NONE\n".into(),
    };
    writeln!(out, "Batch Script for {}\n{:-<80}", job_facts::display_id(job, context), "")?;
    out.write_all(&script)?;
    Ok(writeln!(out)?)
}
