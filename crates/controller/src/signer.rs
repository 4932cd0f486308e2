//! The cluster's authority in this process, and the certificate that it gives the controller.

use std::sync::Arc;
use std::time::Duration;

use drover_model::{Bytes, Identity};
use drover_trust::{Authority, Key, Keyring, Papers};
use drover_wire::Endpoint;
use drover_wire::membership::Grant;

use crate::Error;

/// The controller's own certificate lasts no longer than this, nor than a node's.
const OWN_LIFETIME_SECONDS: u32 = 7 * 24 * 3600;
/// Also bounds how long it stays expired once the clock has been set forward.
const OWN_RENEWAL: Duration = Duration::from_secs(600);

/// Its key and its certificate.
pub type AuthorityParts = (Bytes, Bytes);

/// The authority, and the identity that it gives this process, which outlast each term.
#[derive(Clone)]
pub struct Signer {
    pub authority: Arc<Authority>,
    pub keyring: Arc<Keyring>,
    /// Where tokens lead.
    pub controller: Endpoint,
}

impl Signer {
    pub fn start(
        parts: AuthorityParts,
        controller: &Endpoint,
        lifetime: u32,
    ) -> Result<Self, Error> {
        let lifetime = lifetime.min(OWN_LIFETIME_SECONDS);
        let authority = Arc::new(Authority::from_parts(parts)?);
        let (grant, key) = own_certificate(&authority, lifetime)?;
        let papers = Papers::new(controller.host.clone(), controller.port, grant, &key);
        let keyring = drover_link::use_keyring(Keyring::new(papers, None)?);
        tokio::spawn(keep_own_certificate(Arc::clone(&authority), Arc::clone(&keyring), lifetime));
        Ok(Self { authority, keyring, controller: controller.clone() })
    }
}

fn own_certificate(
    authority: &Authority,
    seconds: u32,
) -> Result<(Grant, Key), drover_trust::Error> {
    let (member, key) = (Authority::new_member(Identity::controller())?, Key::generate()?);
    Ok((authority.grant(member, key.public(), drover_trust::now(), seconds)?, key))
}

async fn keep_own_certificate(authority: Arc<Authority>, keyring: Arc<Keyring>, seconds: u32) {
    loop {
        tokio::time::sleep(OWN_RENEWAL.min(Duration::from_secs(seconds.into()) / 10)).await;
        let renewed =
            own_certificate(&authority, seconds).and_then(|(new, key)| keyring.renew(new, &key));
        if let Err(error) = renewed {
            tracing::error!("cannot renew the controller's certificate: {error}");
        }
    }
}
