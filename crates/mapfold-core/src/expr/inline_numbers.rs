//! Converts the text of short numbers to inline decimals, a column at a time.

use fearless_simd::{Level, dispatch};

use crate::block::{Cell, CellSummary, Kind};
use crate::buffer::{Buffer, load_u64};
use crate::types::ParseOptions;
pub use crate::types::number::LANES;
use crate::types::number::{self, DecimalMark, Lanes, ParsedWords};

#[inline(always)]
fn is_inline_number_or_null(cell: Cell) -> bool {
    cell.is_kind(Kind::Decimal) | cell.is_kind(Kind::Double) | cell.is_null()
}

/// Converts the short numbers in `cells` to inline decimals. Returns true if every cell is then a [`Kind::Decimal`], a
/// [`Kind::Double`] or null.
#[inline(never)]
pub fn inline_numbers(text: &Buffer, cells: &mut [Cell], parse_options: &ParseOptions) -> bool {
    if cells.first().is_some_and(|cell| !cell.is_span() || cell.is_null()) {
        let summary = CellSummary::compute(cells);
        if [Kind::Decimal, Kind::Double, Kind::Null].into_iter().any(|kind| summary.has_only(kind)) {
            return true;
        }
    }
    let (text, mark, mut are_all_inline) = (text.padded(), DecimalMark::from_options(parse_options), true);
    if dispatch!(Level::new(), _simd => parse_batches(text, cells, mark)) {
        return true;
    }
    for cell in cells.iter_mut().filter(|cell| !is_inline_number_or_null(**cell)) {
        if (cell.is_kind(Kind::Text) || cell.is_kind(Kind::Number))
            && let Some((mantissa, scale)) = number::parse_short(&text[cell.start()..], cell.len(), mark)
            && let Some(decimal) = Cell::decimal(mantissa, scale)
        {
            *cell = decimal;
        } else {
            are_all_inline = false;
        }
    }
    are_all_inline
}

/// Loads into `words` the eight bytes at `offset` within each span. The word of a cell that is not a span is arbitrary.
#[inline(always)]
pub fn load_words(text: &[u8], cells: &[Cell], offset: usize, words: &mut Lanes) {
    load_words_at(text, cells, |cell| cell.start() + offset, words);
}

#[inline(always)]
fn load_words_at(text: &[u8], cells: &[Cell], get_offset: impl Fn(Cell) -> usize, words: &mut Lanes) {
    let max_offset = text.len().checked_sub(8).expect("the text is padded");
    words.iter_mut().zip(cells).for_each(|(word, &cell)| *word = load_u64(text, get_offset(cell).min(max_offset)));
}

/// Converts the text of numbers of up to 16 bytes. Returns what [`inline_numbers`] does.
#[inline(always)]
fn parse_batches(text: &[u8], cells: &mut [Cell], mark: DecimalMark) -> bool {
    let (mut first, mut last, mut lens) = (ParsedWords::default(), ParsedWords::default(), [0; LANES]);
    let (mut has_only_integers, mut failures) = (true, 0);
    for cells in cells.chunks_mut(LANES) {
        // A cell of any other kind than these two gets the length 0, which is never valid.
        let (mut len_union, mut long_union) = (0, 0);
        lens[cells.len()..].fill(0);
        for (len, cell) in lens.iter_mut().zip(&*cells) {
            *len = if cell.is_kind(Kind::Text) | cell.is_kind(Kind::Number) { cell.len() as u64 } else { 0 };
            (len_union, long_union) = (len_union | *len, long_union | u64::from(*len as i64 > 8));
        }
        if len_union != 0 {
            load_words(text, cells, 0, &mut first.values);
        }
        has_only_integers = has_only_integers && long_union == 0 && first.parse_integers(&lens);
        if has_only_integers || len_union == 0 {
            failures |= store_decimals(cells, |lane| (first.values[lane] as i64, 0, lens[lane] != 0));
        } else if long_union == 0 {
            first.parse_decimals::<true>(&lens, mark);
            failures |= store_decimals(cells, |lane| first.get_decimal(lane, lens[lane]));
        } else {
            load_words_at(text, cells, |cell| (cell.start() + cell.len()).wrapping_sub(8), &mut last.values);
            last.parse_decimals::<false>(&[8; LANES], mark);
            // Only the length modulo 8 matters, which is the length of the part before the last word.
            first.parse_decimals::<true>(&lens, mark);
            failures |= store_decimals(cells, |lane| {
                let (narrow, wide) = (first.get_decimal(lane, lens[lane]), first.get_wide_decimal(&last, lane));
                if lens[lane].wrapping_sub(9) >> 3 == 0 { wide } else { narrow }
            });
        }
    }
    failures == 0
}

/// Replaces each of `cells` for which `get_decimal` returns a valid mantissa and scale. Returns zero if all are then
/// inline numbers or null.
#[inline(always)]
fn store_decimals(cells: &mut [Cell], get_decimal: impl Fn(usize) -> (i64, u64, bool)) -> u64 {
    let mut failures = 0;
    for (lane, cell) in (0..LANES).zip(cells) {
        let (mantissa, scale, is_valid) = get_decimal(lane);
        failures |= u64::from(!is_valid & !is_inline_number_or_null(*cell));
        *cell = if is_valid { Cell::decimal_unchecked(mantissa, scale) } else { *cell };
    }
    failures
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::Block;
    use crate::types::Number;

    /// Returns random text of up to `max_len` bytes, mostly digits and otherwise `symbols`.
    fn generate_text(rng: &mut fastrand::Rng, max_len: usize, symbols: &[u8]) -> Vec<u8> {
        let mut bytes: Vec<_> = (0..rng.usize(..=max_len)).map(|_| rng.u8(b'0'..=b'9')).collect();
        for _ in 0..rng.usize(..3).min(bytes.len()) {
            let index = if rng.bool() { 0 } else { rng.usize(..bytes.len()) };
            bytes[index] = *rng.choice(symbols).unwrap();
        }
        bytes
    }

    #[test]
    fn batches_agree_with_the_scalar_parser() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let (mut block, max_len) = (Block::default(), *rng.choice(&[3, 8, 9, 20]).unwrap());
            let symbols = *rng.choice(&[&b"0"[..], b"-.", b"..,,--+e /:\xff\xae"]).unwrap();
            let mark = if rng.bool() { DecimalMark::Point } else { DecimalMark::Comma };
            let generate_cell = |_| match rng.u8(..20) {
                0 => Cell::NULL,
                1 => Cell::from_count(u64::from(u32::MAX)),
                _ => block.append_cell(Kind::Text, &generate_text(&mut rng, max_len, symbols)),
            };
            let sources: Vec<_> = (0..200).map(generate_cell).collect();
            let mut cells = sources.clone();
            let are_all_inline = parse_batches(block.text.padded(), &mut cells, mark);
            assert_eq!(are_all_inline, cells.iter().all(|&cell| is_inline_number_or_null(cell)));
            for (source, cell) in
                sources.into_iter().zip(cells).filter(|(source, cell)| source != cell || source.is_kind(Kind::Text))
            {
                let bytes = block.get_bytes(source);
                let actual = (cell != source).then(|| Number::Small(cell.mantissa(), cell.scale()));
                let is_short = bytes.len() <= 16
                    && number::parse_short(&block.text.padded()[source.start()..], bytes.len(), mark).is_some();
                assert_eq!(actual, number::parse(bytes, mark).filter(|_| is_short), "{}", bytes.escape_ascii());
            }
        }
    }
}
