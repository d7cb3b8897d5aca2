//! A reply that stays open for hours and is mostly silent. hyper would keep two buffers for it, so
//! it sends only the head, and the rest is written here.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::{Buf, Bytes};
use http::{Response, StatusCode};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::io::AsyncWriteExt;

use crate::socket::{GuardedSocket, Progress};

/// Marks such a reply, among its extensions. It is the last on its connection.
#[derive(Clone, Copy)]
pub struct Standing;

/// Whether it is marked, and hyper would send it in chunks to a client of HTTP/1.1.
pub(crate) fn is_standing(response: &Response<Body>) -> bool {
    response.extensions().get::<Standing>().is_some()
        && response.status() == StatusCode::OK
        && http_body::Body::size_hint(response.body()).exact().is_none()
}

/// Stands in for the body. hyper asks for it once it has put the head in its buffer.
pub(crate) struct Handover(pub Option<Body>, pub Arc<Progress>);

impl http_body::Body for Handover {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self(body, progress) = self.get_mut();
        if let Some(body) = body.take() {
            progress.hand_over_after_flush(body);
        }
        Poll::Pending
    }
}

/// Until the body ends or fails, or the client leaves.
pub(crate) async fn send(socket: &mut GuardedSocket, body: &mut Body) -> Option<()> {
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            () = socket.hung_up() => return None,
        };
        let Some(frame) = frame else { break };
        // An empty chunk would end the reply.
        if let Some(data) = frame.ok()?.into_data().ok().filter(|data| !data.is_empty()) {
            let size = format!("{:X}\r\n", data.len());
            let mut chunk = size.as_bytes().chain(data).chain(&b"\r\n"[..]);
            socket.write_all_buf(&mut chunk).await.ok()?;
        }
    }
    socket.write_all(b"0\r\n\r\n").await.ok()?;
    socket.shutdown().await.ok()
}
