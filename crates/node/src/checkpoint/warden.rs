//! The warden: the first process of a job's sandbox on one node. It builds the sandbox, saves and
//! restores the tree in it, and needs no agent to finish what it was asked.
//!
//! Its standard input is its listening socket. One thread takes calls and is never busy for long,
//! so a save can be given up and a run ended at any time. The main thread does the work, in order.
//! When the warden exits, the kernel kills all that is in the sandbox.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use drover_model::Fault;
use drover_wire::frame::{self, FrameBuffer};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::WaitOptions;
use rustix::thread::UnshareFlags;

use super::protocol::{Answer, Charge, Request};
use super::restore::{Order, Restored};
use super::save::Frozen;
use super::{Blame, Result, criu, image, sandbox};
use crate::own_process;
use crate::proctrack::{Cgroup, Container, Limits, Pid};
use crate::switch::{Lock, Locked};

/// The binary's hidden first argument. The warden's directory follows.
pub const COMMAND: &str = "__warden";

/// How often it checks that its node has not been deleted.
const ORPHAN_CHECK: Duration = Duration::from_secs(20);
const CALLER_PATIENCE: Duration = Duration::from_secs(5);

/// What both threads use.
pub(super) struct Warden {
    pub charge: Charge,
    pub directory: PathBuf,
    pub cgroup: Cgroup,
    /// The host's `/proc`.
    pub processes: File,
    /// The checksum of the copy of Drover that the job runs.
    pub program: OnceLock<String>,
    hold: Mutex<Hold>,
}

#[derive(Default)]
pub(super) struct Hold {
    /// The job has been told to stand still, and not yet to go on.
    is_wanted: bool,
    /// Saves up to this number are over.
    pub continued: u32,
    latest: u32,
    pub dumper: Option<Pid>,
    /// This node's part of the image that has the job as it stands.
    pub image: Option<PathBuf>,
}

pub fn main() -> ExitCode {
    let directory = std::env::args_os().nth(2).map(PathBuf::from);
    let directory = directory.ok_or_else(|| io::Error::other("only an agent starts a warden"));
    own_process::exit_code("warden", directory.and_then(serve))
}

fn serve(directory: PathBuf) -> io::Result<()> {
    // Fails only if we lead a session already.
    let _ = rustix::process::setsid();
    rustix::thread::set_name(c"drover-warden")?;
    own_process::close_inherited_descriptors()?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    set_socket_timeout(&listener, Timeout::Recv, Some(ORPHAN_CHECK))?;
    let charge = Charge::read(&directory)?;
    let (cgroup, processes) = (Cgroup::open(charge.cgroup()?)?, File::open("/proc")?);
    let (program, hold) = Default::default();
    let warden = Warden { charge, directory, cgroup, processes, program, hold };
    warden.hold().is_wanted = warden.charge.awaits_restore;
    let built = Work::build(&warden).map_err(|error| {
        Fault::Tool.because(format!("the job's sandbox could not be built: {error}"))
    });
    let (queue, requests) = mpsc::channel();
    let failure = built.as_ref().err().cloned();
    std::thread::scope(|scope| {
        let take_calls = || warden.take_calls(&listener, queue, failure);
        std::thread::Builder::new().spawn_scoped(scope, take_calls)?;
        if let Ok(mut work) = built {
            requests.iter().for_each(|(request, caller)| answer(&caller, work.obey(request).err()));
        }
        Ok(())
    })
}

/// The caller may have gone, and then asks again.
fn answer(caller: &UnixStream, answer: Answer) {
    let _ = frame::write(caller, &answer);
}

/// Returns in a child that is the first process of new namespaces. The parent only waits for it.
pub(super) fn become_first_process(more: UnshareFlags) -> io::Result<()> {
    // SAFETY: the table of descriptors is not among what is unshared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWPID | UnshareFlags::NEWNS | more) }?;
    // SAFETY: there is one thread, so the child may run any code.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => return Ok(()),
        pid => Pid::from_raw(pid),
    };
    let ended =
        rustix::io::retry_on_intr(|| rustix::process::waitpid(child, WaitOptions::empty()))?;
    std::process::exit(ended.and_then(|(_, status)| status.exit_status()).unwrap_or(1))
}

impl Warden {
    pub(super) fn hold(&self) -> MutexGuard<'_, Hold> {
        self.hold.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_calls(
        &self,
        listener: &UnixListener,
        queue: mpsc::Sender<(Request, UnixStream)>,
        failure: Answer,
    ) {
        while self.directory.exists() {
            let Ok((caller, _)) = listener.accept() else { continue };
            let _ = caller.set_read_timeout(Some(CALLER_PATIENCE));
            let Ok(request) = FrameBuffer::default().read(&caller) else { continue };
            let mut hold = self.hold();
            match request {
                Request::Close => break,
                Request::End if hold.is_wanted => break,
                Request::Freeze(number) if number > hold.continued => {
                    (hold.is_wanted, hold.latest) = (true, hold.latest.max(number));
                }
                Request::Continue(number)
                    if number >= hold.latest && hold.latest > hold.continued =>
                {
                    (hold.is_wanted, hold.continued, hold.image) = (false, number, None);
                    hold.dumper.inspect(|&dumper| criu::starve(dumper));
                }
                Request::Continue(number) => hold.continued = hold.continued.max(number),
                Request::Resume => hold.is_wanted = false,
                _ => {}
            }
            if failure.is_some() || matches!(request, Request::Enter | Request::End) {
                answer(&caller, failure.clone());
            } else if queue.send((request, caller)).is_err() {
                break;
            }
        }
        // First, or processes that CRIU holds would run on for a moment once it has died.
        let _ = self.cgroup.kill();
        if self.hold().is_wanted {
            self.charge.network.abandon_connections();
        }
        self.hold().image.as_deref().inspect(|part| image::note_rest(part));
        std::process::exit(0)
    }
}

struct Work<'a> {
    warden: &'a Warden,
    /// None until a restore has brought it back.
    shepherd: Option<Pid>,
    frozen: Option<Frozen>,
    /// Until the sockets are restored, the kernel would refuse their peers' packets.
    unrestored: Option<Locked>,
    restored: Option<Result<Restored>>,
}

impl<'a> Work<'a> {
    fn build(warden: &'a Warden) -> io::Result<Self> {
        let charge = &warden.charge;
        // We never leave.
        std::mem::forget(charge.network.enter(charge.cgroups.unified())?);
        become_first_process(UnshareFlags::empty())?;
        let unrestored = charge.awaits_restore.then(|| Lock::Outside.impose()).transpose()?;
        sandbox::furnish(charge)?;
        charge.cgroups.of_shepherd().create(&Limits::default())?;
        let shepherd =
            (!charge.awaits_restore).then(|| sandbox::start_shepherd(warden)).transpose()?;
        Ok(Self { warden, shepherd, frozen: None, unrestored, restored: None })
    }

    fn obey(&mut self, request: Request) -> Result<()> {
        let warden = self.warden;
        let over = || Fault::Interrupted.because("the save was given up");
        match request {
            Request::Freeze(number) | Request::Dump { number, .. }
                if number <= warden.hold().continued =>
            {
                Err(over())
            }
            Request::Freeze(number) => match &mut self.frozen {
                Some(frozen) => {
                    frozen.renumber(number);
                    Ok(())
                }
                None => Frozen::freeze(warden, number).map(|frozen| self.frozen = Some(frozen)),
            },
            Request::Dump { number, directory } => {
                let frozen = self.frozen.as_mut().filter(|frozen| frozen.number == number);
                let (frozen, shepherd) = frozen.zip(self.shepherd).ok_or_else(over)?;
                frozen.dump(warden, shepherd, directory.as_path())
            }
            Request::Continue(number) => {
                match self.frozen.take_if(|frozen| frozen.number <= number) {
                    Some(frozen) => frozen.thaw(warden).blame(Fault::Tool),
                    None => Ok(()),
                }
            }
            Request::Restore { number, directory, job, saved, others_outputs } => {
                if let Some(lock) = self.unrestored.take() {
                    let image =
                        image::Location { directory: Path::new(directory.as_os_str()), number };
                    let order = Order { job: &job, saved, others_outputs: &others_outputs };
                    self.restored = Some(Restored::restore(warden, image, order, lock));
                }
                self.restored().map(drop)
            }
            Request::Resume => {
                self.shepherd = Some(self.restored()?.resume(warden)?);
                Ok(())
            }
            Request::Enter | Request::End | Request::Close => Ok(()),
        }
    }

    fn restored(&mut self) -> Result<&mut Restored> {
        let none = || Fault::Interrupted.because("the job is not being restored here");
        self.restored.as_mut().ok_or_else(none)?.as_mut().map_err(|error| error.clone())
    }
}
