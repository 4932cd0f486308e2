//! The routes, their OpenAPI description, and what holds for every answer.

mod bearer;
mod checkpoints;
mod jobs;
mod listing;
mod metrics;
mod nodes;
mod problem;
mod submit;
mod traffic;
mod turns;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use drover_client::Client;
use tokio::sync::watch;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::page;
use crate::server::Terms;
use bearer::Bearer;
use problem::Problem;
use turns::Turns;

/// From a request's headers to its answer.
pub const REQUEST_TIME: Duration = Duration::from_secs(30);
const BODY_BYTES: usize = 4 << 20;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Drover",
        description = "Each call has the rights of the user whose token it bears; `scontrol token` gives one. Times are seconds since the Unix epoch."
    ),
    security(("token" = []))
)]
struct Description;

pub struct Api {
    /// Speaks as the controller's own user.
    client: Client,
    turns: Turns,
    terms: watch::Receiver<Terms>,
}

type Shared = Arc<Api>;

impl Api {
    /// The work has the controller's own rights.
    async fn for_stranger<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Client) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let (client, turn) = (self.client.clone(), self.turns.take(None).await?);
        Ok(turn.work(move || work(&client)).await?.0)
    }
}

pub fn router(door: PathBuf, terms: watch::Receiver<Terms>) -> Router {
    let (api, mut description) = OpenApiRouter::<Shared>::with_openapi(Description::openapi())
        .routes(routes!(listing::queue, submit::submit))
        .routes(routes!(jobs::show, jobs::cancel))
        .routes(routes!(checkpoints::list, checkpoints::save))
        .routes(routes!(traffic::show))
        .routes(routes!(listing::history))
        .routes(routes!(nodes::list))
        .routes(routes!(nodes::cluster))
        .routes(routes!(metrics::scrape))
        .split_for_parts();
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", scheme);
    let description = serde_json::to_value(description).unwrap_or_default();
    api.with_state(Arc::new(Api { client: Client::at(door), turns: Turns::default(), terms }))
        .route("/openapi.json", get(move || async move { Json(description) }))
        .merge(page::router())
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(middleware::from_fn(guard))
}

async fn guard(request: Request, next: Next) -> Response {
    let mut response = match tokio::time::timeout(REQUEST_TIME, next.run(request)).await {
        Ok(response) => problem::in_json(response).await,
        Err(_) => {
            let detail = format!(
                "the request took over {} seconds; it may still have had its effect",
                REQUEST_TIME.as_secs()
            );
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail).into_response()
        }
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, page::CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A body is JSON whatever type it claims. Nothing relies on that header, as no cookie is used.
fn from_body<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(|error| {
        Problem::invalid(format!("the body is not the JSON that /openapi.json describes: {error}"))
    })
}
