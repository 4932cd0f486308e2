//! One `srun` on many nodes. The first node is real, and heads a branch of the relays' tree.

use anyhow::Result;

use crate::local::{Carriers, Local};
use crate::report::Target::{self, AtMost};
use crate::supervisor::LINE;
use crate::{Options, Report};

/// Its connection, its listener, and both ends of the links to its relay and its supervisor.
pub const DESCRIPTORS_PER_NODE: u64 = 6;
/// Room for a relay's 16 branches, and for what any process has open.
const MOST_DESCRIPTORS: f64 = 64.0;

pub fn on_every_node<T>(
    local: &Local,
    nodes: u32,
    look: impl FnOnce(Carriers) -> Result<T>,
) -> Result<(f64, T)> {
    let bytes = LINE.len() as u64 * u64::from(nodes);
    local.srun(&format!("-N {nodes}"), &format!("printf '{LINE}'"), bytes, look)
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let nodes = options.nodes(1000, DESCRIPTORS_PER_NODE);
    report.heading(&format!("A step on {nodes} nodes"));
    let local = Local::start(options)?;
    let _fleet = local.grow_to(nodes)?;
    let before = local.controller()?.descriptors()?;
    let (seconds, counts) = on_every_node(&local, nodes, |carriers| {
        Ok([
            ("Descriptors of srun", carriers.srun.descriptors()?),
            ("Descriptors that the controller adds", carriers.controller.descriptors()? - before),
            ("Descriptors of a relaying agent", carriers.agent.descriptors()?),
            ("Descriptors of a supervisor", carriers.supervisor.descriptors()?),
        ])
    })?;
    counts.into_iter().for_each(|(name, count)| report.add(name, count, AtMost(MOST_DESCRIPTORS)));
    report.add("From start to end, with every node on this machine, s", seconds, Target::None);
    Ok(())
}
