//! Events, from their call until `tm_poll` reports them.
//!
//! Only obituaries have to be waited for, and one stream brings them all. No thread sleeps or waits
//! for the controller while it holds the lock.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drover_client::{Session, Tasks};
use drover_model::{Exit, TaskId};
use drover_wire::call::Reply;
use drover_wire::task::{TaskOperation, TaskReply};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;

use crate::connection::find;
use crate::failure::{Failure, Result};
use crate::memory::Place;

pub type EventId = c_int;
/// Writes an event's results, and gives its outcome.
type Delivery = Box<dyn FnOnce() -> Result<()> + Send>;

pub struct Events {
    tasks: Tasks,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last: EventId,
    ready: VecDeque<(EventId, Delivery)>,
    awaited: BTreeMap<TaskId, Vec<(EventId, Place<c_int>)>>,
    watch: Option<Session>,
    /// The watch would not ask about all of `awaited` if it connected again.
    is_watch_stale: bool,
    /// The controller has the watch's present connection, so no end from now on is missed.
    is_watch_known: bool,
    /// The doorbells of the threads that sleep in `tm_poll`.
    sleepers: Vec<Arc<OwnedFd>>,
    is_closed: bool,
}

impl State {
    fn new_id(&mut self) -> EventId {
        self.last = self.last.checked_add(1).unwrap_or(1);
        self.last
    }

    fn wake(&mut self) {
        for doorbell in self.sleepers.drain(..) {
            let _ = rustix::io::write(&*doorbell, &1u64.to_ne_bytes());
        }
    }

    fn settle(&mut self, task: TaskId, exit: Result<Exit>) {
        let Some(awaited) = self.awaited.remove(&task) else { return };
        for (id, place) in awaited {
            self.ready
                .push_back((id, Box::new(move || exit.map(|exit| place.set(exit.obituary())))));
        }
        if self.awaited.is_empty() {
            self.watch = None;
        }
        self.wake();
    }

    /// Takes in the obituaries that have arrived.
    fn listen(&mut self, tasks: &Tasks) {
        if let Err(failure) = self.read_watch(tasks) {
            let lost: Vec<TaskId> = self.awaited.keys().copied().collect();
            lost.into_iter().for_each(|task| self.settle(task, Err(failure)));
        }
    }

    fn read_watch(&mut self, tasks: &Tasks) -> Result<()> {
        while !self.awaited.is_empty() {
            let is_stale = self.is_watch_stale;
            let usable =
                self.watch.take().filter(|watch| !is_stale || watch.descriptor().is_some());
            let watch = match usable {
                Some(watch) => watch,
                None => {
                    (self.is_watch_stale, self.is_watch_known) = (false, false);
                    self.wake();
                    tasks.open(TaskOperation::Watch(self.awaited.keys().copied().collect()))?
                }
            };
            let watch = self.watch.insert(watch);
            let reply = watch.advance()?;
            self.is_watch_known &= watch.descriptor().is_some();
            match reply {
                Some(Reply::Done) => self.is_watch_known = true,
                Some(Reply::Task(TaskReply::Ended(task, exit))) => self.settle(task, Ok(exit)),
                Some(_) => return Err(Failure::System),
                None => break,
            }
        }
        Ok(())
    }
}

impl Events {
    pub fn new(tasks: Tasks) -> Self {
        Self { tasks, state: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, deliver: impl FnOnce() -> Result<()> + Send + 'static) -> EventId {
        let mut state = self.lock();
        let id = state.new_id();
        state.ready.push_back((id, Box::new(deliver)));
        state.wake();
        id
    }

    pub fn add_obituary(&self, task: TaskId, place: Place<c_int>) -> Result<EventId> {
        // An unknown task gets no event.
        let mut exit = Ok(find(&self.tasks, task)?.exit);
        let mut state = self.lock();
        let id = state.new_id();
        state.awaited.entry(task).or_default().push((id, place));
        state.is_watch_stale = true;
        state.wake();
        if state.watch.is_some() {
            state.listen(&self.tasks);
        }
        if !state.is_watch_known {
            state.watch = None;
        } else if exit == Ok(None) && state.watch.is_some() {
            // Another thread may have heard of its end just now, and passed over it.
            drop(state);
            exit = find(&self.tasks, task).map(|status| status.exit);
            state = self.lock();
        }
        if let Some(exit) = exit.transpose() {
            state.settle(task, exit);
        }
        Ok(id)
    }

    /// None if nothing is ready and either `wait` is off or a signal handler has run.
    pub fn next(&self, wait: bool) -> Result<Option<(EventId, Result<()>)>> {
        loop {
            let mut state = self.lock();
            if state.is_closed {
                return Err(Failure::BadInit);
            }
            if state.ready.is_empty() {
                state.listen(&self.tasks);
            }
            if let Some((id, deliver)) = state.ready.pop_front() {
                return Ok(Some((id, deliver())));
            } else if state.awaited.is_empty() {
                return Err(Failure::NotFound);
            } else if !wait || !self.sleep(state)? {
                return Ok(None);
            }
        }
    }

    /// Until there may be news. False if a signal handler has cut that short.
    fn sleep(&self, mut state: MutexGuard<'_, State>) -> Result<bool> {
        let watch = state.watch.as_ref();
        let pause =
            watch.and_then(Session::retry_in).and_then(|pause| Timespec::try_from(pause).ok());
        // A copy, because another thread may close the original.
        let socket = watch.and_then(Session::descriptor).map(|socket| socket.try_clone_to_owned());
        let socket = socket.transpose().map_err(|_| Failure::System)?;
        let doorbell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).map_err(|_| Failure::System)?);
        state.sleepers.push(Arc::clone(&doorbell));
        drop(state);
        let watched = socket.iter().chain([&*doorbell]);
        let mut watched: Vec<_> = watched.map(|file| PollFd::new(file, PollFlags::IN)).collect();
        let slept = poll(&mut watched, pause.as_ref());
        self.lock().sleepers.retain(|other| !Arc::ptr_eq(other, &doorbell));
        match slept {
            Ok(_) => Ok(true),
            Err(Errno::INTR) => Ok(false),
            Err(_) => Err(Failure::System),
        }
    }

    /// Nothing is written to the caller's memory after this.
    pub fn close(&self) {
        let mut state = self.lock();
        state.wake();
        *state = State { is_closed: true, ..State::default() };
    }
}
