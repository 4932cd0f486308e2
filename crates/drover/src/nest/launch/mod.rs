//! Having the outer system start one keeper on each node, say when each exits, and end them.

mod outer;
mod pbs;
mod pipe;
mod slurm;
mod ssh;
mod tm;

use std::collections::BTreeSet;
use std::env::var_os;
use std::path::Path;

use anyhow::{Result, bail};
use drover_model::NodeName;

use super::briefing::Grants;

/// No call waits for a node.
pub trait Launch {
    /// A node that fails is told of by a notice. Whatever the launcher writes may go in `logs`.
    fn start(&mut self, nodes: &[NodeName], briefing: &str, logs: &Path) -> Result<()>;

    /// The notices since the last call. A node may have several, of which the first counts.
    fn exits(&mut self) -> Vec<Notice>;

    /// Has every keeper get SIGTERM.
    fn terminate(&mut self);

    fn kill(&mut self);

    /// What may explain why a node has not joined.
    fn last_words(&self, _node: &NodeName) -> Option<String> {
        None
    }
}

pub struct Notice {
    pub node: NodeName,
    pub why: String,
    /// The keeper is known to have exited, and not merely to be out of reach.
    pub is_clear: bool,
}

/// What follows the program on a keeper's command line.
const KEEPER: [&str; 2] = [super::PART, "keeper"];

pub fn choose(hosts: Option<&str>) -> Result<(Box<dyn Launch>, Grants)> {
    let is_set = |name| var_os(name).is_some_and(|value| !value.is_empty());
    // Each system can set some of the other's variables, but only PBS has a cookie.
    let is_pbs = is_set("PBS_JOBID") && (is_set("PBS_JOBCOOKIE") || !is_set("SLURM_JOB_ID"));
    let granted = match (is_pbs, is_set("SLURM_JOB_ID")) {
        (true, _) => Some(pbs::grants()),
        (false, true) => Some(slurm::grants()),
        (false, false) => None,
    };
    let (launcher, grants): (Box<dyn Launch>, Grants) = match (hosts, granted) {
        (Some(hosts), granted) => {
            let granted = granted.and_then(Result::ok).unwrap_or_default();
            (Box::new(ssh::Ssh::default()), ssh::grants(hosts, &granted)?)
        }
        (None, Some(grants)) if is_pbs => (Box::new(tm::Tm::connect(pbs::slots()?)?), grants?),
        (None, Some(grants)) => (Box::new(slurm::Srun::find()?), grants?),
        (None, None) => bail!(
            "this is not inside a Slurm or PBS job; run it in one, or name hosts that ssh can reach \
             with --hosts"
        ),
    };
    grants.iter().try_for_each(|(node, _)| node.check())?;
    Ok((launcher, grants))
}

fn without_repeats(mut names: Vec<NodeName>) -> Vec<NodeName> {
    let mut seen = BTreeSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}
