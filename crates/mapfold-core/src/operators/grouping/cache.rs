//! Finds the groups of a whole block in a task's local table, without hashing keys that repeat.
//!
//! Each column of a composite key is interned on its own. The IDs of a row, side by side in one word, identify its group.

use super::keys::pack_keys;
use crate::block::{Block, Cell, gather_items, select_indexes};
use crate::buffer::Buffer;
use crate::hash::{KeyCache, KeyTable, WordCache};

/// Set in every composite word, so that none is zero.
const WORD_MARKER: u64 = 1 << 63;

/// A cache for one group table. It must be replaced when that table is cleared.
#[derive(Default)]
pub(super) struct GroupCache {
    columns: Vec<KeyColumn>,
    /// The group index of each composite word.
    groups: WordCache<1>,
    /// Set once the IDs of a row no longer fit in a word.
    is_overflowed: bool,
    words: Vec<u64>,
    ids: Vec<u32>,
    /// The rows whose keys are looked up in the group table.
    lookup_rows: Vec<u32>,
    packed_keys: Vec<Cell>,
    packed_text: Buffer,
}

#[derive(Default)]
struct KeyColumn {
    cache: KeyCache,
    /// The column's distinct values. It is unused if the key has no other column.
    values: KeyTable,
    /// The number of bits that an ID takes in a composite word.
    bit_count: u32,
}

impl GroupCache {
    pub fn memory_usage(&self) -> usize {
        let get_column_size = |column: &KeyColumn| column.cache.memory_usage() + column.values.memory_usage(0);
        self.groups.memory_usage() + self.columns.iter().map(get_column_size).sum::<usize>()
    }

    /// Replaces `group_indexes` with the index in `table` of each row's key, whose cells are in `key_columns`. New keys
    /// are inserted.
    pub fn assign_groups(
        &mut self,
        table: &mut KeyTable,
        block: &Block,
        key_columns: &[&[Cell]],
        group_indexes: &mut Vec<u32>,
    ) {
        if let [cells] = key_columns {
            self.columns.resize_with(1, KeyColumn::default);
            return self.columns[0].cache.intern_cells(table, block, cells, group_indexes);
        }
        self.is_overflowed = self.is_overflowed || !self.compute_words(block, key_columns);
        if self.is_overflowed {
            self.columns.clear();
            self.lookup_rows.clear();
            self.lookup_rows.extend(0..block.row_count() as u32);
            self.intern_lookup_rows(table, block, key_columns);
            return std::mem::swap(&mut self.ids, group_indexes);
        }
        group_indexes.resize(block.row_count(), 0);
        self.groups.find_words(self.words.iter().map(|&word| [word]), group_indexes, &mut self.lookup_rows);
        self.intern_lookup_rows(table, block, key_columns);
        for (row, &group_index) in self.lookup_rows.iter().map(|&row| row as usize).zip(&self.ids) {
            group_indexes[row] = group_index;
            self.groups.insert_word([self.words[row]], group_index);
        }
    }

    /// Like [`GroupCache::assign_groups`], but looks up only the first of each run of equal keys, and caches none.
    pub fn assign_runs(
        &mut self,
        table: &mut KeyTable,
        block: &Block,
        key_columns: &[&[Cell]],
        group_indexes: &mut Vec<u32>,
    ) {
        let are_equal = |a: Cell, b: Cell| match a.is_span() & b.is_span() {
            true => (a.to_bits() >> 32 == b.to_bits() >> 32) & a.has_same_bytes(b, &block.text),
            false => a == b,
        };
        // Until the last loop, `group_indexes` holds 1 for a row that starts a run, and otherwise 0.
        group_indexes.clear();
        group_indexes.extend((0..block.row_count()).map(|row| u32::from(row == 0)));
        for cells in key_columns {
            for (is_start, &[previous, cell]) in group_indexes.iter_mut().skip(1).zip(cells.array_windows()) {
                *is_start |= u32::from(!are_equal(previous, cell));
            }
        }
        select_indexes(group_indexes, &mut self.lookup_rows, |is_start| is_start == 1);
        self.intern_lookup_rows(table, block, key_columns);
        let mut run_count = 0;
        for group_index in group_indexes {
            run_count += *group_index as usize;
            *group_index = self.ids[run_count - 1];
        }
    }

    /// Replaces `ids` with the index in `table` of the key of each of `lookup_rows`.
    fn intern_lookup_rows(&mut self, table: &mut KeyTable, block: &Block, key_columns: &[&[Cell]]) {
        let text = if let [cells] = key_columns {
            self.packed_keys.clear();
            gather_items(cells, &self.lookup_rows, &mut self.packed_keys);
            &block.text
        } else {
            let rows = self.lookup_rows.iter().map(|&row| row as usize);
            pack_keys(&block.text, key_columns, rows, &mut self.packed_text, &mut self.packed_keys);
            &self.packed_text
        };
        table.intern_cells(text, &self.packed_keys, &mut self.ids);
    }

    /// Computes the composite word of each row. Returns false if the IDs do not fit.
    fn compute_words(&mut self, block: &Block, key_columns: &[&[Cell]]) -> bool {
        /// Each column has a cache of its own, so keys of more columns would use too much memory.
        const MAX_COLUMN_COUNT: usize = 12;
        if key_columns.len() > MAX_COLUMN_COUNT {
            return false;
        }
        self.columns.resize_with(key_columns.len(), KeyColumn::default);
        self.words.clear();
        self.words.resize(block.row_count(), WORD_MARKER);
        let mut shift = 0;
        for (column, cells) in self.columns.iter_mut().zip(key_columns) {
            column.cache.intern_cells(&mut column.values, block, cells, &mut self.ids);
            let bit_count = column.values.len().next_power_of_two().ilog2();
            if std::mem::replace(&mut column.bit_count, bit_count) != bit_count {
                self.groups = WordCache::default();
            }
            if shift + bit_count >= u64::BITS {
                return false;
            }
            self.words.iter_mut().zip(&self.ids).for_each(|(word, &id)| *word |= u64::from(id) << shift);
            shift += bit_count;
        }
        true
    }
}
