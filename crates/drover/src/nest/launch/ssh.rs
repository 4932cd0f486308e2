//! Through `ssh`, with the user's own configuration and keys.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use drover_model::{Exit, NodeName, hostlist};
use rustix::process::Signal;

use super::pipe::Piped;
use super::{KEEPER, Launch, Notice, without_repeats};
use crate::local::files;
use crate::nest::briefing::Grants;
use crate::nest::{keeper, process};
use crate::output::shell_word;

/// Nobody is there to answer a prompt, and a host that falls silent must not hang the nest.
const OPTIONS: [&str; 7] =
    ["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=30"];
const OWN_FAILURE: Exit = Exit::Code(255);

/// A host that the enclosing job has a share of gets that share.
pub fn grants(hosts: &str, granted: &Grants) -> Result<Grants> {
    let list = match hosts.contains('/') {
        true => String::from_utf8_lossy(&files::read_configuration(hosts.as_ref())?).into_owned(),
        false => hosts.to_owned(),
    };
    let lines = list.trim_start_matches('\u{feff}').lines();
    let lines: Vec<&str> = lines.filter_map(|line| line.split('#').next()).collect();
    let names = without_repeats(hostlist::expand(&lines.join(",")).context("--hosts")?);
    if names.is_empty() {
        bail!("--hosts names no host; write a list such as a,b,n[1-4]");
    }
    let granted: BTreeMap<_, _> =
        granted.iter().map(|(name, share)| (without_domain(name), *share)).collect();
    let share = |name: &str| granted.get(without_domain(name)).copied().unwrap_or_default();
    Ok(names.iter().map(|name| (name.clone(), share(name))).collect())
}

fn without_domain(host: &str) -> &str {
    let is_address = host.parse::<std::net::Ipv4Addr>().is_ok();
    host.split('.').next().filter(|_| !is_address).unwrap_or(host)
}

#[derive(Default)]
pub struct Ssh {
    sessions: BTreeMap<NodeName, Piped>,
}

impl Launch for Ssh {
    fn start(&mut self, nodes: &[NodeName], briefing: &str, logs: &Path) -> Result<()> {
        let program = shell_word(&std::env::current_exe()?);
        for node in nodes {
            let arguments = format!(" {} {node}", KEEPER.join(" "));
            let line = [b"exec ", &program[..], arguments.as_bytes()].concat();
            let mut ssh = Command::new("ssh");
            ssh.args(OPTIONS).arg(&**node).arg(OsString::from_vec(line));
            let session = Piped::start(ssh, briefing, &logs.join(format!("{node}.log")))?;
            self.sessions.insert(node.clone(), session);
        }
        Ok(())
    }

    fn exits(&mut self) -> Vec<Notice> {
        let mut notices = Vec::new();
        self.sessions.retain(|node, session| {
            let Some(exit) = session.exit() else { return true };
            let why = process::last_words(&session.log).unwrap_or_else(|| keeper::explain(exit));
            let is_clear = exit != OWN_FAILURE && matches!(exit, Exit::Code(_));
            notices.push(Notice { node: node.clone(), why, is_clear });
            false
        });
        notices
    }

    fn terminate(&mut self) {
        self.sessions.values_mut().for_each(Piped::ask_to_end);
    }

    /// The agent then finds the controller gone, and ends its jobs whatever its keeper does.
    fn kill(&mut self) {
        self.sessions.values_mut().for_each(|session| session.signal(Signal::KILL));
    }

    fn last_words(&self, node: &NodeName) -> Option<String> {
        process::last_words(&self.sessions.get(node)?.log)
    }
}
