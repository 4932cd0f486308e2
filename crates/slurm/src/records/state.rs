//! Slurm's names for the states of jobs, and for the reasons that they wait or end.

use drover_model::{Exit, Hold, Job, Outcome, StateCode, WaitReason};

pub fn short_name(code: StateCode) -> &'static str {
    match code {
        StateCode::Pending => "PD",
        StateCode::Running => "R",
        StateCode::Suspended => "S",
        StateCode::Completing => "CG",
        StateCode::Completed => "CD",
        StateCode::Cancelled => "CA",
        StateCode::Failed => "F",
        StateCode::Timeout => "TO",
        StateCode::NodeFail => "NF",
        StateCode::OutOfMemory => "OOM",
        StateCode::Deadline => "DL",
        StateCode::Requeued => "RQ",
        StateCode::Preempted => "PR",
    }
}

pub const ACTIVE: &[StateCode] = EVERY.split_at(4).0;

pub const EVERY: &[StateCode] = &[
    StateCode::Pending,
    StateCode::Running,
    StateCode::Suspended,
    StateCode::Completing,
    StateCode::Completed,
    StateCode::Cancelled,
    StateCode::Failed,
    StateCode::Timeout,
    StateCode::NodeFail,
    StateCode::OutOfMemory,
    StateCode::Deadline,
    StateCode::Requeued,
    StateCode::Preempted,
];

/// Slurm's states that no job here is ever in. Tools list them in their filters all the same.
const NEVER_ENTERED: &[(&str, &str)] = &[
    ("BOOT_FAIL", "BF"),
    ("CONFIGURING", "CF"),
    ("EXPEDITING", "EX"),
    ("LAUNCH_FAILED", "LF"),
    ("REQUEUE_FED", "RF"),
    ("REQUEUE_HOLD", "RH"),
    ("RESIZING", "RS"),
    ("RESV_DEL_HOLD", "RD"),
    ("REVOKED", "RV"),
    ("SIGNALING", "SI"),
    ("SPECIAL_EXIT", "SE"),
    ("STAGE_OUT", "SO"),
    ("STOPPED", "ST"),
];

/// The states that a list names. The result is empty, and then matches no job, if it names only
/// states that are never entered.
pub fn parse_list(list: &str) -> Result<Vec<StateCode>, String> {
    let mut codes = Vec::new();
    for word in list.split(',').map(str::trim).filter(|word| !word.is_empty()) {
        let is = |(long, short): (&str, &str)| {
            word.eq_ignore_ascii_case(long) || word.eq_ignore_ascii_case(short)
        };
        if word.eq_ignore_ascii_case("all") {
            codes.extend(EVERY);
        } else if let Some(&code) = EVERY.iter().find(|&&code| is((code.name(), short_name(code))))
        {
            codes.push(code);
        } else if !NEVER_ENTERED.iter().copied().any(is) {
            let known: Vec<_> = EVERY.iter().map(|&code| code.name()).collect();
            return Err(format!(
                "Invalid job state specified: {word:?}; the states are {}",
                known.join(",")
            ));
        }
    }
    Ok(codes)
}

/// One word from Slurm's list: tools split rows at spaces and look the reason up.
pub fn reason(job: &Job) -> &'static str {
    match (job.waiting(), job.ending()) {
        (Some(waiting), _) => wait_reason(&waiting.reason),
        (_, Some(ending)) => failure_reason(&ending.outcome).unwrap_or("None"),
        _ => "None",
    }
}

fn wait_reason(reason: &WaitReason) -> &'static str {
    match reason {
        WaitReason::None => "None",
        WaitReason::Held(Hold::User | Hold::Requeue) => "JobHeldUser",
        WaitReason::Held(Hold::Admin) => "JobHeldAdmin",
        WaitReason::Held(Hold::ReservationGone) => "ReservationDeleted",
        WaitReason::Dependency => "Dependency",
        WaitReason::DependencyNeverSatisfied => "DependencyNeverSatisfied",
        WaitReason::BeginTime => "BeginTime",
        WaitReason::ArrayThrottle => "JobArrayTaskLimit",
        WaitReason::Resources | WaitReason::Windows | WaitReason::Preempting => "Resources",
        WaitReason::Priority { .. } => "Priority",
        WaitReason::NodesUnavailable(_) | WaitReason::NodesReserved { .. } => "ReqNodeNotAvail",
        WaitReason::Licences(_) => "Licenses",
        WaitReason::Reservation(_) => "Reservation",
        WaitReason::PartitionDown => "PartitionDown",
        WaitReason::PartitionInactive => "PartitionInactive",
        WaitReason::PartitionTimeLimit => "PartitionTimeLimit",
        WaitReason::Limit(reached) => reached.code(),
        WaitReason::BadConstraints => "BadConstraints",
    }
}

fn failure_reason(outcome: &Outcome) -> Option<&'static str> {
    Some(match outcome {
        Outcome::Failed => "NonZeroExitCode",
        Outcome::LaunchFailed { .. } => "JobLaunchFailure",
        Outcome::TimedOut => "TimeLimit",
        Outcome::MissedDeadline => "DeadLine",
        Outcome::DependencyFailed => "DependencyNeverSatisfied",
        Outcome::OutOfMemory { .. } => "OutOfMemory",
        Outcome::NodeFailed { .. } => "NodeDown",
        _ => return None,
    })
}

/// What Slurm puts where the signal goes when a job ran out of memory.
const OUT_OF_MEMORY_MARK: u8 = 125;

/// The two halves of `ExitCode`: the status, and the signal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ExitCode {
    pub status: u8,
    pub signal: u8,
}

impl ExitCode {
    pub fn of(outcome: &Outcome, exit: Exit) -> Self {
        match outcome {
            Outcome::OutOfMemory { .. } => Self { status: 0, signal: OUT_OF_MEMORY_MARK },
            _ => exit.into(),
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        match exit {
            Exit::Code(status) => Self { status, signal: 0 },
            Exit::Signal(signal) => Self { status: 0, signal },
        }
    }
}

impl std::fmt::Display for ExitCode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.status, self.signal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_takes_both_names_in_any_case_and_states_that_never_occur() {
        assert_eq!(parse_list("pd, Running,CF"), Ok(vec![StateCode::Pending, StateCode::Running]));
        assert_eq!(parse_list("REVOKED"), Ok(vec![]));
        assert!(parse_list("R,runing").unwrap_err().contains("runing"));
    }
}
