//! Questions about accounts, shares and priorities.

use drover_model::JobId;
use drover_wire::accounts::AccountsStatus;
use drover_wire::call::Reply;

use crate::engine::Engine;
use crate::queries::PAGE_BYTES;

impl Engine {
    pub fn accounts(&self, with_shares: bool) -> Reply {
        let shares = if with_shares { self.cluster.shares() } else { Vec::new() };
        Reply::Accounts(Box::new(AccountsStatus {
            accounts: self.cluster.accounts().clone(),
            shares,
        }))
    }

    pub fn priorities(&self, first: JobId) -> Reply {
        let mut bytes = 0;
        let page = self.cluster.priorities(first).take_while(|row| {
            let has_room = bytes < PAGE_BYTES;
            bytes += minicbor::len(row);
            has_room
        });
        Reply::Priorities(page.collect())
    }

    /// Slurm lets such a job wait, and so do we, but not in silence.
    pub fn limit_notice(&self, job: JobId) -> Option<String> {
        let job = self.cluster.job(job).filter(|job| job.waiting().is_some())?;
        let reached = self.cluster.limit_never_met(job)?;
        Some(format!(
            "the job will wait, because {}. {}",
            reached.rule(),
            reached.details().join(" ")
        ))
    }
}
