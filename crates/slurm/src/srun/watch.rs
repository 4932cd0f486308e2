//! Staying with a running step: its streams, its tasks' exits, and signals for it.
//!
//! The watch ends only when the controller has recorded the end and every node's output is written,
//! so a command that follows `srun` finds the step in `sacct` and its resources free.

use std::io;
use std::time::{Duration, Instant};

use drover_client::{Attachment, Client, Patience, Session};
use drover_model::{Exit, JobAction, JobFilter, Outcome, Output, SignalTarget};
use drover_wire::call::{self, Reply};
use drover_wire::stream::StepEvent;
use libc::c_int;
use rustix::event::PollFlags;

use super::input::Feed;
use super::interrupt::{Interrupts, Response};
use super::options::Request;
use super::output::Printer;
use super::routing::Routing;
use super::start::Started;
use super::tasks::Tasks;
use super::terminal::{self, RawMode};
use crate::failure::Failure;
use crate::signals::{Signals, interest_of};

struct Watch<'a> {
    request: &'a Request,
    client: Client,
    started: &'a mut Started,
    attachment: Attachment,
    feed: Feed,
    printer: Printer,
    tasks: Tasks,
    interrupts: Interrupts,
    /// Requests to the controller that have had no answer yet.
    errands: Vec<Session>,
    /// When `--wait` runs out.
    stragglers_until: Option<Instant>,
    /// Whether this command has asked for the step's end.
    ending: bool,
    write_error: Option<io::ErrorKind>,
}

/// Gives `srun`'s exit status.
pub fn until_ended(
    request: &Request,
    client: &Client,
    signals: &Signals,
    started: &mut Started,
    routing: &Routing,
) -> Result<u8, Failure> {
    let step = &started.step;
    let ends = routing.open(&started.job, step)?;
    let raw_mode = routing.stdio.terminal.map(|_| RawMode::enter()).transpose()?;
    let labelled_tasks = routing.stdio.label.then(|| step.task_count());
    let mut watch = Watch {
        request,
        client: client.clone().with_patience(Patience::Endless),
        attachment: client.attach(step.key, step.parts.len() as u32, ends.readers),
        feed: Feed::new(ends.input),
        printer: Printer::new([ends.output, ends.error], labelled_tasks, raw_mode.is_some())?,
        started,
        tasks: Tasks::default(),
        interrupts: Interrupts::default(),
        errands: Vec::new(),
        stragglers_until: None,
        ending: false,
        write_error: None,
    };
    // The window may have changed while the job waited.
    if terminal::size().is_some_and(|size| routing.stdio.terminal.is_some_and(|old| old != size)) {
        watch.on_signal(libc::SIGWINCH)?;
    }
    watch.run(signals)
}

impl Watch<'_> {
    fn run(&mut self, signals: &Signals) -> Result<u8, Failure> {
        let mut status = None;
        loop {
            self.follow()?;
            while let Some(signal) = signals.next() {
                self.on_signal(signal)?;
            }
            if self.printer.is_idle() {
                for (node_id, event) in self.attachment.advance()? {
                    self.on_event(node_id, event)?;
                }
            }
            self.on_time()?;
            if status.is_none() && self.is_recorded() && self.attachment.is_done() {
                status = Some(self.conclude());
            }
            while let Err(error) = self.printer.flush() {
                self.on_write_error(&error)?;
            }
            if let Some(status) = status.filter(|_| self.printer.is_idle()) {
                let lost = self.write_error.is_some_and(|kind| kind != io::ErrorKind::BrokenPipe);
                return Ok(status.max(u8::from(lost)));
            }
            if self.sleep(signals)? {
                self.feed.pass_on(&mut self.attachment)?;
            }
        }
    }

    /// Says whether there is input to read.
    fn sleep(&mut self, signals: &Signals) -> io::Result<bool> {
        let is_sandboxed =
            self.started.job.save_method() == Some(drover_model::SaveMethod::Transparent);
        let awaits_end = is_sandboxed && self.attachment.is_done() && !self.is_recorded();
        let confirm_in = awaits_end.then(|| self.attachment.confirm());
        let has_room = self.attachment.input_room() > 0;
        let mut pauses = vec![self.feed.pause_left(), confirm_in];
        let input = self.feed.descriptor(has_room);
        let mut watched: Vec<_> = input.map(|input| (input, PollFlags::IN)).into_iter().collect();
        let following = (!self.is_recorded()).then_some(&self.started.session);
        for session in following.into_iter().chain(&self.started.allocation).chain(&self.errands) {
            watched.extend(session.descriptor().map(|socket| (socket, PollFlags::IN)));
            pauses.push(session.retry_in());
        }
        if let Some(file) = self.printer.waits_for() {
            watched.push((file, PollFlags::OUT));
        } else {
            watched.extend(interest_of(&self.attachment));
            pauses.push(self.attachment.retry_in());
        }
        let alarms = [self.tasks.report_at(), self.stragglers_until];
        pauses.extend(alarms.map(|at| Some(at?.saturating_duration_since(Instant::now()))));
        let ready = signals.wait(&watched, pauses.into_iter().flatten().min())?;
        Ok(input.is_some() && ready[0])
    }

    fn is_recorded(&self) -> bool {
        let Started { job, step, owns_job, .. } = &*self.started;
        if *owns_job { job.is_finished() } else { step.ending.is_some() }
    }

    fn follow(&mut self) -> Result<(), Failure> {
        while !self.is_recorded() {
            match self.started.session.advance()? {
                Some(Reply::Job(job)) => self.started.job = job,
                Some(Reply::Step(step)) => self.started.step = step,
                Some(_) => {}
                None => break,
            }
        }
        // Its news comes with the step's too. It is read so that it is renewed after a break.
        while let Some(allocation) = &mut self.started.allocation {
            match allocation.advance() {
                Ok(None) => break,
                Ok(Some(Reply::Job(job))) if job.is_finished() => self.started.allocation = None,
                Ok(Some(_)) => {}
                Err(_) => self.started.allocation = None,
            }
        }
        // A refusal means that the step is over or ending, which is reported in its own time.
        self.errands.retain_mut(|errand| matches!(errand.advance(), Ok(None)));
        Ok(())
    }

    fn on_event(&mut self, node_id: u32, event: StepEvent) -> Result<(), Failure> {
        match event {
            StepEvent::Output { rank, channel, data } => {
                self.printer.task_output(rank, channel, data)
            }
            StepEvent::Notice(line) if self.write_error.is_none() => self.printer.line(&line),
            StepEvent::Notice(_) | StepEvent::Done => {}
            StepEvent::TaskEnded { rank, exit } => {
                self.printer.task_ended(rank);
                self.tasks.record(node_id, rank, exit);
                let options = &self.request.own;
                if let Some(seconds) = options.wait.filter(|_| !self.ending) {
                    self.stragglers_until
                        .get_or_insert(Instant::now() + Duration::from_secs(seconds));
                }
                if options.kill_on_bad_exit && exit != Exit::SUCCESS && self.has_work_to_end() {
                    self.report_failures();
                    self.inform(format!("Terminating StepId={}", self.started.step.key));
                    self.end()?;
                }
            }
        }
        Ok(())
    }

    fn has_work_to_end(&self) -> bool {
        !self.ending && !self.tasks.all_exited(&self.started.step)
    }

    fn on_time(&mut self) -> Result<(), Failure> {
        let now = Instant::now();
        if self.tasks.report_at().is_some_and(|at| at <= now) {
            self.report_failures();
        }
        if self.stragglers_until.take_if(|until| *until <= now).is_some() && self.has_work_to_end()
        {
            self.inform(format!("First task exited {}s ago", self.request.own.wait.unwrap_or(0)));
            self.show_status();
            self.kill()?;
        }
        Ok(())
    }

    fn on_signal(&mut self, signal: c_int) -> Result<(), Failure> {
        if signal == libc::SIGWINCH {
            return Ok(terminal::size().map_or(Ok(()), |size| self.attachment.resize(size))?);
        }
        let key = self.started.step.key;
        let response = self.interrupts.respond(signal, Instant::now(), &self.request.own);
        match response {
            Response::ShowStatus => {
                self.inform("interrupt (one more within 1 sec to abort)");
                self.show_status();
                Ok(())
            }
            Response::Forward(signal) => {
                if signal == libc::SIGINT {
                    self.inform(format!("sending Ctrl-C to StepId={key}"));
                }
                self.signal(signal)
            }
            // With nothing left to end, only a reader that has stalled can be holding us up.
            Response::End | Response::Kill if self.is_recorded() && !self.printer.is_idle() => {
                Err(Failure::silent(Exit::Signal(signal as u8).status()))
            }
            Response::End if self.ending => Ok(()),
            Response::End => {
                self.inform(format!("Job step aborted: Waiting for StepId={key} to finish."));
                self.end()
            }
            Response::Kill => {
                self.inform("forcing job termination");
                self.kill()
            }
            Response::Leave => Err(Failure::silent(Exit::Signal(signal as u8).status())),
        }
    }

    /// The tasks would have died of SIGPIPE, had they written to the reader themselves.
    fn on_write_error(&mut self, error: &io::Error) -> Result<(), Failure> {
        if error.kind() != io::ErrorKind::BrokenPipe {
            self.printer.note(format!("error: cannot write the tasks' output: {error}"));
        }
        self.write_error = Some(error.kind());
        if self.has_work_to_end() { self.end() } else { Ok(()) }
    }

    fn end(&mut self) -> Result<(), Failure> {
        self.ending = true;
        self.ask(JobAction::CancelStep(self.started.step.key.step))
    }

    fn kill(&mut self) -> Result<(), Failure> {
        self.ending = true;
        self.signal(libc::SIGKILL)
    }

    fn signal(&mut self, signal: c_int) -> Result<(), Failure> {
        let target = SignalTarget::Step(self.started.step.key.step);
        self.ask(JobAction::Signal { signal: signal as u8, target })
    }

    fn ask(&mut self, action: JobAction) -> Result<(), Failure> {
        let filter = JobFilter::job(self.started.job.reference());
        self.errands
            .push(self.client.open(call::Request::Act { filter: Box::new(filter), action })?);
        Ok(())
    }

    fn inform(&mut self, message: impl std::fmt::Display) {
        if !self.request.quiet {
            self.printer.note(message);
        }
    }

    fn show_status(&mut self) {
        self.tasks.status(&self.started.step).into_iter().for_each(|line| self.inform(line));
    }

    fn report_failures(&mut self) {
        let lines = self.tasks.take_failures(&self.started.step);
        if self.write_error.is_none() {
            lines.iter().for_each(|line| self.printer.note(format!("error: {line}")));
        }
    }

    fn has_lost_output(&self) -> bool {
        let step = &self.started.step;
        let mut streams = std::iter::once(&step.spec.stdio.output).chain(&step.spec.stdio.error);
        streams.any(|stream| matches!(stream, Output::Client { .. }))
            && !self.tasks.unheard(step).is_empty()
    }

    /// Says what the tasks' own exits do not, and gives the exit status.
    fn conclude(&mut self) -> u8 {
        self.report_failures();
        let Started { job, step, .. } = &*self.started;
        let Some(ending) = step.ending.as_ref().or(job.ending()) else { return 1 };
        match &ending.outcome {
            Outcome::OutOfMemory { node, .. } => {
                self.printer.note(format!("error: {node}: StepId={}: Out Of Memory", step.key));
            }
            Outcome::NodeFailed { node } => {
                self.printer.note(format!("error: Node failure on {node}"))
            }
            // Tasks that take the request to end in good order have succeeded.
            Outcome::Cancelled { .. } | Outcome::TimedOut | Outcome::JobEnded
                if self.tasks.all_exited(step) =>
            {
                return ending.exit.status();
            }
            Outcome::Completed | Outcome::Failed if self.has_lost_output() => {
                for node in self.tasks.unheard(step) {
                    self.printer.note(format!(
                        "error: {node}: the tasks finished, but the node failed before all of their output had arrived"
                    ));
                }
                return ending.status().max(1);
            }
            _ => {}
        }
        ending.status()
    }
}
