//! `drover doctor`: what this machine can and cannot do for jobs.

use std::fmt::Write;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::Context;
use drover_client::{ClusterDir, Target};
use drover_node::Finding;
use rustix::fs::{Access, access};

use crate::local::scope;
use crate::output::{self, shown};
use crate::place::HostFile;
use crate::site::{self, Site};

/// Set once this command has started again in a scope.
const IN_SCOPE: &str = "DROVER_DOCTOR_IN_SCOPE";

pub fn run(host: &HostFile) -> anyhow::Result<ExitCode> {
    take_agents_place()?;
    // With no home there is no cluster to look at, but there is still a machine.
    let door = if host.is_given() { host.site_door()? } else { host.site_door().unwrap_or(None) };
    let site = host.site().ok();
    // What a machine can do for jobs does not matter on a login node, or the controller's host.
    let runs_jobs = door.is_none() || site.as_ref().is_none_or(Site::runs_jobs);
    let criu = site.as_ref().and_then(|site| site.host.criu.as_deref());
    let mut findings = if runs_jobs { about_machine(criu) } else { Vec::new() };
    if let Some(door) = door {
        findings.extend(site::findings(&door, site));
    }
    print(&findings, runs_jobs)
}

/// Starts this command again where `drover up` would start an agent, to see what that one sees.
fn take_agents_place() -> anyhow::Result<()> {
    if std::env::var_os(IN_SCOPE).is_some() || !scope::is_available() {
        return Ok(());
    }
    let mut again = scope::command(&std::env::current_exe()?);
    let failure = again.args(std::env::args_os().skip(1)).env(IN_SCOPE, "1").exec();
    Err(failure).context("cannot run systemd-run")
}

fn about_machine(criu: Option<&std::path::Path>) -> Vec<Finding> {
    let mut findings = drover_node::diagnose();
    findings.push(drover_node::checkpoint::trial::diagnose(criu));
    findings.extend(delegation());
    if let Ok(Target::Personal(dir)) = Target::of_this_process() {
        findings.push(state_directory(&dir));
    }
    findings
}

fn print(findings: &[Finding], runs_jobs: bool) -> anyhow::Result<ExitCode> {
    let mut text = String::new();
    for finding in findings {
        let verdict = match (finding.works, finding.essential) {
            (true, _) => "ok",
            (false, false) => "missing",
            (false, true) => "BROKEN",
        };
        writeln!(text, "{verdict:<8}{}: {}", finding.subject, finding.detail)?;
        if let Some(remedy) = &finding.remedy {
            writeln!(text, "{:<8}Remedy: {remedy}", "")?;
        }
    }
    let usable = findings.iter().all(|finding| finding.works || !finding.essential);
    let (verb, what) =
        (if usable { "can" } else { "cannot" }, if runs_jobs { "run" } else { "be submitted" });
    writeln!(text, "Jobs {verb} {what} here.")?;
    output::print(text)?;
    Ok(if usable { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn delegation() -> Option<Finding> {
    std::env::var_os(IN_SCOPE).map(|_| Finding {
        subject: "systemd".to_owned(),
        works: true,
        essential: false,
        detail: "gives each agent a cgroup of its own, and the lines above were tried in one"
            .into(),
        remedy: None,
    })
}

fn state_directory(dir: &ClusterDir) -> Finding {
    let nearest = dir.path().ancestors().find(|path| path.exists()).unwrap_or(dir.path());
    let problem = access(nearest, Access::WRITE_OK | Access::EXEC_OK).err();
    Finding {
        subject: "personal cluster".to_owned(),
        works: problem.is_none(),
        essential: false,
        detail: match problem {
            None => format!("its state goes in {}", shown(dir.path())),
            Some(errno) => format!("cannot write in {}: {errno}", shown(nearest)),
        },
        remedy: problem.map(|_| "set XDG_STATE_HOME, or use `drover up --dir`".to_owned()),
    }
}
