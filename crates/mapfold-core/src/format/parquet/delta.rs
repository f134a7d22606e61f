//! Inspects the lists of lengths in delta-encoded pages.
//!
//! A list begins with the block size, the miniblocks per block, the value count and the first length. Each block holds
//! its minimum delta, the bit width of each miniblock, and the miniblocks that contain a value.

use crate::format::varint::{read_signed_varint, read_varint};

/// The bit-packed differences between consecutive lengths, less `min_delta`.
struct Miniblock<'a> {
    bytes: &'a [u8],
    bit_width: usize,
    value_count: usize,
    min_delta: i64,
}

/// Consumes a list and returns its first length, or `None` if it is truncated or declares more than `max_count`.
fn read_miniblocks(bytes: &mut &[u8], max_count: u64, mut on_miniblock: impl FnMut(Miniblock)) -> Option<i64> {
    let [block_size, miniblock_count, value_count] = [read_varint(bytes)?, read_varint(bytes)?, read_varint(bytes)?];
    let first_length = read_signed_varint(bytes)?;
    let mut remaining = (value_count <= max_count).then_some(value_count.saturating_sub(1))?;
    while remaining > 0 {
        let (miniblock_size, min_delta) = (block_size.checked_div(miniblock_count)?, read_signed_varint(bytes)?);
        for &bit_width in bytes.split_off(..miniblock_count as usize)? {
            if remaining > 0 {
                let bytes = bytes.split_off(..(miniblock_size.checked_mul(bit_width.into())? / 8) as usize)?;
                let value_count = remaining.min(miniblock_size);
                on_miniblock(Miniblock {
                    bytes,
                    bit_width: bit_width.into(),
                    value_count: value_count as usize,
                    min_delta,
                });
                remaining -= value_count;
            }
        }
    }
    Some(first_length)
}

/// Consumes a list. Returns `None` if it is truncated or declares more than `max_count` lengths.
pub(super) fn skip_lengths(bytes: &mut &[u8], max_count: u64) -> Option<()> {
    read_miniblocks(bytes, max_count, |_| ()).map(drop)
}

/// Returns the greatest length in the list at the start of `bytes`, whose count must have been validated.
pub(super) fn find_max_length(mut bytes: &[u8]) -> Option<u64> {
    // Both are relative to the first length. Lengths are 32-bit integers, whose differences wrap around.
    let (mut length, mut max_length) = (0i32, 0i32);
    let first_length = read_miniblocks(&mut bytes, u64::MAX, |miniblock| {
        let Miniblock { bytes, bit_width, value_count, min_delta } = miniblock;
        for first_bit in (0..value_count).map(|index| index * bit_width) {
            let window = bytes.iter().skip(first_bit / 8).take(5).rev();
            let bits = window.fold(0, |bits, &byte| bits << 8 | u64::from(byte)) >> (first_bit % 8);
            length = length.wrapping_add(min_delta as i32).wrapping_add((bits & ((1 << bit_width.min(32)) - 1)) as i32);
            max_length = max_length.max(length);
        }
    })?;
    first_length.checked_add(max_length.into())?.try_into().ok()
}
