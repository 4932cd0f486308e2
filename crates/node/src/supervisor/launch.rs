//! Turning an assignment into running tasks, and a task's failure to start into words.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use drover_model::environment::Environment;
use drover_model::{Bytes, Program, RankCommand, ResourceLimit, User};

use super::protocol::Assignment;
use super::quarters::Quarters;
use super::spawn::{Child, Entries, Identity, Image, Role, Setup, Stage, c_string};
use super::stdio::TaskStdio;
use super::{Tools, messages, prepare, variables};
use crate::pmi;
use crate::proctrack::{Container, Pid};

/// What the part's tasks have in common.
pub struct Launcher {
    setup: Setup,
    entries: Entries,
}

/// Whom a child has to become. None if that is who we are.
pub fn identity(owner: &User) -> io::Result<Option<Identity>> {
    let us = rustix::process::geteuid();
    if us.is_root() {
        Ok(Some(Identity { uid: owner.uid, gid: owner.gid, groups: owner.groups.clone() }))
    } else if us.as_raw() == owner.uid {
        Ok(None)
    } else {
        Err(io::Error::other(format!(
            "this node's agent runs as uid {us} and cannot run jobs of {}; start it as root",
            owner.name
        )))
    }
}

impl Launcher {
    /// The `quarters` must outlive it.
    pub fn new(
        tools: &mut Tools,
        assignment: &Assignment,
        quarters: &Quarters,
    ) -> io::Result<Self> {
        let launch = &assignment.launch;
        let context = &launch.payload.context;
        let identity = identity(&launch.job.owner)?;
        tools.script.provide(&launch.payload.program, identity.as_ref())?;
        let open_files =
            ResourceLimit { resource: libc::RLIMIT_NOFILE as _, soft: assignment.site.open_files };
        let limits = [open_files].into_iter().chain(context.limits.iter().cloned());
        let setup = Setup {
            joins: quarters.joins(),
            identity,
            umask: context.umask,
            work_dir: Some(c_string(&launch.step.spec.work_dir)?),
            limits: tools.limits.changes(limits),
            ..Setup::default()
        };
        let entries = Entries::new(&variables::of_part(Environment::default(), assignment));
        Ok(Self { setup, entries })
    }

    pub fn start_task(
        &self,
        tools: &mut Tools,
        assignment: &Assignment,
        container: &mut dyn Container,
        (rank, local): (u32, usize),
        stdio: &TaskStdio,
        pmi: Option<OwnedFd>,
    ) -> io::Result<Child> {
        let words = words(tools, &assignment.launch.payload.program, rank)?;
        let mut setup = self.setup_for(assignment, local);
        stdio.apply(&mut setup, &tools.null);
        if let Some(socket) = &pmi {
            setup.descriptors.push(socket.as_raw_fd());
            setup.last_moves_to = Some(pmi::DESCRIPTOR);
        }
        if prepare::is_needed(assignment) {
            let run = |reporter| prepare::and_execute(assignment, (rank, local), &words, reporter);
            return tools.spawner.fork(Role::Task(local), Some(container), setup, run);
        }
        let image =
            Image::new(&words, &self.entries, &variables::of_task(assignment, rank, local))?;
        tools.spawner.execute(Role::Task(local), container, setup, image)
    }

    /// None if the step has no task epilog.
    pub fn start_epilog(
        &self,
        tools: &mut Tools,
        assignment: &Assignment,
        container: &mut dyn Container,
        (rank, local): (u32, usize),
        task: Pid,
    ) -> io::Result<Option<Child>> {
        let Some(epilog) = &assignment.launch.step.spec.task_epilog else { return Ok(None) };
        let descriptors = vec![tools.null.as_raw_fd(); 3];
        let setup = Setup { descriptors, ..self.setup_for(assignment, local) };
        let mut own = variables::of_task(assignment, rank, local);
        own.set("SLURM_TASK_PID", task);
        let image = Image::new(std::slice::from_ref(epilog), &self.entries, &own)?;
        tools.spawner.execute(Role::Epilog(local), container, setup, image).map(Some)
    }

    /// Our own program afresh, so that the user's process holds none of the supervisor's memory.
    pub fn start_pmix(
        &self,
        tools: &mut Tools,
        assignment: &Assignment,
        container: &mut dyn Container,
        ends: &[OwnedFd; 2],
    ) -> io::Result<Child> {
        let descriptors = ends.iter().chain([&tools.null]).map(AsRawFd::as_raw_fd).collect();
        let mut environment = variables::of_part(Environment::default(), assignment);
        pmi::variables::of_pmix_server(&mut environment);
        let words = ["/proc/self/exe".into(), pmi::pmix::COMMAND.into()];
        let image = Image::new(&words, &Entries::new(&environment), &Environment::default())?;
        tools.spawner.execute(
            Role::Pmix,
            container,
            Setup { descriptors, ..self.setup.clone() },
            image,
        )
    }

    fn setup_for(&self, assignment: &Assignment, local: usize) -> Setup {
        let affinity = assignment.bindings.get(local).map(variables::mask_words);
        Setup { affinity, ..self.setup.clone() }
    }
}

fn words(tools: &Tools, program: &Program, rank: u32) -> io::Result<Vec<Bytes>> {
    match program {
        Program::Script { arguments, .. } => {
            Ok([tools.script.path().into()].into_iter().chain(arguments.iter().cloned()).collect())
        }
        Program::Command(words) => Ok(words.clone()),
        Program::PerRank(commands) => words_of_rank(commands, rank).ok_or_else(|| {
            io::Error::other(format!("the --multi-prog file has no line for task {rank}"))
        }),
    }
}

fn words_of_rank(commands: &[RankCommand], rank: u32) -> Option<Vec<Bytes>> {
    let names =
        |command: &RankCommand, rank| command.ranks.as_ref().is_none_or(|set| set.contains(rank));
    let position = commands.iter().position(|command| names(command, rank))?;
    let command = &commands[position];
    let offset = || match &command.ranks {
        Some(ranks) => ranks.iter().take_while(|&other| other < rank).count(),
        None => rank as usize,
    };
    let fill_in = |word: &Bytes| {
        let mut filled = Vec::new();
        let mut rest = &word[..];
        loop {
            rest = match rest {
                [b'%', letter @ (b't' | b'o'), rest @ ..] => {
                    let number = if *letter == b't' { rank as usize } else { offset() };
                    filled.extend(number.to_string().bytes());
                    rest
                }
                [byte, rest @ ..] => {
                    filled.push(*byte);
                    rest
                }
                [] => break Bytes(filled),
            };
        }
    };
    Some(command.words.iter().map(fill_in).collect())
}

/// Why a child failed. `file` is the one it was opening or writing, if any.
pub fn describe_failure(
    tools: &Tools,
    assignment: &Assignment,
    rank: u32,
    (stage, detail): (Stage, i32),
    file: Option<&Bytes>,
) -> String {
    let launch = &assignment.launch;
    let spec = &launch.step.spec;
    let file = file.map(|file| Bytes::from(spec.work_dir.as_path().join(file.as_path())));
    let file = file.unwrap_or_default();
    let what = match (stage, &*launch.payload.program) {
        (Stage::Process | Stage::Ready, _) => "Could not set up the task's process".to_owned(),
        (Stage::Cgroup, _) => "Could not enter the step's cgroup".to_owned(),
        (Stage::Binding, _) => format!("Could not bind task {rank} to its CPUs"),
        (Stage::Identity, _) => format!("Could not become user {}", launch.job.owner.name),
        (Stage::WorkDir, _) => format!("couldn't chdir to `{}'", spec.work_dir),
        (Stage::Stdin, _) => format!("Could not open stdin file {file}"),
        (Stage::Stdout, _) => format!("Could not open stdout file {file}"),
        (Stage::Stderr, _) => format!("Could not open stderr file {file}"),
        (Stage::Writing, _) => format!("Could not write to {file}"),
        (Stage::Limits, _) => "Could not set the resource limits".to_owned(),
        (Stage::LoginShell, _) => format!("Could not run {}'s login shell", launch.job.owner.name),
        (Stage::CheckpointDir, _) => {
            format!("Could not make {}", launch.job.own_checkpoint_dir().unwrap_or_default())
        }
        (Stage::Prolog, _) => {
            format!("--task-prolog failed: {}", spec.task_prolog.clone().unwrap_or_default())
        }
        (Stage::Program, Program::Script { text, .. }) => {
            let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
            let interpreter = Bytes::from(line.get(2..).unwrap_or_default().trim_ascii());
            match detail {
                libc::ENOENT => format!("execve(): bad interpreter({interpreter})"),
                _ => format!("execve(): {} with {interpreter}", tools.script.path().display()),
            }
        }
        (Stage::Program, program) => {
            let words = words(tools, program, rank).unwrap_or_default();
            let name = words.first().cloned().unwrap_or_default();
            match name.contains(&b'/') {
                true => format!(
                    "execve(): {}",
                    Bytes::from(spec.work_dir.as_path().join(name.as_path()))
                ),
                false => format!("execve(): {name}"),
            }
        }
    };
    format!("{what}: {}", messages::cause(detail))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_runs_the_first_line_that_names_it() {
        let line = |ranks: Option<&str>, word: &str| RankCommand {
            ranks: ranks.map(|ranks| ranks.parse().unwrap()),
            words: vec![word.into()],
        };
        let lines = [line(Some("1,3-4"), "worker-%t-%o-100%"), line(None, "rest-%t")];
        assert_eq!(words_of_rank(&lines, 4), Some(vec!["worker-4-2-100%".into()]));
        assert_eq!(words_of_rank(&lines, 2), Some(vec!["rest-2".into()]));
        assert_eq!(words_of_rank(&lines[..1], 2), None);
    }
}
