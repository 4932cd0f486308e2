//! The GPUs that a job or step asks for, and how its tasks are bound to them.

use std::fmt;
use std::str::FromStr;

use minicbor::{CborLen, Decode, Encode};

use crate::limits::{GPUS_PER_NODE, TASKS_PER_NODE};
use crate::{Escaped, Job, NodeShare, gpu_kind};

/// A step that leaves out every count has the GPUs of its job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct GpuRequest {
    /// On each node. A count of 0 asks for none, where a step would have had its job's.
    #[n(0)]
    pub per_node: Vec<GpuCount>,
    /// Whether `per_node` came from `--gres`, which sets no variable, or from `--gpus-per-node`.
    #[n(1)]
    pub is_gres: bool,
    /// Over all nodes, with at least one on each.
    #[n(2)]
    pub total: Option<GpuCount>,
    #[n(3)]
    pub per_task: Option<GpuCount>,
    #[n(4)]
    pub per_socket: Option<GpuCount>,
    #[n(5)]
    pub tasks_per_gpu: Option<u32>,
    #[n(6)]
    pub cpus_per_gpu: Option<u32>,
    #[n(7)]
    pub bind: Option<GpuBind>,
}

/// Written `2` or `a100:2`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct GpuCount {
    /// In a request, none is any type.
    #[n(0)]
    pub kind: Option<String>,
    #[n(1)]
    pub count: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct GpuBind {
    /// None leaves it to the rest of the request.
    #[n(0)]
    pub to: Option<GpuTarget>,
    /// Each task's binding is reported on its stderr.
    #[n(1)]
    pub verbose: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum GpuTarget {
    /// Each task sees all of the step's GPUs on its node.
    #[n(0)]
    Nothing,
    #[n(1)]
    Closest,
    /// One GPU for each local rank, counted among the step's. The list repeats as needed.
    #[n(2)]
    Map(#[n(0)] Vec<u32>),
    /// As `Map`, with a bit for each GPU.
    #[n(3)]
    Masks(#[n(0)] Vec<u64>),
    /// So many GPUs for each task.
    #[n(4)]
    PerTask(#[n(0)] u32),
    /// So many tasks on each GPU.
    #[n(5)]
    Single(#[n(0)] u32),
}

impl GpuRequest {
    pub fn counts(&self) -> impl Iterator<Item = &GpuCount> {
        self.per_node.iter().chain(&self.total).chain(&self.per_task).chain(&self.per_socket)
    }

    pub fn wants_any(&self) -> bool {
        self.tasks_per_gpu.is_some() || self.counts().any(|gpus| gpus.count > 0)
    }
}

impl GpuCount {
    pub fn any(count: u32) -> Self {
        Self { kind: None, count }
    }

    /// Sums by type, in the order in which the types first come.
    pub fn tally<'a>(counts: impl Iterator<Item = (&'a Option<String>, u32)>) -> Vec<Self> {
        let mut sums: Vec<Self> = Vec::new();
        for (kind, count) in counts {
            match sums.iter_mut().find(|sum| sum.kind == *kind) {
                Some(sum) => sum.count = sum.count.saturating_add(count),
                None => sums.push(Self { kind: kind.clone(), count }),
            }
        }
        sums
    }

    pub fn held_in<'a>(shares: impl IntoIterator<Item = &'a NodeShare>) -> Vec<Self> {
        Self::tally(shares.into_iter().flat_map(|share| &share.gpus).map(|gpu| (&gpu.kind, 1)))
    }
}

impl Job {
    /// What it was given or, until it starts, what it needs.
    pub fn gpu_count(&self) -> u32 {
        let given = |share: &NodeShare| share.gpus.len() as u32;
        self.run().map_or(self.needs.gpus, |run| run.allocation.iter().map(given).sum())
    }

    /// By type, adding up to `needs.gpus`.
    pub fn gpus_requested(&self) -> Vec<GpuCount> {
        let request = &self.spec.resources.gpus;
        let counts = match request.per_node.as_slice() {
            _ if self.needs.gpus == 0 => return Vec::new(),
            [] | [_] => {
                let kind = request.counts().find_map(|gpus| gpus.kind.clone());
                return vec![GpuCount { kind, count: self.needs.gpus }];
            }
            several => several.iter(),
        };
        GpuCount::tally(
            counts.map(|gpus| (&gpus.kind, gpus.count.saturating_mul(self.needs.nodes))),
        )
    }
}

impl fmt::Display for GpuCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.iter().try_for_each(|kind| write!(f, "{kind}:"))?;
        write!(f, "{}", self.count)
    }
}

/// A type alone means one GPU.
impl FromStr for GpuCount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (kind, count) = match text.split_once([':', '=']) {
            Some((kind, count)) => (Some(kind.trim()), count.trim()),
            None if text.trim_start_matches('-').parse::<f64>().is_ok() => (None, text),
            None if text.is_empty() => (None, text),
            None => (Some(text), "1"),
        };
        let count = count.parse().map_err(|_| {
            let count = Escaped(count.as_bytes());
            format!("'{count}' is not a number of GPUs; write COUNT or TYPE:COUNT, such as a100:2")
        })?;
        Ok(Self { kind: kind.map(gpu_kind).transpose()?, count })
    }
}

impl fmt::Display for GpuBind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.to.as_ref().map(|to| match to {
            GpuTarget::Nothing => "none".to_owned(),
            GpuTarget::Closest => "closest".to_owned(),
            GpuTarget::Map(gpus) => {
                format!("map_gpu:{}", gpus.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
            }
            GpuTarget::Masks(masks) => {
                let masks: Vec<String> = masks.iter().map(|mask| format!("{mask:#x}")).collect();
                format!("mask_gpu:{}", masks.join(","))
            }
            GpuTarget::PerTask(gpus) => format!("per_task:{gpus}"),
            GpuTarget::Single(tasks) => format!("single:{tasks}"),
        });
        let words = self.verbose.then_some("verbose").into_iter().chain(target.as_deref());
        f.write_str(&words.collect::<Vec<_>>().join(","))
    }
}

impl FromStr for GpuBind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let (verbose, words): (Vec<&str>, Vec<&str>) =
            text.split(',').map(str::trim).partition(|word| *word == "verbose");
        let target = words.join(",");
        let (name, value) = target.split_once(':').unwrap_or((&target, ""));
        let count = |most: u32| {
            let count = value.parse().ok().filter(|count| (1..=most).contains(count));
            count.ok_or_else(|| format!("write {name}:COUNT, with a count from 1 to {most}"))
        };
        let index = |text: &str| text.parse().ok().filter(|&index| index < GPUS_PER_NODE);
        let mask = |text: &str| {
            u64::from_str_radix(text.trim_start_matches("0x"), 16).ok().filter(|&mask| mask != 0)
        };
        let to = match name {
            "" if words.is_empty() => None,
            "none" if value.is_empty() => Some(GpuTarget::Nothing),
            "closest" if value.is_empty() => Some(GpuTarget::Closest),
            "map_gpu" => Some(GpuTarget::Map(repeating(value, index, "map_gpu:0,1*2")?)),
            "mask_gpu" => Some(GpuTarget::Masks(repeating(value, mask, "mask_gpu:0x3,0xc*2")?)),
            "per_task" => Some(GpuTarget::PerTask(count(GPUS_PER_NODE)?)),
            "single" => Some(GpuTarget::Single(count(TASKS_PER_NODE)?)),
            _ => {
                return Err("write none, closest, map_gpu:LIST, mask_gpu:LIST, per_task:GPUS or \
                            single:TASKS, with or without verbose"
                    .to_owned());
            }
        };
        Ok(Self { to, verbose: !verbose.is_empty() })
    }
}

/// A list in which `ITEM*3` stands for three of it.
fn repeating<T: Copy>(
    list: &str,
    read: impl Fn(&str) -> Option<T>,
    example: &str,
) -> Result<Vec<T>, String> {
    let mut items = Vec::new();
    for word in list.split(',') {
        let (item, times) = word.split_once('*').unwrap_or((word, "1"));
        let room = TASKS_PER_NODE as usize - items.len();
        let times = times.parse().ok().filter(|times| (1..=room).contains(times));
        let (item, times) = read(item).zip(times).ok_or_else(|| {
            format!("write a list such as {example}, for at most {TASKS_PER_NODE} tasks")
        })?;
        items.extend(std::iter::repeat_n(item, times));
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_has_a_type_or_none_and_a_type_may_start_with_a_digit() {
        for (typed, read) in
            [("2", "2"), (" A100:2 ", "a100:2"), ("2080ti", "2080ti:1"), ("3090:4", "3090:4")]
        {
            assert_eq!(typed.parse::<GpuCount>().unwrap().to_string(), read);
        }
        for wrong in ["", "-1", "1.5", "a100:", ":2", "a100:x", "a b:1", "99999999999", "a:b:1"] {
            assert!(wrong.parse::<GpuCount>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_binding_reads_back_from_its_variable() {
        for (typed, written) in [
            ("Verbose,closest", "verbose,closest"),
            ("map_gpu:0*2,1", "map_gpu:0,0,1"),
            ("mask_gpu:0x3,c,verbose", "verbose,mask_gpu:0x3,0xc"),
            ("verbose", "verbose"),
        ] {
            let bind: GpuBind = typed.parse().unwrap();
            assert_eq!((bind.to_string().as_str(), written.parse()), (written, Ok(bind)));
        }
        for wrong in ["", "near", "single", "per_task:0", "map_gpu:0*9999999", "mask_gpu:0"] {
            assert!(wrong.parse::<GpuBind>().is_err(), "{wrong}");
        }
    }
}
