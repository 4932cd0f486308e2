//! What the kernel says of the sockets in the caller's network namespace.

use std::collections::HashSet;
use std::io;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const UDIAG_SHOW_PEER: u32 = 4;
const UNIX_DIAG_PEER: u16 = 2;
const ESTABLISHED: u32 = 1 << 1;
const HEADER_BYTES: usize = 16;

/// Those of `held`, by inode, that are Unix streams to a process that holds none of them: the
/// job's connections to its door and its supervisors. See sock_diag(7).
pub fn outward(held: &HashSet<u32>) -> io::Result<Vec<u32>> {
    let request: [&[u8]; 9] = [
        &40_u32.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        &[libc::AF_UNIX as u8, 0, 0, 0],
        &ESTABLISHED.to_ne_bytes(),
        &[0; 4],
        &UDIAG_SHOW_PEER.to_ne_bytes(),
        &[0; 8],
    ];
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel = rustix::net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    rustix::net::send(&kernel, &request.concat(), SendFlags::empty())?;
    let (mut buffer, mut outward) = (vec![0; 32 << 10], Vec::new());
    loop {
        let (length, _) = rustix::net::recv(&kernel, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while let Some(message) = word(rest, 0).and_then(|size| rest.split_off(..size as usize)) {
            let (Some(kind), Some(body)) = (message.get(4..6), message.get(HEADER_BYTES..)) else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            if kind != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
                return match word(body, 0).unwrap_or(0) as i32 {
                    0 => Ok(outward),
                    error => Err(io::Error::from_raw_os_error(error.saturating_neg())),
                };
            }
            let is_stream = body.get(1) == Some(&(libc::SOCK_STREAM as u8));
            let has_peer = body.get(18..20) == Some(&UNIX_DIAG_PEER.to_ne_bytes());
            if let Some((inode, peer)) = word(body, 4).zip(word(body, 20))
                && is_stream
                && has_peer
                && held.contains(&inode)
                && peer != 0
                && !held.contains(&peer)
            {
                outward.push(inode);
            }
        }
    }
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

/// Whether a TCP connection has been made and not yet accepted, which CRIU cannot save.
pub fn has_unaccepted_connection() -> bool {
    use procfs::net::TcpState::{Listen, NewSynRecv, SynRecv};
    let sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    sockets.into_iter().any(|socket| {
        matches!(socket.state, SynRecv | NewSynRecv)
            || socket.state == Listen && socket.rx_queue > 0
    })
}
