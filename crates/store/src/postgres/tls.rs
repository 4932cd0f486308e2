//! TLS to the database, with the meanings that libpq gives to `sslmode` and its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_model::Bytes;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::Certificate;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Decode, Encode};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    pub const NAMES: [(&str, Self); 6] = [
        ("disable", Self::Disable),
        ("allow", Self::Allow),
        ("prefer", Self::Prefer),
        ("require", Self::Require),
        ("verify-ca", Self::VerifyCa),
        ("verify-full", Self::VerifyFull),
    ];
}

#[derive(Clone, Default)]
pub struct Tls {
    pub mode: Option<Mode>,
    pub roots: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Tls {
    fn trusts_system(&self) -> bool {
        self.roots.as_deref() == Some(Path::new("system"))
    }

    fn mode(&self) -> Mode {
        self.mode.unwrap_or(if self.trusts_system() { Mode::VerifyFull } else { Mode::Prefer })
    }

    pub fn check(&self) -> Result<(), &'static str> {
        match self.trusts_system() && self.mode() != Mode::VerifyFull {
            true => Err("has sslrootcert=system, which proves nothing without sslmode=verify-full"),
            false => Ok(()),
        }
    }

    /// The way to try first, and the way to try if the server refuses that.
    pub fn ways(&self, host: &str) -> (SslMode, Option<SslMode>) {
        match self.mode() {
            _ if host.starts_with('/') => (SslMode::Disable, None),
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => (SslMode::Require, None),
        }
    }

    /// Reads the files anew, so that they can be renewed under a running controller.
    pub fn connector(&self) -> Result<MakeRustlsConnect, String> {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier {
            roots: self.read_roots()?,
            checks_name: self.mode() == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some(certificate) = named_or_usual(&self.certificate, "postgresql.crt") else {
            return Ok(MakeRustlsConnect::new(builder.with_no_client_auth()));
        };
        let path = named_or_usual(&self.key, "postgresql.key").ok_or("sslcert needs an sslkey")?;
        let key = PrivateKeyDer::from_pem_file(&path).map_err(|error| unreadable(&path, error))?;
        let config = builder.with_client_auth_cert(certificates(&certificate)?, key);
        Ok(MakeRustlsConnect::new(config.map_err(|error| unreadable(&certificate, error))?))
    }

    fn read_roots(&self) -> Result<Option<Vec<CertificateDer<'static>>>, String> {
        match named_or_usual(&self.roots, "root.crt") {
            _ if self.trusts_system() => Ok(Some(rustls_native_certs::load_native_certs().certs)),
            Some(path) => certificates(&path).map(Some),
            None if self.mode() < Mode::VerifyCa => Ok(None),
            None => Err("this sslmode needs to know whom to trust; add sslrootcert=FILE or sslrootcert=system to the URL".to_owned()),
        }
    }
}

fn named_or_usual(named: &Option<PathBuf>, name: &str) -> Option<PathBuf> {
    let usual = || Some(std::env::home_dir()?.join(".postgresql").join(name));
    named.clone().or_else(|| usual().filter(|path| path.exists()))
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> String {
    format!("cannot use {}: {error}", Bytes::from(path))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    Some(read.map_err(|error| unreadable(path, error))?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unreadable(path, "it holds no certificate in PEM form"))
}

/// Accepts what rustls does, and also the two things that libpq does and servers rely on: a
/// certificate that is its own root, and one that has only a common name.
#[derive(Debug)]
struct Verifier {
    /// None trusts anyone.
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

fn parse(certificate: &CertificateDer<'_>) -> Result<x509_cert::TbsCertificate, CertificateError> {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate)
}

fn has_only_common_name(contents: &x509_cert::TbsCertificate, name: &str) -> bool {
    let mut extensions = contents.extensions.iter().flatten();
    let mut subject = contents.subject.0.iter().flat_map(|part| part.0.iter());
    extensions.all(|extension| extension.extn_id != rfc5280::ID_CE_SUBJECT_ALT_NAME)
        && subject.any(|part| {
            part.oid == rfc4519::CN && part.value.value().eq_ignore_ascii_case(name.as_bytes())
        })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let contents = parse(own)?;
        if roots.iter().any(|root| root[..] == own[..]) {
            let seconds = |time: x509_cert::time::Time| time.to_unix_duration().as_secs();
            if now.as_secs() < seconds(contents.validity.not_before) {
                return Err(CertificateError::NotValidYet.into());
            } else if now.as_secs() > seconds(contents.validity.not_after) {
                return Err(CertificateError::Expired.into());
            }
        } else {
            let (own, mut store) = (ParsedCertificate::try_from(own)?, RootCertStore::empty());
            store.add_parsable_certificates(roots.iter().cloned());
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &own,
                &store,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if self.checks_name && !has_only_common_name(&contents, &name.to_str()) {
            verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    /// By the bare key, since rustls reads no certificate of version 1, which `openssl x509` makes.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = parse(certificate)?.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
