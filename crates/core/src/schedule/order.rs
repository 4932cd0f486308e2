//! The order in which waiting jobs are considered.
//!
//! Standing and priority decide. In a congested queue, jobs that differ only in age are also
//! weighed by how long they are expected to run, because a short job loses more by a wait. That
//! is bounded twice over: by a day, and by half of the longest wait that any job has had.

use std::cmp::Reverse;
use std::collections::HashMap;

use drover_model::{Job, Outcome, SchedulingPolicy, Timestamp};

use super::Plan;
use super::standing::{Standing, Standings};
use crate::Cluster;

/// Until the first job has waited so long, the queue is kept strictly in order.
const CONGESTED_SECONDS: u64 = 300;
/// So many jobs at the front of the queue are weighed against each other.
pub const FRONT: usize = 1000;
/// A job counts as submitted later by so many times its expected run, up to a day.
const HANDICAP_FACTOR: u64 = 8;
const LONGEST_HANDICAP_SECONDS: u64 = 24 * 3600;
/// No shorter wait makes a job overdue.
const OVERDUE_SECONDS: u64 = 4 * 3600;

/// What the scheduler has seen since the controller started. It only ever orders jobs: what is
/// promised to a job rests on time limits alone.
#[derive(Default)]
pub struct Experience {
    /// Each user's latest two runs, in seconds.
    runs: HashMap<u32, [u64; 2]>,
    longest_wait: u64,
}

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub job: &'a Job,
    pub standing: Standing,
    /// Lower is tried first when filling in around the bookings.
    pub backfill_rank: (Reverse<u32>, u64),
    pub is_overdue: bool,
}

pub struct Queue<'a> {
    pub candidates: Box<dyn Iterator<Item = Candidate<'a>> + 'a>,
    pub is_congested: bool,
}

impl Experience {
    pub fn note_start(&mut self, job: &Job, now: Timestamp) {
        let waited = job.eligible.map_or(0, |since| now.seconds_since(since));
        self.longest_wait = self.longest_wait.max(waited);
    }

    pub fn note_end(&mut self, job: &Job, now: Timestamp) {
        let ran_its_course = job.ending().is_some_and(|ending| {
            matches!(ending.outcome, Outcome::Completed | Outcome::Failed | Outcome::TimedOut)
        });
        if ran_its_course && job.run().is_some() {
            let seconds = job.elapsed(now);
            let runs = self.runs.entry(job.owner.uid).or_insert([seconds; 2]);
            *runs = [runs[1], seconds];
        }
    }

    /// The geometric mean of the job's limit and of its owner's latest runs.
    fn expected_seconds(&self, job: &Job) -> u64 {
        let limit = job.time_limit.seconds().unwrap_or(u64::MAX).min(u32::MAX.into());
        let lately = self.runs.get(&job.owner.uid).map_or(limit, |runs| runs[0].midpoint(runs[1]));
        (limit * lately.clamp(1, limit.max(1))).isqrt()
    }
}

impl Cluster {
    /// A job whose partitions give it several standings occurs once for each.
    pub(super) fn queue<'a>(&'a self, standings: &Standings<'_>, last: &Plan) -> Queue<'a> {
        let jobs = &self.jobs;
        let waiting = jobs.indexes().queue.iter().map(|key| &jobs[key.id]);
        let mut waiting = waiting.filter(|job| jobs.startable_tasks(job) > 0).peekable();
        let is_congested = waiting.peek().is_some_and(|first| self.is_congested(first, last));
        let candidate = |job, standing| Candidate {
            job,
            standing,
            backfill_rank: (Reverse(0), 0),
            is_overdue: false,
        };
        let mut candidates: Box<dyn Iterator<Item = Candidate<'a>>> = if standings.differ() {
            let in_each = |job| standings.of(job).into_iter().map(move |own| candidate(job, own));
            let mut all: Vec<_> = waiting.flat_map(in_each).collect();
            all.sort_by_key(|candidate| Reverse(candidate.standing));
            Box::new(all.into_iter())
        } else {
            let standing = standings.common();
            Box::new(waiting.map(move |job| candidate(job, standing)))
        };
        if is_congested {
            let mut front: Vec<_> = candidates.by_ref().take(FRONT).collect();
            self.favour_short_jobs(&mut front, last);
            candidates = Box::new(front.into_iter().chain(candidates));
        }
        Queue { candidates, is_congested }
    }

    fn is_congested(&self, first: &Job, last: &Plan) -> bool {
        let has_waited = |since| self.now.seconds_since(since) >= CONGESTED_SECONDS;
        // Going back to strict order must not cost a job its booking.
        let is_passed_over = || {
            let waits = |&id: &_| self.jobs.get(id).is_some_and(|job| job.waiting().is_some());
            last.reserved.get(&first.id) != Some(&0) && last.reserved.keys().any(waits)
        };
        self.settings.scheduling.policy == SchedulingPolicy::Backfill
            && (first.eligible.is_some_and(has_waited) || (last.is_congested && is_passed_over()))
    }

    fn favour_short_jobs(&self, front: &mut [Candidate<'_>], last: &Plan) {
        let experience = &self.scheduler.experience;
        let overdue = (experience.longest_wait / 2).max(OVERDUE_SECONDS);
        let merit = |job: &Job| Reverse(job.priority.saturating_sub(self.age_points(job)));
        let mut merits: Vec<_> = front.iter().map(|own| (merit(own.job), *own)).collect();
        let are_peers = |left: &(_, Candidate<'_>), right: &(_, Candidate<'_>)| {
            (left.0, left.1.standing) == (right.0, right.1.standing)
        };
        let mut places = front.iter_mut();
        for peers in merits.chunk_by_mut(are_peers) {
            let mut since = self.now;
            let mut weighed = Vec::with_capacity(peers.len());
            for (merit, candidate) in peers.iter_mut().rev() {
                let job = candidate.job;
                // A job that was requeued or held has kept its place, and so its age.
                since = since.min(job.eligible.unwrap_or(self.now));
                let expected = experience.expected_seconds(job);
                let is_overdue = self.now.seconds_since(since) > overdue;
                let (handicap, area) = match is_overdue {
                    true => (0, 0),
                    false => (expected * HANDICAP_FACTOR, expected * u64::from(job.needs.cpus)),
                };
                (candidate.backfill_rank, candidate.is_overdue) = ((*merit, area), is_overdue);
                let due = since.plus_seconds(handicap.min(LONGEST_HANDICAP_SECONDS));
                let turn = last.reserved.get(&job.id).copied().unwrap_or(usize::MAX);
                weighed.push(((turn, !is_overdue, due), *candidate));
            }
            weighed.reverse();
            weighed.sort_by_key(|&(key, _)| key);
            weighed.into_iter().zip(&mut places).for_each(|((_, own), place)| *place = own);
        }
    }
}
