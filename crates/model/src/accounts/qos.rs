//! A quality of service: a class of jobs with a priority, limits and the right to preempt others.

use std::collections::BTreeSet;

use minicbor::{CborLen, Decode, Encode};

use crate::{Bytes, Limits};

/// Always there, and the QOS of a job that is given no other.
pub const NORMAL_QOS: &str = "normal";

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Qos {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub description: Bytes,
    #[n(2)]
    pub priority: u32,
    #[n(3)]
    pub limits: Limits,
    /// Refuse a job that could never start within the limits, in place of letting it wait.
    #[n(4)]
    pub denies_on_limit: bool,
    /// What its jobs' use counts for, in thousandths.
    #[n(5)]
    pub usage_factor: u32,
    /// The QOS whose jobs this one's may preempt. The relation has no cycle.
    #[n(6)]
    pub preempt: BTreeSet<String>,
    /// What is done to this QOS's jobs when they are preempted. None leaves it to the partition.
    #[n(7)]
    pub preempt_mode: Option<PreemptMode>,
    /// Seconds for which this QOS's jobs run on once they are chosen for preemption.
    #[n(8)]
    pub grace_time: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum PreemptMode {
    #[n(0)]
    Off,
    #[n(1)]
    Cancel,
    #[n(2)]
    Requeue,
    #[n(3)]
    Suspend,
}

impl Qos {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            description: name.into(),
            priority: 0,
            limits: Limits::new(),
            denies_on_limit: false,
            usage_factor: 1000,
            preempt: BTreeSet::new(),
            preempt_mode: None,
            grace_time: 0,
        }
    }
}

impl PreemptMode {
    pub fn name(self) -> &'static str {
        ["off", "cancel", "requeue", "suspend"][self as usize]
    }
}

impl std::str::FromStr for PreemptMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::Off, Self::Cancel, Self::Requeue, Self::Suspend]
            .into_iter()
            .find(|mode| mode.name().eq_ignore_ascii_case(text))
            .ok_or_else(|| {
                format!("{text:?} is no way to preempt; write cancel, requeue, suspend or off")
            })
    }
}
