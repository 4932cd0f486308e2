//! Getting a certificate from the controller: the first with a token, and each later one with the
//! one before.

use std::sync::Arc;
use std::time::Duration;

use drover_model::{Identity, NodeName, Refusal};
use drover_trust::{Key, Keyring, Papers, Token};
use drover_wire::Endpoint;
use drover_wire::agent::FromAgent;
use drover_wire::frame::FrameError;
use drover_wire::membership::{Grant, Join, Verdict};
use minicbor::Encode;

use crate::{Connection, tls};

/// A sleep stops while the machine is suspended, and certificates age regardless.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum EnrolmentError {
    #[error("cannot reach the controller at {0}: {1}")]
    Unreachable(Endpoint, String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Trust(#[from] drover_trust::Error),
}

/// The token's secret is sent only once the controller has proven itself.
pub async fn join(token: Token, name: NodeName) -> Result<Papers, EnrolmentError> {
    let Token { directions, secret } = token;
    let controller =
        Endpoint { host: directions.host, port: directions.port, peer: Identity::controller() };
    let config = drover_trust::joining_config(directions.pin).map_err(drover_trust::Error::from)?;
    let connecting = async {
        let (reader, writer) = tokio::io::split(tls::handshake(config, &controller).await?);
        Ok(Connection::new(reader, writer))
    };
    let key = Key::generate()?;
    let request = Join { secret: secret.0, name, key: key.public() };
    let grant = ask(&controller, connecting, &request).await?;
    Ok(Papers::new(controller.host, controller.port, grant, &key))
}

/// Gets a new key and certificate whenever the last is a third through its life, which leaves the
/// rest for a controller or a node that is away. Runs until it is dropped.
pub async fn keep_renewed(keyring: Arc<Keyring>, controller: Endpoint) {
    loop {
        let grant = keyring.grant();
        let third = grant.expires.millis_since(grant.issued) / 3;
        let due_in = grant.issued.plus_millis(third).millis_since(drover_trust::now());
        if due_in == 0
            && let Err(error) = renew(&keyring, &controller).await
        {
            tracing::warn!("cannot renew this host's certificate, and will try again: {error}");
        }
        let pause = if due_in == 0 { third / 10 } else { due_in };
        tokio::time::sleep(Duration::from_millis(pause).min(LONGEST_SLEEP)).await;
    }
}

async fn renew(keyring: &Keyring, controller: &Endpoint) -> Result<(), EnrolmentError> {
    let key = Key::generate()?;
    let request = FromAgent::Renew(key.public());
    let grant = ask(controller, tls::dial(keyring, controller), &request).await?;
    Ok(keyring.renew(grant, &key)?)
}

async fn ask(
    controller: &Endpoint,
    connecting: impl Future<Output = std::io::Result<Connection>>,
    request: &impl Encode<()>,
) -> Result<Grant, EnrolmentError> {
    let exchange = async {
        let mut connection = connecting.await?;
        connection.writer.send(request).await?;
        connection.reader.opening().await
    };
    let cause = match exchange.await {
        Ok(Verdict::Granted(grant)) => return Ok(grant),
        Ok(Verdict::Refused(refusal)) => return Err(refusal.into()),
        Err(FrameError::Io(error)) => tls::explain(&error),
        Err(error) => error.to_string(),
    };
    Err(EnrolmentError::Unreachable(controller.clone(), cause))
}
