//! A hash table that assigns a dense ID to each distinct key, a batch of keys at a time.
//!
//! Cache misses and branch mispredictions dominate in a large table. Short keys are therefore stored inline in their
//! bucket, which is one prefetched cache line, and a branchless first pass finds all but new and displaced keys.

use super::buckets::{self, Bucket, Buckets, SlotMask, get_next_index, get_primary_index, is_full};
use super::probe::Probe;
use std::convert::identity;

use fearless_simd::{Level, Simd, dispatch};

use crate::block::{Cell, Kind};
use crate::buffer::Buffer;
use crate::runtime::memory::{PREFETCH_DISTANCE, prefetch};

pub(super) const BATCH_SIZE: usize = 1024;

pub struct KeyTable {
    buckets: Buckets,
    len: usize,
    /// The keys by ID, or `None` in a lookup-only table. Span cells refer to `text`.
    keys: Option<Vec<Cell>>,
    text: Buffer,
}

impl Default for KeyTable {
    fn default() -> KeyTable {
        KeyTable { keys: Some(Vec::new()), ..KeyTable::for_lookup(0) }
    }
}

/// Returns the maximum key count for `buckets` buckets. Tables that fit in the cache use a lower load factor.
fn compute_capacity(buckets: usize) -> usize {
    if buckets < 4096 { buckets / 2 } else { buckets * 2 }
}

impl KeyTable {
    /// The ID that [`KeyTable::find`] returns for a key that is not in the table.
    pub(crate) const ABSENT: u32 = u32::MAX;
    /// The maximum size of [`KeyTable::text`]. The caller must enforce it, directly or through a smaller memory budget.
    pub const TEXT_LIMIT: usize = 3 << 30;

    /// Creates a lookup-only table sized for `key_count` keys. Its keys cannot be retrieved by ID.
    pub(crate) fn for_lookup(key_count: usize) -> KeyTable {
        let buckets = Buckets::new(key_count.div_ceil(2).max((2 * key_count).clamp(256, 4096)));
        KeyTable { buckets, len: 0, keys: None, text: Buffer::default() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the table's memory usage in bytes after inserting `additional` keys.
    pub fn memory_usage(&self, additional: usize) -> usize {
        let mut buckets = self.buckets.count().max(1);
        while compute_capacity(buckets) < self.len() + additional {
            buckets *= 2;
        }
        buckets * size_of::<Bucket>() + self.text.len() + self.keys.as_deref().map_or(0, size_of_val)
    }

    /// Returns true if inserting `additional` keys would rehash the table.
    pub(crate) fn needs_growth(&self, additional: usize) -> bool {
        self.len + additional > compute_capacity(self.buckets.count())
    }

    /// Removes all keys, keeping the allocated memory.
    pub fn clear(&mut self) {
        self.buckets.as_mut_slice().fill(Bucket::default());
        self.keys.iter_mut().for_each(Vec::clear);
        self.len = 0;
        self.text.clear();
    }

    /// Frees the buckets. Afterwards keys can only be retrieved by ID.
    pub(crate) fn free_buckets(&mut self) {
        self.buckets = Buckets::new(0);
    }

    /// Returns the concatenated bytes of the span keys.
    pub fn text(&self) -> &Buffer {
        &self.text
    }

    /// Returns the key with this `id`: a span of [`KeyTable::text`], or the inline cell of a [`Probe`].
    #[inline(always)]
    pub fn key(&self, id: usize) -> Cell {
        self.keys.as_deref().unwrap_or_default()[id]
    }

    /// Replaces `ids` with the IDs of `keys`, which are spans of `text` and are compared as text regardless of kind. New
    /// keys are inserted with consecutive IDs.
    pub fn intern(&mut self, text: &Buffer, keys: &[Cell], ids: &mut Vec<u32>) {
        for_each_batch(text, keys, to_text, ids, &mut |probes, ids| self.intern_probes(text, probes, ids));
    }

    /// Like [`KeyTable::intern`], but an unknown key gets `KeyTable::ABSENT` and is not inserted.
    pub fn find(&self, text: &Buffer, keys: &[Cell], ids: &mut Vec<u32>) {
        for_each_batch(text, keys, to_text, ids, &mut |probes, ids| self.find_probes(text, probes, ids));
    }

    /// Like [`KeyTable::intern`], for any cells. Cells of different kinds are different keys.
    pub(crate) fn intern_cells(&mut self, text: &Buffer, keys: &[Cell], ids: &mut Vec<u32>) {
        for_each_batch(text, keys, identity, ids, &mut |probes, ids| self.intern_probes(text, probes, ids));
    }

    /// Like [`KeyTable::intern`], for already hashed keys. `ids` must be as long as `probes`.
    pub(crate) fn intern_probes(&mut self, text: &Buffer, probes: &[Probe], ids: &mut [u32]) {
        let missed = &mut [0; BATCH_SIZE];
        for (probes, ids) in probes.chunks(BATCH_SIZE).zip(ids.chunks_mut(BATCH_SIZE)) {
            let missed = self.probe_primary_buckets(text, probes, ids, missed);
            dispatch!(Level::new(), simd => for index in missed.iter().map(|&index| usize::from(index)) {
                if self.len() >= compute_capacity(self.buckets.count()) {
                    self.buckets.grow();
                }
                ids[index] = match self.find_slot(simd, text, &probes[index]) {
                    Ok(id) => id,
                    Err(bucket) => self.insert_key(bucket, text, &probes[index]),
                };
            });
        }
    }

    /// Like [`KeyTable::find`], for already hashed keys. `ids` must be as long as `probes`.
    pub(crate) fn find_probes(&self, text: &Buffer, probes: &[Probe], ids: &mut [u32]) {
        let missed = &mut [0; BATCH_SIZE];
        for (probes, ids) in probes.chunks(BATCH_SIZE).zip(ids.chunks_mut(BATCH_SIZE)) {
            let missed = self.probe_primary_buckets(text, probes, ids, missed);
            dispatch!(Level::new(), simd => for index in missed.iter().map(|&index| usize::from(index)) {
                ids[index] = self.find_slot(simd, text, &probes[index]).unwrap_or(KeyTable::ABSENT);
            });
        }
    }

    /// Stores the IDs of the keys found in their primary buckets, and returns the indexes of the other probes.
    #[inline(never)]
    fn probe_primary_buckets<'a>(
        &self,
        text: &Buffer,
        probes: &[Probe],
        ids: &mut [u32],
        missed: &'a mut [u16; BATCH_SIZE],
    ) -> &'a [u16] {
        let buckets = self.buckets.as_slice();
        let (mut miss_count, has_long) =
            dispatch!(Level::new(), simd => probe_short_keys(simd, buckets, probes, ids, missed));
        if has_long {
            miss_count = dispatch!(Level::new(), simd => self.probe_long_keys(simd, text, probes, ids, missed));
        }
        for probe in missed[..miss_count].iter().map(|&index| &probes[usize::from(index)]) {
            let primary_index = get_primary_index(buckets, probe.hash);
            let step = usize::from(is_full(&buckets[primary_index]));
            (1..=2).for_each(|steps| prefetch(buckets, primary_index + steps * step));
        }
        &missed[..miss_count]
    }

    /// The equivalent of [`probe_short_keys`] for long keys. Rebuilds `missed` for all probes and returns its length.
    #[inline(always)]
    fn probe_long_keys<S: Simd>(
        &self,
        simd: S,
        text: &Buffer,
        probes: &[Probe],
        ids: &mut [u32],
        missed: &mut [u16; BATCH_SIZE],
    ) -> usize {
        let (buckets, mut starts, mut miss_count) = (self.buckets.as_slice(), [0u32; BATCH_SIZE], 0);
        for next in 0..probes.len() + PREFETCH_DISTANCE / 2 {
            if let Some(probe) = probes.get(next).filter(|probe| probe.is_long()) {
                let bucket = &buckets[get_primary_index(buckets, probe.hash)];
                let slot = SlotMask::from_matches(simd, bucket, &probe.words, true).first();
                let start = buckets::get_text_offset(bucket, slot);
                (ids[next], starts[next % BATCH_SIZE]) = (buckets::get_id(bucket, slot), start as u32);
                prefetch(self.text.padded(), start);
                prefetch(self.text.padded(), start + probe.cell.len() - 1);
            }
            let index = next.wrapping_sub(PREFETCH_DISTANCE / 2);
            let Some((probe, id)) = probes.get(index).zip(ids.get_mut(index)) else { continue };
            if probe.is_long()
                && *id != KeyTable::ABSENT
                && !self.is_key_at(starts[index % BATCH_SIZE] as usize, text, probe)
            {
                *id = KeyTable::ABSENT;
            }
            missed[miss_count % BATCH_SIZE] = index as u16;
            miss_count += usize::from(*id == KeyTable::ABSENT);
        }
        miss_count
    }

    /// Returns the key's ID or, if it is absent, the index of the bucket in which to insert it.
    #[inline(always)]
    fn find_slot<S: Simd>(&self, simd: S, text: &Buffer, probe: &Probe) -> Result<u32, usize> {
        let buckets = self.buckets.as_slice();
        let mut index = get_primary_index(buckets, probe.hash);
        loop {
            let bucket = &buckets[index];
            let mut slots = SlotMask::from_matches(simd, bucket, &probe.words, probe.is_long());
            while let Some(slot) = slots.pop() {
                if !probe.is_long() || self.is_key_at(buckets::get_text_offset(bucket, slot), text, probe) {
                    return Ok(buckets::get_id(bucket, slot));
                }
            }
            if !is_full(bucket) {
                return Err(index);
            }
            index = get_next_index(buckets, index);
        }
    }

    /// Returns true if the long key of `probe` equals the table's text at `start`.
    #[inline(always)]
    fn is_key_at(&self, start: usize, text: &Buffer, probe: &Probe) -> bool {
        let (stored, probed) = (&self.text.padded()[start..][..probe.cell.len()], &text.padded()[probe.cell.range()]);
        let is_equal_at = |offset: usize| stored[offset..offset + 16] == probed[offset..offset + 16];
        let last = stored.len() - 16;
        if last <= 32 { is_equal_at(0) & is_equal_at(last / 2) & is_equal_at(last) } else { stored == probed }
    }

    #[inline(always)]
    fn insert_key(&mut self, bucket: usize, text: &Buffer, probe: &Probe) -> u32 {
        let (Probe { mut words, mut cell, .. }, id, start) = (*probe, self.len() as u32, self.text.len());
        if cell.is_span() && (self.keys.is_some() || probe.is_long()) {
            assert!(start <= u32::MAX as usize, "the caller must keep the table's text below TEXT_LIMIT");
            self.text.append_padded(&text.padded()[cell.start()..], cell.len());
            cell = cell.with_start(start);
            words[1] |= if probe.is_long() { start as u64 } else { 0 };
        }
        self.keys.iter_mut().for_each(|keys| keys.push(cell));
        self.len += 1;
        buckets::push_key(&mut self.buckets.as_mut_slice()[bucket], words, id);
        id
    }
}

/// Stores the IDs of the short keys found in their primary buckets. Returns the miss count, and whether any key is
/// long.
#[inline(always)]
fn probe_short_keys<S: Simd>(
    simd: S,
    buckets: &[Bucket],
    probes: &[Probe],
    ids: &mut [u32],
    missed: &mut [u16; BATCH_SIZE],
) -> (usize, bool) {
    let (mut miss_count, mut has_long) = (0, false);
    probes.iter().take(PREFETCH_DISTANCE).for_each(|probe| prefetch(buckets, get_primary_index(buckets, probe.hash)));
    for (index, (probe, id)) in probes.iter().zip(ids).enumerate() {
        if let Some(upcoming) = probes.get(index + PREFETCH_DISTANCE) {
            prefetch(buckets, get_primary_index(buckets, upcoming.hash));
        }
        let bucket = &buckets[get_primary_index(buckets, probe.hash)];
        let found_id = buckets::get_id(bucket, SlotMask::from_matches(simd, bucket, &probe.words, false).first());
        (*id, missed[miss_count % BATCH_SIZE]) = (found_id, index as u16);
        miss_count += usize::from(found_id == KeyTable::ABSENT);
        has_long |= probe.is_long();
    }
    (miss_count, has_long)
}

fn to_text(key: Cell) -> Cell {
    key.with_kind(Kind::Text)
}

/// Hashes `keys`, each converted by `convert`, in batches small enough to stay in the cache, and calls `assign_ids` on
/// each batch.
fn for_each_batch(
    text: &Buffer,
    keys: &[Cell],
    convert: impl Fn(Cell) -> Cell,
    ids: &mut Vec<u32>,
    assign_ids: &mut dyn FnMut(&[Probe], &mut [u32]),
) {
    ids.resize(keys.len(), 0);
    let mut probes = Vec::with_capacity(keys.len().min(BATCH_SIZE));
    for (keys, ids) in keys.chunks(BATCH_SIZE).zip(ids.chunks_mut(BATCH_SIZE)) {
        probes.clear();
        probes.extend(Probe::from_cells(text.padded(), keys.iter().map(|&key| convert(key))));
        assign_ids(&probes, ids);
    }
}
