//! The peers and time series of steps, which only `drover net` reads.

use drover_model::{NodeName, RunId, StepId, TrafficDetail};
use rusqlite::{Transaction, params};

use crate::{Error, Store, decode, encode, job_number, step_number};

pub fn write(transaction: &Transaction<'_>, details: &[TrafficDetail]) -> rusqlite::Result<()> {
    for detail in details {
        let (run, step) = (detail.step.run, step_number(detail.step.step));
        transaction
            .prepare_cached("INSERT OR REPLACE INTO traffic VALUES (?, ?, ?, ?, ?)")?
            .execute(params![
                job_number(run.job),
                run.attempt,
                step,
                &*detail.node,
                encode(detail)?
            ])?;
    }
    Ok(())
}

impl Store {
    /// Those that follow a step on a node, until they fill about `bytes`. Empty after the last.
    pub fn traffic(
        &self,
        run: RunId,
        after: Option<&(StepId, NodeName)>,
        bytes: usize,
    ) -> Result<Vec<TrafficDetail>, Error> {
        let (step, node) = after.map_or((i64::MIN, ""), |(step, node)| (step_number(*step), node));
        let mut statement = self.connection.prepare_cached(
            "SELECT record FROM traffic WHERE job = ? AND attempt = ? AND (step, node) > (?, ?) ORDER BY step, node",
        )?;
        let mut rows = statement.query(params![job_number(run.job), run.attempt, step, node])?;
        let (mut details, mut filled) = (Vec::new(), 0);
        while filled < bytes
            && let Some(row) = rows.next()?
        {
            let detail: TrafficDetail = decode(row, 0)?;
            filled += minicbor::len(&detail);
            details.push(detail);
        }
        Ok(details)
    }
}
