//! A job's way out: a veth pair to the host, with addresses translated at both ends.
//!
//! The job's end has no address. Programs that list their interfaces, or ask which address reaches
//! the world, find only the job's own, which their peers can reach. On the way out that becomes a
//! transit address, which is unique on the host, and then the host's.

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;

use super::netlink::Link;
use super::{Sides, doing};

pub const JOB_END: &str = "uplink";
/// The number of the transit address follows.
pub const HOST_PREFIX: &str = "drover-";
/// Link-local, so it hides none of a site's hosts, and clear of the services that clouds put there.
pub const TRANSIT: (Ipv4Addr, u32) = (Ipv4Addr::new(169, 254, 64, 0), 18);
const TRANSIT_ADDRESSES: u32 = 1 << (32 - TRANSIT.1);
/// Without ARP an interface sends to its own hardware address, so both ends have the same.
const HARDWARE_ADDRESS: [u8; 6] = [2, 0, 169, 254, 64, 0];
const MTU: u32 = 1500;

pub struct Uplink {
    /// Of the job's end.
    pub index: u32,
    /// The job's address on its first rail.
    pub own: Ipv4Addr,
    pub transit: Ipv4Addr,
}

impl Uplink {
    /// The caller must be in the host's namespace. The search for a free address starts at `hint`.
    pub fn connect(at: &Sides, source: Ipv4Addr, hint: u32) -> io::Result<Self> {
        let (name, number) = add_pair(at, hint).map_err(doing("make a veth pair"))?;
        let transit = Ipv4Addr::from_bits(TRANSIT.0.to_bits() + number);
        let (outer, index) = (at.host.index_of(&name)?, at.job.index_of(JOB_END)?);
        // These settings are the new interface's own, and go with it.
        super::namespaces::disable_ipv6(&name)?;
        std::fs::write(format!("/proc/sys/net/ipv4/conf/{name}/forwarding"), "1")
            .map_err(doing("let the job's uplink forward"))?;
        let route = || {
            at.host.bring_up(outer, libc::IFF_NOARP)?;
            at.job.bring_up(index, libc::IFF_NOARP)?;
            at.host.add_route_to_host(outer, transit)?;
            at.job.add_default_route(index, TRANSIT.0, source)
        };
        route().map_err(doing("route the job's uplink"))?;
        Ok(Self { index, own: source, transit })
    }
}

/// The kernel gives a name out once, which settles the address among all agents on the host.
fn add_pair(at: &Sides, hint: u32) -> io::Result<(String, u32)> {
    let inner = Link {
        name: JOB_END,
        hardware_address: HARDWARE_ADDRESS,
        mtu: MTU,
        namespace: Some(at.job_namespace),
    };
    for attempt in 0..TRANSIT_ADDRESSES {
        let number = 1 + hint.wrapping_add(attempt) % (TRANSIT_ADDRESSES - 1);
        let name = format!("{HOST_PREFIX}{number}");
        match at.host.add_pair(Link { name: &name, namespace: None, ..inner }, inner) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result.map(|()| (name, number)),
        }
    }
    Err(io::Error::other("every transit address is in use"))
}
