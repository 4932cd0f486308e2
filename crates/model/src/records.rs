//! What a store hands to a controller that starts.

use crate::{Accounts, Charged, Checkpoints, Job, JobId, Node, Reservation, Step};

#[derive(Debug, Clone, Default)]
pub struct Records {
    /// The highest id ever given out.
    pub last_job: JobId,
    /// The latest attempt of each job that is unfinished or finished lately.
    pub jobs: Vec<Job>,
    /// The steps that have not ended.
    pub steps: Vec<Step>,
    pub nodes: Vec<Node>,
    pub accounts: Accounts,
    pub charges: Vec<Charged>,
    pub reservations: Vec<Reservation>,
    pub checkpoints: Vec<Checkpoints>,
}
