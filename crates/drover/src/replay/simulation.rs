//! Playing the users and the nodes to the real core. It learns how long a job runs only when the
//! job ends.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use drover_core::{Caller, CheckpointCommand, Cluster, Effect, NewJob, NodeCommand};
use drover_model::{
    CheckpointOperation, CheckpointSpec, Exit, Heartbeat, JobId, JobSpec, NodeName, Outcome,
    PartResult, PayloadRef, Records, RequestToken, Resources, RunId, SaveMethod, SchedulingPolicy,
    SchedulingSettings, Settings, StepId, StepKey, TaskResult, TimeLimit, Timestamp, Usage, User,
};

use super::machine::Machine;
use super::swf::{Log, LoggedJob};

const ADMINISTRATOR: Caller = Caller { uid: 0, is_administrator: true };
/// A job whose limit is not so many times a save's cost would spend it on saving and restoring.
const SAVES_PER_LIMIT: u64 = 4;

#[derive(Clone, Copy)]
pub struct Saves {
    pub percent: f64,
    pub seconds: u32,
}

#[derive(Default)]
pub struct History {
    /// When each of the log's jobs ended for good, in seconds.
    pub ends: Vec<f64>,
    pub stays: Vec<Stay>,
    pub saves: u64,
}

/// One of the log's jobs held its processors. Times are in seconds.
pub struct Stay {
    pub job: usize,
    pub from: f64,
    pub until: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    WorkDone,
    SaveDone,
}

/// A job's attempt that holds nodes.
struct Attempt {
    run: RunId,
    started: Timestamp,
    next: (Timestamp, Happening),
    /// The milliseconds of work that are left to it, from the end of a save under way.
    left_after_save: u64,
}

struct Simulation<'a> {
    log: &'a Log,
    cluster: Cluster,
    now: Timestamp,
    save_millis: u64,
    /// Of each submitted job, as of its last complete save.
    work_left: Vec<u64>,
    attempts: BTreeMap<JobId, Attempt>,
    agenda: BTreeMap<(Timestamp, JobId), Happening>,
    history: History,
}

/// `ended` is called for each job.
pub fn run(
    log: &Log,
    machine: &Machine,
    policy: SchedulingPolicy,
    saves: Saves,
    ended: impl Fn(),
) -> anyhow::Result<History> {
    let scheduling =
        SchedulingSettings { policy, save_time: Some(saves.seconds + 1), ..Default::default() };
    let settings = Settings { scheduling, min_job_age: 0, ..Settings::default() };
    let mut simulation = Simulation {
        log,
        cluster: Cluster::restore(settings, Records::default(), Timestamp(0)),
        now: Timestamp(0),
        save_millis: u64::from(saves.seconds) * 1000,
        work_left: Vec::new(),
        attempts: BTreeMap::new(),
        agenda: BTreeMap::new(),
        history: History { ends: vec![f64::NAN; log.jobs.len()], ..History::default() },
    };
    for (name, facts) in &machine.nodes {
        simulation.cluster.node_connected(name, facts.clone(), &[], &[])?;
        simulation.cluster.heartbeat(name, Heartbeat { clock: 0, holds: None, lapsed_millis: 0 });
    }
    let arrival = |job: &LoggedJob| Timestamp::from_seconds(job.submitted as i64);
    let mut arrivals = log.jobs.iter().enumerate().peekable();
    loop {
        let next = [
            arrivals.peek().map(|(_, job)| arrival(job)),
            simulation.agenda.keys().next().map(|&(at, _)| at),
            simulation.cluster.next_deadline(),
        ];
        let Some(now) = next.into_iter().flatten().min() else { break };
        simulation.advance_to(now)?;
        while let Some((place, job)) = arrivals.next_if(|(_, job)| arrival(job) <= now) {
            let share = |jobs: usize| (jobs as f64 * saves.percent / 100.0) as u64;
            let is_worth_saving = job.limit > u64::from(saves.seconds) * SAVES_PER_LIMIT;
            let new = new_job(job, machine, is_worth_saving && share(place + 1) > share(place));
            simulation
                .cluster
                .submit(ADMINISTRATOR, new, &[])
                .with_context(|| format!("job {} was refused", place + 1))?;
            simulation.work_left.push(job.run * 1000);
        }
        simulation.settle(&ended);
    }
    ensure!(
        simulation.cluster.job_counts() == (0, 0),
        "the scheduler left jobs waiting on an idle machine"
    );
    Ok(simulation.history)
}

fn new_job(job: &LoggedJob, machine: &Machine, can_be_saved: bool) -> NewJob {
    let checkpoint = can_be_saved.then_some(CheckpointSpec {
        method: SaveMethod::Signal { signal: 10, batch_only: true },
        interval: None,
        max_restarts: u32::MAX,
        series: Timestamp(0),
    });
    let spec = JobSpec {
        resources: Resources { tasks: Some(job.processors / machine.unit), ..Resources::default() },
        time_limit: Some(TimeLimit::Seconds(job.limit)),
        checkpoint,
        ..JobSpec::default()
    };
    NewJob {
        owner: User { uid: job.user, ..User::default() },
        spec,
        array: None,
        hold: false,
        payload: Some(PayloadRef::default()),
        step: None,
        immediate: false,
    }
}

/// Jobs are numbered from 1 as they are submitted.
fn place_of(id: JobId) -> usize {
    id.0 as usize - 1
}

fn seconds(time: Timestamp) -> f64 {
    time.0 as f64 / 1000.0
}

impl Simulation<'_> {
    fn advance_to(&mut self, now: Timestamp) -> anyhow::Result<()> {
        self.now = self.now.max(now);
        self.cluster.set_time(self.now);
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, id), happening) = entry.remove_entry();
            match happening {
                Happening::WorkDone => self.leave(id, Exit::SUCCESS),
                Happening::SaveDone => self.complete_save(id)?,
            }
        }
        Ok(())
    }

    /// Until the core has nothing more to ask of the nodes at this moment.
    fn settle(&mut self, ended: &impl Fn()) {
        let mut has_news = true;
        while std::mem::take(&mut has_news) {
            self.cluster.settle();
            let outbox = self.cluster.take_outbox();
            for job in &outbox.jobs {
                let ending = job
                    .ending()
                    .filter(|own| job.is_finished() && own.outcome != Outcome::Requeued);
                if let Some(ending) = ending {
                    self.history.ends[place_of(job.id)] = seconds(ending.at);
                    ended();
                }
            }
            for effect in outbox.effects {
                match effect {
                    Effect::Node(_, NodeCommand::Launch { records, .. }) => {
                        self.launch(records.1.key.run)
                    }
                    Effect::Node(_, NodeCommand::EndRun { run, .. })
                        if self.attempts.get(&run.job).is_some_and(|own| own.run == run) =>
                    {
                        self.leave(run.job, Exit::Signal(15));
                        has_news = true;
                    }
                    Effect::Node(
                        _,
                        NodeCommand::Checkpoint {
                            run,
                            command: CheckpointCommand::Signal { .. },
                            ..
                        },
                    ) => self.begin_save(run.job),
                    _ => {}
                }
            }
        }
    }

    fn launch(&mut self, run: RunId) {
        let (place, now) = (place_of(run.job), self.now);
        let was_saved = self.work_left[place] < self.log.jobs[place].run * 1000;
        let done = now.plus_millis(self.work_left[place] + u64::from(was_saved) * self.save_millis);
        let next = (done, Happening::WorkDone);
        self.attempts.insert(run.job, Attempt { run, started: now, next, left_after_save: 0 });
        self.agenda.insert((done, run.job), Happening::WorkDone);
    }

    fn expect(&mut self, id: JobId, next: (Timestamp, Happening)) {
        if let Some(attempt) = self.attempts.get_mut(&id) {
            self.agenda.remove(&(std::mem::replace(&mut attempt.next, next).0, id));
            self.agenda.insert((next.0, id), next.1);
        }
    }

    fn begin_save(&mut self, id: JobId) {
        let working = self.attempts.get_mut(&id).filter(|own| own.next.1 == Happening::WorkDone);
        let Some(attempt) = working else { return };
        attempt.left_after_save = attempt.next.0.millis_since(self.now);
        self.expect(id, (self.now.plus_millis(self.save_millis), Happening::SaveDone));
    }

    fn complete_save(&mut self, id: JobId) -> anyhow::Result<()> {
        let Some(left) = self.attempts.get(&id).map(|own| own.left_after_save) else {
            return Ok(());
        };
        let work_left = &mut self.work_left[place_of(id)];
        *work_left = left.min(*work_left);
        self.history.saves += 1;
        self.expect(id, (self.now.plus_millis(left), Happening::WorkDone));
        let report = CheckpointOperation::Complete { number: None, rank: None, error: None };
        self.cluster.operate_checkpoints(
            ADMINISTRATOR,
            RequestToken([0; 16]),
            (&id.into(), None),
            report,
        )?;
        Ok(())
    }

    /// The job's script exits, and its nodes are clear at once.
    fn leave(&mut self, id: JobId, exit: Exit) {
        let Some(Attempt { run, started, next, .. }) = self.attempts.remove(&id) else { return };
        self.agenda.remove(&(next.0, id));
        self.history.stays.push(Stay {
            job: place_of(id),
            from: seconds(started),
            until: seconds(self.now),
        });
        let nodes: Vec<NodeName> =
            self.cluster.job(id).into_iter().flat_map(|job| job.nodes()).cloned().collect();
        let tasks = vec![TaskResult { rank: 0, exit, usage: Usage::default() }];
        let result = PartResult { tasks, ended: Some(self.now), ..PartResult::default() };
        if let Some(first) = nodes.first() {
            self.cluster.step_ended(first, StepKey { run, step: StepId::Batch }, result);
        }
        nodes.iter().for_each(|node| self.cluster.run_cleared(node, run));
    }
}
