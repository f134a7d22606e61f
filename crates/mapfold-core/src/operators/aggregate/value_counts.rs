//! The map side of `mode` and of distinct lists, which combines the rows of a group that have identical values.

use crate::Result;
use crate::block::{Block, Cell};
use crate::buffer::Buffer;
use crate::hash::CachedKeyTable;

/// The number of pairs of a group and a value above which [`ValueCounts`] is full.
const MAX_PAIR_COUNT: usize = if cfg!(test) { 2 << 10 } else { 128 << 10 };
/// The bytes of values, sort keys and list items above which [`ValueCounts`] is full.
const MAX_TEXT_SIZE: usize = 32 << 20;
/// The maximum number of rows that are added at once. With [`MAX_PAIR_COUNT`], it keeps a value ID below 2^22.
pub(super) const MAX_BATCH_LEN: usize = 4096;

/// Represents the rows of one group that have one value.
pub(super) struct CountedValue {
    pub group: usize,
    pub row_count: u64,
    /// The position of the first of the rows in sort order.
    pub position: u64,
}

/// Appends the encoding of the row at an index.
pub(super) type RowEncoder<'a> = &'a dyn Fn(usize, &mut Buffer);

#[derive(Default)]
pub(super) struct ValueCounts {
    values: CachedKeyTable,
    /// Assigns the index in `counts` to each pair of a group and a value ID.
    pairs: CachedKeyTable,
    /// Each count, with the spans of `text` that hold the sort key of its first row and its list item.
    counts: Vec<(CountedValue, Cell, Cell)>,
    text: Buffer,
    row_count: usize,
}

fn append_span(encode_row: RowEncoder, row: usize, text: &mut Buffer) -> Cell {
    let start = text.len();
    encode_row(row, text);
    Cell::text(start, text.len() - start)
}

impl ValueCounts {
    pub fn memory_usage(&self) -> usize {
        self.values.memory_usage(0) + self.pairs.memory_usage(0) + size_of_val(&*self.counts) + self.text.len()
    }

    /// Returns true if the counts must be drained before more rows are added.
    pub fn is_full(&self) -> bool {
        self.counts.len() > MAX_PAIR_COUNT || self.text.len() + self.values.table.text().len() > MAX_TEXT_SIZE
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// Returns true if too few rows have repeated a pair for combining to save time. Among `n` rows drawn from `p`
    /// pairs, about `n * n / (2 * p)` are repetitions at first, so this predicts whether `p` is over twice
    /// [`MAX_PAIR_COUNT`].
    pub fn is_ineffective(&self) -> bool {
        let repetition_count = self.row_count - self.counts.len();
        self.row_count >= MAX_PAIR_COUNT / 16
            && 4 * MAX_PAIR_COUNT * repetition_count < self.row_count * self.row_count.min(2 * MAX_PAIR_COUNT)
    }

    /// Counts `rows`, each of which is a row index of `block`, its value and its group. `push_key` omits the position.
    /// Unless `has_varying_keys` is set, identical values must have equal keys.
    pub fn add_rows(
        &mut self,
        block: &Block,
        rows: &[(usize, Cell, u32)],
        has_varying_keys: bool,
        push_key: RowEncoder,
        push_item: RowEncoder,
    ) {
        let ValueCounts { values, pairs, counts, text, row_count } = self;
        let (mut cells, mut ids) = (Vec::from_iter(rows.iter().map(|&(_, value, _)| value)), Vec::new());
        values.intern_cells(block, &cells, &mut ids);
        for ((pair, &(_, _, group)), &value_id) in cells.iter_mut().zip(rows).zip(&ids) {
            *pair = Cell::from_count(u64::from(value_id) << 32 | u64::from(group));
        }
        pairs.intern_cells(block, &cells, &mut ids);
        *row_count += rows.len();
        for (&(row, _, group), &pair_id) in rows.iter().zip(&ids) {
            let position = block.get_position(row);
            let Some((count, first_key, _)) = counts.get_mut(pair_id as usize) else {
                let count = CountedValue { group: group as usize, row_count: 1, position };
                counts.push((count, append_span(push_key, row, text), append_span(push_item, row, text)));
                continue;
            };
            count.row_count += 1;
            if !has_varying_keys {
                count.position = count.position.min(position);
                continue;
            }
            let key = append_span(push_key, row, text);
            if (&text[key.range()], position) < (&text[first_key.range()], count.position) {
                (*first_key, count.position) = (key, position);
            } else {
                text.truncate(key.start());
            }
        }
    }

    /// Calls `emit` with each count, the sort key of its first row, and its list item.
    pub fn drain(self, mut emit: impl FnMut(&CountedValue, &[u8], &[u8]) -> Result<()>) -> Result<()> {
        self.counts
            .iter()
            .try_for_each(|(count, key, item)| emit(count, &self.text[key.range()], &self.text[item.range()]))
    }
}
