//! Passing input on to the tasks, no faster than they take it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use drover_client::{Attachment, Error};

const LARGEST_READ: usize = 64 << 10;
/// A shell does not tell a running job that it has been brought to the foreground, so while input
/// waits on a terminal that is not ours, we look again this often.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

pub struct Feed {
    source: Option<File>,
    paused_until: Option<Instant>,
}

impl Feed {
    pub fn new(source: Option<File>) -> Self {
        Self { source, paused_until: None }
    }

    /// None while there is no reason to read.
    pub fn descriptor(&self, has_room: bool) -> Option<BorrowedFd<'_>> {
        self.source.as_ref().filter(|_| has_room && self.pause_left().is_none()).map(File::as_fd)
    }

    /// Ask this before [`Self::descriptor`]. A pause that ended between the two in the other order
    /// would leave the caller waiting for neither.
    pub fn pause_left(&self) -> Option<Duration> {
        self.paused_until?.checked_duration_since(Instant::now())
    }

    /// Call when the descriptor is readable. It is left blocking, since others may share it.
    pub fn pass_on(&mut self, attachment: &mut Attachment) -> Result<(), Error> {
        let Some(source) = &mut self.source else { return Ok(()) };
        // Reading would stop this process, and what was typed is meant for the shell.
        let foreground = rustix::termios::tcgetpgrp(&*source);
        if foreground.is_ok_and(|group| group != rustix::process::getpgrp()) {
            self.paused_until = Some(Instant::now() + BACKGROUND_PAUSE);
            return Ok(());
        }
        let mut data = vec![0; attachment.input_room().min(LARGEST_READ)];
        match source.read(&mut data).map_err(|error| error.kind()) {
            Ok(0) if data.is_empty() => Ok(()),
            Ok(count @ 1..) => attachment.send_input(&data[..count]),
            Err(io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => Ok(()),
            // `nohup` leaves a stdin that cannot be read, and means it as an empty one.
            Ok(0) | Err(_) => {
                self.source = None;
                attachment.end_input()
            }
        }
    }
}
