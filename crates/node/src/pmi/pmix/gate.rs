//! Keeping other users away from the PMIx server.
//!
//! libpmix believes whatever uid a TCP client claims. So the ranks connect to our port, where the
//! kernel says whose socket is calling, and we pass their bytes on to libpmix, whose own port we
//! replace with a Unix socket in a private directory.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use drover_wire::socket;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, Shutdown, SocketType, netlink, sockopt};

const RELAY_STACK_BYTES: usize = 128 << 10;

/// Whether the other end of `stream` is an open socket that this process's user made.
pub fn is_ours(stream: &TcpStream) -> io::Result<bool> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const ESTABLISHED: u8 = 1;
    const REQUEST_BYTES: u32 = 72;
    let (SocketAddr::V4(peer), SocketAddr::V4(local)) = (stream.peer_addr()?, stream.local_addr()?)
    else {
        return Ok(false);
    };
    // A `nlmsghdr` and an `inet_diag_req_v2` for exactly the peer's socket: see sock_diag(7).
    let request: [&[u8]; 14] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &u32::MAX.to_ne_bytes(),
        &peer.port().to_be_bytes(),
        &local.port().to_be_bytes(),
        &peer.ip().octets(),
        &[0; 12],
        &local.ip().octets(),
        &[0; 12],
        &[0; 4],
        &[0xff; 8],
    ];
    let kernel =
        rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::SOCK_DIAG))?;
    rustix::net::send(&kernel, &request.concat(), SendFlags::empty())?;
    let mut reply = [0; 512];
    rustix::net::recv(&kernel, &mut reply, RecvFlags::empty())?;
    let word = |offset: usize| u32::from_ne_bytes(reply.as_chunks().0[offset / 4]);
    if reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Err(io::Error::from_raw_os_error((word(16) as i32).saturating_neg()));
    }
    // A socket that was closed shows uid 0, whoever made it.
    let (state, uid, inode) = (reply[17], word(80), word(84));
    Ok(state == ESTABLISHED && inode != 0 && uid == rustix::process::geteuid().as_raw())
}

/// Makes libpmix listen at `path` in place of its port. Call before it knows any client. `ours`
/// is our own listener.
///
/// libpmix must wait for its listener by number, with `poll` or `select`: `epoll` would stay with
/// the old socket.
pub fn move_library(ours: &TcpListener, path: &Path) -> io::Result<()> {
    let is_library = |(socket, _): &(BorrowedFd<'_>, SocketAddrV4)| {
        socket.as_raw_fd() != ours.as_raw_fd() && sockopt::socket_acceptconn(socket) == Ok(true)
    };
    let listeners: Vec<_> = sockets()?.into_iter().filter(is_library).collect();
    let [(listener, port)] = listeners[..] else {
        return Err(io::Error::other("libpmix does not listen on exactly one IPv4 port"));
    };
    let (old, new) = (listener.try_clone_to_owned()?, socket::listen(path, 0o600)?);
    new.set_nonblocking(true)?;
    // SAFETY: libpmix's descriptor stays open throughout, and is still a listening socket.
    if unsafe { libc::dup2(new.as_raw_fd(), listener.as_raw_fd()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    // A thread that sleeps on the old socket wakes when that is shut, and finds the new one ready.
    socket::connect(path)?;
    rustix::net::shutdown(&old, Shutdown::Both)?;
    for (stranger, _) in sockets()?.into_iter().filter(|(_, address)| *address == port) {
        let _ = rustix::net::shutdown(stranger, Shutdown::Both);
    }
    Ok(())
}

/// Passes bytes both ways until either side hangs up.
pub fn join(rank: TcpStream, library: UnixStream) -> io::Result<()> {
    rank.set_nodelay(true)?;
    pass_on(rank.try_clone()?, library.try_clone()?)?;
    pass_on(library, rank)
}

fn pass_on(
    mut from: impl Read + Send + 'static,
    mut to: impl Write + AsFd + Send + 'static,
) -> io::Result<()> {
    let copy = move || {
        let mut buffer = [0; 16 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer)
            && to.write_all(&buffer[..count]).is_ok()
        {}
        let _ = rustix::net::shutdown(&to, Shutdown::Both);
    };
    std::thread::Builder::new().stack_size(RELAY_STACK_BYTES).spawn(copy).map(drop)
}

/// This process's IPv4 sockets, each with its own address.
fn sockets() -> io::Result<Vec<(BorrowedFd<'static>, SocketAddrV4)>> {
    let socket = |entry: std::fs::DirEntry| {
        let number: RawFd = entry.file_name().to_str()?.parse().ok()?;
        // SAFETY: libpmix keeps its listener for good. If it closes another descriptor meanwhile,
        // the calls on it fail or meet another stranger's connection.
        let socket = unsafe { BorrowedFd::borrow_raw(number) };
        Some((socket, rustix::net::getsockname(socket).ok()?.try_into().ok()?))
    };
    Ok(std::fs::read_dir("/proc/self/fd")?.flatten().filter_map(socket).collect())
}
