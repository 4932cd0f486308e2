//! The lines of `show config` about interconnect accounting.

use drover_model::{PortSettings, TrafficSettings};

/// `resources` are the trackable resources that every cluster has.
pub fn entries(settings: &TrafficSettings, resources: &str) -> Vec<(&'static str, String)> {
    let ports = |kind: &str, ports: &PortSettings| {
        let names = if ports.names.is_empty() { "(all)".to_owned() } else { ports.names.join(",") };
        let PortSettings { directory, counter_bits, .. } = ports;
        format!("node-wide {kind}={names} directory={directory} counter_bits={counter_bits}")
    };
    let bpf = settings.bpf.map(|bpf| {
        let (step, node) = (bpf.peers_per_step, bpf.peers_per_node);
        format!("per-job peers_per_step={step} peers_per_node={node}")
    });
    let sources = [
        ("bpf", "InterconnectBPF", bpf),
        ("sysfs", "InterconnectSysfs", settings.sysfs.as_ref().map(|s| ports("interfaces", s))),
        ("ofed", "InterconnectOFED", settings.ofed.as_ref().map(|s| ports("ports", s))),
    ];
    let (mut entries, mut plugins, mut resources) = (Vec::new(), Vec::new(), resources.to_owned());
    for (source, key, value) in sources {
        let Some(value) = value else { continue };
        entries.push((key, value));
        plugins.push(format!("acct_gather_interconnect/{source}"));
        resources += &format!(",ic/{source}");
    }
    let plugins = if plugins.is_empty() { "(null)".to_owned() } else { plugins.join(",") };
    entries.extend([
        ("AcctGatherInterconnectType", plugins),
        ("AccountingStorageTRES", resources),
        ("JobAcctGatherFrequency", format!("network={}", settings.interval)),
    ]);
    entries
}
