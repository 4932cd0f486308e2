//! A batch job's output files: where they are, opening them, and showing their text harmlessly.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use drover_model::file_pattern::{self, Place};
use drover_model::{Escaped, Job, JobKind, StepId, Timestamp};

/// The kernel dates a file by a clock that lags by up to a tick.
const CLOCK_TICK_MILLIS: u64 = 20;
/// After this, an old date on the file is put down to its server's clock.
const OPENING_SECONDS: u64 = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Output,
    Error,
}

#[derive(Clone)]
pub struct OutputFile {
    pub path: PathBuf,
    owner: u32,
    /// When the run began, if it empties the file and has not ended.
    emptied_after: Option<Timestamp>,
}

pub fn empties_its_files(job: &Job) -> bool {
    !job.spec.append_output.unwrap_or(job.resumption.is_some())
}

impl OutputFile {
    /// None unless it is a batch job that has started.
    pub fn of(job: &Job, stream: Stream) -> Option<Self> {
        let run = job.run().filter(|_| job.spec.kind == JobKind::Batch)?;
        let own = job.spec.stderr.clone().filter(|_| stream == Stream::Error);
        let pattern = own.unwrap_or_else(|| file_pattern::batch_output(job));
        let node = job.inner_name(job.nodes().next()?);
        let place = Place { step: StepId::Batch, node, node_id: 0, rank: 0 };
        let name = file_pattern::expand(&pattern, job, place);
        let is_opening = empties_its_files(job) && job.ending().is_none();
        Some(Self {
            path: job.spec.work_dir.as_path().join(name.as_path()),
            owner: job.owner.uid,
            emptied_after: is_opening.then_some(run.started),
        })
    }

    /// With the caller's own rights. None while it still holds what was there before the run.
    pub fn open(&self) -> io::Result<Option<(File, Metadata)>> {
        // Merely opening a device or a pipe can have an effect, or never return.
        self.check(&fs::metadata(&self.path)?)?;
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = File::options().read(true).custom_flags(flags).open(&self.path)?;
        let metadata = file.metadata()?;
        self.check(&metadata)?;
        let written = Timestamp::from(metadata.modified()?);
        let is_left_over = self.emptied_after.is_some_and(|started| {
            written.plus_millis(CLOCK_TICK_MILLIS) < started
                && Timestamp::from(SystemTime::now()) < started.plus_seconds(OPENING_SECONDS)
        });
        Ok((!is_left_over).then_some((file, metadata)))
    }

    fn check(&self, metadata: &Metadata) -> io::Result<()> {
        if !metadata.is_file() {
            return Err(io::Error::other("it is not an ordinary file, and keeps no output"));
        }
        // A job's owner can name any path, and must not choose what root reads.
        let is_for_root = rustix::process::geteuid().is_root() && self.owner != 0;
        if is_for_root && metadata.uid() != self.owner {
            return Err(io::Error::other("it does not belong to the job's owner"));
        }
        Ok(())
    }
}

/// One line, without its escape sequences, and with no control character but tabs.
pub fn harmless(line: &[u8]) -> String {
    let stripped = anstream::adapter::strip_bytes(line).into_vec();
    let pieces = stripped.split(|&byte| byte == b'\t').map(|piece| Escaped(piece).to_string());
    pieces.collect::<Vec<_>>().join("\t")
}

#[cfg(test)]
mod tests {
    #[test]
    fn output_cannot_drive_the_terminal() {
        let line = b"\x1b[31mred\x1b[0m\t\x1b]0;title\x07\xc3\xa9\x1b[2J\xc2\x9b1A\x08\x1b]52;c;";
        let shown = super::harmless(line);
        assert!(shown.starts_with("red\té"), "{shown}");
        assert!(shown.chars().all(|letter| letter == '\t' || !letter.is_control()), "{shown:?}");
    }
}
