//! The clients that watch a part beside its own, as `sattach` does.
//!
//! Nothing waits for an onlooker: one that falls behind misses output, and sees the gap in the
//! events' numbers. Its input joins the client's, and its leaving changes nothing.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use drover_wire::stream::{FromStep, INPUT_WINDOW_BYTES, OUTPUT_WINDOW_BYTES, ToStep};

use super::input::Feed;
use crate::supervisor::connection::{Connection, Frame};

/// The most that watch one part. One more takes the place of the first.
const MOST: usize = 32;
/// A newcomer is shown at least this much of what came before it.
const RECENT_BYTES: usize = 64 << 10;
/// How long an ended part waits for its onlookers to take the rest.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Onlookers {
    present: VecDeque<Onlooker>,
    recent: VecDeque<Frame>,
    recent_bytes: usize,
    /// Set by the last event.
    closes_at: Option<Instant>,
}

struct Onlooker {
    connection: Connection,
    /// The local id of the one task that its input is for.
    reader: Option<usize>,
    typed: Vec<u8>,
    /// The offset at which `typed` ends.
    typed_until: u64,
}

impl Onlookers {
    pub fn admit(&mut self, mut connection: Connection, reader: Option<usize>) {
        self.recent.iter().for_each(|frame| connection.send_frame(frame.clone()));
        if self.present.len() == MOST {
            self.present.pop_front();
        }
        self.present.push_back(Onlooker { connection, reader, typed: Vec::new(), typed_until: 0 });
    }

    /// Only output is ever skipped: there are few other events.
    pub fn show(&mut self, frame: &Frame, is_output: bool) {
        for Onlooker { connection, .. } in &mut self.present {
            if !is_output || connection.unsent_bytes() < 4 * OUTPUT_WINDOW_BYTES {
                connection.send_frame(frame.clone());
            }
        }
        self.recent.push_back(frame.clone());
        self.recent_bytes += frame.len();
        while let Some(old) =
            self.recent.pop_front_if(|old| self.recent_bytes - old.len() >= RECENT_BYTES)
        {
            self.recent_bytes -= old.len();
        }
    }

    pub fn close(&mut self) {
        self.closes_at = Some(Instant::now() + PATIENCE);
    }

    pub fn is_empty(&self) -> bool {
        self.present.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.closes_at.filter(|_| !self.is_empty())
    }

    /// Reads once from each.
    pub fn hear(&mut self) {
        self.present.retain_mut(Onlooker::hear);
    }

    /// Gives the tasks one onlooker's input, if they have taken the last. Says whether it did.
    pub fn pass_input_on(&mut self, feed: &mut Feed) -> bool {
        let has_typed = self.present.iter_mut().find(|onlooker| !onlooker.typed.is_empty());
        let Some(onlooker) = has_typed.filter(|_| !feed.has_aside()) else { return false };
        feed.add_aside(std::mem::take(&mut onlooker.typed), onlooker.reader);
        onlooker.connection.send(&FromStep::InputTaken { offset: onlooker.typed_until });
        true
    }

    pub fn flush(&mut self, now: Instant) {
        self.present.retain_mut(|Onlooker { connection, .. }| {
            connection.flush().is_ok()
                && self.closes_at.is_none_or(|at| now < at && connection.unsent_bytes() > 0)
        });
    }
}

impl Onlooker {
    /// False once it has gone, or has overrun its window.
    fn hear(&mut self) -> bool {
        let is_open = self.connection.fill().is_ok();
        loop {
            match self.connection.take() {
                Ok(Some(ToStep::Input { offset, data })) => {
                    self.typed.extend_from_slice(&data);
                    self.typed_until = offset.saturating_add(data.len() as u64);
                }
                Ok(Some(_)) => {}
                Ok(None) => return is_open && self.typed.len() <= INPUT_WINDOW_BYTES,
                Err(_) => return false,
            }
        }
    }
}
