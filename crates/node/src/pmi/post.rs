//! Letters between a step's supervisors: each arrives once and in order, whatever daemon restarts.
//!
//! A link is dialled only when there is something to send or to wait for. The addresses came with
//! the launch; the controller is asked about a node only when that node does not answer.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use drover_model::Bytes;
use drover_wire::Address;
use drover_wire::exchange::{Knock, Letter, Receipt};
use drover_wire::frame::FrameError;
use drover_wire::stream::{NodeRoute, PartState};

use crate::supervisor::connection::{self, Connection, Frame};
use crate::supervisor::poller::Source;
use crate::supervisor::protocol::FromSupervisor;

/// A link that broke is dialled again after a pause, which doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LAST_PAUSE: Duration = Duration::from_millis(500);
/// How long an agent may take to act on a request for a link, or a node to answer on one.
const SILENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    To(u32),
    From(u32),
}

#[derive(Default)]
struct Outbox {
    address: Option<Address>,
    /// How many letters have been receipted, which is the number of the first held one.
    taken: u64,
    held: VecDeque<Frame>,
    link: Option<usize>,
    is_answering: bool,
    is_gone: bool,
    pause: Duration,
    dial_at: Option<Instant>,
    inquire_at: Option<Instant>,
}

pub struct Post {
    knock: Knock,
    addresses: Vec<Option<Address>>,
    outboxes: BTreeMap<u32, Outbox>,
    /// How many letters have come from each node.
    taken: HashMap<u32, u64>,
    links: HashMap<usize, (End, Connection)>,
    deadline: Option<Instant>,
}

impl Post {
    /// `addresses` are by node id.
    pub fn new(knock: Knock, addresses: Vec<Option<Address>>) -> Self {
        Self {
            knock,
            addresses,
            outboxes: BTreeMap::new(),
            taken: HashMap::new(),
            links: HashMap::new(),
            deadline: None,
        }
    }

    fn outbox(&mut self, node: u32) -> &mut Outbox {
        self.outboxes.entry(node).or_insert_with(|| Outbox {
            address: self.addresses.get(node as usize).cloned().flatten(),
            ..Outbox::default()
        })
    }

    pub fn send(&mut self, to: u32, body: &[u8]) {
        let outbox = self.outbox(to);
        if outbox.is_gone {
            return;
        }
        let letter = Letter { number: outbox.taken + outbox.held.len() as u64, body: body.into() };
        let frame = connection::encode(&letter, body.len());
        outbox.held.push_back(frame.clone());
        if let Some((_, link)) = outbox.link.and_then(|index| self.links.get_mut(&index)) {
            link.send_frame(frame);
        }
    }

    /// Replaces any earlier link with the same end. Call [`Self::hear`] next.
    pub fn adopt(&mut self, end: End, index: usize, mut link: Connection) {
        if link.reassign(Source::Peer).is_err() {
            return;
        }
        match end {
            End::From(node) => link.send(&Receipt { taken: *self.taken.entry(node).or_default() }),
            End::To(node) => {
                let outbox = self.outbox(node);
                (outbox.link, outbox.is_answering) = (Some(index), false);
                outbox.held.iter().for_each(|frame| link.send_frame(frame.clone()));
            }
        }
        self.links.retain(|_, (other, _)| *other != end);
        self.links.insert(index, (end, link));
    }

    /// The new letters on a link, each with its sender.
    pub fn hear(&mut self, index: usize) -> Vec<(u32, Bytes)> {
        let mut letters = Vec::new();
        let Some((end, mut link)) = self.links.remove(&index) else { return letters };
        let filled = link.fill();
        let read = match end {
            End::From(node) => self.take_letters(node, &mut link, &mut letters),
            End::To(node) => self.outbox(node).take_receipts(&mut link),
        };
        if filled.is_ok() && read.is_ok() {
            self.links.insert(index, (end, link));
        } else if let End::To(node) = end {
            let outbox = self.outbox(node);
            outbox.pause = (outbox.pause * 2).clamp(FIRST_PAUSE, LAST_PAUSE);
            outbox.dial_at = Some(Instant::now() + outbox.pause);
            (outbox.link, outbox.is_answering) = (None, false);
        }
        letters
    }

    fn take_letters(
        &mut self,
        from: u32,
        link: &mut Connection,
        letters: &mut Vec<(u32, Bytes)>,
    ) -> Result<(), FrameError> {
        let taken = self.taken.entry(from).or_default();
        while let Some(Letter { number, body }) = link.take()? {
            if number == *taken {
                *taken += 1;
                letters.push((from, body));
                link.send(&Receipt { taken: *taken });
            }
        }
        Ok(())
    }

    /// The controller's answer about a node that was silent.
    pub fn located(&mut self, node: u32, route: NodeRoute) {
        let outbox = self.outbox(node);
        outbox.address = route.address.or(outbox.address.take());
        if route.part != PartState::Running {
            outbox.is_gone = true;
            outbox.held.clear();
        }
    }

    /// Whether the node's part has ended. It waited for the receipts of all that it sent.
    pub fn is_gone(&self, node: u32) -> bool {
        self.outboxes.get(&node).is_some_and(|outbox| outbox.is_gone)
    }

    pub fn is_delivered(&self) -> bool {
        self.outboxes.values().all(|outbox| outbox.held.is_empty())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Keeps a link to each node that has letters to get, or that is `awaited`: the link breaks
    /// if that node's part ends.
    pub fn advance(&mut self, awaited: &[u32], now: Instant, news: &mut Vec<FromSupervisor>) {
        for &node in awaited {
            self.outbox(node);
        }
        let mut alarms = Vec::new();
        for (&node_id, outbox) in &mut self.outboxes {
            let is_needed = !outbox.held.is_empty() || awaited.contains(&node_id);
            if outbox.is_answering || outbox.is_gone || !is_needed {
                outbox.inquire_at = None;
                continue;
            }
            if *outbox.inquire_at.get_or_insert(now + SILENCE) <= now {
                outbox.inquire_at = Some(now + SILENCE);
                news.push(FromSupervisor::Locate(node_id));
            }
            alarms.extend(outbox.inquire_at);
            if let (None, Some(address)) = (outbox.link, &outbox.address) {
                if outbox.dial_at.is_none_or(|at| at <= now) {
                    outbox.dial_at = Some(now + SILENCE);
                    news.push(FromSupervisor::Dial {
                        knock: self.knock,
                        node_id,
                        address: address.clone(),
                    });
                }
                alarms.extend(outbox.dial_at);
            }
        }
        self.deadline = alarms.into_iter().min();
        for (_, link) in self.links.values_mut() {
            // Reading finds a link that is broken.
            let _ = link.flush();
        }
    }
}

impl Outbox {
    fn take_receipts(&mut self, link: &mut Connection) -> Result<(), FrameError> {
        while let Some(Receipt { taken }) = link.take()? {
            (self.is_answering, self.pause) = (true, Duration::ZERO);
            while self.taken < taken && self.held.pop_front().is_some() {
                self.taken += 1;
            }
        }
        Ok(())
    }
}
