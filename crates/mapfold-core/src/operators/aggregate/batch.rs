//! Finalizes groups a column at a time. This applies to a group whose whole state is one record, as it is for nearly
//! every group when there are many.

use super::moments::Moments;
use super::state::{PartialState, read_selected_row};
use super::{AccumulatorKind, CompiledAggregates, RequiredStatistics};
use crate::Result;
use crate::block::{Block, Cell, packed};
use crate::expr::AggregateFunction;

impl CompiledAggregates {
    /// Returns true if no state grows with its group, so that [`CompiledAggregates::finalize_batch`] applies.
    pub(super) fn has_fixed_size_states(&self) -> bool {
        self.accumulators.iter().all(|accumulator| {
            matches!(
                accumulator.kind,
                AccumulatorKind::Count
                    | AccumulatorKind::Numeric(RequiredStatistics { values: false, .. })
                    | AccumulatorKind::FirstInOrder(_)
            )
        })
    }

    /// Appends the keys and aggregates of the records at `offsets` in the text of `block` to its columns, and clears
    /// `offsets`.
    pub(super) fn finalize_batch(&self, key_count: usize, offsets: &mut Vec<usize>, block: &mut Block) -> Result<()> {
        for cells in &mut block.columns[..key_count] {
            cells.extend(offsets.iter_mut().map(|offset| packed::unpack_key_cell(&block.text, offset)));
        }
        for (column, (function, accumulator_index)) in (key_count..).zip(&self.functions) {
            let accumulator = &self.accumulators[*accumulator_index];
            if *function == AggregateFunction::Count {
                let states = offsets.iter().map(|&offset| PartialState::new(self, &block.text, offset));
                block.columns[column].extend(states.map(|state| Cell::from_count(state.get_count(accumulator))));
            } else if matches!(accumulator.kind, AccumulatorKind::Numeric(_)) {
                for &offset in &*offsets {
                    let mut moments = Moments::default();
                    PartialState::new(self, &block.text, offset).add_moments(accumulator, &mut moments);
                    let cell =
                        accumulator.store_result(function, moments.compute_statistic(function), &moments, block)?;
                    block.columns[column].push(cell);
                }
            }
        }
        for offset in offsets.iter_mut() {
            *offset = PartialState::new(self, &block.text, *offset).locate_selected_rows();
        }
        for (accumulator_index, accumulator) in self.accumulators.iter().enumerate() {
            if !matches!(accumulator.kind, AccumulatorKind::FirstInOrder(_)) {
                continue;
            }
            let read_value = |offset: &mut usize| match read_selected_row(&block.text, offset) {
                Some(row) => accumulator.convert_selected(block, row.value),
                None => Cell::NULL,
            };
            let cells: Vec<_> = offsets.iter_mut().map(read_value).collect();
            for (column, _) in (key_count..).zip(&self.functions).filter(|(_, (_, index))| *index == accumulator_index)
            {
                block.columns[column].extend_from_slice(&cells);
            }
        }
        offsets.clear();
        Ok(())
    }
}
