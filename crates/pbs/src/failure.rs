//! Why a command stops early, with PBS's fixed words and exit statuses.

use std::fmt::Display;
use std::io;

use drover_client::Error;
use drover_model::{Refusal, RefusalKind};
use drover_slurm::report;

pub const MISUSE_STATUS: u8 = 2;

/// A type of its own, so that no refusal can come out in Slurm's words.
#[derive(Debug)]
pub struct Failure(drover_slurm::failure::Failure);

impl Failure {
    /// Exits with status 1.
    pub fn new(message: impl Display) -> Self {
        Self(drover_slurm::failure::Failure::new(message))
    }

    pub fn misuse(message: impl Display) -> Self {
        Self::new(message).with_status(MISUSE_STATUS)
    }

    fn with_status(self, status: u8) -> Self {
        Self(self.0.with_status(status))
    }

    /// A refusal that concerns one job, whose id follows PBS's phrase.
    pub fn of_job(id: impl Display, refusal: Refusal) -> Self {
        let (phrase, code) = wording(refusal.kind);
        match refusal.kind {
            RefusalKind::UnknownJob => Self::new(format!("{phrase} {id}")),
            _ => Self::new(format!("{phrase} {id}: {}", in_pbs_terms(&refusal.detail))),
        }
        .with_status(status_of(code))
    }

    /// Prints the message and gives the exit status.
    pub fn report(&self) -> u8 {
        self.0.lines.iter().for_each(report::note);
        self.0.status
    }
}

/// Reports each failure and goes on, as the commands do with a list of jobs. Gives the last status.
pub fn status_after(results: impl IntoIterator<Item = Result<(), Failure>>) -> u8 {
    results.into_iter().filter_map(Result::err).fold(0, |_, failure| failure.report())
}

impl From<drover_slurm::failure::Failure> for Failure {
    fn from(failure: drover_slurm::failure::Failure) -> Self {
        Self(failure)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(error.into())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let (phrase, code) = wording(refusal.kind);
        Self::new(format!("{phrase}: {}", in_pbs_terms(refusal.detail)))
            .with_status(status_of(code))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal.into(),
            Error::NotRunning { .. } | Error::Unreachable { .. } => {
                Self::new(format!("cannot connect to server: {error}"))
            }
            _ => Self::new(error),
        }
    }
}

/// The controller names Slurm's commands and options in its remedies. An entry that is part of
/// another comes after it.
const TERMS: [(&str, &str); 19] = [
    ("--checkpoint-signal", "-c signal=SIGNAL"),
    ("--checkpoint", "-c"),
    ("--mem-per-cpu", "mem or pmem"),
    ("--mem", "mem"),
    ("--begin or --time-min", "-a"),
    ("--nodelist", "the nodes"),
    ("--partition", "-q"),
    ("--qos", "-l qos"),
    ("--mail-user", "-M"),
    ("--no-requeue", "-r n"),
    ("--time ", "walltime "),
    ("sinfo -o '%N %f'", "`pbsnodes -a`"),
    ("sinfo -o '%P %G'", "`pbsnodes -a`"),
    ("sinfo -N -l", "`pbsnodes -a`"),
    ("sinfo -N", "`pbsnodes -a`"),
    ("from sinfo", "from `qstat -Q`"),
    ("with sacct", "with `qstat -x`"),
    ("; sacct shows", "; `qstat -x` shows"),
    ("partition ", "queue "),
];

pub fn in_pbs_terms(text: impl Display) -> String {
    TERMS.iter().fold(text.to_string(), |text, (slurm, pbs)| text.replace(slurm, pbs))
}

/// PBS's commands exit with the low byte of the error's number.
fn status_of(code: u16) -> u8 {
    code.to_le_bytes()[0]
}

/// PBS's text and number for the error, which scripts and tools look for.
fn wording(kind: RefusalKind) -> (&'static str, u16) {
    use RefusalKind::*;
    match kind {
        UnknownJob | UnknownStep => ("Unknown Job Id", 15001),
        PermissionDenied => ("Unauthorized Request", 15007),
        StoreFailed | Unreachable => ("System error", 15010),
        JobNotPending | JobNotRunning | JobSuspended | JobNotSuspended | NotRequeueable | Busy => {
            ("Request invalid for state of job", 15018)
        }
        UnknownPartition => ("Unknown queue", 15020),
        PartitionClosed => ("Queue is not enabled", 15023),
        ImpossibleRequest | TimeLimitTooLong | StepTooLarge | UnknownFeature | OverLimit => {
            ("Job violates queue and/or server resource limits", 15036)
        }
        UnknownNode => ("Unknown node", 15062),
        JobFinished => ("Job has finished", 15139),
        _ => ("Illegal attribute or resource value", 15014),
    }
}
