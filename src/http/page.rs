//! The web page: the files of `src/web`, compiled in. They hold no data, so they need no token.

use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};

/// The page runs only its own files, talks only to this daemon, and cannot turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! assets {
    ($($path:literal),* $(,)?) => {
        &[$((concat!("/assets/", $path), include_str!(concat!("../web/", $path)))),*]
    };
}

const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "caveats.js",
    "chart.css",
    "chart.js",
    "compare.js",
    "completion.js",
    "content.css",
    "controls.css",
    "dom.js",
    "editor.css",
    "editor.js",
    "fields.js",
    "finder.js",
    "format.js",
    "frame.css",
    "icon.svg",
    "main.js",
    "overview.css",
    "parts.js",
    "plot.js",
    "promql.js",
    "range.js",
    "refresh.js",
    "route.js",
    "selection.js",
    "tables.css",
    "time.js",
    "timeline.js",
    "token.js",
    "vendor/uPlot.LICENSE",
    "vendor/uPlot.iife.min.js",
    "vendor/uPlot.min.css",
    "views/groups.js",
    "views/health.js",
    "views/heatmap.js",
    "views/hourly.js",
    "views/metric.js",
    "views/overview.js",
    "views/query.js",
    "views/sessions.js",
    "views/totals.js",
    "views/welcome.js",
];

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = ASSETS.iter().copied().chain([("/", include_str!("../web/index.html"))]);
    files.fold(Router::new(), |router, (path, text)| router.route(path, serve(path, text)))
}

fn serve<S: Clone + Send + Sync + 'static>(path: &str, text: &'static str) -> MethodRouter<S> {
    let content_type = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("LICENSE") => "text/plain; charset=utf-8",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
        // After an upgrade, no module of the old page may be mixed with the new.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    get((headers, text))
}
