//! Which report is wanted, and of what.

use drover_model::{Bytes, Timestamp};

use super::Options;
use crate::options::Value;
use crate::output::Context;
use crate::sacctmgr::keyword;
use crate::values::date::{self, Toward};
use crate::values::{self, Invalid};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Utilization,
    AccountsByUser,
    UsersByAccount,
    TopUsers,
}

pub struct Request {
    pub kind: Kind,
    pub from: Timestamp,
    /// Not included, and not in the future.
    pub until: Timestamp,
    pub accounts: Vec<String>,
    pub users: Vec<String>,
    pub as_tree: bool,
    pub top_count: usize,
    /// One row for each user, whatever their accounts.
    pub groups_accounts: bool,
}

const REPORTS: &[(&str, &[(&str, Kind)])] = &[
    (
        "cluster",
        &[
            ("Utilization", Kind::Utilization),
            ("AccountUtilizationByUser", Kind::AccountsByUser),
            ("UserUtilizationByAccount", Kind::UsersByAccount),
        ],
    ),
    ("user", &[("TopUsage", Kind::TopUsers)]),
];

type Reader = fn(&mut Request, &mut Options, Value<'_>) -> Result<(), Invalid>;

#[rustfmt::skip]
const CONDITIONS: &[(&str, Reader)] = &[
    ("Start|StartTime", |r, _, v| date::parse(v.text()?, Toward::Past).map(|time| r.from = time)),
    ("End|EndTime", |r, _, v| date::parse(v.text()?, Toward::Past).map(|time| r.until = time)),
    ("Accounts", |r, _, v| v.list().map(|names| r.accounts.extend(names.map(str::to_owned)))),
    ("Users", |r, _, v| v.list().map(|names| r.users.extend(names.map(str::to_owned)))),
    ("Clusters", |_, o, v| o.clusters.set(v)),
    ("Format", |_, o, v| o.style.add_fields(v)),
    ("TopCount", |r, _, v| values::number(v.text()?).map(|count| r.top_count = count)),
];

impl Request {
    pub fn parse(
        words: &[Bytes],
        options: &mut Options,
        context: &Context,
    ) -> Result<Self, Invalid> {
        let name = |position: usize| str::from_utf8(words.get(position)?).ok();
        let kind = name(0).and_then(|name| keyword(name, REPORTS)).zip(name(1));
        let kind = kind.and_then(|(reports, name)| keyword(name, reports)).ok_or(
            "name a report: cluster Utilization, cluster AccountUtilizationByUser, cluster UserUtilizationByAccount or user TopUsage",
        )?;
        let midnight = |time| context.clock.midnight(time).unwrap_or(time);
        let today = midnight(context.now);
        let unset = Timestamp(i64::MAX);
        let mut request = Self {
            kind,
            from: midnight(today.minus_seconds(1)),
            until: unset,
            accounts: Vec::new(),
            users: Vec::new(),
            as_tree: false,
            top_count: 10,
            groups_accounts: false,
        };
        for word in &words[2..] {
            let text = Value(word).text()?;
            match text
                .split_once('=')
                .and_then(|(key, value)| Some((keyword(key, CONDITIONS)?, value)))
            {
                Some((read, value)) => read(&mut request, options, Value(value.as_bytes()))
                    .map_err(|why| format!("{text}: {why}"))?,
                None if text.eq_ignore_ascii_case("tree") => request.as_tree = true,
                None if text.eq_ignore_ascii_case("group") => request.groups_accounts = true,
                None => return Err(format!("Unknown condition: {text}; see sreport --help").into()),
            }
        }
        if kind == Kind::Utilization && request.accounts.len() + request.users.len() > 0 {
            return Err("Utilization is of the whole cluster; use AccountUtilizationByUser".into());
        }
        if request.until == unset && request.from < today {
            request.until = today;
        }
        // The second that has begun counts, so that `end=now` leaves out no job that has ended.
        let latest = Timestamp::from_seconds(context.now.seconds() + 1);
        if request.until.seconds() >= context.now.seconds() {
            request.until = latest;
        }
        if request.from >= request.until {
            return Err(
                "the period is empty; give a start that is in the past and before the end".into()
            );
        }
        Ok(request)
    }
}
