//! Refusing a query parameter that its route doesn't take, since a misspelled filter would match everything.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{MatchedPath, Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use toolgate_core::text::printable;
use utoipa::openapi::OpenApi;

use crate::Problem;

/// By path, for the routes whose GET takes any.
pub(crate) type Known = Arc<HashMap<String, Vec<String>>>;

pub(crate) fn known_in(description: &OpenApi) -> Known {
    let paths = description.paths.paths.iter().filter_map(|(path, item)| {
        let all = serde_json::to_value(&item.get.as_ref()?.parameters).ok()?;
        let in_query = all.as_array()?.iter().filter(|parameter| parameter["in"] == "query");
        let names = in_query.filter_map(|parameter| Some(parameter["name"].as_str()?.to_owned()));
        Some((path.clone(), Vec::from_iter(names))).filter(|(_, names)| !names.is_empty())
    });
    Arc::new(paths.collect())
}

pub(crate) async fn refuse_unknown(
    State(known): State<Known>,
    path: MatchedPath,
    Query(given): Query<Vec<(String, String)>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if let Some(names) = known.get(path.as_str())
        && let Some((unknown, _)) = given.iter().find(|(name, _)| !names.contains(name))
    {
        let (unknown, names) = (printable(unknown, 80), names.join(", "));
        let detail = format!("There is no parameter `{unknown}`. This route takes {names}.");
        return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail));
    }
    Ok(next.run(request).await)
}
