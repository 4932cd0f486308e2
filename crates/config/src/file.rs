//! The keys at the top of the file, and the tables beneath it.

use std::ops::Range;

use drover_model::{NetworkSettings, NodeName, Settings, SiteScripts, SwitchTree};
use serde::Deserialize;
use toml::Spanned;

use crate::keys::table;
use crate::nodes::{self, NodeLists, NodesEntry};
use crate::partitions::{self, PartitionEntry};
use crate::switches::{self, SwitchEntry};
use crate::values::{
    AbsolutePath, Adapters, Address, Count, Directory, Lifetime, Megabytes, Name, Period, Port,
    TunnelPort, Uid, Wait, Windows,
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
        mail_program: Option<AbsolutePath>,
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
        /// `"matlab:10,ansys:4"`. `licenses` is the same. Default: none.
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
        /// first step there. Default: none.
        prolog: Option<AbsolutePath>,
        /// Absolute path of a script that a node runs once a job's processes there are gone.
        /// Default: none.
        epilog: Option<AbsolutePath>,
        /// Wait until a prolog or epilog is killed and counts as failed. Default: `"10m"`.
        script_timeout: Option<Period>,
        /// Absolute path of a script that a node runs before it takes work, and then at intervals.
        /// Default: none.
        health_check: Option<AbsolutePath>,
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
        criu: Option<AbsolutePath>,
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
        let mut lists = NodeLists::new(known);
        let seconds = |wait: Option<Wait>, default| wait.map_or(default, |wait| wait.0);
        let period = |period: Option<Period>, default| period.map_or(default, |period| period.0);
        let path = |path: Option<AbsolutePath>| path.map(|path| path.0.into());
        Ok(Settings {
            cluster_name: self.name.map_or(defaults.cluster_name, |name| name.0),
            partitions: match self.partition.is_empty() {
                true => defaults.partitions,
                false => partitions::read(&self.partition, &mut lists)?,
            },
            node_groups: nodes::groups(self.nodes, &mut lists)?,
            switch_tree: SwitchTree {
                switches: switches::tree(&self.switch, &mut lists)?,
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
