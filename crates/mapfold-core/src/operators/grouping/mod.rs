//! The map side of a verb with `-g`: rows are combined in group tables, which are flushed to the shuffle.
//!
//! Any row may go to any table, because the partial states of a group are merged after the shuffle. A table may
//! therefore also distinguish keys that have the same sort key, such as the number 7 and the text "7".

mod cache;
mod groups;
mod key_order;
mod keys;
mod row_spill;
mod shared;
mod spill_filter;
mod stage;
mod table;

pub use groups::GroupMap;
pub use keys::Grouping;
pub(super) use shared::BYPASS_FACTOR;

use crate::Result;
use crate::block::Block;
use crate::expr::Expr;
use crate::plan::bound::ColumnSet;
use crate::runtime::memory::{PREFETCH_DISTANCE, prefetch};
use crate::spill::Sorter;

/// A verb's map-side aggregation of the rows in each group.
pub trait Combiner: Sync {
    /// The values evaluated for one block.
    type Columns: Default;
    /// The state of all groups in one table.
    type States: Send;

    fn describe_inputs(&self) -> CombinerInputs;

    fn create_states(&self) -> Self::States;

    /// Evaluates `columns` for `block`. This may reject rows.
    fn evaluate(&self, block: &mut Block, columns: &mut Self::Columns);

    /// Updates `states` with `rows`. Records may also be emitted directly to `sorter`.
    fn update_states(
        &self,
        states: &mut Self::States,
        rows: GroupedRows<Self::Columns>,
        sorter: &mut Sorter,
    ) -> Result<()>;

    /// Returns the memory usage of `states` in bytes.
    fn memory_usage(&self, states: &Self::States) -> usize;

    /// Returns true if the states should be flushed now, even though the memory limit has not been reached.
    fn should_flush(&self, _states: &Self::States, _group_count: usize) -> bool {
        false
    }

    /// Returns the sort key head of each row, if the combiner retains only the rows with the smallest keys.
    fn get_deciding_heads<'c>(&self, _columns: &'c Self::Columns) -> Option<&'c [u64]> {
        None
    }

    /// Emits `states` to `sorter` and clears them.
    fn flush_states(&self, states: &mut Self::States, groups: &GroupMap, sorter: &mut Sorter) -> Result<()>;
}

/// What a combiner reads of each row, and so what a spilled row must retain.
#[derive(Clone, Default)]
pub struct CombinerInputs {
    pub columns: ColumnSet,
    pub has_positions: bool,
    pub has_locations: bool,
    /// The approximate bytes that one row adds to the evaluated columns and, if its group is new, to the states.
    pub row_size: usize,
}

impl CombinerInputs {
    /// Adds the columns that `exprs` read.
    pub fn add_exprs<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        self.columns.extend(exprs.into_iter().flat_map(Expr::iter_bound_columns).map(|column| column.index));
    }
}

/// The rows of a block that are assigned to one table.
pub struct GroupedRows<'a, Columns> {
    pub block: &'a Block,
    pub columns: &'a Columns,
    pub groups: &'a GroupMap<'a>,
    pub rows: &'a [u32],
    /// The group index of each of `rows`.
    pub group_indexes: &'a [u32],
}

impl<Columns> GroupedRows<'_, Columns> {
    pub fn has_all_rows(&self) -> bool {
        self.rows.len() == self.block.row_count()
    }

    /// Replaces `candidates` with the row and the group of each row for which `is_candidate`, given the row and the state of
    /// its group, returns true. No branch depends on that result.
    #[inline(always)]
    pub fn select_candidates<T: Copy>(
        &self,
        states: &mut [T],
        is_candidate: impl Fn(usize, T) -> bool,
        candidates: &mut Vec<[u32; 2]>,
    ) {
        candidates.resize(self.rows.len(), [0; 2]);
        let (slots, mut count) = (candidates.as_mut_slice(), 0);
        self.for_each_row(
            states,
            prefetch,
            #[inline(always)]
            |states, row, group| {
                slots[count] = [row as u32, group as u32];
                count += usize::from(is_candidate(row, states[group]));
            },
        );
        candidates.truncate(count);
    }

    /// Calls `update` with `states` and the index and group of each row. If `states` exceed the CPU cache, calls
    /// `prefetch_group` with each group some rows earlier.
    #[inline(always)]
    pub fn for_each_row<T>(
        &self,
        states: &mut [T],
        prefetch_group: impl Fn(&[T], usize),
        mut update: impl FnMut(&mut [T], usize, usize),
    ) {
        const MAX_CACHED_SIZE: usize = 384 << 10;
        /// A loop of constant length is unrolled.
        const CHUNK_LEN: usize = 4;
        if self.has_all_rows() && size_of_val(states) <= MAX_CACHED_SIZE {
            let (chunks, remainder) = self.group_indexes[..self.block.row_count()].as_chunks::<CHUNK_LEN>();
            for (index, chunk) in chunks.iter().enumerate() {
                for (offset, &group) in chunk.iter().enumerate() {
                    update(states, index * CHUNK_LEN + offset, group as usize);
                }
            }
            for (row, &group) in (chunks.len() * CHUNK_LEN..).zip(remainder) {
                update(states, row, group as usize);
            }
            return;
        }
        let groups = self.group_indexes;
        groups.iter().take(PREFETCH_DISTANCE).for_each(|&group| prefetch_group(states, group as usize));
        for (index, (&row, &group)) in self.rows.iter().zip(groups).enumerate() {
            if let Some(&upcoming_group) = groups.get(index + PREFETCH_DISTANCE) {
                prefetch_group(states, upcoming_group as usize);
            }
            update(states, row as usize, group as usize);
        }
    }
}

/// Replaces `sorted` with a stable counting sort of `items` by `groups`. Returns `offsets`, where group `g` is
/// `sorted[offsets[g]..offsets[g + 1]]`.
pub fn sort_by_group<T: Copy + Default>(
    groups: &[u32],
    group_count: usize,
    items: impl Iterator<Item = T>,
    sorted: &mut Vec<T>,
) -> Vec<u32> {
    if group_count == 1 {
        sorted.clear();
        sorted.extend(items);
        return vec![0, groups.len() as u32];
    }
    let mut offsets = vec![0u32; group_count + 2];
    sorted.resize(groups.len(), T::default());
    groups.iter().for_each(|&group| offsets[group as usize + 2] += 1);
    (2..offsets.len()).for_each(|index| offsets[index] += offsets[index - 1]);
    for (&group, item) in groups.iter().zip(items) {
        let next = &mut offsets[group as usize + 1];
        sorted[*next as usize] = item;
        *next += 1;
    }
    offsets
}
