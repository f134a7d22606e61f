//! `min` and `max` of inline numbers and times, without sort keys.
//!
//! Each value is approximated by a float that preserves order, and one comparison with its group's best float rejects
//! most rows. Only values with equal floats are compared exactly. A block with any other value goes to a top-k instead.

use std::cmp::Ordering;

use fearless_simd::{Level, dispatch};

use crate::block::{Cell, CellSummary, Kind, find_indexes, packed};
use crate::buffer::Buffer;
use crate::expr::{are_all, to_inline_number};
use crate::operators::grouping::GroupedRows;
use crate::runtime::memory::prefetch;
use crate::types::ParseOptions;
use crate::types::key::{self, ValueClass};
use crate::types::number::POWERS_OF_TEN;

/// The maximum length of the source text that a [`BestRow`] retains.
const TEXT_CAPACITY: usize = 23;
/// Candidates are visited in reverse order if there are this many per group. With fewer, that mispredicts branches.
const MIN_REVERSED_ROWS_PER_GROUP: usize = 8;

/// Specifies a `min` or `max` whose values may be inline.
#[derive(Clone, Copy)]
pub struct ExtremeSpec {
    /// [`ValueClass::Number`] or [`ValueClass::Time`].
    pub class: ValueClass,
    pub is_max: bool,
}

/// A set of values within which equal ranks imply equal values.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ExactRanks {
    Doubles,
    /// Decimals of up to 15 digits.
    Decimals,
}

/// The values of one block.
#[derive(Default)]
pub struct ExtremeInputs {
    /// The argument's values with short numbers converted to inline decimals, or empty if none needed that.
    pub parsed_values: Vec<Cell>,
    /// The approximation of each value. A null is NaN, which passes no comparison.
    ranks: Vec<f64>,
    exact_ranks: Option<ExactRanks>,
}

impl ExtremeInputs {
    fn get_values<'a>(&'a self, sources: &'a [Cell]) -> &'a [Cell] {
        if self.parsed_values.is_empty() { sources } else { &self.parsed_values }
    }

    /// Computes the ranks. Returns false if some value has none, or if its text among `sources` is too long to retain.
    /// The block then needs sort keys. `summary` describes the parsed values.
    pub fn compute_ranks(
        &mut self,
        class: ValueClass,
        sources: &[Cell],
        summary: CellSummary,
        parse_options: &ParseOptions,
    ) -> bool {
        let mut ranks = std::mem::take(&mut self.ranks);
        let (values, is_utc_default) = (self.get_values(sources), parse_options.zone.is_none());
        if !self.parsed_values.is_empty() && !are_all(sources, |cell| !cell.is_span() | (cell.len() <= TEXT_CAPACITY)) {
            return false;
        }
        let (is_ranked, exact_ranks) = if class == ValueClass::Time {
            let to_rank =
                |cell: Cell| (cell.is_inline_time() & (cell.is_utc() | is_utc_default)).then_some(cell.micros() as f64);
            (fill_ranks(values, &mut ranks, to_rank), None)
        } else if summary.has_only(Kind::Double) {
            (fill_ranks(values, &mut ranks, |cell| Some(cell.to_double())), Some(ExactRanks::Doubles))
        } else if let Some(unit) = summary.get_uniform_scale().and_then(|scale| POWERS_OF_TEN.get(scale as usize))
            && fill_ranks(values, &mut ranks, |cell| Some(convert_short_integer(cell.mantissa())? / *unit as f64))
        {
            (true, Some(ExactRanks::Decimals))
        } else {
            let is_short = |cell: Cell| {
                cell.is_null() | cell.is_kind(Kind::Decimal) & convert_short_integer(cell.mantissa()).is_some()
            };
            (
                fill_ranks(values, &mut ranks, Cell::to_nearest_float),
                are_all(values, is_short).then_some(ExactRanks::Decimals),
            )
        };
        (self.ranks, self.exact_ranks) = (ranks, exact_ranks);
        is_ranked
    }
}

/// Converts an integer of up to 15 digits, with operations that every SIMD instruction set has.
#[inline(always)]
fn convert_short_integer(integer: i64) -> Option<f64> {
    /// The floats around this one are consecutive integers.
    const BIAS: f64 = (3u64 << 51) as f64;
    let float = f64::from_bits(BIAS.to_bits().wrapping_add_signed(integer)) - BIAS;
    ((integer < POWERS_OF_TEN[15]) & (integer > -POWERS_OF_TEN[15])).then_some(float)
}

/// Replaces `ranks` with the approximations of `values`. Returns false if a value other than null has none.
#[inline(always)]
fn fill_ranks(values: &[Cell], ranks: &mut Vec<f64>, approximate: impl Fn(Cell) -> Option<f64>) -> bool {
    ranks.resize(values.len(), 0.0);
    dispatch!(Level::new(), _simd => {
        let mut failures = 0;
        for (rank, &cell) in ranks.iter_mut().zip(values) {
            let approximation = approximate(cell);
            failures |= u64::from(approximation.is_none() & !cell.is_null());
            *rank = approximation.unwrap_or(f64::NAN);
        }
        failures == 0
    })
}

/// The best row of a group.
#[derive(Clone, Copy)]
struct BestRow {
    /// The inline value, or null if the group has none.
    value: Cell,
    position: u64,
    /// The source text of `value`. It is empty if the source cell was inline.
    text: [u8; TEXT_CAPACITY],
    text_len: u8,
}

const NO_ROW: BestRow = BestRow { value: Cell::NULL, position: 0, text: [0; TEXT_CAPACITY], text_len: 0 };

/// The best rows of all groups in one table. Among equal values the first in input order is the best.
#[derive(Default)]
pub struct Extremes {
    /// The rank of each group's best row, negated for `max`.
    ranks: Vec<f64>,
    rows: Vec<BestRow>,
    /// The set to which all values so far belong, if there is one.
    exact_ranks: Option<ExactRanks>,
    /// The position after the latest row so far.
    end_position: u64,
    /// The number of rows of the previous block that could replace a best row.
    candidate_count: usize,
}

impl Extremes {
    pub fn memory_usage(&self) -> usize {
        self.ranks.len() * (size_of::<f64>() + size_of::<BestRow>())
    }

    pub fn clear(&mut self) {
        self.ranks.clear();
        self.rows.clear();
        self.end_position = 0;
    }

    /// Adds the rows of a block. `sources` are the argument's cells before numbers were converted.
    #[inline(never)]
    pub fn accumulate<Columns>(
        &mut self,
        spec: ExtremeSpec,
        grouped_rows: &GroupedRows<Columns>,
        inputs: &ExtremeInputs,
        sources: &[Cell],
    ) {
        let GroupedRows { block, groups, .. } = *grouped_rows;
        self.exact_ranks =
            inputs.exact_ranks.filter(|_| self.ranks.is_empty() || self.exact_ranks == inputs.exact_ranks);
        // A row never replaces an earlier row of the same value, so such a tie needs no further test.
        let can_skip_ties =
            self.exact_ranks.is_some() && block.positions.is_empty() && block.position >= self.end_position;
        let end_position =
            if block.positions.is_empty() { block.position + block.row_count() as u64 } else { u64::MAX };
        self.end_position = self.end_position.max(end_position);
        self.ranks.resize(groups.count(), f64::INFINITY);
        self.rows.resize(groups.count(), NO_ROW);
        let (ranks, values) = (&inputs.ranks[..block.row_count()], inputs.get_values(sources));
        let sign = if spec.is_max { -1.0 } else { 1.0 };
        let Extremes { ranks: best_ranks, rows: best_rows, candidate_count, .. } = self;
        let mut candidates = if let ([best_rank], true) = (best_ranks.as_slice(), grouped_rows.has_all_rows()) {
            let bound = find_least_rank(ranks, sign, *best_rank);
            let rows = if bound == *best_rank && can_skip_ties {
                vec![]
            } else {
                find_indexes(ranks, |rank| rank * sign == bound)
            };
            rows.into_iter().take(if can_skip_ties { 1 } else { usize::MAX }).map(|row| [row, 0]).collect()
        } else if can_skip_ties {
            find_candidates(grouped_rows, best_ranks, |row, best| ranks[row] * sign < best, *candidate_count)
        } else {
            find_candidates(grouped_rows, best_ranks, |row, best| ranks[row] * sign <= best, *candidate_count)
        };
        *candidate_count = candidates.len();
        if groups.count() <= candidates.len() / MIN_REVERSED_ROWS_PER_GROUP {
            // In sorted input every row is a candidate, and the last one of a group is the best.
            candidates.reverse();
        } else {
            // A row may span two cache lines.
            for &[_, group] in &candidates {
                prefetch(best_rows, group as usize);
                prefetch(best_rows, group as usize + 1);
            }
        }
        for (row, group) in candidates.iter().map(|&[row, group]| (row as usize, group as usize)) {
            let (best_rank, best, rank) = (&mut best_ranks[group], &mut best_rows[group], ranks[row] * sign);
            let (value, position) = (values[row], block.get_position(row));
            if rank < *best_rank
                || rank == *best_rank
                    && compare_values(spec, value, best.value).then(position.cmp(&best.position)).is_lt()
            {
                (*best_rank, best.value, best.position, best.text_len) = (rank, value, position, 0);
                if sources[row].is_span() {
                    best.text.copy_from_slice(&block.text.padded()[sources[row].start()..][..TEXT_CAPACITY]);
                    best.text_len = sources[row].len() as u8;
                }
            }
        }
    }

    /// Appends the sort key of the best row of `group`, as a `SortOrder` encodes it. Appends nothing if it has no row.
    pub fn push_key(&self, spec: ExtremeSpec, group: usize, out: &mut Buffer) {
        let Some(best) = self.rows.get(group).filter(|best| !best.value.is_null()) else { return };
        let start = out.len();
        key::push_key(out, |tail| match to_inline_number(best.value) {
            Some(number) => key::encode_number(&number, tail),
            None => key::encode_micros(best.value.micros()),
        });
        if spec.is_max {
            key::invert(&mut out[start..]);
        }
        out.append(&best.position.to_be_bytes());
    }

    /// Appends the value of the best row of `group`, which must have one, as a packed cell.
    pub fn push_value(&self, group: usize, out: &mut Buffer) {
        let BestRow { value, text, text_len, .. } = &self.rows[group];
        // A float prints as its source text did, and must not become a decimal.
        let is_inline = *text_len == 0 || value.is_kind(Kind::Double);
        // Text that may have thousands separators is converted when the aggregate is finalized.
        let mut marks = text[..usize::from(*text_len)].iter().filter(|byte| !matches!(byte, b'0'..=b'9' | b'-'));
        let kind =
            if matches!((marks.next(), marks.next()), (None | Some(b'.'), None)) { Kind::Number } else { Kind::Text };
        packed::pack_padded(if is_inline { *value } else { Cell::span(kind, 0, (*text_len).into()) }, text, out);
    }
}

/// Returns the least of `bound` and the products of `ranks` and `sign` that are not NaN.
fn find_least_rank(ranks: &[f64], sign: f64, bound: f64) -> f64 {
    let select_less = |least: f64, rank: f64| if rank < least { rank } else { least };
    let ((chunks, remainder), mut lanes) = (ranks.as_chunks::<16>(), [bound; 16]);
    dispatch!(Level::new(), _simd => for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(least, rank)| *least = select_less(*least, rank * sign));
    });
    remainder.iter().map(|rank| rank * sign).chain(lanes).fold(bound, select_less)
}

/// Returns the row and the group of each row that `is_candidate` against the best rank of its group.
#[inline(always)]
fn find_candidates<Columns>(
    grouped_rows: &GroupedRows<Columns>,
    best_ranks: &mut [f64],
    is_candidate: impl Fn(usize, f64) -> bool,
    expected_count: usize,
) -> Vec<[u32; 2]> {
    let mut candidates = Vec::new();
    // With few candidates, a branch is predictable.
    if expected_count <= grouped_rows.rows.len() / 32 {
        grouped_rows.for_each_row(
            best_ranks,
            prefetch,
            #[inline(always)]
            |best_ranks, row, group| {
                if is_candidate(row, best_ranks[group]) {
                    std::hint::cold_path();
                    candidates.push([row as u32, group as u32]);
                }
            },
        );
    } else {
        grouped_rows.select_candidates(best_ranks, is_candidate, &mut candidates);
    }
    candidates
}

/// Returns `Less` if the inline value `a` is better than `b`.
#[inline(always)]
fn compare_values(spec: ExtremeSpec, a: Cell, b: Cell) -> Ordering {
    if a == b {
        return Ordering::Equal;
    }
    let ordering = match to_inline_number(a).zip(to_inline_number(b)) {
        Some((a, b)) => a.compare(&b),
        None => a.micros().cmp(&b.micros()),
    };
    if spec.is_max { ordering.reverse() } else { ordering }
}
