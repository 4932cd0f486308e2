//! `drover logs`: a batch job's output, so far or until it ends.
//!
//! The job's state comes from the feed. Its files are looked at every so often, since no
//! notification tells of what another host writes to a shared file system.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use drover_client::Client;
use drover_model::{Job, JobId, JobKind, JobRef, RunId};
use drover_slurm::shared::reason;

use super::output_file::{OutputFile, Stream, empties_its_files, harmless};
use super::selection::{News, Selection};
use super::tail::Tail;
use super::{GLANCE, reader_has_gone};
use crate::operands::job_reference;
use crate::output::{self, note, shown};

const READING_INTERVAL: Duration = Duration::from_millis(200);
/// A longer line is printed in pieces, each with its task's label.
const LINE_BYTES: usize = 64 << 10;

#[derive(Args)]
pub struct Options {
    /// A batch job, an array or some of its tasks: 12, 12_3, 12_[3-5] or 12.server
    #[arg(value_parser = job_reference)]
    job: JobRef,
    /// Wait for the job to start, and print its output as it comes until it has ended
    #[arg(short, long)]
    follow: bool,
    /// Only the job's standard output
    #[arg(long, conflicts_with = "stderr")]
    stdout: bool,
    /// Only the job's standard error, on this command's standard output
    #[arg(long)]
    stderr: bool,
}

struct Logs<'a> {
    options: &'a Options,
    /// Each record that has not ended for good.
    unfinished: HashSet<JobId>,
    /// The runs whose files are still to be read, by task.
    runs: BTreeMap<(Option<u32>, RunId), Job>,
    /// Tasks may share a file, and so may a job's attempts.
    files: HashMap<PathBuf, Reading>,
    has_any_run: bool,
    has_failed: bool,
}

struct Reading {
    run: RunId,
    tail: Tail,
    printer: Printer,
    has_complained: bool,
}

struct Printer {
    stream: Stream,
    label: String,
    unended_line: Vec<u8>,
}

pub fn run(client: &Client, options: &Options) -> Result<ExitCode> {
    let (mut selection, mut news) = Selection::open(client, std::slice::from_ref(&options.job))?;
    let mut logs = Logs {
        options,
        unfinished: HashSet::new(),
        runs: BTreeMap::new(),
        files: HashMap::new(),
        has_any_run: false,
        has_failed: false,
    };
    let mut wait = news.iter().find_map(|news| match news {
        News::Record { job, .. } if job.waiting().is_some() => Some(reason(job)),
        _ => None,
    });
    loop {
        news.into_iter().try_for_each(|news| logs.take(news))?;
        if let Some(reason) = wait.take().filter(|_| !logs.has_any_run) {
            let sequel = if options.follow { "waiting for it" } else { "-f waits for its output" };
            note(format_args!("job {} is pending ({reason}); {sequel}", options.job));
        }
        logs.print()?;
        if !options.follow || logs.unfinished.is_empty() || reader_has_gone() {
            break;
        }
        news =
            selection.next_within(if logs.runs.is_empty() { GLANCE } else { READING_INTERVAL })?;
    }
    if !logs.has_any_run && logs.unfinished.is_empty() {
        note(format_args!("job {0} ended before it ran; see `drover why {0}`", options.job));
    }
    Ok(u8::from(logs.has_failed).into())
}

impl Logs<'_> {
    fn take(&mut self, news: News) -> Result<()> {
        let (job, has_next_attempt) = match news {
            News::Record { job, has_next_attempt } => (*job, has_next_attempt),
            News::Emptied(id) => {
                self.unfinished.remove(&id);
                return Ok(());
            }
        };
        if job.spec.kind != JobKind::Batch {
            bail!(
                "job {} is no batch job, so its output goes to its srun or salloc; sattach shows a running step's",
                job.reference()
            );
        }
        match job.is_finished() && !has_next_attempt {
            true => self.unfinished.remove(&job.id),
            false => self.unfinished.insert(job.id),
        };
        // What an earlier attempt wrote is read one last time, unless this one has taken its file.
        let key = |attempt| (job.array_task(), RunId { job: job.id, attempt });
        let earlier: Vec<_> = self.runs.extract_if(key(0)..key(job.attempt), |_, _| true).collect();
        let path = |job: &Job| OutputFile::of(job, Stream::Output).map(|file| file.path);
        for (_, run) in earlier.iter().filter(|(_, run)| path(run) != path(&job)) {
            self.print_run(run, false)?;
        }
        if job.run().is_some() {
            self.has_any_run = true;
            self.runs.insert(key(job.attempt), job);
        }
        Ok(())
    }

    fn print(&mut self) -> Result<()> {
        let mut runs = std::mem::take(&mut self.runs);
        for job in runs.values() {
            self.print_run(job, job.is_finished() || !self.options.follow)?;
        }
        runs.retain(|_, job| !job.is_finished());
        self.runs = runs;
        Ok(())
    }

    fn print_run(&mut self, job: &Job, is_last_time: bool) -> Result<()> {
        let Options { stdout, stderr, .. } = *self.options;
        let output = OutputFile::of(job, if stderr { Stream::Error } else { Stream::Output });
        let is_apart = |error: &OutputFile| output.as_ref().is_some_and(|it| it.path != error.path);
        let error = OutputFile::of(job, Stream::Error).filter(|error| !stdout && is_apart(error));
        for (file, stream) in [(output, Stream::Output), (error, Stream::Error)] {
            if let Some(file) = file {
                self.print_file(job, &file, stream, is_last_time)?;
            }
        }
        Ok(())
    }

    fn print_file(
        &mut self,
        job: &Job,
        file: &OutputFile,
        stream: Stream,
        is_last_time: bool,
    ) -> Result<()> {
        let (run, path) = (job.run_id(), shown(&file.path));
        let label = label(job, &self.options.job, file, stream);
        let reading = self.files.entry(file.path.clone()).or_insert_with(|| Reading {
            run,
            tail: Tail::default(),
            printer: Printer { stream, label, unended_line: Vec::new() },
            has_complained: false,
        });
        if reading.run.job == run.job && reading.run.attempt > run.attempt {
            return Ok(());
        } else if reading.run.job == run.job && reading.run != run {
            reading.run = run;
            if empties_its_files(job) {
                note(format_args!("job {} runs again, and begins {path} afresh", job.reference()));
                reading.printer.print(&[], true)?;
                reading.tail = Tail::default();
            }
        }
        let mut read = || -> io::Result<Result<()>> {
            let Some((opened, metadata)) = file.open()? else { return Ok(Ok(())) };
            if reading.tail.rewind_if_replaced(&opened)? {
                note(format_args!("{path} was truncated, and is printed from its start"));
            }
            loop {
                let chunk = reading.tail.next_chunk(&opened, metadata.len())?;
                let printed = reading.printer.print(&chunk, is_last_time && chunk.is_empty());
                if chunk.is_empty() || printed.is_err() || reader_has_gone() {
                    return Ok(printed);
                }
            }
        };
        let is_discarded = |stream| {
            OutputFile::of(job, stream).is_some_and(|file| file.path.as_os_str() == "/dev/null")
        };
        match read() {
            Ok(printed) => return printed,
            Err(error) if error.kind() == io::ErrorKind::NotFound && !is_last_time => {}
            // Whoever sends one stream there has asked for it not to be kept.
            Err(_)
                if is_discarded(stream)
                    && (stream == Stream::Error || !is_discarded(Stream::Error)) => {}
            Err(_) if reading.has_complained => {}
            Err(error) => {
                note(format_args!("cannot read {path}, of job {}: {error}", job.reference()));
                (reading.has_complained, self.has_failed) = (true, true);
            }
        }
        Ok(())
    }
}

/// Lines are labelled where several tasks were named, unless they all write this one file.
fn label(job: &Job, named: &JobRef, file: &OutputFile, stream: Stream) -> String {
    let is_one_of_many = job.array.as_ref().is_some_and(|part| {
        named.id == part.array
            && named.tasks.as_ref().map_or(part.extent.count, |tasks| tasks.len()) > 1
    });
    let has_own_file = || {
        let mut other = Job { id: JobId(job.id.0 + 1), ..job.clone() };
        let next = job.array_task().map_or(0, |task| task + 1);
        other.array.iter_mut().for_each(|part| part.tasks = [next].into_iter().collect());
        [stream, Stream::Error].iter().all(|&stream| {
            OutputFile::of(&other, stream).is_none_or(|others| others.path != file.path)
        })
    };
    if is_one_of_many && has_own_file() { format!("{}: ", job.reference()) } else { String::new() }
}

impl Printer {
    /// A pipe or file gets the job's own bytes, and a terminal only their text.
    fn print(&mut self, chunk: &[u8], is_end: bool) -> Result<()> {
        let is_terminal = match self.stream {
            Stream::Output => io::stdout().is_terminal(),
            Stream::Error => io::stderr().is_terminal(),
        };
        self.unended_line.extend(chunk);
        let is_line_end = |byte: &u8| *byte == b'\n' || is_terminal && *byte == b'\r';
        let is_labelled = !self.label.is_empty();
        let whole = match self.unended_line.iter().rposition(is_line_end) {
            Some(last) if is_labelled || is_terminal => last + 1,
            None if is_labelled && !is_end && self.unended_line.len() < LINE_BYTES => 0,
            _ => self.unended_line.len(),
        };
        let mut text = Vec::with_capacity(whole);
        for line in self.unended_line[..whole].split_inclusive(is_line_end) {
            let has_end = line.last().is_some_and(is_line_end);
            let (body, end) = line.split_at(line.len() - usize::from(has_end));
            text.extend(self.label.bytes());
            match is_terminal {
                true => text.extend(harmless(body).bytes()),
                false => text.extend(body),
            }
            text.extend(if is_labelled && !has_end { &b"\n"[..] } else { end });
        }
        self.unended_line.drain(..whole);
        match self.stream {
            Stream::Output => output::print(text),
            Stream::Error => io::stderr().write_all(&text).or(Ok(())),
        }
    }
}
