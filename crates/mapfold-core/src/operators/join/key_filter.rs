//! A filter of the keys of the join input that is read first, which rows of the other input must pass.
//!
//! A skipped row is not checked for errors, so the filter depends only on the keys, never on the memory limit.

use std::sync::Arc;

use super::keys::{NULL_WORD, hash_word};
use super::statistics::IntegerRange;
use super::store::RowStore;
use crate::Result;
use crate::block::select_indexes;
use crate::executor::Job;
use crate::hash::reduce_hash;
use crate::runtime::memory::Reservation;
use crate::sync::OnceResult;

const MAX_BITS: usize = 16 << 20;
/// With two bits for each key in one word, fewer than 1% of absent keys pass a Bloom filter of this size.
const BLOOM_BITS_PER_KEY: usize = 32;
const MAX_KEYS: usize = MAX_BITS / 6;
const HASH_SEED: u64 = 0x2545_F491_4F6C_DD1D;
const WORD_BITS: usize = u64::BITS as usize;

#[derive(Clone, Copy)]
enum FilterKind {
    /// One bit for each integer in the range, and a clear one after it.
    Bitmap(IntegerRange),
    Bloom {
        word_count: usize,
    },
    /// There are too many keys, so only their range is tested.
    RangeOnly,
}

pub(super) struct KeyFilter {
    store: Arc<RowStore>,
    kind: FilterKind,
    /// Built by the first task of each process that needs it.
    bits: OnceResult<Vec<u64>>,
    _reservation: Option<Reservation>,
}

/// Returns the index of the word for the key `word` in a Bloom filter, and the key's bits in it.
#[inline(always)]
fn locate_bloom_bits(word: u64, word_count: usize) -> (usize, u64) {
    let hash = hash_word(word, HASH_SEED);
    (reduce_hash(hash, word_count), 1 << ((hash >> 24) % 64) | 1 << ((hash >> 30) % 64))
}

#[inline(always)]
fn locate_bit(offset: usize) -> (usize, u64) {
    (offset / WORD_BITS, 1 << (offset % WORD_BITS))
}

impl FilterKind {
    fn count_words(self) -> usize {
        match self {
            FilterKind::Bitmap(range) => range.len / WORD_BITS + 1,
            FilterKind::Bloom { word_count } => word_count,
            FilterKind::RangeOnly => 0,
        }
    }
}

impl KeyFilter {
    pub fn new(job: &Job, store: Arc<RowStore>) -> KeyFilter {
        let row_count = store.statistics.row_count;
        let kind = match store.statistics.find_integer_range() {
            _ if row_count > MAX_KEYS => FilterKind::RangeOnly,
            Some(range) if range.len < MAX_BITS => FilterKind::Bitmap(range),
            _ => FilterKind::Bloom { word_count: (row_count * BLOOM_BITS_PER_KEY).min(MAX_BITS) / WORD_BITS + 1 },
        };
        let _reservation = job.reserve_side_data(kind.count_words() * size_of::<u64>());
        KeyFilter { store, kind, bits: OnceResult::new(), _reservation }
    }

    fn get_bits(&self) -> Result<&[u64]> {
        let build_bits = || {
            let mut bits = vec![0; self.kind.count_words()];
            if !bits.is_empty() {
                self.store.for_each_chunk(|chunk| {
                    for word in chunk.iter_words().filter(|&word| word != NULL_WORD) {
                        let (index, mask) = match self.kind {
                            FilterKind::Bitmap(range) => locate_bit(range.compute_offset(word)),
                            _ => locate_bloom_bits(word, bits.len()),
                        };
                        bits[index] |= mask;
                    }
                })?;
            }
            Ok(bits)
        };
        self.bits.get_or_build(build_bits).map(Vec::as_slice)
    }

    /// Replaces `rows` with the indexes of those key `words` that may have a match.
    pub fn select_rows(&self, words: &[u64], rows: &mut Vec<u32>) -> Result<()> {
        let bits = self.get_bits()?;
        let has_bits = |(index, mask): (usize, u64)| bits[index] & mask == mask;
        match (self.kind, self.store.statistics.find_integer_range()) {
            (FilterKind::Bitmap(range), _) => {
                select_indexes(words, rows, |word| has_bits(locate_bit(range.compute_offset(word))))
            }
            (FilterKind::Bloom { word_count }, _) => {
                select_indexes(words, rows, |word| has_bits(locate_bloom_bits(word, word_count)))
            }
            (FilterKind::RangeOnly, Some(range)) => {
                select_indexes(words, rows, |word| range.compute_offset(word) < range.len)
            }
            (FilterKind::RangeOnly, None) => select_indexes(words, rows, |_| true),
        }
        Ok(())
    }

    /// Returns false only if no integer from `min` to `max` is a key.
    pub fn may_match_integers(&self, min: i64, max: i64) -> bool {
        let Some(range) = self.store.statistics.find_integer_range() else { return true };
        let (first, last) = ((min - range.min).max(0), (max - range.min).min(range.len as i64 - 1));
        match (self.kind, first <= last) {
            (FilterKind::Bitmap(_), true) => self.get_bits().map_or(true, |bits| {
                bits[first as usize / WORD_BITS..=last as usize / WORD_BITS].iter().any(|&word| word != 0)
            }),
            (_, overlaps) => overlaps,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.store.statistics.row_count == 0
    }
}
