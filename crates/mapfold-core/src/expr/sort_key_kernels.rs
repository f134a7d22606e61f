//! The first pass of sort key encoding: tight loops over the common values whose keys have no tail.

use fearless_simd::{Level, dispatch};

use super::{LANES, are_all, inline_numbers, load_words};
use crate::block::{Cell, Kind};
use crate::buffer::Buffer;
use crate::types::time::{self, TimeBasis};
use crate::types::{ParseOptions, key, number};

pub(super) fn contains_null(heads: &[u64]) -> bool {
    dispatch!(Level::new(), _simd => heads.iter().fold(false, |any, &head| any | (head == key::NULL)))
}

/// Sets the `heads` of the numbers of up to 15 digits, and clears the others.
#[inline(never)]
pub(super) fn encode_short_numbers(text: &Buffer, cells: &[Cell], parse_options: &ParseOptions, heads: &mut [u64]) {
    let mut cells = cells.to_vec();
    inline_numbers(text, &mut cells, parse_options);
    if !are_all(&cells, |cell| !cell.is_kind(Kind::Double)) {
        for cell in cells.iter_mut().filter(|cell| cell.is_kind(Kind::Double)) {
            let decimal = number::find_short_decimal(cell.to_double());
            *cell = decimal.and_then(|(mantissa, scale)| Cell::decimal(mantissa, scale)).unwrap_or(*cell);
        }
    }
    dispatch!(Level::new(), _simd => for (cell, head) in cells.iter().zip(heads) {
        let encoded = key::encode_short_decimal(cell.mantissa(), cell.scale()).unwrap_or(key::NULL);
        *head = if cell.is_kind(Kind::Decimal) { encoded } else { key::NULL };
    });
}

/// Sets the `heads` of the inline dates and timestamps that need no zone conversion.
pub(super) fn encode_inline_times(cells: &[Cell], parse_options: &ParseOptions, heads: &mut [u64]) {
    let is_utc_default = parse_options.zone.is_none();
    dispatch!(Level::new(), _simd => for (cell, head) in cells.iter().zip(heads) {
        let is_utc = cell.is_inline_time() & (cell.is_utc() | is_utc_default);
        *head = if is_utc { key::encode_micros(cell.micros()) } else { *head };
    });
}

/// Sets the `heads` of UTC timestamps in the form `2019-01-05` or `2019-01-05 01:01:48`, using SIMD.
#[inline(always)]
fn encode_times_simd(text: &[u8], cells: &[Cell], heads: &mut [u64]) {
    let mut words = [[0; LANES]; 3];
    for (cells, heads) in cells.chunks(LANES).zip(heads.chunks_mut(LANES)) {
        if cells[0].is_span() && cells[0].len() == time::ISO_DATE_LEN {
            let [months, days, _] = &mut words;
            load_words(text, cells, 0, months);
            load_words(text, cells, 8, days);
            for ((cell, head), (&month, &day)) in cells.iter().zip(heads).zip(months.iter().zip(&*days)) {
                let (epoch_day, is_valid) = time::parse_iso_date_words([month, day]);
                let is_plain = is_valid & cell.is_kind(Kind::Text) & (cell.len() == time::ISO_DATE_LEN);
                *head = if is_plain { key::encode_micros(i64::from(epoch_day) * time::MICROS_PER_DAY) } else { *head };
            }
            continue;
        }
        if !cells[0].is_span() || cells[0].len() != time::ISO_LEN {
            continue;
        }
        for (words, offset) in words.iter_mut().zip(time::ISO_WORD_OFFSETS) {
            load_words(text, cells, offset, words);
        }
        let [months, days, times_of_day] = &words;
        for ((cell, head), ((&month, &day), &time_of_day)) in
            cells.iter().zip(heads).zip(months.iter().zip(days).zip(times_of_day))
        {
            let (time, is_valid) = time::parse_iso_words([month, day, time_of_day]);
            let is_plain = is_valid & cell.is_kind(Kind::Text) & (cell.len() == time::ISO_LEN);
            *head = if is_plain { key::encode_short_time(time).unwrap_or(key::NULL) } else { *head };
        }
    }
}

/// Sets the `heads` of fixed-format timestamps that are not yet encoded.
#[inline(never)]
pub(super) fn encode_fixed_times(
    text: &[u8],
    cells: &[Cell],
    parse_options: &ParseOptions,
    should_coerce: bool,
    basis: TimeBasis,
    heads: &mut [u64],
) {
    if parse_options.zone.is_none() && parse_options.time_format.is_none() {
        dispatch!(Level::new(), _simd => encode_times_simd(text, cells, heads));
    }
    if !contains_null(heads) {
        return;
    }
    for (&cell, head) in cells.iter().zip(heads) {
        if *head == key::NULL
            && (cell.is_kind(Kind::Text) || cell.is_kind(Kind::Time))
            && let Some(time) = time::parse_fixed(&text[cell.start()..], cell.len(), parse_options, should_coerce)
        {
            *head = key::encode_short_time(basis.apply(time)).unwrap_or(key::NULL);
        }
    }
}

/// If all `cells` are null or times of the forms that [`encode_times_simd`] reads, converts them to inline timestamps.
pub(super) fn inline_plain_times(text: &[u8], cells: &mut [Cell]) {
    let mut heads = vec![key::NULL; cells.len()];
    dispatch!(Level::new(), _simd => {
        encode_times_simd(text, cells, &mut heads);
        if cells.iter().zip(&heads).fold(true, |all, (cell, &head)| all & (cell.is_null() | (head != key::NULL))) {
            for (cell, &head) in cells.iter_mut().zip(&heads) {
                let timestamp = Cell::timestamp(key::decode_micros(head), false).unwrap_or(*cell);
                *cell = if cell.is_null() { *cell } else { timestamp };
            }
        }
    });
}

/// Replaces `abbreviations` with those of `cells`. Returns false unless they identify all cells, which must be integers
/// of up to nine digits without a sign or leading zeros.
pub fn abbreviate_integers(
    cells: &[Cell],
    text: &Buffer,
    options: &ParseOptions,
    abbreviations: &mut Vec<u32>,
) -> bool {
    let (mut numbers, mut are_all_valid) = (cells.to_vec(), true);
    if !inline_numbers(text, &mut numbers, options) {
        return false;
    }
    abbreviations.resize(cells.len(), 0);
    dispatch!(Level::new(), _simd => for ((abbreviation, cell), number) in abbreviations.iter_mut().zip(cells).zip(&numbers) {
        let digit_count = if cell.is_kind(Kind::Text) { cell.len() } else { 1 };
        let min_integer = if digit_count > 1 { number::POWERS_OF_TEN[(digit_count - 1) & 15] } else { 0 };
        are_all_valid &= number.is_inline_integer()
            & (cell.is_kind(Kind::Text) | cell.is_kind(Kind::Decimal))
            & (min_integer..key::ABBREVIATION_BOUND).contains(&number.mantissa());
        *abbreviation = key::abbreviate_integer(number.mantissa() as u64) as u32;
    });
    are_all_valid
}
