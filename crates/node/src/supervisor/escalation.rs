//! When a part that should end gets SIGTERM, then SIGKILL, and when it counts as unkillable.

use std::time::{Duration, Instant};

/// Once the tasks have exited, their children may finish by themselves for this long: a `tee` on
/// the script's output has its last lines to write.
const LEFTOVER_QUIET: Duration = Duration::from_millis(500);
/// And then have this long, from the same moment, before SIGKILL.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// SIGKILL is repeated, for a subreaper that missed a process as it forked.
const KILL_AGAIN: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Force {
    Terminate,
    Kill,
    ReportUnkillable,
}

/// A deadline only ever moves earlier.
pub struct Escalation {
    kill_wait: Duration,
    unkillable_wait: Duration,
    terminate_at: Option<Instant>,
    kill_at: Option<Instant>,
    report_at: Option<Instant>,
    reached: Option<Force>,
}

fn no_later_than(deadline: &mut Option<Instant>, limit: Instant) {
    *deadline = Some(deadline.map_or(limit, |deadline| deadline.min(limit)));
}

impl Escalation {
    pub fn new(kill_wait: u32, unkillable_wait: u32) -> Self {
        Self {
            kill_wait: Duration::from_secs(kill_wait.into()),
            unkillable_wait: Duration::from_secs(unkillable_wait.into()),
            terminate_at: None,
            kill_at: None,
            report_at: None,
            reached: None,
        }
    }

    pub fn terminate_by(&mut self, at: Instant) {
        if self.reached.is_none() {
            no_later_than(&mut self.terminate_at, at);
        }
    }

    pub fn kill_by(&mut self, at: Instant) {
        no_later_than(&mut self.kill_at, at);
    }

    pub fn tasks_exited(&mut self, at: Instant) {
        self.terminate_by(at + LEFTOVER_QUIET);
        self.kill_by(at + LEFTOVER_GRACE);
    }

    pub fn has_begun(&self) -> bool {
        self.reached.is_some()
    }

    pub fn has_killed(&self) -> bool {
        matches!(self.reached, Some(Force::Kill | Force::ReportUnkillable))
    }

    pub fn deadline(&self) -> Option<Instant> {
        [self.terminate_at, self.kill_at, self.report_at].into_iter().flatten().min()
    }

    /// The next thing to do now, if any.
    pub fn due(&mut self, now: Instant) -> Option<Force> {
        let take = |deadline: &mut Option<Instant>| deadline.take_if(|at| *at <= now).is_some();
        if take(&mut self.kill_at) {
            if !self.has_killed() {
                (self.reached, self.terminate_at) = (Some(Force::Kill), None);
                self.report_at = Some(now + self.unkillable_wait);
            }
            self.kill_at = Some(now + KILL_AGAIN);
            Some(Force::Kill)
        } else if take(&mut self.terminate_at) {
            self.reached = Some(Force::Terminate);
            self.kill_by(now + self.kill_wait);
            self.reached
        } else if take(&mut self.report_at) {
            self.reached = Some(Force::ReportUnkillable);
            self.reached
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each force at its first use, with the milliseconds since `start`.
    fn course(mut escalation: Escalation, start: Instant) -> Vec<(Force, u128)> {
        let mut course: Vec<(Force, u128)> = Vec::new();
        while escalation.reached != Some(Force::ReportUnkillable) {
            let now = escalation.deadline().unwrap();
            course.push((escalation.due(now).unwrap(), (now - start).as_millis()));
        }
        course.dedup_by_key(|(force, _)| *force);
        course
    }

    #[test]
    fn tasks_get_the_whole_grace_time() {
        let (mut escalation, start) = (Escalation::new(30, 60), Instant::now());
        escalation.terminate_by(start);
        let expected =
            [(Force::Terminate, 0), (Force::Kill, 30_000), (Force::ReportUnkillable, 90_000)];
        assert_eq!(course(escalation, start), expected);
    }

    #[test]
    fn children_left_by_cancelled_tasks_get_a_short_grace_and_no_second_sigterm() {
        let (mut escalation, start) = (Escalation::new(30, 60), Instant::now());
        escalation.terminate_by(start);
        assert_eq!(escalation.due(start), Some(Force::Terminate));
        escalation.tasks_exited(start);
        assert_eq!(
            course(escalation, start),
            [(Force::Kill, 2000), (Force::ReportUnkillable, 62_000)]
        );
    }
}
