//! What the kernel says of sockets. See sock_diag(7).

use std::io;
use std::net::IpAddr;

use drover_model::Bytes;

use super::{Attributes, Socket, attribute, field};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// FIN_WAIT1, LAST_ACK and CLOSING.
const CLOSING_STATES: u32 = 1 << 4 | 1 << 9 | 1 << 11;
const HALF_OPEN_STATE: u32 = 1 << 3;
const LISTENING_STATE: u32 = 1 << 10;
const ESTABLISHED: u8 = 1;
const UDIAG_SHOW_NAME_AND_PEER: u32 = 1 | 4;
const UNIX_DIAG_NAME: u16 = 0;
const UNIX_DIAG_PEER: u16 = 2;
const UNIX_MESSAGE_BYTES: usize = 16;
const INET_DIAG_INFO: u16 = 2;
const INET_DIAG_CGROUP_ID: u16 = 21;
/// The size of `inet_diag_sockid`, and of `inet_diag_msg`, with where its addresses are.
const IDENTITY_BYTES: usize = 48;
const MESSAGE_BYTES: usize = 72;
const ADDRESSES: [usize; 2] = [8, 24];
/// Where it has a listener's count of connections that wait to be accepted.
const BACKLOG: usize = 56;
/// In `tcp_info`.
const SEND_MSS: usize = 16;
const NOT_SENT_BYTES: usize = 144;

/// What one socket has not sent yet.
pub struct Closing {
    pub peer: IpAddr,
    /// Its packets go by loopback.
    pub is_local: bool,
    pub bytes: u64,
    pub packets: u64,
}

pub struct UnixSocket {
    pub inode: u32,
    /// Of a connected stream whose other end is open.
    pub peer: Option<u32>,
    /// The name that it was bound to in the file system.
    pub path: Option<Bytes>,
}

/// Those of one network namespace.
pub struct Sockets(Socket);

impl Sockets {
    /// Of the calling thread's.
    pub fn here() -> io::Result<Self> {
        Socket::open(Some(rustix::net::netlink::SOCK_DIAG)).map(Self)
    }

    /// Those that were made in the cgroup with this id.
    pub fn closing_in(&self, cgroup: u64) -> io::Result<Vec<Closing>> {
        let mut found = Vec::new();
        self.tcp(CLOSING_STATES, |body| found.extend(parse(body, cgroup)))?;
        Ok(found)
    }

    /// Whether a TCP connection has been asked for and not yet accepted.
    pub fn has_unaccepted(&self) -> io::Result<bool> {
        let (mut listens, mut waits) = (false, false);
        self.tcp(LISTENING_STATE, |body| {
            listens = true;
            waits |= field(body, BACKLOG) != Some([0; 4]);
        })?;
        // For any other state the kernel walks the whole host's table, which takes milliseconds.
        if listens && !waits {
            self.tcp(HALF_OPEN_STATE, |_| waits = true)?;
        }
        Ok(waits)
    }

    fn tcp(&self, states: u32, mut each: impl FnMut(&[u8])) -> io::Result<()> {
        [libc::AF_INET, libc::AF_INET6].into_iter().try_for_each(|family| {
            let wanted = [family as u8, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1), 0];
            let request =
                Attributes::after(&[&wanted, &states.to_ne_bytes(), &[0; IDENTITY_BYTES]]);
            self.0.dump(SOCK_DIAG_BY_FAMILY, request, &mut each)
        })
    }

    pub fn unix(&self) -> io::Result<Vec<UnixSocket>> {
        let (every_state, shown) = (u32::MAX.to_ne_bytes(), UDIAG_SHOW_NAME_AND_PEER.to_ne_bytes());
        let family = [libc::AF_UNIX as u8, 0, 0, 0];
        let request = Attributes::after(&[&family, &every_state, &[0; 4], &shown, &[0; 8]]);
        let mut found = Vec::new();
        self.0.dump(SOCK_DIAG_BY_FAMILY, request, |body| found.extend(parse_unix(body)))?;
        Ok(found)
    }
}

fn parse_unix(body: &[u8]) -> Option<UnixSocket> {
    let is_connected_stream = field(body, 1) == Some([libc::SOCK_STREAM as u8, ESTABLISHED]);
    let attributes = body.get(UNIX_MESSAGE_BYTES..)?;
    let peer = attribute(attributes, UNIX_DIAG_PEER).and_then(|value| field(value, 0));
    // An abstract name starts with a NUL.
    let name = attribute(attributes, UNIX_DIAG_NAME);
    let path = name.and_then(|name| name.split(|&byte| byte == 0).next());
    Some(UnixSocket {
        inode: u32::from_ne_bytes(field(body, 4)?),
        peer: peer.map(u32::from_ne_bytes).filter(|&peer| is_connected_stream && peer != 0),
        path: path.filter(|path| !path.is_empty()).map(Bytes::from),
    })
}

fn parse(body: &[u8], cgroup: u64) -> Option<Closing> {
    let attributes = body.get(MESSAGE_BYTES..)?;
    attribute(attributes, INET_DIAG_CGROUP_ID).filter(|id| *id == cgroup.to_ne_bytes())?;
    let [own, peer] = ADDRESSES.map(|at| match i32::from(body[0]) {
        libc::AF_INET => field::<4>(body, at).map(IpAddr::from),
        _ => field::<16>(body, at).map(|octets| IpAddr::from(octets).to_canonical()),
    });
    let info = attribute(attributes, INET_DIAG_INFO)?;
    let number = |at| field(info, at).map(u32::from_ne_bytes).map(u64::from);
    // The FIN counts as one.
    let bytes = number(NOT_SENT_BYTES)?.checked_sub(1).filter(|&bytes| bytes > 0)?;
    let packets = bytes.div_ceil(number(SEND_MSS)?.max(1));
    Some(Closing { peer: peer?, is_local: own == peer || peer?.is_loopback(), bytes, packets })
}
