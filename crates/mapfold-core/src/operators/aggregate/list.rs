//! Builds the `list(…)` value of one group. A long list spills to a file, and distinct items that exceed memory are
//! deduplicated by sorting.

use foldhash::HashSet;

use super::{AccumulatorKind, AccumulatorSpec};
use crate::Result;
use crate::block::{Block, Cell, Kind};
use crate::buffer::Buffer;
use crate::executor::Job;
use crate::expr::push_value_key;
use crate::io::output::LongValue;
use crate::spill::Merge;
use crate::types::ParseOptions;

/// The number of buffered bytes above which a list spills.
const SPILL_THRESHOLD: usize = 64 << 10;

impl AccumulatorSpec {
    /// Returns true for a distinct list whose items compare by value, so that each carries a key beside its text.
    pub(super) fn has_keyed_items(&self) -> bool {
        matches!(self.kind, AccumulatorKind::List { is_distinct: true, .. }) && self.argument_type.has_value_keys()
    }
}

/// Appends a list item: if `is_keyed` is set, the 4-byte length of its value key and that key; then its text.
#[inline(always)]
pub fn push_item(cell: Cell, is_keyed: bool, text: &Buffer, parse_options: &ParseOptions, out: &mut Buffer) {
    if is_keyed {
        out.append(&[0; 4]);
        let key_start = out.len();
        push_value_key(cell, text, parse_options, out);
        let key_len = (out.len() - key_start) as u32;
        out[key_start - 4..key_start].copy_from_slice(&key_len.to_le_bytes());
    }
    out.append(cell.format_value(text, &mut [0; 40]));
}

/// Returns the bytes by which `item` is compared, and its text.
pub(super) fn split_item(item: &[u8], is_keyed: bool) -> (&[u8], &[u8]) {
    match item.split_first_chunk().filter(|_| is_keyed) {
        Some((key_len, rest)) => rest.split_at(u32::from_le_bytes(*key_len) as usize),
        None => (item, item),
    }
}

#[derive(Default)]
pub struct ListBuilder {
    /// The buffered end of the list, which follows the part in `spilled`.
    text: Buffer,
    spilled: Option<LongValue>,
    has_items: bool,
    /// The `is_keyed` with which the items were [pushed](push_item).
    is_keyed: bool,
    seen_items: HashSet<Vec<u8>>,
    /// The estimated memory usage of `seen_items`, in bytes.
    memory_usage: usize,
}

impl ListBuilder {
    pub fn new(is_keyed: bool) -> ListBuilder {
        ListBuilder { is_keyed, ..ListBuilder::default() }
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.has_items = false;
        (self.spilled, self.seen_items, self.memory_usage) = (None, HashSet::default(), 0);
    }

    pub fn add_item(&mut self, item: &[u8]) -> Result<()> {
        if self.text.len() > SPILL_THRESHOLD {
            self.spilled = Some(self.spill()?);
        }
        self.text.append(if std::mem::replace(&mut self.has_items, true) { b"," } else { b"" });
        self.text.append(item);
        Ok(())
    }

    fn spill(&mut self) -> Result<LongValue> {
        let mut spilled = self.spilled.take().map_or_else(LongValue::new, Ok)?;
        spilled.push(&self.text)?;
        self.text.clear();
        Ok(spilled)
    }

    /// Appends `item` unless it is a duplicate. Returns true if memory usage is still below `memory_limit`.
    pub fn add_distinct(&mut self, item: &[u8], memory_limit: usize) -> Result<bool> {
        let (key, text) = split_item(item, self.is_keyed);
        if !self.seen_items.contains(key) {
            self.seen_items.insert(key.to_vec());
            self.memory_usage += key.len() + 128;
            self.add_item(text)?;
        }
        Ok(self.memory_usage < memory_limit)
    }

    /// Like [`ListBuilder::add_distinct`] for the group's remaining records whose subkeys start with `subkey_prefix`,
    /// but deduplicates by an external sort.
    pub fn add_remaining_distinct(
        &mut self,
        job: &Job,
        merge: &mut Merge,
        subkey_prefix: [u8; 3],
        memory_limit: usize,
    ) -> Result<()> {
        let (by_item, by_position) = (job.create_shuffle(), job.create_shuffle());
        let (mut sorter, mut position) = (by_item.create_sorter(memory_limit), 0u64);
        while let Some(item) = merge.next_with_prefix(&subkey_prefix)?.map(|record| record.value()) {
            position += 1;
            let (key, text) = split_item(item, self.is_keyed);
            if !self.seen_items.contains(key) {
                let full_key = [&(key.len() as u32).to_be_bytes(), key, &position.to_be_bytes()].concat();
                sorter.push(&full_key, 4 + key.len(), if self.is_keyed { text } else { &[] })?;
            }
        }
        sorter.finish()?;
        let (mut sorter, mut items) = (by_position.create_sorter(memory_limit), by_item.merge()?);
        while items.next_group()?
            && let Some(first_occurrence) = items.next_in_group()?
        {
            let text = if self.is_keyed { first_occurrence.value() } else { &first_occurrence.group()[4..] };
            sorter.push(first_occurrence.subkey(), 8, text)?;
        }
        sorter.finish()?;
        let mut first_occurrences = by_position.merge()?;
        while let Some(first_occurrence) = first_occurrences.next_record()? {
            self.add_item(first_occurrence.value())?;
        }
        Ok(())
    }

    /// Returns the list as a cell. If `long_values` is given, a spilled list is moved there and the cell is its
    /// placeholder token.
    pub fn finish(&mut self, block: &mut Block, long_values: Option<&mut Vec<LongValue>>) -> Result<Cell> {
        if self.spilled.is_none() {
            return Ok(if self.has_items { block.append_cell(Kind::Text, &self.text) } else { Cell::NULL });
        }
        let spilled = self.spill()?;
        let Some(long_values) = long_values else { return spilled.load(&mut block.text) };
        let token = block.append_cell(Kind::Text, spilled.token());
        long_values.push(spilled);
        Ok(token)
    }
}
