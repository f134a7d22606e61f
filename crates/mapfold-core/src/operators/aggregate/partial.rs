//! Partial (map-side) aggregation: accumulates blocks into a group table, and flushes it to the shuffle.

use super::distinct::{DistinctForm, DistinctSet};
use super::distinct_words::ShortValues;
use super::doubles::DoubleSums;
use super::extremes::Extremes;
use super::inputs::{AggregateInputs, ArgumentValues};
use super::list_items::{ItemWriter, ListItems};
use super::sums::PackedSums;
use super::{AccumulatorKind, AccumulatorSpec, CompiledAggregates, RecordKind, list, push_accumulator_key, quantile};
use crate::Result;
use crate::block::{Block, Kind, gather_items, packed};
use crate::buffer::Buffer;
use crate::expr::parse_number;
use crate::operators::grouping::{Combiner, CombinerInputs, GroupMap, GroupedRows, sort_by_group};
use crate::operators::top_k::GroupedTopK;
use crate::spill::Sorter;
use crate::types::{Number, key};

/// The maximum number of floats in one shuffle record.
const MAX_FLOATS_PER_RECORD: usize = 2048;

/// The allocator retains what a growing array frees, up to this many bytes. That matters with many accumulators.
const MAX_RETAINED_SIZE: usize = 128 << 10;

/// The partial aggregation state of all groups in one table.
pub struct PartialStates {
    sums: PackedSums,
    values: Vec<ValueState>,
    /// Scratch space for the quantile inputs of one accumulator, in group order.
    sorted_floats: Vec<u64>,
}

/// The state of one accumulator other than its packed decimal sums.
struct ValueState {
    double_sums: DoubleSums,
    extremes: Extremes,
    top_k: GroupedTopK,
    /// The number of groups that `top_k` has entries for.
    top_k_group_count: usize,
    distinct: Option<DistinctSet>,
    short_values: ShortValues,
    list_items: ListItems,
    /// The quantile inputs, and the group index of each.
    floats: (Vec<u64>, Vec<u32>),
}

/// Emits a record of `record_kind` with `bytes` for an accumulator of `group`.
#[inline(always)]
fn emit_batch(
    groups: &GroupMap,
    group: usize,
    accumulator_index: usize,
    record_kind: RecordKind,
    bytes: &[u8],
    sorter: &mut Sorter,
) -> Result<()> {
    let write_key = |out: &mut Buffer| push_accumulator_key(groups, group, accumulator_index, record_kind, out);
    sorter.emit(write_key, |out| out.append(bytes))
}

/// Divides quantile inputs into the values of shuffle records.
fn split_floats(floats: &[u64]) -> impl Iterator<Item = &[u8]> {
    floats.chunks(MAX_FLOATS_PER_RECORD).map(bytemuck::cast_slice)
}

impl Combiner for CompiledAggregates {
    type Columns = AggregateInputs;
    type States = PartialStates;

    fn describe_inputs(&self) -> CombinerInputs {
        self.inputs.clone()
    }

    fn create_states(&self) -> PartialStates {
        let create_state = |_| ValueState {
            double_sums: DoubleSums::default(),
            extremes: Extremes::default(),
            top_k: GroupedTopK::new(1),
            top_k_group_count: 0,
            distinct: None,
            list_items: ListItems::default(),
            short_values: ShortValues::default(),
            floats: Default::default(),
        };
        PartialStates {
            sums: PackedSums::default(),
            values: self.accumulators.iter().map(create_state).collect(),
            sorted_floats: Vec::new(),
        }
    }

    fn evaluate(&self, block: &mut Block, inputs: &mut AggregateInputs) {
        self.evaluate_inputs(block, inputs);
    }

    fn update_states(
        &self,
        states: &mut PartialStates,
        grouped_rows: GroupedRows<AggregateInputs>,
        sorter: &mut Sorter,
    ) -> Result<()> {
        states.sums.accumulate(self, &grouped_rows);
        states.values.iter_mut().enumerate().try_for_each(|(accumulator_index, values)| {
            values.accumulate(self, accumulator_index, &grouped_rows, sorter)
        })
    }

    fn memory_usage(&self, states: &PartialStates) -> usize {
        let add_freed_size = |size: usize| size + size.min(MAX_RETAINED_SIZE);
        states.sums.memory_usage()
            + states.values.iter().map(ValueState::memory_usage).map(add_freed_size).sum::<usize>()
    }

    /// Requests an early flush, because bucketing floats by group is fastest while they are still in the CPU cache.
    fn should_flush(&self, states: &PartialStates, group_count: usize) -> bool {
        states.values.iter().any(|values| values.floats.0.len() > (256 << 10).max(64 * group_count))
    }

    fn flush_states(
        &self,
        PartialStates { sums, values, sorted_floats }: &mut PartialStates,
        groups: &GroupMap,
        sorter: &mut Sorter,
    ) -> Result<()> {
        let iter_states = || self.accumulators.iter().zip(&*values);
        let selections: Vec<_> = iter_states()
            .filter(|(accumulator, _)| matches!(accumulator.kind, AccumulatorKind::FirstInOrder(_)))
            .collect();
        let has_floats = values.iter().any(|state| state.double_sums.is_allocated());
        for group in 0..groups.count() {
            let write_value = |out: &mut Buffer| {
                groups.push_key_cells(group, out);
                sums.push_sums(self, group, out);
                out.push(has_floats.into());
                if has_floats {
                    iter_states().for_each(|(accumulator, state)| state.double_sums.push_sums(accumulator, group, out));
                }
                selections.iter().for_each(|(accumulator, state)| state.push_selected(accumulator, group, out));
            };
            sorter.emit(|out| groups.push_key(group, out), write_value)?;
        }
        for (group, accumulator, record_kind, sum) in sums.drain_overflow(self) {
            sorter
                .emit(|out| push_accumulator_key(groups, group, accumulator, record_kind, out), |out| sum.write(out))?;
        }
        values.iter_mut().enumerate().try_for_each(|(accumulator_index, values)| {
            values.flush(&self.accumulators[accumulator_index], accumulator_index, groups, sorted_floats, sorter)
        })
    }
}

impl ValueState {
    fn memory_usage(&self) -> usize {
        self.double_sums.memory_usage()
            + self.extremes.memory_usage()
            + self.top_k.memory_usage()
            + 20 * self.floats.0.len()
            + self.short_values.memory_usage()
            + self.distinct.as_ref().map_or(0, DistinctSet::memory_usage)
            + self.list_items.memory_usage()
    }

    /// Appends the row that `min`, `max`, `first` or `last` selected in `group`: the length of its sort key, the key and
    /// its packed value. A group without a row has only the length 0.
    #[inline(always)]
    fn push_selected(&self, accumulator: &AccumulatorSpec, group: usize, out: &mut Buffer) {
        out.append(&[0; 4]);
        let key_start = out.len();
        if let Some(spec) = accumulator.extreme {
            self.extremes.push_key(spec, group, out);
        }
        let mut key_len = out.len() - key_start;
        let top_k_row = if group < self.top_k_group_count { self.top_k.iter_rows(group).next() } else { None };
        let top_k_row = top_k_row.filter(|row| {
            key_len == 0 || (row.head, row.suffix) < (out.load_u64(key_start).swap_bytes(), &out[key_start + 8..])
        });
        if let Some(row) = top_k_row {
            out.truncate(key_start);
            key_len = 8 + row.suffix.len();
            [&row.head.to_be_bytes(), row.suffix, row.value].into_iter().for_each(|bytes| out.append(bytes));
        } else if key_len > 0 {
            self.extremes.push_value(group, out);
        }
        out[key_start - 4..key_start].copy_from_slice(&(key_len as u32).to_le_bytes());
    }

    fn accumulate(
        &mut self,
        aggregates: &CompiledAggregates,
        accumulator_index: usize,
        grouped_rows: &GroupedRows<AggregateInputs>,
        sorter: &mut Sorter,
    ) -> Result<()> {
        let GroupedRows { block, columns, groups, rows, group_indexes } = *grouped_rows;
        let (accumulator, parse_options) = (&aggregates.accumulators[accumulator_index], &aggregates.parse_options);
        let values @ ArgumentValues { sort_keys, .. } = &columns.arguments[accumulator_index];
        let cells = values.cells.get(block);
        if values.has_floats {
            self.double_sums.accumulate(accumulator, grouped_rows, values);
        }
        if let Some((spec, ranked_index)) = accumulator.extreme.zip(values.ranked_index) {
            let ranked_values = &columns.arguments[ranked_index];
            self.extremes.accumulate(spec, grouped_rows, &ranked_values.extremes, ranked_values.cells.get(block));
            return Ok(());
        }
        let all_values =
            rows.iter().zip(group_indexes).map(|(&row, &group)| (row as usize, cells[row as usize], group));
        let non_null_values = all_values.filter(|(_, cell, _)| !cell.is_null());
        match (&accumulator.kind, &accumulator.order) {
            (AccumulatorKind::Numeric(_), _) if !values.quantile_inputs.is_empty() => {
                if groups.count() == 1 && grouped_rows.has_all_rows() {
                    return split_floats(&values.quantile_inputs).try_for_each(|bytes| {
                        emit_batch(groups, 0, accumulator_index, RecordKind::Floats, bytes, sorter)
                    });
                }
                gather_items(&values.quantile_inputs, rows, &mut self.floats.0);
                self.floats.1.extend_from_slice(group_indexes);
            }
            (AccumulatorKind::Numeric(required), _) if required.values => {
                for (_, cell, group) in non_null_values {
                    self.floats.1.push(group);
                    if cell.is_kind(Kind::Decimal)
                        && let Some(float) = quantile::encode_short_decimal(cell.mantissa(), cell.scale())
                    {
                        self.floats.0.push(float);
                        continue;
                    }
                    let number = parse_number(cell, &block.text, parse_options).unwrap_or(Number::Small(0, 0));
                    let (float, is_exact) = quantile::encode_number(&number);
                    self.floats.0.push(float);
                    if !is_exact {
                        let write_key = |out: &mut Buffer| {
                            let group_len = push_accumulator_key(
                                groups,
                                group as usize,
                                accumulator_index,
                                RecordKind::Precise,
                                out,
                            );
                            key::push_key(out, |tail| key::encode_number(&number, tail));
                            // Equal numbers of different scales are ordered by text, not by run.
                            number.write(out);
                            group_len
                        };
                        sorter.emit(write_key, |out| number.write(out))?;
                    }
                }
            }
            (&AccumulatorKind::Distinct(required), _) if !required.sum && !required.values => {
                if accumulator.argument_type.has_value_keys() && values.cells.summary.get_uniform_scale() == Some(0) {
                    self.short_values
                        .narrow
                        .extend(rows.iter().map(|&row| [cells[row as usize].to_bits()]), group_indexes);
                    self.short_values.compact(groups.count());
                    return Ok(());
                }
                self.distinct.get_or_insert_default().insert_counted_values(
                    &mut self.short_values,
                    non_null_values.map(|(_, cell, group)| (cell, group)),
                    DistinctForm::select(accumulator, required),
                    grouped_rows,
                    parse_options,
                );
            }
            (&AccumulatorKind::Distinct(required), _) => self.distinct.get_or_insert_default().insert_values(
                non_null_values.map(|(_, cell, group)| (cell, group)),
                DistinctForm::select(accumulator, required),
                grouped_rows,
                parse_options,
            ),
            (AccumulatorKind::FirstInOrder(_), Some(order)) => {
                self.top_k_group_count = groups.count();
                let write_value = |row: usize, out: &mut Buffer| packed::pack_cell(cells[row], &block.text, out);
                self.top_k.insert_rows(
                    grouped_rows,
                    (order, sort_keys),
                    |row| !cells[row].is_null(),
                    write_value,
                    None,
                )?;
            }
            (AccumulatorKind::List { .. }, Some(order)) => {
                let (rows, mut writer) =
                    (Vec::from_iter(non_null_values), ItemWriter { accumulator, accumulator_index, groups, sorter });
                let push_key = |row, out: &mut Buffer| order.push_values(sort_keys, block, row, out);
                let push_item = |row: usize, out: &mut Buffer| {
                    list::push_item(cells[row], accumulator.has_keyed_items(), &block.text, parse_options, out)
                };
                self.list_items.add_rows(grouped_rows, &rows, push_key, push_item, &mut writer)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn flush(
        &mut self,
        accumulator: &AccumulatorSpec,
        accumulator_index: usize,
        groups: &GroupMap,
        sorted_floats: &mut Vec<u64>,
        sorter: &mut Sorter,
    ) -> Result<()> {
        self.top_k.clear();
        self.top_k_group_count = 0;
        self.extremes.clear();
        self.list_items.flush(&mut ItemWriter { accumulator, accumulator_index, groups, sorter })?;
        let mut emit =
            |group, record_kind, bytes: &[u8]| emit_batch(groups, group, accumulator_index, record_kind, bytes, sorter);
        for (group, record_kind, sum) in self.double_sums.drain_overflow() {
            emit(group, record_kind, &sum.serialize())?;
        }
        if !self.floats.0.is_empty() {
            let offsets = sort_by_group(&self.floats.1, groups.count(), self.floats.0.drain(..), sorted_floats);
            self.floats.1.clear();
            for group in 0..groups.count() {
                let floats = &sorted_floats[offsets[group] as usize..offsets[group + 1] as usize];
                split_floats(floats).try_for_each(|bytes| emit(group, RecordKind::Floats, bytes))?;
            }
        }
        let ShortValues { narrow, wide } = std::mem::take(&mut self.short_values);
        narrow
            .drain(groups.count(), |group, words| emit(group, RecordKind::NarrowWords, bytemuck::cast_slice(words)))?;
        wide.drain(groups.count(), |group, words| emit(group, RecordKind::WideWords, bytemuck::cast_slice(words)))?;
        let Some(distinct) = self.distinct.take() else { return Ok(()) };
        distinct.drain(groups.count(), |group, batch| emit(group, RecordKind::Value, batch))
    }
}
