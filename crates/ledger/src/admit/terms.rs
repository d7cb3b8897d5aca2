//! Many values as one argument, since Lua pays for each argument and for each number that it has to parse.

use std::io::Write;

use redis::{Cmd, RedisWrite};
use uuid::Uuid;

/// Each method names the code that `struct.unpack` reads its value with.
pub(super) struct Terms(pub Vec<u8>);

impl Terms {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// `s`
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes()).bytes(b"\0")
    }

    /// `s`
    pub fn id(&mut self, id: Uuid) -> &mut Self {
        self.text(id.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
    }

    /// `s`, to compare with a number as Redis has it.
    pub fn digits(&mut self, number: u64) -> &mut Self {
        // Writing to memory can't fail.
        _ = write!(self.0, "{number}\0");
        self
    }

    /// `B`
    pub fn flag(&mut self, flag: bool) -> &mut Self {
        self.bytes(&[flag.into()])
    }

    /// `I4`
    pub fn size(&mut self, size: usize) -> &mut Self {
        self.bytes(&(size as u32).to_be_bytes())
    }

    /// `d`, which is exact for every amount that a limit has room for.
    pub fn number(&mut self, number: u64) -> &mut Self {
        self.bytes(&(number as f64).to_be_bytes())
    }
}

pub(super) fn write_id(id: Uuid, command: &mut Cmd) {
    command.write_arg(id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes());
}

/// As one argument.
pub(super) fn write_joined(pieces: impl IntoIterator<Item: AsRef<[u8]>>, command: &mut Cmd) {
    let mut argument = command.writer_for_next_arg();
    // Writing to memory can't fail.
    pieces.into_iter().for_each(|piece| _ = argument.write_all(piece.as_ref()));
}
