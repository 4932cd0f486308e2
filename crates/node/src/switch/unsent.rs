//! What a job's closed TCP sockets have still to send.
//!
//! A task may write, close and exit while the kernel holds megabytes of that. Unloading then would
//! lose them without a word, and leave their receiver waiting.

use std::fs::File;
use std::io::{self, Seek};
use std::time::{Duration, Instant};

/// The kernel announces no change of these tables.
const POLL: Duration = Duration::from_millis(5);
/// A low rate cap, or a receiver that takes a little at a time, must not hold the node for hours.
const LONGEST: Duration = Duration::from_secs(120);

pub struct Unsent {
    counts: Vec<File>,
    tables: Vec<File>,
    /// The keeper's own.
    lasting_sockets: u64,
}

fn read(files: &[File]) -> String {
    let read = |mut file: &File| file.rewind().and_then(|()| io::read_to_string(file));
    files.iter().flat_map(read).collect()
}

impl Unsent {
    /// Call it in the job's network namespace, which the files then show for good.
    pub fn watch() -> Self {
        // Without IPv6 there is only the first of each.
        let open = |names: [&str; 2]| {
            names
                .iter()
                .flat_map(|name| File::open(format!("/proc/thread-self/net/{name}")))
                .collect()
        };
        let (counts, tables) = (open(["sockstat", "sockstat6"]), open(["tcp", "tcp6"]));
        let unsent = Self { counts, tables, lasting_sockets: 0 };
        Self { lasting_sockets: unsent.sockets(), ..unsent }
    }

    /// Much cheaper than the tables, for which the kernel walks the whole host's sockets.
    fn sockets(&self) -> u64 {
        let in_use = |line: &str| line.split_whitespace().nth(2)?.parse::<u64>().ok();
        read(&self.counts).lines().filter(|line| line.starts_with("TCP")).filter_map(in_use).sum()
    }

    fn bytes(&self) -> u64 {
        if self.sockets() <= self.lasting_sockets {
            return 0;
        }
        let of_row = |row: &str| {
            let mut fields = row.split_whitespace().skip(3);
            let (state, queues) = (fields.next()?, fields.next()?);
            let queued = u64::from_str_radix(queues.split_once(':')?.0, 16).ok()?;
            // A FIN counts as one. In LAST_ACK and CLOSING the peer has closed too, and may never
            // acknowledge it.
            Some(if matches!(state, "09" | "0B") { queued.saturating_sub(1) } else { queued })
        };
        read(&self.tables).lines().filter_map(of_row).sum()
    }

    /// Returns when all is delivered, or nothing has been for `patience`, or [`LONGEST`] is over.
    pub fn wait(&self, patience: Duration) {
        await_zero(|| self.bytes(), patience, LONGEST);
    }
}

fn await_zero(mut unsent: impl FnMut() -> u64, patience: Duration, longest: Duration) {
    let began = Instant::now();
    let (mut least, mut since) = (u64::MAX, began);
    while let bytes @ 1.. = unsent() {
        if bytes < least {
            (least, since) = (bytes, Instant::now());
        }
        if since.elapsed() >= patience || began.elapsed() >= longest {
            return;
        }
        std::thread::sleep(POLL.max(since.elapsed() / 10));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receiver_that_takes_a_byte_at_a_time_is_not_waited_out() {
        let mut left = 1000;
        let trickle = || {
            left -= 1;
            left
        };
        await_zero(trickle, Duration::MAX, POLL * 4);
        assert!(left > 0);
    }
}
