//! Limits as `sacctmgr` reads and writes them.

use drover_model::units::{duration, size};
use drover_model::{LimitKind, LimitScope, Limits, Measure, TimeLimit, Tres};

use super::words::items;
use crate::output::{self, SizeStyle, Unit};
use crate::values::{self, Invalid};

#[derive(Clone, Copy)]
pub enum Form {
    One(LimitScope, Measure),
    /// `cpu=8,mem=4G`.
    List(LimitScope, fn(Tres) -> Measure),
}

pub const KEYS: &[(&str, Form)] = {
    use {Form::*, LimitScope::*, Measure::*, Tres::*};
    &[
        ("GrpJobs", One(Group, Running)),
        ("GrpSubmitJobs|GrpSubmit", One(Group, Submitted)),
        ("GrpWall", One(Group, Wall)),
        ("GrpTRES", List(Group, Held)),
        ("GrpCPUs", One(Group, Held(Cpus))),
        ("GrpMemory|GrpMem", One(Group, Held(Megabytes))),
        ("GrpNodes", One(Group, Held(Nodes))),
        ("GrpTRESMins", List(Group, Spent)),
        ("GrpCPUMins", One(Group, Spent(Cpus))),
        ("MaxWall|MaxWallDurationPerJob", One(Job, Wall)),
        ("MaxTRES|MaxTRESPerJob|MaxTRESPJ", List(Job, Held)),
        ("MaxCPUs|MaxCPUsPerJob", One(Job, Held(Cpus))),
        ("MaxNodes|MaxNodesPerJob", One(Job, Held(Nodes))),
        ("MaxJobs|MaxJobsPerUser|MaxJobsPU", One(User, Running)),
        (
            "MaxSubmitJobs|MaxSubmit|MaxSubmitJobsPerUser|MaxSubmitJobsPU|MaxSubmitPU",
            One(User, Submitted),
        ),
        ("MaxTRESPerUser|MaxTRESPU", List(User, Held)),
        ("MaxCPUsPerUser|MaxCPUsPU", One(User, Held(Cpus))),
        ("MaxNodesPerUser|MaxNodesPU", One(User, Held(Nodes))),
        ("MaxJobsPerAccount|MaxJobsPA", One(Account, Running)),
        ("MaxSubmitJobsPerAccount|MaxSubmitJobsPA|MaxSubmitPA", One(Account, Submitted)),
        ("MaxTRESPerAccount|MaxTRESPA", List(Account, Held)),
    ]
};

pub fn tres_named(name: &str) -> Result<Tres, Invalid> {
    let found = Tres::ALL.into_iter().find(|tres| tres.slurm_name().eq_ignore_ascii_case(name));
    Ok(found
        .ok_or_else(|| format!("{name} is not counted here; use cpu, mem, node or gres/gpu"))?)
}

impl Form {
    /// A bound of none lifts the limit.
    pub fn parse(self, text: &str) -> Result<Vec<(LimitKind, Option<u64>)>, Invalid> {
        let limit = |scope, measure, text: &str| -> Result<_, Invalid> {
            Ok((LimitKind { scope, measure }, bound(measure, text)?))
        };
        match self {
            Self::One(scope, measure) => Ok(vec![limit(scope, measure, text)?]),
            Self::List(scope, measure) if text.is_empty() || text == "-1" => {
                Tres::ALL.into_iter().map(|tres| limit(scope, measure(tres), "-1")).collect()
            }
            Self::List(scope, measure) => items(text)
                .map(|item| {
                    let (name, amount) =
                        item.split_once('=').ok_or("write a list such as cpu=8,mem=4G")?;
                    limit(scope, measure(tres_named(name.trim())?), amount.trim())
                })
                .collect(),
        }
    }
}

fn bound(measure: Measure, text: &str) -> Result<Option<u64>, Invalid> {
    if ["-1", "unlimited", "infinite"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Ok(None);
    }
    Ok(Some(match measure {
        Measure::Wall => match duration::time_limit(text)? {
            TimeLimit::Seconds(seconds) => seconds,
            // To `--time` zero means no limit, but here it is a limit like any other.
            TimeLimit::Unlimited => 0,
        },
        Measure::Held(Tres::Megabytes) => size::megabytes(text)?,
        _ => values::number(text)?,
    }))
}

/// `cpu=8,mem=4G`: the limits of one scope on each resource.
pub fn tres_list(limits: &Limits, scope: LimitScope, measure: fn(Tres) -> Measure) -> String {
    let item = |tres: Tres| {
        let (measure, name) = (measure(tres), tres.slurm_name());
        Some(match *limits.get(&LimitKind { scope, measure })? {
            bound if measure == Measure::Held(Tres::Megabytes) => {
                format!("{name}={}", output::size(bound, Unit::MEGABYTES, SizeStyle::Exact))
            }
            bound => format!("{name}={bound}"),
        })
    };
    // Slurm sorts them by name.
    [Tres::Cpus, Tres::Gpus, Tres::Megabytes, Tres::Nodes]
        .into_iter()
        .filter_map(item)
        .collect::<Vec<_>>()
        .join(",")
}
