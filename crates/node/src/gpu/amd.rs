//! AMD's GPUs, from the topology that the kernel's compute driver shows in sysfs.

use std::fs;
use std::path::Path;

use drover_model::{Gpu, GpuVendor};

use super::{Found, kind_of};

/// In the order of the topology's nodes, which is how ROCm numbers them. The kernel refuses to
/// describe one that this process may not open, and ROCm leaves that out too.
pub fn find(sysfs: &Path) -> Vec<Found> {
    let topology = sysfs.join("class/kfd/kfd/topology/nodes");
    let names = fs::read_dir(&topology).into_iter().flatten().flatten();
    let mut nodes: Vec<u32> =
        names.filter_map(|node| node.file_name().to_str()?.parse().ok()).collect();
    nodes.sort();
    let found = nodes.iter().filter_map(|node| describe(sysfs, &topology.join(node.to_string())));
    (0..)
        .zip(found)
        .map(|(number, found)| Found { gpu: Gpu { number, ..found.gpu }, ..found })
        .collect()
}

/// None for a node that is a processor.
fn describe(sysfs: &Path, node: &Path) -> Option<Found> {
    let properties = fs::read_to_string(node.join("properties")).ok()?;
    let property = |name: &str| {
        let value = properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value?.trim().parse::<u64>().ok().filter(|&value| value > 0)
    };
    property("simd_count")?;
    let render = format!("renderD{}", property("drm_render_minor")?);
    let device = sysfs.join("class/drm").join(&render).join("device");
    let read = |file: &str| fs::read_to_string(device.join(file)).ok();
    // Only boards for servers carry their product's name.
    let architecture = || {
        let version = property("gfx_target_version")?;
        Some(format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100))
    };
    let gpu = Gpu {
        kind: read("product_name").and_then(|name| kind_of(&name)).or_else(architecture),
        vendor: Some(GpuVendor::Amd),
        devices: vec![format!("/dev/dri/{render}")],
        near: read("local_cpulist").and_then(|list| list.trim().parse().ok()).unwrap_or_default(),
        ..Gpu::default()
    };
    Some(Found {
        gpu,
        uuid: property("unique_id").map_or(String::new(), |id| format!("GPU-{id:016x}")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_the_nodes_that_compute_in_the_order_of_their_numbers() {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = sysfs.path().join("class").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        for (node, simds, minor) in [(0, 0, 0), (10, 440, 128), (2, 440, 129)] {
            write(
                &format!("kfd/kfd/topology/nodes/{node}/properties"),
                &format!(
                    "cpu_cores_count 0\nsimd_count {simds}\ngfx_target_version 90010\ndrm_render_minor {minor}\n"
                ),
            );
        }
        write("kfd/kfd/topology/nodes/3/name", "one whose properties are withheld");
        write("drm/renderD129/device/product_name", "AMD Instinct MI250X\n");
        write("drm/renderD129/device/local_cpulist", "0-3,8-11\n");
        let describe = |Found { gpu, .. }| {
            format!("{} {} {} [{}]", gpu.number, gpu.kind.unwrap(), gpu.devices[0], gpu.near)
        };
        assert_eq!(
            find(sysfs.path()).into_iter().map(describe).collect::<Vec<_>>(),
            ["0 mi250x /dev/dri/renderD129 [0-3,8-11]", "1 gfx90a /dev/dri/renderD128 []"]
        );
    }
}
