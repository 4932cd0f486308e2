//! The accounts, and what the jobs make of them.

use std::collections::HashMap;

use drover_model::{Accounts, Charged, Job, Settings, Spent, Subject};

use super::ranking::Ranking;
use super::tally::Tally;
use super::usage::Charges;
use crate::Outbox;

#[derive(Default)]
pub struct Books {
    pub accounts: Accounts,
    pub(super) has_changed: bool,
    /// The QOS whose limits bind each partition that has one.
    pub(super) partition_qos: HashMap<String, String>,
    /// None while there is no limit anywhere.
    pub(super) tally: Option<Tally>,
    /// None while jobs start in the order of their submission.
    pub(super) ranking: Option<Ranking>,
    pub(super) charges: Charges,
    /// Ended and running jobs' use at the last review, if some limit bounds it.
    pub(super) spent: Option<std::collections::BTreeMap<Subject, Spent>>,
    pub(super) reviewed: drover_model::Timestamp,
    /// A job has been charged since the last review.
    pub(super) is_outdated: bool,
}

impl Books {
    pub fn restore(accounts: Accounts, charges: Vec<Charged>) -> Self {
        Self { accounts, charges: Charges::restore(charges), ..Self::default() }
    }

    /// Starts afresh after a change of the accounts or the settings. Every job must be counted again.
    pub(super) fn reopen(&mut self, settings: &Settings) {
        let bound = settings.partitions.iter();
        self.partition_qos = bound
            .filter_map(|partition| Some((partition.name.clone(), partition.qos.clone()?)))
            .collect();
        let of_qos = self.accounts.qos.values().map(|qos| &qos.limits);
        let of_tree = self.accounts.walk().into_iter().map(|(_, place)| &place.terms.limits);
        let limits: Vec<_> = of_qos.chain(of_tree).flat_map(|limits| limits.keys()).collect();
        self.tally = (!limits.is_empty()).then(Tally::default);
        self.spent = limits.iter().any(|kind| kind.is_budget()).then(Default::default);
        self.charges.half_life = settings.priority.half_life;
    }

    /// Adds the job to the tally, or takes it out.
    pub fn count(&mut self, job: &Job, present: bool) {
        if self.tally.is_some() && !job.is_finished() {
            let pools = self.pools(job, job.partitions());
            self.tally.iter_mut().for_each(|tally| tally.count(&pools, job, present));
        }
    }

    /// For an attempt that has just given up its last node.
    pub fn charge(&mut self, job: &Job) {
        if let Some(ending) = job.ending().filter(|_| self.keeps_usage()) {
            let spent = self.charges.spent_by(job, &self.accounts, ending.at);
            for subject in self.payers(job) {
                self.charges.add(subject, spent, ending.at);
            }
            self.is_outdated = true;
        }
    }

    pub(super) fn keeps_usage(&self) -> bool {
        self.accounts.has_accounts() || self.spent.is_some()
    }

    pub(super) fn payers(&self, job: &Job) -> impl Iterator<Item = Subject> + use<> {
        let account = self.accounts.account_of(job).to_owned();
        let qos = self.binding_qos(job, job.partitions());
        let qos: Vec<_> = qos.into_iter().map(|qos| Subject::Qos(qos.name.clone())).collect();
        qos.into_iter().chain([Subject::User { account, user: job.owner.name.clone() }])
    }

    pub fn take_changed(&mut self, outbox: &mut Outbox) {
        outbox.accounts = std::mem::take(&mut self.has_changed).then(|| self.accounts.clone());
        outbox.charges = self.charges.take_changed();
    }
}
