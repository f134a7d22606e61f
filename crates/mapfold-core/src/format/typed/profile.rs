//! Summarizes a column's values to find the narrowest type that represents all of them without loss.

use arrow_schema::{DataType, TimeUnit};
use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Serialize};

use super::notation::NotationSet;
use super::text_form::TextForm;
use super::widen_f32;
use crate::block::{Cell, Kind};
use crate::buffer::Buffer;
use crate::format::TextInference;
use crate::types::number::{self, DecimalMark, Number};
use crate::types::{ParseOptions, Time, time};

/// Parses typed cells back into numbers and times.
#[derive(Clone)]
pub struct CellParser {
    parse_options: ParseOptions,
    /// The same options with a sentinel default zone of UTC+00:00:01. No text specifies that offset, so a time that
    /// is parsed with it had no explicit zone.
    sentinel_zone_options: ParseOptions,
}

impl CellParser {
    /// Returns the form of `cell` if it is text that `--infer-types` recognizes.
    #[inline]
    pub(super) fn detect_text_form(&self, cell: Cell, text: &Buffer) -> Option<TextForm> {
        let decimal_mark = if self.parse_options.decimal_comma { b',' } else { b'.' };
        if cell.is_kind(Kind::Text) { TextForm::detect(&text[cell.range()], decimal_mark) } else { None }
    }

    pub fn new(parse_options: &ParseOptions) -> CellParser {
        let zone = Offset::from_seconds(1).ok().map(TimeZone::fixed);
        CellParser {
            parse_options: parse_options.clone(),
            sentinel_zone_options: ParseOptions { zone, ..parse_options.clone() },
        }
    }

    #[inline(always)]
    pub fn parse_number(&self, cell: Cell, text: &Buffer) -> Option<Number> {
        match cell.kind() {
            Kind::Decimal => Some(Number::Small(cell.mantissa(), cell.scale())),
            Kind::Double => Some(Number::Float(cell.to_double())),
            Kind::Float => number::parse_float(&text[cell.range()]).map(Number::Float),
            Kind::Number => number::parse_padded(
                &text.padded()[cell.start()..],
                cell.len(),
                DecimalMark::from_options(&self.parse_options).or_point(),
            ),
            _ => None,
        }
    }

    /// Reads the time `cell` as an instant, in the default zone if it specifies none.
    pub fn parse_instant(&self, cell: Cell, text: &Buffer) -> Option<Time> {
        if cell.is_inline_time() {
            return Some(cell.to_time(&self.parse_options));
        }
        time::coerce_padded(&text.padded()[cell.start()..], cell.len(), &self.parse_options).ok()
    }

    /// Reads the time `cell` as an instant, in UTC if it specifies no zone. Also returns whether it specifies one.
    pub fn parse_time_and_zone(&self, cell: Cell, text: &Buffer) -> Option<(Time, bool)> {
        if cell.is_inline_time() {
            return Some((Time::from_micros(cell.micros(), true, &self.parse_options), cell.is_utc()));
        }
        let time = time::coerce_padded(&text.padded()[cell.start()..], cell.len(), &self.sentinel_zone_options).ok()?;
        Some(if time.offset == 1 {
            (Time { seconds: time.seconds + 1, offset: 0, ..time }, false)
        } else {
            (time, true)
        })
    }
}

// The bits of `TypeProfile::flags`, each set once such a value has been seen.
const TEXT: u16 = 1;
const DECIMAL: u16 = 1 << 1;
const FLOAT: u16 = 1 << 2;
const TIME: u16 = 1 << 3;
const JSON: u16 = 1 << 4;
const BOOL: u16 = 1 << 5;
const KIND_MASK: u16 = (1 << 6) - 1;
const NULL: u16 = 1 << 6;
const INVALID_UTF8: u16 = 1 << 7;
/// A number that does not round-trip through an `f64`.
const INEXACT_AS_DOUBLE: u16 = 1 << 8;
/// A value that does not fit the stored type, where no other part of the profile would show that.
const TYPE_MISMATCH: u16 = 1 << 9;
const TIME_OF_DAY: u16 = 1 << 10;
const TIME_ZONE: u16 = 1 << 11;
/// A time outside the range of 64-bit nanosecond timestamps.
const OUTSIDE_NANOS_RANGE: u16 = 1 << 12;

/// A mergeable summary of the kinds and ranges of a column's values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TypeProfile {
    flags: u16,
    /// The [`TextForm::to_bit`] of each text value that was profiled as a typed value.
    text_forms: u8,
    /// The notations of those values, if they are keys.
    key_notations: NotationSet,
    /// The maximum digit counts before and after the decimal point (of a number, or of a time's seconds).
    integer_digits: u32,
    scale: u32,
    /// The minimum and maximum over all mantissas and zero.
    min_mantissa: i128,
    max_mantissa: i128,
}

impl TypeProfile {
    /// Returns the profile of `cells`, whose preferred type is `stored`.
    pub fn from_cells(cells: &[Cell], text: &Buffer, stored: &DataType, cell_parser: &CellParser) -> TypeProfile {
        let mut profile = TypeProfile::default();
        cells.iter().for_each(|&cell| profile.add_cell(cell, text, Some(stored), cell_parser));
        profile
    }

    /// Adds `cell` to the profile. `stored` is the column's preferred type.
    #[inline(always)]
    pub fn add_cell(&mut self, cell: Cell, text: &Buffer, stored: Option<&DataType>, cell_parser: &CellParser) {
        match cell.kind() {
            _ if cell.is_null() => self.flags |= NULL,
            Kind::Decimal => self.add_number(&Number::Small(cell.mantissa(), cell.scale())),
            Kind::Number => match cell_parser.parse_number(cell, text) {
                Some(number) => self.add_number(&number),
                None => self.flags |= TEXT,
            },
            Kind::Double | Kind::Float => {
                let fits_f32 = |number: Number| {
                    let double = number.to_f64();
                    double.is_nan() || widen_f32(double as f32) == double
                };
                let is_mismatch =
                    stored == Some(&DataType::Float32) && !cell_parser.parse_number(cell, text).is_some_and(fits_f32);
                self.flags |= FLOAT | select_flag(is_mismatch, TYPE_MISMATCH);
            }
            Kind::Date | Kind::Timestamp | Kind::Time => self.add_time(cell, text, cell_parser),
            Kind::Bool => self.flags |= BOOL,
            kind => {
                let bytes = &text[cell.range()];
                let is_utf8 = bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok();
                self.flags |= if kind == Kind::Json { JSON } else { TEXT } | select_flag(!is_utf8, INVALID_UTF8);
                match stored {
                    Some(DataType::Time32(_) | DataType::Time64(_)) => self.add_time_of_day(bytes),
                    Some(&DataType::Duration(unit)) => self.add_duration(bytes, unit),
                    _ => {}
                }
            }
        }
    }

    /// Like [`TypeProfile::add_cell`], but text that has a `TextForm` counts as the value that it denotes.
    #[inline]
    pub fn add_untyped_cell(&mut self, cell: Cell, text: &Buffer, inference: TextInference, cell_parser: &CellParser) {
        let form = if self.has_text() { None } else { cell_parser.detect_text_form(cell, text) };
        if let (Some(form), TextInference::Keys) = (form, inference) {
            self.key_notations.add_text(&text[cell.range()], form);
            self.flags |= select_flag(self.key_notations.is_ambiguous(), TEXT);
        }
        self.add_text_forms(form.map_or(0, TextForm::to_bit));
        self.add_cell(form.map_or(cell, |form| form.convert_cell(cell)), text, None, cell_parser);
    }

    #[inline(always)]
    fn add_text_forms(&mut self, text_forms: u8) {
        self.text_forms |= text_forms;
        self.flags |= select_flag(self.text_forms.count_ones() > 1, TEXT);
    }

    #[inline(always)]
    fn add_number(&mut self, number: &Number) {
        let (mantissa, digit_count, scale) = match number {
            Number::Small(mantissa, scale) => {
                (i128::from(*mantissa), mantissa.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1), *scale)
            }
            Number::Big(big) => {
                let (mantissa, scale) = big.as_bigint_and_scale();
                (i128::try_from(&*mantissa).unwrap_or(i128::MAX), big.digits() as u32, scale as u32)
            }
            Number::Float(_) => return self.flags |= FLOAT | TYPE_MISMATCH,
        };
        self.flags |= DECIMAL;
        (self.integer_digits, self.scale) =
            (self.integer_digits.max(digit_count.saturating_sub(scale)), self.scale.max(scale));
        (self.min_mantissa, self.max_mantissa) = (self.min_mantissa.min(mantissa), self.max_mantissa.max(mantissa));
        // Any number of up to 15 significant digits round-trips through an `f64`.
        if (digit_count > 15 || scale > 300) && self.flags & INEXACT_AS_DOUBLE == 0 {
            self.flags |= select_flag(Number::Float(number.to_f64()).compare(number).is_ne(), INEXACT_AS_DOUBLE);
        }
    }

    fn add_time(&mut self, cell: Cell, text: &Buffer, cell_parser: &CellParser) {
        let Some((time, has_zone)) = cell_parser.parse_time_and_zone(cell, text) else { return self.flags |= TEXT };
        let time_text = if cell.is_span() { &text[cell.range()] } else { &[] };
        let is_midnight = time.seconds % 86_400 == 0 && time.nanos == 0;
        let is_compact_datetime = time_text.len() > 8 && time_text.iter().all(u8::is_ascii_digit);
        let has_time_of_day = cell.is_kind(Kind::Timestamp)
            || has_zone
            || !is_midnight
            || time_text.contains(&b':')
            || is_compact_datetime;
        let is_outside_nanos_range = compute_ticks(time.seconds, time.nanos, TimeUnit::Nanosecond).is_none();
        self.flags |= TIME
            | select_flag(has_zone, TIME_ZONE)
            | select_flag(has_time_of_day, TIME_OF_DAY)
            | select_flag(is_outside_nanos_range, OUTSIDE_NANOS_RANGE);
        self.add_nanos(time.nanos);
    }

    fn add_time_of_day(&mut self, time_text: &[u8]) {
        // Accept only a bare time of day, because the parser would silently drop a date or a zone.
        let is_time_only =
            time_text.len() >= 8 && time_text[2] == b':' && time_text.iter().all(|byte| b"0123456789:.".contains(byte));
        match jiff::fmt::temporal::DateTimeParser::new().parse_time(time_text) {
            Ok(time) if is_time_only => self.add_nanos(time.subsec_nanosecond() as u32),
            _ => self.flags |= TYPE_MISMATCH,
        }
    }

    fn add_duration(&mut self, interval_text: &[u8], unit: TimeUnit) {
        match parse_duration(interval_text).filter(|&nanos| convert_duration(nanos, unit).is_some()) {
            Some(nanos) => {
                self.flags |= select_flag(i64::try_from(nanos).is_err(), OUTSIDE_NANOS_RANGE);
                self.add_nanos(nanos.rem_euclid(time::NANOS_PER_SECOND) as u32);
            }
            None => self.flags |= TYPE_MISMATCH,
        }
    }

    fn add_nanos(&mut self, nanos: u32) {
        let zero_group_count =
            [1_000, 1_000_000, 1_000_000_000].into_iter().filter(|&unit| nanos.is_multiple_of(unit)).count();
        self.scale = self.scale.max(9 - 3 * zero_group_count as u32);
    }

    pub fn merge(&mut self, other: &TypeProfile) {
        self.key_notations.merge(other.key_notations);
        self.flags |= other.flags | select_flag(self.key_notations.is_ambiguous(), TEXT);
        self.add_text_forms(other.text_forms);
        (self.integer_digits, self.scale) =
            (self.integer_digits.max(other.integer_digits), self.scale.max(other.scale));
        (self.min_mantissa, self.max_mantissa) =
            (self.min_mantissa.min(other.min_mantissa), self.max_mantissa.max(other.max_mantissa));
    }

    /// Returns true if a text value was seen, after which no further value can make the column non-text.
    pub fn has_text(&self) -> bool {
        self.flags & TEXT != 0
    }

    /// Returns true if any text was profiled as a typed value.
    pub fn has_converted_text(&self) -> bool {
        self.text_forms != 0
    }

    /// Returns true if there is at least one non-null value and all non-null values are lists or objects.
    pub fn is_json(&self) -> bool {
        self.flags & KIND_MASK == JSON
    }

    pub fn has_nulls(&self) -> bool {
        self.flags & NULL != 0
    }

    /// Returns true if there is at least one non-null value and all non-null values are numbers.
    pub fn is_numeric(&self) -> bool {
        self.flags & (DECIMAL | FLOAT) != 0 && self.has_only(DECIMAL | FLOAT)
    }

    /// Returns true if a double holds each number exactly, with at most `max_integer_digits` digits before the point.
    pub fn has_only_short_numbers(&self, max_integer_digits: u32) -> bool {
        self.flags & INEXACT_AS_DOUBLE == 0 && self.integer_digits <= max_integer_digits
    }

    fn has_only(&self, kinds: u16) -> bool {
        self.flags & KIND_MASK & !kinds == 0
    }

    /// Returns true if `datatype` represents every non-null value. The result for `Float32`, time-of-day and duration
    /// types is valid only if that type was passed to `add_cell` as `stored`.
    pub fn fits_type(&self, datatype: &DataType) -> bool {
        let fits_integer_range = |min: i64, max: u64| {
            self.has_only(DECIMAL)
                && self.scale == 0
                && self.min_mantissa >= min.into()
                && self.max_mantissa <= max.into()
        };
        let fits_time_unit = |unit: &TimeUnit| self.scale <= get_fraction_digits(*unit);
        match datatype {
            DataType::Null => self.has_only(0),
            DataType::Boolean => self.has_only(BOOL),
            DataType::Int8 => fits_integer_range(i8::MIN.into(), i8::MAX as u64),
            DataType::Int16 => fits_integer_range(i16::MIN.into(), i16::MAX as u64),
            DataType::Int32 => fits_integer_range(i32::MIN.into(), i32::MAX as u64),
            DataType::Int64 => fits_integer_range(i64::MIN, i64::MAX as u64),
            DataType::UInt8 => fits_integer_range(0, u8::MAX.into()),
            DataType::UInt16 => fits_integer_range(0, u16::MAX.into()),
            DataType::UInt32 => fits_integer_range(0, u32::MAX.into()),
            DataType::UInt64 => fits_integer_range(0, u64::MAX),
            DataType::Float32 => self.has_only(FLOAT) && self.flags & TYPE_MISMATCH == 0,
            DataType::Float64 => self.has_only(DECIMAL | FLOAT) && self.flags & INEXACT_AS_DOUBLE == 0,
            &(DataType::Decimal128(precision, scale @ 0..) | DataType::Decimal256(precision, scale @ 0..)) => {
                self.has_only(DECIMAL)
                    && self.scale <= scale as u32
                    && self.integer_digits + scale as u32 <= precision.into()
            }
            DataType::Date32 => self.has_only(TIME) && self.flags & TIME_OF_DAY == 0,
            DataType::Timestamp(unit, zone) => {
                let disallowed_flags = select_flag(zone.is_none(), TIME_ZONE)
                    | select_flag(*unit == TimeUnit::Nanosecond, OUTSIDE_NANOS_RANGE);
                self.has_only(TIME) && fits_time_unit(unit) && self.flags & disallowed_flags == 0
            }
            DataType::Time32(unit) | DataType::Time64(unit) => {
                self.has_only(TEXT) && self.flags & TYPE_MISMATCH == 0 && fits_time_unit(unit)
            }
            DataType::Duration(unit) => {
                let disallowed_flags = TYPE_MISMATCH | select_flag(*unit == TimeUnit::Nanosecond, OUTSIDE_NANOS_RANGE);
                self.has_only(TEXT) && self.flags & disallowed_flags == 0 && fits_time_unit(unit)
            }
            DataType::List(_) | DataType::Struct(_) | DataType::Map(..) => self.has_only(JSON),
            DataType::Utf8 => self.flags & INVALID_UTF8 == 0,
            DataType::Binary => true,
            _ => false,
        }
    }

    /// Returns `stored` if it fits, otherwise the first default type that fits.
    pub fn infer_datatype(&self, stored: Option<&DataType>) -> DataType {
        let (scale, utc) = (self.scale.min(39) as i8, || Some("UTC".into()));
        let default_types = [
            DataType::Boolean,
            DataType::Int64,
            DataType::Decimal128(18, scale),
            DataType::Decimal128(38, scale),
            DataType::Float64,
            DataType::Date32,
            DataType::Timestamp(TimeUnit::Microsecond, None),
            DataType::Timestamp(TimeUnit::Nanosecond, None),
            DataType::Timestamp(TimeUnit::Microsecond, utc()),
            DataType::Timestamp(TimeUnit::Nanosecond, utc()),
        ];
        let default_types = default_types.into_iter().filter(|_| self.flags & KIND_MASK != 0);
        let finer_type =
            matches!(stored, Some(DataType::Duration(_))).then_some(DataType::Duration(TimeUnit::Nanosecond));
        let mut candidates = stored.cloned().into_iter().chain(finer_type).chain(default_types).chain([DataType::Utf8]);
        candidates.find(|datatype| self.fits_type(datatype)).unwrap_or(DataType::Binary)
    }
}

/// Returns the number of fractional-second digits that `unit` resolves.
pub fn get_fraction_digits(unit: TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// Returns the nanoseconds of the interval `text`, or `None` if it has months, whose length varies.
pub(super) fn parse_duration(text: &[u8]) -> Option<i128> {
    time::Interval::parse(text).filter(|interval| interval.months == 0).map(time::Interval::to_nanos)
}

/// Converts `nanos` to a count of `unit`. Returns `None` on overflow.
pub(super) fn convert_duration(nanos: i128, unit: TimeUnit) -> Option<i64> {
    (nanos / 10i128.pow(9 - get_fraction_digits(unit))).try_into().ok()
}

/// Converts `seconds` and `nanos` to a count of `unit`. Returns `None` on overflow.
#[inline]
pub(super) fn compute_ticks(seconds: i64, nanos: u32, unit: TimeUnit) -> Option<i64> {
    let fraction_digits = get_fraction_digits(unit);
    let whole_ticks = i128::from(seconds) * i128::from(10u32.pow(fraction_digits));
    (whole_ticks + i128::from(nanos / 10u32.pow(9 - fraction_digits))).try_into().ok()
}

#[inline(always)]
fn select_flag(condition: bool, flag: u16) -> u16 {
    if condition { flag } else { 0 }
}
