//! Through PBS's task manager, with whichever library the site has.

use std::cell::Cell;
use std::collections::HashMap;
use std::env::var_os;
use std::ffi::{CString, OsStr, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::ptr;

use anyhow::{Context, Result, anyhow, bail};
use drover_model::{Exit, NodeName};
use libloading::Library;

use super::{KEEPER, Launch, Notice};
use crate::nest::{briefing, keeper, variables};
use crate::output::shown;

const LIBRARY_VARIABLE: &str = "DROVER_TM_LIBRARY";
const LIBRARY_NAMES: [&str; 2] = ["libtorque.so.2", "libpbs.so.0"];
const SUCCESS: c_int = 0;
const NULL_EVENT: c_int = 0;
/// What polling gives when no event is outstanding: `TM_ENOEVENT` or `TM_ENOTFOUND`.
const NOTHING_PENDING: [c_int; 2] = [17001, 17006];

type Words = *const *const c_char;

#[repr(C)]
struct Roots {
    tasks: [c_uint; 2],
    counts: [c_int; 3],
    task_list: *mut c_uint,
}

struct Calls {
    init: unsafe extern "C" fn(*mut c_void, *mut Roots) -> c_int,
    nodeinfo: unsafe extern "C" fn(*mut *mut c_int, *mut c_int) -> c_int,
    spawn: unsafe extern "C" fn(c_int, Words, Words, c_int, *mut c_uint, *mut c_int) -> c_int,
    obit: unsafe extern "C" fn(c_uint, *mut c_int, *mut c_int) -> c_int,
    kill: unsafe extern "C" fn(c_uint, c_int, *mut c_int) -> c_int,
    poll: unsafe extern "C" fn(c_int, *mut c_int, c_int, *mut c_int) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
}

impl Calls {
    /// Returns them with the library connected, and the id of each slot.
    fn connect(path: &Path) -> Result<(Self, Vec<c_int>)> {
        // SAFETY: these are the signatures of `tm.h`, and the library is never unloaded. The list
        // that `tm_nodeinfo` gives has as many entries as it says.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path.as_os_str())?));
            let calls = Self {
                init: *library.get("tm_init")?,
                nodeinfo: *library.get("tm_nodeinfo")?,
                spawn: *library.get("tm_spawn")?,
                obit: *library.get("tm_obit")?,
                kill: *library.get("tm_kill")?,
                poll: *library.get("tm_poll")?,
                finalize: *library.get("tm_finalize")?,
            };
            let mut roots = Roots { tasks: [0; 2], counts: [0; 3], task_list: ptr::null_mut() };
            check("tm_init", (calls.init)(ptr::null_mut(), &mut roots))?;
            let (mut list, mut count) = (ptr::null_mut(), 0);
            check("tm_nodeinfo", (calls.nodeinfo)(&mut list, &mut count))?;
            let count = usize::try_from(count).ok().filter(|_| !list.is_null());
            let ids = std::slice::from_raw_parts(list, count.context("it lists no nodes")?);
            Ok((calls, ids.to_vec()))
        }
    }
}

fn check(call: &str, code: c_int) -> Result<()> {
    if code == SUCCESS { Ok(()) } else { Err(anyhow!("{call} failed with TM error {code}")) }
}

fn libraries() -> Vec<PathBuf> {
    if let Some(path) = var_os(LIBRARY_VARIABLE).filter(|path| !path.is_empty()) {
        return vec![path.into()];
    }
    let flags = Command::new("pbs-config").arg("--libs").stdin(Stdio::null()).output();
    let flags = flags.map(|ran| ran.stdout).unwrap_or_default();
    let listed = flags.split(u8::is_ascii_whitespace).filter_map(|flag| flag.strip_prefix(b"-L"));
    let listed = listed.map(|directory| PathBuf::from(OsStr::from_bytes(directory)));
    let openpbs = PathBuf::from(var_os("PBS_EXEC").unwrap_or_else(|| "/opt/pbs".into()));
    // With no directory, the loader searches its own.
    let directories = [PathBuf::new()].into_iter().chain(listed).chain([openpbs.join("lib")]);
    directories.flat_map(|directory| LIBRARY_NAMES.map(|name| directory.join(name))).collect()
}

/// The library writes to the cells while it is polled, so a task must not move.
struct Task {
    node: NodeName,
    id: Cell<c_uint>,
    status: Cell<c_int>,
}

enum Awaited {
    Start(Box<Task>),
    Exit(Box<Task>),
}

pub struct Tm {
    calls: Calls,
    /// Each node's first slot.
    slots: HashMap<NodeName, c_int>,
    events: HashMap<c_int, Awaited>,
    notices: Vec<Notice>,
    /// Also for a task whose start is yet to be heard of.
    signal: Option<c_int>,
}

impl Tm {
    /// `slots` are the lines of the node file.
    pub fn connect(slots: Vec<NodeName>) -> Result<Self> {
        let mut complaint = "there is no libtorque.so.2 or libpbs.so.0".to_owned();
        for path in libraries() {
            match Calls::connect(&path) {
                Ok((calls, ids)) if ids.len() == slots.len() => {
                    let slots = slots.into_iter().zip(ids).rev().collect();
                    let (events, notices) = (HashMap::new(), Vec::new());
                    return Ok(Self { calls, slots, events, notices, signal: None });
                }
                Ok(_) => bail!("the node file has been changed; restore it, or use --hosts"),
                Err(error) if path.exists() || !error.is::<libloading::Error>() => {
                    complaint = format!("{}: {error:#}", shown(&path));
                }
                Err(_) => {}
            }
        }
        bail!(
            "cannot use PBS's task manager ({complaint}); set {LIBRARY_VARIABLE} to the site's \
             library, or start the agents through ssh with --hosts"
        )
    }

    fn notify(&mut self, task: &Task, why: String, is_clear: bool) {
        self.notices.push(Notice { node: task.node.clone(), why, is_clear });
    }

    fn send_signal(&self, task: &Task) {
        if let Some(signal) = self.signal {
            // SAFETY: the event is written before the call returns.
            unsafe { (self.calls.kill)(task.id.get(), signal, &mut 0) };
        }
    }

    fn signal_all(&mut self, signal: c_int) {
        self.signal = Some(signal);
        for awaited in self.events.values() {
            if let Awaited::Exit(task) = awaited {
                self.send_signal(task);
            }
        }
    }

    fn hear(&mut self, awaited: Awaited, error: c_int) {
        match awaited {
            Awaited::Start(task) => {
                let mut event = NULL_EVENT;
                let watched = check("tm_spawn", error).and_then(|()| {
                    // SAFETY: the task stays in `events` until its status has been written.
                    check("tm_obit", unsafe {
                        (self.calls.obit)(task.id.get(), task.status.as_ptr(), &mut event)
                    })
                });
                if let Err(error) = watched {
                    return self.notify(&task, explain_refusal(&error), false);
                }
                self.send_signal(&task);
                self.events.insert(event, Awaited::Exit(task));
            }
            Awaited::Exit(task) => {
                let exit = match task.status.get() {
                    status @ 256.. => Exit::Signal((status - 256) as u8),
                    status => Exit::Code(status as u8),
                };
                match check("tm_obit", error) {
                    Ok(()) => self.notify(&task, keeper::explain(exit), true),
                    Err(error) => self.notify(&task, error.to_string(), false),
                }
            }
        }
    }
}

fn explain_refusal(error: &anyhow::Error) -> String {
    format!("{error}; see that the node is up, and has this program at the same path")
}

fn pointers(words: &[CString]) -> Vec<*const c_char> {
    words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect()
}

impl Launch for Tm {
    fn start(&mut self, nodes: &[NodeName], briefing: &str, _logs: &Path) -> Result<()> {
        let is_passed_on = |name: &OsStr, value: &OsStr| {
            !variables::is_outer_jobs(name, value)
                && !variables::GPU_LISTS.iter().any(|list| name == *list)
        };
        let environment = std::env::vars_os()
            .filter(|(name, value)| is_passed_on(name, value))
            .chain([(briefing::VARIABLE.into(), briefing.into())])
            .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()))
            .collect::<Result<Vec<_>, _>>()?;
        let (program, environment_pointers) = (std::env::current_exe()?, pointers(&environment));
        for node in nodes {
            let [part, keeper] = KEEPER.map(str::as_bytes);
            let words = [program.as_os_str().as_bytes(), part, keeper, node.as_bytes()];
            let words = words.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
            let slot = *self.slots.get(node).context("the node file has been changed")?;
            let task = Box::new(Task { node: node.clone(), id: 0.into(), status: 0.into() });
            let (arguments, mut event) = (pointers(&words), NULL_EVENT);
            // SAFETY: both lists end in a null, and are copied before the call returns. The task
            // stays in `events` until its id has been written.
            let code = unsafe {
                (self.calls.spawn)(
                    words.len() as c_int,
                    arguments.as_ptr(),
                    environment_pointers.as_ptr(),
                    slot,
                    task.id.as_ptr(),
                    &mut event,
                )
            };
            match check("tm_spawn", code) {
                Ok(()) => drop(self.events.insert(event, Awaited::Start(task))),
                Err(error) => self.notify(&task, explain_refusal(&error), false),
            }
        }
        Ok(())
    }

    fn exits(&mut self) -> Vec<Notice> {
        while !self.events.is_empty() {
            let (mut event, mut error) = (NULL_EVENT, SUCCESS);
            // SAFETY: every cell that the library may write to is alive in `events`.
            let code = unsafe { (self.calls.poll)(NULL_EVENT, &mut event, 0, &mut error) };
            if let Some(awaited) = self.events.remove(&event) {
                self.hear(awaited, if code == SUCCESS { error } else { code });
            } else if code != SUCCESS && !NOTHING_PENDING.contains(&code) {
                let why = format!("tm_poll failed with TM error {code}");
                // Nothing is polled again, so nothing more is written to them.
                for (_, Awaited::Start(task) | Awaited::Exit(task)) in
                    std::mem::take(&mut self.events)
                {
                    self.notify(&task, why.clone(), false);
                }
            } else if code != SUCCESS || event == NULL_EVENT {
                break;
            }
        }
        std::mem::take(&mut self.notices)
    }

    fn terminate(&mut self) {
        self.signal_all(libc::SIGTERM);
    }

    fn kill(&mut self) {
        self.signal_all(libc::SIGKILL);
    }
}

impl Drop for Tm {
    fn drop(&mut self) {
        // SAFETY: the library is connected, and is not called again.
        unsafe { (self.calls.finalize)() };
    }
}
