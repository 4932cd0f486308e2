//! Calls about accounts, shares and priorities.

use drover_model::{JobId, JobPriority};
use drover_wire::accounts::AccountsStatus;
use drover_wire::call::{Reply, Request};

use crate::{Client, Error};

impl Client {
    pub fn accounts(&self, with_shares: bool) -> Result<AccountsStatus, Error> {
        match self.call(Request::Accounts { with_shares })? {
            Reply::Accounts(status) => Ok(*status),
            _ => Err(Error::UnexpectedReply),
        }
    }

    /// Of the jobs that wait only for resources, in order of id.
    pub fn priorities(&self) -> Result<Vec<JobPriority>, Error> {
        let mut rows: Vec<JobPriority> = Vec::new();
        loop {
            let first = JobId(rows.last().map_or(0, |row| row.job.0 + 1));
            match self.call(Request::Priorities(first))? {
                Reply::Priorities(page) if page.is_empty() => return Ok(rows),
                Reply::Priorities(page) => rows.extend(page),
                _ => return Err(Error::UnexpectedReply),
            }
        }
    }
}
