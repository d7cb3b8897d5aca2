//! Decoding a reply that a server compressed although only `identity` was offered.

use std::io::Read;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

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
                let mut reader =
                    flate2::read::MultiGzDecoder::new(&body[..]).take(max_bytes as u64 + 1);
                match reader.read_to_end(&mut decoded) {
                    Ok(length) if length <= max_bytes => Ok(decoded.into()),
                    Ok(_) => Err(Undecodable::TooLarge),
                    Err(_) => Err(Undecodable::Corrupt),
                }
            }
        }
    }
}
