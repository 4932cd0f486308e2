//! Commands that stay connected to hear of a job or step: `srun`, `salloc`, `sbatch --wait`.
//!
//! A follower owns what it follows. If it hangs up, that is cancelled at once. If only the way to
//! it is lost, as when a daemon restarts, it has some minutes to come back.

use std::collections::{BTreeMap, HashMap};

use drover_core::{Cluster, Outbox};
use drover_model::{
    Ending, Exit, Job, JobId, JobKind, JobRef, Refusal, RunId, StateCode, Step, StepId, StepKey,
    TimeLimit, Timestamp,
};
use drover_wire::call::{Follow, Reply};

use crate::agents::LinkId;
use crate::calls::{Session, SessionKey};
use crate::engine::Engine;
use crate::queries::never_existed;
use crate::store_errors::unreadable;

const OWNER_GRACE_SECONDS: u64 = 300;

type Target = (RunId, Option<StepId>);

#[derive(Default)]
pub struct Followers {
    by_target: BTreeMap<Target, Vec<Follower>>,
    /// Those that want only to know when a job or array is over.
    waiters: HashMap<JobId, Vec<Waiter>>,
    interest_of_session: HashMap<SessionKey, Interest>,
    /// What has lost its owner, and when it will be given up.
    ownerless: BTreeMap<Target, Timestamp>,
    next_deadline: Option<Timestamp>,
}

enum Interest {
    Follows(Target),
    WaitsFor(JobId),
}

struct Follower {
    session: Session,
    /// A step's follower hears of its job only when this changes.
    told: (StateCode, TimeLimit),
}

struct Waiter {
    session: Session,
    /// None gives the exit status.
    reply: Option<Reply>,
}

impl Followers {
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.next_deadline
    }

    fn await_owner(&mut self, target: Target, now: Timestamp) {
        if !self.by_target.contains_key(&target) {
            let deadline =
                *self.ownerless.entry(target).or_insert(now.plus_seconds(OWNER_GRACE_SECONDS));
            self.next_deadline =
                Some(self.next_deadline.map_or(deadline, |next| next.min(deadline)));
        }
    }

    /// Returns what the session followed, if nobody else follows that.
    fn remove(&mut self, key: SessionKey) -> Option<Target> {
        match self.interest_of_session.remove(&key)? {
            Interest::WaitsFor(job) => {
                self.waiters.get_mut(&job)?.retain(|waiter| waiter.session.key != key);
                None
            }
            Interest::Follows(target) => {
                let followers = self.by_target.get_mut(&target)?;
                followers.retain(|follower| follower.session.key != key);
                followers.is_empty().then(|| self.by_target.remove(&target)).map(|_| target)
            }
        }
    }

    fn finish(&mut self, target: Target, reply: impl Fn() -> Reply) {
        self.ownerless.remove(&target);
        for follower in self.by_target.remove(&target).into_iter().flatten() {
            self.interest_of_session.remove(&follower.session.key);
            follower.session.finish(reply());
        }
    }

    fn send(&self, target: Target, reply: impl Fn() -> Reply) {
        self.by_target
            .get(&target)
            .into_iter()
            .flatten()
            .for_each(|follower| follower.session.send(reply()));
    }
}

const ONE_STEP: StepId = StepId::Numbered(0);

impl Engine {
    /// Tells the follower how things stand, and keeps it if there is more to come.
    pub fn follow(&mut self, session: Session, Follow { run, step }: Follow) {
        let run = step.map_or(run, |step| self.present_key(StepKey { run, step }).run);
        let (job, step_record) = match self.records_followed(run, step) {
            Ok(records) => records,
            Err(refusal) => return session.finish(Reply::Refused(refusal)),
        };
        let told = (job.code(), job.time_limit);
        let is_over = if step.is_some() {
            step_record.as_ref().is_some_and(|step| step.ending.is_some())
        } else {
            job.is_finished()
        };
        let mut replies = vec![Reply::Job(Box::new(job))];
        replies.extend(step_record.map(|step| Reply::Step(Box::new(step))));
        if is_over && step.is_none() {
            replies.reverse();
        }
        let last = replies.pop_if(|_| is_over);
        replies.into_iter().for_each(|reply| session.send(reply));
        if let Some(last) = last {
            session.finish(last);
        } else if self.is_linked(session.key) {
            self.followers.ownerless.remove(&(run, step));
            self.followers.interest_of_session.insert(session.key, Interest::Follows((run, step)));
            self.followers
                .by_target
                .entry((run, step))
                .or_default()
                .push(Follower { session, told });
        } else {
            self.followers.await_owner((run, step), self.now);
        }
    }

    fn records_followed(
        &self,
        run: RunId,
        step: Option<StepId>,
    ) -> Result<(Job, Option<Step>), Refusal> {
        let job = self.find_attempt(run)?;
        let step = match step {
            Some(step) => Some(self.find_step(StepKey { run, step })?),
            None if job.spec.kind == JobKind::OneStep
                && job.run().is_some_and(|run| run.steps_started > 0) =>
            {
                Some(self.find_step(StepKey { run, step: ONE_STEP })?)
            }
            None => None,
        };
        Ok((job, step))
    }

    pub fn reply_once_finished(&mut self, session: Session, job: JobId, reply: Option<Reply>) {
        if !self.cluster.has_unfinished(&job.into()) {
            return session.finish_with(reply.map_or_else(|| self.worst_status(job), Ok));
        }
        self.followers.interest_of_session.insert(session.key, Interest::WaitsFor(job));
        self.followers.waiters.entry(job).or_default().push(Waiter { session, reply });
    }

    fn worst_status(&self, job: JobId) -> Result<Reply, Refusal> {
        let mut worst = None;
        let note = |job: Job| {
            // As in Slurm, death by a signal counts as 1.
            let status = |ending: &Ending| {
                if matches!(ending.exit, Exit::Signal(_)) { 1 } else { ending.status() }
            };
            worst = worst.max(job.ending().map(status));
            true
        };
        self.store.visit_named(&JobRef::from(job), note).map_err(unreadable)?;
        worst.map(|status| Reply::Ended { status }).ok_or_else(|| never_existed(&job.into()))
    }

    /// A job's end is the last thing that its follower hears, so it comes after the steps.
    pub fn tell_followers(&mut self, outbox: &Outbox) {
        for job in &outbox.jobs {
            let (run, state) = (job.run_id(), (job.code(), job.time_limit));
            let of_run = self
                .followers
                .by_target
                .range_mut((run, None)..=(run, Some(StepId::Numbered(u32::MAX))));
            for (&(_, step), followers) in of_run {
                for follower in followers.iter_mut().filter(|follower| {
                    if step.is_some() { follower.told != state } else { !job.is_finished() }
                }) {
                    follower.told = state;
                    follower
                        .session
                        .send(Reply::Job(Box::new(self.cluster.with_reason(job.clone()))));
                }
            }
        }
        for step in &outbox.steps {
            // A restored step's owner has yet to come back, and may have been killed before the save.
            if step.key.step != StepId::Batch && self.is_being_restored(step.key.run) {
                self.followers.await_owner((step.key.run, Some(step.key.step)), self.now);
            }
            let (run, reply) = (step.key.run, || Reply::Step(Box::new(step.clone())));
            let is_news =
                step.ending.is_some() || step.parts.iter().all(|part| part.result.is_none());
            let job = self
                .cluster
                .attempt(run)
                .or_else(|| outbox.jobs.iter().find(|job| job.run_id() == run));
            if is_news
                && step.key.step == ONE_STEP
                && job.is_some_and(|job| job.spec.kind == JobKind::OneStep)
            {
                self.followers.send((run, None), reply);
            }
            if step.ending.is_some() {
                self.followers.finish((run, Some(step.key.step)), reply);
            }
        }
        for job in outbox.jobs.iter().filter(|job| job.is_finished()) {
            self.followers.finish((job.run_id(), None), || Reply::Job(Box::new(job.clone())));
            for id in [job.id, job.family()] {
                for waiter in self.followers.waiters.remove(&id).into_iter().flatten() {
                    self.followers.interest_of_session.remove(&waiter.session.key);
                    self.reply_once_finished(waiter.session, id, waiter.reply);
                }
            }
        }
    }

    pub fn follower_hung_up(&mut self, key: SessionKey) {
        if let Some(target) = self.followers.remove(key) {
            self.abandon(target);
        }
    }

    pub fn lose_followers(&mut self, link: LinkId) {
        let keys: Vec<SessionKey> = self
            .followers
            .interest_of_session
            .keys()
            .copied()
            .filter(|key| key.link == link)
            .collect();
        for key in keys {
            if let Some(target) = self.followers.remove(key) {
                self.followers.await_owner(target, self.now);
            }
        }
    }

    /// Starts the clock for everything that needs an owner and has none.
    pub fn await_owners(&mut self) {
        let jobs = self
            .cluster
            .jobs()
            .filter(|job| Cluster::needs_owner(job))
            .map(|job| (job.run_id(), None));
        let has_own_owner = |step: &&Step| match step.key.step {
            StepId::Batch => false,
            ONE_STEP => self
                .cluster
                .attempt(step.key.run)
                .is_some_and(|job| job.spec.kind != JobKind::OneStep),
            StepId::Numbered(_) | StepId::Transfer(_) => true,
        };
        let steps = self
            .cluster
            .steps()
            .filter(has_own_owner)
            .map(|step| (step.key.run, Some(step.key.step)));
        for target in jobs.chain(steps) {
            self.followers.await_owner(target, self.now);
        }
    }

    pub fn give_up_on_owners(&mut self) {
        if self.followers.next_deadline.is_none_or(|deadline| deadline > self.now) {
            return;
        }
        let overdue: Vec<_> =
            self.followers.ownerless.extract_if(.., |_, deadline| *deadline <= self.now).collect();
        self.followers.next_deadline = self.followers.ownerless.values().copied().min();
        for (target, _) in overdue {
            // An owner inside the job cannot come back while it is frozen or its agent is away.
            let is_cut_off = |job: &Job| {
                job.code() == StateCode::Suspended
                    || self.cluster.is_held_still(job.id)
                    || job.nodes().any(|node| !self.cluster.is_responding(node))
            };
            if self
                .cluster
                .attempt(target.0)
                .is_some_and(|job| !job.is_finished() && is_cut_off(job))
            {
                self.followers.await_owner(target, self.now);
            } else {
                self.abandon(target);
            }
        }
    }

    fn abandon(&mut self, (run, step): Target) {
        match step {
            None => self.cluster.abandon_job(run),
            Some(step) => self.cluster.abandon_step(StepKey { run, step }),
        }
    }
}
