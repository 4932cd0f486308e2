//! What a signal to `srun` means for its step. Each further request to stop is more forceful.

use std::time::{Duration, Instant};

use libc::c_int;

use super::options::Launch;

const SECOND_PRESS: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub enum Response {
    ShowStatus,
    Forward(c_int),
    /// SIGTERM, and SIGKILL after the grace time.
    End,
    Kill,
    /// Stop waiting, for when the cluster does not answer. Hanging up cancels the step.
    Leave,
}

#[derive(Default)]
pub struct Interrupts {
    last_press: Option<Instant>,
    /// Whether the last Ctrl-C reached the tasks.
    forwarded: bool,
    ended: bool,
    killed: bool,
}

impl Interrupts {
    pub fn respond(&mut self, signal: c_int, now: Instant, options: &Launch) -> Response {
        let response = match signal {
            libc::SIGINT if self.killed => Response::Leave,
            libc::SIGINT if self.ended => Response::Kill,
            libc::SIGINT if options.quit_on_interrupt => Response::End,
            libc::SIGINT => {
                let again = self.last_press.replace(now).is_some_and(|at| now - at <= SECOND_PRESS);
                let was_forwarded = self.forwarded;
                self.forwarded = again || options.disable_status;
                match (again && was_forwarded, self.forwarded) {
                    (true, _) => Response::Kill,
                    (false, true) => Response::Forward(signal),
                    (false, false) => Response::ShowStatus,
                }
            }
            // When a job ends, its `srun` is signalled along with the tasks, which must still get
            // their grace time. So these never kill outright.
            libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT => Response::End,
            _ => Response::Forward(signal),
        };
        self.ended |= response == Response::End;
        self.killed |= response == Response::Kill;
        response
    }
}

#[cfg(test)]
mod tests {
    use super::Response::*;
    use super::*;

    fn presses(options: &Launch, milliseconds: &[u64]) -> Vec<Response> {
        let (start, mut interrupts) = (Instant::now(), Interrupts::default());
        let press = |at: &u64| {
            interrupts.respond(libc::SIGINT, start + Duration::from_millis(*at), options)
        };
        milliseconds.iter().map(press).collect()
    }

    #[test]
    fn ctrl_c_reaches_the_tasks_only_when_pressed_twice_in_a_second() {
        let expected = [ShowStatus, ShowStatus, Forward(libc::SIGINT), Kill, Leave];
        assert_eq!(presses(&Launch::default(), &[0, 1500, 2000, 2500, 9000]), expected);
        let direct = Launch { disable_status: true, ..Launch::default() };
        let expected = [Forward(libc::SIGINT), Forward(libc::SIGINT), Kill];
        assert_eq!(presses(&direct, &[0, 1500, 2000]), expected);
    }
}
