//! The client's end of a step's input and output; see [`drover_wire::stream`].
//!
//! Each node's events are delivered once and in order, and input is kept until every node that
//! reads it has taken it, so a broken connection is simply made again.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use drover_model::{RefusalKind, StepKey, TerminalSize};
use drover_wire::frame::{self, FrameBuffer, FrameError};
use drover_wire::stream::{
    Attach, Down, FromStep, INPUT_WINDOW_BYTES, OUTPUT_WINDOW_BYTES, Onlooker, Resume, StepEvent,
    ToStep, Up,
};
use drover_wire::{Opening, socket};

use crate::signpost::{self, Signpost};
use crate::{Client, Error, Patience};

/// What an event is taken to weigh besides its data, so that empty ones are acknowledged too.
const EVENT_OVERHEAD_BYTES: usize = 64;
const GAP_NOTICE: &str = "[output is missing here, because the step did not wait for this reader]";

const CONFIRM_AGAIN: Duration = Duration::from_secs(1);

/// Never blocks. Poll [`Attachment::descriptor`], and call [`Attachment::advance`] when it is ready
/// and after giving input. A caller that cannot take more output yet holds the tasks back by not
/// calling it.
pub struct Attachment {
    client: Client,
    step: StepKey,
    /// The nodes that are not done, by node id.
    nodes: BTreeMap<u32, NodeStream>,
    input: HeldInput,
    terminal: Option<TerminalSize>,
    onlooker: Option<Onlooker>,
    link: Link,
    failing_since: Option<Instant>,
    /// The nodes that have given their last event, which they may not know that we have.
    finished: Vec<Resume>,
    /// When they were last told so, and the connection on which.
    confirmed: Option<(Instant, Option<UnixStream>)>,
}

/// Which nodes the client's input goes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    Nobody,
    Node(u32),
    All,
}

#[derive(Default)]
struct NodeStream {
    received: u64,
    unacknowledged_bytes: usize,
    input_taken: u64,
}

struct HeldInput {
    readers: Readers,
    /// The offset of the first byte held.
    start: u64,
    bytes: Vec<u8>,
    ended: bool,
}

enum Link {
    Up { stream: UnixStream, incoming: FrameBuffer, outgoing: Vec<u8>, signpost: Option<Signpost> },
    Down { retry_at: Instant },
}

impl Client {
    pub fn attach(&self, step: StepKey, node_count: u32, readers: Readers) -> Attachment {
        Attachment {
            client: self.clone(),
            step,
            nodes: (0..node_count).map(|node_id| (node_id, NodeStream::default())).collect(),
            input: HeldInput { readers, start: 0, bytes: Vec::new(), ended: false },
            terminal: None,
            onlooker: None,
            link: Link::Down { retry_at: Instant::now() },
            failing_since: None,
            finished: Vec::new(),
            confirmed: None,
        }
    }
}

impl Attachment {
    /// Leaves the step's own client in its place. Missed output is told in a `Notice`.
    pub fn looking_on(self, onlooker: Onlooker) -> Self {
        Self { onlooker: Some(onlooker), ..self }
    }

    /// Whether every node has given its last event.
    pub fn is_done(&self) -> bool {
        self.nodes.is_empty()
    }

    /// None while the connection is down, and once the step is done.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match &self.link {
            Link::Up { stream, .. } if !self.is_done() => Some(stream.as_fd()),
            _ => None,
        }
    }

    /// Whether to poll the descriptor for writing as well.
    pub fn has_unsent(&self) -> bool {
        matches!(&self.link, Link::Up { outgoing, .. } if !outgoing.is_empty())
    }

    /// How soon `advance` should be called, though there is nothing to read.
    pub fn retry_in(&self) -> Option<Duration> {
        match &self.link {
            _ if self.is_done() => None,
            Link::Up { signpost, .. } => signpost.as_ref().map(Signpost::look_in),
            Link::Down { retry_at } => Some(retry_at.saturating_duration_since(Instant::now())),
        }
    }

    /// For a caller that has every event and still waits for the step to end. A sandboxed part
    /// ends only once its last event is acknowledged, and a break may have lost that, so it is
    /// repeated. Returns how soon to call again.
    pub fn confirm(&mut self) -> Duration {
        let (since, _) = self.confirmed.get_or_insert_with(|| (Instant::now(), None));
        if let Some(left) = CONFIRM_AGAIN.checked_sub(since.elapsed()) {
            return left;
        }
        let opening = Opening::Attach(Attach { step: self.step, nodes: self.finished.clone() });
        let stream = socket::connect(self.client.socket()).ok();
        let stream = stream.filter(|stream| frame::write(stream, &opening).is_ok());
        self.confirmed = Some((Instant::now(), stream));
        CONFIRM_AGAIN
    }

    /// How many bytes [`Self::send_input`] may be given now.
    pub fn input_room(&mut self) -> usize {
        let taken = match self.input.readers {
            Readers::Nobody => None,
            Readers::Node(node_id) => self.nodes.get(&node_id).map(|node| node.input_taken),
            Readers::All => self.nodes.values().map(|node| node.input_taken).min(),
        };
        let input = &mut self.input;
        let Some(taken) = taken.filter(|_| !input.ended) else { return 0 };
        let released = taken.saturating_sub(input.start).min(input.bytes.len() as u64);
        input.bytes.drain(..released as usize);
        input.start += released;
        INPUT_WINDOW_BYTES.saturating_sub(input.bytes.len())
    }

    pub fn send_input(&mut self, data: &[u8]) -> Result<(), Error> {
        let offset = self.input.start + self.input.bytes.len() as u64;
        self.input.bytes.extend_from_slice(data);
        self.send_to_readers(ToStep::Input { offset, data: data.into() })
    }

    pub fn end_input(&mut self) -> Result<(), Error> {
        self.input.ended = true;
        self.send_to_readers(ToStep::InputEnd)
    }

    pub fn resize(&mut self, size: TerminalSize) -> Result<(), Error> {
        self.terminal = Some(size);
        self.send_to_readers(ToStep::Resize(size))
    }

    /// The events that one read brings, each with its node's id. A node's last event is `Done`,
    /// even if its supervisor was lost.
    pub fn advance(&mut self) -> Result<Vec<(u32, StepEvent)>, Error> {
        if let Link::Up { signpost: Some(signpost), .. } = &mut self.link
            && signpost.has_moved()
        {
            self.lose();
        }
        if matches!(self.link, Link::Down { .. }) && self.retry_in() == Some(Duration::ZERO) {
            self.connect()?;
        }
        let mut events = Vec::new();
        match self.receive(&mut events) {
            Ok(()) => self.flush(),
            Err(Error::Protocol(error)) if error.is_transient() => self.lose(),
            Err(Error::Refused(refusal)) if refusal.kind == RefusalKind::Unreachable => self.lose(),
            Err(error) => return Err(error),
        }
        Ok(events)
    }

    fn receive(&mut self, events: &mut Vec<(u32, StepEvent)>) -> Result<(), Error> {
        let Link::Up { stream, incoming, .. } = &mut self.link else { return Ok(()) };
        match incoming.fill(&*stream) {
            Err(FrameError::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => outcome?,
        }
        while let Link::Up { incoming, .. } = &mut self.link {
            match incoming.take()? {
                None => break,
                Some(Up::Refused(refusal)) => return Err(refusal.into()),
                Some(Up::Node { node_id, message }) => {
                    if self.follows_gap(node_id, &message) {
                        events.push((node_id, StepEvent::Notice(GAP_NOTICE.into())));
                    }
                    events.extend(self.accept(node_id, message)?.map(|event| (node_id, event)));
                }
            }
        }
        Ok(())
    }

    fn follows_gap(&self, node_id: u32, message: &FromStep) -> bool {
        let node = self.nodes.get(&node_id).filter(|_| self.onlooker.is_some());
        node.is_some_and(|node| {
            node.received > 0
                && match message {
                    FromStep::Event { number, .. } => *number > node.received,
                    FromStep::Gone => true,
                    FromStep::InputTaken { .. } => false,
                }
        })
    }

    fn accept(&mut self, node_id: u32, message: FromStep) -> Result<Option<StepEvent>, Error> {
        let Some(node) = self.nodes.get_mut(&node_id) else { return Ok(None) };
        let event = match message {
            FromStep::InputTaken { offset } => {
                node.input_taken = node.input_taken.max(offset);
                return Ok(None);
            }
            FromStep::Gone => {
                self.nodes.remove(&node_id);
                return Ok(Some(StepEvent::Done));
            }
            FromStep::Event { number, .. } if number < node.received => return Ok(None),
            FromStep::Event { number, event } => {
                node.received = number.saturating_add(1);
                event
            }
        };
        self.failing_since = None;
        node.unacknowledged_bytes += EVENT_OVERHEAD_BYTES
            + match &event {
                StepEvent::Output { data, .. } | StepEvent::Notice(data) => data.len(),
                StepEvent::TaskEnded { .. } | StepEvent::Done => 0,
            };
        let (received, is_last) = (node.received, matches!(event, StepEvent::Done));
        if is_last || node.unacknowledged_bytes >= OUTPUT_WINDOW_BYTES / 4 {
            node.unacknowledged_bytes = 0;
            self.send(Some(node_id), ToStep::Acknowledge { received })?;
        }
        if is_last {
            self.finished.push(Resume { node_id, received, onlooker: self.onlooker });
            self.nodes.remove(&node_id);
        }
        Ok(Some(event))
    }

    fn send_to_readers(&mut self, message: ToStep) -> Result<(), Error> {
        match self.input.readers {
            Readers::Nobody => Ok(()),
            Readers::Node(node_id) => self.send(Some(node_id), message),
            Readers::All => self.send(None, message),
        }
    }

    /// While the link is down there is no need to keep the message: connecting says it all again.
    fn send(&mut self, node_id: Option<u32>, message: ToStep) -> Result<(), Error> {
        let Link::Up { outgoing, .. } = &mut self.link else { return Ok(()) };
        Ok(frame::encode(&Down { node_id, message }, outgoing)?)
    }

    /// A failure to send is left for the next read to find, after whatever the peer sent last.
    fn flush(&mut self) {
        let Link::Up { stream, outgoing, .. } = &mut self.link else { return };
        while !outgoing.is_empty() {
            match stream.write(outgoing) {
                Ok(count) => drop(outgoing.drain(..count)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(_) => {
                    outgoing.clear();
                    let _ = stream.shutdown(std::net::Shutdown::Read);
                }
            }
        }
    }

    fn connect(&mut self) -> Result<(), Error> {
        let (stream, signpost) = match signpost::connect(self.client.socket()) {
            Ok(connected) => connected,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(Error::NotRunning { socket: self.client.socket().to_owned() });
            }
            Err(_) => {
                self.lose();
                return Ok(());
            }
        };
        stream.set_nonblocking(true)?;
        // A supervisor takes a resumption as an acknowledgement.
        let resume = |(&node_id, node): (&u32, &mut NodeStream)| {
            node.unacknowledged_bytes = 0;
            Resume { node_id, received: node.received, onlooker: self.onlooker }
        };
        let attach = Attach { step: self.step, nodes: self.nodes.iter_mut().map(resume).collect() };
        let mut outgoing = Vec::new();
        frame::encode(&Opening::Attach(attach), &mut outgoing)?;
        self.link = Link::Up { stream, incoming: FrameBuffer::default(), outgoing, signpost };
        if !self.input.bytes.is_empty() {
            let data = self.input.bytes.clone().into();
            self.send_to_readers(ToStep::Input { offset: self.input.start, data })?;
        }
        if self.input.ended {
            self.send_to_readers(ToStep::InputEnd)?;
        }
        self.terminal.map_or(Ok(()), |size| self.resize(size))
    }

    fn lose(&mut self) {
        if self.onlooker.is_some() && matches!(self.link, Link::Up { .. }) {
            // A supervisor cannot tell what it has had from an onlooker, so nothing is sent twice.
            self.input.start += std::mem::take(&mut self.input.bytes).len() as u64;
        }
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        let pause = Patience::Endless.pause(since).unwrap_or_default();
        self.link = Link::Down { retry_at: Instant::now() + pause };
    }
}
