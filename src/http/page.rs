//! The files of the page, inside the binary.

use axum::response::Response;

use super::{not_found, typed};

const SCRIPT: &str = "text/javascript; charset=utf-8";

pub fn file(name: &str) -> Response {
    match name {
        "index.html" => typed("text/html; charset=utf-8", include_str!("page/index.html")),
        "style.css" => typed("text/css; charset=utf-8", include_str!("page/style.css")),
        "icon.svg" => typed("image/svg+xml", include_str!("page/icon.svg")),
        "main.js" => typed(SCRIPT, include_str!("page/main.js")),
        "dom.js" => typed(SCRIPT, include_str!("page/dom.js")),
        "graph.js" => typed(SCRIPT, include_str!("page/graph.js")),
        "chart.js" => typed(SCRIPT, include_str!("page/chart.js")),
        _ => not_found(),
    }
}
