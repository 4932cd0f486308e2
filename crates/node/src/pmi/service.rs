//! One part's service: it joins the servers to the exchange, and judges when ranks wait in vain.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use drover_model::{AbortCause, Bytes, Exit};
use drover_wire::exchange::Knock;
use drover_wire::stream::NodeRoute;
use minicbor::{CborLen, Decode, Encode};

use super::classic::Classic;
use super::collective::{Collectives, Effect, Group, Meeting, Move};
use super::layout::Layout;
use super::pmix::Pmix;
use super::pmix::protocol::{FromServer, ToServer};
use super::post::{End, Post};
use super::{Progress, namespace};
use crate::supervisor::connection::Connection;
use crate::supervisor::poller::{Poller, Source};
use crate::supervisor::protocol::{Assignment, FromSupervisor};

/// How many requests for other nodes' data may be unanswered.
const FETCHES_AT_ONCE: usize = 1 << 16;
/// A rank waits only two seconds for libpmix to hear that it finalizes, so on a busy node the word
/// can come after the rank has exited.
const LATE_WORD: Duration = Duration::from_secs(5);
const UNFINALIZED: &str = "before it finalized MPI";

/// Why the step has to end.
pub struct Failure {
    pub cause: AbortCause,
    pub message: String,
}

/// The body of a letter between nodes.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Message {
    #[n(0)]
    Collective(#[n(0)] Meeting, #[n(1)] Move),
    /// Asks for what one rank has published, outside any fence.
    #[n(1)]
    Fetch {
        #[n(0)]
        ticket: u64,
        #[n(1)]
        rank: u32,
    },
    #[n(2)]
    Fetched {
        #[n(0)]
        ticket: u64,
        #[n(1)]
        data: Option<Bytes>,
    },
}

pub struct Service {
    layout: Layout,
    /// By local id, and so in order.
    ranks: Vec<u32>,
    classic: Option<Classic>,
    pmix: Option<Pmix>,
    collectives: Collectives,
    post: Post,
    /// The ranks that have ever begun, and those of them that have not finalized.
    begun: HashSet<u32>,
    active: HashSet<u32>,
    exits: BTreeMap<u32, Exit>,
    /// Active ranks that have exited with success, oldest first, and when each is to be blamed.
    doubted: Vec<(u32, Instant)>,
    /// The first rank to exit without having begun.
    stranger: Option<u32>,
    /// Our server's fetches by ticket, with the node that was asked.
    asked: BTreeMap<u64, u32>,
    /// Other nodes' fetches by node and ticket, with the rank that they want.
    owed: BTreeMap<(u32, u64), u32>,
    failure: Option<Failure>,
}

impl Service {
    /// Notes PMIx's port in `assignment`. The PMIx server's files go beneath `directory`.
    pub fn new(poller: &Poller, assignment: &mut Assignment, directory: &Path) -> io::Result<Self> {
        let (mpi, name) = (assignment.launch.step.spec.mpi, namespace(assignment));
        let layout = Layout::of(&assignment.launch.step, assignment.launch.node_id);
        let launch = &assignment.launch;
        let knock = Knock { step: launch.step.key, secret: launch.secret, from: launch.node_id };
        let ranks: Vec<u32> = layout.local_ranks().collect();
        let pmix = mpi.offers_pmix().then(|| Pmix::listen(poller, &name, directory)).transpose()?;
        assignment.pmix_port = pmix.as_ref().map(|pmix| pmix.port);
        Ok(Self {
            classic: mpi.offers_pmi().then(|| Classic::new(name, ranks.len())),
            post: Post::new(knock, std::mem::take(&mut assignment.launch.peers)),
            collectives: Collectives::default(),
            begun: HashSet::new(),
            active: HashSet::new(),
            exits: BTreeMap::new(),
            doubted: Vec::new(),
            stranger: None,
            asked: BTreeMap::new(),
            owed: BTreeMap::new(),
            failure: None,
            layout,
            ranks,
            pmix,
        })
    }

    /// The task's `PMI_FD`, if it gets one.
    pub fn connect_task(&mut self, poller: &Poller, local: usize) -> io::Result<Option<OwnedFd>> {
        self.classic.as_mut().map(|classic| classic.connect(poller, local)).transpose()
    }

    /// Someone has connected to PMIx's port. Returns the first two descriptors for the server,
    /// which the caller starts, unless that has been done.
    pub fn summon_pmix(
        &mut self,
        poller: &Poller,
        assignment: &Assignment,
    ) -> io::Result<Option<[OwnedFd; 2]>> {
        let owner = &assignment.launch.job.owner;
        self.pmix.as_mut().map_or(Ok(None), |pmix| pmix.summon(poller, owner, &self.layout))
    }

    pub fn handle(&mut self, source: Source, index: usize) {
        match source {
            Source::Rank => self.hear_rank(index),
            Source::PmixServer => drop(self.hear_pmix()),
            _ => {
                for (from, body) in self.post.hear(index) {
                    let message = minicbor::decode(&body).map_err(|error| error.to_string());
                    let acted = message.and_then(|message| self.receive(from, message));
                    self.require(acted);
                }
            }
        }
    }

    pub fn adopt_link(&mut self, end: End, index: usize, link: Connection) {
        self.post.adopt(end, index, link);
        self.handle(Source::Peer, index);
    }

    pub fn located(&mut self, node_id: u32, route: NodeRoute) {
        self.post.located(node_id, route);
    }

    pub fn task_ended(&mut self, (rank, local): (u32, usize), exit: Exit) {
        // Its last words may still be unread.
        self.hear_rank(local);
        while self.hear_pmix() {}
        if let Some(classic) = &mut self.classic {
            classic.disconnect(local);
        }
        self.exits.insert(rank, exit);
        if !self.begun.contains(&rank) {
            self.stranger.get_or_insert(rank);
        } else if self.active.contains(&rank) && self.layout.size() > 1 {
            match exit == Exit::SUCCESS && self.pmix.as_ref().is_some_and(Pmix::is_running) {
                true => self.doubted.push((rank, Instant::now() + LATE_WORD)),
                false => self.blame(rank, UNFINALIZED),
            }
        }
    }

    /// Whether no other node still needs this one, and every exit has been judged.
    pub fn is_settled(&self) -> bool {
        self.collectives.is_idle()
            && self.owed.is_empty()
            && self.post.is_delivered()
            && self.doubted.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.post.deadline().into_iter().chain(self.doubted.first().map(|&(_, at)| at)).min()
    }

    /// Does what this turn's events have made due. After a failure the service is of no more use.
    pub fn advance(&mut self, now: Instant, news: &mut Vec<FromSupervisor>) -> Option<Failure> {
        if let Some(data) = self.classic.as_mut().and_then(Classic::take_contribution) {
            let contributed = self.collectives.contribute(&self.layout, Group::Barrier, 0, &data);
            self.require(contributed);
        }
        for effect in std::mem::take(&mut self.collectives.effects) {
            self.perform(effect);
        }
        self.doubted.retain(|(rank, _)| self.active.contains(rank));
        if let Some(&(rank, _)) = self.doubted.first().filter(|&&(_, at)| at <= now) {
            self.blame(rank, UNFINALIZED);
        }
        self.drop_hopeless_fetches();
        self.look_for_vain_waits();
        let mut awaited: Vec<u32> =
            self.collectives.awaited_nodes().chain(self.asked.values().copied()).collect();
        awaited.sort_unstable();
        awaited.dedup();
        self.post.advance(&awaited, now, news);
        self.pmix.iter_mut().for_each(Pmix::flush);
        self.failure.take()
    }

    fn hear_rank(&mut self, local: usize) {
        let Some((classic, &rank)) = self.classic.as_mut().zip(self.ranks.get(local)) else {
            return;
        };
        let mut progress = Vec::new();
        let heard = classic.hear(&self.layout, (rank, local), &mut progress);
        if heard.is_err() {
            classic.disconnect(local);
        }
        progress.into_iter().for_each(|progress| self.note(progress));
        self.require(heard.map_err(|error| format!("task {rank} broke the PMI protocol: {error}")));
    }

    /// Says whether there may be more.
    fn hear_pmix(&mut self) -> bool {
        let Some(pmix) = &mut self.pmix else { return false };
        let (messages, may_be_more) = pmix.hear();
        for message in messages {
            let served = self.serve(message);
            self.require(served);
        }
        may_be_more && self.failure.is_none()
    }

    fn serve(&mut self, message: FromServer) -> Result<(), String> {
        match message {
            FromServer::Progress(progress) => self.note(progress),
            FromServer::Failed(reason) => return Err(reason.to_string()),
            FromServer::Fence { ticket, ranks, data } => {
                self.collectives.contribute(&self.layout, Group::Fence(ranks), ticket, &data)?;
            }
            FromServer::Fetch { .. } if self.asked.len() >= FETCHES_AT_ONCE => {
                return Err(format!("the ranks wait for over {FETCHES_AT_ONCE} others' data"));
            }
            FromServer::Fetch { ticket, rank } => match self.layout.node_of(rank) {
                Some(node) if node != self.layout.here => {
                    self.asked.insert(ticket, node);
                    self.send(&[node], &Message::Fetch { ticket, rank });
                }
                _ => self.tell_pmix(ToServer::Answer { ticket, data: None }),
            },
            FromServer::Fetched { node_id, ticket, data } => {
                if self.owed.remove(&(node_id, ticket)).is_some() {
                    self.send(&[node_id], &Message::Fetched { ticket, data });
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, progress: Progress) {
        match progress {
            Progress::Began(rank) if self.ranks.binary_search(&rank).is_ok() => {
                self.begun.insert(rank);
                self.active.insert(rank);
            }
            Progress::Began(_) => {}
            Progress::Finalized(rank) => drop(self.active.remove(&rank)),
            Progress::Aborted { rank, code, message } => {
                let colon = if message.is_empty() { "" } else { ": " };
                self.fail(
                    AbortCause::Exit(Exit::Code(code as u8)),
                    format!("task {rank} aborted MPI with code {code}{colon}{message}"),
                );
            }
        }
    }

    fn receive(&mut self, from: u32, message: Message) -> Result<(), String> {
        match message {
            Message::Collective(meeting, step) => {
                self.collectives.receive(&self.layout, from, meeting, step)?;
            }
            Message::Fetch { ticket, rank } => {
                self.owed.insert((from, ticket), rank);
                self.tell_pmix(ToServer::Fetch { node_id: from, ticket, rank });
            }
            Message::Fetched { ticket, data } => {
                if self.asked.remove(&ticket).is_some() {
                    self.tell_pmix(ToServer::Answer { ticket, data });
                }
            }
        }
        Ok(())
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Send { to, meeting, step } => {
                self.send(&to, &Message::Collective(meeting, step))
            }
            Effect::Complete { group: Group::Fence(_), ticket, data } => {
                self.tell_pmix(ToServer::Answer { ticket, data: Some(data) });
            }
            Effect::Complete { group: Group::Barrier, data, .. } => {
                let released =
                    self.classic.as_mut().map_or(Ok(()), |classic| classic.release(&data));
                self.require(released);
            }
        }
    }

    /// Those for a rank that has exited with nothing, and those to a node whose part has ended.
    fn drop_hopeless_fetches(&mut self) {
        let is_over = self.exits.len() == self.ranks.len();
        let is_hopeless = |_: &_, rank: &mut u32| {
            is_over || self.exits.contains_key(rank) && !self.begun.contains(rank)
        };
        for ((node, ticket), _) in self.owed.extract_if(.., is_hopeless).collect::<Vec<_>>() {
            self.send(&[node], &Message::Fetched { ticket, data: None });
        }
        let unanswerable = self.asked.extract_if(.., |_, node| self.post.is_gone(*node));
        for (ticket, _) in unanswerable.collect::<Vec<_>>() {
            self.tell_pmix(ToServer::Answer { ticket, data: None });
        }
    }

    fn look_for_vain_waits(&mut self) {
        let exited_among = |group: &Group| {
            let is_member = |rank: &u32| group.ranks().is_none_or(|ranks| ranks.contains(*rank));
            let first = self.stranger.into_iter().chain(self.exits.keys().copied());
            first.into_iter().find(is_member)
        };
        let is_gathering = self.classic.as_ref().is_some_and(Classic::is_gathering);
        let groups = self.collectives.awaiting_us().chain(is_gathering.then_some(&Group::Barrier));
        // libpmix does not tell of a fence until all of the node's ranks are in it.
        let may_be_fencing =
            self.pmix.as_ref().is_some_and(Pmix::is_running) && !self.active.is_empty();
        let absent = groups.into_iter().find_map(exited_among);
        if let Some(rank) = absent.or(self.stranger.filter(|_| may_be_fencing)) {
            self.blame(rank, "while other ranks wait for it");
        }
        let gone = self.collectives.awaited_nodes().find(|&node| self.post.is_gone(node));
        if let Some(node) = gone {
            let name = self.layout.name_of(node);
            let message =
                format!("the tasks on {name} have exited while other ranks wait for them");
            self.fail(AbortCause::PartEnded(node), message);
        }
    }

    fn blame(&mut self, rank: u32, circumstance: &str) {
        let exit = self.exits.get(&rank).copied().unwrap_or_default();
        let fate = match exit {
            Exit::Code(code) => format!("exited with code {code}"),
            Exit::Signal(signal) => format!("was killed by signal {signal}"),
        };
        self.fail(AbortCause::Exit(exit), format!("task {rank} {fate} {circumstance}"));
    }

    pub fn require(&mut self, result: Result<(), String>) {
        if let Err(message) = result {
            self.fail(AbortCause::Exit(Exit::Code(1)), message);
        }
    }

    fn fail(&mut self, cause: AbortCause, message: String) {
        self.failure.get_or_insert(Failure { cause, message });
    }

    fn send(&mut self, to: &[u32], message: &Message) {
        let body = minicbor::to_vec(message).unwrap_or_default();
        to.iter().for_each(|&node| self.post.send(node, &body));
    }

    fn tell_pmix(&mut self, message: ToServer) {
        if let Some(pmix) = &mut self.pmix {
            pmix.send(message);
        }
    }
}
