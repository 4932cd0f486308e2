//! The cluster's figures as Prometheus reads them.
//!
//! They are worked out at each scrape. No label names a job, a user or a node, so the number of
//! series depends only on the number of partitions.

use std::collections::BTreeMap;
use std::fmt;

use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use drover_client::{Client, Error};
use drover_model::{NodeStatus, StateCode};
use drover_slurm::shared::{ACTIVE_STATES, EVERY_STATE, NodeState};
use drover_wire::call::{ClusterStatus, Reply, Request};
use drover_wire::statistics::{BUCKET_MICROS, Statistics, StatisticsRequest, Timing};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::nodes::state_name;
use super::{Bearer, Problem, Shared};

#[rustfmt::skip]
const NODE_STATES: [&str; 9] =
    ["idle", "mixed", "allocated", "completing", "reserved", "maint", "draining", "drained", "down"];

type Labels = Vec<(&'static str, String)>;
type Series = BTreeMap<Labels, f64>;
/// How much of something a node has, and how much of that jobs hold.
type Stock = fn(&NodeStatus) -> (f64, f64);

#[derive(Debug)]
struct Scrape {
    cluster: ClusterStatus,
    statistics: Box<Statistics>,
}

/// Prometheus metrics
///
/// No token is needed if the configuration says `public_metrics = true`.
#[utoipa::path(get, path = "/metrics", operation_id = "metrics", tag = "cluster", responses(
    (status = 200, description = "Prometheus's text format", body = String, content_type = "text/plain"),
    (status = "default", description = "Refused", body = Problem),
))]
pub async fn scrape(State(api): State<Shared>, headers: HeaderMap) -> Result<Response, Problem> {
    let is_public = api.terms.borrow().rest.public_metrics;
    let text = match is_public {
        true => api.for_stranger(gather).await?,
        false => Bearer::of(&api, &headers).await?.work(gather).await?,
    };
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response())
}

fn gather(client: &Client) -> Result<String, Problem> {
    let request = Request::Statistics(StatisticsRequest::SinceStart);
    let Reply::Statistics(statistics) = client.call(request)? else {
        return Err(Error::UnexpectedReply.into());
    };
    let (mut registry, mut text) = (Registry::with_prefix("drover"), String::new());
    registry.register_collector(Box::new(Scrape { cluster: client.cluster()?, statistics }));
    prometheus_text::encode(&mut text, &registry).map_err(Problem::internal)?;
    Ok(text)
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

fn one(value: u64) -> Series {
    Series::from([(Vec::new(), value as f64)])
}

/// Adds up the values that have the same label.
fn by<T: AsRef<str>>(label: &'static str, values: impl IntoIterator<Item = (T, f64)>) -> Series {
    let mut series = Series::new();
    for (name, value) in values {
        *series.entry(vec![(label, name.as_ref().to_lowercase())]).or_default() += value;
    }
    series
}

fn of_partition(partition: &str, state: &str) -> Labels {
    vec![("partition", partition.to_owned()), ("state", state.to_lowercase())]
}

fn uses<'a>(nodes: impl Iterator<Item = &'a NodeStatus>, stock: Stock) -> [(&'static str, f64); 3] {
    let (mut allocated, mut idle, mut unavailable) = (0.0, 0.0, 0.0);
    for node in nodes {
        let (total, held) = stock(node);
        let takes_work = node.responding && !NodeState::of(node).is_out();
        allocated += held;
        *if takes_work { &mut idle } else { &mut unavailable } += (total - held).max(0.0);
    }
    [("allocated", allocated), ("idle", idle), ("unavailable", unavailable)]
}

fn cpus(node: &NodeStatus) -> (f64, f64) {
    (node.node.facts.topology.cpus().into(), node.allocated_cpus.into())
}

fn gpus(node: &NodeStatus) -> (f64, f64) {
    (node.gpus.len() as f64, node.allocated_gpus.len().into())
}

fn memory(node: &NodeStatus) -> (f64, f64) {
    let bytes = |megabytes| megabytes as f64 * f64::from(1 << 20);
    (bytes(node.node.facts.memory_mb), bytes(node.allocated_memory_mb))
}

impl Scrape {
    fn partitions(&self) -> impl Iterator<Item = &String> {
        self.cluster.settings.partitions.iter().map(|partition| &partition.name)
    }

    /// An empty queue is a zero, which an alert can tell from a missing series.
    fn jobs(&self) -> Series {
        let mut series = Series::new();
        for name in self.partitions() {
            series.extend(ACTIVE_STATES.iter().map(|code| (of_partition(name, code.name()), 0.0)));
        }
        for (name, state, jobs) in &self.statistics.queues {
            series.insert(of_partition(name, state.name()), *jobs as f64);
        }
        series
    }

    fn partition_cpus(&self) -> Series {
        let of_one = |name: &String| {
            let members = self.cluster.nodes.iter().filter(|node| node.partitions.contains(name));
            uses(members, cpus).map(|(state, count)| (of_partition(name, state), count))
        };
        self.partitions().flat_map(of_one).collect()
    }

    #[rustfmt::skip]
    fn families(&self) -> Vec<(&'static str, MetricType, &'static str, Series)> {
        let (nodes, tally) = (&self.cluster.nodes, &self.statistics.tally);
        let states = nodes.iter().map(|node| (state_name(node), 1.0));
        let states = states.chain(NODE_STATES.map(|name| (name.to_owned(), 0.0)));
        let silent = nodes.iter().filter(|node| !node.responding).count() as u64;
        let ended = |&code: &StateCode| (code.name(), tally.ended_as(&[code]) as f64);
        let ended = EVERY_STATE.iter().filter(|code| !ACTIVE_STATES.contains(code)).map(ended);
        let saves = [("saved", tally.saves as f64), ("failed", tally.failed_saves as f64)];
        let calls = || tally.calls.values();
        vec![
            ("jobs", Gauge, "Unfinished jobs. An array's tasks count one each.", self.jobs()),
            ("nodes", Gauge, "Nodes in each state.", by("state", states)),
            ("nodes_not_responding", Gauge, "Nodes whose agent is not connected.", one(silent)),
            ("cpus", Gauge, "CPUs of all nodes.", by("state", uses(nodes.iter(), cpus))),
            ("gpus", Gauge, "GPUs of all nodes.", by("state", uses(nodes.iter(), gpus))),
            ("memory_bytes", Gauge, "Memory of all nodes.", by("state", uses(nodes.iter(), memory))),
            ("partition_cpus", Gauge, "CPUs of each partition's nodes.", self.partition_cpus()),
            ("jobs_submitted", Counter, "Jobs. An array's tasks count one each.", one(tally.submitted)),
            ("jobs_started", Counter, "Attempts that were given nodes.", one(tally.started)),
            ("jobs_backfilled", Counter, "Starts ahead of a job that waits.", one(tally.backfilled)),
            ("jobs_ended", Counter, "Attempts that have ended.", by("state", ended)),
            ("checkpoints", Counter, "Saves of jobs.", by("result", saves)),
            ("calls", Counter, "Calls of commands and of the REST API.", by("kind", calls().map(|(kind, cost)| (kind, cost.count as f64)))),
            ("call_seconds", Counter, "The controller's time on them.", by("kind", calls().map(|(kind, cost)| (kind, seconds(cost.micros))))),
            ("controller_start_time_seconds", Gauge, "When the counting began.", one(tally.since.seconds().unsigned_abs())),
            ("build_info", Gauge, "The controller's release.", by("version", [(&self.cluster.controller.version, 1.0)])),
        ]
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, kind, help, series) in self.families() {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in &series {
                let mut sample = family.encode_family(labels)?;
                match kind {
                    Counter => sample.encode_counter::<NoLabelSet, f64, f64>(value, None)?,
                    _ => sample.encode_gauge(value)?,
                }
            }
        }
        let tally = &self.statistics.tally;
        for (name, help, Timing { total, buckets, .. }) in [
            ("job_wait_seconds", "From a job's being eligible to its start.", &tally.waits),
            ("scheduler_cycle_seconds", "The scheduler's turns.", &tally.cycles),
            ("store_commit_seconds", "Commits that change a job, step or node.", &tally.commits),
        ] {
            let bounds = BUCKET_MICROS.map(seconds).into_iter().chain([f64::INFINITY]);
            let buckets: Vec<(f64, u64)> = bounds.zip(*buckets).collect();
            let mut family = encoder.encode_descriptor(name, help, None, Histogram)?;
            let sum = seconds(total.micros);
            family.encode_histogram::<NoLabelSet>(sum, total.count, &buckets, None)?;
        }
        Ok(())
    }
}
