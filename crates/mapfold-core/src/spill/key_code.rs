//! Offset-value codes: 12 bytes of a key, from the first chunk in which it differs from a smaller or equal *base* key.
//!
//! Codes with the same base order as their keys do, so a prefix that keys share is compared only once. If two codes
//! differ, the larger is also its key's code with the smaller key as base.

use super::record::Record;
use crate::buffer::load_u128_prefix;

/// From the high bits: a zero bit, 7 bits that decrease with the chunk index, the chunk, 4 bits of remaining key length
/// (at most [`LONG_KEY_LEN`]), and the cursor index.
pub(super) type KeyCode = i128;

/// The code of a cursor that has no more records. It exceeds all others.
pub(super) const EXHAUSTED: KeyCode = KeyCode::MAX;
const CURSOR_BITS: u32 = 20;
const CHUNK_INDEX_SHIFT: u32 = 120;
const CHUNK_LEN: usize = 12;
const LONG_KEY_LEN: usize = CHUNK_LEN + 1;
/// Keys that are equal up to the end of this chunk are compared whole.
const MAX_CHUNK_INDEX: usize = if cfg!(test) { 2 } else { 127 };
/// No code depends on the bytes of a key beyond this length.
pub(super) const MAX_CODED_LEN: usize = MAX_CHUNK_INDEX * CHUNK_LEN + LONG_KEY_LEN;

/// A key without the prefix that is common to all keys of a merge.
#[derive(Clone, Copy)]
pub(super) struct KeySuffix<'a> {
    pub padded: &'a [u8],
    pub len: usize,
}

impl KeySuffix<'_> {
    #[inline(always)]
    pub fn from_record(record: Record<'_>, depth: usize) -> KeySuffix<'_> {
        let start = record.extent.key + depth;
        KeySuffix { padded: &record.bytes.padded()[start..], len: record.extent.value - start }
    }

    /// Returns the code of the chunk at `index`, for cursor 0.
    #[inline(always)]
    pub fn encode_chunk(self, index: usize) -> KeyCode {
        let (start, len) = (index * CHUNK_LEN, self.len - index * CHUNK_LEN);
        let chunk = load_u128_prefix(&self.padded[start..start + 16], len).swap_bytes() >> 32;
        let header = ((MAX_CHUNK_INDEX - index) as u128) << CHUNK_INDEX_SHIFT;
        (header | chunk << (CURSOR_BITS + 4) | (len.min(LONG_KEY_LEN) << CURSOR_BITS) as u128) as KeyCode
    }

    /// Returns the code of this key for `cursor`. `get_base` is called only if the key has several chunks.
    #[inline(always)]
    pub fn encode<'b>(self, cursor: usize, get_base: impl FnOnce() -> KeySuffix<'b>) -> KeyCode {
        let code = if self.len < LONG_KEY_LEN { self.encode_chunk(0) } else { self.find_difference(get_base(), 0).0 };
        code | cursor as KeyCode
    }

    /// Returns the codes of both keys for the first chunk from `index` on that differs or is the last.
    #[inline(always)]
    fn find_difference(self, other: KeySuffix, mut index: usize) -> (KeyCode, KeyCode) {
        loop {
            let (code, other_code) = (self.encode_chunk(index), other.encode_chunk(index));
            if code != other_code || !has_long_key(code) || index == MAX_CHUNK_INDEX {
                return (code, other_code);
            }
            index += 1;
        }
    }
}

#[inline(always)]
pub(super) fn get_cursor_index(code: KeyCode) -> usize {
    code as usize % (1 << CURSOR_BITS)
}

/// Returns true if the key continues after the chunk in `code`.
#[inline(always)]
pub(super) fn has_long_key(code: KeyCode) -> bool {
    (code as usize >> CURSOR_BITS) % 16 == LONG_KEY_LEN
}

/// Returns the smaller code first. Uses arithmetic because the compiler emits a branch for any 128-bit select.
#[inline(always)]
pub(super) fn order_pair(left: KeyCode, right: KeyCode) -> (KeyCode, KeyCode) {
    let swap = (left ^ right) & right.wrapping_sub(left) >> 127;
    (left ^ swap, right ^ swap)
}

/// Like [`order_pair`], for keys that may continue after their chunks. The second result has the smaller key as its base.
#[inline(always)]
pub(super) fn order_long_pair<'a>(
    left: KeyCode,
    right: KeyCode,
    get_key: impl Fn(usize) -> KeySuffix<'a>,
) -> (KeyCode, KeyCode) {
    let is_tie = ((left ^ right) >> CURSOR_BITS == 0) & has_long_key(left);
    if is_tie { break_tie(left, right, get_key) } else { order_pair(left, right) }
}

#[inline(never)]
fn break_tie<'a>(left: KeyCode, right: KeyCode, get_key: impl Fn(usize) -> KeySuffix<'a>) -> (KeyCode, KeyCode) {
    let [left_cursor, right_cursor] = [left, right].map(get_cursor_index);
    let (left_key, right_key) = (get_key(left_cursor), get_key(right_cursor));
    let next_index = MAX_CHUNK_INDEX + 1 - (left >> CHUNK_INDEX_SHIFT) as usize;
    let (left_code, right_code) = left_key.find_difference(right_key, next_index.min(MAX_CHUNK_INDEX));
    let (mut smaller, mut larger) =
        order_pair(left_code | left_cursor as KeyCode, right_code | right_cursor as KeyCode);
    if left_code == right_code && has_long_key(left_code) {
        let [first_key, second_key] = [smaller, larger].map(get_cursor_index).map(get_key);
        if first_key.padded[..first_key.len] > second_key.padded[..second_key.len] {
            std::mem::swap(&mut smaller, &mut larger);
        }
    }
    (left ^ (left_cursor ^ get_cursor_index(smaller)) as KeyCode, larger)
}
