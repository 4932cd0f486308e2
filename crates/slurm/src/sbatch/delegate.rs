//! `sbatch` for the REST API, in a process of its own.
//!
//! It reads a [`Draft`] from stdin and becomes its user before it looks at any option, so the door
//! learns the caller from the kernel as it does for a command. The reply goes to stdout, and
//! warnings to stderr.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::process::ExitCode;

use drover_client::{Client, Error};
use drover_model::{Bytes, RefusalKind, User};
use drover_wire::call::{self, Reply, RequestId, Submission};
use minicbor::{Decode, Encode};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::options::{GRAMMAR, Request};
use super::script::Script;
use crate::failure::Failure;
use crate::options::Parsed;
use crate::{report, request};

/// The first argument that runs it.
pub const COMMAND: &str = "sbatch-for-rest";
/// The status if an option such as `--help` has written to stdout, where there is then no reply.
pub const ONLY_PRINTED: u8 = 3;
const UMASK: u32 = 0o022;
/// Each needs the command's own process.
const REFUSED: [(&str, &str); 4] = [
    ("--wait", "ask for the job's state until it has ended"),
    ("--test-only", "run sbatch --test-only"),
    ("--wrap", "send a script"),
    ("--propagate", "the job gets its nodes' limits; lower them with ulimit"),
];

#[derive(Encode, Decode)]
pub struct Draft {
    #[n(0)]
    pub door: Bytes,
    #[n(1)]
    pub user: User,
    /// Set if a retry may come from another process.
    #[n(2)]
    pub id: Option<RequestId>,
    #[n(3)]
    pub script: Bytes,
    #[n(4)]
    pub options: Vec<String>,
    #[n(5)]
    pub arguments: Vec<String>,
    #[n(6)]
    pub variables: Vec<(String, String)>,
    /// Absolute.
    #[n(7)]
    pub directory: Bytes,
}

pub fn main() -> ExitCode {
    report::speak_as("sbatch");
    let reply = match read_draft().and_then(submit) {
        Ok(reply) => reply,
        Err(failure) if failure.lines.is_empty() => return ExitCode::from(ONLY_PRINTED),
        Err(failure) => {
            Reply::Refused(RefusalKind::InvalidRequest.because(failure.lines.join("; ")))
        }
    };
    let mut out = io::stdout();
    let bytes = minicbor::to_vec(reply).unwrap_or_default();
    ExitCode::from(u8::from(out.write_all(&bytes).and_then(|()| out.flush()).is_err()))
}

fn read_draft() -> Result<Draft, Failure> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    minicbor::decode(&bytes).map_err(Failure::new)
}

/// The process has one thread.
fn become_user(user: &User) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    if geteuid().is_root() {
        set_thread_groups(&user.groups.iter().map(|&gid| Gid::from_raw(gid)).collect::<Vec<_>>())?;
        set_thread_res_gid(gid, gid, gid)?;
    }
    Ok(set_thread_res_uid(uid, uid, uid)?)
}

fn submit(draft: Draft) -> Result<Reply, Failure> {
    become_user(&draft.user)
        .map_err(|error| Failure::new(format!("cannot act as {}: {error}", draft.user.name)))?;
    let (client, id) = (Client::at(draft.door.as_path()), draft.id);
    let (request, submission) = prepare(draft)?;
    request.check_against(&client)?;
    let call = call::Request::Submit(Box::new(submission));
    let reply = match id {
        Some(id) => client.call_with_id(id, call),
        None => client.call(call),
    };
    Ok(reply.unwrap_or_else(|error| match error {
        Error::Refused(refusal) => Reply::Refused(refusal),
        error => Reply::Refused(RefusalKind::Unreachable.because(error.to_string())),
    }))
}

fn prepare(draft: Draft) -> Result<(Request, Submission), Failure> {
    request::submit_from_afar(draft.directory.as_path().to_owned());
    let options: Vec<OsString> = draft.options.into_iter().map(OsString::from).collect();
    let submit_line = request::submit_line(&options);
    let Parsed { options: typed, operands } = GRAMMAR.parse_arguments(options)?;
    if let Some(word) = operands.first() {
        let word = &word.text;
        return Err(Failure::new(format!("'{word}' is not an option; put it among the arguments")));
    }
    let script = Script::unnamed(draft.script.0)?;
    let mut request = super::interpret(&script, false, &typed, submit_line)?;
    if let Some((name, instead)) = REFUSED.iter().find(|(name, _)| request.is_typed(name)) {
        return Err(Failure::new(format!("{name} is not supported by the REST API: {instead}")));
    }
    let variables = draft.variables.into_iter();
    request.own.export_file =
        Some(variables.map(|(name, value)| (Bytes::from(name), Bytes::from(value))).collect());
    request.own.umask.get_or_insert(UMASK);
    request.propagate = Some(Vec::new());
    let arguments = draft.arguments.into_iter().map(Bytes::from).collect();
    let submission = super::assemble(&mut request, script, arguments)?;
    Ok((request, submission))
}
