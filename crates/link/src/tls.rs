//! Connections between hosts: TLS over TCP, with both ends proven.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use drover_trust::Keyring;
use drover_wire::Endpoint;
use rustix::net::sockopt;
use rustls::{AlertDescription, CertificateError, ClientConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::Connection;
use crate::connection::Peer;

/// For finding the host, connecting and the handshake together.
pub(crate) const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const IDLE_BEFORE_PROBING: Duration = Duration::from_secs(15);
const BETWEEN_PROBES: Duration = Duration::from_secs(5);
/// A peer that acknowledges nothing for this long is dropped. Connecting again is quicker than
/// TCP's own retries, which back off to minutes.
const SILENCE_MILLIS: u32 = 30_000;

pub async fn dial(keyring: &Keyring, endpoint: &Endpoint) -> io::Result<Connection> {
    let config = keyring.client_config(endpoint.peer.clone()).map_err(io::Error::other)?;
    Ok(secured(handshake(config, endpoint).await?, keyring)?.0)
}

pub(crate) async fn handshake(
    config: ClientConfig,
    endpoint: &Endpoint,
) -> io::Result<TlsStream<TcpStream>> {
    let connect = async {
        let stream = TcpStream::connect((&*endpoint.host, endpoint.port)).await?;
        tune(&stream)?;
        // The verifier knows whom to expect, and takes no notice of this name.
        let name = IpAddr::V4(Ipv4Addr::UNSPECIFIED).into();
        TlsConnector::from(Arc::new(config)).connect(name, stream).await
    };
    Ok(tokio::time::timeout(HANDSHAKE_TIME, connect).await??.into())
}

/// With whether the peer showed a certificate.
pub(crate) async fn answer(keyring: &Keyring, stream: TcpStream) -> io::Result<(Connection, bool)> {
    tune(&stream)?;
    let config = keyring.server_config().map_err(io::Error::other)?;
    secured(TlsAcceptor::from(Arc::new(config)).accept(stream).await?.into(), keyring)
}

fn secured(stream: TlsStream<TcpStream>, keyring: &Keyring) -> io::Result<(Connection, bool)> {
    let (socket, state) = stream.get_ref();
    let address = socket.peer_addr()?.ip().to_canonical();
    let certificate = state.peer_certificates().and_then(<[_]>::first);
    let member = certificate.and_then(drover_trust::member_named_in);
    let (reader, writer) = tokio::io::split(stream);
    let mut connection = Connection::new(reader, writer);
    let Some(member) = member else { return Ok((connection, false)) };
    connection.reader.set_peer(Peer { member, address }, keyring.revocations());
    Ok((connection, true))
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, IDLE_BEFORE_PROBING)?;
    sockopt::set_tcp_keepintvl(stream, BETWEEN_PROBES)?;
    Ok(sockopt::set_tcp_user_timeout(stream, SILENCE_MILLIS)?)
}

fn cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// Whether the peer said that our credential is revoked.
pub(crate) fn is_revoked(error: &io::Error) -> bool {
    cause(error) == Some(&rustls::Error::AlertReceived(AlertDescription::CertificateRevoked))
}

/// Why a connection failed, with what an administrator can do about it.
pub(crate) fn explain(error: &io::Error) -> String {
    use rustls::Error::{AlertReceived, InvalidCertificate};
    let advice = match cause(error) {
        Some(AlertReceived(AlertDescription::CertificateRevoked)) => {
            "this host's credential is revoked; join again with a new token"
        }
        Some(AlertReceived(AlertDescription::CertificateExpired)) => {
            "this host's certificate has expired; if the clocks are right, join again with a new token"
        }
        Some(InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "what answers there belongs to another cluster; check the address, or join with a new token"
        }
        Some(InvalidCertificate(CertificateError::NotValidForName)) => {
            "another member of the cluster answers there; check the address"
        }
        Some(InvalidCertificate(CertificateError::Expired | CertificateError::NotValidYet)) => {
            "its certificate is not valid at this host's time; check both clocks"
        }
        _ => return error.to_string(),
    };
    advice.to_owned()
}
