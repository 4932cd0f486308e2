//! The memory controller's files, in both versions.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::cgroups::{field, number, read, write};

#[derive(Debug, Clone, Copy)]
pub enum MemoryMeter<'a> {
    Unified(&'a Path),
    Legacy(&'a Path),
}

impl MemoryMeter<'_> {
    /// Swap gives no more than that.
    pub(super) fn limit(self, bytes: u64) -> io::Result<()> {
        let swap = match self {
            Self::Unified(path) => {
                write(path, "memory.max", bytes)?;
                write(path, "memory.swap.max", 0)
            }
            Self::Legacy(path) => {
                write(path, "memory.limit_in_bytes", bytes)?;
                write(path, "memory.memsw.limit_in_bytes", bytes)
            }
        };
        match swap {
            // The kernel does not count swap.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    pub fn limit_bytes(self) -> Option<u64> {
        match self {
            Self::Unified(path) => number(path, "memory.max"),
            // No limit reads as the largest multiple of the page size.
            Self::Legacy(path) => {
                number(path, "memory.limit_in_bytes").filter(|&bytes| bytes < 1 << 62)
            }
        }
    }

    /// Whether the kernel has killed a process in here for lack of memory.
    pub fn has_killed(self) -> bool {
        let counters = match self {
            Self::Unified(path) => read(path, "memory.events"),
            Self::Legacy(path) => read(path, "memory.oom_control"),
        };
        counters.and_then(|text| field(&text, "oom_kill")).is_some_and(|kills| kills > 0)
    }

    /// The most that was ever charged, page cache included. Version 2 has it from Linux 5.19.
    pub fn peak_bytes(self) -> Option<u64> {
        match self {
            Self::Unified(path) => number(path, "memory.peak"),
            Self::Legacy(path) => number(path, "memory.max_usage_in_bytes"),
        }
    }

    /// Anonymous and shared memory now: what the kernel cannot take back.
    pub fn resident_bytes(self) -> Option<u64> {
        let (path, names) = match self {
            Self::Unified(path) => (path, ["anon", "shmem"]),
            Self::Legacy(path) => (path, ["total_rss", "total_shmem"]),
        };
        let text = read(path, "memory.stat")?;
        names.iter().map(|name| field(&text, name)).sum()
    }

    /// Page cache and the kernel's own memory now.
    pub fn cached_bytes(self) -> Option<u64> {
        match self {
            Self::Unified(path) => {
                let text = read(path, "memory.stat")?;
                ["file", "slab"].iter().map(|name| field(&text, name)).sum()
            }
            Self::Legacy(path) => {
                let kernel = number(path, "memory.kmem.max_usage_in_bytes").unwrap_or(0);
                Some(field(&read(path, "memory.stat")?, "total_cache")? + kernel)
            }
        }
    }

    /// The limit and the peak, if a process of `step` was killed for memory. Both are the job's,
    /// unless it was the step's own limit that was reached.
    pub fn kill_in(step: Self, job: Self) -> Option<drover_model::MemoryKill> {
        if !step.has_killed() {
            return None;
        }
        let reached = |meter: Self| {
            let limit = meter.limit_bytes()?;
            Some((limit, meter.peak_bytes().unwrap_or(limit)))
        };
        let own = reached(step).filter(|(limit, peak)| *peak >= limit - limit / 16);
        let (limit_bytes, peak_bytes) =
            own.or_else(|| reached(job)).unwrap_or((0, step.peak_bytes().unwrap_or(0)));
        Some(drover_model::MemoryKill { limit_bytes, peak_bytes })
    }
}
