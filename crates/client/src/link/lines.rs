//! Reading lines, in bounded memory.

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Whole(Vec<u8>),
    /// Given as soon as it is known; the rest of it is skipped.
    Overlong,
}

pub struct Lines<R> {
    reader: BufReader<R>,
    max_bytes: usize,
    line: Vec<u8>,
    is_skipping: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(source: R, max_bytes: usize) -> Self {
        Self {
            reader: BufReader::with_capacity(64 << 10, source),
            max_bytes,
            line: Vec::new(),
            is_skipping: false,
        }
    }

    /// `None` at the end. Nothing is lost if it is cancelled.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            let chunk = self.reader.fill_buf().await.unwrap_or_default();
            if chunk.is_empty() {
                return (!self.line.is_empty())
                    .then(|| Line::Whole(std::mem::take(&mut self.line)));
            }
            let end = memchr::memchr(b'\n', chunk);
            let was_skipping = self.is_skipping;
            let length = end.unwrap_or(chunk.len());
            if !was_skipping {
                self.line.extend_from_slice(&chunk[..length]);
            }
            self.reader.consume(length + usize::from(end.is_some()));
            let is_overlong = self.line.len() > self.max_bytes;
            self.is_skipping = (was_skipping || is_overlong) && end.is_none();
            if is_overlong {
                self.line = Vec::new();
                return Some(Line::Overlong);
            } else if end.is_some() && !was_skipping {
                return Some(Line::Whole(std::mem::take(&mut self.line)));
            }
        }
    }
}
