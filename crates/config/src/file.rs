//! The file's keys, and the checks that take more than one value.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use drover_model::{
    NetworkSettings, NodeGroup, NodeName, Partition, PartitionPreemption, PreemptMode, Settings,
    SiteScripts, SwitchTree, TimeLimit, hostlist, limits,
};
use serde::Deserialize;
use toml::Spanned;

use crate::gpus::{self, ForEachGpu};
use crate::keys::table;
use crate::switches::{self, SwitchEntry};
use crate::values::{
    Adapters, Address, Count, Directory, Features, Gpus, Hostlist, Lifetime, Limit, Megabytes,
    Name, Network, Period, Port, Preempting, Program, State, Tier, TunnelPort, Uid, Wait, Weight,
    Windows,
};
use crate::{Host, Mistake};

table! {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    pub struct File {
        /// The cluster's name, as in `SLURM_CLUSTER_NAME`. Default: `"drover"`.
        name: Option<Name>,
        /// Size for a job that names no memory. Default: 500 MB with `drover up --nodes`; otherwise
        /// each CPU's share of the node.
        default_memory_per_cpu: Option<Megabytes>,
        /// Wait from SIGTERM to SIGKILL when a job or step is ended. Default: `"30s"`.
        kill_wait: Option<Wait>,
        /// Wait after SIGKILL until a surviving process drains its node. Default: `"60s"`.
        unkillable_wait: Option<Wait>,
        /// Wait until a finished job leaves `squeue -t all`; `sacct` keeps it. Default: `"5m"`.
        min_job_age: Option<Wait>,
        /// Absolute path, run as `PROGRAM -s SUBJECT RECIPIENT` for `--mail-type`. Default: `mail`
        /// in /usr/bin or /bin.
        mail_program: Option<Program>,
        /// Up to 8 interfaces with IPv4 addresses, for [private networks](../networks.md). Those at
        /// the same place in each node's list must reach each other. Default: the one that reaches
        /// the controller; `lo` with `drover up`.
        adapters: Option<Adapters>,
        /// Windows on each adapter, from 0 to 4096. Default: `128`.
        windows: Option<Windows>,
        /// The UDP port of private networks' tunnels. Each node of `drover up` has its own instead,
        /// from 61000 up. Default: `297`.
        network_port: Option<TunnelPort>,
        /// Wait for which a node runs requeueable jobs [without hearing from the
        /// controller](../nodes.md#lost-nodes). Default: `"5m"`.
        lease: Option<Period>,
        /// How many of each [licence](../reservations.md#licences) the cluster has, as in
        /// `"matlab:10,ansys:4"`. `licenses` is the same.
        #[serde(alias = "licenses")]
        licences: Option<crate::licences::Licences>,
        /// The PostgreSQL database that holds the queue and its history, as a `postgres://` URL.
        /// Default: SQLite, in a file on the controller's host.
        store: Option<Spanned<crate::values::Store>>,
    /// How long a job that has ended stays in `sacct`, such as `"365d"`. Default: `"forever"`.
    keep_history: Option<crate::values::Retention>,
        /// Where CRIU's [checkpoints](../checkpoints.md#what-is-kept) go: shared by every node, and
        /// not writable by users. Default: `checkpoints` in the directory of `drover up`; otherwise
        /// none, and `--checkpoint` is refused.
        checkpoint_dir: Option<Directory>,
        /// Absolute path of a [script](../nodes.md#site-scripts) that a node runs before a job's
        /// first step there.
        prolog: Option<Program>,
        /// Absolute path of a script that a node runs once a job's processes there are gone.
        epilog: Option<Program>,
        /// Wait until a prolog or epilog is killed and counts as failed. Default: `"10m"`.
        script_timeout: Option<Period>,
        /// Absolute path of a script that a node runs before it takes work, and then at intervals.
        health_check: Option<Program>,
        /// Wait between health checks. Default: `"5m"`.
        health_check_interval: Option<Period>,
        /// Hosts only: the controller's name or IP address, with or without `:PORT`. Default:
        /// 127.0.0.1:7407; on a node, what its token said.
        controller: Option<Spanned<Address>>,
        /// Hosts only: for the store, or a node's credential and spool. Each host needs its own.
        /// Default: `"/var/lib/drover"`.
        state_dir: Option<Spanned<Directory>>,
        /// Hosts only: for the socket for commands. Default: `"/run/drover"`.
        run_dir: Option<Spanned<Directory>>,
        /// CRIU's path, for [checkpoints](../checkpoint-images.md). Each agent reads its own when
        /// it starts. Default: found on `PATH`.
        criu: Option<Program>,
        /// Hosts only: where a compute node listens; 0 takes any free port. Default: `7408`.
        agent_port: Option<Spanned<Port>>,
        /// Hosts only: how many CPUs this node offers to jobs. Default: detected.
        agent_cpus: Option<Spanned<Count>>,
        /// Hosts only: the size of the memory that this node offers to jobs. Default: detected.
        agent_memory: Option<Spanned<Megabytes>>,
        /// Hosts only: wait until a node's new certificate expires. Default: `"90d"`.
        certificate_lifetime: Option<Spanned<Lifetime>>,
        /// Names or uids that administer the cluster, beside root and its owner. Default: `[]`.
        #[serde(default)]
        administrators: Vec<Uid>,
        /// One for each partition. With none, every node is in the partition `main`, which has no
        /// limits.
        #[serde(default)]
        partition: Vec<PartitionEntry>,
        /// Agents report their own CPUs, memory and GPUs. These tables add to that, and a node may
        /// be in several.
        #[serde(default)]
        nodes: Vec<NodesEntry>,
        /// One for each [switch](../topology.md) of the network's tree.
        #[serde(default)]
        switch: Vec<SwitchEntry>,
        /// The longest that a job waits for its `--switches`. Default: `"5m"`.
        max_switch_wait: Option<Wait>,
        /// What [counts jobs' traffic](../traffic.md#sources).
        #[serde(default)]
        traffic: crate::traffic::TrafficTable,
        /// How the queue is [backfilled](../scheduling.md#backfill).
        #[serde(default)]
        scheduling: crate::scheduling::SchedulingTable,
        /// A job's [priority](../accounts.md#priority) is the sum of five factors from 0 to 1, each
        /// times its weight.
        #[serde(default)]
        priority: crate::priority::PriorityTable,
        /// Turns on the [REST API, the page](../rest.md) and the [metrics](../monitoring.md).
        rest: Option<crate::Rest>,
    }
}

table! {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a [[partition]] table, with double brackets")]
    struct PartitionEntry {
        /// Required.
        name: Spanned<Name>,
        /// Its nodes; partitions may overlap. Default: every node.
        nodes: Option<Spanned<Hostlist>>,
        /// With `true`, it takes the jobs that name no partition. Default: the first partition
        /// does.
        default: Option<Spanned<bool>>,
        /// `up`; `down` starts no jobs; `drain` takes no jobs; `inactive` does neither. Default:
        /// `"up"`.
        state: Option<State>,
        /// The longest time limit. Default: `"unlimited"`.
        max_time: Option<Limit>,
        /// Time limit of a job that names none. Default: its `max_time`.
        default_time: Option<Spanned<Limit>>,
        /// The most nodes for one job. Default: no limit.
        max_nodes: Option<Count>,
        /// Jobs of a higher tier come before all others, and may
        /// [preempt](../scheduling.md#preemption) those of a lower one. Default: `1`.
        priority_tier: Option<Tier>,
        /// What preemption does to its jobs: `off`, `cancel`, `requeue` or `suspend`. Default:
        /// `"off"`.
        preempt_mode: Option<Preempting>,
        /// Wait for which its jobs run on once they are chosen for preemption. Default: `0`.
        grace_time: Option<Wait>,
        /// Its jobs' [priority](../accounts.md#priority), against other partitions'. Default: `1`.
        priority_factor: Option<Weight>,
        /// The QOS whose [limits](../accounts.md#limits) bind all of its jobs.
        qos: Option<Name>,
        /// `--network` for a job that names none. A job that names several partitions takes the
        /// first private one. Default: the host's network.
        network: Option<Network>,
        /// Replaces the cluster's.
        default_memory_per_cpu: Option<Megabytes>,
    }
}

table! {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a [[nodes]] table, with double brackets")]
    struct NodesEntry {
        /// The nodes. Required.
        names: Spanned<Hostlist>,
        /// Names for `--constraint` and `--prefer`.
        features: Option<Features>,
        /// Replaces the cluster's.
        adapters: Option<Adapters>,
        /// Replaces the cluster's.
        windows: Option<Windows>,
        /// Nodes of lower weight are used first.
        weight: Option<Spanned<Weight>>,
        /// [Declares GPUs](../gpus.md#finding-and-declaring-gpus): `4`, `"a100:4"` or
        /// `"a100:2,v100:2"`; `0` offers none. Default: those found.
        gpus: Option<Gpus>,
        /// One file for each GPU, in the runtime's order; or a list, in which each GPU's entry may
        /// name several. Default: those of the GPUs found.
        gpu_devices: Option<Spanned<ForEachGpu>>,
        /// For each GPU the CPUs next to it, numbered as `scontrol -d show job` does; or one list
        /// for all. Default: as the driver says.
        gpu_cpus: Option<Spanned<ForEachGpu>>,
    }
}

pub fn mistake<T>(value: &Spanned<T>, problem: impl ToString) -> Mistake {
    Mistake { place: value.span(), problem: problem.to_string() }
}

impl File {
    pub fn host(&self) -> Host {
        let defaults = Host::default();
        let directory = |given: &Option<Spanned<Directory>>, default| {
            given.as_ref().map_or(default, |path| path.get_ref().0.clone())
        };
        Host {
            controller: self.controller.as_ref().map(|address| address.get_ref().0.clone()),
            state_dir: directory(&self.state_dir, defaults.state_dir),
            run_dir: directory(&self.run_dir, defaults.run_dir),
            store: self.store.as_ref().map(|url| url.get_ref().0.clone()),
            agent_port: self
                .agent_port
                .as_ref()
                .map_or(defaults.agent_port, |port| port.get_ref().0),
            cpus: self.agent_cpus.as_ref().map(|cpus| cpus.get_ref().0),
            memory_mb: self.agent_memory.as_ref().map(|memory| memory.get_ref().0),
            rest: self.rest.clone(),
            criu: self.criu.as_ref().map(|program| program.0.clone().into()),
        }
    }

    /// The keys that mean something only to a cluster of hosts, and where each is.
    fn keys_for_hosts(&self) -> [(&'static str, Option<Range<usize>>); 7] {
        [
            ("controller", self.controller.as_ref().map(Spanned::span)),
            ("state_dir", self.state_dir.as_ref().map(Spanned::span)),
            ("run_dir", self.run_dir.as_ref().map(Spanned::span)),
            ("agent_port", self.agent_port.as_ref().map(Spanned::span)),
            ("agent_cpus", self.agent_cpus.as_ref().map(Spanned::span)),
            ("agent_memory", self.agent_memory.as_ref().map(Spanned::span)),
            ("certificate_lifetime", self.certificate_lifetime.as_ref().map(Spanned::span)),
        ]
    }

    pub fn refuse_keys_for_hosts(&self) -> Result<(), Mistake> {
        let given = self.keys_for_hosts().into_iter().find_map(|(key, place)| Some((key, place?)));
        let Some((key, place)) = given else { return Ok(()) };
        let problem = format!(
            "{key} is for `drover controller` and `drover agent`; remove it for `drover up`"
        );
        Err(Mistake { place, problem })
    }

    /// The agent's keys are left to the agent, which reads them when it starts.
    pub fn refuse_moving_controller(&self, running: &Host) -> Result<(), Mistake> {
        let new = self.host();
        if new.store != running.store {
            let place = self.store.as_ref().map(Spanned::span).unwrap_or_default();
            let problem = "store cannot change while the controller runs; put it back, or stop the controller and run `drover store copy`";
            return Err(Mistake { place, problem: problem.to_owned() });
        }
        let moved = [
            new.controller != running.controller,
            new.state_dir != running.state_dir,
            new.run_dir != running.run_dir,
        ];
        let changed = self.keys_for_hosts().into_iter().zip(moved).find(|(_, moved)| *moved);
        let Some(((key, place), _)) = changed else { return Ok(()) };
        let problem = format!(
            "{key} cannot change while the controller runs; put it back, or restart the controller"
        );
        Err(Mistake { place: place.unwrap_or_default(), problem })
    }

    pub fn settings(self, known: Option<&[NodeName]>) -> Result<Settings, Mistake> {
        let defaults = Settings::default();
        let mut lists = NodeLists { known, room: limits::HOSTLIST_NAMES };
        let seconds = |wait: Option<Wait>, default| wait.map_or(default, |wait| wait.0);
        let period = |period: Option<Period>, default| period.map_or(default, |period| period.0);
        let path = |program: Option<Program>| program.map(|program| program.0.into());
        Ok(Settings {
            cluster_name: self.name.map_or(defaults.cluster_name, |name| name.0),
            partitions: match self.partition.is_empty() {
                true => defaults.partitions,
                false => partitions(&self.partition, &mut lists)?,
            },
            node_groups: node_groups(self.nodes, &mut lists)?,
            switch_tree: SwitchTree {
                switches: switches::tree(&self.switch, |list| lists.expand(list))?,
                max_wait: seconds(self.max_switch_wait, defaults.switch_tree.max_wait),
            },
            default_memory_per_cpu_mb: self.default_memory_per_cpu.map(|memory| memory.0),
            kill_wait: seconds(self.kill_wait, defaults.kill_wait),
            unkillable_wait: seconds(self.unkillable_wait, defaults.unkillable_wait),
            min_job_age: seconds(self.min_job_age, defaults.min_job_age),
            keep_history: self.keep_history.and_then(|kept| kept.0),
            mail_program: path(self.mail_program),
            traffic: self.traffic.settings()?,
            scheduling: self.scheduling.settings(),
            priority: self.priority.settings(),
            lease: period(self.lease, defaults.lease),
            licences: self.licences.map(|licences| licences.0).unwrap_or_default(),
            checkpoint_dir: self.checkpoint_dir.map(|directory| directory.0.into()),
            network: NetworkSettings {
                adapters: self.adapters.map(|adapters| adapters.0).unwrap_or_default(),
                windows: self.windows.map_or(defaults.network.windows, |windows| windows.0),
                port: self.network_port.map_or(defaults.network.port, |port| port.0),
            },
            scripts: SiteScripts {
                prolog: path(self.prolog),
                epilog: path(self.epilog),
                timeout: period(self.script_timeout, defaults.scripts.timeout),
                health_check: path(self.health_check),
                health_check_interval: period(
                    self.health_check_interval,
                    defaults.scripts.health_check_interval,
                ),
            },
            certificate_lifetime: self
                .certificate_lifetime
                .map_or(defaults.certificate_lifetime, |lifetime| lifetime.get_ref().0),
            administrators: self.administrators.into_iter().map(|uid| uid.0).collect(),
        })
    }
}

struct NodeLists<'a> {
    known: Option<&'a [NodeName]>,
    /// How many more names the file may expand to.
    room: usize,
}

impl NodeLists<'_> {
    fn expand(&mut self, list: &Spanned<Hostlist>) -> Result<Vec<NodeName>, Mistake> {
        let names = list.get_ref().expand().map_err(|error| mistake(list, error))?;
        let room = self.room.checked_sub(names.len());
        self.room = room.ok_or_else(|| mistake(list, hostlist::InvalidHostlist::TooMany))?;
        if names.is_empty() {
            return Err(mistake(list, "this names no node; write a list such as \"n[1-4]\""));
        }
        if let Some(known) = self.known
            && let Some(stranger) = names.iter().find(|name| !known.contains(name))
        {
            let known = hostlist::compress(known);
            return Err(mistake(
                list,
                format!("there is no node {stranger}; the cluster has {known}"),
            ));
        }
        Ok(names)
    }
}

fn partitions(
    entries: &[PartitionEntry],
    lists: &mut NodeLists,
) -> Result<Vec<Partition>, Mistake> {
    let default = default_partition(entries)?;
    let mut names = BTreeSet::new();
    let convert = |(index, entry): (usize, &PartitionEntry)| {
        let name = &entry.name.get_ref().0;
        if !names.insert(name.clone()) {
            return Err(mistake(&entry.name, format!("there is already a partition {name}")));
        }
        let max_time = entry.max_time.as_ref().map_or(TimeLimit::Unlimited, |limit| limit.0);
        if let Some(time) = entry.default_time.as_ref().filter(|time| time.get_ref().0 > max_time) {
            return Err(mistake(time, "default_time is longer than max_time; shorten it"));
        }
        Ok(Partition {
            name: name.clone(),
            nodes: entry.nodes.as_ref().map(|list| lists.expand(list)).transpose()?,
            is_default: index == default,
            preemption: PartitionPreemption {
                tier: entry.priority_tier.as_ref().map_or(1, |tier| tier.0),
                mode: entry.preempt_mode.as_ref().map_or(PreemptMode::Off, |mode| mode.0),
                grace_time: entry.grace_time.as_ref().map_or(0, |wait| wait.0),
            },
            state: entry.state.as_ref().map(|state| state.0).unwrap_or_default(),
            max_time,
            default_time: entry.default_time.as_ref().map(|limit| limit.get_ref().0),
            network: entry.network.as_ref().map(|network| network.0.clone()),
            priority_factor: entry.priority_factor.as_ref().map_or(1, |factor| factor.0),
            qos: entry.qos.as_ref().map(|name| name.0.to_ascii_lowercase()),
            max_nodes: entry.max_nodes.as_ref().map(|count| count.0),
            default_memory_per_cpu_mb: entry.default_memory_per_cpu.as_ref().map(|size| size.0),
        })
    };
    entries.iter().enumerate().map(convert).collect()
}

/// The one that says so, or else the first that does not deny it.
fn default_partition(entries: &[PartitionEntry]) -> Result<usize, Mistake> {
    let marks = || entries.iter().map(|entry| entry.default.as_ref());
    let mut chosen = marks()
        .enumerate()
        .filter_map(|(index, mark)| mark.filter(|mark| *mark.get_ref()).map(|mark| (index, mark)));
    match (chosen.next(), chosen.next()) {
        (_, Some((_, second))) => Err(mistake(second, "another partition is already the default")),
        (Some((index, _)), None) => Ok(index),
        (None, None) => marks()
            .position(|mark| mark.is_none())
            .ok_or_else(|| mistake(&entries[0].name, "one partition must have default = true")),
    }
}

fn node_groups(entries: Vec<NodesEntry>, lists: &mut NodeLists) -> Result<Vec<NodeGroup>, Mistake> {
    let mut weights = BTreeMap::new();
    let convert = |entry: NodesEntry| {
        let nodes = lists.expand(&entry.names)?;
        if let Some(weight) = &entry.weight {
            let new = weight.get_ref().0;
            for node in &nodes {
                if let Some(old) = weights.insert(node.clone(), new).filter(|&old| old != new) {
                    return Err(mistake(weight, format!("{node} already has the weight {old}")));
                }
            }
        }
        let features = entry.features.map(|features| features.0).unwrap_or_default();
        Ok(NodeGroup {
            nodes,
            features,
            gpus: gpus::declared(entry.gpus, entry.gpu_devices, entry.gpu_cpus)?,
            adapters: entry.adapters.map(|adapters| adapters.0).unwrap_or_default(),
            windows: entry.windows.map(|windows| windows.0),
            weight: entry.weight.map(|weight| weight.into_inner().0),
        })
    };
    entries.into_iter().map(convert).collect()
}
