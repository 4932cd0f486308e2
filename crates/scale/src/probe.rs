//! What the kernel says that a process uses.

use anyhow::{Context, Result};
use procfs::process::Process;

pub struct Probe(Process);

fn megabytes(kibibytes: Option<u64>) -> Result<f64> {
    Ok(kibibytes.context("the process has exited")? as f64 * 1024.0 / 1e6)
}

impl Probe {
    pub fn of(pid: u32) -> Result<Self> {
        Ok(Self(Process::new(pid.try_into()?)?))
    }

    /// Of the threads that it has now.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let threads = self.0.tasks()?.flatten().filter_map(|thread| thread.schedstat().ok());
        Ok(threads.map(|thread| thread.sum_exec_runtime).sum::<u64>() as f64 / 1e9)
    }

    pub fn memory_mb(&self) -> Result<f64> {
        megabytes(self.0.status()?.vmrss)
    }

    pub fn peak_memory_mb(&self) -> Result<f64> {
        megabytes(self.0.status()?.vmhwm)
    }

    pub fn descriptors(&self) -> Result<f64> {
        Ok(self.0.fd()?.count() as f64)
    }
}
