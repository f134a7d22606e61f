//! Reads a range of a row group's rows into blocks.
//!
//! For each batch, the columns of each pushed-down conjunct are decoded first, and every later column only for the rows
//! that remain. Batches and the rows that are omitted depend only on the file and the query.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::batch_size::{MAX_BLOCK_ROWS, MAX_BLOCK_VALUE_BYTES};
use super::cells::reject_invalid_rows;
use super::columns::{BatchGrid, RowGroupColumns};
use super::filter::ConjunctEvaluator;
use super::flat::Batch;
use super::plan::{RowGroup, ScanPlan};
use super::spool::ColumnSpool;
use super::vector::ColumnVector;
use super::widen::widen_cells;
use crate::Result;
use crate::block::{Block, Cell, StableText, retain_items};
use crate::buffer::Buffer;

pub(super) struct RowGroupScan<'a> {
    plan: &'a ScanPlan,
    /// The number of rows in the file before the row group.
    rows_before: u64,
    grid: &'a BatchGrid,
    columns: RowGroupColumns<'a>,
    spool: ColumnSpool,
    evaluators: Vec<ConjunctEvaluator<'a>>,
    /// One per projected column.
    vectors: Vec<ColumnVector>,
    /// Whether each vector holds the current batch.
    is_decoded: Vec<bool>,
    /// The indexes of the current batch's remaining rows. Valid only if a row has been removed.
    selection: Vec<u32>,
    kept_rows: Vec<u32>,
}

impl<'a> RowGroupScan<'a> {
    pub fn new(plan: &'a ScanPlan, group: &'a RowGroup, grid: &'a BatchGrid) -> Result<RowGroupScan<'a>> {
        let row_count = grid.ranges.iter().map(|range| range.end - range.start).sum();
        let (spool, mut columns) = (ColumnSpool::build(plan, group, grid)?, RowGroupColumns::new(plan, group, grid));
        columns.has_errors = spool.has_errors;
        Ok(RowGroupScan {
            plan,
            rows_before: group.rows_before,
            grid,
            columns,
            spool,
            evaluators: plan.conjuncts.iter().map(|conjunct| ConjunctEvaluator::new(conjunct, row_count)).collect(),
            vectors: plan.columns.iter().map(|_| ColumnVector::default()).collect(),
            is_decoded: vec![false; plan.columns.len()],
            selection: Vec::new(),
            kept_rows: Vec::new(),
        })
    }

    pub fn read_blocks(mut self, block: &mut Block, on_block: &mut dyn FnMut(&mut Block) -> Result<()>) -> Result<()> {
        let stable_text_id = StableText::create(0).id;
        for (batch_index, rows) in self.grid.iter_batches().enumerate() {
            block.text.truncate(self.columns.retained_text_len);
            let row_count = self.decode_batch(batch_index, rows.clone(), &mut block.text)?;
            let (text_len, first_location) = (block.text.len(), self.rows_before + rows.start + 1);
            for block_rows in self.split_batch(row_count) {
                block.text.truncate(text_len);
                // Overwriting the previous locations is faster than appending new ones.
                let locations = std::mem::take(&mut block.locations);
                block.clear_rows(self.plan.projection.column_count());
                block.locations = locations;
                block.locations.resize(block_rows.len(), 0);
                dispatch!(Level::new(), _simd => if row_count as u64 == rows.end - rows.start {
                    let first_location = first_location + block_rows.start as u64;
                    (0..).zip(&mut block.locations).for_each(|(row, location)| *location = first_location + row);
                } else {
                    let targets = block.locations.iter_mut().zip(&self.selection[block_rows.clone()]);
                    targets.for_each(|(location, &row)| *location = first_location + u64::from(row));
                });
                self.fill_columns(block_rows, block);
                block.stable_text = StableText { id: stable_text_id, len: self.columns.retained_text_len };
                let result = on_block(block);
                block.stable_text = StableText::default();
                result?;
            }
        }
        Ok(())
    }

    /// Decodes the rows that the conjuncts keep into the vectors, and returns their count.
    fn decode_batch(&mut self, batch_index: usize, rows: Range<u64>, text: &mut Buffer) -> Result<usize> {
        let batch_len = (rows.end - rows.start) as usize;
        let mut row_count = batch_len;
        self.is_decoded.fill(false);
        for evaluator in self.evaluators.iter_mut().filter(|evaluator| evaluator.resume_batch_index <= batch_index) {
            let batch = Batch { rows: rows.clone(), selection: (row_count < batch_len).then_some(&self.selection) };
            for &column in &evaluator.conjunct.columns {
                if !std::mem::replace(&mut self.is_decoded[column], true)
                    && !self.spool.read_column(column, batch_index, &batch, text, &mut self.vectors[column])?
                {
                    self.columns.read_column(column, batch_index, &batch, text, &mut self.vectors[column])?;
                }
            }
            evaluator.select_rows(&mut self.vectors, text, self.columns.has_errors, &mut self.kept_rows);
            evaluator.record_selectivity(batch_index, self.kept_rows.len(), row_count);
            match self.kept_rows.len() {
                0 => return Ok(0),
                kept_count if kept_count == row_count => continue,
                _ if row_count == batch_len => self.selection.clone_from(&self.kept_rows),
                _ => retain_items(&mut self.selection, &self.kept_rows),
            }
            row_count = self.kept_rows.len();
            for (vector, _) in self.vectors.iter_mut().zip(&self.is_decoded).filter(|(_, is_decoded)| **is_decoded) {
                vector.retain_rows(&self.kept_rows);
            }
        }
        let batch = Batch { rows, selection: (row_count < batch_len).then_some(&self.selection) };
        for (column, vector) in self.vectors.iter_mut().enumerate().filter(|(column, _)| !self.is_decoded[*column]) {
            if !self.spool.read_column(column, batch_index, &batch, text, vector)? {
                self.columns.read_column(column, batch_index, &batch, text, vector)?;
            }
        }
        Ok(row_count)
    }

    /// Divides the `row_count` decoded rows into blocks. The batch length is estimated from the sizes of pages, which do
    /// not show how often a long dictionary entry repeats.
    fn split_batch(&mut self, row_count: usize) -> Vec<Range<usize>> {
        let (mut blocks, mut start) = (Vec::new(), 0);
        if row_count * self.vectors.iter().map(ColumnVector::max_entry_len).sum::<usize>() > 2 * MAX_BLOCK_VALUE_BYTES {
            let (mut row_sizes, mut block_size) = (vec![0; row_count], 0);
            for vector in self.vectors.iter_mut().filter(|vector| vector.max_entry_len() > 0) {
                vector.add_text_lengths(&mut row_sizes);
            }
            for (row, row_size) in row_sizes.into_iter().enumerate() {
                block_size += row_size;
                if block_size >= MAX_BLOCK_VALUE_BYTES || row + 1 - start == MAX_BLOCK_ROWS {
                    blocks.push(start..row + 1);
                    (start, block_size) = (row + 1, 0);
                }
            }
        }
        blocks.extend(
            (start..row_count).step_by(MAX_BLOCK_ROWS).map(|start| start..row_count.min(start + MAX_BLOCK_ROWS)),
        );
        blocks
    }

    fn fill_columns(&mut self, rows: Range<usize>, block: &mut Block) {
        for (column, column_plan) in self.plan.columns.iter().enumerate() {
            self.vectors[column].copy_cells(rows.clone(), &mut block.columns[column]);
            if self.columns.has_errors {
                reject_invalid_rows(&self.plan.projection, column, block);
            }
            if let Some(widened_type) = column_plan.as_ref().and_then(|column| column.widened_type.as_ref()) {
                widen_cells(&mut block.columns[column], widened_type, &mut block.text);
            }
        }
        block.columns.iter_mut().for_each(|cells| cells.resize(rows.len(), Cell::NULL));
    }
}
