//! `cast` and `try_cast`, and the functions that select how untyped text is read.

use bigdecimal::BigDecimal;

use super::arguments::{Arguments, Row, RowResult, store_float, store_integer};
use super::calendar::{get_local_days, get_local_seconds, store_date, store_instant, store_wall_clock};
use super::definition::Implementation::{Builtin, Compiled, Scalar};
use super::definition::ResultType::Derived;
use super::definition::{DECIMAL, Definition, Kernel, create_kernel, define, define_internal, get_text_literal};
use super::intervals::store_interval;
use super::json_values::load_json_source;
use crate::block::{Cell, Kind};
use crate::expr::cells::{map_inline, parse_boolean};
use crate::expr::{Expr, Function, TextBuilder, inline_numbers, parse_number};
use crate::message::{format_suggestion, quote_value};
use crate::types::key::ValueClass;
use crate::types::number::{POWERS_OF_TEN, find_short_decimal};
use crate::types::time::{self, Interval, NANOS_PER_SECOND};
use crate::types::{ColumnType, Number};

#[rustfmt::skip]
pub const FUNCTIONS: &[Definition] = &[
    define("text(?x)", Builtin(Function::Text), "`x` as text that compares and sorts by bytes.", "text('10') < '9' → true"),
    define("num(?x)", Builtin(Function::Num),
        "`x` as a number, with its name and text, less any thousands separators.", "num('007') = '7.0' → true"),
    define("time(?x)", Builtin(Function::Time), "`x` as a time, with its name and text.", "time('2024/3/1') = '2024-03-01' → true"),
    define_internal("_mark_numbers(?x)", Scalar(DECIMAL, mark_numbers)),
    define_internal("_cast(#x, 'type')", Compiled(Derived(derive_type), |arguments| compile_cast(arguments, false))),
    define_internal("_try_cast(#x, 'type')", Compiled(Derived(derive_type), |arguments| compile_cast(arguments, true))),
];

const MAX_PRECISION: u32 = 1000;

/// Like `num`, but text that is not a number is unchanged.
fn mark_numbers(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, _| {
        let cell = row.get_cell(0);
        let is_number = cell.is_kind(Kind::Text) && parse_number(cell, row.text, row.parse_options).is_some();
        Ok(if is_number { cell.with_kind(Kind::Number) } else { cell })
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Text,
    Boolean,
    Integer { min: i128, max: i128 },
    Decimal { precision: u32, scale: u32 },
    Float,
    Double,
    Date,
    Timestamp,
    Instant,
    Clock,
    Interval,
    Json,
}

const fn create_signed(bits: u32) -> Target {
    Target::Integer { min: i128::MIN >> (128 - bits), max: i128::MAX >> (128 - bits) }
}

const fn create_unsigned(bits: u32) -> Target {
    Target::Integer { min: 0, max: (1 << bits) - 1 }
}

const TARGETS: &[(&[&str], Target)] = &[
    (&["varchar", "string", "text", "char", "character", "character varying", "nvarchar"], Target::Text),
    (&["integer", "int", "int4", "int32"], create_signed(32)),
    (&["bigint", "int8", "int64", "long", "signed"], create_signed(64)),
    (&["double", "double precision", "float8", "float64"], Target::Double),
    (&["decimal", "numeric", "dec"], Target::Decimal { precision: 18, scale: 3 }),
    (&["date"], Target::Date),
    (&["timestamp", "datetime", "timestamp without time zone", "timestamp_ntz"], Target::Timestamp),
    (&["timestamptz", "timestamp with time zone"], Target::Instant),
    (&["boolean", "bool"], Target::Boolean),
    (&["time"], Target::Clock),
    (&["interval"], Target::Interval),
    (&["json"], Target::Json),
    (&["float", "real", "float4", "float32"], Target::Float),
    (&["tinyint"], create_signed(8)),
    (&["smallint", "int2", "int16"], create_signed(16)),
    (&["hugeint", "int128"], create_signed(128)),
    (&["utinyint"], create_unsigned(8)),
    (&["usmallint"], create_unsigned(16)),
    (&["uinteger"], create_unsigned(32)),
    (&["ubigint", "unsigned"], create_unsigned(64)),
];

/// Parses a lowercase type such as `decimal(10, 2)`. Only a decimal's parameters have an effect.
fn parse_target(type_name: &str) -> Result<Target, String> {
    let (name, parameters) =
        type_name.strip_suffix(')').and_then(|rest| rest.split_once('(')).unwrap_or((type_name, ""));
    let Some(&(_, target)) = TARGETS.iter().find(|(names, _)| names.contains(&name)) else {
        let names: Vec<_> = TARGETS.iter().map(|(names, _)| names[0]).collect();
        return Err(format!(
            "cast has no type {}; {}",
            quote_value(type_name.as_bytes()),
            format_suggestion(name, &names)
        ));
    };
    if parameters.is_empty() || !matches!(target, Target::Decimal { .. }) {
        return Ok(target);
    }
    let (precision, scale) = parameters.split_once(',').unwrap_or((parameters, "0"));
    match (precision.trim().parse(), scale.trim().parse()) {
        (Ok(precision @ 1..=MAX_PRECISION), Ok(scale)) if scale <= precision => {
            Ok(Target::Decimal { precision, scale })
        }
        _ => {
            Err(format!("{type_name} needs a precision from 1 to {MAX_PRECISION}, and a scale from 0 to the precision"))
        }
    }
}

/// Returns the cast of `value` to the SQL type `type_name`. If `is_try` is set, a value that does not fit gives null.
pub fn create_cast(value: Expr, type_name: &str, is_try: bool) -> Result<Expr, String> {
    let type_name = type_name.to_lowercase();
    Ok(match parse_target(&type_name)? {
        Target::Text => Expr::call(Function::Text, [value]),
        _ => Expr::call_kernel(if is_try { "_try_cast" } else { "_cast" }, [value, Expr::from_text(&type_name)]),
    })
}

fn derive_type(arguments: &[Expr]) -> Option<ColumnType> {
    Some(match parse_target(get_text_literal(arguments, 1)?).ok()? {
        Target::Text => ColumnType::BYTES,
        Target::Json => ColumnType::STRING,
        Target::Boolean => ColumnType::Boolean,
        Target::Integer { .. } | Target::Decimal { .. } => ColumnType::Decimal,
        Target::Float | Target::Double => ColumnType::Double,
        Target::Date | Target::Timestamp | Target::Instant => ColumnType::Time,
        Target::Clock => ColumnType::Text(ValueClass::Clock),
        Target::Interval => ColumnType::INTERVAL,
    })
}

fn compile_cast(arguments: &[Expr], is_try: bool) -> Result<Kernel, String> {
    let target = parse_target(get_text_literal(arguments, 1).unwrap_or_default())?;
    create_kernel(move |arguments| {
        if let Some(cells) = convert_inline(target, &arguments) {
            return cells;
        }
        arguments.map_rows(|row, builder| {
            convert(target, row, builder).or_else(|reason| if is_try { Ok(Cell::NULL) } else { Err(reason) })
        })
    })
}

/// The fast path for a column of short numbers, booleans or inline times.
fn convert_inline(target: Target, arguments: &Arguments) -> Option<Vec<Cell>> {
    let parse_numbers = || {
        let mut cells = arguments.columns[0].clone();
        inline_numbers(&arguments.block.text, &mut cells, arguments.parse_options);
        cells
    };
    match target {
        Target::Integer { min, max } => map_inline([&parse_numbers()], |[cell]| {
            let integer = match cell.kind() {
                Kind::Bool => cell.mantissa(),
                Kind::Double => cell.to_double().round_ties_even() as i64,
                _ => cell.to_integer()?,
            };
            Cell::decimal(integer, 0).filter(|_| (min..=max).contains(&integer.into()))
        }),
        Target::Double => map_inline([&parse_numbers()], |[cell]| Cell::normalized_double(cell.to_nearest_float()?)),
        Target::Date => arguments
            .map_inline([0], |[cell]| Cell::date(arguments.get_inline_micros(cell)?.div_euclid(time::MICROS_PER_DAY))),
        _ => None,
    }
}

#[inline(always)]
fn convert(target: Target, row: &Row, builder: &mut TextBuilder) -> RowResult {
    let parse_options = row.parse_options;
    match target {
        Target::Text => Ok(row.get_cell(0)),
        Target::Boolean => (parse_boolean(row.get_cell(0), row.text, parse_options).map(Cell::bool))
            .ok_or_else(|| row.describe_error(0, "which is neither true nor false")),
        Target::Integer { min, max } => convert_to_integer(row, min, max, builder),
        Target::Decimal { precision, scale } => convert_to_decimal(row, precision, scale, builder),
        Target::Float | Target::Double => convert_to_float(row, target, builder),
        Target::Date => store_date(get_local_days(row.get_strict_time(0)?, parse_options)),
        Target::Timestamp => {
            let time = row.get_strict_time(0)?;
            store_wall_clock(get_local_seconds(time, parse_options), time.nanos, builder)
        }
        Target::Instant => store_instant(row.get_strict_time(0)?, parse_options, builder),
        Target::Clock => {
            let nanos = match time::parse_clock(row.get_cell(0).format_value(row.text, &mut [0; 40])) {
                Some(nanos) => nanos.into(),
                None => row.get_strict_time(0).map(|time| {
                    let seconds = get_local_seconds(time, parse_options).rem_euclid(86_400);
                    i128::from(seconds) * NANOS_PER_SECOND + i128::from(time.nanos)
                })?,
            };
            store_interval(Some(Interval { nanos, ..Interval::default() }), builder)
        }
        Target::Interval => store_interval(Some(row.get_interval(0)?), builder),
        Target::Json if row.get_cell(0).is_span() => load_json_source(row.get_json(0)?, row.text, builder),
        Target::Json => Ok(row.get_cell(0)),
    }
}

/// Returns the argument as a number. A boolean is 1 or 0, and text may also be `NaN`, `inf` or hexadecimal.
#[inline(always)]
fn get_source_number(row: &Row) -> Result<Number, String> {
    let cell = row.get_cell(0);
    if cell.is_kind(Kind::Bool) {
        return Ok(Number::Small(cell.mantissa(), 0));
    }
    row.get_number(0).or_else(|reason| {
        let scratch = &mut [0; 40];
        let text = str::from_utf8(cell.format_value(row.text, scratch).trim_ascii()).unwrap_or_default();
        let hexadecimal = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let non_finite =
            || text.parse::<f64>().ok().filter(|float| !float.is_finite() && text.ends_with(char::is_alphabetic));
        hexadecimal
            .map(|integer| Number::from_i128(integer.into(), 0))
            .or_else(|| non_finite().map(Number::Float))
            .ok_or(reason)
    })
}

#[cold]
fn describe_out_of_range(row: &Row) -> String {
    row.describe_error(0, &format!("which does not fit the type {}", String::from_utf8_lossy(row.get_bytes(1))))
}

fn convert_to_integer(row: &Row, min: i128, max: i128, builder: &mut TextBuilder) -> RowResult {
    let integer = match get_source_number(row)? {
        Number::Small(integer, 0) if (min..=max).contains(&integer.into()) => return store_integer(integer, builder),
        Number::Float(float) => (float.abs() < 1e38).then(|| float.round_ties_even() as i128),
        exact => exact.round(0).to_i128(),
    };
    let integer = integer.filter(|integer| (min..=max).contains(integer));
    builder.append_number(&Number::from_i128(integer.ok_or_else(|| describe_out_of_range(row))?, 0))
}

fn convert_to_decimal(row: &Row, precision: u32, scale: u32, builder: &mut TextBuilder) -> RowResult {
    let exact = match get_source_number(row)? {
        Number::Float(float) if let Some((mantissa, scale)) = find_short_decimal(float) => {
            Number::Small(mantissa, scale)
        }
        number => number.to_exact().ok_or_else(|| describe_out_of_range(row))?,
    };
    let rounded = exact.round(scale as i32).add(&Number::Small(0, scale));
    let fits = match rounded {
        Number::Small(mantissa, _) => {
            POWERS_OF_TEN.get(precision as usize).is_none_or(|&bound| mantissa.unsigned_abs() < bound as u64)
        }
        _ => rounded.to_big_decimal().as_ref().map_or(0, BigDecimal::digits) <= precision.into(),
    };
    if fits { builder.append_number(&rounded) } else { Err(describe_out_of_range(row)) }
}

fn convert_to_float(row: &Row, target: Target, builder: &mut TextBuilder) -> RowResult {
    let source = get_source_number(row)?;
    let mut float = source.to_f64();
    if target == Target::Float && float.is_finite() {
        // The double that prints as the 32-bit float does.
        float = zmij::Buffer::new().format(float as f32).parse().unwrap_or(f64::INFINITY);
    }
    if float.is_finite() || !source.is_finite() { store_float(float, builder) } else { Err(describe_out_of_range(row)) }
}
