//! Connections between daemons.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_wire::{Address, socket};
use tokio::net::{UnixListener, UnixStream};

use crate::Connection;

pub async fn connect(address: &Address) -> io::Result<Connection> {
    match address {
        Address::Unix(path) => Ok(adopt(socket::connect(path.as_path())?)?.into()),
    }
}

pub(crate) fn adopt(stream: std::os::unix::net::UnixStream) -> io::Result<UnixStream> {
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

/// Accepts other daemons. Dropping it removes its socket.
pub struct Listener(SocketFile);

impl Listener {
    pub fn bind(address: &Address) -> io::Result<Self> {
        match address {
            Address::Unix(path) => SocketFile::bind(path.as_path(), 0o600).map(Self),
        }
    }

    pub async fn accept(&self) -> Connection {
        loop {
            let stream = self.0.accept().await;
            if stream
                .peer_cred()
                .is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
            {
                return stream.into();
            }
        }
    }
}

/// A listening socket that is removed when its daemon stops on purpose.
pub(crate) struct SocketFile {
    listener: UnixListener,
    path: PathBuf,
}

impl SocketFile {
    pub fn bind(path: &Path, mode: u32) -> io::Result<Self> {
        let listener = socket::listen(path, mode).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen at {}: {error}", path.display()))
        })?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener: UnixListener::from_std(listener)?, path: path.to_owned() })
    }

    pub async fn accept(&self) -> UnixStream {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => return stream,
                Err(error) => pause_after_failed_accept(&error).await,
            }
        }
    }
}

/// The usual cause is a lack of descriptors, which trying again at once would only spin on.
async fn pause_after_failed_accept(error: &io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    tokio::time::sleep(Duration::from_millis(200)).await;
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
