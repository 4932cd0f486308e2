//! Putting the files that a job was writing back to the lengths that they had at its save.
//!
//! No byte is lost that may be wanted: a tail is kept beside its file unless the file is the job's
//! own output, and a file that another job writes is left as it is.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use drover_model::file_pattern::{self, Place};
use drover_model::{Bytes, Job, JobId, StepId};

use super::files::{self, HeldFile, WRITE};

/// Those of `files` that a process of this machine outside `job` has open for writing.
/// `processes` is the host's `/proc`.
pub fn written_by_others(processes: &File, job: JobId, files: &[HeldFile]) -> HashSet<Bytes> {
    let files: HashSet<&Bytes> =
        files.iter().filter(|file| is_rolled_back(file)).map(|file| &file.path).collect();
    let (mut written, ours) = (HashSet::new(), format!("/job-{job}."));
    let processes = format!("/proc/self/fd/{}", processes.as_raw_fd());
    let entries =
        |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    for process in entries(processes.as_ref()).filter(|_| !files.is_empty()) {
        let cgroups = fs::read_to_string(process.join("cgroup"));
        if process.is_symlink() || cgroups.map_or(true, |cgroups| cgroups.contains(&ours)) {
            continue;
        }
        // By name, since a look at the file itself could hang on a dead file server.
        written.extend(entries(&process.join("fd")).filter_map(|link| {
            let path = Bytes::from(fs::read_link(&link).ok()?);
            let is_wanted = files.contains(&path);
            (is_wanted && fs::symlink_metadata(&link).ok()?.mode() & 0o200 != 0).then_some(path)
        }));
    }
    written
}

/// Call as the owner. Those of `files` that one of `paths` leads to. Only a path that ends in the
/// file's own name is tried, since a look at any other could hang on a dead file server.
pub fn among(files: &[HeldFile], paths: &[Bytes]) -> Vec<Bytes> {
    let identity = |path: &Bytes| fs::metadata(path.as_path()).map(|file| (file.dev(), file.ino()));
    let is_named = |held: &&Bytes| {
        let namesakes =
            paths.iter().filter(|path| path.as_path().file_name() == held.as_path().file_name());
        let mut others = namesakes.filter_map(|path| identity(path).ok());
        identity(held).is_ok_and(|own| others.any(|other| other == own))
    };
    let written = files.iter().filter(|file| is_rolled_back(file));
    written.map(|file| &file.path).filter(is_named).cloned().collect()
}

pub fn is_rolled_back(file: &HeldFile) -> bool {
    file.rights & WRITE != 0 && file.length.is_some() && !file.path.starts_with(b"/dev/shm/")
}

/// What an output's pattern says of who else may write it. The name cannot say: `run2-%A.out`
/// holds the index of task 2, and is every task's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Naming {
    ThisJobAlone,
    /// No other task of its array has that name, but another job might.
    Unclear,
    WholeArray,
}

impl Naming {
    fn of(pattern: &[u8], is_array: bool) -> Self {
        let uses = |letters: &[u8]| file_pattern::uses_any(pattern, letters);
        let singles_out_task = !is_array || uses(b"a");
        if uses(b"jJ") || (uses(b"A") && singles_out_task) {
            Self::ThisJobAlone
        } else if singles_out_task {
            Self::Unclear
        } else {
            Self::WholeArray
        }
    }
}

pub struct Rollback<'a> {
    job: &'a Job,
    /// By device and inode, the job's standard output and error.
    outputs: HashMap<(u64, u64), Naming>,
    /// It has not run since it was saved, so whatever was added is another's.
    has_rested: bool,
    written_by_others: HashSet<Bytes>,
}

impl<'a> Rollback<'a> {
    /// Call this, and [`Self::put_back`], as the owner.
    pub fn new(job: &'a Job, has_rested: bool, written_by_others: HashSet<Bytes>) -> Self {
        let patterns = [Some(file_pattern::batch_output(job)), job.spec.stderr.clone()];
        let node = job.nodes().next().map_or("", |node| &**job.inner_name(node));
        let place = Place { step: StepId::Batch, node, node_id: 0, rank: 0 };
        let output = |pattern: &Bytes| {
            let name = file_pattern::expand(pattern, job, place);
            let file = fs::metadata(job.spec.work_dir.as_path().join(name.as_path())).ok()?;
            Some(((file.dev(), file.ino()), Naming::of(pattern, job.array.is_some())))
        };
        let outputs = patterns.iter().flatten().filter_map(output).collect();
        Self { job, outputs, has_rested, written_by_others }
    }

    pub fn put_back(&self, file: &HeldFile, found: &File) -> io::Result<()> {
        let (now, path) = (found.metadata()?, file.path.as_path());
        let Some(length) = file.length.filter(|&length| now.is_file() && now.len() > length) else {
            return Ok(());
        };
        let naming = self.outputs.get(&(now.dev(), now.ino())).copied();
        let is_unnamed = |task: u32| !is_named_for(self.job, path, &[task.into(), self.job.id.0]);
        let is_common_to_array = !file.length_matters
            && naming.map_or_else(
                || self.job.array_task().is_some_and(is_unnamed),
                |naming| naming == Naming::WholeArray,
            );
        let is_shared = file.is_shared || self.written_by_others.contains(&file.path);
        if !is_rolled_back(file)
            || is_shared
            || is_common_to_array
            || self.has_rested && !file.length_matters
        {
            return Ok(());
        }
        let cut = || {
            let contents = files::reopen(found, true)?;
            match naming == Some(Naming::ThisJobAlone) {
                true => contents.set_len(length),
                false => cut_keeping_tail(contents, length, &self.tail_of(path)),
            }
        };
        cut().map_err(|error| {
            io::Error::other(format!(
                "{} cannot be put back to its saved length: {error}",
                file.path
            ))
        })
    }

    fn tail_of(&self, path: &Path) -> PathBuf {
        path.with_added_extension(format!("rolled-back-{}.{}", self.job.id, self.job.attempt))
    }
}

/// Whether one of `numbers` is in the path, beneath the job's directory if it lies there. An
/// array's id alone says nothing of which task a file belongs to.
fn is_named_for(job: &Job, path: &Path, numbers: &[u64]) -> bool {
    let name =
        path.strip_prefix(job.spec.work_dir.as_path()).ok().or(path.file_name().map(Path::new));
    let name = name.unwrap_or(path).to_string_lossy();
    let mut found: Vec<u64> = name
        .split(|letter: char| !letter.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok())
        .collect();
    if job.array.is_some() && found == [job.family().0] {
        found.clear();
    }
    found.iter().any(|number| numbers.contains(number))
}

/// Several of the job's nodes may do this to one file at once, so the tail's file is their lock.
fn cut_keeping_tail(mut contents: File, length: u64, tail: &Path) -> io::Result<()> {
    let mode = contents.metadata()?.mode() & 0o666;
    let mut options = File::options();
    let mut kept = options
        .append(true)
        .create(true)
        .mode(mode)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(tail)?;
    kept.lock()?;
    contents.seek(SeekFrom::Start(length))?;
    let copied = io::copy(&mut contents, &mut kept)?;
    if copied == 0 {
        return Ok(());
    }
    kept.sync_all()?;
    // The job is not running, so a file that has grown meanwhile has another writer.
    match contents.metadata()?.len() > length + copied {
        true => Ok(()),
        false => contents.set_len(length),
    }
}

#[cfg(test)]
mod tests {
    use super::Naming;

    #[test]
    fn only_the_pattern_makes_an_output_a_tasks_own() {
        for (pattern, naming) in [
            ("run2-%A.out", Naming::WholeArray),
            ("%a.out", Naming::Unclear),
            ("/scratch/%A_%a/out", Naming::ThisJobAlone),
            ("%j.out", Naming::ThisJobAlone),
        ] {
            assert_eq!(Naming::of(pattern.as_bytes(), true), naming, "{pattern}");
        }
    }
}
