//! Serializes cells with their kinds, for shuffles and for the input of typed writers. The format is never persisted.
//!
//! An inline cell is its eight bytes, big-endian. A span is a two-byte header (kind and length) followed by its text.

use super::{Cell, Kind};
use crate::buffer::{Buffer, copy_padded};

/// The header length value which indicates that the actual length is in the next four bytes.
const EXTENDED_LENGTH: usize = 0xFFF;

/// Serializes `cell`, whose span refers to `text`, and appends it to `out`.
#[inline(always)]
pub fn pack_cell(cell: Cell, text: &Buffer, out: &mut Buffer) {
    pack_padded(cell, text.padded(), out);
}

/// Like [`pack_cell`], for a span that refers to `padded`.
#[inline(always)]
pub fn pack_padded(cell: Cell, padded: &[u8], out: &mut Buffer) {
    let len = write_cell(cell, padded, out.reserve_spare(compute_max_size(cell)));
    out.advance(len);
}

/// Returns an upper bound on the serialized size of `cell`.
#[inline(always)]
pub fn compute_max_size(cell: Cell) -> usize {
    size_of::<Cell>() + cell.span_len()
}

/// Like [`pack_padded`], but writes to the start of `target`, and returns the size.
#[inline(always)]
pub fn write_cell(cell: Cell, padded: &[u8], target: &mut [u8]) -> usize {
    if !cell.is_span() {
        target[..8].copy_from_slice(&cell.to_bits().to_be_bytes());
        return 8;
    }
    let header = (cell.to_bits() >> 48) as u16 & 0xF000 | cell.len().min(EXTENDED_LENGTH) as u16;
    target[..2].copy_from_slice(&header.to_be_bytes());
    if cell.len() >= EXTENDED_LENGTH {
        target[2..6].copy_from_slice(&(cell.len() as u32).to_le_bytes());
        target[6..6 + cell.len()].copy_from_slice(&padded[cell.range()]);
        return 6 + cell.len();
    }
    copy_padded(&mut target[2..], &padded[cell.start()..], cell.len());
    2 + cell.len()
}

/// Deserializes the cell at `*offset` in `text` and advances `offset` past it. A returned span refers to `text`.
#[inline(always)]
pub fn unpack_cell(text: &Buffer, offset: &mut usize) -> Cell {
    let bits = text.load_u64(*offset).swap_bytes();
    if !Cell::from_bits(bits).is_span() {
        *offset += 8;
        return Cell::from_bits(bits);
    }
    let (start, len) = match (bits >> 48) as usize & EXTENDED_LENGTH {
        EXTENDED_LENGTH => (*offset + 6, text.load_u64(*offset + 2) as u32 as usize),
        len => (*offset + 2, len),
    };
    *offset = start + len;
    Cell::from_bits(bits & 0xF << 60 | Cell::text(start, len).to_bits())
}

/// The first byte of a small integer in a hash key. No other key cell starts with it, because no key is
/// [`Kind::Unwritable`]. It sorts before decimals, so the smallest encoding of equal keys is `1`, not `1.0`.
const SMALL_INTEGER_TAG: u8 = (Kind::Unwritable as u8) << 4 | 0xF;

/// Like [`pack_cell`], but an integer below 2^32 takes five bytes, so that three fit in the bucket of a hash table.
#[inline(always)]
pub fn pack_key_cell(cell: Cell, text: &Buffer, out: &mut Buffer) {
    match u32::try_from(cell.to_bits() ^ Cell::from_count(0).to_bits()) {
        Ok(integer) => out.append(&(u64::from(integer) << 8 | u64::from(SMALL_INTEGER_TAG)).to_le_bytes()[..5]),
        Err(_) => pack_cell(cell, text, out),
    }
}

/// The inverse of [`pack_key_cell`].
#[inline(always)]
pub fn unpack_key_cell(text: &Buffer, offset: &mut usize) -> Cell {
    let word = text.load_u64(*offset);
    if word as u8 != SMALL_INTEGER_TAG {
        return unpack_cell(text, offset);
    }
    *offset += 5;
    Cell::from_count(u64::from((word >> 8) as u32))
}
