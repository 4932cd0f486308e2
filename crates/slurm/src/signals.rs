//! Signals as events that a command can wait for beside its sockets.
//!
//! The handler does not restart system calls, so a signal also ends a write to a stalled pipe.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use drover_client::Attachment;
use libc::c_int;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pipe::{PipeFlags, pipe_with};

static WRITE_END: AtomicI32 = AtomicI32::new(-1);

/// The signals by which a user or the system asks a command to stop.
pub const STOPPING: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// A process has at most one.
pub struct Signals {
    read_end: OwnedFd,
}

impl Signals {
    /// Catches [`STOPPING`], `SIGUSR1`, `SIGUSR2` and `others`. Under `nohup`, SIGHUP stays ignored.
    pub fn catch(others: &[c_int]) -> io::Result<Self> {
        let (read_end, write_end) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        WRITE_END.store(write_end.into_raw_fd(), Ordering::Relaxed);
        let handler = record as extern "C" fn(c_int) as libc::sighandler_t;
        for &signal in STOPPING.iter().chain(&[libc::SIGUSR1, libc::SIGUSR2]).chain(others) {
            if set_handler(signal, handler)? == libc::SIG_IGN && signal == libc::SIGHUP {
                set_handler(signal, libc::SIG_IGN)?;
            }
        }
        Ok(Self { read_end })
    }

    pub fn next(&self) -> Option<c_int> {
        let mut signal = [0];
        (rustix::io::read(&self.read_end, &mut signal) == Ok(1)).then_some(signal[0].into())
    }

    /// Sleeps until a signal comes, one of `watched` is ready, or the time is up, and says which of
    /// `watched` are ready.
    pub fn wait(
        &self,
        watched: &[(BorrowedFd<'_>, PollFlags)],
        timeout: Option<Duration>,
    ) -> io::Result<Vec<bool>> {
        let own = (self.read_end.as_fd(), PollFlags::IN);
        let entries = watched.iter().chain([&own]);
        let mut entries: Vec<PollFd<'_>> = entries
            .map(|&(descriptor, flags)| PollFd::from_borrowed_fd(descriptor, flags))
            .collect();
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        match poll(&mut entries, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        Ok(entries[..watched.len()].iter().map(|entry| !entry.revents().is_empty()).collect())
    }
}

/// What to wait for on a step's stream. None while its connection is down.
pub fn interest_of(stream: &Attachment) -> Option<(BorrowedFd<'_>, PollFlags)> {
    let sending = if stream.has_unsent() { PollFlags::OUT } else { PollFlags::empty() };
    stream.descriptor().map(|link| (link, PollFlags::IN | sending))
}

/// Gives the handler that was there before.
fn set_handler(signal: c_int, handler: libc::sighandler_t) -> io::Result<libc::sighandler_t> {
    // SAFETY: all zeros is a valid `sigaction` with no flags and an empty mask, both pointers are
    // to live locals, and the only handler that is installed does async-signal-safe work.
    unsafe {
        let (mut action, mut old): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        action.sa_sigaction = handler;
        match libc::sigaction(signal, &action, &mut old) {
            0 => Ok(old.sa_sigaction),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

extern "C" fn record(signal: c_int) {
    // SAFETY: the write end is stored before any handler is installed, and is never closed.
    let pipe = unsafe { BorrowedFd::borrow_raw(WRITE_END.load(Ordering::Relaxed)) };
    // rustix makes the system call itself and leaves `errno` alone. A full pipe wakes the reader
    // just as well.
    let _ = rustix::io::write(pipe, &[signal as u8]);
}
