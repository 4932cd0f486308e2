//! Decayed use.
//!
//! An attempt is charged once, in the transaction that finishes it. Until then its use is read off
//! its record, so nothing is written as time passes and a restart loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::LN_2;

use drover_model::{Accounts, Charged, Demand, Job, Spent, Subject, Timestamp, Tres};

use super::Books;

#[derive(Default)]
pub struct Charges {
    /// Seconds; 0 for no decay.
    pub half_life: u32,
    ended: BTreeMap<Subject, Charged>,
    changed: BTreeSet<Subject>,
}

impl Charges {
    pub fn restore(charges: Vec<Charged>) -> Self {
        let ended = charges.into_iter().map(|charged| (charged.subject.clone(), charged)).collect();
        Self { ended, ..Self::default() }
    }

    /// What is left at `now` of something that was whole at `then`.
    fn left(&self, then: Timestamp, now: Timestamp) -> f64 {
        match self.half_life {
            0 => 1.0,
            half_life => (-(now.millis_since(then) as f64) / 1000.0 / f64::from(half_life)).exp2(),
        }
    }

    /// Each second of the attempt has decayed from its own time. Pauses are taken to come first.
    pub fn spent_by(&self, job: &Job, accounts: &Accounts, now: Timestamp) -> Spent {
        let Some(run) = job.run() else { return Spent::default() };
        let from = run.started.plus_millis(run.suspended_millis);
        let until = run.suspended_since.or(job.ending().map(|ending| ending.at)).unwrap_or(now);
        let seconds = match self.half_life {
            0 => until.millis_since(from) as f64 / 1000.0,
            half_life => {
                f64::from(half_life) / LN_2 * (1.0 - self.left(from, until)) * self.left(until, now)
            }
        };
        let factor = accounts.qos_of(job).map_or(1.0, |qos| f64::from(qos.usage_factor) / 1000.0);
        let demand = Demand::of(job);
        let resources = Tres::ALL.map(|tres| demand.amount(tres) as f64 * factor);
        Spent { resources, wall: 1.0 }.times(seconds)
    }

    pub fn add(&mut self, subject: Subject, spent: Spent, at: Timestamp) {
        let mut charged = Charged { subject: subject.clone(), spent, as_of: at };
        if let Some(earlier) = self.ended.get(&subject) {
            charged.as_of = at.max(earlier.as_of);
            charged.spent = spent.times(self.left(at, charged.as_of));
            charged.spent.include(earlier.spent.times(self.left(earlier.as_of, charged.as_of)));
        }
        self.ended.insert(subject.clone(), charged);
        self.changed.insert(subject);
    }

    pub fn forget(&mut self, is_forgotten: impl Fn(&Subject) -> bool) {
        let gone = self.ended.extract_if(.., |subject, _| is_forgotten(subject));
        self.changed.extend(gone.map(|(subject, _)| subject));
    }

    /// What has been forgotten comes with nothing spent.
    pub fn take_changed(&mut self) -> Vec<Charged> {
        let current = |subject: Subject| match self.ended.get(&subject) {
            Some(charged) => charged.clone(),
            None => Charged { subject, spent: Spent::default(), as_of: Timestamp::default() },
        };
        std::mem::take(&mut self.changed).into_iter().map(current).collect()
    }
}

impl Books {
    /// The use of each association and QOS. An account's includes all that is beneath it, and that
    /// of users who have left it.
    pub(super) fn spent_at<'a>(
        &self,
        started: impl Iterator<Item = &'a Job>,
        now: Timestamp,
    ) -> BTreeMap<Subject, Spent> {
        let mut totals: BTreeMap<Subject, Spent> = BTreeMap::new();
        for (subject, charged) in &self.charges.ended {
            totals.insert(
                subject.clone(),
                charged.spent.times(self.charges.left(charged.as_of, now)),
            );
        }
        for job in started.filter(|_| self.keeps_usage()) {
            let spent = self.charges.spent_by(job, &self.accounts, now);
            self.payers(job).for_each(|payer| totals.entry(payer).or_default().include(spent));
        }
        let mut of_accounts: BTreeMap<&str, Spent> = BTreeMap::new();
        for (subject, &spent) in &totals {
            if let Subject::User { account, .. } = subject {
                for above in self.accounts.lineage(account, None) {
                    of_accounts.entry(above.account).or_default().include(spent);
                }
            }
        }
        totals.extend(
            of_accounts.into_iter().map(|(name, spent)| (Subject::Account(name.to_owned()), spent)),
        );
        totals
    }
}
