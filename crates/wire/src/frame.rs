//! Frames: `DR`, the protocol version and the body's length, big-endian, then a CBOR body.
//!
//! Every frame carries the version, so a stranger or a peer of another version is found out by its
//! first eight bytes, on any connection.

use std::io::{self, Read, Write};

use drover_model::limits::FRAME_BYTES;
use minicbor::{Decode, Encode};

pub const PROTOCOL_VERSION: u16 = 1;
const MAGIC: [u8; 2] = *b"DR";
const HEADER_BYTES: usize = 8;
const SMALLEST_READ: usize = 8 << 10;
const LARGEST_READ: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the connection was closed")]
    Closed,
    #[error("the peer does not speak Drover's protocol")]
    NotDrover,
    #[error(
        "the peer speaks protocol {0} and this program speaks {PROTOCOL_VERSION}; run the same Drover release on both"
    )]
    Version(u16),
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("a message could not be read: {0}")]
    Malformed(#[from] minicbor::decode::Error),
}

impl FrameError {
    /// Whether connecting again could help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Io(_) | Self::Closed)
    }
}

/// Appends one frame to `buffer`.
pub fn encode(message: &impl Encode<()>, buffer: &mut Vec<u8>) -> Result<(), FrameError> {
    let start = buffer.len();
    buffer.extend_from_slice(&MAGIC);
    buffer.extend_from_slice(&PROTOCOL_VERSION.to_be_bytes());
    buffer.extend_from_slice(&[0; 4]);
    minicbor::encode(message, &mut *buffer).map_err(io::Error::other)?;
    let size = buffer.len() - start - HEADER_BYTES;
    if size > FRAME_BYTES {
        buffer.truncate(start);
        return Err(FrameError::TooLarge { size, limit: FRAME_BYTES });
    }
    buffer[start + 4..start + HEADER_BYTES].copy_from_slice(&(size as u32).to_be_bytes());
    Ok(())
}

/// Sends one frame on a blocking stream.
pub fn write(mut stream: impl Write, message: &impl Encode<()>) -> Result<(), FrameError> {
    let mut buffer = Vec::new();
    encode(message, &mut buffer)?;
    Ok(stream.write_all(&buffer)?)
}

/// Gathers bytes into frames, for blocking, polled and asynchronous readers alike.
///
/// Its memory follows the bytes that have arrived, not the length that a header claims.
#[derive(Debug)]
pub struct FrameBuffer {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    limit: usize,
}

impl Default for FrameBuffer {
    fn default() -> Self {
        Self { bytes: Vec::new(), start: 0, end: 0, limit: FRAME_BYTES }
    }
}

impl FrameBuffer {
    /// Changes the largest frame accepted, for a peer that is not yet known.
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// The next whole frame, if one has arrived.
    pub fn take<T: for<'b> Decode<'b, ()>>(&mut self) -> Result<Option<T>, FrameError> {
        let Some((header, rest)) =
            self.bytes[self.start..self.end].split_first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let [m0, m1, v0, v1, size @ ..] = *header;
        let (version, size) = (u16::from_be_bytes([v0, v1]), u32::from_be_bytes(size) as usize);
        if [m0, m1] != MAGIC {
            return Err(FrameError::NotDrover);
        } else if version != PROTOCOL_VERSION {
            return Err(FrameError::Version(version));
        } else if size > self.limit {
            return Err(FrameError::TooLarge { size, limit: self.limit });
        }
        let Some(body) = rest.get(..size) else { return Ok(None) };
        let message = minicbor::decode(body)?;
        self.start += HEADER_BYTES + size;
        Ok(Some(message))
    }

    /// The length of the next frame's body, once its header has arrived.
    pub fn announced(&self) -> Option<usize> {
        let [_, _, _, _, size @ ..] =
            *self.bytes[self.start..self.end].first_chunk::<HEADER_BYTES>()?;
        Some(u32::from_be_bytes(size) as usize)
    }

    /// Gives back the memory that holds nothing.
    pub fn shrink(&mut self) {
        self.bytes = self.bytes[self.start..self.end].to_vec();
        (self.start, self.end) = (0, self.bytes.len());
    }

    /// What has arrived and not been taken.
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Room to read into. Report how much was read with [`Self::filled`].
    pub fn space(&mut self) -> &mut [u8] {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == 0 && self.bytes.len() > 4 * LARGEST_READ {
            self.bytes = Vec::new();
        }
        let wanted = self.end + (self.end * 2).clamp(SMALLEST_READ, LARGEST_READ);
        if self.bytes.len() < wanted {
            self.bytes.resize(wanted, 0);
        }
        &mut self.bytes[self.end..]
    }

    /// A count of 0 is the end of the stream.
    pub fn filled(&mut self, count: usize) -> Result<(), FrameError> {
        self.end += count;
        if count == 0 { Err(FrameError::Closed) } else { Ok(()) }
    }

    /// Reads once from `stream`.
    pub fn fill(&mut self, mut stream: impl Read) -> Result<(), FrameError> {
        match stream.read(self.space()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            count => self.filled(count?),
        }
    }

    /// Reads from a blocking stream until a whole frame has arrived.
    pub fn read<T: for<'b> Decode<'b, ()>>(
        &mut self,
        mut stream: impl Read,
    ) -> Result<T, FrameError> {
        loop {
            if let Some(message) = self.take()? {
                return Ok(message);
            }
            self.fill(&mut stream)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_from(bytes: &[u8]) -> Result<String, FrameError> {
        FrameBuffer::default().read(bytes)
    }

    #[test]
    fn frames_arrive_whole_and_in_order() {
        let messages = ["first".to_owned(), "x".repeat(3 << 20), String::new()];
        let mut bytes = Vec::new();
        for message in &messages {
            encode(message, &mut bytes).unwrap();
        }
        let (mut buffer, mut stream) = (FrameBuffer::default(), &bytes[..]);
        for message in &messages {
            assert_eq!(&buffer.read::<String>(&mut stream).unwrap(), message);
        }
        assert!(matches!(buffer.read::<String>(stream), Err(FrameError::Closed)));
    }

    #[test]
    fn a_bad_header_is_refused_before_any_body_arrives() {
        assert!(matches!(read_from(b"GET / HTTP/1.1"), Err(FrameError::NotDrover)));
        assert!(matches!(read_from(b"DR\x7f\x00\0\0\0\x01"), Err(FrameError::Version(0x7f00))));
        assert!(matches!(
            read_from(b"DR\x00\x01\xff\xff\xff\xff"),
            Err(FrameError::TooLarge { .. })
        ));
    }
}
