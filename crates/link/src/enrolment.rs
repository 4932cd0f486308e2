//! Getting a certificate from the controller: the first with a token, and each later one with the
//! one before.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_model::{Identity, NodeName, Refusal, RefusalKind};
use drover_trust::{Key, Keyring, Papers, Token};
use drover_wire::Endpoint;
use drover_wire::agent::FromAgent;
use drover_wire::frame::FrameError;
use drover_wire::membership::{Grant, Join, Verdict};
use minicbor::Encode;
use tokio::task::JoinSet;

use crate::lookout::{self, Lookouts, Trouble};
use crate::{Connection, tls};

/// A sleep stops while the machine is suspended, and certificates age regardless.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);
/// How long controllers that answer are given for one of them to take the lead.
const TAKEOVER_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum EnrolmentError {
    #[error("cannot reach the controller at {0}")]
    Unreachable(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Trust(#[from] drover_trust::Error),
}

/// The token's secret is sent only once the controller has proven itself.
pub async fn join(token: Token, name: NodeName) -> Result<Papers, EnrolmentError> {
    let Token { directions, secret } = token;
    let first =
        Endpoint { host: directions.host, port: directions.port, peer: Identity::controller() };
    let config = drover_trust::joining_config(directions.pin).map_err(drover_trust::Error::from)?;
    let key = Key::generate()?;
    let request = Join { secret: secret.0, name, key: key.public() };
    let controllers = [vec![first.clone()], directions.standbys].concat();
    let dial = |controller: Endpoint| {
        let config = config.clone();
        async move {
            let (reader, writer) = tokio::io::split(tls::handshake(config, &controller).await?);
            Ok(Connection::new(reader, writer))
        }
    };
    let grant = ask_all(&controllers, dial, request).await?;
    Ok(Papers::new(first.host, first.port, grant, &key))
}

/// Gets a new key and certificate whenever the last is a third through its life, which leaves the
/// rest for a controller or a node that is away. Runs until it is dropped.
pub async fn keep_renewed(keyring: Arc<Keyring>, lookouts: Arc<Lookouts>) {
    loop {
        let grant = keyring.grant();
        let third = grant.expires.millis_since(grant.issued) / 3;
        let due_in = grant.issued.plus_millis(third).millis_since(drover_trust::now());
        if due_in == 0
            && let Err(error) = renew(&keyring, &lookouts.endpoints()).await
        {
            tracing::warn!("cannot renew this host's certificate, and will try again: {error}");
        }
        let pause = if due_in == 0 { third / 10 } else { due_in };
        tokio::time::sleep(Duration::from_millis(pause).min(LONGEST_SLEEP)).await;
    }
}

async fn renew(keyring: &Arc<Keyring>, controllers: &[Endpoint]) -> Result<(), EnrolmentError> {
    let key = Key::generate()?;
    let dial = |controller: Endpoint| {
        let keyring = Arc::clone(keyring);
        async move { tls::dial(&keyring, &controller).await }
    };
    let grant = ask_all(controllers, dial, FromAgent::Renew(key.public())).await?;
    Ok(keyring.renew(grant, &key)?)
}

/// Only the leader acts on the request, so all are asked at once, and none that has frozen holds
/// up the rest.
async fn ask_all<C: Future<Output = std::io::Result<Connection>> + Send + 'static>(
    controllers: &[Endpoint],
    dial: impl Fn(Endpoint) -> C,
    request: impl Encode<()> + Clone + Send + Sync + 'static,
) -> Result<Grant, EnrolmentError> {
    let (since, mut asking, mut causes) = (Instant::now(), JoinSet::new(), Vec::new());
    let ask = |asking: &mut JoinSet<_>, controller: Endpoint, pause| {
        let exchange = exchange(dial(controller.clone()), request.clone());
        asking.spawn(async move {
            tokio::time::sleep(pause).await;
            (controller, exchange.await)
        });
    };
    controllers.iter().for_each(|controller| ask(&mut asking, controller.clone(), Duration::ZERO));
    while let Some(Ok((controller, verdict))) = asking.join_next().await {
        match verdict {
            Ok(Verdict::Granted(grant)) => return Ok(grant),
            Ok(Verdict::Refused(refusal)) if refusal.kind != RefusalKind::Unreachable => {
                return Err(refusal.into());
            }
            Ok(Verdict::Refused(_)) if since.elapsed() < TAKEOVER_TIME => {
                ask(&mut asking, controller, lookout::pause(since));
            }
            Ok(Verdict::Refused(refusal)) => {
                causes.push(format!("{controller}: {}", refusal.detail))
            }
            Err(error) => causes.push(format!("{controller}: {}", Trouble::from(error).detail)),
        }
    }
    Err(EnrolmentError::Unreachable(causes.join("; nor at ")))
}

async fn exchange(
    connecting: impl Future<Output = std::io::Result<Connection>>,
    request: impl Encode<()>,
) -> Result<Verdict, FrameError> {
    let mut connection = connecting.await?;
    connection.writer.send(&request).await?;
    connection.reader.opening().await
}
