//! Why each of Slurm's other settings is left, and what to do instead.
//!
//! A rule's keys are separated by spaces. `Key=VALUE` fits only that value, and `*` at either end
//! of a key stands for any letters. The first rule that fits is taken.

use crate::Weight::{self, Matters, Needless};
use crate::setting::Setting;

type Rule = (Weight, &'static str, &'static str);

pub const STANDBY: &str =
    "a standby needs a PostgreSQL `store`, and a file with its own `controller`";
const SAME: &str = "Drover behaves so already";
const UNKNOWN: &str = "Drover has no such setting";
const WHOLE_JOBS: &str = "only a whole job's size can be limited, by MaxTRES on a QOS";
const SACCTMGR_PREEMPT: &str = "it counts here only with preempt/partition_prio; \
     for QOS, set Preempt, PreemptMode and GraceTime with sacctmgr";

#[rustfmt::skip]
const CLUSTER: &[Rule] = &[
    (Needless, "PreemptType=preempt/none PreemptMode=OFF SwitchType=switch/none JobCompType=jobcomp/none \
      TopologyPlugin=topology/none TopologyPlugin=topology/default TopologyPlugin=topology/flat InactiveLimit=0 \
      WaitTime=0 OverTimeLimit=0 KillOnBadExit=0 JobRequeue=1 JobFileAppend=0 DisableRootJobs=NO UsePAM=0 \
      GresTypes=gpu SlurmUser=root SlurmdUser=root FirstJobId=1 VSizeFactor=0 CompleteWait=0 \
      PropagateResourceLimits=ALL PriorityUsageResetPeriod=NONE PriorityWeightAssoc=0 AccountingStorageEnforce=0 \
      MaxMemPerCPU=0 MaxMemPerNode=0 AcctGatherEnergyType=acct_gather_energy/none TmpFS=/tmp ReturnToService=2", SAME),
    (Needless, "SelectType=select/cons_tres SelectType=select/cons_res SelectType=cons_tres SelectType=cons_res \
      SelectTypeParameters=CR_Core_Memory", "cores, memory and GPUs are always shared out"),
    (Matters, "SelectType SelectTypeParameters", "cores, memory and GPUs are always shared out, so a job that wants whole nodes says --exclusive"),
    (Matters, "SlurmctldHost BackupController BackupAddr", STANDBY),
    (Needless, "ControlMachine ControlAddr", "the controller's address comes from another key"),
    (Matters, "SlurmUser", "the daemons run as root; list other users who manage the cluster in `administrators`"),
    (Matters, "AuthAlt*", "the REST API has tokens of its own, from `scontrol token`"),
    (Needless, "Auth* CredType CryptoType JobCredential* TLS* Certmgr* Certgen* HashPlugin", "hosts get certificates from `drover join`, and there is no munge"),
    (Needless, "SlurmctldPort SlurmdPort SrunPortRange", "Drover has its own ports, 7407 and 7408, and so can run beside Slurm"),
    (Needless, "StateSaveLocation SlurmdSpoolDir", "Drover keeps its own state, in state_dir; Slurm's queue is not imported"),
    (Needless, "*PidFile *LogFile *Debug DebugFlags LogTimeFormat SlurmSchedLogLevel", "the daemons run in the foreground and log to stderr"),
    (Matters, "AccountingStorageEnforce", "accounts and limits bind once they are added with sacctmgr; Slurm's database is not imported"),
    (Needless, "AccountingStorage* AccountingStore* DefaultStorage* MaxDBDMsgs TrackWCKey", "the controller keeps the history itself, with no slurmdbd"),
    (Matters, "JobComp*", "read finished jobs with `sacct --json`, or follow `drover events --json`"),
    (Needless, "JobAcctGather*", "each step's use is counted in full"),
    (Matters, "AcctGatherInterconnectType AcctGatherInfinibandType", "choose the sources of traffic counts under [traffic]"),
    (Matters, "AcctGather* ExtSensors*", "energy, file systems and profiles are not measured"),
    (Matters, "TaskPlugin=task/none TaskPlugin=none TaskPlugin=task/affinity TaskPlugin=affinity",
     "jobs are confined to their CPUs, memory and GPUs, so one that uses more memory than it asked for is ended"),
    (Needless, "ProctrackType TaskPlugin TaskPluginParam LaunchType ConstrainCores=yes ConstrainRAMSpace=yes \
      ConstrainDevices=yes ConstrainSwapSpace=yes AllowedRAMSpace=100 AllowedSwapSpace=0 Cgroup* TaskAffinity \
      AllowedDevicesFile IgnoreSystemd* EnableControllers", "jobs are confined to their CPUs, memory and GPUs wherever the agent has a cgroup"),
    (Matters, "Constrain* Allowed* *RAMPercent *SwapPercent *KmemPercent MinRAMSpace MinKmemSpace MemorySwappiness \
      MemLimitEnforce VSizeFactor", "confinement is not tunable: a job gets the CPUs, memory and GPUs that it asked for"),
    (Needless, "MpiDefault MpiParams", "srun always serves PMI-1, PMI-2 and PMIx"),
    (Needless, "AutoDetect", "agents find NVIDIA's and AMD's GPUs by themselves"),
    (Matters, "GresTypes", "GPUs are the only generic resource; use a feature or a licence for the others"),
    (Matters, "Prolog Epilog", "Drover runs one script, by its full path; write one that calls the others"),
    (Matters, "TaskProlog TaskEpilog SrunProlog SrunEpilog", "a job gives these itself, as options of srun"),
    (Matters, "PrologSlurmctld EpilogSlurmctld", "scripts run only on nodes; on the controller, follow `drover events --json`"),
    (Matters, "PrologTimeout EpilogTimeout", "both scripts have one limit; set script_timeout to the longer"),
    (Matters, "PrologFlags", "a prolog runs before a job's first step on each node; there is no extern step or X11 forwarding"),
    (Matters, "HealthCheckNodeState", "the check runs on every node, whatever its state"),
    (Matters, "PreemptType PreemptMode", SACCTMGR_PREEMPT),
    (Matters, "PreemptExemptTime", "give partitions a grace_time"),
    (Matters, "Priority* FairShareDampeningFactor", "priority is age, fair share, size, partition and QOS, with no further tuning"),
    (Matters, "SchedulerType", "the policies are backfill, easy and fcfs, under [scheduling]"),
    (Matters, "DefMemPerNode DefMemPerGPU DefCpuPerGPU", "the only default is default_memory_per_cpu"),
    (Matters, "MaxJobCount MaxArraySize", "set GrpSubmitJobs or MaxSubmitJobs on an account, with sacctmgr"),
    (Matters, "MaxMemPerCPU MaxMemPerNode MaxTasksPerNode", WHOLE_JOBS),
    (Matters, "JobSubmitPlugins CliFilterPlugins PlugStackConfig", "plugins are not loaded; use partitions' and QOS limits, and SBATCH_ variables for defaults"),
    (Matters, "PrivateData", "every user can list every job"),
    (Matters, "Suspend* Resume* Power* RebootProgram CpuFreq*", "nodes' power and frequencies are not managed"),
    (Matters, "ReturnToService", "a node that was lost rejoins by itself; one that was drained waits for State=resume"),
    (Matters, "TopologyPlugin TopologyParam", "the only topology is a tree of [[switch]] tables"),
    (Matters, "KillOnBadExit", "set SLURM_KILL_BAD_EXIT in users' environment"),
    (Matters, "JobRequeue", "set SBATCH_NO_REQUEUE in users' environment"),
    (Matters, "Propagate*", "a job says which limits it keeps, with --propagate"),
    (Matters, "FirstJobId MaxJobId", "job ids start at 1"),
    (Matters, "UsePAM", "jobs do not pass through PAM"),
    (Matters, "EnforcePartLimits", "a job that no partition or node could ever hold is refused when it is submitted"),
    (Needless, "*Timeout TreeWidth RoutePlugin EpilogMsgTime CommunicationParameters GroupUpdate* CacheGroups FastSchedule \
      PluginDir SlurmdUser SlurmctldParameters SlurmdParameters MaxNodeCount SchedulerPort", "it tunes Slurm's own daemons"),
];

#[rustfmt::skip]
const NODE: &[Rule] = &[
    (Needless, "CPUs Procs Boards Sockets SocketsPerBoard CoresPerSocket ThreadsPerCore RealMemory TmpDisk \
      State=UNKNOWN State=IDLE AutoDetect",
     "each agent reports its own node; to offer less, set agent_cpus or agent_memory in that node's file"),
    (Needless, "NodeAddr BcastAddr Port", "each agent tells the controller where it is"),
    (Matters, "NodeHostname", "a node takes its host's name, unless it joins with `drover join --name`"),
    (Matters, "State=FUTURE", "a node takes jobs as soon as it has joined"),
    (Matters, "State=CLOUD", "nodes are not started on demand"),
    (Matters, "State Reason", "once the node has joined, set it with `scontrol update NodeName=`"),
    (Matters, "CoreSpecCount CpuSpecList MemSpecLimit", "keep some back with agent_cpus or agent_memory in that node's file"),
    (Needless, "Features Feature Weight Gres", "no node takes this default"),
];

#[rustfmt::skip]
const GRES: &[Rule] = &[
    (Needless, "Links Flags AutoDetect", "agents ask the GPUs' driver, and links play no part in the choice"),
    (Matters, "CPUs", "it may count cores or threads, so the driver's list is used; or write gpu_cpus"),
    (Matters, "NodeName Name Type Count File Files MultipleFiles Cores",
     "no node that it serves has GPUs in its Gres, so none is offered"),
];

#[rustfmt::skip]
const PARTITION: &[Rule] = &[
    (Needless, "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL AllocNodes=ALL Hidden=NO RootOnly=NO DisableRootJobs=NO \
      ExclusiveUser=NO LLN=NO ReqResv=NO OverSubscribe=NO Shared=NO MinNodes=0 MinNodes=1 PreemptMode=OFF GraceTime=0 \
      MaxCPUsPerNode=UNLIMITED MaxMemPerNode=UNLIMITED MaxMemPerCPU=UNLIMITED MaxMemPerNode=0 MaxMemPerCPU=0 \
      OverTimeLimit=0 OverTimeLimit=NONE", SAME),
    (Matters, "AllowGroups AllowAccounts DenyAccounts AllowQos DenyQos AllocNodes RootOnly DisableRootJobs ReqResv",
     "the partition is open to every user; keep its nodes for some with `scontrol create reservation`"),
    (Matters, "OverSubscribe=EXCLUSIVE Shared=EXCLUSIVE ExclusiveUser ExclusiveTopo", "jobs share nodes unless they say --exclusive or --exclusive=user"),
    (Matters, "OverSubscribe Shared", "jobs never share CPUs"),
    (Matters, "PreemptMode GraceTime", SACCTMGR_PREEMPT),
    (Matters, "DefMemPerNode DefMemPerGPU DefCpuPerGPU", "the only default is default_memory_per_cpu"),
    (Matters, "MaxCPUsPer* MaxMemPer*", WHOLE_JOBS),
    (Matters, "TRESBillingWeights", "fair share counts CPU time"),
    (Matters, "Hidden", "sinfo shows every partition"),
    (Needless, "Nodes Default State MaxTime DefaultTime MaxNodes DefMemPerCPU QOS Priority*", "no partition takes this value"),
];

#[rustfmt::skip]
const OTHERS: &[(&str, &[Rule])] = &[
    ("DownNodes", &[(Matters, "*", "once the nodes have joined, drain them with `scontrol update NodeName=`")]),
    ("FrontendName", &[(Matters, "*", "there are no front-end nodes; a login node joins with `drover token --role login`")]),
    ("BlockName", &[(Matters, "*", "the only topology is a tree of [[switch]] tables")]),
    ("SwitchName", &[(Needless, "LinkSpeed", "links' speeds play no part in placement")]),
];

/// `kind` is that of the setting's line.
pub fn find(kind: Option<&str>, setting: &Setting) -> (Weight, &'static str) {
    let rules = match kind {
        None => CLUSTER,
        Some("Name") => GRES,
        Some("NodeName") => NODE,
        Some("PartitionName") => PARTITION,
        Some(kind) => OTHERS.iter().find(|other| other.0 == kind).map_or(&[][..], |other| other.1),
    };
    let key = setting.key.to_ascii_lowercase();
    let fits = |pattern: &str| match pattern.to_ascii_lowercase().split_once('*') {
        Some((start, end)) => key.starts_with(start) && key.ends_with(end),
        None => match pattern.split_once('=') {
            Some((name, value)) => setting.is(name) && setting.says(value),
            None => setting.is(pattern),
        },
    };
    let rule = rules.iter().find(|(_, keys, _)| keys.split_whitespace().any(fits));
    rule.map_or((Matters, UNKNOWN), |&(weight, _, reason)| (weight, reason))
}
