//! What every request passes through: the check against forged forms, and the headers of the answer.

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use toolgate_core::text::byte_size;
use toolgate_core::token::TokenHash;

use crate::Site;
use crate::browser::Browser;
use crate::failure::Failure;
use crate::input::Posted;
use crate::pages::consent::AUTHORIZE;

const HEADERS: [(&str, &str); 3] = [
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];
const CONTENT_POLICY: &str =
    "default-src 'self'; object-src 'none'; base-uri 'none'; frame-ancestors 'none'";
/// Sent by the page's script, which shows a failure in place so that nothing typed is lost.
const SCRIPT_HEADER: &str = "toolgate-script";
/// Form encoding triples some bytes.
const FORM_BYTES_PER_POLICY_BYTE: usize = 4;
const MIN_FORM_BYTES: usize = 1 << 20;

fn is_from_elsewhere(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
}

/// A browser holds a form's redirects to `form-action` too, and signing a client in ends at that client.
fn content_policy(uri: &Uri) -> Option<HeaderValue> {
    let mut query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let leads_to_a_client = uri.path() == AUTHORIZE
        || query.any(|(name, next)| name == "next" && next.starts_with(AUTHORIZE));
    format!("{CONTENT_POLICY}{}", if leads_to_a_client { "" } else { "; form-action 'self'" })
        .parse()
        .ok()
}

async fn read_form(browser: &Browser, request: Request) -> Result<Request, Failure> {
    let limit = browser
        .plane
        .settings
        .limits
        .policy_bytes
        .saturating_mul(FORM_BYTES_PER_POLICY_BYTE)
        .max(MIN_FORM_BYTES);
    let (mut parts, body) = request.into_parts();
    let too_large = |_| {
        Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("The form was cut short, or is over the limit of {}.", byte_size(limit)),
        )
    };
    let body = to_bytes(body, limit).await.map_err(too_large)?;
    let sent = url::form_urlencoded::parse(&body)
        .find(|(name, _)| name == "csrf")
        .map(|(_, token)| TokenHash::of(&token));
    if sent != Some(TokenHash::of(&browser.csrf())) || is_from_elsewhere(&parts.headers) {
        return Err(Failure::new(
            StatusCode::FORBIDDEN,
            "The form has expired, or didn't come from this site. Reload the page and try again.",
        ));
    }
    parts.extensions.insert(Posted(body));
    Ok(Request::from_parts(parts, Body::empty()))
}

/// A script can't see where a redirect leads, and a browser logs any other status as an error.
fn for_script(mut response: Response) -> Response {
    let answer = match (
        response.extensions_mut().remove::<Failure>(),
        response.headers_mut().remove(header::LOCATION),
    ) {
        (Some(failure), _) => {
            json!({"error": failure.message, "field": failure.field, "status": failure.status.as_u16()})
        }
        (_, Some(location)) => json!({"location": location.to_str().ok()}),
        _ => return response,
    };
    (std::mem::take(response.headers_mut()), Json(answer)).into_response()
}

pub async fn guard(State(site): State<Site>, mut request: Request, next: Next) -> Response {
    let mut browser = Browser::read(&site.plane, request.headers(), request.uri().path());
    let (is_script, is_post) =
        (request.headers().contains_key(SCRIPT_HEADER), request.method() == Method::POST);
    browser.flash.take_if(|_| is_script || is_post);
    request.extensions_mut().insert(browser.clone());
    let policy = content_policy(request.uri());
    let checked = if is_post { read_form(&browser, request).await } else { Ok(request) };
    let mut response = match checked {
        Ok(request) => next.run(request).await,
        Err(failure) => failure.into_response(),
    };
    if is_script {
        response = for_script(response);
    } else if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        response = failure.page(&browser).await;
    } else if browser.flash.is_some() {
        response = (browser.forget_flash(), response).into_response();
    }
    response.headers_mut().extend(policy.map(|policy| (header::CONTENT_SECURITY_POLICY, policy)));
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
