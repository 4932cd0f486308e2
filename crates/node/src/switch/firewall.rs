//! Drover's firewall tables: one on the host while any job there has a network, and one in each
//! job's namespace.
//!
//! The tunnels' port is guarded where packets arrive, so the guard holds against jobs on nodes that
//! have no table, and against login nodes. Tunnels send from privileged ports, which users cannot.
//!
//! Every packet of a job passes these chains, so each settles the usual one in few expressions.

use std::io;
use std::os::fd::OwnedFd;

use super::doing;
use super::netlink::nftables::{self, Hook, Rule, Side};
use super::uplink::{HOST_PREFIX, TRANSIT, Uplink};

/// Destination unreachable, and time exceeded.
const ICMP_ERRORS: [u8; 2] = [3, 11];

/// The table goes with the last copy of the returned descriptor.
pub fn guard_host(name: &str, port: u16) -> io::Result<OwnedFd> {
    let rule = Rule::default;
    let to_tunnels = || rule().udp_to(port);
    let arriving = vec![
        to_tunnels()
            .privileged_source_port()
            .not_on(Side::In, HOST_PREFIX)
            .leave_untracked()
            .accept(),
        to_tunnels().discard(),
    ];
    let leaving = vec![to_tunnels().sent_by_process().discard(), to_tunnels().leave_untracked()];
    // To forward a reply, the interface that it came in by would have to forward for everyone.
    let replies = vec![rule().destination_in(TRANSIT).reply().translated().send_copy().discard()];
    let forwarding = vec![
        rule().on(Side::Out, HOST_PREFIX).discard(),
        // Address translation passes these by, so they would leave with the job's own address.
        rule().on(Side::In, HOST_PREFIX).invalid().discard(),
    ];
    // Only the first packet of a connection comes here, so this keeps the host's own out of a job.
    let translating = vec![
        rule().on(Side::Out, HOST_PREFIX).discard(),
        rule().on(Side::In, HOST_PREFIX).source_in(TRANSIT).masquerade(),
    ];
    let chains = vec![
        ("arriving", Hook::ARRIVING_UNTRACKED, arriving),
        ("leaving", Hook::LEAVING_UNTRACKED, leaving),
        ("replies", Hook::ARRIVING_TRANSLATED, replies),
        ("forwarding", Hook::FORWARDING, forwarding),
        ("translating", Hook::TRANSLATING, translating),
    ];
    nftables::own_table(name, chains).map_err(doing("write the host's nftables table"))
}

/// Trades the job's address for the transit address on the way out, and back. The host's table
/// sees to it that only replies come that way.
pub fn guard_job(uplink: &Uplink) -> io::Result<()> {
    let rule = Rule::default;
    let inside = |side| rule().not_at(side, uplink.index).accept();
    let to_transit = || rule().destination_in((uplink.transit, 32));
    let mut arriving = vec![inside(Side::In), rule().opens_connection().discard()];
    arriving.extend(
        ICMP_ERRORS.map(|kind| to_transit().icmp(kind).change_quoted_source_to(uplink.own)),
    );
    arriving.extend([to_transit().change_destination_to(uplink.own).accept(), rule().discard()]);
    let leaving = vec![inside(Side::Out), rule().change_source_to(uplink.transit)];
    let chains =
        vec![("arriving", Hook::ARRIVING_UNTRACKED, arriving), ("leaving", Hook::ROUTED, leaving)];
    nftables::add_table("drover", chains).map_err(doing("write the job's nftables table"))
}
