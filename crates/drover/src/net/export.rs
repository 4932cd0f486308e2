//! The report for programs: bytes and packets as they were counted, and times in milliseconds.

use std::fmt::{self, Write};

use drover_model::{Channel, Flow, Traffic, TrafficDetail};
use serde_json::{Map, Value, json};

use super::Table;
use super::data::JobTraffic;

const COUNTS: [&str; 4] = ["sent_bytes", "sent_packets", "received_bytes", "received_packets"];

/// Adds the counts to an object.
fn with_flow(mut object: Value, flow: Flow) -> Value {
    for (name, count) in COUNTS.into_iter().zip(flow.counts()) {
        object[name] = count.into();
    }
    object
}

fn totals(traffic: &Traffic) -> Map<String, Value> {
    let entry = |channel: Channel| {
        let object = json!({"node_wide": channel.is_node_wide()});
        (channel.name().to_owned(), traffic.of(channel).map(|flow| with_flow(object, flow)).into())
    };
    Channel::ALL.into_iter().map(entry).collect()
}

fn part(part: &TrafficDetail) -> Value {
    let series = part.series.iter().map(|(channel, points)| {
        let points = points.iter().map(|point| {
            json!({"time_ms": point.at.0, "sent_bytes": point.sent, "received_bytes": point.received})
        });
        (channel.name().to_owned(), points.collect::<Value>())
    });
    let peers = part.peers.iter().map(|peer| {
        with_flow(json!({"address": peer.address, "node": peer.node.as_deref()}), peer.flow)
    });
    json!({
        "step": part.step.step.to_string(),
        "node": &*part.node,
        "totals": totals(&part.totals),
        "series": series.collect::<Map<_, _>>(),
        "peers": peers.collect::<Value>(),
        "failures": part.failures,
    })
}

pub fn json(traffic: &JobTraffic) -> Value {
    let total = |channel| traffic.total(channel).map(|flow| with_flow(json!({}), flow));
    let matrix = traffic.matrix().into_iter().map(|((node, remote), flow)| {
        with_flow(json!({"node": &**node, "peer": remote.to_string(), "kind": remote.kind()}), flow)
    });
    json!({
        "job": traffic.name(),
        "start_ms": traffic.started.0,
        "end_ms": traffic.until.0,
        "network": total(Channel::Network),
        "loopback": total(Channel::Loopback),
        "matrix": matrix.collect::<Value>(),
        "parts": traffic.parts.iter().map(part).collect::<Value>(),
    })
}

/// No field needs quoting: a node's name holds no comma or quote.
pub fn csv(traffic: &JobTraffic, table: Table) -> Result<String, fmt::Error> {
    let counts = |flow: Flow| flow.counts().map(|count| count.to_string()).join(",");
    let place = |part: &TrafficDetail, channel: Channel| {
        format!("{},{},{},{}", part.step.step, part.node, channel.name(), channel.is_node_wide())
    };
    let mut out = String::new();
    match table {
        Table::Series => {
            writeln!(out, "step,node,count,node_wide,time_ms,sent_bytes,received_bytes")?;
            for part in &traffic.parts {
                for (channel, points) in &part.series {
                    let place = place(part, *channel);
                    for point in points {
                        writeln!(out, "{place},{},{},{}", point.at.0, point.sent, point.received)?;
                    }
                }
            }
        }
        Table::Peers => {
            writeln!(out, "node,peer,{}", COUNTS.join(","))?;
            for ((node, remote), flow) in traffic.matrix() {
                writeln!(out, "{node},{remote},{}", counts(flow))?;
            }
        }
        Table::Totals => {
            writeln!(out, "step,node,count,node_wide,{}", COUNTS.join(","))?;
            for part in &traffic.parts {
                for &(channel, flow) in &part.totals.0 {
                    writeln!(out, "{},{}", place(part, channel), counts(flow))?;
                }
            }
        }
    }
    Ok(out)
}
