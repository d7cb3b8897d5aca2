//! Relaying server-sent events one by one, as they arrive.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream;
use http::Method;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use toolgate_engine::ledger::Ending;
use toolgate_engine::{Failure, Frame, Released, Upstream};
use toolgate_mcp::body::Encoding;
use toolgate_mcp::sse::{Event, Item, Writer};

use super::Relay;
use crate::cancellation::{after_a_while, cancelled, tells_server};
use crate::responses::{self, Accepts, Response};
use crate::watcher::RouteStatus;

/// How long a server may keep a stream open after its response.
const LINGER: Duration = Duration::from_secs(2);

const REFUSING_TIME: Duration = Duration::from_secs(10);

/// Load balancers cut a connection that is silent for a minute, or for half of one.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(20);

struct EventRelay {
    relay: Box<Relay>,
    notices: watch::Receiver<RouteStatus>,
    cancelled: Option<BoxFuture<'static, ()>>,
    /// False for a client that takes only the response.
    takes_events: bool,
    writer: Writer,
    keep_alive_at: Instant,
    has_ended: bool,
}

impl Relay {
    pub(super) async fn relay_stream(mut self: Box<Self>) -> Response {
        if self.upstream.body.encoding != Encoding::Identity {
            return self
                .fail(Failure::new("The server compressed its stream, which was not offered."));
        }
        let status = self.upstream.status;
        let is_standing = self.exchange.is_standing();
        self.upstream.body.read_as_events(is_standing);
        let ledger = self.exchange.ledger();
        let mut events = Box::new(EventRelay {
            notices: ledger.gateway.watcher.subscribe(&ledger.route),
            cancelled: cancelled(&self.exchange, self.sender)
                .map(|cancelled| Box::pin(after_a_while(cancelled)) as _),
            takes_events: is_standing || (self.accepts != Accepts::Json && status.is_success()),
            writer: Writer::default(),
            keep_alive_at: Instant::now() + KEEP_ALIVE_EVERY,
            has_ended: false,
            relay: self,
        });
        if is_standing {
            events.relay.exchange.settle(Ending::OK);
        }
        if !events.takes_events {
            let response = events
                .response()
                .await
                .unwrap_or_else(|failure| events.relay.exchange.fail(failure));
            return events.relay.send_whole(&response);
        }
        let chunks = stream::unfold(events, async |mut events| {
            Some((Ok::<_, Infallible>(events.next_chunk().await?), events))
        });
        let mut response = responses::events(status, Body::from_stream(chunks));
        if is_standing {
            response.extensions_mut().insert(toolgate_listen::Standing);
        }
        response
    }
}

impl EventRelay {
    /// What the next frame or notice comes to. `None` once the server has ended its stream.
    async fn advance(&mut self) -> Result<Option<Vec<Released>>, Failure> {
        let frame = tokio::select! {
            biased;
            Ok(()) = self.notices.changed() => return self.heed_notice().map(Some),
            Some(()) = OptionFuture::from(self.cancelled.as_mut()) => return Err(Failure::cancelled()),
            frame = self.relay.upstream.next() => frame?,
            () = sleep_until(self.keep_alive_at), if self.takes_events => return Ok(Some(Vec::new())),
        };
        match frame {
            Some(Frame::Oversized(_)) if !self.takes_events => {
                Err(self.relay.upstream.body.too_large())
            }
            Some(frame) => {
                let released = self.relay.exchange.relay(frame).await?;
                self.refuse_questions();
                Ok(Some(released))
            }
            None => Ok(None),
        }
    }

    fn refuse_questions(&mut self) {
        let exchange = &mut self.relay.exchange;
        if let Some((headers, refusals)) = exchange.take_refusals()
            && tells_server(exchange)
            && let Ok(lease) = exchange.ledger().route.context.tenant.open()
        {
            let ledger = exchange.ledger().clone();
            tokio::spawn(timeout(REFUSING_TIME, async move {
                let _lease = lease;
                for refusal in refusals {
                    let _ = ledger.dial(Method::POST, headers.clone(), refusal.into()).await;
                }
            }));
        }
    }

    fn heed_notice(&mut self) -> Result<Vec<Released>, Failure> {
        let exchange = &mut self.relay.exchange;
        let status = self.notices.borrow_and_update().clone();
        match status {
            RouteStatus::Doubtful if exchange.is_standing() => {
                Err(Failure::new("The gateway is closing this stream. Open it again."))
            }
            RouteStatus::Good | RouteStatus::Doubtful => Ok(Vec::new()),
            RouteStatus::Ended(why) => Err(Failure(Ending::CANCELLED, why.to_string())),
            RouteStatus::Replaced(route, changes) => {
                self.notices = exchange.ledger().gateway.watcher.subscribe(&route);
                exchange.retarget(exchange.ledger().with(route));
                Ok(changes.iter().filter_map(|change| exchange.announcement(*change)).collect())
            }
        }
    }

    async fn response(&mut self) -> Result<Released, Failure> {
        loop {
            let released = self.advance().await?.ok_or_else(Failure::no_response)?;
            if let Some(response) = released.into_iter().find(Released::is_response) {
                return Ok(response);
            }
        }
    }

    async fn next_chunk(&mut self) -> Option<Bytes> {
        let mut out = Vec::new();
        while out.is_empty() && !self.has_ended {
            match self.advance().await {
                Ok(Some(released)) => released
                    .into_iter()
                    .for_each(|each| each.write_event(&mut self.writer, &mut out)),
                Ok(None) if self.relay.exchange.is_resumable() => {
                    self.relay.exchange.settle(Ending::UNKNOWN);
                    self.has_ended = true;
                }
                Ok(None) => self.end_with(Failure::no_response(), &mut out),
                Err(failure) => self.end_with(failure, &mut out),
            }
            let now = Instant::now();
            if now >= self.keep_alive_at && out.is_empty() && !self.writer.is_mid_event() {
                out.extend(b":\n\n");
            }
            if now >= self.keep_alive_at || !out.is_empty() {
                self.keep_alive_at = now + KEEP_ALIVE_EVERY;
            }
            if self.relay.exchange.is_answered() {
                self.relay.upstream.body.end_within(LINGER);
                self.has_ended |= self.relay.exchange.is_standing();
            }
        }
        (!out.is_empty()).then(|| out.into())
    }

    fn end_with(&mut self, failure: Failure, out: &mut Vec<u8>) {
        self.has_ended = true;
        let exchange = &mut self.relay.exchange;
        // A listener takes a stream that just ends as its cue to listen again.
        if exchange.is_answered() || exchange.is_standing() {
            return;
        }
        if self.writer.is_mid_event() {
            self.writer.write(&Item::Event(Event::default()), out);
        }
        exchange.fail(failure).write_event(&mut self.writer, out);
    }
}
