//! Relaying server-sent events one by one, as they arrive.

use std::borrow::Cow;
use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use toolgate_ledger::{Outcome, Refund};
use toolgate_mcp::body::Encoding;
use toolgate_mcp::reply::Reply;
use toolgate_mcp::skim::Skim;
use toolgate_mcp::sse::{Event, Item, Reader, Writer};

use super::whole::valid_utf8;
use super::{Exchange, Failure, UpstreamResponse};
use crate::answers::{self, Accepts, Response};
use crate::rules::{Ending, ListChange};
use crate::standing::Standing;
use crate::state::{EventState, Purpose};

/// How long a server may keep a stream open after its response.
const LINGER: Duration = Duration::from_secs(2);
const A_YEAR: Duration = Duration::from_secs(365 * 86_400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Waiting,
    Answered,
    Ended,
}

struct Relay {
    exchange: Box<Exchange>,
    upstream: Incoming,
    notices: watch::Receiver<Standing>,
    reader: Reader,
    writer: Writer,
    /// What is ready for the client: events, or only the response for one that takes just JSON.
    out: Vec<u8>,
    as_events: bool,
    phase: Phase,
    deadline: Instant,
    /// Whether the client holds an event id that it can come back with.
    is_resumable: bool,
    is_overflowing: bool,
    /// Follows an event that is too large to hold, while it still may be the call's result.
    skim: Option<Skim>,
    cancelled: Option<BoxFuture<'static, ()>>,
}

impl Exchange {
    pub(super) async fn relay_stream(
        mut self: Box<Self>,
        method: &http::Method,
        upstream: UpstreamResponse,
    ) -> Response {
        if Encoding::of(upstream.headers()) != Encoding::Identity {
            return self.fail(
                method,
                Failure::new("The server compressed its stream, which was not offered."),
            );
        }
        if self.is_standing() {
            self.settle(Ending::OK);
        }
        let mut relay = Box::new(Relay {
            notices: self.gateway.watcher.subscribe(&self.route),
            reader: Reader::new(self.gateway.limits.reply_bytes),
            writer: Writer::default(),
            out: Vec::new(),
            as_events: self.is_standing()
                || (self.accepts != Accepts::Json && self.status.is_success()),
            phase: Phase::Waiting,
            deadline: Instant::now() + self.patience(),
            is_resumable: self.handles.resumed.is_some(),
            is_overflowing: false,
            skim: None,
            cancelled: self.is_cancellable().then(|| Box::pin(self.cancelled()) as _),
            upstream: upstream.into_body(),
            exchange: self,
        });
        let status = relay.exchange.status;
        if !relay.as_events {
            while relay.phase == Phase::Waiting {
                relay.advance().await;
            }
            return answers::json(status, relay.out);
        }
        let chunks = stream::unfold(relay, |mut relay| async move {
            while relay.out.is_empty() && relay.phase != Phase::Ended {
                relay.advance().await;
            }
            let chunk = Bytes::from(std::mem::take(&mut relay.out));
            (!chunk.is_empty()).then_some((Ok::<_, Infallible>(chunk), relay))
        });
        answers::events(status, Body::from_stream(chunks))
    }

    fn patience(&self) -> Duration {
        if self.is_standing() { A_YEAR } else { self.gateway.limits.upstream_silence }
    }
}

impl Relay {
    async fn advance(&mut self) {
        tokio::select! {
            biased;
            Ok(()) = self.notices.changed() => self.heed_notice(),
            Some(()) = OptionFuture::from(self.cancelled.as_mut()) => {
                self.cancelled = None;
                self.end_with(Failure::cancelled());
            }
            frame = timeout_at(self.deadline, self.upstream.frame()) => match frame {
                Ok(Some(Ok(frame))) => self.take(&frame.into_data().unwrap_or_default()),
                Ok(_) => self.upstream_ended(),
                Err(_) => self.end_with(self.exchange.silence()),
            },
        }
        if let Err(failure) = self.exchange.record_sightings().await {
            (self.out, self.phase) = (Vec::new(), Phase::Waiting);
            self.end_with(failure);
        }
    }

    fn heed_notice(&mut self) {
        let standing = self.notices.borrow_and_update().clone();
        match standing {
            Standing::Doubtful if self.exchange.is_standing() => {
                self.end_with(Failure::new("The gateway is closing this stream. Open it again."));
            }
            Standing::Good | Standing::Doubtful => {}
            Standing::Ended => self.end_with(Failure(
                Ending::CANCELLED,
                "The grant's token was revoked, replaced or has expired.".to_owned(),
            )),
            Standing::Replaced(route, changes) => {
                self.notices = self.exchange.gateway.watcher.subscribe(&route);
                self.exchange.route = route;
                changes.iter().for_each(|change| self.announce(*change));
            }
        }
    }

    fn announce(&mut self, change: ListChange) {
        if !self.exchange.subscribed.contains(&change) {
            return;
        }
        let message = change.notification(self.exchange.asked.as_ref().map(|asked| &*asked.id));
        self.writer.write(&Item::message(message.into()), &mut self.out);
    }

    fn take(&mut self, chunk: &[u8]) {
        if self.phase == Phase::Waiting {
            self.deadline = Instant::now() + self.exchange.patience();
        }
        for item in self.reader.push(chunk) {
            match item {
                _ if self.phase == Phase::Ended => return,
                Item::Comment(_) if self.as_events => self.writer.write(&item, &mut self.out),
                Item::Comment(_) => {}
                Item::Overflow(ref data) => self.take_overflow(&item, data),
                Item::Event(event) => self.take_event(event),
            }
        }
        let held = self.exchange.body.len() + self.reader.held_bytes();
        if let Err(why) = self.exchange.lease.hold(held) {
            self.end_with(Failure::new(why.to_string()));
        }
    }

    fn take_overflow(&mut self, item: &Item, data: &[u8]) {
        if !std::mem::replace(&mut self.is_overflowing, true) {
            self.skim =
                self.exchange.skim().filter(|_| self.as_events && self.phase == Phase::Waiting);
        }
        if self.skim.as_mut().is_some_and(|skim| skim.push(data).is_ok()) {
            self.writer.write(item, &mut self.out);
        } else if !self.exchange.is_standing() {
            self.end_with(self.exchange.too_large());
        }
    }

    fn take_event(&mut self, mut event: Event) {
        event.id = event.id.map(|id| self.seal_event_id(&id));
        if std::mem::take(&mut self.is_overflowing) {
            if let Some(mut skim) = self.skim.take() {
                if skim.push(event.data.as_deref().unwrap_or_default()).is_err()
                    || !skim.is_complete()
                {
                    return self.end_with(self.exchange.too_large());
                }
                self.exchange.settle(Ending(Outcome::Unknown, Refund::Nothing));
                self.phase = Phase::Answered;
                return self.writer.write(&Item::Event(event), &mut self.out);
            }
            event.data = None;
        }
        let Some(data) = event.data.take_if(|data| !data.is_empty()) else {
            return self.write_event(event);
        };
        // Clients read only events of the default kind, so no other may count as the response.
        let is_message = event.kind.as_deref().is_none_or(|kind| matches!(kind, b"" | b"message"));
        let data = valid_utf8(data.into());
        let replies = if is_message { Reply::read_all(&data) } else { Vec::new() };
        let mut passed: Vec<_> =
            replies.iter().filter_map(|reply| self.take_message(reply)).collect();
        let last = passed.pop();
        for message in passed {
            self.write_event(Event { data: Some(message), ..Event::default() });
        }
        self.write_event(Event {
            kind: event.kind.filter(|_| last.is_some()),
            data: last,
            ..event
        });
    }

    fn take_message(&mut self, reply: &Reply<'_>) -> Option<Vec<u8>> {
        if self.phase != Phase::Waiting || !self.exchange.is_answered_by(reply) {
            return Some(self.exchange.pass(reply)?.into_owned().into());
        }
        (self.phase, self.deadline) = (Phase::Answered, Instant::now() + LINGER);
        let response = self.exchange.conclude(reply).map(Cow::into_owned);
        let response =
            response.unwrap_or_else(|failure| self.exchange.error_message(failure)).into();
        if self.as_events {
            return Some(response);
        }
        self.out = response;
        None
    }

    fn write_event(&mut self, event: Event) {
        if self.as_events && event != Event::default() {
            self.writer.write(&Item::Event(event), &mut self.out);
        }
    }

    fn seal_event_id(&mut self, id: &[u8]) -> Vec<u8> {
        // An empty id makes the client forget the last one.
        self.is_resumable = !id.is_empty();
        if id.is_empty() {
            return Vec::new();
        }
        let Exchange { gateway, route, asked, .. } = &*self.exchange;
        let state =
            EventState { upstream: String::from_utf8_lossy(id).into_owned(), asked: asked.clone() };
        gateway.sealer(&route.rules.identity).seal_json(Purpose::Event, &state).into()
    }

    fn upstream_ended(&mut self) {
        if self.is_resumable && self.as_events && !self.exchange.is_modern {
            self.exchange.settle(Ending(Outcome::Unknown, Refund::Nothing));
            self.phase = Phase::Ended;
        } else {
            self.end_with(Failure::new(
                "The server ended its stream with no response, and may have acted on the request.",
            ));
        }
    }

    fn end_with(&mut self, failure: Failure) {
        if std::mem::replace(&mut self.phase, Phase::Ended) != Phase::Waiting {
            return;
        }
        // A listener takes a stream that just ends as its cue to listen again.
        if self.exchange.is_standing() {
            return;
        }
        let error = self.exchange.error_message(failure).into();
        if !self.as_events {
            self.out = error;
            return;
        }
        if self.writer.is_mid_event() {
            self.writer.write(&Item::Event(Event::default()), &mut self.out);
        }
        self.writer.write(&Item::message(error), &mut self.out);
    }
}
