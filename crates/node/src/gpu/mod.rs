//! A node's GPUs: finding them, keeping each job to its own, and telling each task which to use.
//!
//! Devices are confined by job, never by step or task: ranks reach each other's GPUs directly, and
//! NCCL fails if they may not open them. A task's own GPUs are only named in its variables.

mod activity;
mod amd;
mod binding;
mod confine;
mod inherited;
mod nvml;
mod view;

use std::path::Path;

use drover_model::{Gpu, IndexSet};

pub use activity::with_activity;
pub use confine::can_confine;
pub use view::{TaskGpus, VARIABLES};

/// Words of a product's name that do not tell one model from another.
const BRANDS: [&str; 8] =
    ["nvidia", "tesla", "geforce", "quadro", "amd", "instinct", "radeon", "graphics"];
const VARIANTS: [&str; 5] = ["ti", "super", "ada", "xt", "xtx"];

/// A GPU as its driver describes it. `near` is still in the kernel's numbering.
#[derive(Debug, Clone, Default)]
struct Found {
    gpu: Gpu,
    uuid: String,
}

#[derive(Debug, Default)]
pub struct Gpus {
    /// What the agent reports.
    pub found: Vec<Gpu>,
    /// What the controller gives out, which may have been declared instead.
    pub offered: Vec<Gpu>,
    /// All that the driver has, those of other nodes on this machine included.
    on_machine: Vec<Gpu>,
    /// The agent was told which GPUs it may use, so no job may be left to choose for itself.
    is_restricted: bool,
    can_confine: std::cell::OnceCell<bool>,
}

impl Gpus {
    /// The part of the machine's GPUs that falls to node `index` of `count`. `own_cpus` turns the
    /// kernel's CPU numbers into the node's. A guest runs inside another scheduler's job.
    pub fn detect(
        (index, count): (u32, u32),
        is_guest: bool,
        own_cpus: impl Fn(&IndexSet) -> IndexSet,
    ) -> Self {
        let on_machine = on_machine();
        let granted = inherited::granted(&on_machine, is_guest, |name| std::env::var(name).ok());
        let is_restricted = granted.is_some();
        let mut on_machine: Vec<Gpu> = on_machine.into_iter().map(|found| found.gpu).collect();
        let usable = granted.unwrap_or_else(|| on_machine.clone());
        // A slice of a GPU needs the device of the whole, and only the driver knows which that is.
        if usable.iter().any(|gpu| gpu.alias.is_some()) {
            on_machine.clear();
        }
        let start = |node: u32| (node as usize * usable.len()).div_ceil(count.max(1) as usize);
        let own = usable.get(start(index)..start(index + 1)).unwrap_or_default().iter();
        let mut found: Vec<Gpu> =
            own.map(|gpu| Gpu { near: own_cpus(&gpu.near), ..gpu.clone() }).collect();
        while let Err(limit) = Gpu::check(&found) {
            tracing::warn!("a GPU is left unused: {limit}");
            found.pop();
        }
        Self { found, on_machine, is_restricted, ..Self::default() }
    }
}

/// Of one vendor, so that the graphics built into a processor never pass for a second accelerator.
fn on_machine() -> Vec<Found> {
    let nvidia = nvml::find().unwrap_or_else(|why| {
        tracing::warn!("no NVIDIA GPU is offered: {why}");
        Vec::new()
    });
    if nvidia.is_empty() { amd::find(Path::new("/sys")) } else { nvidia }
}

/// What `drover doctor` says: the GPUs that an agent would find, or why it would not.
pub fn survey() -> Result<Vec<Gpu>, String> {
    nvml::find()?;
    Ok(Gpus::detect((0, 1), false, IndexSet::clone).found)
}

/// The type as scripts ask for it: `NVIDIA A100-SXM4-80GB` is `a100`.
fn kind_of(product: &str) -> Option<String> {
    let product = product.to_ascii_lowercase();
    let words = product.split(|letter: char| !letter.is_ascii_alphanumeric());
    let words: Vec<&str> =
        words.filter(|word| !word.is_empty() && !BRANDS.contains(word)).collect();
    let number =
        words.iter().position(|word| word.contains(|letter: char| letter.is_ascii_digit()));
    let (model, rest) = words.split_at(number.map_or(words.len(), |place| place + 1));
    let variants = rest.iter().take_while(|word| VARIANTS.contains(word));
    drover_model::gpu_kind(&model.iter().chain(variants).copied().collect::<String>()).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_type_is_the_model_as_people_name_it() {
        for (product, kind) in [
            ("NVIDIA A100-SXM4-80GB", Some("a100")),
            ("Tesla V100-PCIE-16GB", Some("v100")),
            ("NVIDIA H100 80GB HBM3", Some("h100")),
            ("NVIDIA GeForce RTX 2080 Ti", Some("rtx2080ti")),
            ("NVIDIA RTX A6000", Some("rtxa6000")),
            ("NVIDIA TITAN RTX", Some("titanrtx")),
            ("AMD Instinct MI250X / MI250\n", Some("mi250x")),
            ("AMD Radeon Graphics", None),
        ] {
            assert_eq!(super::kind_of(product).as_deref(), kind);
        }
    }
}
