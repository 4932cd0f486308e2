//! Telling the core what an agent has reported.

use drover_core::Cluster;
use drover_model::{NodeName, TrafficDetail};
use drover_wire::agent::Report;

/// Traffic is no concern of the core's, and is handed back.
pub fn take_report(
    cluster: &mut Cluster,
    node: &NodeName,
    report: Report,
) -> Option<Box<TrafficDetail>> {
    match report {
        Report::StepEnded { step, result } => cluster.step_ended(node, step, result),
        Report::RunCleared(run) => cluster.run_cleared(node, run),
        Report::Unkillable { reason, .. } | Report::Unhealthy { reason } => {
            cluster.node_unhealthy(node, reason)
        }
        Report::Spool(trouble) => cluster.spool_reported(node, trouble),
        Report::PrologFailed { run, reason } => cluster.prolog_failed(node, run, reason),
        Report::Checkpoint(report) => {
            let result = report.error.map_or(Ok(report.bytes), Err);
            cluster.checkpoint_answered(node, report.run, (report.number, report.phase), result)
        }
        Report::ImagesRemoved(job) => cluster.images_removed(node, job),
        Report::Traffic(detail) => return Some(detail),
    }
    None
}
