//! What a job inherits: a fresh login's variables, the `PBS_O_*` ones, and those of `-v` and `-V`.
//!
//! The node adds the variables that describe the job, and puts Drover's commands on its `PATH`.

use std::path::{Path, PathBuf};

use drover_model::environment::Environment;
use drover_model::units::Invalid;
use drover_model::{Bytes, JobSpec, PBS_JOB_VARIABLES, ProcessContext};
use drover_slurm::report;
use drover_slurm::shared::{absolute, process_context};
use uzers::os::unix::UserExt;

use super::options::{Request, Submit};
use crate::Failure;

/// With no value, it takes the caller's.
pub type Variable = (Bytes, Option<Bytes>);

/// The caller's values of these become `PBS_O_HOME` and so on.
const RECORDED: [&str; 7] = ["HOME", "LANG", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ"];

/// `A,B=1,C='x,y'`. A comma is part of a value if it is quoted or escaped.
pub fn add_variables(variables: &mut Vec<Variable>, mut rest: &[u8]) -> Result<(), Invalid> {
    while !rest.is_empty() {
        let end = rest.iter().position(|byte| b"=,".contains(byte)).unwrap_or(rest.len());
        let name = rest[..end].trim_ascii();
        let mut value = None;
        rest = &rest[end..];
        if let Some(after) = rest.strip_prefix(b"=") {
            let (text, after) = split_value(after)?;
            (value, rest) = (Some(text), after);
        }
        rest = rest.get(1..).unwrap_or_default();
        match (name, value) {
            ([], Some(_)) => return Err("a variable needs a name before its =".into()),
            ([], None) => {}
            (name, value) => variables.push((name.into(), value)),
        }
    }
    Ok(())
}

/// What is left starts with the comma that ended the value, if one did.
fn split_value(text: &[u8]) -> Result<(Bytes, &[u8]), Invalid> {
    let mut quote = text.first().copied().filter(|first| b"'\"".contains(first));
    let mut rest = &text[usize::from(quote.is_some())..];
    let mut value = Vec::new();
    loop {
        rest = match (rest, quote) {
            ([], Some(_)) => return Err("a quote is never closed".into()),
            ([] | [b',', ..], None) => return Ok((value.into(), rest)),
            ([byte, after @ ..], Some(open)) if *byte == open => {
                quote = None;
                after
            }
            ([b'\\', byte @ (b',' | b'\'' | b'"'), after @ ..] | [byte, after @ ..], _) => {
                value.push(*byte);
                after
            }
        };
    }
}

fn account() -> Option<uzers::User> {
    uzers::get_user_by_uid(uzers::get_effective_uid())
}

/// The account's, unless that lets nobody log in.
pub fn login_shell() -> Bytes {
    let admits = |shell: &PathBuf| !shell.ends_with("nologin") && !shell.ends_with("false");
    let shell = account().map(|account| account.shell().to_owned());
    shell.filter(|shell| shell.is_absolute() && admits(shell)).unwrap_or("/bin/sh".into()).into()
}

fn home() -> Option<PathBuf> {
    std::env::home_dir().filter(|home| home.is_absolute() && home.is_dir())
}

pub fn start_directory(own: &Submit, here: &Path) -> Result<PathBuf, Failure> {
    let Some(named) = &own.start_dir else { return Ok(home().unwrap_or_else(|| here.to_owned())) };
    Some(absolute(here, named.as_path()))
        .filter(|path| path.is_dir())
        .ok_or_else(|| Failure::new(format!("-d {named} is not a directory; make it first")))
}

pub fn context(request: &Request, spec: &JobSpec, shell: Bytes) -> Result<ProcessContext, Failure> {
    let own = &request.own;
    let mut environment = Environment::default();
    if own.exports_all {
        environment.set_all(
            std::env::vars_os().map(|(name, value)| (Bytes::from(name), Bytes::from(value))),
        );
        // An enclosing job set this from its own size.
        if environment.get("PBS_JOBID").is_some()
            && environment.get("OMP_NUM_THREADS") == environment.get("NCPUS")
        {
            environment.remove("OMP_NUM_THREADS");
        }
        PBS_JOB_VARIABLES.iter().for_each(|&name| environment.remove(name));
        environment.remove("PBS_O_INITDIR");
    }
    let callers = |name: &[u8]| std::env::var_os(Bytes::from(name).as_os_str()).map(Bytes::from);
    for name in RECORDED {
        if let Some(value) = callers(name.as_bytes()) {
            environment.set_bytes(format!("PBS_O_{name}"), value);
        }
    }
    if let (None, Some(account)) = (callers(b"LOGNAME"), account()) {
        environment.set_bytes("PBS_O_LOGNAME", account.name().into());
    }
    environment.set("PBS_O_HOST", &spec.submit_host);
    environment.set("PBS_O_SYSTEM", "Linux");
    environment.set_bytes("PBS_O_WORKDIR", spec.submit_dir.clone());
    match &own.queue {
        Some(queue) => environment.set("PBS_O_QUEUE", queue),
        None => environment.remove("PBS_O_QUEUE"),
    }
    if own.start_dir.is_some() {
        environment.set_bytes("PBS_O_INITDIR", spec.work_dir.clone());
    }
    environment.set_bytes("SHELL", shell);
    if let Some(home) = home() {
        environment.set_bytes("HOME", home.into());
    }
    if let Some(terminal) = callers(b"TERM").filter(|_| own.interactive) {
        environment.set_bytes("TERM", terminal);
    }
    for (name, value) in &own.variables {
        match value.clone().or_else(|| callers(name)) {
            Some(value) => environment.set_bytes(name.clone(), value),
            None => report::warning(format!("-v {name} passes nothing on: it is not set here")),
        }
    }
    let mut context = process_context(environment)?;
    // As in PBS, the limits are the node's own.
    context.limits.clear();
    context.umask = request.umask.unwrap_or(context.umask);
    context.login_environment = !own.exports_all;
    Ok(context)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_keeps_its_quoted_commas_and_loses_its_quotes() {
        let mut variables = Vec::new();
        add_variables(&mut variables, br#"A, B=1 2,C='x,y',D=a\,b,E="it's",F=,G=a=b\c,"#).unwrap();
        let shown: Vec<String> =
            variables.iter().map(|pair| format!("{}={:?}", pair.0, pair.1)).collect();
        let expected = r#"A=None B=Some("1 2") C=Some("x,y") D=Some("a,b") E=Some("it's") F=Some("") G=Some("a=b\c")"#;
        assert_eq!(shown.join(" "), expected);
        assert!(add_variables(&mut variables, b"A='x").is_err());
        assert!(add_variables(&mut variables, b"=x").is_err());
    }
}
