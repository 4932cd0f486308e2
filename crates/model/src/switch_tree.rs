//! The switches that the nodes hang from.

use minicbor::{CborLen, Decode, Encode};

use crate::NodeName;

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct SwitchTree {
    /// Each comes after the switches below it. Empty if the site describes none.
    #[n(0)]
    pub switches: Vec<TreeSwitch>,
    /// The most seconds that a job waits for its `--switches`, and the default.
    #[n(1)]
    pub max_wait: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct TreeSwitch {
    #[n(0)]
    pub name: String,
    /// 0 for a leaf, which nodes are plugged into.
    #[n(1)]
    pub level: u32,
    /// All that are beneath it, in name order. A node is on one leaf at most.
    #[n(2)]
    pub nodes: Vec<NodeName>,
    /// The places in the tree's list of the switches directly below it.
    #[n(3)]
    pub below: Vec<u32>,
}

/// `--switches`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct SwitchBound {
    #[n(0)]
    pub leaves: u32,
    /// Seconds for which the job would rather wait than span more.
    #[n(1)]
    pub wait: Option<u32>,
}

impl Default for SwitchTree {
    fn default() -> Self {
        Self { switches: Vec::new(), max_wait: 300 }
    }
}
