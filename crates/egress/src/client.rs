//! Sending a request over pooled connections.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use url::Url;

use crate::connect::GuardedConnector;
use crate::guard::{Blocked, Guard};
use crate::origin::ResponseBody;
use crate::pool::Pool;
use crate::proxy;
use crate::tls::TlsConnector;

const MAX_REDIRECTS: usize = 3;

#[derive(Debug, Clone)]
pub struct Settings {
    pub guard: Guard,
    pub connect_timeout: Duration,
    /// PEM certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// A forward proxy's URL, in place of those in `HTTPS_PROXY` and the like.
    pub proxy: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot read certificates from {}: {cause}", path.display())]
    CaFile { path: PathBuf, cause: String },
    #[error("TOOLGATE_EGRESS_PROXY must be like http://USER:PASSWORD@HOST:3128")]
    Proxy,
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
}

/// No message holds the URL, which may carry a secret.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("{0}")]
    Blocked(Blocked),
    #[error("{0}")]
    Connect(String),
    #[error(
        "it redirects in a loop or to another origin; register the address that it redirects to"
    )]
    Redirect,
    #[error("the connection broke before it answered")]
    Exchange(#[source] hyper::Error),
}

impl SendError {
    /// Whether the server surely did not act on the request.
    pub fn never_sent(&self) -> bool {
        matches!(self, Self::Blocked(_) | Self::Connect(_))
    }
}

#[derive(Clone)]
pub struct Egress(Arc<Pool>, GuardedConnector);

impl Egress {
    pub fn new(settings: Settings) -> Result<Self, SetupError> {
        let guarded = GuardedConnector {
            guard: Arc::new(settings.guard),
            proxies: Arc::new(proxy::choose(settings.proxy.as_deref())?),
            timeout: settings.connect_timeout,
        };
        let connector = TlsConnector::new(guarded.clone(), settings.ca_file.as_deref())?;
        Ok(Self(Arc::new(Pool::new(connector, settings.connect_timeout)), guarded))
    }

    /// Asks the forward proxy for https, if there is one, for a tunnel to an address of the operator's.
    /// The error is `HostUnreachable` where it refuses only that address.
    pub async fn try_proxy(&self, to: Uri) -> Option<std::io::Result<()>> {
        let proxy = self.1.proxies.intercept(&Uri::from_static("https://example.com"))?;
        let asking = tokio::time::timeout(self.1.timeout, proxy::tunnel(proxy, to)).await;
        Some(asking.unwrap_or_else(|late| Err(late.into())).map(drop))
    }

    /// For a URL that is to be kept or shown: whether all of its addresses may be dialled now. Nothing is sent.
    pub async fn vet(&self, url: &Url) -> Result<(), SendError> {
        let uri = url.origin().ascii_serialization().parse();
        self.1.vet(&uri.map_err(|_| SendError::Connect("its host is not valid".to_owned()))?).await
    }

    /// Sends once, and follows a 307 or 308 within the origin, so credentials never leave it.
    pub async fn send(
        &self,
        method: Method,
        mut uri: Uri,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<ResponseBody>, SendError> {
        for _ in 0..=MAX_REDIRECTS {
            let request = || {
                let mut request = Request::new(Full::new(body.clone()));
                (*request.method_mut(), *request.uri_mut()) = (method.clone(), uri.clone());
                *request.headers_mut() = headers.clone();
                request
            };
            let response = self.0.send(&uri, request).await?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            uri = redirect_target(&uri, &response).ok_or(SendError::Redirect)?;
        }
        Err(SendError::Redirect)
    }
}

/// Other redirects turn a POST into a GET, or may come after the call has run.
fn redirect_target(from: &Uri, response: &Response<ResponseBody>) -> Option<Uri> {
    if !matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
    {
        return None;
    }
    let from = Url::parse(&from.to_string()).ok()?;
    let to = from.join(response.headers().get(LOCATION)?.to_str().ok()?).ok()?;
    (to.origin() == from.origin()).then(|| to.as_str().parse().ok())?
}
