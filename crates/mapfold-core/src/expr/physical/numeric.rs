//! Arithmetic over cells. A null operand or a division by zero gives null.

use fearless_simd::{Level, dispatch};

use super::{EvalContext, Node};
use crate::block::{Cell, CellSummary, Kind};
use crate::buffer::Buffer;
use crate::expr::cells::map_inline;
use crate::expr::{Function, TextBuilder, are_all, describe_non_number, describe_value, inline_numbers, parse_number};
use crate::types::number::{
    DecimalMark, GroupedNumber, POWERS_OF_TEN, convert_short_decimal, parse_padded, round_float,
};
use crate::types::{Number, ParseOptions};

/// Evaluates the operands and dispatches on their count. It is recursive, so its stack frame is kept small.
pub(super) fn eval(function: Function, node: &Node, context: &mut EvalContext) -> Vec<Cell> {
    match (context.eval(&node.inputs[0]), node.inputs.get(1).map(|input| context.eval(input))) {
        (first, Some(second)) => eval_binary(function, node, context, first, second),
        (first, None) => eval_unary(function, &node.inputs[0], context, first),
    }
}

/// Evaluates `input`, and converts its text that has thousands separators or another decimal `mark` than the job's.
pub(super) fn parse_grouped_numbers(mark: DecimalMark, input: &Node, context: &mut EvalContext) -> Vec<Cell> {
    let (cells, parse_options, mut scratch) = (context.eval(input), context.parse_options, Vec::new());
    let has_default_mark = mark == DecimalMark::from_options(parse_options);
    context.map_cells(cells, |_, cell, text, builder| {
        let grouped = cell.is_kind(Kind::Text).then(|| GroupedNumber::parse(&text[cell.range()], mark));
        match grouped {
            Some(Some(number)) if number.has_separator() || !has_default_mark => {
                builder.append_number(&number.to_number(&mut scratch))
            }
            Some(None) if !has_default_mark && parse_number(cell, text, parse_options).is_some() => Err(format!(
                "{}, but the column's first numbers have a decimal comma",
                describe_value(&input.label, cell, text)
            )),
            _ => Ok(cell),
        }
    })
}

fn eval_unary(function: Function, input: &Node, context: &mut EvalContext, cells: Vec<Cell>) -> Vec<Cell> {
    if let Some(results) = apply_unary_to_doubles(function, &cells) {
        return results;
    }
    let parse_options = context.parse_options;
    context.map_cells(cells, |_, cell, text, builder| {
        let parse_plain =
            || parse_padded(&text.padded()[cell.start()..], cell.len(), DecimalMark::from_options(parse_options));
        if function == Function::Num && cell.is_kind(Kind::Text) && parse_plain().is_some() {
            return Ok(cell.with_kind(Kind::Number));
        }
        let Some(number) = parse_operand(input, cell, text, parse_options)? else {
            return Ok(cell);
        };
        let result = match function {
            Function::Negate => number.negate(),
            Function::Abs => number.abs(),
            Function::Floor => number.floor(),
            Function::Ceil => number.negate().floor().negate(),
            Function::Round => number.round(0),
            _ if cell.is_kind(Kind::Text) => number,
            _ => return Ok(cell),
        };
        builder.append_number(&result)
    })
}

/// The fast path for a column of doubles and nulls. Returns `None` if some row needs the general path.
fn apply_unary_to_doubles(function: Function, cells: &[Cell]) -> Option<Vec<Cell>> {
    #[inline(always)]
    fn apply(cells: &[Cell], operation: impl Fn(f64) -> f64) -> Option<Vec<Cell>> {
        combine_simd(cells, cells, |cell, _| Cell::normalized_double(operation(cell.to_double())))
    }
    match function {
        _ if !are_all(cells, |cell| cell.is_kind(Kind::Double) | (cell == Cell::NULL)) => None,
        Function::Negate => apply(cells, |float| -float),
        Function::Abs => apply(cells, f64::abs),
        Function::Floor => apply(cells, f64::floor),
        Function::Ceil => apply(cells, f64::ceil),
        Function::Round => apply(cells, f64::round),
        _ => None,
    }
}

fn eval_binary(
    function: Function,
    node: &Node,
    context: &mut EvalContext,
    mut first: Vec<Cell>,
    mut second: Vec<Cell>,
) -> Vec<Cell> {
    let (parse_options, text) = (context.parse_options, &context.block.text);
    if inline_numbers(text, &mut first, parse_options)
        && (function != Function::Round || are_all(&first, |cell| !cell.is_kind(Kind::Decimal)))
        && inline_numbers(text, &mut second, parse_options)
        && let Some(cells) = combine_inline_columns(function, &first, &second)
    {
        return cells;
    }
    let second = &second;
    match function {
        Function::Add => apply_binary(node, context, first, second, |a, b| Some(a.add(b))),
        Function::Subtract => apply_binary(node, context, first, second, |a, b| Some(a.subtract(b))),
        Function::Multiply => apply_binary(node, context, first, second, |a, b| Some(a.multiply(b))),
        Function::Divide => apply_binary(node, context, first, second, Number::divide),
        Function::Modulo => apply_binary(node, context, first, second, Number::modulo),
        _ => context.map_cells(first, |index, cell, text, builder| {
            let number = parse_operand(&node.inputs[0], cell, text, parse_options)?;
            match number.zip(parse_integer_operand(&node.inputs[1], second[index], text, parse_options)?) {
                Some((number, decimals)) => {
                    builder.append_number(&number.round(decimals.clamp(-1 << 30, 1 << 30) as i32))
                }
                None => Ok(Cell::NULL),
            }
        }),
    }
}

/// The fast path for operands that are all inline numbers or null. Returns `None` if some row needs the general path.
fn combine_inline_columns(function: Function, first: &[Cell], second: &[Cell]) -> Option<Vec<Cell>> {
    let summaries = [first, second].map(CellSummary::compute);
    if let Some(cells) = combine_small_decimals(function, first, second, summaries) {
        return Some(cells);
    }
    let has_no_double = |cells| are_all(cells, |cell| !cell.is_kind(Kind::Double));
    if has_no_double(first) && has_no_double(second) {
        return match function {
            Function::Add => add_decimals::<1>(first, second),
            Function::Subtract => add_decimals::<-1>(first, second),
            Function::Multiply => combine_simd(first, second, multiply_narrow).or_else(|| {
                map_inline([first, second], |[a, b]| {
                    Cell::decimal(a.mantissa().checked_mul(b.mantissa())?, a.scale() + b.scale())
                })
            }),
            Function::Divide => map_inline([first, second], |[a, b]| divide_inline(a, b)),
            Function::Modulo => map_inline([first, second], |[a, b]| match align_inline(a, b)? {
                (_, 0, _) => Some(Cell::NULL),
                (a, b, scale) => Cell::decimal(a.checked_rem(b)?, scale),
            }),
            _ => None,
        };
    }
    match function {
        Function::Add => combine_doubles(first, second, |a, b| a + b),
        Function::Subtract => combine_doubles(first, second, |a, b| a - b),
        Function::Multiply => combine_doubles(first, second, |a, b| a * b),
        Function::Divide => combine_doubles(first, second, |a, b| a / b),
        Function::Round if are_all(second, |cell| cell.is_inline_integer() | cell.is_null()) => {
            map_inline([first, second], |[a, b]| {
                let decimals = i32::try_from(b.mantissa()).ok()?;
                Cell::normalized_double(round_float(a.to_double(), decimals))
            })
        }
        _ => None,
    }
}

/// The fastest path, for columns of non-negative decimals that each have one scale, and whose result cannot overflow.
fn combine_small_decimals(
    function: Function,
    first: &[Cell],
    second: &[Cell],
    summaries: [CellSummary; 2],
) -> Option<Vec<Cell>> {
    #[inline(always)]
    fn combine_mantissas(
        first: &[Cell],
        second: &[Cell],
        scale: u32,
        operation: impl Fn(u64, u64) -> u64,
    ) -> Vec<Cell> {
        let load = |cell: Cell| u64::from(cell.to_bits() as u32);
        let mut results = first.to_vec();
        dispatch!(Level::new(), _simd => for (a, &b) in results.iter_mut().zip(second) {
            *a = Cell::decimal_unchecked(operation(load(*a), load(b)) as i64, scale.into());
        });
        results
    }
    let [a_bound, b_bound] = [summaries[0].get_mantissa_bound()?, summaries[1].get_mantissa_bound()?];
    let [a_scale, b_scale] = [summaries[0].get_uniform_scale()?, summaries[1].get_uniform_scale()?];
    let check_bound = |bound: u64, scale: u32| Cell::decimal(bound.try_into().ok()?, scale).map(|_| scale);
    u32::try_from(a_bound | b_bound).ok()?;
    if function == Function::Multiply {
        return Some(combine_mantissas(first, second, check_bound(a_bound * b_bound, a_scale + b_scale)?, |a, b| {
            a * b
        }));
    }
    let scale = a_scale.max(b_scale);
    let get_unit =
        |own_scale: u32| u32::try_from(*POWERS_OF_TEN.get((scale - own_scale) as usize)?).ok().map(u64::from);
    let (a_unit, b_unit) = (get_unit(a_scale)?, get_unit(b_scale)?);
    check_bound((a_bound * a_unit).checked_add(b_bound * b_unit)?, scale)?;
    match function {
        Function::Add => Some(combine_mantissas(first, second, scale, |a, b| a * a_unit + b * b_unit)),
        Function::Subtract => {
            Some(combine_mantissas(first, second, scale, |a, b| (a * a_unit).wrapping_sub(b * b_unit)))
        }
        _ => None,
    }
}

/// Applies the branchless `operation` to each row without a null. Returns `None` if it does for any such row.
#[inline(always)]
fn combine_simd(first: &[Cell], second: &[Cell], operation: impl Fn(Cell, Cell) -> Option<Cell>) -> Option<Vec<Cell>> {
    let mut results = first.to_vec();
    let failure_count = dispatch!(Level::new(), _simd => {
        let mut failure_count = 0;
        for (a, &b) in results.iter_mut().zip(second) {
            let (result, are_non_null) = (operation(*a, b), !a.is_span() & !b.is_span());
            failure_count += u64::from(are_non_null & result.is_none());
            *a = if are_non_null { result.unwrap_or(Cell::NULL) } else { Cell::NULL };
        }
        failure_count
    });
    (failure_count == 0).then_some(results)
}

/// Applies `operation` where each row has a double operand and a result that fits inline.
#[inline(always)]
fn combine_doubles(first: &[Cell], second: &[Cell], operation: impl Fn(f64, f64) -> f64) -> Option<Vec<Cell>> {
    let has_no_decimal = |cells| are_all(cells, |cell| !cell.is_kind(Kind::Decimal));
    let apply = |a: f64, b: f64| Cell::normalized_double(operation(a, b));
    let convert = |decimal: Cell| convert_short_decimal(decimal.mantissa(), decimal.scale());
    let has_no_double = |cells| are_all(cells, |cell| !cell.is_kind(Kind::Double));
    let to_constant = |cells: &[Cell]| {
        let constant = *cells.first().filter(|cell| cell.is_kind(Kind::Decimal))?;
        are_all(cells, |cell| cell == constant).then(|| convert(constant))?
    };
    match (has_no_decimal(first), has_no_decimal(second)) {
        (true, false) if let Some(b) = to_constant(second) => {
            combine_simd(first, second, move |a, _| apply(a.to_double(), b))
        }
        (false, true) if let Some(a) = to_constant(first) => {
            combine_simd(first, second, move |_, b| apply(a, b.to_double()))
        }
        (true, true) => combine_simd(first, second, |a, b| apply(a.to_double(), b.to_double())),
        (true, false) if has_no_double(second) => combine_simd(first, second, |a, b| apply(a.to_double(), convert(b)?)),
        (false, true) if has_no_double(first) => combine_simd(first, second, |a, b| apply(convert(a)?, b.to_double())),
        _ => None,
    }
}

/// Multiplies decimals whose mantissas fit in 32 bits, for which SIMD has an instruction.
#[inline(always)]
fn multiply_narrow(a: Cell, b: Cell) -> Option<Cell> {
    let (narrow_a, narrow_b) = (i64::from(a.mantissa() as i32), i64::from(b.mantissa() as i32));
    Cell::decimal(narrow_a * narrow_b, a.scale() + b.scale())
        .filter(|_| (narrow_a == a.mantissa()) & (narrow_b == b.mantissa()))
}

/// Computes `first + SIGN * second`. Uses SIMD in the common case of equal scales.
fn add_decimals<const SIGN: i64>(first: &[Cell], second: &[Cell]) -> Option<Vec<Cell>> {
    let add_aligned = |a: Cell, b: Cell| {
        Cell::decimal(a.mantissa() + SIGN * b.mantissa(), a.scale()).filter(|_| a.scale() == b.scale())
    };
    let simd_results = match (rescale_constant(first, second), rescale_constant(second, first)) {
        (Some(first), _) => combine_simd(&first, second, add_aligned),
        (_, Some(second)) => combine_simd(first, &second, add_aligned),
        _ => combine_simd(first, second, add_aligned),
    };
    simd_results.or_else(|| map_inline([first, second], |[a, b]| add_inline(a, b, SIGN)))
}

/// If `cells` repeat one decimal whose scale is less than that of `other[0]`, returns them at that scale. This aligns
/// the operands of `1 - discount`.
fn rescale_constant(cells: &[Cell], other: &[Cell]) -> Option<Vec<Cell>> {
    let (constant, reference) = (*cells.first()?, *other.first()?);
    if constant.is_span() || reference.is_span() || constant.scale() >= reference.scale() {
        return None;
    }
    let rescaled = add_inline(constant, Cell::decimal(0, reference.scale())?, 1)?;
    are_all(cells, |cell| cell == constant).then(|| vec![rescaled; cells.len()])
}

/// Returns the mantissas of two inline decimals at their common scale, and that scale.
#[inline(always)]
fn align_inline(a: Cell, b: Cell) -> Option<(i64, i64, u32)> {
    let scale = a.scale().max(b.scale());
    let rescale = |cell: Cell| cell.mantissa().checked_mul(*POWERS_OF_TEN.get((scale - cell.scale()) as usize)?);
    Some((rescale(a)?, rescale(b)?, scale))
}

#[inline(always)]
fn add_inline(a: Cell, b: Cell, sign: i64) -> Option<Cell> {
    let (a, b, scale) = align_inline(a, b)?;
    Cell::decimal(a.checked_add(b.checked_mul(sign)?)?, scale)
}

/// Divides inline decimals whose aligned mantissas are exact as floats.
#[inline(always)]
fn divide_inline(a: Cell, b: Cell) -> Option<Cell> {
    match align_inline(a, b)? {
        (_, 0, _) => Some(Cell::NULL),
        (a, b, _) if (a.unsigned_abs() | b.unsigned_abs()) < 1 << 53 => Cell::normalized_double(a as f64 / b as f64),
        _ => None,
    }
}

#[inline(never)]
fn apply_binary(
    node: &Node,
    context: &mut EvalContext,
    first: Vec<Cell>,
    second: &[Cell],
    operation: impl Fn(&Number, &Number) -> Option<Number>,
) -> Vec<Cell> {
    let (parse_options, left, right) = (context.parse_options, &node.inputs[0], &node.inputs[1]);
    context.map_cells(first, |index, cell, text, builder: &mut TextBuilder| {
        let (a, b) = (
            parse_operand(left, cell, text, parse_options)?,
            parse_operand(right, second[index], text, parse_options)?,
        );
        let (Some(a), Some(b)) = (&a, &b) else { return Ok(Cell::NULL) };
        match operation(a, b) {
            Some(result) if result.is_finite() || !a.is_finite() || !b.is_finite() => builder.append_number(&result),
            Some(_) => Err(format!("{} is too large for a 64-bit float", node.label)),
            None => Ok(Cell::NULL),
        }
    })
}

/// Returns the numeric value of `cell`, a result of `input`, or `None` if it is null. Fails if it is not a number.
#[inline(always)]
fn parse_operand(
    input: &Node,
    cell: Cell,
    text: &Buffer,
    parse_options: &ParseOptions,
) -> Result<Option<Number>, String> {
    match parse_number(cell, text, parse_options) {
        None if !cell.is_null() => Err(describe_non_number(&input.label, cell, text)),
        number => Ok(number),
    }
}

/// Like [`parse_operand`], but requires an integer. The result is clamped to ±2^60, which exceeds any length and keeps
/// sums from overflowing.
#[inline(always)]
pub(super) fn parse_integer_operand(
    input: &Node,
    cell: Cell,
    text: &Buffer,
    parse_options: &ParseOptions,
) -> Result<Option<i64>, String> {
    let Some(number) = parse_operand(input, cell, text, parse_options)? else { return Ok(None) };
    match number.to_integer() {
        Some(integer) => Ok(Some(integer.clamp(-1 << 60, 1 << 60))),
        None => Err(format!("{}, not an integer of up to 18 digits", describe_value(&input.label, cell, text))),
    }
}
