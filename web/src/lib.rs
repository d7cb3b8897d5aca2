//! The control plane's pages.

use askama::Template;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::Html;
use axum::routing::get;

#[derive(Template)]
#[template(path = "home.html")]
struct Home<'a> {
    public_url: &'a str,
}

pub fn router(public_url: &str) -> Router {
    let page =
        Home { public_url }.render().map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    let headers = [(header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'")];
    Router::new().route("/", get(async || (headers, page)))
}
