//! The `[rest]` table.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::Deserialize;

use crate::keys::{Contents, Key, table};
use crate::values::{AbsolutePath, Socket};

const USUAL_ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 6820);

/// Where the REST API, the page and the metrics are served.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "RestTable")]
pub struct Rest {
    pub listen: SocketAddr,
    /// The files of the certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub public_metrics: bool,
}

table! {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a [rest] table, with single brackets")]
    struct RestTable {
        /// An IP address and a port. Any but loopback needs a certificate, or a proxy that does
        /// TLS. Default: `"127.0.0.1:6820"`.
        listen: Option<Socket>,
        /// A PEM file with the server's certificate, and then its chain.
        /// Default: none, for plain HTTP.
        certificate: Option<AbsolutePath>,
        /// A PEM file with that certificate's private key. Required with `certificate`.
        key: Option<AbsolutePath>,
        /// Allows plain HTTP beyond loopback, because only a proxy that does TLS can reach the
        /// address. Default: `false`.
        #[serde(default)]
        behind_tls_proxy: bool,
        /// Serves `/metrics` without a token. Default: `false`.
        #[serde(default)]
        public_metrics: bool,
    }
}

impl Contents for Rest {
    const KEYS: &'static [Key] = RestTable::KEYS;
}

/// A bare port is on loopback.
pub fn parse_socket(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
    address.ok().filter(|address: &SocketAddr| address.port() != 0).ok_or_else(|| {
        format!(
            "{text:?} is not an IP address and a port, such as \"127.0.0.1:6820\" or \"[::]:6820\""
        )
    })
}

impl TryFrom<RestTable> for Rest {
    type Error = String;

    fn try_from(table: RestTable) -> Result<Self, String> {
        let RestTable { listen, certificate, key, behind_tls_proxy, public_metrics } = table;
        let listen = listen.map_or(USUAL_ADDRESS.into(), |socket| socket.0);
        let tls = match (certificate, key) {
            (Some(certificate), Some(key)) => Some((certificate.0.into(), key.0.into())),
            (None, None) => None,
            _ => return Err("certificate and key go together; set both".to_owned()),
        };
        if tls.is_none() && !behind_tls_proxy && !listen.ip().to_canonical().is_loopback() {
            return Err(format!(
                "at {listen}, tokens would cross the network in clear text; set certificate and key, or behind_tls_proxy = true if only a proxy that does TLS can reach it"
            ));
        }
        Ok(Self { listen, tls, public_metrics })
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    fn listen(keys: &str) -> Result<String, String> {
        let config = Config::parse(format!("[rest]\n{keys}").as_bytes(), None);
        config.map(|config| config.host.rest.unwrap().listen.to_string()).map_err(|e| e.problem)
    }

    #[test]
    fn the_api_is_off_until_configured_and_never_in_clear_text_on_a_network() {
        assert_eq!(Config::parse(b"", None).unwrap().host.rest, None);
        assert_eq!(listen("").unwrap(), "127.0.0.1:6820");
        assert_eq!(listen("listen = 99").unwrap(), "127.0.0.1:99");
        assert_eq!(listen("listen = 'localhost:99'").unwrap(), "127.0.0.1:99");
        assert_eq!(listen("listen = '[::1]:99'").unwrap(), "[::1]:99");
        for open in ["0.0.0.0:99", "[::]:99", "192.0.2.1:99"] {
            let with = |keys| listen(&format!("listen = '{open}'\n{keys}"));
            assert!(with("").unwrap_err().contains("clear text"));
            assert!(with("key = '/k'").unwrap_err().contains("set both"));
            assert_eq!(with("behind_tls_proxy = true").unwrap(), open);
            assert_eq!(with("key = '/k'\ncertificate = '/c'").unwrap(), open);
        }
        assert!(listen("listen = 'head:99'").unwrap_err().contains("IP address"));
    }
}
