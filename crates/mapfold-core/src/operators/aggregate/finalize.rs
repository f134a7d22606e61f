//! Final (reduce-side) aggregation: merges the records of one group and finalizes each aggregate.

use super::distinct::{Deduplicator, DistinctForm, SCALE_MARKER};
use super::distinct_words::WordCounter;
use super::list::ListBuilder;
use super::mode::ModeCounter;
use super::moments::Moments;
use super::quantile::{QuantileValues, encode_number};
use super::quantile_filter;
use super::state::{PartialState, read_selected_row};
use super::{AccumulatorKind, AccumulatorSpec, CompiledAggregates, RecordKind, RequiredStatistics};
use crate::block::{Block, Cell, Kind, packed};
use crate::buffer::Buffer;
use crate::executor::{Job, RowLocation};
use crate::expr::{AggregateFunction, convert_numeric_text, store_number};
use crate::io::output::LongValue;
use crate::spill::Merge;
use crate::types::key::ValueClass;
use crate::types::number::{self, DecimalMark};
use crate::types::{ColumnType, Number};
use crate::{Result, fail};

/// The merged state of one accumulator for the current group.
struct AccumulatorState {
    moments: Moments,
    quantile_values: QuantileValues,
    /// The sort key of the selected `min`, `max`, `first` or `last` value.
    selected_key: Vec<u8>,
    /// The selected value, packed.
    selected_value: Buffer,
    list: ListBuilder,
    mode: ModeCounter,
}

/// Merges partial aggregates into result rows.
pub struct FinalAggregator<'a> {
    job: &'a Job,
    aggregates: &'a CompiledAggregates,
    key_count: usize,
    /// The memory limit in bytes for each variable-size state of the current group.
    memory_limit: usize,
    /// For each aggregate, true if it is only written to the output and no expression reads it.
    is_output_only: &'a [bool],
    /// The spilled lists whose placeholder tokens appear in the current block.
    pub long_values: Vec<LongValue>,
    states: Vec<AccumulatorState>,
    /// The packed key cells of the current group.
    key: Buffer,
    record: Buffer,
    distinct: Deduplicator,
    narrow_words: WordCounter<1>,
    wide_words: WordCounter<2>,
    /// The offsets in the block's text of the records that await [`CompiledAggregates::finalize_batch`].
    batch_offsets: Vec<usize>,
}

impl CompiledAggregates {
    pub fn create_final_aggregator<'a>(
        &'a self,
        job: &'a Job,
        key_count: usize,
        is_output_only: &'a [bool],
    ) -> FinalAggregator<'a> {
        let memory_shares = self.accumulators.iter().map(|accumulator| match accumulator.kind {
            AccumulatorKind::Numeric(required) => usize::from(required.values),
            AccumulatorKind::Distinct(required) => 3 + usize::from(required.values),
            AccumulatorKind::List { is_distinct: true, .. } => 2,
            _ => 0,
        });
        let memory_limit = job.task_memory() / 2 / memory_shares.sum::<usize>().max(1);
        let create_state = |accumulator: &AccumulatorSpec| AccumulatorState {
            moments: Moments::default(),
            quantile_values: QuantileValues::new(memory_limit),
            selected_key: Vec::new(),
            selected_value: Buffer::default(),
            list: ListBuilder::new(accumulator.has_keyed_items()),
            mode: ModeCounter::default(),
        };
        FinalAggregator {
            job,
            aggregates: self,
            key_count,
            memory_limit,
            is_output_only,
            long_values: Vec::new(),
            states: self.accumulators.iter().map(create_state).collect(),
            key: Buffer::default(),
            record: Buffer::default(),
            distinct: Deduplicator::default(),
            narrow_words: WordCounter::default(),
            wide_words: WordCounter::default(),
            batch_offsets: Vec::new(),
        }
    }
}

impl FinalAggregator<'_> {
    /// Replaces `block` with the keys and aggregates of the next groups of `merge`. It is empty if none remain.
    pub fn fill_block(&mut self, merge: &mut Merge, block: &mut Block) -> Result<()> {
        self.reset_block(block);
        let (aggregates, can_batch) = (self.aggregates, self.aggregates.has_fixed_size_states());
        while !block.is_full()
            && self.long_values.is_empty()
            && merge.next_group()?
            && let Some(first_record) = merge.next_in_group()?
        {
            let start = block.text.len();
            first_record.append_value(&mut block.text);
            block.locations.push(RowLocation::RESULT.0);
            if can_batch && !merge.has_next_in_group()? {
                self.batch_offsets.push(start);
                continue;
            }
            self.record.clear();
            self.record.append_padded(&block.text.padded()[start..], block.text.len() - start);
            block.text.truncate(start);
            if !self.batch_offsets.is_empty() {
                aggregates.finalize_batch(self.key_count, &mut self.batch_offsets, block)?;
            }
            self.clear_states();
            self.merge_partial_state();
            self.reduce_group(merge, block)?;
        }
        aggregates.finalize_batch(self.key_count, &mut self.batch_offsets, block)
    }

    /// Replaces `block` with the aggregates of no rows. There must be no keys.
    pub fn fill_empty_group(&mut self, block: &mut Block) -> Result<()> {
        self.reset_block(block);
        self.clear_states();
        block.locations.push(RowLocation::RESULT.0);
        self.reduce_group(&mut Merge::default(), block)
    }

    fn reset_block(&mut self, block: &mut Block) {
        self.long_values.clear();
        block.reset(self.key_count + self.aggregates.functions.len());
    }

    fn clear_states(&mut self) {
        self.key.clear();
        for (accumulator, state) in self.aggregates.accumulators.iter().zip(&mut self.states) {
            state.clear(accumulator);
        }
    }

    /// Merges the remaining records of the current group of `merge`, and appends its cells to the columns of `block`.
    fn reduce_group(&mut self, merge: &mut Merge, block: &mut Block) -> Result<()> {
        let (aggregates, decimal_mark) =
            (self.aggregates, DecimalMark::from_options(&self.aggregates.parse_options).or_point());
        while let Some(record) = merge.next_in_group()? {
            match *record.subkey() {
                [high, low, record_kind, ..] => {
                    let offset = usize::from(u16::from_be_bytes([high, low]));
                    let (accumulator, state) = (&aggregates.accumulators[offset], &mut self.states[offset]);
                    match accumulator.kind {
                        _ if accumulator.is_mode => state.mode.add_count(record.value(), accumulator.has_keyed_items()),
                        AccumulatorKind::List { is_distinct: false, .. } => state.list.add_item(record.value())?,
                        AccumulatorKind::List { .. }
                            if state.list.add_distinct(record.value(), self.memory_limit)? => {}
                        AccumulatorKind::List { .. } => state.list.add_remaining_distinct(
                            self.job,
                            merge,
                            [high, low, record_kind],
                            self.memory_limit,
                        )?,
                        _ if record_kind == RecordKind::Floats as u8 => {
                            merge.unread_record();
                            quantile_filter::read_inputs(
                                merge,
                                &[high, low, record_kind],
                                state.moments.count,
                                &accumulator.fractions,
                                &mut state.quantile_values,
                            )?;
                        }
                        _ if record_kind == RecordKind::NarrowWords as u8 => {
                            self.narrow_words.begin_group(record);
                            state.moments.count += self.narrow_words.count_values(
                                self.job,
                                merge,
                                [high, low, record_kind],
                                self.memory_limit,
                            )?;
                        }
                        _ if record_kind == RecordKind::WideWords as u8 => {
                            self.wide_words.begin_group(record);
                            state.moments.count += self.wide_words.count_values(
                                self.job,
                                merge,
                                [high, low, record_kind],
                                self.memory_limit,
                            )?;
                        }
                        AccumulatorKind::Distinct(required) => {
                            self.distinct.begin_group(record, required.values);
                            let form = DistinctForm::select(accumulator, required);
                            let add_value =
                                &mut |value_text: &[u8]| state.add_distinct(required, form, value_text, decimal_mark);
                            self.distinct.for_each_value(
                                self.job,
                                merge,
                                [high, low, record_kind],
                                self.memory_limit,
                                add_value,
                            )?
                        }
                        _ => state.merge_record(accumulator, record_kind, record.value())?,
                    }
                }
                _ => {
                    self.record.clear();
                    record.append_value(&mut self.record);
                    self.merge_partial_state();
                }
            }
        }
        let mut offset = block.text.len();
        block.text.append_padded(self.key.padded(), self.key.len());
        block.columns[..self.key_count]
            .iter_mut()
            .for_each(|cells| cells.push(packed::unpack_key_cell(&block.text, &mut offset)));
        for (column, (function, accumulator)) in (self.key_count..).zip(&aggregates.functions) {
            let long_values = self.is_output_only[column - self.key_count].then_some(&mut self.long_values);
            let cell = self.states[*accumulator].finalize(
                function,
                &aggregates.accumulators[*accumulator],
                block,
                long_values,
            )?;
            block.columns[column].push(cell);
        }
        Ok(())
    }

    /// Merges `self.record`, the fixed-size state that one group table emitted for the current group.
    #[inline(always)]
    fn merge_partial_state(&mut self) {
        let (value, mut offset) = (&self.record, 0);
        (0..self.key_count).for_each(|_| _ = packed::unpack_key_cell(value, &mut offset));
        // Equal keys may arrive as different cells, unless they are text. The smallest encoding is chosen for determinism.
        let is_same_key =
            self.key_count == 1 && !self.key.is_empty() && (value[0] | self.key[0]) >> 4 == Kind::Text as u8;
        if self.key.is_empty() || !is_same_key && value[..offset] < *self.key {
            self.key.clear();
            self.key.append_padded(value.padded(), offset);
        }
        let partial_state = PartialState::new(self.aggregates, value, offset);
        let mut offset = partial_state.locate_selected_rows();
        for (accumulator, state) in self.aggregates.accumulators.iter().zip(&mut self.states) {
            if !matches!(accumulator.kind, AccumulatorKind::FirstInOrder(_)) {
                partial_state.add_moments(accumulator, &mut state.moments);
            } else if let Some(row) = read_selected_row(value, &mut offset)
                && (state.selected_key.is_empty() || value[row.key.clone()] < *state.selected_key)
            {
                state.selected_value.clear();
                state.selected_value.append_padded(&value.padded()[row.key.end..], offset - row.key.end);
                value[row.key].clone_into(&mut state.selected_key);
            }
        }
    }
}

impl AccumulatorSpec {
    /// Returns the result of a `min`, `max`, `first` or `last` that selected `cell`.
    #[inline(always)]
    pub(super) fn convert_selected(&self, block: &mut Block, cell: Cell) -> Cell {
        let is_number = self.extreme.is_some_and(|spec| spec.class == ValueClass::Number);
        if is_number && cell.is_kind(Kind::Text) { convert_numeric_text(block, cell) } else { cell }
    }

    /// Returns a cell of `block` for `number`, the result of `function` for a group with these `moments`.
    #[inline(always)]
    pub(super) fn store_result(
        &self,
        function: &AggregateFunction,
        number: Option<Number>,
        moments: &Moments,
        block: &mut Block,
    ) -> Result<Cell> {
        // Floats overflow to infinity, but exact inputs must not.
        if number.as_ref().is_some_and(|number| !number.is_finite())
            && !moments.has_floats()
            && self.argument_type != ColumnType::Double
        {
            fail!("a group's {} is too large for a 64-bit float", function.name());
        }
        Ok(number.map_or(Cell::NULL, |number| store_number(block, number)))
    }
}

impl AccumulatorState {
    #[inline(always)]
    fn clear(&mut self, accumulator: &AccumulatorSpec) {
        self.moments = Moments::default();
        if !matches!(
            accumulator.kind,
            AccumulatorKind::Count | AccumulatorKind::Numeric(RequiredStatistics { values: false, .. })
        ) {
            self.quantile_values.clear();
            self.selected_key.clear();
            self.selected_value.clear();
            self.list.clear();
            self.mode.clear();
        }
    }

    #[inline(always)]
    fn add_distinct(
        &mut self,
        required: RequiredStatistics,
        form: DistinctForm,
        value_text: &[u8],
        decimal_mark: DecimalMark,
    ) -> Result<()> {
        if !required.sum && !required.values {
            self.moments.count += 1;
            return Ok(());
        }
        let (is_value, value_text) = match value_text {
            [SCALE_MARKER, zero @ ..] => (false, zero),
            _ => (true, value_text),
        };
        let decimal = if form == DistinctForm::Float { None } else { number::parse(value_text, decimal_mark) };
        let number = decimal.unwrap_or_else(|| Number::Float(number::parse_float(value_text).unwrap_or(f64::NAN)));
        self.moments.count += u64::from(is_value);
        self.moments.add_number(&number);
        if required.values && is_value {
            let (float, is_exact) = encode_number(&number);
            self.quantile_values.add_floats(&float.to_ne_bytes())?;
            if !is_exact {
                self.quantile_values.add_precise(&number)?;
            }
        }
        Ok(())
    }

    fn merge_record(&mut self, accumulator: &AccumulatorSpec, record_kind: u8, value: &[u8]) -> Result<()> {
        if record_kind == RecordKind::FloatSum as u8 || record_kind == RecordKind::FloatSumOfSquares as u8 {
            let Moments { float_sum, float_sum_of_squares, .. } = &mut self.moments;
            let total = if record_kind == RecordKind::FloatSum as u8 { float_sum } else { float_sum_of_squares };
            total.add_serialized(value);
            return Ok(());
        }
        let Some(number) = number::parse(value, DecimalMark::Point) else {
            fail!("a sum of {} has more than {} digits, which is the limit", accumulator.label, number::DIGIT_LIMIT);
        };
        match record_kind {
            _ if record_kind == RecordKind::Sum as u8 => self.moments.sum.add(&number),
            _ if record_kind == RecordKind::SumOfSquares as u8 => self.moments.sum_of_squares.add(&number),
            _ => self.quantile_values.add_precise(&number)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn finalize(
        &mut self,
        function: &AggregateFunction,
        accumulator: &AccumulatorSpec,
        block: &mut Block,
        long_values: Option<&mut Vec<LongValue>>,
    ) -> Result<Cell> {
        use AggregateFunction as F;
        let number = match function {
            F::Count => return Ok(Cell::from_count(self.moments.count)),
            F::Min | F::Max | F::First | F::Last if self.selected_value.is_empty() => None,
            F::List => return self.list.finish(block, long_values),
            F::Min | F::Max | F::First | F::Last => {
                let mut offset = block.text.len();
                block.text.append(&self.selected_value);
                let cell = packed::unpack_cell(&block.text, &mut offset);
                return Ok(accumulator.convert_selected(block, cell));
            }
            F::Mode => return Ok(self.mode.finish(accumulator.argument_type, block)),
            F::DiscreteQuantile(fraction) => {
                self.quantile_values.select_quantile(fraction, accumulator.argument_type == ColumnType::Double)?
            }
            F::Quantile(fraction) => {
                let are_floats = accumulator.argument_type == ColumnType::Double;
                self.quantile_values.compute_quantile(fraction, are_floats)?.map(Number::Float)
            }
            F::Sum | F::UnroundedSum | F::Avg | F::Stddev | F::StddevPop | F::Variance | F::VariancePop => {
                self.moments.compute_statistic(function)
            }
        };
        accumulator.store_result(function, number, &self.moments, block)
    }
}
