//! What every request passes through: the check against forged forms, and the headers of the answer.

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::json;
use toolgate_control_plane::{ClientAddress, Error, Received, Sender};
use toolgate_core::token::TokenHash;

use crate::Site;
use crate::browser::Browser;
use crate::failure::Failure;
use crate::input::{Posted, link};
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

fn is_from_elsewhere(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
}

/// A browser holds a form's redirects to `form-action` too, and signing in may end at a client or a provider.
fn content_policy(uri: &Uri, has_errand: bool) -> Option<HeaderValue> {
    let mut query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let leads_elsewhere =
        ["/invitations/", "/reset/"].iter().any(|start| uri.path().starts_with(start))
            && has_errand
            || [AUTHORIZE, "/signin", "/signup"].contains(&uri.path())
            || query.any(|(name, next)| name == "next" && next.starts_with(AUTHORIZE));
    format!("{CONTENT_POLICY}{}", if leads_elsewhere { "" } else { "; form-action 'self'" })
        .parse()
        .ok()
}

/// Ours name their issuer, and a server's own sign-in page isn't sent that.
fn is_answer_to_client(target: &str) -> bool {
    target.parse::<url::Url>().is_ok_and(|url| url.query_pairs().any(|(name, _)| name == "iss"))
}

async fn read_form(
    browser: &Browser,
    request: Request,
) -> Result<(Request, Option<Received>), Failure> {
    let (mut parts, body) = request.into_parts();
    let is_short =
        body.size_hint().upper().is_some_and(|bytes| bytes <= Sender::STRANGER_BYTES as u64);
    let client = parts
        .extensions
        .get::<ClientAddress>()
        .ok_or_else(|| Error::internal("the client has no address"))?;
    let stranger = Sender::Stranger(client.0);
    let may_be_stranger = is_short && !browser.plane.is_crowded(stranger);
    let person = if may_be_stranger { None } else { browser.person().await? };
    let sender = person.map_or(stranger, |person| Sender::Person(person.id));
    let path = parts.uri.path();
    let received = browser
        .plane
        .receive(sender, path.contains("/servers/") || path.contains("/policies/"), body)
        .await?;
    let body = received.bytes.clone();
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
    Ok((Request::from_parts(parts, Body::empty()), Some(received)))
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
    let is_script = request.headers().contains_key(SCRIPT_HEADER);
    let is_post = request.method() == Method::POST;
    browser.flash.take_if(|_| is_script || is_post);
    request.extensions_mut().insert(browser.clone());
    let policy = content_policy(request.uri(), browser.errand.is_some());
    let page = request.uri().path_and_query().map(ToString::to_string).unwrap_or_default();
    let checked = if is_post { read_form(&browser, request).await } else { Ok((request, None)) };
    let mut response = match checked {
        Ok((request, _received)) => next.run(request).await,
        Err(failure) => failure.into_response(),
    };
    let leads_to = response.headers().get(header::LOCATION).and_then(|target| target.to_str().ok());
    if !is_post && page.starts_with(AUTHORIZE) {
        response = (browser.keep_errand(Some(&page)), response).into_response();
    } else if browser.errand.is_some() && leads_to.is_some_and(is_answer_to_client) {
        response = (browser.keep_errand(None), response).into_response();
    }
    if is_script {
        response = for_script(response);
    } else if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        response = match failure.sign_on.filter(|_| !is_post) {
            Some(org) => Redirect::to(&link(&format!("/sso/{org}/required"), &[("next", &page)]))
                .into_response(),
            None => failure.page(&browser).await,
        };
    } else if browser.flash.is_some() {
        response = (browser.forget_flash(), response).into_response();
    }
    response.headers_mut().extend(policy.map(|policy| (header::CONTENT_SECURITY_POLICY, policy)));
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
