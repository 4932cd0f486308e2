//! The columns of `show`.

use std::collections::BTreeSet;

use drover_model::LimitScope::{self, Account, Group, Job, User};
use drover_model::Measure::{self, Held, Running, Spent, Submitted, Wall};
use drover_model::Tres::{Cpus, Megabytes, Nodes};
use drover_model::{Bytes, LimitKind, Limits, Qos};

use super::tres_list;
use crate::output::{Field, Table, Value as V};

/// An association, a QOS or a resource. What does not apply to it is empty.
#[derive(Default)]
pub struct Row {
    pub name: String,
    pub kind: &'static str,
    pub account: String,
    pub user: String,
    pub parent: String,
    pub description: Bytes,
    pub organization: Bytes,
    pub default_account: String,
    /// The cluster's, by uid.
    pub administrators: Vec<u32>,
    pub control_host: String,
    pub shares: String,
    pub limits: Limits,
    pub allowed_qos: BTreeSet<String>,
    pub default_qos: String,
    pub qos: Option<Qos>,
}

impl Row {
    fn limit(&self, scope: LimitScope, measure: Measure) -> V<'_> {
        self.limits.get(&LimitKind { scope, measure }).map_or(V::BLANK, |&bound| match measure {
            Wall => V::Seconds(bound),
            Held(Megabytes) => V::megabytes(bound),
            _ => V::number(bound),
        })
    }

    fn of_qos(&self, read: fn(&Qos) -> V<'_>) -> V<'_> {
        self.qos.as_ref().map_or(V::BLANK, read)
    }

    fn admin_level(&self) -> V<'_> {
        match uzers::get_user_by_name(&self.user) {
            _ if self.user.is_empty() => V::BLANK,
            Some(user) if self.administrators.contains(&user.uid()) => V::word("Administrator"),
            _ => V::word("None"),
        }
    }
}

fn joined(names: &BTreeSet<String>) -> V<'_> {
    V::word(names.iter().map(String::as_str).collect::<Vec<_>>().join(","))
}

type F = Field<Row>;

pub const TABLE: Table<Row> = Table { subject: "record", sections: &[RECORDS, LIMITS, NEVER_SET] };

#[rustfmt::skip]
const RECORDS: &[F] = &[
    F::sized("Cluster", 10, |_, c| V::word(&c.cluster)),
    F::sized("ControlHost", 15, |row, _| V::word(&row.control_host)),
    F::headed("Account|Accounts|Acct", "Account", 10, |row, _| V::word(&row.account)),
    F::headed("User|Users", "User", 10, |row, _| V::word(&row.user)),
    F::headed("ParentName|Parent", "ParentName", 10, |row, _| V::word(&row.parent)),
    F::headed("Description", "Descr", 20, |row, _| V::text(&row.description)),
    F::headed("Organization", "Org", 20, |row, _| V::text(&row.organization)),
    F::headed("DefaultAccount|DefaultAcct|DefAcct", "Def Acct", 10, |row, _| V::word(&row.default_account)),
    F::headed("AdminLevel", "Admin", 9, |row, _| row.admin_level()),
    F::headed("Fairshare|Shares", "Share", 9, |row, _| V::word(&row.shares)),
    F::headed("QOS|QOSLevel", "QOS", 20, |row, _| joined(&row.allowed_qos)),
    F::headed("DefaultQOS|DefQOS", "Def QOS", 9, |row, _| V::word(&row.default_qos)),
    F::sized("Name", 10, |row, _| V::word(&row.name)),
    F::sized("Type", 8, |row, _| V::word(row.kind)),
    F::sized("Priority", 10, |row, _| row.of_qos(|qos| V::number(qos.priority))),
    F::sized("GraceTime", 10, |row, _| row.of_qos(|qos| V::Seconds(qos.grace_time.into()))),
    F::sized("Preempt", 10, |row, _| row.of_qos(|qos| joined(&qos.preempt))),
    F::sized("PreemptMode", 11, |row, _| row.of_qos(|qos| V::word(qos.preempt_mode.map_or("cluster", |mode| mode.name())))),
    F::sized("Flags", 40, |row, _| row.of_qos(|qos| V::word(if qos.denies_on_limit { "DenyOnLimit" } else { "" }))),
    F::sized("UsageFactor", 11, |row, _| row.of_qos(|qos| V::word(format!("{:.6}", f64::from(qos.usage_factor) / 1000.0)))),
];

#[rustfmt::skip]
const LIMITS: &[F] = &[
    F::sized("GrpJobs", 7, |row, _| row.limit(Group, Running)),
    F::headed("GrpSubmitJobs", "GrpSubmit", 9, |row, _| row.limit(Group, Submitted)),
    F::sized("GrpWall", 11, |row, _| row.limit(Group, Wall)),
    F::sized("GrpTRES", 13, |row, _| V::word(tres_list(&row.limits, Group, Held))),
    F::sized("GrpCPUs", 8, |row, _| row.limit(Group, Held(Cpus))),
    F::headed("GrpMemory", "GrpMem", 7, |row, _| row.limit(Group, Held(Megabytes))),
    F::sized("GrpNodes", 8, |row, _| row.limit(Group, Held(Nodes))),
    F::sized("GrpTRESMins", 13, |row, _| V::word(tres_list(&row.limits, Group, Spent))),
    F::sized("GrpCPUMins", 11, |row, _| row.limit(Group, Spent(Cpus))),
    F::headed("MaxWall|MaxWallDurationPerJob", "MaxWall", 11, |row, _| row.limit(Job, Wall)),
    F::headed("MaxTRES|MaxTRESPerJob", "MaxTRES", 13, |row, _| V::word(tres_list(&row.limits, Job, Held))),
    F::headed("MaxCPUs|MaxCPUsPerJob", "MaxCPUs", 8, |row, _| row.limit(Job, Held(Cpus))),
    F::headed("MaxNodes|MaxNodesPerJob", "MaxNodes", 8, |row, _| row.limit(Job, Held(Nodes))),
    F::sized("MaxJobs", 7, |row, _| row.limit(User, Running)),
    F::headed("MaxSubmitJobs", "MaxSubmit", 9, |row, _| row.limit(User, Submitted)),
    F::headed("MaxJobsPerUser", "MaxJobsPU", 9, |row, _| row.limit(User, Running)),
    F::headed("MaxSubmitJobsPerUser|MaxSubmitJobsPU", "MaxSubmitPU", 11, |row, _| row.limit(User, Submitted)),
    F::headed("MaxTRESPerUser", "MaxTRESPU", 13, |row, _| V::word(tres_list(&row.limits, User, Held))),
    F::headed("MaxCPUsPerUser", "MaxCPUsPU", 9, |row, _| row.limit(User, Held(Cpus))),
    F::headed("MaxNodesPerUser", "MaxNodesPU", 10, |row, _| row.limit(User, Held(Nodes))),
    F::headed("MaxJobsPerAccount", "MaxJobsPA", 9, |row, _| row.limit(Account, Running)),
    F::headed("MaxSubmitJobsPerAccount|MaxSubmitJobsPA", "MaxSubmitPA", 11, |row, _| row.limit(Account, Submitted)),
    F::headed("MaxTRESPerAccount", "MaxTRESPA", 13, |row, _| V::word(tres_list(&row.limits, Account, Held))),
];

/// Slurm has these, and scripts count its columns.
const NEVER_SET: &[F] = &[
    F::sized("Partition", 10, |_, _| V::BLANK),
    F::sized("WCKey", 10, |_, _| V::BLANK),
    F::sized("GrpTRESRunMins", 13, |_, _| V::BLANK),
    F::sized("MaxTRESPerNode", 14, |_, _| V::BLANK),
    F::sized("MaxTRESMins", 13, |_, _| V::BLANK),
    F::sized("MaxCPUMins", 11, |_, _| V::BLANK),
    F::sized("MinTRES", 13, |_, _| V::BLANK),
    F::sized("PreemptExemptTime", 19, |_, _| V::BLANK),
    F::headed("UsageThreshold", "UsageThres", 10, |_, _| V::BLANK),
];
