//! What ten times as much of one thing costs, each size on a new cluster.

use anyhow::Result;
use drover_model::limits::FINISHED_JOBS_KEPT;

use super::step::{DESCRIPTORS_PER_NODE, on_every_node};
use crate::jobs::{JOBS_PER_NODE, Submitter};
use crate::local::{Carriers, Local};
use crate::probe::Probe;
use crate::report::Target::AtMost;
use crate::site::Site;
use crate::{Options, Report};

const FACTOR: u32 = 10;
const MOST: f64 = 12.0;
/// Less growth than this is the allocator's noise.
const LEAST_MEGABYTES: f64 = 1.0;
/// Of what takes under a second, the quickest of so many runs counts.
const RUNS: u32 = 3;
const OUTPUT_LINE_BYTES: usize = 100;

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    megabytes: f64,
}

type Measure = fn(&Options, u32) -> Result<Cost>;

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    report.heading("Ten times as much, as a factor of cost");
    let measures: [(&str, u32, Measure); 6] = [
        // With more, the larger run alone would pay for forgetting its finished jobs.
        ("separate jobs", options.scaled(FINISHED_JOBS_KEPT), separate_jobs),
        ("array tasks", options.scaled(FINISHED_JOBS_KEPT), array_tasks),
        ("nodes", options.nodes(5000, 1), nodes),
        ("nodes of a step", options.nodes(1000, DESCRIPTORS_PER_NODE), nodes_of_step),
        ("tasks of a step", options.scaled(400), tasks_of_step),
        ("MB of output", options.scaled(500), output),
    ];
    for (what, most, measure) in measures {
        let few = (most / FACTOR).max(1);
        let (small, large) = (measure(options, few)?, measure(options, few * FACTOR)?);
        let name = |cost| format!("From {few} {what} to {}, {cost}", few * FACTOR);
        report.add(&name("time"), large.seconds / small.seconds, AtMost(MOST));
        report.add(&name("memory"), large.megabytes / small.megabytes, AtMost(MOST));
    }
    Ok(())
}

/// The controller's CPU time, and how far its memory rises. The simulation's own costs stay out.
fn to_controller<T>(controller: &Probe, work: impl FnOnce() -> Result<T>) -> Result<Cost> {
    let (seconds, megabytes) = (controller.cpu_seconds()?, controller.memory_mb()?);
    let _still_connected = work()?;
    Ok(Cost {
        seconds: controller.cpu_seconds()? - seconds,
        megabytes: (controller.peak_memory_mb()? - megabytes).max(LEAST_MEGABYTES),
    })
}

fn of_queue(
    options: &Options,
    jobs: u32,
    submit: impl Fn(&Submitter) -> Result<()>,
) -> Result<Cost> {
    let site = Site::start(options)?;
    let fleet = site.add_nodes(options.nodes(100, 1))?;
    let submitter = Submitter::new(&site, &fleet)?;
    to_controller(&site.probe()?, || submit(&submitter).and_then(|()| fleet.finish(jobs)))
}

fn separate_jobs(options: &Options, jobs: u32) -> Result<Cost> {
    of_queue(options, jobs, |submitter| submitter.separate(jobs))
}

fn array_tasks(options: &Options, tasks: u32) -> Result<Cost> {
    of_queue(options, tasks, |submitter| submitter.array(tasks).map(drop))
}

/// They join, connect, and are filled with jobs once.
fn nodes(options: &Options, nodes: u32) -> Result<Cost> {
    let site = Site::start(options)?;
    to_controller(&site.probe()?, || {
        let fleet = site.add_nodes(nodes)?;
        Submitter::new(&site, &fleet)?.array(nodes * JOBS_PER_NODE)?;
        fleet.await_running(nodes * JOBS_PER_NODE)?;
        fleet.finish(nodes * JOBS_PER_NODE)?;
        Ok(fleet)
    })
}

fn quickest(mut measure: impl FnMut() -> Result<Cost>) -> Result<Cost> {
    (1..RUNS).try_fold(measure()?, |first, _| {
        Ok(Cost { seconds: first.seconds.min(measure()?.seconds), ..first })
    })
}

fn nodes_of_step(options: &Options, nodes: u32) -> Result<Cost> {
    let local = Local::start(options)?;
    let fleet = local.grow_to(nodes)?;
    fleet.let_finish(nodes * RUNS);
    let controller = local.controller()?;
    quickest(|| to_controller(&controller, || on_every_node(&local, nodes, |_| Ok(()))))
}

/// The time that `srun` takes, and the peak memory of it and the daemons together.
fn of_real_step(options: &Options, srun: &str, script: &str, bytes: u64) -> Result<Cost> {
    let local = Local::start(options)?;
    let memory = |Carriers { controller, agent, supervisor, srun }| {
        [controller, agent, supervisor, srun].iter().map(Probe::peak_memory_mb).sum()
    };
    quickest(|| {
        let (seconds, megabytes) = local.srun(srun, script, bytes, memory)?;
        Ok(Cost { seconds, megabytes })
    })
}

fn tasks_of_step(options: &Options, tasks: u32) -> Result<Cost> {
    of_real_step(options, &format!("--overcommit -n {tasks}"), "echo", tasks.into())
}

fn output(options: &Options, megabytes: u32) -> Result<Cost> {
    let (line, bytes) = ("x".repeat(OUTPUT_LINE_BYTES - 1), u64::from(megabytes) * 1_000_000);
    of_real_step(options, "", &format!("yes {line} | head -c {bytes}"), bytes)
}
