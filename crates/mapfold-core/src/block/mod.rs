//! A columnar batch of a few thousand rows. Operators process one column of one block at a time.

mod cell;
pub mod packed;
mod selection;
mod summary;

pub use cell::{Cell, FormatBuffer, Kind};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fearless_simd::{Level, dispatch};
pub(crate) use selection::{find_indexes, gather_items, retain_items, select_indexes};
pub use summary::{CellSummary, are_all};

use crate::Result;
use crate::buffer::Buffer;

#[derive(Clone, Debug, Default)]
pub struct Block {
    /// The bytes that span cells point into: the input bytes, followed by any computed text.
    pub text: Buffer,
    /// Every column has one cell per row.
    pub columns: Vec<Vec<Cell>>,
    /// The source location of each row. The reader sets the 1-based line or record number; the engine adds the file.
    pub locations: Vec<u64>,
    /// Row `r` has position `position + r`. Positions increase in input order and are unique within a stage.
    pub position: u64,
    /// The position of each row if the positions are not consecutive, which is so only for rows that a group table
    /// spilled. Otherwise empty.
    pub positions: Vec<u64>,
    pub stable_text: StableText,
    /// The raw text of each row if rejected rows are written to a file; otherwise empty.
    pub raw_rows: Vec<Cell>,
    /// Rows that were rejected but not yet dropped. They still have a cell in each column.
    pub rejected: Vec<Rejection>,
    /// The rows that the reader omitted from this block.
    pub skipped_rows: SkippedRows,
}

/// A prefix of a block's text that holds the same bytes in all blocks with this `id`, such as the dictionaries of a
/// Parquet row group. Equal spans of it are therefore equal values.
#[derive(Clone, Copy, Debug, Default)]
pub struct StableText {
    pub id: u64,
    pub len: usize,
}

impl StableText {
    /// Returns a prefix of `len` bytes with a new id.
    pub fn create(len: usize) -> StableText {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        StableText { id: NEXT_ID.fetch_add(1, Relaxed), len }
    }
}

/// The numbers of rows of delimited text that hold no data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SkippedRows {
    /// Rows that consist of delimiters, such as `,,`.
    pub empty_count: u64,
    pub repeated_header_count: u64,
}

impl SkippedRows {
    pub const EMPTY_COUNTER: &str = "empty rows skipped";
    pub const REPEATED_HEADER_COUNTER: &str = "repeated headers skipped";

    /// Returns the non-zero counts with the names of their job counters.
    pub fn iter_counters(self) -> impl Iterator<Item = (String, i64)> {
        let counters =
            [(Self::EMPTY_COUNTER, self.empty_count), (Self::REPEATED_HEADER_COUNTER, self.repeated_header_count)];
        counters.into_iter().filter(|&(_, count)| count > 0).map(|(name, count)| (name.to_owned(), count as i64))
    }
}

/// A rejected row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub row: usize,
    /// The error message without the row's location, such as `column 3 holds "n/a", not a number`.
    pub reason: String,
}

impl Block {
    /// Returns a column that holds the location of each row.
    pub fn store_locations(&mut self) -> Vec<Cell> {
        let start = self.text.len();
        self.text.append(bytemuck::cast_slice(&self.locations));
        (0..self.row_count()).map(|row| Cell::span(Kind::Encoded, start + 8 * row, 8)).collect()
    }

    /// Appends empty columns until there are at least `width`.
    pub fn ensure_width(&mut self, width: usize) {
        self.columns.resize_with(width.max(self.columns.len()), Vec::new);
    }

    #[inline(always)]
    pub fn row_count(&self) -> usize {
        self.locations.len()
    }

    #[inline(always)]
    pub fn get_position(&self, row: usize) -> u64 {
        self.positions.get(row).copied().unwrap_or(self.position + row as u64)
    }

    /// Clears the block and resizes it to `column_count` columns, retaining its allocations.
    pub fn reset(&mut self, column_count: usize) {
        self.text.clear();
        self.stable_text = StableText::default();
        self.clear_rows(column_count);
    }

    /// Like [`Block::reset`], but retains `text`.
    pub fn clear_rows(&mut self, column_count: usize) {
        self.columns.resize_with(column_count, Vec::new);
        self.columns.iter_mut().for_each(Vec::clear);
        self.locations.clear();
        self.positions.clear();
        self.raw_rows.clear();
        self.rejected.clear();
        self.skipped_rows = SkippedRows::default();
    }

    /// Returns true if a reader that appends rows one at a time should emit the block.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.text.len() >= 256 << 10 || self.row_count() >= 4096 || self.row_count() * self.columns.len() >= 64 << 10
    }

    /// Returns the bytes of `cell`, which must be a span.
    #[inline(always)]
    pub fn get_bytes(&self, cell: Cell) -> &[u8] {
        &self.text.padded()[cell.range()]
    }

    /// Appends `bytes` to `text` and returns a span cell for the copy.
    #[inline(always)]
    pub fn append_cell(&mut self, kind: Kind, bytes: &[u8]) -> Cell {
        let start = self.text.len();
        self.text.append(bytes);
        Cell::span(kind, start, bytes.len())
    }

    /// Returns a span cell for the bytes that `write` appends to `text`.
    #[inline(always)]
    pub fn append_cell_with(&mut self, kind: Kind, write: impl FnOnce(&mut Buffer)) -> Cell {
        let start = self.text.len();
        write(&mut self.text);
        Cell::span(kind, start, self.text.len() - start)
    }

    /// Returns `cell` if it is a span; otherwise formats it into `text` and returns the new span.
    #[inline(always)]
    pub fn materialize_span(&mut self, cell: Cell) -> Cell {
        if cell.is_span() {
            return cell;
        }
        let kind = match cell.kind() {
            Kind::Decimal => Kind::Number,
            Kind::Double => Kind::Float,
            Kind::Date | Kind::Timestamp => Kind::Time,
            _ => Kind::Text,
        };
        self.append_cell(kind, cell.format_inline(&mut [0; 40]))
    }

    /// Converts the empty text in the first `column_count` columns to null.
    pub fn convert_empty_to_null(&mut self, column_count: usize) {
        for cells in &mut self.columns[..column_count] {
            dispatch!(Level::new(), _simd => cells.iter_mut().for_each(|cell| *cell = cell.null_if_empty()));
        }
    }

    /// Marks `row` as rejected. If a row is rejected more than once, the first `reason` is reported.
    #[cold]
    pub fn reject_row(&mut self, row: usize, reason: String) {
        self.rejected.push(Rejection { row, reason });
    }

    /// Passes the rows to `on_slice` in blocks of at most `max_row_count`, until it returns false. The block must have no
    /// rejected rows.
    pub fn for_each_slice(
        &mut self,
        max_row_count: usize,
        mut on_slice: impl FnMut(&mut Block) -> Result<bool>,
    ) -> Result<()> {
        fn copy_range<T: Copy>(items: &[T], rows: &Range<usize>) -> Vec<T> {
            items.get(rows.clone()).unwrap_or_default().to_vec()
        }
        if self.row_count() <= max_row_count {
            return on_slice(self).map(drop);
        }
        for start in (0..self.row_count()).step_by(max_row_count) {
            let (rows, text_len) = (start..self.row_count().min(start + max_row_count), self.text.len());
            let mut slice = Block {
                text: std::mem::take(&mut self.text),
                columns: self.columns.iter().map(|cells| copy_range(cells, &rows)).collect(),
                locations: copy_range(&self.locations, &rows),
                position: self.position + start as u64,
                positions: copy_range(&self.positions, &rows),
                stable_text: self.stable_text,
                raw_rows: copy_range(&self.raw_rows, &rows),
                ..Block::default()
            };
            let should_continue = on_slice(&mut slice);
            self.text = slice.text;
            self.text.truncate(text_len);
            if !should_continue? {
                break;
            }
        }
        Ok(())
    }

    /// Retains only the rows at the indices `rows`, which must be ascending.
    pub fn retain_rows(&mut self, rows: &[u32]) {
        fn compact_items<T: Copy>(items: &mut Vec<T>, rows: &[u32]) {
            if !items.is_empty() {
                retain_items(items, rows);
            }
        }
        if rows.len() < self.row_count() {
            self.columns.iter_mut().for_each(|column| compact_items(column, rows));
            compact_items(&mut self.raw_rows, rows);
            compact_items(&mut self.locations, rows);
        }
    }
}
