//! The jobs that the controller holds. Records change only through here, so the indexes, the
//! books and the list of what must be stored cannot fall behind.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Index};

use drover_model::{Coverage, IndexSet, Job, JobId, JobRef, Shared, Timestamp};

use super::index::{Array, Indexes, QueueKey};
use super::timers;
use crate::accounts::Books;

#[derive(Default)]
pub struct JobTable {
    jobs: BTreeMap<JobId, Box<Job>>,
    indexes: Indexes,
    pub books: Books,
    last_id: JobId,
    changed: BTreeSet<JobId>,
    /// Changed records that have left the table: earlier attempts, and forgotten jobs.
    departed: Vec<Job>,
}

/// For ids that were just read from the table or one of its indexes.
impl Index<JobId> for JobTable {
    type Output = Job;

    fn index(&self, id: JobId) -> &Job {
        &self.jobs[&id]
    }
}

impl JobTable {
    pub fn restore(jobs: Vec<Job>, last_id: JobId) -> Self {
        let mut table = Self { last_id, ..Self::default() };
        jobs.into_iter().for_each(|job| table.insert(job));
        table.changed.clear();
        table
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(AsRef::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Job> {
        self.starting_at(JobId::default())
    }

    pub fn starting_at(&self, id: JobId) -> impl Iterator<Item = &Job> {
        self.jobs.range((Bound::Included(id), Bound::Unbounded)).map(|(_, job)| job.as_ref())
    }

    pub fn indexes(&self) -> &Indexes {
        &self.indexes
    }

    pub fn array(&self, id: JobId) -> Option<&Array> {
        self.indexes.arrays.get(&id)
    }

    /// The records that a reference names, with how much of each.
    pub fn named<'a>(&'a self, reference: &'a JobRef) -> impl Iterator<Item = (&'a Job, Coverage)> {
        let members = self.array(reference.id).map(Array::members);
        let alone = members.is_none().then_some(reference.id);
        self.covered(reference, members.into_iter().flatten().chain(alone))
    }

    /// As `named`, without visiting an array's finished tasks.
    pub fn named_unfinished<'a>(&'a self, reference: &'a JobRef) -> impl Iterator<Item = &'a Job> {
        let members = self.array(reference.id).map(Array::unfinished);
        let alone = members.is_none().then_some(reference.id);
        self.covered(reference, members.into_iter().flatten().chain(alone))
            .map(|(job, _)| job)
            .filter(|job| !job.is_finished())
    }

    fn covered<'a>(
        &'a self,
        reference: &'a JobRef,
        ids: impl Iterator<Item = JobId>,
    ) -> impl Iterator<Item = (&'a Job, Coverage)> {
        ids.filter_map(|id| self.get(id))
            .map(|job| (job, reference.covers(job)))
            .filter(|(_, coverage)| *coverage != Coverage::Nothing)
    }

    /// How many of a waiting record's tasks its array's throttle lets start now.
    pub fn startable_tasks(&self, job: &Job) -> u32 {
        job.array.as_ref().map_or(1, |part| part.tasks.len()).min(self.throttle_room(job))
    }

    pub fn throttle_room(&self, job: &Job) -> u32 {
        let Some(part) = &job.array else { return u32::MAX };
        let started = self.array(part.array).map_or(0, |array| array.started.len());
        part.throttle.map_or(u32::MAX, |throttle| throttle.saturating_sub(started as u32))
    }

    pub fn last_id(&self) -> JobId {
        self.last_id
    }

    pub fn next_id(&self) -> JobId {
        JobId(self.last_id.0 + 1)
    }

    pub fn insert(&mut self, mut job: Job) {
        // Jobs submitted in a loop, and an array's tasks out of the store, come with a copy each.
        if let Some((_, previous)) = self.jobs.last_key_value() {
            share(&mut job.spec, &previous.spec);
            share(&mut job.owner, &previous.owner);
        }
        job.priority = self.books.priority(&job);
        self.books.count(&job, true);
        self.last_id = self.last_id.max(job.id);
        self.indexes.set(&job, true);
        self.changed.insert(job.id);
        self.jobs.insert(job.id, Box::new(job));
    }

    pub fn edit(&mut self, id: JobId, change: impl FnOnce(&mut Job)) {
        if let Some(job) = self.jobs.get_mut(&id) {
            self.indexes.set(job, false);
            self.books.count(job, false);
            let was_unfinished = !job.is_finished();
            change(job);
            job.priority = self.books.priority(job);
            if was_unfinished && job.is_finished() && job.run().is_some() {
                self.books.charge(job);
            }
            self.books.count(job, true);
            self.indexes.set(job, true);
            self.changed.insert(id);
        }
    }

    /// Shows every job to books that have just been reopened.
    pub fn recount(&mut self) {
        for job in self.jobs.values_mut() {
            self.books.count(job, true);
            if job.eligible.is_none() {
                job.priority = self.books.priority(job);
            }
        }
    }

    /// Gives the queue the priorities of the last review, which are not worth storing. Returns
    /// whether its order has changed.
    pub fn rank_again(&mut self) -> bool {
        let mut keys = Vec::with_capacity(self.indexes.queue.len());
        for key in &self.indexes.queue {
            if let Some(job) = self.jobs.get_mut(&key.id) {
                job.priority = self.books.priority(job);
                keys.push(QueueKey::of(job));
            }
        }
        let is_reordered = !keys.is_sorted();
        self.indexes.queue = keys.into_iter().collect();
        is_reordered
    }

    /// Gives these tasks a record and an id of their own, unless they are all that the record has.
    pub fn split(&mut self, id: JobId, tasks: IndexSet) -> JobId {
        let Some(part) = self[id].array.as_ref().filter(|part| part.tasks.len() > tasks.len())
        else {
            return id;
        };
        let rest = part.tasks.difference(&tasks);
        let mut split = Job { id: self.next_id(), ..self[id].clone() };
        let set_tasks = |job: &mut Job, tasks| job.array.as_mut().map(|part| part.tasks = tasks);
        set_tasks(&mut split, tasks);
        self.edit(id, |job| _ = set_tasks(job, rest));
        self.insert(split);
        self.last_id
    }

    /// Keeps the record as it is for the store, and turns it into the next attempt.
    pub fn supersede(&mut self, id: JobId, change: impl FnOnce(&mut Job)) {
        self.departed.push(self[id].clone());
        self.edit(id, |job| {
            job.attempt += 1;
            change(job);
        });
    }

    /// Returns the job's family if this was its last record.
    pub fn forget(&mut self, id: JobId) -> Option<JobId> {
        let job = self.jobs.remove(&id)?;
        self.indexes.set(&job, false);
        let family = job.family();
        if self.changed.remove(&id) {
            self.departed.push(*job);
        }
        if self.array(family).is_some_and(|array| array.members().next().is_some()) {
            return None;
        }
        self.indexes.arrays.remove(&family);
        Some(family)
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.indexes.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub fn due(&self, now: Timestamp) -> Option<JobId> {
        self.indexes.deadlines.first().filter(|(deadline, _)| *deadline <= now).map(|&(_, id)| id)
    }

    /// Sets the job's alarm aside until it is next edited or [`Self::rearm`] is called.
    pub fn snooze(&mut self, id: JobId) {
        timers::next(&self[id]).map(|deadline| self.indexes.deadlines.remove(&(deadline, id)));
    }

    pub fn rearm(&mut self, id: JobId) {
        self.indexes.deadlines.extend(timers::next(&self[id]).map(|deadline| (deadline, id)));
    }

    pub fn longest_finished(&self) -> Option<(Timestamp, JobId)> {
        self.indexes.finished.first().copied()
    }

    pub fn changed(&self) -> impl Iterator<Item = JobId> {
        self.changed.iter().copied()
    }

    pub fn take_changed(&mut self) -> Vec<Job> {
        let mut jobs = std::mem::take(&mut self.departed);
        jobs.extend(std::mem::take(&mut self.changed).into_iter().map(|id| self[id].clone()));
        jobs
    }
}

fn share<T: Eq>(own: &mut Shared<T>, other: &Shared<T>) {
    if own == other {
        own.clone_from(other);
    }
}
