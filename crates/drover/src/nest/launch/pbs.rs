//! What a PBS job has been granted.

use std::collections::BTreeMap;
use std::env::{var, var_os};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use drover_model::NodeName;

use super::{outer, without_repeats};
use crate::nest::briefing::{Grants, Share};
use crate::output::shown;

/// The lines of the node file, which TM numbers.
pub fn slots() -> Result<Vec<NodeName>> {
    let path =
        var_os("PBS_NODEFILE").context("PBS_NODEFILE is not set; name hosts with --hosts")?;
    let path = PathBuf::from(path);
    let text = std::fs::read_to_string(&path);
    let text = text.with_context(|| format!("cannot read the node file {}", shown(&path)))?;
    let slots: Vec<NodeName> = text.split_whitespace().map(NodeName::from).collect();
    if slots.is_empty() {
        bail!("the node file {} names no node; name hosts with --hosts", shown(&path));
    }
    Ok(slots)
}

pub fn grants() -> Result<Grants> {
    Ok(shares(slots()?, &describe_job().unwrap_or_default()))
}

/// What `qstat -f` says. Not every site lets its nodes ask.
fn describe_job() -> Option<String> {
    let id = var("PBS_JOBID").ok()?;
    let number = id.split('.').next()?.replace('[', "_").replace(']', "");
    outer::ask("qstat", &number, &["-f", &id])
}

/// OpenPBS lists each node's resources in `exec_vnode`. Torque has a line of the node file for each
/// CPU, and memory for each such line or for the whole job.
fn shares(slots: Vec<NodeName>, description: &str) -> Grants {
    let description = description.replace("\n\t", "");
    let attribute = |name: &str| {
        description.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(" = "))
    };
    let mut listed: BTreeMap<&str, (u32, u64)> = BTreeMap::new();
    for vnode in attribute("exec_vnode").unwrap_or_default().split('+') {
        let mut fields = vnode.trim_matches(['(', ')']).split(':');
        let (cpus, bytes) = listed.entry(short(fields.next().unwrap_or_default())).or_default();
        for resource in fields.filter_map(|field| field.split_once('=')) {
            match resource {
                ("ncpus", count) => *cpus = cpus.saturating_add(count.parse().unwrap_or(0)),
                ("mem", size) => *bytes = bytes.saturating_add(bytes_in(size).unwrap_or(0)),
                _ => {}
            }
        }
    }
    let mut lines: BTreeMap<&NodeName, u32> = BTreeMap::new();
    slots.iter().for_each(|node| *lines.entry(node).or_default() += 1);
    let size = |name| bytes_in(attribute(name)?);
    let per_line = size("Resource_List.pmem")
        .or(size("Resource_List.mem").map(|all| all / slots.len() as u64));
    let grant = |node: NodeName| {
        let (cpus, bytes) = listed.get(short(&node)).copied().unwrap_or_default();
        let by_lines = per_line.map(|bytes| bytes.saturating_mul(lines[&node].into()));
        let bytes = Some(bytes).filter(|&bytes| bytes > 0).or(by_lines);
        let cpus = Some(if cpus > 0 { cpus } else { lines[&node] });
        let memory_mb = bytes.map(|bytes| bytes >> 20).filter(|&megabytes| megabytes > 0);
        (node, Share { cpus, memory_mb })
    };
    without_repeats(slots.clone()).into_iter().map(grant).collect()
}

/// A host's name without its domain, or a vnode's without its index.
fn short(name: &str) -> &str {
    name.split(['.', '[']).next().unwrap_or(name)
}

fn bytes_in(size: &str) -> Option<u64> {
    let size = size.to_ascii_lowercase();
    let (number, unit) = size.split_at(size.find(char::is_alphabetic).unwrap_or(size.len()));
    let power = ["b", "kb", "mb", "gb", "tb"].iter().position(|known| *known == unit).unwrap_or(0);
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

#[cfg(test)]
mod tests {
    fn shares(slots: &str, description: &str) -> Vec<(String, Option<u32>, Option<u64>)> {
        let grants = super::shares(slots.split(' ').map(Into::into).collect(), description);
        grants.iter().map(|(node, share)| (node.to_string(), share.cpus, share.memory_mb)).collect()
    }

    #[test]
    fn chunks_on_one_host_add_up() {
        let job =
            "    exec_vnode = (b[0]:ncpus=8:mem=1048576kb+b[1]:ncpus=8:me\n\tm=1gb)+(a:ncpus=4)\n";
        let expected = [("b.site".into(), Some(16), Some(2048)), ("a.site".into(), Some(4), None)];
        assert_eq!(shares("b.site a.site", job), expected);
    }

    #[test]
    fn without_chunks_each_line_is_a_cpu_with_its_part_of_the_memory() {
        let expected = [("a".into(), Some(2), Some(2048)), ("b".into(), Some(1), Some(1024))];
        assert_eq!(shares("a a b", "    Resource_List.mem = 3gb\n"), expected);
        assert_eq!(shares("a a b", "    Resource_List.pmem = 1024mb\n"), expected);
    }
}
