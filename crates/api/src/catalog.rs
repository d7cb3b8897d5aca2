//! The public catalog. It takes no key, and is limited for each address instead.

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::stream;
use serde::Serialize;
use toolgate_control_plane::catalog::{CatalogQuery, Record, RecordSummary};
use toolgate_control_plane::{ClientAddress, ControlPlane, Error, Page, PageRequest};
use toolgate_core::token::fingerprint;
use toolgate_risk::{Attack, Guide};
use utoipa_axum::routes;

use crate::extract::{Path, Query};
use crate::{Problem, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(search_catalog))
        .routes(routes!(get_record))
        .routes(routes!(export_catalog))
        .routes(routes!(list_attacks))
}

/// Answers 304 where the client already has this version.
fn tagged(request: &HeaderMap, version: &[u8], media_type: &'static str, body: Body) -> Response {
    let tag = format!("\"{}\"", fingerprint(version));
    let known =
        request.get_all(header::IF_NONE_MATCH).iter().filter_map(|value| value.to_str().ok());
    let is_known = known
        .flat_map(|tags| tags.split(','))
        .any(|known| known.trim() == "*" || known.trim().trim_start_matches("W/") == tag);
    let headers = [(header::ETAG, tag), (header::CACHE_CONTROL, "public, max-age=60".to_owned())];
    if is_known {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, [(header::CONTENT_TYPE, media_type)], body).into_response()
    }
}

fn tagged_json(request: &HeaderMap, value: &impl Serialize) -> Result<Response, Problem> {
    let json = axum::body::Bytes::from(serde_json::to_vec(value).map_err(Error::from)?);
    Ok(tagged(request, &json, "application/json", json.clone().into()))
}

/// Search the catalog.
///
/// Gives every record where there is no `q`. Records come without their tools.
#[utoipa::path(
    get, path = "/catalog/servers", tag = "Catalog",
    params(CatalogQuery, PageRequest),
    security(()),
    responses((status = 200, body = Page<RecordSummary>), (status = 304)),
)]
async fn search_catalog(
    State(plane): State<ControlPlane>,
    Extension(ClientAddress(client)): Extension<ClientAddress>,
    Query(query): Query<CatalogQuery>,
    Query(page): Query<PageRequest>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    plane.throttle_catalog(client).await?;
    tagged_json(&headers, &plane.search_catalog(&query, &page).await?)
}

/// Get a server's record, with its rated tools.
#[utoipa::path(
    get, path = "/catalog/servers/{slug}", tag = "Catalog",
    params(("slug" = String, Path)),
    security(()),
    responses((status = 200, body = Record), (status = 304)),
)]
async fn get_record(
    State(plane): State<ControlPlane>,
    Extension(ClientAddress(client)): Extension<ClientAddress>,
    Path(slug): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    plane.throttle_catalog(client).await?;
    tagged_json(&headers, &plane.record(&slug).await?)
}

/// Export every record, one to a line.
#[utoipa::path(
    get, path = "/catalog/export", tag = "Catalog",
    security(()),
    responses((status = 200, body = Record, content_type = "application/x-ndjson"), (status = 304)),
)]
async fn export_catalog(
    State(plane): State<ControlPlane>,
    Extension(ClientAddress(client)): Extension<ClientAddress>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    plane.throttle_catalog(client).await?;
    let version = plane.catalog_version().await?;
    let lines = stream::try_unfold((plane, String::new()), async |(plane, after)| {
        let records = plane.records_after(&after).await?;
        let lines = records
            .iter()
            .map(|record| Ok(serde_json::to_string(record)? + "\n"))
            .collect::<Result<String, Error>>()?;
        Ok::<_, Error>(records.last().map(|last| (lines, (plane, last.summary.slug.clone()))))
    });
    Ok(tagged(&headers, version.as_bytes(), "application/x-ndjson", Body::from_stream(lines)))
}

/// List the attacks that ratings refer to, each with the policy that blunts it.
#[utoipa::path(
    get, path = "/catalog/attacks", tag = "Catalog", security(()), params(PageRequest),
    responses((status = 200, body = Page<Guide>)),
)]
async fn list_attacks(Query(page): Query<PageRequest>) -> Result<Json<Page<Guide>>, Problem> {
    Ok(Json(page.of(Attack::ALL.iter().map(|attack| attack.guide()))?))
}
