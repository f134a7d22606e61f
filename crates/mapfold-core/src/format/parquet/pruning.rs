//! Finds the rows that a row group's statistics and its page index exclude.
//!
//! Statistics are optional, so any that are malformed or whose order is in doubt are ignored.

use std::ops::Range;

use arrow_schema::DataType;
use encoding_rs::UTF_8;
use parquet::basic::{ColumnOrder, SortOrder, Type as Physical};
use parquet::data_type::AsBytes;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::column_index::{ColumnIndexMetaData, PrimitiveColumnIndex};
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};

use super::cells::ArrayConverter;
use super::plain::PlainType;
use super::plan::{RowGroup, ScanPlan};
use super::source::call_guarded;
use crate::Result;
use crate::block::{Block, Cell, Kind};
use crate::format::PushedConjunct;
use crate::format::typed::make_float_cell;

/// A larger column index or offset index is not read.
const MAX_INDEX_BYTES: u64 = 16 << 20;

/// The statistics of a column chunk or a page.
struct ValueSummary<'a> {
    /// The inclusive lower and upper bound of the values other than null and NaN, PLAIN-encoded without a length.
    bounds: Option<[&'a [u8]; 2]>,
    has_only_nulls: bool,
    may_have_nulls: bool,
    may_have_nans: bool,
}

/// Tests one conjunct against the statistics of its only column.
struct StatisticsTest<'a> {
    conjunct: &'a PushedConjunct,
    plain_type: &'a PlainType,
    matches_null: bool,
    matches_nan: bool,
    block: Block,
}

/// Returns the row ranges of `group` in which some conjunct of `plan` is true of no row, ordered by their starts.
pub(super) fn find_excluded_rows(plan: &ScanPlan, group: &RowGroup) -> Result<Vec<Range<u64>>> {
    let mut tests = Vec::new();
    for conjunct in plan.conjuncts.iter().filter(|conjunct| conjunct.columns.len() == 1) {
        let Some(column) = &plan.columns[conjunct.columns[0]] else { continue };
        let Some(plain_type) = &column.plain_type else { continue };
        let leaf_index = column.path.leaf_range.start;
        let Some(chunk) = group.metadata.columns().get(leaf_index) else { continue };
        let mut test = StatisticsTest::new(conjunct, plain_type);
        let has_ordered_bounds = |is_deprecated| has_ordered_bounds(plan, leaf_index, plain_type, is_deprecated);
        if let Some(statistics) = chunk.statistics() {
            let bounds = statistics.min_bytes_opt().zip(statistics.max_bytes_opt());
            let summary = ValueSummary {
                bounds: bounds.filter(|_| has_ordered_bounds(statistics.is_min_max_deprecated())).map(Into::into),
                has_only_nulls: statistics.null_count_opt() == Some(group.row_count),
                may_have_nulls: statistics.null_count_opt() != Some(0),
                may_have_nans: statistics.nan_count_opt() != Some(0),
            };
            if !test.may_match(&summary) {
                return Ok(std::iter::once(0..group.row_count).collect());
            }
        }
        if has_ordered_bounds(false) {
            tests.push((chunk, test));
        }
    }
    let mut excluded_rows = Vec::new();
    for tests in tests.chunk_by_mut(|(left, _), (right, _)| std::ptr::eq(*left, *right)) {
        let Some(index) = PageIndex::read(plan, tests[0].0, group.row_count)? else { continue };
        for (page, rows) in index.page_starts.windows(2).enumerate() {
            if !tests.iter_mut().all(|(_, test)| test.may_match(&index.get_summary(page))) {
                excluded_rows.push(rows[0]..rows[1]);
            }
        }
    }
    excluded_rows.sort_unstable_by_key(|rows| rows.start);
    Ok(excluded_rows)
}

/// Returns true if the writer computed the leaf's bounds in the order of its cells. Deprecated bounds, and those of a
/// file that declares no order, were compared as signed values.
fn has_ordered_bounds(plan: &ScanPlan, leaf_index: usize, plain_type: &PlainType, is_deprecated: bool) -> bool {
    let metadata = plan.metadata.file_metadata();
    let declared_order = metadata.column_orders().and_then(|orders| orders.get(leaf_index));
    let has_type_order = match declared_order {
        Some(ColumnOrder::UNKNOWN | ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::UNDEFINED)) => return false,
        None | Some(ColumnOrder::UNDEFINED) => false,
        Some(_) => !is_deprecated,
    };
    match (plain_type.physical_type, &plain_type.logical_type) {
        (_, DataType::Time32(_) | DataType::Time64(_)) => false,
        (Physical::BYTE_ARRAY, DataType::Binary) => {
            has_type_order && plan.charset.is_none_or(|charset| charset == UTF_8)
        }
        (Physical::BYTE_ARRAY, _) => has_type_order,
        // Before it was renamed `parquet-cpp-arrow`, this writer misordered such decimals (PARQUET-1655).
        (Physical::FIXED_LEN_BYTE_ARRAY, DataType::Decimal128(..)) => {
            has_type_order && !metadata.created_by().is_some_and(|writer| writer.starts_with("parquet-cpp "))
        }
        (Physical::FIXED_LEN_BYTE_ARRAY, _) => false,
        (_, logical_type) => has_type_order || !logical_type.is_unsigned_integer(),
    }
}

impl<'a> StatisticsTest<'a> {
    fn new(conjunct: &'a PushedConjunct, plain_type: &'a PlainType) -> StatisticsTest<'a> {
        let mut block = Block::default();
        let nan = make_float_cell(f64::NAN, &mut block.text);
        let matches_nan = plain_type.logical_type.is_floating() && conjunct.matches_value(nan, &mut block);
        let matches_null = conjunct.matches_value(Cell::NULL, &mut block);
        StatisticsTest { conjunct, plain_type, matches_null, matches_nan, block }
    }

    /// Returns false only if the conjunct is true of none of the summarized values.
    fn may_match(&mut self, summary: &ValueSummary) -> bool {
        if summary.has_only_nulls {
            return self.matches_null;
        }
        summary.may_have_nulls && self.matches_null
            || summary.may_have_nans && self.matches_nan
            || summary.bounds.and_then(|bounds| self.load_bounds(bounds)).is_none()
            || self.conjunct.filter.may_match_range(self.conjunct.index, &mut self.block)
    }

    /// Converts `bounds` to the two rows of `self.block`. Returns `None` if either is malformed or NaN.
    fn load_bounds(&mut self, bounds: [&[u8]; 2]) -> Option<()> {
        let block = &mut self.block;
        block.reset(1);
        block.locations.resize(2, 0);
        for mut bound in bounds {
            if self.plain_type.width.is_none() {
                // A truncated bound need not be UTF-8.
                let cell = (bound.len() <= Cell::MAX_LEN).then(|| block.append_cell(Kind::Text, bound))?;
                block.columns[0].push(cell);
                continue;
            }
            let mut converter = ArrayConverter { text: &mut block.text, charset: None, has_errors: false };
            self.plain_type.read_values(&mut bound, 1, None, &mut converter, &mut block.columns[0]).ok()?;
            let cell = *block.columns[0].last()?;
            if !bound.is_empty() || converter.has_errors || cell.is_span() && block.get_bytes(cell) == b"NaN" {
                return None;
            }
        }
        Some(())
    }
}

/// The statistics of each data page of one column chunk.
struct PageIndex {
    statistics: ColumnIndexMetaData,
    /// The first row of each page, followed by the row count.
    page_starts: Vec<u64>,
}

impl PageIndex {
    /// Returns `None` if `chunk` has no valid index. Fails only on an I/O error.
    fn read(plan: &ScanPlan, chunk: &ColumnChunkMetaData, row_count: u64) -> Result<Option<PageIndex>> {
        let read_range = |offset: Option<i64>, len: Option<i32>| {
            let range = offset.zip(len).map(|(offset, len)| (offset as u64, len as u64));
            let is_valid = |&(offset, len): &(u64, u64)| {
                (1..=MAX_INDEX_BYTES).contains(&len) && offset.saturating_add(len) <= plan.file.size()
            };
            let Some((offset, len)) = range.filter(is_valid) else { return Ok(None) };
            let mut bytes = vec![0; len as usize];
            plan.file.read_at(offset, &mut bytes).map(|()| Some(bytes))
        };
        let Some(statistics) = read_range(chunk.column_index_offset(), chunk.column_index_length())? else {
            return Ok(None);
        };
        let Some(offsets) = read_range(chunk.offset_index_offset(), chunk.offset_index_length())? else {
            return Ok(None);
        };
        let index = call_guarded(&plan.path, || {
            let offsets = decode_offset_index(&offsets)?;
            let page_starts = offsets.page_locations().iter().map(|page| page.first_row_index as u64);
            let statistics = decode_column_index(&statistics, chunk.column_type())?;
            Ok(PageIndex { statistics, page_starts: page_starts.chain([row_count]).collect() })
        });
        Ok(index.ok().filter(PageIndex::is_consistent))
    }

    fn is_consistent(&self) -> bool {
        let page_count = self.page_starts.len() - 1;
        let counts = [self.statistics.null_counts(), self.statistics.nan_counts()];
        self.page_starts[0] == 0
            && self.page_starts.is_sorted()
            && self.statistics.num_pages() == page_count as u64
            && counts.into_iter().flatten().all(|counts| counts.len() == page_count)
    }

    fn get_summary(&self, page: usize) -> ValueSummary<'_> {
        fn get_bounds<T: AsBytes>(index: &PrimitiveColumnIndex<T>, page: usize) -> Option<(&[u8], &[u8])> {
            Some((index.min_value(page)?.as_bytes(), index.max_value(page)?.as_bytes()))
        }
        let bounds = match &self.statistics {
            ColumnIndexMetaData::INT32(index) => get_bounds(index, page),
            ColumnIndexMetaData::INT64(index) => get_bounds(index, page),
            ColumnIndexMetaData::FLOAT(index) => get_bounds(index, page),
            ColumnIndexMetaData::DOUBLE(index) => get_bounds(index, page),
            ColumnIndexMetaData::BYTE_ARRAY(index) | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(index) => {
                index.min_value(page).zip(index.max_value(page))
            }
            _ => None,
        };
        // Some writers flag a page without statistics as a page of nulls, so the null count must confirm the flag.
        let (null_count, row_count) =
            (self.statistics.null_count(page), self.page_starts[page + 1] - self.page_starts[page]);
        ValueSummary {
            bounds: bounds.map(Into::into),
            has_only_nulls: self.statistics.is_null_page(page) && null_count == Some(row_count as i64),
            may_have_nulls: null_count != Some(0),
            may_have_nans: self.statistics.nan_count(page) != Some(0),
        }
    }
}
