//! A load generator, which `bench/scale` runs. It is no part of the `drover` binary.
//!
//! Simulated agents speak the real protocol to the real controller, with its default settings, and
//! run no processes. Each part checks that its work was done before it gives a figure.

mod agent;
mod fleet;
mod jobs;
mod local;
mod parts;
mod probe;
mod report;
mod site;
mod supervisor;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use report::Report;

/// Only a fault should reach it.
const DEADLINE: Duration = Duration::from_secs(300);
/// For all but the agents' connections.
const SPARE_DESCRIPTORS: u64 = 500;

/// Prints each figure beside its target, and exits with 1 if one is missed
#[derive(Parser)]
pub struct Options {
    /// The binary to measure
    #[arg(long, value_name = "FILE")]
    pub drover: PathBuf,
    /// Run this part alone; may be repeated
    #[arg(long, value_enum, value_name = "PART")]
    pub only: Vec<Part>,
    /// The numbers of nodes, jobs and tasks, as a percentage of the full ones
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100))]
    pub percent: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// Memory, submits, throughput and a restart, with 10,000 nodes and a long queue
    Queue,
    /// The connections of a step on 1,000 nodes
    Step,
    /// sacct among a million finished jobs
    History,
    /// What ten times the jobs, nodes, tasks and output cost
    Growth,
    /// The daemons' CPU time with nothing to do
    Idle,
    /// Memory over 200,000 jobs
    Soak,
}

impl Options {
    fn scaled(&self, full: u32) -> u32 {
        (full * self.percent).div_ceil(100)
    }

    /// No more than this process has descriptors for, at so many each.
    fn nodes(&self, full: u32, descriptors_each: u64) -> u32 {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = limit.saturating_sub(SPARE_DESCRIPTORS) / descriptors_each;
        self.scaled(full).min(most.try_into().unwrap_or(u32::MAX)).max(1)
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors })?;
    let mut report = Report::default();
    let is_wanted = |part: &&Part| options.only.is_empty() || options.only.contains(part);
    for part in Part::value_variants().iter().filter(is_wanted) {
        let run = match part {
            Part::Queue => parts::queue::run,
            Part::Step => parts::step::run,
            Part::History => parts::history::run,
            Part::Growth => parts::growth::run,
            Part::Idle => parts::idle::run,
            Part::Soak => parts::soak::run,
        };
        run(options, &mut report).with_context(|| format!("the part {part:?} failed"))?;
    }
    Ok(report)
}

fn wait_until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let since = Instant::now();
    while !condition()? {
        ensure!(since.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
