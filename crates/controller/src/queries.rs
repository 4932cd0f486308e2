//! Requests that change nothing.

use drover_core::Caller;
use drover_model::{
    Job, JobId, JobRef, NodeStatus, Program, Refusal, RefusalKind, RunId, Step, StepKey,
};
use drover_store::{Entry, Window};
use drover_wire::call::{ClusterStatus, ControllerStatus, Cursor, Listing, Reply, Request, Row};
use drover_wire::sibling::are_siblings;

use crate::calls::Query;
use crate::engine::Engine;
use crate::store_errors::unreadable;

pub const PAGE_BYTES: usize = 2 << 20;
/// Bounds how long a page holds up other commands, however small its rows.
const PAGE_ROWS: usize = 8192;

#[derive(Default)]
struct Page {
    rows: Vec<Row>,
    bytes: usize,
    most_rows: usize,
    /// The place of the last whole job.
    elder: Option<usize>,
}

impl Page {
    fn add_job(&mut self, job: Job) -> bool {
        if let Some(Row::Job(elder)) = self.elder.map(|place| &self.rows[place])
            && are_siblings(elder, &job)
        {
            return self.add(Row::Sibling(Box::new(job.into())));
        }
        self.elder = Some(self.rows.len());
        self.add(Row::Job(Box::new(job)))
    }

    /// Returns whether there is room for more.
    fn add(&mut self, row: Row) -> bool {
        self.bytes += minicbor::len(&row);
        self.rows.push(row);
        self.bytes < PAGE_BYTES && self.rows.len() < self.most_rows
    }
}

impl Engine {
    pub fn answer_query(&mut self, Query { session, caller, request }: Query) {
        let result = match request {
            Request::List(listing) => self.list(&listing),
            Request::Cluster => Ok(Reply::Cluster(Box::new(self.status()))),
            Request::Switch => Ok(Reply::Switch(self.cluster.switch_statuses().collect())),
            Request::Accounts { with_shares } => Ok(self.accounts(with_shares)),
            Request::Priorities(first) => Ok(self.priorities(first)),
            Request::Estimates => {
                let estimates = self.cluster.estimates().iter();
                Ok(Reply::Estimates(
                    estimates.map(|(&id, estimate)| (id, estimate.clone())).collect(),
                ))
            }
            Request::Statistics(request) => self.statistics(caller, request),
            Request::Token(request) => self.answer_about_tokens(session.key.link, caller, request),
            Request::Script(job) => self.script(caller, &job),
            Request::Explain(job) => self.explain(&job),
            Request::Route(step) => self.route(caller, self.present_key(step)),
            Request::Sample { job, host } => {
                return self.sample(session, caller, job, host.as_deref());
            }
            Request::Traffic { run, after } => self.traffic(caller, run, after.as_ref()),
            Request::RefreshTraffic(run) => return self.refresh_traffic(session, caller, run),
            Request::WatchCheckpoints { job, step } => {
                return self.watch_checkpoints(session, caller, &job, step);
            }
            Request::Task(request) => return self.answer_about_tasks(session, caller, *request),
            Request::Watch(request) => return self.watch(session, caller, *request),
            Request::Wait(job) => return self.reply_once_finished(session, job, None),
            Request::Follow(follow) => {
                match self.find_attempt(follow.run).and_then(|job| caller.may_control(&job)) {
                    Ok(()) => return self.follow(session, follow),
                    Err(refusal) => Err(refusal),
                }
            }
            _ => Err(RefusalKind::InvalidRequest.because("the request is not a query")),
        };
        session.finish_with(result.map(|reply| self.disclose(caller, reply)));
    }

    pub fn find_attempt(&self, run: RunId) -> Result<Job, Refusal> {
        match self.cluster.attempt(run) {
            Some(job) => Ok(self.cluster.with_reason(job.clone())),
            None => self
                .store
                .attempt(run)
                .map_err(unreadable)?
                .ok_or_else(|| never_existed(&run.job.into())),
        }
    }

    pub fn find_step(&self, key: StepKey) -> Result<Step, Refusal> {
        match self.cluster.step(key) {
            Some(step) => Ok(step.clone()),
            None => self.store.step(key).map_err(unreadable)?.ok_or_else(|| {
                RefusalKind::UnknownStep
                    .because(format!("there is no step {key}; see squeue --steps"))
            }),
        }
    }

    fn list(&self, listing: &Listing) -> Result<Reply, Refusal> {
        let most_rows = listing.most_rows.unwrap_or(PAGE_ROWS).min(PAGE_ROWS);
        let mut page = Page { most_rows, ..Page::default() };
        let next = match listing.history {
            None => self.list_live(listing, &mut page),
            Some(history) => {
                let window = Window {
                    from: history.from,
                    until: history.until,
                    all_attempts: history.all_attempts,
                };
                let take = |entry| match entry {
                    Entry::Job(job) if self.cluster.attempt(job.run_id()).is_some() => {
                        page.add_job(self.cluster.with_reason(*job))
                    }
                    Entry::Job(job) => page.add_job(*job),
                    Entry::Step(step) => page.add(Row::Step(step)),
                };
                let after = listing.after.map(|cursor| (cursor.run, cursor.step));
                let next = self
                    .store
                    .history(&listing.filter, window, listing.with_steps, after, take)
                    .map_err(unreadable)?;
                next.map(|(run, step)| Cursor { run, step })
            }
        };
        Ok(Reply::Rows { rows: page.rows, next })
    }

    fn list_live(&self, listing: &Listing, page: &mut Page) -> Option<Cursor> {
        // A job that was requeued between two pages is still listed once.
        let is_new = |job: JobId, step| {
            listing.after.is_none_or(|after| (job, step) > (after.run.job, after.step))
        };
        for job in self
            .cluster
            .list(&listing.filter, listing.after.map_or(JobId::default(), |after| after.run.job))
        {
            let run = job.run_id();
            if is_new(run.job, None) && !page.add_job(job) {
                return Some(Cursor { run, step: None });
            }
            let steps =
                listing.with_steps.then(|| self.cluster.steps_of(run)).into_iter().flatten();
            let steps = steps.filter(|step| !step.spec.is_transfer);
            for step in steps.filter(|step| is_new(run.job, Some(step.key.step))) {
                if !page.add(Row::Step(Box::new(step.clone()))) {
                    return Some(Cursor { run, step: Some(step.key.step) });
                }
            }
        }
        None
    }

    fn status(&self) -> ClusterStatus {
        let with_load = |status: NodeStatus| NodeStatus {
            load: self.agents.of(&status.node.name).and_then(|agent| agent.load),
            ..status
        };
        let (pending_jobs, running_jobs) = self.cluster.job_counts();
        let next_job = JobId(self.cluster.last_job().0 + 1);
        ClusterStatus {
            settings: self.cluster.settings_in_full(),
            reservations: self.cluster.reservations().cloned().collect(),
            nodes: self.cluster.node_statuses().map(with_load).collect(),
            controller: ControllerStatus {
                next_job,
                pending_jobs,
                running_jobs,
                standbys: self.roll.borrow().others.clone(),
                ..self.identity.clone()
            },
        }
    }

    fn script(&mut self, caller: Caller, reference: &JobRef) -> Result<Reply, Refusal> {
        let job = self.cluster.resolve(reference)?;
        caller.may_control(job)?;
        let payload = job
            .payload
            .map(|payload| self.payloads.load(&self.store, payload))
            .transpose()
            .map_err(unreadable)?
            .flatten();
        match payload.as_ref().map(|payload| &*payload.program) {
            Some(Program::Script { text, .. }) => Ok(Reply::Script(text.clone())),
            _ => Err(RefusalKind::InvalidRequest
                .because(format!("job {reference} is not a batch job, and has no script"))),
        }
    }
}

pub fn never_existed(job: &JobRef) -> Refusal {
    RefusalKind::UnknownJob
        .because(format!("there has never been a job {job}; check the id with sacct"))
}
