//! The VXLAN back end: a tunnel for each rail, whose socket stays in the host's namespace.
//!
//! Every peer is entered from the table. Nothing is learnt or flooded, so a frame goes only to a
//! node of the job.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use drover_model::limits::ADAPTERS_PER_NODE;
use drover_model::{NetworkTable, Window};

use super::netlink::{Attributes, Link};
use super::{Fabric, Sides, doing};

/// The lowest and the highest. A range lets switches and receivers spread a job's connections.
const SOURCE_PORTS: [u16; 2] = [512, 1023];
/// The outer IP and UDP headers, VXLAN's, and the inner Ethernet header.
const OVERHEAD: u32 = 50;
const LARGEST_PACKET: u32 = 65535;
/// For a peer on the same host. To any other local address the kernel takes a short cut, on which
/// a frame keeps its sender's route and is then dropped in the receiver's namespace.
const THIS_HOST: Ipv4Addr = Ipv4Addr::new(127, 255, 255, 255);

const IFLA_VXLAN_ID: u16 = 1;
const IFLA_VXLAN_LOCAL: u16 = 4;
const IFLA_VXLAN_LEARNING: u16 = 7;
const IFLA_VXLAN_AGEING: u16 = 8;
const IFLA_VXLAN_PORT_RANGE: u16 = 10;
const IFLA_VXLAN_PORT: u16 = 15;

pub struct Vxlan;

impl Fabric for Vxlan {
    fn load(&self, table: &NetworkTable, position: usize, at: &Sides) -> io::Result<Vec<u32>> {
        let own = &table.members[position];
        let load = |(rail, window): (usize, &Window)| {
            let (adapter, port) = (&window.adapter.name, own.port);
            load_rail(table, position, rail, at)
                .map_err(doing(format_args!("open a VXLAN tunnel on {adapter}, UDP port {port}")))
        };
        own.windows.iter().enumerate().map(load).collect()
    }

    fn interface_name(&self, rail: usize) -> String {
        format!("sn{rail}")
    }
}

fn load_rail(table: &NetworkTable, position: usize, rail: usize, at: &Sides) -> io::Result<u32> {
    let own = &table.members[position];
    let members = table.members.iter().enumerate();
    let on_rail =
        members.filter_map(|(at, member)| Some((at, member.port, member.windows.get(rail)?)));
    let mtu = on_rail.clone().map(|(.., window)| window.adapter.mtu).fold(LARGEST_PACKET, u32::min);
    let local = own.windows[rail].adapter.address;
    let name = Vxlan.interface_name(rail);
    let link = Link {
        name: &name,
        hardware_address: NetworkTable::hardware_address(position, rail),
        mtu: mtu.saturating_sub(OVERHEAD),
        namespace: Some(at.job_namespace),
    };
    let details = Attributes::default()
        .number(IFLA_VXLAN_ID, table.key * ADAPTERS_PER_NODE as u32 + rail as u32)
        .bytes(IFLA_VXLAN_LOCAL, &local.octets())
        .bytes(IFLA_VXLAN_PORT, &own.port.to_be_bytes())
        .bytes(IFLA_VXLAN_PORT_RANGE, SOURCE_PORTS.map(u16::to_be_bytes).as_flattened())
        .bytes(IFLA_VXLAN_LEARNING, &[0])
        .number(IFLA_VXLAN_AGEING, 0);
    at.host.add(link, "vxlan", details)?;
    let index = at.job.index_of(&name)?;
    // The adapter has joined them already, and a second try costs each buffer another softirq.
    at.job.stop_joining_packets(&name)?;
    at.job.add_address(
        index,
        NetworkTable::address(position, rail),
        NetworkTable::PREFIX_LENGTH,
    )?;
    at.job.bring_up(index, 0)?;
    for (peer, port, window) in on_rail.filter(|&(peer, ..)| peer != position) {
        let hardware = NetworkTable::hardware_address(peer, rail);
        let address =
            if window.adapter.address == local { THIS_HOST } else { window.adapter.address };
        at.job.add_tunnel_peer(index, hardware, SocketAddrV4::new(address, port))?;
        at.job.add_neighbour(index, NetworkTable::address(peer, rail), hardware)?;
    }
    Ok(index)
}
