//! One spell of leadership, and how long it can be relied on without asking the database.
//!
//! A term that has lapsed never comes back, even if nobody else has led meanwhile.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;

const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Term {
    /// None where the store is a file, whose lock keeps every other controller out.
    pub epoch: Option<u64>,
    end: Arc<End>,
}

struct End {
    millis: AtomicU64,
    brought_forward: Notify,
}

/// Time since the machine booted. Time asleep counts, as it does for the standbys.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Term {
    pub fn unrivalled() -> Self {
        Self::new(None, Duration::MAX)
    }

    /// `until` is an [`uptime`].
    pub fn new(epoch: Option<u64>, until: Duration) -> Self {
        let end = End { millis: millis(until).into(), brought_forward: Notify::new() };
        Self { epoch, end: Arc::new(end) }
    }

    fn left(&self) -> Duration {
        Duration::from_millis(self.end.millis.load(SeqCst).saturating_sub(millis(uptime())))
    }

    /// If so, no other controller has led since this one took over.
    pub fn is_current(&self) -> bool {
        if self.left().is_zero() {
            // A renewal that is on its way must not undo what the caller now does about it.
            self.end();
        }
        self.end.millis.load(SeqCst) > 0
    }

    pub fn extend(&self, until: Duration) {
        let if_current = |end| (end > millis(uptime())).then_some(millis(until));
        let _ = self.end.millis.fetch_update(SeqCst, SeqCst, if_current);
    }

    pub fn end(&self) {
        self.end.millis.store(0, SeqCst);
        self.end.brought_forward.notify_one();
    }

    /// For one caller at a time.
    pub async fn over(&self) {
        while self.is_current() {
            let ended = self.end.brought_forward.notified();
            let _ = tokio::time::timeout(self.left().min(LONGEST_SLEEP), ended).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_renewal_revives_no_term() {
        let later = uptime() + Duration::from_secs(3600);
        let (lapsed, ended) = (Term::new(Some(1), uptime()), Term::new(Some(1), later));
        assert!(ended.is_current());
        ended.end();
        for term in [lapsed, ended] {
            term.extend(later);
            assert!(!term.is_current());
        }
    }
}
