//! `sacctmgr` and `sshare`, for the tools that ask them which accounts a user may name.
//!
//! No account or QOS is registered anywhere, since a job may name any. So every list is empty, which
//! those tools take to mean that there is nothing to check. Any filter leaves such a list as it is.

use std::ffi::OsString;
use std::io::Write;

use drover_client::Client;
use drover_model::Escaped;

use crate::failure::Failure;
use crate::options::{Grammar, Opt, Section};
use crate::output;
use crate::report_style::ReportStyle;

/// Each kind of record, and the columns that it has when none are chosen.
const LISTS: &[(&str, &str)] = &[
    ("accounts", "Account,Descr%20,Org%20"),
    ("associations", "Cluster,Account,User,Partition,Share,Priority,QOS%20"),
    ("qos", "Name,Priority,MaxWall"),
    ("users", "User,Def Acct,Admin%9"),
    ("wckeys", "WCKey,Cluster,User"),
];
const SHARES: &str =
    "Account%-20,User,RawShares,NormShares%11,RawUsage%11,EffectvUsage%13,FairShare";
const USUAL_WIDTH: i16 = 10;

type O = Opt<ReportStyle>;

#[rustfmt::skip]
const STYLE: Section<ReportStyle> = Section { title: "Output", options: &[
    O::flag("-n --noheader", "leave out the heading", |s| s.no_heading = true),
    O::flag("-p --parsable", "end each field with |", |s| s.delimiter_at_end = Some(true)),
    O::flag("-P --parsable2", "put | between fields", |s| s.delimiter_at_end = Some(false)),
] };

#[rustfmt::skip]
const SACCTMGR: Grammar<ReportStyle> = Grammar::new(
    "[OPTIONS] list users|accounts|associations|qos|wckeys [CONDITIONS] [format=FIELDS]",
    "Lists registered accounts and the like. There are none: a job may name any account or QOS.",
    &[STYLE, Section { title: "Options", options: &[
        O::flag("-s --associations", "list each record's associations too", |_| {}),
        O::flag("-r --readonly", "change nothing", |_| {}),
        O::flag("-i --immediate", "ask no questions", |_| {}),
        O::flag("-Q --quiet", "print only the list and errors", |_| {}),
    ] }],
);

#[rustfmt::skip]
const SSHARE: Grammar<ReportStyle> = Grammar::new(
    "[OPTIONS]",
    "Lists the shares of registered accounts. There are none: a job may name any account.",
    &[STYLE, Section { title: "Options", options: &[
        O::value("-o --format", "FIELDS", "columns: NAME[%[-]WIDTH],...", ReportStyle::add_fields),
        O::value("-A --accounts", "NAMES", "only these accounts", |_, _| Ok(())),
        O::value("-u --users", "NAMES", "only these users", |_, _| Ok(())),
        O::flag("-a --all", "every user", |_| {}),
        O::flag("-U --Users", "only users' rows", |_| {}),
    ] }],
);

pub fn sacctmgr(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut style = ReportStyle::default();
    let words: Vec<String> =
        SACCTMGR.read(&mut style, arguments)?.iter().map(ToString::to_string).collect();
    let shortens =
        |word: &str, full: &str| !word.is_empty() && full.starts_with(&word.to_ascii_lowercase());
    let (kind, conditions) = match &words[..] {
        [verb, kind, conditions @ ..] if shortens(verb, "list") || shortens(verb, "show") => {
            (kind, conditions)
        }
        _ => {
            return Err(Failure::new(
                "only `list` is offered: nothing need be registered, since a job may name any account or QOS",
            ));
        }
    };
    let Some((_, columns)) = LISTS.iter().find(|(name, _)| shortens(kind, name)) else {
        return Err(Failure::new(format!(
            "{kind} cannot be listed; see `scontrol show config`, sinfo and sacct"
        )));
    };
    let formats = conditions.iter().filter_map(|word| word.split_once('='));
    style.fields.extend(
        formats.filter(|(key, _)| shortens(key, "format")).map(|(_, fields)| fields.to_owned()),
    );
    print_empty_list(&style, columns)
}

pub fn sshare(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut style = ReportStyle::default();
    if let Some(word) = SSHARE.read(&mut style, arguments)?.first() {
        return Err(SSHARE.misuse(format!("Unrecognized option: {word}")));
    }
    print_empty_list(&style, SHARES)
}

fn print_empty_list(style: &ReportStyle, usual_columns: &str) -> Result<u8, Failure> {
    // An empty answer is true only of a cluster that is there.
    Client::discover()?.cluster()?;
    if style.no_heading {
        return Ok(0);
    }
    let format = if style.fields.is_empty() { usual_columns } else { &style.fields.join(",") };
    let (mut names, mut heading, mut rule) = (Vec::new(), String::new(), String::new());
    for item in format.split(',').filter(|item| !item.is_empty()) {
        let (name, width) = item.split_once('%').unwrap_or((item, ""));
        let name = Escaped(name.as_bytes()).to_string();
        let signed = width.parse().unwrap_or(USUAL_WIDTH);
        let width = usize::from(signed.unsigned_abs());
        heading += &if signed < 0 {
            format!("{name:<width$.width$} ")
        } else {
            format!("{name:>width$.width$} ")
        };
        rule += &("-".repeat(width) + " ");
        names.push(name);
    }
    let text = match style.delimiter_at_end {
        None => format!("{heading}\n{rule}"),
        Some(at_end) => names.join("|") + if at_end { "|" } else { "" },
    };
    output::with_stdout(|out| Ok(writeln!(out, "{text}").map(|()| 0)?))
}
