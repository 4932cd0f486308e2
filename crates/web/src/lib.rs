//! The REST API, the metrics and the page.
//!
//! The server is a thread of the controller's process, and a client of its door like any command.
//! It decides nothing about rights: it learns whose token it was shown, and calls in their name.

mod api;
mod connections;
mod page;
mod server;

use std::net::SocketAddr;
use std::path::PathBuf;

pub use server::Server;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen at {address}: {cause}; choose another address with listen in [rest]")]
    Listen { address: SocketAddr, cause: std::io::Error },
    #[error("cannot read the {what} of [rest] from {path:?}: {cause}; it must be a PEM file")]
    Pem { what: &'static str, path: PathBuf, cause: rustls::pki_types::pem::Error },
    #[error("cannot use the certificate and key of [rest]: {0}")]
    Tls(rustls::Error),
    #[error("cannot start the web server: {0}")]
    Start(std::io::Error),
}
