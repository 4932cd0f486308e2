//! What a node has to give.

use drover_model::limits::ADAPTERS_PER_NODE;
use drover_model::{Adapter, Exclusive, Job, NodeFacts, NodeName};

use super::Portion;

#[derive(Debug, Clone, Copy)]
pub struct Offer<'a> {
    pub name: &'a NodeName,
    pub facts: &'a NodeFacts,
    pub features: &'a [String],
    pub weight: u32,
    pub partitions: &'a [String],
    /// False while it is drained, down or silent.
    pub takes_work: bool,
    pub free_cores: u32,
    pub free_memory_mb: u64,
    pub occupants: Occupants,
    pub adapters: &'a [Adapter],
    /// Of each of those.
    pub free_windows: [u32; ADAPTERS_PER_NODE],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occupants {
    Nobody,
    OneUser { uid: u32, keeps_others_out: bool },
    SeveralUsers,
}

impl Occupants {
    pub fn with(self, uid: u32, exclusive: Option<Exclusive>) -> Self {
        match self {
            Self::Nobody => Self::OneUser { uid, keeps_others_out: exclusive.is_some() },
            Self::OneUser { uid: sole, keeps_others_out } if sole == uid => {
                Self::OneUser { uid, keeps_others_out: keeps_others_out || exclusive.is_some() }
            }
            _ => Self::SeveralUsers,
        }
    }

    pub fn admit(self, job: &Job) -> bool {
        match (self, job.spec.resources.exclusive) {
            (Self::Nobody, _) => true,
            (_, Some(Exclusive::Node)) => false,
            (Self::OneUser { uid, .. }, _) if uid == job.owner.uid => true,
            (Self::OneUser { keeps_others_out, .. }, exclusive) => {
                !keeps_others_out && exclusive.is_none()
            }
            (Self::SeveralUsers, exclusive) => exclusive.is_none(),
        }
    }
}

impl Offer<'_> {
    pub(crate) fn windows_of(adapters: &[Adapter]) -> [u32; ADAPTERS_PER_NODE] {
        std::array::from_fn(|place| adapters.get(place).map_or(0, |adapter| adapter.windows))
    }

    pub fn with_every_window(self) -> Self {
        Self { free_windows: Self::windows_of(self.adapters), ..self }
    }

    pub fn idle(self) -> Self {
        Self {
            free_cores: self.facts.topology.cores(),
            free_memory_mb: self.facts.memory_mb,
            occupants: Occupants::Nobody,
            ..self.with_every_window()
        }
    }

    pub fn can_give(&self, job: &Job, portion: &Portion) -> bool {
        self.takes_work
            && self.occupants.admit(job)
            && portion.cores <= self.free_cores
            && portion.memory_mb <= self.free_memory_mb
    }

    pub fn give(&mut self, job: &Job, portion: &Portion) {
        self.free_cores = self.free_cores.saturating_sub(portion.cores);
        self.free_memory_mb = self.free_memory_mb.saturating_sub(portion.memory_mb);
        for &place in &portion.adapters {
            self.free_windows[place] = self.free_windows[place].saturating_sub(1);
        }
        self.occupants = self.occupants.with(job.owner.uid, job.spec.resources.exclusive);
    }
}
