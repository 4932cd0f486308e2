//! Which nodes get which ranks: node lists, host files and `--distribution`.

use std::collections::HashSet;

use drover_model::{
    Bytes, Distribution, NodeCount, NodeDistribution, NodeName, SocketDistribution, hostlist,
    limits,
};

use super::{Request, read_limited};
use crate::failure::Failure;
use crate::options::Value;
use crate::values::{self, Invalid};
use crate::{report, text_file};

const HOST_FILE_VARIABLE: &str = "SLURM_HOSTFILE";

/// A list of nodes or, if it has a slash, the file that holds one.
pub fn nodes(value: Value<'_>) -> Result<Vec<NodeName>, Invalid> {
    if value.0.contains(&b'/') { host_file(&value.bytes()) } else { repeated_hosts(value.text()?) }
}

pub fn host_file(path: &Bytes) -> Result<Vec<NodeName>, Invalid> {
    let bytes = read_limited(super::open_named(path.as_path())?, limits::SCRIPT_BYTES)?;
    let text = String::from_utf8(text_file::clean(bytes)).map_err(|_| "it is not UTF-8 text")?;
    let lines: Vec<&str> = text.lines().filter_map(|line| line.split('#').next()).collect();
    match repeated_hosts(&lines.join("\n"))? {
        names if names.is_empty() => Err("the file names no node".into()),
        names => Ok(names),
    }
}

/// A host list in which `n1*3` stands for `n1,n1,n1`.
fn repeated_hosts(list: &str) -> Result<Vec<NodeName>, Invalid> {
    let mut names = Vec::new();
    for name in hostlist::expand(list)? {
        let (name, times) = name.split_once('*').unwrap_or((&name, "1"));
        let times = values::count(times)? as usize;
        if names.len() + times > limits::HOSTLIST_NAMES {
            return Err(hostlist::InvalidHostlist::TooMany.into());
        }
        names.extend(std::iter::repeat_n(NodeName::from(name), times));
    }
    Ok(names)
}

/// An arbitrary distribution comes back without its nodes, which another option gives.
pub fn distribution(value: Value<'_>) -> Result<Distribution, Invalid> {
    const FORM: &str = "write block, cyclic, plane=N or arbitrary, then :block, :cyclic or \
                        :fcyclic for sockets, then ,Pack or ,NoPack";
    let within_node = |word| match word {
        "*" | "" => Ok(None),
        "block" => Ok(Some(SocketDistribution::Block)),
        "cyclic" => Ok(Some(SocketDistribution::Cyclic)),
        "fcyclic" => Ok(Some(SocketDistribution::FullCyclic)),
        _ => Err(FORM),
    };
    let text = value.lowercase()?;
    let mut distribution = Distribution::default();
    for part in text.split(',') {
        if let "pack" | "nopack" = part {
            distribution.pack = part == "pack";
            continue;
        }
        let levels: Vec<&str> = part.splitn(3, ':').collect();
        distribution.nodes = match levels[0] {
            "*" | "block" => NodeDistribution::Block,
            "cyclic" => NodeDistribution::Cyclic,
            "arbitrary" | "hostfile" => NodeDistribution::Arbitrary(Vec::new()),
            "plane" => {
                let size = std::env::var("SLURM_DIST_PLANESIZE").map_err(|_| FORM)?;
                NodeDistribution::Plane(values::count(&size)?)
            }
            other => {
                NodeDistribution::Plane(values::count(other.strip_prefix("plane=").ok_or(FORM)?)?)
            }
        };
        distribution.sockets = within_node(levels.get(1).unwrap_or(&"*"))?;
        let cores = within_node(levels.get(2).unwrap_or(&"*"))?;
        if cores.is_some_and(|cores| cores != SocketDistribution::Block) {
            report::warning("--distribution's third level has no effect here: cores fill in order");
        }
    }
    Ok(distribution)
}

impl<Own> Request<Own> {
    /// Joins the node list, the host file and the distribution, once all options are known.
    pub(super) fn settle_node_list(&mut self) -> Result<(), Failure> {
        let (typed_tasks, typed_order) =
            (self.is_typed("--ntasks"), self.is_typed("--distribution"));
        let resources = &mut self.spec.resources;
        let mut listed = std::mem::take(&mut resources.required_nodes);
        let path = std::env::var_os(HOST_FILE_VARIABLE).filter(|path| !path.is_empty());
        if let Some(path) = path.filter(|_| listed.is_empty()).map(Bytes::from) {
            listed = host_file(&path)
                .map_err(|why| Failure::new(format!("{HOST_FILE_VARIABLE}={path}: {why}")))?;
            resources.distribution.get_or_insert_default().nodes =
                NodeDistribution::Arbitrary(Vec::new());
        }
        let order = resources.distribution.as_mut().map(|distribution| &mut distribution.nodes);
        let mut arbitrary = false;
        match order {
            // The job's own order, handed down by its variable.
            Some(NodeDistribution::Arbitrary(_)) if listed.is_empty() && !typed_order => {
                resources.distribution = None;
            }
            Some(NodeDistribution::Arbitrary(order)) => {
                let tasks = resources.tasks.filter(|_| typed_tasks).map(|tasks| tasks as usize);
                let tasks = tasks.unwrap_or(listed.len().max(1));
                if listed.len() < tasks {
                    return Err(Failure::new(format!(
                        "--distribution=arbitrary needs a node for each of {tasks} tasks, and {} \
                         are listed; list them in --nodelist or {HOST_FILE_VARIABLE}",
                        listed.len()
                    )));
                }
                listed.truncate(tasks);
                order.clone_from(&listed);
                resources.tasks = Some(tasks as u32);
                arbitrary = true;
            }
            _ => {}
        }
        let mut seen = HashSet::new();
        listed.retain(|name| seen.insert(name.clone()));
        if arbitrary {
            resources.nodes = Some(NodeCount::exactly(listed.len() as u32));
            resources.tasks_per_node = None;
        }
        resources.required_nodes = listed;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distribution_has_levels_and_packing() {
        let expected = Distribution {
            nodes: NodeDistribution::Plane(2),
            sockets: Some(SocketDistribution::FullCyclic),
            pack: true,
        };
        assert_eq!(distribution(Value(b"plane=2:fcyclic,Pack")).unwrap(), expected);
        for bad in ["em=4G", "plane=0", "block:sideways", "block:block:block:block", ""] {
            assert!(distribution(Value(bad.as_bytes())).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_star_repeats_a_host() {
        assert_eq!(hostlist::compress(repeated_hosts("b*2\nn[1-2]").unwrap()), "b,b,n[1-2]");
        assert!(repeated_hosts("a*2000000").is_err());
    }
}
