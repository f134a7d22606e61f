//! Converts stored dates and timestamps to the proleptic Gregorian calendar and to the writer's wall clock.
//!
//! A timestamp is stored as seconds since 2015-01-01 00:00 in the writer's time zone, and nanoseconds.

use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeBinaryArray, TimestampMicrosecondArray};
use arrow_buffer::NullBuffer;
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

const SECONDS_PER_DAY: i64 = 86_400;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// 2015-01-01 and 1900-01-01 at midnight UTC, in seconds since 1970.
const BASE_SECONDS: i64 = 1_420_070_400;
const YEAR_1900_SECONDS: i64 = -2_208_988_800;
/// The Julian day of 1970-01-01.
const UNIX_EPOCH_JULIAN_DAY: i64 = 2_440_588;
/// 1582-10-15, in days since 1970.
const GREGORIAN_START_DAY: i64 = -141_427;

/// How the library that wrote a file counts dates and times.
#[derive(Clone, Copy)]
pub struct TimeConventions {
    /// Dates before 1582-10-15 are in the Julian calendar.
    pub has_julian_dates: bool,
    /// Times before 1900 have the zone's current standard offset, as in `java.util.TimeZone`.
    pub has_java_zones: bool,
}

impl TimeConventions {
    /// Returns the proleptic Gregorian day that has the same year, month and day as the stored `days`.
    #[inline]
    pub fn convert_days(self, days: i64) -> i64 {
        if days >= GREGORIAN_START_DAY || !self.has_julian_dates {
            return days;
        }
        // Years start in March, counted from 4801 BC. The calendars differ by the leap days of the centuries.
        let year = (4 * (days.max(-UNIX_EPOCH_JULIAN_DAY) + UNIX_EPOCH_JULIAN_DAY + 32_082) + 3) / 1461;
        days - year / 100 + year / 400 + 38
    }
}

pub struct TimestampConverter {
    /// `None` if the offset never changes.
    zone: Option<TimeZone>,
    /// The offset in seconds on 2015-01-01.
    base_offset: i64,
    /// The offset in seconds of times before 1900, if it is not the zone's historical one.
    early_offset: Option<i64>,
    conventions: TimeConventions,
    is_utc: bool,
}

/// Parses an IANA name, or a Java id such as `GMT+08:00`. Early versions of Hive record no zone.
fn parse_zone(name: &str) -> Option<TimeZone> {
    let parse_offset = || {
        let (hours, minutes) = name.strip_prefix("GMT")?.split_once(':')?;
        let magnitude = i32::from(hours.parse::<i8>().ok()?).abs() * 3600 + i32::from(minutes.parse::<u8>().ok()?) * 60;
        Offset::from_seconds(if hours.starts_with('-') { -magnitude } else { magnitude }).ok().map(TimeZone::fixed)
    };
    match name {
        "" | "UTC" | "GMT" | "Etc/UTC" => Some(TimeZone::UTC),
        _ => TimeZone::get(name).ok().or_else(parse_offset),
    }
}

fn find_offset(zone: &TimeZone, seconds: i64) -> i64 {
    let clamped = seconds.clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
    zone.to_offset(Timestamp::from_second(clamped).unwrap_or_default()).seconds().into()
}

/// Returns true if the stored seconds are one too many: writers round the milliseconds of a time before 1970 toward zero.
fn is_rounded_up(seconds: i64, nanos: i64) -> bool {
    seconds < 0 && nanos >= 1_000_000
}

/// Returns the stored seconds, counted from 1970, and the nanoseconds, for the values of a timestamp's two streams.
#[inline]
pub fn decode_stored_timestamp(seconds: i64, encoded_nanos: i64) -> (i64, i64) {
    const SCALES: [i64; 8] = [1, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    (seconds.saturating_add(BASE_SECONDS), (encoded_nanos >> 3).wrapping_mul(SCALES[encoded_nanos as usize & 7]))
}

/// Like [`decode_stored_timestamp`], for `decoded`, the nanoseconds since 1970 that the crate computes as if the writer's
/// zone were UTC.
#[inline]
pub fn split_decoded_value(decoded: i128, stored_seconds: Option<i64>) -> (i64, i64) {
    if let Some(seconds) = stored_seconds.map(|seconds| seconds.saturating_add(BASE_SECONDS))
        && let nanos = decoded - i128::from(seconds) * i128::from(NANOS_PER_SECOND)
        && nanos >= 1 << 60
    {
        // The crate has read negative nanoseconds as unsigned, which leaves their low 61 bits intact.
        return (seconds, (nanos as i64).wrapping_add(i64::from(seconds < 0) * NANOS_PER_SECOND) << 3 >> 3);
    }
    // A 64-bit division is much faster, and covers the years 1678 to 2261.
    let seconds = match i64::try_from(decoded) {
        Ok(decoded) => decoded.div_euclid(NANOS_PER_SECOND),
        Err(_) => decoded.div_euclid(NANOS_PER_SECOND.into()) as i64,
    };
    let nanos = (decoded as i64).wrapping_sub(seconds.wrapping_mul(NANOS_PER_SECOND));
    (seconds + i64::from(is_rounded_up(seconds, nanos)), nanos)
}

impl TimestampConverter {
    /// `zone_name` is the writer's zone, or `None` for a column of instants. Returns `None` if the zone is unknown.
    pub fn new(zone_name: Option<&str>, conventions: TimeConventions) -> Option<TimestampConverter> {
        let zone = parse_zone(zone_name.unwrap_or_default())?;
        let base_offset = find_offset(&zone, BASE_SECONDS - find_offset(&zone, BASE_SECONDS));
        // January and July 2035.
        let standard_offset = find_offset(&zone, 2_051_222_400).min(find_offset(&zone, 2_066_860_800));
        Some(TimestampConverter {
            zone: zone.to_fixed_offset().is_err().then_some(zone),
            base_offset,
            early_offset: conventions.has_java_zones.then_some(standard_offset),
            conventions,
            is_utc: zone_name.is_none(),
        })
    }

    /// Converts stored seconds since 1970 to the writer's wall clock. Returns those seconds and the nanoseconds.
    #[inline]
    fn convert_value(&self, (seconds, nanos): (i64, i64)) -> (i64, i64) {
        let mut instant = seconds.clamp(-1 << 42, 1 << 42) - self.base_offset;
        instant -= i64::from(is_rounded_up(instant, nanos) || nanos < 0);
        let offset = match (&self.zone, self.early_offset) {
            (None, _) => self.base_offset,
            (_, Some(offset)) if instant < YEAR_1900_SECONDS => offset,
            (Some(zone), _) => find_offset(zone, instant),
        };
        let days = (instant + offset).div_euclid(SECONDS_PER_DAY);
        let calendar_seconds = (self.conventions.convert_days(days) - days) * SECONDS_PER_DAY;
        (instant + offset + calendar_seconds, nanos.rem_euclid(NANOS_PER_SECOND))
    }

    /// Returns an array of microseconds or, if those would lose digits, of Parquet's INT96 timestamps.
    pub fn build_array(&self, stored: impl Iterator<Item = (i64, i64)> + Clone, nulls: Option<NullBuffer>) -> ArrayRef {
        let values = stored.map(|parts| self.convert_value(parts));
        let mut has_nanos = false;
        let micros = Vec::from_iter(values.clone().map(|(seconds, nanos)| {
            has_nanos |= nanos % 1000 != 0;
            seconds * 1_000_000 + nanos / 1000
        }));
        if !has_nanos {
            return Arc::new(
                TimestampMicrosecondArray::new(micros.into(), nulls).with_timezone_opt(self.is_utc.then_some("UTC")),
            );
        }
        let mut bytes = Vec::new();
        for (seconds, nanos) in values {
            let julian_day = u32::try_from(seconds.div_euclid(SECONDS_PER_DAY) + UNIX_EPOCH_JULIAN_DAY).unwrap_or(0);
            bytes.extend((seconds.rem_euclid(SECONDS_PER_DAY) * NANOS_PER_SECOND + nanos).to_le_bytes());
            bytes.extend(julian_day.to_le_bytes());
        }
        Arc::new(FixedSizeBinaryArray::new(12, bytes.into(), nulls))
    }
}

/// Returns the stored seconds and nanoseconds, in UTC, for `ticks` since 1970. Returns `None` for a time in the last
/// 999 ms of 1969, which readers cannot distinguish from the time one second later.
pub fn encode_timestamp(ticks: i64, ticks_per_second: i64) -> Option<(i64, i64)> {
    let seconds = ticks.div_euclid(ticks_per_second);
    let nanos = ticks.rem_euclid(ticks_per_second) * (NANOS_PER_SECOND / ticks_per_second);
    let is_rounded = is_rounded_up(seconds, nanos);
    // The low three bits count the trailing zeros, from two, that are dropped.
    let stored_nanos = match nanos {
        0 => 0,
        _ if nanos % 1_000_000 == 0 => (nanos / 1_000_000) << 3 | 5,
        _ if nanos % 1000 == 0 => (nanos / 1000) << 3 | 2,
        _ => nanos << 3,
    };
    (seconds != -1 || !is_rounded).then_some((seconds + i64::from(is_rounded) - BASE_SECONDS, stored_nanos))
}
