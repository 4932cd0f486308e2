//! Which node gets which rank.

use drover_model::{Distribution, NodeDistribution};

/// The ranks on each node. Each node gets at least one, and none more than its capacity; the
/// caller has checked that this can be done.
pub fn ranks(distribution: &Distribution, tasks: u32, capacities: &[u32]) -> Vec<Vec<u32>> {
    let in_turns = |turn: u32| {
        let mut ranks: Vec<Vec<u32>> = vec![Vec::new(); capacities.len()];
        let (mut next, mut still_empty) = (0, capacities.len() as u32);
        let mut open: Vec<usize> = (0..capacities.len()).collect();
        while next < tasks && !open.is_empty() {
            open.retain(|&node| {
                still_empty -= u32::from(ranks[node].is_empty());
                let room = capacities[node] - ranks[node].len() as u32;
                let count = turn.min(room).min(tasks - next - still_empty);
                ranks[node].extend(next..next + count);
                next += count;
                count < room
            });
        }
        ranks
    };
    match distribution.nodes {
        NodeDistribution::Cyclic => in_turns(1),
        NodeDistribution::Plane(size) => in_turns(size.max(1)),
        NodeDistribution::Block | NodeDistribution::Arbitrary(_) => {
            let mut next = 0..;
            let counts = in_turns(if distribution.pack { u32::MAX } else { 1 });
            counts.iter().map(|ranks| next.by_ref().take(ranks.len()).collect()).collect()
        }
    }
}
