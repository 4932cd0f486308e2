//! The points that a waiting job has, by the state of things at the last review.

use std::collections::HashMap;

use drover_model::{Accounts, Job, Points, PrioritySettings, Settings, Share, Subject};

use super::Books;
use crate::job::priority_of;

pub struct Ranking {
    settings: PrioritySettings,
    /// By account and user.
    fair_shares: HashMap<String, HashMap<String, f64>>,
    /// Empty if the partitions' factors are all the same.
    partitions: HashMap<String, f64>,
    highest_qos: u32,
    cluster_cpus: u64,
}

impl Ranking {
    /// None if nothing has been set up that tells jobs apart.
    pub fn new(
        accounts: &Accounts,
        settings: &Settings,
        cluster_cpus: u64,
        shares: Vec<Share>,
    ) -> Option<Self> {
        let factors = || settings.partitions.iter().map(|partition| partition.priority_factor);
        let highest_factor = factors().max().filter(|&highest| Some(highest) != factors().min());
        let highest_qos = accounts.qos.values().map(|qos| qos.priority).max().unwrap_or(0);
        let is_plain = settings.priority == PrioritySettings::default() && !accounts.has_accounts();
        if is_plain && highest_factor.is_none() && highest_qos == 0 {
            return None;
        }
        let mut fair_shares: HashMap<String, HashMap<String, f64>> = HashMap::new();
        for share in shares.into_iter().filter(|_| accounts.has_accounts()) {
            if let (Subject::User { account, user }, Some(factor)) =
                (share.subject, share.fair_share)
            {
                fair_shares.entry(account).or_default().insert(user, factor);
            }
        }
        let partitions = settings.partitions.iter().filter_map(|partition| {
            let factor = f64::from(partition.priority_factor) / f64::from(highest_factor?);
            Some((partition.name.clone(), factor))
        });
        let partitions = partitions.collect();
        Some(Self {
            settings: settings.priority,
            fair_shares,
            partitions,
            highest_qos,
            cluster_cpus,
        })
    }
}

impl Books {
    pub fn points(&self, job: &Job) -> Points {
        let Some(ranking) =
            self.ranking.as_ref().filter(|_| job.spec.priority.is_none_or(|set| set == 0))
        else {
            return Points::default();
        };
        let PrioritySettings { weights, max_age, favors_small, .. } = ranking.settings;
        let part = |own: u64, whole: u64| (own as f64 / whole.max(1) as f64).min(1.0);
        let waited = job.eligible.map_or(0, |since| self.reviewed.seconds_since(since));
        let users = ranking.fair_shares.get(self.accounts.account_of(job));
        let fair_share = users.and_then(|users| users.get(&job.owner.name)).copied();
        let size = part(job.needs.cpus.into(), ranking.cluster_cpus);
        let partitions = job.spec.partitions.iter().filter_map(|name| ranking.partitions.get(name));
        let qos = self.accounts.qos_of(job).map_or(0, |qos| qos.priority);
        let weigh = |weight: u32, factor: f64| (f64::from(weight) * factor) as u32;
        Points {
            age: weigh(weights.age, part(waited, max_age.into())),
            fair_share: weigh(weights.fair_share, fair_share.unwrap_or(0.0)),
            size: weigh(weights.size, if favors_small { 1.0 - size } else { size }),
            partition: weigh(weights.partition, partitions.copied().fold(0.0, f64::max)),
            qos: weigh(weights.qos, part(qos.into(), ranking.highest_qos.into())),
        }
    }

    /// A job keeps the priority with which it started.
    pub fn priority(&self, job: &Job) -> u32 {
        match job.waiting().map(|waiting| priority_of(&job.spec, waiting.hold)) {
            None => job.priority,
            Some(0) => 0,
            Some(base) => base.saturating_add(self.points(job).total()),
        }
    }
}
