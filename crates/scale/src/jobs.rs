//! Submitting jobs as `sbatch` does, without the cost of a process for each.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, bail};
use drover_client::Client;
use drover_model::{ArraySpec, JobId, Program};
use drover_wire::call::{Reply, Request, Submission};

use crate::agent::CPUS;
use crate::fleet::Fleet;
use crate::site::{Site, output_of};

pub const JOBS_PER_NODE: u32 = 4;
const SUBMITTERS: u32 = 64;

pub struct Submitter {
    client: Client,
    model: Submission,
    submitted: AtomicU32,
}

impl Submitter {
    /// Runs one job of the real `sbatch`, with an environment of a usual size, to model the rest on.
    pub fn new(site: &Site, fleet: &Fleet) -> Result<Self> {
        std::fs::write(site.commands.path("job.sh"), "#!/bin/sh\n./simulate --case \"$1\"\n")?;
        let cpus = CPUS / JOBS_PER_NODE;
        let mut sbatch = site.commands.command(&format!("sbatch -c {cpus} -t 60 job.sh"));
        let variable = |number| (format!("VARIABLE_{number}"), "/opt/software/x".repeat(3));
        output_of(sbatch.envs((0..40).map(variable)))?;
        fleet.finish(1)?;
        let launch = fleet.common.first_launch.get().context("no job was launched")?;
        let model = Submission {
            spec: (*launch.job.spec).clone(),
            array: None,
            hold: false,
            payload: Some(launch.payload.clone()),
            step: None,
            immediate: false,
        };
        Ok(Self { client: site.commands.client(), model, submitted: 0.into() })
    }

    /// No two are alike: each has a name and an argument of its own.
    fn next(&self) -> Submission {
        let (mut job, number) = (self.model.clone(), self.submitted.fetch_add(1, Relaxed));
        job.spec.name = format!("case-{number}").into();
        job.spec.submit_line.0.extend(format!(" {number}").bytes());
        if let Some(Program::Script { arguments, .. }) =
            job.payload.as_mut().map(|payload| payload.program.make_mut())
        {
            arguments.push(number.to_string().into());
        }
        job
    }

    fn send(&self, submission: Submission) -> Result<JobId> {
        match self.client.call(Request::Submit(Box::new(submission)))? {
            Reply::Submitted { job, .. } => Ok(job),
            reply => bail!("a submit was answered with {reply:?}"),
        }
    }

    pub fn one(&self) -> Result<JobId> {
        self.send(self.next())
    }

    pub fn array(&self, tasks: u32) -> Result<JobId> {
        let array = ArraySpec { indices: format!("1-{tasks}").parse()?, throttle: None };
        self.send(Submission { array: Some(array), ..self.next() })
    }

    /// Each in a call of its own, from many clients at once.
    pub fn separate(&self, jobs: u32) -> Result<()> {
        let share = |first| (first..jobs).step_by(SUBMITTERS as usize);
        std::thread::scope(|scope| {
            let submit =
                |first| scope.spawn(move || share(first).try_for_each(|_| self.one().map(drop)));
            let threads: Vec<_> = (0..SUBMITTERS).map(submit).collect();
            threads
                .into_iter()
                .try_for_each(|own| own.join().map_err(|_| anyhow!("a client failed"))?)
        })
    }
}
