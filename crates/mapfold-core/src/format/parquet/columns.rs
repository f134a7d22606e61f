//! Reads the projected columns of one row group, each with the cheapest decoder that supports it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use arrow_array::ArrayRef;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::errors::ParquetError;

use super::cells::ArrayConverter;
use super::flat::{Batch, DecodeBuffers, FlatColumnReader, ReadStatus, row_count_error};
use super::pages::ValidatedRowGroup;
use super::plan::{RowGroup, ScanPlan};
use super::source::call_guarded;
use super::vector::ColumnVector;
use crate::Result;
use crate::block::{Cell, retain_items};
use crate::buffer::Buffer;

/// The batches in which a row group is read.
pub(super) struct BatchGrid {
    /// Ascending row ranges. The length of each but the last is a multiple of `batch_len`.
    pub ranges: Vec<Range<u64>>,
    pub batch_len: usize,
}

impl BatchGrid {
    pub fn iter_batches(&self) -> impl Iterator<Item = Range<u64>> {
        let batch_len = self.batch_len;
        self.ranges.iter().flat_map(move |range| {
            range.clone().step_by(batch_len).map(move |start| start..range.end.min(start + batch_len as u64))
        })
    }
}

enum ColumnReader {
    Unopened,
    Flat(Box<FlatColumnReader>),
    Arrow,
}

/// Reads the leaves of one top-level column as Arrow arrays, for every batch of the grid from its first on.
struct ArrowReader {
    batches: ParquetRecordBatchReader,
    next_batch_index: usize,
    array: Option<ArrayRef>,
}

pub(super) struct RowGroupColumns<'a> {
    plan: &'a ScanPlan,
    pages: ValidatedRowGroup<'a>,
    grid: &'a BatchGrid,
    readers: Vec<ColumnReader>,
    /// By leaf range. Paths into the same map or list share a reader.
    arrow_readers: HashMap<Range<usize>, ArrowReader>,
    buffers: DecodeBuffers,
    /// The length of the text's prefix that holds dictionaries, and that must be retained between batches.
    pub retained_text_len: usize,
    /// True once any cell, including a dictionary entry, has been a conversion error.
    pub has_errors: bool,
}

impl<'a> RowGroupColumns<'a> {
    pub fn new(plan: &'a ScanPlan, group: &'a RowGroup, grid: &'a BatchGrid) -> RowGroupColumns<'a> {
        RowGroupColumns {
            plan,
            pages: plan.open_row_group(group),
            grid,
            readers: plan.columns.iter().map(|_| ColumnReader::Unopened).collect(),
            arrow_readers: HashMap::new(),
            buffers: DecodeBuffers::default(),
            retained_text_len: 0,
            has_errors: false,
        }
    }

    /// Replaces the rows of `vector` with those of `batch`, which is at `batch_index` in the grid. For one `column`,
    /// batches must be ascending and `vector` must be the same.
    pub fn read_column(
        &mut self,
        column: usize,
        batch_index: usize,
        batch: &Batch,
        text: &mut Buffer,
        vector: &mut ColumnVector,
    ) -> Result<()> {
        let (plan, had_dictionary) = (self.plan, !vector.dictionary().is_empty());
        let mut converter = ArrayConverter { text, charset: plan.charset, has_errors: false };
        call_guarded(&plan.path, || Ok(self.decode_batch(column, batch_index, batch, &mut converter, vector)?))
            .map_err(|error| self.pages.source.resolve_error(error))?;
        self.has_errors |= converter.has_errors;
        if !had_dictionary && vector.max_entry_len() > 0 {
            self.retained_text_len = text.len();
        }
        Ok(())
    }

    fn decode_batch(
        &mut self,
        column: usize,
        batch_index: usize,
        batch: &Batch,
        converter: &mut ArrayConverter,
        vector: &mut ColumnVector,
    ) -> Result<(), ParquetError> {
        let (reader, batch_len) = (&mut self.readers[column], (batch.rows.end - batch.rows.start) as usize);
        vector.clear();
        let Some(column) = &self.plan.columns[column] else {
            vector.materialize_cells().resize(batch.selection.map_or(batch_len, <[u32]>::len), Cell::NULL);
            return Ok(());
        };
        let leaf_range = &column.path.leaf_range;
        if let (ColumnReader::Unopened, Some(plain_type)) = (&reader, &column.plain_type) {
            let (group, pages) = (self.pages.group_metadata, self.pages.open_pages(leaf_range.start)?);
            let max_level = group.column(leaf_range.start).column_descr().max_def_level();
            let flat_reader = FlatColumnReader::new(pages, plain_type.clone(), max_level, group.num_rows() as u64);
            *reader = ColumnReader::Flat(Box::new(flat_reader));
        }
        if let ColumnReader::Flat(flat_reader) = reader
            && flat_reader.read_batch(batch, converter, &mut self.buffers, vector)? == ReadStatus::Complete
        {
            return Ok(());
        }
        *reader = ColumnReader::Arrow;
        vector.clear();
        let arrow_reader = match self.arrow_readers.entry(leaf_range.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let batches = open_arrow_reader(&self.pages, leaf_range.clone(), self.grid, batch.rows.start)?;
                entry.insert(ArrowReader { batches, next_batch_index: batch_index, array: None })
            }
        };
        while arrow_reader.next_batch_index <= batch_index {
            arrow_reader.array = None;
            arrow_reader.array = arrow_reader.batches.next().transpose()?.map(|batch| batch.column(0).clone());
            arrow_reader.next_batch_index += 1;
        }
        let array = arrow_reader.array.as_ref().filter(|array| array.len() == batch_len).ok_or_else(row_count_error)?;
        if batch.rows.end == self.pages.group_metadata.num_rows() as u64 && arrow_reader.batches.next().is_some() {
            return Err(row_count_error());
        }
        let cells = vector.materialize_cells();
        column.path.extract_cells(array, converter, cells);
        if let Some(selection) = batch.selection {
            retain_items(cells, selection);
        }
        Ok(())
    }
}

/// Opens a reader for the batches of `grid` that begin at or after `first_row`.
fn open_arrow_reader(
    pages: &ValidatedRowGroup,
    leaf_range: Range<usize>,
    grid: &BatchGrid,
    first_row: u64,
) -> Result<ParquetRecordBatchReader, ParquetError> {
    let (schema, row_count) = (pages.group_metadata.schema_descr(), pages.group_metadata.num_rows() as usize);
    let levels = parquet_to_arrow_field_levels(schema, ProjectionMask::leaves(schema, leaf_range), None)?;
    let ranges = grid.ranges.iter().filter(|range| range.end > first_row);
    let ranges = ranges.map(|range| range.start.max(first_row) as usize..range.end as usize);
    let selection = Some(RowSelection::from_consecutive_ranges(ranges, row_count));
    let selection = selection.filter(|selection| selection.row_count() < row_count);
    ParquetRecordBatchReader::try_new_with_row_groups(&levels, pages, grid.batch_len, selection)
}
