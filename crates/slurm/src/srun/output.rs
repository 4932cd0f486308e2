//! The tasks' output and `srun`'s own lines, written in the order in which they came.

use std::collections::VecDeque;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};

use drover_model::Bytes;
use drover_wire::stream::Channel;

use super::routing::duplicate;
use crate::report;

/// Small pieces are joined up to this size, to save system calls.
const JOINED_BYTES: usize = 32 << 10;
/// What a pipe of ours is enlarged to once output is heavy, so that its reader need not wake us
/// after every few reads.
const PIPE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stream {
    Output,
    Error,
    /// `srun`'s stderr, wherever the tasks' goes.
    Messages,
}

pub struct Printer {
    /// By [`Stream`]. One that could not be written to is gone.
    files: [Option<File>; 3],
    queue: VecDeque<(Stream, Vec<u8>)>,
    /// How much of the queue's first piece is out.
    written: usize,
    label_width: Option<usize>,
    /// For the tasks' two streams, the rank whose labelled line has not ended.
    open_line: [Option<u32>; 2],
    raw_terminal: bool,
    has_enlarged_pipe: bool,
}

impl Printer {
    /// `labelled_tasks` is the step's task count if lines are to be labelled.
    pub fn new(
        [output, error]: [File; 2],
        labelled_tasks: Option<u32>,
        raw_terminal: bool,
    ) -> io::Result<Self> {
        Ok(Self {
            files: [output, error, duplicate(io::stderr())?].map(Some),
            queue: VecDeque::new(),
            written: 0,
            label_width: labelled_tasks.map(|tasks| tasks.saturating_sub(1).to_string().len()),
            open_line: [None; 2],
            raw_terminal,
            has_enlarged_pipe: false,
        })
    }

    pub fn task_output(&mut self, rank: u32, channel: Channel, data: Bytes) {
        let stream = if channel == Channel::Stdout { Stream::Output } else { Stream::Error };
        let Some(width) = self.label_width else { return self.push(stream, data.0) };
        let label = format!("{rank:width$}: ");
        let open_line = &mut self.open_line[stream as usize];
        let mut text = Vec::with_capacity(data.len() + label.len());
        if open_line.take_if(|other| *other != rank).is_some() {
            text.push(b'\n');
        }
        for line in data.split_inclusive(|&byte| byte == b'\n') {
            if open_line.is_none() {
                text.extend_from_slice(label.as_bytes());
            }
            text.extend_from_slice(line);
            *open_line = (!line.ends_with(b"\n")).then_some(rank);
        }
        self.push(stream, text);
    }

    /// Ends a labelled line that the task left open.
    pub fn task_ended(&mut self, rank: u32) {
        for stream in [Stream::Output, Stream::Error] {
            if self.open_line[stream as usize].take_if(|open| *open == rank).is_some() {
                self.push(stream, b"\n".to_vec());
            }
        }
    }

    /// `srun: MESSAGE`.
    pub fn note(&mut self, message: impl Display) {
        self.line(report::line(message).as_bytes());
    }

    pub fn line(&mut self, text: &[u8]) {
        let end: &[u8] = if self.raw_terminal { b"\r\n" } else { b"\n" };
        self.push(Stream::Messages, [text.trim_ascii_end(), end].concat());
    }

    fn push(&mut self, stream: Stream, data: Vec<u8>) {
        if data.len() > 4 * JOINED_BYTES
            && let Some(file) = &self.files[stream as usize]
            && !std::mem::replace(&mut self.has_enlarged_pipe, true)
            && rustix::pipe::fcntl_getpipe_size(file).is_ok_and(|size| size < PIPE_BYTES)
        {
            // The kernel may have a lower limit, which costs only time.
            let _ = rustix::pipe::fcntl_setpipe_size(file, PIPE_BYTES);
        }
        match self.queue.back_mut() {
            Some((last, text)) if *last == stream && text.len() + data.len() <= JOINED_BYTES => {
                text.extend(data);
            }
            _ => self.queue.push_back((stream, data)),
        }
    }

    /// The file that has to take more before the rest can be written.
    pub fn waits_for(&self) -> Option<BorrowedFd<'_>> {
        self.files[self.queue.front()?.0 as usize].as_ref().map(File::as_fd)
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Writes until all is out, or a signal or a full file cuts a write short. After an error, that
    /// stream's output is dropped.
    pub fn flush(&mut self) -> io::Result<()> {
        while let Some((stream, text)) = self.queue.front() {
            let (file, rest) = (&mut self.files[*stream as usize], &text[self.written..]);
            match file.as_mut().map_or(Ok(rest.len()), |file| file.write(rest)) {
                Ok(count) if count < rest.len() => {
                    self.written += count;
                    break;
                }
                Ok(_) => {}
                Err(error) => match error.kind() {
                    io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock => break,
                    _ if file.take().is_some() && *stream != Stream::Messages => return Err(error),
                    _ => {}
                },
            }
            self.queue.pop_front();
            self.written = 0;
        }
        Ok(())
    }
}
