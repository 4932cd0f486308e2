//! The latest commits' changes, kept for readers who are between two calls.

use std::collections::VecDeque;

use drover_model::Timestamp;
use drover_wire::watch::{Change, Interest};

use crate::queries::PAGE_BYTES;

/// A reader who is further behind than either of these is told of a gap.
pub const KEPT_SECONDS: u64 = 60;
const KEPT_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Journal {
    /// The number of the oldest commit that is kept.
    first: u64,
    commits: VecDeque<Commit>,
    bytes: usize,
}

struct Commit {
    at: Timestamp,
    changes: Vec<Change>,
    bytes: usize,
}

impl Journal {
    /// The number that the next commit will have.
    pub fn end(&self) -> u64 {
        self.first + self.commits.len() as u64
    }

    pub fn reaches(&self, number: u64) -> bool {
        (self.first..=self.end()).contains(&number)
    }

    /// Changes have gone unrecorded, so no position that was given out may be read from.
    pub fn skip(&mut self) {
        *self = Self { first: self.end() + 1, ..Self::default() };
    }

    pub fn add(&mut self, at: Timestamp, changes: impl Iterator<Item = Change>) {
        let mut commit = Commit { at, changes: Vec::new(), bytes: 0 };
        for change in changes {
            commit.bytes += minicbor::len(&change);
            commit.changes.push(change);
            if commit.bytes > KEPT_BYTES {
                return self.skip();
            }
        }
        self.bytes += commit.bytes;
        self.commits.extend((commit.bytes > 0).then_some(commit));
        while let Some(oldest) = self.commits.pop_front_if(|oldest| {
            self.bytes > KEPT_BYTES || at.seconds_since(oldest.at) > KEPT_SECONDS
        }) {
            self.bytes -= oldest.bytes;
            self.first += 1;
        }
    }

    /// About a page, from a commit that it reaches. `next` is moved past what was read.
    pub fn read(&self, next: &mut u64, interest: &Interest) -> Vec<Change> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for commit in self.commits.range((*next - self.first) as usize..) {
            *next += 1;
            for change in commit.changes.iter().filter(|own| interest.includes(&own.subject)) {
                bytes += minicbor::len(change);
                page.push(change.clone());
            }
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        page
    }
}

#[cfg(test)]
mod tests {
    use drover_wire::watch::Subject;

    use super::*;

    fn add(journal: &mut Journal, second: i64, megabytes: usize) {
        let at = Timestamp::from_seconds(second);
        let change = Change { at, subject: Subject::NodeRemoved("n".repeat(1 << 20).into()) };
        journal.add(at, std::iter::repeat_n(change, megabytes));
    }

    #[test]
    fn a_reader_gets_each_commit_once_and_whole() {
        let (mut journal, mut next) = (Journal::default(), 0);
        [3, 0, 1, 1, 1].into_iter().for_each(|megabytes| add(&mut journal, 0, megabytes));
        let pages = [(); 4].map(|()| journal.read(&mut next, &Interest::Everything).len());
        assert_eq!((pages, next), ([3, 2, 1, 0], journal.end()));
    }

    #[test]
    fn a_position_is_given_up_for_age_or_size_and_never_silently_moved() {
        let mut journal = Journal::default();
        add(&mut journal, 0, 1);
        add(&mut journal, 60, 1);
        assert!(journal.reaches(0));
        add(&mut journal, 61, 1);
        assert!(!journal.reaches(0) && journal.reaches(1));
        add(&mut journal, 61, 14);
        assert!(!journal.reaches(1) && journal.reaches(2));
        let latest = journal.end();
        add(&mut journal, 61, 17);
        assert!(!journal.reaches(latest) && journal.bytes == 0);
    }
}
