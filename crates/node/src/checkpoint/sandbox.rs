//! The surroundings of a job's tree, which are not saved but built alike on every node.
//!
//! The network, host name and `/etc/hosts` are the private network's. To those the sandbox adds
//! its own pids, terminals and `/dev/shm`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use drover_model::{Bytes, StepId};
use rustix::mount::{MountFlags, mount};
use rustix::thread::UnshareFlags;

use super::protocol::Charge;
use super::warden::Warden;
use super::{owner, program, shepherd};
use crate::proctrack::{Cgroups, Pid};
use crate::{SYSTEM_PATH, at_path};

const MEMORY: &str = "/dev/shm";
/// What differs between nodes is reached through links in here.
pub(super) const HOME: &str = "/dev/shm/.drover";
pub(crate) const DOOR: &str = "/dev/shm/.drover/door";
pub(crate) const COMMANDS: &str = "/dev/shm/.drover/bin";
pub(super) const PROGRAM: &str = "/dev/shm/.drover/bin/drover";
/// The owner's, and saved with the rest of `/dev/shm`.
pub(crate) const STEPS: &str = "/dev/shm/.drover/steps";

const LAST_PID: &str = "/proc/sys/kernel/ns_last_pid";
/// The kernel never hands out a lower pid a second time, which leaves those free for a restore.
const FIRST_JOB_PID: u32 = 300;
/// A long save must not time the job's connections out: UCX turns on a short keepalive.
const PATIENT_TCP: [(&str, &str); 2] = [("tcp_keepalive_probes", "127"), ("tcp_retries2", "255")];

pub(crate) fn directory_of(step: StepId) -> PathBuf {
    Path::new(STEPS).join(step.to_string())
}

/// The caller must be the first process of new pid and mount namespaces.
pub fn furnish(charge: &Charge) -> io::Result<()> {
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    mount("proc", "/proc", "proc", plain | MountFlags::NOEXEC, None)?;
    mount("shm", MEMORY, "tmpfs", plain, None)?;
    mount(
        "devpts",
        "/dev/pts",
        "devpts",
        MountFlags::NOSUID,
        c"newinstance,ptmxmode=666,mode=600",
    )?;
    fs::create_dir_all(STEPS)?;
    fs::set_permissions(HOME, fs::Permissions::from_mode(0o755))?;
    chown(STEPS, Some(charge.owner.uid), Some(charge.owner.gid))?;
    symlink(charge.door.as_path(), DOOR)?;
    fs::create_dir(COMMANDS)?;
    File::create(PROGRAM)?;
    charge.commands_dir.iter().try_for_each(|commands| link_commands(commands.as_path()))?;
    let set = |(name, value)| fs::write(format!("/proc/sys/net/ipv4/{name}"), value);
    PATIENT_TCP.into_iter().try_for_each(set)
}

/// What is a link to Drover's binary on the node is one to the job's copy here.
fn link_commands(commands: &Path) -> io::Result<()> {
    for entry in fs::read_dir(commands).map_err(at_path(commands))? {
        let entry = entry?;
        let link = Path::new(COMMANDS).join(entry.file_name());
        if link != Path::new(PROGRAM) {
            let is_ours = fs::read_link(entry.path()).is_ok_and(|to| to == Path::new("drover"));
            symlink(if is_ours { "drover".into() } else { entry.path() }, link)?;
        }
    }
    Ok(())
}

pub fn last_pid() -> io::Result<u32> {
    fs::read_to_string(LAST_PID)?.trim().parse().map_err(io::Error::other)
}

pub fn set_last_pid(pid: u32) -> io::Result<()> {
    fs::write(LAST_PID, pid.to_string())
}

/// Has the command start in `cgroups`, so that what it takes counts against the job.
pub fn confine(command: &mut Command, cgroups: &[&Cgroups]) -> io::Result<()> {
    let open = |cgroup: &Path| {
        File::options().write(true).open(cgroup.join("cgroup.procs")).map_err(at_path(cgroup))
    };
    let directories = cgroups.iter().flat_map(|cgroups| cgroups.directories());
    let joins = directories.map(open).collect::<io::Result<Vec<File>>>()?;
    // SAFETY: writing neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            Ok(joins.iter().try_for_each(|join| rustix::io::write(join, b"0").map(drop))?)
        });
    }
    Ok(())
}

pub(super) fn start_shepherd(warden: &Warden) -> io::Result<Pid> {
    let charge = &warden.charge;
    program::install(warden, &charge.program)?;
    let mut command = Command::new(PROGRAM);
    let summons = OwnedFd::from(UnixDatagram::bind_addr(&shepherd::address()?)?);
    command.arg0("drover").arg(shepherd::COMMAND).current_dir("/");
    command.stdin(summons).stdout(Stdio::null()).stderr(Stdio::null());
    confine(&mut command, &[&charge.cgroups.of_shepherd()])?;
    // SAFETY: these calls neither allocate nor lock, and the table of descriptors stays as it is.
    unsafe {
        command.pre_exec(|| {
            rustix::process::setsid()?;
            // CRIU saves System V objects only if the tree has a namespace of its own for them.
            Ok(rustix::thread::unshare_unsafe(UnshareFlags::NEWIPC)?)
        });
    }
    owner::run_as(&mut command, &charge.owner);
    set_last_pid(FIRST_JOB_PID - 1)?;
    Ok(Pid::from_child(&command.spawn().map_err(at_path(PROGRAM.as_ref()))?))
}

/// It runs as the owner, so that no link in the job's files can lead root anywhere.
fn tar(charge: &Charge, cgroups: &[&Cgroups]) -> io::Result<Command> {
    let mut command = Command::new("tar");
    command.env_clear().env("PATH", SYSTEM_PATH).args(["--format=posix", "--numeric-owner"]);
    command.current_dir(MEMORY).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    confine(&mut command, cgroups)?;
    owner::run_as(&mut command, &charge.owner);
    Ok(command)
}

fn await_tar(mut tar: Child) -> io::Result<()> {
    let mut complaint = Vec::new();
    tar.stderr.take().map(|pipe| pipe.take(1024).read_to_end(&mut complaint)).transpose()?;
    match tar.wait()?.success() {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "the job's {MEMORY} could not be copied: {}",
            Bytes::from(complaint.trim_ascii())
        ))),
    }
}

pub fn pack_memory(charge: &Charge, archive: &Path) -> io::Result<()> {
    let entries = fs::read_dir(MEMORY)?.flatten().map(|entry| entry.path());
    let entries = entries.filter(|path| path != Path::new(HOME)).chain([STEPS.into()]);
    let names =
        entries.filter_map(|path| Some(Path::new(".").join(path.strip_prefix(MEMORY).ok()?)));
    let mut command = tar(charge, &[])?;
    command.args(["--create", "--sparse", "--warning=none", "--file=-"]).args(names);
    let mut tar = command.stdout(Stdio::piped()).spawn().map_err(at_path("tar".as_ref()))?;
    let copy = |mut pipe| io::copy(&mut pipe, &mut File::create(archive)?);
    let copied = tar.stdout.take().map(copy).transpose().map_err(at_path(archive));
    copied.and(await_tar(tar))
}

pub fn unpack_memory(charge: &Charge, archive: &Path) -> io::Result<()> {
    let mut command = tar(charge, &[&charge.cgroups.of_shepherd()])?;
    command.args(["--extract", "--same-permissions", "--warning=none", "--file=-"]);
    command.stdin(File::open(archive).map_err(at_path(archive))?);
    await_tar(command.spawn().map_err(at_path("tar".as_ref()))?)
}

/// While this lives, the sandbox follows no symbolic link outside `/proc`. CRIU opens, makes and
/// removes the job's files as root, and the owner could swap any of them for a link meanwhile.
pub struct NoLinks(Vec<OwnedFd>);

impl NoLinks {
    const ATTRIBUTE: u64 = libc::MOUNT_ATTR_NOSYMFOLLOW;

    pub fn impose() -> io::Result<Self> {
        use rustix::fs::{Mode, OFlags};
        let open = |path: &Path| {
            rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW, Mode::empty())
        };
        let mounts = procfs::process::Process::myself().and_then(|us| us.mountinfo());
        let mounts = mounts.map_err(io::Error::other)?.into_iter();
        let strict = mounts.filter(|mount| mount.mount_options.contains_key("nosymfollow"));
        let strict: Vec<OwnedFd> =
            strict.filter_map(|mount| open(&mount.mount_point).ok()).collect();
        Self::change(libc::AT_FDCWD, c"/", libc::AT_RECURSIVE, true)?;
        let imposed = Self(strict);
        Self::change(libc::AT_FDCWD, c"/proc", 0, false)?;
        Ok(imposed)
    }

    /// The mounts that followed no links before keep that.
    pub fn lift(self) -> io::Result<()> {
        Self::change(libc::AT_FDCWD, c"/", libc::AT_RECURSIVE, false)?;
        let keep =
            |mount: &OwnedFd| Self::change(mount.as_raw_fd(), c"", libc::AT_EMPTY_PATH, true);
        self.0.iter().try_for_each(keep)
    }

    fn change(at: i32, path: &std::ffi::CStr, flags: i32, set: bool) -> io::Result<()> {
        let (set, clear) = if set { (Self::ATTRIBUTE, 0) } else { (0, Self::ATTRIBUTE) };
        let attributes = [set, clear, 0, 0];
        let (pointer, size) = (attributes.as_ptr(), size_of_val(&attributes));
        // SAFETY: the path ends with a NUL, and the four words are a `struct mount_attr`.
        match unsafe {
            libc::syscall(libc::SYS_mount_setattr, at, path.as_ptr(), flags, pointer, size)
        } {
            0 => Ok(()),
            _ => Err(io::Error::other(format!(
                "cannot mount with nosymfollow, which needs Linux 5.14: {}",
                io::Error::last_os_error()
            ))),
        }
    }
}
