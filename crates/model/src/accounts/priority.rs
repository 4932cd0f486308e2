//! What a waiting job's priority is made of.

use minicbor::{CborLen, Decode, Encode};

use crate::JobId;

/// The priority of a job with no `--nice` and no points. It leaves `--nice` room both ways.
pub const ORDINARY_PRIORITY: u32 = 1 << 31;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct PrioritySettings {
    /// The most points that each factor can give.
    #[n(0)]
    pub weights: Points,
    /// Seconds of waiting that earn all of the points for age.
    #[n(1)]
    pub max_age: u32,
    /// Seconds in which past use loses half of its weight. 0 keeps it for good.
    #[n(2)]
    pub half_life: u32,
    /// Whether the points for size go to small jobs, and not to large ones.
    #[n(3)]
    pub favors_small: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Points {
    #[n(0)]
    pub age: u32,
    #[n(1)]
    pub fair_share: u32,
    #[n(2)]
    pub size: u32,
    #[n(3)]
    pub partition: u32,
    #[n(4)]
    pub qos: u32,
}

/// A job in the queue, and how its priority came about.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct JobPriority {
    #[n(0)]
    pub job: JobId,
    #[n(1)]
    pub user: String,
    #[n(2)]
    pub uid: u32,
    #[n(3)]
    pub account: crate::Bytes,
    #[n(4)]
    pub qos: String,
    #[n(5)]
    pub partitions: Vec<String>,
    #[n(6)]
    pub priority: u32,
    #[n(7)]
    pub nice: i32,
    /// All zero if an administrator has set the priority.
    #[n(8)]
    pub points: Points,
}

impl Default for PrioritySettings {
    fn default() -> Self {
        const WEEK: u32 = 7 * 24 * 3600;
        Self {
            weights: Points {
                age: 10_000,
                fair_share: 10_000,
                size: 0,
                partition: 10_000,
                qos: 100_000,
            },
            max_age: WEEK,
            half_life: WEEK,
            favors_small: false,
        }
    }
}

impl Points {
    pub fn total(&self) -> u32 {
        [self.fair_share, self.size, self.partition, self.qos]
            .into_iter()
            .fold(self.age, u32::saturating_add)
    }
}
