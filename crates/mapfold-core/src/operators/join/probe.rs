//! Joins a block of left rows with a table.
//!
//! A left row's *candidates* are the right rows with its key that the range index does not exclude. If no row can yield
//! several joined rows, the block is joined in place. Otherwise pairs are tested and passed on in blocks of bounded
//! size.

mod candidates;
mod condition;
mod expand;
mod resolve;

use candidates::Candidates;
use condition::Condition;

use super::index::NO_ROW;
use super::keys::{JoinKeys, KeyColumn, NULL_WORD};
use super::matched::MatchBitmap;
use super::order_keys::{Inequalities, OrderKeys};
use super::right_rows::RightLayout;
use super::statistics::RowStatistics;
use super::table::JoinTable;
use crate::Result;
use crate::block::{Block, Cell, find_indexes};
use crate::executor::TaskContext;
use crate::operators::left_rows::LeftRows;
use crate::plan::bound::{JoinNode, NullAwareness};
use crate::plan::{ColumnId, JoinKind};
use crate::types::ParseOptions;

pub(super) const MULTIPLE_MATCHES_REASON: &str = "a scalar subquery returned more than one row";
/// How many times a table's block length a block may have and still be joined in place.
const MAX_IN_PLACE_FACTOR: usize = 4;

/// Receives joined rows: a block with their left columns, and the index of each one's right row or [`NO_ROW`]. A row on
/// which the condition failed is rejected in the block, and has the right row of that pair.
pub(super) type JoinedRowConsumer<'a> = &'a mut dyn FnMut(&mut Block, &[u32], &mut TaskContext) -> Result<()>;

/// The compiled form of a join.
pub(super) struct Prober {
    pub kind: JoinKind,
    pub match_column: ColumnId,
    pub layout: RightLayout,
    pub inequalities: Option<Inequalities>,
    keys: JoinKeys,
    condition: Option<Condition>,
    null_awareness: NullAwareness,
    /// Describes all of the right input, of which a table may hold only a part.
    pub right_statistics: RowStatistics,
}

/// A table, and how it is probed.
#[derive(Clone, Copy)]
pub(super) struct ProbeTarget<'a> {
    pub table: &'a JoinTable,
    /// It differs from the join's kind if the table does not hold all candidates.
    pub kind: JoinKind,
    /// Receives the right rows that match.
    pub matched: Option<&'a MatchBitmap>,
    /// The counter of left rows without a match.
    pub unmatched_counter: Option<&'a str>,
}

/// What is known about each left row that yields at most one joined row.
#[derive(Default)]
struct Resolution {
    /// The match, the right row on which the condition failed, or [`NO_ROW`].
    right_rows: Vec<u32>,
    /// For a row without a match, whether its membership is unknown. Empty unless the join is null-aware.
    is_unknown: Vec<bool>,
    /// The rows to reject, in ascending order, with the reasons.
    failures: Vec<(u32, String)>,
}

impl Prober {
    pub fn compile(node: &JoinNode, width: usize, parse_options: &ParseOptions) -> Result<Prober> {
        let layout = RightLayout::new(node, width);
        Ok(Prober {
            kind: node.kind,
            match_column: node.match_column,
            inequalities: Inequalities::compile(node, parse_options)?,
            keys: JoinKeys::compile(&node.left_keys, node, parse_options)?,
            condition: Condition::compile(node, &layout, parse_options)?,
            null_awareness: node.null_awareness,
            right_statistics: RowStatistics::default(),
            layout,
        })
    }

    pub fn get_as_of(&self) -> Option<&Inequalities> {
        self.inequalities.as_ref().filter(|inequalities| inequalities.is_as_of())
    }

    /// Returns true if a left row may yield several joined rows.
    pub fn may_expand(&self) -> bool {
        self.kind.adds_columns() && self.kind != JoinKind::Single && self.get_as_of().is_none()
    }

    /// Returns the keys of the left rows in `block`, after dropping the rows for which they cannot be evaluated.
    pub fn evaluate_keys(&self, block: &mut Block, context: &mut TaskContext) -> Result<(KeyColumn, OrderKeys)> {
        let (mut keys, mut order_keys) = Default::default();
        context.compute_without_rejected_rows(block, |block| {
            self.keys.evaluate(block, &mut keys);
            if let Some(inequalities) = &self.inequalities {
                order_keys = inequalities.left.encode_block(block);
            }
        })?;
        Ok((keys, order_keys))
    }

    /// Passes the joined rows for `block` to `consumer`, ordered by left row and then by right row.
    pub fn probe(
        &self,
        target: ProbeTarget,
        block: &mut Block,
        context: &mut TaskContext,
        consumer: JoinedRowConsumer,
    ) -> Result<()> {
        let ((keys, order_keys), table) = (self.evaluate_keys(block, context)?, target.table);
        let mut candidates = Candidates::new(table, table.find_first_rows(&keys, &block.text), order_keys);
        let has_one_candidate = self.get_as_of().is_some() || table.index.has_unique_keys();
        let mut resolution = if self.condition.is_none() && (has_one_candidate || !target.kind.adds_columns()) {
            Resolution { right_rows: candidates.take_first_rows(), ..Resolution::default() }
        } else if self.may_expand() {
            return self.expand_matches(target, &candidates, block, context, consumer);
        } else {
            self.resolve_matches(target, &candidates, block)
        };
        if self.null_awareness == NullAwareness::Key {
            let RowStatistics { row_count, null_key_count, .. } = self.right_statistics;
            let is_unknown = |&word: &u64| null_key_count > 0 || row_count > 0 && word == NULL_WORD;
            resolution.is_unknown = keys.words.iter().map(is_unknown).collect();
        }
        self.emit_resolved_rows(target, resolution, block, context, consumer)
    }

    fn emit_resolved_rows(
        &self,
        target: ProbeTarget,
        Resolution { mut right_rows, is_unknown, failures }: Resolution,
        block: &mut Block,
        context: &mut TaskContext,
        consumer: JoinedRowConsumer,
    ) -> Result<()> {
        let unmatched_count = right_rows.iter().filter(|&&row| row == NO_ROW).count();
        target.unmatched_counter.inspect(|counter| context.add_to_counter(counter, unmatched_count as i64));
        target.matched.inspect(|matched| matched.mark_rows(&right_rows));
        if target.kind == JoinKind::Mark {
            let compute_mark = |(row, &right_row): (usize, &u32)| match right_row {
                NO_ROW if is_unknown.get(row) == Some(&true) => Cell::NULL,
                _ => Cell::bool(right_row != NO_ROW),
            };
            block.columns[self.match_column] = right_rows.iter().enumerate().map(compute_mark).collect();
        }
        let mut rows = Vec::new();
        let is_anti = target.kind == JoinKind::Anti;
        if is_anti || unmatched_count > 0 && !target.kind.keeps_unmatched_left() {
            rows = find_indexes(&right_rows, |right_row| (right_row == NO_ROW) == is_anti);
            if is_anti {
                rows.retain(|&row| is_unknown.get(row as usize) != Some(&true));
                rows.extend(failures.iter().map(|&(row, _)| row));
                rows.sort();
            }
            (0..rows.len()).for_each(|index| right_rows[index] = right_rows[rows[index] as usize]);
            right_rows.truncate(rows.len());
            block.retain_rows(&rows);
        }
        for (row, reason) in failures {
            block.reject_row(rows.binary_search(&row).unwrap_or(row as usize), reason);
        }
        let is_small = block.row_count() <= MAX_IN_PLACE_FACTOR * target.table.block_len;
        if is_small || self.layout.columns.is_empty() {
            return consumer(block, &right_rows, context);
        }
        let (mut rejected, left_rows) = (std::mem::take(&mut block.rejected), LeftRows::take(block, context));
        for (start, right_rows) in (0..).step_by(target.table.block_len).zip(right_rows.chunks(target.table.block_len))
        {
            let end = start + right_rows.len();
            left_rows.gather_rows(&(start as u32..end as u32).collect::<Vec<_>>(), block);
            for rejection in rejected.extract_if(.., |rejection| rejection.row < end) {
                block.reject_row(rejection.row - start, rejection.reason);
            }
            consumer(block, right_rows, context).and_then(|()| context.take_row_error())?;
        }
        left_rows.finish()
    }
}
