//! Taking and keeping the lead among the controllers that share a database.
//!
//! A standby takes the lease once it has itself watched it go unrenewed for its whole length, and
//! the leader stops relying on it a little sooner, counting from before it sent the renewal. Both
//! use their own clocks, so setting any clock, the database's too, does no harm.
//!
//! This has a thread and a connection of its own, so that no load can delay a renewal.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use drover_store::{Database, Lease, Tenure};
use drover_wire::lead::Candidate;
use tokio::sync::mpsc::UnboundedSender;

use crate::Error;
use crate::office::{Office, Roll};
use crate::term::{Term, uptime};

const LEASE: Duration = Duration::from_millis(2500);
/// For clocks that run at different rates.
const MARGIN: Duration = Duration::from_millis(100);
const BETWEEN_RENEWALS: Duration = Duration::from_millis(500);
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
/// A leader that fewer agents reach than could reach a standby resigns after this long.
const OUTNUMBERED_TIME: Duration = Duration::from_secs(4);

pub struct Election {
    lease: Lease,
    own: Candidate,
    office: Arc<Office>,
    /// Kept after its end, until the lease has been given back.
    term: Option<Term>,
    /// The lease as another holds it, and since when it has looked so.
    watched: Option<(Tenure, Instant)>,
    /// A lease in our name is then that of a process that has died, since we have its address.
    is_newcomer: bool,
    /// Another controller has led since this one started, or last did.
    has_stood_by: bool,
    outnumbered_since: Option<Instant>,
    abstains_until: Instant,
    next_roll_call: Instant,
}

pub struct Victory {
    pub term: Term,
    /// Another controller has led since this one started, or last did.
    pub follows_rival: bool,
}

fn name_of(candidate: &Candidate) -> String {
    format!("{} {}", candidate.host, candidate.address)
}

fn cluster_of(candidate: &Candidate) -> String {
    match &candidate.directory {
        Some(directory) => format!("the cluster in {directory} on {}", candidate.host),
        None => "a cluster of hosts".to_owned(),
    }
}

impl Election {
    pub fn new(database: &Database, own: Candidate, office: Arc<Office>) -> Self {
        Self {
            lease: Lease::new(database, name_of(&own), LEASE),
            own,
            office,
            term: None,
            watched: None,
            is_newcomer: true,
            has_stood_by: false,
            outnumbered_since: None,
            abstains_until: Instant::now(),
            next_roll_call: Instant::now(),
        }
    }

    /// Two clusters in one database would take each other's lead, and then each other's jobs.
    pub fn check_company(&self) -> Result<(), Error> {
        let own = cluster_of(&self.own);
        let is_stranger = |other: &Candidate| cluster_of(other) != own;
        match self.others()?.into_iter().find(|(other, alive)| *alive && is_stranger(other)) {
            Some((other, _)) => Err(Error::OtherCluster(Box::new(other))),
            None => Ok(self.lease.claim(&own)?),
        }
    }

    /// Until `stop` is closed, or the store turns out not to be for this program.
    pub fn run(mut self, victories: &UnboundedSender<Result<Victory, Error>>, stop: &Receiver<()>) {
        loop {
            match self.take_turn() {
                Ok(victory) => victory.into_iter().for_each(|won| drop(victories.send(Ok(won)))),
                Err(error) if error.is_lasting() => return drop(victories.send(Err(error))),
                Err(error) => {
                    // The database may have lost renewals that its leader still relies on.
                    self.watched = None;
                    if self.office.explain(&error.to_string()) {
                        tracing::warn!("{error}");
                    }
                }
            }
            let leads = self.term.as_ref().is_some_and(Term::is_current);
            let pause = if leads { BETWEEN_RENEWALS } else { BETWEEN_LOOKS };
            if stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                self.term.iter().for_each(Term::end);
                let _ = self.give_back().and_then(|()| self.sign(LEASE));
                return;
            }
        }
    }

    fn take_turn(&mut self) -> Result<Option<Victory>, Error> {
        if let Some(term @ Term { epoch: Some(epoch), .. }) = &self.term
            && term.is_current()
        {
            let sent = uptime();
            match self.lease.renew(*epoch)? {
                true => term.extend(sent + LEASE - MARGIN),
                false => term.end(),
            }
            self.call_roll()?;
            self.office.explain("the controller has just lost the lead");
            self.resign_if_outnumbered();
            return Ok(None);
        }
        self.give_back()?;
        let tenure = self.lease.look()?;
        self.watched.take_if(|(watched, _)| *watched != tenure);
        let since = self.watched.get_or_insert_with(|| (tenure.clone(), Instant::now())).1;
        let is_own = self.lease.is_own(&tenure);
        let is_inherited = std::mem::take(&mut self.is_newcomer) && is_own;
        let is_free = tenure.holder.is_none() || is_inherited || since.elapsed() >= LEASE;
        if self.next_roll_call <= Instant::now() {
            self.call_roll()?;
        }
        if is_free && self.abstains_until <= Instant::now() {
            return self.stand(&tenure);
        }
        if let Some(name) = tenure.holder.filter(|_| !is_own) {
            let name = String::from_utf8_lossy(&name);
            let why_not = format!("this controller stands by for {name}");
            if self.office.explain(&why_not) {
                tracing::info!("{why_not}");
            }
            self.has_stood_by = true;
        }
        Ok(None)
    }

    fn stand(&mut self, tenure: &Tenure) -> Result<Option<Victory>, Error> {
        let sent = uptime();
        let Some(epoch) = self.lease.take(tenure)? else { return Ok(None) };
        let term = Term::new(Some(epoch), sent + LEASE - MARGIN);
        (self.term, self.watched, self.outnumbered_since) = (Some(term.clone()), None, None);
        Ok(Some(Victory { term, follows_rival: std::mem::take(&mut self.has_stood_by) }))
    }

    fn give_back(&mut self) -> Result<(), Error> {
        if let Some(epoch) = self.term.as_ref().and_then(|term| term.epoch) {
            self.lease.release(epoch)?;
            // If the fault was ours alone, a standby that has none should get there first.
            if self.office.roll.borrow().others.iter().any(|(_, is_alive)| *is_alive) {
                self.abstains_until = Instant::now() + 3 * BETWEEN_LOOKS;
            }
        }
        self.term = None;
        Ok(())
    }

    /// A leader that reaches the database but not the nodes would give them all up.
    fn resign_if_outnumbered(&mut self) {
        let own = self.office.following();
        let is_better = |(other, is_alive): &(Candidate, bool)| *is_alive && other.agents > own;
        if !self.office.roll.borrow().others.iter().any(is_better) {
            self.outnumbered_since = None;
        } else if self.outnumbered_since.get_or_insert_with(Instant::now).elapsed()
            > OUTNUMBERED_TIME
        {
            tracing::warn!("giving up the lead, since more agents reach a standby");
            self.term.iter().for_each(Term::end);
        }
    }

    fn call_roll(&mut self) -> Result<(), Error> {
        self.next_roll_call = Instant::now() + BETWEEN_RENEWALS;
        self.sign(Duration::ZERO)?;
        let others = self.others()?;
        let mut endpoints = Vec::new();
        for candidate in others.iter().map(|(other, _)| other).chain([&self.own]) {
            let endpoint = candidate.address.clone().into_endpoint();
            endpoints.extend(endpoint.filter(|endpoint| !endpoints.contains(endpoint)));
        }
        endpoints.sort_by_key(ToString::to_string);
        self.office.set_roll(Roll { others, endpoints });
        Ok(())
    }

    fn sign(&self, ago: Duration) -> Result<(), Error> {
        let own = Candidate { agents: self.office.following(), ..self.own.clone() };
        Ok(self.lease.sign(&minicbor::to_vec(own).unwrap_or_default(), ago)?)
    }

    /// Those of another cluster, which used the database before, are left out once they are dead.
    fn others(&self) -> Result<Vec<(Candidate, bool)>, Error> {
        let read = |entry: drover_store::RollEntry| {
            let other: Candidate = minicbor::decode(&entry.record).ok()?;
            let is_alive = entry.silence < LEASE;
            let is_remote = other.directory.is_none() && self.own.directory.is_none();
            (is_alive || is_remote).then_some((other, is_alive))
        };
        Ok(self.lease.others()?.into_iter().filter_map(read).collect())
    }
}
