//! The files that a job's processes hold, and whether its owner could open them.
//!
//! CRIU opens them again by name, as root. So they are checked as the owner three times: at the
//! save, before the restore, and once CRIU has opened them and before the job runs.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use drover_model::{Bytes, User};
use minicbor::{CborLen, Decode, Encode};
use procfs::process::{MMPermissions, MMapPath, Process};
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, ResolveFlags};

use super::tree::Member;

/// Files of `/proc` that tell no more for having been opened by root, as `kallsyms` would.
const PLAIN_PROC_FILES: [&str; 15] = [
    "cgroup",
    "cpuinfo",
    "fd",
    "io",
    "loadavg",
    "meminfo",
    "mountinfo",
    "mounts",
    "proc",
    "stat",
    "statm",
    "status",
    "task",
    "uptime",
    "vmstat",
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct HeldFile {
    #[n(0)]
    pub path: Bytes,
    /// Read, write and search, as the lowest three bits of a mode.
    #[n(1)]
    pub rights: u32,
    /// Of a regular file.
    #[n(2)]
    pub length: Option<u64>,
    #[n(3)]
    pub modified: (i64, i64),
    /// Some process has it open other than for appending, and then CRIU insists on its length.
    #[n(4)]
    pub length_matters: bool,
    #[n(5)]
    pub holds_code: bool,
    /// Of one that holds code.
    #[n(6)]
    pub checksum: Option<String>,
    /// A process of another job was seen to have it open for writing.
    #[n(7)]
    pub is_shared: bool,
}

const READ: u32 = 4;
pub const WRITE: u32 = 2;
const SEARCH: u32 = 1;

/// What the processes hold now.
#[derive(Default)]
pub struct Holdings {
    files: BTreeMap<(Bytes, u64, u64), (HeldFile, Metadata)>,
    /// By inode.
    pub sockets: HashSet<u32>,
}

impl Holdings {
    /// The processes must not be running.
    pub fn of(members: &[Member]) -> io::Result<Self> {
        let mut holdings = Self::default();
        for member in members {
            holdings.add_process(member)?;
        }
        Ok(holdings)
    }

    fn add_process(&mut self, member: &Member) -> io::Result<()> {
        let pid = member.pid;
        let process = PathBuf::from(format!("/proc/{pid}"));
        for descriptor in &member.descriptors {
            let details = fs::read(process.join(format!("fdinfo/{descriptor}")))?;
            let details = String::from_utf8_lossy(&details);
            if carries_descriptors(&details) {
                return Err(io::Error::other(
                    "a socket of the job holds file descriptors that nobody has received yet; try again later",
                ));
            }
            let flags = details.lines().find_map(|line| line.strip_prefix("flags:"));
            let flags = flags.and_then(|flags| i32::from_str_radix(flags.trim(), 8).ok());
            let flags = flags.ok_or(io::ErrorKind::InvalidData)?;
            let rights = match flags & (libc::O_ACCMODE | libc::O_PATH) {
                libc::O_RDONLY => READ,
                libc::O_WRONLY => WRITE,
                libc::O_PATH => 0,
                _ => READ | WRITE,
            };
            let only_appends = rights == WRITE && flags & libc::O_APPEND != 0;
            self.add(&process.join(format!("fd/{descriptor}")), rights, !only_appends, false)?;
        }
        let maps =
            Process::new(pid).and_then(|process| process.maps()).map_err(io::Error::other)?;
        for map in maps.into_iter().filter(|map| matches!(map.pathname, MMapPath::Path(_))) {
            let link = process.join(format!("map_files/{:x}-{:x}", map.address.0, map.address.1));
            // The link's own mode tells how the file was opened, and so what `mprotect` allows.
            let is_writable = map.perms.contains(MMPermissions::SHARED)
                && fs::symlink_metadata(&link)?.mode() & 0o200 != 0;
            let rights = if is_writable { READ | WRITE } else { READ };
            self.add(&link, rights, true, map.perms.contains(MMPermissions::EXECUTE))?;
        }
        self.add(&process.join("exe"), READ, true, true)?;
        ["cwd", "root"]
            .into_iter()
            .try_for_each(|link| self.add(&process.join(link), SEARCH, false, false))
    }

    fn add(
        &mut self,
        link: &Path,
        rights: u32,
        length_matters: bool,
        holds_code: bool,
    ) -> io::Result<()> {
        let (path, found) = (fs::read_link(link)?, fs::metadata(link));
        if path.as_os_str().as_encoded_bytes().starts_with(b"socket:") {
            self.sockets.insert(found?.ino() as u32);
        } else if path.starts_with("/proc") {
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            if !PLAIN_PROC_FILES.contains(&name) && name.parse::<u32>().is_err() {
                let path = Bytes::from(path);
                return Err(io::Error::other(format!(
                    "the job holds {path}, which root may not open again on its behalf"
                )));
            }
        // Terminals come back with the sandbox.
        } else if path.is_absolute() && !path.starts_with("/dev/pts") {
            let (path, found) = (Bytes::from(path), found?);
            let file = HeldFile {
                path: path.clone(),
                length: found.is_file().then_some(found.len()),
                modified: (found.mtime(), found.mtime_nsec()),
                ..HeldFile::default()
            };
            let (file, _) =
                self.files.entry((path, found.dev(), found.ino())).or_insert((file, found));
            file.rights |= rights;
            file.length_matters |= length_matters;
            file.holds_code |= holds_code;
        }
        Ok(())
    }

    /// What the files that have no name take on their disks. CRIU copies them into the image.
    pub fn deleted_bytes(&self) -> u64 {
        let deleted = self.files.values().filter(|(_, held)| held.nlink() == 0);
        deleted.map(|(_, held)| held.blocks().saturating_mul(512)).fold(0, u64::saturating_add)
    }

    /// Call as the owner. Returns those that have a name; CRIU keeps the others in the image.
    ///
    /// A file may really be called `x (deleted)`, and `is_named` tells those apart.
    pub fn require_rights(
        self,
        owner: &User,
        is_named: impl Fn(&HeldFile, &Metadata) -> bool,
    ) -> io::Result<Vec<HeldFile>> {
        let mut named = Vec::new();
        for (file, held) in self.files.into_values() {
            // Shared memory counts as deleted too.
            if file.path.ends_with(b" (deleted)") && !is_named(&file, &held) {
                let in_group = held.gid() == owner.gid || owner.groups.contains(&held.gid());
                let granted = if in_group { held.mode() >> 3 } else { held.mode() };
                if held.uid() != owner.uid && owner.uid != 0 && granted & file.rights != file.rights
                {
                    return Err(file.refusal(owner, "it is another user's"));
                }
                continue;
            }
            let found = file.find(owner)?;
            if found.metadata().map(|found| (found.dev(), found.ino()))? != (held.dev(), held.ino())
            {
                return Err(file.refusal(owner, "that name now leads to another file"));
            }
            named.push(file);
        }
        Ok(named)
    }
}

impl HeldFile {
    /// Call as the owner. The result only names the file; [`reopen`] gives its contents.
    pub fn find(&self, owner: &User) -> io::Result<File> {
        let (flags, direct) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
        let refuse = |error| match error {
            rustix::io::Errno::LOOP => self.refusal(owner, "its path now holds a symbolic link"),
            error => self.refusal(owner, io::Error::from(error)),
        };
        let found = rustix::fs::openat2(CWD, self.path.as_path(), flags, Mode::empty(), direct);
        let found = File::from(found.map_err(refuse)?);
        // A file's owner can give themselves any right to it, and may have taken one away.
        if found.metadata()?.uid() != owner.uid {
            let rights = Access::from_bits_truncate(self.rights as _);
            rustix::fs::accessat(CWD, link_to(&found), rights, AtFlags::EACCESS).map_err(refuse)?;
        }
        Ok(found)
    }

    fn refusal(&self, owner: &User, cause: impl std::fmt::Display) -> io::Error {
        let (path, name) = (&self.path, &owner.name);
        io::Error::other(format!("the job holds {path}, which {name} cannot open again: {cause}"))
    }

    /// Call as the owner, and after any rollback.
    pub fn require_unchanged(&self, found: &File) -> io::Result<()> {
        let (now, path) = (found.metadata()?, &self.path);
        let is_as_long = self.length == now.is_file().then_some(now.len());
        // A copy on another node may differ only in its date.
        let is_same = || {
            (now.mtime(), now.mtime_nsec()) == self.modified
                || checksum(found).ok().is_some_and(|sum| Some(sum) == self.checksum)
        };
        if self.holds_code && !(is_as_long && is_same()) {
            Err(io::Error::other(format!(
                "the executable {path} has changed since the job was saved; put the earlier one back"
            )))
        } else if self.length_matters && !is_as_long {
            Err(io::Error::other(format!(
                "{path} had {} bytes when the job was saved and now has {}; put the earlier one back",
                self.length.unwrap_or(0),
                now.len()
            )))
        } else {
            Ok(())
        }
    }
}

/// From a descriptor's `fdinfo`. CRIU would open the files in transit again, and no check sees them.
fn carries_descriptors(details: &str) -> bool {
    details
        .lines()
        .find_map(|line| line.strip_prefix("scm_fds:"))
        .is_some_and(|count| count.trim() != "0")
}

/// Call as the owner. CRIU removes whatever has a socket's name and binds it again, as root, so
/// the owner must be able to do both.
pub fn require_socket_name(name: &Bytes, owner: &User) -> io::Result<()> {
    let refuse = |cause: &dyn std::fmt::Display| {
        io::Error::other(format!(
            "the job has a socket at {name}, which {} cannot make again: {cause}",
            owner.name
        ))
    };
    let path = name.as_path();
    let is_plain = path.is_absolute()
        && !path.starts_with("/proc")
        && path.components().all(|part| part != Component::ParentDir);
    let parent = path
        .parent()
        .filter(|_| is_plain)
        .ok_or_else(|| refuse(&"bind it by an absolute path with no `..`"))?;
    let directory = HeldFile { path: parent.into(), rights: WRITE | SEARCH, ..HeldFile::default() };
    directory.find(owner).map_err(|error| refuse(&error))?;
    match fs::symlink_metadata(path) {
        Ok(there) if there.file_type().is_socket() && there.uid() == owner.uid => Ok(()),
        Ok(_) => Err(refuse(&"something else has that name now")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(refuse(&error)),
    }
}

fn link_to(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Only for a regular file.
pub fn reopen(found: &File, writable: bool) -> io::Result<File> {
    File::options().read(true).write(writable).open(link_to(found))
}

pub fn checksum(found: &File) -> io::Result<String> {
    super::image::checksum(reopen(found, false)?)
}
