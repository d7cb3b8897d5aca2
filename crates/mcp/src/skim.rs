//! Following a message that is too large to hold, to confirm as it passes that it is one call's result.

use toolgate_core::text::same_ignoring_case;

/// No protocol key or request id is longer, even with every character escaped.
const TOKEN_BYTES: usize = 4096;
/// What marks a result as a list or a handshake, which are filtered and so can't go unread.
const FILTERED_KEYS: [&str; 6] =
    ["tools", "prompts", "resources", "resourceTemplates", "instructions", "capabilities"];

/// The message is something else, or could be read as something else.
#[derive(Debug, PartialEq, Eq)]
pub struct NotTheResult;

/// Pass on a chunk only after [`Skim::push`] has accepted it. The chunk that completes the message
/// is accepted only if the id was right, so a client never gets another message whole.
#[derive(Debug, Default)]
pub struct Skim {
    /// As JSON text.
    expected_id: String,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
    /// The text since the last punctuation, in the two outer levels.
    token: Vec<u8>,
    /// The envelope's keys so far.
    keys: Vec<String>,
    is_complete: bool,
}

impl Skim {
    pub fn expecting(id: &str) -> Self {
        Self { expected_id: id.to_owned(), ..Self::default() }
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn push(&mut self, mut chunk: &[u8]) -> Result<(), NotTheResult> {
        while let Some((&byte, rest)) = chunk.split_first() {
            if !self.in_string {
                self.take_structure(byte)?;
                chunk = rest;
                continue;
            }
            let plain = match std::mem::take(&mut self.after_backslash) {
                true => 1,
                false => memchr::memchr2(b'"', b'\\', chunk).unwrap_or(chunk.len()),
            };
            if plain == 0 {
                (self.in_string, self.after_backslash) = (byte != b'"', byte == b'\\');
            }
            let (taken, rest) = chunk.split_at(plain.max(1));
            self.collect(taken);
            chunk = rest;
        }
        Ok(())
    }

    fn collect(&mut self, bytes: &[u8]) {
        if self.depth <= 2 {
            self.token.extend(bytes.iter().take(TOKEN_BYTES - self.token.len()));
        }
    }

    fn take_structure(&mut self, byte: u8) -> Result<(), NotTheResult> {
        match (byte, self.depth) {
            (b' ' | b'\t' | b'\r' | b'\n', _) => return Ok(()),
            (0xef | 0xbb | 0xbf, 0) if !self.is_complete => return Ok(()),
            (b'{', 0) if !self.is_complete => self.depth = 1,
            (_, 0) => return Err(NotTheResult),
            (b'{' | b'[', _) => self.depth += 1,
            (b':', 1 | 2) => self.take_key()?,
            (b',', 1) => self.check_id()?,
            (b'}' | b']', 1) => {
                self.check_id()?;
                let has = |key: &str| self.keys.iter().any(|own| own == key);
                if !has("id") || has("result") == has("error") {
                    return Err(NotTheResult);
                }
                (self.depth, self.is_complete) = (0, true);
            }
            (b'}' | b']', _) => self.depth -= 1,
            (b',', _) => {}
            _ => {
                self.in_string = byte == b'"';
                self.collect(&[byte]);
                return Ok(());
            }
        }
        self.token.clear();
        Ok(())
    }

    fn take_key(&mut self) -> Result<(), NotTheResult> {
        let key: String = serde_json::from_slice(&self.token).map_err(|_| NotTheResult)?;
        let is_allowed = match self.depth {
            1 => {
                matches!(&*key, "jsonrpc" | "id" | "result" | "error") && !self.keys.contains(&key)
            }
            _ => !FILTERED_KEYS.iter().any(|filtered| same_ignoring_case(filtered, &key)),
        };
        self.keys.extend((self.depth == 1).then_some(key));
        is_allowed.then_some(()).ok_or(NotTheResult)
    }

    /// At the end of each of the envelope's values.
    fn check_id(&self) -> Result<(), NotTheResult> {
        let as_string = |json: &[u8]| serde_json::from_slice::<String>(json).ok();
        let expected = self.expected_id.as_bytes();
        let is_right = self.keys.last().is_none_or(|key| key != "id")
            || self.token == expected
            || as_string(&self.token).is_some_and(|id| Some(id) == as_string(expected));
        is_right.then_some(()).ok_or(NotTheResult)
    }
}

#[test]
fn only_the_awaited_result_passes_however_it_is_cut_up() {
    let cases = [
        (r#"{"jsonrpc":"2.0","id":7,"result":{"content":[{"text":"\"tools\":\\"}]}}"#, true),
        (r#" {"result": {"structuredContent": {"tools": []}}, "id": 7} "#, true),
        (r#"{"id":7,"error":{"code":1}}"#, true),
        (r#"{"result":{"content":[]},"id":8}"#, false),
        (r#"{"id":"7","result":{}}"#, false),
        (r#"{"id":7,"result":{},"id":8}"#, false),
        (r#"{"result":{"content":[]}}"#, false),
        (r#"{"id":7,"result":{"pad":"x","t\u006fols":[]}}"#, false),
        (r#"{"id":7,"method":"sampling/createMessage","params":{}}"#, false),
        (r#"[{"id":7,"result":{}}]"#, false),
        (r#"{"id":7,"result":{}}{"id":8,"result":{}}"#, false),
    ];
    for ((message, passes), size) in
        cases.into_iter().flat_map(|case| [(case, 1), (case, 3), (case, 500)])
    {
        let mut skim = Skim::expecting("7");
        let outcome = message.as_bytes().chunks(size).try_for_each(|chunk| skim.push(chunk));
        assert_eq!(outcome.is_ok() && skim.is_complete(), passes, "{message} by {size}");
    }
}
