//! The peers and time series of steps, which only `drover net` reads.

use drover_model::{NodeName, RunId, StepId, TrafficDetail};

use crate::sql::{Batch, values};
use crate::{Error, Store, encode, step_number};

/// One may be megabytes long.
const DETAILS_AT_ONCE: u32 = 16;

pub fn write<'a>(batch: &mut Batch<'a>, details: &'a [TrafficDetail]) -> Result<(), Error> {
    for detail in details {
        let (run, step) = (detail.step.run, step_number(detail.step.step));
        batch.add(
            "INSERT INTO traffic VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (job, attempt, step, node) DO UPDATE SET record = ?5",
            values![run.job, run.attempt, step, &*detail.node, encode(detail)?],
        );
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
        let query =
            "SELECT record FROM traffic WHERE job = ?1 AND attempt = ?2 AND (step, node) > (?3, ?4)
            ORDER BY step, node LIMIT ?5";
        let (mut details, mut filled) = (Vec::<TrafficDetail>::new(), 0);
        loop {
            let last = details.last().map(|detail| (detail.step.step, &detail.node));
            let last = last.or(after.map(|(step, node)| (*step, node)));
            let (step, node) =
                last.map_or((i64::MIN, ""), |(step, node)| (step_number(step), node));
            let more: Vec<TrafficDetail> =
                self.records(query, values![run.job, run.attempt, step, node, DETAILS_AT_ONCE])?;
            let is_last = more.len() < DETAILS_AT_ONCE as usize;
            for detail in more {
                filled += minicbor::len(&detail);
                details.push(detail);
                if filled >= bytes {
                    return Ok(details);
                }
            }
            if is_last {
                return Ok(details);
            }
        }
    }
}
