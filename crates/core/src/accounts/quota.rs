//! Whether a job may start within its limits.

use drover_model::{Demand, Job, LimitReached, LimitScope, Measure, Partition, TimeLimit};

use super::Books;
use super::rules::Rule;
use super::tally::{InUse, Tally};
use crate::Cluster;
use crate::job::limit_in;

/// How many of the jobs that use a limit are named.
const JOBS_NAMED: usize = 20;

/// The limits as they stand, together with the starts of one pass of the scheduler.
pub struct Quota<'a> {
    books: &'a Books,
    planned: Tally,
}

impl Cluster {
    pub(crate) fn quota(&self) -> Quota<'_> {
        self.jobs.books.quota()
    }
}

impl Books {
    pub fn quota(&self) -> Quota<'_> {
        Quota { books: self, planned: Tally::default() }
    }
}

impl Quota<'_> {
    /// Whether the job, or one task of an array, may start in the partition with this much.
    pub fn check(
        &self,
        job: &Job,
        partition: &Partition,
        demand: &Demand,
    ) -> Result<(), Box<LimitReached>> {
        self.first_passed(job, partition, |rule| match rule.kind.measure {
            Measure::Submitted => None,
            Measure::Wall if rule.kind.scope == LimitScope::Job => {
                let limit = limit_in(partition, &job.spec, None).and_then(TimeLimit::seconds);
                Some(limit.unwrap_or(u64::MAX))
            }
            Measure::Held(tres) => Some(demand.amount(tres)).filter(|&amount| amount > 0),
            Measure::Spent(tres) => (demand.amount(tres) > 0).then_some(1),
            Measure::Running | Measure::Wall => Some(1),
        })
    }

    /// Counts a start that is planned and not yet made.
    pub fn count(&mut self, job: &Job, partition: &Partition, demand: &Demand) {
        if self.books.tally.is_some() {
            for pool in self.books.pools(job, std::slice::from_ref(&partition.name)) {
                self.planned.start(pool, job.id, demand);
            }
        }
    }

    /// `wanted` gives what the job would add towards a limit, or none if that does not concern it.
    pub(super) fn first_passed(
        &self,
        job: &Job,
        partition: &Partition,
        wanted: impl Fn(&Rule<'_>) -> Option<u64>,
    ) -> Result<(), Box<LimitReached>> {
        let Some(tally) = &self.books.tally else { return Ok(()) };
        let mut rules = self.books.rules(job, &partition.name);
        // No other reason is worth giving to a job that could never start.
        rules.sort_by_key(|rule| wanted(rule).is_none_or(|wanted| wanted <= rule.bound));
        for rule in rules {
            let Some(wanted) = wanted(&rule) else { continue };
            let uses = [tally, &self.planned].map(|tally| tally.get(rule.pool?));
            let uses = || uses.into_iter().flatten();
            let held = uses().map(|in_use: &InUse| in_use.amount(rule.kind.measure));
            let in_use = held.fold(self.spent(&rule), u64::saturating_add);
            if in_use.saturating_add(wanted) > rule.bound {
                let jobs = uses().flat_map(|in_use| &in_use.jobs).take(JOBS_NAMED);
                return Err(Box::new(LimitReached {
                    subject: rule.subject(),
                    kind: rule.kind,
                    bound: rule.bound,
                    in_use,
                    wanted,
                    jobs: jobs.copied().collect(),
                }));
            }
        }
        Ok(())
    }

    fn spent(&self, rule: &Rule<'_>) -> u64 {
        let budgets = self.books.spent.as_ref().filter(|_| rule.kind.is_budget());
        budgets.and_then(|spent| spent.get(&rule.subject())).map_or(0, |spent| {
            match rule.kind.measure {
                Measure::Spent(tres) => (spent.of(tres) / 60.0) as u64,
                _ => spent.wall as u64,
            }
        })
    }
}
