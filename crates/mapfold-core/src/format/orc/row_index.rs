//! Skips the row groups of a stripe whose statistics exclude a pushed-down conjunct.
//!
//! A row index is optional, so one that does not match its stripe is ignored.

use std::ops::Range;

use super::proto::{ColumnStatistics, RowIndex, RowIndexEntry, StreamKind, TypeKind};
use super::schema::ColumnType;
use super::stripe::StripeSource;
use super::tail::FileMetadata;
use crate::Result;
use crate::block::{Block, Cell, Kind};
use crate::format::PushedConjunct;

/// The bounds of timestamps are widened by a day, since writers differ in the zone and the rounding of their statistics.
const TIMESTAMP_MARGIN_MILLIS: i64 = 86_400_000;
/// The first day of 1600. Earlier bounds may be in the Julian calendar.
const MIN_BOUND_DAY: i64 = -135_140;

/// The row groups of one stripe.
pub struct RowGroups<'a> {
    pub source: &'a StripeSource<'a>,
    pub metadata: &'a FileMetadata,
    pub row_count: u64,
}

impl RowGroups<'_> {
    /// Returns an entry for each row group, or `None` if the column with this `id` has no such index.
    pub fn read_index(&self, id: usize) -> Result<Option<Vec<RowIndexEntry>>> {
        let (range, stride) =
            (self.source.layout.find_stream(id, StreamKind::RowIndex), self.metadata.row_index_stride);
        if range.is_empty() || stride == 0 {
            return Ok(None);
        }
        let RowIndex { entries } = self.source.file.parse_footer(self.source.file.read_range(range)?)?;
        Ok((entries.len() as u64 == self.row_count.div_ceil(stride)).then_some(entries))
    }

    /// Returns the ranges of the stripe's rows in which each conjunct may be true of its column. Each begins a row group.
    pub fn select_rows(&self, conjuncts: &[(PushedConjunct, &ColumnType)]) -> Result<Vec<Range<u64>>> {
        let (mut is_selected, mut block) = (Vec::new(), Block::default());
        for (conjunct, column_type) in conjuncts {
            let Some(entries) = self.read_index(column_type.id)? else { continue };
            let matches_null = conjunct.matches_value(Cell::NULL, &mut block);
            is_selected.resize(entries.len(), true);
            for (is_selected, entry) in is_selected.iter_mut().zip(entries).filter(|(is_selected, _)| **is_selected) {
                let Some(statistics) = entry.statistics else { continue };
                block.reset(1);
                if (!matches_null || statistics.has_null == Some(false))
                    && let Some(bounds) = self.load_bounds(&statistics, column_type, &mut block)
                {
                    (block.columns[0], block.locations) = (bounds.into(), vec![0; 2]);
                    *is_selected = conjunct.filter.may_match_range(conjunct.index, &mut block);
                }
            }
        }
        if is_selected.is_empty() {
            return Ok(std::iter::once(0..self.row_count).collect());
        }
        let (mut ranges, mut start) = (Vec::new(), 0);
        for run in is_selected.chunk_by(PartialEq::eq) {
            let end = self.row_count.min(start + run.len() as u64 * self.metadata.row_index_stride);
            ranges.extend(run[0].then_some(start..end));
            start = end;
        }
        Ok(ranges)
    }

    /// Returns the inclusive bounds of the non-null values, as cells of `block`, if `statistics` have reliable ones.
    fn load_bounds(
        &self,
        statistics: &ColumnStatistics,
        column_type: &ColumnType,
        block: &mut Block,
    ) -> Option<[Cell; 2]> {
        let [minimum, maximum] = match column_type.kind {
            TypeKind::Byte | TypeKind::Short | TypeKind::Int | TypeKind::Long
                if column_type.logical_type.is_integer() =>
            {
                let range = statistics.integers?;
                [range.minimum?, range.maximum?].map(|integer| Cell::decimal(integer, 0))
            }
            TypeKind::Date => {
                let range = statistics.dates?;
                [range.minimum.filter(|&days| days >= MIN_BOUND_DAY)?, range.maximum?].map(Cell::date)
            }
            TypeKind::Timestamp | TypeKind::TimestampInstant => {
                let range = statistics.timestamps?;
                let minimum = range.utc_minimum.filter(|&millis| millis / TIMESTAMP_MARGIN_MILLIS >= MIN_BOUND_DAY)?;
                [minimum - TIMESTAMP_MARGIN_MILLIS, range.utc_maximum?.saturating_add(TIMESTAMP_MARGIN_MILLIS)].map(
                    |millis| Cell::timestamp(millis.checked_mul(1000)?, column_type.kind == TypeKind::TimestampInstant),
                )
            }
            TypeKind::String | TypeKind::Varchar if self.metadata.has_ordered_strings => {
                let range = statistics.strings.as_ref()?;
                // A bound that was not UTF-8 has replacement characters, which have another order. The C++ writer
                // stops comparing at a NUL.
                [range.minimum.as_ref()?, range.maximum.as_ref()?].map(|bytes| {
                    let bound = str::from_utf8(bytes)
                        .ok()
                        .filter(|text| !text.contains([char::REPLACEMENT_CHARACTER, '\0']))?;
                    Some(block.append_cell(Kind::Text, bound.as_bytes()))
                })
            }
            _ => return None,
        };
        Some([minimum?, maximum?])
    }
}
