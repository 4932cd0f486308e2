//! A limit that stands in a job's way, in Slurm's code and in plain sentences.

use minicbor::{CborLen, Decode, Encode};

use crate::{JobId, LimitKind, LimitScope, Measure, Subject, Tres};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct LimitReached {
    /// Whose limit it is.
    #[n(0)]
    pub subject: Subject,
    #[n(1)]
    pub kind: LimitKind,
    #[n(2)]
    pub bound: u64,
    #[n(3)]
    pub in_use: u64,
    /// What the job would add.
    #[n(4)]
    pub wanted: u64,
    /// The first few running jobs that count towards it.
    #[n(5)]
    pub jobs: Vec<JobId>,
}

impl LimitReached {
    /// Whether the job would pass the limit even if nothing else counted towards it.
    pub fn is_for_good(&self) -> bool {
        self.wanted > self.bound
    }

    /// Slurm's reason code.
    pub fn code(&self) -> &'static str {
        use {LimitScope::*, Measure::*, Tres::*};
        let either = |association, qos| if self.is_of_qos() { qos } else { association };
        match (self.kind.scope, self.kind.measure) {
            (Group, Running) => either("AssocGrpJobsLimit", "QOSGrpJobsLimit"),
            (Group, Submitted) => either("AssocGrpSubmitJobsLimit", "QOSGrpSubmitJobsLimit"),
            (Group, Wall) => either("AssocGrpWallLimit", "QOSGrpWallLimit"),
            (Group, Held(Cpus)) => either("AssocGrpCpuLimit", "QOSGrpCpuLimit"),
            (Group, Held(Megabytes)) => either("AssocGrpMemLimit", "QOSGrpMemLimit"),
            (Group, Held(Nodes)) => either("AssocGrpNodeLimit", "QOSGrpNodeLimit"),
            (Group, Held(Gpus)) => either("AssocGrpGRES", "QOSGrpGRES"),
            (_, Spent(Cpus)) => either("AssocGrpCPUMinutesLimit", "QOSGrpCPUMinutesLimit"),
            (_, Spent(Megabytes)) => either("AssocGrpMemMinutes", "QOSGrpMemoryMinutes"),
            (_, Spent(Nodes)) => either("AssocGrpNodeMinutes", "QOSGrpNodeMinutes"),
            (_, Spent(Gpus)) => either("AssocGrpGRESMinutes", "QOSGrpGRESMinutes"),
            (_, Wall) => either("AssocMaxWallDurationPerJobLimit", "QOSMaxWallDurationPerJobLimit"),
            (Job, Held(Cpus)) => either("AssocMaxCpuPerJobLimit", "QOSMaxCpuPerJobLimit"),
            (Job, Held(Megabytes)) => either("AssocMaxMemPerJob", "QOSMaxMemoryPerJob"),
            (Job, Held(Nodes)) => either("AssocMaxNodePerJobLimit", "QOSMaxNodePerJobLimit"),
            (Job, Held(Gpus)) => either("AssocMaxGRESPerJob", "QOSMaxGRESPerJob"),
            (User | Job, Running) => either("AssocMaxJobsLimit", "QOSMaxJobsPerUserLimit"),
            (User | Job, Submitted) => {
                either("AssocMaxSubmitJobLimit", "QOSMaxSubmitJobPerUserLimit")
            }
            (User, Held(Cpus)) => "QOSMaxCpuPerUserLimit",
            (User, Held(Megabytes)) => "QOSMaxMemoryPerUser",
            (User, Held(Nodes)) => "QOSMaxNodePerUserLimit",
            (User, Held(Gpus)) => "QOSMaxGRESPerUser",
            (Account, Running) => "MaxJobsPerAccount",
            (Account, Submitted) => "MaxSubmitJobsPerAccount",
            (Account, Held(Cpus)) => "MaxCpuPerAccount",
            (Account, Held(Megabytes)) => "MaxMemoryPerAccount",
            (Account, Held(Nodes)) => "MaxNodePerAccount",
            (Account, Held(Gpus)) => "MaxGRESPerAccount",
        }
    }

    /// The limit, as a clause: "account lab may have 8 CPUs in use (GrpTRES)".
    pub fn rule(&self) -> String {
        let (subject, bound) = (&self.subject, self.amount(self.bound));
        let name = self.kind.slurm_name(self.is_of_qos()).unwrap_or_default();
        let who = match self.kind.scope {
            LimitScope::Job => return format!("a job of {subject} may have {bound} ({name})"),
            LimitScope::User if !matches!(subject, Subject::User { .. }) => "each user of ",
            LimitScope::Account => "each account in ",
            LimitScope::User | LimitScope::Group => "",
        };
        let state = match self.kind.measure {
            Measure::Running => "running",
            Measure::Submitted => "waiting or running",
            Measure::Held(_) => "in use",
            Measure::Wall | Measure::Spent(_) => "of recent use",
        };
        format!("{who}{subject} may have {bound} {state} ({name})")
    }

    /// What uses the limit up, and then what would help, as sentences.
    pub fn details(&self) -> [String; 2] {
        let (in_use, wanted) = (self.amount(self.in_use), self.amount(self.wanted));
        let name = self.kind.slurm_name(self.is_of_qos()).unwrap_or_default();
        let raise = format!("ask an administrator to raise {name}");
        let ids: Vec<String> = self.jobs.iter().map(JobId::to_string).collect();
        let users = match &ids[..] {
            [] => String::new(),
            [only] => format!(", by job {only}"),
            _ => format!(", by jobs {}", ids.join(", ")),
        };
        match self.kind.measure {
            _ if self.bound == 0 => [
                "That lets no such job run.".to_owned(),
                format!("Use another account or QOS, or {raise}."),
            ],
            _ if self.kind.is_budget() => [
                format!("It has used {in_use}."),
                format!("Wait for that use to decay, or {raise} or to reset RawUsage."),
            ],
            _ if self.is_for_good() => [
                format!("This job asks for {wanted}, so it cannot start as it is."),
                format!("Ask for at most {}, or {raise}.", self.amount(self.bound)),
            ],
            Measure::Submitted => [
                format!("The count stands at {}, and this would add {}.", self.in_use, self.wanted),
                format!("Submit it when some have ended, or {raise}."),
            ],
            Measure::Held(_) if self.in_use < self.bound => [
                format!("In use: {in_use}{users}. This job needs {wanted}."),
                format!(
                    "Wait for a job to end, ask for at most {}, or {raise}.",
                    self.amount(self.bound - self.in_use)
                ),
            ],
            _ => [
                format!("The limit is used up{users}."),
                format!("Wait for a job to end, cancel one, or {raise}."),
            ],
        }
    }

    fn is_of_qos(&self) -> bool {
        matches!(self.subject, Subject::Qos(_))
    }

    fn amount(&self, amount: u64) -> String {
        let noun = |tres: Tres| ["CPU", "megabyte", "node", "GPU"][tres as usize];
        let (amount, unit) = match self.kind.measure {
            Measure::Wall if amount == u64::MAX => return "unlimited time".to_owned(),
            Measure::Wall if amount.is_multiple_of(60) => (amount / 60, "minute".to_owned()),
            Measure::Wall => (amount, "second".to_owned()),
            Measure::Running | Measure::Submitted => (amount, "job".to_owned()),
            Measure::Held(tres) => (amount, noun(tres).to_owned()),
            Measure::Spent(tres) => (amount, format!("{}-minute", noun(tres))),
        };
        format!("{amount} {unit}{}", if amount == 1 { "" } else { "s" })
    }
}
