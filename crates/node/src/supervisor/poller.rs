//! The supervisor's one place to sleep.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Instant;

use rustix::event::Timespec;
pub use rustix::event::epoll::EventFlags;
use rustix::event::epoll::{self, CreateFlags, EventData};
use rustix::io::Errno;

use super::numbered::numbered;

const EVENTS_AT_ONCE: usize = 64;

numbered! {
    /// What a descriptor is for. An event may be stale, so every handler tolerates finding nothing.
    pub enum Source {
        Listener,
        /// A connection that has not yet said what it is for.
        Caller,
        Agent,
        Children,
        ChildReports,
        Container,
        Client,
        Output,
        Input,
        Scribe,
        /// A task's PMI socket.
        Rank,
        PmixPort,
        PmixServer,
        /// A link with another node of the step.
        Peer,
        /// Whatever leads to an inner supervisor.
        Inner,
    }
}

#[derive(Clone)]
pub struct Poller(Rc<OwnedFd>);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Rc::new(epoll::create(CreateFlags::CLOEXEC)?)))
    }

    /// Nothing is reported for it until [`Watched::want`].
    pub fn watch<T: AsFd>(&self, inner: T, source: Source, index: usize) -> Watched<T> {
        Watched { inner, poller: self.clone(), source, index, interest: EventFlags::empty() }
    }

    /// The sources that are ready, each with its index. None if `deadline` came first.
    pub fn wait(&self, deadline: Option<Instant>) -> io::Result<Vec<(Source, usize)>> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let left = left.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
        let mut events = Vec::with_capacity(EVENTS_AT_ONCE);
        match epoll::wait(&*self.0, rustix::buffer::spare_capacity(&mut events), left.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let decode = |event: epoll::Event| {
            let data = event.data.u64();
            Some((Source::from_number(data as usize & 0xff)?, (data >> 8) as usize))
        };
        Ok(events.into_iter().filter_map(decode).collect())
    }
}

/// Leaves the poller when dropped. Closing would not do that while a new child holds a copy.
pub struct Watched<T: AsFd> {
    inner: T,
    poller: Poller,
    source: Source,
    index: usize,
    interest: EventFlags,
}

impl<T: AsFd> Watched<T> {
    /// With no interest, not even a hang-up is reported.
    pub fn want(&mut self, interest: EventFlags) -> io::Result<()> {
        let data = EventData::new_u64((self.index as u64) << 8 | self.source as u64);
        if interest == self.interest {
            return Ok(());
        } else if interest.is_empty() {
            epoll::delete(&*self.poller.0, &self.inner)?;
        } else if self.interest.is_empty() {
            epoll::add(&*self.poller.0, &self.inner, data, interest)?;
        } else {
            epoll::modify(&*self.poller.0, &self.inner, data, interest)?;
        }
        self.interest = interest;
        Ok(())
    }

    pub fn want_if(&mut self, wanted: bool, interest: EventFlags) -> io::Result<()> {
        self.want(if wanted { interest } else { EventFlags::empty() })
    }

    pub fn wanting(mut self, interest: EventFlags) -> io::Result<Self> {
        self.want(interest)?;
        Ok(self)
    }

    /// Takes effect at the next [`Self::want`].
    pub fn reassign(&mut self, source: Source) -> io::Result<()> {
        self.source = source;
        self.want(EventFlags::empty())
    }
}

impl<T: AsFd> Deref for Watched<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T: AsFd> Drop for Watched<T> {
    fn drop(&mut self) {
        let _ = self.want(EventFlags::empty());
    }
}
