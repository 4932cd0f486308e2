//! Who may preempt whom, and on what terms.

use std::collections::HashMap;

use drover_model::{Accounts, Job, Partition, PreemptMode};

use crate::Cluster;

/// Comes before priority. A job preempts only jobs of a lower standing, so a victim that is
/// queued again can never get ahead of the job that it made room for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    /// Its partition's.
    pub tier: u16,
    /// The longest chain of QOS that its own may preempt.
    depth: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Terms {
    pub mode: PreemptMode,
    pub grace_seconds: u32,
}

pub struct Standings<'a> {
    cluster: &'a Cluster,
    /// Of each QOS that may preempt another.
    depths: HashMap<&'a str, usize>,
}

impl<'a> Standings<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let mut depths = HashMap::new();
        for name in cluster.accounts().qos.keys() {
            depth_of(cluster.accounts(), name, &mut depths);
        }
        Self { cluster, depths }
    }

    /// Whether jobs can differ in it at all.
    pub fn differ(&self) -> bool {
        let tiers = || self.cluster.settings.partitions.iter().map(|own| own.preemption.tier);
        !self.depths.is_empty() || tiers().min() != tiers().max()
    }

    /// The job's in each of its partitions, each once and highest first.
    pub fn of(&self, job: &Job) -> Vec<Standing> {
        let tier = |name: &String| self.partition(name).map_or(0, |own| own.preemption.tier);
        let qos = (!self.depths.is_empty()).then(|| self.cluster.accounts().qos_of(job)).flatten();
        let depth = qos.and_then(|qos| self.depths.get(&*qos.name)).copied().unwrap_or(0);
        let mut standings: Vec<Standing> =
            job.partitions().iter().map(|name| Standing { tier: tier(name), depth }).collect();
        standings.sort_by(|left, right| right.cmp(left));
        standings.dedup();
        standings
    }

    pub fn highest(&self, job: &Job) -> Standing {
        self.of(job).first().copied().unwrap_or_default()
    }

    /// Every job's, if they do not differ.
    pub fn common(&self) -> Standing {
        let first = self.cluster.settings.partitions.first();
        Standing { tier: first.map_or(0, |partition| partition.preemption.tier), depth: 0 }
    }

    pub fn can_preempt(&self, standing: Standing) -> bool {
        let yields = |own: &Partition| {
            own.preemption.tier < standing.tier && own.preemption.mode != PreemptMode::Off
        };
        standing.depth > 0 || self.cluster.settings.partitions.iter().any(yields)
    }

    /// None if the job may not preempt that running one. The victim's QOS speaks before its
    /// partition.
    pub fn terms(&self, job: &Job, standing: Standing, victim: &Job) -> Option<Terms> {
        let partition = self.partition(&victim.run()?.partition)?.preemption;
        let accounts = self.cluster.accounts();
        let (own, theirs) = (accounts.qos_of(job), accounts.qos_of(victim));
        let by_qos =
            own.zip(theirs).is_some_and(|(own, theirs)| own.preempt.contains(&theirs.name));
        let by_tier = partition.tier < standing.tier && partition.mode != PreemptMode::Off;
        let mode = match (theirs.and_then(|qos| qos.preempt_mode), partition.mode) {
            (Some(mode), _) => mode,
            (None, PreemptMode::Off) => PreemptMode::Requeue,
            (None, mode) => mode,
        };
        let grace = theirs.map(|qos| qos.grace_time).filter(|&seconds| seconds > 0);
        ((by_qos || by_tier) && mode != PreemptMode::Off && self.highest(victim) < standing)
            .then_some(Terms { mode, grace_seconds: grace.unwrap_or(partition.grace_time) })
    }

    fn partition(&self, name: &str) -> Option<&'a Partition> {
        self.cluster.settings.partitions.iter().find(|partition| partition.name == name)
    }
}

/// The accounts allow no cycle among QOS.
fn depth_of<'a>(accounts: &'a Accounts, name: &str, known: &mut HashMap<&'a str, usize>) -> usize {
    let Some(qos) = accounts.qos.get(name).filter(|qos| !qos.preempt.is_empty()) else { return 0 };
    if let Some(&depth) = known.get(name) {
        return depth;
    }
    let below = qos.preempt.iter().map(|name| depth_of(accounts, name, known)).max();
    *known.entry(&qos.name).or_insert(below.unwrap_or(0) + 1)
}
