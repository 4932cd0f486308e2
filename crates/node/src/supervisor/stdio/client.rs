//! The events of a part, numbered and held until its client has acknowledged them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use drover_wire::stream::{FromStep, OUTPUT_WINDOW_BYTES, ToStep};

use crate::supervisor::connection::{Connection, Frame};

/// How long the output of an ended part waits for a client that is not connected.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Client {
    connection: Option<Connection>,
    /// Each with the bytes of output in it. The first has the number `acknowledged`.
    held: VecDeque<(Frame, usize)>,
    acknowledged: u64,
    held_bytes: usize,
    state: State,
    last_seen: Instant,
}

#[derive(PartialEq, Eq)]
enum State {
    Open,
    /// `Done` is the last event held.
    Closing,
    /// Nobody will read anything more.
    Gone,
}

impl Client {
    /// A batch script has no client, which is the same as one that has gone.
    pub fn new(expected: bool) -> Self {
        Self {
            connection: None,
            held: VecDeque::new(),
            acknowledged: 0,
            held_bytes: 0,
            state: if expected { State::Open } else { State::Gone },
            last_seen: Instant::now(),
        }
    }

    /// The client has `received` events already.
    pub fn attach(&mut self, mut connection: Connection, received: u64) {
        if self.state != State::Gone {
            self.release(received);
            self.held.iter().for_each(|(frame, _)| connection.send_frame(frame.clone()));
            self.connection = Some(connection);
        }
    }

    pub fn disconnect(&mut self) {
        (self.connection, self.last_seen) = (None, Instant::now());
    }

    pub fn give_up(&mut self) {
        *self = Self::new(false);
    }

    pub fn is_gone(&self) -> bool {
        self.state == State::Gone
    }

    pub fn is_full(&self) -> bool {
        self.held_bytes >= OUTPUT_WINDOW_BYTES
    }

    pub fn deadline(&self) -> Option<Instant> {
        (self.state == State::Closing && self.connection.is_none())
            .then(|| self.last_seen + PATIENCE)
    }

    /// Takes the next event, which has `bytes` of output in it.
    pub fn publish(&mut self, frame: Frame, bytes: usize, is_last: bool) {
        if self.state != State::Open {
            return;
        }
        if is_last {
            (self.state, self.last_seen) = (State::Closing, Instant::now());
        }
        if let Some(connection) = &mut self.connection {
            connection.send_frame(frame.clone());
        }
        self.held.push_back((frame, bytes));
        self.held_bytes += bytes;
    }

    pub fn report_input_taken(&mut self, offset: u64) {
        if let Some(connection) = &mut self.connection {
            connection.send(&FromStep::InputTaken { offset });
        }
    }

    /// Reads once, and deals with what concerns output. Returns all that was said.
    pub fn receive(&mut self) -> Vec<ToStep> {
        let Some(mut connection) = self.connection.take() else { return Vec::new() };
        let mut intact = connection.fill().is_ok();
        let mut messages = Vec::new();
        loop {
            match connection.take() {
                Ok(Some(message)) => messages.push(message),
                end => break intact &= end.is_ok(),
            }
        }
        for message in &messages {
            if let ToStep::Acknowledge { received } = *message {
                self.release(received);
            }
        }
        if intact {
            self.connection = Some(connection)
        } else {
            self.disconnect()
        }
        if self.state == State::Closing && self.held.is_empty() {
            self.give_up();
        }
        messages
    }

    fn release(&mut self, received: u64) {
        while self.acknowledged < received
            && let Some((_, bytes)) = self.held.pop_front()
        {
            self.acknowledged += 1;
            self.held_bytes -= bytes;
        }
    }

    pub fn flush(&mut self, now: Instant) {
        if self.connection.as_mut().is_some_and(|connection| connection.flush().is_err()) {
            self.disconnect();
        }
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.give_up();
        }
    }
}
