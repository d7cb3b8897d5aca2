//! TLS: whom to trust, and which version of HTTP to offer.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper::rt::{Read, Write};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::Connection;
use hyper_util::rt::TokioIo;
use moka::future::Cache;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpStream;
use toolgate_core::text::cause_chain;
use tower::Service;

use crate::SetupError;
use crate::connect::{BoxError, GuardedConnector};

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let problem = |cause: String| SetupError::CaFile { path: path.to_owned(), cause };
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(all) if all.is_empty() => Err(problem("it holds no PEM certificate".to_owned())),
        read => read.map_err(|error| problem(error.to_string())),
    }
}

fn trusted_roots(ca_file: Option<&Path>) -> Result<rustls::RootCertStore, SetupError> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
        .add_parsable_certificates(ca_file.map(read_certificates).transpose()?.unwrap_or_default());
    if roots.is_empty() {
        tracing::warn!("no CA certificates were found, so https servers can't be reached");
    }
    Ok(roots)
}

const ORIGINS_REMEMBERED: u64 = 10_000;
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

type Connected = Result<MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub(crate) trait Transport: Read + Write + Send + Sync + Unpin {}

impl<T: Read + Write + Send + Sync + Unpin> Transport for T {}

/// Boxed, since TLS takes over a kilobyte, which a plain connection has no use for.
pub(crate) type Stream = Box<dyn Transport>;

/// With whether it speaks HTTP/2.
fn boxed(stream: MaybeHttpsStream<TokioIo<TcpStream>>) -> (Stream, bool) {
    let is_http2 = stream.connected().is_negotiated_h2();
    match stream {
        MaybeHttpsStream::Http(plain) => (Box::new(plain), is_http2),
        MaybeHttpsStream::Https(secure) => (Box::new(secure), is_http2),
    }
}

/// HTTP/2 is only for a server that doesn't agree to HTTP/1.1. Its one connection takes about a
/// hundred streams, so some callers' standing streams would keep every other's call waiting.
pub(crate) struct TlsConnector {
    http1: HttpsConnector<GuardedConnector>,
    either: HttpsConnector<GuardedConnector>,
    /// The origins that didn't agree, to spare them a second handshake for each connection.
    declining: Cache<Uri, ()>,
}

/// A server may say so with an alert, or by choosing no protocol.
fn has_declined(outcome: &Connected) -> bool {
    match outcome {
        Ok(MaybeHttpsStream::Https(stream)) => stream.inner().get_ref().1.alpn_protocol().is_none(),
        Ok(MaybeHttpsStream::Http(_)) => false,
        Err(error) => cause_chain(&**error).contains("NoApplicationProtocol"),
    }
}

impl TlsConnector {
    pub fn new(guarded: GuardedConnector, ca_file: Option<&Path>) -> Result<Self, SetupError> {
        let config = rustls::ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(trusted_roots(ca_file)?)
        .with_no_client_auth();
        let offering = |protocols: &[&str]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
            HttpsConnector::from((guarded.clone(), config))
        };
        Ok(Self {
            http1: offering(&["http/1.1"]),
            either: offering(&["http/1.1", "h2"]),
            declining: Cache::builder()
                .max_capacity(ORIGINS_REMEMBERED)
                .time_to_live(REMEMBERED_FOR)
                .build(),
        })
    }

    pub async fn connect(&self, origin: &Uri) -> Result<(Stream, bool), BoxError> {
        if !self.declining.contains_key(origin) {
            let outcome = self.http1.clone().call(origin.clone()).await;
            if !has_declined(&outcome) {
                return outcome.map(boxed);
            }
            self.declining.insert(origin.clone(), ()).await;
        }
        self.either.clone().call(origin.clone()).await.map(boxed)
    }
}
