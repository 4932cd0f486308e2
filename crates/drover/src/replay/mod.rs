//! `drover replay`: a site's log, run through the real core and scheduler on a virtual clock.

mod chart;
mod machine;
mod report;
mod simulation;
mod swf;

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use drover_model::SchedulingPolicy;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::{self, shown};
use machine::Machine;
use report::Report;
use simulation::Saves;

#[derive(Args)]
pub struct Options {
    /// A log in the Standard Workload Format, plain or gzipped
    trace: PathBuf,
    /// backfill is the default of a real cluster; easy and fcfs are the classic policies
    #[arg(long, value_name = "backfill|easy|fcfs", default_value = "backfill")]
    policy: SchedulingPolicy,
    /// The machine's processors [default: MaxProcs in the log's header]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    cpus: Option<u32>,
    /// Divide the machine into nodes of this size [default: one pool]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=4096))]
    cpus_per_node: Option<u32>,
    /// The share of jobs that can be saved, and so may fill a gap shorter than their limit
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = percent)]
    checkpointable: f64,
    /// What one save takes, and one restore
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = clap::value_parser!(u32).range(..=86_400))]
    checkpoint_cost: u32,
    /// Also draw the use of the machine and the length of the queue over time
    #[arg(long, visible_alias = "chart", value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("write a number from 0 to 100")
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let path = &options.trace;
    let log =
        swf::read(path, options.cpus).with_context(|| format!("cannot replay {}", shown(path)))?;
    let machine = Machine::new(&log, options.cpus_per_node)?;
    let saves = Saves { percent: options.checkpointable, seconds: options.checkpoint_cost };
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} jobs, {eta} left")?;
    let progress = ProgressBar::new(log.jobs.len() as u64).with_style(style);
    let history = simulation::run(&log, &machine, options.policy, saves, || progress.inc(1));
    progress.finish_and_clear();
    let history = history?;
    let report = Report::new(&log, &history, options.policy);
    if let Some(path) = &options.svg {
        std::fs::write(path, chart::draw(&log, &history, &report))
            .with_context(|| format!("cannot write {}", shown(path)))?;
    }
    match options.json {
        true => output::print(serde_json::to_string_pretty(&report)? + "\n"),
        false => output::print(report.to_string()),
    }
}
