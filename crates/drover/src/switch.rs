//! `drover switch`: each node's adapters and windows, and who holds them.

use std::fmt::Write;
use std::net::Ipv4Addr;

use drover_client::{Client, Error};
use drover_model::{Escaped, SwitchStatus, WindowLease};
use drover_wire::call::{Reply, Request};
use serde::Serialize;

use crate::output::{self, count};

#[derive(Serialize)]
struct Switch {
    windows: u64,
    windows_in_use: usize,
    nodes: Vec<Node>,
}

#[derive(Serialize)]
struct Node {
    name: String,
    port: u16,
    /// Why it can give no private network.
    obstacle: Option<String>,
    adapters: Vec<Adapter>,
}

#[derive(Serialize)]
struct Adapter {
    name: String,
    address: Ipv4Addr,
    mtu: u32,
    windows: u32,
    windows_in_use: usize,
    holders: Vec<Holder>,
}

#[derive(Serialize)]
struct Holder {
    window: u32,
    key: u32,
    job: u64,
    step: Option<String>,
}

impl From<SwitchStatus> for Node {
    fn from(SwitchStatus { node, port, obstacle, mut adapters, leases }: SwitchStatus) -> Self {
        // An adapter that is no longer on offer stays in view while a job has a window on it.
        for interface in leases.iter().map(|lease| &lease.window.adapter) {
            if adapters.iter().all(|adapter| adapter.interface.name != interface.name) {
                adapters.push(drover_model::Adapter { interface: interface.clone(), windows: 0 });
            }
        }
        let holder = |lease: &WindowLease| Holder {
            window: lease.window.number,
            key: lease.key,
            job: lease.holder.run.job.0,
            step: lease.holder.step.map(|step| step.to_string()),
        };
        let describe = |drover_model::Adapter { interface, windows }| {
            let own = leases.iter().filter(|lease| lease.window.adapter.name == interface.name);
            let mut holders: Vec<Holder> = own.map(holder).collect();
            holders.sort_by_key(|holder| holder.window);
            let drover_model::Interface { name, address, mtu } = interface;
            Adapter { name, address, mtu, windows, windows_in_use: holders.len(), holders }
        };
        let adapters = adapters.into_iter().map(describe).collect();
        Self { name: node.to_string(), port, obstacle, adapters }
    }
}

pub fn print(client: &Client, json: bool) -> anyhow::Result<()> {
    let Reply::Switch(statuses) = client.call(Request::Switch)? else {
        return Err(Error::UnexpectedReply.into());
    };
    let nodes: Vec<Node> = statuses.into_iter().map(Node::from).collect();
    let adapters = || nodes.iter().flat_map(|node| &node.adapters);
    let switch = Switch {
        windows: adapters().map(|adapter| u64::from(adapter.windows)).sum(),
        windows_in_use: adapters().map(|adapter| adapter.windows_in_use).sum(),
        nodes,
    };
    output::print(if json {
        serde_json::to_string_pretty(&switch)? + "\n"
    } else {
        table(&switch)?
    })
}

fn table(switch: &Switch) -> Result<String, std::fmt::Error> {
    let width = switch.nodes.iter().map(|node| node.name.len()).fold(4, usize::max);
    let row = |[node, adapter, address, mtu, windows, holders]: [&str; 6]| {
        let row =
            format!("{node:width$}  {adapter:15} {address:21} {mtu:>5} {windows:>9}  {holders}");
        row.trim_end().to_owned() + "\n"
    };
    let mut text = row(["NODE", "ADAPTER", "ADDRESS", "MTU", "WINDOWS", "HELD BY"]);
    for node in &switch.nodes {
        for adapter in &node.adapters {
            let holders = adapter.holders.iter().map(|Holder { job, step, key, .. }| match step {
                Some(step) => format!("{job}.{step} (key {key})"),
                None => format!("{job} (key {key})"),
            });
            text += &row([
                &node.name,
                &Escaped(adapter.name.as_bytes()).to_string(),
                &format!("{}:{}", adapter.address, node.port),
                &adapter.mtu.to_string(),
                &format!("{}/{}", adapter.windows_in_use, adapter.windows),
                &holders.collect::<Vec<_>>().join(", "),
            ]);
        }
        if let Some(obstacle) = &node.obstacle {
            writeln!(text, "{:width$}  none: {}", node.name, Escaped(obstacle.as_bytes()))?;
        }
    }
    writeln!(text, "{} of {} in use.", switch.windows_in_use, count(switch.windows, "window"))?;
    Ok(text)
}
