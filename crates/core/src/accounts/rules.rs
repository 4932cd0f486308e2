//! Which limits bind a job.
//!
//! Every group limit binds. Of the others, for each kind the first that is set counts: that of the
//! partition's QOS, of the job's QOS, of the user's association, and then of each account above.

use drover_model::{Association, Job, LimitKind, LimitScope, Limits, Qos, Subject};

use super::Books;
use super::tally::{Pool, PoolKey};

pub struct Rule<'a> {
    source: Source<'a>,
    pub kind: LimitKind,
    pub bound: u64,
    /// None for a limit on each job alone.
    pub pool: Option<PoolKey>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Qos(&'a Qos),
    Association(Association<'a>),
}

impl Rule<'_> {
    pub fn subject(&self) -> Subject {
        match self.source {
            Source::Qos(qos) => Subject::Qos(qos.name.clone()),
            Source::Association(place) => place.subject(),
        }
    }
}

impl<'a> Source<'a> {
    fn limits(self) -> &'a Limits {
        match self {
            Self::Qos(qos) => &qos.limits,
            Self::Association(place) => &place.terms.limits,
        }
    }
}

impl Books {
    /// Each once: those of the partitions, and then the job's own.
    pub(super) fn binding_qos(&self, job: &Job, partitions: &[String]) -> Vec<&Qos> {
        let of_partitions = partitions
            .iter()
            .filter_map(|name| self.accounts.qos.get(self.partition_qos.get(name)?));
        let mut found: Vec<&Qos> = Vec::new();
        for qos in of_partitions.chain(self.accounts.qos_of(job)) {
            if found.iter().all(|earlier| earlier.name != qos.name) {
                found.push(qos);
            }
        }
        found
    }

    fn sources(&self, job: &Job, partitions: &[String]) -> impl Iterator<Item = Source<'_>> {
        let qos = self.binding_qos(job, partitions).into_iter().map(Source::Qos);
        qos.chain(self.accounts.lineage_of(job).map(Source::Association))
    }

    fn pool(&self, job: &Job, source: Source<'_>, scope: LimitScope) -> Option<PoolKey> {
        let pool = match (source, scope) {
            (_, LimitScope::Job) => return None,
            (Source::Qos(qos), LimitScope::Group) => Pool::Qos(&qos.name),
            (Source::Qos(qos), LimitScope::User) => Pool::UserInQos(&qos.name, job.owner.uid),
            (Source::Qos(qos), LimitScope::Account) => {
                Pool::AccountInQos(&qos.name, job.spec.account.as_deref().unwrap_or_default())
            }
            (Source::Association(place), LimitScope::Group) => {
                Pool::Association { account: place.account, user: place.user }
            }
            (Source::Association(_), _) => Pool::Association {
                account: self.accounts.account_of(job),
                user: Some(&job.owner.name),
            },
        };
        Some(pool.key())
    }

    /// Every pool that the job is in and that has a limit, whether or not that one binds this job.
    pub(super) fn pools(&self, job: &Job, partitions: &[String]) -> Vec<PoolKey> {
        let mut pools = Vec::new();
        for source in self.sources(job, partitions) {
            for pool in source.limits().keys().filter_map(|kind| self.pool(job, source, kind.scope))
            {
                if !pools.contains(&pool) {
                    pools.push(pool);
                }
            }
        }
        pools
    }

    pub(super) fn rules(&self, job: &Job, partition: &String) -> Vec<Rule<'_>> {
        let mut rules: Vec<Rule<'_>> = Vec::new();
        for source in self.sources(job, std::slice::from_ref(partition)) {
            for (&kind, &bound) in source.limits() {
                if kind.scope == LimitScope::Group || rules.iter().all(|rule| rule.kind != kind) {
                    rules.push(Rule {
                        source,
                        kind,
                        bound,
                        pool: self.pool(job, source, kind.scope),
                    });
                }
            }
        }
        rules
    }
}
