//! From jobs' records to their changes of state, each told once and in order.
//!
//! A record says when its attempt was submitted, started and ended. So a state that lasted less than
//! one commit is still told, and so is one that was entered during a gap in the feed.

use std::collections::HashMap;

use drover_model::{Job, JobId, StateCode, Timestamp};

/// An ended job is remembered for this long after the latest change, which no record that comes
/// out of order is behind.
const REMEMBERED_SECONDS: u64 = 600;

pub struct Transitions {
    /// What happened earlier is not news.
    since: Timestamp,
    told: HashMap<JobId, Told>,
    forgotten_before: Timestamp,
}

#[derive(Clone, Copy)]
struct Told {
    attempt: u32,
    state: StateCode,
    suspended_millis: u64,
    heard: Timestamp,
}

pub struct Transition {
    pub at: Timestamp,
    pub state: StateCode,
    pub previous: Option<StateCode>,
}

const ENDED: u8 = 3;

/// An attempt never goes back to an earlier phase.
fn phase(state: StateCode) -> u8 {
    match state {
        StateCode::Pending => 0,
        StateCode::Running | StateCode::Suspended => 1,
        StateCode::Completing => 2,
        _ => ENDED,
    }
}

/// The states that the record shows its attempt to have entered.
fn course(job: &Job) -> Vec<(Timestamp, StateCode)> {
    let mut course = vec![(job.submitted, StateCode::Pending)];
    if let Some(run) = job.run() {
        course.push((run.started, StateCode::Running));
        course.extend(run.suspended_since.map(|since| (since, StateCode::Suspended)));
        course
            .extend(job.ending().map(|ending| (ending.at.max(run.started), StateCode::Completing)));
    }
    let latest = course.last().map_or(job.submitted, |&(at, _)| at);
    let ending = job.ending().filter(|_| job.is_finished());
    course.extend(ending.map(|ending| (ending.at.max(latest), job.code())));
    course
}

impl Transitions {
    /// `started` are the jobs that hold nodes, whose ends may be dated before `since`.
    pub fn since(since: Timestamp, started: &[Job]) -> Self {
        let mut own = Self { since, told: HashMap::new(), forgotten_before: since };
        own.told = started.iter().filter_map(|job| Some((job.id, own.presumed(job)?))).collect();
        own
    }

    /// How a job that has not been heard of stood at the beginning.
    fn presumed(&self, job: &Job) -> Option<Told> {
        // An array is announced once, and not again as each task gets a record.
        let is_split = job.id != job.family() && job.attempt == 0;
        let earlier = course(job).into_iter().rfind(|&(at, _)| at < self.since);
        let state = earlier.map(|(_, state)| state).or(is_split.then_some(StateCode::Pending))?;
        Some(Told { attempt: job.attempt, state, suspended_millis: 0, heard: self.since })
    }

    /// What is new in a record, which was as it is at `heard`.
    pub fn news(&mut self, job: &Job, heard: Timestamp) -> Vec<Transition> {
        let known = self.told.get(&job.id).copied();
        let is_long_over = job.ending().is_some_and(|ending| ending.at < self.forgotten_before);
        if known.is_none() && job.is_finished() && is_long_over {
            return Vec::new();
        }
        let told = known.or_else(|| self.presumed(job));
        let suspended_millis = job.run().map_or(0, |run| run.suspended_millis);
        let now = Told { attempt: job.attempt, state: job.code(), suspended_millis, heard };
        let progress = |told: Told| (told.attempt, phase(told.state), told.suspended_millis);
        if told.is_some_and(|told| progress(now) < progress(told)) {
            return Vec::new();
        }
        let mut previous = told.map(|told| told.state);
        let reached = told.filter(|told| told.attempt == job.attempt).map(|told| told.state);
        let mut entered = course(job);
        entered.retain(|&(_, state)| match (reached, state) {
            (Some(StateCode::Running), StateCode::Suspended) | (None, _) => true,
            (Some(reached), _) => phase(state) > phase(reached),
        });
        if (reached, now.state) == (Some(StateCode::Suspended), StateCode::Running) {
            entered.push((heard, StateCode::Running));
        }
        if known.is_some() || !entered.is_empty() {
            self.told.insert(job.id, now);
        }
        let step = |(at, state)| Transition { at, state, previous: previous.replace(state) };
        entered.into_iter().map(step).collect()
    }

    /// The jobs that held nodes when they were last heard of.
    pub fn started(&self) -> impl Iterator<Item = JobId> {
        let has_nodes = |told: &Told| (1..ENDED).contains(&phase(told.state));
        self.told.iter().filter(move |(_, told)| has_nodes(told)).map(|(&id, _)| id)
    }

    /// Everything before `until` has been told.
    pub fn forget_ended(&mut self, until: Timestamp) {
        if until.seconds_since(self.forgotten_before) > 2 * REMEMBERED_SECONDS {
            let horizon = until.minus_seconds(REMEMBERED_SECONDS);
            self.told.retain(|_, told| phase(told.state) < ENDED || told.heard >= horizon);
            self.forgotten_before = horizon;
        }
    }
}
