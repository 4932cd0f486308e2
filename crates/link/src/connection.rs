//! Frames over an asynchronous stream.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use drover_model::{CredentialId, Member};
use drover_wire::frame::{self, FrameBuffer, FrameError};
use minicbor::{Decode, Encode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;

use crate::allowance::Allowance;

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
    peer: Option<(Peer, Revocations)>,
    allowance: Option<Allowance>,
}

/// A daemon on another host, as its certificate and its packets show it.
#[derive(Debug, Clone)]
pub struct Peer {
    pub member: Member,
    pub address: IpAddr,
}

type Revocations = watch::Receiver<Arc<BTreeSet<CredentialId>>>;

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
            reader: Reader {
                stream: Box::new(reader),
                frames: FrameBuffer::default(),
                peer: None,
                allowance: None,
            },
            writer: Writer { stream: Box::new(writer), queued: Vec::new() },
        }
    }
}

impl Reader {
    /// None on a Unix socket.
    pub fn peer(&self) -> Option<&Peer> {
        self.peer.as_ref().map(|(peer, _)| peer)
    }

    pub(crate) fn set_peer(&mut self, peer: Peer, revocations: Revocations) {
        self.peer = Some((peer, revocations));
    }

    pub(crate) fn set_allowance(&mut self, allowance: Allowance) {
        self.allowance = Some(allowance);
    }

    pub(crate) fn set_limit(&mut self, bytes: usize) {
        self.frames.set_limit(bytes);
    }

    /// Safe to cancel: no part of a frame is lost. Fails as soon as the peer is revoked.
    pub async fn next<T: for<'b> Decode<'b, ()>>(&mut self) -> Result<T, FrameError> {
        let reading = async {
            loop {
                if let Some(message) = self.frames.take()? {
                    return Ok(message);
                }
                if let Some(allowance) = &mut self.allowance {
                    allowance.cover(&mut self.frames).await;
                }
                let count = match self.stream.read(self.frames.space()).await {
                    // A daemon that ends takes no leave of TLS, and a frame shows if it was cut.
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
                    count => count?,
                };
                self.frames.filled(count)?;
            }
        };
        let Some((peer, revocations)) = &mut self.peer else { return reading.await };
        let revoked = async {
            revocations.wait_for(|revoked| revoked.contains(&peer.member.credential)).await.is_ok()
        };
        tokio::select! {
            biased;
            true = revoked => Err(io::Error::other("the peer's credential is revoked").into()),
            message = reading => message,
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

    pub(crate) fn queued_bytes(&self) -> usize {
        self.queued.len()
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

    /// Tells the peer that no more will come. Under TLS, dropping the writer alone does not.
    pub(crate) async fn close(mut self) {
        let _ = self.stream.shutdown().await;
    }

    /// Writes messages until their senders are gone, those that have gathered in one go.
    pub async fn send_all<T: Encode<()>>(
        &mut self,
        messages: UnboundedReceiver<T>,
    ) -> Result<(), FrameError> {
        self.send_all_or(messages, |_, error| Err(error)).await
    }

    /// A message too large for a frame goes to `oversized`, which may give another in its place.
    pub async fn send_all_or<T: Encode<()>>(
        &mut self,
        mut messages: UnboundedReceiver<T>,
        oversized: impl Fn(T, FrameError) -> Result<Option<T>, FrameError>,
    ) -> Result<(), FrameError> {
        let queue = |writer: &mut Self, message: T| match writer.queue(&message) {
            Ok(()) => Ok(()),
            Err(error) => oversized(message, error)?.map_or(Ok(()), |other| writer.queue(&other)),
        };
        while let Some(message) = messages.recv().await {
            queue(self, message)?;
            while !self.is_full()
                && let Ok(message) = messages.try_recv()
            {
                queue(self, message)?;
            }
            self.flush().await?;
            if messages.is_empty() {
                // The controller has one of these for every node.
                self.queued = Vec::new();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use tokio::io::ReadBuf;

    use super::*;

    struct EndedWithoutLeave;

    impl AsyncRead for EndedWithoutLeave {
        fn poll_read(
            self: Pin<&mut Self>,
            _: &mut Context,
            _: &mut ReadBuf,
        ) -> Poll<io::Result<()>> {
            Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()))
        }
    }

    #[test]
    fn a_peer_that_takes_no_leave_of_tls_has_closed_the_connection() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let mut reader = Connection::new(EndedWithoutLeave, tokio::io::sink()).reader;
        assert!(matches!(runtime.block_on(reader.next::<String>()), Err(FrameError::Closed)));
    }
}
