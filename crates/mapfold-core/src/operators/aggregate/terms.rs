//! The terms that the rows of a block add to the sums of their groups, aligned so that adding one needs no shift or
//! multiplication.
//!
//! All terms of a block have one *tag*, which is a decimal scale or a binary exponent. A sum with the same tag takes the
//! fast path. For any other sum the term is read again from its cell.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fearless_simd::{Level, dispatch};

use super::exact::PackedSum;
use super::float_sum::{PackedFloatSum, TAG_BITS};
use crate::block::{Cell, CellSummary, Kind, are_all};
use crate::types::number::POWERS_OF_TEN;

/// The terms for one [`PackedSum`] of each group.
#[derive(Default)]
pub(super) struct DecimalTerms {
    /// The mantissa bits of each row's term. Empty if the block adds nothing.
    pub values: Vec<i64>,
    /// The scale bits of all terms, or those of [`PackedSum::OVERSIZE`] if `values` do not apply.
    pub tag: i64,
    /// `tag` if that is each row's own scale, so that any term can start a sum. Otherwise 0.
    pub initial_tag: i64,
    /// An upper bound on the magnitudes of `values`, if `initial_tag` is not 0.
    pub max_magnitude: u64,
}

impl DecimalTerms {
    fn set_scale(&mut self, scale: u32, is_uniform: bool) {
        self.tag = PackedSum::new(0, scale).0 as i64;
        self.initial_tag = if is_uniform { self.tag } else { 0 };
        self.max_magnitude = PackedSum::MANTISSA_UNIT as u64;
    }

    pub fn count_rows(&mut self, row_count: usize) {
        self.values.resize(row_count, PackedSum::MANTISSA_UNIT);
        self.set_scale(0, true);
    }

    pub fn count_nulls(&mut self, cells: &[Cell], summary: CellSummary) {
        self.values.clear();
        if !summary.has_only_inline() && !are_all(cells, |cell| !cell.is_null()) {
            self.values.extend(cells.iter().map(|cell| i64::from(cell.is_null()) * PackedSum::MANTISSA_UNIT));
        }
        self.set_scale(0, true);
    }

    /// Computes the terms of the decimals among `cells`, or of their squares. Floats and nulls add nothing.
    pub fn align_decimals(&mut self, cells: &[Cell], summary: CellSummary, is_squared: bool) {
        let power = 1 + u32::from(is_squared);
        let find_non_null_scale = || {
            let scale = cells.iter().find(|cell| !cell.is_null()).filter(|cell| cell.is_kind(Kind::Decimal))?.scale();
            are_all(cells, |cell| cell.is_null() | cell.is_kind(Kind::Decimal) & (cell.scale() == scale))
                .then_some(scale)
        };
        if !is_squared && let Some(scale) = summary.get_uniform_scale().or_else(find_non_null_scale) {
            self.values.resize(cells.len(), 0);
            self.set_scale(scale, summary.has_only_inline());
            self.max_magnitude = dispatch!(Level::new(), _simd => {
                let mut magnitude_bits = 0;
                for (value, cell) in self.values.iter_mut().zip(cells) {
                    *value = if cell.is_span() { 0 } else { cell.mantissa() * PackedSum::MANTISSA_UNIT };
                    magnitude_bits |= value.unsigned_abs();
                }
                magnitude_bits
            });
            return;
        }
        let is_ignored = |cell: Cell| cell.is_float() | cell.is_null();
        if summary.has_only(Kind::Double)
            || summary.has_only(Kind::Null)
            || !summary.has_only(Kind::Decimal) && are_all(cells, is_ignored)
        {
            return self.values.clear();
        }
        let get_scale = |cell: &Cell| if cell.is_kind(Kind::Decimal) { cell.scale() } else { 0 };
        let max_scale = dispatch!(Level::new(), _simd => cells.iter().map(get_scale).max().unwrap_or(0));
        let align = |cell: Cell| {
            if !cell.is_kind(Kind::Decimal) {
                return is_ignored(cell).then_some(0);
            }
            let mantissa = cell.mantissa().checked_mul(*POWERS_OF_TEN.get((max_scale - cell.scale()) as usize)?)?;
            mantissa.checked_mul(if is_squared { mantissa } else { 1 })?.checked_mul(PackedSum::MANTISSA_UNIT)
        };
        self.values.resize(cells.len(), 0);
        let mut rows = self.values.iter_mut().zip(cells);
        if power * max_scale <= PackedSum::MAX_SCALE
            && rows.all(|(value, &cell)| align(cell).map(|term| *value = term).is_some())
        {
            self.set_scale(power * max_scale, summary.get_uniform_scale().is_some());
            self.max_magnitude = self.values.iter().fold(0, |bits, value| bits | value.unsigned_abs());
        } else {
            (self.tag, self.initial_tag) = (PackedSum::OVERSIZE.0 as i64, 0);
        }
    }

    /// Returns the sum of all terms, or `None` if they must be added one by one.
    pub fn compute_total(&self) -> Option<PackedSum> {
        const BOUND: u64 = 1 << 45;
        let (total, magnitude_bits) = dispatch!(Level::new(), _simd => self.values.iter().fold((0i64, 0), |(total, bits), &value| {
            (total.wrapping_add(value), bits | (value as u64).wrapping_add(BOUND))
        }));
        let fits = magnitude_bits < 2 * BOUND && self.values.len() <= 1 << 17;
        let total = PackedSum(if self.values.is_empty() { 0 } else { (total | self.tag) as u64 });
        (self.values.is_empty() || fits && self.tag as u64 != PackedSum::OVERSIZE.0).then_some(total)
    }
}

/// The number of binary orders of magnitude that aligned doubles may span.
const WINDOW_SIZE: usize = 45;
/// A new window extends this far above the largest double of its block.
const WINDOW_MARGIN: u64 = 6;

/// A range of exponents within which one shift aligns a double with a [`PackedFloatSum`]. It holds the smallest
/// [`Cell::exponent_code`].
#[derive(Clone, Copy)]
pub(super) struct ExponentWindow(u64);

/// The latest window of one accumulator. All tasks share it, so that they give a group's sum the same tag. The result does
/// not depend on it.
#[derive(Default)]
pub(super) struct SharedWindow(AtomicU64);

impl SharedWindow {
    /// Returns a window for `cells`, if they are doubles or nulls whose magnitudes are close enough.
    pub fn select_window(&self, cells: &[Cell]) -> Option<ExponentWindow> {
        let window = ExponentWindow::new(self.0.load(Relaxed));
        if window.contains_all(cells) {
            return Some(window);
        }
        let max_code = cells.iter().map(|cell| cell.exponent_code()).max()?;
        let window = ExponentWindow::new((max_code + WINDOW_MARGIN + 1).saturating_sub(WINDOW_SIZE as u64));
        window.contains_all(cells).then(|| {
            self.0.store(window.0, Relaxed);
            window
        })
    }
}

impl ExponentWindow {
    /// No window contains the code of zero.
    fn new(min_code: u64) -> ExponentWindow {
        ExponentWindow(min_code.max(Cell::DOUBLE_ZERO.exponent_code() + 1))
    }

    fn contains_all(self, cells: &[Cell]) -> bool {
        let is_zero = |cell: Cell| cell.to_bits() >> 1 == Cell::DOUBLE_ZERO.to_bits() >> 1;
        let is_inside = |cell: Cell| (cell.exponent_code() as u32).wrapping_sub(self.0 as u32) < WINDOW_SIZE as u32;
        are_all(cells, |cell| is_inside(cell) | is_zero(cell) | cell.is_null())
    }

    pub fn get_tag(self) -> u64 {
        PackedFloatSum::compute_tag(Cell::decode_exponent(self.0))
    }

    /// Replaces `terms` with those of the `cells` for which the window was selected.
    pub fn align_doubles(self, cells: &[Cell], terms: &mut DoubleTerms) {
        terms.low_words.resize(cells.len(), 0);
        terms.high_words.resize(cells.len(), 0);
        let words = terms.low_words.iter_mut().zip(&mut terms.high_words);
        dispatch!(Level::new(), _simd => for ((low, high), cell) in words.zip(cells) {
            // A zero or null lies below the window, so its offset wraps around.
            let offset = cell.exponent_code().wrapping_sub(self.0);
            let magnitude = if offset >> 63 == 0 { cell.doubled_magnitude() } else { 0 };
            let mantissa = if cell.has_sign_bit() { -magnitude } else { magnitude };
            let shift = offset.wrapping_add(u64::from(TAG_BITS) - 1) % 64;
            (*low, *high) = ((mantissa as u64) << shift, mantissa >> ((64 - shift) % 64));
        });
    }
}

/// The 128-bit terms for one [`PackedFloatSum`] of each group, without their tag.
#[derive(Default)]
pub(super) struct DoubleTerms {
    pub low_words: Vec<u64>,
    pub high_words: Vec<i64>,
}
