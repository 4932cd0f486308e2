//! The few parts of libpmix's server interface that we use. They are the same from PMIx 3 to 6.

use std::ffi::{CStr, CString, OsString, c_char, c_int, c_void};
use std::ptr::null_mut;

use drover_model::Bytes;

/// Names another library than the system's.
const LIBRARY_VARIABLE: &str = "DROVER_PMIX_LIBRARY";
const LIBRARY: &str = "libpmix.so.2";

pub type Status = c_int;
pub const SUCCESS: Status = 0;
pub const NOT_FOUND: Status = -46;
pub const NOT_SUPPORTED: Status = -47;
/// Success, with no callback to follow.
pub const DONE: Status = -157;
/// Higher numbers stand for sets of ranks.
pub const HIGHEST_RANK: u32 = u32::MAX - 50;

pub type Opaque = *mut c_void;
pub type Release = unsafe extern "C" fn(Opaque);
pub type Deliver = unsafe extern "C" fn(Status, *const u8, usize, Opaque, Option<Release>, Opaque);
pub type Respond = unsafe extern "C" fn(Status, *const u8, usize, Opaque);

#[repr(C)]
pub struct Proc {
    pub namespace: [u8; 256],
    pub rank: u32,
}

impl Proc {
    pub fn new(namespace: &str, rank: u32) -> Self {
        Self { namespace: padded(namespace), rank }
    }

    pub fn is_in(&self, namespace: &str) -> bool {
        self.namespace.split(|&byte| byte == 0).next() == Some(namespace.as_bytes())
    }
}

fn padded<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    bytes[..N - 1].iter_mut().zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
    bytes
}

#[repr(C)]
pub struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    text: *const c_char,
    size: [usize; 3],
}

impl Info {
    fn new(key: &str, kind: u16, data: Data) -> Self {
        Self { key: padded(key), flags: 0, value: Value { kind, data } }
    }

    pub fn yes(key: &str) -> Self {
        Self::new(key, 1, Data { flag: true })
    }

    /// The text is never freed: there are few, and libpmix may keep pointers to them.
    pub fn text(key: &str, text: impl Into<Vec<u8>>) -> Self {
        Self::new(key, 3, Data { text: CString::new(text).unwrap_or_default().into_raw() })
    }

    pub fn count(key: &str, number: u32) -> Self {
        Self::new(key, 14, Data { number })
    }

    pub fn rank(key: &str, number: u32) -> Self {
        Self::new(key, 40, Data { number })
    }
}

/// `pmix_server_module_t`. What is left null, libpmix reports as not supported.
#[repr(C)]
pub struct Callbacks {
    pub connected: unsafe extern "C" fn(&Proc, Opaque, Opaque, Opaque) -> Status,
    pub finalized: unsafe extern "C" fn(&Proc, Opaque, Opaque, Opaque) -> Status,
    pub abort: unsafe extern "C" fn(
        &Proc,
        Opaque,
        c_int,
        *const c_char,
        Opaque,
        usize,
        Opaque,
        Opaque,
    ) -> Status,
    pub fence: unsafe extern "C" fn(
        *const Proc,
        usize,
        Opaque,
        usize,
        *const u8,
        usize,
        Deliver,
        Opaque,
    ) -> Status,
    pub fetch: unsafe extern "C" fn(&Proc, Opaque, usize, Deliver, Opaque) -> Status,
    pub unused: [usize; 14],
    pub job_control:
        unsafe extern "C" fn(Opaque, Opaque, usize, Opaque, usize, Opaque, Opaque) -> Status,
    /// With room for those that later releases add.
    pub later: [usize; 64],
}

pub struct Library {
    init: unsafe extern "C" fn(&'static Callbacks, *mut Info, usize) -> Status,
    register_job:
        unsafe extern "C" fn(*const u8, c_int, *mut Info, usize, Opaque, Opaque) -> Status,
    register_rank: unsafe extern "C" fn(&Proc, u32, u32, Opaque, Opaque, Opaque) -> Status,
    fetch: unsafe extern "C" fn(&Proc, Respond, Opaque) -> Status,
    finalize: unsafe extern "C" fn() -> Status,
    describe: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Library {
    /// The library stays loaded for good.
    pub fn load() -> Result<Self, String> {
        let name = std::env::var_os(LIBRARY_VARIABLE).filter(|name| !name.is_empty());
        let name = name.unwrap_or_else(|| OsString::from(LIBRARY));
        let load = || {
            use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
            // SAFETY: this process has only its user's rights, and each field's type is that of
            // the function in pmix_server.h. libpmix's plugins need its symbols to be global.
            unsafe {
                let library =
                    Box::leak(Box::new(Library::open(Some(&name), RTLD_NOW | RTLD_GLOBAL)?));
                Ok(Self {
                    init: *library.get("PMIx_server_init")?,
                    register_job: *library.get("PMIx_server_register_nspace")?,
                    register_rank: *library.get("PMIx_server_register_client")?,
                    fetch: *library.get("PMIx_server_dmodex_request")?,
                    finalize: *library.get("PMIx_server_finalize")?,
                    describe: *library.get("PMIx_Error_string")?,
                })
            }
        };
        load().map_err(|error: libloading::Error| {
            let cause =
                std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            format!(
                "a rank asks for PMIx, but {} cannot be loaded ({cause}); install libpmix on this \
                 node, name it in {LIBRARY_VARIABLE}, or start the program with mpirun",
                Bytes::from(&*name)
            )
        })
    }

    fn check(&self, action: &str, status: Status) -> Result<(), String> {
        if status == SUCCESS || status == DONE {
            return Ok(());
        }
        // SAFETY: it gives a static string for any number.
        let text = unsafe { CStr::from_ptr((self.describe)(status)) };
        Err(format!("libpmix could not {action}: {}", text.to_string_lossy()))
    }

    pub fn start(&self, callbacks: &'static Callbacks, info: &mut [Info]) -> Result<(), String> {
        // SAFETY: the list comes with its length.
        self.check("start its server", unsafe {
            (self.init)(callbacks, info.as_mut_ptr(), info.len())
        })
    }

    /// The ranks are those on this node, and belong to this process's user.
    pub fn register(
        &self,
        namespace: &str,
        ranks: &[u32],
        info: &mut [Info],
    ) -> Result<(), String> {
        let (name, count) = (padded::<256>(namespace), ranks.len() as c_int);
        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let none = null_mut();
        // SAFETY: with no callback these calls block, so their arguments outlive their use.
        unsafe {
            let status = (self.register_job)(
                name.as_ptr(),
                count,
                info.as_mut_ptr(),
                info.len(),
                none,
                none,
            );
            self.check("register the step", status)?;
            ranks.iter().try_for_each(|&rank| {
                let status =
                    (self.register_rank)(&Proc::new(namespace, rank), uid, gid, none, none, none);
                self.check("register a rank", status)
            })
        }
    }

    /// Says whether `respond` will be called, with `context`.
    pub fn fetch(&self, rank: &Proc, respond: Respond, context: Opaque) -> bool {
        // SAFETY: it copies the rank's name, and only passes `context` back.
        unsafe { (self.fetch)(rank, respond, context) == SUCCESS }
    }

    /// Also removes the files that ranks have asked to have removed.
    pub fn finish(&self) {
        // SAFETY: it takes no argument, and refuses if the server has not started.
        unsafe { (self.finalize)() };
    }
}
