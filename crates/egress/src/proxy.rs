//! A forward proxy, for networks that let nothing out directly.

use std::io;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower::Service;

use crate::SetupError;

/// No proxy can reach this machine's own servers, and few people say so.
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";
const PRIVATE_SUFFIXES: [&str; 5] =
    [".internal", ".local", ".localhost", ".localdomain", ".home.arpa"];

fn variable(name: &str) -> Option<String> {
    let spellings = [name.to_owned(), name.to_lowercase()];
    spellings.iter().filter_map(|name| std::env::var(name).ok()).min_by_key(String::is_empty)
}

/// The one that is given takes every request but those in `NO_PROXY`. Without it, the usual variables decide.
pub(crate) fn choose(given: Option<&str>) -> Result<Matcher, SetupError> {
    let exempt = variable("NO_PROXY");
    let Some(url) = given.map(str::trim).filter(|url| !url.is_empty()) else {
        let [all, http, https] = ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY"]
            .map(|name| variable(name).unwrap_or_default());
        return Ok(Matcher::builder()
            .all(all)
            .http(http)
            .https(https)
            .no(exempt.as_deref().unwrap_or(LOOPBACK))
            .build());
    };
    let understood =
        Matcher::builder().all(url).build().intercept(&Uri::from_static("https://example.com"));
    match understood.is_some_and(|proxy| proxy.uri().scheme_str() == Some("http")) {
        true => Ok(Matcher::builder().all(url).no(exempt.unwrap_or_default()).build()),
        false => Err(SetupError::Proxy),
    }
}

/// For a name that only the proxy can resolve, so that its address can't be checked.
pub(crate) fn looks_public(host: &str) -> bool {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    host.contains('.') && !PRIVATE_SUFFIXES.iter().any(|suffix| host.ends_with(suffix))
}

/// The operator has chosen the proxy, so its own address needs no check.
pub(crate) async fn tunnel(proxy: Intercept, to: Uri) -> io::Result<TokioIo<TcpStream>> {
    let failed = |why: &str| io::Error::other(format!("the forward proxy {why}"));
    if proxy.uri().scheme_str() != Some("http") {
        return Err(failed("must be given as an http:// URL; others aren't supported"));
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
    if let Some(credential) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credential.clone());
    }
    // The library keeps its error's type private.
    tunnel.call(to).await.map_err(|error| match error.to_string() {
        words if words.contains("authorization") => {
            failed("wants a user and a password in its URL, or refused them")
        }
        words if words.contains("underlying") => failed("can't be reached"),
        _ => io::Error::new(
            io::ErrorKind::HostUnreachable,
            "the forward proxy could not reach it, or doesn't allow that host and port",
        ),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_internal_name_is_not_left_to_the_proxy() {
        assert!(super::looks_public("mcp.example.com."));
        for host in ["metadata", "metadata.google.internal", "Printer.LOCAL.", "app.localhost"] {
            assert!(!super::looks_public(host), "{host}");
        }
    }
}
