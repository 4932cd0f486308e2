//! `scontrol`: shows and changes jobs, nodes and partitions, one command at a time.

mod checkpoint;
mod config;
mod hosts;
mod jobs;
mod processes;
mod prompt;
mod reserve;
mod show;
mod show_reserved;
mod token;
mod topology;
mod traffic;
mod update;
mod update_job;

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io::Write;

use drover_client::Client;
use drover_model::{Bytes, JobAction};

use crate::failure::Failure;
use crate::options::{Arity, Grammar, Opt, Section, Value};
use crate::output::{self, Context, DurationStyle, Stdout};
use crate::selection::Clusters;
use crate::view::choose_json;

#[derive(Default)]
pub(crate) struct Session {
    one_line: bool,
    details: bool,
    quiet: bool,
    verbose: bool,
    json: bool,
    clusters: Clusters,
    /// Found by the first command that needs a cluster; several do not.
    client: OnceCell<Client>,
}

type O = Opt<Session>;

pub(crate) const GRAMMAR: Grammar<Session> = Grammar::new(
    "[OPTIONS] [COMMAND]",
    "Shows and changes jobs, nodes and partitions. The commands are: show job|step|node|partition|reservation|licenses [ID], \
     show config, show hostnames|hostlist|hostlistsorted [LIST], update JobId=ID|NodeName=NODES|PartitionName=NAME \
     KEY=VALUE..., create|update|delete ReservationName=NAME [KEY=VALUE...], hold, uhold, release, requeue, requeuehold, suspend, resume and top JOBS, notify JOB TEXT, \
     checkpoint able|disable|enable|create|vacate|restart|requeue|error|complete JOB[.STEP] [KEY=VALUE...], \
     write batch_script JOB [FILE], wait_job JOB, listpids [JOB[.STEP] [NODE]], pidinfo PID, completing, \
     token [lifespan=SECONDS] [username=USER], token revoke [username=USER], reconfigure, ping and \
     version. They may be shortened, and with none given they are read from standard input.",
    &[Section { title: "Options", options: OPTIONS }],
);

#[rustfmt::skip]
const OPTIONS: &[O] = &[
    O::flag("-o --oneliner", "one line for each record", |s| s.one_line = true),
    O::flag("-d --details", "add each node's CPUs and memory to a job", |s| s.details = true),
    O::optional("--json --yaml", "PARSER", "show JSON, which is also YAML", |s, v| choose_json(&mut s.json, v)),
    O::flag("-Q --quiet", "leave out informational messages", |s| s.quiet = true),
    O::flag("-v --verbose", "say how many jobs were changed", |s| s.verbose = true),
    O::value("-M --clusters --cluster", "NAME", "this cluster's name", |s, v| s.clusters.set(v)).variables("SLURM_CLUSTERS"),
    O::flag("-a --all", "every partition, as always: none is hidden", |_| {}),
    O::flag("--hide", "leave out hidden partitions; there are none", |_| {}),
    O::flag("-F --future", "also nodes that are only planned; there are none", |_| {}),
    O::flag("--local --federation --sibling", "this cluster, as always: it is in no federation", |_| {}),
    O::refused("-u --uid", Arity::Required, "run the command as that user, with sudo -u"),
];

type Command = fn(&mut Session, &mut Stdout, &[Bytes]) -> Result<(), Failure>;

/// Each with the fewest letters that name it.
#[rustfmt::skip]
const COMMANDS: &[(&str, usize, Command)] = &[
    ("show", 3, show::run),
    ("update", 1, |session, out, words| update::run(session, out, words)),
    ("create", 2, reserve::create),
    ("delete", 3, reserve::delete),
    ("hold", 4, |session, _, words| jobs::act_on_ids_or_names(session, words, JobAction::Hold { as_user: false })),
    ("uhold", 5, |session, _, words| jobs::act_on_ids_or_names(session, words, JobAction::Hold { as_user: true })),
    ("holdu", 5, |session, _, words| jobs::act_on_ids_or_names(session, words, JobAction::Hold { as_user: true })),
    ("release", 3, |session, _, words| jobs::act_on_ids_or_names(session, words, JobAction::Release)),
    ("requeue", 3, |session, _, words| jobs::requeue(session, words, false)),
    ("requeuehold", 8, |session, _, words| jobs::requeue(session, words, true)),
    ("suspend", 2, |session, _, words| jobs::act_on_ids(session, words, JobAction::Suspend)),
    ("resume", 3, |session, _, words| jobs::act_on_ids(session, words, JobAction::Resume)),
    ("top", 3, |session, _, words| jobs::top(session, words)),
    ("notify", 1, |session, _, words| jobs::notify(session, words)),
    ("wait_job", 2, |session, _, words| jobs::wait(session, words)),
    ("write", 5, jobs::write_script),
    ("checkpoint", 2, checkpoint::run),
    ("completing", 2, jobs::completing),
    ("listpids", 1, processes::list),
    ("pidinfo", 3, processes::owner),
    ("reconfigure", 3, config::reload),
    ("token", 3, token::run),
    ("ping", 3, config::ping),
    ("version", 4, |_, _, _| answer("--version")),
    ("help", 2, |_, _, _| answer("--help")),
    ("oneliner", 1, |session, _, _| set(&mut session.one_line)),
    ("details", 3, |session, _, _| set(&mut session.details)),
    ("quiet", 4, |session, _, _| set(&mut session.quiet)),
    ("verbose", 4, |session, _, _| set(&mut session.verbose)),
    // No partition is hidden, so both of these hold already.
    ("all", 3, |_, _, _| Ok(())),
    ("hide", 2, |_, _, _| Ok(())),
];

/// Slurm's commands that Drover lacks, and what to do instead.
const REFUSED: &[(&str, &str)] = &[
    (
        "shutdown abort takeover",
        "stop a cluster with `drover down`, or through its service manager",
    ),
    (
        "reboot reboot_nodes cancel_reboot power",
        "drain the node with `scontrol update`, and then restart it yourself",
    ),
    ("setdebug setdebugflags schedloglevel", "the daemons' log level is set when they start"),
    (
        "cluster fsdampeningfactor errnumstr getaddrs listjobs liststeps",
        "`scontrol --help` lists the commands",
    ),
];

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut session = Session::default();
    match &GRAMMAR.read(&mut session, arguments)?[..] {
        [] => prompt::run(&mut session),
        [name, words @ ..] => session.run(name, words).map(|()| 0),
    }
}

impl Session {
    fn run(&mut self, name: &Bytes, words: &[Bytes]) -> Result<(), Failure> {
        if let Some(command) = keyword(name, COMMANDS) {
            return output::with_stdout(|out| command(self, out, words));
        }
        let lists =
            |(names, _): &&(&str, &str)| names.split(' ').any(|known| abbreviates(name, known, 4));
        Err(match REFUSED.iter().find(lists) {
            Some((_, instead)) => Failure::new(format!("{name} is not supported: {instead}")),
            None => Failure::new(format!(
                "invalid keyword: {name}; `scontrol --help` lists the commands"
            )),
        })
    }

    fn client(&self) -> Result<&Client, Failure> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = Client::discover()?;
        self.clusters.name(&client, false)?;
        Ok(self.client.get_or_init(|| client))
    }

    fn context(&self) -> Result<Context, Failure> {
        let mut context = Context::new(DurationStyle::Full);
        context.expand_patterns = true;
        if self.json {
            context.cluster = self.clusters.name(self.client()?, true)?;
        }
        Ok(context)
    }

    fn inform(&self, out: &mut Stdout, message: impl std::fmt::Display) -> Result<(), Failure> {
        if !self.quiet {
            writeln!(out, "{message}")?;
        }
        Ok(())
    }
}

fn set(flag: &mut bool) -> Result<(), Failure> {
    *flag = true;
    Ok(())
}

/// Prints what the option of the same name does.
fn answer(option: &str) -> Result<(), Failure> {
    GRAMMAR.parse_arguments(vec![option.into()]).map(drop)
}

fn abbreviates(word: &[u8], name: &str, fewest: usize) -> bool {
    word.len() >= fewest
        && name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

/// The first entry that `word` spells or shortens, in any letter case.
fn keyword<T: Copy>(word: &[u8], table: &[(&str, usize, T)]) -> Option<T> {
    table
        .iter()
        .find(|(name, fewest, _)| abbreviates(word, name, *fewest))
        .map(|&(.., meaning)| meaning)
}

/// `Key=value` as its two halves.
fn assignment(word: &[u8]) -> (&[u8], Option<Value<'_>>) {
    match word.iter().position(|&byte| byte == b'=') {
        Some(equals) => (&word[..equals], Some(Value(&word[equals + 1..]))),
        None => (word, None),
    }
}

fn usage(form: &str) -> Failure {
    Failure::new(format!("too few or too many arguments; write `scontrol {form}`"))
}
