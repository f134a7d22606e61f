//! Decodes a non-repeated column chunk with PLAIN and dictionary pages directly to cells.
//!
//! Decoding is lazy: a page that holds no requested row is neither read nor decompressed.

use std::ops::Range;

use bytes::{Buf, Bytes};
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};

use super::cells::ArrayConverter;
use super::hybrid::HybridDecoder;
use super::lazy_dictionary::{LARGE_PAGE_BYTES, LazyDictionary, check_indexes};
use super::pages::ValidatingPageReader;
use super::plain::PlainType;
use super::vector::ColumnVector;
use crate::block::{Cell, gather_items, retain_items};

/// The number of definition levels that are decoded at a time when rows are skipped.
const SKIP_STEP: usize = 4096;

/// If a filter has dropped rows, a dictionary of this many fixed-width entries is not converted as a whole.
const MIN_UNCONVERTED_ENTRIES: usize = 8 << 10;

/// The rows to read from a row group.
#[derive(Clone)]
pub(super) struct Batch<'a> {
    pub rows: Range<u64>,
    /// If set, only the rows at these ascending indexes into `rows` are read.
    pub selection: Option<&'a [u32]>,
}

#[derive(PartialEq)]
pub(super) enum ReadStatus {
    Complete,
    /// A page has an encoding that only the Arrow reader decodes. The vector's contents are unspecified.
    UnsupportedEncoding,
}

/// Buffers that the readers of all columns share.
#[derive(Default)]
pub(super) struct DecodeBuffers {
    levels: Vec<u32>,
    /// The selected values, as indexes into the non-null values of a range of rows.
    value_selection: Vec<u32>,
    indexes: Vec<u32>,
}

pub(super) struct FlatColumnReader {
    pages: ValidatingPageReader,
    plain_type: PlainType,
    /// The definition level of a non-null value.
    max_level: u32,
    /// The row count of the row group.
    row_count: u64,
    /// If set, its entries are converted for each row, and the vector gets no dictionary.
    lazy_dictionary: Option<LazyDictionary>,
    page: Option<DataPage>,
    /// The unread rows of `page`. The next page begins at the end of this range.
    page_rows: Range<u64>,
}

struct DataPage {
    /// The definition levels, unless the column is required.
    levels: Option<HybridDecoder>,
    values: PageValues,
}

enum PageValues {
    Plain(Bytes),
    Indexes(HybridDecoder),
}

fn make_error<T>(message: &str) -> Result<T> {
    Err(ParquetError::General(message.into()))
}

pub(super) fn row_count_error() -> ParquetError {
    ParquetError::General("a row group's pages do not match its row count".into())
}

impl DataPage {
    /// Returns `None` if the page has an unsupported encoding.
    fn new(page: Page, max_level: u32) -> Result<Option<DataPage>> {
        let (encoding, mut data) = (page.encoding(), page.buffer().clone());
        let level_range = match page {
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                rep_levels_byte_len as usize..rep_levels_byte_len as usize + def_levels_byte_len as usize
            }
            _ if max_level == 0 => 0..0,
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => {
                4..4 + data.first_chunk().map_or(0, |len| u32::from_le_bytes(*len) as usize)
            }
            _ => return Ok(None),
        };
        if level_range.end > data.len() {
            return make_error("a page ends within its definition levels");
        }
        let level_data = data.split_to(level_range.end).split_off(level_range.start);
        let levels = max_level.checked_ilog2().map(|log| HybridDecoder::new(level_data, log as u8 + 1)).transpose()?;
        let values = match encoding {
            Encoding::PLAIN => PageValues::Plain(data),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                // A page of nulls may omit the bit width.
                let bit_width = data.try_get_u8().unwrap_or(0);
                PageValues::Indexes(HybridDecoder::new(data, bit_width)?)
            }
            _ => return Ok(None),
        };
        Ok(Some(DataPage { levels, values }))
    }

    /// Returns how many of the next `row_count` rows are not null, without consuming them.
    fn count_values(&self, row_count: usize, max_level: u32) -> Result<usize> {
        let mut copy = DataPage { levels: self.levels.clone(), values: PageValues::Plain(Bytes::new()) };
        let mut levels = Vec::new();
        let count_step = |start: usize| copy.read_levels(SKIP_STEP.min(row_count - start), max_level, &mut levels);
        (0..row_count).step_by(SKIP_STEP).map(count_step).sum()
    }

    /// Consumes the definition levels of `row_count` rows and returns how many are not null. If any is null, `levels`
    /// holds them all.
    fn read_levels(&mut self, row_count: usize, max_level: u32, levels: &mut Vec<u32>) -> Result<usize> {
        let Some(decoder) = &mut self.levels else { return Ok(row_count) };
        if decoder.skip_repetitions(max_level, row_count)? {
            return Ok(row_count);
        }
        levels.clear();
        decoder.read_values(row_count, levels)?;
        Ok(levels.iter().map(|&level| u32::from(level == max_level)).sum::<u32>() as usize)
    }
}

impl FlatColumnReader {
    pub fn new(pages: ValidatingPageReader, plain_type: PlainType, max_level: i16, row_count: u64) -> FlatColumnReader {
        FlatColumnReader {
            pages,
            plain_type,
            max_level: max_level as u32,
            row_count,
            lazy_dictionary: None,
            page: None,
            page_rows: 0..0,
        }
    }

    /// Appends the rows of `batch`, which must follow those of the previous call, to `vector`. The text of a dictionary
    /// is appended to the converter's text only once, when `vector` receives the dictionary.
    pub fn read_batch(
        &mut self,
        batch: &Batch,
        converter: &mut ArrayConverter,
        buffers: &mut DecodeBuffers,
        vector: &mut ColumnVector,
    ) -> Result<ReadStatus> {
        let (mut start, mut selection) = (batch.rows.start, batch.selection);
        while start < batch.rows.end && selection.is_none_or(|rest| !rest.is_empty()) {
            start = selection.map_or(start, |rest| batch.rows.start + u64::from(rest[0]));
            if !self.page_rows.contains(&start) && self.load_page(start)? == ReadStatus::UnsupportedEncoding {
                return Ok(ReadStatus::UnsupportedEncoding);
            }
            let needs_dictionary = matches!(self.page, Some(DataPage { values: PageValues::Indexes(_), .. }));
            if needs_dictionary
                && vector.dictionary().is_empty()
                && self.lazy_dictionary.is_none()
                && self.load_dictionary(batch, converter, vector)? == ReadStatus::UnsupportedEncoding
            {
                return Ok(ReadStatus::UnsupportedEncoding);
            }
            self.skip_rows((start - self.page_rows.start) as usize, buffers)?;
            let end = self.page_rows.end.min(batch.rows.end);
            let page_selection = selection.as_mut().and_then(|rest| {
                rest.split_off(..rest.partition_point(|&index| batch.rows.start + u64::from(index) < end))
            });
            self.read_rows((end - start) as usize, page_selection, converter, buffers, vector)?;
            (start, self.page_rows.start) = (end, end);
        }
        Ok(ReadStatus::Complete)
    }

    /// Loads the page that holds `row`, and skips the pages before it.
    fn load_page(&mut self, row: u64) -> Result<ReadStatus> {
        self.page = None;
        loop {
            let page_len = self.pages.peek_value_count()?.ok_or_else(row_count_error)?;
            self.page_rows = self.page_rows.end..self.page_rows.end.saturating_add(page_len);
            if self.page_rows.contains(&row) {
                break;
            }
            self.pages.skip_next_page()?;
        }
        // A large data page holds plain values, as do all pages after a writer has stopped using the dictionary.
        if self.pages.get_page_size() >= LARGE_PAGE_BYTES {
            self.lazy_dictionary.take_if(|dictionary| matches!(dictionary, LazyDictionary::ByteArrays { .. }));
        }
        let page = self.pages.get_next_page()?.ok_or_else(row_count_error)?;
        let is_last_page = self.page_rows.end == self.row_count;
        if self.page_rows.end > self.row_count || is_last_page && self.pages.peek_value_count()?.unwrap_or(0) > 0 {
            return Err(row_count_error());
        }
        let row_count = page.num_values() as usize;
        self.page = DataPage::new(page, self.max_level)?;
        // Some writers prefix fixed-length values with their lengths, which the Arrow reader recognizes.
        if let Some(page @ DataPage { values: PageValues::Plain(data), .. }) = &self.page
            && let (Physical::FIXED_LEN_BYTE_ARRAY, Some(width)) =
                (self.plain_type.physical_type, self.plain_type.width)
            && page.count_values(row_count, self.max_level)? * width != data.len()
        {
            self.page = None;
        }
        Ok(if self.page.is_some() { ReadStatus::Complete } else { ReadStatus::UnsupportedEncoding })
    }

    fn load_dictionary(
        &mut self,
        batch: &Batch,
        converter: &mut ArrayConverter,
        vector: &mut ColumnVector,
    ) -> Result<ReadStatus> {
        let mut entries = Vec::new();
        let Some(page) = self.pages.read_dictionary_page()? else {
            // A large dictionary has been read and dropped, so the Arrow reader must read it again.
            if self.pages.dictionary_size() >= LARGE_PAGE_BYTES {
                return Ok(ReadStatus::UnsupportedEncoding);
            }
            vector.set_dictionary(entries);
            return Ok(ReadStatus::Complete);
        };
        let (entry_count, mut data) = (page.num_values() as usize, &page.buffer()[..]);
        // As in a data page, fixed-length entries may be prefixed with their lengths.
        let has_expected_size = self.plain_type.width.is_none_or(|width| width * entry_count == data.len());
        if !has_expected_size || !matches!(page.encoding(), Encoding::PLAIN | Encoding::PLAIN_DICTIONARY) {
            return Ok(ReadStatus::UnsupportedEncoding);
        }
        if self.plain_type.width.is_none() && data.len() as u64 >= LARGE_PAGE_BYTES {
            self.lazy_dictionary = Some(LazyDictionary::from_byte_arrays(page.buffer().clone(), entry_count)?);
            return Ok(ReadStatus::Complete);
        }
        if self.plain_type.width.is_some() && batch.selection.is_some() && entry_count >= MIN_UNCONVERTED_ENTRIES {
            self.lazy_dictionary = Some(LazyDictionary::FixedWidth { page: page.buffer().clone(), entry_count });
            return Ok(ReadStatus::Complete);
        }
        entries.reserve_exact(entry_count + 1);
        self.plain_type.read_values(&mut data, entry_count, None, converter, &mut entries)?;
        vector.set_dictionary(entries);
        Ok(ReadStatus::Complete)
    }

    fn skip_rows(&mut self, row_count: usize, buffers: &mut DecodeBuffers) -> Result<()> {
        let page = self.page.as_mut().expect("a page is loaded");
        for start in (0..row_count).step_by(SKIP_STEP) {
            let value_count =
                page.read_levels(SKIP_STEP.min(row_count - start), self.max_level, &mut buffers.levels)?;
            match &mut page.values {
                PageValues::Indexes(decoder) => decoder.skip_values(value_count)?,
                PageValues::Plain(data) => consume_bytes(data, |rest| self.plain_type.skip_values(rest, value_count))?,
            }
        }
        Ok(())
    }

    /// Reads the next `row_count` rows of the page. The first index in `selection` denotes the first of those rows.
    fn read_rows(
        &mut self,
        row_count: usize,
        selection: Option<&[u32]>,
        converter: &mut ArrayConverter,
        buffers: &mut DecodeBuffers,
        vector: &mut ColumnVector,
    ) -> Result<()> {
        let (page, max_level) = (self.page.as_mut().expect("a page is loaded"), self.max_level);
        let DecodeBuffers { levels, value_selection, indexes } = buffers;
        let value_count = page.read_levels(row_count, max_level, levels)?;
        if value_count == row_count {
            levels.clear();
        }
        if let Some(selection) = selection {
            select_values(selection, max_level, levels, value_selection);
        }
        let selection = selection.map(|_| value_selection.as_slice());
        let decoder = match &mut page.values {
            PageValues::Indexes(decoder) => decoder,
            PageValues::Plain(data) => {
                let cells = vector.materialize_cells();
                let first_index = cells.len();
                consume_bytes(data, |rest| {
                    self.plain_type.read_values(rest, value_count, selection, converter, cells)
                })?;
                insert_nulls(cells, first_index, levels, max_level, Cell::NULL);
                return Ok(());
            }
        };
        if let Some(dictionary) = &self.lazy_dictionary {
            let cells = vector.materialize_cells();
            let first_index = cells.len();
            indexes.clear();
            decoder.read_values(value_count, indexes)?;
            if let Some(selection) = selection {
                retain_items(indexes, selection);
            }
            dictionary.read_entries(indexes, &self.plain_type, converter, cells)?;
            insert_nulls(cells, first_index, levels, max_level, Cell::NULL);
            return Ok(());
        }
        let (first_index, null_index) = (vector.indexes.len(), vector.dictionary().len() as u32 - 1);
        if let Some(selection) = selection {
            indexes.clear();
            decoder.read_values(value_count, indexes)?;
            gather_items(indexes, selection, &mut vector.indexes);
        } else {
            decoder.read_values(value_count, &mut vector.indexes)?;
        }
        check_indexes(&vector.indexes[first_index..], null_index as usize)?;
        insert_nulls(&mut vector.indexes, first_index, levels, max_level, null_index);
        Ok(())
    }
}

/// Calls `consume`, and removes from `data` the bytes that it consumed.
fn consume_bytes(data: &mut Bytes, consume: impl FnOnce(&mut &[u8]) -> Result<()>) -> Result<()> {
    let mut rest = &data[..];
    consume(&mut rest)?;
    data.advance(data.len() - rest.len());
    Ok(())
}

/// Translates the row indexes `selection`, relative to the first of them, to `value_selection`, and retains only the
/// `levels` of those rows. `levels` is empty if no row is null.
fn select_values(selection: &[u32], max_level: u32, levels: &mut Vec<u32>, value_selection: &mut Vec<u32>) {
    let first_row = selection[0];
    value_selection.clear();
    if levels.is_empty() {
        return value_selection.extend(selection.iter().map(|row| row - first_row));
    }
    let (mut next_row, mut value_index) = (0, 0);
    for (target, row) in selection.iter().map(|row| (row - first_row) as usize).enumerate() {
        value_index += levels[next_row..row].iter().map(|&level| u32::from(level == max_level)).sum::<u32>();
        if levels[row] == max_level {
            value_selection.push(value_index);
            value_index += 1;
        }
        (levels[target], next_row) = (levels[row], row + 1);
    }
    levels.truncate(selection.len());
}

/// Spreads `items[first_index..]` over the rows whose level is `max_level`, and sets the other rows to `null`. Does
/// nothing if `levels` is empty.
pub fn insert_nulls<T: Copy, L: Copy + Eq>(
    items: &mut Vec<T>,
    first_index: usize,
    levels: &[L],
    max_level: L,
    null: T,
) {
    if levels.is_empty() {
        return;
    }
    let mut source = items.len() - first_index;
    items.resize(first_index + levels.len(), null);
    let rows = &mut items[first_index..];
    for (row, &level) in levels.iter().enumerate().rev() {
        source -= usize::from(level == max_level);
        rows[row] = std::hint::select_unpredictable(level == max_level, rows[source], null);
    }
}
