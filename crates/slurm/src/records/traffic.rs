//! What steps sent and received: the `Net` fields, and the `ic/` trackable resources.

use drover_model::{Channel, Flow, NodeName, Traffic};
use serde_json::{Value as Json, json};

use super::account::Account;
use super::tres;
use super::usage::Statistic;
use crate::output::{Context, Field, SizeStyle, Unit, Value as V, size};

/// Slurm numbers the resources that a site adds from 1001.
const RESOURCES: [(Channel, u16, &str); 3] = [
    (Channel::Network, 1001, "ic/bpf"),
    (Channel::Interfaces, 1002, "ic/sysfs"),
    (Channel::Ports, 1003, "ic/ofed"),
];

/// A step on one node. Traffic is not known by task, so the node's first task stands for all.
#[derive(Debug)]
pub struct PartTraffic {
    pub node: NodeName,
    pub first_rank: Option<u32>,
    pub traffic: Traffic,
}

pub type Direction = fn(Flow) -> u64;
pub const RECEIVED: Direction = |flow| flow.received_bytes;
pub const SENT: Direction = |flow| flow.sent_bytes;

/// One resource's statistic over a step's nodes.
pub struct Measure<'a> {
    id: u16,
    pub name: &'static str,
    pub bytes: u64,
    /// Of a maximum or minimum.
    pub holder: Option<&'a PartTraffic>,
}

pub fn measures(
    parts: &[PartTraffic],
    direction: Direction,
    statistic: Statistic,
) -> impl Iterator<Item = Measure<'_>> {
    RESOURCES.into_iter().filter_map(move |(channel, id, name)| {
        let amounts = parts
            .iter()
            .filter_map(|part| Some((direction(part.traffic.of(channel)?), Some(part))));
        let total = || {
            let sum = amounts.clone().map(|(bytes, _)| bytes).reduce(u64::saturating_add);
            sum.filter(|_| amounts.clone().count() == parts.len())
        };
        let (bytes, holder) = match statistic {
            Statistic::Total => (total()?, None),
            Statistic::Average => (total()? / amounts.clone().count() as u64, None),
            Statistic::Most => amounts.rev().max_by_key(|&(bytes, _)| bytes)?,
            Statistic::Least => amounts.min_by_key(|&(bytes, _)| bytes)?,
        };
        Some(Measure { id, name, bytes, holder })
    })
}

impl Measure<'_> {
    pub fn json(&self) -> Json {
        let mut entry = tres::entry(self.id, self.name, self.bytes);
        if let Some(part) = self.holder {
            (entry["task"], entry["node"]) = (part.first_rank.into(), (*part.node).into());
        }
        entry
    }
}

/// The steps' own traffic. What is node-wide cannot be added up, since steps overlap.
/// A total that would lack one of the parts is left out, so that none is too low.
pub fn own_total<'a>(parts: impl Iterator<Item = &'a Traffic> + Clone) -> Traffic {
    let total = |channel| {
        let is_whole = parts.clone().all(|part| part.of(channel).is_some());
        Some((channel, Traffic::sum(parts.clone(), channel).filter(|_| is_whole)?))
    };
    Traffic([Channel::Network, Channel::Loopback].into_iter().filter_map(total).collect())
}

/// Null if it was not measured.
pub fn json(traffic: &Traffic) -> Json {
    traffic.of(Channel::Network).map_or(Json::Null, |flow| {
        json!({
            "sent_bytes": flow.sent_bytes,
            "sent_packets": flow.sent_packets,
            "received_bytes": flow.received_bytes,
            "received_packets": flow.received_packets,
            "loopback_bytes": traffic.of(Channel::Loopback).map(SENT),
        })
    })
}

/// A count of bytes is seldom a whole number of any unit, so it is rounded to one that suits it.
fn bytes(row: &Account, channel: Channel, direction: Direction, context: &Context) -> V<'static> {
    let Some(bytes) = row.traffic.of(channel).map(direction) else { return V::BLANK };
    match context.sizes {
        SizeStyle::Exact => V::shown(size(bytes, Unit::BYTES, SizeStyle::In(Unit::suiting(bytes)))),
        SizeStyle::Unconverted => V::shown(bytes),
        SizeStyle::In(_) => V::Size(bytes, Unit::BYTES),
    }
}

fn packets(row: &Account, count: fn(Flow) -> u64) -> V<'static> {
    V::number_or(row.traffic.of(Channel::Network).map(count), "")
}

type F = Field<Account>;

pub const FIELDS: &[F] = &[
    F::sized("NetSent", 12, |row, c| bytes(row, Channel::Network, SENT, c)),
    F::sized("NetRecv", 12, |row, c| bytes(row, Channel::Network, RECEIVED, c)),
    F::sized("NetSentPackets", 14, |row, _| packets(row, |flow| flow.sent_packets)),
    F::sized("NetRecvPackets", 14, |row, _| packets(row, |flow| flow.received_packets)),
    F::sized("NetLoopback", 12, |row, c| bytes(row, Channel::Loopback, SENT, c)),
];
