//! Checking an export, with nothing but the file.

use std::io::{self, BufRead, Read};

use serde::Deserialize;
use toolgate_core::text::printable;
use toolgate_core::token::{hex, sha256};

use super::Checkpoint;

const LINE_BYTES: u64 = 16 << 20;

/// The first thing that is wrong.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("the file can't be read")]
    Unreadable(#[from] io::Error),
    #[error(
        "line 1 is altered, or this is no signed export: those come from /calls/export and /activity/export, and must be kept byte for byte"
    )]
    Foreign,
    #[error("record {seq}, on line {line}, is altered")]
    Altered { seq: i64, line: usize },
    #[error("record {seq} is missing; it belongs before line {line}")]
    Missing { seq: i64, line: usize },
    #[error("record {seq}, on line {line}, is out of order or repeated")]
    Reordered { seq: i64, line: usize },
    #[error("the end is cut off: no signed checkpoint follows record {0}")]
    CutOff(i64),
    #[error("the file is empty")]
    Empty,
    #[error("the checkpoint on line {0} is altered: its signature doesn't hold")]
    Unsigned(usize),
    #[error("line {0} was added after the checkpoint")]
    Added(usize),
    #[error(
        "the records don't lead to the signed checkpoint: some were altered, and their hashes made again"
    )]
    Rewritten,
    #[error("the service would not sign it: {0}")]
    Refused(String),
}

#[derive(Clone, Deserialize)]
struct Link {
    seq: i64,
    prev: String,
    #[serde(skip)]
    hash: String,
    #[serde(skip)]
    line: usize,
}

impl Link {
    /// `None` unless the line has its own hash.
    fn read(text: &str, line: usize) -> Option<Self> {
        let (start, hash) = text.strip_suffix(r#""}"#)?.rsplit_once(r#","hash":""#)?;
        let unhashed = format!("{start}}}");
        let link: Self = serde_json::from_str(&unhashed)
            .ok()
            .filter(|_| hex(&sha256(unhashed.as_bytes())) == hash)?;
        Some(Self { hash: hash.to_owned(), line, ..link })
    }
}

/// The lines that aren't blank, each after its number.
struct Lines<R>(R, usize);

impl<R: BufRead> Lines<R> {
    fn next(&mut self) -> io::Result<Option<(usize, String)>> {
        loop {
            let mut bytes = Vec::new();
            if self.0.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            self.1 += 1;
            let text = String::from_utf8_lossy(&bytes);
            match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
                "" => {}
                text => return Ok(Some((self.1, text.to_owned()))),
            }
        }
    }

    /// A record that isn't where it belongs is either further on, or gone.
    fn account_for(&mut self, seq: i64, line: usize) -> io::Result<Flaw> {
        while let Some((line, text)) = self.next()? {
            if text.starts_with(&format!(r#"{{"seq":{seq},"#)) {
                return Ok(Flaw::Reordered { seq, line });
            }
        }
        Ok(Flaw::Missing { seq, line })
    }
}

fn check_ends(
    checkpoint: &Checkpoint,
    ends: Option<&(Link, Link)>,
    line: usize,
) -> Result<(), Flaw> {
    let Checkpoint { after_seq, after_hash, last_seq, last_hash, .. } = checkpoint;
    match ends {
        _ if *after_seq < 0 => Err(Flaw::Rewritten),
        None if (last_seq, last_hash) == (after_seq, after_hash) => Ok(()),
        None if last_seq == after_seq => Err(Flaw::Rewritten),
        None => Err(Flaw::Missing { seq: after_seq.saturating_add(1), line }),
        Some((first, _)) if first.seq.saturating_sub(1) > *after_seq => {
            Err(Flaw::Missing { seq: after_seq + 1, line: first.line })
        }
        Some((_, last)) if last.seq < *last_seq => Err(Flaw::Missing { seq: last.seq + 1, line }),
        Some((first, last)) if first.prev == *after_hash && last.hash == *last_hash => Ok(()),
        Some(_) => Err(Flaw::Rewritten),
    }
}

/// Gives the checkpoint. Whether its key is the right one is for the caller to say.
pub fn verify(export: impl BufRead) -> Result<Checkpoint, Flaw> {
    let mut lines = Lines(export, 0);
    let mut ends = None::<(Link, Link)>;
    while let Some((line, text)) = lines.next()? {
        if text.starts_with(r#"{"type":"checkpoint""#) {
            let checkpoint = Checkpoint::read_signed(&text).ok_or(Flaw::Unsigned(line))?;
            if let Some((line, _)) = lines.next()? {
                return Err(Flaw::Added(line));
            }
            return check_ends(&checkpoint, ends.as_ref(), line).map(|()| checkpoint);
        } else if let Some(message) = text.strip_prefix(r#"{"type":"error","message":"#) {
            return Err(Flaw::Refused(
                printable(message.trim_matches(['"', '}']), 300).into_owned(),
            ));
        }
        let link = Link::read(&text, line);
        let Some((_, last)) = &mut ends else {
            let stated = || text.strip_prefix(r#"{"seq":"#)?.split(',').next()?.parse().ok();
            let link = link
                .ok_or_else(|| stated().map_or(Flaw::Foreign, |seq| Flaw::Altered { seq, line }))?;
            ends = Some((link.clone(), link));
            continue;
        };
        let seq = last.seq.saturating_add(1);
        *last = match link {
            None => return Err(Flaw::Altered { seq, line }),
            Some(link) if link.seq < seq => return Err(Flaw::Reordered { seq: link.seq, line }),
            Some(link) if link.seq > seq => return Err(lines.account_for(seq, line)?),
            Some(link) if link.prev != last.hash => {
                return Err(Flaw::Altered { seq: last.seq, line: last.line });
            }
            Some(link) => link,
        };
    }
    Err(ends.map_or(Flaw::Empty, |(_, last)| Flaw::CutOff(last.seq)))
}
