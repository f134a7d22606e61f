//! Arithmetic on times and intervals.

use super::arguments::{Arguments, Row, RowResult, store_float, store_integer};
use super::calendar::{
    SECONDS_PER_DAY, TimeForm, add_interval, count_months, describe_year_overflow, find_day_in_month,
};
use super::calendar::{get_local_days, get_local_seconds, get_time_form, set_local_seconds};
use super::calendar::{store_date, store_time, to_epoch_nanos};
use super::definition::Implementation::{Compiled, Macro, Rewrite, Scalar};
use super::definition::ResultType::Dynamic;
use super::definition::{DECIMAL, DOUBLE, Definition, INTERVAL, Kernel, TIME};
use super::definition::{create_kernel, define, define_internal, get_text_literal};
use crate::block::{Cell, Kind, are_all};
use crate::expr::{Expr, Function, TextBuilder};
use crate::message::quote_value;
use crate::types::time::{self, Interval, NANOS_PER_DAY, NANOS_PER_SECOND, nanos_to_seconds};
use crate::types::{ColumnType, Number, ParseOptions, Time};

#[rustfmt::skip]
pub const FUNCTIONS: &[Definition] = &[
    define("date_add|dateadd(?time, ?days)", Rewrite(|arguments| rewrite_date_shift(Function::Add, "_add_days", arguments)),
        "The date so many days later, or `time + interval`.", "date_add('2024-02-28 09:30', 2) → 2024-03-01"),
    define("date_sub(?time, ?days)", Rewrite(|arguments| rewrite_date_shift(Function::Subtract, "_subtract_days", arguments)),
        "The date so many days earlier, or `time - interval`.", "date_sub('2024-03-01', 1) → 2024-02-29"),
    define("add_months(?time, #months)", Macro("date(_add_interval($1, interval ($2) month))"),
        "The date so many months later, or the last day of a shorter month.", "add_months('2024-01-31', 1) → 2024-02-29"),
    define("datediff|date_diff(?end, ?start)", Macro("date_diff('day', $2, $1)"),
        "The days from the date of `start` to that of `end`.", "datediff('2024-03-01', '2024-02-28 23:00') → 2"),
    define("date_diff|datediff('unit', ?start, ?end)", Compiled(DECIMAL, |arguments| compile_count(arguments, count_boundaries)),
        "The number of the unit's boundaries from `start` to `end`.", "date_diff('month', '2024-01-31', '2024-02-01') → 1"),
    define("date_sub|datesub('unit', ?start, ?end)", Compiled(DECIMAL, |arguments| compile_count(arguments, count_whole_units)),
        "The number of whole units from `start` to `end`.", "date_sub('year', '2000-06-01', '2024-03-01') → 23"),
    define("age(?end, ?start)", Scalar(INTERVAL, eval_age),
        "The years, months, days and time from `start` to `end`.", "age('2024-03-01', '2023-01-31') → 1 year 1 month 1 day"),
    define("months_between(?end, ?start)", Scalar(DOUBLE, eval_months_between),
        "The months from `start` to `end`. A fraction is of 31 days, to 8 decimals.", "months_between('2024-03-31', '2024-02-29') → 1"),
    define("time_bucket(?width, ?time)", Scalar(TIME, eval_time_bucket),
        "The start of the bucket that holds the time. Buckets start from Monday 2000-01-03, and months from 2000-01.",
        "time_bucket(interval 15 minute, '2024-03-01 09:40') → 2024-03-01 09:30:00"),
    define("to_years(#count)", Macro("interval ($1) year"), "`interval (count) year`.", "to_years(2) → 2 years"),
    define("to_months(#count)", Macro("interval ($1) month"), "`interval (count) month`.", "to_months(14) → 1 year 2 months"),
    define("to_days(#count)", Macro("interval ($1) day"), "`interval (count) day`.", "to_days(1) → 1 day"),
    define("to_hours(#count)", Macro("interval ($1) hour"), "`interval (count) hour`.", "to_hours(36) → 36:00:00"),
    define("to_minutes(#count)", Macro("interval ($1) minute"), "`interval (count) minute`.", "to_minutes(90) → 01:30:00"),
    define("to_seconds(#count)", Macro("interval ($1) second"), "`interval (count) second`.", "to_seconds(1.5) → 00:00:01.5"),
    define_internal("_add_days(?time, #days)", Scalar(TIME, |arguments| eval_add_days(arguments, 1))),
    define_internal("_subtract_days(?time, #days)", Scalar(TIME, |arguments| eval_add_days(arguments, -1))),
    define_internal("_add_interval(?time, ?interval)", Scalar(TIME, |arguments| eval_add_interval(arguments, 1))),
    define_internal("_subtract_interval(?time, ?interval)", Scalar(TIME, |arguments| eval_add_interval(arguments, -1))),
    define_internal("_add_intervals(?x, ?y)", Scalar(INTERVAL, |arguments| eval_add_intervals(arguments, Some))),
    define_internal("_subtract_intervals(?x, ?y)", Scalar(INTERVAL, |arguments| eval_add_intervals(arguments, Interval::negate))),
    define_internal("_scale_interval(?interval, #factor)", Scalar(INTERVAL, eval_scale)),
    define_internal("_divide_interval(?interval, #divisor)", Scalar(INTERVAL, eval_divide)),
    define_internal("_subtract_dates(?end, ?start)", Scalar(Dynamic, eval_subtract_dates)),
    define_internal("_subtract_times(?end, ?start)", Scalar(INTERVAL, eval_subtract_times)),
    define_internal("_subtract_epochs(?end, ?start)", Scalar(DECIMAL, eval_subtract_epochs)),
    define_internal("_interval_length(?interval)", Scalar(DECIMAL, |arguments| eval_seconds(arguments, 0))),
    define_internal("_interval_epoch(?interval)", Scalar(DECIMAL, |arguments| eval_seconds(arguments, NANOS_PER_DAY * 21 / 4))),
    define_internal("_interval_part(?interval, 'part')", Scalar(DECIMAL, eval_interval_part)),
];

const ONE: Number = Number::Small(1, 0);

pub fn store_interval(interval: Option<Interval>, builder: &mut TextBuilder) -> RowResult {
    let interval = interval.ok_or("a computed interval is out of range")?;
    builder.append_with(Kind::Text, |out| interval.write(out))
}

/// Remembers the last interval that it parsed, so that a constant is parsed once for each block.
struct IntervalCache(Cell, Interval);

impl IntervalCache {
    const EMPTY: IntervalCache = IntervalCache(Cell::NULL, Interval { months: 0, days: 0, nanos: 0 });

    #[inline(always)]
    fn get_interval(&mut self, row: &Row, index: usize) -> Result<Interval, String> {
        if self.0 != row.get_cell(index) {
            *self = IntervalCache(row.get_cell(index), row.get_interval(index)?);
        }
        Ok(self.1)
    }
}

/// Returns the microseconds of the interval at `index`, if it is the same in all rows and has no months or nanoseconds.
fn get_constant_micros(arguments: &Arguments, index: usize) -> Option<i64> {
    let (cells, constant) = (&arguments.columns[index], *arguments.columns[index].first()?);
    let interval = Interval::parse(constant.format_value(&arguments.block.text, &mut [0; 40]))?;
    let is_constant = !constant.is_null() && are_all(cells, |cell| cell == constant);
    let micros =
        (is_constant && interval.months == 0 && interval.nanos % 1000 == 0).then(|| interval.to_nanos() / 1000)?;
    // The sum of this and an inline time cannot overflow.
    i64::try_from(micros).ok().filter(|micros| micros.unsigned_abs() < 1 << 62)
}

/// Returns true if `expr` is an interval whatever the types of its columns.
fn is_interval(expr: &Expr) -> bool {
    match expr {
        Expr::Call(Function::Negate | Function::Multiply | Function::Add, operands) => operands.iter().any(is_interval),
        _ => expr.result_type() == ColumnType::INTERVAL,
    }
}

/// Returns `operator` of the arguments if the second is an interval, and otherwise `kernel` of the date.
fn rewrite_date_shift(operator: Function, kernel: &str, mut arguments: Vec<Expr>) -> Result<Expr, String> {
    if is_interval(&arguments[1]) {
        return Ok(Expr::call(operator, arguments));
    }
    let date = Expr::call(Function::Date, [arguments.remove(0)]);
    Ok(Expr::call_kernel(kernel, [date, arguments.remove(0)]))
}

fn eval_add_days(arguments: Arguments, sign: i64) -> Vec<Cell> {
    arguments.map_rows(|row, builder| {
        let days = sign * row.get_count(1, 0)?;
        match row.get_time_and_form(0)? {
            (time, TimeForm::Date) => store_date(get_local_days(time, row.parse_options) + days),
            (time, form) => {
                let interval =
                    Interval { days: days.try_into().map_err(|_| describe_year_overflow())?, ..Interval::default() };
                store_time(add_interval(time, interval, row.parse_options)?, form, row.parse_options, builder)
            }
        }
    })
}

/// `sign` is -1 for a subtraction.
fn eval_add_interval(arguments: Arguments, sign: i64) -> Vec<Cell> {
    if let Some(micros) = get_constant_micros(&arguments, 1)
        && let Some(cells) = arguments.map_inline([0], |[cell]| {
            Cell::timestamp(arguments.get_inline_micros(cell)? + sign * micros, cell.is_utc())
        })
    {
        return cells;
    }
    let apply_sign = if sign < 0 { Interval::negate } else { Some };
    let mut cache = IntervalCache::EMPTY;
    arguments.map_rows(|row, builder| {
        let (time, form) = row.get_time_and_form(0)?;
        let interval = apply_sign(cache.get_interval(row, 1)?).ok_or_else(describe_year_overflow)?;
        store_time(
            add_interval(time, interval, row.parse_options)?,
            form.max(TimeForm::WallClock),
            row.parse_options,
            builder,
        )
    })
}

fn eval_add_intervals(arguments: Arguments, apply_sign: fn(Interval) -> Option<Interval>) -> Vec<Cell> {
    arguments.map_rows(|row, builder| {
        let first = row.get_interval(0)?;
        store_interval(apply_sign(row.get_interval(1)?).and_then(|second| first.checked_add(second)), builder)
    })
}

fn eval_scale(arguments: Arguments) -> Vec<Cell> {
    let mut cache = IntervalCache::EMPTY;
    arguments
        .map_rows(|row, builder| store_interval(cache.get_interval(row, 0)?.scale(&row.get_number(1)?, &ONE), builder))
}

fn eval_divide(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, builder| match row.get_number(1)? {
        divisor if divisor.is_zero() => Ok(Cell::NULL),
        divisor => store_interval(row.get_interval(0)?.scale(&ONE, &divisor), builder),
    })
}

/// Returns the nanoseconds from the second argument to the first.
#[inline(always)]
fn get_elapsed_nanos(row: &Row) -> Result<i128, String> {
    Ok(to_epoch_nanos(row.get_strict_time(0)?) - to_epoch_nanos(row.get_strict_time(1)?))
}

/// The fast path for the days from the second of the arguments at `indexes` to the first.
fn subtract_inline_dates(arguments: &Arguments, indexes: [usize; 2]) -> Option<Vec<Cell>> {
    let get_days = |cell: Cell| cell.is_kind(Kind::Date).then(|| i64::from(cell.days()));
    arguments.map_inline(indexes, |[end, start]| Cell::decimal(get_days(end)? - get_days(start)?, 0))
}

fn eval_subtract_dates(arguments: Arguments) -> Vec<Cell> {
    if let Some(cells) = subtract_inline_dates(&arguments, [0, 1]) {
        return cells;
    }
    arguments.map_rows(|row, builder| {
        let (times, parse_options) = ([row.get_strict_time(0)?, row.get_strict_time(1)?], row.parse_options);
        if (0..2)
            .any(|index| get_time_form(row.get_cell(index), times[index], row.text, parse_options) != TimeForm::Date)
        {
            return store_interval(Interval::from_elapsed(get_elapsed_nanos(row)?), builder);
        }
        store_integer(get_local_days(times[0], parse_options) - get_local_days(times[1], parse_options), builder)
    })
}

fn eval_subtract_times(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, builder| store_interval(Interval::from_elapsed(get_elapsed_nanos(row)?), builder))
}

fn eval_subtract_epochs(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, builder| match (row.get_strict_time(0)?, row.get_strict_time(1)?) {
        (end, start) if end.nanos == start.nanos => store_integer(end.seconds - start.seconds, builder),
        (end, start) => builder.append_number(&nanos_to_seconds(to_epoch_nanos(end) - to_epoch_nanos(start))),
    })
}

/// Returns an interval's seconds, in which a year is `year_excess_nanos` longer than 12 months of 30 days.
fn eval_seconds(arguments: Arguments, year_excess_nanos: i128) -> Vec<Cell> {
    arguments.map_rows(|row, builder| {
        let interval = row.get_interval(0)?;
        builder.append_number(&nanos_to_seconds(
            interval.to_nanos() + i128::from(interval.months / 12) * year_excess_nanos,
        ))
    })
}

fn eval_interval_part(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, builder| {
        let Interval { months, days, nanos } = row.get_interval(0)?;
        let seconds = (nanos / NANOS_PER_SECOND) as i64;
        let part = match row.get_bytes(1) {
            b"year" => (months / 12).into(),
            b"month" => (months % 12).into(),
            b"day" => days.into(),
            b"hour" => seconds / 3600,
            b"minute" => seconds / 60 % 60,
            _ => seconds % 60,
        };
        store_integer(part, builder)
    })
}

/// Counts the `unit`s from the first time to the second.
type UnitCounter = fn(Interval, Time, Time, &ParseOptions) -> i128;

fn compile_count(arguments: &[Expr], count: UnitCounter) -> Result<Kernel, String> {
    let name = get_text_literal(arguments, 0).unwrap_or_default().as_bytes();
    let unit = Interval::from_unit(name).ok_or_else(|| {
        format!("there is no unit {}; write one such as 'year', 'month', 'day' or 'second'", quote_value(name))
    })?;
    create_kernel(move |arguments| {
        // Between dates, the number of days is the same for either `count`.
        if unit == (Interval { days: 1, ..Interval::default() })
            && arguments.parse_options.zone.is_none()
            && let Some(cells) = subtract_inline_dates(&arguments, [2, 1])
        {
            return cells;
        }
        arguments.map_rows(|row, builder| {
            builder.append_number(&Number::from_i128(
                count(unit, row.get_time(1)?, row.get_time(2)?, row.parse_options),
                0,
            ))
        })
    })
}

/// As in DuckDB, a week is seven days, wherever they start.
fn count_boundaries(unit: Interval, start: Time, end: Time, parse_options: &ParseOptions) -> i128 {
    let get_days = |time| get_local_days(time, parse_options);
    if unit.days != 0 {
        return ((get_days(end) - get_days(start)) / i64::from(unit.days)).into();
    }
    if unit.months != 0 {
        let get_index = |time| count_months(get_days(time)).div_euclid(unit.months.into());
        return (get_index(end) - get_index(start)).into();
    }
    // Both are read at one offset, so that the count follows the elapsed time.
    let offset = i64::from(start.resolve_offset(parse_options));
    let get_index = |time: Time| match unit.nanos as i64 {
        nanos @ 1_000_000_000.. => (time.seconds + offset).div_euclid(nanos / 1_000_000_000).into(),
        _ => to_epoch_nanos(time).div_euclid(unit.nanos),
    };
    get_index(end) - get_index(start)
}

fn count_whole_units(unit: Interval, start: Time, end: Time, parse_options: &ParseOptions) -> i128 {
    if unit.months == 0 {
        return (to_epoch_nanos(end) - to_epoch_nanos(start)) / unit.to_nanos();
    }
    if to_epoch_nanos(end) < to_epoch_nanos(start) {
        return -count_whole_units(unit, end, start, parse_options);
    }
    let [start_month, end_month] = [start, end].map(|time| count_months(get_local_days(time, parse_options)));
    let months = Interval { months: (end_month - start_month) as i32, ..Interval::default() };
    let is_incomplete =
        add_interval(start, months, parse_options).is_ok_and(|time| to_epoch_nanos(time) > to_epoch_nanos(end));
    ((months.months - i32::from(is_incomplete)) / unit.months).into()
}

/// Subtracts field by field. As in DuckDB, a borrowed month has the length of the earlier time's month.
fn eval_age(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, builder| {
        let to_wall_clock =
            |time: Time| to_epoch_nanos(Time { seconds: get_local_seconds(time, row.parse_options), ..time });
        let [end, start] = [row.get_time(0)?, row.get_time(1)?].map(to_wall_clock);
        let clocks = [end.max(start), end.min(start)];
        let [later_days, earlier_days] = clocks.map(|nanos| nanos.div_euclid(NANOS_PER_DAY) as i64);
        let [later, earlier] = [later_days, earlier_days].map(time::to_date);
        let nanos = clocks[0].rem_euclid(NANOS_PER_DAY) - clocks[1].rem_euclid(NANOS_PER_DAY);
        let days = i32::from(later.day() - earlier.day()) - i32::from(nanos < 0);
        let age = Interval {
            months: (count_months(later_days) - count_months(earlier_days)) as i32 - i32::from(days < 0),
            days: days + if days < 0 { earlier.days_in_month().into() } else { 0 },
            nanos: nanos.rem_euclid(NANOS_PER_DAY),
        };
        store_interval(if end < start { age.negate() } else { Some(age) }, builder)
    })
}

fn eval_months_between(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, builder| {
        let seconds = [row.get_time(0)?, row.get_time(1)?].map(|time| get_local_seconds(time, row.parse_options));
        let days = seconds.map(|seconds| seconds.div_euclid(SECONDS_PER_DAY));
        let [end, start] = days.map(time::to_date);
        let is_whole = end.day() == start.day() || [end, start].iter().all(|date| date.day() == date.days_in_month());
        let remainder = i64::from(end.day() - start.day()) * SECONDS_PER_DAY + seconds[0].rem_euclid(SECONDS_PER_DAY)
            - seconds[1].rem_euclid(SECONDS_PER_DAY);
        let fraction = if is_whole { 0.0 } else { remainder as f64 / (31 * SECONDS_PER_DAY) as f64 };
        let months = (count_months(days[0]) - count_months(days[1])) as f64 + fraction;
        store_float((months * 1e8).round() / 1e8, builder)
    })
}

fn eval_time_bucket(arguments: Arguments) -> Vec<Cell> {
    /// 2000-01-03, in seconds since 1970.
    const ORIGIN: i64 = 946_857_600;
    let find_inline_start = |cell: Cell, width: i64| {
        let micros = arguments.get_inline_micros(cell).filter(|_| cell.is_kind(Kind::Timestamp))?;
        Cell::timestamp(micros - (micros - ORIGIN * 1_000_000).rem_euclid(width), cell.is_utc())
    };
    if let Some(width @ 1..) = get_constant_micros(&arguments, 0)
        && let Some(cells) = arguments.map_inline([1], |[cell]| find_inline_start(cell, width))
    {
        return cells;
    }
    let mut cache = IntervalCache::EMPTY;
    arguments.map_rows(|row, builder| {
        let (width, (time, form)) = (cache.get_interval(row, 0)?, row.get_time_and_form(1)?);
        let seconds = get_local_seconds(time, row.parse_options);
        let (start_seconds, nanos) = match width {
            Interval { months: months @ 1.., days: 0, nanos: 0 } => {
                let index = count_months(seconds.div_euclid(SECONDS_PER_DAY));
                (find_day_in_month(index - (index - 2000 * 12).rem_euclid(months.into()), 1)? * SECONDS_PER_DAY, 0)
            }
            Interval { months: 0, .. } if width.to_nanos() > 0 => {
                let elapsed = to_epoch_nanos(Time { seconds: seconds - ORIGIN, ..time });
                let start = elapsed - elapsed.rem_euclid(width.to_nanos());
                (ORIGIN + start.div_euclid(NANOS_PER_SECOND) as i64, start.rem_euclid(NANOS_PER_SECOND) as u32)
            }
            _ => return Err(row.describe_error(0, "not a positive width in either months or days and hours")),
        };
        // Within a day the offset is retained, which distinguishes the two readings of a repeated hour.
        let start = match width.to_nanos() < NANOS_PER_DAY {
            true => Time { seconds: time.seconds - (seconds - start_seconds), nanos, ..time },
            false => set_local_seconds(Time { nanos, ..time }, start_seconds, row.parse_options)?,
        };
        store_time(start, form, row.parse_options, builder)
    })
}
