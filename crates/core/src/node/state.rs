//! One node's record, with what is derived from the settings and from running jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use drover_model::{
    Adapter, Exclusive, Gpu, GpuCount, IndexSet, Job, JobId, Node, NodeShare, RunId, Settings,
    StateCode, Timestamp,
};

use super::lease::Grants;
use super::rosters::Rosters;
use crate::schedule::{GpuStock, Occupants, Offer, Stock, Uplink, stock_of};
use crate::switch::adapters_of;

pub struct NodeState {
    pub record: Node,
    pub responding: bool,
    /// Whether the agent has, on this connection, said all that happened while it was away.
    pub has_reported: bool,
    pub(super) grants: Grants,
    pub features: Vec<String>,
    pub weight: u32,
    pub partitions: Arc<[String]>,
    /// Or why it has none.
    pub adapters: Result<Vec<Adapter>, String>,
    pub gpus: Vec<Gpu>,
    pub gpu_kinds: Vec<GpuCount>,
    uplinks: Vec<Uplink>,
    pub tenants: BTreeMap<JobId, Tenant>,
    /// Runs that the agent still has though they were given up. It takes no work until they are gone.
    pub stale_runs: BTreeSet<RunId>,
    pub last_busy: Option<Timestamp>,
    busy_cpus: BTreeSet<u32>,
    /// Those of the suspended jobs.
    lent_cpus: BTreeMap<JobId, IndexSet>,
    busy_memory_mb: u64,
    /// These two follow from the tenants. Every pass of the scheduler reads them, of every node.
    busy_gpus: GpuStock,
    occupants: Occupants,
}

pub struct Tenant {
    uid: u32,
    exclusive: Option<Exclusive>,
    /// Empty while the job is suspended, which lends its CPUs to others.
    cpus: IndexSet,
    /// Kept while it is suspended, for its data is still in them.
    gpus: IndexSet,
}

impl NodeState {
    pub(super) fn new(record: Node, settings: &Settings, rosters: &mut Rosters) -> Self {
        let mut node = Self {
            record,
            responding: false,
            has_reported: false,
            grants: Grants::default(),
            features: Vec::new(),
            weight: 1,
            partitions: Arc::default(),
            adapters: Ok(Vec::new()),
            gpus: Vec::new(),
            gpu_kinds: Vec::new(),
            uplinks: Vec::new(),
            tenants: BTreeMap::new(),
            stale_runs: BTreeSet::new(),
            last_busy: None,
            busy_cpus: BTreeSet::new(),
            lent_cpus: BTreeMap::new(),
            busy_memory_mb: 0,
            busy_gpus: GpuStock::default(),
            occupants: Occupants::Nobody,
        };
        node.configure(settings, rosters);
        node
    }

    pub(super) fn configure(&mut self, settings: &Settings, rosters: &mut Rosters) {
        let name = &self.record.name;
        let groups = rosters.groups(name, settings);
        let mut configured: Vec<String> = Vec::new();
        for feature in groups.iter().flat_map(|group| &group.features) {
            if !configured.contains(feature) {
                configured.push(feature.clone());
            }
        }
        self.features = self.record.features.clone().unwrap_or(configured);
        self.weight =
            self.record.weight.or(groups.iter().rev().find_map(|group| group.weight)).unwrap_or(1);
        self.adapters = adapters_of(&self.record.facts.network, settings, &groups);
        let declared = groups.iter().rev().find_map(|group| group.gpus.as_deref());
        self.gpus = Gpu::offered(&self.record.facts.gpus, declared);
        self.gpu_kinds = Gpu::counts(&self.gpus);
        self.uplinks = Uplink::all_of(name, &settings.switch_tree);
        self.partitions = rosters.partitions(name, settings);
        self.sum_up_tenants();
    }

    pub fn takes_work(&self) -> bool {
        self.has_reported && self.record.outage.is_none() && self.stale_runs.is_empty()
    }

    pub fn allocated(&self) -> (u32, u64) {
        (self.busy_cpus.len() as u32, self.busy_memory_mb)
    }

    pub fn allocated_gpus(&self) -> IndexSet {
        self.tenants.values().flat_map(|tenant| tenant.gpus.iter()).collect()
    }

    /// Also for a job that is here already, when it is suspended or resumed.
    pub fn claim(&mut self, job: &Job, share: &NodeShare) {
        let cpus = if job.code() == StateCode::Suspended {
            self.lent_cpus.insert(job.id, share.cpus.clone());
            IndexSet::default()
        } else {
            self.lent_cpus.remove(&job.id);
            share.cpus.clone()
        };
        self.busy_cpus.extend(cpus.iter());
        let gpus = share.gpus.iter().map(|gpu| gpu.index).collect();
        let tenant =
            Tenant { uid: job.owner.uid, exclusive: job.spec.resources.exclusive, cpus, gpus };
        match self.tenants.insert(job.id, tenant) {
            Some(before) => self.free_cpus(&before.cpus),
            None => self.busy_memory_mb += share.memory_mb,
        }
        self.sum_up_tenants();
    }

    pub fn release(&mut self, job: JobId, share: &NodeShare, now: Timestamp) {
        if let Some(tenant) = self.tenants.remove(&job) {
            self.free_cpus(&tenant.cpus);
            self.lent_cpus.remove(&job);
            self.busy_memory_mb -= share.memory_mb;
            self.last_busy = Some(now);
            self.sum_up_tenants();
        }
    }

    fn sum_up_tenants(&mut self) {
        let gpus = self.tenants.values().flat_map(|tenant| tenant.gpus.iter());
        let kinds = gpus.filter_map(|index| Some(&self.gpus.get(index as usize)?.kind));
        self.busy_gpus = stock_of(&self.gpu_kinds, kinds);
        let running = self.tenants.values().filter(|tenant| !tenant.cpus.is_empty());
        self.occupants = running
            .fold(Occupants::Nobody, |others, tenant| others.with(tenant.uid, tenant.exclusive));
    }

    /// A job that was resumed may share a CPU with the job that borrowed it.
    fn free_cpus(&mut self, cpus: &IndexSet) {
        for cpu in cpus
            .iter()
            .filter(|&cpu| self.tenants.values().all(|tenant| !tenant.cpus.contains(cpu)))
        {
            self.busy_cpus.remove(&cpu);
        }
    }

    /// The node as it would be with no jobs.
    pub fn idle_offer(&self) -> Offer<'_> {
        let facts = &self.record.facts;
        let adapters = self.adapters.as_deref().unwrap_or_default();
        let whole = Stock {
            cores: facts.topology.cores(),
            memory_mb: facts.memory_mb,
            windows: Stock::windows_of(adapters),
            gpus: std::array::from_fn(|place| {
                self.gpu_kinds.get(place).map_or(0, |gpus| gpus.count as u8)
            }),
        };
        Offer {
            name: &self.record.name,
            facts,
            features: &self.features,
            weight: self.weight,
            partitions: &self.partitions,
            takes_work: self.takes_work(),
            whole,
            free: whole,
            occupants: Occupants::Nobody,
            adapters,
            gpu_kinds: &self.gpu_kinds,
            uplinks: &self.uplinks,
        }
    }

    /// With every window free: the switch counts those.
    pub fn offer(&self) -> Offer<'_> {
        let idle = self.idle_offer();
        let busy_cores =
            (self.busy_cpus.len() as u32).div_ceil(idle.facts.topology.threads_per_core);
        Offer {
            free: Stock {
                cores: idle.whole.cores.saturating_sub(busy_cores),
                memory_mb: idle.whole.memory_mb.saturating_sub(self.busy_memory_mb),
                gpus: std::array::from_fn(|place| {
                    idle.whole.gpus[place].saturating_sub(self.busy_gpus[place])
                }),
                ..idle.whole
            },
            occupants: self.occupants,
            ..idle
        }
    }

    pub(super) fn is_busy(&self, cpus: Range<u32>) -> bool {
        self.busy_cpus.range(cpus).next().is_some()
    }

    pub(super) fn is_lent(&self, cpu: u32) -> bool {
        self.lent_cpus.values().any(|cpus| cpus.contains(cpu))
    }
}
