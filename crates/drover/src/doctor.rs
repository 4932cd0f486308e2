//! `drover doctor`: what this machine can and cannot do for jobs.

use std::fmt::Write;
use std::process::ExitCode;

use drover_client::{ClusterDir, Target};
use drover_node::Finding;
use rustix::fs::{Access, access};

use crate::local::scope;
use crate::output::{self, shown};

fn about_machine(criu: Option<&std::path::Path>) -> Vec<Finding> {
    let mut findings = drover_node::diagnose();
    findings.push(drover_node::checkpoint::trial::diagnose(criu));
    findings.extend(delegation());
    if let Ok(Target::Personal(dir)) = Target::of_this_process() {
        findings.push(state_directory(&dir));
    }
    findings
}

/// What a machine can do for jobs does not matter on a login node, or the controller's host.
pub fn print(
    about_cluster: Vec<Finding>,
    runs_jobs: bool,
    criu: Option<&std::path::Path>,
) -> anyhow::Result<ExitCode> {
    let mut findings = if runs_jobs { about_machine(criu) } else { Vec::new() };
    findings.extend(about_cluster);
    let mut text = String::new();
    for finding in &findings {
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
    scope::is_available().then(|| Finding {
        subject: "systemd".to_owned(),
        works: true,
        essential: false,
        detail: "your user manager gives each agent a cgroup, even if this shell has none".into(),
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
