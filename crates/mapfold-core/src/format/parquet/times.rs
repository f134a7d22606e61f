//! Converts stored dates and times to cells. A value that has no inline cell is formatted as text.

use std::io::Write;

use arrow_schema::TimeUnit;

use super::cells::ArrayConverter;
use crate::block::{Cell, Kind};
use crate::buffer::Buffer;
use crate::format::typed::get_fraction_digits;
use crate::types::time::Interval;

const SECONDS_PER_DAY: i64 = 86_400;
/// The Julian day of 1970-01-01.
const UNIX_EPOCH_JULIAN_DAY: i64 = 2_440_588;
const RANGE_ERROR: &str = "holds a time outside the years 0 to 9999";

impl ArrayConverter<'_> {
    #[inline(always)]
    pub(super) fn convert_date(&mut self, days: i64) -> Cell {
        Cell::date(days).unwrap_or_else(|| self.build_error_cell(RANGE_ERROR))
    }

    /// Converts `ticks` of `unit` since 1970.
    #[inline(always)]
    pub(super) fn convert_timestamp(&mut self, ticks: i64, unit: TimeUnit, is_utc: bool) -> Cell {
        let micros = match unit {
            TimeUnit::Second => ticks.checked_mul(1_000_000),
            TimeUnit::Millisecond => ticks.checked_mul(1000),
            TimeUnit::Microsecond => Some(ticks),
            TimeUnit::Nanosecond => (ticks % 1000 == 0).then_some(ticks / 1000),
        };
        micros
            .and_then(|micros| Cell::timestamp(micros, is_utc))
            .unwrap_or_else(|| self.format_timestamp(0, ticks, unit, is_utc))
    }

    /// Converts the two parts of an INT96 timestamp.
    #[inline]
    pub(super) fn convert_int96(&mut self, julian_day: i64, nanos_of_day: i64, is_utc: bool) -> Cell {
        let days = julian_day - UNIX_EPOCH_JULIAN_DAY;
        let micros = days
            .checked_mul(SECONDS_PER_DAY * 1_000_000)
            .and_then(|midnight| midnight.checked_add(nanos_of_day / 1000));
        let inline_cell =
            micros.filter(|_| nanos_of_day % 1000 == 0).and_then(|micros| Cell::timestamp(micros, is_utc));
        inline_cell.unwrap_or_else(|| self.format_timestamp(days, nanos_of_day, TimeUnit::Nanosecond, is_utc))
    }

    pub(super) fn convert_time_of_day(&mut self, ticks: i64, unit: TimeUnit) -> Cell {
        match split_ticks(ticks, unit) {
            (seconds @ 0..=SECONDS_PER_DAY, nanos) => {
                self.build_cell(Kind::Text, |text| write_time_of_day(seconds as u32, nanos, text))
            }
            _ => self.build_error_cell("holds a time of day outside 00:00:00 to 24:00:00"),
        }
    }

    /// Formats `ticks` of `unit` as a computed interval is formatted.
    pub(super) fn convert_duration(&mut self, ticks: i64, unit: TimeUnit) -> Cell {
        match Interval::from_elapsed(i128::from(ticks) * 10i128.pow(9 - get_fraction_digits(unit))) {
            Some(interval) => self.build_cell(Kind::Text, |text| interval.write(text)),
            None => self.build_error_cell("holds a duration of more than 2147483647 days"),
        }
    }

    /// Formats a calendar interval as in ISO 8601, with at least three fractional digits: `P14M3DT2.000S`.
    pub(super) fn convert_interval(&mut self, months: i64, days: i64, nanos: i64) -> Cell {
        let (sign, seconds) = (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs() / 1_000_000_000);
        let fraction = format!("{:09}", nanos.unsigned_abs() % 1_000_000_000);
        self.build_cell(Kind::Text, |text| {
            let _ = write!(text, "P{months}M{days}DT{sign}{seconds}.{:0<3}S", fraction.trim_end_matches('0'));
        })
    }

    /// Formats the time that is `days` and `ticks` of `unit` after 1970-01-01.
    #[inline(never)]
    fn format_timestamp(&mut self, days: i64, ticks: i64, unit: TimeUnit, is_utc: bool) -> Cell {
        let (seconds, nanos) = split_ticks(ticks, unit);
        let Some(date) = Cell::date(days + seconds.div_euclid(SECONDS_PER_DAY)) else {
            return self.build_error_cell(RANGE_ERROR);
        };
        self.build_cell(Kind::Time, |text| {
            text.append(date.format_inline(&mut [0; 40]));
            text.push(b' ');
            write_time_of_day(seconds.rem_euclid(SECONDS_PER_DAY) as u32, nanos, text);
            text.append(if is_utc { b"Z" } else { b"" });
        })
    }
}

/// Splits `ticks` of `unit` into seconds and nanoseconds.
fn split_ticks(ticks: i64, unit: TimeUnit) -> (i64, u32) {
    let ticks_per_second = 10i64.pow(get_fraction_digits(unit));
    (
        ticks.div_euclid(ticks_per_second),
        (ticks.rem_euclid(ticks_per_second) * (1_000_000_000 / ticks_per_second)) as u32,
    )
}

/// Appends `HH:MM:SS`, followed by the fraction without trailing zeros if `nanos` is not zero.
fn write_time_of_day(seconds: u32, nanos: u32, text: &mut Buffer) {
    let format_two_digits = |number: u32| [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8];
    let [hour, minute, second] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(format_two_digits);
    text.append(&[hour[0], hour[1], b':', minute[0], minute[1], b':', second[0], second[1]]);
    if nanos > 0 {
        text.push(b'.');
        text.append(itoa::Buffer::new().format(1_000_000_000 + nanos)[1..].trim_end_matches('0').as_bytes());
    }
}
