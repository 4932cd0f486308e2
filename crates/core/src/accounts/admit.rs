//! The account and QOS of a new or changed job, and the limits that are checked at that time.

use drover_model::{
    Bytes, Demand, Job, LimitKind, LimitReached, Measure, NORMAL_QOS, Partition, Refusal,
    RefusalKind, TimeLimit,
};

use crate::{Caller, Cluster};

fn lower_case(name: &Bytes) -> String {
    String::from_utf8_lossy(name).trim().to_ascii_lowercase()
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

impl Cluster {
    /// Checks the job's account and QOS, or fills in its owner's defaults, where those are set up.
    pub(crate) fn associate(&self, caller: Caller, job: &mut Job) -> Result<(), Refusal> {
        if self.accounts().has_accounts() {
            let account = self.choose_account(job)?;
            job.spec.make_mut().account = Some(account.into());
        }
        if self.accounts().has_qos() {
            let qos = self.choose_qos(caller, job)?;
            job.spec.make_mut().qos = Some(qos.into());
        }
        Ok(())
    }

    fn choose_account(&self, job: &Job) -> Result<String, Refusal> {
        let (accounts, user) = (self.accounts(), &job.owner.name);
        let Some(default) = accounts.default_accounts.get(user) else {
            return Err(RefusalKind::InvalidAccount.because(format!(
                "{user} belongs to no account; an administrator can run `sacctmgr add user {user} account=NAME`"
            )));
        };
        let Some(named) = job.spec.account.as_ref().filter(|name| !name.is_empty()) else {
            return Ok(default.clone());
        };
        let name = lower_case(named);
        if accounts.accounts.get(&name).is_some_and(|account| account.users.contains_key(user)) {
            return Ok(name);
        }
        let own = accounts.accounts.iter().filter(|(_, account)| account.users.contains_key(user));
        Err(RefusalKind::InvalidAccount.because(format!(
            "{user} does not belong to an account {named}; choose from {}",
            listed(own.map(|(name, _)| name))
        )))
    }

    fn choose_qos(&self, caller: Caller, job: &Job) -> Result<String, Refusal> {
        let accounts = self.accounts();
        let (account, user) = (accounts.account_of(job), Some(job.owner.name.as_str()));
        let granted = accounts.allowed_qos(account, user);
        let name = match job.spec.qos.as_ref().filter(|name| !name.is_empty()) {
            Some(named) => lower_case(named),
            None => {
                let only = granted.first().filter(|_| granted.len() == 1).map(String::as_str);
                accounts.default_qos(account, user).or(only).unwrap_or(NORMAL_QOS).to_owned()
            }
        };
        let is_open = !accounts.has_accounts()
            && accounts.lineage_of(job).all(|place| place.terms.qos.is_none());
        let allowed = if caller.is_administrator || is_open {
            accounts.qos.keys().cloned().collect()
        } else {
            granted
        };
        if allowed.contains(&name) {
            return Ok(name);
        }
        Err(RefusalKind::InvalidQos.because(format!(
            "{} may not use a QOS {}; give --qos one of {}",
            job.owner.name,
            Bytes::from(name),
            listed(&allowed)
        )))
    }

    fn partitions_of<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Partition> {
        job.spec.partitions.iter().filter_map(|name| self.partition(name).ok())
    }

    /// For a job that has been admitted. `before` is its record in the queue, if it has one.
    pub(crate) fn admit_within_limits(
        &self,
        job: &mut Job,
        before: Option<&Job>,
    ) -> Result<(), Refusal> {
        let books = &self.jobs.books;
        for partition in self.partitions_of(job) {
            if let Some(qos) =
                partition.qos.as_ref().filter(|&qos| !books.accounts.qos.contains_key(qos))
            {
                return Err(RefusalKind::InvalidQos.because(format!(
                    "partition {} takes its limits from QOS {qos}, which does not exist; an administrator can run `sacctmgr add qos {qos}`",
                    partition.name
                )));
            }
        }
        if books.tally.is_none() {
            return Ok(());
        }
        self.fit_time_limit(job);
        let refuse = |reached: Box<LimitReached>| {
            let detail =
                format!("{}: {}. {}", reached.code(), reached.rule(), reached.details().join(" "));
            RefusalKind::OverLimit.because(detail)
        };
        let counted_in = before.map(|job| books.pools(job, job.partitions())).unwrap_or_default();
        let tasks = job.array.as_ref().map_or(1, |part| part.tasks.len());
        for partition in self.partitions_of(job) {
            let added = books.quota().first_passed(job, partition, |rule| {
                let is_new = rule.pool.is_some_and(|pool| !counted_in.contains(&pool));
                (rule.kind.measure == Measure::Submitted && is_new).then_some(tasks.into())
            });
            added.map_err(refuse)?;
        }
        let denies = books.binding_qos(job, job.partitions()).iter().any(|qos| qos.denies_on_limit);
        self.limit_never_met(job).filter(|_| denies).map(refuse).map_or(Ok(()), Err)
    }

    /// A finished job that is brought back is held to the limits of a new one. An administrator
    /// may bring it back whatever has become of its account.
    pub(crate) fn admit_again(&self, caller: Caller, job: &Job) -> Result<(), Refusal> {
        let mut trial = job.clone();
        if !caller.is_administrator {
            self.associate(caller, &mut trial)?;
        }
        self.admit_within_limits(&mut trial, None)
    }

    /// A job that names no time, or a least time that fits, gets the longest that it may have.
    fn fit_time_limit(&self, job: &mut Job) {
        let longest = self.partitions_of(job).map(|partition| {
            let rules = self.jobs.books.rules(job, &partition.name);
            let wall = rules.iter().find(|rule| rule.kind == LimitKind::MAX_WALL);
            wall.map_or(TimeLimit::Unlimited, |rule| TimeLimit::Seconds(rule.bound))
        });
        let longest = longest.min().unwrap_or_default();
        let least = job.spec.time_min.or(job.spec.time_limit).unwrap_or(longest);
        if job.time_limit > longest && least <= longest && longest > TimeLimit::Seconds(0) {
            job.time_limit = longest;
            job.spec.make_mut().time_limit = Some(longest);
        }
    }

    /// The limit that keeps a waiting job out of all of its partitions, whatever else runs.
    pub fn limit_never_met(&self, job: &Job) -> Option<Box<LimitReached>> {
        let (quota, demand) = (self.quota(), Demand::of(job));
        let mut found = None;
        for partition in self.partitions_of(job) {
            let reached = quota.check(job, partition, &demand).err();
            found = Some(reached.filter(|reached| reached.is_for_good())?);
        }
        found
    }
}
