//! How long the replies to requests are kept, so that a retry has no second effect.
//!
//! A term is measured on a clock that nobody sets, and ends by dropping the receipts from before
//! it. The time of day only tells those apart, so no jump of it shortens a receipt's life.

use std::time::{Duration, Instant};

use drover_model::Timestamp;

const TERM: Duration = drover_wire::call::RECEIPT_LIFE;

pub struct Retention {
    term_began: Instant,
    /// No receipt of this term has an earlier stamp.
    first_stamp: Timestamp,
}

impl Retention {
    /// Whatever the store has is kept for a full term, however long the controller was away.
    pub fn starting_at(now: Timestamp, instant: Instant) -> Self {
        Self { term_began: instant, first_stamp: now }
    }

    pub fn stamp(&self, now: Timestamp) -> Timestamp {
        now.max(self.first_stamp)
    }

    /// Set when a term is over: the receipts with earlier stamps are to be dropped.
    pub fn cutoff(&mut self, now: Timestamp, instant: Instant) -> Option<Timestamp> {
        let cutoff = self.first_stamp;
        (instant - self.term_began >= TERM).then(|| {
            *self = Self::starting_at(now.max(cutoff.plus_millis(1)), instant);
            cutoff
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_is_kept_for_one_or_two_terms_however_the_clock_is_set() {
        let (start, at) = (Instant::now(), Timestamp::from_seconds);
        for (written, later) in [(10_000, 90_000), (10, 10_600), (10_000, 10)] {
            let mut retention = Retention::starting_at(at(10_000), start);
            let stamp = retention.stamp(at(written));
            let mut drops =
                |instant| retention.cutoff(at(later), instant).is_some_and(|own| stamp < own);
            let dropped = [0, 1, 2].map(|terms| drops(start + TERM * terms));
            assert_eq!(dropped, [false, false, true], "written at {written}");
        }
    }
}
