//! The directory for any keys: a hash table whose buckets are cache lines, with linear probing within each shard.

use std::hash::{BuildHasher, RandomState};

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u64x4};

use super::shards::{Entry, IndexBuilder, run_in_parallel};
use crate::hash::reduce_hash;
use crate::operators::join::keys::{NULL_WORD, hash_word, is_long_key};
use crate::runtime::memory::{PREFETCH_DISTANCE, prefault_table, prefetch};

const SLOT_COUNT: usize = 5;
const BUCKET_WORDS: usize = 8;
/// Below this many buckets, a table has a lower load factor.
const MAX_SPARSE_BUCKETS: usize = 4096;

/// [`SLOT_COUNT`] key words, which are [`NULL_WORD`] in empty slots; then, as `u32`, each key's first row, and a zero.
type Bucket = [u64; BUCKET_WORDS];

pub(super) struct HashDirectory {
    /// The buckets begin at the first cache line boundary. An over-aligned allocation would not be zeroed lazily.
    words: Vec<u64>,
    bucket_count: usize,
    shard_len: usize,
    seed: u64,
}

fn count_buckets(row_count: usize) -> usize {
    (2 * row_count / SLOT_COUNT).max((row_count + 1).min(MAX_SPARSE_BUCKETS))
}

fn compute_alignment_offset(words: &[u64]) -> usize {
    words.as_ptr().addr().wrapping_neg() / size_of::<u64>() % BUCKET_WORDS
}

/// Returns the first slot that holds `word`, or [`SLOT_COUNT`].
#[inline(always)]
fn find_slot<S: Simd>(simd: S, bucket: &Bucket, word: u64) -> usize {
    let low_mask = u64x4::from_slice(simd, &bucket[..4]).simd_eq(word).to_bitmask();
    (low_mask | u64::from(bucket[4] == word) << 4 | 1 << SLOT_COUNT).trailing_zeros() as usize
}

#[inline(always)]
fn get_row(bucket: &Bucket, slot: usize) -> u32 {
    cast_slice::<u64, u32>(bucket)[2 * SLOT_COUNT + slot].wrapping_sub(1)
}

/// Probes `shard` from the bucket `index`. Returns the bucket and slot that hold `word` with a row for which `has_key`
/// is true, or else those of the first empty slot.
#[inline(always)]
fn probe_shard(shard: &[Bucket], mut index: usize, word: u64, has_key: impl Fn(u32) -> bool) -> (usize, usize) {
    loop {
        let bucket = &shard[index];
        let is_end =
            |&slot: &usize| bucket[slot] == NULL_WORD || bucket[slot] == word && has_key(get_row(bucket, slot));
        if let Some(slot) = (0..SLOT_COUNT).find(is_end) {
            return (index, slot);
        }
        index = if index + 1 == shard.len() { 0 } else { index + 1 };
    }
}

impl HashDirectory {
    pub fn compute_size(row_count: usize) -> usize {
        count_buckets(row_count) * size_of::<Bucket>()
    }

    pub fn build(builder: &IndexBuilder, have_same_key: &(dyn Fn(u32, u32) -> bool + Sync)) -> HashDirectory {
        let shard_len = count_buckets(builder.row_count).div_ceil(builder.shard_count);
        let (bucket_count, seed) = (shard_len * builder.shard_count, RandomState::new().hash_one(0));
        let mut words = vec![0; (bucket_count + 1) * BUCKET_WORDS];
        let start = compute_alignment_offset(&words);
        let buckets: &mut [Bucket] = cast_slice_mut(&mut words[start..][..bucket_count * BUCKET_WORDS]);
        run_in_parallel(buckets.chunks_mut(shard_len).enumerate().collect(), |(shard_index, shard)| {
            prefault_table(shard);
            let compute_offset = |word| match word {
                NULL_WORD => shard_len,
                _ => reduce_hash(hash_word(word, seed), bucket_count).wrapping_sub(shard_index * shard_len),
            };
            builder.for_each_batch(shard_len, compute_offset, |batch| {
                dispatch!(Level::new(), simd => insert_batch(simd, builder, shard, batch, have_same_key));
            });
        });
        HashDirectory { words, bucket_count, shard_len, seed }
    }

    #[inline(always)]
    fn get_buckets(&self) -> &[Bucket] {
        cast_slice(&self.words[compute_alignment_offset(&self.words)..][..self.bucket_count * BUCKET_WORDS])
    }

    #[inline(always)]
    fn compute_bucket_index(&self, word: u64) -> usize {
        reduce_hash(hash_word(word, self.seed), self.bucket_count)
    }

    /// The first pass is branchless, and finds all keys but those whose primary bucket is full and lacks them.
    pub fn find_rows(&self, words: &[u64], rows: &mut [u32]) {
        let (buckets, mut missed, mut miss_count) = (self.get_buckets(), vec![0u32; words.len()], 0);
        rows.iter_mut().zip(words).for_each(|(index, &word)| *index = self.compute_bucket_index(word) as u32);
        rows.iter().take(PREFETCH_DISTANCE).for_each(|&index| prefetch(buckets, index as usize));
        dispatch!(Level::new(), simd => for (index, &word) in words.iter().enumerate() {
            prefetch(buckets, rows.get(index + PREFETCH_DISTANCE).map_or(0, |&upcoming| upcoming as usize));
            let bucket = &buckets[rows[index] as usize];
            let slot = find_slot(simd, bucket, word);
            (rows[index], missed[miss_count]) = (get_row(bucket, slot), index as u32);
            miss_count += usize::from((slot == SLOT_COUNT) & (bucket[SLOT_COUNT - 1] != NULL_WORD));
        });
        let missed = missed[..miss_count].iter().map(|&index| index as usize);
        missed.clone().for_each(|index| prefetch(buckets, self.compute_bucket_index(words[index]) + 1));
        missed.for_each(|index| rows[index] = self.find_row(words[index], |_| true));
    }

    /// Returns the first row with `word` for which `has_key` is true, or `u32::MAX`.
    #[inline]
    pub fn find_row(&self, word: u64, has_key: impl Fn(u32) -> bool) -> u32 {
        let index = self.compute_bucket_index(word);
        let offset = index % self.shard_len;
        let shard = &self.get_buckets()[index - offset..][..self.shard_len];
        let (index, slot) = probe_shard(shard, offset, word, has_key);
        get_row(&shard[index], slot)
    }
}

#[inline(always)]
fn insert_batch<S: Simd>(
    simd: S,
    builder: &IndexBuilder,
    shard: &mut [Bucket],
    batch: &[Entry],
    have_same_key: &dyn Fn(u32, u32) -> bool,
) {
    batch.iter().take(PREFETCH_DISTANCE).for_each(|entry| prefetch(shard, entry.offset));
    for (batch_index, &Entry { word, offset, row }) in batch.iter().enumerate() {
        prefetch(shard, batch.get(batch_index + PREFETCH_DISTANCE).map_or(0, |upcoming| upcoming.offset));
        let has_key = |other_row| !is_long_key(word) || have_same_key(row, other_row);
        let bucket = &shard[offset];
        let (mut index, mut slot) = (offset, find_slot(simd, bucket, word).min(find_slot(simd, bucket, NULL_WORD)));
        if slot == SLOT_COUNT || bucket[slot] == word && !has_key(get_row(bucket, slot)) {
            (index, slot) = probe_shard(shard, offset, word, has_key);
        }
        shard[index][slot] = word;
        builder.prepend_row(&mut cast_slice_mut(&mut shard[index])[2 * SLOT_COUNT + slot], row);
    }
}
