//! What the kernel says of the sockets in the caller's network namespace.

use std::collections::HashSet;
use std::io;

use drover_model::Bytes;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const UDIAG_SHOW_NAME_AND_PEER: u32 = 1 | 4;
const UNIX_DIAG_NAME: u16 = 0;
const UNIX_DIAG_PEER: u16 = 2;
const ESTABLISHED: u8 = 1;
const HEADER_BYTES: usize = 16;

struct UnixSocket {
    inode: u32,
    /// Of a connected stream whose other end is open.
    peer: Option<u32>,
    /// The name that it was bound to in the file system.
    path: Option<Bytes>,
}

impl UnixSocket {
    fn leads_out_of(&self, held: &HashSet<u32>) -> bool {
        self.peer.is_some_and(|peer| !held.contains(&peer))
    }

    fn parse(body: &[u8]) -> Option<Self> {
        let is_connected_stream = body.get(1..3)? == [libc::SOCK_STREAM as u8, ESTABLISHED];
        let mut socket = Self { inode: word(body, 4)?, peer: None, path: None };
        let mut attributes = body.get(HEADER_BYTES..)?;
        while let Some(&[size_0, size_1, kind_0, kind_1]) = attributes.first_chunk() {
            let size = usize::from(u16::from_ne_bytes([size_0, size_1]));
            let value = attributes.get(4..size)?;
            match u16::from_ne_bytes([kind_0, kind_1]) {
                UNIX_DIAG_PEER if is_connected_stream => {
                    socket.peer = word(value, 0).filter(|&peer| peer != 0)
                }
                // An abstract name starts with a NUL.
                UNIX_DIAG_NAME => {
                    socket.path = value
                        .split(|&byte| byte == 0)
                        .next()
                        .filter(|path| !path.is_empty())
                        .map(Bytes::from)
                }
                _ => {}
            }
            attributes = attributes.get(size.next_multiple_of(4)..).unwrap_or_default();
        }
        Some(socket)
    }
}

/// Those of `held`, by inode, that are Unix streams to a process that holds none of them: the
/// job's connections to its door and its supervisors.
pub fn outward(held: &HashSet<u32>) -> io::Result<Vec<u32>> {
    Ok(describe(held)?
        .iter()
        .filter(|socket| socket.leads_out_of(held))
        .map(|socket| socket.inode)
        .collect())
}

/// The paths that CRIU would bind again.
pub fn names(held: &HashSet<u32>) -> io::Result<Vec<Bytes>> {
    Ok(describe(held)?
        .into_iter()
        .filter(|socket| !socket.leads_out_of(held))
        .filter_map(|socket| socket.path)
        .collect())
}

/// See sock_diag(7).
fn describe(held: &HashSet<u32>) -> io::Result<Vec<UnixSocket>> {
    let every_state = u32::MAX;
    let request: [&[u8]; 9] = [
        &40_u32.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        &[libc::AF_UNIX as u8, 0, 0, 0],
        &every_state.to_ne_bytes(),
        &[0; 4],
        &UDIAG_SHOW_NAME_AND_PEER.to_ne_bytes(),
        &[0; 8],
    ];
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel = rustix::net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    rustix::net::send(&kernel, &request.concat(), SendFlags::empty())?;
    let (mut buffer, mut sockets) = (vec![0; 32 << 10], Vec::new());
    loop {
        let (length, _) = rustix::net::recv(&kernel, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while let Some(message) = word(rest, 0).and_then(|size| rest.split_off(..size as usize)) {
            let (Some(kind), Some(body)) = (message.get(4..6), message.get(HEADER_BYTES..)) else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            if kind != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
                return match word(body, 0).unwrap_or(0) as i32 {
                    0 => Ok(sockets),
                    error => Err(io::Error::from_raw_os_error(error.saturating_neg())),
                };
            }
            let socket = UnixSocket::parse(body).ok_or(io::ErrorKind::InvalidData)?;
            sockets.extend(held.contains(&socket.inode).then_some(socket));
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
