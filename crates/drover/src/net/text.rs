//! The report for people.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};

use drover_model::{Channel, Escaped, Flow, NodeName, Traffic, TrafficPoint, hostlist};

use super::chart::{self, WIDTH};
use super::data::{JobTraffic, Remote};
use super::rates::rates;
use crate::output::count;
use crate::words::amount;

/// With more nodes than this, the matrix is drawn in shades.
const NUMBERED_NODES: usize = 6;
/// With more than this, neighbours share a row and a column.
const SHADED_NODES: usize = 32;
/// Of steps, and of peers outside the job. The busiest are shown.
const LISTED: usize = 12;

pub fn report(traffic: &JobTraffic) -> Result<String, fmt::Error> {
    let mut out = String::new();
    let (job, millis) = (&traffic.job, traffic.until.millis_since(traffic.started));
    let kind = if traffic.step.is_some() { "Step" } else { "Job" };
    let (nodes, span) = (hostlist::compress(nodes(traffic)), chart::span(millis));
    let place = if nodes.is_empty() { String::new() } else { format!(" on {nodes}") };
    writeln!(out, "{kind} {} ({}){place}, {span}", traffic.name(), job.spec.name)?;
    totals(&mut out, traffic)?;
    for channel in Channel::ALL {
        let has_network = traffic.series(Channel::Network).next().is_some();
        let [sent, received]: [fn(&TrafficPoint) -> u64; 2] =
            [|point| point.sent, |point| point.received];
        let scope = label(channel);
        let charts = match channel {
            Channel::Network => vec![("Sent".to_owned(), sent), ("Received".to_owned(), received)],
            Channel::Loopback if has_network => continue,
            Channel::Loopback => vec![("Sent on loopback".to_owned(), sent)],
            _ => vec![(format!("Sent, {scope}"), sent), (format!("Received, {scope}"), received)],
        };
        for (title, bytes) in charts {
            let window = (traffic.started, traffic.until);
            let rates =
                rates(traffic.series(channel), bytes, channel.is_node_wide(), window, WIDTH);
            chart::bars(&mut out, &title, &rates, millis)?;
        }
    }
    let matrix = traffic.matrix();
    between_nodes(&mut out, traffic, &matrix)?;
    other_peers(&mut out, &matrix)?;
    remarks(&mut out, traffic)?;
    Ok(out)
}

type Matrix<'a> = BTreeMap<(&'a NodeName, Remote), Flow>;

fn nodes(traffic: &JobTraffic) -> Vec<&NodeName> {
    let mut nodes: Vec<_> = traffic.parts.iter().map(|part| &part.node).collect();
    nodes.sort();
    nodes.dedup();
    nodes
}

fn label(channel: Channel) -> String {
    let scope = if channel.is_node_wide() { " (node-wide)" } else { "" };
    format!("{}{scope}", channel.name())
}

fn size(bytes: u64) -> String {
    amount(bytes as f64)
}

fn row(labels: &[&str], flow: Flow) -> Vec<String> {
    let sent = [size(flow.sent_bytes), flow.sent_packets.to_string()];
    let received = [size(flow.received_bytes), flow.received_packets.to_string()];
    labels.iter().map(|&label| label.to_owned()).chain(sent).chain(received).collect()
}

fn heading(labels: &[&str]) -> Vec<String> {
    let columns = labels.iter().chain(&["SENT", "PACKETS", "RECEIVED", "PACKETS"]);
    columns.map(|&column| column.to_owned()).collect()
}

fn weight(flow: Flow) -> std::cmp::Reverse<u64> {
    std::cmp::Reverse(flow.sent_bytes.saturating_add(flow.received_bytes))
}

fn totals(out: &mut String, traffic: &JobTraffic) -> fmt::Result {
    let mut rows = vec![heading(&["STEP", "COUNT"])];
    for channel in Channel::ALL.into_iter().filter(|_| traffic.step.is_none()) {
        rows.extend(traffic.total(channel).map(|flow| row(&["all", &label(channel)], flow)));
    }
    let mut steps = Vec::new();
    for parts in traffic.parts.chunk_by(|left, right| left.step == right.step) {
        for channel in Channel::ALL {
            let flow = Traffic::sum(parts.iter().map(|part| &part.totals), channel);
            let is_shown =
                |flow: &Flow| traffic.step.is_some() || channel.is_node_wide() || !flow.is_zero();
            steps.extend(flow.filter(is_shown).map(|flow| (parts[0].step.step, channel, flow)));
        }
    }
    steps.sort_by_key(|&(.., flow)| weight(flow));
    let left_out = steps.drain(LISTED.min(steps.len())..).count();
    steps.sort_by_key(|&(step, channel, _)| (step, channel));
    let of_step = |(step, channel, flow)| row(&[&format!("{step}"), &label(channel)], flow);
    rows.extend(steps.into_iter().map(of_step));
    if rows.len() > 1 {
        chart::table(out, 2, &rows)?;
    }
    more(out, left_out, "totals")
}

fn more(out: &mut String, rows: usize, table: &str) -> fmt::Result {
    match rows {
        0 => Ok(()),
        rows => writeln!(out, "and {}; --csv={table} lists all", count(rows as u64, "smaller row")),
    }
}

fn between_nodes(out: &mut String, traffic: &JobTraffic, matrix: &Matrix) -> fmt::Result {
    if !matrix.keys().any(|(_, remote)| matches!(remote, Remote::Node(_))) {
        return Ok(());
    }
    let nodes: Vec<&NodeName> = traffic.job.nodes().collect();
    let groups: Vec<_> = nodes.chunks(nodes.len().div_ceil(SHADED_NODES).max(1)).collect();
    let members =
        groups.iter().zip(0..).flat_map(|(group, at)| group.iter().map(move |node| (*node, at)));
    let group_of: HashMap<&NodeName, usize> = members.collect();
    let mut cells = vec![vec![0_u64; groups.len()]; groups.len()];
    for ((from, remote), flow) in matrix {
        if let Remote::Node(to) = remote
            && let Some((&from, &to)) = group_of.get(from).zip(group_of.get(to))
        {
            cells[from][to] = cells[from][to].saturating_add(flow.sent_bytes);
        }
    }
    let labels: Vec<String> = groups.iter().map(|&group| hostlist::compress(group)).collect();
    if nodes.len() > NUMBERED_NODES {
        return chart::shades(out, &labels, &cells);
    }
    let mut rows = vec![[&["FROM \\ TO".to_owned()], &labels[..]].concat()];
    for (label, sent) in labels.into_iter().zip(cells) {
        let cell = |bytes| if bytes == 0 { "-".to_owned() } else { size(bytes) };
        rows.push(std::iter::once(label).chain(sent.into_iter().map(cell)).collect());
    }
    chart::table(out, 1, &rows)
}

fn other_peers(out: &mut String, matrix: &Matrix) -> fmt::Result {
    let mut peers = BTreeMap::<&Remote, Flow>::new();
    for ((_, remote), &flow) in matrix.iter().filter(|((_, to), _)| !matches!(to, Remote::Node(_)))
    {
        let sum = peers.entry(remote).or_default();
        *sum = sum.plus(flow);
    }
    let mut peers: Vec<_> = peers.into_iter().collect();
    peers.sort_by_key(|&(_, flow)| weight(flow));
    let mut rows = vec![heading(&["OTHER PEER"])];
    rows.extend(peers.iter().take(LISTED).map(|(peer, flow)| row(&[&peer.to_string()], *flow)));
    if !peers.is_empty() {
        chart::table(out, 1, &rows)?;
    }
    more(out, peers.len().saturating_sub(LISTED), "peers")
}

fn remarks(out: &mut String, traffic: &JobTraffic) -> fmt::Result {
    let carried = |channel| traffic.total(channel).is_some_and(|flow| !flow.is_zero());
    if nodes(traffic).len() > 1 && carried(Channel::Loopback) && !carried(Channel::Network) {
        let remark = "All of it was loopback, which has no peers. So is traffic between nodes that\n\
                      share a machine, unless the job has a private network.";
        writeln!(out, "\n{remark}")?;
    }
    if traffic.parts.is_empty() {
        writeln!(out, "\nIt has run no step.")?;
    }
    let unmeasured = hostlist::compress(traffic.unmeasured());
    if !unmeasured.is_empty() {
        writeln!(out, "\nNot measured on {unmeasured}; `drover doctor` there says if it can be.")?;
    }
    for (failure, nodes) in traffic.failures() {
        let (nodes, failure) = (hostlist::compress(nodes), Escaped(failure.as_bytes()));
        writeln!(out, "\nA source failed on {nodes}: {failure}")?;
    }
    Ok(())
}
