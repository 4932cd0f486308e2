//! Which rank of a step runs where.

use drover_model::{IndexSet, NodeName, Step};
use minicbor::{CborLen, Decode, Encode};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Layout {
    /// By node id.
    #[n(0)]
    pub nodes: Vec<(NodeName, IndexSet)>,
    /// This node's id.
    #[n(1)]
    pub here: u32,
}

impl Layout {
    pub fn of(step: &Step, here: u32) -> Self {
        let nodes = step.parts.iter().map(|part| (part.node.clone(), part.ranks.clone()));
        Self { nodes: nodes.collect(), here }
    }

    pub fn size(&self) -> u32 {
        self.nodes.iter().map(|(_, ranks)| ranks.len()).sum()
    }

    pub fn name_of(&self, node_id: u32) -> &str {
        self.nodes.get(node_id as usize).map_or("", |(name, _)| name.as_ref())
    }

    pub fn local_ranks(&self) -> impl Iterator<Item = u32> {
        self.nodes.get(self.here as usize).into_iter().flat_map(|(_, ranks)| ranks.iter())
    }

    pub fn node_of(&self, rank: u32) -> Option<u32> {
        (0..).zip(&self.nodes).find(|(_, (_, ranks))| ranks.contains(rank)).map(|(id, _)| id)
    }

    /// The nodes that hold any of `wanted`, or all nodes, in order.
    pub fn nodes_with(&self, wanted: Option<&IndexSet>) -> Vec<u32> {
        let holds = |ranks: &IndexSet| {
            wanted.is_none_or(|wanted| ranks.iter().any(|rank| wanted.contains(rank)))
        };
        (0..).zip(&self.nodes).filter(|(_, (_, ranks))| holds(ranks)).map(|(id, _)| id).collect()
    }

    /// PMI's `PMI_process_mapping`: blocks of (first node, nodes, ranks on each), which a reader
    /// repeats until it has placed every rank. None if it cannot be said in `room` bytes, and
    /// MPICH then compares host names.
    pub fn process_mapping(&self, room: usize) -> Option<String> {
        let mut places = vec![0; self.size() as usize];
        for (id, (_, ranks)) in (0..).zip(&self.nodes) {
            for rank in ranks.iter() {
                *places.get_mut(rank as usize)? = id;
            }
        }
        let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
        for run in places.chunk_by(|a, b| a == b) {
            match blocks.last_mut() {
                Some((first, nodes, each)) if *first + *nodes == run[0] && *each == run.len() => {
                    *nodes += 1
                }
                _ => blocks.push((run[0], 1, run.len())),
            }
        }
        let (mut text, mut period, mut repeating) = ("(vector".to_owned(), 0, None);
        for (first, nodes, each) in blocks {
            text += &format!(",({first},{nodes},{each})");
            period += nodes as usize * each;
            if text.len() >= room {
                return repeating;
            } else if repeating.is_none() && places[period..] == places[..places.len() - period] {
                repeating = Some(format!("{text})"));
            }
        }
        Some(text + ")")
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn layout(ranks: &[&str], here: u32) -> Layout {
        let node =
            |(id, ranks): (u32, &&str)| (format!("n{id}").as_str().into(), ranks.parse().unwrap());
        Layout { nodes: (0..).zip(ranks).map(node).collect(), here }
    }

    #[test]
    fn the_process_mapping_follows_any_distribution_that_fits() {
        let mapping = |ranks: &[&str], room| layout(ranks, 0).process_mapping(room);
        assert_eq!(mapping(&["0-1", "2-3", "4"], 99).unwrap(), "(vector,(0,2,2),(2,1,1))");
        assert_eq!(mapping(&["0,2", "1"], 99).unwrap(), "(vector,(0,2,1),(0,1,1))");
        assert_eq!(mapping(&["0-998:2", "1-999:2"], 99).unwrap(), "(vector,(0,2,1))");
        assert_eq!(mapping(&["0,3-5", "1-2"], 20), None);
    }
}
