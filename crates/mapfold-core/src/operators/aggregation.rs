//! Hash aggregation. Tasks compute partial aggregates in group tables, and the next stage merges them by key.

use super::aggregate::CompiledAggregates;
use super::grouping::Grouping;
use super::pipeline::{BlockSource, Pipeline, SourceStage, scatter_columns};
use crate::Result;
use crate::block::{Block, Kind};
use crate::executor::{BadRows, Job};
use crate::plan::ColumnId;
use crate::plan::bound::AggregateNode;
use crate::spill::Shuffle;

/// The source of the result rows, in key order.
struct AggregatedRows {
    aggregates: CompiledAggregates,
    key_count: usize,
    /// The ids of the keys, then of the aggregates.
    column_ids: Vec<ColumnId>,
    /// For each aggregate, whether it goes straight to the output.
    is_streamed: Vec<bool>,
    shuffle: Shuffle,
}

pub(super) fn run_aggregation(job: &Job, mut input: Pipeline, node: &AggregateNode) -> Result<Pipeline> {
    let (mut column_ids, keys): (Vec<_>, Vec<_>) = node.keys.iter().cloned().unzip();
    column_ids.extend(node.aggregates.iter().map(|(id, _)| id));
    for (_, aggregate) in &node.aggregates {
        input.materialize_inputs(aggregate.argument.iter().chain(aggregate.order_by.iter().map(|item| &item.expr)));
    }
    let rows = AggregatedRows {
        aggregates: CompiledAggregates::new(
            job,
            input.layout.width,
            node.aggregates.iter().map(|(_, aggregate)| aggregate),
        )?,
        key_count: keys.len(),
        column_ids,
        is_streamed: node.aggregates.iter().map(|(id, _)| node.streamed_columns.contains(id)).collect(),
        shuffle: job.create_shuffle(),
    };
    Grouping::new(job, &mut input, &keys, None)?.combine(
        job,
        &input,
        "aggregate by key",
        &rows.aggregates,
        &rows.shuffle,
    )?;
    Ok(Pipeline::new(rows, input.layout))
}

impl BlockSource for AggregatedRows {
    fn describe(&self) -> String {
        "merge by key, finalize the aggregates".into()
    }

    fn run_stage(&self, stage: &SourceStage) -> Result<u64> {
        let has_raw_rows = matches!(stage.job.settings().bad_rows, BadRows::Reject { .. });
        stage.run(&self.shuffle, |task, consumer| {
            let mut block = Block::default();
            let mut aggregator = self.aggregates.create_final_aggregator(stage.job, self.key_count, &self.is_streamed);
            task.for_each_item(|merge, context| {
                // Without keys the result has exactly one row, even for empty input.
                let mut needs_empty_group = self.key_count == 0 && self.shuffle.total_size().record_count == 0;
                loop {
                    if std::mem::take(&mut needs_empty_group) {
                        aggregator.fill_empty_group(&mut block)?;
                    } else {
                        aggregator.fill_block(merge, &mut block)?;
                    }
                    if block.row_count() == 0 {
                        return Ok(());
                    }
                    if has_raw_rows {
                        format_raw_rows(&mut block);
                    }
                    scatter_columns(&mut block, &self.column_ids, stage.layout.width);
                    (block.position, context.long_values) =
                        (merge.position, std::mem::take(&mut aggregator.long_values));
                    consumer(&mut block, context)?;
                    context.take_row_error()?;
                }
            })
        })
    }
}

/// Gives each row of `block` its values, delimited by tabs, as the text to log if it is rejected.
fn format_raw_rows(block: &mut Block) {
    for row in 0..block.row_count() {
        let values: Vec<_> =
            block.columns.iter().map(|cells| cells[row].format_value(&block.text, &mut [0; 40]).to_vec()).collect();
        let raw_row = block.append_cell(Kind::Text, &values.join(&b'\t'));
        block.raw_rows.push(raw_row);
    }
}
