//! Refusals, as HTTP statuses and the JSON of RFC 9457.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use drover_model::{Refusal, RefusalKind};
use serde::Serialize;
use utoipa::ToSchema;

const QUOTED_BYTES: usize = 4096;

#[derive(Serialize, ToSchema)]
pub struct Problem {
    /// The HTTP status.
    status: u16,
    /// Slurm's phrase for the error, or else HTTP's.
    title: String,
    /// What happened, and what to do next.
    detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        Self { status: status.as_u16(), title, detail: detail.to_string() }
    }

    pub fn invalid(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn internal(detail: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }
}

impl From<Refusal> for Problem {
    fn from(Refusal { kind, detail }: Refusal) -> Self {
        use RefusalKind::*;
        let status = match kind {
            UnknownJob | UnknownStep => StatusCode::NOT_FOUND,
            PermissionDenied | ReservationDenied | OverLimit => StatusCode::FORBIDDEN,
            // Slurm's phrase for this one is about nodes.
            Busy => return Self::new(StatusCode::CONFLICT, detail),
            JobFinished | JobNotPending | JobNotRunning | JobSuspended | JobNotSuspended
            | NotRequeueable | PartitionClosed => StatusCode::CONFLICT,
            StoreFailed | Unreachable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self { title: drover_slurm::failure::wording(kind).into(), ..Self::new(status, detail) }
    }
}

impl From<drover_client::Error> for Problem {
    fn from(error: drover_client::Error) -> Self {
        use drover_client::Error::{NotRunning, Refused, Unreachable};
        match error {
            Refused(refusal) => refusal.into(),
            NotRunning { .. } | Unreachable { .. } => {
                RefusalKind::Unreachable.because("the controller is away; try again").into()
            }
            error => Self::internal(error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_REQUEST);
        let mut response = (status, Json(self)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

/// Gives the router's and the extractors' own refusals the same form.
pub async fn in_json(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if status.is_success() || kind.is_some_and(|kind| kind == "application/json") {
        return response;
    }
    let allowed = response.headers().get(header::ALLOW).cloned();
    let text = axum::body::to_bytes(response.into_body(), QUOTED_BYTES).await.unwrap_or_default();
    let detail = match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            format!("a body may have {} MiB; keep data in files", super::BODY_BYTES >> 20)
        }
        _ if text.is_empty() => "/openapi.json lists the paths, methods and parameters".to_owned(),
        _ => String::from_utf8_lossy(&text).into_owned(),
    };
    let mut response = Problem::new(status, detail).into_response();
    response.headers_mut().extend(allowed.map(|methods| (header::ALLOW, methods)));
    response
}
