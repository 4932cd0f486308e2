//! A node's end of a copy. It runs as the job's owner, inside the job's container.
//!
//! It prints a line once it has a place for the file, and the sender waits for every node's. So
//! nodes that share a file system never mistake each other's copy for a file that was there before.
//! The file's bytes follow on its input, and then one more, without which it keeps nothing.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use drover_model::Bytes;
use rustix::event::PollFlags;
use rustix::fs::{Timespec, Timestamps};
use rustix::io::Errno;

use super::Manner;
use crate::Command;
use crate::failure::Failure;
use crate::signals::{STOPPING, Signals};

/// The binary's hidden first argument. It exits with the system's error number.
pub const RECEIVER: Command = Command { name: "__receive", main, options: &super::GRAMMAR };

/// A task is born of a supervisor, so on any node this is that node's own copy of Drover.
const PROGRAM: &str = "/proc/self/exe";
const READ_BYTES: usize = 256 << 10;

struct Delivery {
    destination: PathBuf,
    size: u64,
    mode: u32,
    replace: bool,
    times: Option<Timestamps>,
}

/// The command that receives a file like `source`.
pub fn command(source: &fs::Metadata, destination: &Path, manner: Manner) -> Vec<Bytes> {
    let mut numbers =
        vec![source.size() as i64, (source.mode() & 0o777).into(), manner.replace.into()];
    if manner.keep_times {
        numbers.extend([source.atime(), source.atime_nsec(), source.mtime(), source.mtime_nsec()]);
    }
    let numbers = numbers.into_iter().map(|number| number.to_string().into());
    [PROGRAM.into(), RECEIVER.name.into(), destination.into()].into_iter().chain(numbers).collect()
}

fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let delivery = Delivery::parse(&arguments).ok_or(Failure::new("only sbcast starts this"))?;
    Ok(delivery
        .receive()
        .map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO) as u8, |()| 0))
}

impl Delivery {
    fn parse(arguments: &[OsString]) -> Option<Self> {
        let (destination, numbers) = arguments.split_first()?;
        let numbers: Option<Vec<i64>> =
            numbers.iter().map(|word| word.to_str()?.parse().ok()).collect();
        let [size, mode, replace, ref times @ ..] = numbers?[..] else { return None };
        let times = match *times {
            [read, read_nanos, written, written_nanos] => Some(Timestamps {
                last_access: Timespec { tv_sec: read, tv_nsec: read_nanos },
                last_modification: Timespec { tv_sec: written, tv_nsec: written_nanos },
            }),
            _ => None,
        };
        let (size, mode) = (size.try_into().ok()?, mode.try_into().ok()?);
        Some(Self { destination: destination.into(), size, mode, replace: replace != 0, times })
    }

    fn receive(&self) -> io::Result<()> {
        // Caught, so that a cancelled copy removes what it has written.
        let signals = Signals::catch(&[libc::SIGXFSZ])?;
        let path = self.place()?;
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let partial = path.with_file_name(format!(".sbcast-{:016x}", u64::from_ne_bytes(random)));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&partial)?;
        let outcome = self.fill(&mut file, &signals).and_then(|()| fs::rename(&partial, path));
        if outcome.is_err() {
            let _ = fs::remove_file(partial);
        }
        outcome
    }

    /// The path to rename the copy to. A link is followed, and only a plain file is replaced.
    fn place(&self) -> io::Result<PathBuf> {
        match fs::metadata(&self.destination) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(self.destination.clone()),
            Err(error) => Err(error),
            Ok(found) if found.is_dir() => Err(Errno::ISDIR.into()),
            Ok(found) if found.is_file() && self.replace => self.destination.canonicalize(),
            Ok(_) => Err(Errno::EXIST.into()),
        }
    }

    fn fill(&self, file: &mut File, signals: &Signals) -> io::Result<()> {
        let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        io::stdout().write_all(b"ready\n")?;
        let (mut buffer, mut left) = (vec![0; READ_BYTES], self.size);
        loop {
            let is_ready = signals.wait(&[(input.as_fd(), PollFlags::IN)], None)?[0];
            if signals.next().is_some_and(|signal| STOPPING.contains(&signal)) {
                return Err(Errno::CANCELED.into());
            } else if !is_ready {
                continue;
            }
            match input.read(&mut buffer)? as u64 {
                0 => return Err(Errno::CANCELED.into()),
                count if count > left => break file.write_all(&buffer[..left as usize])?,
                count => {
                    file.write_all(&buffer[..count as usize])?;
                    left -= count;
                }
            }
        }
        file.set_permissions(Permissions::from_mode(self.mode))?;
        if let Some(times) = &self.times {
            rustix::fs::futimens(&*file, times)?;
        }
        // A network file system may report a full disk no sooner.
        file.sync_data()
    }
}
