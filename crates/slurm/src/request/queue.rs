//! Waiting in the queue, for the commands that stay with their job.

use std::time::{Duration, Instant};

use drover_client::{Client, Error, Session};
use drover_model::{
    Exit, Job, JobAction, JobFilter, JobId, JobState, Outcome, RefusalKind, Timestamp, hostlist,
};
use drover_wire::call::{self, Reply, Submission};
use rustix::event::PollFlags;

use super::{Request, status_from};
use crate::failure::Failure;
use crate::report;
use crate::signals::{STOPPING, Signals};

pub const CANNOT_ALLOCATE: &str = "Unable to allocate resources";

/// A call that may have to wait its turn.
pub struct Waiting<'a> {
    pub session: Session,
    signals: &'a Signals,
    give_up_at: Option<Instant>,
}

/// Why a wait ended with no reply.
pub enum Stopped {
    Failed(Error),
    Signalled(libc::c_int),
}

impl<'a> Waiting<'a> {
    pub fn open<Own>(
        client: &Client,
        call: call::Request,
        request: &Request<Own>,
        signals: &'a Signals,
    ) -> Result<Self, Error> {
        let patience = request.immediate.filter(|_| !request.gives_up_at_once());
        let give_up_at = patience.map(|seconds| Instant::now() + Duration::from_secs(seconds));
        Ok(Self { session: client.open(call)?, signals, give_up_at })
    }

    /// From here on, `--immediate` has been met.
    pub fn admitted(&mut self) {
        self.give_up_at = None;
    }

    pub fn next_reply(&mut self) -> Result<Reply, Stopped> {
        loop {
            if let Some(reply) = self.session.advance().map_err(Stopped::Failed)? {
                return Ok(reply);
            }
            let left = self.give_up_at.map(|at| at.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                let detail = "they did not come free in the time that --immediate allows";
                return Err(Stopped::Failed(RefusalKind::Busy.because(detail).into()));
            }
            let readable = self.session.descriptor().map(|socket| (socket, PollFlags::IN));
            let timeout = left.into_iter().chain(self.session.retry_in()).min();
            let waited = self.signals.wait(readable.as_slice(), timeout);
            waited.map_err(|error| Stopped::Failed(error.into()))?;
            let mut arrived = std::iter::from_fn(|| self.signals.next());
            if let Some(signal) = arrived.find(|signal| STOPPING.contains(signal)) {
                return Err(Stopped::Signalled(signal));
            }
        }
    }
}

impl Stopped {
    pub fn into_failure(self, action: impl std::fmt::Display) -> Failure {
        match self {
            Self::Failed(error) if error.refusal_kind() == Some(RefusalKind::Busy) => {
                status_from("SLURM_EXIT_IMMEDIATE", Failure::from(error).during(action))
            }
            Self::Failed(error) => Failure::from(error).during(action),
            Self::Signalled(signal) => {
                Failure::new(format!("{action}: stopped by signal {signal}"))
            }
        }
    }
}

/// A job that has been given its nodes.
pub struct Granted<'a> {
    pub waiting: Waiting<'a>,
    pub job: Box<Job>,
    pub cluster: String,
    /// A one-step job's step, if it was reported before the job was.
    pub step: Option<Box<drover_model::Step>>,
}

impl<Own> Request<Own> {
    /// Submits the job and waits for it to start. `on_queued` is called if it cannot at once.
    pub fn allocate<'a>(
        &self,
        client: &Client,
        submission: Submission,
        signals: &'a Signals,
        on_queued: impl Fn(JobId),
    ) -> Result<Granted<'a>, Failure> {
        let call = call::Request::Submit(Box::new(submission));
        let mut waiting = Waiting::open(client, call, self, signals)
            .map_err(|error| Failure::from(error).during(CANNOT_ALLOCATE))?;
        let (mut cluster, mut step, mut queued) = (String::new(), None, None);
        loop {
            match waiting.next_reply() {
                Ok(Reply::Submitted { cluster: name, notices, .. }) => {
                    notices.iter().for_each(report::warning);
                    cluster = name;
                }
                Ok(Reply::Step(started)) => step = Some(started),
                Ok(Reply::Job(job)) if job.run().is_some() => {
                    if queued.is_some() {
                        self.inform(format!("job {} has been allocated resources", job.id));
                    }
                    waiting.admitted();
                    return Ok(Granted { waiting, job, cluster, step });
                }
                Ok(Reply::Job(job)) => match &job.state {
                    JobState::Pending(_) if queued.replace(job.id).is_none() => {
                        on_queued(job.id);
                        self.inform(format!("job {} queued and waiting for resources", job.id));
                    }
                    JobState::Pending(_) => {}
                    _ => return Err(never_started(&job)),
                },
                Ok(_) => return Err(Error::UnexpectedReply.into()),
                Err(stopped) => {
                    if let Some(id) = queued {
                        // Hanging up would cancel it too, but only after this command has returned.
                        let impatient = client.clone().with_patience(drover_client::Patience::NONE);
                        let _ = impatient.act(JobFilter::job(id), JobAction::Cancel);
                        self.inform(format!("Job allocation {id} has been revoked."));
                    }
                    return Err(stopped.into_failure(CANNOT_ALLOCATE));
                }
            }
        }
    }
}

/// Gives back an attended allocation.
pub fn release(client: &Client, job: JobId, exit: Exit) {
    let patient = client.clone().with_patience(drover_client::Patience::Endless);
    if let Err(error) = patient.call(call::Request::Release { job, exit }) {
        report::warning(format!("job {job} could not be released: {error}"));
    }
}

pub fn never_started(job: &Job) -> Failure {
    let why = match job.ending().map(|ending| &ending.outcome) {
        Some(Outcome::MissedDeadline) => "it could no longer end before its deadline",
        Some(Outcome::DependencyFailed) => "its dependency can never be met",
        Some(Outcome::Cancelled { .. }) => "it was cancelled",
        _ => "`drover why` tells the cause",
    };
    Failure::new(format!("Job allocation {} has been revoked: {why}", job.id))
}

/// `--test-only`.
pub fn test(client: &Client, submission: Submission) -> Result<u8, Failure> {
    let reply = client.call(call::Request::TestSubmit(Box::new(submission)));
    let Reply::WouldStart { job, at, cpus, nodes, partition } =
        reply.map_err(|error| Failure::from(error).during("allocation failure"))?
    else {
        return Err(Error::UnexpectedReply.into());
    };
    let local = |at: Timestamp| jiff::Timestamp::from_second(at.seconds()).ok();
    let at = at.and_then(local).map_or("an unknown time".to_owned(), |at| {
        at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%dT%H:%M:%S").to_string()
    });
    report::note(format!(
        "Job {job} to start at {at} using {cpus} processors on nodes {} in partition {partition}",
        hostlist::compress(nodes)
    ));
    Ok(0)
}
