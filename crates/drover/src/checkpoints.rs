//! `drover migrate`, `drover drain` and `drover checkpoints`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use drover_client::{Client, Error};
use drover_model::{
    CheckpointOperation, Job, JobFilter, JobRef, NodeChange, RefusalKind, SaveMethod, SaveSequel,
    hostlist,
};
use drover_wire::call::Request;
use drover_wire::checkpoint::CheckpointStatus;
use serde_json::json;

use crate::operands::{job_reference, named_nodes};
use crate::output::{self, note};
use crate::words::moment;

#[derive(Args)]
pub struct MigrateOptions {
    /// A job that was submitted with --checkpoint or --checkpoint-signal
    #[arg(value_parser = job_reference)]
    job: JobRef,
    /// The job's new --nodelist [default: any nodes but those it has]
    #[arg(long, value_name = "NODES")]
    to: Option<String>,
}

#[derive(Args)]
pub struct DrainOptions {
    /// A host list, such as n[1-4]
    nodes: String,
    /// Save the jobs on these nodes, requeue them, and return when they have left
    #[arg(long)]
    vacate: bool,
    /// What `sinfo -R` shows
    #[arg(long, default_value = "maintenance")]
    reason: String,
}

#[derive(Args)]
pub struct ListOptions {
    /// A job, or a task of an array: 12 or 12_3
    #[arg(value_parser = job_reference)]
    job: JobRef,
    /// Remove this checkpoint of a job that is not running. It then restarts from the one before,
    /// or afresh if there is none
    #[arg(long, value_name = "NUMBER")]
    discard: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn migrate(client: &Client, MigrateOptions { job, to }: &MigrateOptions) -> Result<()> {
    let to = to.as_deref().map(named_nodes).transpose()?.unwrap_or_default();
    let sequel = SaveSequel::Move { away: to.is_empty(), to };
    let saving = client.begin_save(job, None, sequel, None)?;
    let next = client.await_save(saving)?.saturating_add(1);
    let moved = client.await_running(saving.job, next, |text| note(text))?;
    output::print(format!("Job {job} has moved to {}.\n", hostlist::compress(moved.nodes())))
}

/// Fails if `--vacate` leaves a job on the nodes. No job is ever ended unsaved.
pub fn drain(client: &Client, options: &DrainOptions) -> Result<ExitCode> {
    let nodes = named_nodes(&options.nodes)?;
    let changes = vec![NodeChange::Drain { reason: options.reason.as_str().into() }];
    client.call(Request::UpdateNodes { nodes: nodes.clone(), changes })?;
    if !options.vacate {
        return Ok(ExitCode::SUCCESS);
    }
    let is_there = |job: &Job| job.run().is_some() && job.ending().is_none();
    let jobs = client.jobs(JobFilter { nodes, ..JobFilter::default() })?;
    let sequel = SaveSequel::Move { to: Vec::new(), away: false };
    let begin = |job: Job| (client.begin_save(&job.id.into(), None, sequel.clone(), None), job);
    // All are saved at once, and only then waited for.
    let saves: Vec<_> = jobs.into_iter().filter(is_there).map(begin).collect();
    let mut status = ExitCode::SUCCESS;
    for (saving, job) in saves {
        let saved = saving.and_then(|saving| client.await_save(saving));
        let has_left = |error: &Error| {
            let is_elsewhere =
                |now: &Job| now.id != job.id || now.attempt > job.attempt || !is_there(now);
            error.refusal_kind() == Some(RefusalKind::UnknownJob)
                || client.jobs(JobFilter::job(job.id)).is_ok_and(|now| now.iter().all(is_elsewhere))
        };
        match saved.and_then(|attempt| client.await_vacated(job.id, attempt)) {
            Ok(()) => output::print(format!("Job {} is saved and requeued.\n", job.reference()))?,
            Err(error) if has_left(&error) => {}
            Err(error) => {
                note(format_args!("job {} is left running: {error}", job.reference()));
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

pub fn list(client: &Client, options: &ListOptions) -> Result<()> {
    if let Some(number) = options.discard {
        client.operate_checkpoints(&options.job, None, &CheckpointOperation::Discard(number))?;
    }
    let CheckpointStatus { job, record, .. } =
        client.checkpoint_status(options.job.clone(), None)?;
    // Drover does not look into what a job writes for itself.
    let has_sizes = job.save_method() == Some(SaveMethod::Transparent);
    let directory = job.own_checkpoint_dir().or(record.directory).map(|path| path.to_string());
    let nodes = |image: &drover_model::Image| {
        hostlist::compress(image.allocation.iter().map(|share| &share.node))
    };
    if options.json {
        let images = record.images.iter().map(|image| {
            json!({
                "number": image.number,
                "run": image.run.attempt,
                "time": image.taken.seconds(),
                "bytes": has_sizes.then_some(image.bytes),
                "save_millis": image.millis,
                "nodes": nodes(image),
            })
        });
        let all = json!({
            "job": job.id.0,
            "directory": directory,
            "restarts": record.restarts,
            "checkpoints": images.collect::<Vec<_>>(),
        });
        return output::print(format!("{all:#}\n"));
    }
    let mut text = format!("{:<7} {:<19} {:>10} {:>8}  NODES\n", "NUMBER", "TIME", "SIZE", "TOOK");
    for image in &record.images {
        let size = format!("{:.1}M", image.bytes as f64 / f64::from(1 << 20));
        let size = if has_sizes { &size } else { "-" };
        let (number, time, took) = (image.number, moment(image.taken), image.millis as f64 / 1e3);
        text += &format!("{number:<7} {time:<19} {size:>10} {took:>7.1}s  {}\n", nodes(image));
    }
    output::print(text)
}
