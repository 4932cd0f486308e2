//! Whether this controller leads just now, for the sockets that outlast each term.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use drover_link::{Desk, DoorEvent, Uplink};
use drover_model::{CredentialId, Refusal, RefusalKind};
use drover_wire::Endpoint;
use drover_wire::call::Reply;
use drover_wire::lead::Candidate;
use tokio::sync::watch;

use crate::inbox::{Inbox, Input};
use crate::term::Term;

/// Enough for a host that knows a controller by several addresses, and renews its certificate.
const CONNECTIONS_PER_HOST: usize = 16;

pub struct Office {
    pub post: watch::Sender<Post>,
    pub roll: watch::Sender<Roll>,
    /// How a standby's door reaches the leader on another host.
    pub uplink: OnceLock<Uplink>,
    /// For each connection of each host, whether it counts in [`Self::following`].
    hosts: Mutex<HashMap<CredentialId, HashMap<u64, bool>>>,
}

#[derive(Clone)]
pub struct Post {
    pub lead: Option<Arc<Lead>>,
    /// What callers are told while there is no lead.
    pub why_not: String,
}

pub struct Lead {
    pub term: Term,
    pub inbox: Inbox,
    /// Set to close the agents' connections, each of which holds a receiver.
    pub is_cut: watch::Sender<bool>,
}

/// The controllers that share the database. Empty without one.
#[derive(Default, PartialEq)]
pub struct Roll {
    /// Each with whether it is alive.
    pub others: Vec<(Candidate, bool)>,
    /// Of them and of this one, in a cluster of hosts.
    pub endpoints: Vec<Endpoint>,
}

/// One connection of a host that has joined the cluster.
pub struct Visit<'a> {
    office: &'a Office,
    host: CredentialId,
    connection: u64,
}

impl Default for Office {
    fn default() -> Self {
        let post = Post { lead: None, why_not: "the controller is starting".to_owned() };
        let (post, roll) = (watch::Sender::new(post), watch::Sender::default());
        Self { post, roll, uplink: OnceLock::new(), hosts: Mutex::default() }
    }
}

impl Office {
    pub fn lead(&self) -> Option<Arc<Lead>> {
        self.post.borrow().lead.clone().filter(|lead| lead.term.is_current())
    }

    pub fn refusal(&self) -> Refusal {
        RefusalKind::Unreachable.because(self.post.borrow().why_not.clone())
    }

    /// Returns whether that is news.
    pub fn explain(&self, why_not: &str) -> bool {
        let mut is_news = false;
        self.post.send_if_modified(|post| {
            is_news = post.why_not != why_not;
            why_not.clone_into(&mut post.why_not);
            is_news && post.lead.is_none()
        });
        is_news
    }

    pub fn set_roll(&self, roll: Roll) {
        let former = self.roll.send_replace(roll);
        if former.endpoints != self.roll.borrow().endpoints
            && let Some(lead) = self.lead()
        {
            lead.inbox.send(Input::NewRoll);
        }
    }

    /// None if that host has too many connections already.
    pub fn admit(&self, host: CredentialId, connection: u64) -> Option<Visit<'_>> {
        let mut hosts = self.hosts();
        let connections = hosts.entry(host).or_default();
        (connections.len() < CONNECTIONS_PER_HOST).then(|| {
            connections.insert(connection, false);
            Visit { office: self, host, connection }
        })
    }

    /// How many hosts follow this controller, or reach it and have no leader.
    pub fn following(&self) -> u32 {
        let counts = |connections: &&HashMap<_, bool>| connections.values().any(|&counts| counts);
        self.hosts().values().filter(counts).count().try_into().unwrap_or(u32::MAX)
    }

    fn hosts(&self) -> MutexGuard<'_, HashMap<CredentialId, HashMap<u64, bool>>> {
        self.hosts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Visit<'_> {
    pub fn count(&self, counts: bool) {
        self.office.hosts().entry(self.host).or_default().insert(self.connection, counts);
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.office.hosts().entry(self.host).or_default().remove(&self.connection);
    }
}

pub struct OwnDesk(pub Arc<Office>);

impl Desk for OwnDesk {
    fn deliver(&self, event: DoorEvent) {
        let uplink = || self.0.uplink.get().filter(|uplink| uplink.is_connected());
        if let Some(lead) = self.0.lead() {
            lead.inbox.send(Input::Door(event));
        } else if let Some(uplink) = uplink() {
            uplink.deliver(event);
        } else if let DoorEvent::Call { replies, .. } = event {
            replies.send(Reply::Refused(self.0.refusal()), true);
        }
    }
}
