//! Passing descriptors, with a short text, over a Unix socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

const SPACE: usize = rustix::cmsg_space!(ScmRights(16));
/// Holds any path.
const LONGEST_TEXT: usize = 4096;

/// `text` must not be empty.
pub fn send(socket: impl AsFd, text: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(descriptors));
    rustix::net::sendmsg(socket, &[IoSlice::new(text)], &mut rights, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The text is empty if the peer has gone.
pub fn receive(socket: impl AsFd) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let (mut space, mut text) = ([MaybeUninit::uninit(); SPACE], [0; LONGEST_TEXT]);
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let (buffers, flags) = (&mut [IoSliceMut::new(&mut text)], RecvFlags::CMSG_CLOEXEC);
    let receive = || rustix::net::recvmsg(&socket, buffers, &mut rights, flags);
    let length = rustix::io::retry_on_intr(receive)?.bytes;
    let descriptors = match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    Ok((text[..length].to_vec(), descriptors))
}
