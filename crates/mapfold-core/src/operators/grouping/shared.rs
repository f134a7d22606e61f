//! The group tables that all tasks of a stage share, one for each partition of the keys.
//!
//! A full table updates its groups but adds no others, and the rows that it refuses are spilled. A table in which
//! nearly every key is new is bypassed, since sorting its rows costs no more than sorting its groups.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use super::Combiner;
use super::keys::{Grouping, KeyDictionary, PartitionRows};
use super::row_spill::SpillWriter;
use super::table::{GroupTable, InsertContext};
use crate::Result;
use crate::hash::KeyTable;
use crate::spill::Sorter;
use crate::sync::lock;

/// The minimum size of a table in bytes. Smaller tables would fragment the per-thread allocator heaps.
const MIN_TABLE_SIZE: usize = 8 << 20;
/// More tables would leave too few rows of a block to each to amortize its lock.
const MAX_PARTITION_COUNT: usize = 128;
/// Partitioning cannot reduce the memory of fewer groups than this.
pub(super) const MIN_GROUPS_TO_PARTITION: usize = 1024;
/// Rows between hit-rate checks, over all tables. If over 99.5% of a table's lookups miss, it is flushed and bypassed.
const HIT_RATE_CHECK_INTERVAL: usize = 1 << 20;
/// After a failed hit-rate check, combining is bypassed for this multiple of the rows that were checked.
pub(crate) const BYPASS_FACTOR: usize = 8;

#[derive(Default)]
enum TableState<'a, C: Combiner> {
    #[default]
    Unused,
    Open(GroupTable<'a, C>),
    /// The states outgrew the table's memory, so all further rows are spilled.
    Closed,
}

struct Partition<'a, C: Combiner> {
    state: Mutex<TableState<'a, C>>,
    /// Set while the lock is held for a flush or a rehash, which is too long to wait for.
    is_busy: AtomicBool,
}

pub(super) struct SharedTables<'a, C: Combiner> {
    grouping: &'a Grouping,
    combiner: &'a C,
    partitions: Vec<Partition<'a, C>>,
    /// The memory limit of each table, in bytes.
    memory_limit: usize,
    /// Set once a task has finished its input. Such tasks combine spilled rows in half of the tables' memory.
    is_limit_halved: AtomicBool,
}

impl<'a, C: Combiner> SharedTables<'a, C> {
    /// Creates tables for `thread_count` tasks that use at most `memory` bytes in total.
    pub fn new(grouping: &'a Grouping, combiner: &'a C, thread_count: usize, memory: usize) -> SharedTables<'a, C> {
        let partition_count = match thread_count {
            1 => 1,
            _ => (2 * thread_count).min(memory / MIN_TABLE_SIZE / 2).clamp(4, MAX_PARTITION_COUNT).next_power_of_two(),
        };
        let create_partition = |_| Partition { state: Mutex::default(), is_busy: AtomicBool::new(false) };
        SharedTables {
            grouping,
            combiner,
            partitions: (0..partition_count).map(create_partition).collect(),
            memory_limit: (memory / partition_count).min(KeyTable::TEXT_LIMIT / 2),
            is_limit_halved: AtomicBool::new(false),
        }
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    /// Inserts each of `rows` into the table with the same index, or spills it. Rows that remain belong in the task's
    /// local table. Returns true if any table is being bypassed.
    pub fn insert_partitions(
        &self,
        rows: &mut [PartitionRows],
        context: &mut InsertContext<C::Columns>,
        spill: &mut SpillWriter,
    ) -> Result<bool> {
        // A partition that holds most of the rows has a hot key, for which all tasks would contend.
        let max_len = if rows.len() > 1 { context.block.row_count() / 4 * 3 + 8 } else { usize::MAX };
        let mut pending: Vec<_> = (0..rows.len()).filter(|&index| (1..=max_len).contains(&rows[index].len())).collect();
        let mut is_bypassed = false;
        while let Some((index, mut state)) = self.lock_any(&mut pending) {
            let (partition, rows) = (&self.partitions[index], &mut rows[index]);
            let should_spill = self.insert_rows(partition, &mut state, rows, context)?;
            drop(state);
            is_bypassed |= !should_spill;
            if should_spill && rows.len() > 0 {
                if let Some(heads) = self.combiner.get_deciding_heads(context.columns)
                    && let Some(KeyDictionary { spill_filter: Some(filter), .. }) = self.grouping.get_dictionary()
                {
                    filter.retain_candidates(&mut rows.ids, heads);
                }
                spill.push_rows(context.block, rows.iter_hashes())?;
                rows.clear();
            }
        }
        Ok(is_bypassed)
    }

    /// Removes a partition index from `pending` and locks its table. It blocks only if all of them are locked, and never
    /// for a busy one.
    fn lock_any(&self, pending: &mut Vec<usize>) -> Option<(usize, MutexGuard<'_, TableState<'a, C>>)> {
        let try_lock = |position: usize| Some((position, self.partitions[pending[position]].state.try_lock().ok()?));
        let (position, state) = (0..pending.len()).find_map(try_lock).or_else(|| {
            let position = pending.iter().position(|&index| !self.partitions[index].is_busy.load(Relaxed))?;
            Some((position, lock(&self.partitions[pending[position]].state)))
        })?;
        Some((pending.swap_remove(position), state))
    }

    /// Returns true if the rows that remain in `rows` should be spilled, and false if the table is being bypassed.
    fn insert_rows(
        &self,
        partition: &Partition<'a, C>,
        state: &mut TableState<'a, C>,
        rows: &mut PartitionRows,
        context: &mut InsertContext<C::Columns>,
    ) -> Result<bool> {
        let create_table = || GroupTable::new(self.grouping, self.combiner, self.partitions.len());
        if matches!(state, TableState::Unused) {
            *state = TableState::Open(create_table());
        }
        let TableState::Open(table) = state else { return Ok(true) };
        if table.bypass_row_count > 0 {
            table.bypass_row_count = table.bypass_row_count.saturating_sub(rows.len());
            return Ok(false);
        }
        let memory_limit = self.memory_limit >> u32::from(self.is_limit_halved.load(Relaxed));
        let has_capacity = table.memory_usage(rows.len()) < memory_limit / 16 * 15;
        let may_rehash =
            has_capacity && table.groups.get_key_table_mut().is_some_and(|keys| keys.needs_growth(rows.len()));
        if may_rehash {
            partition.is_busy.store(true, Relaxed);
        }
        table.insert_rows(rows, has_capacity, context)?;
        if may_rehash {
            partition.is_busy.store(false, Relaxed);
        }
        let mut next_state = None;
        if table.lookup_count > HIT_RATE_CHECK_INTERVAL / self.partitions.len() {
            if table.miss_count > table.lookup_count / 200 * 199 {
                let mut bypassed_table = create_table();
                bypassed_table.bypass_row_count = BYPASS_FACTOR * table.lookup_count;
                next_state = Some(TableState::Open(bypassed_table));
            }
            (table.lookup_count, table.miss_count) = (0, 0);
        }
        let exceeds_limit = table.memory_usage(0) > memory_limit;
        if exceeds_limit && table.groups.count() >= MIN_GROUPS_TO_PARTITION {
            next_state.get_or_insert(TableState::Closed);
        }
        if next_state.is_some() || exceeds_limit || table.should_flush() {
            partition.is_busy.store(true, Relaxed);
            match next_state {
                Some(next_state) => finish_table(std::mem::replace(state, next_state), context.sorter)?,
                None => table.flush(context.sorter)?,
            }
            partition.is_busy.store(false, Relaxed);
        }
        Ok(true)
    }

    /// Emits the groups of all tables. A locked table is skipped: the task that holds the lock is finishing it, or will
    /// call this function later.
    pub fn finish_tables(&self, sorter: &mut Sorter) -> Result<()> {
        self.is_limit_halved.store(true, Relaxed);
        for partition in &self.partitions {
            if let Ok(mut state) = partition.state.try_lock() {
                partition.is_busy.store(true, Relaxed);
                finish_table(std::mem::take(&mut state), sorter)?;
                partition.is_busy.store(false, Relaxed);
            }
        }
        Ok(())
    }
}

fn finish_table<C: Combiner>(state: TableState<C>, sorter: &mut Sorter) -> Result<()> {
    if let TableState::Open(table) = state { table.finish(sorter) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::{Block, Cell};
    use crate::executor::{Job, Settings};
    use crate::expr::Expr;
    use crate::operators::aggregate::CompiledAggregates;
    use crate::operators::grouping::groups::AssignedRows;
    use crate::operators::grouping::keys::GroupKeys;
    use crate::operators::grouping::row_spill::SpilledRows;
    use crate::operators::pipeline::BlockLayout;
    use crate::operators::row_codec::RowCodec;
    use crate::operators::values::create_values;

    const MEMORY: usize = 2 << 20;
    const BLOCK_ROW_COUNT: u64 = 1000;

    #[test]
    fn tables_refill_only_half_of_their_memory_after_a_task_has_finished() {
        let job = Job::new(Settings::default()).unwrap();
        let mut input = create_values(&job, 0, &[], BlockLayout { width: 1, joined_columns: [].into() }).unwrap();
        let grouping = Grouping::new(&job, &mut input, &[Expr::bound_column(0, "key".into())], None).unwrap();
        let combiner = CompiledAggregates::new(&job, 1, [].iter()).unwrap();
        let (tables, shuffle) = (SharedTables::new(&grouping, &combiner, 1, MEMORY), job.create_shuffle());
        let spilled_rows = SpilledRows::new(RowCodec::from_columns(&job, vec![0], false, 1), false, MEMORY);
        // Inserts more distinct keys than fit, and returns the table's peak memory usage.
        let fill_table = || {
            let (mut sorter, mut spill) = (shuffle.create_sorter(MEMORY), spilled_rows.create_writer());
            let (mut block, mut partitions, mut peak_size) = (Block::default(), [PartitionRows::default()], 0);
            for first_key in (0..60).map(|block_index| block_index * BLOCK_ROW_COUNT) {
                block.columns = vec![(first_key..first_key + BLOCK_ROW_COUNT).map(Cell::from_count).collect()];
                block.locations.resize(BLOCK_ROW_COUNT as usize, 0);
                grouping.partition_rows(&mut block, &mut GroupKeys::default(), &mut partitions).unwrap();
                let (columns, assigned, sorter) = (&Default::default(), &mut AssignedRows::default(), &mut sorter);
                let context = &mut InsertContext { block: &block, key_text: &block.text, columns, assigned, sorter };
                tables.insert_partitions(&mut partitions, context, &mut spill).unwrap();
                if let TableState::Open(table) = &*lock(&tables.partitions[0].state) {
                    peak_size = table.memory_usage(0).max(peak_size);
                }
            }
            tables.finish_tables(&mut sorter).unwrap();
            peak_size
        };
        let (first_size, second_size) = (fill_table(), fill_table());
        assert!((MEMORY / 2..=MEMORY).contains(&first_size), "{first_size}");
        assert!((MEMORY / 4..=MEMORY / 2).contains(&second_size), "{second_size}");
    }
}
