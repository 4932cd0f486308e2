//! The addresses at which other machines may know this one.

use std::net::IpAddr;

use drover_model::limits::ADDRESSES_PER_NODE;

/// Of every interface but loopback. Empty if they cannot be listed.
pub fn of_this_machine() -> Vec<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let mut addresses: Vec<IpAddr> =
        interfaces.filter(|one| !one.is_loopback()).map(|one| one.ip()).collect();
    addresses.sort();
    addresses.dedup();
    addresses.truncate(ADDRESSES_PER_NODE);
    addresses
}
