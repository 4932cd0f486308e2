//! The client's input, on its way to each task that reads it.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use drover_wire::stream::INPUT_WINDOW_BYTES;
use rustix::io::Errno;

use crate::supervisor::poller::{EventFlags, Watched};

/// A client that keeps to its window stays well below this.
const MOST_HELD: usize = 4 * INPUT_WINDOW_BYTES;
/// Control-D: a terminal cannot be closed for writing alone.
const END_OF_FILE: u8 = 4;

#[derive(Default)]
pub struct Feed {
    /// By local id.
    readers: Vec<Option<Reader>>,
    /// From offset `taken` on.
    held: VecDeque<u8>,
    taken: u64,
    ended: bool,
    /// An onlooker's input, which goes ahead of what is held.
    aside: Vec<u8>,
}

struct Reader {
    pipe: Watched<OwnedFd>,
    is_terminal: bool,
    offset: u64,
    /// How much of the end of the aside it has still to take.
    aside_left: usize,
}

impl Feed {
    pub fn add_reader(&mut self, local: usize, pipe: Watched<OwnedFd>, is_terminal: bool) {
        self.readers.resize_with(self.readers.len().max(local + 1), || None);
        self.readers[local] = Some(Reader { pipe, is_terminal, offset: self.taken, aside_left: 0 });
    }

    pub fn remove_reader(&mut self, local: usize) {
        self.readers.get_mut(local).and_then(Option::take);
    }

    pub fn taken(&self) -> u64 {
        self.taken
    }

    /// False if the client left a gap or overran its window.
    pub fn accept(&mut self, offset: u64, data: &[u8]) -> bool {
        let Some(known) = (self.taken + self.held.len() as u64).checked_sub(offset) else {
            return false;
        };
        let new = data.get(known as usize..).unwrap_or_default();
        let fits = self.held.len() + new.len() <= MOST_HELD;
        if fits {
            self.held.extend(new);
        }
        fits
    }

    pub fn has_aside(&self) -> bool {
        self.readers.iter().flatten().any(|reader| reader.aside_left > 0)
    }

    /// For the task with this local id, or for all. Call only when there is no other aside.
    pub fn add_aside(&mut self, data: Vec<u8>, only: Option<usize>) {
        for (local, reader) in self.readers.iter_mut().enumerate() {
            if let Some(reader) = reader.as_mut().filter(|_| only.is_none_or(|only| only == local))
            {
                reader.aside_left = data.len();
            }
        }
        self.aside = data;
    }

    pub fn end(&mut self) {
        self.ended = true;
    }

    /// Gives each reader what it will take now, and drops what all have taken.
    pub fn deliver(&mut self) {
        let (held, start) = (&*self.held.make_contiguous(), self.taken);
        for slot in &mut self.readers {
            slot.take_if(|reader| {
                let rest = &held[(reader.offset - start) as usize..];
                !reader.deliver(&self.aside, rest, self.ended)
            });
        }
        let slowest = self.readers.iter().flatten().map(|reader| reader.offset).min();
        self.taken = slowest.unwrap_or(start + held.len() as u64);
        self.held.drain(..(self.taken - start) as usize);
    }
}

impl Reader {
    /// False when there is no more use for the pipe.
    fn deliver(&mut self, aside: &[u8], mut rest: &[u8], ended: bool) -> bool {
        if self.aside_left > 0 {
            match rustix::io::write(&*self.pipe, &aside[aside.len() - self.aside_left..]) {
                Ok(count) => self.aside_left -= count,
                Err(Errno::AGAIN) => {}
                Err(_) => return false,
            }
        }
        if self.aside_left == 0 && !rest.is_empty() {
            match rustix::io::write(&*self.pipe, rest) {
                Ok(count) => (self.offset, rest) = (self.offset + count as u64, &rest[count..]),
                Err(Errno::AGAIN) => {}
                Err(_) => return false,
            }
        }
        let mut is_waiting = self.aside_left > 0 || !rest.is_empty();
        if ended && !is_waiting {
            is_waiting = self.is_terminal
                && rustix::io::write(&*self.pipe, &[END_OF_FILE]) == Err(Errno::AGAIN);
            if !is_waiting {
                return false;
            }
        }
        self.pipe.want_if(is_waiting, EventFlags::OUT).is_ok()
    }
}
