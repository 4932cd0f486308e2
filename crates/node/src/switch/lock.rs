//! Holding a job's TCP connections still while they are saved or restored.
//!
//! A lock drops packets, which their senders take for a loss and send again later. It is a table in
//! the calling thread's namespace, and goes with its holder.

use std::io;
use std::os::fd::OwnedFd;

use super::doing;
use super::netlink::nftables::{self, Hook, Rule, Side};

/// On the packets that CRIU sends itself to rebuild half-closed connections.
const CRIU_MARK: u32 = 0xc114;

#[derive(Debug, Clone, Copy)]
pub enum Lock {
    /// From other nodes.
    NewConnections,
    /// All but loopback.
    Outside,
    Everything,
}

pub struct Locked {
    name: String,
    owner: OwnedFd,
}

impl Locked {
    /// Quicker than dropping it, which waits until no processor can be reading the rules.
    pub fn lift(self) {
        if nftables::delete_table(&self.name, &self.owner).is_ok() {
            let _ = std::thread::Builder::new().spawn(move || drop(self.owner));
        }
    }
}

impl Lock {
    pub fn impose(self) -> io::Result<Locked> {
        let rules = |side| {
            let outside = Rule::default().not_on(side, "lo");
            let held = match self {
                Self::NewConnections => outside.opens_connection(),
                Self::Outside => outside,
                Self::Everything => Rule::default(),
            };
            vec![held.not_marked(CRIU_MARK).discard()]
        };
        let mut chains = vec![("arriving", Hook::ARRIVING_UNTRACKED, rules(Side::In))];
        if !matches!(self, Self::NewConnections) {
            chains.push(("leaving", Hook::LEAVING_UNTRACKED, rules(Side::Out)));
        }
        let name = format!("lock-{self:?}-{}", crate::lease::clock());
        let owner = nftables::own_table(&name, chains).map_err(doing("lock the job's network"))?;
        Ok(Locked { name, owner })
    }
}
