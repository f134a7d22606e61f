//! A task's sort buffer. Whenever it fills, its records are sorted into a run of the shuffle.

use std::ops::Range;

use super::fixed_keys::FixedKeys;
use super::record::{self, Extent, MAX_SHORT_VALUE_LEN, Record, SHORT_HEADER};
use super::run::RunWriter;
use super::shuffle::Shuffle;
use super::sort::{self, Entry};
use crate::buffer::{Buffer, load_u128_prefix};
use crate::runtime::memory::{PREFETCH_DISTANCE, prefetch, prefetch_range};
use crate::{Result, fail};

/// The initial buffer size for records of at least [`LARGE_RECORD_SIZE`] bytes on average, which are cheap to merge from
/// many runs.
const MIN_BUFFER_SIZE: usize = 1536 << 10;
const LARGE_RECORD_SIZE: usize = 4 << 10;
/// The initial buffer size for smaller records. It fits in the CPU cache.
const CACHED_BUFFER_SIZE: usize = 14 << 20;
const MAX_BUFFER_SIZE: usize = 128 << 20;
/// The buffer grows to the size of the shuffle divided by this. That bounds the run count, and so the cache misses of a
/// merge.
const GROWTH_DIVISOR: usize = 48;

/// The bytes per record for its entry and its scratch entry.
const ENTRY_SIZE: usize = 2 * size_of::<Entry>();

/// The maximum combined size of a key and value, which keeps every offset within 32 bits.
const MAX_RECORD_SIZE: usize = 1 << 31;

/// Adds records to a shuffle. [`Sorter::finish`] must be called, or the buffered records are lost.
pub struct Sorter<'a> {
    shuffle: &'a Shuffle,
    memory: usize,
    /// The current size limit of the buffer, in bytes.
    limit: usize,
    bytes: Buffer,
    entries: Vec<Entry>,
    scratch: Vec<Entry>,
}

impl Shuffle {
    /// Creates a sort buffer of at most `memory` bytes that adds records to this shuffle.
    pub fn create_sorter(&self, memory: usize) -> Sorter<'_> {
        Sorter::new(self, memory)
    }
}

impl<'a> Sorter<'a> {
    pub const MAX_BATCH_SIZE: usize = MAX_SHORT_VALUE_LEN;

    fn new(shuffle: &'a Shuffle, memory: usize) -> Sorter<'a> {
        let (memory, bytes) = (memory.min(MAX_BUFFER_SIZE), Buffer::default());
        Sorter { shuffle, memory, limit: memory.min(MIN_BUFFER_SIZE), bytes, entries: vec![], scratch: vec![] }
    }

    /// Adds a record, serialized directly into the buffer. `key` appends the key and returns its group key's length.
    #[inline(always)]
    pub fn emit(&mut self, key: impl FnOnce(&mut Buffer) -> usize, value: impl FnOnce(&mut Buffer)) -> Result<()> {
        let start = self.bytes.len();
        self.bytes.append(&[0; SHORT_HEADER]);
        let group_len = key(&mut self.bytes);
        let key_len = self.bytes.len() - start - SHORT_HEADER;
        value(&mut self.bytes);
        record::write_header(&mut self.bytes, start, group_len.min(key_len), key_len);
        self.entries.push(start as Entry);
        self.flush_if_full()
    }

    /// Adds a record for each of the `keys` at `indexes`. `write_value` writes the value for an index to a padded slice,
    /// and returns its length. All values together must fit in `max_size`, which is at most [`Sorter::MAX_BATCH_SIZE`].
    #[inline(always)]
    pub fn emit_batch(
        &mut self,
        keys: &FixedKeys,
        indexes: Range<usize>,
        max_size: usize,
        write_value: impl Fn(usize, &mut [u8]) -> usize,
    ) -> Result<()> {
        let (key_len, group_len, base) = (keys.key_len, keys.group_len.min(keys.key_len), self.bytes.len());
        let (target, mut size) = (self.bytes.reserve_spare(indexes.len() * (SHORT_HEADER + key_len) + max_size), 0);
        self.entries.reserve(indexes.len());
        for (key, index) in keys.slots[indexes.clone()].iter().zip(indexes) {
            let (header, rest) = target[size..].split_at_mut(SHORT_HEADER);
            rest[..key.len()].copy_from_slice(key);
            let value_len = write_value(index, &mut rest[key_len..]);
            header.copy_from_slice(&record::encode_short_header(group_len, key_len, value_len));
            self.entries.push(sort::join_entry(load_u128_prefix(key, key_len).swap_bytes(), base + size));
            size += SHORT_HEADER + key_len + value_len;
        }
        self.bytes.advance(size);
        self.flush_if_full()
    }

    #[inline(always)]
    fn flush_if_full(&mut self) -> Result<()> {
        if self.is_full() { self.raise_limit_or_flush() } else { Ok(()) }
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.bytes.len() + ENTRY_SIZE * self.entries.len() > self.limit || self.is_over_allocated()
    }

    #[cold]
    fn raise_limit_or_flush(&mut self) -> Result<()> {
        let has_small_records = self.bytes.len() < LARGE_RECORD_SIZE * self.entries.len();
        let proportional_limit = self.shuffle.total_size().byte_count as usize / GROWTH_DIVISOR;
        let limit = proportional_limit.max(if has_small_records { CACHED_BUFFER_SIZE } else { 0 });
        self.limit = limit.clamp(self.limit, self.memory);
        if self.is_full() { self.flush() } else { Ok(()) }
    }

    /// Returns true if the high-water marks of `bytes` and `entries` together exceed the limit. This happens when
    /// batches of long and short records alternate.
    #[inline(always)]
    fn is_over_allocated(&self) -> bool {
        let resident_bytes = self.bytes.memory_usage() + ENTRY_SIZE * self.entries.len().max(self.scratch.len());
        resident_bytes > self.limit + self.limit / 8 + (128 << 10)
    }

    /// Adds a record whose group key is the first `group_len` bytes of `key`.
    #[inline]
    pub fn push(&mut self, key: &[u8], group_len: usize, value: &[u8]) -> Result<()> {
        let key = |out: &mut Buffer| {
            out.append(key);
            group_len
        };
        self.emit(key, |out| out.append(value))
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()
    }

    #[inline(never)]
    fn flush(&mut self) -> Result<()> {
        let is_over_allocated = self.is_over_allocated();
        let Sorter { shuffle, memory, limit, bytes, entries, scratch } = self;
        if entries.is_empty() {
            return Ok(());
        }
        if bytes.len() > MAX_RECORD_SIZE {
            fail!("a key and its value take more than 2 GiB together, which is the limit");
        }
        // `emit` leaves the prefix to this loop, to avoid a store-forwarding stall.
        for entry in entries.iter_mut().filter(|entry| **entry >> 32 == 0) {
            *entry = sort::build_entry(Record { bytes, extent: Extent::decode(bytes, *entry as usize) }, 0);
        }
        scratch.resize(scratch.len().max(entries.len()), 0);
        sort::sort_entries(bytes, entries, scratch);
        let size = bytes.len() as u64;
        let mut writer = match shuffle.pool.reserve(bytes.len() + bytes.len() / 32) {
            Some(reservation) => RunWriter::in_memory(reservation, size),
            None => {
                // The merge fan-in of spilled runs is limited, so they should be as large as possible.
                *limit = *memory;
                RunWriter::in_spill_file(&shuffle.spill, size)?
            }
        };
        let mean_size = bytes.len() / entries.len();
        for (index, &entry) in entries.iter().enumerate() {
            if let Some(&upcoming) = entries.get(index + PREFETCH_DISTANCE / 2) {
                prefetch(bytes.padded(), upcoming as u32 as usize);
                prefetch_range(bytes.padded(), upcoming as u32 as usize + 63, mean_size);
            }
            writer.push(sort::get_record(bytes, entry))?;
        }
        entries.clear();
        bytes.clear();
        if is_over_allocated {
            (*bytes, *entries, *scratch) = Default::default();
        }
        shuffle.add_run(writer.finish()?, *memory)
    }
}
