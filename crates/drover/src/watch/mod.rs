//! Commands that follow the controller's feed of changes: `events`, `wait`, `logs` and `top`.

pub mod events;
pub mod logs;
mod output_file;
mod selection;
mod tail;
pub mod top;
mod transitions;
pub mod wait;

use std::time::Duration;

use drover_client::Feed;
use drover_model::{InvalidJobRef, JobRef};
use drover_wire::watch::Changes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::output::note;

/// How often a command that has heard nothing looks at its surroundings.
const GLANCE: Duration = Duration::from_secs(1);

/// As `sbatch --parsable` or `qsub` prints it.
fn job_reference(text: &str) -> Result<JobRef, InvalidJobRef> {
    let id = text.trim().split(';').next().unwrap_or_default().replace("[]", "");
    let is_step = id.split_once('.').is_some_and(|(_, suffix)| {
        suffix == "batch" || suffix.bytes().all(|byte| byte.is_ascii_digit())
    });
    let pbs = || drover_client::parse_pbs_id(&id).filter(|_| !is_step);
    id.parse().ok().or_else(pbs).ok_or_else(|| InvalidJobRef(text.to_owned()))
}

/// Whether stdout is a pipe that nobody reads any more, as after `| head -1`.
fn reader_has_gone() -> bool {
    let mut stdout = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::empty())];
    poll(&mut stdout, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// A feed that says once on stderr when the controller has gone silent.
struct Listener {
    feed: Feed,
    has_complained: bool,
}

impl Listener {
    fn new(feed: Feed) -> Self {
        Self { feed, has_complained: false }
    }

    fn next_within(&mut self, patience: Duration) -> anyhow::Result<Option<Changes>> {
        let changes = self.feed.next_within(patience)?;
        if self.feed.is_cut_off() && !self.has_complained {
            note("the controller does not answer; waiting for it");
        }
        self.has_complained = changes.is_none() && (self.has_complained || self.feed.is_cut_off());
        Ok(changes)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_job_is_named_as_either_submit_command_printed_it() {
        let read = |text| super::job_reference(text).ok().map(|job| job.to_string());
        for text in ["12", "12;cluster", "12.drover", "12[].drover", " 12\r"] {
            assert_eq!(read(text).as_deref(), Some("12"), "{text}");
        }
        for text in ["12_3", "12[3]", "12[3].head.example.org"] {
            assert_eq!(read(text).as_deref(), Some("12_3"), "{text}");
        }
        assert_eq!(["12.0", "12.batch", "", "x"].map(read), [None, None, None, None]);
    }
}
