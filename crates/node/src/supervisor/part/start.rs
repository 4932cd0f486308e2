//! Starting a part's tasks, and hearing of those that fail to start.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use drover_model::{Exit, Mpi, PartProblem, StepId};

use super::{Kept, Part, Phase};
use crate::pmi::Service;
use crate::proctrack::{Cgroup, Limits, Subreaper};
use crate::supervisor::accounting::Accounts;
use crate::supervisor::escalation::Escalation;
use crate::supervisor::launch::{self, Launcher};
use crate::supervisor::protocol::Assignment;
use crate::supervisor::quarters::Quarters;
use crate::supervisor::spawn::{ChildReport, Role, Stage};
use crate::supervisor::stdio::Stdio;
use crate::supervisor::{Tools, messages, node_file};

/// How Slurm says that a batch job could not open its input or output.
const UNOPENED_FILE: Exit = Exit::Signal(53);

impl Part {
    pub fn start(tools: &mut Tools, assignment: Assignment, kept: Option<Kept>) -> Self {
        let Assignment { launch, site, .. } = &assignment;
        let share = launch.step.parts.get(launch.node_id as usize);
        let node = share.map_or("".into(), |share| share.node.clone());
        let ranks: Vec<u32> = share.iter().flat_map(|share| share.ranks.iter()).collect();
        let megabytes = share.and_then(|share| share.memory_mb).filter(|&megabytes| megabytes > 0);
        let limits =
            Limits { memory_bytes: megabytes.map(|mb| mb.saturating_mul(1 << 20)), cpus: None };
        let cgroups = assignment.cgroups.of_step(launch.step.key.step);
        let kept = kept.filter(|kept| kept.quarters.cgroups == cgroups);
        let Kept { quarters, container } = kept.unwrap_or_else(|| Kept {
            quarters: Quarters::new(cgroups, assignment.cpu_before),
            container: Box::new(Subreaper::kept_here()),
        });
        let mut part = Self {
            phase: Phase::Opening,
            began: Instant::now(),
            quarters,
            container,
            container_changes: None,
            launcher: None,
            pmi: None,
            abort: None,
            children: HashMap::new(),
            adopted: None,
            living_tasks: 0,
            exits: vec![None; ranks.len()],
            stdio: Stdio::new(&assignment, &node, &ranks),
            accounts: Accounts::new(ranks.len()),
            escalation: Escalation::new(site.kill_wait, site.unkillable_wait),
            told_to_end: false,
            suspended: false,
            fenced: false,
            is_owed_continue: false,
            freeze_at: None,
            dismiss_scribes_at: None,
            problem: None,
            has_had_problem: false,
            ended: None,
            proxy: None,
            inner_result: None,
            visit: None,
            lacked_network: false,
            node,
            ranks,
            assignment,
        };
        match part.prepare(tools, &limits) {
            Ok(()) => part.launch_when_ready(tools),
            Err(error) => part.abort_launch(tools, error.to_string()),
        }
        part
    }

    fn prepare(&mut self, tools: &mut Tools, limits: &Limits) -> io::Result<()> {
        if let Some(obstacle) = self.assignment.obstacle.take() {
            return Err(io::Error::other(obstacle));
        }
        if self.container.cgroup().is_none() {
            self.quarters.create(&self.assignment.cgroups, limits)?;
            if let Some(path) = self.quarters.cgroups.unified() {
                self.container = Box::new(Cgroup::open(path)?);
            }
        }
        if let Some(ticket) = &self.assignment.network {
            let visit = ticket
                .enter(self.quarters.cgroups.unified())
                .inspect_err(|_| self.lacked_network = true);
            let failure =
                |error| format!("Could not load the private network on {}: {error}", self.node);
            self.visit = Some(visit.map_err(failure).map_err(io::Error::other)?);
        }
        if self.adopt(tools)? || self.start_proxy(tools)? {
            return Ok(());
        }
        if self.assignment.launch.step.spec.mpi != Mpi::None {
            self.pmi = Some(Service::new(&tools.poller, &mut self.assignment, &tools.directory)?);
        }
        node_file::provide(&tools.directory, &mut self.assignment)?;
        self.launcher = Some(Launcher::new(tools, &self.assignment, &self.quarters)?);
        self.stdio.start_scribes(tools, &self.assignment)
    }

    pub(super) fn launch_when_ready(&mut self, tools: &mut Tools) {
        let is_ready = self.stdio.scribes.iter().all(|scribe| scribe.is_ready || scribe.is_brief);
        if self.phase != Phase::Opening || !is_ready || self.suspended || self.lease_is_out() {
            return;
        }
        let Some(launcher) = &self.launcher else { return };
        self.phase = Phase::Running;
        let started = self.ranks.iter().copied().zip(0..).try_for_each(|task| {
            let stdio = self.stdio.connect_task(tools, &self.assignment, task)?;
            let pmi = self
                .pmi
                .as_mut()
                .map_or(Ok(None), |pmi| pmi.connect_task(&tools.poller, task.1))?;
            let child = launcher.start_task(
                tools,
                &self.assignment,
                &mut *self.container,
                task,
                &stdio,
                pmi,
            )?;
            self.children.insert(child.pid.as_raw_pid(), (Role::Task(task.1), child));
            self.living_tasks += 1;
            io::Result::Ok(())
        });
        self.stdio.start_feeding();
        if let Err(error) = started {
            self.abort_launch(tools, format!("Could not start a task: {error}"));
        }
    }

    /// Tasks that have started would wait for the others for ever, so they are killed.
    pub(super) fn abort_launch(&mut self, tools: &Tools, problem: String) {
        self.record_failure(tools, 0, problem);
        self.stop_launching();
        self.escalation.kill_by(Instant::now());
    }

    pub(super) fn stop_launching(&mut self) {
        if self.phase == Phase::Opening {
            self.phase = Phase::Running;
            self.stdio.start_feeding();
        }
    }

    /// The client hears of it even if the task's errors go elsewhere: that may be what failed.
    fn record_failure(&mut self, tools: &Tools, local: usize, problem: String) {
        let line = messages::error_line(&problem);
        if let Some(&rank) = self.ranks.get(local)
            && self.stdio.errors_reach_client(local)
        {
            self.stdio.tell_client_as_task(rank, &line);
        } else {
            self.note(tools, local, &line);
            self.stdio.tell_client(&line);
        }
        self.problem.get_or_insert(PartProblem::LaunchFailed(problem));
    }

    pub(super) fn hear_children(&mut self, tools: &mut Tools) {
        for ChildReport { role, stage, detail } in tools.spawner.take_reports() {
            let describe = |rank, file| {
                launch::describe_failure(tools, &self.assignment, rank, (stage, detail), file)
            };
            match role {
                Role::Task(local) => {
                    let files = [Stage::Stdin, Stage::Stdout, Stage::Stderr];
                    let descriptor = files.iter().position(|&opening| opening == stage);
                    let file =
                        descriptor.and_then(|descriptor| self.stdio.file_of(local, descriptor));
                    let problem = describe(self.ranks.get(local).copied().unwrap_or(0), file);
                    self.record_failure(tools, local, problem);
                    if descriptor.is_some() && self.assignment.launch.step.key.step == StepId::Batch
                    {
                        self.exits[local] = Some(UNOPENED_FILE);
                    }
                }
                Role::Epilog(local) => self.report_epilog(tools, local, messages::cause(detail)),
                Role::Pmix => self.pmix_did_not_start(messages::cause(detail)),
                Role::Scribe(index) => match self.stdio.scribes.get_mut(index) {
                    Some(scribe) if stage == Stage::Ready => scribe.is_ready = true,
                    Some(scribe) if !scribe.is_brief => {
                        let problem = describe(0, Some(&scribe.path));
                        if stage == Stage::Writing {
                            self.stdio.tell_client(&messages::error_line(problem));
                        } else {
                            self.abort_launch(tools, problem);
                        }
                    }
                    _ => {}
                },
            }
        }
    }

    pub(super) fn report_epilog(&mut self, tools: &Tools, local: usize, cause: String) {
        let epilog = self.assignment.launch.step.spec.task_epilog.clone().unwrap_or_default();
        let line = messages::error_line(format_args!("--task-epilog failed: {epilog}: {cause}"));
        self.note(tools, local, &line);
    }
}
