//! Barriers and fences, as a tree among the nodes that take part. No I/O.
//!
//! Each node sends its subtree's data to its parent, and the root sends the whole back down. A node
//! that learns of a collective tells its neighbours at once, so a node whose rank can never arrive
//! finds out that others wait for it. Messages between two nodes must keep their order.

use std::collections::HashMap;

use drover_model::{Bytes, IndexSet};
use minicbor::{CborLen, Decode, Encode};

use super::layout::Layout;

/// The most children of one node.
const FAN_OUT: usize = 8;
/// What all ranks together may contribute to one collective. It has to fit a frame.
pub const EXCHANGE_BYTES: usize = 60 << 20;
const OPEN_AT_ONCE: usize = 256;
const DISTINCT_GROUPS: usize = 1 << 16;

/// Who meets.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Group {
    /// Every rank, in PMI-1's barrier or PMI-2's fence.
    #[n(0)]
    Barrier,
    /// These ranks, or all, in a PMIx fence.
    #[n(1)]
    Fence(#[n(0)] Option<IndexSet>),
}

impl Group {
    pub fn ranks(&self) -> Option<&IndexSet> {
        match self {
            Self::Barrier => None,
            Self::Fence(ranks) => ranks.as_ref(),
        }
    }

    fn digest(&self) -> blake3::Hash {
        match self {
            Self::Barrier => blake3::hash(b"barrier"),
            Self::Fence(None) => blake3::hash(b"fence"),
            Self::Fence(Some(ranks)) => blake3::hash(ranks.ranges().to_string().as_bytes()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Meeting {
    #[n(0)]
    pub group: Group,
    /// How many times the group has met before.
    #[n(1)]
    pub round: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Move {
    #[n(0)]
    Begun,
    /// The data of the sender's whole subtree.
    #[n(1)]
    Up(#[n(0)] Bytes),
    /// Everyone's data.
    #[n(2)]
    Down(#[n(0)] Bytes),
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Send {
        to: Vec<u32>,
        meeting: Meeting,
        step: Move,
    },
    /// `ticket` is the one that came with this node's contribution.
    Complete {
        group: Group,
        ticket: u64,
        data: Bytes,
    },
}

struct Open {
    meeting: Meeting,
    parent: Option<u32>,
    children: Vec<u32>,
    /// The children that have not yet sent their data.
    missing: Vec<u32>,
    /// Set once this node's ranks have arrived.
    ticket: Option<u64>,
    data: Vec<u8>,
}

#[derive(Default)]
pub struct Collectives {
    open: Vec<Open>,
    rounds: HashMap<blake3::Hash, u64>,
    pub effects: Vec<Effect>,
}

impl Collectives {
    /// All of this node's ranks in `group` have arrived.
    pub fn contribute(
        &mut self,
        layout: &Layout,
        group: Group,
        ticket: u64,
        data: &[u8],
    ) -> Result<(), String> {
        if self.rounds.len() >= DISTINCT_GROUPS {
            return Err(format!("the ranks have fenced in {DISTINCT_GROUPS} different groups"));
        }
        let rounds = self.rounds.entry(group.digest()).or_default();
        let meeting = Meeting { group, round: *rounds };
        *rounds += 1;
        let (position, is_new) = self.find(layout, meeting)?;
        self.open[position].ticket = Some(ticket);
        self.gather(position, data, is_new.then_some(layout.here))
    }

    pub fn receive(
        &mut self,
        layout: &Layout,
        from: u32,
        meeting: Meeting,
        step: Move,
    ) -> Result<(), String> {
        let (position, is_new) = self.find(layout, meeting)?;
        match step {
            Move::Begun if is_new => self.announce(position, from),
            Move::Begun => {}
            Move::Up(data) => {
                self.open[position].missing.retain(|&child| child != from);
                self.gather(position, &data, is_new.then_some(from))?;
            }
            Move::Down(data) => self.release(position, data),
        }
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// The nodes that an open collective cannot end without.
    pub fn awaited_nodes(&self) -> impl Iterator<Item = u32> {
        self.open.iter().flat_map(|open| open.missing.iter().copied().chain(open.parent))
    }

    /// The groups that wait for this node's own ranks.
    pub fn awaiting_us(&self) -> impl Iterator<Item = &Group> {
        self.open.iter().filter(|open| open.ticket.is_none()).map(|open| &open.meeting.group)
    }

    fn find(&mut self, layout: &Layout, meeting: Meeting) -> Result<(usize, bool), String> {
        if let Some(position) = self.open.iter().position(|open| open.meeting == meeting) {
            return Ok((position, false));
        } else if self.open.len() >= OPEN_AT_ONCE {
            return Err(format!("the ranks have more than {OPEN_AT_ONCE} fences open at once"));
        }
        let nodes = layout.nodes_with(meeting.group.ranks());
        let place = nodes.binary_search(&layout.here);
        let place = place.map_err(|_| "a fence names no rank of this node".to_owned())?;
        let children: Vec<u32> =
            nodes.iter().copied().skip(place * FAN_OUT + 1).take(FAN_OUT).collect();
        self.open.push(Open {
            meeting,
            parent: place.checked_sub(1).map(|before| nodes[before / FAN_OUT]),
            missing: children.clone(),
            children,
            ticket: None,
            data: Vec::new(),
        });
        Ok((self.open.len() - 1, true))
    }

    fn announce(&mut self, position: usize, informant: u32) {
        let open = &self.open[position];
        let neighbours = open.children.iter().copied().chain(open.parent);
        let to = neighbours.filter(|&node| node != informant).collect();
        self.effects.push(Effect::Send { to, meeting: open.meeting.clone(), step: Move::Begun });
    }

    /// `informant` is set if this is the first that we hear of the meeting.
    fn gather(
        &mut self,
        position: usize,
        data: &[u8],
        informant: Option<u32>,
    ) -> Result<(), String> {
        let open = &mut self.open[position];
        if open.data.len() + data.len() > EXCHANGE_BYTES {
            return Err(format!("the ranks exchange over {} MiB at once", EXCHANGE_BYTES >> 20));
        }
        open.data.extend_from_slice(data);
        if open.ticket.is_none() || !open.missing.is_empty() {
            informant.inspect(|&informant| self.announce(position, informant));
            return Ok(());
        }
        let data = Bytes(std::mem::take(&mut open.data));
        match open.parent {
            None => self.release(position, data),
            Some(parent) => {
                let meeting = open.meeting.clone();
                self.effects.push(Effect::Send { to: vec![parent], meeting, step: Move::Up(data) });
            }
        }
        Ok(())
    }

    fn release(&mut self, position: usize, data: Bytes) {
        let Open { meeting, children, ticket, .. } = self.open.remove(position);
        let group = meeting.group.clone();
        if !children.is_empty() {
            self.effects.push(Effect::Send {
                to: children,
                meeting,
                step: Move::Down(data.clone()),
            });
        }
        self.effects.extend(ticket.map(|ticket| Effect::Complete { group, ticket, data }));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet, VecDeque};

    use super::*;
    use crate::pmi::layout::tests::layout;

    const NODES: u32 = 100;

    /// A message on its way, or None for a contribution of the node itself.
    type Pending = Option<(Meeting, Move)>;

    /// Every member contributes twice, at random moments, while messages travel at random speeds.
    fn meet(seed: u64, members: &IndexSet) {
        let ranks: Vec<String> = (0..NODES).map(|rank| rank.to_string()).collect();
        let mut layout = layout(&ranks.iter().map(String::as_str).collect::<Vec<_>>(), 0);
        let mut nodes: Vec<Collectives> = (0..NODES).map(|_| Collectives::default()).collect();
        let mut queues: BTreeMap<(u32, u32), VecDeque<Pending>> =
            members.iter().map(|node| ((node, node), [None, None].into())).collect();
        let (mut random, mut links, mut completed) = (seed, BTreeSet::new(), 0);
        while !queues.is_empty() {
            random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let (&(from, here), queue) = {
                let pick = (random >> 33) as usize % queues.len();
                queues.iter_mut().nth(pick).unwrap()
            };
            let node = &mut nodes[here as usize];
            layout.here = here;
            match queue.pop_front().unwrap() {
                Some((meeting, step)) => node.receive(&layout, from, meeting, step).unwrap(),
                None => {
                    let (group, ticket) = (Group::Fence(Some(members.clone())), queue.len() as u8);
                    let data = [here as u8 * 2 + ticket];
                    node.contribute(&layout, group, ticket.into(), &data).unwrap();
                }
            }
            queues.retain(|_, queue| !queue.is_empty());
            for effect in node.effects.drain(..) {
                match effect {
                    Effect::Send { to, meeting, step } => to.into_iter().for_each(|to| {
                        links.insert((here, to));
                        let letter = Some((meeting.clone(), step.clone()));
                        queues.entry((here, to)).or_default().push_back(letter);
                    }),
                    Effect::Complete { ticket, data: Bytes(mut data), .. } => {
                        data.sort();
                        let expected = members.iter().map(|node| node as u8 * 2 + ticket as u8);
                        assert_eq!(data, expected.collect::<Vec<_>>());
                        completed += 1;
                    }
                }
            }
        }
        assert_eq!(completed, 2 * members.len());
        assert!(nodes.iter().all(Collectives::is_idle));
        let peers = |node| links.iter().filter(|(from, _)| *from == node).count();
        assert!(members.iter().all(|node| peers(node) <= FAN_OUT + 1));
    }

    #[test]
    fn every_member_gets_each_rounds_data_once_and_talks_to_few_others() {
        for seed in 0..10 {
            for members in ["0-99", "3-97:2", "5,70", "9"] {
                meet(seed, &members.parse().unwrap());
            }
        }
    }

    #[test]
    fn an_exchange_over_the_limit_is_refused() {
        let data = vec![0; EXCHANGE_BYTES + 1];
        let refusal =
            Collectives::default().contribute(&layout(&["0"], 0), Group::Barrier, 0, &data);
        assert!(refusal.unwrap_err().contains("60 MiB"));
    }
}
