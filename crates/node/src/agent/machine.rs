//! The node's size and shape, and which of the kernel's CPUs its own numbers stand for.

use std::path::Path;
use std::{fs, io};

use drover_model::{IndexSet, NodeFacts, NodeLoad, NumaNode, Timestamp, Topology};
use procfs::{Current, LoadAverage, Meminfo};
use rustix::thread::CpuSet;

use super::Config;
use crate::gpu::Gpus;
use crate::proctrack::{Cgroups, origin};

/// Ordered as a node numbers its CPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpu {
    pub socket: u32,
    /// The kernel's number for the core's first thread.
    pub core: u32,
    /// The kernel's number.
    pub id: u32,
    pub numa_node: u32,
}

#[derive(Debug)]
pub struct Machine {
    pub topology: Topology,
    pub memory_mb: u64,
    /// The node's CPU `n` is entry `n`, modulo the length.
    cpus: Vec<Cpu>,
    /// Each of the node's CPUs has a real one to itself, so jobs are confined to theirs.
    pub is_exclusive: bool,
    /// The node is the machine as it is, so the kernel's CPU numbers mean something to users.
    pub is_whole: bool,
    pub gpus: Gpus,
}

pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

impl Machine {
    pub fn detect(config: &Config) -> io::Result<Self> {
        let allowed = rustix::thread::sched_getaffinity(None)?;
        let allowed = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let cpus = allowed.map(|id| describe_cpu(Path::new("/sys/devices/system/cpu"), id as u32));
        let total = Meminfo::current().map_err(io::Error::other)?.mem_total;
        let usable = origin::memory_limit_bytes().map_or(total, |limit| limit.min(total));
        let share = config.machine_share.unwrap_or((0, 1));
        let memory_mb = config.memory_mb.unwrap_or((usable >> 20) / u64::from(share.1.max(1)));
        // A guest that may run on more CPUs than it was granted shares them, as under a quota.
        let granted = config.cpus.filter(|_| config.is_guest).map(u64::from);
        let quota = origin::cpu_quota().into_iter().chain(granted).min();
        let machine = Self::new(cpus.collect(), quota, config.cpus, share, memory_mb);
        let gpus = Gpus::detect(share, config.is_guest, |near| machine.own_cpus(near));
        Ok(Self { gpus, ..machine })
    }

    pub fn new(
        mut cpus: Vec<Cpu>,
        quota: Option<u64>,
        declared: Option<u32>,
        (index, count): (u32, u32),
        memory_mb: u64,
    ) -> Self {
        cpus.sort();
        let usable = quota.map_or(cpus.len(), |quota| cpus.len().min(quota as usize));
        let (index, count) = (index as usize, count.max(1) as usize);
        let size = declared.map_or(usable / count, |cpus| cpus as usize).max(1);
        // Under a quota others share these CPUs, and pinning would crowd everyone onto the first.
        let is_exclusive =
            usable == cpus.len() && index < count && size.saturating_mul(count) <= usable;
        let is_whole = is_exclusive && size == cpus.len();
        let flat = Topology { sockets: 1, cores_per_socket: size as u32, threads_per_core: 1 };
        let topology = regular_topology(&cpus).filter(|_| is_whole && declared.is_none());
        if is_exclusive {
            cpus = cpus[index * size..][..size].to_vec();
        } else {
            cpus.sort_by_key(|cpu| cpu.id);
        }
        let (topology, gpus) = (topology.unwrap_or(flat), Gpus::default());
        Self { topology, memory_mb, cpus, is_exclusive, is_whole, gpus }
    }

    pub fn cpu(&self, number: u32) -> Cpu {
        self.cpus[number as usize % self.cpus.len()]
    }

    pub fn kernel_cpus(&self, numbers: &IndexSet) -> IndexSet {
        numbers.iter().map(|number| self.cpu(number).id).collect()
    }

    fn own_cpus(&self, kernel_cpus: &IndexSet) -> IndexSet {
        (0..self.topology.cpus()).filter(|&cpu| kernel_cpus.contains(self.cpu(cpu).id)).collect()
    }

    pub fn facts(
        &self,
        cgroups: &Cgroups,
        criu: &Result<std::path::PathBuf, String>,
    ) -> io::Result<NodeFacts> {
        let system = rustix::system::uname();
        let temporary =
            rustix::fs::statvfs("/tmp").map(|disk| disk.f_blocks.saturating_mul(disk.f_frsize));
        Ok(NodeFacts {
            addresses: super::addresses::of_this_machine(),
            host: system.nodename().to_string_lossy().into_owned(),
            topology: self.topology,
            memory_mb: self.memory_mb,
            tmp_disk_mb: temporary.unwrap_or(0) >> 20,
            architecture: system.machine().to_string_lossy().into_owned(),
            kernel: format!("Linux {}", system.release().to_string_lossy()),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            boot_id: boot_id()?,
            booted: Timestamp::from_seconds(procfs::boot_time_secs().unwrap_or(0) as i64),
            agent_started: crate::now(),
            agent_pid: std::process::id(),
            proctrack: if cgroups.unified.is_some() { "cgroup" } else { "subreaper" }.to_owned(),
            checkpoint_obstacle: criu.as_ref().err().cloned(),
            enforces_memory: cgroups.memory().is_some(),
            network: drover_model::NetworkFacts::default(),
            gpus: self.gpus.found.clone(),
            numa: self.numa(Path::new("/sys/devices/system/node")),
        })
    }

    /// Empty where the kernel has no NUMA support.
    fn numa(&self, sysfs: &Path) -> Vec<NumaNode> {
        let describe = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
            let memory = fs::read_to_string(entry.path().join("meminfo")).ok()?;
            let kilobytes = memory.split_once("MemTotal:")?.1.split_whitespace().next()?;
            let cpus = (0..self.topology.cpus()).filter(|&cpu| self.cpu(cpu).numa_node == id);
            Some(NumaNode {
                id,
                cpus: cpus.collect(),
                memory_mb: kilobytes.parse::<u64>().ok()? >> 10,
            })
        };
        let mut nodes: Vec<_> =
            fs::read_dir(sysfs).into_iter().flatten().flatten().filter_map(describe).collect();
        nodes.sort_by_key(|node| node.id);
        nodes
    }

    pub fn load(&self) -> Option<NodeLoad> {
        let memory = Meminfo::current().ok()?;
        Some(NodeLoad {
            cpu_load: (LoadAverage::current().ok()?.five * 100.0).round() as u32,
            free_memory_mb: (memory.mem_available.unwrap_or(memory.mem_free) >> 20)
                .min(self.memory_mb),
        })
    }
}

/// Where sysfs does not say, each CPU is a core of one socket.
fn describe_cpu(sysfs: &Path, id: u32) -> Cpu {
    let directory = sysfs.join(format!("cpu{id}"));
    let first_number = |file: &str| {
        let text = fs::read_to_string(directory.join("topology").join(file)).ok()?;
        text.split([',', '-', '\n']).next()?.parse().ok()
    };
    let mut names =
        fs::read_dir(&directory).into_iter().flatten().flatten().map(|entry| entry.file_name());
    Cpu {
        socket: first_number("physical_package_id").unwrap_or(0),
        core: first_number("thread_siblings_list").unwrap_or(id),
        id,
        numa_node: names
            .find_map(|name| name.to_str()?.strip_prefix("node")?.parse().ok())
            .unwrap_or(0),
    }
}

/// None if sockets or cores differ in size, as on a chip with two kinds of core.
fn regular_topology(cpus: &[Cpu]) -> Option<Topology> {
    let common_size = |together: fn(&Cpu, &Cpu) -> bool| {
        let mut sizes = cpus.chunk_by(together).map(<[Cpu]>::len);
        sizes.next().filter(|&first| sizes.all(|size| size == first))
    };
    let (socket, core) =
        (common_size(|a, b| a.socket == b.socket)?, common_size(|a, b| a.core == b.core)?);
    Some(Topology {
        sockets: (cpus.len() / socket) as u32,
        cores_per_socket: (socket / core) as u32,
        threads_per_core: core as u32,
    })
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Two sockets of two cores of two threads, numbered as Linux does on x86: 0 and 4 share a core.
    pub fn eight_threads() -> Vec<Cpu> {
        let sysfs = tempfile::tempdir().unwrap();
        let describe = |id: u32| {
            let (cpu, socket) = (sysfs.path().join(format!("cpu{id}")), id % 4 / 2);
            fs::create_dir_all(cpu.join("topology")).unwrap();
            fs::create_dir(cpu.join(format!("node{socket}"))).unwrap();
            fs::write(cpu.join("topology/physical_package_id"), format!("{socket}\n")).unwrap();
            fs::write(
                cpu.join("topology/thread_siblings_list"),
                format!("{},{}\n", id % 4, id % 4 + 4),
            )
            .unwrap();
            describe_cpu(sysfs.path(), id)
        };
        (0..8).map(describe).collect()
    }

    fn ids(machine: &Machine) -> Vec<u32> {
        (0..machine.topology.cpus()).map(|number| machine.cpu(number).id).collect()
    }

    #[test]
    fn cpus_are_numbered_by_socket_then_core_then_thread() {
        let machine = Machine::new(eight_threads(), None, None, (0, 1), 1);
        assert_eq!(
            machine.topology,
            Topology { sockets: 2, cores_per_socket: 2, threads_per_core: 2 }
        );
        assert_eq!(ids(&machine), [0, 4, 1, 5, 2, 6, 3, 7]);
        assert_eq!(machine.cpu(4).numa_node, 1);
    }

    #[test]
    fn each_numa_node_has_its_cpus_and_its_memory() {
        let sysfs = tempfile::tempdir().unwrap();
        for id in 0..3 {
            let directory = sysfs.path().join(format!("node{id}"));
            fs::create_dir(&directory).unwrap();
            let memory =
                format!("Node {id} MemTotal:   {} kB\nNode {id} MemFree: 1 kB\n", 2048 << id);
            fs::write(directory.join("meminfo"), memory).unwrap();
        }
        let numa = Machine::new(eight_threads(), None, None, (0, 1), 1).numa(sysfs.path());
        let layout: Vec<_> =
            numa.iter().map(|node| (node.cpus.ranges().to_string(), node.memory_mb)).collect();
        assert_eq!(layout, [("0-3".into(), 2), ("4-7".into(), 4), (String::new(), 8)]);
    }

    #[test]
    fn unequal_cores_count_as_one_cpu_each() {
        let machine = Machine::new(eight_threads()[..5].to_vec(), None, None, (0, 1), 1);
        assert_eq!(
            machine.topology,
            Topology { sockets: 1, cores_per_socket: 5, threads_per_core: 1 }
        );
    }

    #[test]
    fn nodes_on_one_machine_get_their_own_cpus_only_if_there_are_enough() {
        let second_of_two = Machine::new(eight_threads(), None, Some(4), (1, 2), 1);
        assert_eq!((second_of_two.is_exclusive, ids(&second_of_two)), (true, vec![2, 6, 3, 7]));
        assert!(!Machine::new(eight_threads(), None, Some(4), (1, 3), 1).is_exclusive);
    }

    #[test]
    fn a_quota_shrinks_the_node_and_pins_nothing() {
        let machine = Machine::new(eight_threads(), Some(3), None, (0, 1), 1);
        assert_eq!((machine.topology.cpus(), machine.is_exclusive), (3, false));
    }
}
