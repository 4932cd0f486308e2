//! What the feed does not bring: use, waiting jobs' reasons, and one job's explanation and output.
//!
//! Each errand runs on a thread of its own, one of a kind at a time, and only for what is on the
//! screen. Reasons and explanations are asked for again only after the cluster has changed.

use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use drover_client::{Client, Error};
use drover_model::{Job, JobFilter, JobId, JobRef, JobState, StateCode, StepSample};
use drover_wire::call::{Explanation, Reply, Request};
use drover_wire::watch::WatchRequest;

use super::Message;
use super::job_page::{OUTPUT, read_output};
use super::overview::QUEUE;
use super::screen::Screen;
use crate::watch::output_file::{OutputFile, Stream};

const SAMPLING_INTERVAL: Duration = Duration::from_secs(2);
const ASKING_INTERVAL: Duration = Duration::from_secs(1);
const READING_INTERVAL: Duration = Duration::from_millis(400);

pub enum Finding {
    Use(Vec<StepSample>, Instant),
    Reasons(Vec<Job>),
    Explanation(JobId, Box<Result<Explanation, String>>),
    Output(JobId, Stream, Result<Vec<String>, String>),
}

pub struct Errands {
    client: Client,
    sender: SyncSender<Message>,
    /// Each with what it was last sent out for.
    sampling: Errand<()>,
    reasons: Errand<(u64, Vec<JobId>)>,
    explaining: Errand<u64>,
    reading: Errand<()>,
}

#[derive(Default)]
struct Errand<T> {
    is_out: bool,
    left: Option<Instant>,
    subject: T,
}

impl<T> Errand<T> {
    fn is_due(&self, now: Instant, interval: Duration) -> bool {
        !self.is_out && self.left.is_none_or(|left| now - left >= interval)
    }

    fn send_out(
        &mut self,
        subject: T,
        sender: &SyncSender<Message>,
        work: impl FnOnce() -> Finding + Send + 'static,
    ) {
        *self = Self { is_out: true, left: Some(Instant::now()), subject };
        let sender = sender.clone();
        std::thread::spawn(move || drop(sender.send(Message::Found(work()))));
    }
}

impl Errands {
    pub fn new(client: Client, sender: SyncSender<Message>) -> Self {
        let (sampling, reasons, explaining, reading) = Default::default();
        Self { client, sender, sampling, reasons, explaining, reading }
    }

    pub fn send_out(&mut self, screen: &Screen, now: Instant) {
        if self.sampling.is_due(now, SAMPLING_INTERVAL) {
            let (client, jobs) = (self.client.clone(), screen.jobs_to_sample());
            self.sampling.send_out((), &self.sender, move || {
                let (samples, at) = sample(&client, jobs);
                Finding::Use(samples, at)
            });
        }
        let client = self.client.clone();
        let Some(page) = &screen.page else {
            let subject = (screen.revision, screen.overview.jobs_in_view(QUEUE).to_vec());
            let is_news = !subject.1.is_empty() && subject != self.reasons.subject;
            if is_news && self.reasons.is_due(now, ASKING_INTERVAL) {
                let jobs = subject.1.iter().map(|&id| id.into()).collect();
                let filter =
                    JobFilter { jobs, states: vec![StateCode::Pending], ..JobFilter::default() };
                let ask = move || Finding::Reasons(client.jobs(filter).unwrap_or_default());
                self.reasons.send_out(subject, &self.sender, ask);
            }
            return;
        };
        let Some(job) = screen.mirror.jobs.get(&page.job) else { return };
        let (id, stream) = (job.id, page.stream);
        let patience = |is_first: bool, usual| if is_first { Duration::ZERO } else { usual };
        let is_first = page.explanation.is_none();
        if (is_first || self.explaining.subject != screen.revision)
            && self.explaining.is_due(now, patience(is_first, ASKING_INTERVAL))
        {
            // An array's own id names all of its records.
            let reference = if id == job.family() { job.reference() } else { id.into() };
            let ask = move || Finding::Explanation(id, Box::new(explain(&client, id, reference)));
            self.explaining.send_out(screen.revision, &self.sender, ask);
        }
        // The lines stand still for a reader who has scrolled back.
        if let Some(file) = OutputFile::of(job, stream).filter(|_| page.scrolled[OUTPUT] == 0)
            && self.reading.is_due(now, patience(page.output.is_none(), READING_INTERVAL))
        {
            let read = move || read_output(&file).map_err(|error| error.to_string());
            self.reading.send_out((), &self.sender, move || Finding::Output(id, stream, read()));
        }
    }

    pub fn take(&mut self, finding: Finding, screen: &mut Screen) {
        match finding {
            Finding::Use(samples, at) => {
                self.sampling.is_out = false;
                screen.usage.add(&samples, at, &screen.mirror);
            }
            Finding::Reasons(jobs) => {
                self.reasons.is_out = false;
                for job in jobs {
                    let known = screen.mirror.jobs.get_mut(&job.id).map(|known| &mut known.state);
                    if let (Some(JobState::Pending(known)), JobState::Pending(now)) =
                        (known, job.state)
                    {
                        known.reason = now.reason;
                    }
                }
            }
            Finding::Explanation(id, explanation) => {
                self.explaining.is_out = false;
                if let Some(page) = screen.page.as_mut().filter(|page| page.job == id) {
                    page.explanation = Some(*explanation);
                }
            }
            Finding::Output(id, stream, lines) => {
                self.reading.is_out = false;
                let page =
                    screen.page.as_mut().filter(|page| (page.job, page.stream) == (id, stream));
                if let Some(page) = page {
                    page.output = Some(lines);
                }
            }
        }
    }
}

/// What cannot be had is not measured.
pub fn sample(client: &Client, jobs: Vec<JobId>) -> (Vec<StepSample>, Instant) {
    let (at, is_needed) = (Instant::now(), !jobs.is_empty());
    match is_needed.then(|| client.call(WatchRequest::Use(jobs).into())) {
        Some(Ok(Reply::Samples { samples, .. })) => (samples, at),
        _ => (Vec::new(), at),
    }
}

fn explain(client: &Client, id: JobId, reference: JobRef) -> Result<Explanation, String> {
    let all = match client.call(Request::Explain(reference)).map_err(|error| error.to_string())? {
        Reply::Explanations(all) => all,
        _ => return Err(Error::UnexpectedReply.to_string()),
    };
    all.into_iter().find(|own| own.job.id == id).ok_or_else(|| "Its tasks are starting.".to_owned())
}
