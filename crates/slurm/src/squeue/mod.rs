//! `squeue`: the jobs that the controller holds, or their running steps.

mod options;

use std::ffi::OsString;

use drover_client::Client;
use drover_model::{Job, JobFilter, StateCode};

use crate::failure::Failure;
use crate::options::Value;
use crate::output::{self, Columns, Context, Order, Stdout, Table, json};
use crate::records::job::JOBS;
use crate::records::step::{JobStep, STEPS};
use crate::records::{job_facts, state};
use crate::view;
pub(crate) use options::GRAMMAR;
use options::Settings;

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const STATE_FORMAT: &str = "%.18i %.2t";
const STEP_FORMAT: &str = "%.15i %.8j %.9P %.8u %.9M %N";

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    let operands = GRAMMAR.read(&mut settings, arguments)?;
    if !settings.takes_ids {
        view::refuse_operands(&operands)?;
    }
    for operand in &operands {
        settings.selection.add_targets(Value(operand)).map_err(Failure::new)?;
    }
    let states = &mut settings.selection.filter.states;
    if states.is_empty() {
        states.extend(if settings.start { &[StateCode::Pending] } else { state::ACTIVE });
    }
    if settings.steps { list_steps(settings) } else { list_jobs(settings) }
}

fn list_jobs(settings: Settings) -> Result<u8, Failure> {
    let (format, order) = match &settings {
        Settings { start: true, .. } => (START_FORMAT, "S"),
        Settings { only_state: true, .. } => (STATE_FORMAT, "P,t,-Q"),
        _ => (if settings.view.long { LONG_FORMAT } else { DEFAULT_FORMAT }, "P,t,-Q"),
    };
    let Some(listing) = Listing::prepare(settings, &JOBS, format, order)? else { return Ok(0) };
    let Listing { settings, client, .. } = &listing;
    settings.view.repeat(|out| {
        let entries = settings.selection.list(client, None, false)?;
        if entries.is_empty() {
            listing.refuse_unknown_job()?;
        }
        let mut jobs: Vec<Job> = entries.into_iter().map(|entry| entry.job).collect();
        let foretells = |field| listing.columns.shows(field);
        if settings.view.json || ["StartTime", "EndTime", "SchedNodes"].into_iter().any(foretells) {
            client.add_estimates(jobs.iter_mut())?;
        }
        if settings.each_partition {
            let wanted = &settings.selection.filter.partitions;
            jobs = jobs.into_iter().flat_map(|job| each_partition(job, wanted)).collect();
        }
        jobs.sort_by_cached_key(job_facts::id_rank);
        let context = listing.context();
        let jobs = listing.order.sorted(jobs, &context);
        if settings.each_task {
            listing.write(out, "jobs", jobs.flat_map(job_facts::each_task), &context)
        } else {
            listing.write(out, "jobs", jobs, &context)
        }
    })
}

fn list_steps(settings: Settings) -> Result<u8, Failure> {
    let Some(listing) = Listing::prepare(settings, &STEPS, STEP_FORMAT, "P,i")? else {
        return Ok(0);
    };
    let Listing { settings: Settings { selection, view, .. }, client, .. } = &listing;
    let (named, nodes) = (selection.row_test(), &selection.filter.nodes);
    let wanted = |row: &JobStep| {
        named(&row.job, Some(&row.step))
            && (nodes.is_empty() || row.step.nodes().any(|node| nodes.contains(node)))
    };
    view.repeat(|out| {
        let steps = selection.list(client, None, true)?.into_iter().flat_map(JobStep::all_of);
        let context = listing.context();
        let steps = listing.order.sorted(steps.filter(wanted).collect(), &context);
        listing.write(out, "steps", steps, &context)
    })
}

fn each_partition(job: Job, wanted: &[String]) -> Vec<Job> {
    if job.partitions().len() < 2 {
        return vec![job];
    }
    let names = job.partitions().iter().filter(|name| wanted.is_empty() || wanted.contains(name));
    let narrowed = |name: &String| {
        let mut job = job.clone();
        job.spec.make_mut().partitions = vec![name.clone()];
        job
    };
    names.map(narrowed).collect()
}

struct Listing<R: 'static> {
    settings: Settings,
    client: Client,
    cluster: String,
    table: &'static Table<R>,
    columns: Columns<R>,
    order: Order<R>,
}

impl<R> Listing<R> {
    /// None when the user asked only for the list of fields.
    fn prepare(
        mut settings: Settings,
        table: &'static Table<R>,
        format: &str,
        order: &str,
    ) -> Result<Option<Self>, Failure> {
        let view = &settings.view;
        if view.print_field_help(table)? {
            return Ok(None);
        }
        let columns = view.columns(format, table)?;
        let order = Order::new(view.sort.as_deref().unwrap_or(order), table)?;
        let client = Client::discover()?;
        let cluster = view.clusters.name(&client, view.json || columns.shows("Cluster"))?;
        settings.selection.resolve_nodes(&client)?;
        Ok(Some(Self { settings, client, cluster, table, columns, order }))
    }

    fn context(&self) -> Context {
        let settings = &self.settings;
        let mut context = settings.view.context();
        context.cluster.clone_from(&self.cluster);
        context.single_tasks = settings.each_task || settings.selection.names_tasks();
        context.expand_patterns = settings.expand_patterns || settings.view.json;
        context
    }

    /// Pollers take this message, for a lone id, to mean that the job is long gone.
    fn refuse_unknown_job(&self) -> Result<(), Failure> {
        match &self.settings.selection.filter.jobs[..] {
            [job] if self.client.jobs(JobFilter::job(job.id))?.is_empty() => {
                Err(output::bare_failure("slurm_load_jobs error: Invalid job id specified"))
            }
            _ => Ok(()),
        }
    }

    fn write(
        &self,
        out: &mut Stdout,
        name: &str,
        records: impl Iterator<Item = R>,
        context: &Context,
    ) -> Result<(), Failure> {
        if self.settings.view.json {
            let objects = records.map(|record| json::record(&record, self.table, context));
            return Ok(json::write_document(out, name, objects, context)?);
        }
        self.settings.view.write_heading(out, &self.columns, context)?;
        Ok(self.columns.write_rows(out, records, context)?)
    }
}
