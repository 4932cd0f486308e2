//! Reserving disk blocks ahead of CRIU's writes, while the job stands still for them.
//!
//! Left to itself, ext4 books each 4 KiB block as it is written, which takes as long as copying it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate};

const GLANCE: Duration = Duration::from_millis(2);
/// A smaller file is written before it could gain.
const LEAST_BYTES: u64 = 8 << 20;
const AHEAD_BYTES: u64 = 32 << 20;

/// Runs `dump`, which writes CRIU's images to `part`. No block stays reserved afterwards.
pub fn ahead_of<T>(part: &Path, dump: impl FnOnce() -> T) -> T {
    let (is_dumping, over) = mpsc::channel::<()>();
    let reserve = move || {
        let goes_on = || over.recv_timeout(GLANCE) == Err(RecvTimeoutError::Timeout);
        let mut reserved = BTreeMap::new();
        // On a file system that reserves nothing, the dump is only slower.
        let _ = follow(part, goes_on, &mut reserved);
        // Any sooner, this could cut off what CRIU has just written.
        let _ = over.recv();
        for file in reserved.into_keys().flat_map(|number| open(part, number)) {
            let _ = file.metadata().and_then(|written| file.set_len(written.len()));
        }
    };
    std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, reserve);
        let _is_dumping = is_dumping;
        dump()
    })
}

/// CRIU writes one process's pages after another's, to files numbered from 1.
fn open(part: &Path, number: u32) -> io::Result<File> {
    File::options().write(true).open(part.join(format!("pages-{number}.img")))
}

/// `reserved` gets the end of each file's reservation, by the file's number.
fn follow(
    part: &Path,
    goes_on: impl Fn() -> bool,
    reserved: &mut BTreeMap<u32, u64>,
) -> io::Result<()> {
    let (mut number, mut latest) = (0, None);
    while goes_on() {
        while let Ok(next) = open(part, number + 1) {
            (number, latest) = (number + 1, Some(next));
        }
        let Some(file) = &latest else { continue };
        let (written, end) = (file.metadata()?.len(), reserved.get(&number).copied());
        if written >= LEAST_BYTES && end.is_none_or(|end| end < written + AHEAD_BYTES / 2) {
            reserved.insert(number, written + AHEAD_BYTES);
            fallocate(file, FallocateFlags::KEEP_SIZE, written, AHEAD_BYTES)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn images_keep_their_bytes_and_take_no_more_room_than_those() {
        let part = tempfile::tempdir().unwrap();
        let path = |number| part.path().join(format!("pages-{number}.img"));
        let room = |number| path(number).metadata().unwrap().blocks() * 512;
        let (half, slack) = (vec![7; LEAST_BYTES as usize], 1 << 20);
        let trial = tempfile::tempfile().unwrap();
        let can_reserve = fallocate(&trial, FallocateFlags::KEEP_SIZE, 0, 1).is_ok();
        ahead_of(part.path(), || {
            for number in 1..=2 {
                let mut file = File::create(path(number)).unwrap();
                file.write_all(&half).unwrap();
                while can_reserve && room(number) < AHEAD_BYTES {
                    std::thread::sleep(GLANCE);
                }
                file.write_all(&half).unwrap();
            }
        });
        for number in 1..=2 {
            assert!(std::fs::read(path(number)).unwrap() == half.repeat(2));
            assert!(room(number) < 2 * LEAST_BYTES + slack);
        }
    }
}
