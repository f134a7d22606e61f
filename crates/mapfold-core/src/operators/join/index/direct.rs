//! The directory for integer keys that fill much of their range: an array indexed by the key.

use super::shards::{IndexBuilder, run_in_parallel};
use crate::operators::join::statistics::IntegerRange;
use crate::runtime::memory::{PREFETCH_DISTANCE, prefault_table, prefetch};

pub(super) struct DirectDirectory {
    range: IntegerRange,
    /// The first row of each integer in the range, and then one element for absent keys.
    heads: Vec<u32>,
}

impl DirectDirectory {
    pub fn compute_size(range: IntegerRange) -> usize {
        (range.len + 1) * size_of::<u32>()
    }

    pub fn build(builder: &IndexBuilder, range: IntegerRange) -> DirectDirectory {
        let (mut heads, shard_len) = (vec![0; range.len + 1], range.len / builder.shard_count + 1);
        run_in_parallel(heads[..range.len].chunks_mut(shard_len).enumerate().collect(), |(shard, heads)| {
            prefault_table(heads);
            let range = IntegerRange { min: range.min + (shard * shard_len) as i64, len: heads.len() };
            builder.for_each_batch(
                range.len,
                |word| range.compute_offset(word),
                |batch| {
                    for (index, entry) in batch.iter().enumerate() {
                        prefetch(heads, batch.get(index + PREFETCH_DISTANCE).map_or(0, |upcoming| upcoming.offset));
                        builder.prepend_row(&mut heads[entry.offset], entry.row);
                    }
                },
            );
        });
        DirectDirectory { range, heads }
    }

    pub fn find_rows(&self, words: &[u64], rows: &mut [u32]) {
        let (range, heads) = (self.range, self.heads.as_slice());
        for (index, (row, &word)) in rows.iter_mut().zip(words).enumerate() {
            prefetch(heads, words.get(index + PREFETCH_DISTANCE).map_or(0, |&upcoming| range.compute_offset(upcoming)));
            *row = heads[range.compute_offset(word)].wrapping_sub(1);
        }
    }
}
