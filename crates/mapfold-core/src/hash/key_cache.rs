//! Interns cells through a [`WordCache`], so that a repeated key is neither hashed nor compared as text.
//!
//! A cell is cached if one word identifies it:
//!
//! | Cell | Word | Its top byte |
//! |---|---|---|
//! | inline | the cell | 0x80 and above |
//! | a span of the block's [`StableText`], such as a dictionary entry | the cell | 0x00, or 0x10 for null |
//! | up to 7 bytes of text or of a null literal | the bytes, then the kind and length | 0x01 to 0x18 |
//! | 8 bytes of text that end in a printable ASCII character | the bytes | 0x20 to 0x7F |
//!
//! Other spans of up to 15 bytes are cached by two words, which are those of a [`Probe`](super::Probe).

use super::probe::{MAX_INLINE_LEN, encode_short_key};
use super::table::{BATCH_SIZE, KeyTable};
use super::word_cache::WordCache;
use crate::block::{Block, Cell, CellSummary, Kind, StableText, are_all};
use crate::buffer::load_u64;

/// The word of a cell that cannot be cached.
const NO_WORD: u64 = 0x0F << 56;
/// Rows between hit-rate checks. If over a third of them miss a known key, the cache is suspended.
const HIT_RATE_CHECK_INTERVAL: usize = 128 << 10;
/// The cache is suspended for this many rows.
const SUSPENSION_ROW_COUNT: usize = 32 * HIT_RATE_CHECK_INTERVAL;

/// Hashed words are cached only for a table of up to this many keys. Beyond it, the table's own prefetching is faster.
const MAX_HASHED_KEY_COUNT: usize = 8 << 10;
/// Inline values have a higher limit, since they may turn out to be dense integers.
const MAX_HASHED_INLINE_COUNT: usize = 96 << 10;

/// A cache for one [`KeyTable`]. It must be replaced when that table is cleared.
#[derive(Default)]
pub struct KeyCache {
    narrow: WordCache<1>,
    wide: Option<WordCache<2>>,
    /// The stable text to which cached spans refer, if there are any.
    stable_text_id: Option<u64>,
    suspended_row_count: usize,
    lookups: Lookups,
}

/// A table with its cache.
#[derive(Default)]
pub struct CachedKeyTable {
    pub table: KeyTable,
    cache: KeyCache,
}

impl CachedKeyTable {
    /// Returns the memory usage in bytes after inserting `additional` keys.
    pub fn memory_usage(&self, additional: usize) -> usize {
        self.table.memory_usage(additional) + self.cache.memory_usage()
    }

    /// See [`KeyCache::intern_cells`].
    pub fn intern_cells(&mut self, block: &Block, cells: &[Cell], ids: &mut Vec<u32>) {
        self.cache.intern_cells(&mut self.table, block, cells, ids);
    }
}

/// The statistics and the scratch space of lookups.
#[derive(Default)]
struct Lookups {
    /// The lookups since the last hit-rate check. `miss_count` counts those that missed although the table had their key.
    count: usize,
    miss_count: usize,
    missed_indexes: Vec<u32>,
    missed_cells: Vec<Cell>,
    missed_ids: Vec<u32>,
}

#[inline(always)]
fn is_stable(cell: Cell, stable_text: StableText) -> bool {
    let is_plain_text = cell.to_bits().wrapping_sub(1) < (1 << 56) - 1;
    !cell.is_span() | (cell == Cell::NULL) | (is_plain_text & (cell.start() + cell.len() <= stable_text.len))
}

#[inline(always)]
fn is_short(cell: Cell) -> bool {
    !cell.is_span() | (cell.is_kind(Kind::Text) & (cell.len() <= 8)) | (cell.is_null() & (cell.len() < 8))
}

/// Returns the word of a cell for which [`is_short`] is true.
#[inline(always)]
fn load_short_word(cell: Cell, padded: &[u8]) -> u64 {
    if !cell.is_span() {
        return cell.to_bits();
    }
    let (bytes, len) = (load_u64(padded, cell.start()), cell.len() as u64);
    let tagged = bytes & !(u64::MAX << (8 * len % 64)) | (cell.to_bits() >> 56 | (len + 1)) << 56;
    let untagged = if (0x20..0x80).contains(&(bytes >> 56)) { bytes } else { NO_WORD };
    std::hint::select_unpredictable(len == 8, untagged, tagged)
}

#[inline(always)]
fn load_wide_words(cell: Cell, padded: &[u8]) -> [u64; 2] {
    if cell.to_bits() < Cell::text(0, MAX_INLINE_LEN + 1).to_bits() {
        encode_short_key(padded, cell, Kind::Text)
    } else if cell.is_span() && cell.len() <= MAX_INLINE_LEN {
        encode_short_key(padded, cell, cell.kind())
    } else {
        [NO_WORD; 2]
    }
}

impl KeyCache {
    pub fn memory_usage(&self) -> usize {
        self.narrow.memory_usage() + self.wide.as_ref().map_or(0, WordCache::memory_usage)
    }

    /// Like [`KeyTable::intern_cells`], for `cells` of `block`.
    pub fn intern_cells(&mut self, table: &mut KeyTable, block: &Block, cells: &[Cell], ids: &mut Vec<u32>) {
        let summary = CellSummary::compute(cells);
        if summary.is_constant() {
            table.intern_cells(&block.text, &cells[..1], ids);
            return ids.resize(cells.len(), ids[0]);
        }
        let (stable_text, padded, lookups) = (block.stable_text, block.text.padded(), &mut self.lookups);
        self.suspended_row_count = self.suspended_row_count.saturating_sub(cells.len());
        let is_inline = summary.has_only_inline();
        let is_too_large = match is_inline {
            true => !self.narrow.is_direct() && table.len() > MAX_HASHED_INLINE_COUNT,
            false => table.len() > MAX_HASHED_KEY_COUNT,
        };
        if self.suspended_row_count > 0 || is_too_large {
            return table.intern_cells(&block.text, cells, ids);
        }
        if is_inline || stable_text.len > 0 && are_all(cells, |cell| is_stable(cell, stable_text)) {
            if !is_inline && self.stable_text_id.replace(stable_text.id).is_some_and(|old_id| old_id != stable_text.id)
            {
                self.narrow.clear();
            }
            lookups.intern_words(&mut self.narrow, table, block, cells, |cell| [cell.to_bits()], ids);
        } else if are_all(cells, is_short) {
            lookups.intern_words(&mut self.narrow, table, block, cells, |cell| [load_short_word(cell, padded)], ids);
        } else {
            let cache = self.wide.get_or_insert_default();
            lookups.intern_words(cache, table, block, cells, |cell| load_wide_words(cell, padded), ids);
        }
        if lookups.count >= HIT_RATE_CHECK_INTERVAL {
            self.suspended_row_count = if 3 * lookups.miss_count > lookups.count { SUSPENSION_ROW_COUNT } else { 0 };
            (lookups.count, lookups.miss_count) = (0, 0);
        }
    }
}

impl Lookups {
    #[inline(never)]
    fn intern_words<const N: usize>(
        &mut self,
        cache: &mut WordCache<N>,
        table: &mut KeyTable,
        block: &Block,
        cells: &[Cell],
        to_words: impl Fn(Cell) -> [u64; N],
        ids: &mut Vec<u32>,
    ) {
        ids.resize(cells.len(), 0);
        self.count += cells.len();
        for (cells, ids) in cells.chunks(BATCH_SIZE).zip(ids.chunks_mut(BATCH_SIZE)) {
            cache.find_words(
                cells.iter().map(
                    #[inline(always)]
                    |&cell| to_words(cell),
                ),
                ids,
                &mut self.missed_indexes,
            );
            if self.missed_indexes.is_empty() {
                continue;
            }
            let known_count = table.len() as u32;
            self.missed_cells.clear();
            self.missed_cells.extend(self.missed_indexes.iter().map(|&index| cells[index as usize]));
            table.intern_cells(&block.text, &self.missed_cells, &mut self.missed_ids);
            for ((&index, &cell), &id) in self.missed_indexes.iter().zip(&self.missed_cells).zip(&self.missed_ids) {
                ids[index as usize] = id;
                self.miss_count += usize::from(id < known_count);
                if to_words(cell) != [NO_WORD; N] {
                    cache.insert_word(to_words(cell), id);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a block whose stable text holds random strings of up to `max_len` bytes, with a column of spans of them.
    fn generate_block(rng: &mut fastrand::Rng, max_len: usize, is_stable: bool) -> Block {
        let mut block = Block::default();
        let mut entries = vec![Cell::NULL, Cell::from_count(rng.u64(..9)), Cell::bool(true)];
        for _ in 0..40 {
            let bytes: Vec<_> = (0..rng.usize(..=max_len)).map(|_| *rng.choice(b"\0\x02a\xE4").unwrap()).collect();
            let kind = if bytes.len() < 8 && !is_stable && rng.u8(..8) == 0 { Kind::Null } else { Kind::Text };
            block.text.push(b' ');
            entries.push(block.append_cell(kind, &bytes));
        }
        block.stable_text = if is_stable { StableText::create(block.text.len()) } else { StableText::default() };
        block.columns = vec![(0..1500).map(|_| *rng.choice(&entries).unwrap()).collect()];
        block
    }

    #[test]
    fn cached_ids_equal_those_of_the_table_alone() {
        let mut rng = fastrand::Rng::with_seed(5);
        let (mut cache, mut table, mut reference) = (KeyCache::default(), KeyTable::default(), KeyTable::default());
        for _ in 0..200 {
            let (max_len, is_stable) = (rng.usize(1..20), rng.bool());
            let (block, mut ids, mut expected) = (generate_block(&mut rng, max_len, is_stable), Vec::new(), Vec::new());
            cache.intern_cells(&mut table, &block, &block.columns[0], &mut ids);
            reference.intern_cells(&block.text, &block.columns[0], &mut expected);
            assert_eq!(ids, expected);
        }
    }
}
