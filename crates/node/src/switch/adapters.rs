//! What a node reports of its network, and whether it can give private ones.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs, UdpSocket};
use std::path::Path;
use std::sync::OnceLock;

use drover_model::{Interface, NetworkFacts, NetworkTable, TableEntry, Window};
use drover_wire::Address;

use super::loaded::Loaded;
use super::namespaces::Namespaces;
use super::netlink::Links;
use super::vxlan::Vxlan;
use super::{devices, firewall};
use crate::own_process::on_own_thread;

/// Above the ports that the kernel hands out by itself.
const OWN_PORTS: std::ops::Range<u32> = 61000..65536;

/// What it takes to look at a node's network.
#[derive(Clone)]
pub struct Survey {
    pub controller: Address,
    /// Among the nodes of one machine.
    pub index: u32,
}

impl Survey {
    /// May wait for DNS.
    pub fn facts(&self, has_cgroups: bool) -> NetworkFacts {
        let interfaces = interfaces().unwrap_or_default();
        let loopback = || interfaces.iter().find(|interface| interface.address.is_loopback());
        let (default, own_port) = match &self.controller {
            Address::Unix(path) => (loopback(), Some(self.own_port(path))),
            Address::Tcp(endpoint) => {
                let source = source_towards(&endpoint.host, endpoint.port);
                let route = interfaces.iter().find(|own| Some(own.address.into()) == source);
                // Beside the controller its name may lead to loopback, which no other node reaches.
                let outer = interfaces.iter().find(|own| !own.address.is_loopback());
                let route = route.filter(|own| !own.address.is_loopback());
                (route.or(outer).or_else(loopback), None)
            }
        };
        let default_adapter = default.map(|interface| interface.name.clone());
        NetworkFacts { default_adapter, interfaces, own_port, obstacle: obstacle(has_cgroups) }
    }

    /// The nodes of `drover up` share one address, with those of any other such cluster.
    fn own_port(&self, cluster: &[u8]) -> u16 {
        let first = u32::from_le_bytes(blake3::hash(cluster).as_bytes().as_chunks().0[0]) >> 1;
        (OWN_PORTS.start + (first + self.index) % (OWN_PORTS.end - OWN_PORTS.start)) as u16
    }
}

/// Connecting a UDP socket chooses a route, and sends nothing.
fn source_towards(host: &str, port: u16) -> Option<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((host, port).to_socket_addrs().ok()?.find(|to| to.is_ipv4())?).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// One entry for each IPv4 address of an interface that is up.
fn interfaces() -> io::Result<Vec<Interface>> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let (mut list, mut found) = (std::ptr::null_mut(), Vec::new());
    // SAFETY: the list is read only until it is freed. Each entry has a name of less than IFNAMSIZ
    // bytes, and an address that is null or of the type that its family says.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return Err(io::Error::last_os_error());
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let family = entry.ifa_addr.as_ref().map(|address| i32::from(address.sa_family));
            if family != Some(libc::AF_INET) || entry.ifa_flags & libc::IFF_UP as u32 == 0 {
                continue;
            }
            let name = CStr::from_ptr(entry.ifa_name);
            let mut request: libc::ifreq = std::mem::zeroed();
            request
                .ifr_name
                .iter_mut()
                .zip(name.to_bytes())
                .for_each(|(to, &from)| *to = from as _);
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(&socket);
            if libc::ioctl(descriptor, libc::SIOCGIFMTU as _, &mut request) == 0 {
                let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned().sin_addr;
                found.push(Interface {
                    name: name.to_string_lossy().into_owned(),
                    address: u32::from_be(address.s_addr).into(),
                    mtu: request.ifr_ifru.ifru_mtu as u32,
                });
            }
        }
        libc::freeifaddrs(list);
    }
    Ok(found)
}

/// Why this process could give no private network.
pub fn obstacle(has_cgroups: bool) -> Option<String> {
    static TRIAL: OnceLock<Option<String>> = OnceLock::new();
    if !rustix::process::geteuid().is_root() {
        return Some("that takes root; start the cluster as root".to_owned());
    }
    if !has_cgroups {
        return Some("that takes cgroup v2, to keep jobs from RDMA devices".to_owned());
    }
    TRIAL.get_or_init(|| on_own_thread(trial).err().map(|error| error.to_string())).clone()
}

/// Loads a table, with a throw-away namespace for the host, so that the real one is not touched.
fn trial() -> io::Result<()> {
    devices::program(&devices::rdma_rules(Path::new("/sys"), &[]))?;
    Namespaces::create()?;
    Links::here()?.bring_up_loopback()?;
    let adapter = Interface { name: "lo".to_owned(), address: Ipv4Addr::LOCALHOST, mtu: 1500 };
    let (windows, port) = (vec![Window { adapter, number: 0 }], OWN_PORTS.start as u16);
    let members =
        vec![TableEntry { node: "trial".into(), host_name: String::new(), port, windows }];
    let table = NetworkTable { key: 1, members, bulk_transfer: false, rate: None };
    let firewall = firewall::guard_host("drover", port)?;
    let loaded = Loaded::load(&Vxlan, &table, 0).map(drop);
    // Closing it waits for the kernel, which an agent that is starting need not.
    std::thread::Builder::new().spawn(move || drop(firewall))?;
    loaded
}
