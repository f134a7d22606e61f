//! Evaluates the group keys (`-g`), and partitions the rows of a block by key.

use std::sync::{Arc, Mutex};

use super::spill_filter::{MAX_FILTERED_LIMIT, SpillFilter};
use crate::Result;
use crate::block::{Block, Cell, packed};
use crate::buffer::Buffer;
use crate::executor::Job;
use crate::expr::{Expr, PhysicalExpr};
use crate::hash::{KeyTable, Probe};
use crate::operators::pipeline::{DeferredColumns, Pipeline};
use crate::plan::ColumnId;
use crate::runtime::memory::{PREFETCH_DISTANCE, Reservation, prefetch};
use crate::sync::{OnceResult, lock};
use crate::types::{ColumnType, ParseOptions};

/// The compiled group keys of a pipeline.
pub struct Grouping {
    pub(super) keys: Vec<(PhysicalExpr, KeyComparison)>,
    /// The joins from which keys must be fetched.
    deferred_joins: Vec<Arc<dyn DeferredColumns>>,
    /// The columns from which the keys are computed or fetched.
    pub(super) input_columns: Vec<ColumnId>,
    /// The number of columns in each block.
    pub(super) width: usize,
    /// The key dictionary, present if all keys are columns of one deferred side and memory could be reserved.
    dictionary: Option<(Mutex<Reservation>, OnceResult<Option<KeyDictionary>>)>,
    /// The maximum dictionary size. Each task allocates an index per dictionary key, so larger key sets are hashed.
    max_dictionary_keys: usize,
    /// The number of bounds for each key in a [`SpillFilter`], if one applies.
    filter_limit: Option<usize>,
    pub(super) parse_options: ParseOptions,
}

/// Determines which values of a key are equal, and their order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KeyComparison {
    /// Equal and ordered by bytes.
    Bytes,
    /// Equal by bytes, and ordered by value.
    Identity,
    /// Equal and ordered by value.
    Value,
    /// Equal and ordered by length.
    Interval,
}

/// Assigns an id to each distinct group key of a joined side, so joined rows are grouped without hashing.
pub(super) struct KeyDictionary {
    pub keys: KeyTable,
    /// The key id of each row of the side. The last element is the id for rows without a match.
    ids: Vec<u32>,
    pub spill_filter: Option<SpillFilter>,
}

impl KeyDictionary {
    fn memory_usage(&self) -> usize {
        size_of_val(&*self.ids)
            + self.keys.text().len()
            + size_of::<Cell>() * self.keys.len()
            + self.spill_filter.as_ref().map_or(0, SpillFilter::memory_usage)
    }
}

/// The evaluated group keys of one block.
#[derive(Default)]
pub(super) struct GroupKeys {
    /// One for each key. That of a key which is a plain column is empty.
    pub computed_columns: Vec<Vec<Cell>>,
    /// For a composite key, one span of `text` per row that holds the packed key cells.
    packed: Vec<Cell>,
    text: Buffer,
}

/// The rows of a block that belong to one partition: hash probes, `[row, key id]` pairs if a dictionary is used, or
/// all rows if there are no keys.
#[derive(Clone, Default)]
pub(super) struct PartitionRows {
    pub probes: Vec<Probe>,
    pub ids: Vec<[u32; 2]>,
    pub keyless_row_count: usize,
}

impl PartitionRows {
    pub fn len(&self) -> usize {
        self.probes.len() + self.ids.len() + self.keyless_row_count
    }

    /// Iterates over the index of each row and a number whose low bits partition the keys evenly.
    pub fn iter_hashes(&self) -> impl Iterator<Item = (u32, u32)> {
        self.probes.iter().map(|probe| (probe.row, probe.hash)).chain(self.ids.iter().map(|&[row, id]| (row, id)))
    }

    pub fn clear(&mut self) {
        self.probes.clear();
        self.ids.clear();
        self.keyless_row_count = 0;
    }
}

impl Grouping {
    /// Compiles `keys` over the rows of `input`. A key that is a deferred column stays deferred in `input`.
    /// `row_limit` is the N of a top-N, which retains the rows with the smallest sort keys in each group.
    pub fn new(job: &Job, input: &mut Pipeline, keys: &[Expr], row_limit: Option<usize>) -> Result<Grouping> {
        input.materialize_inputs(keys.iter().filter(|key| !matches!(key, Expr::BoundColumn(_))));
        let get_stored_column = |id: ColumnId| {
            input.deferred_joins.iter().find(|join| join.provides_column(id)).map_or(id, |join| join.match_column())
        };
        let key_columns = keys.iter().flat_map(Expr::iter_bound_columns);
        let input_columns = key_columns.map(|column| get_stored_column(column.index)).collect();
        let compile = |key: &Expr| {
            let comparison = match key.result_type() {
                _ if key.is_text() => KeyComparison::Bytes,
                key_type if key_type.has_value_keys() => KeyComparison::Value,
                ColumnType::INTERVAL => KeyComparison::Interval,
                _ => KeyComparison::Identity,
            };
            Ok((PhysicalExpr::new(key, job.parse_options())?, comparison))
        };
        let keys = keys.iter().map(compile).collect::<Result<Vec<_>>>()?;
        let count_keys = |join: &Arc<dyn DeferredColumns>| {
            keys.iter().filter_map(|(key, _)| key.as_column_index()).filter(|&id| join.provides_column(id)).count()
        };
        let deferred_joins: Vec<_> = input.deferred_joins.iter().filter(|join| count_keys(join) > 0).cloned().collect();
        let dictionary_size = match deferred_joins.as_slice() {
            [join] if count_keys(join) == keys.len() => Some(join.reserved_bytes().saturating_mul(keys.len())),
            _ => None,
        };
        // A filter saves more spilling than the group tables would with its memory. It takes `4 * limit` bytes per key,
        // which is at most `limit / 4` times the 16 or more bytes of a joined row.
        let filter_limit = row_limit.filter(|&limit| limit <= MAX_FILTERED_LIMIT);
        let dictionary_size = dictionary_size.map(|size| match filter_limit {
            Some(limit) => {
                size.saturating_mul(1 + limit / 4).min(job.get_free_side_data_bytes()).min(KeyTable::TEXT_LIMIT - 1)
            }
            None => size,
        });
        let reservation =
            dictionary_size.filter(|&size| size < KeyTable::TEXT_LIMIT).and_then(|size| job.reserve_side_data(size));
        Ok(Grouping {
            keys,
            deferred_joins,
            input_columns,
            width: input.layout.width,
            dictionary: reservation.map(|reservation| (Mutex::new(reservation), OnceResult::new())),
            max_dictionary_keys: job.task_memory() / 20,
            filter_limit,
            parse_options: job.parse_options().clone(),
        })
    }

    /// Builds the key dictionary if one applies, and releases the reserved memory that it does not need.
    pub(super) fn load_dictionary(&self) -> Result<()> {
        let Some((reservation, dictionary)) = &self.dictionary else { return Ok(()) };
        let mut reservation = lock(reservation);
        let dictionary = dictionary.get_or_build(|| self.build_dictionary(reservation.bytes()))?;
        reservation.shrink_to(dictionary.as_ref().map_or(0, KeyDictionary::memory_usage));
        Ok(())
    }

    /// Returns the result of [`Grouping::load_dictionary`].
    pub(super) fn get_dictionary(&self) -> Option<&KeyDictionary> {
        self.dictionary.as_ref()?.1.get()?.as_ref()
    }

    /// Builds the key dictionary. Returns `None` if it would have more than `max_dictionary_keys` keys or `max_size` bytes.
    /// Its hash buckets are temporary, and use the memory of the group tables, which are still empty.
    fn build_dictionary(&self, max_size: usize) -> Result<Option<KeyDictionary>> {
        let join = &self.deferred_joins[0];
        let (row_count, max_row_size) = join.get_dimensions()?;
        if size_of::<u32>() * row_count > max_size {
            return Ok(None);
        }
        let (mut block, mut keys, mut partitions) =
            (Block::default(), GroupKeys::default(), [PartitionRows::default()]);
        let mut dictionary =
            KeyDictionary { keys: KeyTable::default(), ids: vec![0; row_count + 1], spill_filter: None };
        let batch_size = ((1 << 20) / (max_row_size + 1)).clamp(1, 2048);
        for first_row in (0..=row_count).step_by(batch_size) {
            let ids = &mut dictionary.ids[first_row..(first_row + batch_size).min(row_count + 1)];
            let to_match_cell = |row: usize| if row < row_count { Cell::from_count(row as u64) } else { Cell::NULL };
            block.reset(self.width);
            block.columns[join.match_column()].extend((first_row..first_row + ids.len()).map(to_match_cell));
            self.partition_by_hash(&mut block, ids.len(), &mut keys, &mut partitions)?;
            dictionary.keys.intern_probes(self.get_key_text(&block, &keys), &partitions[0].probes, ids);
            partitions[0].clear();
            if dictionary.keys.len() > self.max_dictionary_keys || dictionary.memory_usage() > max_size {
                return Ok(None);
            }
        }
        dictionary.keys.free_buckets();
        let free_size = max_size - dictionary.memory_usage();
        dictionary.spill_filter =
            self.filter_limit.map(|limit| SpillFilter::new(dictionary.keys.len(), limit, free_size));
        Ok(Some(dictionary))
    }

    /// Evaluates the computed keys of `block`; keys that are plain columns are read later. This may reject rows.
    pub(super) fn evaluate(&self, block: &mut Block, keys: &mut GroupKeys) {
        keys.computed_columns.resize_with(self.keys.len(), Vec::new);
        for ((key_expr, _), cells) in self.keys.iter().zip(&mut keys.computed_columns) {
            if key_expr.as_column_index().is_none() {
                key_expr.eval(block, cells);
            }
        }
    }

    /// Appends each row of an evaluated `block` to one of `partitions`, whose count must be a power of two. Equal keys
    /// go to the same partition.
    pub(super) fn partition_rows(
        &self,
        block: &mut Block,
        keys: &mut GroupKeys,
        partitions: &mut [PartitionRows],
    ) -> Result<()> {
        if self.keys.is_empty() {
            partitions[0].keyless_row_count = block.row_count();
            return Ok(());
        }
        let Some(KeyDictionary { ids, .. }) = self.get_dictionary() else {
            return self.partition_by_hash(block, block.row_count(), keys, partitions);
        };
        let (matches, partition_mask) = (&block.columns[self.deferred_joins[0].match_column()], partitions.len() - 1);
        for (row, cell) in matches.iter().enumerate() {
            prefetch(
                ids,
                matches.get(row + PREFETCH_DISTANCE).map_or(0, |prefetched| prefetched.to_bits() as u32 as usize),
            );
            let id = ids[if cell.is_span() { ids.len() - 1 } else { cell.to_bits() as u32 as usize }];
            partitions[id as usize & partition_mask].ids.push([row as u32, id]);
        }
        Ok(())
    }

    fn partition_by_hash(
        &self,
        block: &mut Block,
        row_count: usize,
        keys: &mut GroupKeys,
        partitions: &mut [PartitionRows],
    ) -> Result<()> {
        self.fetch_deferred_keys(block)?;
        keys.computed_columns.resize_with(self.keys.len(), Vec::new);
        let GroupKeys { computed_columns, packed, text } = keys;
        let columns = self.get_key_columns(block, computed_columns);
        let (padded, cells) = if let [cells] = columns[..] {
            (block.text.padded(), cells)
        } else {
            pack_keys(&block.text, &columns, 0..row_count, text, packed);
            (text.padded(), packed.as_slice())
        };
        let (probes, partition_mask) = (Probe::from_cells(padded, cells.iter().copied()), partitions.len() - 1);
        match partitions {
            [partition] => partition.probes.extend(probes),
            _ => probes.for_each(|probe| partitions[probe.hash as usize & partition_mask].probes.push(probe)),
        }
        Ok(())
    }

    pub(super) fn fetch_deferred_keys(&self, block: &mut Block) -> Result<()> {
        self.deferred_joins.iter().try_for_each(|join| join.materialize(block))
    }

    /// Returns the cells of each key of an evaluated `block`.
    pub(super) fn get_key_columns<'t>(&self, block: &'t Block, computed_columns: &'t [Vec<Cell>]) -> Vec<&'t [Cell]> {
        let columns = self.keys.iter().zip(computed_columns);
        columns.map(|((key, _), computed)| &**key.as_column_index().map_or(computed, |id| &block.columns[id])).collect()
    }

    /// Returns the buffer that the probes of `block` refer to.
    pub(super) fn get_key_text<'t>(&self, block: &'t Block, keys: &'t GroupKeys) -> &'t Buffer {
        if self.keys.len() == 1 { &block.text } else { &keys.text }
    }
}

/// Replaces `packed_keys` with a span of `packed_text` for each of `rows`, which holds its packed cells of `columns`.
#[inline(always)]
pub(super) fn pack_keys(
    text: &Buffer,
    columns: &[&[Cell]],
    rows: impl Iterator<Item = usize>,
    packed_text: &mut Buffer,
    packed_keys: &mut Vec<Cell>,
) {
    packed_text.clear();
    packed_keys.clear();
    packed_keys.extend(rows.map(|row| {
        let start = packed_text.len();
        columns.iter().for_each(|cells| packed::pack_key_cell(cells[row], text, packed_text));
        Cell::text(start, packed_text.len() - start)
    }));
}
