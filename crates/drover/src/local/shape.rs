//! How many nodes a private cluster has, their size, its store and its controllers.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use drover_client::{ClusterDir, host_name};
use drover_config::Config;
use drover_model::{Gpu, NodeGroup, NodeName, Settings, limits};
use drover_store::Database;
use serde::{Deserialize, Serialize};

use super::files;
use crate::output::shown;

/// Each node is a process, with connections that the controller must have descriptors for.
const MOST_NODES: i64 = 512;
const MOST_CONTROLLERS: i64 = 16;
/// In place of a URL, for a cluster that goes back to its own file.
const OWN_FILE: &str = "sqlite";
const DECLARED_NODES_MEMORY_PER_CPU_MB: u64 = 500;

#[derive(Debug, Clone, Default, PartialEq, Eq, Args, Serialize, Deserialize)]
pub struct Shape {
    /// Make nodes n1..nN, each a real agent process [default: one node, named after the host]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_NODES))]
    pub nodes: Option<u32>,
    /// CPUs of each node [default: the machine's]
    #[arg(long, value_parser = value_parser!(u32).range(1..=i64::from(limits::CPUS_PER_NODE)))]
    pub cpus: Option<u32>,
    /// Memory of each node, in megabytes or with a unit such as 8G [default: the machine's]
    #[arg(long = "memory", value_name = "MB", value_parser = drover_config::parse_memory)]
    pub memory_mb: Option<u64>,
    /// GPUs of each node, such as 2 or a100:2,v100:1 [default: those that the drivers find]
    #[arg(long, value_name = "[TYPE:]N", value_parser = parse_gpus)]
    pub gpus: Option<String>,
    /// Keep the queue and its history in PostgreSQL, at a postgres:// URL [default: sqlite]
    #[arg(long, value_name = "URL")]
    pub store: Option<String>,
    /// Run this many controllers, of which one leads; more than one needs --store [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_CONTROLLERS))]
    pub controllers: Option<u32>,
}

fn parse_gpus(list: &str) -> Result<String, String> {
    Gpu::declared(list).map(|_| list.trim().to_ascii_lowercase())
}

impl Shape {
    fn file(dir: &ClusterDir) -> PathBuf {
        dir.controller().join("shape.json")
    }

    pub fn saved(dir: &ClusterDir) -> Result<Self> {
        let path = Self::file(dir);
        let Some(text) = files::read_if_present(&path)? else { return Ok(Self::default()) };
        serde_json::from_slice(&text).with_context(|| {
            format!("{} is damaged; remove it and give `drover up` its options again", shown(&path))
        })
    }

    pub fn save(&self, dir: &ClusterDir) -> Result<()> {
        files::save(&Self::file(dir), &serde_json::to_vec(self)?)
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            nodes: self.nodes.or(other.nodes),
            cpus: self.cpus.or(other.cpus),
            memory_mb: self.memory_mb.or(other.memory_mb),
            gpus: self.gpus.or(other.gpus),
            store: self.store.or(other.store),
            controllers: self.controllers.or(other.controllers),
        }
    }

    /// What a configuration file says of the shape. Its mistakes are for [`Self::parse_settings`].
    pub fn in_configuration(text: &[u8]) -> Self {
        let store = Config::parse(text, None).ok().and_then(|config| config.host.store);
        Self { store: store.map(|url| url.expose().to_owned()), ..Self::default() }
    }

    pub fn controller_count(&self) -> u32 {
        self.controllers.unwrap_or(1)
    }

    /// None if the store is the cluster's own file.
    pub fn url(&self) -> Option<&str> {
        self.store.as_deref().map(str::trim).filter(|url| !url.eq_ignore_ascii_case(OWN_FILE))
    }

    pub fn database(&self) -> Result<Option<Database>> {
        let url = self.url();
        if url.is_none() && self.controller_count() > 1 {
            bail!(
                "several controllers need a PostgreSQL database to share; add --store \
                 postgres://HOST/DATABASE, or give --controllers 1"
            );
        }
        Ok(url.map(|url| url.parse()).transpose()?)
    }

    pub fn node_names(&self) -> Vec<NodeName> {
        if let Some(count) = self.nodes {
            return (1..=count).map(|number| format!("n{number}").into()).collect();
        }
        vec![Self::name_of_host()]
    }

    pub fn name_of_host() -> NodeName {
        // The kernel allows any bytes in a host's name, but a node's must fit in a hostlist.
        let mut name = host_name().split('.').next().unwrap_or_default().to_owned();
        name.retain(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
        if name.is_empty() { "localhost".into() } else { name.into() }
    }

    /// The defaults if there is no such file.
    pub fn settings(&self, configuration: &Path) -> Result<Settings> {
        self.parse_settings(
            configuration,
            &files::read_if_present(configuration)?.unwrap_or_default(),
        )
    }

    pub fn parse_settings(&self, origin: &Path, text: &[u8]) -> Result<Settings> {
        let nodes = self.node_names();
        let config =
            Config::parse(text, Some(&nodes)).with_context(|| shown(origin).to_string())?;
        if config.host.store.as_ref().is_some_and(|url| Some(url.expose()) != self.url()) {
            bail!(
                "{}: `store` is not the one that this cluster uses; remove it or, after `drover \
                 down`, give the file to `drover up` without --store",
                shown(origin)
            );
        }
        let mut settings = config.settings;
        if self.nodes.is_some() {
            settings.default_memory_per_cpu_mb.get_or_insert(DECLARED_NODES_MEMORY_PER_CPU_MB);
        }
        if let Some(list) = &self.gpus {
            let group = NodeGroup {
                nodes: nodes.clone(),
                gpus: Some(Gpu::declared(list).map_err(anyhow::Error::msg)?),
                ..NodeGroup::default()
            };
            // First, so that the file's own tables have the last word.
            settings.node_groups.insert(0, group);
        }
        // The store remembers the nodes of earlier shapes, which must not be offered to jobs.
        for partition in &mut settings.partitions {
            partition.nodes.get_or_insert_with(|| nodes.clone());
        }
        Ok(settings)
    }
}

/// As the options that ask for it.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = [
            self.nodes.map(|nodes| format!("--nodes {nodes}")),
            self.cpus.map(|cpus| format!("--cpus {cpus}")),
            self.memory_mb.map(|memory| format!("--memory {memory}")),
            self.gpus.as_ref().map(|gpus| format!("--gpus {gpus}")),
            self.database().ok().flatten().map(|database| format!("--store {database}")),
            self.controllers.map(|count| format!("--controllers {count}")),
        ];
        let options: Vec<String> = options.into_iter().flatten().collect();
        match options.is_empty() {
            true => f.write_str("this machine as its one node"),
            false => f.write_str(&options.join(" ")),
        }
    }
}
