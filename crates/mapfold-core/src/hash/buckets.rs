//! The buckets of a key table: three slots per cache line, with linear probing when a bucket is full.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use fearless_simd::{u64x2, u64x4};

use super::probe::{KeyHasher, KeyWords, LONG_TAG};

const SLOTS: usize = 3;
const WORDS_PER_LINE: usize = 8;

/// The [`KeyWords`] of three keys, then four `u32` values: each key's ID plus one, and a zero.
pub type Bucket = [u64; WORDS_PER_LINE];

/// Stored as plain words and aligned manually: an over-aligned allocation can be neither lazily zeroed nor grown in
/// place.
pub struct Buckets(Vec<u64>);

impl Buckets {
    pub fn new(bucket_count: usize) -> Buckets {
        Buckets(vec![0; (bucket_count + 1) * WORDS_PER_LINE])
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.0.len() / WORDS_PER_LINE - 1
    }

    /// Returns the number of words before the first cache line boundary.
    #[inline(always)]
    fn alignment_offset(&self) -> usize {
        self.0.as_ptr().addr().wrapping_neg() / size_of::<u64>() % WORDS_PER_LINE
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[Bucket] {
        cast_slice(&self.0[self.alignment_offset()..][..self.count() * WORDS_PER_LINE])
    }

    #[inline(always)]
    pub fn as_mut_slice(&mut self) -> &mut [Bucket] {
        let (padding, bucket_count) = (self.alignment_offset(), self.count());
        cast_slice_mut(&mut self.0[padding..][..bucket_count * WORDS_PER_LINE])
    }

    /// Doubles the bucket count in place. Keys move to higher indexes, so buckets are rehashed from last to first.
    #[cold]
    pub fn grow(&mut self) {
        let (padding, bucket_count, hasher) = (self.alignment_offset(), self.count(), KeyHasher::get());
        self.0.reserve_exact(bucket_count * WORDS_PER_LINE);
        self.0.resize((2 * bucket_count + 1) * WORDS_PER_LINE, 0);
        if self.alignment_offset() != padding {
            let new_padding = self.alignment_offset();
            self.0.copy_within(padding..padding + bucket_count * WORDS_PER_LINE, new_padding);
            self.as_mut_slice()[bucket_count] = [0; WORDS_PER_LINE];
        }
        let (buckets, mut deferred) = (self.as_mut_slice(), Vec::new());
        for old_index in (0..bucket_count).rev() {
            let bucket = std::mem::take(&mut buckets[old_index]);
            for slot in 0..count_keys(&bucket) {
                let (words, id) = ([bucket[2 * slot], bucket[2 * slot + 1]], get_id(&bucket, slot));
                let primary_index = get_primary_index(buckets, hasher.hash_words(words));
                match buckets[primary_index..]
                    .iter_mut()
                    .find(|bucket| !is_full(bucket))
                    .filter(|_| primary_index >= old_index)
                {
                    Some(bucket) => push_key(bucket, words, id),
                    None => deferred.push((primary_index, words, id)),
                }
            }
        }
        for (mut index, words, id) in deferred {
            while is_full(&buckets[index]) {
                index = get_next_index(buckets, index);
            }
            push_key(&mut buckets[index], words, id);
        }
    }
}

/// Returns the index of the primary bucket for `hash`, where probing starts.
#[inline(always)]
pub(crate) fn get_primary_index(buckets: &[Bucket], hash: u32) -> usize {
    ((u64::from(hash) * buckets.len() as u64) >> 32) as usize
}

#[inline(always)]
pub(crate) fn get_next_index(buckets: &[Bucket], index: usize) -> usize {
    if index + 1 == buckets.len() { 0 } else { index + 1 }
}

#[inline(always)]
pub fn is_full(bucket: &Bucket) -> bool {
    bucket[2 * SLOTS - 1] != 0
}

#[inline(always)]
fn count_keys(bucket: &Bucket) -> usize {
    (0..SLOTS).map(|slot| usize::from(bucket[2 * slot + 1] != 0)).sum()
}

#[inline(always)]
pub fn push_key(bucket: &mut Bucket, words: KeyWords, id: u32) {
    let slot = count_keys(bucket);
    bucket[2 * slot..2 * slot + 2].copy_from_slice(&words);
    cast_slice_mut(bucket)[4 * SLOTS + slot] = id + 1;
}

/// Returns the ID of the key in `slot`, or `u32::MAX` if `slot` is empty or equals `SLOTS`.
#[inline(always)]
pub(crate) fn get_id(bucket: &Bucket, slot: usize) -> u32 {
    cast_slice::<u64, u32>(bucket)[4 * SLOTS + slot % 4].wrapping_sub(1)
}

/// Returns the offset in the table's text of the long key in `slot`.
#[inline(always)]
pub(crate) fn get_text_offset(bucket: &Bucket, slot: usize) -> usize {
    bucket[(2 * slot + 1) % WORDS_PER_LINE] as u32 as usize
}

/// A bitmask of the slots that match a key. For a long key they are only candidates.
#[derive(Clone, Copy)]
pub struct SlotMask(u32);

impl SlotMask {
    #[inline(always)]
    pub(crate) fn from_matches<S: Simd>(simd: S, bucket: &Bucket, words: &KeyWords, is_long: bool) -> SlotMask {
        // The bitmask of a wider vector takes several more instructions with AVX2.
        let (pattern, mut equal) = (u64x4::block_splat(u64x2::from_slice(simd, words)), 0);
        for (index, half) in bucket.as_chunks::<4>().0.iter().enumerate() {
            let mut half = u64x4::from_slice(simd, half);
            if is_long {
                half &= u64x4::block_splat(u64x2::from_slice(simd, &[!0, LONG_TAG]));
            }
            equal |= (half.simd_eq(pattern).to_bitmask() as u32) << (4 * index);
        }
        SlotMask(equal & equal >> 1 & 0b01_0101)
    }

    /// Returns the first matching slot, or `SLOTS` if there is none.
    #[inline(always)]
    pub fn first(self) -> usize {
        (self.0 | 1 << (2 * SLOTS)).trailing_zeros() as usize / 2
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<usize> {
        let first = (self.0 != 0).then(|| self.first());
        self.0 &= self.0.wrapping_sub(1);
        first
    }
}
