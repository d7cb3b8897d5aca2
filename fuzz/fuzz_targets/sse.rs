//! A stream's events depend neither on how it is cut up nor on having been relayed.
#![no_main]

use toolgate_mcp::sse::{Item, Reader, Writer};

fn read(stream: &[u8], chunk_bytes: usize, max_data_bytes: usize) -> Vec<Item> {
    let mut reader = Reader::new(max_data_bytes);
    stream.chunks(chunk_bytes).flat_map(|chunk| reader.push(chunk)).collect()
}

fn events(stream: &[u8]) -> Vec<Item> {
    let items = read(stream, usize::MAX, usize::MAX).into_iter();
    items.filter(|item| matches!(item, Item::Event(_))).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [chunk_bytes, max_data_bytes, stream @ ..] = bytes else { return };
    let chunk_bytes = usize::from(chunk_bytes % 16) + 1;
    assert_eq!(read(stream, chunk_bytes, usize::MAX), read(stream, usize::MAX, usize::MAX));

    let (mut writer, mut relayed) = (Writer::default(), Vec::new());
    for item in read(stream, chunk_bytes, usize::from(*max_data_bytes)) {
        writer.write(&item, &mut relayed);
    }
    assert_eq!(events(&relayed), events(stream));
});
