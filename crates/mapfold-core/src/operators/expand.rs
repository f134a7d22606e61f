//! Repeats each block for each grouping set, so that one aggregation computes all sets in one pass over the input.

use super::left_rows::LeftRows;
use super::pipeline::{BlockConsumer, Operator, Pipeline};
use crate::Result;
use crate::block::{Block, Cell};
use crate::executor::TaskContext;
use crate::plan::ColumnId;
use crate::plan::bound::{ColumnCopy, ExpandNode};

struct ExpandOperator {
    keys: Vec<ColumnCopy>,
    sets: Vec<Vec<usize>>,
    set_column: ColumnId,
}

pub(super) fn add_expansion(pipeline: &mut Pipeline, node: &ExpandNode) {
    pipeline.materialize_inputs(node.keys.iter().map(|(_, key)| key));
    let keys = node
        .keys
        .iter()
        .flat_map(|(id, key)| key.iter_bound_columns().map(|column| ColumnCopy { source: column.index, target: *id }));
    pipeline.add_operator(ExpandOperator {
        keys: keys.collect(),
        sets: node.sets.clone(),
        set_column: node.set_column,
    });
}

impl Operator for ExpandOperator {
    fn push(&self, block: &mut Block, context: &mut TaskContext, next: BlockConsumer) -> Result<()> {
        let input = LeftRows::take(block, context);
        let row_count = input.row_count();
        for (set_index, set) in self.sets.iter().enumerate() {
            input.copy_rows(block);
            for (key_index, key) in self.keys.iter().enumerate() {
                match set.contains(&key_index) {
                    true => block.columns[key.target].clone_from(&input.columns[key.source]),
                    false => block.columns[key.target] = vec![Cell::NULL; row_count],
                }
            }
            block.columns[self.set_column] = vec![Cell::from_count(set_index as u64); row_count];
            next(block, context)?;
            context.take_row_error()?;
        }
        input.finish()
    }
}
