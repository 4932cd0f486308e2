//! Who belongs to a cluster: its certificate authority, its members' credentials and join tokens.
//!
//! A certificate names its holder in a URI, `drover:ROLE/NAME/CREDENTIAL`. Host names and addresses
//! prove nothing, so none is in it. Every key is Ed25519, and none leaves the host that made it.

mod authority;
mod certificate;
mod keyring;
mod token;
mod verifier;

use std::path::PathBuf;

use drover_model::Timestamp;

pub use authority::Authority;
pub use certificate::{Key, member_named_in};
pub use keyring::{Keyring, Papers};
pub use token::{Secret, Token};
pub use verifier::joining_config;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make a key or a certificate: {0}")]
    Making(#[from] rcgen::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error("{}: {source}", .path.display())]
    File { path: PathBuf, source: std::io::Error },
    #[error("{} is damaged; remove it, and join the cluster again", .0.display())]
    Damaged(PathBuf),
    #[error(
        "that is not a whole join token; copy all of the line that `drover token` printed, which starts with \"drover1-\""
    )]
    NotAToken,
}

pub fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, as docs/security.md says")]
fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    // The default is P-384, which makes a handshake several times as costly.
    let kx_groups = vec![rustls::crypto::ring::kx_group::X25519];
    rustls::crypto::CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() }.into()
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let source = provider().secure_random;
    source.fill(&mut bytes).map_err(rustls::Error::from)?;
    Ok(bytes)
}

fn digest(bytes: &[u8]) -> drover_model::Digest {
    drover_model::Digest(blake3::hash(bytes).into())
}
