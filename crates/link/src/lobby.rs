//! A TCP port, and the connections there that have proven nothing yet.
//!
//! Each has a deadline, and their number is bounded. At the bound a newcomer displaces the oldest
//! connection of the address that has the most, so a host that floods the port shuts out only
//! itself.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use drover_trust::Keyring;
use drover_wire::Endpoint;
use drover_wire::frame::FrameError;
use drover_wire::membership::JOIN_BYTES;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{AbortHandle, JoinSet};

use crate::tls::{self, HANDSHAKE_TIME};
use crate::transport::{Arrival, pause_after_failed_accept};

const MOST_WAITING: u64 = 2048;
/// Every node connects at once when a controller starts.
const BACKLOG: u32 = 4096;

/// Returns the port, and those who get through. It closes when the receiver is dropped.
pub(crate) fn open(
    keyring: Arc<Keyring>,
    endpoint: &Endpoint,
) -> io::Result<(u16, UnboundedReceiver<Arrival>)> {
    let listener = bind(endpoint).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen at {endpoint}: {error}"))
    })?;
    let port = listener.local_addr()?.port();
    let (admitted, arrivals) = mpsc::unbounded_channel();
    tokio::spawn(serve(listener, keyring, admitted));
    Ok((port, arrivals))
}

/// A name may resolve to loopback on its own host and to something else on every other, so a name
/// means all interfaces.
fn bind(endpoint: &Endpoint) -> io::Result<TcpListener> {
    let at = |address: IpAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        if address == Ipv6Addr::UNSPECIFIED {
            rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
        }
        socket.set_reuseaddr(true)?;
        socket.bind(SocketAddr::new(address, endpoint.port))?;
        socket.listen(BACKLOG)
    };
    match Endpoint::ip_of(&endpoint.host) {
        Some(address) => at(address),
        // The kernel may have been started without IPv6.
        None => at(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| at(Ipv4Addr::UNSPECIFIED.into())),
    }
}

async fn serve(listener: TcpListener, keyring: Arc<Keyring>, admitted: UnboundedSender<Arrival>) {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let room = MOST_WAITING.min(descriptors / 4) as usize;
    let mut handshakes = JoinSet::new();
    let mut waiting: HashMap<IpAddr, VecDeque<AbortHandle>> = HashMap::new();
    loop {
        tokio::select! {
            biased;
            () = admitted.closed() => return,
            Some(done) = handshakes.join_next_with_id() => {
                // One that was displaced has been taken off already.
                let Ok((id, (source, result))) = done else { continue };
                leave(&mut waiting, source, |queue| queue.retain(|other| other.id() != id));
                match result {
                    Ok(arrival) => drop(admitted.send(arrival)),
                    Err(error) => tracing::debug!("turned {source} away: {error}"),
                }
            }
            // One that was displaced counts until its descriptor is closed.
            accepted = listener.accept(), if handshakes.len() <= room => {
                let (stream, source) = match accepted {
                    Ok((stream, source)) => (stream, source.ip()),
                    Err(error) => {
                        pause_after_failed_accept(&error).await;
                        continue;
                    }
                };
                if handshakes.len() == room
                    && let Some((&crowded, _)) = waiting.iter().max_by_key(|(_, queue)| queue.len())
                {
                    leave(&mut waiting, crowded, |queue| _ = queue.pop_front().map(|oldest| oldest.abort()));
                }
                let keyring = Arc::clone(&keyring);
                let handshake = async move { (source, admit(&keyring, stream).await) };
                waiting.entry(source).or_default().push_back(handshakes.spawn(handshake));
            }
        }
    }
}

fn leave(
    waiting: &mut HashMap<IpAddr, VecDeque<AbortHandle>>,
    source: IpAddr,
    remove: impl FnOnce(&mut VecDeque<AbortHandle>),
) {
    let Some(queue) = waiting.get_mut(&source) else { return };
    remove(queue);
    if queue.is_empty() {
        waiting.remove(&source);
    }
}

async fn admit(keyring: &Keyring, stream: TcpStream) -> Result<Arrival, FrameError> {
    let prove = async {
        let (mut connection, is_member) = tls::answer(keyring, stream).await?;
        if is_member {
            return Ok(Arrival::Daemon(connection));
        }
        connection.reader.set_limit(JOIN_BYTES);
        Ok(Arrival::Joiner(connection.reader.next().await?, connection.writer))
    };
    tokio::time::timeout(HANDSHAKE_TIME, prove).await.map_err(io::Error::from)?
}
