//! Starting a child of a supervisor that has many descriptors.
//!
//! A child is born with a copy of every descriptor, and closes them one by one. With three for each
//! task, a step's launch would take the square of its size. So the child's own are first put at low
//! numbers, and it is started by a thread that has given up all those above.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use super::raw::syscall;

/// From here on, the copies cost more than the thread.
const CROWDED: RawFd = 512;
/// A task's three streams and its PMI socket, and its cgroups in three hierarchies.
const SEATS: usize = 7;

/// Low numbers, each held by a descriptor that nobody uses.
pub struct Anteroom {
    seats: Vec<OwnedFd>,
    filler: OwnedFd,
}

impl Anteroom {
    /// Make it after whatever else every child needs.
    pub fn new(filler: BorrowedFd<'_>) -> io::Result<Self> {
        let seats = (0..SEATS).map(|_| filler.try_clone_to_owned()).collect::<io::Result<_>>()?;
        Ok(Self { seats, filler: filler.try_clone_to_owned()? })
    }

    /// If it is worth it, changes the `needed` descriptors to copies for [`Self::admit`], and says so.
    pub fn seat(&mut self, needed: Vec<&mut RawFd>) -> io::Result<bool> {
        if needed.len() > SEATS || needed.iter().all(|descriptor| **descriptor < CROWDED) {
            return Ok(false);
        }
        for (descriptor, seat) in needed.into_iter().zip(&self.seats) {
            copy(*descriptor, seat)?;
            *descriptor = seat.as_raw_fd();
        }
        Ok(true)
    }

    /// Runs `start` with no descriptor above the seats, and empties them. The thread is gone when
    /// this returns, and the kernel has made its children ours.
    pub fn admit<T: Send>(&mut self, start: impl FnOnce() -> T + Send) -> io::Result<T> {
        let first = self.filler.as_raw_fd();
        let alone = || {
            // SAFETY: the thread gets a table of its own, and uses nothing that this closes in it.
            // Before Linux 5.9 it fails, which costs only time.
            let _ =
                unsafe { syscall!(SYS_close_range, first, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
            // SAFETY: takes no pointer. A thread that is slow to exit would otherwise keep the
            // supervisor from changing its mount namespace.
            let _ = unsafe { syscall!(SYS_unshare, libc::CLONE_FS) };
            start()
        };
        let started = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, alone)?;
            thread.join().map_err(|_| io::Error::other("the thread that starts tasks has failed"))
        });
        // Both descriptors are open, so this cannot fail.
        self.seats.iter().for_each(|seat| drop(copy(first, seat)));
        started
    }
}

fn copy(source: RawFd, seat: &OwnedFd) -> io::Result<()> {
    // SAFETY: the seat is ours, and stays open under its number.
    unsafe { syscall!(SYS_dup3, source, seat.as_raw_fd(), libc::O_CLOEXEC) }?;
    Ok(())
}
