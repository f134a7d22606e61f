//! The stage that combines rows by key.
//!
//! Each task starts with a local table. Once that exceeds the CPU cache, the task partitions its rows among the
//! [shared tables](super::shared), so that each key is stored once regardless of the thread count. After its input, a
//! task combines [spilled rows](super::row_spill), one partition at a time.

use super::Combiner;
use super::cache::GroupCache;
use super::groups::AssignedRows;
use super::key_order::KeyOrder;
use super::keys::{GroupKeys, Grouping, PartitionRows};
use super::row_spill::{SpillWriter, SpilledRows};
use super::shared::{BYPASS_FACTOR, MIN_GROUPS_TO_PARTITION, SharedTables};
use super::table::{GroupTable, InsertContext};
use crate::Result;
use crate::block::Block;
use crate::executor::{BadRows, Job};
use crate::hash::KeyTable;
use crate::operators::pipeline::{Pipeline, PipelineTask};
use crate::operators::row_codec::RowCodec;
use crate::runtime::memory::Reservation;
use crate::spill::{Shuffle, Sorter};
use crate::sync::OnceResult;

/// The number of groups up to which a table stays in the CPU cache.
const MAX_CACHED_GROUPS: usize = 16 << 10;
/// A task switches to the shared tables when its local table exceeds this size in bytes, and is expected to exceed its
/// share of [`MAX_TOTAL_LOCAL_SIZE`].
const MAX_LOCAL_TABLE_SIZE: usize = 6 << 20;
const MAX_TOTAL_LOCAL_SIZE: usize = 48 << 20;

/// The evaluated values and new states of one block may take this many bytes under any memory limit.
const MIN_BLOCK_MEMORY: usize = 1 << 20;

/// The state shared by the tasks of a combine stage. Sizes are in bytes.
struct CombineStage<'a, C: Combiner> {
    grouping: &'a Grouping,
    combiner: &'a C,
    shared_tables: SharedTables<'a, C>,
    spilled_rows: SpilledRows,
    /// The expected size of a local table above which its task switches to the shared tables.
    partitioning_threshold: usize,
    /// The size limit of a local table beside the shared tables.
    local_memory_limit: usize,
    /// The size limit of a local table while it may use the memory of the shared tables too.
    exclusive_memory_limit: usize,
    /// Memory limits are checked between blocks, so longer blocks are divided.
    max_block_rows: usize,
    sorter_memory: usize,
    _reservation: Option<Reservation>,
}

struct CombineTask<'a, 's, C: Combiner> {
    stage: &'s CombineStage<'a, C>,
    local_table: GroupTable<'a, C>,
    cache: GroupCache,
    key_order: KeyOrder,
    keys: GroupKeys,
    columns: C::Columns,
    partitions: Vec<PartitionRows>,
    assigned: AssignedRows,
    sorter: Sorter<'s>,
    uses_shared_tables: bool,
}

impl Grouping {
    /// Runs the stage that combines the rows of `input` by key.
    pub fn combine(
        &self,
        job: &Job,
        input: &Pipeline,
        name: &str,
        combiner: &impl Combiner,
        shuffle: &Shuffle,
    ) -> Result<()> {
        // Only a process that runs tasks loads the dictionary, whose size determines the memory of the tables.
        let stage = OnceResult::new();
        input.run(job, name, |task| {
            let stage = stage.get_or_build(|| self.create_stage(job, input.reads_shuffle(), combiner))?;
            CombineTask::new(stage, shuffle.create_sorter(stage.sorter_memory)).run(task)
        })
    }

    fn create_stage<'a, C: Combiner>(
        &'a self,
        job: &Job,
        reads_shuffle: bool,
        combiner: &'a C,
    ) -> Result<CombineStage<'a, C>> {
        self.load_dictionary()?;
        let (reservation, thread_count) = (job.reserve_shared_tables(reads_shuffle), job.threads());
        let memory_third = job.task_memory() / 3;
        // Without a reservation, each task gives a third of its own memory to the shared tables.
        let (shared_memory, sorter_memory) = match &reservation {
            Some((_, usable_bytes)) => (*usable_bytes, 2 * memory_third),
            None => (thread_count * memory_third, memory_third),
        };
        let mut inputs = combiner.describe_inputs();
        inputs.columns.extend(&self.input_columns);
        let codec = RowCodec::from_columns(job, inputs.columns.into_iter().collect(), inputs.has_locations, self.width);
        let exclusive_memory_limit = (memory_third + shared_memory / thread_count / 2).min(KeyTable::TEXT_LIMIT / 2);
        Ok(CombineStage {
            grouping: self,
            combiner,
            shared_tables: SharedTables::new(self, combiner, thread_count, shared_memory),
            spilled_rows: SpilledRows::new(codec, inputs.has_positions, memory_third / 2),
            partitioning_threshold: (MAX_TOTAL_LOCAL_SIZE / thread_count)
                .max(MAX_LOCAL_TABLE_SIZE)
                .min(exclusive_memory_limit),
            local_memory_limit: (memory_third / 2).min(KeyTable::TEXT_LIMIT / 2),
            exclusive_memory_limit,
            max_block_rows: ((memory_third / 4).max(MIN_BLOCK_MEMORY) / inputs.row_size.max(1)).max(1),
            sorter_memory,
            _reservation: reservation.map(|(reservation, _)| reservation),
        })
    }
}

impl<'a, 's, C: Combiner> CombineTask<'a, 's, C> {
    fn new(stage: &'s CombineStage<'a, C>, sorter: Sorter<'s>) -> CombineTask<'a, 's, C> {
        CombineTask {
            stage,
            local_table: GroupTable::new(stage.grouping, stage.combiner, 1),
            cache: GroupCache::default(),
            key_order: KeyOrder::default(),
            keys: GroupKeys::default(),
            columns: C::Columns::default(),
            partitions: Vec::new(),
            assigned: AssignedRows::default(),
            sorter,
            uses_shared_tables: false,
        }
    }

    fn run(mut self, task: &mut PipelineTask) -> Result<()> {
        let (stage, stops_at_bad_row) = (self.stage, matches!(task.get_job().settings().bad_rows, BadRows::Stop));
        let mut spill = stage.spilled_rows.create_writer();
        task.for_each_block(|block, context| {
            block.for_each_slice(stage.max_block_rows, |block| {
                let row_count = block.row_count();
                context.compute_without_rejected_rows(block, |block| self.evaluate(block))?;
                self.insert_block(block, &mut spill)?;
                Ok(!stops_at_bad_row || block.row_count() == row_count)
            })
        })?;
        spill.finish()?;
        self.finish_local_table()?;
        stage.shared_tables.finish_tables(&mut self.sorter)?;
        self.combine_spilled_rows(task.get_job())?;
        self.sorter.finish()
    }

    /// Inserts the rows of an evaluated `block`.
    fn insert_block(&mut self, block: &mut Block, spill: &mut SpillWriter) -> Result<()> {
        if self.uses_shared_tables {
            self.insert_into_shared_tables(block, spill)?;
            return self.limit_local_table(self.stage.local_memory_limit);
        }
        let initial_group_count = self.local_table.groups.count();
        self.insert_into_local_table(block)?;
        let groups = &self.local_table.groups;
        let push_key = |group, out: &mut _| groups.push_key(group, out);
        self.key_order.add_block(&self.assigned.group_indexes, initial_group_count..groups.count(), push_key);
        if self.key_order.is_sorted() && groups.count() >= MAX_CACHED_GROUPS {
            return self.flush_local_table();
        }
        self.uses_shared_tables = self.should_partition(initial_group_count, block.row_count());
        if self.uses_shared_tables {
            self.finish_local_table()
        } else {
            self.limit_local_table(self.stage.exclusive_memory_limit)
        }
    }

    /// Combines the rows that finished tasks have spilled. Their expressions have been evaluated once, so none is
    /// rejected.
    fn combine_spilled_rows(&mut self, job: &Job) -> Result<()> {
        let (stage, mut block) = (self.stage, Block::default());
        while let Some(mut chunk_lists) = stage.spilled_rows.take_partition() {
            while stage.spilled_rows.read_block(&mut chunk_lists, &mut block)? {
                job.check_cancelled()?;
                block.for_each_slice(stage.max_block_rows, |block| {
                    self.evaluate(block);
                    self.insert_into_local_table(block)?;
                    self.limit_local_table(stage.exclusive_memory_limit).map(|()| true)
                })?;
            }
            self.flush_local_table()?;
        }
        Ok(())
    }

    fn evaluate(&mut self, block: &mut Block) {
        self.stage.grouping.evaluate(block, &mut self.keys);
        self.stage.combiner.evaluate(block, &mut self.columns);
    }

    fn insert_into_local_table(&mut self, block: &mut Block) -> Result<()> {
        let CombineTask { stage, local_table, cache, key_order, keys, columns, partitions, assigned, sorter, .. } =
            self;
        let initial_group_count = local_table.groups.count();
        if let Some(key_table) = local_table.groups.get_key_table_mut() {
            stage.grouping.fetch_deferred_keys(block)?;
            let key_columns = stage.grouping.get_key_columns(block, &keys.computed_columns);
            let assign = if key_order.is_sorted() { GroupCache::assign_runs } else { GroupCache::assign_groups };
            assign(cache, key_table, block, &key_columns, &mut assigned.group_indexes);
            assigned.select_all_rows(block.row_count());
        } else {
            partitions.resize(1, PartitionRows::default());
            stage.grouping.partition_rows(block, keys, partitions)?;
            local_table.groups.assign_groups(&block.text, &mut partitions[0], true, assigned);
        }
        let context = &mut InsertContext { block, key_text: &block.text, columns, assigned, sorter };
        local_table.update_states(initial_group_count, context)
    }

    fn insert_into_shared_tables(&mut self, block: &mut Block, spill: &mut SpillWriter) -> Result<()> {
        let CombineTask { stage, local_table, keys, columns, partitions, assigned, sorter, .. } = self;
        partitions.resize(stage.shared_tables.partition_count(), PartitionRows::default());
        stage.grouping.partition_rows(block, keys, partitions)?;
        let key_text = stage.grouping.get_key_text(block, keys);
        let context = &mut InsertContext { block, key_text, columns, assigned, sorter };
        if stage.shared_tables.insert_partitions(partitions, context, spill)? {
            local_table.bypass_row_count = local_table.bypass_row_count.max(block.row_count());
        }
        partitions
            .iter_mut()
            .filter(|rows| rows.len() > 0)
            .try_for_each(|rows| local_table.insert_rows(rows, true, context))
    }

    /// Returns true if the task should switch to the shared tables, after a block of `row_count` rows that found
    /// `initial_group_count` groups. The hit rate of that block estimates the share of all keys that the table has.
    fn should_partition(&self, initial_group_count: usize, row_count: usize) -> bool {
        let (size, group_count) = (self.compute_local_size(), self.local_table.groups.count());
        let hit_count = row_count.saturating_sub(group_count - initial_group_count);
        let expected_size = if size > MAX_LOCAL_TABLE_SIZE { size * (row_count + 1) / (hit_count + 1) } else { size };
        expected_size > self.stage.partitioning_threshold && group_count >= MIN_GROUPS_TO_PARTITION
    }

    fn compute_local_size(&self) -> usize {
        self.local_table.memory_usage(MAX_CACHED_GROUPS / 4) + self.cache.memory_usage()
    }

    /// Flushes the local table if it exceeds `memory_limit`. If over 90% of its lookups missed, it is kept small for the
    /// following rows.
    fn limit_local_table(&mut self, memory_limit: usize) -> Result<()> {
        let is_bypassed = self.local_table.bypass_row_count > 0;
        let is_full = self.compute_local_size() > memory_limit
            || is_bypassed && self.local_table.groups.count() >= MAX_CACHED_GROUPS;
        if !is_full && !self.local_table.should_flush() {
            return Ok(());
        }
        let GroupTable { lookup_count, miss_count, bypass_row_count, .. } = self.local_table;
        if !is_bypassed && miss_count > lookup_count / 10 * 9 {
            self.finish_local_table()?;
            self.local_table.bypass_row_count = BYPASS_FACTOR * lookup_count;
            return Ok(());
        }
        let table = &mut self.local_table;
        (table.bypass_row_count, table.lookup_count, table.miss_count) =
            (bypass_row_count.saturating_sub(lookup_count), 0, 0);
        self.flush_local_table()
    }

    fn flush_local_table(&mut self) -> Result<()> {
        self.cache = GroupCache::default();
        self.local_table.flush(&mut self.sorter)
    }

    /// Flushes the local table and frees its memory.
    fn finish_local_table(&mut self) -> Result<()> {
        self.cache = GroupCache::default();
        let empty_table = GroupTable::new(self.stage.grouping, self.stage.combiner, 1);
        std::mem::replace(&mut self.local_table, empty_table).finish(&mut self.sorter)
    }
}
