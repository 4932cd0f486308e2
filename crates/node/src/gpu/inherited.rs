//! The GPUs that the agent's own variables allow it, as inside another scheduler's job.

use drover_model::{Gpu, GpuVendor, gpu_kind};

use super::Found;
use super::view::{CUDA, KINDS, ROCR};

/// None if nothing restricts it. As for the runtimes, the list ends at its first entry that names
/// no GPU. A guest also takes its job's word for GPUs that no driver here describes.
pub fn granted(
    on_machine: &[Found],
    is_guest: bool,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<Vec<Gpu>> {
    let vendor = on_machine.first().and_then(|found| found.gpu.vendor);
    let names: &[&str] = match vendor {
        Some(GpuVendor::Nvidia) => &[CUDA],
        Some(GpuVendor::Amd) => &[ROCR, "HIP_VISIBLE_DEVICES", CUDA],
        None => &[CUDA, ROCR],
    };
    let lists: Vec<String> = names.iter().filter_map(|name| variable(name)).collect();
    let list = lists.iter().find(|list| !list.is_empty()).or(lists.first())?;
    let kinds = variable(KINDS).unwrap_or_default();
    let mut kinds = kinds.split(',').map(|kind| gpu_kind(kind).ok());
    let resolve = |entry: &str| {
        let (kind, number) = (kinds.next().flatten(), entry.parse::<u32>().ok());
        let is_named = |found: &&Found| match number {
            Some(number) => found.gpu.number == number,
            None => entry.starts_with("GPU-") && found.uuid.starts_with(entry),
        };
        if let Some(Found { gpu, .. }) = on_machine.iter().find(is_named) {
            return Some(Gpu { kind: kind.or_else(|| gpu.kind.clone()), ..gpu.clone() });
        }
        let is_unseen = is_guest && on_machine.is_empty();
        let has_alias = entry.starts_with("MIG-") || (is_unseen && entry.starts_with("GPU-"));
        let alias = has_alias.then(|| entry.to_owned());
        (has_alias || (is_unseen && number.is_some())).then(|| Gpu {
            kind,
            vendor,
            number: number.unwrap_or(0),
            alias,
            ..Gpu::default()
        })
    };
    let mut granted: Vec<Gpu> = list.split(',').map(str::trim).map_while(resolve).collect();
    granted.sort_by_key(|gpu| (gpu.number, gpu.alias.clone()));
    granted.dedup_by_key(|gpu| (gpu.number, gpu.alias.clone()));
    Some(granted)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offered(on_machine: u32, is_guest: bool, list: Option<&str>) -> Option<String> {
        let found = |number| Found {
            gpu: Gpu { number, vendor: Some(GpuVendor::Nvidia), ..Gpu::default() },
            uuid: format!("GPU-{number}abc"),
        };
        let on_machine: Vec<Found> = (0..on_machine).map(found).collect();
        let variable = |name: &str| list.filter(|_| name == CUDA).map(Into::into);
        let name = |gpu: Gpu| gpu.alias.unwrap_or(gpu.number.to_string());
        Some(
            granted(&on_machine, is_guest, variable)?
                .into_iter()
                .map(name)
                .collect::<Vec<_>>()
                .join(" "),
        )
    }

    #[test]
    fn an_agent_has_only_the_gpus_that_its_variable_names() {
        assert_eq!(offered(4, false, None), None);
        for (list, expected) in [
            ("3, 1,1", "1 3"),
            ("GPU-2a", "2"),
            ("0,7,1", "0"),
            ("MIG-1f", "MIG-1f"),
            ("", ""),
            ("-1", ""),
            ("NoDevFiles", ""),
        ] {
            assert_eq!(offered(4, false, Some(list)).unwrap(), expected, "{list}");
        }
    }

    #[test]
    fn only_a_guest_believes_in_gpus_that_no_driver_finds() {
        assert_eq!(offered(0, true, Some("2,3")).unwrap(), "2 3");
        assert_eq!(offered(0, false, Some("2,3")).unwrap(), "");
    }
}
