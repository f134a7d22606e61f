//! Assigns dense indexes to the groups of one table, in order of arrival. Keys are encoded for sorting only on a flush.

use super::keys::{Grouping, KeyComparison, KeyDictionary, PartitionRows};
use crate::block::{Cell, Kind, packed};
use crate::buffer::Buffer;
use crate::expr::{parse_interval_length, push_value_key};
use crate::hash::KeyTable;
use crate::runtime::memory::{PREFETCH_DISTANCE, prefetch};
use crate::types::key;

/// The mapping between group keys and group indexes in one table.
pub struct GroupMap<'a> {
    grouping: &'a Grouping,
    lookup: GroupLookup<'a>,
}

/// How a key is mapped to its group index: by hashing, or by its id in a [`KeyDictionary`].
enum GroupLookup<'a> {
    Hashed(KeyTable),
    /// There are no keys, so all rows belong to group 0.
    Single {
        has_rows: bool,
    },
    ById {
        keys: &'a KeyTable,
        /// The number of low id bits that select the partition, and are therefore equal for all ids in this table.
        shift: u32,
        /// Indexed by `id >> shift`: the group index plus one, or zero if there is no group.
        group_indexes: Vec<u32>,
        /// The key id of each group.
        ids: Vec<u32>,
    },
}

/// The rows that a table accepted, and the group index of each.
#[derive(Default)]
pub(super) struct AssignedRows {
    pub rows: Vec<u32>,
    pub group_indexes: Vec<u32>,
}

impl AssignedRows {
    /// Sets `rows` to `0..row_count`.
    pub fn select_all_rows(&mut self, row_count: usize) {
        // Rows are ascending, so the last one tells whether any is omitted.
        if self.rows.last().is_some_and(|&last| last as usize + 1 != self.rows.len()) {
            self.rows.clear();
        }
        self.rows.truncate(row_count);
        self.rows.extend(self.rows.len() as u32..row_count as u32);
    }
}

impl<'a> GroupMap<'a> {
    /// Creates an empty mapping for one of `partition_count` partitions.
    pub(super) fn new(
        grouping: &'a Grouping,
        dictionary: Option<&'a KeyDictionary>,
        partition_count: usize,
    ) -> GroupMap<'a> {
        let create_id_lookup = |KeyDictionary { keys, .. }: &'a KeyDictionary| GroupLookup::ById {
            keys,
            shift: partition_count.ilog2(),
            group_indexes: vec![0; keys.len().div_ceil(partition_count)],
            ids: Vec::new(),
        };
        let lookup = match dictionary {
            _ if grouping.keys.is_empty() => GroupLookup::Single { has_rows: false },
            Some(dictionary) => create_id_lookup(dictionary),
            None => GroupLookup::Hashed(KeyTable::default()),
        };
        GroupMap { grouping, lookup }
    }

    pub fn count(&self) -> usize {
        match &self.lookup {
            GroupLookup::Hashed(table) => table.len(),
            GroupLookup::Single { has_rows } => usize::from(*has_rows),
            GroupLookup::ById { ids, .. } => ids.len(),
        }
    }

    /// Returns the table of the keys, if they are hashed.
    pub(super) fn get_key_table_mut(&mut self) -> Option<&mut KeyTable> {
        if let GroupLookup::Hashed(table) = &mut self.lookup { Some(table) } else { None }
    }

    /// Returns the memory usage in bytes after adding `additional_groups` groups.
    pub(super) fn memory_usage(&self, additional_groups: usize) -> usize {
        match &self.lookup {
            GroupLookup::Hashed(table) => table.memory_usage(additional_groups),
            GroupLookup::Single { .. } => 0,
            // The index by id has a fixed size, which a flush does not reduce and the dictionary's limit bounds.
            GroupLookup::ById { ids, .. } => size_of_val(&**ids),
        }
    }

    /// Moves the rows of `partition` to `assigned`, with their group indexes. If `may_grow` is false, rows that would
    /// need a new group remain in `partition`.
    pub(super) fn assign_groups(
        &mut self,
        text: &Buffer,
        partition: &mut PartitionRows,
        may_grow: bool,
        assigned: &mut AssignedRows,
    ) {
        let AssignedRows { rows, group_indexes } = assigned;
        rows.clear();
        group_indexes.resize(partition.len(), 0);
        match &mut self.lookup {
            GroupLookup::Single { has_rows } => {
                rows.extend(0..std::mem::take(&mut partition.keyless_row_count) as u32);
                group_indexes.fill(0);
                *has_rows = true;
            }
            GroupLookup::Hashed(table) => {
                rows.extend(partition.probes.iter().map(|probe| probe.row));
                if may_grow {
                    table.intern_probes(text, &partition.probes, group_indexes);
                } else {
                    table.find_probes(text, &partition.probes, group_indexes);
                }
            }
            GroupLookup::ById { shift, group_indexes: group_by_id, ids, .. } => {
                rows.extend(partition.ids.iter().map(|[row, _]| row));
                for (index, (&[_, id], group_index)) in partition.ids.iter().zip(&mut *group_indexes).enumerate() {
                    prefetch(
                        group_by_id,
                        partition
                            .ids
                            .get(index + PREFETCH_DISTANCE)
                            .map_or(0, |[_, prefetched_id]| prefetched_id >> *shift) as usize,
                    );
                    let group_by_id = &mut group_by_id[(id >> *shift) as usize];
                    if *group_by_id == 0 && may_grow {
                        ids.push(id);
                        *group_by_id = ids.len() as u32;
                    }
                    *group_index = group_by_id.wrapping_sub(1);
                }
            }
        }
        if may_grow {
            return partition.clear();
        }
        retain_by_presence(&mut partition.probes, group_indexes, true);
        retain_by_presence(&mut partition.ids, group_indexes, true);
        retain_by_presence(rows, group_indexes, false);
        let all_indexes = group_indexes.clone();
        retain_by_presence(group_indexes, &all_indexes, false);
    }

    /// Frees the lookup structures before the final flush.
    pub(super) fn close(&mut self) {
        if let GroupLookup::Hashed(table) = &mut self.lookup {
            table.free_buckets();
        }
    }

    /// Removes all groups, and retains the allocated memory.
    pub(super) fn clear(&mut self) {
        match &mut self.lookup {
            GroupLookup::Hashed(table) => table.clear(),
            GroupLookup::Single { has_rows } => *has_rows = false,
            GroupLookup::ById { shift, group_indexes, ids, .. } => {
                ids.drain(..).for_each(|id| group_indexes[(id >> *shift) as usize] = 0)
            }
        }
    }

    /// Prefetches the keys of `groups`.
    pub fn prefetch_keys(&self, groups: &[u32]) {
        if let GroupLookup::Hashed(table) = &self.lookup {
            groups.iter().for_each(|&group| prefetch(table.text().padded(), table.key(group as usize).start()));
        }
    }

    /// Returns the key of `group` and its text. A composite key is a span of packed key cells.
    #[inline(always)]
    fn get_key(&self, group: usize) -> Option<(Cell, &Buffer)> {
        match &self.lookup {
            GroupLookup::Hashed(table) => Some((table.key(group), table.text())),
            GroupLookup::Single { .. } => None,
            GroupLookup::ById { keys, ids, .. } => Some((keys.key(ids[group] as usize), keys.text())),
        }
    }

    #[inline(always)]
    fn for_each_key_cell(&self, group: usize, mut callback: impl FnMut(Cell, &Buffer, KeyComparison)) {
        let Some((key, text)) = self.get_key(group) else { return };
        let (mut offset, keys) = (key.start(), &self.grouping.keys);
        for (_, comparison) in keys {
            callback(if keys.len() == 1 { key } else { packed::unpack_key_cell(text, &mut offset) }, text, *comparison);
        }
    }

    /// Appends the sort key of `group` to `out`, and returns its length.
    #[inline(always)]
    pub fn push_key(&self, group: usize, out: &mut Buffer) -> usize {
        let (start, parse_options) = (out.len(), &self.grouping.parse_options);
        self.for_each_key_cell(
            group,
            #[inline(always)]
            |cell, text, comparison| match comparison {
                _ if cell.is_null() => out.append(&key::NULL.to_be_bytes()),
                KeyComparison::Bytes => key::push_text(cell.format_value(text, &mut [0; 40]), out),
                KeyComparison::Value if !cell.is_kind(Kind::Text) => push_value_key(cell, text, parse_options, out),
                KeyComparison::Interval if let Some(seconds) = parse_interval_length(cell, text) => {
                    key::push_key(out, |tail| key::encode_number(&seconds, tail))
                }
                _ if cell.is_span() => {
                    key::push_identity(&text.padded()[cell.start()..], cell.len(), parse_options, out)
                }
                _ => {
                    let scratch = &mut [0; 40];
                    let bytes = cell.format_inline(scratch);
                    key::push_identity(bytes, bytes.len(), parse_options, out)
                }
            },
        );
        out.len() - start
    }

    /// Appends the key of `group` to `out` as [`packed::pack_key_cell`] does for each of its cells.
    #[inline(always)]
    pub fn push_key_cells(&self, group: usize, out: &mut Buffer) {
        match self.get_key(group) {
            Some((key, text)) if self.grouping.keys.len() == 1 => packed::pack_key_cell(key, text, out),
            Some((key, text)) => out.append_padded(&text.padded()[key.start()..], key.len()),
            None => {}
        }
    }
}

/// Retains the `items` whose group index is absent if `is_absent`, or present otherwise. The loop is branchless because
/// the outcome is unpredictable.
fn retain_by_presence<T: Copy>(items: &mut Vec<T>, group_indexes: &[u32], is_absent: bool) {
    let mut retained_count = 0;
    for (index, &group_index) in group_indexes.iter().enumerate().take(items.len()) {
        items[retained_count] = items[index];
        retained_count += usize::from((group_index == KeyTable::ABSENT) == is_absent);
    }
    items.truncate(retained_count);
}
