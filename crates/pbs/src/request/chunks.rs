//! `select=` and `nodes=`: both are lists of chunks, each of which lies whole on one node.

use std::collections::BTreeSet;

use drover_model::units::{Invalid, is_digits};
use drover_model::{NodeName, limits};
use drover_slurm::values::{count, number, yes_or_no};

use super::resource_list::unknown;
use crate::values;

/// What may follow Torque's `gpus=`, and would otherwise pass for a feature.
const GPU_MODES: [&str; 5] =
    ["default", "shared", "exclusive", "exclusive_process", "exclusive_thread"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chunk {
    pub count: u32,
    pub ncpus: u32,
    /// Its lines in the node file.
    pub slots: u32,
    pub ompthreads: Option<u32>,
    pub memory_mb: Option<u64>,
    pub gpus: u32,
    pub gpu_kind: Option<String>,
    pub host: Option<NodeName>,
    pub features: BTreeSet<String>,
}

impl Default for Chunk {
    fn default() -> Self {
        Self {
            count: 1,
            ncpus: 1,
            slots: 1,
            ompthreads: None,
            memory_mb: None,
            gpus: 0,
            gpu_kind: None,
            host: None,
            features: BTreeSet::new(),
        }
    }
}

pub fn total(chunks: &[Chunk], amount: impl Fn(&Chunk) -> u64) -> u64 {
    let amounts = chunks.iter().map(|chunk| amount(chunk).saturating_mul(chunk.count.into()));
    amounts.fold(0, u64::saturating_add)
}

/// OpenPBS's `2:ncpus=8:mpiprocs=8+1:host=n5`.
pub fn select(text: &str) -> Result<Vec<Chunk>, Invalid> {
    list(text, |chunk, position, word| match word.split_once('=') {
        Some((name, value)) => chunk.set(name, value),
        None if position == 0 => drover_slurm::shared::set(&mut chunk.count, count(word)?),
        None => Err(format!("{word} needs a value; for a feature, write {word}=true").into()),
    })
}

/// Torque's `2:ppn=8:bigmem+n5:ppn=4`.
pub fn nodes(text: &str) -> Result<Vec<Chunk>, Invalid> {
    list(text, |chunk, position, word| {
        match word.split_once('=') {
            Some((name, value)) => chunk.set(name, value)?,
            None if chunk.gpus > 0 && GPU_MODES.contains(&&*word.to_ascii_lowercase()) => {}
            None if position > 0 => chunk.features.extend(features(word)?),
            None if is_digits(word) => chunk.count = count(word)?,
            None => chunk.host = Some(word.into()),
        }
        Ok(())
    })
}

fn list(
    text: &str,
    take: impl Fn(&mut Chunk, usize, &str) -> Result<(), Invalid>,
) -> Result<Vec<Chunk>, Invalid> {
    let read = |text: &str| {
        let mut chunk = Chunk::default();
        for (position, word) in text.split(':').map(str::trim).enumerate() {
            if word.is_empty() {
                return Err("a : or + has nothing beside it".into());
            }
            take(&mut chunk, position, word)?;
        }
        Ok(chunk)
    };
    text.split('+').map(read).collect()
}

/// A count that may be zero.
pub fn amount(text: &str) -> Result<u32, Invalid> {
    let amount = Some(number(text)?).filter(|&amount| amount <= limits::TASKS_PER_STEP);
    amount.ok_or_else(|| "the number is out of range".into())
}

pub fn features(text: &str) -> Result<Vec<String>, Invalid> {
    let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    match text.split(':').find(|name| name.is_empty() || !is_name(name)) {
        Some(name) => Err(format!("'{name}' is not the name of a node's feature").into()),
        None => Ok(text.split(':').map(str::to_owned).collect()),
    }
}

pub fn gpu_kind(text: &str) -> Result<String, Invalid> {
    Ok(drover_model::gpu_kind(text)?)
}

pub fn architecture(text: &str) -> Result<(), Invalid> {
    let is_linux = text.eq_ignore_ascii_case("linux");
    is_linux.then_some(()).ok_or_else(|| "every node's is linux; ask for a feature instead".into())
}

impl Chunk {
    fn set(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        let named = |why: Invalid| Invalid::from(format!("{name}={value}: {why}"));
        match name.to_ascii_lowercase().as_str() {
            "ppn" => {
                self.slots = count(value).map_err(named)?;
                self.ncpus = self.ncpus.max(self.slots);
            }
            "ncpus" => self.ncpus = count(value).map_err(named)?,
            "mpiprocs" => self.slots = amount(value).map_err(named)?.max(1),
            "ompthreads" => self.ompthreads = Some(count(value).map_err(named)?),
            "mem" => {
                self.memory_mb = Some(values::megabytes(value).map_err(named)?).filter(|&mb| mb > 0)
            }
            "ngpus" | "gpus" => self.gpus = amount(value).map_err(named)?,
            "gpu_type" => self.gpu_kind = Some(gpu_kind(value)?),
            "arch" => architecture(value).map_err(named)?,
            "walltime" | "place" | "pmem" | "vmem" | "pvmem" | "file" => {
                return Err(format!("{name} is for the whole job; put a comma before it").into());
            }
            "host" | "vnode" => self.host = Some(value.into()),
            _ if !is_digits(value) && yes_or_no(value).unwrap_or(false) => {
                self.features.extend(features(name)?)
            }
            _ => return Err(unknown(name)),
        }
        Ok(())
    }
}
