//! When reservations close nodes to the jobs that do not name them.

use drover_model::{Job, Reservation, TimeLimit, Timestamp};

use super::Offer;
use super::lane::{NEVER, Span};
use crate::Cluster;

pub struct Closures<'a>(Vec<Closure<'a>>);

struct Closure<'a> {
    reservation: &'a Reservation,
    periods: Vec<Span>,
    /// By a node's position.
    covers: Vec<bool>,
}

/// The nodes that one job may have throughout one span.
pub struct Access<'a> {
    own: Option<&'a Closure<'a>>,
    closed: Vec<&'a Closure<'a>>,
}

impl<'a> Closures<'a> {
    pub fn new(cluster: &'a Cluster, nodes: &[Offer<'_>]) -> Self {
        let closure = |reservation: &'a Reservation| {
            let periods = reservation.periods(cluster.now);
            let has = |node: &Offer<'_>| reservation.nodes.binary_search(node.name).is_ok();
            Closure {
                reservation,
                periods: periods
                    .map(|(from, until)| Span { from, until: until.unwrap_or(NEVER) })
                    .collect(),
                covers: nodes.iter().map(has).collect(),
            }
        };
        Self(cluster.reservations().map(closure).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each moment at which one begins or ends.
    pub fn edges(&self) -> impl Iterator<Item = Timestamp> {
        let periods = self.0.iter().flat_map(|closure| &closure.periods);
        periods.flat_map(|period| [period.from, period.until])
    }

    /// What the job's own reservation leaves of the span, if that is enough. As in Slurm, a job
    /// that is too long starts and is ended with it, unless a later period would have it whole.
    pub fn within_own(&self, job: &Job, span: Span) -> Option<Span> {
        let Some(own) = self.access_at_any_time(job)?.own else { return Some(span) };
        let period = own.periods.iter().find(|own| (own.from..own.until).contains(&span.from))?;
        let length = |span: &Span| span.until.millis_since(span.from);
        let left = Span { until: span.until.min(period.until), ..span };
        let is_enough = match job.spec.time_min.and_then(TimeLimit::seconds) {
            _ if left.until == span.until => true,
            Some(least) => length(&left) / 1000 >= least,
            None if own.reservation.repeat.is_some() && length(&span) < length(period) => false,
            None => length(&left) >= 1000,
        };
        is_enough.then_some(left)
    }

    /// None if the job's own reservation does not allow it the span.
    pub fn access(&self, job: &Job, span: Span) -> Option<Access<'_>> {
        let (Access { own, .. }, span) =
            (self.access_at_any_time(job)?, self.within_own(job, span)?);
        // Of the reservations that overlap a job's own, only maintenance comes first.
        let binds = |other: &Reservation| {
            own.is_none_or(|own| other.is_maintenance && !own.reservation.is_maintenance)
        };
        let closed =
            self.0.iter().filter(|closure| binds(closure.reservation) && closure.meets(span));
        Some(Access { own, closed: closed.collect() })
    }

    /// None if the job's own reservation is gone.
    pub fn access_at_any_time(&self, job: &Job) -> Option<Access<'_>> {
        let own = match &job.spec.reservation {
            Some(name) => Some(self.0.iter().find(|own| own.reservation.name == *name)?),
            None => None,
        };
        Some(Access { own, closed: Vec::new() })
    }
}

impl Closure<'_> {
    /// Beyond the periods that are known, a span meets one for certain if it is longer than the
    /// pause between two.
    fn meets(&self, span: Span) -> bool {
        let length = |span: &Span| span.until.millis_since(span.from);
        let recurrence = self.reservation.repeat.zip(self.periods.last());
        self.periods.iter().any(|own| own.overlaps(span))
            || recurrence.is_some_and(|(repeat, last)| {
                last.until < span.until
                    && length(&span) > (repeat.seconds() * 1000).saturating_sub(length(last))
            })
    }
}

impl Access<'_> {
    pub fn allows(&self, position: usize) -> bool {
        self.own.is_none_or(|own| own.covers[position]) && self.closed_by(position).is_none()
    }

    pub fn closed_by(&self, position: usize) -> Option<&Reservation> {
        let closure = self.closed.iter().find(|closure| closure.covers[position])?;
        Some(closure.reservation)
    }
}
