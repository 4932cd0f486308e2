//! Passing bytes both ways between two sockets, never holding more than one read of them.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use super::poller::{EventFlags, Watched};

const READ_BYTES: usize = 64 << 10;

pub struct Splice {
    sockets: [Watched<UnixStream>; 2],
    /// What is yet to be written to each.
    unsent: [Vec<u8>; 2],
}

impl Splice {
    /// `opening` goes to `inner` first.
    pub fn new(outer: Watched<UnixStream>, inner: Watched<UnixStream>, opening: Vec<u8>) -> Self {
        Self { sockets: [outer, inner], unsent: [Vec::new(), opening] }
    }

    /// Fails when either side has hung up, and all that it sent has been passed on.
    pub fn pump(&mut self) -> io::Result<()> {
        for (from, to) in [(0, 1), (1, 0)] {
            let unsent = &mut self.unsent[to];
            if unsent.is_empty() {
                let mut buffer = [0; READ_BYTES];
                match (&*self.sockets[from]).read(&mut buffer) {
                    Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                    Ok(count) => unsent.extend_from_slice(&buffer[..count]),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                    Err(error) => return Err(error),
                }
            }
            match (&*self.sockets[to]).write(unsent) {
                Ok(count) => drop(unsent.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // It has gone, and its last bytes may still have to be read.
                Err(_) => unsent.clear(),
            }
        }
        for (this, other) in [(0, 1), (1, 0)] {
            let mut interest = EventFlags::empty();
            interest.set(EventFlags::IN, self.unsent[other].is_empty());
            interest.set(EventFlags::OUT, !self.unsent[this].is_empty());
            self.sockets[this].want(interest)?;
        }
        Ok(())
    }
}
