//! Removing old history, a few jobs at a time so that no commit waits long.
//!
//! A job goes whole or not at all, and the highest id is remembered so that none is given again.

use drover_model::Timestamp;

use crate::read::IS_LATEST;
use crate::sql::{Batch, values};
use crate::{Error, Store};

const JOBS_AT_ONCE: u32 = 100;
const REMOVALS: [&str; 4] = [
    "DELETE FROM jobs WHERE id = ?1",
    "DELETE FROM steps WHERE job = ?1",
    "DELETE FROM events WHERE job = ?1",
    "DELETE FROM traffic WHERE job = ?1",
];

impl Store {
    /// Removes some of the jobs whose last attempt ended before that time, and says whether to
    /// call again. It spares jobs that could still be requeued, and arrays that have not ended.
    pub fn prune(&mut self, ended_before: Timestamp) -> Result<bool, Error> {
        let (uid, ended) = self.pruned_to.take().unwrap_or((0, i64::MIN));
        let old = format!(
            "SELECT id, ended FROM jobs INDEXED BY jobs_by_user
             WHERE uid = ?1 AND ended >= ?2 AND ended < ?3 AND {IS_LATEST}
                AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE family = coalesce(jobs.array_id, jobs.id))
                AND NOT EXISTS (SELECT 1 FROM checkpoints WHERE job = jobs.id)
             ORDER BY ended LIMIT ?4"
        );
        let old = self
            .collect(&Batch::of(&old, values![uid, ended, ended_before, JOBS_AT_ONCE]), |row| {
                Ok((row.integer(0)?, row.integer(1)?))
            })?;
        if !old.is_empty() {
            let remember =
                "INSERT INTO pruned VALUES (0, ?1) ON CONFLICT (id) DO UPDATE SET last_job = ?1";
            let mut batch = Batch::of(remember, values![self.last_job()?]);
            for removal in REMOVALS {
                old.iter().for_each(|&(id, _)| batch.add(removal, values![id]));
            }
            self.write(&batch)?;
        }
        self.pruned_to = match old.get(JOBS_AT_ONCE as usize - 1) {
            Some(&(_, ended)) => Some((uid, ended)),
            None => {
                let next = "SELECT uid FROM jobs WHERE uid > ?1 ORDER BY uid LIMIT 1";
                self.numbers(&Batch::of(next, values![uid]))?.pop().map(|uid| (uid, i64::MIN))
            }
        };
        Ok(self.pruned_to.is_some())
    }
}
