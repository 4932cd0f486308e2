//! The namespaces that a job's steps on one node share.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::mount::MountPropagationFlags;
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::doing;

/// Each with its name under `/proc/PID/ns`. The network's is first.
const KINDS: [(UnshareFlags, &str); 3] =
    [(UnshareFlags::NEWNET, "net"), (UnshareFlags::NEWNS, "mnt"), (UnshareFlags::NEWUTS, "uts")];

/// One descriptor for each of the kinds, which keeps that namespace in being.
pub struct Namespaces(pub [OwnedFd; Namespaces::COUNT]);

impl Namespaces {
    pub const COUNT: usize = KINDS.len();

    /// The calling thread's.
    pub fn current() -> io::Result<Self> {
        let open =
            |(_, name): &(_, &str)| Ok(File::open(format!("/proc/thread-self/ns/{name}"))?.into());
        Self::from_descriptors(KINDS.iter().map(open).collect::<io::Result<_>>()?)
    }

    pub fn from_descriptors(descriptors: Vec<OwnedFd>) -> io::Result<Self> {
        descriptors.try_into().map(Self).map_err(|_| io::Error::other("a namespace is missing"))
    }

    /// Moves the calling thread into new ones. The host's later mounts still reach it.
    pub fn create() -> io::Result<Self> {
        let flags = KINDS.iter().map(|&(flag, _)| flag).collect();
        // SAFETY: the table of descriptors is not among what is unshared.
        unsafe { rustix::thread::unshare_unsafe(flags) }.map_err(doing("make namespaces"))?;
        let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", one_way).map_err(doing("part from the host's mounts"))?;
        Self::current()
    }

    /// Only for a process with one thread. Its working directory becomes `/`.
    pub fn enter(&self) -> io::Result<()> {
        let enter = |namespace: &OwnedFd| move_into_link_name_space(namespace.as_fd(), None);
        self.0.iter().try_for_each(enter).map_err(doing("enter a namespace"))
    }

    pub fn network(&self) -> BorrowedFd<'_> {
        self.0[0].as_fd()
    }

    pub fn enter_network(&self) -> io::Result<()> {
        move_into_link_name_space(self.network(), Some(LinkNameSpaceType::Network))
            .map_err(doing("enter a network namespace"))
    }
}

/// On one interface of the calling thread's namespace, or with `default` on those still to come.
pub fn disable_ipv6(interface: &str) -> io::Result<()> {
    match std::fs::write(format!("/proc/sys/net/ipv6/conf/{interface}/disable_ipv6"), "1") {
        // The kernel has no IPv6.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.map_err(doing("turn IPv6 off on the job's interfaces")),
    }
}
