//! `sacctmgr`: accounts, their users, and QOS.
//!
//! A command that changes something works out its changes from the accounts as they are, shows
//! them, and sends them as one request, so that all are made or none.

mod change;
mod fields;
mod limits;
mod list;
mod settings;
mod words;

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};

use drover_client::Client;
use drover_model::{Accounts, Escaped};
use drover_wire::call::{ClusterStatus, Request};

use crate::failure::Failure;
use crate::options::{Grammar, Opt, Section};
use crate::output;
use crate::report_style::ReportStyle;
use change::Proposal;
pub use limits::{tres_list, tres_named};
use words::Command;
pub use words::keyword;

#[derive(Default)]
pub(crate) struct Options {
    style: ReportStyle,
    with_associations: bool,
    is_immediate: bool,
    is_read_only: bool,
    is_quiet: bool,
}

/// What a command is judged against.
struct Site {
    accounts: Accounts,
    cluster: ClusterStatus,
}

type O = Opt<Options>;

#[rustfmt::skip]
pub(crate) const GRAMMAR: Grammar<Options> = Grammar::new(
    "[OPTIONS] show|add|modify|delete account|user|association|qos [NAMES] [where CONDITIONS] [set SETTINGS]",
    "Manages accounts, their users and QOS. Until an account is added, a job may name any.\n\n\
     \x20 sacctmgr add account physics parent=science fairshare=10 GrpTRES=cpu=512\n\
     \x20 sacctmgr add user ada account=physics MaxJobs=20 qos=normal,high\n\
     \x20 sacctmgr add qos high priority=100 MaxWall=4:00:00 MaxTRESPerUser=gres/gpu=4\n\
     \x20 sacctmgr modify user ada where account=physics set MaxJobs=-1\n\
     \x20 sacctmgr show association tree format=account,user,share,grptres\n\n\
     Accounts and users take Fairshare, QOS, DefaultQOS, RawUsage=0, GrpJobs, GrpSubmitJobs, GrpTRES, \
     GrpTRESMins, GrpWall, MaxJobs, MaxSubmitJobs, MaxTRES and MaxWall; accounts also Parent, Description \
     and Organization, and users DefaultAccount. A QOS takes the same limits, MaxJobs, MaxSubmitJobs and \
     MaxTRES with PerUser or PerAccount, Priority, Flags=DenyOnLimit, UsageFactor, Preempt, PreemptMode \
     and GraceTime. -1 lifts a limit.",
    &[Section { title: "Options", options: &[
        O::flag("-i --immediate", "make changes without asking", |s| s.is_immediate = true),
        O::flag("-r --readonly", "change nothing", |s| s.is_read_only = true),
        O::flag("-s --associations", "list each record's associations too", |s| s.with_associations = true),
        O::flag("-Q --quiet", "print only lists and errors", |s| s.is_quiet = true),
        O::flag("-n --noheader", "leave out the heading", |s| s.style.no_heading = true),
        O::flag("-p --parsable", "end each field with |", |s| s.style.delimiter_at_end = Some(true)),
        O::flag("-P --parsable2", "put | between fields", |s| s.style.delimiter_at_end = Some(false)),
        O::flag("--helpformat", "list the fields of format=", |s| s.style.list_fields = true),
    ] }],
);

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut options = Options::default();
    let words = GRAMMAR.read(&mut options, arguments)?;
    if options.style.list_fields {
        return options.style.report("", &fields::TABLE).map(|_| 0);
    }
    let command = Command::parse(&words).map_err(Failure::new)?;
    let client = Client::discover()?;
    let site = Site { accounts: client.accounts(false)?.accounts, cluster: client.cluster()? };
    let propose = match command.verb {
        words::Verb::Show => return list::show(&site, &command, options),
        _ if options.is_read_only => return Err(Failure::new("--readonly forbids changes")),
        words::Verb::Add => change::add,
        words::Verb::Modify => change::modify,
        words::Verb::Delete => change::delete,
    };
    let Proposal { changes, lines } = propose(&site, &command).map_err(Failure::new)?;
    let say = |lines: &[String]| {
        output::with_stdout(|out| {
            Ok(lines.iter().try_for_each(|line| writeln!(out, "{}", Escaped(line.as_bytes())))?)
        })
    };
    if changes.is_empty() {
        return say(&lines).map(|()| 1);
    } else if !options.is_immediate {
        say(&lines)?;
        if !is_confirmed()? {
            say(&[" Changes Discarded".to_owned()])?;
            return Err(Failure::new("nothing was changed; answer y, or give --immediate"));
        }
    }
    client.call(Request::ChangeAccounts(changes))?;
    if options.is_immediate && !options.is_quiet {
        say(&lines)?;
    }
    Ok(0)
}

fn is_confirmed() -> Result<bool, Failure> {
    output::with_stdout(|out| Ok(write!(out, "Would you like to commit changes? (N/y): ")?))?;
    let mut answer = Vec::new();
    io::stdin().lock().take(80).read_until(b'\n', &mut answer)?;
    Ok(matches!(&answer.trim_ascii().to_ascii_lowercase()[..], b"y" | b"yes"))
}

/// A tool that finds a user in some account takes it that no other account may be named. So the
/// user root is not listed until something has been set up.
pub fn lists_users(accounts: &Accounts) -> bool {
    accounts.accounts != Accounts::default().accounts
}
