//! The columns that the report reads, and the parsing of their times and numbers.

use super::report::NULL_STATUS;
use mapfold_core::block::Block;
use mapfold_core::buffer::load_u64;
use mapfold_core::message::quote_value;
use mapfold_core::types::number::{self, DecimalMark};
use mapfold_core::types::{ParseOptions, time};

pub const REQUIRED_COLUMNS: [&str; 5] = ["ip", "time", "path", "status", "bytes"];
/// These follow the required columns in a block. The latency columns are last.
pub const OPTIONAL_COLUMNS: [&str; 2] = ["referer", "agent"];

pub const IP_COLUMN: usize = 0;
const TIME_COLUMN: usize = 1;
pub const PATH_COLUMN: usize = 2;
const STATUS_COLUMN: usize = 3;
const BYTES_COLUMN: usize = 4;
pub const REFERER_COLUMN: usize = 5;
pub const AGENT_COLUMN: usize = 6;
pub const FIRST_LATENCY_COLUMN: usize = 7;

/// The parsed columns of a block.
#[derive(Default)]
pub struct HitColumns {
    /// Minutes since 1970-01-01 00:00 in local time.
    pub minutes: Vec<i64>,
    pub statuses: Vec<u64>,
    pub sizes: Vec<u64>,
}

impl HitColumns {
    pub fn parse(&mut self, block: &mut Block, parse_options: &ParseOptions) {
        // Logs are nearly sorted by time, so cache the previous hit's minute, keyed by its timestamp without the
        // seconds.
        let mut cached = None;
        let minute = |padded: &[u8], len| {
            let minute_key = extract_minute_key(padded, len);
            if let Some((cached_key, minute)) = cached
                && minute_key == Some(cached_key)
            {
                return Ok(minute);
            }
            let time =
                time::coerce_padded(padded, len, parse_options).map_err(|error| error.describe(parse_options))?;
            let minute = (time.seconds + i64::from(time.resolve_offset(parse_options))).div_euclid(60);
            // Skip the cache for a custom time format, whose seconds may be elsewhere, and for historical UTC offsets
            // that are not whole minutes.
            let is_cacheable = parse_options.time_format.is_none() && time.resolve_offset(parse_options) % 60 == 0;
            cached = minute_key.filter(|_| is_cacheable).map(|key| (key, minute));
            Ok(minute)
        };
        parse_column(block, TIME_COLUMN, &mut self.minutes, None, minute);
        parse_column(block, STATUS_COLUMN, &mut self.statuses, Some(NULL_STATUS.into()), |padded, len| {
            parse_unsigned(padded, len).filter(|&code| code < 1000).ok_or_else(|| "not a status of three digits".into())
        });
        parse_column(block, BYTES_COLUMN, &mut self.sizes, Some(0), |padded, len| {
            parse_unsigned(padded, len).ok_or_else(|| "not a number of bytes below 2^63".into())
        });
    }
}

/// Returns all bytes but the seconds of a timestamp such as `30/May/2013:17:38:20 +0800`, or `None` for other formats.
#[inline(always)]
fn extract_minute_key(padded: &[u8], len: usize) -> Option<[u64; 3]> {
    let is_common_format =
        len == 26 && matches!(padded[11..21], [b':', _, _, b':', _, _, b':', b'0'..=b'5', b'0'..=b'9', b' ']);
    is_common_format
        .then(|| [load_u64(padded, 0), load_u64(padded, 8), load_u64(padded, 18) >> 16 << 8 | u64::from(padded[16])])
}

/// Parses `column` into `values` and rejects invalid rows. A null becomes `null_value`, or is invalid if that is
/// `None`.
#[inline(always)]
fn parse_column<T: Copy + Default>(
    block: &mut Block,
    column: usize,
    values: &mut Vec<T>,
    null_value: Option<T>,
    mut parse: impl FnMut(&[u8], usize) -> Result<T, String>,
) {
    values.resize(block.row_count(), T::default());
    let (text, mut invalid_rows) = (block.text.padded(), Vec::new());
    for (row, (value, cell)) in values.iter_mut().zip(&block.columns[column]).enumerate() {
        let parsed = match null_value {
            Some(value) if cell.is_null_or_empty() => Ok(value),
            _ => parse(&text[cell.start()..], cell.len()),
        };
        match parsed {
            Ok(parsed) => *value = parsed,
            Err(reason) => invalid_rows.push((row, *cell, reason)),
        }
    }
    for (row, cell, reason) in invalid_rows {
        block.reject_row(
            row,
            format!("column \"{}\" holds {}, {reason}", REQUIRED_COLUMNS[column], quote_value(block.get_bytes(cell))),
        );
    }
}

#[inline(always)]
fn parse_unsigned(padded: &[u8], len: usize) -> Option<u64> {
    match number::parse_short(padded, len, DecimalMark::Point) {
        Some((integer, 0)) => integer.try_into().ok(),
        _ => number::parse_padded(padded, len, DecimalMark::Point)?.to_integer()?.try_into().ok(),
    }
}
