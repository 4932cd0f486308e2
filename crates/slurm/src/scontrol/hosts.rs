//! `show hostnames`, `show hostlist` and `show hostlistsorted`, which need no cluster.

use std::io::Write;

use drover_model::{Bytes, Escaped, NodeName, hostlist};

use crate::failure::Failure;
use crate::options::Value;
use crate::output::Stdout;
use crate::{report, selection};

pub fn expand(out: &mut Stdout, lists: &[Bytes]) -> Result<(), Failure> {
    let of_job = std::env::var_os("SLURM_NODELIST").map(Bytes::from);
    let mut names = Vec::new();
    for list in if lists.is_empty() { of_job.as_slice() } else { lists } {
        names.extend(Value(list).hosts().map_err(invalid)?);
    }
    if names.is_empty() {
        // The status stays 0, as in Slurm, for scripts that also run outside a job.
        report::error(
            "host list is empty; give one, or run this in a job, which sets SLURM_NODELIST",
        );
    }
    Ok(names.iter().try_for_each(|name| writeln!(out, "{}", Escaped(name.as_bytes())))?)
}

pub fn compress(out: &mut Stdout, lists: &[Bytes], sorted: bool) -> Result<(), Failure> {
    if lists.is_empty() {
        return Err(super::usage("show hostlist NAMES|/FILE"));
    }
    let mut names: Vec<NodeName> = Vec::new();
    for list in lists {
        names.extend(selection::hosts_or_file(Value(list)).map_err(invalid)?);
    }
    if sorted {
        names.sort();
    }
    Ok(writeln!(out, "{}", Escaped(hostlist::compress(&names).as_bytes()))?)
}

fn invalid(why: crate::values::Invalid) -> Failure {
    Failure::new(format!("Invalid hostlist: {why}"))
}
