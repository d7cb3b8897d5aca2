//! Finding an open connection for a request, or making one. hyper-util's pool gives each
//! connection a task, which costs a call about 6% more.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use foldhash::HashMap;
use http::uri::Scheme;
use http::{Response, Uri};
use tokio::time::{sleep, timeout};

use crate::connect::{BoxError, timed_out};
use crate::origin::{LONGEST_IDLE, Link, Origin, Outgoing, ResponseBody};
use crate::tls::TlsConnector;
use crate::{Blocked, SendError};

/// Those of one scheme, by their authority.
type Origins = Mutex<HashMap<Box<str>, Arc<Origin>>>;

fn lock(origins: &Origins) -> MutexGuard<'_, HashMap<Box<str>, Arc<Origin>>> {
    origins.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Pool {
    connector: TlsConnector,
    /// For a whole attempt: the name, the socket and the handshakes.
    connect_timeout: Duration,
    http: Arc<Origins>,
    https: Arc<Origins>,
}

impl Pool {
    pub fn new(connector: TlsConnector, connect_timeout: Duration) -> Self {
        Self { connector, connect_timeout, http: Arc::default(), https: Arc::default() }
    }

    fn origin_of(&self, uri: &Uri) -> Option<Arc<Origin>> {
        let origins = match uri.scheme()? {
            scheme if *scheme == Scheme::HTTP => &self.http,
            scheme if *scheme == Scheme::HTTPS => &self.https,
            _ => return None,
        };
        let (authority, mut known) = (uri.authority()?.as_str(), lock(origins));
        if let Some(origin) = known.get(authority) {
            return Some(origin.clone());
        }
        let origin = Arc::new(Origin::of(uri)?);
        known.insert(authority.into(), origin.clone());
        tokio::spawn(close_when_idle(Arc::downgrade(origins), authority.into()));
        Some(origin)
    }

    async fn dial(&self, origin: &Arc<Origin>) -> Result<Link, SendError> {
        let dialling =
            async { Ok(origin.link_over(self.connector.connect(&origin.uri).await?).await?) };
        let limit = self.connect_timeout;
        let dialled = timeout(limit, dialling).await;
        dialled.unwrap_or_else(|_| Err(timed_out(limit))).map_err(not_connected)
    }

    /// `request` makes it again for each connection that turns out to have closed before any of it was sent.
    pub async fn send(
        &self,
        uri: &Uri,
        request: impl Fn() -> Outgoing,
    ) -> Result<Response<ResponseBody>, SendError> {
        let invalid = || SendError::Connect("its URL is not valid".to_owned());
        let origin = self.origin_of(uri).ok_or_else(invalid)?;
        loop {
            let (link, is_new) = match origin.open_link() {
                Some(link) => (link, false),
                None => (Box::pin(self.dial(&origin)).await?, true),
            };
            match link.send(request()).await {
                Ok(response) => return Ok(response),
                Err(error) if error.message().is_none() => {
                    return Err(SendError::Exchange(error.into_error()));
                }
                Err(_) if is_new => {
                    return Err(SendError::Connect("it closed the connection at once".to_owned()));
                }
                Err(_) => {}
            }
        }
    }
}

/// Ends by forgetting the origin, once nothing is open to it.
async fn close_when_idle(origins: Weak<Origins>, authority: Box<str>) {
    loop {
        sleep(LONGEST_IDLE).await;
        let Some(origins) = origins.upgrade() else { return };
        let Some(origin) = lock(&origins).get(&authority).cloned() else { return };
        origin.close_idle();
        let mut known = lock(&origins);
        // Any holder besides the map and this task is a request.
        if Arc::strong_count(&origin) == 2 && !origin.has_connections() {
            known.remove(&authority);
            return;
        }
    }
}

fn not_connected(error: BoxError) -> SendError {
    let first: &dyn std::error::Error = &*error;
    let causes = || std::iter::successors(Some(first), |&cause| cause.source());
    match causes().find_map(|cause| cause.downcast_ref::<Blocked>()) {
        Some(blocked) => SendError::Blocked(*blocked),
        None => SendError::Connect(match causes().last().map(ToString::to_string) {
            Some(cause) if cause.contains("InvalidContentType") => {
                "it doesn't speak TLS; its URL may have to start with http://".to_owned()
            }
            cause => cause.unwrap_or_default(),
        }),
    }
}
