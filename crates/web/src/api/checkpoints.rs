//! A job's checkpoints, and asking for another.

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use drover_client::Error;
use drover_model::{Activity, CheckpointOperation, Image, SaveMethod, SaveSequel, hostlist};
use drover_wire::call::{Reply, Request};
use drover_wire::checkpoint::{CheckpointRequest, CheckpointStatus};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::jobs::Named;
use super::{Bearer, Problem};

#[derive(Serialize, ToSchema)]
pub struct Checkpoints {
    /// Those that are kept, oldest first.
    checkpoints: Vec<Checkpoint>,
    /// How the latest saves ended, oldest first.
    saves: Vec<SaveResult>,
    /// The number of the save that is under way.
    saving: Option<u32>,
    /// The number of the checkpoint that is being restored.
    restoring: Option<u32>,
    restore_error: Option<String>,
    /// Why a save would be refused now.
    obstacle: Option<String>,
    restarts: u32,
}

#[derive(Serialize, ToSchema)]
pub struct Checkpoint {
    number: u32,
    attempt: u32,
    time: i64,
    /// Null for a job that saves itself.
    bytes: Option<u64>,
    save_millis: u64,
    nodes: String,
}

#[derive(Serialize, ToSchema)]
pub struct SaveResult {
    number: u32,
    ended: i64,
    /// Null if it succeeded.
    error: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Save {
    #[serde(default)]
    then: Sequel,
    /// As `MaxWait` of `scontrol checkpoint`.
    max_wait_seconds: Option<u32>,
}

/// What follows the save: the job runs on, is held, or is queued again.
#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Sequel {
    #[default]
    Continue,
    Vacate,
    Requeue,
}

#[derive(Serialize, ToSchema)]
pub struct Saving {
    job_id: u64,
    /// It will be among the job's `saves` once it has ended.
    number: u32,
}

impl From<CheckpointStatus> for Checkpoints {
    fn from(CheckpointStatus { job, record, obstacle }: CheckpointStatus) -> Self {
        let has_sizes = job.save_method() == Some(SaveMethod::Transparent);
        let checkpoint = |image: &Image| Checkpoint {
            number: image.number,
            attempt: image.run.attempt,
            time: image.taken.seconds(),
            bytes: has_sizes.then_some(image.bytes),
            save_millis: image.millis,
            nodes: hostlist::compress(image.allocation.iter().map(|share| &share.node)),
        };
        let saves = record.verdicts.iter().map(|verdict| SaveResult {
            number: verdict.number,
            ended: verdict.ended.seconds(),
            error: verdict.error.as_ref().map(ToString::to_string),
        });
        Self {
            checkpoints: record.images.iter().map(checkpoint).collect(),
            saves: saves.collect(),
            saving: record.save().map(|save| save.progress.number),
            restoring: match &record.activity {
                Some(Activity::Restoring(progress)) => Some(progress.number),
                _ => None,
            },
            restore_error: record.restore_error.as_ref().map(ToString::to_string),
            obstacle: obstacle.map(|refusal| refusal.detail),
            restarts: record.restarts,
        }
    }
}

/// List a job's checkpoints
#[utoipa::path(get, path = "/v1/jobs/{job}/checkpoints", operation_id = "list_checkpoints", tag = "jobs", params(Named), responses(
    (status = 200, description = "Its checkpoints and saves", body = Checkpoints),
    (status = "default", description = "Refused", body = Problem),
))]
pub async fn list(bearer: Bearer, Path(named): Path<Named>) -> Result<Response, Problem> {
    let job = named.reference()?;
    bearer.answer(|client| Ok(Checkpoints::from(client.checkpoint_status(job, None)?))).await
}

/// Checkpoint a job
///
/// As `scontrol checkpoint create`, `vacate` or `requeue` does, but without waiting for the result.
#[utoipa::path(post, path = "/v1/jobs/{job}/checkpoints", operation_id = "checkpoint_job", tag = "jobs",
    params(Named), request_body = Save, responses(
    (status = 202, description = "The save has begun", body = Saving),
    (status = "default", description = "Refused", body = Problem),
))]
pub async fn save(
    bearer: Bearer,
    Path(named): Path<Named>,
    body: Bytes,
) -> Result<(StatusCode, Json<Saving>), Problem> {
    let (Save { then, max_wait_seconds }, by_uid) =
        (super::from_body(&body)?, bearer.account.user.uid);
    let sequel = match then {
        Sequel::Continue => SaveSequel::Continue,
        Sequel::Vacate => SaveSequel::Vacate { by_uid },
        Sequel::Requeue => SaveSequel::Requeue { by_uid },
    };
    let operation = CheckpointOperation::Save { sequel, max_wait: max_wait_seconds };
    let request = Box::new(CheckpointRequest { job: named.reference()?, step: None, operation });
    match bearer.work(|client| Ok(client.call(Request::Checkpoint(request))?)).await? {
        Reply::Saving { job, number } => {
            Ok((StatusCode::ACCEPTED, Json(Saving { job_id: job.0, number })))
        }
        _ => Err(Error::UnexpectedReply.into()),
    }
}
