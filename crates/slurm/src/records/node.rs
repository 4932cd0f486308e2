//! The fields of a group of nodes: a row of `sinfo`, or one node in `scontrol show node`.

use std::collections::HashSet;
use std::rc::Rc;

use drover_model::{NodeStatus, Outage, Partition};

use super::node_state::NodeState;
use super::tres::Tres;
use super::{gres, partition};
use crate::output::json::Key::{Count, List, Number, Text};
use crate::output::{Field, Table, Value as V};

/// Nodes that agree in every field shown, but for those that count nodes or give a range.
#[derive(Clone)]
pub struct Group {
    pub partition: Rc<Partition>,
    /// The partition's place in the configuration.
    pub position: usize,
    /// In name order.
    pub nodes: Vec<Rc<NodeStatus>>,
}

/// Allocated, idle, other and total.
pub type Census = [u64; 4];

impl Group {
    pub fn state(&self) -> Option<NodeState> {
        self.nodes.first().map(|node| NodeState::of(node))
    }

    pub fn outage(&self) -> Option<&Outage> {
        self.nodes.first()?.node.outage.as_ref()
    }

    pub fn node_census(&self) -> Census {
        self.census(|_, state| (state.is_busy().into(), 1))
    }

    pub fn cpu_census(&self) -> Census {
        self.census(|node, _| (node.allocated_cpus.into(), node.node.facts.topology.cpus().into()))
    }

    fn census(&self, used_and_total: fn(&NodeStatus, NodeState) -> (u64, u64)) -> Census {
        self.nodes.iter().fold([0; 4], |[allocated, idle, other, all], node| {
            let state = NodeState::of(node);
            let (used, total) = used_and_total(node, state);
            let free = total.saturating_sub(used);
            let (idle, other) =
                if state.is_out() { (idle, other + free) } else { (idle + free, other) };
            [allocated + used, idle, other, all + total]
        })
    }

    /// The least and the most among the nodes that have the quantity.
    pub fn range(&self, quantity: Quantity) -> Option<(u64, u64)> {
        let amounts = || self.nodes.iter().filter_map(|node| quantity(node));
        amounts().min().zip(amounts().max())
    }

    pub fn configured(&self) -> Tres {
        let sizes = self
            .nodes
            .iter()
            .map(|node| (node.node.facts.topology.cpus(), node.node.facts.memory_mb));
        Tres::sum(sizes, true)
            .with_gpus(self.nodes.iter().flat_map(|node| &node.gpus).map(|gpu| &gpu.kind))
    }

    /// `4`, or `4+` if some have more.
    fn at_least(&self, quantity: Quantity) -> V<'static> {
        match self.range(quantity).unwrap_or_default() {
            (least, most) if least == most => V::number(least),
            (least, _) => V::Ranked(least.into(), format!("{least}+").into()),
        }
    }

    /// `4`, or `4-9`.
    fn span(&self, quantity: Quantity, text: fn(u64) -> String) -> V<'static> {
        match self.range(quantity) {
            None => V::NOT_APPLICABLE,
            Some((least, most)) if least == most => V::Ranked(least.into(), text(least).into()),
            Some((least, most)) => {
                V::Ranked(least.into(), format!("{}-{}", text(least), text(most)).into())
            }
        }
    }

    fn of_first<'a>(&'a self, absent: &'static str, read: fn(&'a NodeStatus) -> V<'a>) -> V<'a> {
        self.nodes.first().map_or(V::Absent(absent), |node| read(node))
    }

    fn state_text(&self, text: fn(NodeState) -> String) -> V<'static> {
        self.state().map_or(V::Ranked(-1, "n/a".into()), |state| {
            V::Ranked(state.rank(), text(state).into())
        })
    }

    /// Several nodes may share a machine.
    pub fn host_names(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        self.nodes
            .iter()
            .map(|node| node.node.facts.host.as_str())
            .filter(|&host| seen.insert(host))
            .collect()
    }

    fn outage_author(&self) -> V<'_> {
        self.outage().map_or(V::Absent("Unknown"), |outage| {
            V::word(outage.by.as_deref().unwrap_or("drover"))
        })
    }
}

pub type Quantity = fn(&NodeStatus) -> Option<u64>;

pub const CPUS: Quantity = |node| Some(node.node.facts.topology.cpus().into());
pub const SOCKETS: Quantity = |node| Some(node.node.facts.topology.sockets.into());
pub const CORES: Quantity = |node| Some(node.node.facts.topology.cores_per_socket.into());
pub const THREADS: Quantity = |node| Some(node.node.facts.topology.threads_per_core.into());
pub const MEMORY: Quantity = |node| Some(node.node.facts.memory_mb);
pub const DISK: Quantity = |node| Some(node.node.facts.tmp_disk_mb);
pub const WEIGHT: Quantity = |node| Some(node.weight.into());
pub const LOAD: Quantity = |node| Some(node.load.as_ref()?.cpu_load.into());
pub const FREE_MEMORY: Quantity = |node| Some(node.load.as_ref()?.free_memory_mb);

fn slashed(counts: &[u64]) -> V<'static> {
    let texts: Vec<String> = counts.iter().map(u64::to_string).collect();
    V::Ranked(counts.first().copied().unwrap_or(0).into(), texts.join("/").into())
}

type F = Field<Group>;

pub const SINFO: Table<Group> =
    Table { subject: "node", sections: &[partition::FIELDS, SHARED, RANGES, COUNTS] };
pub const NODES: Table<Group> =
    Table { subject: "node", sections: &[COUNTS, SHARED, RANGES, DETAIL] };

/// Nodes that differ in one of these get rows of their own.
#[rustfmt::skip]
pub const SHARED: &[F] = &[
    F::new("StateCompact", "STATE", |group, _| group.state_text(|state| { let [_, short] = state.names(); short })).letter('t'),
    F::new("StateLong", "STATE", |group, _| group.state_text(|state| { let [long, _] = state.names(); long })).letter('T'),
    F::new("StateComplete", "STATECOMPLETE", |group, _| group.state_text(|state| state.with_flags().to_lowercase())),
    F::new("NodeHost", "HOSTNAMES", |group, _| V::Hosts(drover_model::hostlist::compress(group.host_names()))).letter('n').json(Text("hostname")),
    F::new("NodeAddr", "NODE_ADDR", |group, _| V::Hosts(drover_model::hostlist::compress(group.host_names()))).letter('o').json(Text("address")),
    F::new("AllocMem", "ALLOCMEM", |group, _| group.of_first("0", |node| V::number(node.allocated_memory_mb))).json(Count("alloc_memory")),
    F::new("Features", "AVAIL_FEATURES", |group, _| group.of_first("(null)", |node| V::list(&node.features))).letter('f').json(List("features")),
    F::new("features_act", "ACTIVE_FEATURES", |group, _| group.of_first("(null)", |node| V::list(&node.features))).letter('b').json(List("active_features")),
    F::new("Comment", "COMMENT", |group, _| group.of_first("(null)", |node| V::label(&node.node.comment))).json(Text("comment")),
    F::new("Reason", "REASON", |group, _| group.outage().map_or(V::Absent("none"), |outage| V::text(&outage.reason))).letter('E').json(Text("reason")),
    F::new("TimeStamp", "TIMESTAMP", |group, _| V::time_or(group.outage().map(|outage| outage.since), "Unknown")).letter('H').json(Number("reason_changed_at")),
    F::new("User", "USER", |group, _| group.outage_author()).letter('u').json(Text("reason_set_by_user")),
    F::new("UserLong", "USER", |group, _| {
        let user = group.outage().and_then(|outage| uzers::get_user_by_name(outage.by.as_ref()?));
        user.map_or(group.outage_author(), |user| V::word(format!("{}({})", user.name().display(), user.uid())))
    }).letter('U'),
    F::new("Version", "VERSION", |group, _| group.of_first("N/A", |_| V::word(crate::SLURM_VERSION))).letter('v').json(Text("version")),
    F::new("Cluster", "CLUSTER", |_, _| V::NOT_APPLICABLE).letter('V').json(Text("cluster_name")),
    F::new("Extra", "EXTRA", |_, _| V::NULL).json(Text("extra")),
    F::new("Gres", "GRES", |group, _| group.of_first("(null)", gres::offered)).letter('G').json(Text("gres")),
    F::new("GresUsed", "GRES_USED", |group, _| group.of_first("(null)", gres::used)).json(Text("gres_used")),
    F::new("Port", "PORT", |_, _| V::Number(0)).json(Count("port")),
    F::new("Reservation", "RESERVATION", |group, _| group.of_first("", |node| V::expression(&node.reservation).or(""))).letter('i').json(Text("reservation")),
];

/// These part nodes only under `--exact`.
#[rustfmt::skip]
pub const RANGES: &[F] = &[
    F::new("CPUs", "CPUS", |group, _| group.at_least(CPUS)).letter('c').json(Count("cpus")),
    F::new("Sockets", "SOCKETS", |group, _| group.at_least(SOCKETS)).letter('X').json(Count("sockets")),
    F::new("Cores", "CORES", |group, _| group.at_least(CORES)).letter('Y').json(Count("cores")),
    F::new("Threads", "THREADS", |group, _| group.at_least(THREADS)).letter('Z').json(Count("threads")),
    F::new("SocketCoreThread", "S:C:T", |group, c| V::word([SOCKETS, CORES, THREADS].map(|part| group.at_least(part).to_text(c)).join(":"))).letter('z'),
    F::new("Memory", "MEMORY", |group, _| group.at_least(MEMORY)).letter('m').json(Count("real_memory")),
    F::new("Disk", "TMP_DISK", |group, _| group.at_least(DISK)).letter('d').json(Count("temporary_disk")),
    F::new("Weight", "WEIGHT", |group, _| group.at_least(WEIGHT)).letter('w').json(Count("weight")),
    F::new("FreeMem", "FREE_MEM", |group, _| group.span(FREE_MEMORY, |free| free.to_string())).letter('e').json(Number("free_mem")),
    F::new("CPUsLoad", "CPU_LOAD", |group, _| group.span(LOAD, |load| format!("{}.{:02}", load / 100, load % 100))).letter('O').json(Count("cpu_load")),
];

#[rustfmt::skip]
const COUNTS: &[F] = &[
    F::new("NodeList", "NODELIST", |group, _| V::hosts(group.nodes.iter().map(|node| &node.node.name))).letter('N').json(Text("name")),
    F::new("#P", "PARTITION_ORDER", |group, _| V::number(group.position)),
    F::new("Nodes", "NODES", |group, _| V::number(group.nodes.len())).letter('D'),
    F::new("NodeAI", "NODES(A/I)", |group, _| slashed(&group.node_census()[..2])).letter('A'),
    F::new("NodeAIOT", "NODES(A/I/O/T)", |group, _| slashed(&group.node_census())).letter('F'),
    F::new("CPUsState", "CPUS(A/I/O/T)", |group, _| slashed(&group.cpu_census())).letter('C'),
];

/// What `scontrol` adds about a single node.
#[rustfmt::skip]
const DETAIL: &[F] = &[
    F::new("State", "", |group, _| group.state_text(NodeState::with_flags)).json(List("state")),
    F::new("Arch", "", |group, _| group.of_first("", |node| V::word(&node.node.facts.architecture))).json(Text("architecture")),
    F::new("OS", "", |group, _| group.of_first("", |node| V::word(&node.node.facts.kernel))).json(Text("operating_system")),
    F::new("CPUAlloc", "", |group, _| V::number(group.cpu_census()[0])).json(Count("alloc_cpus")),
    F::new("CPUEfctv", "", |group, _| group.at_least(CPUS)).json(Count("effective_cpus")),
    F::new("NUMA", "", |group, _| group.of_first("", |node| {
        let describe = |numa: &drover_model::NumaNode| format!("{}:{}:{}M", numa.id, numa.cpus.ranges(), numa.memory_mb);
        V::Word(node.node.facts.numa.iter().map(describe).collect::<Vec<_>>().join(";").into())
    })),
    F::new("Boards", "", |_, _| V::Number(1)).json(Count("boards")),
    F::new("Partitions", "", |group, _| group.of_first("", |node| V::list(&node.partitions))).json(List("partitions")),
    F::new("BootTime", "", |group, _| group.of_first("", |node| V::Time(node.node.facts.booted))).json(Number("boot_time")),
    F::new("SlurmdStartTime", "", |group, _| group.of_first("", |node| V::Time(node.node.facts.agent_started))).json(Number("slurmd_start_time")),
    F::new("LastBusyTime", "", |group, _| group.of_first("", |node| V::Time(node.last_busy.unwrap_or(node.node.facts.agent_started)))).json(Number("last_busy")),
    F::new("CfgTRES", "", |group, c| Tres { nodes: 0, ..group.configured() }.text(c)).json(Text("tres")),
    F::new("AllocTRES", "", |group, c| {
        let used = Tres::sum(group.nodes.iter().map(|node| (node.allocated_cpus, node.allocated_memory_mb)), false);
        let gpus = group.nodes.iter().flat_map(|node| node.allocated_gpus.iter().filter_map(|index| node.gpus.get(index as usize)));
        Tres { nodes: 0, ..used }.with_gpus(gpus.map(|gpu| &gpu.kind)).text(c)
    }).json(Text("tres_used")),
    F::json_only(Count("alloc_idle_cpus"), |group, _| V::number(group.cpu_census()[1])),
    F::json_only(Text("drover"), |group, _| group.of_first("", |node| {
        let facts = &node.node.facts;
        V::Tree(serde_json::json!({
            "version": facts.version,
            "agent_pid": facts.agent_pid,
            "proctrack": facts.proctrack,
            "enforces_memory": facts.enforces_memory,
        }))
    })),
];
