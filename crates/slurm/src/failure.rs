//! Why a command stops early, and Slurm's fixed words for it.

use std::fmt::Display;
use std::io;

use drover_model::{Refusal, RefusalKind};

use crate::report;

/// What a shell reports for a command that SIGPIPE ended, as it ends Slurm's.
const CLOSED_OUTPUT_STATUS: u8 = 128 + libc::SIGPIPE as u8;

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub status: u8,
    /// Each is printed after `COMMAND: error: `.
    pub lines: Vec<String>,
}

impl Failure {
    /// Exits with status 1.
    pub fn new(message: impl Display) -> Self {
        Self { status: 1, lines: vec![message.to_string()] }
    }

    /// Everything has been said already.
    pub fn silent(status: u8) -> Self {
        Self { status, lines: Vec::new() }
    }

    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }

    /// Puts what was being tried before the first line: `Batch job submission failed: ...`.
    pub fn during(mut self, action: impl Display) -> Self {
        if let Some(first) = self.lines.first_mut() {
            *first = format!("{action}: {first}");
        }
        self
    }

    /// Prints the message and gives the exit status.
    pub fn report(&self) -> u8 {
        self.lines.iter().for_each(report::error);
        self.status
    }
}

/// Slurm's phrase ends the first line, where tools look for it; the detail has a line of its own.
impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self { status: 1, lines: vec![wording(refusal.kind).to_owned(), refusal.detail] }
    }
}

impl From<drover_client::Error> for Failure {
    fn from(error: drover_client::Error) -> Self {
        use drover_client::Error;
        match error {
            Error::Refused(refusal) => refusal.into(),
            Error::NotRunning { .. } | Error::Unreachable { .. } => {
                RefusalKind::Unreachable.because(error.to_string()).into()
            }
            _ => Self::new(error),
        }
    }
}

/// For writes to stdout. An error about a file should name the file, through [`Failure::new`].
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::silent(CLOSED_OUTPUT_STATUS),
            _ => Self::new(error),
        }
    }
}

/// Slurm's text for the error, which scripts and tools search for.
pub fn wording(kind: RefusalKind) -> &'static str {
    use RefusalKind::*;
    match kind {
        UnknownJob | UnknownStep => "Invalid job id specified",
        InvalidAccount => "Invalid account or account/partition combination specified",
        InvalidQos => "Invalid qos specification",
        OverLimit => {
            "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
        }
        UnknownNode => "Invalid node name specified",
        UnknownPartition => "Invalid partition name specified",
        PartitionClosed => "Required partition not available (inactive or drain)",
        PermissionDenied => "Access/permission denied",
        ImpossibleRequest => "Requested node configuration is not available",
        UnknownFeature => "Invalid feature specification",
        InvalidGpus => "Invalid generic resource (gres) specification",
        TimeLimitTooLong => "Requested time limit is invalid (missing or exceeds some limit)",
        InvalidDependency => "Job dependency problem",
        InvalidArray => "Invalid job array specification",
        InvalidRequest => "Invalid argument",
        StepTooLarge => "More processors requested than permitted",
        Busy => "Requested nodes are busy",
        JobFinished => "Job/step already completing or completed",
        JobNotPending => "Job is no longer pending execution",
        JobNotRunning => "Job is pending execution",
        JobSuspended => "Job is current suspended, requested operation disabled",
        JobNotSuspended => "Job is not suspended",
        NotRequeueable => "Requested operation is presently disabled",
        InvalidNodeState => "Invalid node state specified",
        UnknownReservation => "Requested reservation is invalid",
        ReservationDenied => "Access denied to requested reservation",
        ReservationOverlap => "Requested reservation overlaps with another reservation",
        ReservationInUse => "Requested reservation is in use",
        ReservationStarted => "Reservation already started",
        DuplicateReservation => "Duplicate reservation name",
        InvalidTime => "Invalid time specified",
        InvalidLicence => "Invalid license specification",
        StoreFailed => "I/O error writing script/environment to file",
        Unreachable => "Unable to contact slurm controller (connect failure)",
    }
}
