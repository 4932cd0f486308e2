//! `sattach`: shows a running step's output, and passes input to it, beside the step's `srun`.
//!
//! Leaving, however it happens, does nothing to the step.

use std::ffi::OsString;
use std::io::{self, Write};

use drover_client::{Attachment, Client, Readers};
use drover_model::{Exit, Input, Output, Step, StepId, hostlist};
use drover_wire::stream::{Channel, Onlooker, StepEvent};
use rustix::event::PollFlags;

use crate::failure::Failure;
use crate::options::{Grammar, Opt, Section, Value};
use crate::request::{self, set};
use crate::selection::Target;
use crate::signals::{STOPPING, Signals, interest_of};
use crate::srun::{Feed, Printer, RawMode, Tasks, duplicate};
use crate::{output, report};

#[derive(Default)]
pub(crate) struct Settings {
    input_rank: Option<u32>,
    output_rank: Option<u32>,
    error_rank: Option<u32>,
    label: bool,
    layout: bool,
    terminal: bool,
    quiet: bool,
    verbose: bool,
}

type O = Opt<Settings>;

pub(crate) const GRAMMAR: Grammar<Settings> = Grammar::new(
    "[OPTIONS] JOB.STEP",
    "Shows a running step's latest output and all that follows, and passes input to its tasks. \
     Ctrl-C leaves the step running.",
    &[Section { title: "Options", options: OPTIONS }],
);

#[rustfmt::skip]
const OPTIONS: &[O] = &[
    O::value("--input-filter", "RANK", "pass input only to this task", |s, v| set(&mut s.input_rank, Some(v.number()?))),
    O::value("--output-filter", "RANK", "show only this task's stdout", |s, v| set(&mut s.output_rank, Some(v.number()?))),
    O::value("--error-filter", "RANK", "show only this task's stderr", |s, v| set(&mut s.error_rank, Some(v.number()?))),
    O::flag("-l --label", "put the rank before each line", |s| s.label = true),
    O::flag("--layout", "list the tasks on each node, and do not attach", |s| s.layout = true),
    O::flag("--pty", "share the terminal of an `srun --pty`; every key goes to it", |s| s.terminal = true),
    O::flag("-Q --quiet", "give no warnings", |s| s.quiet = true),
    O::flag("-v --verbose", "say what is attached to", |s| s.verbose = true),
];

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    run(arguments).map_err(request::with_chosen_status)
}

fn run(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    let target = match &GRAMMAR.read(&mut settings, arguments)?[..] {
        [word] => Value(word).text().and_then(str::parse::<Target>).ok(),
        _ => None,
    };
    let target = target
        .filter(|target| target.step.is_some())
        .ok_or_else(|| GRAMMAR.misuse("name one step, as in 12.0"))?;
    let client = Client::discover()?;
    let entry = target
        .find_one(&client)
        .map_err(|failure| failure.during("Could not get job step info"))?;
    let step = entry.steps.first().ok_or(drover_client::Error::UnexpectedReply)?;
    if settings.layout {
        return output::with_stdout(|out| Ok(write_layout(out, step).map(|()| 0)?));
    }
    settings.check(step)?;
    if settings.verbose {
        report::note(format!(
            "attaching to step {} on {}",
            step.key,
            hostlist::compress(step.nodes())
        ));
    }
    settings.watch(&client, step)
}

fn write_layout(out: &mut impl Write, step: &Step) -> io::Result<()> {
    let (tasks, nodes) = (step.task_count(), hostlist::compress(step.nodes()));
    writeln!(out, "Job step layout:\n\t{tasks} tasks, {} nodes ({nodes})\n", step.parts.len())?;
    for (node_id, part) in step.parts.iter().enumerate() {
        write!(out, "\tNode {node_id} ({}), {} task(s): ", part.node, part.ranks.len())?;
        part.ranks.iter().try_for_each(|rank| write!(out, "{rank} "))?;
        writeln!(out)?;
    }
    Ok(())
}

impl Settings {
    fn check(&self, step: &Step) -> Result<(), Failure> {
        let (key, stdio, tasks) = (step.key, &step.spec.stdio, step.task_count());
        let highest = self.input_rank.max(self.output_rank).max(self.error_rank);
        let problem = match highest {
            _ if key.step == StepId::Batch => {
                "a batch script writes to a file; follow it with tail -f".to_owned()
            }
            Some(_) if self.terminal => "don't specify both --pty and I/O filtering".to_owned(),
            Some(rank) if rank >= tasks => format!("step {key} has no task {rank}; see --layout"),
            _ if self.terminal && stdio.terminal.is_none() => {
                format!("step {key} was not started with --pty; leave it out")
            }
            _ => {
                if !self.quiet && !matches!(stdio.output, Output::Client { .. }) {
                    report::warning(format!(
                        "the stdout of step {key} does not go to its srun, and cannot be shown"
                    ));
                }
                return Ok(());
            }
        };
        Err(Failure::new(problem))
    }

    /// Gives the worst status among the tasks that end meanwhile.
    fn watch(&self, client: &Client, step: &Step) -> Result<u8, Failure> {
        let readers = match step.spec.stdio.input {
            Input::Client { rank } => {
                let holder = |rank| step.parts.iter().position(|part| part.ranks.contains(rank));
                let node_id = self.input_rank.or(rank).and_then(holder);
                node_id.map_or(Readers::All, |node_id| Readers::Node(node_id as u32))
            }
            Input::Null | Input::File(_) => Readers::Nobody,
        };
        let onlooker = Onlooker { input_rank: self.input_rank };
        let mut stream =
            client.attach(step.key, step.parts.len() as u32, readers).looking_on(onlooker);
        let signals = Signals::catch(&[])?;
        let raw_mode = self.terminal.then(RawMode::enter).transpose();
        let raw_mode = raw_mode.map_err(|_| Failure::new("--pty needs a terminal as its stdin"))?;
        let files = [duplicate(io::stdout())?, duplicate(io::stderr())?];
        let mut printer =
            Printer::new(files, self.label.then(|| step.task_count()), raw_mode.is_some())?;
        let mut feed = Feed::new(duplicate(io::stdin()).ok());
        let (mut tasks, mut worst) = (Tasks::default(), Exit::SUCCESS);
        loop {
            if let Some(signal) =
                std::iter::from_fn(|| signals.next()).find(|signal| STOPPING.contains(signal))
            {
                return Ok(Exit::Signal(signal as u8).status());
            }
            let events = if printer.is_idle() { stream.advance()? } else { Vec::new() };
            for (node_id, event) in events {
                match event {
                    StepEvent::Output { rank, channel, data } if self.shows(rank, channel) => {
                        printer.task_output(rank, channel, data)
                    }
                    StepEvent::Output { .. } | StepEvent::Done => {}
                    StepEvent::Notice(line) => printer.line(&line),
                    StepEvent::TaskEnded { rank, exit } => {
                        printer.task_ended(rank);
                        tasks.record(node_id, rank, exit);
                        worst = worst.worse(exit);
                    }
                }
            }
            tasks
                .take_failures(step)
                .iter()
                .for_each(|line| printer.note(format!("error: {line}")));
            printer.flush()?;
            if stream.is_done() && printer.is_idle() {
                return Ok(worst.status());
            }
            if sleep(&signals, &mut stream, &feed, &printer)? {
                feed.pass_on(&mut stream)?;
            }
        }
    }

    fn shows(&self, rank: u32, channel: Channel) -> bool {
        let only = if channel == Channel::Stdout { self.output_rank } else { self.error_rank };
        only.is_none_or(|only| only == rank)
    }
}

/// Says whether there is input to read.
fn sleep(
    signals: &Signals,
    stream: &mut Attachment,
    feed: &Feed,
    printer: &Printer,
) -> io::Result<bool> {
    let pause = feed.pause_left();
    let input = feed.descriptor(stream.input_room() > 0).map(|input| (input, PollFlags::IN));
    let (awaited, retry) = match printer.waits_for() {
        Some(file) => (Some((file, PollFlags::OUT)), None),
        None => (interest_of(stream), stream.retry_in()),
    };
    let watched: Vec<_> = input.into_iter().chain(awaited).collect();
    let ready = signals.wait(&watched, retry.into_iter().chain(pause).min())?;
    Ok(input.is_some() && ready[0])
}
