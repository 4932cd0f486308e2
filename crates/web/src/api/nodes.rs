//! The nodes, and the cluster as a whole.

use axum::extract::Query;
use axum::response::Response;
use drover_client::Client;
use drover_model::{NodeName, NodeStatus, Timestamp};
use drover_slurm::shared::NodeState;
use drover_wire::call::ClusterStatus;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::jobs::text;
use super::listing::page_length;
use super::{Bearer, Problem};

#[derive(Serialize, ToSchema)]
pub struct Node {
    name: String,
    /// As `sinfo` names it: `idle`, `mixed`, `allocated`, `completing`, `reserved`, `maint`,
    /// `draining`, `drained` or `down`.
    state: String,
    /// Whether its agent is connected.
    responding: bool,
    /// Why it is drained or down.
    reason: Option<String>,
    partitions: Vec<String>,
    features: Vec<String>,
    cpus: u32,
    allocated_cpus: u32,
    memory_mb: u64,
    allocated_memory_mb: u64,
    gpus: usize,
    allocated_gpus: u32,
    /// The five-minute load average.
    load: Option<f64>,
}

/// In order of name.
#[derive(Serialize, ToSchema)]
pub struct NodePage {
    nodes: Vec<Node>,
    /// Null on the last page.
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The most nodes in a page: 1000, and at most 10000.
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Cluster {
    name: String,
    version: String,
    /// By the controller's clock.
    now: i64,
    /// Whose token this is.
    user: String,
    partitions: Vec<String>,
    /// An array's tasks count one each.
    pending_jobs: u64,
    /// Those that hold nodes.
    running_jobs: u64,
    next_job_id: u64,
}

pub fn state_name(node: &NodeStatus) -> String {
    let [long, _] = NodeState::of(node).names();
    long.trim_end_matches(['*', '$']).to_owned()
}

impl From<NodeStatus> for Node {
    fn from(status: NodeStatus) -> Self {
        Self {
            name: status.node.name.to_string(),
            state: state_name(&status),
            responding: status.responding,
            reason: status.node.outage.as_ref().map(|outage| text(&outage.reason)),
            cpus: status.node.facts.topology.cpus(),
            allocated_cpus: status.allocated_cpus,
            memory_mb: status.node.facts.memory_mb,
            allocated_memory_mb: status.allocated_memory_mb,
            gpus: status.gpus.len(),
            allocated_gpus: status.allocated_gpus.len(),
            load: status.load.map(|load| f64::from(load.cpu_load) / 100.0),
            partitions: status.partitions,
            features: status.features,
        }
    }
}

impl Paging {
    fn page(self, client: &Client) -> Result<NodePage, Problem> {
        let (length, after) = (page_length(self.limit)?, self.after.map(NodeName::from));
        let all = client.cluster()?.nodes.into_iter();
        let mut rest = all.skip_while(|status| Some(&status.node.name) <= after.as_ref());
        let nodes: Vec<Node> = rest.by_ref().take(length).map(Node::from).collect();
        let next = rest.next().and(nodes.last()).map(|last| last.name.clone());
        Ok(NodePage { nodes, next })
    }
}

impl Cluster {
    fn new(ClusterStatus { settings, controller, .. }: ClusterStatus, user: String) -> Self {
        Self {
            name: settings.cluster_name,
            version: controller.version,
            now: Timestamp::from(std::time::SystemTime::now()).seconds(),
            user,
            partitions: settings.partitions.into_iter().map(|own| own.name).collect(),
            pending_jobs: controller.pending_jobs,
            running_jobs: controller.running_jobs,
            next_job_id: controller.next_job.0,
        }
    }
}

/// List the nodes
#[utoipa::path(get, path = "/v1/nodes", operation_id = "list_nodes", tag = "cluster", params(Paging), responses(
    (status = 200, description = "A page of nodes", body = NodePage),
    (status = "default", description = "Refused", body = Problem),
))]
pub async fn list(bearer: Bearer, Query(paging): Query<Paging>) -> Result<Response, Problem> {
    bearer.answer(|client| paging.page(client)).await
}

/// Describe the cluster
#[utoipa::path(get, path = "/v1/cluster", operation_id = "get_cluster", tag = "cluster", responses(
    (status = 200, description = "The cluster", body = Cluster),
    (status = "default", description = "Refused", body = Problem),
))]
pub async fn cluster(bearer: Bearer) -> Result<Response, Problem> {
    let user = bearer.account.user.name.clone();
    bearer.answer(|client| Ok(Cluster::new(client.cluster()?, user))).await
}
