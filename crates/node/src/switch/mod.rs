//! Private networks: a node's side of the switch.
//!
//! The agent starts one keeper for each table that its node has to load. The keeper makes the
//! namespaces, has a [`Fabric`] join them to the other nodes', and holds them until it is told to
//! unload, so they outlive the agent. A supervisor gets them from the keeper, which answers only
//! once the table is loaded.
//!
//! Nothing here changes a setting of the host, or leaves a file outside the spool. Every device
//! belongs to a namespace and every rule to a socket, so the kernel removes them with their last
//! user, however that ends.

mod adapters;
mod descriptors;
mod devices;
mod firewall;
mod join;
pub mod keeper;
mod loaded;
mod lock;
mod names;
mod namespaces;
mod netlink;
mod networks;
mod resolver;
mod unsent;
mod uplink;
mod vxlan;

use std::io;
use std::os::fd::BorrowedFd;

pub(crate) use adapters::{Survey, obstacle};
use drover_model::NetworkTable;
pub(crate) use join::{Ticket, Visit};
pub(crate) use lock::{Lock, Locked};
use netlink::Links;
pub(crate) use netlink::{Closing, Sockets, UnixSocket};
pub(crate) use networks::Networks;

/// What carries a private network between nodes.
trait Fabric {
    /// Gives the job's namespace one interface that is up for each window of the member at
    /// `position`, with the addresses that the table derives. Returns their indices, by rail.
    fn load(&self, table: &NetworkTable, position: usize, at: &Sides) -> io::Result<Vec<u32>>;

    /// Removing that interface must free all that `load` took for the rail.
    fn interface_name(&self, rail: usize) -> String;
}

/// The two network namespaces that a table connects.
struct Sides<'a> {
    host: Links,
    job: Links,
    job_namespace: BorrowedFd<'a>,
}

pub(crate) fn bring_up_loopback() -> io::Result<()> {
    Links::here()?.bring_up_loopback()
}

/// Says what was being done when a system call failed.
fn doing<E: Into<io::Error>>(action: impl std::fmt::Display) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("cannot {action}: {error}"))
    }
}
