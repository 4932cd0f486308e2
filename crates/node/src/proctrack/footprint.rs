//! The memory that processes hold together, with no page counted twice.
//!
//! Private pages are shared only within a family: a program and the processes that it has forked.
//! The program counts in full, or its eldest fork once it has gone. Another counts for what it has
//! beyond the most that its parent ever had, since it cannot have inherited that. The rest is its own
//! only if nobody else maps it, which takes a walk through its page tables. Walks are limited, so
//! the result is a lower bound.

use std::collections::HashMap;

use procfs::FromRead;
use procfs::process::{SmapsRollup, Stat, StatFlags, Status};

/// A walk takes about 10 ms for each gigabyte.
const MOST_WALKED_BYTES: u64 = 1 << 30;
/// A doubt about less than this is not worth a walk.
const LEAST_DOUBT_BYTES: u64 = 2 << 20;

/// The addresses of the stack and the program's end, which `fork` keeps and `execve` chooses anew.
/// Where addresses are not random, several runs of one program make one family.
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
    /// It has run no program of its own.
    is_fork: bool,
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
            is_fork: stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0,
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
            let seniority = |it: &Self| (it.is_fork, it.started, parent_of(it).is_some());
            family.sort_by_key(|&position| seniority(&processes[position]));
            let programs = family.partition_point(|&position| !processes[position].is_fork);
            let (elders, younger) = family.split_at(programs.max(1));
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
            // Pages that an elder has given up meanwhile may have been counted as another's.
            for &elder in elders.iter().filter(|_| allowance < allowance_before) {
                let status = super::status(processes[elder].pid);
                shares[elder] = shares[elder].min(bytes(status.and_then(|it| it.rssanon)));
            }
        }
        shares
    }

    fn unshared_bytes(&self) -> Option<u64> {
        // After `vfork`, its parent's pages would pass for its own.
        if super::share_memory(self.pid, self.parent)? {
            return None;
        }
        let walk = SmapsRollup::from_file(format!("/proc/{}/smaps_rollup", self.pid)).ok()?;
        let sizes = &walk.memory_map_rollup.0.first()?.extension.map;
        // What it has written to files and segments is among the mapped bytes.
        let mapped: u64 =
            ["Pss_File", "Pss_Shmem"].iter().filter_map(|&name| sizes.get(name)).sum();
        Some(self.anonymous_bytes.min(sizes.get("Private_Dirty")?.saturating_sub(mapped)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    enum Birth {
        Program,
        Fork,
    }
    use Birth::{Fork, Program};

    /// Of `(parent, family, birth, gigabytes)`, numbered from 1: each too large for a walk.
    fn shares<const N: usize>(processes: [(i32, u64, Birth, u64); N]) -> Vec<u64> {
        let process =
            |(pid, (parent, family, birth, gigabytes)): (i32, (_, _, _, u64))| Footprint {
                pid,
                parent,
                started: pid as u64,
                family: Family([family; 2]),
                is_fork: matches!(birth, Fork),
                anonymous_bytes: gigabytes << 30,
                peak_bytes: gigabytes << 30,
                mapped_bytes: 0,
            };
        let processes: Vec<Footprint> = (1..).zip(processes).map(process).collect();
        Footprint::shares(&processes).iter().map(|bytes| bytes >> 30).collect()
    }

    #[test]
    fn a_large_child_counts_for_what_it_cannot_have_inherited() {
        let family = [(0, 7, Program, 10), (1, 7, Fork, 10), (1, 7, Fork, 14), (3, 7, Fork, 15)];
        assert_eq!(shares(family), [10, 0, 4, 1]);
    }

    #[test]
    fn every_program_counts_in_full_even_at_the_addresses_of_another() {
        let ranks =
            [(0, 7, Program, 10), (1, 7, Fork, 10), (0, 7, Program, 10), (3, 8, Program, 9)];
        assert_eq!(shares(ranks), [10, 0, 10, 9]);
    }

    #[test]
    fn what_orphans_have_inherited_counts_once() {
        assert_eq!(shares([(0, 7, Fork, 10), (0, 7, Fork, 10), (0, 7, Fork, 10)]), [10, 0, 0]);
    }
}
