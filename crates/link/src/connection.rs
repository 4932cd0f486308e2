//! Frames over an asynchronous stream.

use std::io;
use std::time::Duration;

use drover_wire::frame::{self, FrameBuffer, FrameError};
use minicbor::{Decode, Encode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;

/// How long a peer may hold a connection without saying what it wants.
const OPENING_TIME: Duration = Duration::from_secs(30);
/// How much is gathered into one write, and how much buffer an idle connection keeps.
const WRITE_BYTES: usize = 256 << 10;

pub struct Connection {
    pub reader: Reader,
    pub writer: Writer,
}

pub struct Reader {
    stream: Box<dyn AsyncRead + Send + Sync + Unpin>,
    frames: FrameBuffer,
}

pub struct Writer {
    stream: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    queued: Vec<u8>,
}

impl From<UnixStream> for Connection {
    fn from(stream: UnixStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self::new(reader, writer)
    }
}

impl Connection {
    pub(crate) fn new(
        reader: impl AsyncRead + Send + Sync + Unpin + 'static,
        writer: impl AsyncWrite + Send + Sync + Unpin + 'static,
    ) -> Self {
        Self {
            reader: Reader { stream: Box::new(reader), frames: FrameBuffer::default() },
            writer: Writer { stream: Box::new(writer), queued: Vec::new() },
        }
    }
}

impl Reader {
    /// Safe to cancel: no part of a frame is lost.
    pub async fn next<T: for<'b> Decode<'b, ()>>(&mut self) -> Result<T, FrameError> {
        loop {
            if let Some(message) = self.frames.take()? {
                return Ok(message);
            }
            let count = self.stream.read(self.frames.space()).await?;
            self.frames.filled(count)?;
        }
    }

    /// The first frame of a connection, which must come soon.
    pub async fn opening<T: for<'b> Decode<'b, ()>>(&mut self) -> Result<T, FrameError> {
        tokio::time::timeout(OPENING_TIME, self.next()).await.map_err(io::Error::from)?
    }
}

impl Writer {
    pub fn queue(&mut self, message: &impl Encode<()>) -> Result<(), FrameError> {
        frame::encode(message, &mut self.queued)
    }

    /// Whether enough is queued to be worth a write of its own.
    pub fn is_full(&self) -> bool {
        self.queued.len() >= WRITE_BYTES
    }

    pub async fn flush(&mut self) -> Result<(), FrameError> {
        let written = self.stream.write_all(&self.queued).await;
        self.queued.clear();
        self.queued.shrink_to(2 * WRITE_BYTES);
        written?;
        Ok(self.stream.flush().await?)
    }

    pub async fn send(&mut self, message: &impl Encode<()>) -> Result<(), FrameError> {
        self.queue(message)?;
        self.flush().await
    }

    /// Writes messages until their senders are gone, those that have gathered in one go.
    pub async fn send_all<T: Encode<()>>(
        &mut self,
        mut messages: UnboundedReceiver<T>,
    ) -> Result<(), FrameError> {
        while let Some(message) = messages.recv().await {
            self.queue(&message)?;
            while !self.is_full()
                && let Ok(message) = messages.try_recv()
            {
                self.queue(&message)?;
            }
            self.flush().await?;
        }
        Ok(())
    }
}
