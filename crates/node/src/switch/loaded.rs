//! A table that is loaded on this node.

use std::io;

use drover_model::NetworkTable;
use drover_model::limits::ADAPTERS_PER_NODE;

use super::namespaces::{Namespaces, disable_ipv6};
use super::netlink::{Attributes, Link, Links};
use super::uplink::{JOB_END, Uplink};
use super::{Fabric, Sides, doing, firewall};

/// The interface whose queue holds a job to its rate.
const CAP: &str = "cap";

pub struct Loaded {
    pub namespaces: Namespaces,
    pub host: Namespaces,
    links: Links,
    interfaces: Vec<String>,
}

impl Loaded {
    /// Leaves the calling thread in the job's namespaces. A failure leaves no interface behind.
    pub fn load(fabric: &dyn Fabric, table: &NetworkTable, position: usize) -> io::Result<Self> {
        let member = table.members.get(position);
        let rails = member.map_or(0, |member| member.windows.len());
        if !(1..=ADAPTERS_PER_NODE).contains(&rails) || table.key >= NetworkTable::KEYS {
            return Err(io::Error::other("the table gives this node no window"));
        }
        let (host, host_links) = (Namespaces::current()?, Links::here()?);
        let namespaces = Namespaces::create()?;
        let sides =
            Sides { host: host_links, job: Links::here()?, job_namespace: namespaces.network() };
        let connect = || {
            disable_ipv6("default")?;
            sides.job.bring_up_loopback()?;
            let tunnels = fabric.load(table, position, &sides)?;
            host.enter_network()?;
            let hint = table.key.wrapping_mul(61).wrapping_add(position as u32);
            let uplink = Uplink::connect(&sides, NetworkTable::address(position, 0), hint)?;
            namespaces.enter_network()?;
            firewall::guard_job(&uplink)?;
            let Some(rate) = table.rate else { return Ok(()) };
            cap(&sides.job, tunnels.into_iter().chain([uplink.index]), rate)
                .map_err(doing("cap the rate, which takes ifb, tbf, u32 and mirred"))
        };
        let connected = connect();
        let names = (0..rails).map(|rail| fabric.interface_name(rail));
        let interfaces = names.chain([JOB_END, CAP].map(str::to_owned)).collect();
        let loaded = Self { links: sides.job, interfaces, namespaces, host };
        match connected {
            Ok(()) => Ok(loaded),
            Err(error) => loaded.unload().and(Err(error)),
        }
    }

    /// Afterwards nothing reaches the job by the table's key, whoever still holds its namespaces.
    pub fn unload(self) -> io::Result<()> {
        self.links.remove(&self.interfaces).map_err(doing("remove the job's interfaces"))
    }
}

/// One bucket serves all of the `interfaces`, so any of them may use the whole rate.
fn cap(links: &Links, mut interfaces: impl Iterator<Item = u32>, rate: u64) -> io::Result<()> {
    let link = Link { name: CAP, hardware_address: [2, 0, 0, 0, 0, 0], mtu: 1500, namespace: None };
    links.add(link, "ifb", Attributes::default())?;
    let cap = links.index_of(CAP)?;
    links.cap_rate(cap, rate)?;
    links.bring_up(cap, 0)?;
    interfaces.try_for_each(|index| links.send_through(index, cap))
}
