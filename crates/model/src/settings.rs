//! A cluster's configuration, once read and checked.

use minicbor::{CborLen, Decode, Encode};

use crate::{Bytes, NodeName, TimeLimit};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Settings {
    #[n(0)]
    pub cluster_name: String,
    /// At least one, and exactly one of them the default.
    #[n(1)]
    pub partitions: Vec<Partition>,
    #[n(2)]
    pub node_groups: Vec<NodeGroup>,
    /// What a job that names no memory gets. None gives each CPU its even share of the node.
    #[n(3)]
    pub default_memory_per_cpu_mb: Option<u64>,
    /// Seconds from SIGTERM to SIGKILL when a job or step is ended.
    #[n(4)]
    pub kill_wait: u32,
    /// Seconds after SIGKILL until a process counts as unkillable and its node is drained.
    #[n(5)]
    pub unkillable_wait: u32,
    /// Seconds for which a finished job stays in `squeue` and can be requeued.
    #[n(6)]
    pub min_job_age: u32,
    /// None looks for `mail` in `/usr/bin` and `/bin`.
    #[n(7)]
    pub mail_program: Option<Bytes>,
    /// Uids that administer the cluster, beside root and the user who runs the controller.
    #[n(8)]
    pub administrators: Vec<u32>,
    /// Seconds for which a node may run requeueable jobs without hearing from the controller.
    #[n(9)]
    pub lease: u32,
    #[n(10)]
    pub scripts: SiteScripts,
    /// Seconds for which a node's certificate is valid.
    #[n(11)]
    pub certificate_lifetime: u32,
    #[n(12)]
    pub traffic: crate::TrafficSettings,
    /// Where CRIU's images go: shared by the nodes, and not writable by users.
    #[n(13)]
    pub checkpoint_dir: Option<Bytes>,
    #[n(14)]
    pub network: crate::NetworkSettings,
    #[n(15)]
    pub switch_tree: crate::SwitchTree,
    #[n(16)]
    pub licences: Vec<crate::Licence>,
    #[n(17)]
    pub priority: crate::PrioritySettings,
    #[n(18)]
    pub scheduling: crate::SchedulingSettings,
    /// Seconds for which a finished job stays in the store. None is for ever.
    #[n(19)]
    pub keep_history: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Partition {
    #[n(0)]
    pub name: String,
    /// None means every node. Replies to commands always list the names.
    #[n(1)]
    pub nodes: Option<Vec<NodeName>>,
    #[n(2)]
    pub is_default: bool,
    #[n(3)]
    pub state: PartitionState,
    #[n(4)]
    pub max_time: TimeLimit,
    /// None means `max_time`.
    #[n(5)]
    pub default_time: Option<TimeLimit>,
    #[n(6)]
    pub max_nodes: Option<u32>,
    #[n(7)]
    pub default_memory_per_cpu_mb: Option<u64>,
    /// For a job that names none.
    #[n(8)]
    pub network: Option<crate::NetworkRequest>,
    /// Over the highest of any partition, it is its jobs' part of the points for a partition.
    #[n(9)]
    pub priority_factor: u32,
    /// The QOS whose limits bind all of its jobs.
    #[n(10)]
    pub qos: Option<String>,
    #[n(11)]
    pub preemption: crate::PartitionPreemption,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum PartitionState {
    #[default]
    #[n(0)]
    Up,
    /// Takes jobs but starts none.
    #[n(1)]
    Down,
    /// Starts the jobs it has but takes no more.
    #[n(2)]
    Drain,
    #[n(3)]
    Inactive,
}

/// Properties that the configuration gives some nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct NodeGroup {
    #[n(0)]
    pub nodes: Vec<NodeName>,
    #[n(1)]
    pub features: Vec<String>,
    /// Nodes of lower weight are used first.
    #[n(2)]
    pub weight: Option<u32>,
    /// These two replace the cluster's, where they are given.
    #[n(3)]
    pub adapters: Vec<String>,
    #[n(4)]
    pub windows: Option<u32>,
    /// None leaves them to be found.
    #[n(5)]
    pub gpus: Option<Vec<crate::Gpu>>,
}

impl Partition {
    /// All nodes, with no limits.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            nodes: None,
            is_default: false,
            preemption: crate::PartitionPreemption::default(),
            state: PartitionState::Up,
            max_time: TimeLimit::Unlimited,
            default_time: None,
            max_nodes: None,
            priority_factor: 1,
            qos: None,
            network: None,
            default_memory_per_cpu_mb: None,
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_name: "drover".to_owned(),
            partitions: vec![Partition { is_default: true, ..Partition::named("main") }],
            node_groups: Vec::new(),
            default_memory_per_cpu_mb: None,
            kill_wait: 30,
            scheduling: crate::SchedulingSettings::default(),
            unkillable_wait: 60,
            min_job_age: 300,
            keep_history: None,
            mail_program: None,
            administrators: Vec::new(),
            certificate_lifetime: 90 * 24 * 3600,
            lease: 300,
            priority: crate::PrioritySettings::default(),
            licences: Vec::new(),
            network: crate::NetworkSettings::default(),
            checkpoint_dir: None,
            switch_tree: crate::SwitchTree::default(),
            scripts: SiteScripts::default(),
            traffic: crate::TrafficSettings::default(),
        }
    }
}

/// Programs that each agent runs as its own user. One that fails drains the node.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct SiteScripts {
    /// Before a job's first step on the node.
    #[n(0)]
    pub prolog: Option<Bytes>,
    /// On each of a job's nodes, once its processes there are gone.
    #[n(1)]
    pub epilog: Option<Bytes>,
    /// Seconds after which a prolog or epilog is killed and counts as failed.
    #[n(2)]
    pub timeout: u32,
    /// When the agent starts, before it takes work, and then at intervals.
    #[n(3)]
    pub health_check: Option<Bytes>,
    #[n(4)]
    pub health_check_interval: u32,
}

impl Default for SiteScripts {
    fn default() -> Self {
        Self {
            prolog: None,
            epilog: None,
            timeout: 600,
            health_check: None,
            health_check_interval: 300,
        }
    }
}
