//! The word counts of a map task. A short word is stored inline with its count, so an update touches one cache line and
//! is usually branch-free. That is twice as fast as interning the word first, as the [`KeyCounter`] for long words
//! does.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::Corpus;
use crate::Result;
use crate::jobs::key_counter::{self, KeyCounter};
use mapfold_core::block::Cell;
use mapfold_core::buffer::{Buffer, load_u64};
use mapfold_core::runtime::memory::{prefault_table, prefetch};
use mapfold_core::spill::{Shuffle, Sorter};

/// The maximum length of a word that is stored inline in a slot.
const MAX_INLINE_LEN: usize = 11;
/// The memory cap in bytes. A table of that size holds over 30 million words.
const MAX_MEMORY: usize = 2 << 30;
const BATCH_SIZE: usize = 512;

/// Element 0: the word's first eight bytes. Element 1, from the low end: three more bytes, the length plus one, and a
/// 32-bit count. An empty slot is zero.
type Slot = [u64; 2];
const COUNT_UNIT: u64 = 1 << 32;

/// For each word length: the masks for the two slot elements, and the encoded length. The last entry is for long words.
const LENGTH_MASKS: [[u64; 3]; MAX_INLINE_LEN + 2] = {
    let (mut masks, mut len) = ([[0, 0, 0xFF << 24]; MAX_INLINE_LEN + 2], 0);
    while len <= MAX_INLINE_LEN {
        let mask = (1u128 << (8 * len)) - 1;
        masks[len] = [mask as u64, (mask >> 64) as u64, (len as u64 + 1) << 24];
        len += 1;
    }
    masks
};

/// The lookup key of a word: `low` and `tag` as a slot stores them, and the slot at which probing starts.
#[derive(Clone, Copy, Default)]
struct Probe {
    low: u64,
    tag: u32,
    initial_slot: u32,
}

/// Call [`finish`](WordCounter::finish), or the remaining counts are lost.
pub struct WordCounter<'a> {
    corpus: &'a Corpus,
    shuffle: &'a Shuffle,
    /// Four fifths of the task's memory: half for `slots`, half for long words. The last fifth is for growing or
    /// sorting `slots`.
    memory: usize,
    /// An open-addressing table whose length is a power of two, with a load factor of at most one half.
    slots: Vec<Slot>,
    occupied_count: usize,
    /// The number of words added since `slots` was last cleared, which is an upper bound on every count.
    added_count: u64,
    hasher: RandomState,
    long_counter: KeyCounter<'a>,
    long_words: Vec<Cell>,
}

impl<'a> WordCounter<'a> {
    pub fn new(corpus: &'a Corpus, shuffle: &'a Shuffle, memory: usize) -> WordCounter<'a> {
        let memory = (memory / 5 * 4).min(MAX_MEMORY);
        WordCounter {
            corpus,
            shuffle,
            memory,
            slots: vec![[0; 2]; 4 * BATCH_SIZE],
            occupied_count: 0,
            added_count: 0,
            hasher: RandomState::default(),
            long_counter: KeyCounter::new(shuffle, memory / 2),
            long_words: Vec::new(),
        }
    }

    /// Counts `words`, which are spans of `text`.
    pub fn add_words(&mut self, text: &Buffer, words: &[Cell]) -> Result<()> {
        self.long_words.clear();
        for words in words.chunks(BATCH_SIZE) {
            let exceeds_load_factor = 2 * (self.occupied_count + BATCH_SIZE) > self.slots.len();
            if exceeds_load_factor && 2 * size_of_val(&*self.slots) <= self.memory / 2 {
                self.grow();
            } else if exceeds_load_factor || self.added_count + BATCH_SIZE as u64 >= COUNT_UNIT {
                self.drain_short_words()?;
                self.slots.fill([0; 2]);
                (self.occupied_count, self.added_count) = (0, 0);
            }
            self.add_batch(text.padded(), words);
        }
        if !self.long_words.is_empty() {
            self.long_counter.increment(text, &self.long_words);
        }
        if self.long_counter.is_full(0) { self.drain_long_words() } else { Ok(()) }
    }

    fn add_batch(&mut self, text: &[u8], words: &[Cell]) {
        let (slots, hasher) = (&mut self.slots[..], self.hasher.clone());
        let (mut probes, mut misses, mut miss_count) = ([Probe::default(); BATCH_SIZE], [0u16; BATCH_SIZE], 0);
        for (probe, cell) in probes.iter_mut().zip(words) {
            let (bytes, masks) =
                (&text[cell.start()..cell.start() + 16], &LENGTH_MASKS[cell.len().min(MAX_INLINE_LEN + 1)]);
            *probe = Probe::new(
                load_u64(bytes, 0) & masks[0],
                (load_u64(bytes, 8) & masks[1] | masks[2]) as u32,
                &hasher,
                slots,
            );
            prefetch(slots, probe.initial_slot as usize);
        }
        // Frequent words tend to be inserted first, so most words are in their initial slot. The rest are deferred.
        for (index, probe) in probes[..words.len()].iter().enumerate() {
            let slot = &mut slots[probe.initial_slot as usize];
            let is_hit = probe.diff_key(*slot) == 0;
            slot[1] += COUNT_UNIT * u64::from(is_hit);
            misses[miss_count % BATCH_SIZE] = index as u16;
            miss_count += usize::from(!is_hit);
        }
        let misses = misses[..miss_count].iter().map(|&index| (probes[usize::from(index)], words[usize::from(index)]));
        misses.clone().for_each(|(probe, _)| prefetch(slots, probe.initial_slot as usize + 2));
        for (probe, cell) in misses {
            if cell.len() > MAX_INLINE_LEN {
                self.long_words.push(cell);
                continue;
            }
            let slot = probe.find_slot(slots);
            self.occupied_count += usize::from(slot[1] == 0);
            *slot = [probe.low, (slot[1] | u64::from(probe.tag)) + COUNT_UNIT];
        }
        self.added_count += words.len() as u64;
    }

    /// Doubles the table. Slot indexes are the top bits of the hash, so both tables are accessed sequentially.
    #[cold]
    fn grow(&mut self) {
        let mut new_slots = vec![[0; 2]; 2 * self.slots.len()];
        prefault_table(&mut new_slots);
        for &[low, high] in self.slots.iter().filter(|slot| slot[1] != 0) {
            *Probe::new(low, high as u32, &self.hasher, &new_slots).find_slot(&mut new_slots) = [low, high];
        }
        self.slots = new_slots;
    }

    fn emit_word(corpus: &Corpus, word: &[u8], count: u64, sorter: &mut Sorter) -> Result<()> {
        key_counter::emit_count(sorter, |out| corpus.push_key(word, out), count)
    }

    fn drain_short_words(&self) -> Result<()> {
        let mut sorter = self.shuffle.create_sorter(self.memory / 4);
        for slot in self.slots.iter().filter(|slot| slot[1] != 0) {
            let bytes = slot.map(u64::to_le_bytes);
            let bytes = bytes.as_flattened();
            WordCounter::emit_word(
                self.corpus,
                &bytes[..usize::from(bytes[MAX_INLINE_LEN]) - 1],
                slot[1] / COUNT_UNIT,
                &mut sorter,
            )?;
        }
        sorter.finish()
    }

    fn drain_long_words(&mut self) -> Result<()> {
        self.long_counter.drain(|word, count, sorter| WordCounter::emit_word(self.corpus, word, count, sorter))
    }

    pub fn finish(mut self) -> Result<()> {
        self.drain_long_words()?;
        self.drain_short_words()
    }
}

impl Probe {
    #[inline(always)]
    fn new(low: u64, tag: u32, hasher: &RandomState, slots: &[Slot]) -> Probe {
        let hash = hasher.hash_one(u128::from(low) << 64 | u128::from(tag)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Probe { low, tag, initial_slot: (hash >> (64 - slots.len().trailing_zeros())) as u32 }
    }

    /// Returns zero if `slot` holds this word.
    #[inline(always)]
    fn diff_key(self, slot: Slot) -> u64 {
        (slot[0] ^ self.low) | u64::from(slot[1] as u32 ^ self.tag)
    }

    /// Returns the word's slot, or the empty slot where it would be inserted.
    #[inline(always)]
    fn find_slot(self, slots: &mut [Slot]) -> &mut Slot {
        let mut index = self.initial_slot as usize;
        while self.diff_key(slots[index]).min(slots[index][1]) != 0 {
            index = (index + 1) & (slots.len() - 1);
        }
        &mut slots[index]
    }
}
