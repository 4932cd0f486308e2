//! The input and output of a part's tasks.
//!
//! A task that has a file to itself opens it and writes to it directly. All other output comes
//! here through pipes and goes on, in whole lines, to the client or to a scribe. While a
//! destination is full its pipes are not read, so the tasks wait and nothing is dropped.

mod audience;
mod client;
mod input;
mod lines;
mod onlookers;
mod routes;
mod scribe;
mod terminal;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Instant;

use client::Client;
use drover_model::{Bytes, Exit};
use drover_wire::stream::{Channel, StepEvent};
use input::Feed;
use lines::Lines;
use onlookers::Onlookers;
use routes::{Route, Routes};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
pub use scribe::Scribe;

use super::connection::Connection;
use super::poller::{EventFlags, Source, Watched};
use super::protocol::Assignment;
use super::spawn::{Redirect, Setup};
use super::{Tools, log};

/// The size of a new pipe. One that a task fills is enlarged to `READ_BYTES`.
const PIPE_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 256 << 10;

/// The tasks' ends, to be dropped once the task is born.
#[derive(Default)]
pub struct TaskStdio {
    ends: [Option<OwnedFd>; 3],
    redirects: [Option<Redirect>; 3],
    stderr_joins_stdout: bool,
    terminal: bool,
}

impl TaskStdio {
    pub fn apply(&self, setup: &mut Setup, null: &OwnedFd) {
        let ends = self.ends.iter().map(|end| end.as_ref().unwrap_or(null).as_raw_fd());
        setup.descriptors = ends.collect();
        setup.redirects = self.redirects.clone();
        setup.stderr_joins_stdout = self.stderr_joins_stdout;
        setup.terminal = self.terminal;
    }
}

/// Our end of one task's standard output or error.
struct Tap {
    pipe: Watched<OwnedFd>,
    lines: Lines,
    rank: u32,
    channel: Channel,
    /// None sends it to the client.
    scribe: Option<usize>,
    enlarged: bool,
}

pub struct Stdio {
    routes: Routes,
    /// Two for each task.
    taps: Vec<Option<Tap>>,
    /// The taps that wait for room.
    paused: Vec<usize>,
    buffer: Vec<u8>,
    feed: Feed,
    /// Input is held back until every task has its pipe.
    feeding: bool,
    terminal: Option<OwnedFd>,
    client: Client,
    onlookers: Onlookers,
    /// Connections that have not yet said which of the two they are.
    arrivals: Vec<Connection>,
    events_published: u64,
    /// By local id.
    ranks: Vec<u32>,
    pub scribes: Vec<Scribe>,
}

fn truncation(stdio: &drover_model::Stdio) -> OFlags {
    if stdio.append { OFlags::empty() } else { OFlags::TRUNC }
}

impl Stdio {
    pub fn new(assignment: &Assignment, node: &str, ranks: &[u32]) -> Self {
        Self {
            routes: Routes::new(&assignment.launch, node, ranks),
            taps: (0..2 * ranks.len()).map(|_| None).collect(),
            paused: Vec::new(),
            buffer: Vec::new(),
            feed: Feed::default(),
            feeding: false,
            terminal: None,
            client: Client::new(assignment.launch.step.has_client()),
            onlookers: Onlookers::default(),
            arrivals: Vec::new(),
            events_published: 0,
            ranks: ranks.to_vec(),
            scribes: Vec::new(),
        }
    }

    pub fn start_scribes(&mut self, tools: &Tools, assignment: &Assignment) -> io::Result<()> {
        for (index, path) in self.routes.scribed.iter().enumerate() {
            self.scribes.push(Scribe::start(tools, assignment, index, path, false)?);
        }
        Ok(())
    }

    pub fn connect_task(
        &mut self,
        tools: &Tools,
        assignment: &Assignment,
        (rank, local): (u32, usize),
    ) -> io::Result<TaskStdio> {
        let launch = &assignment.launch;
        let spec = &launch.step.spec.stdio;
        let size = spec.terminal.as_ref().filter(|_| rank == 0);
        let terminal = size.map(terminal::open).transpose()?;
        let mut task = TaskStdio { terminal: terminal.is_some(), ..TaskStdio::default() };
        for (descriptor, route) in self.routes.tasks[local].iter().enumerate() {
            let scribe = match route {
                Route::Client => None,
                Route::Scribe(index) => Some(*index),
                Route::Null => continue,
                Route::WithOutput => {
                    task.stderr_joins_stdout = true;
                    continue;
                }
                Route::File(path) => {
                    task.redirects[descriptor] = Some(match descriptor {
                        0 => Redirect::input(path)?,
                        _ => Redirect::output(path, truncation(spec))?,
                    });
                    continue;
                }
            };
            let (ours, theirs) = match &terminal {
                Some((ours, theirs)) => (ours.try_clone()?, theirs.try_clone()?),
                None if spec.unbuffered && descriptor == 1 => terminal::open_raw()?,
                None => match rustix::pipe::pipe_with(PipeFlags::CLOEXEC)? {
                    (reader, writer) if descriptor == 0 => (writer, reader),
                    ends => ends,
                },
            };
            rustix::io::ioctl_fionbio(&ours, true)?;
            if rustix::process::geteuid().is_root() {
                // Or the task could not open `/dev/stdout`, or its own terminal.
                std::os::unix::fs::fchown(&theirs, Some(launch.job.owner.uid), None)?;
            }
            task.ends[descriptor] = Some(theirs);
            if descriptor == 0 {
                let pipe = tools.poller.watch(ours, Source::Input, local);
                self.feed.add_reader(local, pipe, task.terminal);
                continue;
            }
            let label = match scribe.filter(|_| spec.label) {
                Some(_) => {
                    let width = launch.step.task_count().saturating_sub(1).to_string().len();
                    format!("{rank:width$}: ")
                }
                None => String::new(),
            };
            let index = 2 * local + descriptor - 1;
            self.taps[index] = Some(Tap {
                pipe: tools.poller.watch(ours, Source::Output, index).wanting(EventFlags::IN)?,
                lines: Lines::new(!spec.unbuffered && !task.terminal, label),
                rank,
                channel: if descriptor == 1 { Channel::Stdout } else { Channel::Stderr },
                scribe,
                enlarged: task.terminal,
            });
        }
        if let Some((ours, _)) = terminal {
            self.terminal = Some(ours);
        }
        Ok(task)
    }

    /// Call once no more tasks will be connected.
    pub fn start_feeding(&mut self) {
        self.feeding = true;
        self.feed_tasks();
    }

    /// The file that a task opens as its standard input (0), output (1) or error (2).
    pub fn file_of(&self, local: usize, descriptor: usize) -> Option<&Bytes> {
        match self.routes.tasks.get(local)?.get(descriptor)? {
            Route::File(path) => Some(path),
            _ => None,
        }
    }

    pub fn handle(&mut self, source: Source, index: usize) {
        match source {
            Source::Client => self.hear_audience(),
            Source::Input => self.feed_tasks(),
            Source::Scribe => self.scribes.get_mut(index).map_or((), Scribe::flush),
            _ if self.has_room(index) => drop(self.read(index)),
            _ => {
                if let Some(Some(tap)) = self.taps.get_mut(index) {
                    let _ = tap.pipe.want(EventFlags::empty());
                    self.paused.push(index);
                }
            }
        }
    }

    fn feed_tasks(&mut self) {
        let before = self.feed.taken();
        if self.feeding {
            self.feed.deliver();
        }
        if self.feed.taken() > before {
            self.client.report_input_taken(self.feed.taken());
        }
    }

    /// The client is gone for good. Its terminal hangs up, as a dropped line would.
    pub fn detach(&mut self) {
        self.client.give_up();
        self.feed = Feed::default();
        self.feed.end();
        if self.terminal.take().is_some() {
            self.taps[0] = None;
        }
    }

    fn has_room(&self, index: usize) -> bool {
        match self.taps.get(index).and_then(|tap| tap.as_ref()?.scribe) {
            Some(scribe) => !self.scribes[scribe].is_full(),
            None => !self.client.is_full(),
        }
    }

    /// Reads once from a tap, and returns how much came.
    fn read(&mut self, index: usize) -> usize {
        let Some(Some(tap)) = self.taps.get_mut(index) else { return 0 };
        self.buffer.clear();
        self.buffer.reserve(READ_BYTES);
        match rustix::io::read(&*tap.pipe, rustix::buffer::spare_capacity(&mut self.buffer)) {
            Err(Errno::AGAIN) => {}
            // A terminal ends with an error, a pipe without.
            Ok(0) | Err(_) => {
                self.finish_line(index);
                self.taps[index] = None;
            }
            Ok(count) => {
                if count >= PIPE_BYTES && !std::mem::replace(&mut tap.enlarged, true) {
                    let _ = rustix::pipe::fcntl_setpipe_size(&*tap.pipe, READ_BYTES);
                }
                let data = tap.lines.push(&self.buffer);
                self.pass_on(index, data);
                return count;
            }
        }
        0
    }

    fn finish_line(&mut self, index: usize) {
        let rest = self.taps[index].as_mut().map(|tap| tap.lines.finish());
        self.pass_on(index, rest.unwrap_or_default());
    }

    fn pass_on(&mut self, index: usize, data: Vec<u8>) {
        match &self.taps[index] {
            _ if data.is_empty() => {}
            Some(Tap { scribe: Some(scribe), .. }) => self.scribes[*scribe].write(&data),
            Some(Tap { rank, channel, .. }) => {
                self.publish(StepEvent::Output {
                    rank: *rank,
                    channel: *channel,
                    data: data.into(),
                });
            }
            None => {}
        }
    }

    /// Takes what a task has written so far, whether or not there is room. That is at most what
    /// its pipes hold, even if a child of the task goes on writing.
    pub fn drain_task(&mut self, local: usize) {
        for index in [2 * local, 2 * local + 1] {
            let Some(Some(tap)) = self.taps.get(index) else { continue };
            let mut left = rustix::pipe::fcntl_getpipe_size(&*tap.pipe).unwrap_or(READ_BYTES);
            while left > 0 {
                let count = self.read(index);
                left = if count == 0 { 0 } else { left.saturating_sub(count) };
            }
            self.finish_line(index);
        }
    }

    pub fn task_ended(&mut self, (rank, local): (u32, usize), exit: Exit) {
        self.drain_task(local);
        self.feed.remove_reader(local);
        self.feed_tasks();
        self.publish(StepEvent::TaskEnded { rank, exit });
    }

    pub fn tell_client(&mut self, line: &str) {
        self.publish(StepEvent::Notice(line.into()));
    }

    /// As the task's own standard error, so that it is labelled and redirected with the rest.
    pub fn tell_client_as_task(&mut self, rank: u32, line: &str) {
        let data = format!("{line}\n").into();
        self.publish(StepEvent::Output { rank, channel: Channel::Stderr, data });
    }

    /// Writes a line of ours to where a task's standard error goes.
    pub fn note(&mut self, tools: &Tools, assignment: &Assignment, local: usize, line: &str) {
        let text = format!("{line}\n");
        match self.routes.errors_of(local) {
            Route::Null => {}
            Route::Client | Route::WithOutput => self.tell_client(line),
            Route::Scribe(index) => match self.scribes.get_mut(*index) {
                Some(scribe) => scribe.write(text.as_bytes()),
                None => self.tell_client(line),
            },
            // Until all scribes have started, the next index belongs to one of them.
            Route::File(_) if self.scribes.len() < self.routes.scribed.len() => {
                self.tell_client(line)
            }
            Route::File(path) => {
                match Scribe::start(tools, assignment, self.scribes.len(), path, true) {
                    Ok(mut scribe) => {
                        scribe.write(text.as_bytes());
                        scribe.close();
                        self.scribes.push(scribe);
                    }
                    Err(error) => log(format_args!("cannot write to {path} ({error}): {line}")),
                }
            }
        }
    }

    pub fn errors_reach_client(&self, local: usize) -> bool {
        *self.routes.errors_of(local) == Route::Client
    }

    /// Call once the container is empty and every task is drained.
    pub fn close_files(&mut self) {
        self.taps.clear();
        self.paused.clear();
        self.terminal = None;
        self.scribes.iter_mut().for_each(Scribe::close);
    }

    pub fn close_stream(&mut self) {
        self.publish(StepEvent::Done);
    }

    pub fn is_delivered(&self) -> bool {
        self.client.is_gone() && self.onlookers.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.client.deadline().into_iter().chain(self.onlookers.deadline()).min()
    }

    /// Sends what has gathered, and reads again from the taps that have room again.
    pub fn flush(&mut self, now: Instant) {
        while self.feeding && self.onlookers.pass_input_on(&mut self.feed) {
            self.feed_tasks();
        }
        self.client.flush(now);
        self.onlookers.flush(now);
        for index in std::mem::take(&mut self.paused) {
            if !self.has_room(index) {
                self.paused.push(index);
            } else if let Some(Some(tap)) = self.taps.get_mut(index)
                && let Err(error) = tap.pipe.want(EventFlags::IN)
            {
                log(format_args!("cannot watch the output of task {}: {error}", tap.rank));
            }
        }
    }
}
