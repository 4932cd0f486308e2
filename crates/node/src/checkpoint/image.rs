//! Images on disk. Root restores them, so they lie where no user can write.
//!
//! ```text
//! DIRECTORY/NUMBER/manifest            written last; holds the checksum of each node's record
//! DIRECTORY/NUMBER/node-NAME/record    holds the checksum of each other file beside it
//! DIRECTORY/NUMBER/drover-CHECKSUM     the binary that the job's own Drover processes run
//! ```

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use drover_model::{Bytes, Fault, Image, NodeName, RunId, User};
use minicbor::{CborLen, Decode, Encode};

use super::files::HeldFile;
use super::tree::Member;
use super::{Blame, Result};
use crate::at_path;

/// A record or manifest is this line, the checksum of its body, and the body in CBOR.
const MAGIC: &str = "Drover checkpoint, version ";
const VERSION: u32 = 1;

pub(super) const MEMORY: &str = "shm.tar";
const MANIFEST: &str = "manifest";
const RECORD: &str = "record";
/// The record as the dump left it, with no checksums.
const DRAFT: &str = "draft";
/// Present while the job has not run since this image was taken.
const RESTING: &str = "resting";

/// Small enough to be hashed while it is still in the processor's cache.
const READ_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Manifest {
    #[n(0)]
    pub run: RunId,
    /// By position, each node's name and the checksum of its record.
    #[n(1)]
    pub records: Vec<(NodeName, String)>,
    /// The controller's.
    #[n(2)]
    pub image: Bytes,
}

/// One node's part.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Record {
    #[n(0)]
    pub run: RunId,
    /// None if the run had started nothing on the node.
    #[n(1)]
    pub processes: Option<Processes>,
    /// Each file's size and checksum, by name.
    #[n(2)]
    pub contents: BTreeMap<String, (u64, String)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Processes {
    #[n(0)]
    pub owner: User,
    #[n(1)]
    pub cpu: Vec<String>,
    #[n(2)]
    pub shepherd: i32,
    #[n(3)]
    pub last_pid: u32,
    #[n(4)]
    pub members: Vec<Member>,
    #[n(5)]
    pub outward_sockets: Vec<u32>,
    #[n(6)]
    pub files: Vec<HeldFile>,
    /// The paths that its Unix sockets are bound to.
    #[n(7)]
    pub socket_names: Vec<drover_model::Bytes>,
    /// The checksum of the copy of Drover that they run.
    #[n(8)]
    pub program: String,
}

#[derive(Clone, Copy)]
pub struct Location<'a> {
    /// The job's.
    pub directory: &'a Path,
    pub number: u32,
}

pub(super) fn checksum(mut file: File) -> io::Result<String> {
    let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; READ_BYTES]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().to_string()),
            count => hasher.update(&buffer[..count]),
        };
    }
}

/// The file that holds `body`.
pub fn with_head(body: &[u8]) -> Vec<u8> {
    [format!("{MAGIC}{VERSION}\n{}\n", blake3::hash(body)).as_bytes(), body].concat()
}

/// Appears whole or not at all.
fn write(path: &Path, contents: &impl Encode<()>, is_durable: bool) -> io::Result<()> {
    let body = minicbor::to_vec(contents).map_err(io::Error::other)?;
    let fresh = path.with_extension("new");
    fs::write(&fresh, with_head(&body)).map_err(at_path(&fresh))?;
    if is_durable {
        sync(&fresh)?;
    }
    fs::rename(&fresh, path).map_err(at_path(path))
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(at_path(path))
}

fn damaged(path: &Path, how: impl std::fmt::Display) -> drover_model::CheckpointError {
    Fault::Damaged.because(format!("the image is damaged: {}: {how}", path.display()))
}

/// With its checksum.
fn read<T: for<'b> Decode<'b, ()>>(path: &Path) -> Result<(T, String)> {
    parse(path, &fs::read(path).map_err(|error| damaged(path, error))?)
}

/// The same, of the `bytes` that were found at `path`.
pub fn parse<T: for<'b> Decode<'b, ()>>(path: &Path, bytes: &[u8]) -> Result<(T, String)> {
    let mut pieces = bytes.splitn(3, |&byte| byte == b'\n');
    let mut line = || pieces.next().and_then(|line| str::from_utf8(line).ok());
    let version = line().and_then(|line| line.strip_prefix(MAGIC)?.parse::<u32>().ok());
    if let Some(version) = version.filter(|&version| version != VERSION) {
        return Err(Fault::Damaged.because(format!(
            "{} has version {version} and this release reads {VERSION}; restart the job with the release that saved it",
            path.display()
        )));
    }
    match (version, line(), pieces.next()) {
        (Some(_), Some(sum), Some(body)) if *blake3::hash(body).to_hex() == *sum => {
            Ok((minicbor::decode(body).map_err(|error| damaged(path, error))?, sum.to_owned()))
        }
        _ => Err(damaged(path, "its checksum is wrong")),
    }
}

/// Whether only root decides what lies at `path`, which must exist.
fn require_roots_alone(path: &Path) -> io::Result<()> {
    let direct = path.canonicalize().map_err(at_path(path))?;
    for step in path.ancestors().chain(direct.ancestors()) {
        let found = fs::symlink_metadata(step).map_err(at_path(step))?;
        // In a sticky directory, such as /tmp, nobody can replace what is root's.
        let is_guarded = found.mode() & 0o022 == 0 || found.mode() & 0o1000 != 0 && step != direct;
        if found.uid() != 0 || !(is_guarded || found.is_symlink()) {
            return Err(io::Error::other(format!(
                "users can change {}, and root restores the images beneath it; make it root's alone, or set another checkpoint_dir",
                step.display()
            )));
        }
    }
    Ok(())
}

impl Location<'_> {
    pub(super) fn path(self) -> PathBuf {
        self.directory.join(self.number.to_string())
    }

    fn part(self, node: &NodeName) -> PathBuf {
        self.path().join(format!("node-{node}"))
    }

    pub(super) fn make_part(self, node: &NodeName) -> Result<PathBuf> {
        let part = self.part(node);
        let make = |path, mode| {
            DirBuilder::new().recursive(true).mode(mode).create(path).map_err(at_path(path))
        };
        let configured = self.directory.parent().unwrap_or(self.directory);
        make(configured, 0o755)
            .and_then(|()| require_roots_alone(configured))
            .and_then(|()| make(&part, 0o700))
            .blame(Fault::Storage)?;
        Ok(part)
    }

    /// Turns the draft into the record, on stable storage with all that it lists, and returns the
    /// size of that. Safe to repeat, even at the same time.
    pub(super) fn complete_part(
        self,
        node: &NodeName,
        amend: impl FnOnce(&mut Record) -> io::Result<()>,
    ) -> Result<u64> {
        let part = self.part(node);
        let draft = File::options().write(true).open(part.join(DRAFT));
        let draft = draft.map_err(at_path(&part.join(DRAFT))).blame(Fault::Storage)?;
        draft.lock().blame(Fault::Storage)?;
        if !part.join(RECORD).exists() {
            let (mut record, _) = read::<Record>(&part.join(DRAFT))?;
            let names = fs::read_dir(&part).blame(Fault::Storage)?.flatten();
            let names = names.filter_map(|entry| entry.file_name().into_string().ok());
            let names: Vec<String> =
                names.filter(|name| name.ends_with(".img") || name == MEMORY).collect();
            let complete = || {
                amend(&mut record)?;
                let open = |name| File::open(part.join(name)).map_err(at_path(&part.join(name)));
                for name in &names {
                    let file = open(name)?;
                    let size = file.metadata()?.len();
                    start_writing_out(&file);
                    record.contents.insert(name.clone(), (size, checksum(file)?));
                }
                names.iter().try_for_each(|name| sync(&part.join(name)))?;
                write(&part.join(RECORD), &record, true)
            };
            complete().blame(Fault::Storage)?;
        }
        sync(&part).blame(Fault::Storage)?;
        Ok(read::<Record>(&part.join(RECORD))?.0.contents.values().map(|(size, _)| size).sum())
    }

    pub fn seal(self, run: RunId, image: Bytes) -> Result<()> {
        let allocation = minicbor::decode::<Image>(&image).blame(Fault::Tool)?.allocation;
        let checksum_of = |node: NodeName| match read::<Record>(&self.part(&node).join(RECORD)) {
            Ok((_, sum)) => Ok((node, sum)),
            Err(error) => Err(Fault::Storage
                .because(format!("{}; do all nodes share checkpoint_dir?", error.cause))),
        };
        let records = allocation.into_iter().map(|share| checksum_of(share.node));
        let manifest = Manifest { run, records: records.collect::<Result<_>>()?, image };
        let path = self.path();
        write(&path.join(MANIFEST), &manifest, true)
            .and_then(|()| path.ancestors().take(4).try_for_each(sync))
            .blame(Fault::Storage)
    }

    pub(super) fn open_part(self, saved: RunId, position: u32) -> Result<(PathBuf, Record)> {
        let path = self.path().join(MANIFEST);
        let (manifest, _) = read::<Manifest>(&path)?;
        let foreign = || damaged(&path, "it belongs to another save");
        let entry = manifest.records.get(position as usize).filter(|_| manifest.run == saved);
        let (node, expected) = entry.ok_or_else(foreign)?;
        let part = self.part(node);
        let (record, sum) = read::<Record>(&part.join(RECORD))?;
        require_roots_alone(&part).blame(Fault::Storage)?;
        if sum != *expected {
            return Err(foreign());
        }
        Ok((part, record))
    }

    /// Removes the images up to this one's number, but for those to `keep`.
    pub fn prune(self, keep: &[u32]) -> io::Result<()> {
        if !self.directory.exists() {
            return Ok(());
        }
        require_roots_alone(self.directory)?;
        for entry in fs::read_dir(self.directory)?.flatten() {
            let number = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if number.is_some_and(|number: u32| number <= self.number && !keep.contains(&number)) {
                fs::remove_dir_all(entry.path()).map_err(at_path(&entry.path()))?;
            }
        }
        // It fails unless the directory is empty.
        let _ = fs::remove_dir(self.directory);
        Ok(())
    }
}

/// So that the disk works while the checksums are taken, and one journal commit serves many files.
fn start_writing_out(file: &File) {
    use std::os::fd::AsRawFd;
    // SAFETY: takes no pointer.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

impl Record {
    pub(super) fn new(run: RunId, processes: Option<Processes>) -> Self {
        Self { run, processes, contents: BTreeMap::new() }
    }

    pub(super) fn draft(&self, part: &Path) -> Result<()> {
        write(&part.join(DRAFT), self, false).blame(Fault::Storage)
    }

    pub(super) fn verify(&self, part: &Path, is_wanted: fn(&str) -> bool) -> Result<()> {
        self.contents
            .iter()
            .filter(|(name, _)| is_wanted(name))
            .try_for_each(|(name, (_, sum))| require_checksum(&part.join(name), sum))
    }
}

pub(super) fn require_checksum(path: &Path, expected: &str) -> Result<()> {
    match File::open(path).and_then(checksum) {
        Ok(found) if found == expected => Ok(()),
        Ok(_) => Err(damaged(path, "its checksum is wrong")),
        Err(error) => Err(damaged(path, error)),
    }
}

pub(super) fn is_pages(name: &str) -> bool {
    name.starts_with("pages-")
}

/// Found by trying, which also meets a quota.
pub(super) fn lacks_room(part: &Path) -> bool {
    let tried = fs::write(part.join("room"), vec![1; 1 << 20]);
    tried.is_err_and(|error| {
        matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
    })
}

/// If this is lost, the job is taken to have run on.
pub(super) fn note_rest(part: &Path) {
    let _ = File::create(part.join(RESTING));
}

pub(super) fn has_rested(part: &Path) -> bool {
    part.join(RESTING).exists()
}

pub(super) fn end_rest(part: &Path) -> io::Result<()> {
    match fs::remove_file(part.join(RESTING)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(at_path(part)).and_then(|()| sync(part)),
    }
}
