//! Reading a request's body, within what its sender may have in memory.

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use toolgate_control_plane::{ControlPlane, Sender};

use crate::extract::{Caller, Client, SignedIn};
use crate::{PREFIX, Problem};

/// Who sends a long one is looked up before any of it is read.
pub(crate) async fn receive(
    State(plane): State<ControlPlane>,
    client: Client,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    // A revocation must not fail because its sender has too much else open.
    if request.body().is_end_stream() && request.method() != Method::GET {
        return Ok(next.run(request).await);
    }
    let (mut parts, body) = request.into_parts();
    let is_short =
        body.size_hint().upper().is_some_and(|bytes| bytes <= Sender::STRANGER_BYTES as u64);
    let mut sender = Sender::Stranger(client.0.0);
    // Organizations may share an address, and one's flood must not keep another from pausing.
    if !is_short || plane.is_crowded(sender) {
        // A person in several organizations may be on a route that takes none.
        sender = match Caller::from_request_parts(&mut parts, &plane).await {
            Ok(Caller(actor)) => Sender::Organization(actor.org),
            Err(_) => SignedIn::from_request_parts(&mut parts, &plane)
                .await
                .map_or(sender, |SignedIn(person)| Sender::Person(person.id)),
        };
    }
    let path = parts.uri.path().trim_start_matches(PREFIX);
    let may_be_long =
        matches!(path, "/servers" | "/organization/baseline") || path.starts_with("/policies");
    let received = plane.receive(sender, may_be_long, body).await?;
    let response = next.run(Request::from_parts(parts, Body::from(received.bytes.clone()))).await;
    drop(received);
    Ok(response)
}
