//! Bringing usage and priorities up to date.
//!
//! A review stores nothing. It takes time in proportion to the queue and the tree, so the larger
//! they are the rarer it is, and the controller wakes for one only while jobs wait.

use std::collections::BTreeMap;

use drover_model::{Accounts, Job, JobId, JobPriority, Share, Spent, Subject, Timestamp};

use super::fair_share;
use super::ranking::Ranking;
use crate::Cluster;

/// So many jobs, accounts and users are cheap enough to review whenever a job ends. Each further one puts a
/// millisecond between reviews.
const REVIEWED_AT_ONCE: u64 = 500;
/// With no job ending, a review is made in passing once this long has gone by.
const FRESH_MILLIS: u64 = 2000;
/// And is woken for after this long.
const WAKE_MILLIS: u64 = 60_000;

impl Cluster {
    pub fn accounts(&self) -> &Accounts {
        &self.jobs.books.accounts
    }

    /// Of every association, as of now.
    pub fn shares(&self) -> Vec<Share> {
        fair_share::shares(self.accounts(), &self.spent())
    }

    /// Of the jobs that wait only for resources, from `first` on, in order of id.
    pub fn priorities(&self, first: JobId) -> impl Iterator<Item = JobPriority> {
        let queued = self
            .jobs
            .starting_at(first)
            .filter(|job| job.waiting().is_some() && job.eligible.is_some());
        queued.map(|job| JobPriority {
            job: job.id,
            user: job.owner.name.clone(),
            uid: job.owner.uid,
            account: job.spec.account.clone().unwrap_or_default(),
            qos: self.accounts().qos_of(job).map(|qos| qos.name.clone()).unwrap_or_default(),
            partitions: job.spec.partitions.clone(),
            priority: job.priority,
            nice: job.spec.nice,
            points: self.jobs.books.points(job),
        })
    }

    pub(crate) fn age_points(&self, job: &Job) -> u32 {
        self.jobs.books.points(job).age
    }

    /// After the accounts, the partitions or the settings have changed.
    pub(crate) fn reopen_books(&mut self) {
        self.jobs.books.reopen(&self.settings);
        self.jobs.recount();
        self.review();
        self.scheduler.rouse();
    }

    pub(crate) fn review_if_due(&mut self) {
        let books = &self.jobs.books;
        let least = if books.is_outdated { 0 } else { FRESH_MILLIS };
        // A clock that was set back must not put reviews off.
        if self.review_after(least).is_some_and(|due| due <= self.now || self.now < books.reviewed)
        {
            self.review();
        }
    }

    pub(crate) fn next_review(&self) -> Option<Timestamp> {
        self.review_after(WAKE_MILLIS).filter(|_| !self.jobs.indexes().queue.is_empty())
    }

    fn review_after(&self, least_millis: u64) -> Option<Timestamp> {
        let (books, indexes) = (&self.jobs.books, self.jobs.indexes());
        // Budgets are kept fresh even with no queue, for the job that must start at once or not at all.
        if books.spent.is_none() && (indexes.queue.is_empty() || books.ranking.is_none()) {
            return None;
        }
        let work = (indexes.queue.len()
            + indexes.started.len()
            + books.accounts.accounts.len()
            + books.accounts.default_accounts.len()) as u64;
        Some(books.reviewed.plus_millis(work.saturating_sub(REVIEWED_AT_ONCE).max(least_millis)))
    }

    fn spent(&self) -> BTreeMap<Subject, Spent> {
        let started = self.jobs.indexes().started.iter().map(|&id| &self.jobs[id]);
        self.jobs.books.spent_at(started, self.now)
    }

    fn review(&mut self) {
        let spent = self.spent();
        let cpus = self.nodes.iter().map(|node| u64::from(node.record.facts.topology.cpus())).sum();
        let books = &mut self.jobs.books;
        let shares = fair_share::shares(&books.accounts, &spent);
        books.ranking = Ranking::new(&books.accounts, &self.settings, cpus, shares);
        (books.reviewed, books.is_outdated) = (self.now, false);
        let has_budgets = books.spent.as_mut().map(|budgets| *budgets = spent).is_some();
        if self.jobs.rank_again() || has_budgets {
            self.scheduler.rouse();
        }
    }
}
