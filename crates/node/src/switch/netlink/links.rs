//! Interfaces, addresses, routes and neighbours. The layouts are those of
//! `linux/rtnetlink.h` and the headers beside it.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::*;
use rustix::net::RecvFlags;
use rustix::net::netlink::SocketAddrNetlink;

use super::{ACKNOWLEDGE, Attributes, CREATE, CREATE_NEW, Socket, error_in};

const VETH_INFO_PEER: u16 = 1;
const RTNH_F_ONLINK: u32 = 4;
const ETHTOOL_SGRO: u32 = 0x2c;
const LOOPBACK: u32 = 1;

/// An interface that is to be made.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub name: &'a str,
    pub hardware_address: [u8; 6],
    pub mtu: u32,
    /// None is the socket's.
    pub namespace: Option<BorrowedFd<'a>>,
}

impl Link<'_> {
    fn described(self) -> Attributes {
        let attributes = about_link(0, 0)
            .text(IFLA_IFNAME, self.name)
            .bytes(IFLA_ADDRESS, &self.hardware_address)
            .number(IFLA_MTU, self.mtu)
            // A veth would otherwise be given a pair for each CPU.
            .number(IFLA_NUM_TX_QUEUES, 1)
            .number(IFLA_NUM_RX_QUEUES, 1);
        match self.namespace {
            Some(namespace) => attributes.number(IFLA_NET_NS_FD, namespace.as_raw_fd() as u32),
            None => attributes,
        }
    }
}

/// Sets `flags`, and leaves the others alone.
fn about_link(index: u32, flags: c_int) -> Attributes {
    Attributes::after(&[&[0; 4], &index.to_ne_bytes(), &flags.to_ne_bytes(), &flags.to_ne_bytes()])
}

fn about_neighbour(family: c_int, index: u32, flags: u8) -> Attributes {
    let state = NUD_PERMANENT.to_ne_bytes();
    Attributes::after(&[&[family as u8, 0, 0, 0], &index.to_ne_bytes(), &state, &[flags, 0]])
}

fn about_route(length: u8, [table, scope, kind]: [u8; 3], flags: u32) -> Attributes {
    let fields = [AF_INET as u8, length, 0, 0, table, RTPROT_STATIC, scope, kind];
    Attributes::after(&[&fields, &flags.to_ne_bytes()])
}

/// The interfaces of one network namespace.
pub struct Links(Socket);

impl Links {
    /// Of the calling thread's.
    pub fn here() -> io::Result<Self> {
        Socket::open(None).map(Self)
    }

    pub(super) fn request(&self, kind: u16, flags: u16, body: Attributes) -> io::Result<()> {
        self.0.request(&body.into_message(kind, flags))
    }

    pub fn index_of(&self, name: &str) -> io::Result<u32> {
        Ok(rustix::net::netdevice::name_to_index(&self.0.0, name)?)
    }

    pub fn add(&self, link: Link<'_>, kind: &str, details: Attributes) -> io::Result<()> {
        let info = Attributes::default().text(IFLA_INFO_KIND, kind).nested(IFLA_INFO_DATA, details);
        self.request(RTM_NEWLINK, CREATE_NEW, link.described().nested(IFLA_LINKINFO, info))
    }

    pub fn add_pair(&self, link: Link<'_>, peer: Link<'_>) -> io::Result<()> {
        self.add(link, "veth", Attributes::default().bytes(VETH_INFO_PEER, &peer.described().0))
    }

    pub fn bring_up_loopback(&self) -> io::Result<()> {
        self.request(RTM_NEWLINK, 0, about_link(LOOPBACK, IFF_UP))
    }

    /// With `flags` set besides.
    pub fn bring_up(&self, index: u32, flags: c_int) -> io::Result<()> {
        self.request(RTM_NEWLINK, 0, about_link(index, IFF_UP | flags))
    }

    /// Stops the interface from joining the packets that it receives into larger buffers (GRO).
    pub fn stop_joining_packets(&self, name: &str) -> io::Result<()> {
        let mut command = [ETHTOOL_SGRO, 0];
        // SAFETY: the request is integers and one address, of the two words that the command reads.
        let result = unsafe {
            let mut request: ifreq = std::mem::zeroed();
            let letters = request.ifr_name[..IFNAMSIZ - 1].iter_mut();
            letters.zip(name.bytes()).for_each(|(to, from)| *to = from as _);
            request.ifr_ifru.ifru_data = command.as_mut_ptr().cast();
            ioctl(self.0.0.as_raw_fd(), SIOCETHTOOL as _, &mut request)
        };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    pub fn add_address(&self, index: u32, address: Ipv4Addr, prefix_length: u8) -> io::Result<()> {
        let body =
            Attributes::after(&[&[AF_INET as u8, prefix_length, 0, 0], &index.to_ne_bytes()]);
        self.request(RTM_NEWADDR, CREATE_NEW, body.bytes(IFA_LOCAL, &address.octets()))
    }

    pub fn add_neighbour(
        &self,
        index: u32,
        address: Ipv4Addr,
        hardware: [u8; 6],
    ) -> io::Result<()> {
        let body = about_neighbour(AF_INET, index, 0).bytes(NDA_DST, &address.octets());
        self.request(RTM_NEWNEIGH, CREATE, body.bytes(NDA_LLADDR, &hardware))
    }

    /// Tells a tunnel where frames for `hardware` go.
    pub fn add_tunnel_peer(
        &self,
        index: u32,
        hardware: [u8; 6],
        to: SocketAddrV4,
    ) -> io::Result<()> {
        let body = about_neighbour(AF_BRIDGE, index, NTF_SELF)
            .bytes(NDA_LLADDR, &hardware)
            .bytes(NDA_DST, &to.ip().octets())
            .bytes(NDA_PORT, &to.port().to_be_bytes());
        self.request(RTM_NEWNEIGH, CREATE, body)
    }

    pub fn add_route_to_host(&self, index: u32, address: Ipv4Addr) -> io::Result<()> {
        let body = about_route(32, [RT_TABLE_MAIN, RT_SCOPE_LINK, RTN_UNICAST], 0);
        let body = body.bytes(RTA_DST, &address.octets()).number(RTA_OIF, index);
        self.request(RTM_NEWROUTE, CREATE_NEW, body)
    }

    pub fn add_default_route(&self, index: u32, via: Ipv4Addr, from: Ipv4Addr) -> io::Result<()> {
        let body = about_route(0, [RT_TABLE_MAIN, RT_SCOPE_UNIVERSE, RTN_UNICAST], RTNH_F_ONLINK)
            .bytes(RTA_GATEWAY, &via.octets())
            .bytes(RTA_PREFSRC, &from.octets())
            .number(RTA_OIF, index);
        self.request(RTM_NEWROUTE, CREATE_NEW, body)
    }

    /// Removes all of these interfaces that exist, at once, and with a pair its other end.
    ///
    /// The request itself takes tens of milliseconds, nearly all of them spent waiting to free
    /// memory. So another thread makes it, and this returns when the kernel announces the removal.
    pub fn remove(&self, names: &[String]) -> io::Result<()> {
        const GROUP: u32 = 1;
        let mut left: Vec<u32> = names.iter().filter_map(|name| self.index_of(name).ok()).collect();
        if left.is_empty() {
            return Ok(());
        }
        for &index in &left {
            self.request(RTM_NEWLINK, 0, about_link(index, 0).number(IFLA_GROUP, GROUP))?;
        }
        let (socket, sender) = (&self.0, Socket(self.0.0.try_clone()?));
        // The socket has its address by now, and keeps it.
        let own = SocketAddrNetlink::try_from(rustix::net::getsockname(&socket.0)?)?;
        rustix::net::bind(&socket.0, &SocketAddrNetlink::new(own.pid(), RTMGRP_LINK as u32))?;
        let request = about_link(0, 0).number(IFLA_GROUP, GROUP);
        let request = request.into_message(RTM_DELLINK, ACKNOWLEDGE);
        std::thread::Builder::new().spawn(move || sender.send(&request))?;
        while !left.is_empty() {
            match socket.receive(RecvFlags::empty())? {
                (RTM_DELLINK, body) => {
                    left.retain(|index| index.to_ne_bytes() != body.as_chunks().0[1]);
                }
                reply @ (kind, _) if kind == NLMSG_ERROR as u16 => return error_in(reply),
                _ => {}
            }
        }
        Ok(())
    }
}
