//! Keys, and how a certificate names a member.

use drover_model::{Bytes, CredentialId, Identity, Member, Role};
use drover_wire::membership::PublicKey;
use rcgen::{KeyPair, PKCS_ED25519};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use crate::Error;

pub struct Key(pub(crate) KeyPair);

impl Key {
    pub fn generate() -> Result<Self, Error> {
        Ok(Self(KeyPair::generate_for(&PKCS_ED25519)?))
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let der = PrivatePkcs8KeyDer::from(bytes);
        Ok(Self(KeyPair::from_pkcs8_der_and_sign_algo(&der, &PKCS_ED25519)?))
    }

    /// PKCS #8.
    pub(crate) fn to_bytes(&self) -> Bytes {
        Bytes(self.0.serialize_der())
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key_raw().try_into().unwrap_or_default())
    }
}

pub(crate) fn uri_of(Member { identity, credential }: &Member) -> String {
    format!("drover:{}/{}/{}", identity.role.word(), identity.name, credential.0)
}

/// Only a claim, until the certificate has been verified.
pub fn member_named_in(certificate: &CertificateDer<'_>) -> Option<Member> {
    let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
    let uri = certificate.valid_uri_names().next()?.strip_prefix("drover:")?;
    let [role, name, credential] = uri.split('/').collect::<Vec<_>>()[..] else { return None };
    let role = Role::ALL.into_iter().find(|known| known.word() == role)?;
    Some(Member {
        identity: Identity { role, name: name.into() },
        credential: CredentialId(credential.parse().ok()?),
    })
}
