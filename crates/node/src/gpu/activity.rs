//! How busy GPUs are. Their drivers are asked only when somebody samples a step that has some.

use std::path::Path;
use std::time::Duration;

use drover_model::{Gpu, GpuVendor, StepSample};

use super::nvml;

const PATIENCE: Duration = Duration::from_secs(2);

/// A driver that hangs keeps one thread, and is not asked again until it has answered.
static ASKING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// The samples, with what the drivers can tell of their GPUs in good time.
pub async fn with_activity(offered: Vec<Gpu>, samples: Vec<StepSample>) -> Vec<StepSample> {
    if samples.iter().all(|sample| sample.gpus.is_empty()) {
        return samples;
    }
    let mut measured = samples.clone();
    let asking = async {
        let turn = ASKING.lock().await;
        let ask = move || {
            measure(&offered, &mut measured);
            drop(turn);
            measured
        };
        tokio::task::spawn_blocking(ask).await.ok()
    };
    tokio::time::timeout(PATIENCE, asking).await.ok().flatten().unwrap_or(samples)
}

fn measure(offered: &[Gpu], samples: &mut [StepSample]) {
    let nvidia = std::cell::LazyCell::new(nvml::busy_percents);
    for (index, percent) in samples.iter_mut().flat_map(|sample| &mut sample.gpus) {
        *percent = offered.get(*index as usize).and_then(|gpu| match gpu.vendor? {
            GpuVendor::Nvidia => gpu.devices.iter().find_map(|file| nvidia.get(file).copied()),
            GpuVendor::Amd => gpu.devices.iter().find_map(|file| amd_percent(file.as_ref())),
        });
    }
}

fn amd_percent(device: &Path) -> Option<u8> {
    let file =
        Path::new("/sys/class/drm").join(device.file_name()?).join("device/gpu_busy_percent");
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}
