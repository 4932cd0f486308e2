//! Whether a waiting job could ever run. It is asked at submission and again after each update.

use drover_model::limits::LABEL_BYTES;
use drover_model::{
    Escaped, Job, JobSpec, Needs, Partition, PartitionState, Refusal, RefusalKind, TimeLimit,
    Timestamp,
};

use super::timers::latest_start;
use crate::Cluster;
use crate::node::NodeState;
use crate::schedule::{Shape, why_impossible};
use crate::switch::wanted;

impl Cluster {
    /// Fills in the default partition, the time limit and the job's needs.
    pub(crate) fn admit(&self, job: &mut Job) -> Result<(), Refusal> {
        check_labels(&job.spec)?;
        self.adopt_reserved_partition(job);
        self.admit_licences(job)?;
        if job.spec.partitions.is_empty() {
            let default = self.settings.partitions.iter().filter(|partition| partition.is_default);
            job.spec.make_mut().partitions.extend(default.map(|partition| partition.name.clone()));
        }
        self.admit_gpus(job)?;
        self.limit_switch_wait(job);
        self.give_movable_network(job)?;
        if job.spec.resources.network.is_none()
            && let Some(network) = self.default_network(&job.spec)
        {
            job.spec.make_mut().resources.network = Some(network);
        }
        let spec = &*job.spec;
        if spec.time_min > spec.time_limit && spec.time_limit.is_some() {
            return Err(RefusalKind::InvalidRequest
                .because("the least time is longer than the time limit; lower --time-min"));
        }
        let shape = Shape::new(&spec.resources)?;
        self.nodes.check_names(shape.named_nodes())?;
        shape.check_features(|feature| self.nodes.has_feature(feature))?;
        let partitions = spec
            .partitions
            .iter()
            .map(|name| self.partition(name))
            .collect::<Result<Vec<_>, _>>()?;
        self.admit_checkpointing(spec, &shape)?;
        let mut verdicts =
            partitions.into_iter().map(|partition| self.admit_to(partition, spec, &shape));
        let first = verdicts.next().unwrap_or_else(|| {
            Err(RefusalKind::UnknownPartition
                .because("there is no default partition; name one with --partition"))
        });
        (job.needs, job.time_limit) =
            first.or_else(|refusal| verdicts.find(Result::is_ok).unwrap_or(Err(refusal)))?;
        if latest_start(job)
            .is_some_and(|latest| latest < job.spec.begin.unwrap_or(self.now).max(self.now))
        {
            return Err(RefusalKind::TimeLimitTooLong.because(
                "the job cannot end before its deadline; shorten --time or move --deadline",
            ));
        }
        self.admit_to_reservation(job)
    }

    fn admit_to(
        &self,
        partition: &Partition,
        spec: &JobSpec,
        shape: &Shape<'_>,
    ) -> Result<(Needs, TimeLimit), Refusal> {
        let name = &partition.name;
        if matches!(partition.state, PartitionState::Drain | PartitionState::Inactive) {
            return Err(RefusalKind::PartitionClosed
                .because(format!("partition {name} takes no new jobs; pick another from sinfo")));
        }
        let Some(limit) = limit_in(partition, spec, None) else {
            let minutes = partition.max_time.seconds().unwrap_or(0) / 60;
            let detail = format!(
                "partition {name} allows at most {minutes} minutes; ask for less time, or pick another partition"
            );
            return Err(RefusalKind::TimeLimitTooLong.because(detail));
        };
        if let Some(network) = wanted(&spec.resources) {
            let is_listed = |node: &&NodeState| {
                let listed = &spec.resources.required_nodes;
                listed.len() < shape.fewest_nodes() as usize || listed.contains(&node.record.name)
            };
            let nodes = self.nodes.members_of(name).filter(is_listed);
            self.check_network(network, nodes, shape.fewest_nodes() as usize)?;
        }
        let needs = self.nodes.precedents.needs(name, &spec.resources, || {
            let rules = self.rules_of(partition);
            let offers: Vec<_> =
                self.nodes.members_of(name).map(|node| node.idle_offer()).collect();
            shape.needs(&offers, rules).ok_or_else(|| {
                RefusalKind::ImpossibleRequest.because(why_impossible(shape, &offers, rules, name))
            })
        })?;
        Ok((needs, limit))
    }

    pub(crate) fn partition(&self, name: &str) -> Result<&Partition, Refusal> {
        self.settings.partitions.iter().find(|partition| partition.name == name).ok_or_else(|| {
            let names: Vec<&str> =
                self.settings.partitions.iter().map(|partition| partition.name.as_str()).collect();
            let detail = format!(
                "there is no partition {}; choose from {}",
                Escaped(name.as_bytes()),
                names.join(", ")
            );
            RefusalKind::UnknownPartition.because(detail)
        })
    }
}

/// The limit that the job would get in the partition, if one long enough is to be had. With a
/// start time, the job's deadline shortens it too.
pub fn limit_in(
    partition: &Partition,
    spec: &JobSpec,
    start: Option<Timestamp>,
) -> Option<TimeLimit> {
    let wanted = spec.time_limit.unwrap_or_else(|| {
        partition.default_time.unwrap_or(partition.max_time).min(partition.max_time)
    });
    if spec.time_min.unwrap_or(wanted) > partition.max_time {
        return None;
    }
    let until_deadline =
        spec.deadline.zip(start).map_or(TimeLimit::Unlimited, |(deadline, start)| {
            TimeLimit::Seconds(deadline.seconds_since(start))
        });
    Some(wanted.min(partition.max_time).min(until_deadline))
}

pub fn check_labels(spec: &JobSpec) -> Result<(), Refusal> {
    let labels = [
        ("name", Some(&spec.name)),
        ("comment", spec.comment.as_ref()),
        ("comment", spec.admin_comment.as_ref()),
        ("account", spec.account.as_ref()),
        ("QOS", spec.qos.as_ref()),
        ("wckey", spec.wckey.as_ref()),
    ];
    for (what, label) in labels {
        if label.is_some_and(|label| label.len() > LABEL_BYTES || label.contains(&0)) {
            return Err(RefusalKind::InvalidRequest.because(format!(
                "a job's {what} is at most {LABEL_BYTES} bytes, none of them NUL; shorten it"
            )));
        }
    }
    // The address becomes an argument of the mail program, which must take it for nothing else.
    let is_address = |address: &str| {
        !address.starts_with(['-', '/', '.', '+', '~'])
            && address.len() <= LABEL_BYTES
            && address
                .chars()
                .all(|character| character.is_alphanumeric() || "@._-+=%'".contains(character))
    };
    match &spec.mail_user {
        Some(addresses)
            if !spec.mail.is_empty()
                && !addresses.split(',').all(|address| is_address(address.trim())) =>
        {
            let detail = format!(
                "{} is no mail address; correct --mail-user",
                Escaped(addresses.as_bytes())
            );
            Err(RefusalKind::InvalidRequest.because(detail))
        }
        _ => Ok(()),
    }
}
