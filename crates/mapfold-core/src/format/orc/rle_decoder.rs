//! Decodes the run-length encodings of booleans and integers, and the varints of decimals.

use std::iter::repeat_n;

use super::rle_encoder::{BIT_WIDTHS, MAX_RUN_LEN};
use super::stream::{Positions, Stream};
use crate::Result;
use crate::buffer::{PAD, load_u64};
use crate::format::varint::{decode_zigzag, read_varint};

/// No run takes more bytes than this.
const MAX_RUN_SIZE: usize = 8 * MAX_RUN_LEN + 512;
/// The limit on the number of values that a row index skips. A writer may count those of several runs.
const MAX_SKIPPED_COUNT: u64 = 1 << 16;

/// Consumes one run from the front of the data, which ends in [`PAD`] bytes of padding, and appends its values.
/// Returns `None` if it is invalid.
type DecodeRun<T> = fn(&mut &[u8], &mut Vec<T>) -> Option<()>;

/// A stream of runs, whose values can be inspected before they are consumed.
pub struct RunDecoder<'a, T> {
    pub stream: Stream<'a>,
    decode_run: DecodeRun<T>,
    /// The decoded values. The first `consumed_count` are consumed.
    values: Vec<T>,
    consumed_count: usize,
}

pub type IntegerDecoder<'a> = RunDecoder<'a, i64>;

impl<'a, T> RunDecoder<'a, T> {
    pub fn new(stream: Stream<'a>, decode_run: DecodeRun<T>) -> RunDecoder<'a, T> {
        RunDecoder { stream, decode_run, values: Vec::new(), consumed_count: 0 }
    }

    #[inline(always)]
    fn append_run(&mut self) -> Result<()> {
        let loaded_len = self.stream.fill_buffer(MAX_RUN_SIZE)?;
        let mut data = &self.stream.get_padded_bytes()[..loaded_len + PAD];
        if (self.decode_run)(&mut data, &mut self.values).is_none() || data.len() < PAD {
            return Err(self.stream.build_error("a stream has an invalid run or too few values"));
        }
        self.stream.consume_bytes(loaded_len + PAD - data.len());
        Ok(())
    }

    pub fn peek_values(&mut self, count: usize) -> Result<&[T]> {
        if self.values.len() - self.consumed_count < count {
            self.values.drain(..std::mem::take(&mut self.consumed_count));
            while self.values.len() < count {
                self.append_run()?;
            }
        }
        Ok(&self.values[self.consumed_count..][..count])
    }

    pub fn read_values(&mut self, count: usize) -> Result<&[T]> {
        self.peek_values(count)?;
        self.consumed_count += count;
        Ok(&self.values[self.consumed_count - count..self.consumed_count])
    }

    /// Returns the values of the next run, or `None` at the end of the stream.
    pub fn read_run(&mut self) -> Result<Option<&[T]>> {
        if self.stream.fill_buffer(1)? == 0 {
            return Ok(None);
        }
        self.peek_values(1)?;
        self.read_values(self.values.len() - self.consumed_count).map(Some)
    }

    /// Moves to the start of a run.
    pub fn seek_stream(&mut self, positions: &mut Positions) -> Result<()> {
        self.values.clear();
        self.consumed_count = 0;
        self.stream.seek(positions)
    }

    /// Skips `unit` values for each that the next of `positions` counts.
    pub fn skip_values(&mut self, positions: &mut Positions, unit: usize) -> Result<()> {
        let count = self.stream.take_position(positions, MAX_SKIPPED_COUNT)?;
        self.read_values(unit * count as usize).map(drop)
    }

    /// Moves to the start of a run, and then to a value in it.
    pub fn seek(&mut self, positions: &mut Positions) -> Result<()> {
        self.seek_stream(positions)?;
        self.skip_values(positions, 1)
    }
}

/// Returns the sum of `lengths`. One that is out of range counts as 2^32.
pub fn sum_lengths(lengths: &[i64]) -> usize {
    lengths.iter().map(|&len| (len as usize).min(1 << 32)).sum()
}

#[inline(always)]
fn read_byte(data: &mut &[u8]) -> Option<u8> {
    data.split_off_first().copied()
}

fn read_big_endian(data: &mut &[u8], size: u8) -> Option<u64> {
    Some(data.split_off(..usize::from(size))?.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}

/// Undoes the zigzag encoding if `IS_SIGNED` is true.
#[inline(always)]
fn to_integer<const IS_SIGNED: bool>(bits: u64) -> i64 {
    if IS_SIGNED { decode_zigzag(bits) } else { bits as i64 }
}

/// Decodes a run of bytes, each of which holds eight booleans.
pub fn decode_boolean_run(data: &mut &[u8], out: &mut Vec<bool>) -> Option<()> {
    let expand_bits = |&byte: &u8| std::array::from_fn::<_, 8, _>(|bit| byte << bit >= 0x80);
    match read_byte(data)? as i8 {
        header @ 0.. => out.extend(repeat_n(expand_bits(&read_byte(data)?), header as usize + 3).flatten()),
        header => out.extend(data.split_off(..usize::from(header.unsigned_abs()))?.iter().flat_map(expand_bits)),
    }
    Some(())
}

/// Decodes a series of zigzag varints of up to 128 bits.
pub fn decode_mantissas(data: &mut &[u8], out: &mut Vec<i128>) -> Option<()> {
    const MAX_VARINT_SIZE: usize = 19;
    for _ in 0..MAX_RUN_SIZE / MAX_VARINT_SIZE {
        let word = load_u64(data, 0);
        let size = (!word & 0x8080_8080_8080_8080).trailing_zeros() as usize / 8 + 1;
        if size <= 8 {
            // Packs the low seven bits of each byte, by halving the number of groups three times.
            let mut bits = word & (0x7F7F_7F7F_7F7F_7F7F >> (64 - 8 * size));
            bits = bits & 0x007F_007F_007F_007F | (bits & 0x7F00_7F00_7F00_7F00) >> 1;
            bits = bits & 0x0000_3FFF_0000_3FFF | (bits & 0x3FFF_0000_3FFF_0000) >> 2;
            out.push(to_integer::<true>(bits & 0x0FFF_FFFF | bits >> 32 << 28).into());
            *data = &data[size..];
        } else {
            let size = data.iter().take(MAX_VARINT_SIZE).position(|&byte| byte < 0x80)? + 1;
            let bits = data.split_off(..size)?.iter().rev().fold(0, |bits, byte| bits << 7 | u128::from(byte & 0x7F));
            out.push((bits >> 1) as i128 ^ -((bits & 1) as i128));
        }
        if data.len() <= PAD {
            break;
        }
    }
    Some(())
}

fn append_sequence(first: i64, delta: i64, len: usize, out: &mut Vec<i64>) {
    let mut next = first;
    out.extend((0..len).map(|_| {
        let value = next;
        next = next.wrapping_add(delta);
        value
    }));
}

pub fn decode_v1_run<const IS_SIGNED: bool>(data: &mut &[u8], out: &mut Vec<i64>) -> Option<()> {
    let header = read_byte(data)? as i8;
    if header >= 0 {
        let delta = read_byte(data)? as i8;
        append_sequence(to_integer::<IS_SIGNED>(read_varint(data)?), delta.into(), header as usize + 3, out);
    }
    for _ in header..0 {
        out.push(to_integer::<IS_SIGNED>(read_varint(data)?));
    }
    Some(())
}

/// Consumes `len` big-endian values of `width` bits, one of [`BIT_WIDTHS`], and appends each after `convert`.
#[inline(always)]
fn unpack_values(
    data: &mut &[u8],
    len: usize,
    width: u32,
    out: &mut Vec<i64>,
    mut convert: impl FnMut(u64) -> i64,
) -> Option<()> {
    let size = (len * width as usize).div_ceil(8);
    let padded = data.get(..size + 8)?;
    out.extend((0..len).map(|index| {
        let bit_offset = index * width as usize;
        convert(load_u64(padded, bit_offset / 8).swap_bytes() << (bit_offset % 8) >> (64 - width))
    }));
    *data = &data[size..];
    Some(())
}

pub fn decode_v2_run<const IS_SIGNED: bool>(data: &mut &[u8], out: &mut Vec<i64>) -> Option<()> {
    let header = read_byte(data)?;
    if header >> 6 == 0 {
        let value = to_integer::<IS_SIGNED>(read_big_endian(data, (header >> 3) + 1)?);
        out.extend(repeat_n(value, usize::from(header & 7) + 3));
        return Some(());
    }
    let width_code = usize::from(header >> 1 & 31);
    let (width, len) = (BIT_WIDTHS[width_code], (usize::from(header & 1) << 8 | usize::from(read_byte(data)?)) + 1);
    match header >> 6 {
        1 => unpack_values(data, len, width, out, to_integer::<IS_SIGNED>),
        2 => decode_patched_run(data, len, width, out),
        _ => {
            let first = to_integer::<IS_SIGNED>(read_varint(data)?);
            let first_delta = to_integer::<true>(read_varint(data)?);
            append_sequence(first, first_delta, if width_code == 0 { len } else { 2 }, out);
            if width_code == 0 {
                return Some(());
            }
            // The later deltas are magnitudes with the sign of the first.
            let (mut value, sign) = (first.wrapping_add(first_delta), if first_delta < 0 { -1 } else { 1 });
            unpack_values(data, len.checked_sub(2)?, width, out, |delta| {
                value = value.wrapping_add((delta as i64).wrapping_mul(sign));
                value
            })
        }
    }
}

/// Decodes offsets from a base value. A list of patches holds the high bits of those that exceed `width`.
fn decode_patched_run(data: &mut &[u8], len: usize, width: u32, out: &mut Vec<i64>) -> Option<()> {
    let (sizes, counts) = (read_byte(data)?, read_byte(data)?);
    let (base_size, patch_width) = ((sizes >> 5) + 1, BIT_WIDTHS[usize::from(sizes & 31)]);
    let (gap_width, patch_count) = (u32::from(counts >> 5) + 1, usize::from(counts & 31));
    let (base_bits, sign_bit) = (read_big_endian(data, base_size)?, 1 << (8 * base_size - 1));
    let magnitude = (base_bits & !sign_bit) as i64;
    let (base, mut index) = (if base_bits & sign_bit == 0 { magnitude } else { -magnitude }, out.len());
    unpack_values(data, len, width, out, |offset| base.wrapping_add(offset as i64))?;
    let end = out.len();
    let entry_width = *BIT_WIDTHS.iter().find(|&&entry_width| entry_width >= patch_width + gap_width)?;
    unpack_values(data, patch_count, entry_width, out, |entry| entry as i64)?;
    let (values, entries) = out.split_at_mut(end);
    for &entry in &*entries {
        let (gap, high_bits) = (entry as u64 >> patch_width, entry as u64 & ((1 << patch_width) - 1));
        index = index.checked_add(gap as usize)?;
        let value = values.get_mut(index)?;
        *value = value.wrapping_add(high_bits.checked_shl(width)? as i64);
    }
    out.truncate(end);
    Some(())
}
