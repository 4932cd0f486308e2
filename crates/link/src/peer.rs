//! Who is at the other end of a Unix socket.

use std::io;
use std::os::fd::AsRawFd;

use drover_model::User;
use tokio::net::UnixStream;

/// The peer's identity when it connected. The name is left for [`name_of`], which costs more.
pub fn identify(stream: &UnixStream) -> io::Result<User> {
    let peer = stream.peer_cred()?;
    Ok(User {
        uid: peer.uid(),
        gid: peer.gid(),
        groups: groups(stream)?,
        name: peer.uid().to_string(),
    })
}

/// Runs off the event loop, because the answer may come from a slow directory server.
pub async fn name_of(uid: u32) -> Option<String> {
    let account = tokio::task::spawn_blocking(move || uzers::get_user_by_uid(uid)).await.ok()??;
    Some(account.name().to_string_lossy().into_owned())
}

fn groups(stream: &UnixStream) -> io::Result<Vec<u32>> {
    let mut groups: Vec<libc::gid_t> = vec![0; 64];
    loop {
        let mut length = size_of_val(groups.as_slice()) as libc::socklen_t;
        // SAFETY: the buffer is `length` bytes long, and the kernel writes no more than that.
        let status = unsafe {
            libc::getsockopt(
                stream.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                groups.as_mut_ptr().cast(),
                &mut length,
            )
        };
        let error = io::Error::last_os_error();
        // With ERANGE the kernel has stored the length that it needs.
        groups.resize(length as usize / size_of::<libc::gid_t>(), 0);
        if status == 0 {
            return Ok(groups);
        } else if error.raw_os_error() != Some(libc::ERANGE) {
            return Err(error);
        }
    }
}
