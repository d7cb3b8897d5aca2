//! An HTTP/1.1 connection with no task of its own. Whoever waits for its reply drives it, so a call
//! wakes one task, on one core.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use http_body_util::Full;
use hyper::client::conn::http1::{self, Connection, SendRequest};
use hyper::rt::{Read, ReadBufCursor, Write};

use crate::tls::Stream;

/// Then other tasks get their turn.
const ROUNDS_AT_ONCE: usize = 8;

/// It takes every wake-up of a connection and of its reply. Those that one gives the other stop
/// here, since tokio answers a task that wakes itself by waking another thread.
#[derive(Default)]
struct Signals {
    is_due: AtomicBool,
    waiting: AtomicWaker,
    /// hyper offers to take the next request while TLS still holds the end of the last.
    has_unsent: AtomicBool,
}

impl Wake for Signals {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_due.store(true, SeqCst);
        self.waiting.wake();
    }
}

pub(crate) struct Http1 {
    pub sender: SendRequest<Full<Bytes>>,
    /// `None` once it has closed.
    connection: Option<Box<Connection<Watched, Full<Bytes>>>>,
    signals: Arc<Signals>,
    waker: Waker,
}

impl Http1 {
    pub async fn over(stream: Stream) -> hyper::Result<Self> {
        let signals = Arc::new(Signals { is_due: true.into(), ..Signals::default() });
        #[expect(clippy::disallowed_methods, reason = "this is the guarded client")]
        let (sender, connection) = http1::handshake(Watched(stream, signals.clone())).await?;
        let waker = signals.clone().into();
        let mut new = Self { sender, connection: Some(Box::new(connection)), signals, waker };
        new.finish().await;
        Ok(new)
    }

    /// Does whatever needs no waiting.
    pub fn catch_up(&mut self) {
        self.signals.waiting.take();
        if self.signals.is_due.swap(false, SeqCst) {
            let context = &mut Context::from_waker(&self.waker);
            // An error reaches the reply that it breaks.
            self.connection.take_if(|connection| Pin::new(connection).poll(context).is_ready());
        }
    }

    /// Whether it has sent all of its last request and handed over all of the reply.
    pub fn is_free(&self) -> bool {
        self.sender.is_ready() && !self.signals.has_unsent.load(SeqCst)
    }

    pub fn is_busy(&self) -> bool {
        self.connection.is_some() && !self.is_free()
    }

    /// Polls something that only this connection can bring about.
    pub fn drive<T>(
        &mut self,
        context: &mut Context<'_>,
        mut poll: impl FnMut(&Self, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        for _ in 0..ROUNDS_AT_ONCE {
            self.catch_up();
            let polled = poll(self, &mut Context::from_waker(&self.waker));
            if polled.is_ready() {
                return polled;
            }
            self.signals.waiting.register(context.waker());
            if !self.signals.is_due.load(SeqCst) {
                return Poll::Pending;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    /// Drives it until it is free or closed.
    pub async fn finish(&mut self) {
        poll_fn(|context| {
            self.drive(
                context,
                |own, _| if own.is_busy() { Poll::Pending } else { Poll::Ready(()) },
            )
        })
        .await;
    }
}

/// A stream that tells whether its last flush had to wait.
struct Watched(Stream, Arc<Signals>);

type Polled<T> = Poll<io::Result<T>>;

impl Read for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Polled<()> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl Write for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Polled<usize> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Polled<usize> {
        Pin::new(&mut self.0).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled<()> {
        let flushed = Pin::new(&mut self.0).poll_flush(context);
        self.1.has_unsent.store(flushed.is_pending(), SeqCst);
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled<()> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
