//! The map side of lists and of `mode`. An item is a shuffle record, keyed by the list's order. Where only distinct
//! items matter, [identical ones](ValueCounts) are combined first.

use super::inputs::AggregateInputs;
use super::value_counts::{CountedValue, MAX_BATCH_LEN, ValueCounts};
use super::{AccumulatorKind, AccumulatorSpec, RecordKind, push_accumulator_key};
use crate::Result;
use crate::block::Cell;
use crate::buffer::Buffer;
use crate::operators::grouping::{BYPASS_FACTOR, GroupMap, GroupedRows};
use crate::operators::order::push_position;
use crate::spill::Sorter;

/// Emits the items of one accumulator.
pub(super) struct ItemWriter<'a, 's> {
    pub accumulator: &'a AccumulatorSpec,
    pub accumulator_index: usize,
    pub groups: &'a GroupMap<'a>,
    pub sorter: &'a mut Sorter<'s>,
}

impl ItemWriter<'_, '_> {
    /// The row count precedes the item only for a `mode`.
    #[inline(always)]
    fn emit_item(
        &mut self,
        count: &CountedValue,
        push_key: impl FnOnce(&mut Buffer),
        push_item: impl FnOnce(&mut Buffer),
    ) -> Result<()> {
        let write_key = |out: &mut Buffer| {
            let group_len =
                push_accumulator_key(self.groups, count.group, self.accumulator_index, RecordKind::Value, out);
            push_key(out);
            push_position(count.position, out);
            group_len
        };
        self.sorter.emit(write_key, |out| {
            if self.accumulator.is_mode {
                out.append(&count.row_count.to_le_bytes());
            }
            push_item(out);
        })
    }
}

/// The items of one accumulator that have not been emitted.
#[derive(Default)]
pub(super) struct ListItems {
    counts: Option<Box<ValueCounts>>,
    /// The number of rows for which combining remains bypassed.
    bypass_row_count: usize,
}

impl ListItems {
    pub fn memory_usage(&self) -> usize {
        self.counts.as_deref().map_or(0, ValueCounts::memory_usage)
    }

    /// Adds the non-null `values` of `grouped_rows`, each with its row index and its group. `push_key` appends the sort
    /// key of a row without its position.
    #[inline(always)]
    pub fn add_rows(
        &mut self,
        grouped_rows: &GroupedRows<AggregateInputs>,
        values: &[(usize, Cell, u32)],
        push_key: impl Fn(usize, &mut Buffer),
        push_item: impl Fn(usize, &mut Buffer),
        writer: &mut ItemWriter,
    ) -> Result<()> {
        let GroupedRows { block, groups, group_indexes, .. } = *grouped_rows;
        if let AccumulatorKind::List { ordering, is_distinct: true } = &writer.accumulator.kind
            && self.bypass_row_count == 0
        {
            let has_varying_keys = !writer.accumulator.is_mode && !ordering.keys.is_empty();
            for batch in values.chunks(MAX_BATCH_LEN) {
                let counts = self.counts.get_or_insert_default();
                counts.add_rows(block, batch, has_varying_keys, &push_key, &push_item);
                if counts.is_ineffective() {
                    self.bypass_row_count = BYPASS_FACTOR * counts.row_count();
                }
                if counts.is_full() || counts.is_ineffective() {
                    self.flush(writer)?;
                }
            }
            return Ok(());
        }
        self.bypass_row_count = self.bypass_row_count.saturating_sub(values.len());
        groups.prefetch_keys(group_indexes);
        values.iter().try_for_each(|&(row, _, group)| {
            let count = CountedValue { group: group as usize, row_count: 1, position: block.get_position(row) };
            writer.emit_item(&count, |out| push_key(row, out), |out| push_item(row, out))
        })
    }

    pub fn flush(&mut self, writer: &mut ItemWriter) -> Result<()> {
        let Some(counts) = self.counts.take() else { return Ok(()) };
        counts.drain(|count, key, item| writer.emit_item(count, |out| out.append(key), |out| out.append(item)))
    }
}
