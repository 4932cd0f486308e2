//! Which devices a step may open, as a program attached to its cgroup.
//!
//! The program is a list of rules, of which the first that matches decides; any other device is
//! allowed. It stays attached for as long as the cgroup exists, whatever becomes of its loader.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use aya_obj::generated::bpf_insn;

use super::doing;
use crate::bpf::{Hook, Program};

/// Of `uverbs`, `umad` and `issm`. Beyond 32 adapters the kernel picks another.
const INFINIBAND_MAJOR: u32 = 231;

const BPF_DEVCG_DEV_CHAR: u32 = 2;

/// About character devices.
#[derive(Debug, PartialEq, Eq)]
pub struct DeviceRule {
    pub major: u32,
    /// None matches all.
    pub minor: Option<u32>,
    pub allow: bool,
}

/// Denies every RDMA device but those of the `granted` adapters.
pub fn rdma_rules(sysfs: &Path, granted: &[String]) -> Vec<DeviceRule> {
    let entries = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten();
    let line = |path: PathBuf| Some(fs::read_to_string(path).ok()?.trim().to_owned());
    let is_granted = |device: String| {
        let device = sysfs.join("class/infiniband").join(device);
        // RoCE names its interface in each port; InfiniBand's is a child of the same PCI device.
        let of_ports = entries(device.join("ports"))
            .filter_map(|port| line(port.path().join("gid_attrs/ndevs/0")));
        let siblings =
            entries(device.join("device/net")).flat_map(|net| net.file_name().into_string());
        of_ports.chain(siblings).any(|interface| granted.contains(&interface))
    };
    let rule = |verbs: fs::DirEntry| {
        let numbers = line(verbs.path().join("dev"))?;
        let (major, minor) = numbers.split_once(':')?;
        let allow = line(verbs.path().join("ibdev")).is_some_and(is_granted);
        Some(DeviceRule { major: major.parse().ok()?, minor: Some(minor.parse().ok()?), allow })
    };
    let rest = DeviceRule { major: INFINIBAND_MAJOR, minor: None, allow: false };
    entries(sysfs.join("class/infiniband_verbs")).filter_map(rule).chain([rest]).collect()
}

fn assemble(rules: &[DeviceRule]) -> Vec<bpf_insn> {
    let [result, context, kind, major, minor] = [0, 1, 2, 3, 4];
    let instruction = |code, (target, source), off, constant: u32| bpf_insn {
        code,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(target, source),
        off,
        imm: constant as i32,
    };
    let load = |register, offset| instruction(0x61, (register, context), offset, 0);
    let skip_unless = |register, value, count| instruction(0x55, (register, 0), count, value);
    let decide = |allow: bool| {
        [instruction(0xb7, (result, 0), 0, allow.into()), instruction(0x95, (0, 0), 0, 0)]
    };
    let keep_low_half = instruction(0x57, (kind, 0), 0, 0xffff);
    let mut program = vec![load(kind, 0), keep_low_half, load(major, 4), load(minor, 8)];
    for rule in rules {
        let minor = rule.minor.map(|number| skip_unless(minor, number, 2));
        let rest = 2 + i16::from(minor.is_some());
        program.push(skip_unless(kind, BPF_DEVCG_DEV_CHAR, rest + 1));
        program.push(skip_unless(major, rule.major, rest));
        program.extend(minor.into_iter().chain(decide(rule.allow)));
    }
    program.extend(decide(true));
    program
}

pub fn program(rules: &[DeviceRule]) -> io::Result<Program> {
    Program::load("drover_devices", Hook::Device, &assemble(rules), c"MIT")
        .map_err(doing("load a cgroup device program"))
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
        let mut rules = rdma_rules(sysfs.path(), &["ib0".into(), "eth2".into()]);
        rules[..3].sort_by_key(|rule| rule.minor);
        let verdicts: Vec<_> = rules.iter().map(|rule| (rule.minor, rule.allow)).collect();
        assert_eq!(
            verdicts,
            [(Some(190), true), (Some(191), false), (Some(192), true), (None, false)]
        );
    }
}
