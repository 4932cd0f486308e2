//! Through Slurm's `srun`, or Drover's: one step, with one task on each of the job's nodes.

use std::collections::BTreeMap;
use std::env::var;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use drover_model::{NodeName, hostlist, limits};
use rustix::process::Signal;

use super::pipe::Piped;
use super::{KEEPER, Launch, Notice, outer};
use crate::nest::briefing::{Grants, Share};
use crate::nest::{process, variables};

const OPTIONS: &[&str] = &[
    // All that the job has on each node, without waiting for its other steps.
    "--ntasks-per-node=1",
    "--whole",
    "--mem=0",
    "--overlap",
    "--cpu-bind=none",
    // One node's failure leaves the others running.
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--no-kill",
    "--mpi=none",
    "--export=ALL",
    "--chdir=/",
    "--label",
    "--job-name=drover",
];

/// These say where the outer system is. The job's other variables would be taken for options.
const KEPT: &[&str] = &[
    drover_wire::SOCKET_VARIABLE,
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_JWT",
    "SLURM_JOB_ID",
    "SLURM_CLUSTER_NAME",
    "TMPDIR",
];

pub fn grants() -> Result<Grants> {
    let list = var("SLURM_JOB_NODELIST").or_else(|_| var("SLURM_NODELIST")).unwrap_or_default();
    let nodes = hostlist::expand(&list).context("cannot read SLURM_JOB_NODELIST")?;
    if nodes.is_empty() {
        bail!("SLURM_JOB_NODELIST names no node; run this with the job's own environment");
    }
    let counts = var("SLURM_JOB_CPUS_PER_NODE").unwrap_or_default();
    let cpus =
        expand_counts(&counts).filter(|cpus| cpus.len() == nodes.len()).with_context(|| {
            format!("SLURM_JOB_CPUS_PER_NODE is {counts:?}, which does not fit the nodes {list:?}")
        })?;
    // 0 stands for all of a node's memory.
    let megabytes = |name| var(name).ok()?.parse::<u64>().ok().filter(|&size| size > 0);
    let (per_node, per_cpu) = (megabytes("SLURM_MEM_PER_NODE"), megabytes("SLURM_MEM_PER_CPU"));
    // `salloc` sets neither for a default, and nothing does for memory that comes with GPUs.
    let described = per_node.or(per_cpu).is_none().then(describe_job).flatten();
    let listed = memory_by_node(&described.unwrap_or_default());
    let grant = |(node, cpus): (NodeName, u32)| {
        let by_cpus = per_cpu.map(|size| size.saturating_mul(cpus.into()));
        let memory_mb = per_node.or(by_cpus).or(listed.get(&node).copied());
        (node, Share { cpus: Some(cpus), memory_mb })
    };
    Ok(nodes.into_iter().zip(cpus).map(grant).collect())
}

fn describe_job() -> Option<String> {
    let job = var("SLURM_JOB_ID").ok()?;
    outer::ask("scontrol", &job, &["--details", "show", "job", &job])
}

/// From lines such as `Nodes=n[1-2] CPU_IDs=0-1 Mem=1000 GRES=`.
fn memory_by_node(description: &str) -> BTreeMap<NodeName, u64> {
    let read = |line: &str| {
        let mut words = line.split_whitespace();
        let nodes = hostlist::expand(words.next()?.strip_prefix("Nodes=")?).ok()?;
        let size = words.find_map(|word| word.strip_prefix("Mem=")?.parse::<u64>().ok())?;
        (size > 0).then(|| nodes.into_iter().map(move |node| (node, size)))
    };
    description.lines().filter_map(read).flatten().collect()
}

/// `2(x3),1` as `2,2,2,1`.
fn expand_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for run in text.split(',') {
        let (count, times) = match run.split_once("(x") {
            Some((count, times)) => (count, times.strip_suffix(')')?.parse().ok()?),
            None => (run, 1),
        };
        let length = counts.len().saturating_add(times);
        counts.resize((length <= limits::HOSTLIST_NAMES).then_some(length)?, count.parse().ok()?);
    }
    Some(counts)
}

pub struct Srun {
    program: PathBuf,
    step: Option<(Piped, File)>,
    transcript: Transcript,
}

impl Srun {
    pub fn find() -> Result<Self> {
        let program = outer::command("srun", &var("SLURM_JOB_ID")?)?;
        Ok(Self { program, step: None, transcript: Transcript::default() })
    }
}

impl Launch for Srun {
    fn start(&mut self, nodes: &[NodeName], briefing: &str, logs: &Path) -> Result<()> {
        let mut srun = Command::new(&self.program);
        variables::hide_outer_job(&mut srun);
        srun.envs(KEPT.iter().filter_map(|&name| Some((name, std::env::var_os(name)?))));
        for list in variables::GPU_LISTS {
            srun.env_remove(list);
        }
        let count = nodes.len();
        srun.arg(format!("--nodes={count}")).arg(format!("--ntasks={count}")).args(OPTIONS);
        // Or the one task of a node would get the GPUs of only one of the job's tasks.
        let is_bound =
            ["SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND"].iter().any(|name| var(name).is_ok());
        srun.args(is_bound.then_some("--gpu-bind=none"));
        srun.arg(std::env::current_exe()?).args(KEEPER);
        let step = Piped::start(srun, briefing, &logs.join("srun.log"))?;
        let log = File::open(&step.log)?;
        self.step = Some((step, log));
        self.transcript.nodes = nodes.to_vec();
        Ok(())
    }

    fn exits(&mut self) -> Vec<Notice> {
        let Some((step, log)) = &mut self.step else { return Vec::new() };
        let (exit, mut text) = (step.exit(), Vec::new());
        let _ = log.read_to_end(&mut text);
        let mut notices = self.transcript.read(&text);
        if let Some(exit) = exit {
            let notice = |node: &NodeName| {
                let words =
                    self.last_words(node).map(|words| format!("; the last word was: {words}"));
                let why = format!("srun {}{}", process::describe(exit), words.unwrap_or_default());
                Notice { node: node.clone(), why, is_clear: false }
            };
            notices.extend(self.transcript.nodes.iter().map(notice));
        }
        notices
    }

    fn terminate(&mut self) {
        self.step.iter_mut().for_each(|(step, _)| step.ask_to_end());
    }

    /// Slurm's `srun` answers SIGTERM by sending SIGKILL to every process of its step.
    fn kill(&mut self) {
        self.step.iter_mut().for_each(|(step, _)| step.signal(Signal::TERM));
    }

    fn last_words(&self, node: &NodeName) -> Option<String> {
        self.transcript.said.get(node).or(self.transcript.own_words.as_ref()).cloned()
    }
}

/// What `srun --label` has written. It tells of a task's exit only in a line such as
/// `srun: error: n2: task 1: Exited with exit code 3`.
#[derive(Default)]
struct Transcript {
    /// By rank.
    nodes: Vec<NodeName>,
    unfinished: Vec<u8>,
    /// Each task's last line.
    said: BTreeMap<NodeName, String>,
    own_words: Option<String>,
}

impl Transcript {
    fn read(&mut self, more: &[u8]) -> Vec<Notice> {
        self.unfinished.extend(more);
        let whole = self.unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let text: Vec<u8> = self.unfinished.drain(..whole).collect();
        let mut exits = Vec::new();
        for line in String::from_utf8_lossy(&text).lines().filter(|line| !line.is_empty()) {
            let (label, rest) = line.split_once(": ").unwrap_or_default();
            if let Some(node) =
                label.trim().parse().ok().and_then(|rank: usize| self.nodes.get(rank))
            {
                self.said.insert(node.clone(), process::words_of(rest.as_bytes()));
            } else if let Some((nodes, how)) = exit_in(line) {
                exits.extend(nodes.into_iter().map(|node| (node, how.clone())));
            } else {
                self.own_words = Some(process::words_of(line.as_bytes()));
            }
        }
        let notice = |(node, how): (NodeName, String)| {
            let said = self.said.get(&node).filter(|_| how.starts_with("Exited"));
            Notice { why: said.cloned().unwrap_or(how), node, is_clear: true }
        };
        exits.into_iter().map(notice).collect()
    }
}

fn exit_in(line: &str) -> Option<(Vec<NodeName>, String)> {
    let (nodes, rest) = line.split_once("srun: error: ")?.1.split_once(": task")?;
    Some((hostlist::expand(nodes).ok()?, process::words_of(rest.split_once(": ")?.1.as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_has_its_own_count_of_cpus() {
        assert_eq!(expand_counts("4,2(x2),1").unwrap(), [4, 2, 2, 1]);
        for wrong in ["", "2(x", "2(x99999999999)", "x"] {
            assert_eq!(expand_counts(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn an_exit_is_explained_by_the_tasks_last_line() {
        let nodes = hostlist::expand("n[1-3]").unwrap();
        let mut transcript = Transcript { nodes, ..Transcript::default() };
        assert!(transcript.read(b" 1: drover: no room\nsrun: error: n2: task 1: Exi").is_empty());
        let rest = b"ted with exit code 73\nsrun: error: n[1,3]: tasks 0,2: Killed\n";
        let told = |notice: &Notice| format!("{} {}", notice.node, notice.why);
        let notices: Vec<String> = transcript.read(rest).iter().map(told).collect();
        assert_eq!(notices, ["n2 no room", "n1 Killed", "n3 Killed"]);
    }
}
