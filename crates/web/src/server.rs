//! When and where the server listens: only while it is configured and its controller leads.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use drover_config::Rest;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::{Error, api, connections};

const BETWEEN_BINDS: Duration = Duration::from_millis(250);

pub struct Server {
    door: PathBuf,
    has_rivals: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    leads: bool,
    wanted: Option<Terms>,
    /// Dropping it ends the server's thread.
    running: Option<watch::Sender<Terms>>,
}

#[derive(Clone)]
pub struct Terms {
    pub rest: Rest,
    pub tls: Option<TlsAcceptor>,
}

/// The first such item in a file, and the rest. A byte order mark would hide the first.
fn read_pem<T: PemObject>(what: &'static str, path: &Path) -> Result<(T, Vec<T>), Error> {
    let read = || {
        let bytes = std::fs::read(path).map_err(pem::Error::Io)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let mut items = T::pem_slice_iter(text);
        let first = items.next().ok_or(pem::Error::NoItemsFound)??;
        Ok((first, items.collect::<Result<Vec<T>, pem::Error>>()?))
    };
    read().map_err(|cause: pem::Error| Error::Pem { what, path: path.into(), cause })
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let (own, issuers) = read_pem::<CertificateDer>("certificate", certificate)?;
    let chain = std::iter::once(own).chain(issuers).collect();
    let (key, _) = read_pem::<PrivateKeyDer>("key", key)?;
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, as docs/rest.md says")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(Error::Tls)?).into())
}

impl Server {
    /// With `has_rivals`, a port that is in use may be a former leader's, and is waited for.
    pub fn new(door: PathBuf, has_rivals: bool) -> Self {
        Self { door, has_rivals, state: Mutex::default() }
    }

    /// Reads the certificate afresh. After an error, everything is as it was.
    pub fn configure(&self, rest: Option<Rest>) -> Result<(), Error> {
        let files = rest.as_ref().and_then(|rest| rest.tls.as_ref());
        let tls = files.map(|(certificate, key)| acceptor(certificate, key)).transpose()?;
        let wanted = rest.map(|rest| Terms { rest, tls });
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let served = wanted.as_ref().filter(|_| state.leads);
        self.apply(&mut state.running, served, false)?;
        state.wanted = wanted;
        Ok(())
    }

    pub fn set_leading(&self, leads: bool) -> Result<(), Error> {
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.leads = leads;
        self.apply(&mut state.running, state.wanted.as_ref().filter(|_| leads), self.has_rivals)
    }

    fn apply(
        &self,
        running: &mut Option<watch::Sender<Terms>>,
        terms: Option<&Terms>,
        may_wait: bool,
    ) -> Result<(), Error> {
        let former = running.as_ref().map(|sender| sender.borrow().rest.listen);
        match (terms, &*running) {
            (None, _) => *running = None,
            (Some(terms), Some(sender)) if former == Some(terms.rest.listen) => {
                sender.send_replace(terms.clone());
            }
            (Some(terms), _) => {
                let has_port = former.is_some_and(|own| own.port() == terms.rest.listen.port());
                let bound = bind_or_postpone(terms.rest.listen, may_wait, has_port)?;
                *running = Some(self.start(terms.clone(), bound)?);
            }
        }
        Ok(())
    }

    fn start(
        &self,
        terms: Terms,
        bound: Option<TcpListener>,
    ) -> Result<watch::Sender<Terms>, Error> {
        let address = terms.rest.listen;
        let (sender, terms) = watch::channel(terms);
        let door = self.door.clone();
        let serve = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                let listener = tokio::select! {
                    listener = await_port(bound, address) => listener?,
                    () = stopped(terms.clone()) => return Ok(()),
                };
                tracing::info!("serving the REST API at {address}");
                connections::serve(listener, api::router(door, terms.clone()), terms).await;
                Ok::<_, std::io::Error>(())
            })
        };
        let thread = std::thread::Builder::new().name("web".into());
        thread
            .spawn(move || serve().inspect_err(|error| tracing::error!("the web server: {error}")))
            .map_err(Error::Start)?;
        Ok(sender)
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// With `has_port`, this server's own listener may be what is in the way.
fn bind_or_postpone(
    address: SocketAddr,
    may_wait: bool,
    has_port: bool,
) -> Result<Option<TcpListener>, Error> {
    let cause = match bind(address) {
        Ok(listener) => return Ok(Some(listener)),
        Err(cause) => cause,
    };
    let remedy = match cause.kind() {
        ErrorKind::AddrInUse if may_wait || has_port => "it is free",
        _ if may_wait => "this host has that address",
        _ => return Err(Error::Listen { address, cause }),
    };
    tracing::warn!("cannot listen at {address} ({cause}), and will once {remedy}");
    Ok(None)
}

async fn await_port(
    mut bound: Option<TcpListener>,
    address: SocketAddr,
) -> std::io::Result<tokio::net::TcpListener> {
    loop {
        if let Some(listener) = bound {
            return tokio::net::TcpListener::from_std(listener);
        }
        tokio::time::sleep(BETWEEN_BINDS).await;
        bound = bind(address).ok();
    }
}

pub async fn stopped(mut terms: watch::Receiver<Terms>) {
    while terms.changed().await.is_ok() {}
}
