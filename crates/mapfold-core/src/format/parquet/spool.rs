//! Keeps a scan within its memory budget when the pages and dictionaries of all its columns do not fit at once.
//!
//! The largest columns are then decoded one at a time into a spill file, and read back a batch at a time.

use std::collections::HashMap;

use parquet::file::metadata::ColumnChunkMetaData;

use super::columns::{BatchGrid, RowGroupColumns};
use super::flat::Batch;
use super::pages::estimate_page_count;
use super::plan::{RowGroup, ScanPlan};
use super::vector::ColumnVector;
use crate::block::{Cell, retain_items};
use crate::buffer::Buffer;
use crate::storage::{ReadAt, SPILL_IO_SIZE, SpillFile};
use crate::{Result, fail};

/// A longer dictionary entry is stored once per batch, not once per row.
const MAX_REPEATED_LEN: usize = 256;
const WORD_SIZE: usize = size_of::<u64>();

/// The decoded batches of some columns. A record is a batch's cells, its text, and the size of the next record.
#[derive(Default)]
pub(super) struct ColumnSpool {
    file: SpillFile,
    /// By projected column.
    cursors: HashMap<usize, Cursor>,
    /// True if any cell is a conversion error.
    pub has_errors: bool,
}

/// The position of a column's next record.
struct Cursor {
    batch_index: usize,
    offset: u64,
    size: u64,
    max_entry_len: usize,
}

/// Estimates the bytes that a reader of `chunk` holds: one data page, and the dictionary's text and cells.
fn estimate_resident_bytes(chunk: &ColumnChunkMetaData) -> f64 {
    let (size, compressed_size) = (chunk.uncompressed_size() as f64, chunk.compressed_size() as f64);
    let dictionary_offset = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
    let compressed_dictionary_size =
        dictionary_offset.map_or(0, |offset| chunk.data_page_offset().saturating_sub(offset).max(0));
    let dictionary_size = size.min(compressed_dictionary_size as f64 * size / compressed_size.max(1.0));
    (size - dictionary_size) / estimate_page_count(chunk) as f64 + 2.0 * dictionary_size
}

impl ColumnSpool {
    /// Spools the batches of `grid` for the columns that exceed the budget, which is usually none.
    pub fn build(plan: &ScanPlan, group: &RowGroup, grid: &BatchGrid) -> Result<ColumnSpool> {
        let (mut spool, memory) = (ColumnSpool::default(), &plan.projection.memory);
        let chunks = group.metadata.columns();
        let estimate_column_bytes = |column: usize| {
            let chunks = chunks.get(plan.columns[column].as_ref()?.path.leaf_range.clone())?;
            Some((chunks.iter().map(estimate_resident_bytes).sum::<f64>() as usize, column))
        };
        let mut sizes: Vec<_> = (0..plan.columns.len()).filter_map(estimate_column_bytes).collect();
        sizes.sort_unstable();
        let mut resident_bytes = 0usize;
        for (size, column) in sizes.into_iter().filter(|_| !grid.ranges.is_empty()) {
            resident_bytes = resident_bytes.saturating_add(size);
            if !plan.pool.try_reserve(resident_bytes.saturating_mul(memory.thread_count)) {
                // The permit also covers the compressed page. No block is emitted under it, so waiting cannot deadlock.
                let _permit = memory.acquire_bytes(size.saturating_add(size / 2));
                spool.append_column(plan, group, grid, column)?;
            }
        }
        Ok(spool)
    }

    fn append_column(&mut self, plan: &ScanPlan, group: &RowGroup, grid: &BatchGrid, column: usize) -> Result<()> {
        let mut columns = RowGroupColumns::new(plan, group, grid);
        let (mut text, mut vector, mut pending) = (Buffer::default(), ColumnVector::default(), Buffer::default());
        let (mut record_text, mut starts) = (Buffer::default(), HashMap::new());
        let offset = self.file.size();
        for (batch_index, rows) in grid.iter_batches().enumerate() {
            text.truncate(columns.retained_text_len);
            columns.read_column(column, batch_index, &Batch { rows, selection: None }, &mut text, &mut vector)?;
            let cells = vector.materialize_cells();
            record_text.clear();
            starts.clear();
            for cell in cells.iter_mut().filter(|cell| cell.is_span() && **cell != Cell::NULL) {
                let mut start = record_text.len();
                if cell.len() > MAX_REPEATED_LEN {
                    start = *starts.entry(cell.to_bits()).or_insert(start);
                }
                if start == record_text.len() {
                    record_text.append_padded(&text.padded()[cell.start()..], cell.len());
                }
                *cell = cell.with_start(start);
            }
            pending.append(&(cells.len() * WORD_SIZE + record_text.len()).to_le_bytes());
            cells.iter().for_each(|cell| pending.append(&cell.to_bits().to_le_bytes()));
            pending.append(&record_text);
            if pending.len() >= SPILL_IO_SIZE {
                self.file.append(&pending)?;
                pending.clear();
            }
        }
        pending.append(&[0; WORD_SIZE]);
        self.file.append(&pending)?;
        self.has_errors |= columns.has_errors;
        // The cursor begins at an empty record, which only holds the size of the first batch.
        self.cursors.insert(column, Cursor { batch_index: 0, offset, size: 0, max_entry_len: vector.max_entry_len() });
        Ok(())
    }

    /// Like [`RowGroupColumns::read_column`]. Returns false if `column` is not spooled.
    pub fn read_column(
        &mut self,
        column: usize,
        batch_index: usize,
        batch: &Batch,
        text: &mut Buffer,
        vector: &mut ColumnVector,
    ) -> Result<bool> {
        let Some(cursor) = self.cursors.get_mut(&column) else { return Ok(false) };
        while cursor.size == 0 || cursor.batch_index < batch_index {
            let mut next_size = [0; WORD_SIZE];
            self.file.read_at(cursor.offset + cursor.size, &mut next_size)?;
            cursor.batch_index += usize::from(cursor.size > 0);
            cursor.advance(u64::from_le_bytes(next_size));
        }
        let (record_start, size) = (text.len(), cursor.size as usize);
        if record_start + size > i32::MAX as usize {
            fail!("a batch of Parquet rows has more than 2 GiB of text; select fewer columns with -s");
        }
        self.file.read_at(cursor.offset, &mut text.reserve_spare(size + WORD_SIZE)[..size + WORD_SIZE])?;
        text.advance(size + WORD_SIZE);
        cursor.batch_index += 1;
        cursor.advance(text.load_u64(record_start + size));
        let text_start = record_start + (batch.rows.end - batch.rows.start) as usize * WORD_SIZE;
        vector.clear();
        vector.set_max_entry_len(cursor.max_entry_len);
        let cells = vector.materialize_cells();
        let stored_cells =
            text[record_start..text_start].as_chunks().0.iter().map(|&word| Cell::from_bits(u64::from_le_bytes(word)));
        let rebase = |cell: Cell| {
            if cell.is_span() && cell != Cell::NULL { cell.with_start(text_start + cell.start()) } else { cell }
        };
        cells.extend(stored_cells.map(rebase));
        if let Some(selection) = batch.selection {
            retain_items(cells, selection);
        }
        Ok(true)
    }
}

impl Cursor {
    fn advance(&mut self, next_size: u64) {
        self.offset += self.size + WORD_SIZE as u64;
        self.size = next_size;
    }
}
