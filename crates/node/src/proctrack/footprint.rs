//! The memory that processes hold together, with no page counted twice.
//!
//! Private pages are shared only within a family: the processes that one program has forked. Its
//! eldest member counts in full. Another counts for what it has beyond the most that its parent ever
//! had, since it cannot have inherited that. The rest is its own only if nobody else maps it, which
//! takes a walk through its page tables. Walks are limited, so the result is a lower bound.

use std::collections::HashMap;

use procfs::process::{SmapsRollup, Stat, Status};

/// A walk takes about 10 ms for each gigabyte.
const MOST_WALKED_BYTES: u64 = 1 << 30;
/// A doubt about less than this is not worth a walk.
const LEAST_DOUBT_BYTES: u64 = 2 << 20;

/// The addresses of the stack and the program's end, which `fork` keeps and `execve` chooses anew.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Family([u64; 2]);

impl Family {
    pub fn of(stat: &Stat) -> Self {
        Self([stat.startstack, stat.endcode])
    }
}

pub struct Footprint {
    pid: i32,
    parent: i32,
    started: u64,
    family: Family,
    anonymous_bytes: u64,
    peak_bytes: u64,
    /// Files and shared segments, which any other process may map too.
    pub mapped_bytes: u64,
}

fn bytes(kilobytes: Option<u64>) -> u64 {
    kilobytes.unwrap_or(0) * 1024
}

impl Footprint {
    /// `stat` must be the earlier reading. A process that runs a new program in between then stays
    /// in its old family, where it counts for no more than it has.
    pub fn new(stat: &Stat, status: &Status) -> Self {
        Self {
            pid: stat.pid,
            parent: stat.ppid,
            started: stat.starttime,
            family: Family::of(stat),
            anonymous_bytes: bytes(status.rssanon),
            peak_bytes: bytes(status.vmhwm),
            mapped_bytes: bytes(status.rssfile) + bytes(status.rssshmem),
        }
    }

    /// For each process, the private memory that is not counted for another.
    pub fn shares(processes: &[Self]) -> Vec<u64> {
        let by_pid: HashMap<i32, &Self> = processes.iter().map(|it| (it.pid, it)).collect();
        let parent_of =
            |child: &Self| by_pid.get(&child.parent).filter(|it| it.family == child.family);
        let mut families: HashMap<Family, Vec<usize>> = HashMap::new();
        for (position, process) in processes.iter().enumerate() {
            families.entry(process.family).or_default().push(position);
        }
        let mut shares: Vec<u64> = processes.iter().map(|it| it.anonymous_bytes).collect();
        let mut allowance = MOST_WALKED_BYTES;
        for mut family in families.into_values() {
            let seniority = |it: &Self| (it.started, parent_of(it).is_some());
            family.sort_by_key(|&position| seniority(&processes[position]));
            let [eldest, ref younger @ ..] = family[..] else { continue };
            let allowance_before = allowance;
            for &position in younger {
                let process = &processes[position];
                let inherited = parent_of(process).map_or(u64::MAX, |parent| parent.peak_bytes);
                let doubt = process.anonymous_bytes.min(inherited);
                let size = process.anonymous_bytes + process.mapped_bytes;
                shares[position] -= doubt;
                if doubt >= LEAST_DOUBT_BYTES && size <= allowance {
                    allowance -= size;
                    shares[position] = shares[position].max(process.unshared_bytes().unwrap_or(0));
                }
            }
            // Pages that the eldest has given up meanwhile may have been counted as another's.
            if allowance < allowance_before {
                let status = processes[eldest].read::<Status>("status");
                shares[eldest] = shares[eldest].min(bytes(status.and_then(|it| it.rssanon)));
            }
        }
        shares
    }

    fn unshared_bytes(&self) -> Option<u64> {
        // After `vfork`, its parent's pages would pass for its own.
        if super::share_memory(self.pid, self.parent)? {
            return None;
        }
        let walk: SmapsRollup = self.read("smaps_rollup")?;
        let written = walk.memory_map_rollup.0.first()?.extension.map.get("Private_Dirty")?;
        Some(self.anonymous_bytes.min(*written))
    }

    fn read<T: procfs::FromRead>(&self, name: &str) -> Option<T> {
        T::from_file(format!("/proc/{}/{name}", self.pid)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of `(parent, family, gigabytes)`, numbered from 1: each too large for a walk.
    fn shares(processes: &[(i32, u64, u64)]) -> Vec<u64> {
        let process = |(pid, &(parent, family, gigabytes)): (i32, &(i32, u64, u64))| Footprint {
            pid,
            parent,
            started: pid as u64,
            family: Family([family; 2]),
            anonymous_bytes: gigabytes << 30,
            peak_bytes: gigabytes << 30,
            mapped_bytes: 0,
        };
        let processes: Vec<Footprint> = (1..).zip(processes).map(process).collect();
        Footprint::shares(&processes).iter().map(|bytes| bytes >> 30).collect()
    }

    #[test]
    fn a_large_child_counts_for_what_it_cannot_have_inherited() {
        assert_eq!(shares(&[(0, 7, 10), (1, 7, 10), (1, 7, 14), (3, 7, 15)]), [10, 0, 4, 1]);
    }

    #[test]
    fn a_child_that_runs_another_program_counts_in_full() {
        assert_eq!(shares(&[(0, 7, 10), (1, 8, 10)]), [10, 10]);
    }

    #[test]
    fn what_orphans_have_inherited_counts_once() {
        assert_eq!(shares(&[(0, 7, 10), (0, 7, 10), (0, 7, 10)]), [10, 0, 0]);
    }
}
