//! What this machine lets an agent do, found by trying it.

use crate::proctrack::{Cgroups, Limits, origin};

/// The remedy wherever a user lacks a cgroup of their own.
const DELEGATE: &str = "start the cluster from a login that systemd manages, or alone in a \
                        cgroup that you may write to, as with Delegate=yes in a unit";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub subject: String,
    pub works: bool,
    /// Whether ordinary jobs need it.
    pub essential: bool,
    pub detail: String,
    pub remedy: Option<String>,
}

fn finding(subject: &str, works: bool, [gain, loss]: [&str; 2], remedy: &str) -> Finding {
    Finding {
        subject: subject.to_owned(),
        works,
        essential: false,
        detail: if works { gain } else { loss }.to_owned(),
        remedy: (!works).then(|| remedy.to_owned()),
    }
}

pub fn diagnose() -> Vec<Finding> {
    let us = rustix::process::getpid();
    let can_track = crate::proctrack::stat(us).is_some()
        && rustix::process::pidfd_open(us, rustix::process::PidfdFlags::empty()).is_ok();
    let cgroups = Cgroups::where_possible(&format!("drover-doctor-{us}"), true);
    let limits = Limits { memory_bytes: Some(1 << 30), cpus: None };
    let takes_limits = cgroups.create(&limits).is_ok();
    let counting = cgroups.unified().ok_or_else(|| "there is no cgroup v2".to_owned());
    let counting = counting
        .and_then(|path| crate::interconnect::probe(path).map_err(|error| format!("BPF: {error}")));
    let _ = cgroups.remove();
    let is_on_offer = |controller| {
        cgroups.unified.is_some()
            && origin::unified().is_some_and(|own| origin::can_enable(&own, controller))
    };
    let tracking = finding(
        "processes",
        can_track,
        [
            "can be listed and signalled",
            "cannot be listed or signalled safely, so no job could be ended",
        ],
        "mount /proc, and use Linux 5.3 or later with no filter on pidfd_open",
    );
    let obstacle = crate::switch::obstacle(cgroups.unified.is_some());
    let no_network =
        format!("jobs that ask for one are refused: {}", obstacle.as_deref().unwrap_or_default());
    vec![
        Finding { essential: true, ..tracking },
        finding(
            "cgroup v2",
            cgroups.unified.is_some(),
            [
                "every process of a job is tracked by the kernel",
                "not available here: a subreaper tracks a job's processes, and can lose some if it is killed",
            ],
            DELEGATE,
        ),
        finding(
            "memory limits",
            takes_limits && cgroups.memory().is_some() || is_on_offer("memory"),
            [
                "enforced",
                "memory is scheduled and recorded, but a job can use more than it asked for",
            ],
            DELEGATE,
        ),
        finding(
            "CPU limits",
            cgroups.confines_cpus() || is_on_offer("cpuset"),
            [
                "enforced with cpusets",
                "jobs are bound to their CPUs by affinity, which they can undo",
            ],
            "start the cluster as root, or have systemd delegate the cpuset controller to your user",
        ),
        finding(
            "traffic accounting",
            counting.is_ok(),
            [
                if crate::interconnect::has_ports("/sys/class/infiniband".as_ref()) {
                    "each job's bytes and packets are counted; add ofed to the sources to see RDMA too"
                } else {
                    "each job's bytes and packets are counted"
                },
                &format!("NetSent and NetRecv stay blank ({})", counting.err().unwrap_or_default()),
            ],
            "start the cluster as root on Linux 5.12 or later, or use the node-wide source sysfs",
        ),
        finding(
            "private networks",
            obstacle.is_none(),
            ["a job can have one, with --network=sn_all", &no_network],
            "run the agent as root on Linux 5.12 or later, with cgroup v2, vxlan, veth and nftables",
        ),
        finding(
            "other users",
            rustix::process::geteuid().is_root(),
            ["each job runs as its submitter", "a cluster started by you runs only your jobs"],
            "start the cluster as root to serve every user",
        ),
    ].into_iter().chain(gpus(cgroups.unified.is_some())).collect()
}

/// Nothing for a machine that has none.
fn gpus(has_cgroup: bool) -> Option<Finding> {
    let found = match crate::gpu::survey() {
        Ok(found) if found.is_empty() => return None,
        Ok(found) => drover_model::Gpu::counts(&found),
        Err(why) => return Some(finding("GPUs", false, ["", &why], "repair NVIDIA's driver")),
    };
    let found = found.iter().map(|gpus| format!("gpu:{gpus}")).collect::<Vec<_>>().join(",");
    Some(finding(
        "GPUs",
        has_cgroup && crate::gpu::can_confine(),
        [
            &format!("{found}; a job can open only its own"),
            &format!("{found}; a job is told which are its own, but can open the others"),
        ],
        "run the agent as root, with cgroup v2",
    ))
}
