//! Adding up the stored jobs, a page at a time.

use std::collections::BTreeMap;

use drover_client::{Client, Error};
use drover_model::{Demand, Job, ROOT_ACCOUNT, Spent, Timestamp, Tres};
use drover_wire::call::{History, Listing, Reply, Request, Row};

/// By account and user, with no decay.
pub type Used = BTreeMap<(String, String), Spent>;

pub fn add_up(client: &Client, from: Timestamp, until: Timestamp) -> Result<Used, Error> {
    let history = Some(History { from: Some(from), until: Some(until), all_attempts: true });
    let mut listing = Listing { history, ..Listing::default() };
    let (mut used, now) = (Used::new(), std::time::SystemTime::now().into());
    loop {
        let Reply::Rows { rows, next } = client.call(Request::List(Box::new(listing.clone())))?
        else {
            return Err(Error::UnexpectedReply);
        };
        for row in rows {
            if let Row::Job(job) = row
                && let Some(spent) = spent_within(&job, from, until, now)
            {
                let account =
                    job.spec.account.as_ref().map_or(ROOT_ACCOUNT.to_owned(), ToString::to_string);
                used.entry((account, job.owner.name.clone())).or_default().include(spent);
            }
        }
        if next.is_none() {
            return Ok(used);
        }
        listing.after = next;
    }
}

/// A job's pauses are spread evenly over its length, since only their sum is kept.
fn spent_within(job: &Job, from: Timestamp, until: Timestamp, now: Timestamp) -> Option<Spent> {
    let (started, ended) = (job.run()?.started, job.ending().map_or(now, |ending| ending.at));
    if ended < from || started >= until {
        return None;
    }
    let part = ended.min(until).seconds_since(started.max(from)) as f64
        / ended.seconds_since(started).max(1) as f64;
    let demand = Demand::of(job);
    let rate = Spent { resources: Tres::ALL.map(|tres| demand.amount(tres) as f64), wall: 1.0 };
    Some(rate.times(job.elapsed(now) as f64 * part))
}
