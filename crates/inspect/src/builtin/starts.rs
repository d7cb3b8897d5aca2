//! Where a long run of some bytes starts a word. Text is read 64 bytes at a time, as a bit for each,
//! which compilers turn into vector instructions.

use super::{COLOUR_BYTES, starts_word};

const BLOCK: usize = 64;

fn bits(block: &[u8; BLOCK], is_member: impl Fn(u8) -> bool) -> u64 {
    let mut flags = [0; BLOCK];
    for (flag, byte) in flags.iter_mut().zip(block) {
        *flag = u8::from(is_member(*byte));
    }
    // The product gathers the low bit of each of eight bytes in the top one.
    let packed = flags
        .as_chunks()
        .0
        .iter()
        .map(|eight| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56);
    packed.rev().fold(0, |all, eight| all << 8 | eight)
}

fn block_at(text: &[u8], start: usize) -> [u8; BLOCK] {
    let rest = text.get(start..).unwrap_or_default();
    rest.first_chunk().copied().unwrap_or_else(|| {
        let mut block = [0; BLOCK];
        block[..rest.len()].copy_from_slice(rest);
        block
    })
}

pub(super) fn is_digit(byte: u8) -> bool {
    byte.wrapping_sub(b'0') < 10
}

pub(super) fn is_alphanumeric(byte: u8) -> bool {
    is_digit(byte) | ((byte | 0x20).wrapping_sub(b'a') < 26)
}

/// The bits that start this many set ones in a row, which is a power of two.
pub(super) fn runs_of(length: u32, members: u128) -> u128 {
    (0..length.ilog2()).fold(members, |runs, doubling| runs & runs >> (1 << doubling))
}

/// Visits each word's start that `shape` keeps. That is given a bit for each member from there on.
pub(super) fn visit(
    text: &[u8],
    is_member: impl Fn(u8) -> bool + Copy,
    shape: impl Fn(u128) -> u128,
    mut visit: impl FnMut(usize),
) {
    let mut members = bits(&block_at(text, 0), is_member);
    for start in (0..text.len()).step_by(BLOCK) {
        let following = bits(&block_at(text, start + BLOCK), is_member);
        let mut places = shape(u128::from(members) | u128::from(following) << BLOCK) as u64;
        members = following;
        if places == 0 {
            continue;
        }
        let block = block_at(text, start);
        let escapes = bits(&block, |byte| (byte == b'\\') | (byte == b'%'));
        // An escape may have begun in the block before.
        let near_start =
            if text[start.saturating_sub(6)..start].iter().any(|byte| b"\\%".contains(byte)) {
                0x3f
            } else {
                0
            };
        let around = &text[start.saturating_sub(COLOUR_BYTES)..text.len().min(start + BLOCK)];
        let colours = match around.contains(&b'[') {
            true => bits(&block, |byte| (byte == b'm') | (byte == b'K')),
            false => 0,
        };
        places &= !(bits(&block, is_alphanumeric) << 1)
            | colours << 1
            | escapes << 2
            | escapes << 3
            | escapes << 6
            | near_start;
        while places != 0 {
            let at = start + places.trailing_zeros() as usize;
            places &= places - 1;
            if starts_word(text, at) {
                visit(at);
            }
        }
    }
}
