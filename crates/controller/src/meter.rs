//! Counting the controller's own work. Nothing here is stored, or has any effect on a job.

use std::collections::BTreeMap;
use std::time::Instant;

use drover_core::{Caller, Outbox};
use drover_model::{EventKind, Job, Refusal, StateCode, Timestamp, User};
use drover_wire::call::{Call, Reply, Request};
use drover_wire::statistics::{Cost, Statistics, StatisticsRequest, Tally};

use crate::calls::{Query, Session};
use crate::engine::Engine;

/// Later users' calls are counted by kind alone.
const MOST_CALLERS: usize = 10_000;

/// `sdiag --reset` leaves alone what Prometheus is told.
pub struct Meter {
    since_start: Tally,
    since_reset: Tally,
}

impl Meter {
    pub fn starting_at(now: Timestamp) -> Self {
        let tally = Tally { since: now, ..Tally::default() };
        Self { since_start: tally.clone(), since_reset: tally }
    }

    fn count(&mut self, add: impl Fn(&mut Tally)) {
        add(&mut self.since_start);
        add(&mut self.since_reset);
    }

    fn charge(&mut self, (number, name): (u32, &str), uid: u32, cost: Cost) {
        self.count(|tally| {
            tally.calls.entry(number).or_insert_with(|| (name.into(), Cost::default())).1.add(cost);
            if tally.callers.len() < MOST_CALLERS || tally.callers.contains_key(&uid) {
                tally.callers.entry(uid).or_default().add(cost);
            }
        });
    }
}

fn micros_since(began: Instant) -> u64 {
    began.elapsed().as_micros().try_into().unwrap_or(u64::MAX)
}

fn tasks_of(job: &Job) -> u64 {
    job.array.as_ref().map_or(1, |part| part.tasks.len().into())
}

/// Requests, in the groups that an administrator wants to tell apart.
fn kind_of(request: &Request) -> (u32, &'static str) {
    match request {
        Request::Submit(_) | Request::TestSubmit(_) => (1, "SUBMIT"),
        Request::StartStep(_) | Request::Route(_) => (2, "STEP"),
        Request::Follow(_) | Request::Wait(_) | Request::Release { .. } => (3, "FOLLOW"),
        Request::Act { .. } => (4, "CHANGE_JOBS"),
        Request::List(listing) if listing.history.is_some() => (5, "HISTORY"),
        Request::List(_) | Request::Priorities(_) | Request::Script(_) => (6, "QUEUE"),
        Request::Cluster | Request::Switch => (7, "NODES"),
        Request::Explain(_) | Request::Estimates => (8, "FORECAST"),
        Request::Sample { .. } | Request::RefreshTraffic(_) | Request::Traffic { .. } => {
            (9, "USAGE")
        }
        Request::Checkpoint(_) | Request::WatchCheckpoints { .. } => (10, "CHECKPOINT"),
        Request::Accounts { .. } | Request::ChangeAccounts(_) => (11, "ACCOUNTS"),
        Request::Task(_) => (12, "TASK_MANAGER"),
        Request::Statistics(_) => (13, "STATISTICS"),
        Request::Token(_) => (14, "TOKEN"),
        Request::Watch(_) => (15, "WATCH"),
        _ => (0, "OTHER"),
    }
}

impl Engine {
    pub fn call(&mut self, session: Session, user: User, call: Call) {
        let (kind, uid, began) = (kind_of(&call.request), user.uid, Instant::now());
        self.dispatch(session, user, call);
        self.meter.charge(kind, uid, Cost { count: 1, micros: micros_since(began) });
    }

    /// The call was counted when it arrived.
    pub fn answer_timed(&mut self, query: Query) {
        let (kind, uid, began) = (kind_of(&query.request), query.caller.uid, Instant::now());
        self.answer_query(query);
        self.meter.charge(kind, uid, Cost { count: 0, micros: micros_since(began) });
    }

    pub fn settle_timed(&mut self, shares: usize) {
        let began = Instant::now();
        self.cluster.settle_up_to(shares);
        let (work, micros) = (self.cluster.take_scheduler_work(), micros_since(began));
        self.meter.count(|tally| {
            tally.queue_length = work.queue_length;
            if work.depth > 0 {
                tally.cycles.observe(micros);
                tally.depth += work.depth;
                tally.backfilled += work.backfilled;
            }
        });
    }

    /// Only what has been stored counts.
    pub fn count_commit(&mut self, outbox: &Outbox, began: Instant) {
        if outbox.jobs.len() + outbox.steps.len() + outbox.nodes.len() > 0 {
            let micros = micros_since(began);
            self.meter.count(|tally| tally.commits.observe(micros));
        }
        for event in &outbox.events {
            let job = || self.cluster.attempt(event.run);
            match &event.kind {
                EventKind::Submitted => {
                    // Some of its tasks may have been split off already.
                    let whole = job().and_then(|job| Some(job.array.as_ref()?.extent.count));
                    self.meter.count(|tally| tally.submitted += u64::from(whole.unwrap_or(1)));
                }
                EventKind::Started => {
                    let eligible = job().and_then(|job| job.eligible);
                    let waited = eligible.map_or(0, |since| event.at.millis_since(since));
                    self.meter.count(|tally| {
                        tally.started += 1;
                        tally.waits.observe(waited.saturating_mul(1000));
                    });
                }
                EventKind::Ended(outcome) => {
                    let tasks = job().map_or(1, tasks_of);
                    self.meter.count(|tally| tally.add_ended(outcome.code(), tasks));
                }
                EventKind::Saved { .. } => self.meter.count(|tally| tally.saves += 1),
                EventKind::SaveFailed { .. } => self.meter.count(|tally| tally.failed_saves += 1),
                _ => {}
            }
        }
    }

    pub fn statistics(
        &mut self,
        caller: Caller,
        request: StatisticsRequest,
    ) -> Result<Reply, Refusal> {
        let tally = match request {
            StatisticsRequest::SinceStart => self.meter.since_start.clone(),
            StatisticsRequest::SinceReset => self.meter.since_reset.clone(),
            StatisticsRequest::Reset => {
                caller.may_administer("reset the statistics")?;
                self.meter.since_reset = Tally { since: self.now, ..Tally::default() };
                return Ok(Reply::Done);
            }
        };
        let mut queues = BTreeMap::<(&str, &str), (StateCode, u64)>::new();
        for job in self.cluster.jobs().filter(|job| !job.is_finished()) {
            let (partition, state) = (job.partitions().first().map_or("", |name| name), job.code());
            queues.entry((partition, state.name())).or_insert((state, 0)).1 += tasks_of(job);
        }
        let queues = queues.into_iter();
        let queues = queues.map(|((name, _), (state, jobs))| (name.into(), state, jobs)).collect();
        let (now, backfilled_since_start) = (self.now, self.meter.since_start.backfilled);
        Ok(Reply::Statistics(Box::new(Statistics { now, tally, queues, backfilled_since_start })))
    }
}
