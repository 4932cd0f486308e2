//! A part whose tasks are an inner supervisor's. That counts as its one task here, and the cgroup,
//! the lease, suspension and the last SIGKILL stay ours.

use std::io;
use std::time::{Duration, Instant};

use drover_model::{Exit, PartProblem, PartResult, TaskResult, Usage};

use super::{Part, Phase};
use crate::supervisor::connection::Connection;
use crate::supervisor::protocol::{FromSupervisor, Purpose, ToSupervisor};
use crate::supervisor::proxy::Proxy;
use crate::supervisor::{Tools, log};

/// How long the inner supervisor has to report, after the time at which it must have killed.
const REPORTING_TIME: Duration = Duration::from_secs(5);

impl Part {
    /// Says whether the part is sandboxed.
    pub(super) fn start_proxy(&mut self, tools: &Tools) -> io::Result<bool> {
        let Some(warden) = &self.assignment.warden else { return Ok(false) };
        self.proxy = Some(Proxy::start(&tools.poller, &self.assignment, warden.as_path())?);
        (self.phase, self.living_tasks) = (Phase::Running, 1);
        self.stdio.detach();
        Ok(true)
    }

    /// Hands back an order that is not for the inner supervisor.
    pub fn pass_order_inward(&mut self, order: ToSupervisor) -> Option<ToSupervisor> {
        if self.proxy.is_none() || self.lease_is_out() && matches!(order, ToSupervisor::End(_)) {
            return Some(order);
        }
        let grace = match &order {
            ToSupervisor::End(_) => Some(self.assignment.site.kill_wait),
            ToSupervisor::Signal { signal, tasks_only } => {
                (i32::from(*signal) == libc::SIGKILL && !tasks_only).then_some(0)
            }
            ToSupervisor::Located { node_id, route } => {
                if let Some(known) = self.assignment.launch.peers.get_mut(*node_id as usize) {
                    *known = route.address.clone().or(known.take());
                }
                None
            }
            ToSupervisor::Notify(_) => None,
            _ => return Some(order),
        };
        if let Some(seconds) = grace {
            self.set_suspended(false);
            self.escalation
                .kill_by(Instant::now() + Duration::from_secs(seconds.into()) + REPORTING_TIME);
        }
        self.proxy.as_mut()?.send(order);
        None
    }

    /// Hands the caller back if the part is not sandboxed.
    pub(super) fn pass_caller_inward(
        &mut self,
        purpose: Purpose,
        caller: Connection,
    ) -> Option<Connection> {
        let Some(proxy) = &mut self.proxy else { return Some(caller) };
        proxy.join(purpose, caller);
        None
    }

    pub(super) fn hear_inner(&mut self, tools: &Tools, index: usize) {
        if let Some(proxy) = &mut self.proxy {
            let heard = proxy.handle(&tools.poller, &self.assignment, index);
            self.require_inner(heard);
        }
    }

    fn require_inner(&mut self, result: io::Result<()>) {
        if let Err(error) = result {
            let problem = format!("Could not run the step in its job's sandbox: {error}");
            log(&problem);
            self.problem.get_or_insert(PartProblem::LaunchFailed(problem));
            self.escalation.kill_by(Instant::now());
        }
    }

    pub(super) fn advance_proxy(&mut self, now: Instant, news: &mut Vec<FromSupervisor>) {
        let Some(proxy) = &mut self.proxy else { return };
        let advanced = proxy.advance(&self.assignment, now, news);
        self.require_inner(advanced);
        let has_killed = self.escalation.has_killed();
        let Some(proxy) = self.proxy.take_if(|proxy| proxy.is_over || has_killed) else { return };
        self.living_tasks = 0;
        let killed = |&rank| TaskResult {
            rank,
            exit: Exit::Signal(libc::SIGKILL as u8),
            usage: Usage::default(),
        };
        let result = proxy.result.unwrap_or_else(|| PartResult {
            tasks: self.ranks.iter().map(killed).collect(),
            ..PartResult::default()
        });
        self.escalation.kill_by(now);
        // Its CPU time may include that of earlier runs, and the cgroup has this run's.
        let usage = Usage { user_micros: 0, system_micros: 0, ..result.usage };
        self.accounts.record_death(None, &usage);
        self.inner_result = Some(result);
    }

    /// Whether a sample has to wait: for a result that only awaits the inner supervisor's death,
    /// or, in that supervisor, for the tasks, since it is asked only once which they are.
    pub fn is_about_to_report(&self) -> bool {
        let is_inner = *self.assignment.site.door == *crate::checkpoint::sandbox::DOOR.as_bytes();
        self.inner_result.is_some() || is_inner && self.phase == Phase::Opening
    }

    /// Adds what the inner supervisor said of its tasks, and nothing that could touch another job.
    pub(super) fn with_inner_result(&mut self, mut ours: PartResult) -> PartResult {
        let Some(mut inner) = self.inner_result.take() else { return ours };
        inner.tasks.retain(|task| self.ranks.binary_search(&task.rank).is_ok());
        inner.tasks.truncate(self.ranks.len());
        if let [only] = &mut inner.tasks[..] {
            only.usage = ours.usage;
        }
        let problem =
            inner.problem.filter(|problem| matches!(problem, PartProblem::LaunchFailed(_)));
        (ours.tasks, ours.abort, ours.problem) =
            (inner.tasks, inner.abort, ours.problem.or(problem));
        ours
    }
}
