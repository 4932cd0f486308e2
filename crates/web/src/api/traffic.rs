//! A job's network matrix.

use std::cmp::Reverse;

use axum::extract::Path;
use axum::response::Response;
use drover_client::{Client, traffic_matrix};
use drover_model::{Flow, JobRef, hostlist};
use drover_wire::call::{Reply, Request};
use serde::Serialize;
use utoipa::ToSchema;

use super::jobs::{self, Named};
use super::{Bearer, Problem};

const MOST_CELLS: usize = 20_000;

#[derive(Serialize, ToSchema)]
pub struct Traffic {
    /// Of the job's own sockets, without loopback.
    sent_bytes: u64,
    received_bytes: u64,
    /// The busiest pairs, up to 20000. It is empty where nodes cannot count by peer.
    matrix: Vec<Cell>,
    /// How many quieter pairs are left out.
    omitted: usize,
    /// The nodes that did not answer, whose latest traffic is missing.
    silent_nodes: String,
}

#[derive(Serialize, ToSchema)]
pub struct Cell {
    node: String,
    peer: String,
    /// `node` for one of the job's, `address` for any other host, or `unsplit` for what could not
    /// be counted by peer.
    kind: &'static str,
    sent_bytes: u64,
    received_bytes: u64,
}

fn gather(client: &Client, job: &JobRef) -> Result<Traffic, Problem> {
    let run = jobs::find(client, job)?.run_id();
    let silent_nodes = match client.call(Request::RefreshTraffic(run))? {
        Reply::Samples { silent, .. } => hostlist::compress(&silent),
        _ => String::new(),
    };
    let parts = client.traffic(run)?;
    let mut cells: Vec<_> = traffic_matrix(&parts).into_iter().collect();
    let total = cells.iter().map(|(_, flow)| *flow).fold(Flow::default(), Flow::plus);
    cells.sort_by_key(|(_, flow)| Reverse(flow.sent_bytes.saturating_add(flow.received_bytes)));
    let matrix = cells.iter().take(MOST_CELLS).map(|((node, peer), flow)| Cell {
        node: node.to_string(),
        peer: peer.to_string(),
        kind: peer.kind(),
        sent_bytes: flow.sent_bytes,
        received_bytes: flow.received_bytes,
    });
    Ok(Traffic {
        sent_bytes: total.sent_bytes,
        received_bytes: total.received_bytes,
        matrix: matrix.collect(),
        omitted: cells.len().saturating_sub(MOST_CELLS),
        silent_nodes,
    })
}

/// Read a job's network matrix
///
/// What each node of its latest attempt sent to each peer, as `drover net` shows it.
#[utoipa::path(get, path = "/v1/jobs/{job}/traffic", operation_id = "get_traffic", tag = "jobs", params(Named), responses(
    (status = 200, description = "Its traffic", body = Traffic),
    (status = "default", description = "Refused", body = Problem),
))]
pub async fn show(bearer: Bearer, Path(named): Path<Named>) -> Result<Response, Problem> {
    bearer.answer(move |client| gather(client, &named.reference()?)).await
}
