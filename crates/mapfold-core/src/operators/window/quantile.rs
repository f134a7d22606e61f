//! Exact quantiles over sliding frames, in O(log n) for each row. A tree of counts finds the value at any rank.

use super::batch::Batch;
use super::count_tree::CountTree;
use super::distinct::ValueIds;
use super::inputs::Equality;
use super::sliding::SlidingState;
use crate::Result;
use crate::block::{Block, Cell};
use crate::expr::store_number;
use crate::operators::aggregate::quantile::{QuantileValues, encode_number};
use crate::types::Number;

#[derive(Clone)]
pub(super) struct QuantileSpec {
    pub input: usize,
    pub fraction: Number,
    /// Whether the result is one of the values, rather than interpolated.
    pub is_discrete: bool,
    pub are_floats: bool,
}

pub(super) struct SlidingQuantile {
    spec: QuantileSpec,
    ids: ValueIds,
    counts: CountTree,
    /// The one or two values at the quantile.
    neighbors: QuantileValues,
}

impl SlidingQuantile {
    pub fn new(spec: QuantileSpec, memory: usize) -> SlidingQuantile {
        let (ids, counts) = (ValueIds::new(spec.input, Equality::Value, memory), CountTree::new(memory));
        SlidingQuantile { spec, ids, counts, neighbors: QuantileValues::new(usize::MAX) }
    }
}

impl SlidingState for SlidingQuantile {
    fn begin_batch(&mut self, batch: &mut Batch) -> Result<()> {
        self.ids.assign_ids(batch).map(|id_count| self.counts.reset(id_count))
    }

    #[inline(always)]
    fn add_row(&mut self, _batch: &mut Batch, row: usize) -> Result<()> {
        self.ids.get_id(row)?.map_or(Ok(()), |id| self.counts.update_sums(id, 1))
    }

    #[inline(always)]
    fn remove_row(&mut self, _batch: &mut Batch, row: usize) -> Result<()> {
        self.ids.get_id(row)?.map_or(Ok(()), |id| self.counts.update_sums(id, -1))
    }

    fn compute_result(&mut self, batch: &mut Batch, block: &mut Block) -> Result<Cell> {
        let count @ 1.. = self.counts.get_root()? as i64 else { return Ok(Cell::NULL) };
        let QuantileSpec { fraction, is_discrete, are_floats, .. } = &self.spec;
        // The zero-based rank of the quantile, which may lie between two values.
        let position = match is_discrete {
            true => Number::Small(
                (-1 - fraction.multiply(&Number::Small(-count, 0)).floor().to_integer().unwrap_or(0)).max(0),
                0,
            ),
            false => fraction.multiply(&Number::Small(count - 1, 0)),
        };
        let (low_rank, weight) =
            (position.floor().to_integer().unwrap_or(0) as u64, position.subtract(&position.floor()));
        self.neighbors.clear();
        for rank in low_rank..=low_rank + u64::from(!weight.is_zero()) {
            let row = self.ids.get_first_row(self.counts.select_rank(rank)?)?;
            if let Some(number) = batch.inputs[self.ids.input].get_number(row, &batch.parse_options)? {
                let (float_bits, is_exact) = encode_number(&number);
                self.neighbors.add_floats(&float_bits.to_ne_bytes())?;
                if !is_exact {
                    self.neighbors.add_precise(&number)?;
                }
            }
        }
        let quantile = match is_discrete {
            true => self.neighbors.select_quantile(&weight, *are_floats)?,
            false => self.neighbors.compute_quantile(&weight, *are_floats)?.map(Number::Float),
        };
        Ok(quantile.map_or(Cell::NULL, |quantile| store_number(block, quantile)))
    }
}
