//! Distinct counts of short values, each stored as one or two machine words.
//!
//! The map side only appends. Whenever its list has grown severalfold, it buckets the words by group and deduplicates
//! each group in a temporary hash set, which for all but the largest groups stays in the CPU cache. A single group
//! keeps one set instead.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::fast::RandomState;

use super::word_set::{GrowingSet, WordSet, Words, hash_value};
use crate::Result;
use crate::buffer::{load_u64, load_u128_prefix};
use crate::executor::Job;
use crate::hash::reduce_hash;
use crate::operators::grouping::sort_by_group;
use crate::parallel::run_on_threads;
use crate::spill::{Merge, Record, Shuffle};

/// The maximum number of values in one shuffle record.
const MAX_VALUES_PER_RECORD: usize = 2048;
/// A list is first deduplicated at this length, and again whenever it has grown by [`GROWTH_FACTOR`].
const MIN_COMPACTION_LEN: usize = 64 << 10;
const GROWTH_FACTOR: usize = 4;
/// A value needs up to this many times its size: itself, a sorted copy and its share of a hash set.
const MEMORY_FACTOR: usize = 6;
/// The reducer adds a thread for each this many values of one group.
const VALUES_PER_THREAD: usize = 256 << 10;

/// The map-side values of one accumulator.
#[derive(Default)]
pub(super) struct ShortValues {
    pub narrow: WordList<1>,
    pub wide: WordList<2>,
}

impl ShortValues {
    pub fn memory_usage(&self) -> usize {
        self.narrow.memory_usage() + self.wide.memory_usage()
    }

    /// Adds `padded[..len]` to `group`, and returns true, unless it has over 15 bytes. `padded` must have 16 bytes.
    #[inline(always)]
    pub fn insert_text(&mut self, padded: &[u8], len: usize, group: u32) -> bool {
        let tag = (len as u64 + 1) << 56;
        match len {
            ..8 => self.narrow.push([load_u64(padded, 0) & !(u64::MAX << (8 * len)) | tag], group),
            8..16 => {
                let bytes = load_u128_prefix(padded, len);
                self.wide.push([bytes as u64, (bytes >> 64) as u64 | tag], group)
            }
            _ => return false,
        }
        true
    }

    /// Deduplicates the lists that have grown enough.
    pub fn compact(&mut self, group_count: usize) {
        self.narrow.compact(group_count);
        self.wide.compact(group_count);
    }
}

#[derive(Default)]
pub(super) struct WordList<const N: usize> {
    values: Vec<Words<N>>,
    /// The group index of each value.
    groups: Vec<u32>,
    compacted_len: usize,
    /// Holds the values while there is one group.
    set: GrowingSet<N>,
}

impl<const N: usize> WordList<N>
where
    Words<N>: Default,
{
    /// Includes the sorted copy and the hash set of the next deduplication.
    pub fn memory_usage(&self) -> usize {
        self.values.len() * (MEMORY_FACTOR * size_of::<Words<N>>() + size_of::<u32>()) + self.set.memory_usage()
    }

    #[inline(always)]
    pub fn push(&mut self, value: Words<N>, group: u32) {
        self.values.push(value);
        self.groups.push(group);
    }

    pub fn extend(&mut self, values: impl Iterator<Item = Words<N>>, groups: &[u32]) {
        self.values.extend(values);
        self.groups.extend_from_slice(groups);
    }

    pub fn compact(&mut self, group_count: usize) {
        if group_count == 1 {
            self.set.insert_values(&mut self.values);
            self.values.clear();
            return self.groups.clear();
        }
        self.values.extend(std::mem::take(&mut self.set).into_values());
        self.groups.resize(self.values.len(), 0);
        if self.values.len() < (GROWTH_FACTOR * self.compacted_len.max(group_count)).max(MIN_COMPACTION_LEN) {
            return;
        }
        let (old_len, (offsets, mut sorted)) = (self.values.len(), self.take_sorted(group_count));
        for_each_distinct_group(&offsets[..=group_count], &mut sorted, |group, values| {
            self.values.extend_from_slice(values);
            self.groups.resize(self.values.len(), group as u32);
        });
        // If most values were distinct, the next ones probably are too.
        self.compacted_len = self.values.len() * if 4 * self.values.len() > 3 * old_len { GROWTH_FACTOR } else { 1 };
    }

    /// Empties the list, and returns the offsets and values from [`sort_by_group`].
    fn take_sorted(&mut self, group_count: usize) -> (Vec<u32>, Vec<Words<N>>) {
        let mut sorted = Vec::new();
        let offsets = sort_by_group(&self.groups, group_count, self.values.drain(..), &mut sorted);
        self.groups.clear();
        (offsets, sorted)
    }

    /// Calls `emit` with the group index and each batch of distinct values. Every insertion must have been
    /// followed by [`WordList::compact`].
    pub fn drain(mut self, group_count: usize, mut emit: impl FnMut(usize, &[u64]) -> Result<()>) -> Result<()> {
        let mut emit_group = |group: usize, values: &[Words<N>]| {
            values.chunks(MAX_VALUES_PER_RECORD).try_for_each(|batch| emit(group, batch.as_flattened()))
        };
        if self.values.is_empty() {
            return emit_group(0, &self.set.into_values());
        }
        let ((offsets, mut sorted), mut result) = (self.take_sorted(group_count), Ok(()));
        drop(self);
        for_each_distinct_group(&offsets[..=group_count], &mut sorted, |group, values| {
            if result.is_ok() {
                result = emit_group(group, values);
            }
        });
        result
    }
}

/// Calls `callback` with the index and the distinct values of each group, which is `values[offsets[g]..offsets[g + 1]]`.
#[inline(always)]
fn for_each_distinct_group<const N: usize>(
    offsets: &[u32],
    values: &mut [Words<N>],
    mut callback: impl FnMut(usize, &[Words<N>]),
) {
    let mut set = WordSet::default();
    for (group, bounds) in offsets.windows(2).enumerate() {
        let values = &mut values[bounds[0] as usize..bounds[1] as usize];
        let distinct_count = set.deduplicate(values);
        callback(group, &values[..distinct_count]);
    }
}

/// Counts the distinct values in the batches of one group.
#[derive(Default)]
pub(super) struct WordCounter<const N: usize> {
    values: Vec<Words<N>>,
    set: WordSet<N>,
}

impl<const N: usize> WordCounter<N> {
    /// Starts a group whose first batch is `record`.
    #[inline]
    pub fn begin_group(&mut self, record: Record) {
        self.values.clear();
        self.add_batch(record);
    }

    #[inline]
    fn add_batch(&mut self, record: Record) {
        let load_value = |bytes: &[u8]| std::array::from_fn(|index| load_u64(bytes, 8 * index));
        self.values.extend(record.value().chunks_exact(size_of::<Words<N>>()).map(load_value));
    }

    /// Returns the number of distinct values in the first batch and in the following records whose subkeys start with
    /// `subkey_prefix`. If they need more than `memory_limit` bytes, they are sorted externally.
    pub fn count_values(
        &mut self,
        job: &Job,
        merge: &mut Merge,
        subkey_prefix: [u8; 3],
        memory_limit: usize,
    ) -> Result<u64> {
        let (max_len, mut is_distinct, mut spilled) =
            (memory_limit / (MEMORY_FACTOR * size_of::<Words<N>>()), true, None);
        while let Some(record) = merge.next_with_prefix(&subkey_prefix)? {
            self.add_batch(record);
            is_distinct = false;
            if self.values.len() > max_len {
                let distinct_count = self.set.deduplicate(&mut self.values);
                self.values.truncate(distinct_count);
                if distinct_count > max_len / 2 {
                    self.spill_values(spilled.get_or_insert_with(|| job.create_shuffle()), memory_limit)?;
                }
            }
        }
        let Some(spilled) = spilled else {
            return Ok(if is_distinct { self.values.len() } else { self.count_in_memory(job.threads()) } as u64);
        };
        self.spill_values(&spilled, memory_limit)?;
        let (mut sorted, mut count) = (spilled.merge()?, 0);
        while sorted.next_group()? {
            count += 1;
        }
        Ok(count)
    }

    fn spill_values(&mut self, shuffle: &Shuffle, memory_limit: usize) -> Result<()> {
        self.set = WordSet::default();
        let mut sorter = shuffle.create_sorter(memory_limit / 2);
        self.values.drain(..).try_for_each(|value| sorter.push(bytemuck::cast_slice(&value), usize::MAX, &[]))?;
        sorter.finish()
    }

    /// A query may have a single group, so a large one is divided by hash among up to `max_threads` threads.
    fn count_in_memory(&mut self, max_threads: usize) -> usize {
        let thread_count = max_threads.min(self.values.len() / VALUES_PER_THREAD);
        if thread_count <= 1 {
            return self.set.deduplicate(&mut self.values);
        }
        self.set = WordSet::default();
        let (hasher, next_share, total) = (RandomState::default(), AtomicUsize::new(0), AtomicUsize::new(0));
        run_on_threads(thread_count, &|| {
            while let share = next_share.fetch_add(1, Relaxed)
                && share < thread_count
            {
                let (mut values, mut len) = (Vec::new(), 0);
                for chunk in self.values.chunks(MAX_VALUES_PER_RECORD) {
                    values.resize(len + chunk.len(), [0; N]);
                    for &value in chunk {
                        values[len] = value;
                        len += usize::from(reduce_hash(hash_value(&hasher, value), thread_count) == share);
                    }
                }
                total.fetch_add(WordSet::default().deduplicate(&mut values[..len]), Relaxed);
            }
        });
        total.into_inner()
    }
}
