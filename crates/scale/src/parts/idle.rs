//! Real daemons that have run a job, and now have nothing to do.

use std::time::Duration;

use anyhow::Result;

use crate::local::{Carriers, Local};
use crate::probe::Probe;
use crate::report::Target::AtMost;
use crate::{Options, Report};

/// For the job's cgroups and records to be cleared away.
const SETTLING_MILLIS: u32 = 2000;
const WATCHED_MILLIS: u32 = 5000;

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    report.heading("Idle daemons");
    let local = Local::start(options)?;
    let (_, Carriers { controller, agent, supervisor, .. }) = local.srun("", "echo", 1, Ok)?;
    let daemons = [controller, agent, supervisor];
    let used = || daemons.iter().map(Probe::cpu_seconds).sum::<Result<f64>>();
    let [settling, watched] = [SETTLING_MILLIS, WATCHED_MILLIS]
        .map(|millis| Duration::from_millis(options.scaled(millis).into()));
    std::thread::sleep(settling);
    let before = used()?;
    std::thread::sleep(watched);
    let percent = (used()? - before) / watched.as_secs_f64() * 100.0;
    report.add("The controller, an agent and a supervisor, % of a CPU", percent, AtMost(0.1));
    Ok(())
}
