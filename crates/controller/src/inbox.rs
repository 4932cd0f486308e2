//! What has arrived for the engine, and how much of it makes one turn.
//!
//! Inputs keep their order, but for one thing: a command's call goes ahead of a backlog. Whatever
//! came after a call, such as its hang-up, still comes after it.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use drover_link::DoorEvent;
use drover_model::{Member, StepId};
use drover_wire::agent::{FromAgent, Hello, Report, ToAgent};
use drover_wire::membership::Verdict;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::agents::LinkId;
use crate::members::Petition;

/// Bounds how long a call waits for the turn in hand.
const INPUTS_PER_TURN: usize = 320;
/// A call goes ahead of this many.
const BACKLOG: usize = 64;

pub enum Input {
    Door(DoorEvent),
    AgentHello {
        link: LinkId,
        hello: Box<Hello>,
        member: Option<Member>,
        outgoing: UnboundedSender<Box<ToAgent>>,
    },
    LoginHello {
        link: LinkId,
        member: Member,
        outgoing: UnboundedSender<Box<ToAgent>>,
    },
    Petition(Petition, oneshot::Sender<Verdict>),
    Reload,
    /// The controllers' addresses have changed.
    NewRoll,
    Agent(LinkId, FromAgent),
    AgentGone(LinkId),
    Stop,
}

impl Input {
    fn is_call(&self) -> bool {
        matches!(self, Self::Door(DoorEvent::Call { .. }) | Self::Agent(_, FromAgent::Call { .. }))
    }

    pub fn ends_script(&self) -> bool {
        matches!(self, Self::Agent(_, FromAgent::Report(Report::StepEnded { step, .. })) if step.step == StepId::Batch)
    }

    fn can_wait(&self) -> bool {
        self.ends_script()
            || matches!(self, Self::Agent(_, FromAgent::Report(Report::RunCleared(_))))
    }
}

#[derive(Default)]
pub struct Inbox {
    queues: Mutex<Queues>,
    arrival: Condvar,
}

#[derive(Default)]
struct Queues {
    in_order: VecDeque<Input>,
    /// Not empty only while `in_order` holds a backlog.
    ahead: Vec<Input>,
    gave_calls_alone: bool,
    /// Set while the engine sleeps: how many inputs that can wait are worth waking it for.
    wakes_at: Option<usize>,
}

pub struct Batch {
    pub inputs: Vec<Input>,
    /// These are calls that went ahead of a backlog, so another turn follows at once.
    pub is_ahead: bool,
}

impl Inbox {
    pub fn send(&self, input: Input) {
        let (mut queues, can_wait) = (self.queues(), input.can_wait());
        if input.is_call() && queues.in_order.len() >= BACKLOG {
            queues.ahead.push(input);
        } else {
            queues.in_order.push_back(input);
        }
        let gathered = queues.in_order.len();
        let wakes = queues.wakes_at.take_if(|enough| !can_wait || gathered >= *enough).is_some();
        drop(queues);
        if wakes {
            self.arrival.notify_one();
        }
    }

    /// Waits for any input. The reports of ended batch jobs count only once there are `enough`.
    pub fn take(&self, timeout: Duration, enough: usize) -> Batch {
        let (mut queues, enough) = (self.queues(), enough.clamp(1, BACKLOG));
        if queues.in_order.len() < enough && queues.in_order.iter().all(Input::can_wait) {
            queues.wakes_at = Some(enough);
            let woken =
                self.arrival.wait_timeout_while(queues, timeout, |own| own.wakes_at.is_some());
            queues = woken.unwrap_or_else(PoisonError::into_inner).0;
            queues.wakes_at = None;
        }
        let mut inputs = std::mem::take(&mut queues.ahead);
        // Never twice running, or a stream of calls would keep the backlog waiting for ever.
        let is_ahead = !inputs.is_empty() && !queues.gave_calls_alone;
        queues.gave_calls_alone = is_ahead;
        if !is_ahead {
            let count = queues.in_order.len().min(INPUTS_PER_TURN);
            inputs.extend(queues.in_order.drain(..count));
        }
        if queues.in_order.is_empty() {
            queues.in_order.shrink_to(INPUTS_PER_TURN);
        }
        Batch { inputs, is_ahead }
    }

    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use drover_model::{JobId, RunId, User};
    use drover_wire::call::{Call, Request, RequestId};

    use super::*;

    fn report() -> Input {
        let run = RunId { job: JobId(1), attempt: 0 };
        Input::Agent(LinkId(1), FromAgent::Report(Report::RunCleared(run)))
    }

    fn call() -> Input {
        let call = Box::new(Call { id: RequestId([0; 16]), request: Request::Cluster });
        Input::Agent(LinkId(1), FromAgent::Call { session: 1, user: User::default(), call })
    }

    /// The calls and the other inputs of the next turn.
    fn turn(inbox: &Inbox, enough: usize) -> (usize, usize) {
        let inputs = inbox.take(Duration::from_secs(3600), enough).inputs;
        let calls = inputs.iter().filter(|input| input.is_call()).count();
        (calls, inputs.len() - calls)
    }

    #[test]
    fn calls_pass_a_backlog_of_reports_but_never_starve_it() {
        let inbox = Inbox::default();
        (0..3 * INPUTS_PER_TURN).for_each(|_| inbox.send(report()));
        for expected in [(1, 0), (1, INPUTS_PER_TURN), (1, 0), (1, INPUTS_PER_TURN)] {
            inbox.send(call());
            assert_eq!(turn(&inbox, 1), expected);
        }
    }

    #[test]
    fn reports_that_are_gathering_do_not_hold_up_a_call() {
        let inbox = Inbox::default();
        inbox.send(report());
        std::thread::scope(|scope| {
            scope.spawn(|| inbox.send(call()));
            assert_eq!(turn(&inbox, 10), (1, 1));
        });
    }
}
