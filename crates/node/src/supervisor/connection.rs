//! Frames on a socket that never blocks the supervisor.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use drover_wire::frame::{self, FrameBuffer, FrameError};
use minicbor::{Decode, Encode};

use super::poller::{EventFlags, Poller, Source, Watched};

const FRAMES_AT_ONCE: usize = 256;

/// An encoded frame, which may be held for sending again.
pub type Frame = Rc<Vec<u8>>;

pub fn encode(message: &impl Encode<()>, size_hint: usize) -> Frame {
    let mut bytes = Vec::with_capacity(size_hint + 64);
    // The largest, the result of a part with the most tasks allowed, is far below the limit.
    let _ = frame::encode(message, &mut bytes);
    Rc::new(bytes)
}

pub struct Connection {
    socket: Watched<UnixStream>,
    incoming: FrameBuffer,
    outgoing: VecDeque<Frame>,
    /// How much of the first outgoing frame is sent.
    sent: usize,
    /// The size of all outgoing frames.
    queued: usize,
}

impl Connection {
    pub fn new(poller: &Poller, socket: UnixStream, index: usize) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let socket = poller.watch(socket, Source::Caller, index).wanting(EventFlags::IN)?;
        Ok(Self {
            socket,
            incoming: FrameBuffer::default(),
            outgoing: VecDeque::new(),
            sent: 0,
            queued: 0,
        })
    }

    pub fn reassign(&mut self, source: Source) -> io::Result<()> {
        self.socket.reassign(source)?;
        self.socket.want(EventFlags::IN)
    }

    /// The socket, and what has been read from it and not taken.
    pub fn into_stream(self) -> io::Result<(UnixStream, Vec<u8>)> {
        Ok((self.socket.try_clone()?, self.incoming.unread().to_vec()))
    }

    /// Reads once, and says whether anything came.
    pub fn fill(&mut self) -> Result<bool, FrameError> {
        match self.incoming.fill(&*self.socket) {
            Err(FrameError::Io(error)) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            result => result.map(|()| true),
        }
    }

    pub fn take<T: for<'b> Decode<'b, ()>>(&mut self) -> Result<Option<T>, FrameError> {
        self.incoming.take()
    }

    pub fn send(&mut self, message: &impl Encode<()>) {
        self.send_frame(encode(message, 0));
    }

    pub fn send_frame(&mut self, frame: Frame) {
        self.queued += frame.len();
        self.outgoing.push_back(frame);
    }

    pub fn unsent_bytes(&self) -> usize {
        self.queued - self.sent
    }

    /// Writes what the socket takes now. The poller tells when it will take more.
    ///
    /// What a peer that has gone will not take is dropped. Its last frames are still to be read,
    /// and reading finds the end.
    pub fn flush(&mut self) -> io::Result<()> {
        while !self.outgoing.is_empty() {
            let frames = self.outgoing.iter().take(FRAMES_AT_ONCE);
            let mut slices: Vec<IoSlice<'_>> = frames.map(|frame| IoSlice::new(frame)).collect();
            slices[0].advance(self.sent);
            match (&*self.socket).write_vectored(&slices) {
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => (self.outgoing, self.sent, self.queued) = (VecDeque::new(), 0, 0),
            }
            while let Some(frame) = self.outgoing.pop_front_if(|frame| frame.len() <= self.sent) {
                self.sent -= frame.len();
                self.queued -= frame.len();
            }
        }
        let more = if self.outgoing.is_empty() { EventFlags::empty() } else { EventFlags::OUT };
        self.socket.want(EventFlags::IN | more)
    }
}
