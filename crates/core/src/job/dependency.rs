//! Whether a waiting job may join the queue: its hold, its begin time and its dependency.
//!
//! A condition's progress is settled the moment that the job it names starts or finishes, and is
//! stored with the waiting job, so it does not matter when that other job is forgotten.

use std::collections::BTreeSet;

use drover_model::{
    Condition, Coverage, Dependency, DependencyEvent, Exit, IndexSet, Job, JobId, JobRef, JobState,
    MailEvent, Outcome, Progress, Refusal, RefusalKind,
};

use super::index::Namesake;
use crate::Cluster;

#[derive(PartialEq, Eq)]
pub enum Verdict {
    Holds,
    Open,
    Never,
}

pub fn verdict(dependency: &Dependency, progress: &[Progress]) -> Verdict {
    let count = |wanted| progress.iter().filter(|&&progress| progress == wanted).count();
    let (fulfilled, never) = (count(Progress::Fulfilled), count(Progress::Never));
    if fulfilled == progress.len() || (dependency.any && fulfilled > 0) {
        Verdict::Holds
    } else if never == progress.len() || (!dependency.any && never > 0) {
        Verdict::Never
    } else {
        Verdict::Open
    }
}

pub fn is_open(progress: Progress) -> bool {
    matches!(progress, Progress::Unfulfilled | Progress::FailureSeen)
}

fn succeeded(job: &Job) -> Option<bool> {
    job.ending().filter(|_| job.is_finished()).map(|ending| ending.outcome == Outcome::Completed)
}

fn set_progress(job: &mut Job, position: usize, value: Progress) {
    if let JobState::Pending(waiting) = &mut job.state
        && let Some(progress) = waiting.progress.get_mut(position)
    {
        *progress = value;
    }
}

impl Cluster {
    /// Refuses a dependency on a job that never existed.
    pub(crate) fn initial_progress(
        &self,
        dependency: &Dependency,
        past: &[Job],
    ) -> Result<Vec<Progress>, Refusal> {
        let progress_of = |condition: &Condition| {
            let Condition::On { job: target, event } = condition else {
                return Ok(Progress::Unfulfilled);
            };
            let known = self.known_records(target, past);
            if known.is_empty() {
                return Err(RefusalKind::InvalidDependency.because(format!(
                    "there has never been a job {target}; check the id with sacct"
                )));
            }
            // Matching tasks are paired up once the job has records to split.
            Ok(match event {
                DependencyEvent::CorrespondingSucceeded => Progress::Unfulfilled,
                _ => self.advance(Progress::Unfulfilled, target, *event, &known),
            })
        };
        dependency.conditions.iter().map(progress_of).collect()
    }

    fn known_records<'a>(&'a self, target: &'a JobRef, past: &'a [Job]) -> Vec<&'a Job> {
        let forgotten = past.iter().filter(|job| {
            self.jobs.get(job.id).is_none() && target.covers(job) != Coverage::Nothing
        });
        self.jobs.named(target).map(|(job, _)| job).chain(forgotten).collect()
    }

    /// The progress of an open condition, given news of some of the records that it names.
    fn advance(
        &self,
        progress: Progress,
        target: &JobRef,
        event: DependencyEvent,
        news: &[&Job],
    ) -> Progress {
        let failure = progress == Progress::FailureSeen
            || news.iter().any(|job| succeeded(job) == Some(false));
        let all_finished = || self.jobs.named_unfinished(target).next().is_none();
        match event {
            DependencyEvent::Started { .. }
                if self.jobs.named_unfinished(target).any(|job| job.waiting().is_some()) =>
            {
                progress
            }
            DependencyEvent::Started { delay } => {
                let began = |job: &&Job| {
                    job.run().map(|run| run.started).or(job.ending().map(|ending| ending.at))
                };
                Progress::FulfilledAt(
                    news.iter().filter_map(began).max().unwrap_or(self.now).plus_seconds(delay),
                )
            }
            DependencyEvent::Succeeded | DependencyEvent::CorrespondingSucceeded if failure => {
                Progress::Never
            }
            DependencyEvent::Failed if !failure && all_finished() => Progress::Never,
            _ if all_finished() => Progress::Fulfilled,
            DependencyEvent::Failed if failure => Progress::FailureSeen,
            _ => progress,
        }
    }

    /// For a job that is not yet in the table.
    pub(crate) fn dependency_holds(&self, job: &Job) -> bool {
        let settle = |(condition, &progress): (&Condition, &Progress)| {
            self.as_of_now(job, condition, progress)
        };
        let progress = job.waiting().map_or(&[][..], |waiting| &waiting.progress);
        let progress: Vec<_> =
            job.spec.dependency.conditions.iter().zip(progress).map(settle).collect();
        verdict(&job.spec.dependency, &progress) == Verdict::Holds
    }

    fn as_of_now(&self, job: &Job, condition: &Condition, progress: Progress) -> Progress {
        match (condition, progress) {
            (_, Progress::FulfilledAt(at)) if at <= self.now => Progress::Fulfilled,
            (Condition::Singleton, Progress::Unfulfilled) if !self.has_namesake_ahead(job) => {
                Progress::Fulfilled
            }
            _ => progress,
        }
    }

    fn namesakes(&self, job: &Job) -> impl Iterator<Item = &Namesake> {
        let owner_and_name = Namesake::of(job).owner_and_name;
        let first = Namesake { owner_and_name, ..Namesake::default() };
        self.jobs
            .indexes()
            .namesakes
            .range(first..)
            .take_while(move |other| other.owner_and_name == owner_and_name)
    }

    fn has_namesake_ahead(&self, job: &Job) -> bool {
        self.namesakes(job)
            .find(|other| other.family != job.family())
            .is_some_and(|other| !other.pending || other.family < job.family())
    }

    /// Takes a new or replaced dependency into account.
    pub(crate) fn apply_dependency(&mut self, id: JobId, past: &[Job]) {
        let spec = self.jobs[id].spec.clone();
        let mut records = vec![id];
        for (position, condition) in spec.dependency.conditions.iter().enumerate() {
            if let Condition::On { job: target, event: DependencyEvent::CorrespondingSucceeded } =
                condition
            {
                let known: Vec<Job> =
                    self.known_records(target, past).into_iter().cloned().collect();
                let known: Vec<&Job> = known.iter().collect();
                records = records
                    .into_iter()
                    .flat_map(|record| self.pair_tasks(record, position, target, &known))
                    .collect();
            }
        }
        for record in records {
            self.reconsider_after_news(record, Verdict::Open);
        }
    }

    /// Settles `aftercorr` for the tasks whose counterparts in `news` have finished. Returns the
    /// records that the waiting one has become.
    fn pair_tasks(
        &mut self,
        id: JobId,
        position: usize,
        target: &JobRef,
        news: &[&Job],
    ) -> Vec<JobId> {
        let mut records = vec![id];
        let are_arrays =
            self.jobs[id].array.is_some() && news.iter().all(|job| job.array.is_some());
        for (success, progress) in [(true, Progress::Fulfilled), (false, Progress::Never)] {
            let Some(own) = self.jobs[id].array.as_ref().filter(|_| are_arrays) else { break };
            let finished = news
                .iter()
                .filter(|job| succeeded(job) == Some(success))
                .filter_map(|job| job.array.as_ref());
            let paired: IndexSet = finished
                .flat_map(|part| part.tasks.iter())
                .filter(|&task| own.tasks.contains(task))
                .collect();
            if !paired.is_empty() {
                let record = self.jobs.split(id, paired);
                self.jobs.edit(record, |job| set_progress(job, position, progress));
                if record == id {
                    return records;
                }
                records.push(record);
            }
        }
        // A task with no counterpart waits for the whole array, whatever becomes of it.
        let unpaired_news = if are_arrays { &[][..] } else { news };
        let progress =
            self.advance(Progress::Unfulfilled, target, DependencyEvent::Succeeded, unpaired_news);
        if progress != Progress::Unfulfilled {
            self.jobs.edit(id, |job| set_progress(job, position, progress));
        }
        records
    }

    /// Passes on that a job has started or finished.
    pub(crate) fn inform_dependents(&mut self, id: JobId) {
        // Cancelling a dependent informs its own dependents. A list keeps a long chain off the stack.
        self.news.push_back(id);
        if self.news.len() > 1 {
            return;
        }
        while let Some(&id) = self.news.front() {
            for dependent in self.dependents_of(&self.jobs[id]) {
                self.inform(dependent, id);
            }
            if self.jobs[id].is_finished() {
                let finished = self.jobs[id].clone();
                self.release_singletons(&finished);
            }
            self.news.pop_front();
        }
    }

    fn dependents_of(&self, job: &Job) -> BTreeSet<JobId> {
        let dependents = &self.jobs.indexes().dependents;
        let waiting_for =
            |id, first, last| dependents.range((id, first, JobId(0))..=(id, last, JobId(u64::MAX)));
        let tasks = job
            .array
            .iter()
            .flat_map(|part| waiting_for(part.array, part.tasks.first(), part.tasks.last()));
        waiting_for(job.id, None, None)
            .chain(waiting_for(job.family(), None, None))
            .chain(tasks)
            .map(|&(_, _, dependent)| dependent)
            .collect()
    }

    fn inform(&mut self, dependent: JobId, about: JobId) {
        let (spec, news) = (self.jobs[dependent].spec.clone(), self.jobs[about].clone());
        let Some(waiting) = self.jobs[dependent].waiting() else { return };
        let before = verdict(&spec.dependency, &waiting.progress);
        let progress = waiting.progress.clone();
        let mut records = vec![dependent];
        for (position, (condition, progress)) in
            spec.dependency.conditions.iter().zip(progress).enumerate()
        {
            let Condition::On { job: target, event } = condition else { continue };
            if !is_open(progress) || target.covers(&news) == Coverage::Nothing {
                continue;
            }
            if *event == DependencyEvent::CorrespondingSucceeded {
                records = records
                    .into_iter()
                    .flat_map(|record| self.pair_tasks(record, position, target, &[&news]))
                    .collect();
            } else if let advanced = self.advance(progress, target, *event, &[&news])
                && advanced != progress
            {
                for &record in &records {
                    self.jobs.edit(record, |job| set_progress(job, position, advanced));
                }
            }
        }
        for record in records {
            self.reconsider_after_news(
                record,
                if before == Verdict::Never { Verdict::Never } else { Verdict::Open },
            );
        }
    }

    /// `former` is a job that no longer stands in the way of its namesakes.
    pub(crate) fn release_singletons(&mut self, former: &Job) {
        let first = self.namesakes(former).next().map(|namesake| namesake.family);
        let candidates = first.map(JobRef::from).map_or(Vec::new(), |family| {
            let is_singleton =
                |job: &&Job| job.spec.dependency.conditions.contains(&Condition::Singleton);
            let waiting =
                self.jobs.named_unfinished(&family).take_while(|job| job.waiting().is_some());
            waiting.filter(is_singleton).map(|job| job.id).collect()
        });
        for id in candidates {
            self.reconsider(id);
        }
    }

    fn reconsider_after_news(&mut self, id: JobId, before: Verdict) {
        self.reconsider(id);
        let job = &self.jobs[id];
        if before != Verdict::Never
            && job.waiting().is_some_and(|waiting| {
                verdict(&job.spec.dependency, &waiting.progress) == Verdict::Never
            })
        {
            let cancel = job.spec.cancel_if_dependency_fails
                || job.spec.kind != drover_model::JobKind::Batch;
            self.mail(id, MailEvent::InvalidDependency);
            if cancel {
                self.end(id, Outcome::DependencyFailed, Exit::SUCCESS, None);
            }
        }
    }

    /// Puts a waiting job in the queue or takes it out, as things stand now.
    pub(crate) fn reconsider(&mut self, id: JobId) {
        let job = &self.jobs[id];
        let Some(before) = job.waiting() else { return };
        let mut waiting = before.clone();
        waiting.not_before = waiting.not_before.filter(|&at| at > self.now);
        for (condition, progress) in
            job.spec.dependency.conditions.iter().zip(&mut waiting.progress)
        {
            *progress = self.as_of_now(job, condition, *progress);
        }
        let is_free = waiting.hold.is_none()
            && waiting.not_before.is_none()
            && verdict(&job.spec.dependency, &waiting.progress) == Verdict::Holds;
        let eligible = is_free.then(|| job.eligible.unwrap_or(self.now));
        let changes_queue = eligible != job.eligible;
        if !changes_queue && waiting == *before {
            return;
        }
        self.jobs.edit(id, |job| {
            job.eligible = eligible;
            job.state = JobState::Pending(waiting);
        });
        if changes_queue {
            self.note_queue_change(id);
        }
    }

    /// Whether `dependency` would make the job wait, directly or not, for itself.
    pub(crate) fn is_circular(&self, job: &Job, dependency: &Dependency) -> bool {
        let mut seen = BTreeSet::new();
        let mut to_visit = vec![dependency];
        while let Some(dependency) = to_visit.pop() {
            for condition in &dependency.conditions {
                let Condition::On { job: target, .. } = condition else { continue };
                for other in
                    self.jobs.named_unfinished(target).filter(|other| other.waiting().is_some())
                {
                    if other.id == job.id {
                        return true;
                    } else if seen.insert(other.id) {
                        to_visit.push(&other.spec.dependency);
                    }
                }
            }
        }
        false
    }
}
