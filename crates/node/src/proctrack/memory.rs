//! The memory controller's files, in both versions.

use std::io::{self, ErrorKind};
use std::path::Path;

use drover_model::MemoryKill;

use super::OpenFiles;
use super::cgroups::{field, read, write};

#[derive(Debug, Clone, Copy)]
pub struct MemoryMeter<'a> {
    path: &'a Path,
    is_legacy: bool,
    files: Option<&'a OpenFiles>,
}

/// What the kernel knows of a cgroup whose processes are gone.
#[derive(Debug, Clone, Copy)]
pub struct MemoryRemains {
    /// As [`MemoryMeter::peak_bytes`].
    pub peak_bytes: Option<u64>,
    /// Page cache and the kernel's own memory.
    pub cached_bytes: u64,
    /// Files in memory and shared segments, which the kernel cannot take back.
    pub shared_bytes: u64,
}

const LEGACY_KERNEL_PEAK: &str = "memory.kmem.max_usage_in_bytes";

impl<'a> MemoryMeter<'a> {
    pub fn unified(path: &'a Path) -> Self {
        Self { path, is_legacy: false, files: None }
    }

    pub fn legacy(path: &'a Path) -> Self {
        Self { path, is_legacy: true, files: None }
    }

    pub fn keeping(self, files: &'a OpenFiles) -> Self {
        Self { files: Some(files), ..self }
    }

    fn named(self, unified: &'static str, legacy: &'static str) -> &'static str {
        if self.is_legacy { legacy } else { unified }
    }

    fn read(self, name: &'static str) -> Option<String> {
        self.files.map_or_else(|| read(self.path, name), |files| files.read(self.path, name))
    }

    fn number(self, name: &'static str) -> Option<u64> {
        self.read(name)?.trim().parse().ok()
    }

    fn limit_file(self) -> &'static str {
        self.named("memory.max", "memory.limit_in_bytes")
    }

    fn peak_file(self) -> &'static str {
        self.named("memory.peak", "memory.max_usage_in_bytes")
    }

    /// Swap gives no more than that.
    pub(super) fn limit(self, bytes: u64) -> io::Result<()> {
        write(self.path, self.limit_file(), bytes)?;
        let swap = match self.is_legacy {
            false => write(self.path, "memory.swap.max", 0),
            true => write(self.path, "memory.memsw.limit_in_bytes", bytes),
        };
        match swap {
            // The kernel does not count swap.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    pub fn limit_bytes(self) -> Option<u64> {
        // In version 1, no limit reads as the largest multiple of the page size.
        self.number(self.limit_file()).filter(|&bytes| bytes < 1 << 62)
    }

    /// Whether the kernel has killed a process in here for lack of memory.
    pub fn has_killed(self) -> bool {
        let counters = self.read(self.named("memory.events", "memory.oom_control"));
        counters.and_then(|text| field(&text, "oom_kill")).is_some_and(|kills| kills > 0)
    }

    /// The most that was ever charged, page cache included. Version 2 has it from Linux 5.19.
    pub fn peak_bytes(self) -> Option<u64> {
        self.number(self.peak_file())
    }

    /// Says whether the peak starts again, which in version 2 it can from Linux 6.12.
    pub fn reset_peak(self) -> bool {
        self.files.is_some_and(|files| {
            if self.is_legacy {
                files.reset(self.path, LEGACY_KERNEL_PEAK);
            }
            files.reset(self.path, self.peak_file())
        })
    }

    /// Anonymous and shared memory now: what the kernel cannot take back.
    pub fn resident_bytes(self) -> Option<u64> {
        let text = self.read("memory.stat")?;
        let names = [self.named("anon", "total_rss"), self.named("shmem", "total_shmem")];
        names.iter().map(|name| field(&text, name)).sum()
    }

    pub fn remains(self) -> Option<MemoryRemains> {
        let text = self.read("memory.stat")?;
        let kernel = match self.is_legacy {
            false => field(&text, "slab")?,
            true => self.number(LEGACY_KERNEL_PEAK).unwrap_or(0),
        };
        Some(MemoryRemains {
            peak_bytes: self.peak_bytes(),
            cached_bytes: field(&text, self.named("file", "total_cache"))? + kernel,
            shared_bytes: field(&text, self.named("shmem", "total_shmem"))?,
        })
    }

    /// Whether it has met its own limit. Version 1 cannot tell that from a page cache that filled it.
    fn has_run_out(self) -> bool {
        if self.is_legacy {
            let sizes = self.limit_bytes().zip(self.peak_bytes());
            return sizes.is_some_and(|(limit, peak)| peak >= limit - limit / 16);
        }
        let counters = self.read("memory.events.local");
        counters.and_then(|text| field(&text, "oom")).is_some_and(|times| times > 0)
    }

    fn is_full_of_cache(self) -> bool {
        let text = self.read("memory.stat").unwrap_or_default();
        let cached = ["active_file", "inactive_file"]
            .map(|name| field(&text, &format!("{}{name}", self.named("", "total_"))).unwrap_or(0));
        self.limit_bytes().is_some_and(|limit| cached[0] + cached[1] > limit / 2)
    }

    /// The limit and the peak, if a process of `step` was killed for memory.
    pub fn kill_in(step: Self, job: Self) -> Option<MemoryKill> {
        step.has_killed().then(|| Self::kill(step, job))
    }

    /// The same for a step whose supervisor has died. Until `execve` a task shares the supervisor's
    /// memory, so the kernel kills the two together, and counts that in the supervisor's cgroup.
    pub fn kill_with_supervisor(step: Self, job: Self) -> Option<MemoryKill> {
        let is_cause = |meter: Self| meter.has_run_out() && !meter.is_full_of_cache();
        (step.has_killed() || is_cause(step) || is_cause(job)).then(|| Self::kill(step, job))
    }

    /// Both figures are the job's, unless it was the step's own limit that was reached.
    fn kill(step: Self, job: Self) -> MemoryKill {
        let reached = |meter: Self| {
            let limit = meter.limit_bytes()?;
            Some((limit, meter.peak_bytes().unwrap_or(limit)))
        };
        let own = reached(step).filter(|_| step.has_run_out());
        let (limit_bytes, peak_bytes) =
            own.or_else(|| reached(job)).unwrap_or((0, step.peak_bytes().unwrap_or(0)));
        MemoryKill { limit_bytes, peak_bytes }
    }
}
