//! Styles, scripts and icons, built into the binary.

use std::sync::LazyLock;

use axum::http::header;
use axum::response::IntoResponse;
use rust_embed::Embed;
use toolgate_control_plane::Error;
use toolgate_core::token::fingerprint;

use crate::failure::Reply;
use crate::input::Params;

#[derive(Embed)]
#[folder = "assets"]
struct Assets;

/// They are served as one file, in this order.
const STYLES: [&str; 5] = ["base", "layout", "components", "data", "builder"];

/// Changes with any file, so that browsers can keep them for good.
pub static PREFIX: LazyLock<String> = LazyLock::new(|| {
    let digests = Assets::iter()
        .filter_map(|name| Assets::get(&name))
        .flat_map(|file| file.metadata.sha256_hash());
    format!("/assets/{}", &fingerprint(&Vec::from_iter(digests))[..10])
});

fn file(name: &str, caching: &'static str) -> Reply {
    let parts = match name {
        "site.css" => Vec::from_iter(
            STYLES.iter().filter_map(|part| Assets::get(&format!("styles/{part}.css"))),
        ),
        _ => Vec::from_iter(Assets::get(name)),
    };
    let media_type = format!(
        "{}; charset=utf-8",
        parts.first().ok_or(Error::NotFound("file"))?.metadata.mimetype()
    );
    let bytes = Vec::from_iter(parts.iter().map(|part| &*part.data)).concat();
    Ok(([(header::CONTENT_TYPE, &*media_type), (header::CACHE_CONTROL, caching)], bytes)
        .into_response())
}

pub async fn serve(params: Params) -> Reply {
    // During an upgrade, another release's page may ask this replica.
    let is_current = PREFIX.rsplit('/').next() == Some(params.text("version"));
    file(
        params.text("name"),
        if is_current { "public, max-age=31536000, immutable" } else { "no-store" },
    )
}

pub async fn icon() -> Reply {
    file("logo.svg", "public, max-age=86400")
}
