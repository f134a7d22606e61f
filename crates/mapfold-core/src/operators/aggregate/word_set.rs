//! Hash sets of values of one or two machine words.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use crate::hash::reduce_hash;
use crate::runtime::memory::{prefault_table, prefetch};

/// A value. It is never all zeros, which marks an empty slot.
pub(super) type Words<const N: usize> = [u64; N];

/// The number of slots up to which a set stays in the CPU cache.
const MAX_CACHED_SLOTS: usize = 48 << 10;
/// The number of values that are hashed together.
const BATCH_SIZE: usize = 1024;
const SLOT_PREFETCH_DISTANCE: usize = 32;

/// A reusable open-addressing hash set.
#[derive(Default)]
pub(super) struct WordSet<const N: usize> {
    slots: Vec<Words<N>>,
    hasher: RandomState,
}

#[inline(always)]
pub(super) fn hash_value<const N: usize>(hasher: &RandomState, value: Words<N>) -> u64 {
    let folded = hasher.hash_one(u128::from(value[0]) << 64 | u128::from(value[N - 1]));
    folded.wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl<const N: usize> WordSet<N> {
    /// Moves the distinct items of `values` to its front, and returns their count.
    #[inline(always)]
    pub fn deduplicate(&mut self, values: &mut [Words<N>]) -> usize {
        if values.len() <= 1 {
            return values.len();
        }
        // A small set is sparser, because there a mispredicted branch costs more than clearing slots.
        self.reset(values.len() * if values.len() > MAX_CACHED_SLOTS / 6 { 2 } else { 6 });
        self.move_new_values(values)
    }

    /// Empties the set, and returns its values.
    fn take_values(&mut self) -> Vec<Words<N>> {
        let (mut values, mut count) = (std::mem::take(&mut self.slots), 0);
        for index in 0..values.len() {
            values[count] = values[index];
            count += usize::from(compute_difference(values[index], [0; N]) != 0);
        }
        values.truncate(count);
        values
    }

    #[inline(always)]
    fn reset(&mut self, slot_count: usize) {
        if slot_count > self.slots.capacity() {
            // New pages are already zero.
            self.slots = Vec::new();
            self.slots = vec![[0; N]; slot_count];
            prefault_table(self.slots.as_flattened_mut());
        } else {
            self.slots.clear();
            self.slots.resize(slot_count, [0; N]);
        }
    }

    /// Inserts `values`, and moves those that are new to the front. Returns their count.
    #[inline(never)]
    fn move_new_values(&mut self, values: &mut [Words<N>]) -> usize {
        let (slots, hasher) = (self.slots.as_mut_slice(), self.hasher.clone());
        let (slot_count, mut count) = (slots.len(), 0);
        if slot_count <= MAX_CACHED_SLOTS {
            for index in 0..values.len() {
                let value = values[index];
                let slot = probe_slots(slots, reduce_hash(hash_value(&hasher, value), slot_count), value);
                values[count] = value;
                count += usize::from(compute_difference(std::mem::replace(&mut slots[slot], value), [0; N]) == 0);
            }
            return count;
        }
        let get_first_slot = |value| reduce_hash(hash_value(&hasher, value), slot_count);
        let (mut starts, mut unused_slot) = ([0; BATCH_SIZE + SLOT_PREFETCH_DISTANCE], [0; N]);
        for batch_start in (0..values.len()).step_by(BATCH_SIZE) {
            let batch = batch_start..values.len().min(batch_start + BATCH_SIZE);
            starts.iter_mut().zip(&values[batch.clone()]).for_each(|(start, &value)| *start = get_first_slot(value));
            starts[..SLOT_PREFETCH_DISTANCE].iter().for_each(|&slot| prefetch(slots, slot));
            for (index, upcoming_starts) in batch.zip(starts.windows(SLOT_PREFETCH_DISTANCE + 1)) {
                prefetch(slots, upcoming_starts[SLOT_PREFETCH_DISTANCE]);
                let value = values[index];
                let slot = probe_slots(slots, upcoming_starts[0], value);
                // A duplicate is not written, so its cache line stays clean.
                let is_new = compute_difference(slots[slot], [0; N]) == 0;
                *std::hint::select_unpredictable(is_new, &mut slots[slot], &mut unused_slot) = value;
                values[count] = value;
                count += usize::from(is_new);
            }
        }
        count
    }
}

/// Returns the index of the first slot from `slot` on that holds `value` or is empty.
#[inline(always)]
fn probe_slots<const N: usize>(slots: &[Words<N>], mut slot: usize, value: Words<N>) -> usize {
    while compute_difference(slots[slot], value).min(compute_difference(slots[slot], [0; N])) != 0 {
        slot = if slot + 1 == slots.len() { 0 } else { slot + 1 };
    }
    slot
}

/// Returns zero if `a` equals `b`.
#[inline(always)]
fn compute_difference<const N: usize>(a: Words<N>, b: Words<N>) -> u64 {
    (a[0] ^ b[0]) | (a[N - 1] ^ b[N - 1])
}

/// A set that grows with its values, at a load factor between a quarter and a half.
#[derive(Default)]
pub(super) struct GrowingSet<const N: usize> {
    set: WordSet<N>,
    len: usize,
}

impl<const N: usize> GrowingSet<N> {
    /// Includes the next doubling, during which both arrays exist.
    pub fn memory_usage(&self) -> usize {
        3 * size_of_val(&*self.set.slots)
    }

    /// Inserts `values`, which are overwritten.
    pub fn insert_values(&mut self, values: &mut [Words<N>]) {
        if values.is_empty() {
            return;
        }
        let min_slot_count = 2 * (self.len + values.len());
        if self.set.slots.len() < min_slot_count {
            // The values are in the order of their hashes, so they are reinserted sequentially.
            let mut old_values = self.set.take_values();
            self.set.reset(min_slot_count.next_power_of_two());
            self.set.move_new_values(&mut old_values);
        }
        self.len += self.set.move_new_values(values);
    }

    pub fn into_values(mut self) -> Vec<Words<N>> {
        self.set.take_values()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn growing_set_matches_the_standard_set_beyond_the_cache_size() {
        let (mut rng, mut set, mut expected) = (fastrand::Rng::with_seed(4), GrowingSet::default(), HashSet::new());
        for _ in 0..60 {
            let mut values: Vec<_> = (0..rng.usize(..3000)).map(|_| [rng.u64(..300), rng.u64(1..300)]).collect();
            expected.extend(values.iter().copied());
            set.insert_values(&mut values);
        }
        assert!(set.set.slots.len() > MAX_CACHED_SLOTS);
        let values = set.into_values();
        assert!(values.len() == expected.len() && HashSet::from_iter(values) == expected);
    }
}
