//! Date and time functions. They accept any input that `time(x)` accepts, and extract civil (wall-clock) fields in the
//! `--tz` zone if one is set, else at the input's own UTC offset.

use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::HashMap;
use jiff::fmt::StdIoWrite;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

use super::{EvalContext, Node, Operation};
use crate::block::{Cell, Kind, are_all};
use crate::buffer::Buffer;
use crate::expr::cells::{coerce_time, describe_non_time, is_instant};
use crate::expr::registry::translate_strftime;
use crate::expr::sort_key_kernels::inline_plain_times;
use crate::expr::{Function, Literal, TextBuilder, describe_value};
use crate::message::{format_suggestion, quote_value, warn_once};
use crate::types::time::{MICROS_PER_DAY, write_timestamp};
use crate::types::{Number, ParseOptions, Time, time};

/// A compiled date or time function.
#[derive(Clone, Debug)]
pub(super) enum DateTimeFunction {
    /// A function whose only argument is the time.
    Unary(Function),
    /// `date_trunc`. The result is a civil time. It also has a UTC offset in the rows where the node's optional second
    /// input is an instant.
    Truncate(TruncationUnit),
    /// `strftime`, with a format string in jiff's syntax, and the result of [`find_resolution`] for it.
    Format(String, Option<i64>),
}

/// The unit of a `date_trunc`.
#[derive(Clone, Copy, Debug)]
pub(super) enum TruncationUnit {
    Years(u32),
    Months(u32),
    Week,
    /// A day or a fraction of a day, in microseconds.
    Micros(i64),
}

const MICROS_PER_SECOND: i64 = 1_000_000;
/// The days from 1970-01-01 to 0001-01-01.
const FIRST_DAY_OF_YEAR_1: i64 = -719_162;
/// The years 1977 to 2029, in Unix seconds. No compact date or spreadsheet day number is parsed as such a time.
const PLAUSIBLE_SECONDS: Range<i64> = 220_924_800..1_893_456_000;
const UNITS: [(&str, TruncationUnit); 12] = [
    ("year", TruncationUnit::Years(1)),
    ("quarter", TruncationUnit::Months(3)),
    ("month", TruncationUnit::Months(1)),
    ("week", TruncationUnit::Week),
    ("day", TruncationUnit::Micros(MICROS_PER_DAY)),
    ("hour", TruncationUnit::Micros(3600 * MICROS_PER_SECOND)),
    ("minute", TruncationUnit::Micros(60 * MICROS_PER_SECOND)),
    ("second", TruncationUnit::Micros(MICROS_PER_SECOND)),
    ("millisecond", TruncationUnit::Micros(1000)),
    ("microsecond", TruncationUnit::Micros(1)),
    ("decade", TruncationUnit::Years(10)),
    ("century", TruncationUnit::Years(100)),
];

impl DateTimeFunction {
    pub fn compile_date_trunc(unit: &str) -> Result<DateTimeFunction, String> {
        let name = unit.to_lowercase();
        let Some(&(_, unit)) = UNITS.iter().find(|supported| supported.0 == name.strip_suffix('s').unwrap_or(&name))
        else {
            let supported = UNITS.map(|supported| supported.0);
            return Err(format!(
                "date_trunc has no unit {}; {}",
                quote_value(unit.as_bytes()),
                format_suggestion(unit, &supported)
            ));
        };
        Ok(DateTimeFunction::Truncate(unit))
    }

    /// Validates the `strftime` format `source`, in DuckDB's syntax, and translates it to jiff's.
    pub fn compile_strftime(source: &str) -> Result<DateTimeFunction, String> {
        translate_strftime(source).map(|pattern| DateTimeFunction::Format(pattern.clone(), find_resolution(&pattern)))
    }

    pub fn eval(&self, node: &Node, context: &mut EvalContext) -> Vec<Cell> {
        let (input, parse_options) = (&node.inputs[0], context.parse_options);
        let mut cells = context.eval(input);
        let is_cast = matches!(self, DateTimeFunction::Unary(Function::Time));
        let has_default_syntax = parse_options.time_format.is_none() && parse_options.zone.is_none();
        if !is_cast && has_default_syntax && cells.first().is_some_and(|cell| cell.is_span()) {
            inline_plain_times(context.block.text.padded(), &mut cells);
        }
        if node.inputs.len() == 1 && self.extract_inline_parts(&mut cells, parse_options) {
            return cells;
        }
        if is_cast {
            // `time(x)` preserves the text of a number.
            let numbers = cells.iter_mut().filter(|cell| !cell.is_inline_time());
            numbers.for_each(|cell| *cell = context.block.materialize_span(*cell));
        }
        let reference = node.inputs.get(1).map(|reference| context.eval(reference));
        let (mut formatted_periods, mut has_warned) = (HashMap::default(), false);
        context.map_cells(cells, |index, cell, text, builder| {
            if cell.is_null() {
                return Ok(cell);
            }
            let coerced = coerce_time(cell, text, parse_options);
            if !has_warned && !coerced.is_ok_and(|time| PLAUSIBLE_SECONDS.contains(&time.seconds)) {
                has_warned = warn_of_compact_date(cell, &input.label, text, parse_options);
            }
            match coerced {
                Ok(_) if is_cast => Ok(if cell.is_span() { cell.with_kind(Kind::Time) } else { cell }),
                Ok(time) if let DateTimeFunction::Format(_, Some(resolution)) = self => {
                    let local_seconds = time.seconds + i64::from(time.resolve_offset(parse_options));
                    match formatted_periods.entry(local_seconds.div_euclid(*resolution)) {
                        Entry::Occupied(entry) => Ok(*entry.get()),
                        Entry::Vacant(entry) => Ok(*entry.insert(self.apply(time, false, parse_options, builder)?)),
                    }
                }
                Ok(time) => {
                    let preserves_zone =
                        reference.as_ref().is_some_and(|reference| is_instant(reference[index], text, parse_options));
                    self.apply(time, preserves_zone, parse_options, builder)
                }
                Err(error) => self
                    .apply_to_clock(cell, text)
                    .ok_or_else(|| describe_non_time(&input.label, cell, text, error, parse_options)),
            }
        })
    }

    /// The fast path: replaces `cells` with their parts and returns true, if all are null or inline times in no other zone.
    fn extract_inline_parts(&self, cells: &mut [Cell], parse_options: &ParseOptions) -> bool {
        #[inline(always)]
        fn extract(cells: &mut [Cell], get_part: impl Fn(i32, i64) -> Cell) {
            for cell in cells.iter_mut().filter(|cell| !cell.is_null()) {
                let days = if cell.is_kind(Kind::Date) {
                    cell.days()
                } else {
                    cell.micros().div_euclid(MICROS_PER_DAY) as i32
                };
                *cell = get_part(days, cell.micros() - i64::from(days) * MICROS_PER_DAY);
            }
        }
        use DateTimeFunction::{Truncate, Unary};
        let get_date_part = |days: i32, index: usize| Cell::from_count(time::split_epoch_days(days)[index].into());
        match *self {
            _ if parse_options.zone.is_some() || !are_all(cells, |cell| cell.is_inline_time() | cell.is_null()) => {
                return false;
            }
            Unary(Function::Year) => extract(cells, |days, _| get_date_part(days, 0)),
            Unary(Function::Month) => extract(cells, |days, _| get_date_part(days, 1)),
            Unary(Function::Day) => extract(cells, |days, _| get_date_part(days, 2)),
            Unary(Function::Date) => extract(cells, |days, _| Cell::date(days.into()).unwrap_or(Cell::NULL)),
            Unary(Function::DayOfWeek) => extract(cells, |days, _| Cell::from_count(get_weekday(days.into()) as u64)),
            Unary(function @ (Function::Hour | Function::Minute | Function::Second)) => {
                extract(cells, |_, micros| extract_clock_part(function, micros as u64 / 1_000_000))
            }
            Unary(Function::Epoch)
                if cells.iter().all(|cell| cell.is_null() || cell.micros() % MICROS_PER_SECOND == 0) =>
            {
                extract(cells, |days, micros| {
                    Cell::decimal_unchecked(i64::from(days) * 86_400 + micros / MICROS_PER_SECOND, 0)
                })
            }
            // The first week of the year 0 begins before any inline time.
            Truncate(unit) if are_all(cells, |cell| cell.micros() > FIRST_DAY_OF_YEAR_1 * MICROS_PER_DAY) => {
                extract(cells, |days, micros| {
                    Cell::timestamp(unit.truncate(days.into(), micros), false).unwrap_or(Cell::NULL)
                })
            }
            _ => return false,
        }
        true
    }

    /// Returns the result if `cell` is a clock time and the function needs no date.
    fn apply_to_clock(&self, cell: Cell, text: &Buffer) -> Option<Cell> {
        let &DateTimeFunction::Unary(function @ (Function::Hour | Function::Minute | Function::Second)) = self else {
            return None;
        };
        Some(extract_clock_part(function, time::parse_clock(cell.format_value(text, &mut [0; 40]))? / 1_000_000_000))
    }

    #[inline(always)]
    fn apply(
        &self,
        time: Time,
        preserves_zone: bool,
        parse_options: &ParseOptions,
        builder: &mut TextBuilder,
    ) -> Result<Cell, String> {
        let local_seconds = || time.seconds + i64::from(time.resolve_offset(parse_options));
        let date = || time::to_date(local_seconds().div_euclid(86_400));
        let part = match self {
            DateTimeFunction::Unary(Function::Year) => date().year().into(),
            DateTimeFunction::Unary(Function::Month) => date().month().into(),
            DateTimeFunction::Unary(Function::Day) => date().day().into(),
            &DateTimeFunction::Unary(function @ (Function::Hour | Function::Minute | Function::Second)) => {
                return Ok(extract_clock_part(function, local_seconds().rem_euclid(86_400) as u64));
            }
            DateTimeFunction::Unary(Function::DayOfWeek) => get_weekday(local_seconds().div_euclid(86_400)),
            DateTimeFunction::Unary(Function::Date) => {
                let days = local_seconds().div_euclid(86_400);
                return Cell::date(days).map_or_else(
                    || builder.append_with(Kind::Time, |out| out.append(time::format_date(days as i32, &mut [0; 40]))),
                    Ok,
                );
            }
            DateTimeFunction::Unary(_) => return builder.append_number(&to_epoch_seconds(time)),
            &DateTimeFunction::Truncate(unit) => {
                // A named zone may have had a different offset at the start of the day, so the offset is left to the
                // zone.
                let is_within_day = matches!(unit, TruncationUnit::Micros(micros) if micros < MICROS_PER_DAY);
                let (days, seconds) = (local_seconds().div_euclid(86_400), local_seconds().rem_euclid(86_400));
                let micros = unit.truncate(days, seconds * MICROS_PER_SECOND + i64::from(time.nanos / 1000));
                let offset = (preserves_zone && (is_within_day || parse_options.zone.is_none()))
                    .then(|| time.resolve_offset(parse_options));
                return match (Cell::timestamp(micros, false), offset) {
                    (Some(cell), None) => Ok(cell),
                    _ => builder.append_with(Kind::Time, |out| write_timestamp(micros, offset, out)),
                };
            }
            DateTimeFunction::Format(pattern, _) => {
                let mut is_formatted = false;
                let cell = builder
                    .append_with(Kind::Text, |out| is_formatted = format_time(time, pattern, parse_options, out));
                return if is_formatted {
                    cell
                } else {
                    Err("strftime: the time is out of range for this format".into())
                };
            }
        };
        builder.append_number(&Number::Small(part, 0))
    }
}

/// Warns and returns true if `cell` is parsed as a Unix timestamp, but is probably a date of another format.
#[cold]
fn warn_of_compact_date(cell: Cell, label: &str, text: &Buffer, parse_options: &ParseOptions) -> bool {
    let Some(hint) = time::get_timestamp_hint(cell.format_value(text, &mut [0; 40]), parse_options) else {
        return false;
    };
    warn_once("epoch", &format!("{}, which is parsed as a Unix timestamp; {hint}", describe_value(label, cell, text)));
    true
}

/// Returns the hour, minute or second that `function` names, of the clock time `seconds` after midnight.
#[inline(always)]
fn extract_clock_part(function: Function, seconds: u64) -> Cell {
    Cell::from_count(match function {
        Function::Hour => seconds / 3600,
        Function::Minute => seconds / 60 % 60,
        _ => seconds % 60,
    })
}

/// Makes each `date_trunc` that produces `node`'s value return an instant instead of a civil time, in the rows where
/// `reference` is an instant. The instant is in the zone that was used for truncation.
pub(super) fn match_zone(node: &mut Node, reference: &Node) {
    match node.operation {
        Operation::DateTime(DateTimeFunction::Truncate(_)) => {
            match_zone(&mut node.inputs[0], reference);
            node.inputs.truncate(1);
            node.inputs.push(reference.clone());
        }
        Operation::DateTime(DateTimeFunction::Unary(Function::Time))
        | Operation::Logic(Function::Case | Function::Coalesce) => {
            node.inputs.iter_mut().for_each(|input| match_zone(input, reference));
        }
        Operation::Scalar(ref call) if call.name.ends_with("_interval") || call.name.ends_with("_days") => {
            match_zone(&mut node.inputs[0], reference);
        }
        _ => {}
    }
}

/// Like [`match_zone`], but `date_trunc` returns an instant in every row.
pub(super) fn preserve_zone(node: &mut Node) {
    match_zone(
        node,
        &Node {
            operation: Operation::Literal(Literal::Text("0".into())),
            inputs: Vec::new(),
            label: String::new(),
            grouping: None,
        },
    );
}

/// Returns `time` as Unix seconds, with the smallest scale that is exact.
fn to_epoch_seconds(time: Time) -> Number {
    let (fraction, scale) = trim_nanos(time.nanos);
    Number::from_i128(i128::from(time.seconds) * 10i128.pow(scale) + i128::from(fraction), scale)
}

/// Returns `nanos` as the digits of a decimal fraction without trailing zeros, and the digit count.
fn trim_nanos(nanos: u32) -> (u32, u32) {
    let (mut fraction, mut scale) = (nanos, if nanos == 0 { 0 } else { 9 });
    while scale > 0 && fraction.is_multiple_of(10) {
        (fraction, scale) = (fraction / 10, scale - 1);
    }
    (fraction, scale)
}

/// Returns the length in seconds of the smallest unit that `pattern` shows: a day, an hour or a minute. Returns `None`
/// if it may show seconds or a zone.
fn find_resolution(pattern: &str) -> Option<i64> {
    pattern.split('%').skip(1).try_fold(86_400, |resolution: i64, directive| {
        match directive.trim_start_matches('-').chars().next()? {
            'Y' | 'y' | 'q' | 'm' | 'b' | 'B' | 'G' | 'V' | 'U' | 'W' | 'j' | 'd' | 'a' | 'A' | 'u' | 'w' => {
                Some(resolution)
            }
            'H' | 'I' | 'p' => Some(resolution.min(3600)),
            'M' => Some(60),
            _ => None,
        }
    })
}

/// Appends `time` formatted by `pattern` to `out`. Returns false if formatting fails.
fn format_time(time: Time, pattern: &str, parse_options: &ParseOptions, out: &mut Buffer) -> bool {
    let mut parts = BrokenDownTime::from(time.to_civil(parse_options));
    parts.set_offset(Offset::from_seconds(time.resolve_offset(parse_options)).ok());
    parts.set_timestamp(jiff::Timestamp::new(time.seconds, time.nanos as i32).ok());
    parts.format(pattern, StdIoWrite(out)).is_ok()
}

/// Returns the day of the week `days` after 1970-01-01, which was a Thursday. Sunday is 0.
#[inline(always)]
fn get_weekday(days: i64) -> i64 {
    (days + 4).rem_euclid(7)
}

impl TruncationUnit {
    /// Truncates the wall clock at `micros` into the day `days` after 1970-01-01, and returns its microseconds since
    /// then.
    #[inline(always)]
    fn truncate(self, days: i64, micros: i64) -> i64 {
        /// The calendar repeats after 400 years.
        const DAYS_PER_CYCLE: i64 = 146_097;
        let split_days = || time::split_epoch_days(days.rem_euclid(DAYS_PER_CYCLE) as i32);
        let count_days = |year, month| days - days.rem_euclid(DAYS_PER_CYCLE) + time::count_epoch_days(year, month, 1);
        let truncated_days = match self {
            TruncationUnit::Micros(unit) => return days * MICROS_PER_DAY + micros - micros % unit,
            TruncationUnit::Week => days - get_weekday(days - 1),
            TruncationUnit::Years(years) => count_days(split_days()[0] / years * years, 1),
            TruncationUnit::Months(months) => {
                let [year, month, _] = split_days();
                count_days(year, (month - 1) / months * months + 1)
            }
        };
        truncated_days * MICROS_PER_DAY
    }
}
