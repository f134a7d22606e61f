//! The operator that repeats each row for the elements of a list. It streams: a long list becomes many blocks.

use super::left_rows::LeftRows;
use super::pipeline::{BlockConsumer, Operator, Pipeline};
use crate::Result;
use crate::block::{Block, Cell};
use crate::executor::{Job, TaskContext};
use crate::expr::{NOT_A_LIST, PhysicalExpr, TextBuilder, describe_value, load_json_value, parse_list_cell};
use crate::format::jsonl::{JsonCursor, JsonValue};
use crate::plan::bound::UnnestNode;

const MAX_BLOCK_ROWS: usize = 4096;
/// The size at which a block is passed on. A repeated span counts each time, because a later operator may copy it.
const MAX_BLOCK_BYTES: usize = 1 << 20;

struct UnnestOperator {
    list: PhysicalExpr,
    node: UnnestNode,
}

/// The output rows that have not been passed on.
#[derive(Default)]
struct PendingRows {
    input_rows: Vec<u32>,
    /// The index and the value of each row's element. It is `None` where an outer unnest retains a row.
    elements: Vec<Option<(u64, JsonValue)>>,
    byte_count: usize,
}

pub(super) fn add_unnest(job: &Job, pipeline: &mut Pipeline, node: &UnnestNode) -> Result<()> {
    pipeline.materialize_inputs([&node.list]);
    let list = PhysicalExpr::new(&node.list, job.parse_options())?;
    pipeline.add_operator(UnnestOperator { list, node: node.clone() });
    Ok(())
}

impl UnnestOperator {
    /// Returns a cursor for each row whose list is not null, and rejects the rows whose value is not a list.
    fn open_lists(&self, block: &mut Block) -> Vec<Option<JsonCursor>> {
        let mut cells = Vec::new();
        self.list.eval(block, &mut cells);
        let open_list = |(row, cell): (usize, Cell)| {
            let list = parse_list_cell(Some(cell).filter(|cell| !cell.is_null())?, &block.text);
            if list.is_none() {
                let description = describe_value(&self.node.list.format_label(), cell, &block.text);
                block.reject_row(row, format!("{description}, {NOT_A_LIST}"));
            }
            Some(list?.create_cursor(&block.text))
        };
        cells.into_iter().enumerate().map(open_list).collect()
    }

    /// Fills `block` with the `pending` rows, passes it on, and clears them.
    fn flush(
        &self,
        pending: &mut PendingRows,
        input: &LeftRows,
        block: &mut Block,
        context: &mut TaskContext,
        next: BlockConsumer,
    ) -> Result<()> {
        input.gather_rows(&pending.input_rows, block);
        let mut builder = TextBuilder::new(block);
        for (row, element) in pending.elements.drain(..).enumerate() {
            let value = element.map_or(Ok(Cell::NULL), |(_, value)| load_json_value(value, &block.text, &mut builder));
            let value = value.unwrap_or_else(|reason| {
                block.reject_row(row, reason);
                Cell::NULL
            });
            block.columns[self.node.value_column].push(value);
            if let Some(id) = self.node.position_column {
                block.columns[id].push(element.map_or(Cell::NULL, |(index, _)| Cell::from_count(index)));
            }
        }
        builder.commit(block);
        pending.input_rows.clear();
        pending.byte_count = 0;
        context.drop_rejected_rows(block)?;
        context.job().check_cancelled()?;
        next(block, context).and_then(|()| context.take_row_error())
    }
}

impl Operator for UnnestOperator {
    fn push(&self, block: &mut Block, context: &mut TaskContext, next: BlockConsumer) -> Result<()> {
        let mut cursors = Vec::new();
        context.compute_without_rejected_rows(block, |block| cursors = self.open_lists(block))?;
        self.node
            .unused_columns
            .iter()
            .copied()
            .chain(self.node.iter_columns())
            .for_each(|id| block.columns[id].clear());
        let (input, mut pending) = (LeftRows::take(block, context), PendingRows::default());
        let used_columns: Vec<_> = input.columns.iter().filter(|cells| !cells.is_empty()).collect();
        let measure_cell = |cell: Cell| size_of::<Cell>() + cell.span_len();
        for (row, mut cursor) in cursors.into_iter().enumerate() {
            let row_bytes: usize = used_columns.iter().map(|cells| measure_cell(cells[row])).sum();
            for index in 0.. {
                let value = cursor.as_mut().and_then(|cursor| cursor.next_child(&block.text)).map(|child| child.value);
                if value.is_none() && (index > 0 || !self.node.is_outer) {
                    break;
                }
                pending.input_rows.push(row as u32);
                pending.elements.push(value.map(|value| (index, value)));
                pending.byte_count += row_bytes + value.map_or(0, |value| value.source.len());
                if pending.input_rows.len() >= MAX_BLOCK_ROWS || pending.byte_count >= MAX_BLOCK_BYTES {
                    self.flush(&mut pending, &input, block, context, next)?;
                }
            }
        }
        self.flush(&mut pending, &input, block, context, next)?;
        input.finish()
    }

    fn describe(&self) -> Option<String> {
        Some("unnest".into())
    }
}
