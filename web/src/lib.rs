//! The dashboard and the public pages: a thin face on the control plane's operations.

#[macro_use]
mod frame;

mod assets;
mod browser;
mod charts;
mod failure;
mod guard;
mod input;
mod pages;
mod parameters;
mod reference;
mod routes;
mod show;
mod snippets;
mod tool_guide;
mod visitor;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use toolgate_control_plane::{ControlPlane, Error};

use crate::failure::Failure;
use crate::reference::Reference;

#[derive(Clone)]
struct Site {
    plane: ControlPlane,
    reference: Arc<Reference>,
}

/// Every route's method and path.
pub fn paths() -> Vec<(&'static str, String)> {
    routes::all().into_iter().map(|route| (route.method, route.path)).collect()
}

/// `openapi` is the REST API's description, which the reference is made from.
pub fn router(plane: ControlPlane, openapi: serde_json::Value) -> Router {
    let site = Site { plane, reference: Arc::new(Reference::new(&openapi)) };
    let pages = routes::all()
        .into_iter()
        .fold(Router::new(), |router, route| router.route(&route.path, route.handler));
    let missing = async || Failure::from(Error::NotFound("page"));
    pages
        .fallback(missing)
        .method_not_allowed_fallback(missing)
        .layer(from_fn_with_state(site.clone(), guard::guard))
        .with_state(site)
}
