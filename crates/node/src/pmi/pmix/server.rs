//! The PMIx server's process: it hosts libpmix, and passes what concerns other nodes to the
//! supervisor. It tells of a rank's progress before the rank can go on, so the supervisor always
//! knows how far a dead rank had come.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use drover_model::Bytes;
use drover_wire::frame::{self, FrameBuffer, FrameError};
use drover_wire::socket;

use super::gate;
use super::library::{
    Callbacks, DONE, Deliver, HIGHEST_RANK, Info, Library, NOT_FOUND, NOT_SUPPORTED, Opaque, Proc,
    SUCCESS, Status,
};
use super::protocol::{FromServer, Job, SERVER_NAME, ToServer};
use crate::own_process;
use crate::pmi::Progress;

/// The binary's hidden first argument. Descriptor 0 is the supervisor's stream, and 1 the listener.
pub const COMMAND: &str = "__pmix";
const ABORT_MESSAGE_BYTES: usize = 1024;

/// libpmix's callbacks carry no context, so theirs is global.
static JOB: OnceLock<Job> = OnceLock::new();
static LIBRARY: OnceLock<Library> = OnceLock::new();
static SUPERVISOR: Mutex<Option<UnixStream>> = Mutex::new(None);
/// The last ticket, and the open ones.
static TICKETS: Mutex<(u64, BTreeMap<u64, Callback>)> = Mutex::new((0, BTreeMap::new()));

/// libpmix's function, and the address of its context.
type Callback = (Deliver, usize);

static CALLBACKS: Callbacks = Callbacks {
    connected,
    finalized,
    abort,
    fence,
    fetch,
    unused: [0; 14],
    job_control,
    later: [0; 64],
};

pub fn main() -> ExitCode {
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(error.to_string()),
    }
}

fn serve() -> Result<(), FrameError> {
    // Signals to the step are meant for its ranks. We go when the supervisor closes our stream.
    own_process::block_signals();
    own_process::allow_most_open_files()?;
    let supervisor = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let listener = TcpListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(io::stderr()).map_err(io::Error::from)?;
    *lock(&SUPERVISOR) = Some(supervisor.try_clone()?);
    let mut frames = FrameBuffer::default();
    let job: Job = frames.read(&supervisor)?;
    let job = JOB.get_or_init(|| job);

    std::thread::Builder::new().spawn(move || admit(&listener, job).map_err(fail))?;
    while let Ok(message) = frames.read(&supervisor) {
        match message {
            ToServer::Answer { ticket, data } => deliver(ticket, data),
            ToServer::Fetch { node_id, ticket, rank } => look_up(job, (node_id, ticket, rank)),
        }
    }
    LIBRARY.get().inspect(|library| library.finish());
    Ok(())
}

/// Starts libpmix for the first caller of our own user, so that a stranger cannot make it fail.
fn admit(listener: &TcpListener, job: &Job) -> Result<(), String> {
    let trouble = |error: io::Error| format!("the PMIx server cannot admit a rank: {error}");
    let path = job.scratch.as_path().join("library");
    loop {
        let client = match listener.accept() {
            Ok((client, _)) => client,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
            Err(error) => return Err(trouble(error)),
        };
        match gate::is_ours(&client) {
            Ok(true) => {}
            // The caller has hung up already.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotConnected) => {
                continue;
            }
            Err(error) => return Err(trouble(error)),
            Ok(false) => continue,
        }
        if LIBRARY.get().is_none() {
            let library = Library::load()?;
            library.start(&CALLBACKS, &mut server_settings(job))?;
            gate::move_library(listener, &path).map_err(trouble)?;
            let ranks: Vec<u32> = job.layout.local_ranks().collect();
            library.register(&job.namespace, &ranks, &mut description(job))?;
            LIBRARY.get_or_init(|| library);
            let early = lock(&EARLY_FETCHES).take();
            early.into_iter().flatten().for_each(|wish| look_up(job, wish));
        }
        socket::connect(&path).and_then(|library| gate::join(client, library)).map_err(trouble)?;
    }
}

fn server_settings(job: &Job) -> Vec<Info> {
    vec![
        Info::text("pmix.srv.nspace", SERVER_NAME),
        Info::rank("pmix.srv.rank", 0),
        Info::text("pmix.hname", job.layout.name_of(job.layout.here)),
        Info::count("pmix.nodeid", job.layout.here),
        Info::yes("pmix.fqdn"),
        // Otherwise each rank surveys the machine for itself.
        Info::yes("pmix.srvr.share"),
        Info::text("pmix.srvr.tmpdir", &job.scratch[..]),
        Info::text("pmix.sys.tmpdir", &job.scratch[..]),
    ]
}

/// libpmix works out each rank's own facts from the two maps.
fn description(job: &Job) -> Vec<Info> {
    let (nodes, size) = (&job.layout.nodes, job.layout.size());
    let names: Vec<&str> = nodes.iter().map(|(name, _)| name.as_ref()).collect();
    let list = |ranks: &drover_model::IndexSet| {
        ranks.iter().map(|rank| rank.to_string()).collect::<Vec<_>>().join(",")
    };
    let ranks: Vec<String> = nodes.iter().map(|(_, ranks)| list(ranks)).collect();
    vec![
        Info::text("pmix.jobid", &*job.namespace),
        Info::count("pmix.univ.size", size),
        Info::count("pmix.job.size", size),
        Info::count("pmix.max.size", size),
        Info::count("pmix.job.napps", 1),
        Info::count("pmix.appnum", 0),
        Info::text("pmix.tmpdir", &job.scratch[..]),
        Info::text("pmix.nsdir", &job.scratch[..]),
        Info::yes("pmix.tdir.rmclean"),
        Info::text("pmix.nmap", names.join(",")),
        Info::text("pmix.pmap", ranks.join(";")),
    ]
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn tell(message: &FromServer) {
    let written = lock(&SUPERVISOR).as_ref().map(|supervisor| frame::write(supervisor, message));
    // Any other error means that the supervisor has closed the stream, which its reader finds.
    if let Some(Err(error @ FrameError::TooLarge { .. })) = written {
        fail(format!("the ranks exchange too much at once: {error}"));
    }
}

fn fail(reason: String) -> ExitCode {
    tell(&FromServer::Failed(reason.into()));
    ExitCode::FAILURE
}

fn issue_ticket(deliver: Deliver, context: Opaque) -> u64 {
    let (last, open) = &mut *lock(&TICKETS);
    *last += 1;
    open.insert(*last, (deliver, context.expose_provenance()));
    *last
}

fn deliver(ticket: u64, data: Option<Bytes>) {
    unsafe extern "C" fn release(data: Opaque) {
        // SAFETY: libpmix passes back, once, the box that `deliver` leaked.
        drop(unsafe { Box::from_raw(data.cast::<Bytes>()) });
    }
    let Some((deliver, context)) = lock(&TICKETS).1.remove(&ticket) else { return };
    let status = if data.is_some() { SUCCESS } else { NOT_FOUND };
    let data = Box::new(data.unwrap_or_default());
    let (start, length) =
        (if data.is_empty() { std::ptr::null() } else { data.as_ptr() }, data.len());
    let context = std::ptr::with_exposed_provenance_mut(context);
    // SAFETY: the callback and its context came together, and the data lives until `release`.
    unsafe { deliver(status, start, length, context, Some(release), Box::into_raw(data).cast()) };
}

/// Another node's id and ticket, and the rank whose data it wants.
type Wish = (u32, u64, u32);

/// Those that came before libpmix was started. None from then on.
static EARLY_FETCHES: Mutex<Option<Vec<Wish>>> = Mutex::new(Some(Vec::new()));

fn look_up(job: &Job, wish: Wish) {
    unsafe extern "C" fn respond(status: Status, data: *const u8, length: usize, wish: Opaque) {
        // SAFETY: this is the box that `look_up` leaked, and the data comes with its length.
        let ((node_id, ticket, _), data) =
            unsafe { (*Box::from_raw(wish.cast::<Wish>()), list(data, length)) };
        let data = (status == SUCCESS).then(|| data.into());
        tell(&FromServer::Fetched { node_id, ticket, data });
    }
    if let Some(early) = &mut *lock(&EARLY_FETCHES) {
        return early.push(wish);
    }
    let (rank, context) = (Proc::new(&job.namespace, wish.2), Box::into_raw(Box::new(wish)).cast());
    if !LIBRARY.get().is_some_and(|library| library.fetch(&rank, respond, context)) {
        // SAFETY: libpmix has not taken the box.
        unsafe { respond(NOT_FOUND, std::ptr::null(), 0, context) };
    }
}

/// # Safety
/// `start` is null, or points to `length` items that outlive the result.
unsafe fn list<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: as the caller has promised.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

fn is_of_step(rank: &Proc) -> bool {
    JOB.get().is_some_and(|job| rank.is_in(&job.namespace))
}

extern "C" fn connected(rank: &Proc, _: Opaque, _: Opaque, _: Opaque) -> Status {
    tell(&FromServer::Progress(Progress::Began(rank.rank)));
    DONE
}

extern "C" fn finalized(rank: &Proc, _: Opaque, _: Opaque, _: Opaque) -> Status {
    tell(&FromServer::Progress(Progress::Finalized(rank.rank)));
    DONE
}

unsafe extern "C" fn abort(
    rank: &Proc,
    _: Opaque,
    code: c_int,
    message: *const c_char,
    _victims: Opaque,
    _: usize,
    _: Opaque,
    _: Opaque,
) -> Status {
    // SAFETY: libpmix passes a string or null.
    let message = if message.is_null() { c"" } else { unsafe { CStr::from_ptr(message) } };
    let message = message.to_bytes();
    // Open MPI says this when it has nothing to say.
    let message =
        if message == b"N/A" { &[] } else { &message[..message.len().min(ABORT_MESSAGE_BYTES)] };
    tell(&FromServer::Progress(Progress::Aborted {
        rank: rank.rank,
        code,
        message: message.into(),
    }));
    DONE
}

unsafe extern "C" fn fence(
    members: *const Proc,
    count: usize,
    _directives: Opaque,
    _: usize,
    data: *const u8,
    length: usize,
    deliver: Deliver,
    context: Opaque,
) -> Status {
    // SAFETY: libpmix passes each list with its length.
    let (members, data) = unsafe { (list(members, count), list(data, length)) };
    let size = JOB.get().map_or(0, |job| job.layout.size());
    let is_all = members.is_empty() || members.iter().any(|member| member.rank > HIGHEST_RANK);
    if !members.iter().all(|member| is_of_step(member) && (is_all || member.rank < size)) {
        return NOT_SUPPORTED;
    }
    let ranks = (!is_all).then(|| members.iter().map(|member| member.rank).collect());
    tell(&FromServer::Fence { ticket: issue_ticket(deliver, context), ranks, data: data.into() });
    SUCCESS
}

extern "C" fn fetch(rank: &Proc, _: Opaque, _: usize, deliver: Deliver, context: Opaque) -> Status {
    if !is_of_step(rank) {
        return NOT_FOUND;
    }
    tell(&FromServer::Fetch { ticket: issue_ticket(deliver, context), rank: rank.rank });
    SUCCESS
}

/// libpmix takes requests to remove a rank's files only if there is such a callback, and handles
/// them itself. What reaches us is something else.
extern "C" fn job_control(
    _: Opaque,
    _: Opaque,
    _: usize,
    _: Opaque,
    _: usize,
    _: Opaque,
    _: Opaque,
) -> Status {
    NOT_SUPPORTED
}
