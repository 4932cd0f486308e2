//! The `[traffic]` table, and one beneath it for each source.

use drover_model::limits::{TRAFFIC_PEERS_PER_NODE, TRAFFIC_PEERS_PER_STEP};
use drover_model::{BpfSettings, PortSettings, TrafficSettings};
use serde::Deserialize;
use serde::de::{Deserializer, Error};
use toml::Spanned;

use crate::keys::table;
use crate::values::{Count, List, Wait};
use crate::{Mistake, mistake};

const SOURCES: [&str; 3] = ["bpf", "sysfs", "ofed"];

table! {
    #[derive(Default, Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a [traffic] table, with single brackets")]
    pub struct TrafficTable {
        /// Any of `bpf`, `sysfs` and `ofed`; `[]` counts nothing. Default: bpf, where it can work.
        sources: Option<Spanned<Words>>,
        /// Wait between samples, for a job that names none. Default: `"5s"`.
        interval: Option<Wait>,
        /// Counts each step's own IP traffic.
        bpf: Option<Spanned<BpfTable>>,
        /// Counts a node's network interfaces.
        sysfs: Option<Spanned<SysfsTable>>,
        /// Counts a node's InfiniBand and RoCE ports.
        ofed: Option<Spanned<OfedTable>>,
    }
}

table! {
    #[derive(Default, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct BpfTable {
        /// Addresses told apart for one step on one node, up to 16,384. Default: `1024`.
        peers_per_step: Option<Spanned<Count>>,
        /// The same for all of a node's steps together. A change takes effect when the agent is
        /// next started with no jobs. Default: `32768`.
        peers_per_node: Option<Spanned<Count>>,
    }
}

table! {
    #[derive(Default, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct SysfsTable {
        /// Their names. Default: those that are hardware.
        interfaces: Option<Spanned<Words>>,
        /// Where the kernel lists them. Default: `"/sys/class/net"`.
        directory: Option<Spanned<String>>,
        /// 32 or 64: where the counters wrap. Default: `64`.
        counter_bits: Option<Spanned<Count>>,
    }
}

table! {
    #[derive(Default, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct OfedTable {
        /// `DEVICE:PORT`, or `DEVICE` for all of its ports. Default: those that have counters.
        ports: Option<Spanned<Words>>,
        /// Where the kernel lists them. Default: `"/sys/class/infiniband"`.
        directory: Option<Spanned<String>>,
        /// 32 or 64: where the counters wrap. Default: `64`.
        counter_bits: Option<Spanned<Count>>,
    }
}

/// Each once.
struct Words(Vec<String>);

impl crate::keys::Contents for Words {}

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let list = source.deserialize_any(List)?;
        let words = list.split(',').map(str::trim).filter(|word| !word.is_empty());
        let mut words: Vec<String> = words.map(str::to_owned).collect();
        words.sort();
        words.dedup();
        match words.iter().find(|word| word.contains(['/', ' ', '\0']) || word.contains("..")) {
            Some(word) => Err(D::Error::custom(format!("{word:?} is not a name"))),
            None => Ok(Self(words)),
        }
    }
}

impl TrafficTable {
    pub fn settings(self) -> Result<TrafficSettings, Mistake> {
        let mut chosen = Vec::new();
        for (list, word) in self
            .sources
            .iter()
            .flat_map(|list| list.get_ref().0.iter().map(move |word| (list, word)))
        {
            let known = SOURCES.into_iter().find(|source| source.eq_ignore_ascii_case(word));
            chosen.push(known.ok_or_else(|| {
                mistake(list, format!("{word:?} is not a traffic source; write bpf, sysfs or ofed"))
            })?);
        }
        let is_required = self.sources.is_some();
        chosen.extend((!is_required).then_some("bpf"));
        let defaults = BpfSettings::default();
        let bpf = |table: BpfTable| {
            let per_step = at_most(table.peers_per_step, TRAFFIC_PEERS_PER_STEP)?;
            let per_node = at_most(table.peers_per_node, TRAFFIC_PEERS_PER_NODE)?;
            Ok(BpfSettings {
                is_required,
                peers_per_step: per_step.unwrap_or(defaults.peers_per_step),
                peers_per_node: per_node.unwrap_or(defaults.peers_per_node),
            })
        };
        let sysfs = |table: SysfsTable| {
            ports(table.interfaces, table.directory, "/sys/class/net", table.counter_bits)
        };
        let ofed = |table: OfedTable| {
            ports(table.ports, table.directory, "/sys/class/infiniband", table.counter_bits)
        };
        Ok(TrafficSettings {
            interval: self.interval.map_or(TrafficSettings::default().interval, |wait| wait.0),
            bpf: in_use("bpf", &chosen, self.bpf)?.map(bpf).transpose()?,
            sysfs: in_use("sysfs", &chosen, self.sysfs)?.map(sysfs).transpose()?,
            ofed: in_use("ofed", &chosen, self.ofed)?.map(ofed).transpose()?,
        })
    }
}

fn in_use<T: Default>(
    source: &str,
    chosen: &[&str],
    table: Option<Spanned<T>>,
) -> Result<Option<T>, Mistake> {
    match table {
        table if chosen.contains(&source) => {
            Ok(Some(table.map(Spanned::into_inner).unwrap_or_default()))
        }
        Some(table) => Err(mistake(
            &table,
            format!("{source} is not in use; add it to `sources` under [traffic]"),
        )),
        None => Ok(None),
    }
}

fn at_most(count: Option<Spanned<Count>>, most: u32) -> Result<Option<u32>, Mistake> {
    match count {
        Some(count) if count.get_ref().0 > most => {
            Err(mistake(&count, format!("write a number up to {most}")))
        }
        count => Ok(count.map(|count| count.get_ref().0)),
    }
}

fn ports(
    names: Option<Spanned<Words>>,
    directory: Option<Spanned<String>>,
    usual: &str,
    bits: Option<Spanned<Count>>,
) -> Result<PortSettings, Mistake> {
    if let Some(path) = directory.as_ref().filter(|path| !path.get_ref().starts_with('/')) {
        return Err(mistake(path, format!("write an absolute path, such as {usual:?}")));
    }
    if let Some(names) = names.as_ref().filter(|names| names.get_ref().0.is_empty()) {
        return Err(mistake(names, "this names nothing; leave it out to count all the hardware"));
    }
    let counter_bits = match bits.as_ref().map(|bits| (bits, bits.get_ref().0)) {
        None | Some((_, 64)) => 64,
        Some((_, 32)) => 32,
        Some((bits, _)) => return Err(mistake(bits, "write 32 or 64")),
    };
    Ok(PortSettings {
        directory: directory.as_ref().map_or(usual, |path| path.get_ref()).into(),
        names: names.map(|names| names.into_inner().0).unwrap_or_default(),
        counter_bits,
    })
}
