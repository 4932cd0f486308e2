//! Reservations: whole nodes set aside for some users, or for maintenance, once or again and again.

use minicbor::{CborLen, Decode, Encode};

use crate::{Bytes, NodeName, TimeLimit, Timestamp};

/// How many periods of a repeating reservation are planned for.
const PERIODS_AHEAD: usize = 60;

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Reservation {
    #[n(0)]
    pub name: String,
    /// In name order.
    #[n(1)]
    pub nodes: Vec<NodeName>,
    /// Of its first period.
    #[n(2)]
    pub start: Timestamp,
    /// Of each period. One that repeats lasts no longer than its interval.
    #[n(3)]
    pub duration: TimeLimit,
    #[n(4)]
    pub repeat: Option<Repeat>,
    /// Of its maker's clock, in order, so that a daily reservation keeps its hour through summer
    /// time.
    #[n(5)]
    pub clock_changes: Vec<ClockChange>,
    /// It may overlap other reservations, and goes before them.
    #[n(6)]
    pub is_maintenance: bool,
    /// It may overlap jobs that are running already.
    #[n(7)]
    pub ignores_jobs: bool,
    /// When it is over, the jobs that still wait for it run outside it and are not held.
    #[n(8)]
    pub frees_jobs: bool,
    #[n(9)]
    pub users: Guests,
    #[n(10)]
    pub accounts: Guests,
    /// Where its nodes were taken from.
    #[n(11)]
    pub partition: Option<String>,
    #[n(12)]
    pub features: Option<String>,
    #[n(13)]
    pub choice: NodeChoice,
    #[n(14)]
    pub comment: Option<Bytes>,
    /// Their members may use it, as its users may.
    #[n(15)]
    pub groups: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum Repeat {
    #[n(0)]
    Daily,
    #[n(1)]
    Weekly,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct ClockChange {
    #[n(0)]
    pub at: Timestamp,
    /// Of UTC, from then on.
    #[n(1)]
    pub seconds_ahead: i32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub enum NodeChoice {
    #[default]
    #[n(0)]
    Named,
    /// By their number.
    #[n(1)]
    Counted,
    /// Whichever the cluster or its partition has.
    #[n(2)]
    All,
}

/// The users or the accounts that a reservation is for. An empty list says nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct Guests {
    #[n(0)]
    pub names: Vec<String>,
    /// It is for all but these.
    #[n(1)]
    pub are_barred: bool,
}

impl Guests {
    /// Whether it lets in one who goes by these names.
    pub fn admit<'a>(&self, mut names: impl Iterator<Item = &'a [u8]>) -> bool {
        let is_listed = |name| self.names.iter().any(|listed| listed.as_bytes() == name);
        self.names.is_empty() || names.any(is_listed) != self.are_barred
    }
}

impl Repeat {
    pub fn seconds(self) -> u64 {
        match self {
            Self::Daily => 86_400,
            Self::Weekly => 7 * 86_400,
        }
    }
}

impl Reservation {
    /// The start and end of each period that is not yet over, in order. They do not overlap, and
    /// a repeating reservation gives only its next few.
    pub fn periods(
        &self,
        now: Timestamp,
    ) -> impl Iterator<Item = (Timestamp, Option<Timestamp>)> + '_ {
        // A change of the clock can put the present period one before the plain quotient.
        let numbers = self.repeat.map_or(0..1, |repeat| {
            (now.seconds_since(self.start) / repeat.seconds()).saturating_sub(1)..u64::MAX
        });
        numbers
            .take(PERIODS_AHEAD + 2)
            .map(|number| self.period(number))
            .filter(move |(_, end)| end.is_none_or(|end| end > now))
            .take(PERIODS_AHEAD)
    }

    pub fn is_active(&self, now: Timestamp) -> bool {
        self.periods(now).next().is_some_and(|(start, _)| start <= now)
    }

    pub fn has_node(&self, node: &NodeName) -> bool {
        self.nodes.binary_search(node).is_ok()
    }

    fn period(&self, number: u64) -> (Timestamp, Option<Timestamp>) {
        let start = self.start_of(number);
        let end = self.duration.seconds().map(|seconds| start.plus_seconds(seconds));
        let next = self.repeat.map(|_| self.start_of(number + 1));
        (start, end.into_iter().chain(next).min())
    }

    fn start_of(&self, number: u64) -> Timestamp {
        let Some(repeat) = self.repeat.filter(|_| number > 0) else { return self.start };
        let lead = |past: usize| {
            let change = self.clock_changes[..past].last();
            change.map_or(0, |change| i64::from(change.seconds_ahead) * 1000)
        };
        let at_start = lead(self.clock_changes.partition_point(|change| change.at <= self.start));
        let plain = self.start.plus_seconds(number.saturating_mul(repeat.seconds()));
        let on_the_clock = plain.0.saturating_add(at_start);
        let past = self.clock_changes.partition_point(|change| {
            change.at.0 <= on_the_clock.saturating_sub(i64::from(change.seconds_ahead) * 1000)
        });
        Timestamp(on_the_clock.saturating_sub(lead(past)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;

    fn next(reservation: &Reservation, now: i64, count: usize) -> Vec<(i64, i64)> {
        let periods = reservation.periods(Timestamp::from_seconds(now)).take(count);
        periods.map(|(start, end)| (start.seconds(), end.unwrap().seconds())).collect()
    }

    fn hour_at(start: i64, repeat: Option<Repeat>) -> Reservation {
        let (start, duration) = (Timestamp::from_seconds(start), TimeLimit::Seconds(3600));
        Reservation { start, duration, repeat, ..Reservation::default() }
    }

    #[test]
    fn a_period_is_listed_until_it_is_over() {
        assert_eq!(next(&hour_at(100, None), 3699, 9), [(100, 3700)]);
        assert_eq!(next(&hour_at(100, None), 3700, 9), []);
        let weekly = hour_at(100, Some(Repeat::Weekly));
        assert_eq!(next(&weekly, 70 * DAY + 3699, 1), [(70 * DAY + 100, 70 * DAY + 3700)]);
        assert_eq!(next(&weekly, 70 * DAY + 3700, 1), [(77 * DAY + 100, 77 * DAY + 3700)]);
        assert_eq!(next(&weekly, 0, 1000).len(), PERIODS_AHEAD);
    }

    #[test]
    fn a_daily_reservation_keeps_its_hour_through_summer_time() {
        let change = |day: i64, seconds_ahead| ClockChange {
            at: Timestamp::from_seconds(day * DAY + 7200),
            seconds_ahead,
        };
        let noon = DAY / 2;
        let clock_changes = vec![change(-9, 3600), change(1, 7200), change(3, 3600)];
        let daily = Reservation { clock_changes, ..hour_at(noon, Some(Repeat::Daily)) };
        let starts: Vec<i64> = next(&daily, 0, 4).iter().map(|(start, _)| start - noon).collect();
        assert_eq!(starts, [0, DAY - 3600, 2 * DAY - 3600, 3 * DAY]);
    }
}
