//! The interface between the core and a scheduling policy.

use std::collections::{BTreeMap, HashMap};

use drover_model::{
    Job, JobId, NodeName, Partition, PartitionState, Settings, TimeLimit, Timestamp, WaitReason,
};

use super::{Offer, Portion, Rules};
use crate::job::limit_in;

pub trait Policy: Send {
    fn plan(&mut self, snapshot: Snapshot<'_>) -> Plan;
}

pub struct Snapshot<'a> {
    pub now: Timestamp,
    pub settings: &'a Settings,
    /// In name order.
    pub nodes: Vec<Offer<'a>>,
    /// In order of priority. A policy reads only as far as it needs.
    pub queue: Box<dyn Iterator<Item = Candidate<'a>> + 'a>,
}

pub struct Candidate<'a> {
    pub job: &'a Job,
    /// How many times it may be started: more than once for an array.
    pub tasks: u32,
    /// How many more tasks its array's throttle allows, among all of the array's records.
    pub throttle_room: u32,
}

#[derive(Default)]
pub struct Plan {
    pub starts: Vec<Start>,
    /// Why each job that the policy looked at has to wait.
    pub waits: HashMap<JobId, WaitReason>,
    /// The nodes that are kept for a waiting job, which a newcomer may not take.
    pub reserved: BTreeMap<NodeName, JobId>,
}

pub struct Start {
    pub job: JobId,
    pub partition: String,
    pub time_limit: TimeLimit,
    pub portions: Vec<Portion>,
}

/// A partition in which a job may start now, and on what terms.
pub struct Opening<'a> {
    pub partition: &'a Partition,
    pub time_limit: TimeLimit,
    pub rules: Rules,
}

/// Never empty: if no partition is open to the job, gives the reason.
pub fn openings<'a>(
    settings: &'a Settings,
    job: &Job,
    now: Timestamp,
) -> Result<Vec<Opening<'a>>, WaitReason> {
    let mut reason = WaitReason::BadConstraints;
    let mut open = Vec::new();
    for name in &job.spec.partitions {
        let Some(partition) = settings.partitions.iter().find(|partition| partition.name == *name)
        else {
            continue;
        };
        match (partition.state, limit_in(partition, &job.spec, Some(now))) {
            (PartitionState::Down, _) => reason = WaitReason::PartitionDown,
            (PartitionState::Inactive, _) => reason = WaitReason::PartitionInactive,
            (_, None) => reason = WaitReason::PartitionTimeLimit,
            (_, Some(time_limit)) => {
                open.push(Opening { partition, time_limit, rules: Rules::of(partition, settings) })
            }
        }
    }
    if open.is_empty() { Err(reason) } else { Ok(open) }
}

impl Opening<'_> {
    pub fn includes(&self, node: &Offer<'_>) -> bool {
        node.partitions.contains(&self.partition.name)
    }
}
