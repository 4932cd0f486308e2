//! A node's GPUs. A GPU's place in its node's list is its index, by which jobs and steps hold it.

use minicbor::{CborLen, Decode, Encode};

use crate::limits::{GPU_KINDS_PER_NODE, GPUS_PER_NODE};
use crate::{Escaped, GpuCount, IndexSet};

const KIND_BYTES: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Gpu {
    /// Its type, such as `a100`, in lower case.
    #[n(0)]
    pub kind: Option<String>,
    /// None if it was only declared.
    #[n(1)]
    pub vendor: Option<GpuVendor>,
    /// How its vendor's runtime numbers it for the agent, which may see more GPUs than a job does.
    #[n(2)]
    pub number: u32,
    /// What the runtime is told in place of a number, if an enclosing job named it so.
    #[n(3)]
    pub alias: Option<String>,
    /// The device files that only its job may open.
    #[n(4)]
    pub devices: Vec<String>,
    /// The CPUs next to it, in the node's own numbering. Empty if that is not known.
    #[n(5)]
    pub near: IndexSet,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum GpuVendor {
    #[n(0)]
    Nvidia,
    #[n(1)]
    Amd,
}

/// A GPU that a job holds.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct GrantedGpu {
    #[n(0)]
    pub index: u32,
    #[n(1)]
    pub kind: Option<String>,
}

impl Gpu {
    /// The GPUs that a list such as `a100:2,v100:1` or `4` declares.
    pub fn declared(list: &str) -> Result<Vec<Self>, String> {
        let counts = list.split(',').map(str::parse).collect::<Result<Vec<GpuCount>, _>>()?;
        let kinds = counts.iter().flat_map(|gpus| (0..gpus.count).map(|_| gpus.kind.clone()));
        let gpus = (0..).zip(kinds).map(|(number, kind)| Self { kind, number, ..Self::default() });
        let gpus: Vec<Self> = gpus.take(GPUS_PER_NODE as usize + 1).collect();
        Self::check(&gpus).map(|()| gpus)
    }

    /// Whether one node may have these.
    pub fn check(gpus: &[Self]) -> Result<(), String> {
        if gpus.len() > GPUS_PER_NODE as usize || Self::counts(gpus).len() > GPU_KINDS_PER_NODE {
            return Err(format!(
                "a node has at most {GPUS_PER_NODE} GPUs, of at most {GPU_KINDS_PER_NODE} types"
            ));
        }
        gpus.iter().flat_map(|gpu| &gpu.kind).try_for_each(|kind| gpu_kind(kind).map(drop))
    }

    /// How many there are of each type, in the order of their first members.
    pub fn counts(gpus: &[Self]) -> Vec<GpuCount> {
        GpuCount::tally(gpus.iter().map(|gpu| (&gpu.kind, 1)))
    }

    /// What a node offers. What a declaration leaves out comes from the GPU that was found with the
    /// same device or, if it names none, in the same place. If the driver finds some GPUs but too
    /// few, the rest are offered only if their devices are named.
    pub fn offered(found: &[Self], declared: Option<&[Self]>) -> Vec<Self> {
        let Some(declared) = declared else { return found.to_vec() };
        let complete = |(place, declared): (usize, &Self)| {
            let has_device =
                |gpu: &&Self| gpu.devices.iter().any(|own| declared.devices.contains(own));
            let same = match declared.devices.is_empty() && !found.is_empty() {
                true => Some(found.get(place)?),
                false => found.iter().find(has_device),
            };
            let Some(same) = same else { return Some(declared.clone()) };
            Some(Self {
                kind: declared.kind.clone().or_else(|| same.kind.clone()),
                near: if declared.near.is_empty() { &same.near } else { &declared.near }.clone(),
                devices: if declared.devices.is_empty() {
                    &same.devices
                } else {
                    &declared.devices
                }
                .clone(),
                ..same.clone()
            })
        };
        declared.iter().enumerate().filter_map(complete).collect()
    }
}

/// A type's name, in lower case.
pub fn gpu_kind(text: &str) -> Result<String, String> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "_-.+".contains(letter);
    match (1..=KIND_BYTES).contains(&text.len()) && text.chars().all(allowed) {
        true => Ok(text.to_ascii_lowercase()),
        false => Err(format!(
            "'{}' is not a type of GPU; use up to {KIND_BYTES} letters, digits, '_', '-' and '.'",
            Escaped(text.as_bytes())
        )),
    }
}
