//! Amounts of everything that a node shares out. The planner knows them only through this type.

use drover_model::Adapter;
use drover_model::limits::ADAPTERS_PER_NODE;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stock {
    pub cores: u32,
    pub memory_mb: u64,
    /// By the adapter's place among the node's.
    pub windows: [u32; ADAPTERS_PER_NODE],
    pub gpus: super::GpuStock,
}

impl Stock {
    pub(crate) fn windows_of(adapters: &[Adapter]) -> [u32; ADAPTERS_PER_NODE] {
        std::array::from_fn(|place| adapters.get(place).map_or(0, |adapter| adapter.windows))
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// No amount goes below zero.
    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    pub fn least(self, other: Self) -> Self {
        self.combine(other, u64::min)
    }

    pub fn covers(self, other: Self) -> bool {
        self.least(other) == other
    }

    fn combine(self, other: Self, with: impl Fn(u64, u64) -> u64) -> Self {
        let count =
            |own: u32, other: u32| with(own.into(), other.into()).try_into().unwrap_or(u32::MAX);
        Self {
            cores: count(self.cores, other.cores),
            memory_mb: with(self.memory_mb, other.memory_mb),
            windows: std::array::from_fn(|place| count(self.windows[place], other.windows[place])),
            gpus: std::array::from_fn(|place| {
                with(self.gpus[place].into(), other.gpus[place].into())
                    .try_into()
                    .unwrap_or(u8::MAX)
            }),
        }
    }
}
