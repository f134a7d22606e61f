//! The decoded values of one column for one batch of rows.

use std::ops::Range;

use crate::block::{Cell, CellSummary, gather_items, retain_items};

/// The rows are `cells` followed by `indexes`. Dictionary indexes are resolved as late as possible, so that a filter
/// can be evaluated once per dictionary entry.
#[derive(Default)]
pub(super) struct ColumnVector {
    cells: Vec<Cell>,
    /// Indexes into `dictionary`.
    pub indexes: Vec<u32>,
    /// The column chunk's dictionary, followed by a null. Empty until it is loaded.
    dictionary: Vec<Cell>,
    /// The length in bytes of the longest dictionary entry.
    max_entry_len: usize,
}

impl ColumnVector {
    pub fn set_dictionary(&mut self, mut entries: Vec<Cell>) {
        self.max_entry_len = if CellSummary::compute(&entries).has_only_inline() {
            0
        } else {
            entries.iter().copied().map(Cell::span_len).max().unwrap_or(0)
        };
        entries.push(Cell::NULL);
        self.dictionary = entries;
    }

    pub fn dictionary(&self) -> &[Cell] {
        &self.dictionary
    }

    pub fn max_entry_len(&self) -> usize {
        self.max_entry_len
    }

    /// Sets the entry length of the dictionary from which the cells were resolved elsewhere.
    pub fn set_max_entry_len(&mut self, max_entry_len: usize) {
        self.max_entry_len = max_entry_len;
    }

    /// Returns true if every row is in `indexes`.
    pub fn is_dictionary_encoded(&self) -> bool {
        self.cells.is_empty()
    }

    /// Removes all rows, but not the dictionary.
    pub fn clear(&mut self) {
        self.cells.clear();
        self.indexes.clear();
    }

    /// Resolves the dictionary indexes, and returns a cell for each row.
    pub fn materialize_cells(&mut self) -> &mut Vec<Cell> {
        gather_items(&self.dictionary, &self.indexes, &mut self.cells);
        self.indexes.clear();
        &mut self.cells
    }

    /// Retains the rows at the ascending indexes `rows`.
    pub fn retain_rows(&mut self, rows: &[u32]) {
        if self.is_dictionary_encoded() {
            retain_items(&mut self.indexes, rows);
        } else {
            retain_items(self.materialize_cells(), rows);
        }
    }

    /// Appends the cells of `rows` to `out`. They can be read only once.
    pub fn copy_cells(&mut self, rows: Range<usize>, out: &mut Vec<Cell>) {
        if self.is_dictionary_encoded() {
            gather_items(&self.dictionary, &self.indexes[rows], out);
        } else {
            match self.materialize_cells() {
                cells if out.is_empty() && rows.len() == cells.len() => std::mem::swap(cells, out),
                cells => out.extend_from_slice(&cells[rows]),
            }
        }
    }

    /// Adds the text length of each row to the corresponding item of `row_sizes`.
    pub fn add_text_lengths(&mut self, row_sizes: &mut [usize]) {
        row_sizes.iter_mut().zip(self.materialize_cells()).for_each(|(size, cell)| *size += cell.span_len());
    }
}
