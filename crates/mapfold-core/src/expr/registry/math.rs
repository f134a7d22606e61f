//! Numeric functions. Floats follow IEEE 754, so `sqrt(-1)` is `NaN`; a division by zero gives null.

use std::cmp::Ordering;

use super::arguments::{Arguments, Row, store_float, store_integer};
use super::definition::Implementation::{Builtin, Macro, Rewrite, Scalar};
use super::definition::ResultType::Numeric;
use super::definition::{BOOLEAN, DECIMAL, DOUBLE, Definition, define, define_internal, get_text_literal};
use crate::block::Cell;
use crate::expr::{Expr, Function};
use crate::message::quote_value;
use crate::types::Number;

#[rustfmt::skip]
pub const FUNCTIONS: &[Definition] = &[
    define("round(#x, [#decimals])", Builtin(Function::Round), "Rounded, with halves away from zero.", "round(2.345, 2) → 2.35"),
    define("round_even|bround(#x, [#decimals])", Scalar(Numeric, |arguments| eval_rounding(arguments, round_to_even)),
        "Rounded, with halves to the even digit.", "round_even(2.345, 2) → 2.34"),
    define("trunc(#x, [#decimals])", Rewrite(rewrite_trunc),
        "Rounded toward zero. With `'MM'`, `'YEAR'`, `'QUARTER'` or `'WEEK'`, the first date of that period.", "trunc(-2.57, 1) → -2.5"),
    define_internal("_trunc(#x, [#decimals])", Scalar(Numeric, |arguments| eval_rounding(arguments, round_toward_zero))),
    define("floor(#x)", Builtin(Function::Floor), "Rounded down.", "floor(-1.5) → -2"),
    define("ceil|ceiling(#x)", Builtin(Function::Ceil), "Rounded up.", "ceil(-1.5) → -1"),
    define("abs(#x)", Builtin(Function::Abs), "The magnitude.", "abs(-1.50) → 1.50"),
    define("sign|signum(#x)", Scalar(DECIMAL, eval_sign), "-1, 0 or 1.", "sign(-2.5) → -1"),
    define("mod(#x, #y)", Builtin(Function::Modulo), "`x % y`, which has the sign of `x`.", "mod(-7, 3) → -1"),
    define("pmod(#x, #y)", Macro("if($1 % $2 < 0, ($1 % $2 + $2) % $2, $1 % $2)"),
        "The remainder, which is not negative if `y` is positive.", "pmod(-7, 3) → 2"),
    define("divide|div(#x, #y)", Macro("$1 // $2"), "`x // y`: the quotient, rounded toward zero.", "-7 // 2 → -3"),
    define_internal("//(#x, #y)", Scalar(Numeric, eval_integer_division)),
    define("gcd(#x, #y)", Scalar(DECIMAL, |arguments| eval_integers(arguments, |x, y| Some(compute_gcd(x, y)))),
        "The greatest common divisor.", "gcd(12, 18) → 6"),
    define("lcm(#x, #y)", Scalar(DECIMAL, |arguments| eval_integers(arguments, |x, y| Some((x * y).abs() / compute_gcd(x, y).max(1)))),
        "The least common multiple.", "lcm(4, 6) → 12"),
    define("pow|power(#x, #y)", Scalar(DOUBLE, |arguments| eval_binary(arguments, f64::powf)), "`x` to the power `y`.", "pow(2, 10) → 1024"),
    define("sqrt(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::sqrt)), "The square root.", "sqrt(2.25) → 1.5"),
    define("cbrt(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::cbrt)), "The cube root.", "cbrt(27) → 3"),
    define("exp(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::exp)), "e to the power `x`.", "exp(0) → 1"),
    define("ln(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::ln)), "The natural logarithm.", "ln(1) → 0"),
    define("log10|log(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::log10)), "The logarithm to base 10.", "log(1000) → 3"),
    define("log2(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::log2)), "The logarithm to base 2.", "log2(8) → 3"),
    define("log(#base, #x)", Macro("log10($2) / log10($1)"), "The logarithm to that base.", "log(100, 10000) → 2"),
    define("pi()", Scalar(DOUBLE, |arguments| arguments.map_rows(|_, builder| store_float(std::f64::consts::PI, builder))),
        "π.", "round(pi(), 4) → 3.1416"),
    define("radians(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::to_radians)), "Degrees as radians.", "radians(180) = pi() → true"),
    define("degrees(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::to_degrees)), "Radians as degrees.", "degrees(pi()) → 180"),
    define("sin(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::sin)), "The sine of an angle in radians.", "sin(pi() / 2) → 1"),
    define("cos(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::cos)), "The cosine.", "cos(0) → 1"),
    define("tan(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::tan)), "The tangent.", "tan(0) → 0"),
    define("asin(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::asin)), "The inverse sine.", "degrees(asin(1)) → 90"),
    define("acos(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::acos)), "The inverse cosine.", "acos(1) → 0"),
    define("atan(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::atan)), "The inverse tangent.", "degrees(atan(1)) → 45"),
    define("atan2(#y, #x)", Scalar(DOUBLE, |arguments| eval_binary(arguments, f64::atan2)),
        "The angle of the point (`x`, `y`).", "degrees(atan2(1, 0)) → 90"),
    define("tanh(#x)", Scalar(DOUBLE, |arguments| eval_unary(arguments, f64::tanh)), "The hyperbolic tangent.", "tanh(0) → 0"),
    define("width_bucket(#x, #low, #high, #count)", Macro("case when num($1) < $2 then 0 when num($1) >= $3 then $4 + 1 else ($1 - $2) * $4 // ($3 - $2) + 1 end"),
        "The index from 1 of `x` among `count` equal ranges from `low` up to `high`; 0 below them.", "width_bucket(25, 0, 100, 10) → 3"),
    define("isnan(#x)", Scalar(BOOLEAN, |arguments| eval_float_test(arguments, f64::is_nan)), "Whether `x` is `NaN`.", "isnan(sqrt(-1)) → true"),
    define("isinf(#x)", Scalar(BOOLEAN, |arguments| eval_float_test(arguments, f64::is_infinite)), "Whether `x` is infinite.", "isinf(ln(0)) → true"),
    define("isfinite(#x)", Macro("not (isnan($1) or isinf($1))"), "Whether it is neither.", "isfinite(1e400) → true"),
    define_internal("&(#x, #y)", Scalar(DECIMAL, |arguments| eval_integers(arguments, |x, y| Some(x & y)))),
    define_internal("|(#x, #y)", Scalar(DECIMAL, |arguments| eval_integers(arguments, |x, y| Some(x | y)))),
    define("xor(#x, #y)", Scalar(DECIMAL, |arguments| eval_integers(arguments, |x, y| Some(x ^ y))),
        "The exclusive or of 64-bit integers. `x & y` and `x | y` are operators.", "xor(6, 3) → 5"),
    define("shiftleft(#x, #bits)", Scalar(DECIMAL, |arguments| eval_integers(arguments, |x, bits| (0..64).contains(&bits).then(|| x << bits))),
        "`x << bits`, for 0 to 63 bits. It does not overflow.", "1 << 10 → 1024"),
    define("shiftright(#x, #bits)", Scalar(DECIMAL, |arguments| eval_integers(arguments, |x, bits| (0..64).contains(&bits).then(|| x >> bits))),
        "`x >> bits`.", "-8 >> 1 → -4"),
    define("bit_count(#x)", Scalar(DECIMAL, eval_bit_count), "The number of set bits of a 64-bit integer.", "bit_count(7) → 3"),
];

const ZERO: Number = Number::Small(0, 0);

fn eval_unary(arguments: Arguments, function: fn(f64) -> f64) -> Vec<Cell> {
    eval_floats(arguments, [0], |[x]| function(x))
}

fn eval_binary(arguments: Arguments, function: fn(f64, f64) -> f64) -> Vec<Cell> {
    eval_floats(arguments, [0, 1], |[x, y]| function(x, y))
}

/// Applies `function` to the nearest floats of the arguments at `indexes`.
fn eval_floats<const N: usize>(
    arguments: Arguments,
    indexes: [usize; N],
    function: impl Fn([f64; N]) -> f64,
) -> Vec<Cell> {
    let apply_inline = |cells: [Cell; N]| {
        let mut floats = [0.0; N];
        for (float, cell) in floats.iter_mut().zip(cells) {
            *float = cell.to_nearest_float()?;
        }
        Cell::normalized_double(function(floats))
    };
    arguments.map_inline(indexes, apply_inline).unwrap_or_else(|| {
        arguments.map_rows(|row, builder| {
            let mut floats = [0.0; N];
            for (float, index) in floats.iter_mut().zip(indexes) {
                *float = row.get_float(index)?;
            }
            store_float(function(floats), builder)
        })
    })
}

/// An exact number fails the test.
fn eval_float_test(arguments: Arguments, test: fn(f64) -> bool) -> Vec<Cell> {
    arguments.map_rows(|row, _| Ok(Cell::bool(matches!(row.get_number(0)?, Number::Float(float) if test(float)))))
}

/// Applies `operation` to two 64-bit integers. It returns `None` if the second is out of range.
fn eval_integers(arguments: Arguments, operation: fn(i128, i128) -> Option<i128>) -> Vec<Cell> {
    let apply_inline = |[x, y]: [Cell; 2]| {
        Cell::decimal(operation(x.to_integer()?.into(), y.to_integer()?.into())?.try_into().ok()?, 0)
    };
    if let Some(cells) = arguments.map_inline([0, 1], apply_inline) {
        return cells;
    }
    arguments.map_rows(|row, builder| {
        let result = operation(row.get_integer(0)?.into(), row.get_integer(1)?.into());
        builder
            .append_number(&Number::from_i128(result.ok_or_else(|| row.describe_error(1, "which is out of range"))?, 0))
    })
}

fn compute_gcd(x: i128, y: i128) -> i128 {
    if y == 0 { x.abs() } else { compute_gcd(y, x % y) }
}

fn eval_bit_count(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, _| Ok(Cell::from_count(row.get_integer(0)?.count_ones().into())))
}

fn eval_sign(arguments: Arguments) -> Vec<Cell> {
    arguments.map_rows(|row, builder| store_integer(row.get_number(0)?.compare(&ZERO) as i64, builder))
}

fn eval_integer_division(arguments: Arguments) -> Vec<Cell> {
    let divide_inline = |[x, y]: [Cell; 2]| Cell::decimal(x.to_integer()?.checked_div(y.to_integer()?)?, 0);
    if let Some(cells) = arguments.map_inline([0, 1], divide_inline) {
        return cells;
    }
    arguments.map_rows(|row, builder| match (row.get_number(0)?, row.get_number(1)?) {
        (_, divisor) if divisor.is_zero() => Ok(Cell::NULL),
        (Number::Small(x, 0), Number::Small(y @ 1.., 0)) => store_integer(x / y, builder),
        (x @ Number::Float(_), y) | (x, y @ Number::Float(_)) => {
            store_float((x.to_f64() / y.to_f64()).trunc(), builder)
        }
        (x, y) => {
            let (x, y) = (x.to_big_decimal().unwrap_or_default(), y.to_big_decimal().unwrap_or_default());
            let scale = x.fractional_digit_count().max(y.fractional_digit_count());
            let [x, y] = [x, y].map(|operand| operand.with_scale(scale).into_bigint_and_scale().0);
            builder.append_number(&bigdecimal::BigDecimal::from(x / y).into())
        }
    })
}

/// Hive's `trunc` of a date has a unit as its second argument.
fn rewrite_trunc(mut arguments: Vec<Expr>) -> Result<Expr, String> {
    let unit = match get_text_literal(&arguments, 1).map(str::to_lowercase).as_deref() {
        None => return Ok(Expr::call_kernel("_trunc", arguments)),
        Some("year" | "yyyy" | "yy") => "year",
        Some("quarter" | "q") => "quarter",
        Some("month" | "mon" | "mm") => "month",
        Some("week") => "week",
        Some(unit) => return Err(format!("trunc has no unit {}; use date_trunc", quote_value(unit.as_bytes()))),
    };
    Ok(Expr::call(Function::Date, [Expr::call(Function::DateTrunc, [Expr::from_text(unit), arguments.remove(0)])]))
}

/// Applies `round` to the exact value of the first argument, whose type the result retains.
fn eval_rounding(arguments: Arguments, round: fn(&Number, i32) -> Number) -> Vec<Cell> {
    arguments.map_rows(|row, builder| {
        let (number, decimals) = (row.get_number(0)?, get_decimals(row)?);
        match number.to_exact().map(|exact| round(&exact, decimals)) {
            Some(rounded) if matches!(number, Number::Float(_)) => store_float(rounded.to_f64(), builder),
            rounded => builder.append_number(&rounded.unwrap_or(number)),
        }
    })
}

fn get_decimals(row: &Row) -> Result<i32, String> {
    Ok(row.get_count(1, 0)?.clamp(-1 << 20, 1 << 20) as i32)
}

/// Returns the value of one in the last digit of a number that is rounded to `decimals`, with the sign of `number`.
fn get_signed_unit(number: &Number, decimals: i32) -> Number {
    bigdecimal::BigDecimal::new((number.compare(&ZERO) as i8).into(), decimals.into()).into()
}

fn round_toward_zero(number: &Number, decimals: i32) -> Number {
    if let (&Number::Small(mantissa, scale @ ..=18), Ok(kept)) = (number, u32::try_from(decimals)) {
        return Number::Small(mantissa / 10i64.pow(scale.saturating_sub(kept)), scale.min(kept));
    }
    let rounded = number.round(decimals);
    let has_grown = rounded.abs().compare(&number.abs()).is_gt();
    if has_grown { rounded.subtract(&get_signed_unit(number, decimals)) } else { rounded }
}

fn round_to_even(number: &Number, decimals: i32) -> Number {
    let (outer, inner) = (number.round(decimals), round_toward_zero(number, decimals));
    if outer.compare(&inner).is_eq() || outer.add(&inner).compare(&number.add(number)) != Ordering::Equal {
        return outer;
    }
    let unit = get_signed_unit(number, decimals);
    if inner.modulo(&unit.add(&unit)).is_some_and(|remainder| remainder.is_zero()) { inner } else { outer }
}
