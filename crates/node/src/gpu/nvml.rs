//! NVIDIA's GPUs, through the management library that comes with its driver.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::sync::LazyLock;

use drover_model::{Gpu, GpuVendor};
use libloading::Library;

use super::{Found, kind_of};

const LIBRARY: &str = "libnvidia-ml.so.1";
const SUCCESS: c_int = 0;
const NO_PERMISSION: c_int = 4;
const DRIVER_NOT_LOADED: c_int = 9;
/// The longest name or UUID, with its NUL.
const TEXT_BYTES: usize = 96;
/// Enough for the 8192 CPUs that a kernel can be built for.
const CPU_WORDS: usize = 8192 / c_ulong::BITS as usize;

type Device = *mut c_void;
type ReadText = unsafe extern "C" fn(Device, *mut c_char, c_uint) -> c_int;

/// `nvmlPciInfo_t`.
#[repr(C)]
#[derive(Default)]
struct PciInfo {
    legacy_bus_id: [u8; 16],
    domain: c_uint,
    bus: c_uint,
    device: c_uint,
    device_id: c_uint,
    subsystem_id: c_uint,
    bus_id: [u8; 32],
}

/// In the order of their PCI addresses, which is how CUDA numbers them when it is told to. NVML's
/// own order and the devices' minor numbers may each differ from that.
pub fn find() -> Result<Vec<Found>, String> {
    // SAFETY: the handle comes with its library.
    let mut found = each_device(|library, device| unsafe { describe(library, device) })?;
    found.sort_by_key(|&(address, _)| address);
    let number = |(number, (_, found)): (u32, (_, Found))| Found {
        gpu: Gpu { number, ..found.gpu },
        ..found
    };
    Ok((0..).zip(found).map(number).collect())
}

/// By device file: for how much of the last moment each ran a kernel. One in MIG mode cannot tell.
pub fn busy_percents() -> HashMap<String, u8> {
    let read = |library: &Library, device| {
        // `nvmlUtilization_t`: the processor, and then the memory.
        let mut rates = [0; 2];
        // SAFETY: the type is that of the function in nvml.h, and the handle comes with its library.
        unsafe {
            let read = library
                .get::<unsafe extern "C" fn(Device, *mut [c_uint; 2]) -> c_int>(
                    "nvmlDeviceGetUtilizationRates",
                )
                .ok()?;
            let file = describe(library, device).1.gpu.devices.pop()?;
            (read(device, &mut rates) == SUCCESS).then(|| (file, rates[0].min(100) as u8))
        }
    };
    each_device(read).into_iter().flatten().flatten().collect()
}

/// `visit` gets the library while it is initialised, and a handle from it.
fn each_device<T>(visit: impl Fn(&Library, Device) -> T) -> Result<Vec<T>, String> {
    // It may leave threads behind, so it is never unloaded.
    static LOADED: LazyLock<Option<Library>> = LazyLock::new(|| {
        // SAFETY: the driver's library is as trusted as the kernel module that it belongs to.
        unsafe { Library::new(LIBRARY) }.ok()
    });
    let Some(library) = &*LOADED else { return Ok(Vec::new()) };
    let missing =
        |error: libloading::Error| format!("{LIBRARY} is too old ({error}); update the driver");
    // SAFETY: each type is that of the function in nvml.h, and the pointers are to locals.
    unsafe {
        let init =
            library.get::<unsafe extern "C" fn() -> c_int>("nvmlInit_v2").map_err(missing)?;
        let count_devices = library
            .get::<unsafe extern "C" fn(*mut c_uint) -> c_int>("nvmlDeviceGetCount_v2")
            .map_err(missing)?;
        let open = library
            .get::<unsafe extern "C" fn(c_uint, *mut Device) -> c_int>(
                "nvmlDeviceGetHandleByIndex_v2",
            )
            .map_err(missing)?;
        let shut_down =
            library.get::<unsafe extern "C" fn() -> c_int>("nvmlShutdown").map_err(missing)?;
        match init() {
            SUCCESS => {}
            // A site's one image has the library on nodes without GPUs too.
            DRIVER_NOT_LOADED => return Ok(Vec::new()),
            code => {
                return Err(format!(
                    "NVML does not start (error {code}); see what nvidia-smi says"
                ));
            }
        }
        let mut count = 0;
        let counted = count_devices(&mut count);
        let mut found = Vec::new();
        for index in 0..count.min(1024) {
            let mut device = std::ptr::null_mut();
            match open(index, &mut device) {
                SUCCESS => found.push(visit(library, device)),
                // It is another job's, and CUDA leaves it out of its numbering too.
                NO_PERMISSION => {}
                code => tracing::warn!(
                    "GPU {index} does not answer (NVML's error {code}), and is not offered"
                ),
            }
        }
        shut_down();
        if counted != SUCCESS {
            return Err(format!(
                "NVML cannot count them (error {counted}); see what nvidia-smi says"
            ));
        }
        Ok(found)
    }
}

/// With its PCI address. What the driver cannot tell, as under WSL, is left out.
///
/// # Safety
///
/// `device` is a handle from this library, which has not been shut down.
unsafe fn describe(library: &Library, device: Device) -> ([c_uint; 3], Found) {
    let (mut pci, mut minor, mut cpus) = (PciInfo::default(), 0, [0; CPU_WORDS]);
    let text = |function: &str| {
        let mut buffer = [0_u8; TEXT_BYTES];
        // SAFETY: both functions have this type, and write no more than the length given.
        let code = unsafe {
            library.get::<ReadText>(function).ok()?(
                device,
                buffer.as_mut_ptr().cast(),
                TEXT_BYTES as c_uint,
            )
        };
        let text = CStr::from_bytes_until_nul(&buffer).ok().filter(|_| code == SUCCESS)?;
        Some(text.to_string_lossy().into_owned())
    };
    // SAFETY: each type is that of the function in nvml.h, and `cpus` has that many words.
    let has_minor = unsafe {
        if let Ok(read) = library
            .get::<unsafe extern "C" fn(Device, *mut PciInfo) -> c_int>("nvmlDeviceGetPciInfo_v3")
        {
            read(device, &mut pci);
        }
        if let Ok(read) = library
            .get::<unsafe extern "C" fn(Device, c_uint, *mut c_ulong) -> c_int>(
                "nvmlDeviceGetCpuAffinity",
            )
        {
            read(device, CPU_WORDS as c_uint, cpus.as_mut_ptr());
        }
        library
            .get::<unsafe extern "C" fn(Device, *mut c_uint) -> c_int>("nvmlDeviceGetMinorNumber")
            .is_ok_and(|read| read(device, &mut minor) == SUCCESS)
    };
    let is_near =
        |&cpu: &u32| cpus[(cpu / c_ulong::BITS) as usize] >> (cpu % c_ulong::BITS) & 1 == 1;
    let gpu = Gpu {
        kind: text("nvmlDeviceGetName").and_then(|name| kind_of(&name)),
        vendor: Some(GpuVendor::Nvidia),
        devices: has_minor.then(|| format!("/dev/nvidia{minor}")).into_iter().collect(),
        near: (0..CPU_WORDS as u32 * c_ulong::BITS).filter(is_near).collect(),
        ..Gpu::default()
    };
    (
        [pci.domain, pci.bus, pci.device],
        Found { gpu, uuid: text("nvmlDeviceGetUUID").unwrap_or_default() },
    )
}
