//! Following a door that moves.
//!
//! Where one machine has several controllers, the cluster's door is a link to the leader's own. A
//! leader that has frozen keeps its connections open, so a waiting command looks at the link.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drover_wire::socket;

use crate::ClusterDir;

const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const WRITING_TIME: Duration = Duration::from_millis(500);

pub struct Signpost {
    link: PathBuf,
    target: PathBuf,
    next_look: Instant,
}

/// There is no signpost for a door that never moves.
pub fn connect(door: &Path) -> io::Result<(UnixStream, Option<Signpost>)> {
    let Some(target) = ClusterDir::door_behind(door) else {
        return Ok((socket::connect(door)?, None));
    };
    // Through the link, we could reach a new leader unawares, and later hang up on it.
    let stream = socket::connect(&target)?;
    // A frozen leader takes only the beginning of a long request.
    stream.set_write_timeout(Some(WRITING_TIME))?;
    let next_look = Instant::now() + BETWEEN_LOOKS;
    Ok((stream, Some(Signpost { link: door.to_owned(), target, next_look })))
}

impl Signpost {
    pub fn look_in(&self) -> Duration {
        self.next_look.saturating_duration_since(Instant::now())
    }

    /// Looks only if it is time to.
    pub fn has_moved(&mut self) -> bool {
        if !self.look_in().is_zero() {
            return false;
        }
        self.next_look = Instant::now() + BETWEEN_LOOKS;
        ClusterDir::door_behind(&self.link).is_some_and(|target| target != self.target)
    }
}
