//! Keeping a job's nodes close together in the switch tree, and within its `--switches`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use drover_model::{Job, NodeName, Settings, SwitchTree, Timestamp};

use super::place::Fit;
use super::{Rules, Shape};
use crate::Cluster;

/// A switch above a node. Lower ones come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uplink {
    level: u32,
    /// In the tree's list.
    place: usize,
}

impl Uplink {
    /// From the node's leaf to its root.
    pub(crate) fn all_of(node: &NodeName, tree: &SwitchTree) -> Vec<Self> {
        let above = tree.switches.iter().enumerate();
        let above = above.filter(|(_, switch)| switch.nodes.binary_search(node).is_ok());
        above.map(|(place, switch)| Self { level: switch.level, place }).collect()
    }
}

impl Cluster {
    pub(crate) fn limit_switch_wait(&self, job: &mut Job) {
        let Some(mut bound) = job.spec.resources.switches else { return };
        let most = self.settings.switch_tree.max_wait;
        bound.wait = Some(bound.wait.map_or(most, |wait| wait.min(most)));
        job.spec.make_mut().resources.switches = Some(bound);
    }
}

impl Rules {
    /// For a start before [`Shape::patient_until`].
    pub fn within_switches(self, job: &Job) -> Self {
        Self { max_leaves: job.spec.resources.switches.map(|bound| bound.leaves), ..self }
    }
}

/// A node that is on no switch counts as a leaf of its own.
fn leaf_of(fit: &Fit<'_>) -> Result<usize, usize> {
    fit.node.uplinks.first().map(|leaf| leaf.place).ok_or(fit.position)
}

impl Shape<'_> {
    /// Until when the job would rather wait than span more leaves than it asked for.
    pub fn patient_until(job: &Job, settings: &Settings) -> Option<Timestamp> {
        let wait = job.spec.resources.switches?.wait?;
        let has_tree = !settings.switch_tree.switches.is_empty();
        has_tree.then_some(job.eligible?.plus_seconds(wait.into()))
    }

    /// Nodes beneath the lowest switch that has enough, and of those the one with the least to
    /// spare, which leaves the roomy ones to wider jobs.
    pub(super) fn choose_compact<'a>(
        &self,
        fits: &[Fit<'a>],
        rules: Rules,
    ) -> Option<Vec<Fit<'a>>> {
        let anywhere = self.choose(fits, rules)?;
        if anywhere.len() == 1 || fits.iter().all(|fit| fit.node.uplinks.is_empty()) {
            return Some(anywhere).filter(|chosen| is_within_bound(chosen, rules));
        }
        // A job with a range of nodes gives up none of them to be compact, unless it asked to.
        let least = match rules.max_leaves {
            Some(_) => self.min_nodes as usize,
            None => anywhere.len().min(self.wanted_nodes() as usize),
        };
        let mut beneath: BTreeMap<Uplink, Vec<Fit<'a>>> = BTreeMap::new();
        for fit in fits {
            fit.node.uplinks.iter().for_each(|&up| beneath.entry(up).or_default().push(*fit));
        }
        let mut switches: Vec<_> = beneath.iter().filter(|(_, fits)| fits.len() >= least).collect();
        let shortfall = |fits: &[Fit<'_>]| anywhere.len().saturating_sub(fits.len());
        switches
            .sort_by_key(|(up, fits)| (up.level, shortfall(fits), fits[0].node.weight, fits.len()));
        let candidates = switches.into_iter().map(|(_, fits)| &fits[..]).chain([fits]);
        let mut choices =
            candidates.filter_map(|fits| self.choose(&self.by_leaf(fits, rules), rules));
        choices
            .find(|chosen| chosen.len() >= least)
            .or_else(|| Some(anywhere).filter(|chosen| is_within_bound(chosen, rules)))
    }

    /// Leaf by leaf, as many as the bound allows: those with a required node, then the roomiest.
    fn by_leaf<'a>(&self, fits: &[Fit<'a>], rules: Rules) -> Vec<Fit<'a>> {
        let mut fits = fits.to_vec();
        fits.sort_by_key(leaf_of);
        let mut leaves: Vec<&[Fit<'a>]> = fits.chunk_by(|a, b| leaf_of(a) == leaf_of(b)).collect();
        leaves.sort_by_cached_key(|leaf| {
            let is_required = leaf.iter().any(|fit| self.required.contains(fit.node.name));
            let room: u64 = leaf.iter().map(|fit| u64::from(fit.capacity)).sum();
            Reverse((is_required, room, leaf.len()))
        });
        leaves.truncate(rules.max_leaves.map_or(usize::MAX, |most| most as usize));
        leaves.concat()
    }
}

pub(super) fn is_within_bound(chosen: &[Fit<'_>], rules: Rules) -> bool {
    rules.max_leaves.is_none_or(|most| {
        chosen.iter().map(leaf_of).collect::<std::collections::BTreeSet<_>>().len() <= most as usize
    })
}
