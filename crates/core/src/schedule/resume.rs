//! Placing a job that can be saved, and one that must get the shape back that it was saved in.

use std::collections::BTreeSet;

use drover_model::{Exclusive, Job, NodeShare, Refusal, SaveMethod};

use super::place::Fit;
use super::{Offer, Portion, Shape, Stock};

impl<'a> Shape<'a> {
    /// The job's request, with what its checkpoint adds.
    pub fn of(job: &'a Job) -> Result<Self, Refusal> {
        let mut shape = Self::new(&job.spec.resources)?;
        shape.needs_criu = job.save_method() == Some(SaveMethod::Transparent);
        let Some(resumption) = &job.resumption else { return Ok(shape) };
        shape.excluded.extend(&resumption.avoid);
        if !resumption.layout.is_empty() {
            let (nodes, listed) = (resumption.layout.len(), &shape.request.required_nodes);
            shape.layout = &resumption.layout;
            (shape.min_nodes, shape.max_nodes) = (nodes as u32, nodes as u32);
            shape.pinned.clear();
            (shape.required, shape.allowed) = (listed.iter().collect(), BTreeSet::new());
            if shape.required.len() > nodes {
                shape.allowed = std::mem::take(&mut shape.required);
            }
        }
        if !resumption.only.is_empty() {
            (shape.required, shape.allowed) =
                (resumption.only.iter().collect(), resumption.only.iter().collect());
        }
        Ok(shape)
    }

    /// What the saved share takes of this node, if the node has that much free.
    pub(super) fn portion_for(&self, saved: &NodeShare, node: &Offer<'_>) -> Option<Portion> {
        let topology = node.facts.topology;
        let mut cores = saved.cpus.len().div_ceil(topology.threads_per_core);
        if self.request.exclusive == Some(Exclusive::Node) {
            cores = cores.max(topology.cores());
        }
        (cores <= node.free.cores && saved.memory_mb <= node.free.memory_mb).then(|| Portion {
            node: node.name.clone(),
            tasks: saved.tasks,
            takes: Stock { cores, memory_mb: saved.memory_mb, ..Stock::default() },
        })
    }

    /// A node for each saved share, in name order, with all of `needed` among them. `rest` is in
    /// order of weight, and a heavier node is taken only if the lighter ones will not do.
    pub(super) fn choose_for_layout<'f>(
        &self,
        needed: &[Fit<'f>],
        rest: &[Fit<'f>],
    ) -> Option<Vec<Fit<'f>>> {
        let mut ends = (0..=rest.len()).filter(|&end| {
            end == 0
                || rest.get(end).is_none_or(|next| next.node.weight != rest[end - 1].node.weight)
        });
        ends.find_map(|end| self.first_for_layout(needed, &rest[..end])).or_else(|| {
            // An early node can push a needed one to a share that is too big for it. The nodes
            // that the job was saved on never do.
            let was_on = |fit: &&Fit<'_>| {
                self.layout.binary_search_by(|share| share.node.cmp(fit.node.name)).is_ok()
            };
            self.first_for_layout(needed, &Vec::from_iter(rest.iter().filter(was_on).copied()))
        })
    }

    fn first_for_layout<'f>(&self, needed: &[Fit<'f>], rest: &[Fit<'f>]) -> Option<Vec<Fit<'f>>> {
        let optional = rest.iter().map(|&fit| (fit, false));
        let mut fits: Vec<_> = needed.iter().map(|&fit| (fit, true)).chain(optional).collect();
        fits.sort_by_key(|(fit, _)| fit.position);
        let mut spare = self.layout.len().checked_sub(needed.len())?;
        let mut chosen = Vec::new();
        for (fit, is_needed) in fits {
            let saved = self.layout.get(chosen.len());
            let suits = saved.is_some_and(|saved| self.portion_for(saved, fit.node).is_some());
            if is_needed && !suits {
                return None;
            } else if is_needed || (suits && spare > 0) {
                spare -= usize::from(!is_needed);
                chosen.push(fit);
            }
        }
        (chosen.len() == self.layout.len()).then_some(chosen)
    }
}
