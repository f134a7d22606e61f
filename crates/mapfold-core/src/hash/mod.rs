//! Hash tables: [`KeyTable`] maps keys to dense IDs, and [`CombinerTable`] adds a value per key and a memory limit.

mod buckets;
mod combiner;
mod key_cache;
mod probe;
mod table;
#[cfg(test)]
mod tests;
mod word_cache;

pub use combiner::CombinerTable;
pub(crate) use key_cache::{CachedKeyTable, KeyCache};
pub use probe::Probe;
pub use table::KeyTable;
pub(crate) use word_cache::WordCache;

/// Maps `hash` to an index below `len`, by its high bits.
#[inline(always)]
pub(crate) fn reduce_hash(hash: u64, len: usize) -> usize {
    ((u128::from(hash) * len as u128) >> 64) as usize
}
