//! What makes a peer acceptable: the pinned authority, no revocation, and being the one meant.
//!
//! Only TLS 1.3 is spoken, and no session is resumed, since resuming would skip these checks.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::{CredentialId, Digest, Identity};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use webpki::KeyUsage;

use crate::member_named_in;

#[derive(Debug)]
pub(crate) struct Verifier {
    pub provider: Arc<CryptoProvider>,
    pub pin: Digest,
    pub revoked: Arc<BTreeSet<CredentialId>>,
    pub expected: Expected,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Expected {
    Exactly(Identity),
    AnyMember,
    MemberOrJoiner,
}

/// For a host that has only a token: it knows the controller, and shows no certificate.
pub fn joining_config(pin: Digest) -> Result<ClientConfig, Error> {
    let provider = crate::provider();
    let expected = Expected::Exactly(Identity::controller());
    Verifier { provider, pin, revoked: Arc::default(), expected }.client_config(None)
}

impl Verifier {
    pub fn client_config(self, own: Option<Arc<CertifiedKey>>) -> Result<ClientConfig, Error> {
        let builder = ClientConfig::builder_with_provider(Arc::clone(&self.provider))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self));
        let mut config = match own {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = rustls::client::Resumption::disabled();
        config.enable_sni = false;
        Ok(config)
    }

    pub fn server_config(self, own: Arc<CertifiedKey>) -> Result<ServerConfig, Error> {
        let mut config = ServerConfig::builder_with_provider(Arc::clone(&self.provider))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(Arc::new(self))
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    fn verify(
        &self,
        certificate: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        now: UnixTime,
        usage: KeyUsage,
    ) -> Result<(), CertificateError> {
        let authority = others.iter().find(|other| crate::digest(other) == self.pin);
        let authority = authority.ok_or(CertificateError::UnknownIssuer)?;
        let anchors = [webpki::anchor_from_trusted_cert(authority).map_err(translate)?];
        let algorithms = self.provider.signature_verification_algorithms.all;
        let parsed = webpki::EndEntityCert::try_from(certificate).map_err(translate)?;
        parsed
            .verify_for_usage(algorithms, &anchors, &[], now, usage, None, None)
            .map_err(translate)?;
        let member = member_named_in(certificate).ok_or(CertificateError::BadEncoding)?;
        match &self.expected {
            _ if self.revoked.contains(&member.credential) => Err(CertificateError::Revoked),
            Expected::Exactly(meant) if *meant != member.identity => {
                Err(CertificateError::NotValidForName)
            }
            _ => Ok(()),
        }
    }
}

fn translate(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::CertExpired { .. } => CertificateError::Expired,
        webpki::Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
        _ => CertificateError::BadSignature,
    }
}

/// The part that both of rustls's traits have: the peer holds its certificate's key.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls12_signature(message, certificate, signature, algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls13_signature(message, certificate, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }
    };
}

impl ServerCertVerifier for Verifier {
    signature_checks!();

    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(certificate, others, now, KeyUsage::server_auth())?;
        Ok(ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for Verifier {
    signature_checks!();

    fn client_auth_mandatory(&self) -> bool {
        self.expected != Expected::MemberOrJoiner
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(certificate, others, now, KeyUsage::client_auth())?;
        Ok(ClientCertVerified::assertion())
    }
}
