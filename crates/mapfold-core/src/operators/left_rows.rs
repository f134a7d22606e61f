//! The input rows of a join, an unnest or an expansion, which are passed on as several blocks.

use crate::Result;
use crate::block::{self, Block, Cell};
use crate::executor::TaskContext;

pub(super) struct LeftRows {
    pub columns: Vec<Vec<Cell>>,
    locations: Vec<u64>,
    raw_rows: Vec<Cell>,
    text_len: usize,
    /// The block ends before any bad row that an earlier operator found, so that error comes after all of its rows.
    upstream_error: Result<()>,
}

/// Replaces `target` with the elements `rows` of `items`. An unused column stays empty.
pub(super) fn gather_items<T: Copy>(items: &[T], rows: &[u32], target: &mut Vec<T>) {
    target.clear();
    if !items.is_empty() {
        block::gather_items(items, rows, target);
    }
}

impl LeftRows {
    /// Moves the rows out of `block`, which retains their text.
    pub fn take(block: &mut Block, context: &mut TaskContext) -> LeftRows {
        LeftRows {
            columns: std::mem::take(&mut block.columns),
            locations: std::mem::take(&mut block.locations),
            raw_rows: std::mem::take(&mut block.raw_rows),
            text_len: block.text.len(),
            upstream_error: context.take_row_error(),
        }
    }

    pub fn row_count(&self) -> usize {
        self.locations.len()
    }

    /// Fills `block`, from which the rows were taken, with `rows`.
    pub fn gather_rows(&self, rows: &[u32], block: &mut Block) {
        self.clear_block(block);
        self.columns.iter().zip(&mut block.columns).for_each(|(cells, target)| gather_items(cells, rows, target));
        gather_items(&self.locations, rows, &mut block.locations);
        gather_items(&self.raw_rows, rows, &mut block.raw_rows);
    }

    /// Like [`LeftRows::gather_rows`], for all rows.
    pub fn copy_rows(&self, block: &mut Block) {
        self.clear_block(block);
        block.columns.clone_from(&self.columns);
        block.locations.clone_from(&self.locations);
        block.raw_rows.clone_from(&self.raw_rows);
    }

    fn clear_block(&self, block: &mut Block) {
        block.text.truncate(self.text_len);
        block.clear_rows(self.columns.len());
    }

    pub fn finish(self) -> Result<()> {
        self.upstream_error
    }
}
