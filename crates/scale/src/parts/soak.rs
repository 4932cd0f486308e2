//! Separate jobs without end, through a queue that stays short.

use anyhow::Result;

use crate::jobs::Submitter;
use crate::report::Target::{self, AtMost};
use crate::site::Site;
use crate::{Options, Report};

const ROUNDS: u32 = 100;

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let each = options.scaled(200_000 / ROUNDS);
    report.heading(&format!("A soak of {} separate jobs", each * ROUNDS));
    let site = Site::start(options)?;
    let fleet = site.add_nodes(options.nodes(100, 1))?;
    let (submitter, probe) = (Submitter::new(&site, &fleet)?, site.probe()?);
    let mut megabytes = Vec::new();
    for _ in 0..ROUNDS {
        submitter.separate(each)?;
        fleet.finish(each)?;
        megabytes.push(probe.memory_mb()?);
    }
    // By a quarter of the way the controller holds as many finished jobs as it ever does.
    let (early, late) = (megabytes[megabytes.len() / 4], megabytes[megabytes.len() - 1]);
    report.add("The controller's memory at the end, MB", late, Target::None);
    report.add("Its growth after the first quarter, %", (late / early - 1.0) * 100.0, AtMost(5.0));
    Ok(())
}
