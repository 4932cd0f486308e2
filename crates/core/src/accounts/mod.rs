//! Limits, priorities and fair share.
//!
//! The job table owns the [`Books`] and shows them every change of a job, so they cannot fall
//! behind. Only the accounts and the use of ended jobs are stored; all else is worked out again
//! from the jobs. A cluster with no limits keeps no tally, and one with nothing to tell jobs apart
//! by keeps no ranking.

mod admit;
mod books;
mod edit;
mod fair_share;
mod quota;
mod ranking;
mod review;
mod rules;
mod tally;
mod usage;

pub(crate) use books::Books;
pub(crate) use quota::Quota;
