//! A step's cgroups as its supervisor holds them, and whether they can serve one more.
//!
//! Making and removing cgroups costs as much as a shell script that does nothing. So those of a
//! brief task may go to the next task of its array, if it left nothing in them but page cache. Their
//! counters then start again, or are read against what they had counted.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use drover_model::Bytes;

use crate::at_path;
use crate::proctrack::{Cgroups, CpuTime, Limits, MemoryMeter, MemoryRemains, OpenFiles};

/// A task that had more than this charged to it was not brief enough to gain, and bounds the page
/// cache that the next one finds.
const MOST_CHARGED_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Quarters {
    pub cgroups: Cgroups,
    /// The `tasks` files of the version 1 cgroups. That moves one thread, and so avoids the lock
    /// that makes `cgroup.procs` slow.
    joins: Vec<File>,
    files: OpenFiles,
    cpu_before: CpuTime,
    /// An earlier task's, where the kernel cannot forget it.
    stale_peak_bytes: u64,
    /// The readings of [`Self::close`].
    last: Option<(CpuTime, Option<MemoryRemains>)>,
}

impl Quarters {
    pub fn new(cgroups: Cgroups, cpu_before: CpuTime) -> Self {
        Self { cgroups, cpu_before, ..Self::default() }
    }

    pub fn create(&mut self, job: &Cgroups, limits: &Limits) -> io::Result<()> {
        self.cgroups.create(limits)?;
        let open = |cgroup: &Bytes| {
            let path = cgroup.as_path().join("tasks");
            File::options().write(true).open(&path).map_err(at_path(&path))
        };
        let legacy = [&self.cgroups.legacy_memory, &job.legacy_cpuset].into_iter().flatten();
        self.joins = legacy.map(open).collect::<io::Result<_>>()?;
        Ok(())
    }

    pub fn joins(&self) -> Vec<RawFd> {
        self.joins.iter().map(AsRawFd::as_raw_fd).collect()
    }

    pub fn memory(&self) -> Option<MemoryMeter<'_>> {
        self.cgroups.memory().map(|memory| memory.keeping(&self.files))
    }

    /// The step's own.
    pub fn cpu_time(&self) -> Option<CpuTime> {
        self.cgroups.cpu_time(&self.files).map(|time| time.since(self.cpu_before))
    }

    /// The last readings, once every process has been reaped.
    pub fn close(&mut self) -> (Option<CpuTime>, Option<MemoryRemains>) {
        let time = self.cgroups.cpu_time(&self.files);
        let remains = self.memory().and_then(MemoryMeter::remains);
        self.last = time.map(|time| (time, remains));
        let own = |remains: MemoryRemains| MemoryRemains {
            peak_bytes: remains.peak_bytes.filter(|&peak| peak > self.stale_peak_bytes),
            ..remains
        };
        (time.map(|time| time.since(self.cpu_before)), remains.map(own))
    }

    /// Makes them ready for another task if they are fit for one, and gives the CPU time that they
    /// have counted. `directory` is that of cgroup v2.
    pub fn renew(&mut self, directory: BorrowedFd<'_>) -> Option<CpuTime> {
        let (time, remains) = self.last.take()?;
        // A directory has two links, and one more for each cgroup that the task made in it.
        rustix::fs::fstat(directory).ok().filter(|status| status.st_nlink == 2)?;
        if let Some(memory) = self.memory() {
            let peak = remains.filter(|remains| remains.shared_bytes == 0)?.peak_bytes?;
            if peak > MOST_CHARGED_BYTES {
                return None;
            }
            self.stale_peak_bytes = if memory.reset_peak() { 0 } else { peak };
        }
        self.cpu_before = time;
        Some(time)
    }
}
