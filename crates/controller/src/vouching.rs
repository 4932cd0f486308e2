//! How far a door's word for its caller is taken.
//!
//! Doors on the controller's machine and on login nodes are believed. A compute node runs users'
//! code and is the likeliest host to be broken into, so its word counts only for a user who has a
//! job on it, and never with an administrator's rights.

use drover_core::Caller;
use drover_model::{
    Job, JobAction, JobFilter, JobId, JobRef, NodeName, Refusal, RefusalKind, User,
};
use drover_wire::call::Request;

use crate::agents::LinkId;
use crate::engine::Engine;

pub fn denied(detail: impl Into<String>) -> Refusal {
    RefusalKind::PermissionDenied.because(detail)
}

/// Stands for a caller whom nobody vouches for. The kernel gives this uid to no process.
const ANYONE: Caller = Caller { uid: u32::MAX, is_administrator: false };

/// Answered whoever asks.
fn is_public(request: &Request) -> bool {
    matches!(
        request,
        Request::List(_)
            | Request::Cluster
            | Request::Accounts { .. }
            | Request::Priorities(_)
            | Request::Explain(_)
            | Request::Wait(_)
            | Request::Watch(_)
            | Request::Switch
            | Request::Estimates
            | Request::Statistics(_)
    )
}

impl Engine {
    /// Whom the request is taken to come from.
    pub fn vouch(
        &self,
        link: LinkId,
        claimed: User,
        request: &Request,
    ) -> Result<(User, Caller), Refusal> {
        match self.believe(link, claimed.clone(), request) {
            Err(_) if is_public(request) => Ok((claimed, ANYONE)),
            believed => believed,
        }
    }

    fn believe(
        &self,
        link: LinkId,
        claimed: User,
        request: &Request,
    ) -> Result<(User, Caller), Refusal> {
        let (uid, owner) = (claimed.uid, self.identity.uid);
        let runs_code = matches!(
            request,
            Request::Submit(_) | Request::TestSubmit(_) | Request::StartStep(_) | Request::Task(_)
        );
        if owner != 0 && uid != owner && (uid != 0 || runs_code) {
            return Err(denied(format!(
                "this cluster was started by uid {owner} and serves no other user; start your own with `drover up`"
            )));
        }
        let is_administrator =
            uid == 0 || uid == owner || self.cluster.settings().administrators.contains(&uid);
        let Some(node) = self.agents.remote_compute_node(link) else {
            return Ok((claimed, Caller { uid, is_administrator }));
        };
        let tenants = self.cluster.jobs_on(node);
        let user = tenants
            .iter()
            .filter_map(|&id| Some(&*self.cluster.job(id)?.owner))
            .filter(|user| user.uid == uid)
            .max_by_key(|user| (user.gid == claimed.gid, user.groups == claimed.groups))
            .ok_or_else(|| {
                denied(format!(
                    "compute node {node} speaks only for users who have a job on it; run this on a login node or on the controller's host"
                ))
            })?;
        // An ordinary user's cluster has nobody else to protect, and its jobs may submit jobs.
        if is_administrator && owner == 0 && !self.stays_among(&tenants, uid, request) {
            return Err(confined(node));
        }
        Ok((user.clone(), Caller { uid, is_administrator: false }))
    }

    /// Whether the request can touch none of this user's jobs but `tenants`, and makes no new one.
    fn stays_among(&self, tenants: &[JobId], uid: u32, request: &Request) -> bool {
        let is_here = |id: JobId| tenants.contains(&id);
        let resolves_here = |job| self.cluster.resolve(job).is_ok_and(|job| is_here(job.id));
        let all_here = |jobs: &[JobRef]| {
            let filter = JobFilter { jobs: jobs.to_vec(), ..JobFilter::default() };
            // Only a job that is named can be brought back once it has finished.
            let is_open =
                |job: &Job| job.owner.uid == uid && !(jobs.is_empty() && job.is_finished());
            self.cluster.list(&filter, JobId::default()).filter(is_open).all(|job| is_here(job.id))
        };
        match request {
            Request::StartStep(step) => resolves_here(&step.job),
            Request::Task(request) => resolves_here(&request.job),
            Request::Checkpoint(request) => resolves_here(&request.job),
            Request::Script(job) | Request::WatchCheckpoints { job, .. } => resolves_here(job),
            Request::Follow(follow) => is_here(follow.run.job),
            Request::Route(step) => is_here(step.run.job),
            Request::RefreshTraffic(run) | Request::Traffic { run, .. } => is_here(run.job),
            Request::Release { job, .. } => is_here(*job),
            Request::Sample { job, .. } => all_here(job.as_slice()),
            // A changed job could be requeued to write any file of any other node.
            Request::Act { action: JobAction::Update(_), .. } => false,
            Request::Act { filter, .. } => all_here(&filter.jobs),
            _ => false,
        }
    }
}

fn confined(node: &NodeName) -> Refusal {
    denied(format!(
        "on compute node {node} an administrator may only run steps in, signal and end their own jobs there; run this on a login node or on the controller's host"
    ))
}
