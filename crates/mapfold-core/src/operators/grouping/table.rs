//! A group table: the groups, a combiner's state for each, and the hit rate that decides whether it is bypassed.

use super::groups::{AssignedRows, GroupMap};
use super::keys::{Grouping, PartitionRows};
use super::{Combiner, GroupedRows};
use crate::Result;
use crate::block::Block;
use crate::buffer::Buffer;
use crate::spill::Sorter;

pub(super) struct GroupTable<'a, C: Combiner> {
    combiner: &'a C,
    pub groups: GroupMap<'a>,
    states: C::States,
    /// The rows looked up since the last hit-rate check. `miss_count` counts those whose group was not present.
    pub lookup_count: usize,
    pub miss_count: usize,
    /// The number of rows for which combining remains bypassed.
    pub bypass_row_count: usize,
}

/// The block being inserted, with the task's scratch buffers and sorter.
pub(super) struct InsertContext<'w, 's, Columns> {
    pub block: &'w Block,
    /// The buffer that the block's probes refer to.
    pub key_text: &'w Buffer,
    pub columns: &'w Columns,
    pub assigned: &'w mut AssignedRows,
    pub sorter: &'w mut Sorter<'s>,
}

impl<'a, C: Combiner> GroupTable<'a, C> {
    /// Creates an empty table for one of `partition_count` partitions.
    pub fn new(grouping: &'a Grouping, combiner: &'a C, partition_count: usize) -> GroupTable<'a, C> {
        let (groups, states) =
            (GroupMap::new(grouping, grouping.get_dictionary(), partition_count), combiner.create_states());
        GroupTable { combiner, groups, states, lookup_count: 0, miss_count: 0, bypass_row_count: 0 }
    }

    /// Returns the memory usage in bytes after adding `additional_groups` keys.
    pub fn memory_usage(&self, additional_groups: usize) -> usize {
        self.groups.memory_usage(additional_groups) + self.combiner.memory_usage(&self.states)
    }

    pub fn should_flush(&self) -> bool {
        self.combiner.should_flush(&self.states, self.groups.count())
    }

    /// Moves the rows of `partition` into the table. If `may_grow` is false, the rows of new groups remain.
    pub fn insert_rows(
        &mut self,
        partition: &mut PartitionRows,
        may_grow: bool,
        context: &mut InsertContext<C::Columns>,
    ) -> Result<()> {
        let initial_group_count = self.groups.count();
        self.groups.assign_groups(context.key_text, partition, may_grow, context.assigned);
        self.lookup_count += partition.len();
        self.miss_count += partition.len();
        self.update_states(initial_group_count, context)
    }

    /// Adds the assigned rows of `context` to their groups, of which `initial_group_count` existed before.
    pub fn update_states(&mut self, initial_group_count: usize, context: &mut InsertContext<C::Columns>) -> Result<()> {
        let InsertContext { block, columns, assigned: AssignedRows { rows, group_indexes }, sorter, .. } = context;
        self.lookup_count += rows.len();
        self.miss_count += self.groups.count() - initial_group_count;
        let grouped_rows = GroupedRows { block, columns: *columns, groups: &self.groups, rows, group_indexes };
        self.combiner.update_states(&mut self.states, grouped_rows, sorter)
    }

    /// Emits and removes all groups, and retains the allocated memory.
    pub fn flush(&mut self, sorter: &mut Sorter) -> Result<()> {
        self.combiner.flush_states(&mut self.states, &self.groups, sorter)?;
        self.groups.clear();
        Ok(())
    }

    /// Emits all groups.
    pub fn finish(mut self, sorter: &mut Sorter) -> Result<()> {
        self.groups.close();
        self.combiner.flush_states(&mut self.states, &self.groups, sorter)
    }
}
