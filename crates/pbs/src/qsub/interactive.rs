//! `qsub -I`: a job whose one step is a shell on its first node.

use std::io::{self, Write};

use drover_client::{Client, Error};
use drover_model::{
    BindTarget, CpuBind, GpuBind, GpuRequest, GpuTarget, NodeCount, Resources, StepSpec,
};
use drover_slurm::report;
use drover_slurm::shared::{Shell, Stopped};
use drover_wire::call::{Reply, Submission};

use crate::Failure;
use crate::failure::in_pbs_terms;

pub fn run(client: &Client, mut submission: Submission) -> Result<u8, Failure> {
    let shell = Shell::prepare()?;
    let spec = &submission.spec;
    let unbound = GpuBind { to: Some(GpuTarget::Nothing), verbose: false };
    // Like a script, it has all of the job's share of the node and keeps none from other steps.
    submission.step = Some(StepSpec {
        name: "interactive".into(),
        resources: Resources {
            nodes: Some(NodeCount::exactly(1)),
            tasks: Some(1),
            gpus: GpuRequest {
                bind: spec.resources.gpus.wants_any().then_some(unbound),
                ..GpuRequest::default()
            },
            ..Resources::default()
        },
        relative: Some(0),
        overlap: true,
        work_dir: spec.work_dir.clone(),
        stdio: shell.stdio(),
        cpu_bind: Some(CpuBind { to: Some(BindTarget::Nothing), verbose: false }),
        submit_line: spec.submit_line.clone(),
        submit_host: spec.submit_host.clone(),
        ..StepSpec::default()
    });
    let mut waiting = shell.submit(client, submission)?;
    let (mut id, mut job, mut step) = (String::new(), None, None);
    let (job, step) = loop {
        match waiting.next_reply() {
            Ok(Reply::Submitted { job, cluster, notices }) => {
                notices.iter().map(in_pbs_terms).for_each(report::warning);
                id = drover_model::pbs_id(job, drover_model::PbsPart::Job, &cluster);
                writeln!(io::stdout(), "qsub: waiting for job {id} to start")?;
            }
            Ok(Reply::Job(changed)) if changed.is_finished() && step.is_none() => {
                let number = changed.id;
                return Err(Failure::new(format!(
                    "job {id} apparently deleted; `drover why {number}` tells the cause"
                )));
            }
            Ok(Reply::Job(changed)) => job = Some(changed).filter(|job| job.run().is_some()),
            Ok(Reply::Step(started)) => step = Some(started),
            Ok(_) => return Err(Error::UnexpectedReply.into()),
            Err(Stopped::Failed(error)) => return Err(error.into()),
            Err(Stopped::Signalled(_)) => {
                return Err(Failure::new(format!("interrupted; job {id} is being deleted")));
            }
        }
        match (job, step) {
            (Some(job), Some(step)) => break (job, step),
            partial => (job, step) = partial,
        }
    };
    writeln!(io::stdout(), "qsub: job {id} ready\n")?;
    let status = shell.attend(client, waiting, job, step)?;
    writeln!(io::stdout(), "\nqsub: job {id} completed")?;
    Ok(status)
}
