//! Finding a server that will have us, and telling a refusal from an absence.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::{Client, Config, NoTls};

use super::{Database, passfile};
use crate::Error;

/// What `drover_fence` raises.
const DEPOSED: &str = "DR001";

/// Moves the client's messages for as long as it is polled. Dropping it closes the socket.
pub type Driver = BoxFuture<'static, ()>;

pub async fn connect(database: &Database, patience: Duration) -> Result<(Client, Driver), Error> {
    let patience = database.0.connect_timeout.unwrap_or(patience);
    let mut failure = None;
    for (host, port) in &database.0.servers {
        let attempt = tokio::time::timeout(patience, connect_to(database, host, *port)).await;
        match attempt.unwrap_or_else(|_| Err(silence(database, patience))) {
            Err(error @ Error::Unreachable { .. }) => failure = Some(error),
            outcome => return outcome,
        }
    }
    Err(failure.unwrap_or_else(|| Error::open(database, "its URL names no host")))
}

async fn connect_to(database: &Database, host: &str, port: u16) -> Result<(Client, Driver), Error> {
    let (mut config, mut lack) = (database.0.common.clone(), None);
    config.host(host).port(port);
    if config.get_password().is_none() {
        lack =
            passfile::password(&database.0, host, port).map(|own| _ = config.password(own)).err();
    }
    let (first, second) = database.0.tls.ways(host);
    let mut outcome = connect_with(database, &mut config, first).await;
    if let (Err(Error::Open { .. }), Some(way)) = (&outcome, second) {
        outcome = connect_with(database, &mut config, way).await.or(outcome);
    }
    outcome.map_err(|error| match (error, lack) {
        (Error::Open { cause, .. }, Some(lack)) if cause.contains("password missing") => {
            Error::open(database, format!("the server wants a password, and {lack}"))
        }
        (error, _) => error,
    })
}

async fn connect_with(
    database: &Database,
    config: &mut Config,
    way: SslMode,
) -> Result<(Client, Driver), Error> {
    config.ssl_mode(way);
    let connected = if way == SslMode::Disable {
        config.connect(NoTls).await.map(|(client, driver)| (client, driver.map(drop).boxed()))
    } else {
        let tls = database.0.tls.connector().map_err(|cause| Error::open(database, cause))?;
        config.connect(tls).await.map(|(client, driver)| (client, driver.map(drop).boxed()))
    };
    let (client, driver) = connected.map_err(|error| match classify(database, &error) {
        Error::Postgres(cause) => Error::open(database, cause),
        error => error,
    })?;
    // Once the connection has ended, the client's calls fail by themselves.
    Ok((client, driver.then(|()| std::future::pending()).boxed()))
}

pub fn silence(database: &Database, waited: Duration) -> Error {
    let cause = format!("no answer in {:.1} s", waited.as_secs_f64());
    Error::Unreachable { store: database.to_string(), cause }
}

pub fn classify(database: &Database, error: &tokio_postgres::Error) -> Error {
    let (cause, is_absent) = match (error.as_db_error(), error.source()) {
        (Some(said), _) if said.code().code() == DEPOSED => return Error::Deposed,
        (Some(said), _) if *said.code() == SqlState::DUPLICATE_TABLE => {
            return Error::Foreign(format!("{database}, where {},", said.message()));
        }
        // The error's detail may quote a whole row.
        (Some(said), _) => (said.message().to_owned(), is_passing(said)),
        (None, Some(source)) => {
            // rustls's objections come as invalid data.
            let is_lost = |error: &io::Error| error.kind() != io::ErrorKind::InvalidData;
            (format!("{error}: {source}"), source.downcast_ref().is_some_and(is_lost))
        }
        (None, None) => (error.to_string(), error.is_closed()),
    };
    match is_absent {
        true => Error::Unreachable { store: database.to_string(), cause },
        false => Error::Postgres(cause),
    }
}

/// The server is going or coming, has become a standby, or has no room for us just now.
fn is_passing(said: &DbError) -> bool {
    let code = said.code();
    code.code().starts_with("57")
        || said.parsed_severity() == Some(Severity::Panic)
        || [
            SqlState::CONNECTION_FAILURE,
            SqlState::TOO_MANY_CONNECTIONS,
            SqlState::LOCK_NOT_AVAILABLE,
            SqlState::READ_ONLY_SQL_TRANSACTION,
            SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
        ]
        .contains(code)
}
