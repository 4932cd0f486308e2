//! DNS through a resolver on the host's loopback, such as systemd-resolved's.
//!
//! Such a resolver answers only what arrives on its own loopback, so translating addresses would
//! not do. The keeper listens at the same address in the job's namespace, and asks for the job.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread::Builder;
use std::time::Duration;

use super::doing;

const PORT: u16 = 53;
/// Queries and connections beyond this many at once are dropped, and their senders try again.
const MOST_AT_ONCE: usize = 256;
const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_DATAGRAM: usize = 1 << 16;

pub struct Relay {
    resolver: SocketAddr,
    datagrams: UdpSocket,
    streams: TcpListener,
}

/// Those that `resolv.conf` names on loopback. A file that names no resolver means 127.0.0.1.
fn on_loopback(configuration: &str) -> Vec<IpAddr> {
    let address =
        |line: &str| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok();
    let mut resolvers: Vec<IpAddr> = configuration.lines().filter_map(address).collect();
    if resolvers.is_empty() {
        resolvers.push(Ipv4Addr::LOCALHOST.into());
    }
    resolvers.retain(IpAddr::is_loopback);
    resolvers.sort();
    resolvers.dedup();
    resolvers
}

impl Relay {
    /// Call it in the job's network namespace.
    pub fn listen() -> io::Result<Vec<Self>> {
        let configuration = std::fs::read("/etc/resolv.conf").unwrap_or_default();
        let listen = |address| {
            let resolver = SocketAddr::new(address, PORT);
            let bound = UdpSocket::bind(resolver).and_then(|datagrams| {
                Ok(Self { resolver, datagrams, streams: TcpListener::bind(resolver)? })
            });
            match bound {
                // Without IPv6 the host has no resolver at ::1 either.
                Err(_) if address.is_ipv6() => None,
                bound => Some(bound.map_err(doing(format_args!("relay DNS at {resolver}")))),
            }
        };
        on_loopback(&String::from_utf8_lossy(&configuration))
            .into_iter()
            .filter_map(listen)
            .collect()
    }

    /// Call it in the host's, which its threads inherit.
    pub fn start(self) -> io::Result<()> {
        let relay = Arc::new(self);
        let for_streams = Arc::clone(&relay);
        Builder::new().spawn(move || {
            let mut buffer = vec![0; LARGEST_DATAGRAM];
            while let Ok((length, asker)) = relay.datagrams.recv_from(&mut buffer) {
                let query = buffer[..length].to_vec();
                relay.in_background(move |relay| relay.ask(&query, asker));
            }
        })?;
        Builder::new().spawn(move || {
            for asker in for_streams.streams.incoming().flatten() {
                for_streams.in_background(move |relay| relay.splice(&asker));
            }
        })?;
        Ok(())
    }

    fn in_background(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) {
        if Arc::strong_count(self) <= MOST_AT_ONCE {
            let relay = Arc::clone(self);
            let _ = Builder::new().spawn(move || work(&relay));
        }
    }

    fn ask(&self, query: &[u8], asker: SocketAddr) -> io::Result<()> {
        let socket = UdpSocket::bind((self.resolver.ip(), 0))?;
        socket.connect(self.resolver)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.send(query)?;
        let mut buffer = vec![0; LARGEST_DATAGRAM];
        let answer = match socket.recv(&mut buffer) {
            Ok(length) => buffer[..length].to_vec(),
            // Silence would cost the job a timeout, where the host learns of it at once.
            Err(_) => server_failure(query),
        };
        self.datagrams.send_to(&answer, asker).map(drop)
    }

    fn splice(&self, asker: &TcpStream) -> io::Result<()> {
        let resolver = TcpStream::connect_timeout(&self.resolver, PATIENCE)?;
        let pass = |mut from: &TcpStream, mut to: &TcpStream| {
            let timed =
                from.set_read_timeout(Some(PATIENCE)).and(to.set_write_timeout(Some(PATIENCE)));
            let copied = timed.and_then(|()| io::copy(&mut from, &mut to));
            copied.and(to.shutdown(Shutdown::Write))
        };
        std::thread::scope(|scope| {
            Builder::new().spawn_scoped(scope, || pass(asker, &resolver))?;
            pass(&resolver, asker)
        })
    }
}

/// The query, marked as a response with the code SERVFAIL (RFC 1035, 4.1.1).
fn server_failure(query: &[u8]) -> Vec<u8> {
    let mut answer = query.to_vec();
    if let [_, _, flags, code, ..] = &mut answer[..] {
        (*flags, *code) = (*flags | 0x80, 2);
    }
    answer
}
