//! The TCP sockets that have been closed and have data still to send. See sock_diag(7).

use std::io;
use std::net::IpAddr;

use super::{Attributes, Socket, attribute, field};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// FIN_WAIT1, LAST_ACK and CLOSING.
const CLOSING_STATES: u32 = 1 << 4 | 1 << 9 | 1 << 11;
const INET_DIAG_INFO: u16 = 2;
const INET_DIAG_CGROUP_ID: u16 = 21;
/// The size of `inet_diag_sockid`, and of `inet_diag_msg`, with where its addresses are.
const IDENTITY_BYTES: usize = 48;
const MESSAGE_BYTES: usize = 72;
const ADDRESSES: [usize; 2] = [8, 24];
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
        for family in [libc::AF_INET, libc::AF_INET6] {
            let wanted = [family as u8, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1), 0];
            let request =
                Attributes::after(&[&wanted, &CLOSING_STATES.to_ne_bytes(), &[0; IDENTITY_BYTES]]);
            self.0.dump(SOCK_DIAG_BY_FAMILY, request, |body| found.extend(parse(body, cgroup)))?;
        }
        Ok(found)
    }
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
