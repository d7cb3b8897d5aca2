//! Server-sent events, read as the HTML standard reads them, however the bytes are cut up.

/// Values other than `data` are cut off here.
const MAX_FIELD_BYTES: usize = 8192;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Event {
    pub kind: Option<Vec<u8>>,
    pub id: Option<Vec<u8>>,
    pub retry: Option<Vec<u8>>,
    /// The `data` lines, joined with LF.
    pub data: Option<Vec<u8>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Item {
    Comment(Vec<u8>),
    Event(Event),
    /// Data of an event too large to hold. More follows, up to an `Event` that has the last of it.
    Overflow(Vec<u8>),
}

impl Item {
    /// An event that carries one JSON-RPC message.
    pub fn message(data: Vec<u8>) -> Self {
        Self::Event(Event { kind: Some(b"message".into()), data: Some(data), ..Event::default() })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Line {
    Name,
    /// Right after the colon, where one space is skipped.
    ValueStart,
    Value,
}

#[derive(Debug)]
pub struct Reader {
    max_data_bytes: usize,
    line: Line,
    name: Vec<u8>,
    value: Vec<u8>,
    event: Event,
    at_stream_start: bool,
    after_carriage_return: bool,
    overflowing: bool,
}

impl Reader {
    pub fn new(max_data_bytes: usize) -> Self {
        Self {
            max_data_bytes,
            line: Line::Name,
            name: Vec::new(),
            value: Vec::new(),
            event: Event::default(),
            at_stream_start: true,
            after_carriage_return: false,
            overflowing: false,
        }
    }

    /// How much of an unfinished event is being held.
    pub fn held_bytes(&self) -> usize {
        self.event.data.as_ref().map_or(0, Vec::len)
    }

    pub fn push(&mut self, mut chunk: &[u8]) -> Vec<Item> {
        let mut items = Vec::new();
        while let Some(&first) = chunk.first() {
            if std::mem::take(&mut self.after_carriage_return) && first == b'\n' {
                chunk = &chunk[1..];
                continue;
            }
            let end = memchr::memchr2(b'\r', b'\n', chunk).unwrap_or(chunk.len());
            self.extend_line(&chunk[..end]);
            if let Some(&terminator) = chunk.get(end) {
                self.after_carriage_return = terminator == b'\r';
                self.end_line(&mut items);
            }
            if self.overflowing || self.held_bytes() > self.max_data_bytes {
                self.overflowing = true;
                let data = self.event.data.as_mut().map(std::mem::take);
                items.extend(data.filter(|data| !data.is_empty()).map(Item::Overflow));
            }
            chunk = chunk.get(end + 1..).unwrap_or_default();
        }
        items
    }

    fn extend_line(&mut self, mut bytes: &[u8]) {
        if self.line == Line::Name {
            let end = memchr::memchr(b':', bytes).unwrap_or(bytes.len());
            append_capped(&mut self.name, &bytes[..end], 16);
            let Some(after_colon) = bytes.get(end + 1..) else { return };
            self.end_name();
            (self.line, bytes) = (Line::ValueStart, after_colon);
        }
        if self.line == Line::ValueStart && !bytes.is_empty() {
            (self.line, bytes) = (Line::Value, bytes.strip_prefix(b" ").unwrap_or(bytes));
        }
        match &mut self.event.data {
            Some(data) if self.name == b"data" => data.extend_from_slice(bytes),
            _ => append_capped(&mut self.value, bytes, MAX_FIELD_BYTES),
        }
    }

    fn end_name(&mut self) {
        if std::mem::take(&mut self.at_stream_start) && self.name.starts_with(BYTE_ORDER_MARK) {
            self.name.drain(..BYTE_ORDER_MARK.len());
        }
        if self.name == b"data" {
            match &mut self.event.data {
                Some(data) => data.push(b'\n'),
                none => *none = Some(Vec::new()),
            }
        }
    }

    fn end_line(&mut self, items: &mut Vec<Item>) {
        let had_colon = std::mem::replace(&mut self.line, Line::Name) != Line::Name;
        if !had_colon {
            self.end_name();
        }
        let value = std::mem::take(&mut self.value);
        match &self.name[..] {
            b"" if had_colon => items.push(Item::Comment(value)),
            b"" if self.event != Event::default() => {
                self.overflowing = false;
                items.push(Item::Event(std::mem::take(&mut self.event)));
            }
            b"event" => self.event.kind = Some(value),
            b"id" if !value.contains(&0) => self.event.id = Some(value),
            b"retry" if !value.is_empty() && value.iter().all(u8::is_ascii_digit) => {
                self.event.retry = Some(value)
            }
            _ => {}
        }
        self.name.clear();
    }
}

fn append_capped(buffer: &mut Vec<u8>, bytes: &[u8], cap: usize) {
    buffer.extend_from_slice(&bytes[..bytes.len().min(cap.saturating_sub(buffer.len()))]);
}

/// Writes items back as a tidy stream.
#[derive(Debug, Default)]
pub struct Writer {
    in_data: bool,
}

impl Writer {
    /// Whether an oversized event has begun and not ended, so that nothing else can be written.
    pub fn is_mid_event(&self) -> bool {
        self.in_data
    }

    pub fn write(&mut self, item: &Item, out: &mut Vec<u8>) {
        match item {
            Item::Comment(_) if self.in_data => {}
            Item::Comment(text) => out.extend([b": ", &text[..], b"\n\n"].concat()),
            Item::Overflow(data) => self.data(data, out),
            Item::Event(event) => {
                let continues = self.in_data;
                if continues {
                    self.last_data(event, out);
                }
                for (name, value) in
                    [("event: ", &event.kind), ("id: ", &event.id), ("retry: ", &event.retry)]
                {
                    out.extend(
                        value.iter().flat_map(|value| [name.as_bytes(), value, b"\n"].concat()),
                    );
                }
                if !continues {
                    self.last_data(event, out);
                }
                out.push(b'\n');
            }
        }
    }

    fn last_data(&mut self, event: &Event, out: &mut Vec<u8>) {
        if let Some(data) = &event.data {
            self.data(data, out);
        }
        if std::mem::take(&mut self.in_data) {
            out.push(b'\n');
        }
    }

    fn data(&mut self, data: &[u8], out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.in_data, true) {
            out.extend_from_slice(b"data: ");
        }
        let mut written = 0;
        for line_end in memchr::memchr2_iter(b'\n', b'\r', data) {
            out.extend_from_slice(&data[written..line_end]);
            out.extend_from_slice(b"\ndata: ");
            written = line_end + 1;
        }
        out.extend_from_slice(&data[written..]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn events(items: Vec<Item>) -> Vec<Item> {
        items.into_iter().filter(|item| matches!(item, Item::Event(_))).collect()
    }

    const PIECES: &[&str] = &[
        "data", "data:", "data: ", "id:", "event: ", "retry:", ":", " ", "\n", "\n\n", "\r",
        "\r\n", "x", "12", "é", "\0", "\u{feff}",
    ];

    fn streams() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop::sample::select(PIECES), 0..40)
            .prop_map(|pieces| pieces.concat().into_bytes())
    }

    proptest! {
            #![proptest_config(ProptestConfig {
                cases: 2000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default()
            })]

            #[test]
            fn framing_does_not_depend_on_chunk_boundaries(stream in streams(), sizes in prop::collection::vec(1..6usize, 1..8)) {
                let mut reader = Reader::new(1000);
    let mut items = Vec::new();
    let mut rest = &stream[..];
                for size in sizes.iter().cycle().take(stream.len()) {
                    let (chunk, after) = rest.split_at((*size).min(rest.len()));
                    items.extend(reader.push(chunk));
                    rest = after;
                }
                prop_assert_eq!(items, Reader::new(1000).push(&stream));
            }

            #[test]
            fn a_relayed_stream_has_the_same_events_even_when_they_overflow(stream in streams(), limit in 0..8usize, size in 1..9usize) {
                let mut reader = Reader::new(limit);
    let mut writer = Writer::default();
    let mut relayed = Vec::new();
                for item in stream.chunks(size).flat_map(|chunk| reader.push(chunk)) {
                    writer.write(&item, &mut relayed);
                }
                prop_assert_eq!(events(Reader::new(1000).push(&relayed)), events(Reader::new(1000).push(&stream)));
            }
        }

    #[test]
    fn fields_are_read_as_the_standard_says() {
        let stream = "\u{feff}data:a\r\ndata\rdata:  b\n: hi\nid: 1\nid: \0\nretry: soon\nretry:5\nDATA: c\n\n\ndata: unfinished\n";
        let event = Event {
            kind: None,
            id: Some(b"1".into()),
            retry: Some(b"5".into()),
            data: Some(b"a\n\n b".into()),
        };
        assert_eq!(
            Reader::new(1000).push(stream.as_bytes()),
            [Item::Comment(b"hi".into()), Item::Event(event)]
        );
    }
}
