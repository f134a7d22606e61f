//! Vectorized comparison of inline numbers and times, without sort keys.

use fearless_simd::{Level, dispatch};

use crate::block::{Cell, CellSummary, Kind};
use crate::buffer::Buffer;
use crate::expr::{are_all, inline_numbers};
use crate::types::number::{POWERS_OF_TEN, convert_short_decimal};
use crate::types::{Number, ParseOptions, Time, key};

/// The results of a comparison for a value that is less than, equal to and greater than the other operand.
pub(super) type Outcomes = [bool; 3];

/// The right operand of a comparison.
#[derive(Clone, Debug)]
pub(super) enum Constant {
    Number {
        /// An exact number.
        value: Number,
        nearest_float: f64,
        /// The index in [`Outcomes`] for a value whose float is `nearest_float`.
        tie_index: usize,
    },
    Time(Time),
}

impl Constant {
    /// Returns `None` for a float.
    pub fn from_number(value: &Number) -> Option<Constant> {
        let nearest_float = value.to_f64();
        let tie_index = (Number::Float(nearest_float).compare(value) as i8 + 1) as usize;
        (!matches!(value, Number::Float(_))).then(|| Constant::Number {
            value: value.clone(),
            nearest_float,
            tie_index,
        })
    }

    /// Replaces each of `cells` with its outcome or null, and returns true. If some cell needs a sort key, returns false
    /// and leaves the cells' values unchanged.
    pub fn compare(&self, cells: &mut [Cell], outcomes: Outcomes, text: &Buffer, parse_options: &ParseOptions) -> bool {
        match self {
            Constant::Time(time) => {
                let is_utc_default = parse_options.zone.is_none();
                let is_comparable = |cell: Cell| cell.is_inline_time() & (cell.is_utc() | is_utc_default);
                let micros = time.seconds * 1_000_000 + i64::from(time.nanos / 1000);
                let outcomes = replace_tie_outcome(outcomes, time.nanos.is_multiple_of(1000).into());
                compare_all(cells, is_comparable, Cell::micros, micros, outcomes)
            }
            Constant::Number { value, nearest_float, tie_index } => {
                let (threshold, float_outcomes) = (*nearest_float, replace_tie_outcome(outcomes, *tie_index));
                inline_numbers(text, cells, parse_options)
                    && (compare_at_one_scale(cells, value, outcomes)
                        || compare_all(
                            cells,
                            |cell| cell.is_kind(Kind::Double),
                            Cell::to_double,
                            threshold,
                            float_outcomes,
                        )
                        || compare_all(cells, is_short_decimal, convert_decimal, threshold, float_outcomes))
            }
        }
    }
}

/// Like [`Constant::compare`], for the numbers in `left` and `right`. A single cell in `right` applies to all rows.
pub(super) fn compare_number_columns(
    [left, right]: [&mut [Cell]; 2],
    outcomes: Outcomes,
    text: &Buffer,
    parse_options: &ParseOptions,
) -> bool {
    let is_comparable = |cell: Cell| is_short_decimal(cell) | cell.is_kind(Kind::Double) | cell.is_null();
    let try_inline = |cells: &mut [Cell]| inline_numbers(text, cells, parse_options) && are_all(cells, is_comparable);
    if !try_inline(left) || !try_inline(right) {
        return false;
    }
    let summaries = [&*left, &*right].map(CellSummary::compute);
    let [left_scale, right_scale] = summaries.map(CellSummary::get_uniform_scale);
    if summaries.iter().all(|summary| summary.has_only(Kind::Double)) {
        compare_pairs(left, right, Cell::to_double, outcomes);
    } else if left_scale.is_some() && left_scale == right_scale {
        compare_pairs(left, right, Cell::mantissa, outcomes);
    } else {
        let convert = |cell: Cell| if cell.is_kind(Kind::Double) { cell.to_double() } else { convert_decimal(cell) };
        compare_pairs(left, right, convert, outcomes);
    }
    true
}

/// Replaces each of `left` with its outcome against `right`, or with null. A single cell in `right` applies to all
/// rows.
#[inline(always)]
fn compare_pairs<T: PartialOrd>(left: &mut [Cell], right: &[Cell], get_value: impl Fn(Cell) -> T, outcomes: Outcomes) {
    let outcomes = outcomes.map(Cell::bool);
    dispatch!(Level::new(), _simd => match *right {
        [b] => for a in left {
            *a = select_outcome(get_value(*a), get_value(b), a.is_null() | b.is_null(), outcomes);
        },
        _ => for (a, &b) in left.iter_mut().zip(right) {
            *a = select_outcome(get_value(*a), get_value(b), a.is_null() | b.is_null(), outcomes);
        },
    });
}

/// Returns the element of `outcomes` for the order of `a` and `b`, or null if `has_null` is set.
#[inline(always)]
fn select_outcome<T: PartialOrd>(a: T, b: T, has_null: bool, [if_less, if_equal, if_greater]: [Cell; 3]) -> Cell {
    let if_not_less = if a > b { if_greater } else { if_equal };
    let outcome = if a < b { if_less } else { if_not_less };
    if has_null { Cell::NULL } else { outcome }
}

/// Returns the outcome or null for each pair of key heads. No key of `left` may have a tail. A single head in `right`
/// applies to all rows.
pub(super) fn compare_heads(left: &[u64], right: &[u64], outcomes: Outcomes) -> Vec<Cell> {
    let outcomes = outcomes.map(Cell::bool);
    let compare = |a: u64, b: u64| select_outcome(a, b, (a == key::NULL) | (b == key::NULL), outcomes);
    let mut cells = vec![Cell::NULL; left.len()];
    dispatch!(Level::new(), _simd => match *right {
        [b] => cells.iter_mut().zip(left).for_each(|(cell, &a)| *cell = compare(a, b)),
        _ => cells.iter_mut().zip(left.iter().zip(right)).for_each(|(cell, (&a, &b))| *cell = compare(a, b)),
    });
    cells
}

/// Returns `outcomes` with the element at `tie_index` as the outcome for equality.
fn replace_tie_outcome(outcomes: Outcomes, tie_index: usize) -> Outcomes {
    [outcomes[0], outcomes[tie_index], outcomes[2]]
}

/// Returns true for a decimal that is the shortest text of its nearest float, and so compares as that float does.
#[inline(always)]
fn is_short_decimal(cell: Cell) -> bool {
    cell.is_kind(Kind::Decimal) & (cell.mantissa().abs() < POWERS_OF_TEN[15]) & (cell.scale() <= 18)
}

#[inline(always)]
fn convert_decimal(cell: Cell) -> f64 {
    convert_short_decimal(cell.mantissa(), cell.scale()).unwrap_or(0.0)
}

/// Compares mantissas if all `cells` are decimals of one scale.
fn compare_at_one_scale(cells: &mut [Cell], constant: &Number, outcomes: Outcomes) -> bool {
    let scale = cells.iter().find(|cell| !cell.is_null()).map_or(0, |cell| cell.scale());
    let Some(&power) = POWERS_OF_TEN.get(scale as usize) else { return false };
    let scaled = constant.multiply(&Number::Small(power, 0));
    let Some(floor) = scaled.floor().to_integer() else { return false };
    let outcomes = replace_tie_outcome(outcomes, scaled.compare(&Number::Small(floor, 0)).is_eq().into());
    compare_all(cells, |cell| cell.is_kind(Kind::Decimal) & (cell.scale() == scale), Cell::mantissa, floor, outcomes)
}

/// Compares the value of each cell with `threshold` if every cell is null or comparable. Otherwise returns false.
#[inline(always)]
fn compare_all<T: PartialOrd + Copy>(
    cells: &mut [Cell],
    is_comparable: impl Fn(Cell) -> bool,
    get_value: impl Fn(Cell) -> T,
    threshold: T,
    outcomes: Outcomes,
) -> bool {
    if !are_all(cells, |cell| is_comparable(cell) | cell.is_null()) {
        return false;
    }
    let outcomes = outcomes.map(Cell::bool);
    dispatch!(Level::new(), _simd => for cell in cells {
        *cell = select_outcome(get_value(*cell), threshold, cell.is_null(), outcomes);
    });
    true
}
