//! What the public queries keep back about other users' jobs.
//!
//! A submit line holds the script of `--wrap` and the values of `--export`, so it is as private as
//! they are.

use drover_core::Caller;
use drover_model::{Bytes, Job, RunId, Step};
use drover_wire::call::{Reply, Row};
use drover_wire::watch::Subject;

use crate::engine::Engine;

impl Engine {
    pub fn disclose(&self, caller: Caller, mut reply: Reply) -> Reply {
        match &mut reply {
            _ if caller.is_administrator => {}
            Reply::Rows { rows, .. } => self.censor_rows(caller, rows),
            Reply::Explanations(explanations) => {
                for explanation in explanations {
                    if !censor_job(caller, &mut explanation.job) {
                        explanation.steps.iter_mut().for_each(censor_step);
                    }
                    explanation.in_the_way.iter_mut().for_each(|job| _ = censor_job(caller, job));
                }
            }
            Reply::Changes(news) => {
                for change in &mut news.changes {
                    if let Subject::Job { job, .. } = &mut change.subject {
                        censor_job(caller, job);
                    }
                }
            }
            _ => {}
        }
        reply
    }

    fn censor_rows(&self, caller: Caller, rows: &mut [Row]) {
        let mut last: Option<(RunId, bool)> = None;
        for row in rows {
            match row {
                Row::Job(job) => last = Some((job.run_id(), censor_job(caller, job))),
                Row::Sibling(job) => last = last.map(|(_, is_own)| (job.run_id(), is_own)),
                Row::Step(step) => {
                    let run = step.key.run;
                    // A page may begin among a job's steps.
                    let (_, is_own) = *last.insert(
                        last.filter(|(known, _)| *known == run).unwrap_or_else(|| {
                            (
                                run,
                                self.find_attempt(run).is_ok_and(|job| job.owner.uid == caller.uid),
                            )
                        }),
                    );
                    if !is_own {
                        censor_step(step);
                    }
                }
            }
        }
    }
}

/// Returns whether the job is the caller's own, and was left whole.
fn censor_job(caller: Caller, job: &mut Job) -> bool {
    let is_own = job.owner.uid == caller.uid;
    if !is_own {
        job.spec.make_mut().submit_line = Bytes::default();
        if let Some(step) = &mut job.step {
            step.make_mut().submit_line = Bytes::default();
        }
    }
    is_own
}

fn censor_step(step: &mut Step) {
    step.spec.make_mut().submit_line = Bytes::default();
}
