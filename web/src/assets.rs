//! Styles, scripts and icons, built into the binary.

use std::sync::LazyLock;

use axum::http::header;
use axum::response::IntoResponse;
use toolgate_control_plane::Error;
use toolgate_core::token::fingerprint;

use crate::failure::Reply;
use crate::input::Params;

macro_rules! files {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../assets/", $name)))),+] };
}

const STYLES: (&str, &str) = (
    "site.css",
    concat!(
        include_str!("../assets/styles/base.css"),
        include_str!("../assets/styles/layout.css"),
        include_str!("../assets/styles/components.css"),
        include_str!("../assets/styles/data.css"),
        include_str!("../assets/styles/builder.css"),
    ),
);

const FILES: &[(&str, &str)] = &files![
    "icons.svg",
    "logo.svg",
    "dom.js",
    "forms.js",
    "live.js",
    "site.js",
    "tabs.js",
    "builder/custom.js",
    "builder/editor.js",
    "builder/model.js",
    "builder/replay.js",
    "builder/rows.js",
    "builder/trial.js"
];

/// Changes with any file, so that browsers can keep them for good.
pub static PREFIX: LazyLock<String> = LazyLock::new(|| {
    let all = String::from_iter(FILES.iter().chain([&STYLES]).map(|(_, text)| *text));
    format!("/assets/{}", &fingerprint(all.as_bytes())[..10])
});

fn file(name: &str, caching: &'static str) -> Reply {
    let (_, text) = FILES
        .iter()
        .chain([&STYLES])
        .find(|(known, _)| *known == name)
        .ok_or(Error::NotFound("file"))?;
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    Ok(([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, caching)], *text)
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
