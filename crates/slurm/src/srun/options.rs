//! The options that only `srun` has, and its whole table.

use drover_model::{Bytes, CpuBind, JobRef, Mpi};

use super::cpu_bind;
use crate::options::Arity::{Flag, Optional, Required};
use crate::options::{Grammar, Operands, Opt, Section, Value};
use crate::request::{self, MISUSE_STATUS, set, switch};
use crate::sbcast::{NO_COMPRESSION, NO_LIBRARIES};
use crate::values::{Invalid, duration};

pub type Request = request::Request<Launch>;

#[derive(Default)]
pub struct Launch {
    pub job: Option<JobRef>,
    pub relative: Option<u32>,
    /// None leaves it to `--cpus-per-task` and `--exclusive`.
    pub exact: Option<bool>,
    pub overlap: bool,
    pub external_launcher: bool,
    pub cpu_bind: Option<CpuBind>,
    pub multi_prog: bool,
    pub broadcast: Option<Bytes>,
    pub list_mpi: bool,
    /// None offers every protocol.
    pub mpi: Option<Mpi>,
    pub input: Option<Bytes>,
    pub output: Option<Bytes>,
    pub error: Option<Bytes>,
    pub label: bool,
    pub unbuffered: bool,
    pub terminal: bool,
    pub preserve_counts: bool,
    pub kill_on_bad_exit: bool,
    /// Seconds for which the other tasks may outlast the first to exit.
    pub wait: Option<u64>,
    pub disable_status: bool,
    pub quit_on_interrupt: bool,
    pub prolog: Option<Bytes>,
    pub epilog: Option<Bytes>,
    pub task_prolog: Option<Bytes>,
    pub task_epilog: Option<Bytes>,
}

pub const GRAMMAR: Grammar<Request> = Grammar {
    synopsis: "[OPTIONS] COMMAND [ARGUMENTS]",
    about: "Runs a command as the tasks of a step, and stays with them. Inside a job the step takes \
            the job's resources; outside, srun first waits for a job of its own.",
    sections: &[
        Section { title: "General", options: Request::GENERAL_OPTIONS },
        Section { title: "Resources", options: Request::RESOURCE_OPTIONS },
        Section { title: "The step", options: OPTIONS },
        Section { title: "Launch", options: Request::LAUNCH_OPTIONS },
        Section { title: "Waiting", options: Request::WAITING_OPTIONS },
        Section { title: "Choice of nodes, for a new job", options: Request::NODE_OPTIONS },
        Section { title: "Queueing and labels, for a new job", options: Request::JOB_OPTIONS },
        Section { title: "GPUs", options: Request::GPU_OPTIONS },
        Section { title: "Unsupported", options: Request::UNSUPPORTED_OPTIONS },
    ],
    operands: Operands::EndOptions,
    reads_variable: |name| name.starts_with("SLURM_") || name.starts_with("SRUN_"),
    misuse_status: MISUSE_STATUS,
};

type Entry = Opt<Request>;

#[rustfmt::skip]
const OPTIONS: &[Entry] = &[
    Entry::value("--jobid", "JOB", "run inside this job",
        |r, v| set(&mut r.own.job, Some(v.text()?.parse()?))).variables("SLURM_JOBID SLURM_JOB_ID"),
    Entry::value("-r --relative", "N", "start at this node of the job, counted from 0",
        |r, v| set(&mut r.own.relative, Some(v.number()?))),
    Entry::flag("--exact", "take only the CPUs that the tasks need",
        |r| r.own.exact = Some(true)).variables("SLURM_EXACT"),
    Entry::flag("--whole", "take all of the job's CPUs on the step's nodes",
        |r| r.own.exact = Some(false)).variables("SLURM_WHOLE"),
    Entry::flag("--overlap", "share CPUs and memory with other steps",
        |r| r.own.overlap = true).variables("SLURM_OVERLAP"),
    Entry::flag("--external-launcher", "for mpirun's daemons: all of the job's resources, shared",
        |r| r.own.external_launcher = true).variables("SLURM_EXTERNAL_LAUNCHER"),
    Entry::value("--cpu-bind --cpu_bind", "[verbose,]TYPE",
        "bind tasks to none, threads, cores, sockets, ldoms, map_cpu:LIST or mask_cpu:LIST",
        |r, v| cpu_bind::apply(r.own.cpu_bind.get_or_insert(CpuBind { to: None, verbose: false }), v))
        .variables("SLURM_CPU_BIND"),
    Entry::value("--mpi", "none|pmi2|pmix|list", "offer MPI ranks one protocol, in place of all", |r, v| mpi(&mut r.own, v))
        .variables("SLURM_MPI_TYPE"),
    Entry::flag("--multi-prog", "COMMAND is a file whose lines give ranks and their command",
        |r| r.own.multi_prog = true),
    Entry::value("-o --output", "PATTERN|RANK|none", "where stdout goes; %t gives a file a task",
        |r, v| set(&mut r.own.output, Some(v.bytes()))).variables("SLURM_STDOUTMODE SRUN_OUTPUT"),
    Entry::value("-e --error", "PATTERN|RANK|none", "where stderr goes; with --output by default",
        |r, v| set(&mut r.own.error, Some(v.bytes()))).variables("SLURM_STDERRMODE SRUN_ERROR"),
    Entry::value("-i --input", "PATTERN|RANK|all|none", "where stdin comes from, or who gets it",
        |r, v| set(&mut r.own.input, Some(v.bytes()))).variables("SLURM_STDINMODE SRUN_INPUT"),
    Entry::flag("-l --label", "put the rank before each line",
        |r| r.own.label = true).variables("SLURM_LABELIO"),
    Entry::flag("-u --unbuffered", "pass output on as it comes, not in whole lines",
        |r| r.own.unbuffered = true).variables("SLURM_UNBUFFEREDIO"),
    Entry::flag("--pty", "run rank 0 on a terminal joined to this one", |r| r.own.terminal = true),
    Entry::flag("-E --preserve-env", "let tasks see the job's SLURM_NTASKS and SLURM_NNODES",
        |r| r.own.preserve_counts = true),
    Entry::optional("-K --kill-on-bad-exit", "0|1", "end the step when a task fails",
        |r, v| set(&mut r.own.kill_on_bad_exit, switch(v)?)).variables("SLURM_KILL_BAD_EXIT"),
    Entry::value("-W --wait", "SECONDS", "kill the tasks this long after the first exits; 0 never",
        |r, v| set(&mut r.own.wait, Some(duration::seconds_or_units(v.text()?)?).filter(|&s| s > 0)))
        .variables("SLURM_WAIT"),
    Entry::flag("-X --disable-status", "pass on the first Ctrl-C, in place of listing the tasks",
        |r| r.own.disable_status = true).variables("SLURM_DISABLE_STATUS"),
    Entry::flag("--quit-on-interrupt", "end the step at the first Ctrl-C",
        |r| r.own.quit_on_interrupt = true),
    Entry::value("--prolog", "PROGRAM", "run this here before the step",
        |r, v| set(&mut r.own.prolog, program(v))).variables("SLURM_PROLOG"),
    Entry::value("--epilog", "PROGRAM", "run this here after the step",
        |r, v| set(&mut r.own.epilog, program(v))).variables("SLURM_EPILOG"),
    Entry::value("--task-prolog", "PROGRAM", "run this on the node before each task",
        |r, v| set(&mut r.own.task_prolog, program(v))).variables("SLURM_TASK_PROLOG"),
    Entry::value("--task-epilog", "PROGRAM", "run this on the node after each task",
        |r, v| set(&mut r.own.task_epilog, program(v))).variables("SLURM_TASK_EPILOG"),
    Entry::optional("--bcast", "PATH|DIRECTORY/", "copy the program to the job's nodes, and run the copy",
        |r, v| set(&mut r.own.broadcast, Some(v.map(Value::bytes).unwrap_or_default()))).variables("SLURM_BCAST"),
    Entry::refused("--bcast-exclude", Required, NO_LIBRARIES).variables("SLURM_BCAST_EXCLUDE"),
    Entry::refused("--send-libs", Optional, NO_LIBRARIES).variables("SLURM_SEND_LIBS"),
    Entry::advice("--compress", Optional, NO_COMPRESSION).variables("SLURM_COMPRESS"),
    Entry::refused("--het-group", Required, "there are no heterogeneous jobs; use --multi-prog"),
    Entry::refused("-Z --no-allocate", Flag, "every step needs a job; name the nodes with --nodelist"),
    Entry::refused("--wait-for-children", Flag, "let each task `wait` for its own children"),
    Entry::advice("--accel-bind", Required, "bind tasks to GPUs with --gpu-bind=closest"),
    Entry::advice("--msg-timeout", Required, "srun waits for as long as its step lives"),
    Entry::advice("--slurmd-debug", Required, "nodes write their own logs"),
    Entry::advice("-T --threads", Required, "the nodes pass a launch on themselves")
        .variables("SLURM_THREADS"),
];

fn program(value: Value<'_>) -> Option<Bytes> {
    (!value.0.is_empty() && !value.0.eq_ignore_ascii_case(b"none")).then(|| value.bytes())
}

fn mpi(launch: &mut Launch, value: Value<'_>) -> Result<(), Invalid> {
    let name = value.lowercase()?;
    launch.list_mpi = name == "list";
    launch.mpi = match name.as_str() {
        "list" | "" => None,
        "none" => Some(Mpi::None),
        "pmi2" => Some(Mpi::Pmi),
        // Any libpmix serves the clients of other versions.
        "pmix" | "pmix_v2" | "pmix_v3" | "pmix_v4" | "pmix_v5" | "pmix_v6" => Some(Mpi::Pmix),
        _ => return Err("write none, pmi2, pmix or list; most programs need no --mpi".into()),
    };
    Ok(())
}
