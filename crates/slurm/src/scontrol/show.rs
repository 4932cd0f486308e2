//! `scontrol show`: records as `Key=value` words.

use std::collections::HashSet;
use std::io::Write;
use std::rc::Rc;

use drover_model::{Bytes, Job, JobFilter, NodeName, NodeShare, Partition, hostlist};

use super::{Session, assignment, config, hosts, keyword, usage};
use crate::failure::Failure;
use crate::options::Value;
use crate::output::{self, Context, Stdout, Table, Template, json};
use crate::records::gres;
use crate::records::job::JOBS;
use crate::records::node::{Group, NODES};
use crate::records::partition::{self, PARTITIONS};
use crate::records::step::{JobStep, STEPS};
use crate::selection::Selection;

type Entity = fn(&Session, &mut Stdout, &[Bytes]) -> Result<(), Failure>;

#[rustfmt::skip]
const ENTITIES: &[(&str, usize, Entity)] = &[
    ("jobs", 1, jobs),
    ("jobid", 1, jobs),
    ("steps", 1, steps),
    ("stepid", 1, steps),
    ("nodes", 1, nodes),
    ("nodename", 1, nodes),
    ("partitions", 1, partitions),
    ("partitionname", 1, partitions),
    ("configuration", 1, |session, out, _| config::show(session, out)),
    ("hostnames", 5, |_, out, lists| hosts::expand(out, lists)),
    ("hostlist", 5, |_, out, lists| hosts::compress(out, lists, false)),
    ("hostlistsorted", 9, |_, out, lists| hosts::compress(out, lists, true)),
    ("aliases", 2, aliases),
    ("reservations", 1, super::show_reserved::reservations),
    ("reservationname", 1, super::show_reserved::reservations),
    ("licenses", 1, super::show_reserved::licences),
    ("topology", 1, super::topology::show),
];

pub fn run(session: &mut Session, out: &mut Stdout, words: &[Bytes]) -> Result<(), Failure> {
    let [first, rest @ ..] = words else {
        return Err(usage("show job|step|node|partition|config [ID]"));
    };
    let (name, id) = assignment(first);
    let entity = keyword(name, ENTITIES).ok_or_else(|| {
        Failure::new(format!(
            "invalid entity:{first} for keyword:show; `scontrol --help` lists what can be shown"
        ))
    })?;
    entity(
        session,
        out,
        &id.map(Value::bytes).into_iter().chain(rest.iter().cloned()).collect::<Vec<_>>(),
    )
}

const JOB_START: &str = "JobId={JobID}";
const ARRAY: &str = "?+ArrayJobId={ArrayJobID} ArrayTaskId={ArrayTaskID}
?+ArrayTaskThrottle={ArrayTaskThrottle}";
const JOB_STATE: &str = "+JobName={Name}
UserId={UserName}({UserID}) GroupId={GroupName}({GroupID}) MCS_label=N/A
Priority={PriorityLong} Nice={Nice} Account={Account} QOS={QOS}
?+WCKey={WCKey}
JobState={State} Reason={Reason} Dependency={Dependency}
Requeue={Requeue} Restarts={RestartCnt} BatchFlag={BatchFlag} Reboot=0 ExitCode={exit_code}";
const JOB_DETAILS: &str = "DerivedExitCode={DerivedEC}";
const JOB_RESOURCES: &str = "RunTime={TimeUsed} TimeLimit={TimeLimit} TimeMin={MinTime:N/A}
SubmitTime={SubmitTime} EligibleTime={EligibleTime:Unknown}
AccrueTime={AccrueTime:Unknown}
StartTime={StartTime:Unknown} EndTime={EndTime:Unknown} Deadline={Deadline}
SuspendTime={SuspendTime} SecsPreSuspend={SecsPreSuspend} LastSchedEval={LastSchedEval} Scheduler=Main
Partition={Partition} AllocNode:Sid={AllocNodes}:{AllocSID}
ReqNodeList={ReqNodes:(null)} ExcNodeList={ExcNodes:(null)}
NodeList={NodeList}
?SchedNodeList={SchedNodes}
?BatchHost={BatchHost}
NumNodes={NodeRange} NumCPUs={NumCPUs} NumTasks={NumTasks} CPUs/Task={cpus-per-task} ReqB:S:C:T=0:0:{Cores}:{Threads}
ReqTRES={ReqTRES}
AllocTRES={AllocTRES}
Socks/Node={Sockets} NtasksPerN:B:S:C={NTPerNode}:0:{NTPerSocket:*}:{NTPerCore:*} CoreSpec=*";
const JOB_END: &str = "MinCPUsNode={MinCpus}
?+MinMemoryCPU={MinMemoryCPU}
?+MinMemoryNode={MinMemoryNode}
+MinTmpDiskNode={MinTmpDisk}
Features={Feature} DelayBoot={DelayBoot}
?Prefer={Prefer}
?Reservation={Reservation}
OverSubscribe={OverSubscribe} Contiguous={Contiguous} Licenses={Licenses} Network={Network}
?+NetworkKey={NetworkKey}
Command={Command}
WorkDir={WorkDir}
?AdminComment={admin_comment}
?Comment={Comment}
?Switches={ReqSwitch}@{Wait4Switch}
?StdErr={STDERR}
?StdIn={STDIN}
?StdOut={STDOUT}
?CpusPerTres={cpus-per-tres}
?MemPerTres={mem-per-tres}
?TresBind={tres-bind}
?TresPerJob={tres-per-job}
?TresPerNode={tres-per-node}
?TresPerSocket={tres-per-socket}
?TresPerTask={tres-per-task}
?MailUser={MailUser} MailType={MailType}";

const STEP: &str = "StepId={StepID} UserId={UserID} StartTime={StartTime} TimeLimit={TimeLimit}
State={State} Partition={Partition} NodeList={Nodes}
Nodes={NumNodes} CPUs={NumCPUs} Tasks={NumTasks} Name={Name} Network={Network}
TRES={tres-alloc}
ResvPorts={ResvPorts}
CPUFreqReq=Default Dist={Dist}
SrunHost:Pid={SrunHost}:0
?TresBind={tres-bind}
?TresPerStep={tres-per-step}
?TresPerNode={tres-per-node}
?TresPerTask={tres-per-task}";

const NODE: &str = "NodeName={NodeList} Arch={Arch} CoresPerSocket={Cores}
CPUAlloc={CPUAlloc} CPUEfctv={CPUEfctv} CPUTot={CPUs} CPULoad={CPUsLoad}
AvailableFeatures={Features}
ActiveFeatures={features_act}
Gres={Gres}
?GresUsed={GresUsed}
NodeAddr={NodeAddr} NodeHostName={NodeHost} Version={Version}
OS={OS}
RealMemory={Memory} AllocMem={AllocMem} FreeMem={FreeMem} Sockets={Sockets} Boards={Boards}
State={State} ThreadsPerCore={Threads} TmpDisk={Disk} Weight={Weight} Owner=N/A MCS_label=N/A
?NUMA={NUMA}
?Partitions={Partitions}
BootTime={BootTime} SlurmdStartTime={SlurmdStartTime}
LastBusyTime={LastBusyTime} ResumeAfterTime=None
CfgTRES={CfgTRES}
AllocTRES={AllocTRES}
CurrentWatts=0 AveWatts=0
?Reason={Reason} [{User}@{TimeStamp}]
?Comment={Comment}
?ReservationName={Reservation}";

const PARTITION: &str = "PartitionName={PartitionName}
AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL
AllocNodes=ALL Default={Default} QoS={QOS}
DefaultTime={DefaultLimit} DisableRootJobs=NO ExclusiveUser=NO ExclusiveTopo=NO GraceTime={GraceTime} Hidden=NO
MaxNodes={MaxNodes} MaxTime={Time:UNLIMITED} MinNodes={MinNodes} LLN=NO MaxCPUsPerNode={MaxCPUsPerNode} MaxCPUsPerSocket=UNLIMITED
Nodes={Nodes:(null)}
PriorityJobFactor={PriorityJobFactor} PriorityTier={PriorityTier} RootOnly=NO ReqResv=NO OverSubscribe={OverSubscribe}
OverTimeLimit=NONE PreemptMode={PreemptMode}
State={State} TotalCPUs={TotalCPUs} TotalNodes={TotalNodes} SelectTypeParameters=NONE
JobDefaults=(null)
{DefaultMemory} MaxMemPerNode=UNLIMITED
TRES={TRES}";

const UNKNOWN_JOB: &str = "slurm_load_jobs error: Invalid job id specified";

fn select(ids: &[Bytes]) -> Result<Selection, Failure> {
    let mut selection = Selection::default();
    for id in ids {
        selection.add_targets(Value(id)).map_err(|_| output::bare_failure(UNKNOWN_JOB))?;
    }
    Ok(selection)
}

fn jobs(session: &Session, out: &mut Stdout, ids: &[Bytes]) -> Result<(), Failure> {
    let selection = select(ids)?;
    let mut entries = selection.list(session.client()?, None, false)?;
    session.client()?.add_estimates(entries.iter_mut().map(|entry| &mut entry.job))?;
    if entries.is_empty() && !ids.is_empty() {
        return Err(output::bare_failure(UNKNOWN_JOB));
    }
    let mut context = session.context()?;
    context.single_tasks = selection.names_tasks();
    if session.json {
        let objects = entries.iter().map(|entry| json::record(&entry.job, &JOBS, &context));
        return Ok(json::write_document(out, "jobs", objects, &context)?);
    } else if entries.is_empty() {
        return session.inform(out, "No jobs in the system");
    }
    let details = if session.details { JOB_DETAILS } else { "" };
    let start =
        [JOB_START, ARRAY, JOB_STATE, details, JOB_RESOURCES].into_iter().flat_map(str::lines);
    let start = Template::new(start, &JOBS, session.one_line)?;
    let end = Template::new(JOB_END.lines(), &JOBS, session.one_line)?;
    for job in entries.iter().map(|entry| &entry.job) {
        let mut lines = start.lines(job, &context);
        if session.details {
            lines.extend(shares(job, &context));
        }
        lines.extend(end.lines(job, &context));
        start.write_lines(out, &lines)?;
    }
    Ok(())
}

/// One line for each run of nodes on which the job has the same CPUs, memory and GPUs.
fn shares(job: &Job, context: &Context) -> Vec<String> {
    let alike = |left: &NodeShare, right: &NodeShare| {
        left.cpus == right.cpus && left.memory_mb == right.memory_mb && left.gpus == right.gpus
    };
    let line = |shares: &[NodeShare]| {
        let nodes = hostlist::compress(shares.iter().map(|share| &share.node));
        format!(
            "  Nodes={nodes} CPU_IDs={} Mem={} GRES={}",
            shares[0].cpus.ranges(),
            shares[0].memory_mb,
            gres::held(&shares[0])
        )
    };
    let heading =
        job.run().map(|_| format!("JOB_GRES={}", gres::held_in_all(job).to_text(context)));
    heading.into_iter().chain(job.allocation().chunk_by(alike).map(line)).collect()
}

fn steps(session: &Session, out: &mut Stdout, ids: &[Bytes]) -> Result<(), Failure> {
    let (selection, client) = (select(ids)?, session.client()?);
    let named = selection.row_test();
    let steps = selection.list(client, None, true)?.into_iter().flat_map(JobStep::all_of);
    let steps: Vec<JobStep> = steps.filter(|row| named(&row.job, Some(&row.step))).collect();
    match (ids, selection.targets.first()) {
        _ if !steps.is_empty() || session.json => {
            write(session, out, "steps", &STEPS, STEP, &steps, &session.context()?)
        }
        ([id, ..], Some(target)) if !client.jobs(JobFilter::job(target.job.id))?.is_empty() => {
            Err(Failure::new(format!("Job step {id} not found")))
        }
        ([_, ..], _) => {
            Err(output::bare_failure("slurm_get_job_steps error: Invalid job id specified"))
        }
        ([], _) => session.inform(out, "No job steps in the system"),
    }
}

fn nodes(session: &Session, out: &mut Stdout, lists: &[Bytes]) -> Result<(), Failure> {
    let mut nodes = session.client()?.cluster()?.nodes;
    let mut names: Vec<NodeName> = Vec::new();
    for list in lists {
        names.extend(Value(list).hosts().map_err(Failure::new)?);
    }
    let position = |name: &NodeName| nodes.binary_search_by(|status| status.node.name.cmp(name));
    let missing = names.iter().find(|name| position(name).is_err()).cloned();
    if !lists.is_empty() {
        let mut seen = HashSet::new();
        let found =
            names.iter().filter_map(|name| position(name).ok()).filter(|&at| seen.insert(at));
        nodes = found.map(|at| nodes[at].clone()).collect();
    }
    // A node's own fields say nothing of a partition.
    let partition = Rc::new(Partition::named(""));
    let alone =
        |node| Group { partition: Rc::clone(&partition), position: 0, nodes: vec![Rc::new(node)] };
    let groups: Vec<Group> = nodes.into_iter().map(alone).collect();
    write(session, out, "nodes", &NODES, NODE, &groups, &session.context()?)?;
    missing.map_or(Ok(()), |name| not_found(session, out, format!("Node {name} not found")))
}

fn partitions(session: &Session, out: &mut Stdout, names: &[Bytes]) -> Result<(), Failure> {
    let mut groups = partition::groups(&session.client()?.cluster()?);
    let is = |group: &Group, name: &Bytes| group.partition.name.as_bytes() == &name[..];
    groups.retain(|group| names.is_empty() || names.iter().any(|name| is(group, name)));
    write(session, out, "partitions", &PARTITIONS, PARTITION, &groups, &session.context()?)?;
    let missing = names.iter().find(|name| !groups.iter().any(|group| is(group, name)));
    missing.map_or(Ok(()), |name| not_found(session, out, format!("Partition {name} not found")))
}

/// Slurm says this on stdout, where scripts look for it.
pub fn not_found(session: &Session, out: &mut Stdout, message: String) -> Result<(), Failure> {
    if session.json {
        return Err(Failure::new(message));
    }
    session.inform(out, drover_model::Escaped(message.as_bytes()))?;
    Err(Failure::silent(1))
}

/// The nodes that run on a machine.
fn aliases(session: &Session, out: &mut Stdout, hosts: &[Bytes]) -> Result<(), Failure> {
    let host = hosts.first().map_or_else(crate::selection::this_host, Bytes::to_string);
    let nodes = session.client()?.cluster()?.nodes;
    let names: Vec<&str> = nodes
        .iter()
        .filter(|status| status.node.facts.host == host)
        .map(|status| &*status.node.name)
        .collect();
    Ok(writeln!(out, "{}", names.join(" "))?)
}

pub fn write<R>(
    session: &Session,
    out: &mut Stdout,
    name: &str,
    table: &Table<R>,
    template: &'static str,
    records: &[R],
    context: &Context,
) -> Result<(), Failure> {
    if session.json {
        let objects = records.iter().map(|record| json::record(record, table, context));
        return Ok(json::write_document(out, name, objects, context)?);
    }
    let template = Template::new(template.lines(), table, session.one_line)?;
    Ok(records.iter().try_for_each(|record| template.write(out, record, context))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_template_names_only_fields_that_exist() {
        let job = [JOB_START, ARRAY, JOB_STATE, JOB_DETAILS, JOB_RESOURCES, JOB_END];
        assert_eq!(Template::new(job.into_iter().flat_map(str::lines), &JOBS, false).err(), None);
        assert_eq!(Template::new(STEP.lines(), &STEPS, false).err(), None);
        assert_eq!(Template::new(NODE.lines(), &NODES, false).err(), None);
        assert_eq!(Template::new(PARTITION.lines(), &PARTITIONS, false).err(), None);
    }
}
