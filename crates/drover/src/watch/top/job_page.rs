//! The page of one job: why it is as it is, its history, and the end of its output.

use std::io;
use std::os::unix::fs::FileExt;

use drover_model::{Event, EventKind, Job, JobId, JobKind, Timestamp};
use drover_wire::call::Explanation;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::pane;
use crate::output::shown;
use crate::watch::output_file::{OutputFile, Stream, harmless};
use crate::why;
use crate::words::{moment, user};

pub const WHY: usize = 0;
pub const HISTORY: usize = 1;
pub const OUTPUT: usize = 2;

const OUTPUT_BYTES: u64 = 128 << 10;
const TAB_STOP: usize = 8;

pub struct JobPage {
    pub job: JobId,
    pub focus: usize,
    pub stream: Stream,
    /// In lines: from the top for the first pane, and from the end for the others.
    pub scrolled: [usize; 3],
    pub heights: [usize; 3],
    pub explanation: Option<Result<Explanation, String>>,
    pub output: Option<Result<Vec<String>, String>>,
}

impl JobPage {
    pub fn new(job: JobId, focus: usize) -> Self {
        let (scrolled, heights, explanation, output) = Default::default();
        Self { job, focus, stream: Stream::Output, scrolled, heights, explanation, output }
    }

    pub fn draw(&mut self, job: &Job, now: Timestamp, area: Rect, buffer: &mut Buffer) {
        let width = usize::from(area.width).saturating_sub(2).max(1);
        let notice = |text: &str| wrapped(text, width, false).into_iter().map(Line::dim).collect();
        let (why, history): (Vec<Line<'_>>, Vec<Line<'_>>) = match &self.explanation {
            None => (notice("Asking the controller."), Vec::new()),
            Some(Err(error)) => (notice(error), Vec::new()),
            Some(Ok(explanation)) => {
                let sentences = why::sentences(explanation, now);
                let why = sentences.iter().flat_map(|text| wrapped(text, width, true));
                (why.collect(), history(explanation, width))
            }
        };
        let file = OutputFile::of(job, self.stream);
        let output = match (&file, &self.output) {
            (None, _) if job.spec.kind != JobKind::Batch => {
                notice("It goes to the job's srun or salloc.")
            }
            (None, _) => notice("The job has not run."),
            (_, Some(Err(error))) => notice(&format!("Cannot read it: {error}")),
            (_, Some(Ok(lines))) if !lines.is_empty() => {
                lines.iter().flat_map(|line| wrapped(line, width, false)).collect()
            }
            _ => notice("Nothing yet."),
        };
        let path = file.map(|file| shown(&file.path).to_string()).unwrap_or_default();
        let hidden = path.chars().count().saturating_sub(width.saturating_sub(12));
        let path = if hidden > 0 {
            format!("…{}", String::from_iter(path.chars().skip(hidden + 1)))
        } else {
            path
        };
        let stream = if self.stream == Stream::Output { "Output" } else { "Errors" };
        let panes = [("Why", "", why), ("History", "", history), (stream, &*path, output)];
        let areas =
            pane::stack(area, panes.each_ref().map(|(.., lines)| lines.len() + 1), self.focus);
        for (place, ((title, remark, lines), area)) in panes.into_iter().zip(areas).enumerate() {
            self.heights[place] = usize::from(area.height).saturating_sub(1);
            let spare = lines.len().saturating_sub(self.heights[place]);
            let scrolled = self.scrolled[place].min(spare);
            let first = if place == WHY { scrolled } else { spare - scrolled };
            self.scrolled[place] = scrolled;
            let arrows = [(first > 0, "↑ "), (first < spare, "↓ "), (true, remark)];
            let remark: String =
                arrows.iter().filter(|(is_due, _)| *is_due).map(|it| it.1).collect();
            let inner = pane::frame(title, remark.trim_end(), place == self.focus, area, buffer);
            lines
                .iter()
                .skip(first)
                .zip(inner.rows())
                .for_each(|(line, row)| line.render(row, buffer));
        }
    }
}

/// The last lines of the file, as a terminal would have left them.
pub fn read_output(file: &OutputFile) -> io::Result<Vec<String>> {
    let Some((file, metadata)) = file.open()? else { return Ok(Vec::new()) };
    let start = metadata.len().saturating_sub(OUTPUT_BYTES);
    let mut bytes = vec![0; (metadata.len() - start) as usize];
    let count = file.read_at(&mut bytes, start)?;
    let shown = |line: &[u8]| {
        // A progress bar draws itself over and over.
        let mut versions = line.trim_ascii_end().rsplit(|&byte| byte == b'\r');
        let mut text = String::new();
        for (place, piece) in harmless(versions.next().unwrap_or_default()).split('\t').enumerate()
        {
            let padding = if place > 0 { TAB_STOP - text.chars().count() % TAB_STOP } else { 0 };
            text.extend([&" ".repeat(padding), piece]);
        }
        text
    };
    Ok(bytes[..count].split_inclusive(|&byte| byte == b'\n').map(shown).collect())
}

fn wrapped(text: &str, width: usize, at_spaces: bool) -> Vec<Line<'static>> {
    let (mut lines, mut line, mut taken) = (Vec::new(), String::new(), 0);
    for letter in text.chars().filter(|letter| !letter.is_control()) {
        let own = if letter.is_ascii() { 1 } else { Span::raw(letter.to_string()).width() };
        if taken + own > width {
            let space = line.rfind(' ').filter(|_| at_spaces && letter != ' ');
            let rest = line.split_off(space.map_or(line.len(), |space| space + 1));
            taken = Span::raw(&rest).width();
            lines.push(std::mem::replace(&mut line, rest).into());
            if at_spaces && letter == ' ' {
                continue;
            }
        }
        line.push(letter);
        taken += own;
    }
    lines.push(line.into());
    lines
}

fn history(Explanation { job, events, .. }: &Explanation, width: usize) -> Vec<Line<'static>> {
    // A task's submission is recorded for its array alone.
    let is_untold = job.attempt == 0 && events.iter().all(|it| it.kind != EventKind::Submitted);
    let submitted = Event { run: job.run_id(), at: job.submitted, kind: EventKind::Submitted };
    let mut lines = Vec::new();
    for event in is_untold.then_some(&submitted).into_iter().chain(events) {
        let time = format!("{}  ", moment(event.at));
        let text = wrapped(&happening(job, event), width.saturating_sub(time.len()).max(1), true);
        for (place, mut line) in text.into_iter().enumerate() {
            let margin = if place == 0 { time.clone() } else { " ".repeat(time.len()) };
            line.spans.insert(0, margin.dim());
            lines.push(line);
        }
    }
    lines
}

fn happening(job: &Job, event: &Event) -> String {
    match &event.kind {
        EventKind::Submitted => "submitted".to_owned(),
        EventKind::Started if event.run == job.run_id() => {
            format!("started on {}", drover_model::hostlist::compress(job.nodes()))
        }
        EventKind::Started => "started".to_owned(),
        EventKind::Held { by_uid } => format!("held by {}", user(*by_uid)),
        EventKind::Released { by_uid } => format!("released by {}", user(*by_uid)),
        EventKind::Updated { by_uid } => format!("changed by {}", user(*by_uid)),
        EventKind::Suspended { by_uid } => format!("suspended by {}", user(*by_uid)),
        EventKind::Resumed { by_uid } => format!("resumed by {}", user(*by_uid)),
        EventKind::Warned { signal } => format!("warned of its time limit with signal {signal}"),
        EventKind::Ended(outcome) => format!("ended: {}", outcome.code().name().to_lowercase()),
        EventKind::Requeued => "back in the queue".to_owned(),
        EventKind::Paused { node, millis } => {
            format!("went on after {} seconds frozen on {node}", millis.div_ceil(1000))
        }
        EventKind::Saved { number } => format!("saved checkpoint {number}"),
        EventKind::SaveFailed { number, error } => format!("save {number} failed with {error}"),
        EventKind::Restored { number } => format!("resumed from checkpoint {number}"),
        EventKind::RestoreFailed { number, error } => {
            format!("restoring checkpoint {number} failed with {error}")
        }
        EventKind::OutOfRestarts { .. } => "ran out of restarts".to_owned(),
        EventKind::Preempted { by } => format!("preempted by job {by}"),
        EventKind::PreemptionOver => "went on after its preemption".to_owned(),
        EventKind::GapClosed => "reached the end of its gap".to_owned(),
    }
}
