//! `drover net`: a job's traffic, over time and between its nodes.

pub mod chart;
mod data;
mod export;
mod rates;
mod text;

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use drover_client::Client;
use drover_model::{JobRef, StepId};

use crate::output;

#[derive(Args)]
pub struct Options {
    /// A job, a task of an array, or one step: 12, 12_3, 12.0 or 12.batch
    #[arg(value_name = "JOB", value_parser = subject)]
    subject: (JobRef, Option<StepId>),
    /// Print one JSON object
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print one table as comma-separated values
    #[arg(long, value_name = "TABLE", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "series", ignore_case = true)]
    csv: Option<Table>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Table {
    /// Running totals over time (the default)
    Series,
    /// Who talked to whom
    Peers,
    /// Each step on each node
    Totals,
}

fn subject(text: &str) -> anyhow::Result<(JobRef, Option<StepId>)> {
    let Some((job, step)) = text.split_once('.') else { return Ok((text.parse()?, None)) };
    let step = match step {
        "batch" => StepId::Batch,
        number => StepId::Numbered(number.parse().ok().context("a step is a number, or batch")?),
    };
    Ok((job.parse()?, Some(step)))
}

pub fn print(client: &Client, options: Options) -> anyhow::Result<()> {
    let (job, step) = options.subject;
    let traffic = data::JobTraffic::fetch(client, &job, step)?;
    if let Some(step) = step.filter(|_| traffic.parts.is_empty()) {
        bail!("job {job} has no step {step}; `sacct -j {job}` lists its steps");
    }
    match options.csv {
        Some(table) => output::print(export::csv(&traffic, table)?),
        None if options.json => output::print(format!("{:#}\n", export::json(&traffic))),
        None => output::print(text::report(&traffic)?),
    }
}
