//! Refusing a query parameter that its route doesn't take, since a misspelled filter would match everything.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{MatchedPath, Query, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use toolgate_core::text::printable;
use utoipa::openapi::OpenApi;
use utoipa::openapi::path::Operation;

use crate::Problem;

/// By method and path.
pub(crate) type Known = Arc<HashMap<(Method, String), Vec<String>>>;

fn names_in_query(operation: &Operation) -> Vec<String> {
    let all = serde_json::to_value(&operation.parameters).unwrap_or_default();
    let in_query =
        all.as_array().into_iter().flatten().filter(|parameter| parameter["in"] == "query");
    in_query.filter_map(|parameter| Some(parameter["name"].as_str()?.to_owned())).collect()
}

pub(crate) fn known_in(description: &OpenApi) -> Known {
    let routes = description.paths.paths.iter().flat_map(|(path, item)| {
        [
            (Method::GET, &item.get),
            (Method::POST, &item.post),
            (Method::PUT, &item.put),
            (Method::PATCH, &item.patch),
            (Method::DELETE, &item.delete),
        ]
        .into_iter()
        .filter_map(|(method, operation)| {
            Some(((method, path.clone()), names_in_query(operation.as_ref()?)))
        })
    });
    Arc::new(routes.collect())
}

pub(crate) async fn refuse_unknown(
    State(known): State<Known>,
    path: MatchedPath,
    Query(given): Query<Vec<(String, String)>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if let Some(names) = known.get(&(request.method().clone(), path.as_str().to_owned()))
        && let Some((unknown, _)) = given.iter().find(|(name, _)| !names.contains(name))
    {
        let unknown = printable(unknown, 80);
        let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        let detail = format!("There is no parameter `{unknown}`. This route takes {names}.");
        return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail));
    }
    Ok(next.run(request).await)
}
