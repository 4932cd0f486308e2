//! `sshare`: each association's shares, its decayed use, and the fair share that follows.

use std::ffi::OsString;

use drover_client::Client;
use drover_model::{LimitScope, Measure, Share, Terms, Tres};

use crate::failure::Failure;
use crate::options::{Grammar, Opt, Section};
use crate::output::{self, Field, Table, Value as V};
use crate::report_style::ReportStyle;
use crate::sacctmgr::{lists_users, tres_list};
use crate::selection::Clusters;

const USUAL: &str = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare";
const LONG: &str = "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins";

#[derive(Default)]
pub(crate) struct Settings {
    style: ReportStyle,
    clusters: Clusters,
    accounts: Vec<String>,
    users: Vec<String>,
    all_users: bool,
    only_users: bool,
    is_long: bool,
}

struct Row {
    /// Indented by its depth.
    account: String,
    user: String,
    is_root: bool,
    terms: Terms,
    share: Share,
    /// CPU seconds.
    cluster_usage: f64,
}

type O = Opt<Settings>;

#[rustfmt::skip]
pub(crate) const GRAMMAR: Grammar<Settings> = Grammar::new(
    "[OPTIONS]",
    "Lists the accounts, and you in each of yours, with their shares and decayed use in CPU seconds.",
    &[Section { title: "Options", options: &[
        O::value("-A --accounts", "NAMES", "only these accounts", |s, v| v.list().map(|names| s.accounts.extend(names.map(str::to_ascii_lowercase)))),
        O::value("-u --users", "NAMES", "these users, in place of you", |s, v| v.list().map(|names| s.users.extend(names.map(str::to_owned)))),
        O::flag("-a --all", "every user", |s| s.all_users = true),
        O::flag("-U --Users", "only users' rows", |s| s.only_users = true),
        O::flag("-l --long", "more columns", |s| s.is_long = true),
        O::flag("-m --partition", "a column for the partition", |s| s.style.fields.push(USUAL.replace("User", "User,Partition"))),
        O::value("-M --clusters", "NAME", "this cluster", |s, v| s.clusters.set(v)),
        O::value("-o --format", "FIELDS", "columns: NAME[%[-]WIDTH],...", |s, v| s.style.add_fields(v)),
        O::flag("-e --helpformat", "list the fields", |s| s.style.list_fields = true),
        O::flag("-n -h --noheader", "leave out the heading", |s| s.style.no_heading = true),
        O::flag("-p --parsable", "end each field with |", |s| s.style.delimiter_at_end = Some(true)),
        O::flag("-P --parsable2", "put | between fields", |s| s.style.delimiter_at_end = Some(false)),
    ] }],
);

type F = Field<Row>;

#[rustfmt::skip]
const TABLE: Table<Row> = Table { subject: "share", sections: &[&[
    F::sized("Account", -20, |row, _| V::word(&row.account)),
    F::sized("User", 10, |row, _| V::word(&row.user)),
    F::sized("Cluster", 10, |_, c| V::word(&c.cluster)),
    F::sized("Partition", 12, |_, _| V::BLANK),
    F::sized("RawShares", 10, |row, _| if row.is_root { V::BLANK } else { V::number_or(row.terms.shares, "parent") }),
    F::sized("NormShares", 11, |row, _| fraction(Some(row.share.share_of_level))),
    F::sized("RawUsage", 11, |row, _| V::Number(row.usage().round() as i64)),
    F::sized("NormUsage", 11, |row, _| fraction((!row.is_root).then(|| row.usage() / row.cluster_usage.max(f64::MIN_POSITIVE)))),
    F::sized("EffectvUsage", 13, |row, _| fraction(Some(row.share.usage_of_level))),
    F::sized("FairShare", 10, |row, _| fraction(row.share.fair_share)),
    F::sized("LevelFS", 10, |row, _| fraction(row.terms.shares.filter(|_| !row.is_root).map(|_| row.share.level()))),
    F::sized("GrpTRESMins", 30, |row, _| V::word(tres_list(&row.terms.limits, LimitScope::Group, Measure::Spent))),
    F::sized("GrpTRESRaw", 30, |row, _| {
        let minutes = |tres: Tres| format!("{}={}", tres.slurm_name(), (row.share.spent.of(tres) / 60.0) as u64);
        V::word(Tres::ALL.map(minutes).join(","))
    }),
]] };

impl Row {
    fn usage(&self) -> f64 {
        self.share.spent.of(Tres::Cpus)
    }
}

fn fraction(value: Option<f64>) -> V<'static> {
    value.map_or(V::BLANK, |value| V::word(format!("{value:.6}")))
}

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    if let Some(word) = GRAMMAR.read(&mut settings, arguments)?.first() {
        return Err(GRAMMAR.misuse(format!("Unrecognized option: {word}")));
    }
    let usual = if settings.is_long { LONG } else { USUAL };
    let Some(layout) = settings.style.report(usual, &TABLE)? else { return Ok(0) };
    let client = Client::discover()?;
    let mut context = settings.style.context();
    context.cluster = settings.clusters.name(&client, layout.shows("Cluster"))?;
    let status = client.accounts(true)?;
    if settings.users.is_empty() {
        let own = uzers::get_current_username().map(|name| name.display().to_string());
        settings.users.push(own.unwrap_or_else(|| uzers::get_current_uid().to_string()));
    }
    let lists_users = lists_users(&status.accounts);
    let cluster_usage = status.shares.first().map_or(0.0, |root| root.spent.of(Tres::Cpus));
    output::with_stdout(|out| {
        if !settings.style.no_heading {
            layout.write_heading(out, &context)?;
        }
        for ((depth, place), share) in status.accounts.walk().into_iter().zip(&status.shares) {
            let is_wanted = place.user.map_or(!settings.only_users, |user| {
                lists_users
                    && (settings.all_users || settings.users.iter().any(|name| name == user))
            });
            if is_wanted
                && (settings.accounts.is_empty()
                    || settings.accounts.iter().any(|name| name == place.account))
            {
                let is_whole_tree = settings.accounts.is_empty() && !settings.only_users;
                let indent = if is_whole_tree {
                    depth
                } else {
                    usize::from(place.user.is_some() && !settings.only_users)
                };
                let row = Row {
                    account: " ".repeat(indent) + place.account,
                    user: place.user.unwrap_or_default().to_owned(),
                    is_root: depth == 0,
                    terms: place.terms.clone(),
                    share: share.clone(),
                    cluster_usage,
                };
                layout.write_row(out, &row, &context)?;
            }
        }
        Ok(0)
    })
}
