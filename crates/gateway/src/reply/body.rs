//! Reading a server's reply as frames, within the limits on its size and its silence.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::response::Parts;
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};
use toolgate_egress::ResponseBody;
use toolgate_engine::{Failure, Frame};
use toolgate_mcp::body::{Encoding, Undecodable};
use toolgate_mcp::sse;
use toolgate_workload::{BodyError, Lease, Tenant, read_body};

use crate::route::RedisLedger;

/// The most that is read of a body that nobody wants, so that its connection can be used again.
const DISCARDED_BYTES: usize = 64 << 10;
/// On a processor.
const DECODE_TIME: Duration = Duration::from_secs(10);
const A_YEAR: Duration = Duration::from_secs(365 * 86_400);

/// A reply that the gateway has made in a server's place.
pub(crate) enum Made {
    Nothing,
    Whole(Bytes),
    /// The first frame, if it has come, and the others.
    Frames(Option<Frame>, mpsc::Receiver<Result<Frame, Failure>>),
}

enum Reading {
    Made(Box<Made>),
    Whole,
    /// It turned out too large to hold.
    InParts,
    Events {
        reader: Box<sse::Reader>,
        ready: std::vec::IntoIter<sse::Item>,
        deadline: Instant,
    },
}

pub(crate) struct ReplyBody {
    /// `None` before it has begun, and once it is read.
    incoming: Option<ResponseBody>,
    reading: Reading,
    pub encoding: Encoding,
    status: StatusCode,
    has_session: bool,
    /// Whether one that can't be held may go out in parts.
    pub may_split: bool,
    max_bytes: usize,
    /// `None` once the time that is left no longer depends on what the server sends.
    silence: Option<Duration>,
    limit_on_silence: Duration,
    tenant: Arc<Tenant>,
    pub lease: Lease,
    /// What the lease holds for the request.
    request_bytes: usize,
}

fn cut_short() -> Failure {
    Failure::new("The server's reply was cut short.")
}

impl ReplyBody {
    pub fn new(RedisLedger { gateway, route }: &RedisLedger, lease: Lease) -> Self {
        Self {
            incoming: None,
            reading: Reading::Whole,
            encoding: Encoding::Identity,
            status: StatusCode::OK,
            has_session: false,
            may_split: false,
            max_bytes: gateway.limits.reply_bytes,
            silence: Some(gateway.limits.upstream_silence),
            limit_on_silence: gateway.limits.upstream_silence,
            tenant: route.context.tenant.clone(),
            request_bytes: lease.held(),
            lease,
        }
    }

    pub fn begin(&mut self, head: &Parts, incoming: ResponseBody, has_session: bool) {
        self.encoding = Encoding::of(&head.headers);
        self.status = head.status;
        self.has_session = has_session;
        self.incoming = Some(incoming);
        self.reading = Reading::Whole;
    }

    pub fn begin_made(&mut self, status: StatusCode, made: Made) -> Result<(), Failure> {
        if let Made::Whole(message) = &made {
            self.lease
                .hold(self.request_bytes + message.len())
                .map_err(|why| Failure::new(why.to_string()))?;
        }
        (self.status, self.reading) = (status, Reading::Made(Box::new(made)));
        Ok(())
    }

    pub fn discard(&mut self) {
        if let Some(incoming) = self.incoming.take().filter(|incoming| !incoming.is_end_stream()) {
            tokio::spawn(timeout(
                Duration::from_secs(1),
                Limited::new(incoming, DISCARDED_BYTES).collect(),
            ));
        }
    }

    pub fn read_as_events(&mut self, may_stay_silent: bool) {
        if matches!(self.reading, Reading::Made(_)) {
            return;
        }
        let deadline = Instant::now() + self.limit_on_silence;
        self.reading = Reading::Events {
            reader: Box::new(sse::Reader::new(self.max_bytes)),
            ready: Vec::new().into_iter(),
            deadline,
        };
        if may_stay_silent {
            self.end_within(A_YEAR);
        }
    }

    /// For a stream of events, whatever the server sends meanwhile.
    pub fn end_within(&mut self, time: Duration) {
        if let Reading::Events { deadline, .. } = &mut self.reading
            && self.silence.take().is_some()
        {
            *deadline = Instant::now() + time;
        } else if let Reading::Made(made) = &mut self.reading
            && let Made::Frames(_, others) = &mut **made
        {
            // Whatever makes them sees that, and cancels the call if it is still open.
            others.close();
        }
    }

    pub fn too_large(&self) -> Failure {
        Failure::too_large(self.max_bytes)
    }

    /// Nothing is lost if it is cancelled on a stream of events.
    pub async fn next(&mut self) -> Result<Option<Frame>, Failure> {
        match self.reading {
            Reading::Made(ref mut made) => match &mut **made {
                Made::Frames(first @ Some(_), _) => Ok(first.take()),
                Made::Frames(None, others) => others.recv().await.transpose(),
                made => match std::mem::replace(made, Made::Nothing) {
                    Made::Whole(message) => Ok(Some(Frame::message(message))),
                    _ => Err(self.lacks_response()),
                },
            },
            Reading::Whole => self.whole().await.map(Some),
            Reading::InParts => Box::pin(self.next_part()).await.map(Some),
            Reading::Events { .. } => self.next_event().await,
        }
    }

    fn lacks_response(&self) -> Failure {
        Failure::new(match self.status.as_u16() {
            404 if self.has_session => {
                "The server no longer knows this session. Start a new one with `initialize`."
                    .to_owned()
            }
            200..300 => format!(
                "The server answered HTTP {} with no response to this request.",
                self.status
            ),
            500.. => format!(
                "The server answered HTTP {}, and may have acted on the request.",
                self.status
            ),
            _ => format!("The server answered HTTP {}.", self.status),
        })
    }

    async fn whole(&mut self) -> Result<Frame, Failure> {
        let mut incoming = self.incoming.take().ok_or_else(|| self.lacks_response())?;
        match read_body(&mut incoming, self.max_bytes, self.limit_on_silence, &mut self.lease).await
        {
            Ok(body) if self.encoding == Encoding::Identity => Ok(Frame::message(body)),
            Ok(body) => Box::pin(self.decode(body)).await.map(Frame::message),
            Err(BodyError::TooLarge(start) | BodyError::Overloaded(_, start))
                if self.may_split && self.encoding == Encoding::Identity =>
            {
                self.incoming = Some(incoming);
                self.reading = Reading::InParts;
                let _ = self.lease.hold(self.request_bytes);
                if start.is_empty() {
                    Box::pin(self.next_part()).await
                } else {
                    Ok(Frame::Oversized(start))
                }
            }
            Err(BodyError::TooLarge(_)) => Err(self.too_large()),
            Err(BodyError::Overloaded(why, _)) => Err(Failure::new(why.to_string())),
            Err(BodyError::Silent) => Err(Failure::silence(self.limit_on_silence)),
            Err(BodyError::Broken) => Err(cut_short()),
        }
    }

    async fn decode(&mut self, body: Bytes) -> Result<Bytes, Failure> {
        let overloaded = |why: toolgate_workload::Overloaded| Failure::new(why.to_string());
        let bounds = (self.encoding, self.max_bytes);
        let decoding =
            self.tenant.run(DECODE_TIME, (&body, &bounds), |body, (encoding, max_bytes)| {
                encoding.decode(body.clone(), *max_bytes)
            });
        let decoded = decoding.await.map_err(overloaded)?.map_err(|why| match why {
            Undecodable::TooLarge => self.too_large(),
            Undecodable::Corrupt => {
                Failure::new("The server's reply is compressed in a way that was not offered.")
            }
        })?;
        self.lease.hold(self.request_bytes + decoded.len()).map_err(overloaded)?;
        Ok(decoded)
    }

    async fn next_part(&mut self) -> Result<Frame, Failure> {
        let incoming = self.incoming.as_mut().ok_or_else(cut_short)?;
        match timeout(self.limit_on_silence, incoming.frame()).await {
            Ok(Some(Ok(frame))) => Ok(Frame::Oversized(frame.into_data().unwrap_or_default())),
            Ok(None) => {
                self.incoming = None;
                Ok(Frame::message(Bytes::new()))
            }
            Ok(Some(Err(_))) | Err(_) => Err(cut_short()),
        }
    }

    async fn next_event(&mut self) -> Result<Option<Frame>, Failure> {
        let (Reading::Events { reader, ready, deadline }, Some(incoming)) =
            (&mut self.reading, &mut self.incoming)
        else {
            return Ok(None);
        };
        loop {
            if let Some(item) = ready.next() {
                return Ok(Some(item.into()));
            }
            let arriving = timeout_at(*deadline, incoming.frame());
            let Some(Ok(frame)) =
                arriving.await.map_err(|_| Failure::silence(self.limit_on_silence))?
            else {
                return Ok(None);
            };
            *deadline = self.silence.map_or(*deadline, |silence| Instant::now() + silence);
            let chunk = frame.into_data().unwrap_or_default();
            let held = self.request_bytes + reader.held_bytes() + chunk.len();
            *ready = reader.push(&chunk).into_iter();
            self.lease.hold(held).map_err(|why| Failure::new(why.to_string()))?;
        }
    }
}
