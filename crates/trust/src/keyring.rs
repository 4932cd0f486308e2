//! A daemon's own credential, and the revocations that it has heard of.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drover_model::{Bytes, CredentialId, Digest, Identity, Role};
use drover_wire::membership::Grant;
use minicbor::{CborLen, Decode, Encode};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ServerConfig};
use tokio::sync::watch;

use crate::verifier::{Expected, Verifier};
use crate::{Error, Key};

/// All that a host keeps from joining. It is one file, so that it is replaced in one step.
#[derive(Clone, Encode, Decode, CborLen)]
pub struct Papers {
    #[n(0)]
    pub controller_host: String,
    #[n(1)]
    pub controller_port: u16,
    #[n(2)]
    pub grant: Grant,
    #[n(3)]
    key: Bytes,
    #[n(4)]
    revoked: BTreeSet<CredentialId>,
}

impl Papers {
    pub fn new(controller_host: String, controller_port: u16, grant: Grant, key: &Key) -> Self {
        let (key, revoked) = (key.to_bytes(), BTreeSet::new());
        Self { controller_host, controller_port, grant, key, revoked }
    }

    /// None if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        match fs::read(path) {
            Ok(bytes) => minicbor::decode(&bytes).map_err(|_| Error::Damaged(path.to_owned())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(source) => Err(Error::File { path: path.to_owned(), source }),
        }
    }

    pub fn write(&self, path: &Path) -> Result<(), Error> {
        let write = || {
            let fresh = path.with_added_extension("new");
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&fresh)?;
            file.write_all(&minicbor::to_vec(self).map_err(io::Error::other)?)?;
            file.sync_all()?;
            fs::rename(&fresh, path)?;
            path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
        };
        write().map_err(|source| Error::File { path: path.to_owned(), source })
    }

    /// What a token of the same cluster has.
    pub fn pin(&self) -> Digest {
        crate::digest(&self.grant.authority)
    }

    fn certified(&self, provider: &CryptoProvider) -> Result<Arc<CertifiedKey>, Error> {
        let chain = [&self.grant.certificate, &self.grant.authority].map(|der| der.to_vec().into());
        let key = PrivatePkcs8KeyDer::from(self.key.to_vec()).into();
        Ok(Arc::new(CertifiedKey::from_der(chain.to_vec(), key, provider)?))
    }
}

pub struct Keyring {
    provider: Arc<CryptoProvider>,
    /// None for the controller, which makes its papers afresh from its store.
    path: Option<PathBuf>,
    held: Mutex<Held>,
    revoked: watch::Sender<Arc<BTreeSet<CredentialId>>>,
}

struct Held {
    papers: Papers,
    certified: Arc<CertifiedKey>,
}

impl Keyring {
    /// Changes are written to `path`. They take effect even if that fails.
    pub fn new(papers: Papers, path: Option<PathBuf>) -> Result<Self, Error> {
        let provider = crate::provider();
        let certified = papers.certified(&provider)?;
        let revoked = watch::Sender::new(Arc::new(papers.revoked.clone()));
        Ok(Self { provider, path, held: Mutex::new(Held { papers, certified }), revoked })
    }

    pub fn grant(&self) -> Grant {
        self.held().papers.grant.clone()
    }

    /// Connections that are open stay open.
    pub fn renew(&self, grant: Grant, key: &Key) -> Result<(), Error> {
        let mut held = self.held();
        let papers = Papers { grant, key: key.to_bytes(), ..held.papers.clone() };
        *held = Held { certified: papers.certified(&self.provider)?, papers };
        self.save(&held.papers)
    }

    /// Nothing takes a revocation back.
    pub fn revoke(&self, credentials: &[CredentialId]) -> Result<(), Error> {
        let papers = &mut self.held().papers;
        let known = papers.revoked.len();
        papers.revoked.extend(credentials);
        if papers.revoked.len() == known {
            return Ok(());
        }
        self.revoked.send_replace(Arc::new(papers.revoked.clone()));
        self.save(papers)
    }

    pub fn revocations(&self) -> watch::Receiver<Arc<BTreeSet<CredentialId>>> {
        self.revoked.subscribe()
    }

    pub fn client_config(&self, peer: Identity) -> Result<ClientConfig, rustls::Error> {
        let held = self.held();
        let verifier = self.verifier(&held, Expected::Exactly(peer));
        verifier.client_config(Some(Arc::clone(&held.certified)))
    }

    /// The controller's lets in peers with no certificate, who may ask to join.
    pub fn server_config(&self) -> Result<ServerConfig, rustls::Error> {
        let held = self.held();
        let expected = match held.papers.grant.member.identity.role {
            Role::Controller => Expected::MemberOrJoiner,
            Role::Compute | Role::Login => Expected::AnyMember,
        };
        self.verifier(&held, expected).server_config(Arc::clone(&held.certified))
    }

    fn verifier(&self, held: &Held, expected: Expected) -> Verifier {
        Verifier {
            provider: Arc::clone(&self.provider),
            pin: held.papers.pin(),
            revoked: Arc::clone(&self.revoked.borrow()),
            expected,
        }
    }

    fn save(&self, papers: &Papers) -> Result<(), Error> {
        self.path.as_deref().map_or(Ok(()), |path| papers.write(path))
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
