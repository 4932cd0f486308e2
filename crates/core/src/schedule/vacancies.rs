//! The nodes that have a free core, in the order in which jobs are to fill them.

use std::collections::BTreeSet;

use super::Offer;

pub struct Vacancies(BTreeSet<(u32, bool, usize)>);

/// A job that needs no GPU must not take the CPUs that go with one while there are others.
fn rank(position: usize, node: &Offer<'_>) -> (u32, bool, usize) {
    (node.weight, !node.gpu_kinds.is_empty(), position)
}

impl Vacancies {
    pub fn among(offers: &[Offer<'_>]) -> Self {
        let vacant = offers.iter().enumerate().filter(|(_, node)| node.free.cores > 0);
        Self(vacant.map(|(position, node)| rank(position, node)).collect())
    }

    /// For a node that has just given some of its cores.
    pub fn update(&mut self, position: usize, node: &Offer<'_>) {
        if node.free.cores == 0 {
            self.0.remove(&rank(position, node));
        }
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|&(_, _, position)| position)
    }
}
