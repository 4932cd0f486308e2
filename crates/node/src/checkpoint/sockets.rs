//! The Unix sockets that a job holds, in the caller's network namespace.

use std::collections::HashSet;
use std::io;

use drover_model::Bytes;

use crate::switch::{Sockets, UnixSocket};

/// Those of `held`, by inode, that are Unix streams to a process that holds none of them: the
/// job's connections to its door and its supervisors.
pub fn outward(held: &HashSet<u32>) -> io::Result<Vec<u32>> {
    let outward = describe(held)?.filter(|socket| leads_out(socket, held));
    Ok(outward.map(|socket| socket.inode).collect())
}

/// The paths that CRIU would bind again.
pub fn names(held: &HashSet<u32>) -> io::Result<Vec<Bytes>> {
    let inward = describe(held)?.filter(|socket| !leads_out(socket, held));
    Ok(inward.filter_map(|socket| socket.path).collect())
}

fn describe(held: &HashSet<u32>) -> io::Result<impl Iterator<Item = UnixSocket>> {
    Ok(Sockets::here()?.unix()?.into_iter().filter(|socket| held.contains(&socket.inode)))
}

fn leads_out(socket: &UnixSocket, held: &HashSet<u32>) -> bool {
    socket.peer.is_some_and(|peer| !held.contains(&peer))
}
