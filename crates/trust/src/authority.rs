//! The certificate authority, which the controller alone holds.

use std::time::Duration;

use drover_model::{Bytes, CredentialId, Digest, Identity, Member, Timestamp};
use drover_wire::membership::{Grant, PublicKey};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, PublicKeyData, SanType, SignatureAlgorithm,
};

use crate::certificate::uri_of;
use crate::{Error, Key};

/// A host whose clock is behind by this much can still use a new certificate.
const CLOCK_SLACK_SECONDS: u64 = 24 * 3600;

pub struct Authority {
    key: Key,
    certificate: Bytes,
}

impl Authority {
    pub fn generate() -> Result<Self, Error> {
        let key = Key::generate()?;
        let certificate = Bytes(own_description().self_signed(&key.0)?.der().to_vec());
        Ok(Self { key, certificate })
    }

    /// From what [`Self::to_parts`] gave.
    pub fn from_parts((key, certificate): (Bytes, Bytes)) -> Result<Self, Error> {
        Ok(Self { key: Key::from_bytes(&key)?, certificate })
    }

    /// Its key and its certificate.
    pub fn to_parts(&self) -> (Bytes, Bytes) {
        (self.key.to_bytes(), self.certificate.clone())
    }

    pub fn pin(&self) -> Digest {
        crate::digest(&self.certificate)
    }

    /// The number is random, so that a store restored from a backup cannot give one out twice.
    pub fn new_member(identity: Identity) -> Result<Member, Error> {
        let number = u64::from_ne_bytes(crate::random()?);
        Ok(Member { identity, credential: CredentialId(number) })
    }

    pub fn grant(
        &self,
        member: Member,
        key: PublicKey,
        issued: Timestamp,
        seconds: u32,
    ) -> Result<Grant, Error> {
        let expires = issued.plus_seconds(seconds.into());
        let date = |time: Timestamp| {
            rcgen::date_time_ymd(1970, 1, 1)
                + Duration::from_secs(time.seconds_since(Timestamp::default()))
        };
        let mut description = CertificateParams::default();
        description.distinguished_name.push(DnType::CommonName, &*member.identity.name);
        description.subject_alt_names = vec![SanType::URI(uri_of(&member).try_into()?)];
        description.not_before = date(issued.minus_seconds(CLOCK_SLACK_SECONDS));
        description.not_after = date(expires);
        description.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        description.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        let issuer = Issuer::new(own_description(), &self.key.0);
        let certificate = Bytes(description.signed_by(&Subject(key), &issuer)?.der().to_vec());
        Ok(Grant { member, certificate, authority: self.certificate.clone(), issued, expires })
    }
}

fn own_description() -> CertificateParams {
    let mut description = CertificateParams::default();
    description.distinguished_name.push(DnType::CommonName, "Drover cluster authority");
    description.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    description.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    description
}

struct Subject(PublicKey);

impl PublicKeyData for Subject {
    fn der_bytes(&self) -> &[u8] {
        &self.0.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}
