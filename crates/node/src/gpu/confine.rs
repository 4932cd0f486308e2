//! Denying a job the devices of the GPUs that are not its own.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::{fs, io};

use drover_model::{Gpu, NodeShare};

use super::Gpus;
use crate::bpf::{DeviceRule, Hook, Program};

const PROGRAM: &str = "drover_gpus";

/// Whether this process may load device programs.
pub fn can_confine() -> bool {
    Program::for_devices(PROGRAM, &[]).is_ok()
}

/// Against each of its devices that exists.
fn rules_against(gpu: &Gpu) -> impl Iterator<Item = DeviceRule> {
    let files = gpu.devices.iter().flat_map(fs::metadata);
    files.filter(|file| file.file_type().is_char_device()).map(|file| DeviceRule {
        major: rustix::fs::major(file.rdev()),
        minor: Some(rustix::fs::minor(file.rdev())),
        allow: false,
    })
}

impl Gpus {
    /// Those that the job with this share and cgroup cannot open.
    pub(super) fn hidden_from(
        &self,
        share: Option<&NodeShare>,
        cgroup: Option<&Path>,
    ) -> Vec<&Gpu> {
        let held = share.iter().flat_map(|share| &share.gpus);
        let held: Vec<&Gpu> = held.filter_map(|gpu| self.offered.get(gpu.index as usize)).collect();
        let overlap =
            |left: &Gpu, right: &Gpu| left.devices.iter().any(|path| right.devices.contains(path));
        let mut hidden: Vec<&Gpu> = Vec::new();
        for gpu in self.offered.iter().chain(&self.on_machine) {
            if !held.iter().chain(&hidden).any(|other| overlap(gpu, other))
                && rules_against(gpu).next().is_some()
            {
                hidden.push(gpu);
            }
        }
        let try_once = || {
            let works = cgroup.is_some() && can_confine();
            if !works {
                tracing::warn!(
                    "a job can open other jobs' GPUs here; to confine them, run the agent as root with cgroup v2"
                );
            }
            works
        };
        hidden.retain(|_| *self.can_confine.get_or_init(try_once));
        hidden
    }

    /// Before the job's first process. Safe to repeat.
    pub fn confine(&self, share: Option<&NodeShare>, cgroup: Option<&Path>) -> io::Result<()> {
        let rules: Vec<DeviceRule> =
            self.hidden_from(share, cgroup).into_iter().flat_map(rules_against).collect();
        match cgroup.filter(|_| !rules.is_empty()) {
            Some(cgroup) if Program::attached(cgroup, Hook::Device, PROGRAM)?.is_none() => {
                Program::for_devices(PROGRAM, &rules)?.attach(cgroup)
            }
            _ => Ok(()),
        }
    }
}
