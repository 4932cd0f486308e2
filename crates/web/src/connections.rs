//! HTTP connections, each bounded in time, and all of them in number.
//!
//! At the bound a newcomer displaces the oldest connection of the address that has the most, so a
//! host that floods the port shuts out only itself.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::api::REQUEST_TIME;
use crate::server::{Terms, stopped};

const MOST_CONNECTIONS: usize = 256;
/// For the TLS handshake, for a request's headers, and between two requests.
const OPENING_TIME: Duration = Duration::from_secs(10);
const HEADER_BYTES: usize = 64 << 10;
/// For a peer that takes none of its answer, and so keeps a turn.
const STALL_MILLIS: u32 = 20_000;
/// This also ends a connection whose peer reads slowly.
const LIFETIME: Duration = Duration::from_secs(300);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Returns once the server is stopped and the requests in hand are answered.
pub async fn serve(listener: TcpListener, router: Router, terms: watch::Receiver<Terms>) {
    let mut tasks = JoinSet::new();
    // Oldest first.
    let mut open: VecDeque<(IpAddr, AbortHandle)> = VecDeque::new();
    let mut stop = pin!(stopped(terms.clone()));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        let Ok((stream, source)) = accepted else {
            sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= MOST_CONNECTIONS {
            displace_one(&mut open);
        }
        open.push_back((source.ip(), tasks.spawn(admit(stream, router.clone(), terms.clone()))));
    }
    drop(listener);
    while tasks.join_next().await.is_some() {}
}

fn displace_one(open: &mut VecDeque<(IpAddr, AbortHandle)>) {
    let mut counts = HashMap::<IpAddr, usize>::new();
    open.iter().for_each(|(source, _)| *counts.entry(*source).or_default() += 1);
    let most = counts.values().max();
    let place = open.iter().position(|(source, _)| counts.get(source) == most);
    if let Some((_, task)) = place.and_then(|place| open.remove(place)) {
        task.abort();
    }
}

async fn admit(stream: TcpStream, router: Router, terms: watch::Receiver<Terms>) {
    let _ = stream.set_nodelay(true);
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, STALL_MILLIS);
    let tls = terms.borrow().tls.clone();
    let Some(tls) = tls else { return converse(stream, router, terms).await };
    if let Ok(Ok(stream)) = timeout(OPENING_TIME, tls.accept(stream)).await {
        converse(stream, router, terms).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    terms: watch::Receiver<Terms>,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(OPENING_TIME).max_header_size(HEADER_BYTES);
    // Otherwise an answer may be copied, which would end its turn before it is sent.
    http.writev(true);
    let mut connection =
        pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    tokio::select! {
        _ = connection.as_mut() => return,
        () = sleep(LIFETIME) => {}
        () = stopped(terms) => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = timeout(2 * REQUEST_TIME, connection).await;
}
