//! Per-group counts, sums and sums of squares of decimals, stored contiguously as one [`PackedSum`] each until they overflow.

use foldhash::HashMap;

use super::exact::{ExactSum, PackedSum};
use super::inputs::{AggregateInputs, ArgumentValues};
use super::terms::DecimalTerms;
use super::{AccumulatorKind, CompiledAggregates, RecordKind, RequiredStatistics};
use crate::block::{Block, Cell, Kind};
use crate::buffer::Buffer;
use crate::expr::{Expr, parse_number};
use crate::operators::grouping::GroupedRows;
use crate::runtime::memory::prefetch;
use crate::types::Number;

/// What a packed sum adds up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SumKind {
    /// The rows of the group. All counts derive from it, so a column without nulls costs nothing to count.
    RowCount,
    NullCount,
    Sum,
    SumOfSquares,
}

/// The indexes of an accumulator's sums among a group's packed sums, where it has them.
#[derive(Clone, Copy, Default)]
pub(super) struct SumIndexes {
    pub row_count: Option<usize>,
    pub null_count: Option<usize>,
    pub sum: Option<usize>,
    pub sum_of_squares: Option<usize>,
}

/// Returns the accumulator index and kind of each packed sum that `accumulators` need, and the indexes for each of them.
pub(super) fn plan_sums(accumulators: &[(Option<Expr>, AccumulatorKind)]) -> (Vec<(usize, SumKind)>, Vec<SumIndexes>) {
    let (mut sums, mut all_indexes) = (Vec::new(), vec![SumIndexes::default(); accumulators.len()]);
    for kind in [SumKind::RowCount, SumKind::Sum, SumKind::SumOfSquares, SumKind::NullCount] {
        for (accumulator_index, ((argument, accumulator), indexes)) in
            accumulators.iter().zip(&mut all_indexes).enumerate()
        {
            let required = match accumulator {
                AccumulatorKind::Count => RequiredStatistics { count: true, ..RequiredStatistics::default() },
                AccumulatorKind::Numeric(required) => *required,
                _ => continue,
            };
            let (is_required, index) = match kind {
                SumKind::RowCount => (required.count, &mut indexes.row_count),
                SumKind::NullCount => (required.count && argument.is_some(), &mut indexes.null_count),
                SumKind::Sum => (required.sum, &mut indexes.sum),
                SumKind::SumOfSquares => (required.sum_of_squares, &mut indexes.sum_of_squares),
            };
            if is_required && (kind != SumKind::RowCount || sums.is_empty()) {
                sums.push((accumulator_index, kind));
            }
            *index = is_required.then(|| sums.len() - 1);
        }
    }
    (sums, all_indexes)
}

impl CompiledAggregates {
    /// Replaces `all_terms` with the terms for each packed sum.
    pub(super) fn compute_terms(&self, arguments: &[ArgumentValues], block: &Block, all_terms: &mut Vec<DecimalTerms>) {
        all_terms.resize_with(self.packed_sums.len(), DecimalTerms::default);
        for (terms, &(accumulator_index, kind)) in all_terms.iter_mut().zip(&self.packed_sums) {
            let (cells, summary) =
                (arguments[accumulator_index].cells.get(block), arguments[accumulator_index].cells.summary);
            match kind {
                SumKind::RowCount => terms.count_rows(block.row_count()),
                SumKind::NullCount => terms.count_nulls(cells, summary),
                _ => terms.align_decimals(cells, summary, kind == SumKind::SumOfSquares),
            }
        }
    }
}

/// Returns the term that `cell` adds to a sum of this `kind`, which is [`PackedSum::OVERSIZE`] if it does not fit.
fn compute_term(kind: SumKind, cell: Option<Cell>) -> PackedSum {
    let Some(cell) = cell.filter(|_| kind != SumKind::RowCount) else { return PackedSum::new(1, 0) };
    match (kind, cell.is_kind(Kind::Decimal)) {
        (SumKind::NullCount, _) => PackedSum::new(cell.is_null().into(), 0),
        _ if cell.is_null() || cell.is_float() => PackedSum(0),
        (SumKind::Sum, true) => PackedSum::new(cell.mantissa(), cell.scale()),
        (_, true) if cell.mantissa().unsigned_abs() < 1 << 28 && 2 * cell.scale() <= PackedSum::MAX_SCALE => {
            PackedSum::new(cell.mantissa().pow(2), 2 * cell.scale())
        }
        _ => PackedSum::OVERSIZE,
    }
}

/// Describes one packed sum if it has the same tag in all groups of a table. Terms are then added without checks.
#[derive(Clone, Copy)]
struct UniformSum {
    tag: i64,
    /// An upper bound on the magnitude of the sum in any group.
    max_magnitude: u64,
}

impl UniformSum {
    /// Returns the state after `row_count` of `terms` are added, unless they have another tag or could overflow.
    fn add_terms(self, terms: &DecimalTerms, row_count: usize) -> Option<UniformSum> {
        let max_magnitude = terms.max_magnitude.checked_mul(row_count as u64)?.checked_add(self.max_magnitude)?;
        let is_uniform = !terms.values.is_empty() && terms.initial_tag != 0 && terms.tag == self.tag;
        (is_uniform && max_magnitude < 1 << 62).then_some(UniformSum { max_magnitude, ..self })
    }
}

/// The packed sums of all groups in one table, in group-major order.
#[derive(Default)]
pub struct PackedSums {
    sums: Vec<PackedSum>,
    /// One for each packed sum of a group.
    uniform_sums: Vec<Option<UniformSum>>,
    /// The amounts that overflowed, keyed by index in `sums`.
    overflow: HashMap<usize, ExactSum>,
}

impl PackedSums {
    pub fn memory_usage(&self) -> usize {
        size_of_val(&*self.sums) + 128 * self.overflow.len()
    }

    /// Adds the sums of the new groups, each of which has a row in `grouped_rows`, and updates `uniform_sums`.
    fn prepare_sums(&mut self, all_terms: &[DecimalTerms], grouped_rows: &GroupedRows<AggregateInputs>) {
        let (old_len, stride) = (self.sums.len(), all_terms.len());
        if old_len == 0 {
            let create_state = |terms: &DecimalTerms| Some(UniformSum { tag: terms.tag, max_magnitude: 0 });
            self.uniform_sums = all_terms.iter().map(create_state).collect();
        }
        self.sums.resize(grouped_rows.groups.count() * stride, PackedSum(0));
        for (index, (uniform_sum, terms)) in self.uniform_sums.iter_mut().zip(all_terms).enumerate() {
            *uniform_sum = uniform_sum.and_then(|state| state.add_terms(terms, grouped_rows.rows.len()));
            if let Some(UniformSum { tag, .. }) = *uniform_sum {
                self.sums[old_len..].chunks_exact_mut(stride).for_each(|sums| sums[index] = PackedSum(tag as u64));
            }
        }
    }

    pub fn accumulate(&mut self, aggregates: &CompiledAggregates, grouped_rows: &GroupedRows<AggregateInputs>) {
        let (stride, AggregateInputs { arguments, terms }) = (aggregates.packed_sums.len(), grouped_rows.columns);
        self.prepare_sums(terms, grouped_rows);
        let PackedSums { sums, uniform_sums, overflow } = self;
        if grouped_rows.groups.count() == 1 && grouped_rows.has_all_rows() {
            let add_total = |(sum, terms): (&PackedSum, &DecimalTerms)| sum.checked_add(terms.compute_total()?);
            if let Some(totals) = sums.iter().zip(terms).map(add_total).collect() {
                return *sums = totals;
            }
        }
        let mut add_cell = |packed_sum: &mut PackedSum, sum_index: usize, group: usize, row: usize| {
            let (accumulator_index, kind) = aggregates.packed_sums[sum_index];
            let cell = arguments[accumulator_index].cells.get(grouped_rows.block).get(row).copied();
            if let Some(total) = packed_sum.checked_add(compute_term(kind, cell)) {
                return *packed_sum = total;
            }
            let sum = overflow.entry(group * stride + sum_index).or_default();
            if let Some((mantissa, scale)) = std::mem::replace(packed_sum, PackedSum(0)).unpack() {
                sum.add_wide(mantissa.into(), scale);
            }
            match cell.and_then(|cell| parse_number(cell, &grouped_rows.block.text, &aggregates.parse_options)) {
                Some(number) if kind == SumKind::Sum => sum.add(&number),
                Some(number) => sum.add_square(&number),
                None => {}
            }
        };
        let mut first_sum = 0;
        for terms in terms.chunk_by(|a, b| a.values.is_empty() == b.values.is_empty()).flat_map(|run| run.chunks(4)) {
            if uniform_sums[first_sum..][..terms.len()].iter().all(Option::is_some) {
                let add =
                    [add_uniform_terms::<1>, add_uniform_terms::<2>, add_uniform_terms::<3>, add_uniform_terms::<4>];
                add[terms.len() - 1](&mut sums[first_sum..], terms, grouped_rows);
            } else if !terms[0].values.is_empty() {
                let add = [add_terms::<1>, add_terms::<2>, add_terms::<3>, add_terms::<4>][terms.len() - 1];
                add(sums, first_sum, terms, grouped_rows, &mut add_cell);
            }
            first_sum += terms.len();
        }
    }

    /// Appends the packed sums of `group` to `out`.
    #[inline(always)]
    pub fn push_sums(&self, aggregates: &CompiledAggregates, group: usize, out: &mut Buffer) {
        let stride = aggregates.packed_sums.len();
        self.sums[group * stride..][..stride].iter().for_each(|packed_sum| out.append(&packed_sum.0.to_le_bytes()));
    }

    /// Clears the packed sums, and returns each overflow as (group, accumulator index, record kind, value).
    pub fn drain_overflow(
        &mut self,
        aggregates: &CompiledAggregates,
    ) -> impl Iterator<Item = (usize, usize, RecordKind, Number)> {
        self.sums.clear();
        self.overflow.drain().filter_map(|(index, sum)| {
            let (accumulator_index, kind) = aggregates.packed_sums[index % aggregates.packed_sums.len()];
            Some((
                index / aggregates.packed_sums.len(),
                accumulator_index,
                if kind == SumKind::Sum { RecordKind::Sum } else { RecordKind::SumOfSquares },
                sum.to_number()?,
            ))
        })
    }
}

#[inline(always)]
fn prefetch_sums<const N: usize>(sums: &[PackedSum], first_index: usize) {
    prefetch(sums, first_index);
    if N > 1 {
        prefetch(sums, first_index + N - 1);
    }
}

/// Adds the `N` terms of each row to the first sums of its group, each of which must have a [`UniformSum`].
#[inline(never)]
fn add_uniform_terms<const N: usize>(
    sums: &mut [PackedSum],
    terms: &[DecimalTerms],
    grouped_rows: &GroupedRows<AggregateInputs>,
) {
    let (stride, row_count) = (grouped_rows.columns.terms.len(), grouped_rows.block.row_count());
    let values: [&[i64]; N] = std::array::from_fn(|index| &terms[index].values[..row_count]);
    grouped_rows.for_each_row(
        sums,
        |sums, group| prefetch_sums::<N>(sums, group * stride),
        #[inline(always)]
        |sums, row, group| {
            for (sum, values) in sums[group * stride..group * stride + N].iter_mut().zip(values) {
                sum.0 = sum.0.wrapping_add_signed(values[row]);
            }
        },
    );
}

/// Adds the `N` terms of each row to its group's sums from the index `first_sum` on. If a sum has another tag or would
/// overflow, calls `add_cell` with the sum, its index within its group, the group and the row.
#[inline(never)]
fn add_terms<const N: usize>(
    sums: &mut [PackedSum],
    first_sum: usize,
    terms: &[DecimalTerms],
    grouped_rows: &GroupedRows<AggregateInputs>,
    add_cell: &mut dyn FnMut(&mut PackedSum, usize, usize, usize),
) {
    let (stride, row_count) = (grouped_rows.columns.terms.len(), grouped_rows.block.row_count());
    let values: [&[i64]; N] = std::array::from_fn(|index| &terms[index].values[..row_count]);
    let tags: [[i64; 2]; N] = std::array::from_fn(|index| [terms[index].tag, terms[index].initial_tag]);
    grouped_rows.for_each_row(
        &mut sums[first_sum..],
        |sums, group| prefetch_sums::<N>(sums, group * stride),
        #[inline(always)]
        |sums, row, group| {
            for (index, sum) in sums[group * stride..group * stride + N].iter_mut().enumerate() {
                let [tag, initial_tag] = tags[index];
                let old_sum = std::hint::select_unpredictable(sum.0 == 0, initial_tag, sum.0 as i64);
                match old_sum.checked_add(values[index][row]) {
                    Some(new_sum) if (old_sum ^ tag) % PackedSum::MANTISSA_UNIT == 0 => sum.0 = new_sum as u64,
                    _ => {
                        std::hint::cold_path();
                        add_cell(sum, first_sum + index, group, row)
                    }
                }
            }
        },
    );
}
