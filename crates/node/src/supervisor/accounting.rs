//! What a part and each of its tasks have used.
//!
//! CPU time is exact: it comes from the kernel as processes are reaped, and from the cgroup. The
//! kernel keeps no peak for a group of processes that leaves out the page cache, so the peak is
//! the highest of three lower bounds: the largest single process, samples of the sum, and the
//! cgroup's peak less all that may have been cache.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use drover_model::Usage;
use procfs::FromRead;
use procfs::process::{Io, Stat, Status};

use super::quarters::Quarters;
use crate::proctrack::{self, CpuTime, Family, Footprint, Pid};

const FIRST_SAMPLE: Duration = Duration::from_millis(250);
const SLOWEST_SAMPLING: Duration = Duration::from_secs(30);

pub struct Accounts {
    /// By local id: the final usage of a task that has exited, else only its peak so far.
    tasks: Vec<Usage>,
    reaped: Usage,
    peak_bytes: u64,
    /// At the latest sample.
    pub resident_bytes: u64,
    interval: Duration,
    next_sample: Instant,
}

/// The bytes that some processes hold at one time.
#[derive(Clone, Copy, Default)]
struct Held {
    private: u64,
    /// The most that any one of them maps, since all may map the same.
    mapped: u64,
}

impl Held {
    fn bytes(self) -> u64 {
        self.private + self.mapped
    }
}

/// Sums everything but the peaks, which were not at one time.
fn add(total: &mut Usage, more: &Usage) {
    total.user_micros += more.user_micros;
    total.system_micros += more.system_micros;
    total.major_faults += more.major_faults;
    total.read_bytes += more.read_bytes;
    total.written_bytes += more.written_bytes;
    total.peak_memory_bytes = total.peak_memory_bytes.max(more.peak_memory_bytes);
}

impl Accounts {
    pub fn new(tasks: usize) -> Self {
        Self {
            tasks: vec![Usage::default(); tasks],
            reaped: Usage::default(),
            peak_bytes: 0,
            resident_bytes: 0,
            interval: FIRST_SAMPLE,
            next_sample: Instant::now() + FIRST_SAMPLE,
        }
    }

    pub fn next_sample(&self) -> Instant {
        self.next_sample
    }

    pub fn record_death(&mut self, task: Option<usize>, usage: &Usage) {
        add(&mut self.reaped, usage);
        if let Some(task) = task.and_then(|local| self.tasks.get_mut(local)) {
            add(task, usage);
        }
    }

    /// Looks at the living `members`, and returns the usage so far of the part and of each task.
    /// `leaders` maps the living tasks' pids to their local ids.
    pub fn sample(
        &mut self,
        quarters: &Quarters,
        members: &[Pid],
        leaders: &HashMap<i32, usize>,
    ) -> (Usage, Vec<Usage>) {
        if self.next_sample <= Instant::now() {
            self.interval = (self.interval + self.interval / 4).min(SLOWEST_SAMPLING);
            self.next_sample = Instant::now() + self.interval;
        }
        let (mut total, mut tasks) = (self.reaped, self.tasks.clone());
        let (mut footprints, mut holders) = (Vec::new(), Vec::new());
        let mut owners = leaders.clone();
        let ours = proctrack::stat(rustix::process::getpid()).map(|us| Family::of(&us));
        for stat in members.iter().filter_map(|&pid| proctrack::stat(pid)) {
            // Until it has a program of its own, a task's memory is the supervisor's.
            let status = proctrack::status(stat.pid).filter(|_| Some(Family::of(&stat)) != ours);
            let transfers = Io::from_file(format!("/proc/{}/io", stat.pid)).ok();
            let usage = usage_so_far(&stat, status.as_ref(), transfers);
            add(&mut total, &usage);
            // An orphan has lost its parent, but usually not its task's process group.
            let kin = [stat.pid, stat.ppid, stat.pgrp];
            let owner = kin.iter().find_map(|pid| owners.get(pid).copied());
            if let Some(local) = owner {
                owners.insert(stat.pid, local);
                add(&mut tasks[local], &usage);
            }
            if let Some(status) = status {
                footprints.push(Footprint::new(&stat, &status));
                holders.push(owner);
            }
        }
        // The cgroup counts a page once, however many processes share it.
        let counted = quarters.memory().and_then(|memory| memory.resident_bytes());
        let (mut whole, mut parts) = (Held::default(), vec![Held::default(); tasks.len()]);
        if counted.is_none() || tasks.len() > 1 {
            let shares = Footprint::shares(&footprints);
            for ((footprint, share), holder) in footprints.iter().zip(shares).zip(holders) {
                for held in holder.map(|local| &mut parts[local]).into_iter().chain([&mut whole]) {
                    held.private += share;
                    held.mapped = held.mapped.max(footprint.mapped_bytes);
                }
            }
        }
        let resident = counted.unwrap_or(whole.bytes());
        self.resident_bytes = resident;
        self.peak_bytes = self.peak_bytes.max(resident).max(total.peak_memory_bytes);
        for ((task, kept), held) in tasks.iter_mut().zip(&mut self.tasks).zip(parts) {
            task.peak_memory_bytes = task.peak_memory_bytes.max(held.bytes().min(resident));
            kept.peak_memory_bytes = task.peak_memory_bytes;
        }
        self.complete(quarters.cpu_time(), total, tasks)
    }

    /// The usage of the part and of each task, once every process has been reaped.
    pub fn close(&mut self, quarters: &mut Quarters) -> (Usage, Vec<Usage>) {
        self.peak_bytes = self.peak_bytes.max(self.reaped.peak_memory_bytes);
        let (counted, remains) = quarters.close();
        if let Some(remains) = remains
            && let Some(charged) = remains.peak_bytes
        {
            let cache = self.reaped.read_bytes + self.reaped.written_bytes + remains.cached_bytes;
            self.peak_bytes = self.peak_bytes.max(charged.saturating_sub(cache));
        }
        self.complete(counted, self.reaped, self.tasks.clone())
    }

    fn complete(
        &self,
        counted: Option<CpuTime>,
        mut total: Usage,
        mut tasks: Vec<Usage>,
    ) -> (Usage, Vec<Usage>) {
        total.peak_memory_bytes = self.peak_bytes;
        // A process whose parent ignores SIGCHLD is never reaped, and only the cgroup saw it.
        if let Some(CpuTime { user, system }) = counted
            && user + system > total.user_micros + total.system_micros
        {
            (total.user_micros, total.system_micros) = (user, system);
        }
        if let [only] = &mut tasks[..] {
            *only = total;
        }
        (total, tasks)
    }
}

/// With the children that it has waited for.
fn usage_so_far(stat: &Stat, status: Option<&Status>, transfers: Option<Io>) -> Usage {
    let micros = |own: u64, children: i64| {
        own.saturating_add_signed(children) * 1_000_000 / procfs::ticks_per_second()
    };
    let peak_kilobytes = status.and_then(|status| status.vmhwm);
    Usage {
        user_micros: micros(stat.utime, stat.cutime),
        system_micros: micros(stat.stime, stat.cstime),
        peak_memory_bytes: peak_kilobytes.unwrap_or(0) * 1024,
        major_faults: stat.majflt + stat.cmajflt,
        read_bytes: transfers.map_or(0, |transfers| transfers.read_bytes),
        written_bytes: transfers.map_or(0, |transfers| transfers.write_bytes),
    }
}
