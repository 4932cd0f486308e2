//! Connections between daemons.
//!
//! A daemon uses Unix sockets, or TLS once it has been given a keyring, and never both: an address
//! that a peer on another host sent must not lead to a socket on this one.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use drover_trust::Keyring;
use drover_wire::membership::Join;
use drover_wire::{Address, Endpoint, socket};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::{Connection, Writer, lobby, tls};

/// Like its uid, a daemon's identity belongs to the whole process.
static KEYRING: OnceLock<Arc<Keyring>> = OnceLock::new();

/// Makes this process a member of a cluster of hosts, for the rest of its life.
pub fn use_keyring(keyring: Keyring) -> Arc<Keyring> {
    Arc::clone(KEYRING.get_or_init(|| Arc::new(keyring)))
}

pub(crate) fn keyring() -> Option<&'static Arc<Keyring>> {
    KEYRING.get()
}

fn foreign_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "this cluster does not use that kind of address")
}

pub async fn connect(address: &Address) -> io::Result<Connection> {
    match (address, keyring()) {
        (Address::Unix(path), None) => Connection::adopt(socket::connect(path.as_path())?),
        (Address::Tcp(endpoint), Some(keyring)) => tls::dial(keyring, endpoint).await,
        _ => Err(foreign_address()),
    }
}

/// Accepts other daemons.
pub struct Listener {
    address: Address,
    source: Source,
}

enum Source {
    Unix(SocketFile),
    Tcp(Mutex<UnboundedReceiver<Arrival>>),
}

pub enum Arrival {
    Daemon(Connection),
    /// Only at the controller's port.
    Joiner(Join, Writer),
}

impl Listener {
    pub fn bind(address: &Address) -> io::Result<Self> {
        match (address, keyring()) {
            (Address::Unix(path), None) => {
                let source = Source::Unix(SocketFile::bind(path.as_path(), 0o600)?);
                Ok(Self { address: address.clone(), source })
            }
            (Address::Tcp(endpoint), Some(keyring)) => {
                let (port, arrivals) = lobby::open(Arc::clone(keyring), endpoint)?;
                let address = Address::Tcp(Endpoint { port, ..endpoint.clone() });
                Ok(Self { address, source: Source::Tcp(Mutex::new(arrivals)) })
            }
            _ => Err(foreign_address()),
        }
    }

    /// With the port that the kernel chose, if it was asked to.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub async fn accept(&self) -> Connection {
        loop {
            if let Arrival::Daemon(connection) = self.next_arrival().await {
                return connection;
            }
        }
    }

    pub async fn next_arrival(&self) -> Arrival {
        match &self.source {
            Source::Unix(socket) => loop {
                let (stream, us) = (socket.accept().await, rustix::process::geteuid().as_raw());
                if stream.peer_cred().is_ok_and(|peer| peer.uid() == us)
                    && let Ok(connection) = stream.into_std().and_then(Connection::adopt)
                {
                    return Arrival::Daemon(connection);
                }
            },
            Source::Tcp(arrivals) => match arrivals.lock().await.recv().await {
                Some(arrival) => arrival,
                None => std::future::pending().await,
            },
        }
    }
}

/// A listening socket. Its file outlives it, so that commands wait for the daemon's successor.
pub(crate) struct SocketFile(UnixListener);

impl SocketFile {
    pub fn bind(path: &Path, mode: u32) -> io::Result<Self> {
        let listener = socket::listen(path, mode).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen at {}: {error}", path.display()))
        })?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener).map(Self)
    }

    pub async fn accept(&self) -> UnixStream {
        loop {
            match self.0.accept().await {
                Ok((stream, _)) => return stream,
                Err(error) => pause_after_failed_accept(&error).await,
            }
        }
    }
}

/// The usual cause is a lack of descriptors, which trying again at once would only spin on.
pub(crate) async fn pause_after_failed_accept(error: &io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    tokio::time::sleep(Duration::from_millis(200)).await;
}
