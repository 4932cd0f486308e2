//! The RDMA devices that a step with a private network may open.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::bpf::{DeviceRule, Program};

/// Of `uverbs`, `umad` and `issm`. Beyond 32 adapters the kernel picks another.
const INFINIBAND_MAJOR: u32 = 231;

/// The classes in sysfs of the devices that bypass the kernel's network, each with that of their
/// adapters: verbs, Omni-Path's `/dev/hfi1_*` and Slingshot's `/dev/cxi*`.
const RDMA_CLASSES: [(&str, &str); 3] =
    [("infiniband_verbs", "infiniband"), ("hfi1_user", "infiniband"), ("cxi_user", "cxi")];

/// Denies every RDMA device but those of the `granted` adapters.
pub fn rdma_rules(sysfs: &Path, granted: &[String]) -> Vec<DeviceRule> {
    let entries = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten();
    let line = |path: PathBuf| Some(fs::read_to_string(path).ok()?.trim().to_owned());
    let is_granted = |device: PathBuf| {
        // RoCE names its interface in each port; the others' is a child of the same PCI device.
        let of_ports = entries(device.join("ports"))
            .filter_map(|port| line(port.path().join("gid_attrs/ndevs/0")));
        let siblings =
            entries(device.join("device/net")).flat_map(|net| net.file_name().into_string());
        of_ports.chain(siblings).any(|interface| granted.contains(&interface))
    };
    let classes = sysfs.join("class");
    let rule = |node: fs::DirEntry, adapters: &str| {
        let numbers = line(node.path().join("dev"))?;
        let (major, minor) = numbers.split_once(':')?;
        // Only a verbs device has another name than its adapter.
        let adapter = line(node.path().join("ibdev")).map_or(node.file_name(), Into::into);
        let allow = is_granted(classes.join(adapters).join(adapter));
        Some(DeviceRule { major: major.parse().ok()?, minor: Some(minor.parse().ok()?), allow })
    };
    let of_class = |(nodes, adapters)| {
        entries(classes.join(nodes)).filter_map(move |node| rule(node, adapters))
    };
    let rest = DeviceRule { major: INFINIBAND_MAJOR, minor: None, allow: false };
    RDMA_CLASSES.into_iter().flat_map(of_class).chain([rest]).collect()
}

pub fn program(rules: &[DeviceRule]) -> io::Result<Program> {
    Program::for_devices("drover_devices", rules)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_rdma_devices_of_granted_adapters_are_allowed() {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = sysfs.path().join("class").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        for number in 0..3 {
            write(&format!("infiniband_verbs/uverbs{number}/dev"), &format!("231:19{number}\n"));
            write(&format!("infiniband_verbs/uverbs{number}/ibdev"), &format!("hca{number}\n"));
        }
        write("infiniband/hca0/device/net/ib0/mtu", "");
        write("infiniband/hca1/device/net/ib1/mtu", "");
        write("infiniband/hca2/ports/1/gid_attrs/ndevs/0", "eth2\n");
        for number in 0..2 {
            write(&format!("hfi1_user/hfi1_{number}/dev"), &format!("240:{number}\n"));
            write(&format!("infiniband/hfi1_{number}/device/net/opa{number}/mtu"), "");
            write(&format!("cxi_user/cxi{number}/dev"), &format!("241:{number}\n"));
            write(&format!("cxi/cxi{number}/device/net/hsn{number}/mtu"), "");
        }
        let rules = rdma_rules(sysfs.path(), &["ib0", "eth2", "opa1", "hsn0"].map(Into::into));
        let with = |allow| {
            let listed = rules.iter().filter(|rule| rule.allow == allow);
            let mut numbers: Vec<_> = listed.flat_map(|r| Some((r.major, r.minor?))).collect();
            numbers.sort();
            numbers
        };
        assert_eq!(with(true), [(231, 190), (231, 192), (240, 1), (241, 0)]);
        assert_eq!(with(false), [(231, 191), (240, 0), (241, 1)]);
        assert_eq!(rules.last(), Some(&DeviceRule { major: 231, minor: None, allow: false }));
    }
}
