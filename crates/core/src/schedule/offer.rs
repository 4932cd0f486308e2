//! What a node has to give.

use drover_model::{Adapter, Exclusive, GpuCount, Job, NodeFacts, NodeName, NodeShare};

use super::{Portion, Stock, Uplink, stock_of};

#[derive(Debug, Clone, Copy)]
pub struct Offer<'a> {
    pub name: &'a NodeName,
    pub facts: &'a NodeFacts,
    pub features: &'a [String],
    pub weight: u32,
    pub partitions: &'a [String],
    /// False while it is drained, down or silent.
    pub takes_work: bool,
    /// All that it has, and what no job holds of that.
    pub whole: Stock,
    pub free: Stock,
    pub occupants: Occupants,
    pub adapters: &'a [Adapter],
    pub gpu_kinds: &'a [GpuCount],
    pub uplinks: &'a [Uplink],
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
    pub fn with_every_window(self) -> Self {
        Self { free: Stock { windows: self.whole.windows, ..self.free }, ..self }
    }

    pub fn idle(self) -> Self {
        Self { free: self.whole, occupants: Occupants::Nobody, ..self }
    }

    pub fn can_give(&self, job: &Job, portion: &Portion) -> bool {
        self.takes_work && self.occupants.admit(job) && self.free.covers(portion.takes)
    }

    pub fn give(&mut self, job: &Job, portion: &Portion) {
        self.free = self.free.minus(portion.takes);
        self.occupants = self.occupants.with(job.owner.uid, job.spec.resources.exclusive);
    }

    /// What a job that has started takes of this node, whose share it has.
    pub fn taken_by(&self, job: &Job, share: &NodeShare) -> Stock {
        let table = job.run().and_then(|run| run.network.as_ref());
        let member = table.and_then(|table| {
            table.members.get(table.members.binary_search_by(|own| own.node.cmp(self.name)).ok()?)
        });
        let windows = member.map_or(&[][..], |member| &member.windows);
        let has_window = |adapter: &Adapter| {
            windows.iter().any(|window| window.adapter.name == adapter.interface.name)
        };
        Stock {
            cores: share.cpus.len().div_ceil(share.topology.threads_per_core.max(1)),
            memory_mb: share.memory_mb,
            gpus: stock_of(self.gpu_kinds, share.gpus.iter().map(|gpu| &gpu.kind)),
            windows: std::array::from_fn(|place| {
                self.adapters.get(place).is_some_and(has_window).into()
            }),
        }
    }
}
