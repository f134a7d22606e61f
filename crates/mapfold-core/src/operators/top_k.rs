//! Top-k rows per group. A row's sort key is an 8-byte head plus a variable-length suffix; smaller keys rank first.
//!
//! Most rows are rejected by comparing their head with the group's threshold, which is stored in a compact array. Only
//! the remaining rows are copied.

use super::grouping::GroupedRows;
use super::order::{SortKeys, SortOrder};
use crate::Result;
use crate::buffer::{Buffer, copy_padded, load_u64};
use crate::runtime::memory::{PREFETCH_DISTANCE, prefetch};

/// A retained row: its key head, and the offset and length of its record in units of [`RECORD_ALIGNMENT`] bytes.
#[derive(Clone, Copy)]
struct Entry {
    head: u64,
    start: u32,
    len: u32,
}

/// An empty entry. It has the maximum head, so any row replaces it.
const EMPTY_ENTRY: Entry = Entry { head: u64::MAX, start: 0, len: 0 };

const RECORD_ALIGNMENT: usize = 8;
/// The initial capacity of a group's heap. The capacity doubles when it is reached.
const INITIAL_HEAP_CAPACITY: u32 = 16;
/// Rows serialized per batch. Their groups' heaps are prefetched during serialization, before the rows are inserted.
const BATCH_SIZE: usize = 256;

/// A borrowed view of a retained or evicted row.
#[derive(Clone, Copy)]
pub struct TopKRow<'a> {
    pub head: u64,
    /// The bytes of the sort key after `head`.
    pub suffix: &'a [u8],
    pub value: &'a [u8],
}

/// A record consists of two lengths, the key suffix and the value. The lengths are `u16` if both fit; otherwise the
/// record starts with this marker, followed by two `u32` lengths.
const LONG_RECORD_MARKER: u32 = u32::MAX;

impl<'a> TopKRow<'a> {
    #[inline(always)]
    fn from_record(head: u64, record: &'a [u8]) -> TopKRow<'a> {
        let (start, suffix_len, value_len) = match load_u64(record, 0) as u32 {
            LONG_RECORD_MARKER => (12, load_u64(record, 4) as u32, load_u64(record, 8) as u32),
            lengths => (4, lengths & 0xFFFF, lengths >> 16),
        };
        let (suffix, remainder) = record[start..].split_at(suffix_len as usize);
        TopKRow { head, suffix, value: &remainder[..value_len as usize] }
    }

    /// Returns true if the two sort keys are equal apart from the trailing 8-byte row position.
    fn is_tied_with(self, other: TopKRow) -> bool {
        self.head == other.head
            && self.suffix[..self.suffix.len().saturating_sub(8)]
                == other.suffix[..other.suffix.len().saturating_sub(8)]
    }
}

#[inline(always)]
fn push_record(out: &mut Buffer, write_suffix: impl FnOnce(&mut Buffer), write_value: impl FnOnce(&mut Buffer)) {
    let start = out.len();
    out.append(&[0; 4]);
    write_suffix(out);
    let suffix_len = (out.len() - start - 4) as u32;
    write_value(out);
    let value_len = (out.len() - start - 4) as u32 - suffix_len;
    if (suffix_len | value_len) < 0xFFFF {
        out[start..start + 4].copy_from_slice(&(suffix_len | value_len << 16).to_le_bytes());
    } else {
        out.append(&[0; 8]);
        let end = out.len();
        out.copy_within(start + 4..end - 8, start + 12);
        out[start..start + 12]
            .copy_from_slice([LONG_RECORD_MARKER, suffix_len, value_len].map(u32::to_le_bytes).as_flattened());
    }
    out.reserve_spare(RECORD_ALIGNMENT);
    out.advance(out.len().next_multiple_of(RECORD_ALIGNMENT) - out.len());
}

/// Retains the `limit` rows with the smallest sort keys in each group.
pub struct GroupedTopK {
    limit: u32,
    /// One entry per group. If `limit` is 1, it is the retained row. Otherwise it holds the range of the group's heap
    /// in `heaps` and, once that heap is full, its largest head.
    thresholds: Vec<Entry>,
    /// The max-heaps of all groups. The first entry of a full heap has the largest key.
    heaps: Vec<Entry>,
    records: Buffer,
    /// Scratch list of `[row, group]` pairs that passed the threshold test.
    candidates: Vec<[u32; 2]>,
    batch_records: Buffer,
}

/// Callback for a rejected or evicted row whose key equals the group's largest retained key apart from the position. It
/// receives the group index and the row.
pub type TieCallback<'a> = Option<&'a mut dyn FnMut(usize, TopKRow) -> Result<()>>;

impl GroupedTopK {
    pub fn new(limit: u32) -> GroupedTopK {
        GroupedTopK {
            limit,
            thresholds: vec![],
            heaps: vec![],
            records: Buffer::default(),
            candidates: vec![],
            batch_records: Buffer::default(),
        }
    }

    pub fn memory_usage(&self) -> usize {
        (self.thresholds.len() + self.heaps.len()) * size_of::<Entry>() + self.records.len()
    }

    pub fn clear(&mut self) {
        self.thresholds.clear();
        self.heaps.clear();
        self.records.clear();
    }

    /// Inserts the rows for which `is_eligible` returns true. `write_value` appends a row's value.
    #[inline(always)]
    pub fn insert_rows<Columns>(
        &mut self,
        grouped_rows: &GroupedRows<Columns>,
        (order, keys): (&SortOrder, &SortKeys),
        is_eligible: impl Fn(usize) -> bool,
        write_value: impl Fn(usize, &mut Buffer),
        mut on_tie: TieCallback,
    ) -> Result<()> {
        let (block, heads) = (grouped_rows.block, keys.heads.as_slice());
        self.thresholds.resize(grouped_rows.groups.count(), EMPTY_ENTRY);
        let (mut candidates, mut batch_records) =
            (std::mem::take(&mut self.candidates), std::mem::take(&mut self.batch_records));
        grouped_rows.select_candidates(
            &mut self.thresholds,
            |row, threshold| heads[row] <= threshold.head,
            &mut candidates,
        );
        let mut batch = [(0, EMPTY_ENTRY); BATCH_SIZE];
        for rows in candidates.chunks(BATCH_SIZE) {
            let mut count = 0;
            batch_records.clear();
            for (row, group) in
                rows.iter().map(|&[row, group]| (row as usize, group)).filter(|&(row, _)| is_eligible(row))
            {
                let (threshold, start) = (self.thresholds[group as usize], batch_records.len());
                // Text with a common prefix has equal heads, so its tail is compared before anything is copied.
                let has_worse_tail = || {
                    keys.has_first_tail(row)
                        && self
                            .get_largest_row(threshold)
                            .is_some_and(|largest| order.is_tail_after(keys, block, row, largest.suffix))
                };
                if heads[row] < threshold.head || heads[row] == threshold.head && !has_worse_tail() {
                    self.prefetch_group(threshold);
                    push_record(
                        &mut batch_records,
                        |out| order.push_suffix(keys, block, row, out),
                        |out| write_value(row, out),
                    );
                    let (start, len) =
                        ((start / RECORD_ALIGNMENT) as u32, ((batch_records.len() - start) / RECORD_ALIGNMENT) as u32);
                    batch[count] = (group, Entry { head: heads[row], start, len });
                    count += 1;
                }
            }
            self.insert_batch(&batch[..count], &batch_records, &mut on_tie)?;
        }
        (self.candidates, self.batch_records) = (candidates, batch_records);
        Ok(())
    }

    #[inline(always)]
    fn prefetch_group(&self, threshold: Entry) {
        if self.limit == 1 {
            return self.prefetch_record(threshold);
        }
        let last = threshold.start + self.limit.min(INITIAL_HEAP_CAPACITY) - 1;
        (threshold.start..last).step_by(4).chain([last]).for_each(|index| prefetch(&self.heaps, index as usize));
    }

    #[inline(always)]
    fn prefetch_record(&self, entry: Entry) {
        prefetch(self.records.padded(), entry.start as usize * RECORD_ALIGNMENT);
        prefetch(self.records.padded(), entry.start as usize * RECORD_ALIGNMENT + 63);
    }

    /// Inserts each (group, entry) pair of `batch`. The entries refer to records in `batch_records`.
    #[inline(never)]
    fn insert_batch(&mut self, batch: &[(u32, Entry)], batch_records: &Buffer, on_tie: &mut TieCallback) -> Result<()> {
        let prefetch_distance = if self.limit == 1 { 0 } else { PREFETCH_DISTANCE / 2 };
        for next in 0..batch.len() + prefetch_distance {
            if let Some(&(group, _)) = batch.get(next).filter(|_| prefetch_distance > 0) {
                self.prefetch_record(
                    *self.heaps.get(self.thresholds[group as usize].start as usize).unwrap_or(&EMPTY_ENTRY),
                );
            }
            if let Some(&(group, row)) = batch.get(next.wrapping_sub(prefetch_distance))
                && row.head <= self.thresholds[group as usize].head
            {
                self.insert(
                    group as usize,
                    row,
                    &batch_records.padded()[row.start as usize * RECORD_ALIGNMENT..],
                    on_tie,
                )?;
            }
        }
        Ok(())
    }

    /// Returns the retained rows of `group` in unspecified order.
    #[inline(always)]
    pub fn iter_rows(&self, group: usize) -> impl Iterator<Item = TopKRow<'_>> {
        let prefetch_distance = (PREFETCH_DISTANCE / self.limit as usize).max(2);
        self.get_entries(group + prefetch_distance)
            .iter()
            .take(PREFETCH_DISTANCE)
            .for_each(|&entry| self.prefetch_record(entry));
        self.get_entries(group).iter().map(|&entry| self.get_row(entry))
    }

    #[inline(always)]
    fn get_entries(&self, group: usize) -> &[Entry] {
        match self.thresholds.get(group) {
            None | Some(Entry { len: 0, .. }) => &[],
            Some(row) if self.limit == 1 => std::slice::from_ref(row),
            Some(heap) => &self.heaps[heap.start as usize..][..heap.len as usize],
        }
    }

    #[inline(always)]
    fn get_row(&self, entry: Entry) -> TopKRow<'_> {
        TopKRow::from_record(entry.head, &self.records.padded()[entry.start as usize * RECORD_ALIGNMENT..])
    }

    /// Returns the retained row with the largest key, if the group of `threshold` is full.
    #[inline(always)]
    fn get_largest_row(&self, threshold: Entry) -> Option<TopKRow<'_>> {
        match self.limit {
            1 => (threshold.len > 0).then(|| self.get_row(threshold)),
            limit => (threshold.len == limit).then(|| self.get_row(self.heaps[threshold.start as usize])),
        }
    }

    #[inline(always)]
    fn is_greater(&self, left: Entry, right: Entry) -> bool {
        if left.head == right.head { self.has_greater_suffix(left, right) } else { left.head > right.head }
    }

    #[inline(never)]
    fn has_greater_suffix(&self, left: Entry, right: Entry) -> bool {
        self.get_row(left).suffix > self.get_row(right).suffix
    }

    /// Stores `record` over the record of `old` if it fits, and otherwise appends it. Returns the new entry.
    #[inline(always)]
    fn store_record(&mut self, row: Entry, record: &[u8], old: Entry) -> Entry {
        let size = row.len as usize * RECORD_ALIGNMENT;
        if row.len > old.len {
            // Allocate extra capacity when replacing a shorter record, because the next one may be longer too.
            let (start, len) = (self.records.len() / RECORD_ALIGNMENT, row.len + old.len.div_ceil(8));
            copy_padded(self.records.reserve_spare(len as usize * RECORD_ALIGNMENT), record, size);
            self.records.advance(len as usize * RECORD_ALIGNMENT);
            return Entry { head: row.head, start: start as u32, len };
        }
        self.records[old.start as usize * RECORD_ALIGNMENT..][..size].copy_from_slice(&record[..size]);
        Entry { head: row.head, ..old }
    }

    #[inline(always)]
    fn insert(&mut self, group: usize, row: Entry, record: &[u8], on_tie: &mut TieCallback) -> Result<()> {
        let threshold = self.thresholds[group];
        if self.limit > 1 && threshold.len < self.limit {
            let entry = self.store_record(row, record, EMPTY_ENTRY);
            self.push_entry(group, entry);
            return Ok(());
        }
        let largest = if self.limit == 1 { threshold } else { self.heaps[threshold.start as usize] };
        if row.head == largest.head && largest.len > 0 {
            let (new_row, retained_row) = (TopKRow::from_record(row.head, record), self.get_row(largest));
            if new_row.suffix > retained_row.suffix {
                return on_tie
                    .as_mut()
                    .filter(|_| new_row.is_tied_with(retained_row))
                    .map_or(Ok(()), |callback| callback(group, new_row));
            }
        }
        let evicted = (on_tie.is_some() && largest.len > 0).then(|| {
            self.records.padded()[largest.start as usize * RECORD_ALIGNMENT..]
                [..(largest.len as usize + 1) * RECORD_ALIGNMENT]
                .to_vec()
        });
        let mut entry = self.store_record(row, record, largest);
        if self.limit == 1 {
            self.thresholds[group] = entry;
        } else {
            self.sift_down(threshold.start as usize, 0, entry);
            entry = self.heaps[threshold.start as usize];
            self.thresholds[group].head = entry.head;
        }
        match (on_tie, evicted.as_deref().map(|record| TopKRow::from_record(largest.head, record))) {
            (Some(callback), Some(evicted)) if evicted.is_tied_with(self.get_row(entry)) => callback(group, evicted),
            _ => Ok(()),
        }
    }

    /// Appends `entry` to a group's heap that is not full. The heap order is established when it becomes full.
    #[inline(always)]
    fn push_entry(&mut self, group: usize, entry: Entry) {
        let Entry { mut start, len, .. } = self.thresholds[group];
        if len == 0 || len >= INITIAL_HEAP_CAPACITY && len.is_power_of_two() {
            let new_start = self.heaps.len();
            self.heaps.extend_from_within(start as usize..(start + len) as usize);
            self.heaps.resize(
                new_start + len.saturating_mul(2).max(INITIAL_HEAP_CAPACITY).min(self.limit) as usize,
                EMPTY_ENTRY,
            );
            start = new_start as u32;
        }
        self.heaps[(start + len) as usize] = entry;
        self.thresholds[group] = Entry { head: u64::MAX, start, len: len + 1 };
        if len + 1 == self.limit {
            let start = start as usize;
            (0..self.limit as usize / 2)
                .rev()
                .for_each(|index| self.sift_down(start, index, self.heaps[start + index]));
            self.thresholds[group].head = self.heaps[start].head;
        }
    }

    /// Sifts `entry` down from `index` in the full heap that begins at `start`.
    #[inline(always)]
    fn sift_down(&mut self, start: usize, mut index: usize, entry: Entry) {
        let last = self.limit as usize - 1;
        while 2 * index < last {
            let (left, right) = (2 * index + 1, last.min(2 * index + 2));
            let is_right = right > left && self.is_greater(self.heaps[start + right], self.heaps[start + left]);
            let child = left + usize::from(is_right);
            if !self.is_greater(self.heaps[start + child], entry) {
                break;
            }
            self.heaps[start + index] = self.heaps[start + child];
            index = child;
        }
        self.heaps[start + index] = entry;
    }
}
