//! A client's socket, cut off when its headers trickle in or it stops reading. hyper's own limits
//! on headers end the connection without a word, and a refusal has to name its limit.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use http::StatusCode;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use super::Timeouts;

/// Of what a client sends during its connection's last reply.
const DISCARDED_BYTES: usize = 64 << 10;

/// A read of this much is part of a large body, and the rest is probably there too.
const LARGE_READ: usize = 32 << 10;

/// What the socket and its requests tell each other, past hyper.
#[derive(Default)]
pub struct Progress {
    head_arrived: AtomicBool,
    has_read_much: AtomicBool,
    is_flushed: AtomicBool,
    handed_over: Mutex<Option<Body>>,
}

impl Progress {
    pub fn note_head(&self) {
        self.head_arrived.store(true, Relaxed);
    }

    /// Since this was last asked.
    pub fn has_read_much(&self) -> bool {
        self.has_read_much.swap(false, Relaxed)
    }

    pub fn hand_over_after_flush(&self, body: Body) {
        self.is_flushed.store(false, Relaxed);
        _ = self.handed_over.lock().map(|mut slot| *slot = Some(body));
    }

    /// A standing reply's body, once its head has been sent.
    pub fn take_body(&self) -> Option<Body> {
        self.is_flushed.load(Relaxed).then(|| self.handed_over.lock().ok()?.take())?
    }
}

#[derive(PartialEq)]
enum Reading {
    Head,
    Body,
    /// A reply has begun, so the next byte starts another request.
    Nothing,
}

/// Made only once something has to be waited for, which the usual request never is.
type Timer = Option<Pin<Box<Sleep>>>;

fn has_run_out(timer: &mut Timer, limit: Duration, context: &mut Context<'_>) -> bool {
    timer.get_or_insert_with(|| Box::pin(sleep(limit))).as_mut().poll(context).is_ready()
}

pub struct GuardedSocket {
    stream: TcpStream,
    timeouts: Timeouts,
    progress: Arc<Progress>,
    reading: Reading,
    head_timer: Timer,
    write_timer: Timer,
}

impl GuardedSocket {
    pub fn new(stream: TcpStream, timeouts: Timeouts, progress: Arc<Progress>) -> Self {
        Self {
            stream,
            timeouts,
            progress,
            reading: Reading::Head,
            head_timer: None,
            write_timer: None,
        }
    }

    /// Waits until the client leaves, or sends more at once than a request that crossed the reply.
    pub async fn hung_up(&self) {
        let mut discarded = 0;
        while discarded < DISCARDED_BYTES && self.stream.readable().await.is_ok() {
            match self.stream.try_read(&mut [0; 4096]) {
                Ok(bytes @ 1..) => discarded += bytes,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => return,
            }
        }
    }

    fn note_head(&mut self) {
        if self.progress.head_arrived.load(Relaxed) {
            self.progress.head_arrived.store(false, Relaxed);
            (self.reading, self.head_timer) = (Reading::Body, None);
        }
    }

    fn refuse_head(&self, status: StatusCode, why: &str) -> io::Error {
        let reply = format!(
            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{why}\n",
            why.len() + 1
        );
        let _ = self.stream.try_write(reply.as_bytes());
        io::Error::other(why)
    }

    fn refuse_slow_head(&self) -> io::Error {
        let seconds = self.timeouts.head.as_secs();
        let why = format!("The headers did not arrive within the limit of {seconds} s.");
        self.refuse_head(StatusCode::REQUEST_TIMEOUT, &why)
    }

    /// In place of hyper's own reply, if that is about one of its limits.
    fn refuse_large_head(&self, reply: &[u8]) -> Option<io::Error> {
        let status = StatusCode::from_bytes(reply.strip_prefix(b"HTTP/1.1 ")?.get(..3)?).ok()?;
        let why = match status {
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => {
                "The headers are over the limit of 100 lines or 128 KiB."
            }
            StatusCode::URI_TOO_LONG => "The URL is over the limit of 64 KiB.",
            _ => return None,
        };
        Some(self.refuse_head(status, why))
    }
}

impl AsyncRead for GuardedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        this.note_head();
        let read = Pin::new(&mut this.stream).poll_read(context, buffer);
        if buffer.filled().len() >= LARGE_READ {
            this.progress.has_read_much.store(true, Relaxed);
        }
        match (&this.reading, read.is_ready()) {
            (Reading::Nothing, true) => this.reading = Reading::Head,
            (Reading::Head, false)
                if has_run_out(&mut this.head_timer, this.timeouts.head, context) =>
            {
                return Poll::Ready(Err(this.refuse_slow_head()));
            }
            _ => {}
        }
        read
    }
}

impl AsyncWrite for GuardedSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        this.note_head();
        let first = slices.first().map_or(&[][..], |first| &first[..]);
        if this.reading == Reading::Body && !first.starts_with(b"HTTP/1.1 100") {
            this.reading = Reading::Nothing;
        } else if this.reading == Reading::Head
            && let Some(refused) = this.refuse_large_head(first)
        {
            return Poll::Ready(Err(refused));
        }
        let written = Pin::new(&mut this.stream).poll_write_vectored(context, slices);
        if written.is_ready() {
            this.write_timer = None;
        } else if has_run_out(&mut this.write_timer, this.timeouts.write, context) {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes the socket only once its own buffer is empty.
        self.progress.is_flushed.store(true, Relaxed);
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
