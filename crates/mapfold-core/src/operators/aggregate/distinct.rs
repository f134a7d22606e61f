//! Distinct values per group, apart from the [short ones](super::distinct_words) that are only counted. The map side deduplicates them and flushes them in unsorted batches. The reducer
//! deduplicates across batches with a hash table, and falls back to an external sort if that exceeds memory.

use super::distinct_words::{ShortValues, WordList};
use super::inputs::AggregateInputs;
use super::{AccumulatorSpec, RequiredStatistics};
use crate::Result;
use crate::block::{Cell, Kind, are_all, packed};
use crate::buffer::Buffer;
use crate::executor::Job;
use crate::expr::{parse_number, push_value_key};
use crate::hash::{CachedKeyTable, KeyTable};
use crate::operators::grouping::{GroupedRows, sort_by_group};
use crate::runtime::memory::{PREFETCH_DISTANCE, prefetch};
use crate::spill::{Merge, Record};
use crate::types::key::ValueClass;
use crate::types::{ColumnType, Number, ParseOptions, key, number};

/// The target size of one record of values, in bytes.
const BATCH_SIZE: usize = 16 << 10;

/// Precedes a zero that is not a value. It restores the scale that [`DistinctForm::Decimal`] trims from the sum.
pub(super) const SCALE_MARKER: u8 = b's';

/// The bytes by which the values of a distinct accumulator are compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DistinctForm {
    /// The source text, for an untyped column.
    Text,
    /// The sort key, for typed values that are only counted.
    ValueKey,
    /// The text without trailing zeros.
    Decimal,
    /// The shortest round-trip text.
    Float,
}

impl DistinctForm {
    pub fn select(accumulator: &AccumulatorSpec, required: RequiredStatistics) -> DistinctForm {
        match accumulator.argument_type {
            argument_type if !argument_type.has_value_keys() => DistinctForm::Text,
            _ if !required.sum && !required.values => DistinctForm::ValueKey,
            ColumnType::Double => DistinctForm::Float,
            _ => DistinctForm::Decimal,
        }
    }

    /// Replaces `cells`, whose spans refer to `text`, with spans of their forms in the returned buffer. A value that needs
    /// a [`SCALE_MARKER`] appends one to `cells`, and its group to `groups`.
    fn encode_values(
        self,
        cells: &mut Vec<Cell>,
        groups: &mut Vec<u32>,
        text: &Buffer,
        parse_options: &ParseOptions,
    ) -> Buffer {
        let mut keys = Buffer::default();
        for index in 0..cells.len() {
            let (cell, mut start) = (cells[index], keys.len());
            match self {
                DistinctForm::Text => keys.append(cell.format_value(text, &mut [0; 40])),
                DistinctForm::ValueKey => push_value_key(cell, text, parse_options, &mut keys),
                DistinctForm::Float => {
                    let float = parse_number(cell, text, parse_options).map_or(f64::NAN, |number| number.to_f64());
                    number::write_float(float + 0.0, &mut keys);
                }
                DistinctForm::Decimal => {
                    let number = parse_number(cell, text, parse_options).unwrap_or(Number::Small(0, 0));
                    let trimmed = number.trim_zeros();
                    if !matches!(number, Number::Small(_, 0) | Number::Float(_)) {
                        keys.push(SCALE_MARKER);
                        number.subtract(&trimmed).write(&mut keys);
                        cells.push(Cell::text(start, keys.len() - start));
                        groups.push(groups[index]);
                        start = keys.len();
                    }
                    trimmed.write(&mut keys);
                }
            }
            cells[index] = Cell::text(start, keys.len() - start);
        }
        keys
    }
}

/// The map-side set. A value is stored once, in its [`DistinctForm`], however many groups have it.
#[derive(Default)]
pub struct DistinctSet {
    values: CachedKeyTable,
    /// For each value ID, the group in which it occurred first.
    first_groups: Vec<u32>,
    /// For each group, the IDs plus one of its values that occurred first in another group.
    shared_value_ids: WordList<1>,
}

impl DistinctSet {
    pub fn memory_usage(&self) -> usize {
        self.values.memory_usage(4096) + size_of_val(&*self.first_groups) + self.shared_value_ids.memory_usage()
    }

    /// Inserts each (cell, group index) pair of `values`, which belong to `rows`.
    pub(super) fn insert_values(
        &mut self,
        values: impl Iterator<Item = (Cell, u32)>,
        form: DistinctForm,
        rows: &GroupedRows<AggregateInputs>,
        parse_options: &ParseOptions,
    ) {
        let ((mut cells, mut groups), mut ids): ((Vec<_>, Vec<_>), _) = (values.unzip(), Vec::new());
        if form == DistinctForm::Text && are_all(&cells, Cell::is_span) {
            cells.iter_mut().for_each(|cell| *cell = cell.with_kind(Kind::Text));
            self.values.intern_cells(rows.block, &cells, &mut ids);
        } else {
            let keys = form.encode_values(&mut cells, &mut groups, &rows.block.text, parse_options);
            self.values.table.intern(&keys, &cells, &mut ids);
        }
        for (&id, &group) in ids.iter().zip(&groups) {
            match self.first_groups.get(id as usize) {
                None => self.first_groups.push(group),
                Some(&first_group) if first_group == group => {}
                Some(_) => self.shared_value_ids.push([u64::from(id) + 1], group),
            }
        }
        self.shared_value_ids.compact(rows.groups.count());
    }

    /// Like [`DistinctSet::insert_values`] for values that are only counted. The short ones go to `short_values`.
    #[inline(never)]
    pub(super) fn insert_counted_values(
        &mut self,
        short_values: &mut ShortValues,
        values: impl Iterator<Item = (Cell, u32)>,
        form: DistinctForm,
        rows: &GroupedRows<AggregateInputs>,
        parse_options: &ParseOptions,
    ) {
        let (text, mut long_values, mut scratch) = (&rows.block.text, Vec::new(), Buffer::default());
        for (cell, group) in values {
            let is_short = match form {
                DistinctForm::Text if cell.is_span() => {
                    short_values.insert_text(&text.padded()[cell.start()..], cell.len(), group)
                }
                DistinctForm::Text => {
                    scratch.clear();
                    scratch.append(cell.format_inline(&mut [0; 40]));
                    short_values.insert_text(scratch.padded(), scratch.len(), group)
                }
                // An integer is its inline cell, which has the top bit set. The key head of any other number does not.
                _ if let Some(integer) = to_inline_integer(cell, text, parse_options) => {
                    short_values.narrow.push([integer.to_bits()], group);
                    true
                }
                _ => {
                    scratch.clear();
                    push_value_key(cell, text, parse_options, &mut scratch);
                    let head = scratch.load_u64(0).swap_bytes();
                    let is_short = scratch.len() == 8 && head != key::NULL;
                    match (is_short, ValueClass::from_head(head)) {
                        (true, ValueClass::Number) => short_values.narrow.push([head], group),
                        (true, _) => short_values.wide.push([head, 0], group),
                        (false, _) => {}
                    }
                    is_short
                }
            };
            if !is_short {
                long_values.push((cell, group));
            }
        }
        if !long_values.is_empty() {
            self.insert_values(long_values.into_iter(), form, rows, parse_options);
        }
        short_values.compact(rows.groups.count());
    }

    /// Calls `emit` with the group index and the packed values of each batch.
    pub fn drain(self, group_count: usize, mut emit: impl FnMut(usize, &Buffer) -> Result<()>) -> Result<()> {
        let (mut table, mut groups, shared_value_ids) = (self.values.table, self.first_groups, self.shared_value_ids);
        table.free_buckets();
        let mut ids = Vec::from_iter(0..table.len() as u32);
        shared_value_ids.drain(group_count, |group, words| {
            ids.extend(words.iter().map(|word| (word - 1) as u32));
            groups.resize(ids.len(), group as u32);
            Ok(())
        })?;
        let (text, mut values) = (table.text(), Vec::new());
        let cells = ids.into_iter().map(|id| table.key(id as usize).to_bits());
        let offsets = sort_by_group(&groups, group_count, cells, &mut values);
        let mut batch = Buffer::default();
        for (group, bounds) in offsets.windows(2).enumerate().take(group_count) {
            for index in bounds[0] as usize..bounds[1] as usize {
                prefetch(
                    text.padded(),
                    values.get(index + PREFETCH_DISTANCE).map_or(0, |&prefetched| Cell::from_bits(prefetched).start()),
                );
                packed::pack_cell(Cell::from_bits(values[index]), text, &mut batch);
                if batch.len() >= BATCH_SIZE || index + 1 == bounds[1] as usize {
                    emit(group, &batch)?;
                    batch.clear();
                }
            }
        }
        Ok(())
    }
}

/// Returns the inline cell of the value of `cell`, if that is an integer that fits.
#[inline(always)]
fn to_inline_integer(cell: Cell, text: &Buffer, parse_options: &ParseOptions) -> Option<Cell> {
    Cell::decimal(parse_number(cell, text, parse_options)?.to_integer()?, 0)
}

/// The reduce-side deduplicator.
#[derive(Default)]
pub struct Deduplicator {
    batch: Buffer,
    values: Vec<Cell>,
    key_indexes: Vec<u32>,
    seen: KeyTable,
    /// Whether values must be produced in the order of their identity keys.
    is_ordered: bool,
}

impl Deduplicator {
    /// Starts a group whose first batch is `record`.
    pub fn begin_group(&mut self, record: Record, is_ordered: bool) {
        self.is_ordered = is_ordered;
        self.load_batch(record);
    }

    fn load_batch(&mut self, record: Record) {
        self.batch.clear();
        record.append_value(&mut self.batch);
        self.values.clear();
        let mut offset = 0;
        while offset < self.batch.len() {
            self.values.push(packed::unpack_cell(&self.batch, &mut offset));
        }
    }

    /// Calls `callback` once for each distinct value in the loaded batch and in the following records whose subkeys
    /// start with `subkey_prefix`. Uses at most twice `memory_limit` bytes.
    pub fn for_each_value(
        &mut self,
        job: &Job,
        merge: &mut Merge,
        subkey_prefix: [u8; 3],
        memory_limit: usize,
        callback: &mut impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if !self.is_ordered && !merge.has_next_with_prefix(&subkey_prefix)? {
            return self.values.iter().try_for_each(|value| callback(&self.batch[value.range()]));
        }
        if self.seen.len() > 128 {
            self.seen = KeyTable::default()
        } else {
            self.seen.clear()
        }
        while !self.is_ordered && self.seen.memory_usage(self.values.len()) < memory_limit.min(KeyTable::TEXT_LIMIT / 2)
        {
            let seen_count = self.seen.len() as u32;
            self.seen.intern(&self.batch, &self.values, &mut self.key_indexes);
            let mut new_values =
                self.values.iter().zip(&self.key_indexes).filter(|(_, key_index)| **key_index >= seen_count);
            new_values.try_for_each(|(value, _)| callback(&self.batch[value.range()]))?;
            if !self.load_next_batch(merge, subkey_prefix)? {
                return Ok(());
            }
        }
        let unseen_values = job.create_shuffle();
        let (mut sorter, mut has_more) = (unseen_values.create_sorter(memory_limit), true);
        while has_more {
            self.seen.find(&self.batch, &self.values, &mut self.key_indexes);
            for (value, _) in
                self.values.iter().zip(&self.key_indexes).filter(|(_, key_index)| **key_index == KeyTable::ABSENT)
            {
                let value_text = &self.batch[value.range()];
                let write_key = |out: &mut Buffer| {
                    if self.is_ordered {
                        key::push_identity(value_text, value_text.len(), job.parse_options(), out);
                    } else {
                        out.append(value_text);
                    }
                    usize::MAX
                };
                sorter.emit(write_key, |out| out.append(if self.is_ordered { value_text } else { &[] }))?;
            }
            has_more = self.load_next_batch(merge, subkey_prefix)?;
        }
        sorter.finish()?;
        let mut sorted = unseen_values.merge()?;
        while sorted.next_group()?
            && let Some(first) = sorted.next_in_group()?
        {
            callback(if self.is_ordered { first.value() } else { first.key() })?;
        }
        Ok(())
    }

    fn load_next_batch(&mut self, merge: &mut Merge, subkey_prefix: [u8; 3]) -> Result<bool> {
        Ok(merge.next_with_prefix(&subkey_prefix)?.map(|record| self.load_batch(record)).is_some())
    }
}
