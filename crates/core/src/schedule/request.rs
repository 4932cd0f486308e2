//! A waiting job as the planner sees it: its shape, and where and for how long it may run.

use drover_model::{Job, Partition, PartitionState, Settings, TimeLimit, Timestamp, WaitReason};

use super::lane::{NEVER, Span};
use super::standing::Standing;
use super::{Offer, Rules, Shape};
use crate::Cluster;
use crate::job::limit_in;

pub struct Request<'a> {
    pub job: &'a Job,
    pub standing: Standing,
    pub shape: Shape<'a>,
    /// Never empty.
    pub openings: Vec<Opening<'a>>,
    /// Until then the openings' rules hold it to its `--switches`.
    pub patient_until: Option<Timestamp>,
}

/// A partition in which a job may start now, and on what terms.
pub struct Opening<'a> {
    pub partition: &'a Partition,
    pub time_limit: TimeLimit,
    pub rules: Rules,
}

impl<'a> Request<'a> {
    /// For those of the job's partitions that give it this standing.
    pub fn new(cluster: &'a Cluster, job: &'a Job, standing: Standing) -> Result<Self, WaitReason> {
        let shape = Shape::of(job).map_err(|_| WaitReason::BadConstraints)?;
        let in_tier = |partition: &Partition| partition.preemption.tier == standing.tier;
        let mut openings = openings(&cluster.settings, job, cluster.now, in_tier)?;
        let patient_until =
            Shape::patient_until(job, &cluster.settings).filter(|&until| cluster.now < until);
        if patient_until.is_some() {
            openings.iter_mut().for_each(|own| own.rules = own.rules.within_switches(job));
        }
        Ok(Self { job, standing, shape, openings, patient_until })
    }

    /// Whether the job could have some of the node, were it idle.
    pub fn could_use(&self, node: &Offer<'_>) -> bool {
        self.openings.iter().any(|opening| {
            opening.includes(node)
                && self.shape.may_use(node)
                && self.shape.capacity(&node.idle(), opening.rules) > 0
        })
    }

    /// The shortest limit that the job accepts.
    pub fn least_limit(&self, opening: &Opening<'_>) -> TimeLimit {
        self.job.spec.time_min.map_or(opening.time_limit, |least| least.min(opening.time_limit))
    }
}

/// Never empty: if no partition is open to the job, gives the reason.
pub fn openings<'a>(
    settings: &'a Settings,
    job: &Job,
    now: Timestamp,
    is_wanted: impl Fn(&Partition) -> bool,
) -> Result<Vec<Opening<'a>>, WaitReason> {
    let mut reason = WaitReason::BadConstraints;
    let mut open = Vec::new();
    let named = |name: &String| settings.partitions.iter().find(|own| own.name == *name);
    for partition in job.spec.partitions.iter().filter_map(named).filter(|own| is_wanted(own)) {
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

/// The time that a job holds its nodes for, at most.
pub fn span_of(from: Timestamp, limit: TimeLimit) -> Span {
    Span { from, until: limit.seconds().map_or(NEVER, |limit| from.plus_seconds(limit.max(1))) }
}

/// Whether what keeps one of these waiting keeps the other.
pub fn are_alike(one: &Job, other: &Job) -> bool {
    let terms = |job: &'_ Job| {
        let spec = &job.spec;
        (job.owner.uid, spec.time_limit, spec.time_min, spec.deadline, job.save_method())
    };
    let (first, second) = (&*one.spec, &*other.spec);
    terms(one) == terms(other)
        && (&first.resources, &first.partitions) == (&second.resources, &second.partitions)
        && (&first.licences, &first.reservation) == (&second.licences, &second.reservation)
        && (&first.account, &first.qos) == (&second.account, &second.qos)
        && one.resumption == other.resumption
}
