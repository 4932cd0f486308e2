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
use drover_wire::watch::Changes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::output::note;

/// How often a command that has heard nothing looks at its surroundings.
const GLANCE: Duration = Duration::from_secs(1);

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
