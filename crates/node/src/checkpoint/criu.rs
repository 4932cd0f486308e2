//! Driving CRIU as a worker: `criu swrk` takes one request on a socket, and asks for leave to go on
//! at each stage. The messages are protobuf, with the field numbers of CRIU's `rpc.proto`.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::thread::UnshareFlags;

use crate::proctrack::Pid;
use crate::{SYSTEM_PATH, at_path, own_process};

const CACHE: &str = "/run/criu.kdat";
const LOG: &str = "criu.log";
/// Without `CAP_SYS_RESOURCE` every run says this, to no harm.
const HARMLESS: &str = "RLIMIT_NOFILE";

const DUMP: u64 = 1;
const RESTORE: u64 = 2;
const NOTIFY: u64 = 6;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn bytes(mut self, field: u64, value: impl AsRef<[u8]>) -> Self {
        self = self.varint(field << 3 | 2).varint(value.as_ref().len() as u64);
        self.0.extend(value.as_ref());
        self
    }
}

/// The first field of that number: its value if it is a number, and its bytes if it has any.
fn field(mut message: &[u8], wanted: u64) -> Option<(u64, &[u8])> {
    let varint = |rest: &mut &[u8]| {
        let length = rest.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        let digits = rest.split_off(..length)?.iter().rev();
        Some(digits.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
    };
    loop {
        let (key, value) = (varint(&mut message)?, varint(&mut message)?);
        let bytes = message.split_off(..if key & 7 == 2 { value as usize } else { 0 })?;
        if key >> 3 == wanted {
            return Some((value, bytes));
        }
    }
}

pub enum Task<'a> {
    /// Leaves the tree alive, and its cgroup as frozen as it was.
    Dump { root: Pid, cgroup: &'a Path, outward_sockets: &'a [u32] },
    /// Makes the tree our child. Each socket that led outwards comes back hung up.
    Restore { outward_sockets: &'a [u32] },
}

/// Dropping it makes CRIU give up at its next stage, and waits for that.
pub struct Criu {
    child: Child,
    socket: OwnedFd,
    log: PathBuf,
    is_waiting: bool,
    _directories: [File; 2],
}

pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", SYSTEM_PATH).stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// Fills CRIU's cache of what the kernel can do, unless that was done since the boot. CRIU keeps it
/// by itself only on a tmpfs, and without it tries the kernel out on every run, which is slow and
/// fails under another real uid.
pub fn learn_kernel(program: &Path) -> io::Result<()> {
    let age = fs::metadata(CACHE)
        .and_then(|cache| cache.modified())
        .ok()
        .and_then(|at| at.elapsed().ok());
    if age.is_some_and(|age| age.as_millis() < crate::lease::clock().into()) {
        return Ok(());
    }
    let learnt = own_process::on_own_thread(|| {
        // SAFETY: the table of descriptors is not among what is unshared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET) }?;
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        mount("run", "/run", "tmpfs", MountFlags::empty(), None)?;
        crate::switch::bring_up_loopback()?;
        let said = command(program).arg("check").output().map_err(at_path(program))?.stderr;
        fs::read(CACHE).map_err(|_| failure(&said))
    })?;
    // Other nodes of this machine may be doing the same.
    let fresh = format!("{CACHE}.{}", rustix::fs::stat("/proc/self/ns/pid")?.st_ino);
    fs::write(&fresh, learnt)
        .and_then(|()| fs::rename(&fresh, CACHE))
        .map_err(at_path(CACHE.as_ref()))
}

fn socket_pair(kind: SocketType) -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(rustix::net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?)
}

impl Criu {
    /// `command` is from [`command`]. The log goes to `scratch`.
    pub fn start(
        mut command: Command,
        task: &Task<'_>,
        images: &Path,
        scratch: &Path,
    ) -> io::Result<Self> {
        let [images_dir, pid, leave_running, tcp_established, file_locks] = [1, 2, 3, 5, 8];
        let [log_file, notify, work_dir, as_sibling, inherit, cgroups] = [10, 12, 17, 26, 27, 34];
        let [ghost_limit, external, freeze_cgroup, network_lock] = [35, 37, 44, 64];
        let [ignore, skip] = [0, 3];

        let open = |path| File::open(path).map_err(at_path(path));
        let directories = [open(images)?, open(scratch)?];
        let mut options = Message::default()
            .number(images_dir, directories[0].as_raw_fd() as u64)
            .number(work_dir, directories[1].as_raw_fd() as u64)
            .bytes(log_file, LOG)
            .number(notify, 1)
            .number(tcp_established, 1)
            .number(file_locks, 1)
            .number(cgroups, ignore)
            .number(network_lock, skip);
        let (socket, theirs) = socket_pair(SocketType::SEQPACKET)?;
        command.arg("swrk").arg(theirs.as_raw_fd().to_string());
        let mut passed = vec![theirs];
        let kind = match *task {
            Task::Dump { root, cgroup, outward_sockets } => {
                options = options
                    .number(pid, root.as_raw_pid() as u64)
                    .number(leave_running, 1)
                    .number(ghost_limit, u32::MAX.into())
                    .bytes(freeze_cgroup, cgroup.as_os_str().as_encoded_bytes());
                for inode in outward_sockets {
                    options = options.bytes(external, format!("unix[{inode}]"));
                }
                DUMP
            }
            Task::Restore { outward_sockets } => {
                options = options.number(as_sibling, 1);
                for inode in outward_sockets {
                    let (hung_up, _) = socket_pair(SocketType::STREAM)?;
                    let named = Message::default().bytes(1, format!("socket:[{inode}]"));
                    options = options.bytes(inherit, named.number(2, hung_up.as_raw_fd() as u64).0);
                    passed.push(hung_up);
                }
                RESTORE
            }
        };
        let numbers: Vec<RawFd> = passed.iter().map(AsRawFd::as_raw_fd).collect();
        // SAFETY: these calls neither allocate nor lock, and the descriptors are open.
        unsafe {
            command.pre_exec(move || {
                for &descriptor in &numbers {
                    libc::fcntl(descriptor, libc::F_SETFD, 0);
                }
                // So that `starve` makes a write fail, and does not kill.
                libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
                Ok(())
            });
        }
        let log = scratch.join(LOG);
        let _ = fs::remove_file(&log);
        let child = command.spawn().map_err(at_path(command.get_program().as_ref()))?;
        let criu = Self { child, socket, log, is_waiting: false, _directories: directories };
        criu.send(Message::default().number(1, kind).bytes(2, options.0))?;
        Ok(criu)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    fn send(&self, message: Message) -> io::Result<()> {
        let sent = rustix::net::send(&self.socket, &message.0, SendFlags::NOSIGNAL);
        sent.map(drop).map_err(|_| self.failure())
    }

    /// Lets it work until it waits at `stage`.
    pub fn run_until(&mut self, stage: &str) -> io::Result<()> {
        while self.advance()?.ok_or_else(|| self.failure())? != stage.as_bytes() {}
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        while self.advance()?.is_some() {}
        Ok(())
    }

    /// The stage at which it waits next. None when it has succeeded.
    fn advance(&mut self) -> io::Result<Option<Vec<u8>>> {
        let [kind, success, go_on, notice, stage] = [1, 2, 3, 5, 1];
        if std::mem::take(&mut self.is_waiting) {
            self.send(Message::default().number(kind, NOTIFY).number(go_on, 1))?;
        }
        let mut buffer = [0; 4096];
        let receive = || rustix::net::recv(&self.socket, &mut buffer, RecvFlags::empty());
        let length = rustix::io::retry_on_intr(receive).map_or(0, |(length, _)| length);
        let response = &buffer[..length];
        if let Some((_, notice)) = field(response, notice) {
            self.is_waiting = true;
            return Ok(Some(field(notice, stage).unwrap_or_default().1.to_vec()));
        }
        match field(response, success) {
            Some((1, _)) => Ok(None),
            _ => Err(self.failure()),
        }
    }

    fn failure(&self) -> io::Error {
        failure(&fs::read(&self.log).unwrap_or_default())
    }
}

impl Drop for Criu {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}

/// Makes a dump fail at its next write. Killing CRIU would leave its code in the job's processes.
pub fn starve(criu: Pid) {
    let nothing = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
    let _ = rustix::process::prlimit(Some(criu), rustix::process::Resource::Fsize, nothing);
}

/// The first errors in the log, of which the rest are consequences.
fn failure(log: &[u8]) -> io::Error {
    let log = String::from_utf8_lossy(log);
    let errors = log.lines().filter(|line| !line.contains(HARMLESS));
    let errors = errors.filter_map(|line| Some(line.split_once("Error (")?.1.split_once("): ")?.1));
    let errors: Vec<&str> = errors.take(2).collect();
    let cause = if errors.is_empty() { "it logged no cause".to_owned() } else { errors.join("; ") };
    io::Error::other(format!("CRIU failed: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_protobuf() {
        let message = Message::default().number(1, 150).bytes(2, "testing").number(64, 3).0;
        assert_eq!(message, b"\x08\x96\x01\x12\x07testing\x80\x04\x03");
        assert_eq!(field(&message, 1), Some((150, &b""[..])));
        assert_eq!(field(&message, 2), Some((7, &b"testing"[..])));
        assert_eq!(field(&message, 64), Some((3, &b""[..])));
        assert_eq!(field(&message[..8], 64), None);
    }
}
