//! Reading a body into memory, within its limit and its tenant's share.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::{Lease, Overloaded};

pub enum BodyError {
    /// With what was read so far; the rest is still in the body.
    TooLarge(Bytes),
    Overloaded(Overloaded, Bytes),
    Silent,
    Broken,
}

/// A length that is declared is checked, and held, before any of it is read.
pub async fn read_body<B>(
    body: &mut B,
    max_bytes: usize,
    silence: Duration,
    lease: &mut Lease,
) -> Result<Bytes, BodyError>
where
    B: Body<Data = Bytes> + Unpin,
{
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > max_bytes {
        return Err(BodyError::TooLarge(Bytes::new()));
    }
    let held_before = lease.held();
    lease.hold(held_before + declared).map_err(|why| BodyError::Overloaded(why, Bytes::new()))?;
    let mut whole = BytesMut::new();
    while let Some(frame) = timeout(silence, body.frame()).await.map_err(|_| BodyError::Silent)? {
        let chunk = frame.map_err(|_| BodyError::Broken)?.into_data().unwrap_or_default();
        let room = lease.hold(held_before + declared.max(whole.len() + chunk.len()));
        if whole.is_empty() && body.is_end_stream() && room.is_ok() && chunk.len() <= max_bytes {
            return Ok(chunk);
        }
        whole.reserve(declared.saturating_sub(whole.len()));
        whole.extend_from_slice(&chunk);
        if whole.len() > max_bytes {
            return Err(BodyError::TooLarge(whole.freeze()));
        }
        if let Err(why) = room {
            return Err(BodyError::Overloaded(why, whole.freeze()));
        }
    }
    Ok(whole.freeze())
}
