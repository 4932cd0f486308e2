//! The few netlink requests that private networks need, sent without a runtime.
//!
//! A socket speaks to the network namespace that it was opened in, wherever its user is by then.

mod links;
pub mod nftables;
mod queues;
mod sockets;

use std::io;
use std::os::fd::OwnedFd;

pub use links::{Link, Links};
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};
pub use sockets::{Closing, Sockets, UnixSocket};

const HEADER_BYTES: usize = 16;
/// The most that the kernel puts in one datagram of a dump.
const LARGEST_DUMP: usize = 32 << 10;
const ACKNOWLEDGE: u16 = libc::NLM_F_ACK as u16;
const CREATE: u16 = libc::NLM_F_CREATE as u16;
const CREATE_NEW: u16 = CREATE | libc::NLM_F_EXCL as u16;

/// A message's body, or the inside of a nested attribute.
#[derive(Clone, Default)]
pub struct Attributes(Vec<u8>);

impl Attributes {
    /// After the fixed structure that starts a message.
    fn after(fields: &[&[u8]]) -> Self {
        Self(fields.concat())
    }

    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((value.len() as u16 + 4).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    fn big_endian(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), b"\0"].concat())
    }

    fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | libc::NLA_F_NESTED as u16, &inner.0)
    }

    fn into_message(self, kind: u16, flags: u16) -> Vec<u8> {
        let length = (HEADER_BYTES + self.0.len()) as u32;
        let flags = flags | libc::NLM_F_REQUEST as u16;
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &self.0]
            .concat()
    }
}

struct Socket(OwnedFd);

impl Socket {
    /// None is the routing protocol.
    fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let (family, kind) = (AddressFamily::NETLINK, SocketType::RAW);
        Ok(Self(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol)?))
    }

    /// The kernel has done the work, and queued its replies, when this returns.
    fn send(&self, messages: &[u8]) -> io::Result<()> {
        rustix::net::send(&self.0, messages, SendFlags::empty())?;
        Ok(())
    }

    /// The kind of the next message, and the start of its body.
    fn receive(&self, flags: RecvFlags) -> io::Result<(u16, [u8; 8])> {
        let mut start = [0; HEADER_BYTES + 8];
        rustix::io::retry_on_intr(|| rustix::net::recv(&self.0, &mut start, flags))?;
        Ok((u16::from_ne_bytes([start[4], start[5]]), start.as_chunks().0[2]))
    }

    /// For messages that ask for no acknowledgement, which are answered only if they fail.
    fn request(&self, messages: &[u8]) -> io::Result<()> {
        self.send(messages)?;
        let mut first = Ok(());
        loop {
            match self.receive(RecvFlags::DONTWAIT) {
                Ok(reply) => first = first.and(error_in(reply)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return first,
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives `each` the body of every message of the answer.
    fn dump(&self, kind: u16, request: Attributes, mut each: impl FnMut(&[u8])) -> io::Result<()> {
        self.send(&request.into_message(kind, libc::NLM_F_DUMP as u16))?;
        let mut buffer = vec![0; LARGEST_DUMP];
        loop {
            let receive = || rustix::net::recv(&self.0, &mut buffer[..], RecvFlags::empty());
            let (length, _) = rustix::io::retry_on_intr(receive)?;
            let mut rest = &buffer[..length];
            while let Some(size) = field(rest, 0).map(u32::from_ne_bytes) {
                let body =
                    rest.get(HEADER_BYTES..size as usize).ok_or(io::ErrorKind::InvalidData)?;
                if field(rest, 4) != Some(kind.to_ne_bytes()) {
                    return match field(body, 0).map(i32::from_ne_bytes) {
                        Some(code @ ..0) => Err(io::Error::from_raw_os_error(-code)),
                        _ => Ok(()),
                    };
                }
                each(body);
                rest = rest.get((size as usize).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn attribute(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let size = usize::from(u16::from_ne_bytes(field(attributes, 0)?));
        let value = attributes.get(4..size)?;
        if field(attributes, 2) == Some(kind.to_ne_bytes()) {
            return Some(value);
        }
        attributes = attributes.get(size.next_multiple_of(4)..)?;
    }
}

fn error_in((kind, body): (u16, [u8; 8])) -> io::Result<()> {
    match i32::from_ne_bytes(body.as_chunks().0[0]) {
        code @ ..0 if kind == libc::NLMSG_ERROR as u16 => Err(io::Error::from_raw_os_error(-code)),
        _ => Ok(()),
    }
}
