//! Decoding a reply that a server compressed although only `identity` was offered.

use std::io::Read;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use toolgate_core::effort;

const CHUNK_BYTES: usize = 16 << 10;
const STEPS_A_BYTE: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
    Unsupported,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Undecodable {
    TooLarge,
    Corrupt,
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut codings = headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .map(|value| value.as_bytes().to_ascii_lowercase());
        match (codings.next().as_deref(), codings.next()) {
            (None | Some(b"" | b"identity"), None) => Self::Identity,
            (Some(b"gzip" | b"x-gzip"), None) => Self::Gzip,
            _ => Self::Unsupported,
        }
    }

    pub fn decode(self, body: Bytes, max_bytes: usize) -> Result<Bytes, Undecodable> {
        match self {
            Self::Identity => Ok(body),
            Self::Unsupported => Err(Undecodable::Corrupt),
            Self::Gzip => {
                let mut decoded = Vec::new();
                let mut reader = flate2::read::MultiGzDecoder::new(&body[..]);
                while decoded.len() <= max_bytes && effort::spend(CHUNK_BYTES * STEPS_A_BYTE) {
                    let reading =
                        reader.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut decoded);
                    if reading.map_err(|_| Undecodable::Corrupt)? == 0 {
                        return Ok(decoded.into());
                    }
                }
                Err(Undecodable::TooLarge)
            }
        }
    }
}
