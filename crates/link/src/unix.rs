//! A Unix socket that asks to hear of room only once it has lacked some.
//!
//! Tokio's own stream always does, and the kernel then wakes a daemon whenever its peer has read
//! what it wrote: once for each message, for nothing.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

use crate::Connection;

struct ReadHalf(Arc<AsyncFd<UnixStream>>);

/// Dropping it tells the peer that no more will come.
struct WriteHalf {
    socket: Arc<AsyncFd<UnixStream>>,
    /// A second descriptor, since each can be watched only once.
    room: Option<AsyncFd<UnixStream>>,
}

fn watch(socket: UnixStream, interest: Interest) -> io::Result<AsyncFd<UnixStream>> {
    // SAFETY: the stream owns its descriptor, and is never replaced while it is watched.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

impl Connection {
    pub fn adopt(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let socket = Arc::new(watch(socket, Interest::READABLE)?);
        Ok(Self::new(ReadHalf(Arc::clone(&socket)), WriteHalf { socket, room: None }))
    }
}

impl AsyncRead for ReadHalf {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut ready = ready!(self.0.poll_read_ready(context))?;
            let space = buffer.initialize_unfilled();
            let Ok(count) = ready.try_io(|socket| socket.get_ref().read(space)) else { continue };
            let count = count?;
            // A short read has emptied the socket, which saves the one that would say so.
            if (1..space.len()).contains(&count) {
                ready.clear_ready();
            }
            buffer.advance(count);
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncWrite for WriteHalf {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            match self.socket.get_ref().write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => {
                    self.room.take_if(|_| written.as_ref().is_ok_and(|&all| all == bytes.len()));
                    return Poll::Ready(written);
                }
            }
            let room = match self.room.take() {
                Some(room) => room,
                None => watch(self.socket.get_ref().try_clone()?, Interest::WRITABLE)?,
            };
            ready!(self.room.insert(room).poll_write_ready(context))?.clear_ready();
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.get_ref().shutdown(Shutdown::Write))
    }
}

impl Drop for WriteHalf {
    fn drop(&mut self) {
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
    }
}

#[cfg(test)]
mod tests {
    use drover_wire::frame::FrameError;

    use super::*;

    #[test]
    fn more_than_a_socket_holds_arrives_whole_and_then_its_end() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        runtime.block_on(async {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let Connection { reader: _open, mut writer } = Connection::adopt(ours).unwrap();
            let mut reader = Connection::adopt(theirs).unwrap().reader;
            let messages = ["x".repeat(3 << 20), "short".to_owned(), "y".repeat(1 << 20)];
            let sent = messages.clone();
            tokio::spawn(async move {
                for message in sent {
                    writer.send(&message).await.unwrap();
                }
            });
            for message in messages {
                assert!(reader.next::<String>().await.unwrap() == message);
            }
            assert!(matches!(reader.next::<String>().await, Err(FrameError::Closed)));
        });
    }
}
