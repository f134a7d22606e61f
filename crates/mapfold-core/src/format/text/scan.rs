//! The SIMD pass, which finds the delimiters and line terminators outside quotes, 64 bytes per step.
//!
//! A *boundary* is the offset of the byte before a field: an LF, the last byte of a delimiter, or the last byte of a
//! whitespace run.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::boundaries::{Boundaries, CHUNK_SIZE, ChunkMasks, STEP_SIZE, TextFeatures};
use super::dialect::{Delimiter, Padding};
use super::splitter::FieldSplitter;
use crate::format::simd_text::compute_prefix_parity;

/// The end offset of the last complete row in a range of lines, and the quote state at the end of the range.
pub struct ScanEndState {
    pub last_row_end: Option<usize>,
    pub in_quotes: bool,
}

/// Returns the bitmask of the bytes of the step at `base` that precede `end`.
#[inline(always)]
fn compute_range_mask(base: usize, end: usize) -> u64 {
    if end - base >= STEP_SIZE { !0 } else { (1 << (end - base)) - 1 }
}

impl FieldSplitter {
    /// Replaces `boundaries` with those in `lines`, which must start at a row and not at offset 0. `text` must be padded.
    pub fn find_boundaries(&self, text: &[u8], lines: Range<usize>, boundaries: &mut Boundaries) -> ScanEndState {
        boundaries.reset(lines.start);
        let mut start = lines.start;
        if let Some(delimiter) = self.get_plain_delimiter() {
            let quote = self.dialect.quotes;
            let end = dispatch!(Level::new(), simd => scan_until_quote(simd, text, lines.clone(), delimiter, quote, boundaries));
            start = memchr::memrchr(b'\n', &text[start..end]).map_or(start, |index| start + index + 1);
            boundaries.truncate(start);
        }
        let mut end_state = ScanEndState { last_row_end: (start > lines.start).then_some(start), in_quotes: false };
        if start == lines.end {
            return end_state;
        }
        let (mut line_count, mut last_row_end) = (0, None);
        let state = dispatch!(Level::new(), simd => {
            let mut state = ScanState::new(start, false);
            for chunk_start in (start..lines.end).step_by(CHUNK_SIZE) {
                let chunk = chunk_start..lines.end.min(chunk_start + CHUNK_SIZE);
                let (mut masks, mut byte_union) = (ChunkMasks::default(), u8x64::splat(simd, 0));
                let mut line_ends = [0; CHUNK_SIZE / STEP_SIZE];
                self.scan(simd, text, chunk.clone(), &mut state, #[inline(always)] |step| {
                    let index = (step.base - chunk_start) / STEP_SIZE % line_ends.len();
                    (masks.0[index], line_ends[index]) = (step.boundaries, step.line_ends);
                    byte_union |= step.bytes;
                });
                boundaries.push_chunk(simd, chunk, &masks);
                boundaries.features.has_non_ascii |= !byte_union.as_array().is_ascii();
                line_count += line_ends.iter().map(|mask| u64::from(mask.count_ones())).sum::<u64>();
                let find_end = |index: usize| find_last_end(chunk_start + index * STEP_SIZE, masks.0[index] & line_ends[index]);
                last_row_end = (0..line_ends.len()).rev().find_map(find_end).or(last_row_end);
            }
            state.quotes
        });
        boundaries.line_count += line_count;
        boundaries.features |= TextFeatures {
            has_quote: state.quote_union != 0,
            has_carriage_return: state.carriage_return_union != 0,
            has_non_ascii: false,
            has_text_after_quote: state.text_after_quotes != 0,
        };
        end_state.last_row_end = last_row_end.or(end_state.last_row_end);
        ScanEndState { in_quotes: state.inside != 0, ..end_state }
    }

    /// Returns the byte at which fields end, if there is one and neither escapes nor padding apply.
    fn get_plain_delimiter(&self) -> Option<u8> {
        self.get_delimiter_byte().filter(|_| self.escape.is_none() && self.padding == Padding::None)
    }

    fn get_delimiter_byte(&self) -> Option<u8> {
        match &self.dialect.delimiter {
            Delimiter::Bytes(bytes) if bytes.len() == 1 => Some(bytes[0]),
            Delimiter::None => Some(b'\n'),
            _ => None,
        }
    }

    /// Scans `lines` from the quote state `in_quotes`. Both ends of `lines` must be line starts, and `text` must be
    /// padded.
    pub fn find_end_state(&self, text: &[u8], lines: Range<usize>, in_quotes: bool) -> ScanEndState {
        if !self.dialect.quotes || memchr::memchr(b'"', &text[lines.clone()]).is_none() {
            return ScanEndState { last_row_end: (!in_quotes && !lines.is_empty()).then_some(lines.end), in_quotes };
        }
        let mut last_row_end = None;
        let mut state = ScanState::new(lines.start, in_quotes);
        dispatch!(Level::new(), simd => self.scan(simd, text, lines, &mut state, #[inline(always)] |step| {
            last_row_end = find_last_end(step.base, step.boundaries & step.line_ends).or(last_row_end);
        }));
        ScanEndState { last_row_end, in_quotes: state.quotes.inside != 0 }
    }

    /// Calls `on_step` for each step of `lines`, and advances `state` to their end.
    #[inline(always)]
    fn scan<S: Simd>(
        &self,
        simd: S,
        text: &[u8],
        lines: Range<usize>,
        state: &mut ScanState,
        on_step: impl FnMut(Step<S>),
    ) {
        if self.get_plain_delimiter().is_some() && self.dialect.quotes && self.comment.is_none() {
            self.scan_steps::<S, true>(simd, text, lines, state, on_step)
        } else {
            self.scan_steps::<S, false>(simd, text, lines, state, on_step)
        }
    }

    /// If `IS_CSV` is set, the dialect must have a plain delimiter, quotes and no comments, and is not tested again.
    #[inline(always)]
    fn scan_steps<S: Simd, const IS_CSV: bool>(
        &self,
        simd: S,
        text: &[u8],
        lines: Range<usize>,
        state: &mut ScanState,
        mut on_step: impl FnMut(Step<S>),
    ) {
        let ScanState { quotes: mut quote_state, mut escape_carry, mut padding_carry, mut min_delimiter_start } =
            *state;
        let is_plain = IS_CSV || self.escape.is_none() && self.padding == Padding::None;
        let single_byte =
            if IS_CSV { Some(self.get_delimiter_byte().unwrap_or(b'\n')) } else { self.get_delimiter_byte() };
        let has_quotes = IS_CSV || self.dialect.quotes;
        let comment = self.comment.as_deref().filter(|_| !IS_CSV);
        for base in lines.clone().step_by(STEP_SIZE) {
            let bytes = u8x64::from_slice(simd, &text[base..base + STEP_SIZE]);
            let range_mask = compute_range_mask(base, lines.end);
            let line_ends = bytes.simd_eq(b'\n').to_bitmask() & range_mask;
            let mut delimiters = range_mask
                & match (single_byte, &self.dialect.delimiter) {
                    (Some(byte), _) => bytes.simd_eq(byte).to_bitmask(),
                    (_, Delimiter::Bytes(multi_byte)) => {
                        let last_bytes = bytes.simd_eq(multi_byte[multi_byte.len() - 1]).to_bitmask() & range_mask;
                        match_full_delimiters(text, multi_byte, base, last_bytes, &mut min_delimiter_start)
                    }
                    _ => {
                        let whitespace = (bytes.simd_eq(b' ') | bytes.simd_eq(b'\t')).to_bitmask();
                        let is_next_whitespace = text.get(base + 64).is_some_and(|byte| b" \t".contains(byte));
                        whitespace & !(whitespace >> 1 | u64::from(is_next_whitespace) << 63)
                    }
                };
            let (mut inside, mut escaped, mut padding) = (0, 0, 0);
            if !is_plain {
                if let Some(escape) = self.escape {
                    escaped = find_escaped_bytes(bytes.simd_eq(escape.byte).to_bitmask(), &mut escape_carry);
                    delimiters &= if escape.applies_outside_quotes { !escaped } else { !0 };
                }
                if self.padding != Padding::None {
                    padding = find_padding(bytes.simd_eq(b' ').to_bitmask(), delimiters, &mut padding_carry);
                }
            }
            let carriage_returns = bytes.simd_eq(b'\r').to_bitmask();
            quote_state.carriage_return_union |= carriage_returns;
            if has_quotes {
                let masks = StepMasks {
                    quotes: bytes.simd_eq(b'"').to_bitmask() & range_mask & !escaped,
                    before_fields: delimiters | line_ends | padding,
                    line_ends,
                    carriage_returns,
                };
                inside = quote_state.compute_quoted_mask(comment, text, base, masks);
            }
            on_step(Step { base, bytes, boundaries: (delimiters | line_ends) & !inside, line_ends });
        }
        *state = ScanState { quotes: quote_state, escape_carry, padding_carry, min_delimiter_start };
    }
}

/// One step of a scan.
struct Step<S: Simd> {
    /// The offset of the first byte.
    base: usize,
    bytes: u8x64<S>,
    boundaries: u64,
    /// The LFs, including those inside quotes.
    line_ends: u64,
}

/// Returns the offset after the last byte of `mask`, which belongs to the step at `base`.
#[inline(always)]
fn find_last_end(base: usize, mask: u64) -> Option<usize> {
    (mask != 0).then_some(base + STEP_SIZE - mask.leading_zeros() as usize)
}

/// The state that is carried from one step to the next.
#[derive(Clone, Copy, Default)]
struct ScanState {
    quotes: QuoteState,
    escape_carry: u64,
    padding_carry: u64,
    /// The offset at which the next multi-byte delimiter may start.
    min_delimiter_start: usize,
}

impl ScanState {
    fn new(line_start: usize, in_quotes: bool) -> ScanState {
        let inside = if in_quotes { !0 } else { 0 };
        let quotes = QuoteState { inside, may_open: 1, row_start: line_start, ..QuoteState::default() };
        ScanState { quotes, min_delimiter_start: line_start, ..ScanState::default() }
    }
}

/// Adds the boundaries in `lines` to `boundaries`, as far as there is no quote or `has_quotes` is false. Returns the
/// offset at which it stopped.
#[inline(always)]
fn scan_until_quote<S: Simd>(
    simd: S,
    text: &[u8],
    lines: Range<usize>,
    delimiter: u8,
    has_quotes: bool,
    boundaries: &mut Boundaries,
) -> usize {
    let zeros = u8x64::splat(simd, 0);
    let (mut byte_union, mut carriage_returns) = (zeros, zeros.simd_eq(1));
    let mut stop_offset = lines.end;
    for chunk_start in lines.clone().step_by(CHUNK_SIZE) {
        let chunk = chunk_start..lines.end.min(chunk_start + CHUNK_SIZE);
        let (mut masks, mut quotes, mut line_count) = (ChunkMasks::default(), zeros.simd_eq(1), 0);
        let steps = text[chunk_start..][..chunk.len().next_multiple_of(STEP_SIZE)].as_chunks::<STEP_SIZE>().0;
        let mut line_ends = 0;
        for (mask, bytes) in masks.0.iter_mut().zip(steps) {
            let bytes = u8x64::from_slice(simd, bytes);
            let are_line_ends = bytes.simd_eq(b'\n');
            (*mask, line_ends) = ((bytes.simd_eq(delimiter) | are_line_ends).to_bitmask(), are_line_ends.to_bitmask());
            line_count += line_ends.count_ones();
            byte_union |= bytes;
            quotes |= bytes.simd_eq(b'"');
            carriage_returns |= bytes.simd_eq(b'\r');
        }
        if has_quotes && quotes.any_true() {
            stop_offset = chunk_start;
            break;
        }
        let last_range_mask = compute_range_mask(chunk_start + (steps.len() - 1) * STEP_SIZE, chunk.end);
        masks.0[steps.len() - 1] &= last_range_mask;
        boundaries.line_count += u64::from(line_count - (line_ends & !last_range_mask).count_ones());
        boundaries.push_chunk(simd, chunk, &masks);
    }
    boundaries.features.has_non_ascii = !byte_union.as_array().is_ascii();
    boundaries.features.has_carriage_return = carriage_returns.any_true();
    stop_offset
}

/// Returns the bitmask of the bytes that follow an escape character that is not itself escaped. `carry` is 1 if the
/// step's first byte is such a byte, and is updated for the next step.
#[inline(always)]
fn find_escaped_bytes(escapes: u64, carry: &mut u64) -> u64 {
    let mut escaped = std::mem::take(carry);
    let mut remaining = escapes & !escaped;
    while remaining != 0 {
        let escape = 1 << remaining.trailing_zeros();
        (escaped, *carry) = (escaped | escape << 1, escape >> 63);
        remaining &= !(escape | escape << 1);
    }
    escaped
}

/// Returns the bitmask of the runs of `spaces` that follow `delimiters`. `carry` is 1 if such a run may begin or
/// continue at the step's first byte, and is updated for the next step.
#[inline(always)]
fn find_padding(spaces: u64, delimiters: u64, carry: &mut u64) -> u64 {
    // Adding a run's lowest bit clears the whole run.
    let padding = spaces & !spaces.wrapping_add((delimiters << 1 | *carry) & spaces);
    *carry = (delimiters | padding) >> 63;
    padding
}

/// Returns the bits of `last_bytes` that end a complete `delimiter` starting at or after `min_start`, and advances
/// `min_start` past each match.
fn match_full_delimiters(
    text: &[u8],
    delimiter: &[u8],
    base: usize,
    mut last_bytes: u64,
    min_start: &mut usize,
) -> u64 {
    let mut matches = 0;
    while last_bytes != 0 {
        let end = base + last_bytes.trailing_zeros() as usize + 1;
        if end >= *min_start + delimiter.len() && text[end - delimiter.len()..end].iter().eq(delimiter) {
            matches |= 1 << last_bytes.trailing_zeros();
            *min_start = end;
        }
        last_bytes &= last_bytes - 1;
    }
    matches
}

/// The bitmasks of one 64-byte step, without regard to quoting.
struct StepMasks {
    quotes: u64,
    /// The bytes after which a field's value begins.
    before_fields: u64,
    line_ends: u64,
    carriage_returns: u64,
}

/// The quote state carried from one 64-byte step to the next.
#[derive(Clone, Copy, Default)]
struct QuoteState {
    /// All ones if the step begins inside quotes, otherwise zero.
    inside: u64,
    /// 1 if a quote may open at the step's first byte: at the start of a field, or directly after a closing quote.
    may_open: u64,
    row_start: usize,
    /// 1 if the previous step ended in a closing quote.
    follows_quote: u64,
    /// 1 if the previous step ended in a closing quote and a CR.
    follows_quote_and_cr: u64,
    /// The union, over all steps, of the bytes that follow a closing quote but do not end its field.
    text_after_quotes: u64,
    /// The unions of the quote bitmasks and of the CR bitmasks.
    quote_union: u64,
    carriage_return_union: u64,
}

impl QuoteState {
    /// Returns the bitmask of the bytes inside quotes. Every quote is first assumed to open or close a section. The
    /// first quote that would open at an invalid offset must be data, so it is cleared from `quotes`; this repeats
    /// until none remains.
    #[inline(always)]
    fn compute_quoted_mask(&mut self, comment: Option<&str>, text: &[u8], base: usize, masks: StepMasks) -> u64 {
        let StepMasks { mut quotes, before_fields, line_ends, carriage_returns } = masks;
        let find_row_start = |ends: u64| (ends != 0).then(|| base + 64 - ends.leading_zeros() as usize);
        self.quote_union |= quotes;
        loop {
            let parity = compute_prefix_parity(quotes);
            let inside = parity ^ self.inside;
            let before_opening = (before_fields | quotes) & !inside;
            let mut literal_quotes = quotes & inside & !(before_opening << 1 | self.may_open);
            if let Some(comment) = comment {
                for bit in (0..64).filter(|bit| (quotes & inside) >> bit & 1 == 1) {
                    let row_start = find_row_start(line_ends & !inside & ((1 << bit) - 1)).unwrap_or(self.row_start);
                    literal_quotes |= u64::from(text[row_start..].starts_with(comment.as_bytes())) << bit;
                }
            }
            if literal_quotes == 0 {
                if comment.is_some() {
                    self.row_start = find_row_start(line_ends & !inside).unwrap_or(self.row_start);
                }
                (self.inside, self.may_open) = ((inside as i64 >> 63) as u64, before_opening >> 63);
                let closing_quotes = quotes & !inside;
                let followers = (closing_quotes << 1 | self.follows_quote) & !(before_fields | quotes);
                let following_crs = followers & carriage_returns;
                self.text_after_quotes |=
                    followers ^ following_crs | (following_crs << 1 | self.follows_quote_and_cr) & !line_ends;
                (self.follows_quote, self.follows_quote_and_cr) = (closing_quotes >> 63, following_crs >> 63);
                return inside;
            }
            quotes &= !(1 << literal_quotes.trailing_zeros());
        }
    }
}
