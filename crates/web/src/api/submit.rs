//! Submitting a script. Its options are read by `sbatch`'s own code, in a process that has become
//! the user.

use std::collections::BTreeMap;
use std::process::{Output, Stdio};

use axum::Json;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use drover_slurm::delegate::{self, Draft};
use drover_wire::call::{Reply, RequestId};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use utoipa::ToSchema;

use super::bearer::Account;
use super::{Bearer, Problem};

const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// The script's text. Its `#SBATCH` and `#PBS` lines count.
    #[schema(example = "#!/bin/sh\n#SBATCH --time=10\nsrun hostname\n")]
    script: String,
    /// Words of `sbatch`'s command line, which override the script's.
    #[serde(default)]
    options: Vec<String>,
    /// The script's arguments.
    #[serde(default)]
    arguments: Vec<String>,
    /// Added to `HOME`, `USER`, `LOGNAME`, `SHELL` and a plain `PATH`.
    #[serde(default)]
    environment: BTreeMap<String, String>,
    /// An absolute path, as if `sbatch` ran there. The user's home by default.
    working_directory: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Submitted {
    job_id: u64,
    /// What `sbatch` would have said on stderr.
    warnings: Vec<String>,
}

impl Submission {
    fn check(&self) -> Result<(), &'static str> {
        let words = self.options.iter().chain(&self.arguments).chain(&self.working_directory);
        let variables = self.environment.iter().flat_map(|(name, value)| [name, value]);
        if words.chain(variables).any(|text| text.contains('\0')) {
            Err("no option, argument, variable or path can hold a NUL")
        } else if self.environment.keys().any(|name| name.is_empty() || name.contains('=')) {
            Err("a variable's name cannot be empty or hold an =")
        } else if self.working_directory.as_ref().is_some_and(|path| !path.starts_with('/')) {
            Err("working_directory must be an absolute path")
        } else {
            Ok(())
        }
    }

    fn into_draft(self, bearer: &Bearer, id: Option<RequestId>) -> Draft {
        let Account { user, home, shell } = &bearer.account;
        let mut variables = self.environment;
        for (name, value) in [
            ("HOME", &*home.to_string_lossy()),
            ("SHELL", &*shell.to_string_lossy()),
            ("USER", user.name.as_str()),
            ("LOGNAME", user.name.as_str()),
            ("PATH", USUAL_PATH),
        ] {
            variables.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
        Draft {
            door: bearer.client.socket().into(),
            user: user.clone(),
            id,
            script: self.script.into(),
            options: self.options,
            arguments: self.arguments,
            variables: variables.into_iter().collect(),
            directory: self.working_directory.map_or_else(|| home.as_path().into(), Into::into),
        }
    }
}

/// The controller keeps each user's request ids apart.
fn request_id(headers: &HeaderMap) -> Option<RequestId> {
    let key = headers.get("idempotency-key").filter(|key| !key.is_empty())?;
    blake3::derive_key("drover idempotency key", key.as_bytes())
        .first_chunk()
        .copied()
        .map(RequestId)
}

async fn run_delegate(draft: &Draft) -> std::io::Result<Output> {
    let input = minicbor::to_vec(draft).map_err(std::io::Error::other)?;
    // This is still the running release after an upgrade has replaced the file.
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0("drover").arg(delegate::COMMAND).env_clear().kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(&input).await?;
    }
    child.wait_with_output().await
}

/// Submit a batch job
///
/// As `sbatch` does. The job is on disk when this is answered.
#[utoipa::path(post, path = "/v1/jobs", operation_id = "submit_job", tag = "jobs", request_body = Submission,
    params(("Idempotency-Key" = Option<String>, Header, nullable = false,
        description = "For at least ten minutes, another submission with this key gets the same job")),
    responses(
        (status = 201, description = "It is queued", body = Submitted),
        (status = "default", description = "Refused", body = Problem),
    ),
)]
pub async fn submit(
    bearer: Bearer,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(StatusCode, Json<Submitted>), Problem> {
    let submission: Submission = super::from_body(&body)?;
    submission.check().map_err(Problem::invalid)?;
    let output = run_delegate(&submission.into_draft(&bearer, request_id(&headers))).await;
    let output =
        output.map_err(|error| Problem::internal(format!("cannot run sbatch: {error}")))?;
    if output.status.code() == Some(delegate::ONLY_PRINTED.into()) {
        return Err(Problem::invalid("--help, --usage and --version submit nothing"));
    }
    let said = String::from_utf8_lossy(&output.stderr);
    match minicbor::decode(&output.stdout) {
        Ok(Reply::Submitted { job, notices, .. }) => {
            let lines = said.lines().map(|line| {
                line.trim_start_matches("sbatch: ").trim_start_matches("warning: ").to_owned()
            });
            let warnings = lines.chain(notices).collect();
            Ok((StatusCode::CREATED, Json(Submitted { job_id: job.0, warnings })))
        }
        Ok(Reply::Refused(refusal)) => Err(refusal.into()),
        _ => Err(Problem::internal(format!("sbatch gave no answer ({}): {said}", output.status))),
    }
}
