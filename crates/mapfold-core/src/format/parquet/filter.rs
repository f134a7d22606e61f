//! Evaluates a pushed-down conjunct on the decoded columns of a batch.

use super::batch_size::{MAX_BLOCK_ROWS, MAX_BLOCK_VALUE_BYTES};
use super::vector::ColumnVector;
use crate::block::{Block, Cell, Kind, select_indexes};
use crate::buffer::Buffer;
use crate::format::PushedConjunct;

/// The number of batches for which a conjunct is not evaluated after it has kept more than 7/8 of a batch. The job
/// applies the filter again, so such a conjunct costs more than it saves.
const SUSPENSION_BATCHES: usize = 16;
/// The number of dictionary entries that are evaluated at a time.
const DICTIONARY_STEP: usize = 4096;

/// The state of one conjunct in one morsel.
pub(super) struct ConjunctEvaluator<'a> {
    pub conjunct: &'a PushedConjunct,
    /// The index of the first batch for which the conjunct is evaluated again.
    pub resume_batch_index: usize,
    /// A larger dictionary has too few rows per entry to be worth evaluating.
    max_dictionary_len: usize,
    /// Whether each dictionary entry is kept. Empty until it is computed.
    dictionary_matches: Vec<bool>,
    block: Block,
}

impl<'a> ConjunctEvaluator<'a> {
    /// `row_count` is the number of rows in the morsel.
    pub fn new(conjunct: &'a PushedConjunct, row_count: u64) -> ConjunctEvaluator<'a> {
        ConjunctEvaluator {
            conjunct,
            resume_batch_index: 0,
            max_dictionary_len: (row_count / 2) as usize,
            dictionary_matches: Vec::new(),
            block: Block::default(),
        }
    }

    /// Replaces `rows` with the indexes of the rows of `vectors` that are kept. `has_errors` must be true if any cell
    /// may be a conversion error.
    pub fn select_rows(
        &mut self,
        vectors: &mut [ColumnVector],
        text: &mut Buffer,
        has_errors: bool,
        rows: &mut Vec<u32>,
    ) {
        let (columns, vector) = (&self.conjunct.columns, &vectors[self.conjunct.columns[0]]);
        if columns.len() > 1 || !vector.is_dictionary_encoded() || vector.dictionary().len() > self.max_dictionary_len {
            return self.evaluate_rows(vectors, text, has_errors, rows);
        }
        if self.dictionary_matches.is_empty() {
            self.dictionary_matches = vec![false; vector.dictionary().len()];
            for (step, entries) in vector.dictionary().chunks(DICTIONARY_STEP).enumerate() {
                self.block.clear_rows(1);
                self.block.columns[0].extend_from_slice(entries);
                self.evaluate_block(text, has_errors, rows);
                rows.iter().for_each(|&row| self.dictionary_matches[step * DICTIONARY_STEP + row as usize] = true);
            }
        }
        let matches = self.dictionary_matches.as_slice();
        select_indexes(&vector.indexes, rows, |index| matches[index as usize]);
    }

    /// Like [`ConjunctEvaluator::select_rows`], for each row. An expression may copy each use of a dictionary entry, so
    /// the rows are evaluated in steps of the size of a block.
    fn evaluate_rows(
        &mut self,
        vectors: &mut [ColumnVector],
        text: &mut Buffer,
        has_errors: bool,
        rows: &mut Vec<u32>,
    ) {
        let columns = &self.conjunct.columns;
        let max_row_bytes: usize = columns.iter().map(|&column| vectors[column].max_entry_len()).sum();
        let step_len = (MAX_BLOCK_VALUE_BYTES / max_row_bytes.max(1)).clamp(1, MAX_BLOCK_ROWS);
        let (row_count, mut step_rows) = (vectors[columns[0]].materialize_cells().len(), Vec::new());
        rows.clear();
        for start in (0..row_count).step_by(step_len) {
            self.block.clear_rows(columns.len());
            for (cells, &column) in self.block.columns.iter_mut().zip(columns) {
                cells.extend_from_slice(&vectors[column].materialize_cells()[start..row_count.min(start + step_len)]);
            }
            self.evaluate_block(text, has_errors, &mut step_rows);
            rows.extend(step_rows.iter().map(|row| start as u32 + row));
        }
    }

    /// Records that the conjunct kept `kept_count` of `row_count` rows of the batch at `batch_index`.
    pub fn record_selectivity(&mut self, batch_index: usize, kept_count: usize, row_count: usize) {
        if 8 * kept_count > 7 * row_count {
            self.resume_batch_index = batch_index + 1 + SUSPENSION_BATCHES;
        }
    }

    /// Evaluates the conjunct on the columns of `self.block`. A row with a conversion error is kept, to be rejected.
    fn evaluate_block(&mut self, text: &mut Buffer, has_errors: bool, rows: &mut Vec<u32>) {
        let (block, text_len, mut invalid_rows) = (&mut self.block, text.len(), Vec::new());
        block.locations.resize(block.columns[0].len(), 0);
        for cells in block.columns.iter_mut().filter(|_| has_errors) {
            for (row, cell) in (0..).zip(cells).filter(|(_, cell)| cell.is_kind(Kind::Unwritable)) {
                *cell = Cell::NULL;
                invalid_rows.push(row);
            }
        }
        std::mem::swap(&mut block.text, text);
        self.conjunct.filter.select_rows(self.conjunct.index, block, rows);
        std::mem::swap(&mut block.text, text);
        text.truncate(text_len);
        if !invalid_rows.is_empty() {
            rows.append(&mut invalid_rows);
            rows.sort_unstable();
            rows.dedup();
        }
    }
}
