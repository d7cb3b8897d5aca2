//! Reading a body into memory, within its limit and its organization's share.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::load::{Lease, Overloaded};

pub(crate) enum Unread {
    /// With what was read so far; the rest is still in the body.
    TooLarge(Bytes),
    Overloaded(Overloaded, Bytes),
    Silent,
    Broken,
}

pub(crate) async fn read_whole<B>(
    body: &mut B,
    max_bytes: usize,
    silence: Duration,
    lease: &mut Lease,
) -> Result<Bytes, Unread>
where
    B: Body<Data = Bytes> + Unpin,
{
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > max_bytes {
        return Err(Unread::TooLarge(Bytes::new()));
    }
    let (mut whole, held_before) = (BytesMut::new(), lease.held());
    while let Some(frame) = timeout(silence, body.frame()).await.map_err(|_| Unread::Silent)? {
        let chunk = frame.map_err(|_| Unread::Broken)?.into_data().unwrap_or_default();
        let room = lease.hold(held_before + whole.len() + chunk.len());
        if whole.is_empty() && body.is_end_stream() && room.is_ok() && chunk.len() <= max_bytes {
            return Ok(chunk);
        }
        whole.reserve(declared.saturating_sub(whole.len()));
        whole.extend_from_slice(&chunk);
        if whole.len() > max_bytes {
            return Err(Unread::TooLarge(whole.freeze()));
        }
        if let Err(why) = room {
            return Err(Unread::Overloaded(why, whole.freeze()));
        }
    }
    Ok(whole.freeze())
}
