//! The runs of a shuffle, and the key ranges into which they divide.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex};

use super::merge::Merge;
use super::run::{Run, RunWriter, StagedRun};
use crate::Result;
use crate::parallel::run_on_threads;
use crate::runtime::memory::Pool;
use crate::runtime::staging::StagedFile;
use crate::storage::SpillAllocator;
use crate::sync::lock;

/// The number of spilled runs that may be merged at once; more if memory allows. Each buffers one block.
const MAX_FAN_IN: usize = if cfg!(test) { 16 } else { 256 };

/// The number of runs with oversize records that may be merged at once, regardless of record size.
const MIN_FAN_IN: usize = 8;

pub(super) type StagedRuns = Mutex<Vec<(Arc<StagedFile>, StagedRun)>>;

pub struct Shuffle {
    pub(super) runs: Arc<Mutex<Vec<Arc<Run>>>>,
    /// The runs that other processes wrote to staging.
    pub(super) staged: Arc<StagedRuns>,
    /// A local copy of the staged runs if they are small, and the run count when it was fetched.
    pub(super) fetched: Mutex<Option<(usize, Arc<Shuffle>)>>,
    pub(super) pool: Pool,
    pub(super) spill: SpillAllocator,
    /// The maximum number of threads that free the runs on drop.
    pub(super) threads: usize,
}

/// The record count and byte size of a shuffle.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShuffleSize {
    pub record_count: u64,
    pub byte_count: u64,
}

impl Shuffle {
    pub(crate) fn new(pool: Pool, threads: usize) -> Shuffle {
        Shuffle {
            runs: Arc::default(),
            staged: Arc::default(),
            fetched: Mutex::default(),
            pool,
            spill: SpillAllocator::default(),
            threads,
        }
    }

    pub fn total_size(&self) -> ShuffleSize {
        let (runs, staged) = (lock(&self.runs), lock(&self.staged));
        let run_sizes = runs
            .iter()
            .map(|run| (run.record_count, run.size))
            .chain(staged.iter().map(|(_, r)| (r.record_count, r.size)));
        run_sizes.fold(ShuffleSize::default(), |sum, run| ShuffleSize {
            record_count: sum.record_count + run.0,
            byte_count: sum.byte_count + run.1,
        })
    }

    /// Returns ascending group keys that split the records into ranges of about `size` bytes. The first key is empty.
    pub fn compute_bounds(&self, size: u64) -> Vec<Vec<u8>> {
        let (runs, staged) = (lock(&self.runs), lock(&self.staged));
        let staged = staged.iter().flat_map(|(_, run)| &run.fence_keys).map(|(group, size)| (group.as_slice(), *size));
        // An inline 8-byte prefix of the group key decides most comparisons.
        let get_prefix = |group: &[u8]| {
            group.iter().zip((0..8).rev()).map(|(&byte, index)| u64::from(byte) << (8 * index)).sum::<u64>()
        };
        let fence_keys = runs.iter().flat_map(|run| run.fence_keys()).chain(staged);
        let mut fence_keys: Vec<_> = fence_keys.map(|(group, size)| (get_prefix(group), group, size)).collect();
        fence_keys.sort_unstable();
        let (mut bounds, mut range_size) = (vec![Vec::new()], 0);
        for (_, group, block_size) in fence_keys {
            if range_size >= size && bounds.last().is_some_and(|last| last.as_slice() < group) {
                bounds.push(group.to_vec());
                range_size = 0;
            }
            range_size += block_size;
        }
        bounds
    }

    /// Returns the smallest efficient size of a key range, each of which over-reads up to one block per run.
    pub(crate) fn compute_min_range_size(&self) -> u64 {
        4 * lock(&self.runs).iter().map(|run| run.block_size).sum::<u64>()
    }

    /// Adds `run`. If the spilled runs are then too many to merge within `memory` bytes, merges the smallest into one.
    pub(super) fn add_run(&self, run: Run, memory: usize) -> Result<()> {
        let mut runs = lock(&self.runs);
        runs.push(Arc::new(run));
        let spilled = runs.iter().filter(|run| !run.is_in_memory());
        let oversize_count = runs.iter().filter(|run| run.oversize_bytes > 0).count();
        let merge_count = if oversize_count > MIN_FAN_IN
            && runs.iter().map(|run| run.oversize_bytes).sum::<u64>() > memory.max(2 << 20) as u64
        {
            runs.sort_by_key(|run| Reverse((run.oversize_bytes == 0, run.size)));
            oversize_count / 2
        } else if spilled.clone().count() > MAX_FAN_IN
            && spilled.map(|run| run.block_size + 2048).sum::<u64>() > memory.min(8 << 20) as u64
        {
            runs.sort_by_key(|run| Reverse((run.is_in_memory(), run.size)));
            MAX_FAN_IN / 2
        } else {
            return Ok(());
        };
        let retained_count = runs.len() - merge_count;
        let smallest = runs.split_off(retained_count);
        drop(runs);
        let mut merge = Merge::new(&smallest, &[], None)?;
        let mut writer = RunWriter::in_spill_file(&self.spill, smallest.iter().map(|run| run.size).sum())?;
        while let Some(record) = merge.next_record()? {
            writer.push(record)?;
        }
        self.add_run(writer.finish()?, memory)
    }
}

/// Freeing a gigabyte takes the kernel about 0.1 s, so the runs are freed in parallel.
impl Drop for Shuffle {
    fn drop(&mut self) {
        const MIN_BYTES_PER_THREAD: u64 = 32 << 20;
        let is_exclusive = |run: &&Arc<Run>| run.is_in_memory() && Arc::strong_count(run) == 1;
        let size: u64 = lock(&self.runs).iter().filter(is_exclusive).map(|run| run.size).sum();
        let pop_run = || lock(&self.runs).pop();
        run_on_threads(self.threads.min((size / MIN_BYTES_PER_THREAD) as usize), &|| {
            std::iter::from_fn(pop_run).filter_map(Arc::into_inner).for_each(Run::free_storage)
        });
    }
}
