//! Which job is the first to wait for each node and licence.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};

use drover_model::{Job, JobId};

use super::Offer;
use super::calendar::Calendar;
use super::request::Request;

/// What a job waits for of a node. A job in one line holds up nobody in another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Nodes,
    Windows,
    /// For a reservation to begin or end.
    Reservation,
}

pub struct Lines {
    /// By line, and then by position. Empty while nobody is in that line.
    firsts: [Vec<Option<JobId>>; 3],
    licences: HashSet<String>,
    /// The nodes that take work and that nobody waits for.
    unwanted: Vec<usize>,
    /// Those of the unwanted nodes that have room.
    partitions_with_room: OnceCell<BTreeSet<String>>,
}

impl Lines {
    pub fn new(nodes: &[Offer<'_>]) -> Self {
        Self {
            firsts: Default::default(),
            licences: HashSet::new(),
            unwanted: (0..nodes.len()).filter(|&position| nodes[position].takes_work).collect(),
            partitions_with_room: OnceCell::new(),
        }
    }

    pub fn want_every_node(&self) -> bool {
        self.unwanted.is_empty() && !self.firsts[Line::Nodes as usize].is_empty()
    }

    /// Whether earlier jobs wait for every node that this one could use now.
    pub fn is_behind(&self, request: &Request<'_>, calendar: &Calendar<'_>) -> bool {
        if self.firsts[Line::Nodes as usize].is_empty() {
            return false;
        }
        let Some(access) = calendar.access_now(request.job) else { return true };
        let is_open = |&own: &usize| access.allows(own) && request.could_use(&calendar.nodes[own]);
        let open = self.unwanted.iter().position(is_open);
        calendar.spend(open.unwrap_or(self.unwanted.len()));
        open.is_none()
    }

    /// Whether a node that nobody waits for has room in one of the job's partitions. None if there
    /// is no such node in any.
    pub fn leave_room_for(&self, job: &Job, nodes: &[Offer<'_>]) -> Option<bool> {
        let partitions = self.partitions_with_room.get_or_init(|| {
            let nodes = self.unwanted.iter().map(|&position| &nodes[position]);
            let names = nodes.filter(|node| node.free.cores > 0).flat_map(|node| node.partitions);
            BTreeSet::from_iter(names).into_iter().cloned().collect()
        });
        let is_its = job.spec.partitions.iter().any(|name| partitions.contains(name));
        (!partitions.is_empty()).then_some(is_its)
    }

    /// A job that was earlier in line for one of these nodes.
    pub fn ahead(&self, line: Line, positions: &[usize]) -> Option<JobId> {
        positions.iter().find_map(|&position| *self.firsts[line as usize].get(position)?)
    }

    /// Returns whether the job is the first for any of these nodes, of so many in all.
    pub fn join(&mut self, line: Line, job: JobId, positions: &[usize], nodes: usize) -> bool {
        let firsts = &mut self.firsts[line as usize];
        firsts.resize(nodes, None);
        let is_first = positions.iter().any(|&position| firsts[position].is_none());
        positions.iter().for_each(|&position| _ = firsts[position].get_or_insert(job));
        if line == Line::Nodes && is_first {
            self.unwanted.retain(|&position| firsts[position].is_none());
            self.partitions_with_room.take();
        }
        is_first
    }

    /// Returns whether the job is the first to wait for the licence.
    pub fn join_for_licence(&mut self, name: &str) -> bool {
        self.licences.insert(name.to_owned())
    }
}
