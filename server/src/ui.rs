//! The files of the web UI. They hold no data, so they need no token.

use axum::{
    Router,
    http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY},
    routing::get,
};

/// Nothing from the network, no frame around it, and no way for a string to become markup.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($media_type:literal: $($name:literal)*;)*) => {
        [$($((concat!("/", $name), $media_type, include_str!(concat!("../ui/", $name))),)*)*]
    };
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "text/html; charset=utf-8": "index.html";
        "text/css; charset=utf-8": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript; charset=utf-8": "api.js" "app.js" "dom.js" "format.js" "graph.js" "inbox.js" "overviews.js"
            "run.js" "runs.js" "start.js" "task.js" "tasks.js" "timeline.js";
    };
    files.into_iter().fold(Router::new(), |routes, (path, media_type, text)| {
        let headers =
            [(CONTENT_TYPE, media_type), (CONTENT_SECURITY_POLICY, POLICY), (REFERRER_POLICY, "no-referrer")];
        routes.route(path.trim_end_matches("index.html"), get(async move || (headers, text)))
    })
}
