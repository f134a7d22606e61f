//! Per-group sums and sums of squares of floats. A table allocates them only once it has seen a float.

use foldhash::HashMap;

use super::float_sum::{ExactFloatSum, PackedFloatSum, Term};
use super::inputs::ArgumentValues;
use super::terms::ExponentWindow;
use super::{AccumulatorSpec, RecordKind};
use crate::block::{Cell, Kind};
use crate::buffer::Buffer;
use crate::operators::grouping::GroupedRows;
use crate::runtime::memory::prefetch;
use crate::types::number::parse_float;

/// An upper bound on the bytes of one overflowed sum, whose mantissa may span every exponent of a square.
const OVERFLOW_ENTRY_SIZE: usize = 700;

/// The float sums of one accumulator for all groups of one table.
#[derive(Default)]
pub struct DoubleSums {
    /// For each group: the sum, then the high and low parts of the sum of squares if that is required.
    sums: Vec<PackedFloatSum>,
    /// The amounts that did not fit, keyed by group and by whether they belong to the sum of squares.
    overflow: HashMap<(u32, bool), ExactFloatSum>,
}

impl AccumulatorSpec {
    /// Returns the number of [`PackedFloatSum`]s of each group.
    pub(super) fn count_float_sums(&self) -> usize {
        usize::from(self.sum_indexes.sum.is_some()) + 2 * usize::from(self.sum_indexes.sum_of_squares.is_some())
    }
}

impl DoubleSums {
    pub fn memory_usage(&self) -> usize {
        size_of_val(&*self.sums) + OVERFLOW_ENTRY_SIZE * self.overflow.len()
    }

    /// Adds the floats among `values`, and ignores any other cell.
    pub fn accumulate<Columns>(
        &mut self,
        spec: &AccumulatorSpec,
        grouped_rows: &GroupedRows<Columns>,
        values: &ArgumentValues,
    ) {
        let (stride, cells) = (spec.count_float_sums(), values.cells.get(grouped_rows.block));
        self.sums.resize(grouped_rows.groups.count() * stride, PackedFloatSum::default());
        match values.exponent_window {
            _ if stride == 0 => {}
            Some(window) => self.add_aligned_terms(stride, grouped_rows, values, window),
            None => self.add_cells(stride, grouped_rows, cells, |term| [term]),
        }
        if stride > 1 {
            self.add_cells(stride, grouped_rows, cells, Term::square);
        }
    }

    #[inline(never)]
    fn add_aligned_terms<Columns>(
        &mut self,
        stride: usize,
        grouped_rows: &GroupedRows<Columns>,
        values: &ArgumentValues,
        window: ExponentWindow,
    ) {
        let (DoubleSums { sums, overflow }, row_count, tag) = (self, grouped_rows.block.row_count(), window.get_tag());
        let (cells, double_terms) = (values.cells.get(grouped_rows.block), &values.double_terms);
        let (low_words, high_words) = (&double_terms.low_words[..row_count], &double_terms.high_words[..row_count]);
        grouped_rows.for_each_row(
            sums,
            |sums, group| prefetch(sums, group * stride),
            #[inline(always)]
            |sums, row, group| {
                let (sum, term) =
                    (&mut sums[group * stride], i128::from(high_words[row]) << 64 | i128::from(low_words[row]));
                match sum.0.checked_add(term) {
                    Some(total) if sum.get_tag() == tag => sum.0 = total,
                    _ => restart_sum(sum, PackedFloatSum(term | i128::from(tag)), cells[row], group, overflow),
                }
            },
        );
    }

    /// Adds the result of `to_terms` for each float: one term to the sum, or two to the sum of squares.
    #[inline(never)]
    fn add_cells<Columns, const N: usize>(
        &mut self,
        stride: usize,
        grouped_rows: &GroupedRows<Columns>,
        cells: &[Cell],
        to_terms: impl Fn(Term) -> [Term; N],
    ) {
        let (DoubleSums { sums, overflow }, is_squared) = (self, N > 1);
        let get_index = |group: usize| group * stride + usize::from(is_squared);
        grouped_rows.for_each_row(
            sums,
            |sums, group| prefetch(sums, get_index(group)),
            #[inline(always)]
            |sums, row, group| {
                let (cell, key) = (cells[row], (group as u32, is_squared));
                if cell.is_kind(Kind::Double) {
                    let terms = to_terms(Term::from_inline_double(cell.to_double()));
                    for (sum, term) in sums[get_index(group)..][..N].iter_mut().zip(terms) {
                        *sum = sum.checked_add(term).unwrap_or_else(|| {
                            add_overflow(overflow, key, *sum);
                            PackedFloatSum::from_term(term)
                        });
                    }
                } else if cell.is_kind(Kind::Float) {
                    add_float_text(overflow, key, grouped_rows.block.get_bytes(cell));
                }
            },
        );
    }

    /// Returns true if [`DoubleSums::push_sums`] has anything but empty sums to write.
    pub fn is_allocated(&self) -> bool {
        !self.sums.is_empty()
    }

    /// Appends the packed sums of `group` to `out`.
    #[inline(always)]
    pub fn push_sums(&self, spec: &AccumulatorSpec, group: usize, out: &mut Buffer) {
        for index in group * spec.count_float_sums()..(group + 1) * spec.count_float_sums() {
            out.append(&self.sums.get(index).map_or(0, |sum| sum.0).to_le_bytes());
        }
    }

    /// Clears the sums, and returns each overflow with its group and record kind.
    pub fn drain_overflow(&mut self) -> impl Iterator<Item = (usize, RecordKind, ExactFloatSum)> {
        self.sums.clear();
        self.overflow.drain().map(|((group, is_squared), sum)| {
            (group as usize, if is_squared { RecordKind::FloatSumOfSquares } else { RecordKind::FloatSum }, sum)
        })
    }
}

#[cold]
fn add_overflow(overflow: &mut HashMap<(u32, bool), ExactFloatSum>, key: (u32, bool), sum: PackedFloatSum) {
    overflow.entry(key).or_default().add_packed(sum);
}

/// Adds `cell`, whose aligned form is `term`, to a `sum` of `group` that is empty, has another tag or would overflow.
#[cold]
#[inline(never)]
fn restart_sum(
    sum: &mut PackedFloatSum,
    term: PackedFloatSum,
    cell: Cell,
    group: usize,
    overflow: &mut HashMap<(u32, bool), ExactFloatSum>,
) {
    if cell.is_null() {
        return;
    }
    let is_realignable = sum.0 != 0 && sum.get_tag() != term.get_tag();
    let total = is_realignable.then(|| sum.checked_add(Term::from_inline_double(cell.to_double()))).flatten();
    if total.is_none() && sum.0 != 0 {
        add_overflow(overflow, (group as u32, false), *sum);
    }
    *sum = total.unwrap_or(term);
}

/// Adds a float that does not fit in a cell, or its square if `key.1` is set.
#[cold]
fn add_float_text(overflow: &mut HashMap<(u32, bool), ExactFloatSum>, key: (u32, bool), text: &[u8]) {
    overflow.entry(key).or_default().add_float(parse_float(text).unwrap_or(f64::NAN), key.1);
}
