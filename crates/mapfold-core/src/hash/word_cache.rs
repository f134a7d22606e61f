//! A cache from keys of one or two 64-bit words to IDs, in which a hit costs one multiplication and comparison per word.
//!
//! While the low bits of one-word keys are distinct, as those of dense integers are, they index the slots directly.
//! Otherwise the words are hashed.

const MIN_SLOT_COUNT: usize = 4096;
/// Up to this slot count the load factor is at most 1/8, so that nearly all words are in their first slot.
const MAX_SPARSE_SLOT_COUNT: usize = 32 << 10;
/// A word that finds no empty slot within this many is not cached, which bounds the cost of any lookup.
const MAX_PROBE_COUNT: usize = 8;
/// 2^64 divided by the golden ratio, which spreads any arithmetic progression evenly.
const HASH_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

const SECOND_HASH_MULTIPLIER: u64 = 0xD6E8_FEB8_6659_FD93;

/// The key of an empty slot is zero, and so must not be looked up or inserted.
#[derive(Clone, Copy)]
struct Slot<const N: usize> {
    key: [u64; N],
    id: u32,
}

impl<const N: usize> Slot<N> {
    const EMPTY: Slot<N> = Slot { key: [0; N], id: 0 };

    #[inline(always)]
    fn has_key(&self, key: [u64; N]) -> bool {
        (self.key[0] ^ key[0]) | (self.key[N - 1] ^ key[N - 1]) == 0
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.has_key([0; N])
    }
}

pub struct WordCache<const N: usize> {
    /// The length is a power of two.
    slots: Vec<Slot<N>>,
    is_direct: bool,
    len: usize,
    /// The number of words whose first slot was occupied.
    collision_count: usize,
}

impl<const N: usize> Default for WordCache<N> {
    fn default() -> WordCache<N> {
        WordCache::with_slot_count(MIN_SLOT_COUNT, N == 1)
    }
}

impl<const N: usize> WordCache<N> {
    fn with_slot_count(slot_count: usize, is_direct: bool) -> WordCache<N> {
        WordCache { slots: vec![Slot::EMPTY; slot_count], is_direct, len: 0, collision_count: 0 }
    }

    pub fn memory_usage(&self) -> usize {
        size_of_val(&*self.slots)
    }

    /// Returns true if the words index the slots without hashing.
    pub fn is_direct(&self) -> bool {
        self.is_direct
    }

    pub fn clear(&mut self) {
        self.slots.fill(Slot::EMPTY);
        (self.len, self.collision_count) = (0, 0);
    }

    /// Returns the function from a word to its first slot.
    #[inline(always)]
    fn create_slot_function(&self) -> impl Fn([u64; N]) -> usize + use<N> {
        let shift = 64 - self.slots.len().trailing_zeros();
        let multiplier = if self.is_direct { 1 << shift } else { HASH_MULTIPLIER };
        move |key| {
            let second_hash = if N > 1 { key[N - 1].wrapping_mul(SECOND_HASH_MULTIPLIER).rotate_left(32) } else { 0 };
            ((key[0] ^ second_hash).wrapping_mul(multiplier) >> shift) as usize
        }
    }

    /// Stores the ID of each cached word in `ids`, and replaces `missed` with the indexes of the other words.
    #[inline(always)]
    pub fn find_words(&self, words: impl Iterator<Item = [u64; N]>, ids: &mut [u32], missed: &mut Vec<u32>) {
        let (slots, get_first_slot) = (self.slots.as_slice(), self.create_slot_function());
        missed.clear();
        for (index, (word, id)) in words.zip(ids).enumerate() {
            let first_slot = get_first_slot(word);
            let slot = &slots[first_slot];
            *id = if slot.has_key(word) { slot.id } else { self.find_displaced(word, first_slot, index, missed) };
        }
    }

    #[cold]
    #[inline(never)]
    fn find_displaced(&self, word: [u64; N], first_slot: usize, index: usize, missed: &mut Vec<u32>) -> u32 {
        let slot = self.probe_slots(word, first_slot).map(|slot| self.slots[slot]).filter(|slot| slot.has_key(word));
        missed.extend(slot.is_none().then_some(index as u32));
        slot.map_or(0, |slot| slot.id)
    }

    /// Returns the slot that holds `word`, or else the empty one in which it belongs.
    #[inline(always)]
    fn probe_slots(&self, word: [u64; N], first_slot: usize) -> Option<usize> {
        let mut candidates = (first_slot..first_slot + MAX_PROBE_COUNT).map(|slot| slot & (self.slots.len() - 1));
        candidates.find(|&slot| self.slots[slot].has_key(word) || self.slots[slot].is_empty())
    }

    /// Caches `id` for `word`, which must not be zero.
    #[inline]
    pub fn insert_word(&mut self, word: [u64; N], id: u32) {
        self.store_word(word, id);
        if self.needs_rebuild() {
            self.rebuild();
        }
    }

    #[inline(always)]
    fn store_word(&mut self, word: [u64; N], id: u32) {
        let first_slot = self.create_slot_function()(word);
        match self.probe_slots(word, first_slot) {
            Some(slot) if self.slots[slot].is_empty() => {
                self.slots[slot] = Slot { key: word, id };
                self.len += 1;
                self.collision_count += usize::from(slot != first_slot);
            }
            Some(_) => {}
            None => self.collision_count += 1,
        }
    }

    #[inline(always)]
    fn needs_rebuild(&self) -> bool {
        match self.slots.len() {
            _ if self.is_direct => self.collision_count > 2 + self.len / 64,
            slot_count @ ..MAX_SPARSE_SLOT_COUNT => 8 * self.len > slot_count,
            slot_count => 3 * self.len > slot_count,
        }
    }

    /// Moves the words to a table of the size that hashing needs, with direct indexing if that has few collisions.
    #[cold]
    fn rebuild(&mut self) {
        let sparse_count = (8 * self.len).clamp(MIN_SLOT_COUNT, MAX_SPARSE_SLOT_COUNT);
        let slot_count = sparse_count.max(3 * self.len + 1).next_power_of_two();
        let copy_words = |slot_count: usize, is_direct: bool| {
            let mut cache = WordCache::with_slot_count(slot_count, is_direct);
            for &Slot { key, id } in self.slots.iter().filter(|slot| !slot.is_empty()) {
                cache.store_word(key, id);
                if is_direct && cache.needs_rebuild() {
                    return None;
                }
            }
            Some(cache)
        };
        // The words of dictionary entries are byte offsets, so direct indexing needs several slots per entry.
        let direct_count = match self.is_direct {
            true => slot_count.max((2 * self.slots.len()).min(MAX_SPARSE_SLOT_COUNT / 2)),
            false => slot_count,
        };
        let direct = if N == 1 && direct_count > self.slots.len() { copy_words(direct_count, true) } else { None };
        *self = direct.or_else(|| copy_words(slot_count, false)).expect("hashing accepts any words");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Inserts `words` with their indexes as IDs. Returns the cache and the number of words that it lacks.
    fn fill_cache(words: &[u64]) -> (WordCache<1>, usize) {
        let (mut cache, mut ids, mut missed) = (WordCache::default(), vec![0; words.len()], Vec::new());
        (0..).zip(words).for_each(|(id, &word)| cache.insert_word([word], id));
        cache.find_words(words.iter().map(|&word| [word]), &mut ids, &mut missed);
        assert!((0..).zip(ids).all(|(index, id)| id == index || missed.contains(&index)));
        (cache, missed.len())
    }

    #[test]
    fn dense_words_are_indexed_directly_in_any_order() {
        let mut words: Vec<u64> = (0..50_000).map(|offset| (1 << 63) + 1_000_003 + offset).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut words);
        let (cache, miss_count) = fill_cache(&words);
        assert_eq!((cache.is_direct, miss_count), (true, 0));
    }

    #[test]
    fn words_with_equal_low_bits_are_hashed() {
        let (cache, miss_count) = fill_cache(&Vec::from_iter((1..20_000).map(|number| number << 32)));
        assert!(!cache.is_direct && miss_count < 200, "{miss_count} misses");
    }
}
