//! What the controller counts of its own work, for `sdiag` and the metrics.

use std::collections::BTreeMap;

use drover_model::{StateCode, Timestamp};
use minicbor::{CborLen, Decode, Encode};

/// The longest time that each bucket of a [`Timing`] holds. One more bucket holds the rest.
#[rustfmt::skip]
pub const BUCKET_MICROS: [u64; 18] = [
    100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 300_000, SECOND, 3 * SECOND, 10 * SECOND,
    30 * SECOND, 120 * SECOND, 600 * SECOND, 1_800 * SECOND, 7_200 * SECOND, 21_600 * SECOND,
    86_400 * SECOND,
];
const SECOND: u64 = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum StatisticsRequest {
    /// Answered with `Statistics` since this controller began to serve.
    #[n(0)]
    SinceStart,
    /// Answered with `Statistics` since the last `Reset`.
    #[n(1)]
    SinceReset,
    /// Answered with `Done`.
    #[n(2)]
    Reset,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Statistics {
    #[n(0)]
    pub now: Timestamp,
    #[n(1)]
    pub tally: Tally,
    /// Unfinished jobs by partition and state. An array's tasks count one each, and a job that
    /// waits in several partitions counts in its first.
    #[n(2)]
    pub queues: Vec<(String, StateCode, u64)>,
    /// No reset changes it.
    #[n(3)]
    pub backfilled_since_start: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Tally {
    #[n(0)]
    pub since: Timestamp,
    /// An array's tasks count one each, here and in `ended`.
    #[n(1)]
    pub submitted: u64,
    #[n(2)]
    pub started: u64,
    #[n(3)]
    pub ended: Vec<(StateCode, u64)>,
    #[n(4)]
    pub saves: u64,
    #[n(5)]
    pub failed_saves: u64,
    /// From when a job could first have started until it did.
    #[n(6)]
    pub waits: Timing,
    /// Of the turns in which the scheduler looked at a job.
    #[n(7)]
    pub cycles: Timing,
    /// How many jobs it looked at.
    #[n(8)]
    pub depth: u64,
    #[n(9)]
    pub backfilled: u64,
    /// How many jobs waited for resources after the last cycle.
    #[n(10)]
    pub queue_length: u64,
    #[n(11)]
    pub commits: Timing,
    /// By the number of the request's kind, with its name.
    #[n(12)]
    pub calls: BTreeMap<u32, (String, Cost)>,
    /// By uid.
    #[n(13)]
    pub callers: BTreeMap<u32, Cost>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Cost {
    #[n(0)]
    pub count: u64,
    #[n(1)]
    pub micros: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Timing {
    #[n(0)]
    pub total: Cost,
    #[n(1)]
    pub last_micros: u64,
    #[n(2)]
    pub longest_micros: u64,
    #[n(3)]
    pub buckets: [u64; BUCKET_MICROS.len() + 1],
}

impl Cost {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.micros = self.micros.saturating_add(other.micros);
    }

    pub fn mean_micros(self) -> u64 {
        self.micros.checked_div(self.count).unwrap_or(0)
    }
}

impl Timing {
    pub fn observe(&mut self, micros: u64) {
        self.total.add(Cost { count: 1, micros });
        self.last_micros = micros;
        self.longest_micros = self.longest_micros.max(micros);
        self.buckets[BUCKET_MICROS.partition_point(|&bound| bound < micros)] += 1;
    }
}

impl Tally {
    pub fn add_ended(&mut self, state: StateCode, jobs: u64) {
        match self.ended.iter_mut().find(|(known, _)| *known == state) {
            Some((_, count)) => *count += jobs,
            None => self.ended.push((state, jobs)),
        }
    }

    pub fn ended_as(&self, states: &[StateCode]) -> u64 {
        self.ended.iter().filter(|(state, _)| states.contains(state)).map(|(_, count)| count).sum()
    }
}
