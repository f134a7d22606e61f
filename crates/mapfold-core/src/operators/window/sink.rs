//! Adds rows to a window's shuffle. A record's key is the partition key, the order key and the row's position.

use super::compile::CompiledWindow;
use super::inputs::{Equality, InputSpec};
use super::partition_key::{EncodedPartitionKeys, PartitionKey};
use crate::Result;
use crate::block::{Block, Kind, find_indexes};
use crate::buffer::Buffer;
use crate::executor::{Job, TaskContext};
use crate::expr::{PhysicalExpr, are_all};
use crate::message::warn_once;
use crate::operators::order::{SortKeys, SortOrder, push_fixed_positions, push_position};
use crate::operators::pipeline::Pipeline;
use crate::operators::row_codec::RowCodec;
use crate::plan::bound::{PositionColumn, WindowNode};
use crate::spill::{FixedKeys, Shuffle, Sorter};
use crate::types::ParseOptions;

const INCOMPLETE_ROW_COUNTER: &str = "rows with a missing key or time skipped";

pub(super) struct WindowSink<'a> {
    window: &'a CompiledWindow,
    codec: &'a RowCodec,
    partition_keys: Vec<PartitionKey>,
    order: SortOrder,
    position_column: Option<PositionColumn>,
    /// A row is skipped if one of these is null.
    required_values: Vec<PhysicalExpr>,
    parse_options: &'a ParseOptions,
}

impl<'a> WindowSink<'a> {
    pub fn new(job: &'a Job, node: &WindowNode, window: &'a CompiledWindow, codec: &'a RowCodec) -> Result<Self> {
        let parse_options = job.parse_options();
        let compile_key = |(expr, &is_narrow)| {
            Ok(PartitionKey { expr: PhysicalExpr::new(expr, parse_options)?, equality: Equality::of(expr), is_narrow })
        };
        let keys = node.partition_by.iter().chain(node.order.keys.iter().map(|key| &key.expr));
        let required_values = keys.filter(|_| node.events.is_some()).map(|expr| PhysicalExpr::new(expr, parse_options));
        let mut is_order_narrow = node.is_narrow[node.partition_by.len()..].to_vec();
        is_order_narrow.iter_mut().for_each(|is_narrow| *is_narrow &= !window.reads_times());
        Ok(WindowSink {
            window,
            codec,
            partition_keys: node.partition_by.iter().zip(&node.is_narrow).map(compile_key).collect::<Result<_>>()?,
            order: SortOrder::new(&node.order, parse_options)?.with_narrow_keys(&is_order_narrow),
            position_column: node.position_column,
            required_values: required_values.collect::<Result<_>>()?,
            parse_options,
        })
    }

    pub fn run(&self, job: &Job, input: &Pipeline, shuffle: &Shuffle) -> Result<()> {
        input.run(job, "sort by partition into runs", |task| {
            let (mut sorter, mut order_keys) = (shuffle.create_sorter(job.task_memory()), SortKeys::default());
            let mut partition_keys: Vec<_> = self.partition_keys.iter().map(|_| Default::default()).collect();
            let mut fixed_keys = FixedKeys::default();
            task.for_each_block(|block, context| {
                self.skip_incomplete_rows(block, context)?;
                self.evaluate_inputs(block, context)?;
                context.compute_without_rejected_rows(block, |block| {
                    for (key, encoded_keys) in self.partition_keys.iter().zip(&mut partition_keys) {
                        key.encode_block(block, self.parse_options, encoded_keys);
                    }
                    self.order.evaluate(block, &mut order_keys);
                })?;
                self.emit_rows(block, &partition_keys, &order_keys, &mut fixed_keys, &mut sorter)?;
                // The source may reuse the block without knowing of these columns.
                block.columns.truncate(self.window.width);
                self.position_column.iter().for_each(|column| block.columns[column.id].clear());
                Ok(())
            })?;
            sorter.finish()
        })?;
        if let count @ 1.. = job.counter(INCOMPLETE_ROW_COUNTER) {
            let rows = if count == 1 { "row" } else { "rows" };
            warn_once(INCOMPLETE_ROW_COUNTER, &format!("skipped {count} {rows} with a missing key or time"));
        }
        Ok(())
    }

    fn skip_incomplete_rows(&self, block: &mut Block, context: &mut TaskContext) -> Result<()> {
        let mut cells = Vec::new();
        for expr in &self.required_values {
            context.compute_without_rejected_rows(block, |block| expr.eval(block, &mut cells))?;
            if !are_all(&cells, |cell| !cell.is_null()) {
                block.retain_rows(&find_indexes(&cells, |cell| !cell.is_null()));
                context.add_to_counter(INCOMPLETE_ROW_COUNTER, (cells.len() - block.row_count()) as i64);
            }
        }
        Ok(())
    }

    fn evaluate_inputs(&self, block: &mut Block, context: &mut TaskContext) -> Result<()> {
        let inputs = &self.window.inputs;
        block.ensure_width(self.window.width + inputs.len());
        context.compute_without_rejected_rows(block, |block| {
            inputs.iter().for_each(|input| input.evaluate(block, self.parse_options))
        })?;
        // A row that matches no step of a funnel cannot change its result.
        if let [input] = inputs.as_slice()
            && matches!(input.spec, InputSpec::ConditionBits(_))
        {
            block.retain_rows(&find_indexes(&block.columns[input.column], |cell| cell.mantissa() != 0));
        }
        Ok(())
    }

    #[inline(never)]
    fn emit_rows(
        &self,
        block: &mut Block,
        partition_keys: &[EncodedPartitionKeys],
        order_keys: &SortKeys,
        fixed_keys: &mut FixedKeys,
        sorter: &mut Sorter,
    ) -> Result<()> {
        if let Some(PositionColumn { id, is_created: true }) = self.position_column {
            let positions = block.position..block.position + block.row_count() as u64;
            let store = |position| block.append_cell_with(Kind::Encoded, |text| push_position(position, text));
            block.columns[id] = positions.map(store).collect();
        }
        let block = &*block;
        let write_key = |row, out: &mut Buffer| {
            let start = out.len();
            partition_keys.iter().for_each(|keys| keys.push_key(row, out));
            let group_len = out.len() - start;
            self.order.push_values(order_keys, block, row, out);
            let position_start = out.len();
            match self.position_column {
                Some(column) => out.append(block.get_bytes(block.columns[column.id][row])),
                None => push_position(block.position + row as u64, out),
            }
            if self.window.needs_peers {
                // The reducer compares order keys, so it must find their end.
                out.push((out.len() - position_start + 1) as u8);
            }
            group_len
        };
        let are_fixed = self.build_fixed_keys(block, partition_keys, order_keys, fixed_keys);
        self.codec.emit_rows(block, are_fixed.then_some(fixed_keys), write_key, sorter)
    }

    /// Replaces `out` with the keys of the rows of `block`. Returns false unless their lengths are equal and fit.
    fn build_fixed_keys(
        &self,
        block: &Block,
        partition_keys: &[EncodedPartitionKeys],
        order_keys: &SortKeys,
        out: &mut FixedKeys,
    ) -> bool {
        out.reset(block.row_count());
        let has_own_positions = self.position_column.is_none_or(|column| column.is_created);
        if !has_own_positions || !partition_keys.iter().all(|keys| keys.push_fixed_keys(out)) {
            return false;
        }
        out.end_group_key();
        if !self.order.push_fixed_values(order_keys, out) {
            return false;
        }
        let position_start = out.key_len();
        push_fixed_positions(block, out)
            && (!self.window.needs_peers || out.push_constant(&[(out.key_len() - position_start + 1) as u8]))
    }
}
