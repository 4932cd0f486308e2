//! `-W`: dependencies, and the other attributes that have no option of their own.

use drover_model::units::Invalid;
use drover_model::{Condition, DependencyEvent};
use drover_slurm::values::{count, user, yes_or_no};

use super::Request;
use crate::job_id::TypedId;

pub fn add<Own>(request: &mut Request<Own>, list: &str) -> Result<(), Invalid> {
    let mut previous = String::new();
    for entry in list.split(',').map(str::trim) {
        // A dependency list has commas of its own.
        let (name, value) = match entry.split_once('=') {
            Some((name, value)) => (name.trim().to_ascii_lowercase(), value.trim()),
            None if previous == "depend" => (previous, entry),
            None => return Err("write NAME=VALUE".into()),
        };
        match name.as_str() {
            "depend" => depend(request, value)?,
            "max_run_subjobs" => request.throttle = Some(count(value)?),
            "block" => request.block = yes_or_no(value)?,
            "umask" => {
                let mask = u32::from_str_radix(value, 8).ok().filter(|&mask| mask <= 0o777);
                request.umask = Some(mask.ok_or("write an octal mask, such as umask=022")?);
            }
            "group_list" if user::gid(value)? == rustix::process::getegid().as_raw() => {}
            "group_list" => {
                return Err("a job runs in the group that submits it; use `newgrp` first".into());
            }
            "stagein" | "stageout" => {
                return Err(format!("{name} is not supported; copy the files in the script").into());
            }
            _ => {
                let known = "depend, max_run_subjobs, umask, block or group_list";
                return Err(format!("the attribute {name} is not supported; write {known}").into());
            }
        }
        previous = name;
    }
    Ok(())
}

/// An empty term is no dependency, with which `qalter` lifts one.
fn depend<Own>(request: &mut Request<Own>, term: &str) -> Result<(), Invalid> {
    let conditions = &mut request.dependency.get_or_insert_default().conditions;
    if term.is_empty() {
        return Ok(());
    }
    let (kind, jobs) = term.split_once(':').unwrap_or((term, ""));
    let event = match kind.to_ascii_lowercase().as_str() {
        "after" | "afterstartarray" => DependencyEvent::Started { delay: 0 },
        "afterany" | "afteranyarray" => DependencyEvent::Ended,
        "afterok" | "afterokarray" => DependencyEvent::Succeeded,
        "afternotok" | "afternotokarray" => DependencyEvent::Failed,
        _ => {
            let known = "after, afterok, afternotok or afterany, on the job that is to wait";
            return Err(format!("the dependency {kind} is not supported; write {known}").into());
        }
    };
    for job in jobs.split(':') {
        let TypedId { job, server, .. } = job.parse()?;
        request.servers.extend(server);
        conditions.push(Condition::On { job, event });
    }
    Ok(())
}
