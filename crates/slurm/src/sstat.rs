//! `sstat`: what running steps have used so far.

use std::ffi::OsString;
use std::rc::Rc;

use drover_client::Client;
use drover_model::{JobFilter, Step, StepId};

use crate::failure::Failure;
use crate::options::{Grammar, Opt, Section, Value};
use crate::records::account::{Account, SSTAT};
use crate::report_style::ReportStyle;
use crate::selection::{Selection, Target};
use crate::{output, report, sampling};

const DEFAULT_FORMAT: &str = "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,\
    MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,\
    NTasks,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,\
    MaxDiskReadNode,MaxDiskReadTask,AveDiskRead%12,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,\
    AveDiskWrite%12,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,\
    TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutAve,TRESUsageOutMax,\
    TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,TRESUsageOutMinTask,\
    TRESUsageOutTot";

#[derive(Default)]
pub(crate) struct Settings {
    selection: Selection,
    style: ReportStyle,
    all_steps: bool,
    verbose: bool,
}

type O = Opt<Settings>;

pub(crate) const GRAMMAR: Grammar<Settings> = Grammar::new(
    "[OPTIONS] --jobs=JOB[.STEP],...",
    "Reports what running steps have used so far. With no step named, it shows a job's first.",
    &[Section { title: "Options", options: OPTIONS }],
);

#[rustfmt::skip]
const OPTIONS: &[O] = &[
    O::value("-j --jobs", "IDS", "these jobs or steps", |s, v| s.selection.add_targets(v)),
    O::flag("-a --allsteps", "every running step of the jobs", |s| s.all_steps = true),
    O::value("-o --format --fields", "FIELDS", "columns: NAME[%[-]WIDTH],...", |s, v| s.style.add_fields(v)),
    O::flag("-e --helpformat", "list the fields", |s| s.style.list_fields = true),
    O::flag("-i --pidformat", "list each step's processes", |s| s.style.fields.push("JobID,Nodelist,Pids".into())),
    O::flag("-n --noheader", "leave out the heading", |s| s.style.no_heading = true),
    O::flag("-p --parsable", "end each field with |", |s| s.style.delimiter_at_end = Some(true)),
    O::flag("-P --parsable2", "put | between fields", |s| s.style.delimiter_at_end = Some(false)),
    O::flag("--noconvert", "give sizes in bytes", |s| s.style.keep_units()),
    O::flag("-v --verbose", "say which jobs are asked about", |s| s.verbose = true),
];

pub fn main(arguments: Vec<OsString>) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    for operand in GRAMMAR.read(&mut settings, arguments)? {
        settings.selection.add_targets(Value(&operand)).map_err(Failure::new)?;
    }
    let Some(layout) = settings.style.report(DEFAULT_FORMAT, &SSTAT)? else { return Ok(0) };
    if settings.selection.targets.is_empty() {
        return Err(Failure::new("You didn't give me any jobs to stat; name them with --jobs"));
    }
    let (client, context) = (Client::discover()?, settings.style.context());
    output::with_stdout(|out| {
        if !settings.style.no_heading {
            layout.write_heading(out, &context)?;
        }
        for target in &settings.selection.targets {
            if settings.verbose {
                report::note(format_args!("requesting info for job {}", target.job));
            }
            let rows = rows(&client, target, settings.all_steps)?;
            // As in Slurm the status stays 0: pollers ask about jobs that may just have ended.
            match target.step {
                _ if !rows.is_empty() => {}
                Some(step) => {
                    report::error(format_args!("StepId={}.{step} not found running.", target.job))
                }
                None => report::error(format_args!("No steps running for job {}", target.job)),
            }
            rows.iter().try_for_each(|row| layout.write_row(out, row, &context))?;
        }
        Ok(0)
    })
}

fn rows(client: &Client, target: &Target, all_steps: bool) -> Result<Vec<Account>, Failure> {
    let mut entries = client.list(JobFilter::job(target.job.clone()), None, true)?;
    for entry in &mut entries {
        let id = |step: &Step| step.key.step;
        let first = entry.steps.iter().map(id).find(|&step| step != StepId::Batch);
        let wanted = target.step.or(first.filter(|_| !all_steps));
        entry.steps.retain(|step| wanted.is_none_or(|wanted| wanted == id(step)));
    }
    entries.retain(|entry| !entry.steps.is_empty());
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let mut usage = sampling::usage_by_step(client, target.job.clone())?;
    let mut rows = Vec::new();
    for entry in entries {
        let job = Rc::new(entry.job);
        for step in entry.steps {
            let used = usage.remove(&step.key).unwrap_or_default();
            rows.push(Account::of_step(&job, step, used));
        }
    }
    Ok(rows)
}
