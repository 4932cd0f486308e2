//! The page's files, which are in the binary. They hold no data, so they need no token.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

/// Only the page's own files may load or run, and no string can become markup.
pub const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../assets/index.html")),
    ("/assets/page.css", "text/css; charset=utf-8", include_str!("../assets/page.css")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
    ("/assets/page.js", SCRIPT, include_str!("../assets/page.js")),
    ("/assets/api.js", SCRIPT, include_str!("../assets/api.js")),
    ("/assets/elements.js", SCRIPT, include_str!("../assets/elements.js")),
    ("/assets/units.js", SCRIPT, include_str!("../assets/units.js")),
    ("/assets/nodes.js", SCRIPT, include_str!("../assets/nodes.js")),
    ("/assets/queue.js", SCRIPT, include_str!("../assets/queue.js")),
    ("/assets/timeline.js", SCRIPT, include_str!("../assets/timeline.js")),
    ("/assets/job.js", SCRIPT, include_str!("../assets/job.js")),
    ("/assets/matrix.js", SCRIPT, include_str!("../assets/matrix.js")),
];

pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(path, kind, text)| {
        router.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], text) }))
    })
}
