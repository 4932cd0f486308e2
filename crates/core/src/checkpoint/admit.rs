//! Whether a job's wish to be saved can be honoured, and what a checkpoint forbids changing.

use drover_model::{
    Job, JobAction, JobChange, JobKind, JobSpec, NetworkRequest, Phase, PrivateNetwork, Refusal,
    RefusalKind, SaveMethod,
};

use crate::Cluster;
use crate::job::refuse;
use crate::node::NodeState;
use crate::schedule::Shape;

const OWN_SAVES: &str = "have the program save itself, with --checkpoint-signal";

impl Cluster {
    /// CRIU can move a job only together with its addresses and host names.
    pub(crate) fn give_movable_network(&self, job: &mut Job) -> Result<(), Refusal> {
        if job.save_method() != Some(SaveMethod::Transparent) {
            return Ok(());
        }
        let is_tied = match &job.spec.resources.network {
            Some(NetworkRequest::Host) => true,
            Some(NetworkRequest::Private(network)) => network.bulk_transfer,
            None => false,
        };
        if is_tied {
            return Err(RefusalKind::InvalidRequest.because(format!(
                "CRIU cannot save a job that uses RDMA or the host's network; drop --network, or {OWN_SAVES}"
            )));
        }
        if job.spec.resources.network.is_none() {
            let usual = self.default_network(&job.spec).and_then(|usual| usual.private().cloned());
            let network = PrivateNetwork { bulk_transfer: false, ..usual.unwrap_or_default() };
            job.spec.make_mut().resources.network = Some(NetworkRequest::Private(network));
        }
        Ok(())
    }

    pub(crate) fn admit_checkpointing(
        &self,
        spec: &JobSpec,
        shape: &Shape<'_>,
    ) -> Result<(), Refusal> {
        let Some(checkpoint) = spec.checkpoint else { return Ok(()) };
        let invalid = |detail: &str| Err(RefusalKind::InvalidRequest.because(detail));
        if spec.kind != JobKind::Batch {
            return invalid("only a batch job can be checkpointed; submit it with sbatch");
        }
        if spec.requeue == Some(false) {
            return invalid("a job is requeued to resume from a checkpoint; drop --no-requeue");
        }
        if spec.survive_node_failure {
            return invalid(
                "a checkpointed job resumes whole after a node failure; drop --no-kill",
            );
        }
        if checkpoint.interval == Some(0) {
            return invalid("saves must be at least a second apart; lengthen --checkpoint");
        }
        match checkpoint.method {
            SaveMethod::Signal { signal: 0 | 9 | 19 | 65.., .. } => {
                invalid("no program can handle that signal; give --checkpoint-signal another")
            }
            SaveMethod::Signal { .. } => Ok(()),
            SaveMethod::Transparent => self.admit_transparent(spec, shape),
        }
    }

    fn admit_transparent(&self, spec: &JobSpec, shape: &Shape<'_>) -> Result<(), Refusal> {
        let impossible = |cause: String| {
            Err(RefusalKind::ImpossibleRequest
                .because(format!("--checkpoint cannot be honoured: {cause}; {OWN_SAVES}")))
        };
        let obstacle = |node: &NodeState| {
            let why =
                node.record.facts.checkpoint_obstacle.as_ref().or(node.adapters.as_ref().err())?;
            Some(format!("on node {}, {}", node.record.name, drover_model::Escaped(why.as_bytes())))
        };
        let listed = &spec.resources.required_nodes;
        let is_candidate = |node: &&NodeState| {
            node.partitions.iter().any(|name| spec.partitions.contains(name))
                && (listed.len() < shape.fewest_nodes() as usize
                    || listed.contains(&node.record.name))
        };
        let candidates = || self.nodes.iter().filter(is_candidate);
        if let Some(cause) = candidates().find_map(obstacle)
            && candidates().filter(|node| obstacle(node).is_none()).count()
                < shape.fewest_nodes() as usize
        {
            return impossible(cause);
        }
        if self.settings.checkpoint_dir.is_none() {
            return impossible("the cluster's configuration names no checkpoint_dir".to_owned());
        }
        Ok(())
    }

    pub(crate) fn check_against_checkpoints(
        &self,
        job: &Job,
        action: &JobAction,
    ) -> Result<(), Refusal> {
        let refuse = |kind, what: &str| refuse(kind, job, what);
        let phase = self.progress(job.id).map(|progress| progress.phase);
        let has_layout = job.resumption.as_ref().is_some_and(|saved| !saved.layout.is_empty());
        match (action, phase) {
            // A signal would stop a process that CRIU is still tracing.
            (
                JobAction::Signal { signal: ..=8 | 10.., .. },
                Some(Phase::Restore | Phase::Resume),
            )
            | (JobAction::Suspend, Some(_))
            | (JobAction::CancelStep(_), Some(Phase::Restore)) => {
                refuse(RefusalKind::Busy, "is being saved or restored; try again in a moment")
            }
            (JobAction::Update(changes), _)
                if job.spec.checkpoint.is_some()
                    && changes.contains(&JobChange::Requeue(false)) =>
            {
                refuse(RefusalKind::InvalidRequest, "must stay requeueable to use its checkpoints")
            }
            (JobAction::Update(changes), _) if has_layout && changes.iter().any(is_in_image) => {
                refuse(
                    RefusalKind::InvalidRequest,
                    "will resume with the size and files that it was saved with; to start it afresh, see `drover checkpoints --help`",
                )
            }
            _ => Ok(()),
        }
    }
}

fn is_in_image(change: &JobChange) -> bool {
    matches!(
        change,
        JobChange::Nodes(_)
            | JobChange::Tasks(_)
            | JobChange::TasksPerNode(_)
            | JobChange::CpusPerTask(_)
            | JobChange::MinCpusPerNode(_)
            | JobChange::Memory(_)
            | JobChange::Reshape(..)
            | JobChange::WorkDir(_)
            | JobChange::Stdin(_)
            | JobChange::Stdout(_)
            | JobChange::Stderr(_)
    )
}
